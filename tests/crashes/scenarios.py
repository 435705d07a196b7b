"""What a program does while the disk fails. Each step can be done again, as a program would after a crash."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from langgraph.checkpoint.base import empty_checkpoint
from pydantic import SecretStr

from repo_checkpointer import Migrations, MissingError, RepoStore, StateManager
from tests.internals import (
    Classes,
    Codec,
    FileStorage,
    LineBuilder,
    NewWrite,
    StoredSession,
    loads,
    migrate_thread,
    open_thread,
    pretty,
)
from tests.support import Order, config, line_graph

TOKEN = "ghp_" + "a1B2" * 9
LARGE = "A long report. " * 1200

MIGRATIONS = Migrations()


@MIGRATIONS.up(2)
def rename_note(state):
    return {"remark" if channel == "note" else channel: value for channel, value in state.items()}


class Scenario(NamedTuple):
    """The disk does not fail in `setup`. `options` are the saver's. A resumed graph may have another history."""

    steps: list[Callable]
    setup: tuple[Callable, ...] = ()
    options: dict = {}  # noqa: RUF012
    is_graph: bool = False
    partly: Callable = lambda view: ()
    """The views that may show on the way to one, where a step is several saves."""
    between: Callable = lambda before, after: ()
    """The same, where they depend on the view before the step too."""


def at(number, thread_id="t"):
    return config(thread_id, checkpoint_ns="", **({"checkpoint_id": f"{number:04}"} if number else {}))


def save(number, *, done=True, thread_id="t", **values):
    """A checkpoint that is done has its snapshot written at once."""

    def step(world):
        channels = values if done else {**values, "branch:to:next": None}
        versions = dict.fromkeys(channels, number)
        checkpoint = {**empty_checkpoint(), "id": f"{number:04}", "channel_values": channels}
        metadata = {"source": "loop", "step": number, "parents": {}}
        world.saver.put(at(number - 1, thread_id), {**checkpoint, "channel_versions": versions}, metadata, versions)

    return step


def write(number, task, *writes):
    return lambda world: world.saver.put_writes(at(number), writes, task, "~__pregel_pull, next")


def batch(*tasks):
    """Writes that share one sync, as those of tasks that finish together do."""

    def step(world):
        thread = open_thread(world.saver._store, "t")
        with thread.locked():
            history = thread.log.history
            for task in sorted(set(tasks) - {task for task, _ in history.writes_at("", "0001")}):
                head = {"kind": "writes", "checkpoint": "0001", "task": task, "at": "2024-01-01T00:00:00+00:00"}
                thread.log.stage_line(LineBuilder(history, None).writes(head, [NewWrite(0, "note", task)]))
            thread.log.flush()

    return step


def close(world):
    world.saver.close()


def restart(world):
    world.restart()


def edit(**values):
    def step(world):
        editor, name = FileStorage(world.folder, world.disk), "threads/t/state.json"
        document = loads(editor.read(name))
        editor.write(name, pretty({**document, "values": document["values"] | values}))

    return step


def leave_log(change):
    """As an earlier crash or an editor left it."""

    def step(world):
        storage, name = FileStorage(world.folder, world.disk), "threads/t/state.events.jsonl"
        storage.write(name, change(storage.read(name)))

    return step


def with_fewer_writes(view):
    step, values, writes = view["t"]["history"][-1]
    for count in range(len(writes)) if step == view["t"]["latest"][0] else ():
        latest = (step, values, writes[:count])
        yield view | {"t": view["t"] | {"latest": latest, "history": [latest]}}


def guarded(world, result="sent", **options):
    def send(order):
        world.act(order)
        return result

    return world.saver.ledger.once(send, **options)


def settle(world):
    """Find out what became of each call in doubt, as a person would."""
    for call in world.saver.ledger.calls():
        if call.status == "in_doubt":
            happened = call.args["order"] in world.effects
            world.saver.ledger.resolve(call.id, happened=happened, result=world.result if happened else None, by="x")
            world.acknowledge()


def keyed_call(order, result="sent"):
    def step(world):
        world.result = result
        settle(world)
        assert guarded(world, result, key=lambda order: order)(order) == result

    return step


def doubtful_call(order, happened):
    def step(world):
        def send(order):
            if happened:
                world.act(order)
            raise TimeoutError

        try:
            world.saver.ledger.once(send, key=lambda order: order)(order)
        except TimeoutError:
            assert world.saver.ledger.calls()[-1].status == "in_doubt"

    return step


def run_graph(orders=("a",), result="sent", **options):
    def step(world):
        world.result = result
        send = guarded(world, result, **options)

        def pay(state):
            paid = []
            for order in orders:
                paid.append(send(order))
                world.acknowledge()
            return {"paid": paid}

        graph = line_graph(Order, world.saver, pay)
        settle(world)
        started = world.saver.get_tuple(config())
        # One worker, so that the saves come in the same order each time.
        graph.invoke(None if started else {"amount": 5}, {**config(), "max_concurrency": 1}, durability="sync")

    return step


def prune(world):
    world.saver.prune(["t"])


def delete(world):
    was_there = world.saver._store.storage.children(".local/threads/t")
    world.saver.delete_thread("t")
    return bool(was_there)


def copy(world):
    if world.saver.get_tuple(config("u")) is None:
        world.saver.copy_thread("t", "u")
    else:
        return False


def migrate(world):
    return migrate_thread(open_thread(world.saver._store, "t"), MIGRATIONS, 2) > 0


def manager_of(storage):
    return StateManager("notes.json", {"type": "object"}, store=storage, edit_grace=0)


def commit(**state):
    def step(world):
        world.manager = world.manager or manager_of(world.saver._store.storage)
        with suppress(MissingError):
            if world.manager.load() == state:
                return False
        world.manager.commit(state)

    return step


def edit_document(world):
    FileStorage(world.folder, world.disk).write("documents/notes.json", b'{"count": 70}')


def with_facts(use):
    """A snapshot that fails after its facts are saved is a warning. Here that counts as the fault's report."""

    def step(world):
        world.facts = world.facts or RepoStore(FileStorage(world.folder, world.disk))
        with patch.object(logging.getLogger("repo_checkpointer"), "warning") as warning:
            use(world.facts)
        if warning.called:
            raise warning.call_args.args[-1]

    return step


def put_fact(key, text):
    return with_facts(lambda facts: facts.put(("ann",), key, {"text": text}))


def delete_fact(key):
    def step(world):
        was_there = RepoStore(world.folder).get(("ann",), key)
        with_facts(lambda facts: facts.delete(("ann",), key))(world)
        return bool(was_there)

    return step


def edit_fact(world):
    editor, name = FileStorage(world.folder, world.disk), "facts/ann/facts.json"
    editor.write(name, editor.read(name).replace(b'"tea"', b'"coffee"'))


prune_facts = with_facts(RepoStore.prune)


def run_as_user(world):
    """The run is found by a secret, which goes in another step than its log."""
    send = guarded(world, "Dear annika. " * 1500 + TOKEN, key=lambda order: order)
    graph = line_graph(Order, world.saver, ("pay", lambda state: {"paid": [send("for annika")]}))
    graph.invoke({"amount": 5}, {**config("of-annika", user_key=TOKEN), "max_concurrency": 1}, durability="sync")
    with_facts(lambda facts: facts.put(("annika", "notes"), "a", {"text": f"annika has {TOKEN}"}))(world)


def erase(world):
    assert world.saver.retention.erase(where={"user_key": TOKEN}, namespaces=[("annika", "notes")]).complete


def find_no_trace(world):
    for path in world.folder.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        assert "annika" not in path.name and b"annika" not in content and TOKEN.encode() not in content, path
    return False


def half_erased(before, after):
    """The business key loses its values, then the thread goes, then the facts."""
    if "facts" in before:
        yield before | {"calls": {("of-annika", None): ("done", None)}}
        yield after | {"facts": before["facts"]}


def session_in(store):
    return StoredSession(store, "s", lambda vault: Codec(vault, store.scanner, Classes()), {"user_id": "ann"})


def in_session(change, is_done):
    """A step on a session. `is_done` is asked of its items and its journal."""

    def step(world):
        session = session_in(world.saver._store)
        if is_done(session.items(), session.run_log.read(lambda journal: journal)):
            return False
        change(session)

    return step


def add_items(*texts):
    items = [{"role": "user", "content": text} for text in texts]
    return in_session(lambda session: session.add(items), lambda stored, _: items[-1] in stored)


def journal(kind, value, **fields):
    def change(session):
        with session.locked():
            log = session.run_log
            session.append(log, {"kind": kind, "value": session.encode(log, value), **fields})

    return in_session(change, lambda _, state: state.last and state.last["kind"] == kind)


def without_run(before, after):
    """A run that has ended goes before the conversation goes on."""
    if "run" in before:
        yield {key: value for key, value in before.items() if key != "run"}


def as_old_program(world):
    world.restart(migrations=None)


FIRST = save(1, amount=1, note="A note that is long enough to be worth a change. " * 6)
RICH = (
    save(1, note=LARGE + "one", key=SecretStr("first")),
    write(1, "task", ("note", LARGE + "write")),
    save(2, note="two " + LARGE, key=SecretStr("second")),
)
by_order = partial(run_graph, key=lambda order: order)

SCENARIOS = {
    "new store": Scenario([FIRST, save(2, done=False, amount=2)]),
    "save": Scenario(
        [
            save(2, done=False, amount=2, note="x" * 300),
            write(2, "task", ("amount", 3)),
            restart,
            save(3, done=False, amount=3),
            save(1, thread_id="u", amount=1),
            save(2, thread_id="u", done=False, amount=2),
        ],
        (FIRST,),
    ),
    "batch": Scenario([batch("b", "c", "d"), save(2, done=False, amount=2)], (FIRST,), partly=with_fewer_writes),
    "torn tail": Scenario([save(2, done=False, amount=2)], (FIRST, leave_log(lambda log: log + b'{"kind":"wr' * 99))),
    "no final newline": Scenario([save(2, done=False, amount=2)], (FIRST, leave_log(bytes.rstrip))),
    "artifact": Scenario([save(2, note=LARGE, blob=bytes(20_000)), write(2, "task", ("note", LARGE))], (FIRST,)),
    "secret": Scenario([save(2, key=SecretStr("hunter2"), note=f"Use {TOKEN}.")], (FIRST,)),
    "private channel": Scenario(
        [save(2, card=["4242" * 20]), save(3, done=False, card=["4242" * 20, "5555"])], (FIRST,), {"private": ["card"]}
    ),
    "snapshot": Scenario(
        [save(2, amount=2), save(3, done=False, amount=3), write(3, "a", ("__error__", "Boom")), save(4, amount=4)],
        (FIRST,),
    ),
    "cache": Scenario(
        [close, restart, save(65, done=False, amount=65), close, save(66, done=False, amount=66)],
        tuple(save(number, done=False, amount=number) for number in range(1, 65)),
    ),
    "hand edit": Scenario(
        [edit(amount=7, note=f"Use {TOKEN}."), save(2, done=False, amount=7), save(3, done=False, amount=8)], (FIRST,)
    ),
    "call": Scenario([run_graph(("a", "b"))], (save(1, thread_id="u"),), is_graph=True),
    "call with a key": Scenario([by_order(result=LARGE)], (save(1, thread_id="u"),), is_graph=True),
    "call outside a graph": Scenario([keyed_call("a", TOKEN), keyed_call("a", TOKEN)], (FIRST,)),
    "resolve": Scenario(
        [settle, keyed_call("a"), keyed_call("b")], (doubtful_call("a", True), doubtful_call("b", False))
    ),
    "prune": Scenario([prune, save(3, done=False, amount=3)], RICH),
    "delete": Scenario([delete], (run_graph(result=TOKEN), save(1, thread_id="u"))),
    "erase": Scenario([erase, find_no_trace], (FIRST, run_as_user), between=half_erased),
    "copy": Scenario([copy, save(1, thread_id="u", done=False, amount=1)], (run_graph(result=LARGE + TOKEN),)),
    "document": Scenario([commit(count=1), commit(count=2, note="x"), commit(count=3)], (FIRST,)),
    "edited document": Scenario([commit(count=2)], (commit(count=1), edit_document)),
    "facts": Scenario([put_fact("a", "tea"), put_fact("b", LARGE + TOKEN), delete_fact("a")], (FIRST,)),
    "edited fact": Scenario([put_fact("b", "milk"), put_fact("a", "water")], (put_fact("a", "tea"), edit_fact)),
    "pruned facts": Scenario(
        [prune_facts, delete_fact("b"), prune_facts],
        (put_fact("a", LARGE + TOKEN), put_fact("b", "x"), delete_fact("a")),
    ),
    "session": Scenario(
        [
            add_items("one", "two"),
            add_items(LARGE, f"Use {TOKEN}."),
            in_session(lambda session: session.pop(), lambda items, _: len(items) == 3),
        ],
        (FIRST,),
    ),
    "session's run": Scenario(
        [
            journal("start", "Refund it.", agent="Desk", id="0" * 32, after=0, has_context=False),
            journal("reply", LARGE + TOKEN, agent="Desk", place="1"),
            journal("done", None),
            add_items("next"),
        ],
        (FIRST,),
        between=without_run,
    ),
    "cleared session": Scenario(
        [in_session(lambda session: session.clear(), lambda items, _: not items)], (add_items(LARGE, TOKEN),)
    ),
    "migration": Scenario(
        [migrate, save(3, done=False, remark="three")], (as_old_program, *RICH, restart), {"migrations": MIGRATIONS}
    ),
}
