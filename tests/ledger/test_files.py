"""The ledger's files: their lines, and what git, damage and the saver's own upkeep do to them."""

import json
import shutil

import jsonschema
import pytest
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError, CorruptionError, InDoubtError, RepoSaver, StorageError

from ..support import ROOT, cli, config, files_in, git, records
from . import scenes
from .scenes import by_amount
from .support import SYNC, Fails, refund_function, statuses

LEDGER = "threads/t/pending_calls.jsonl"
LARGE = "page " * 100_000


def asks_calls_asks(saver, effects, result=None, **options):
    """Stops before its call, and again after it in the same node."""

    @saver.ledger.once(**options)
    def refund(amount):
        receipt = effects.add(amount)
        return result or receipt

    async def pay(state):
        receipt = refund(5)
        interrupt("Close the order?")
        return {"results": [receipt]}

    return SYNC.graph(saver, pay, interrupt_before=["pay"])


def called(saver, effects, result=None, **options):
    graph = asks_calls_asks(saver, effects, result, **options)
    graph.invoke({}, config())
    graph.invoke(None, config())
    return graph


def finish(graph, thread_id="t"):
    graph.invoke(None, config(thread_id))
    return graph.invoke(Command(resume="yes"), config(thread_id))["results"]


def commit(repo):
    git(repo, "add", ".checkpoints")
    git(repo, "commit", "-qm", "Save")


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "-q")
    git(tmp_path, "commit", "-qm", "Start", "--allow-empty")
    return tmp_path


def test_the_file_only_grows_and_each_line_is_readable_and_valid(file_saver, folder, effects):
    seen = []
    refund = refund_function(effects, before=lambda: seen.append((folder / LEDGER).read_bytes()))
    scenes.plain_node(file_saver, SYNC, file_saver.ledger.once(refund)).invoke({}, config())
    started, ended = records(folder / LEDGER)
    assert (folder / LEDGER).read_bytes().startswith(seen[0]) and b'"status":"started"' in seen[0]
    assert [ended[name] for name in ("tool", "args", "status", "result")] == [
        "refund",
        {"amount": 5},
        "done",
        "receipt 1",
    ]
    assert started["started_at"] == ended["started_at"] <= ended["at"]
    for line in (started, ended):
        jsonschema.validate(line, json.loads((ROOT / "schemas" / "call.schema.json").read_bytes()))


def test_listing_calls_makes_no_store(file_saver, folder):
    assert (file_saver.ledger.calls(), file_saver.ledger.calls("t"), folder.exists()) == ([], [], False)


@pytest.mark.parametrize("result", [None, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("key", [None, by_amount], ids=["no key", "business key"])
@pytest.mark.parametrize("way", ["reset", "stash", "checkout"])
def test_git_cannot_make_the_ledger_forget(repo, file_saver, folder, effects, way, key, result):
    graph = asks_calls_asks(file_saver, effects, result, key=key)
    graph.invoke({}, config())
    file_saver.close()
    commit(repo)
    graph.invoke(None, config())
    if way == "stash":
        git(repo, "stash", "push", "--include-untracked", ".checkpoints")
    else:
        commit(repo)
        git(repo, *(["reset", "--hard"] if way == "reset" else ["checkout", "-b", "old"]), "HEAD~")
    assert not (folder / LEDGER).exists()
    with RepoSaver(folder) as fresh:
        saver = fresh if way == "reset" else file_saver
        assert statuses(saver) == ["done"]
        assert finish(asks_calls_asks(saver, effects, result, key=key)) == [result or "receipt 1"]
    assert effects.all == [5]
    shutil.rmtree(folder / ".local")
    (call,) = RepoSaver(folder).ledger.calls()
    assert call.result == (result or "receipt 1"), "A replay puts the call back in the tracked files, once."
    (tracked,) = [*folder.glob("keys/*.jsonl"), *folder.glob(LEDGER)]
    assert len(records(tracked)) == 1 and tracked.stat().st_size < 2000


def test_a_checkout_that_takes_the_whole_store_away_forgets_no_key_and_no_doubt(repo, file_saver, folder, effects):
    refund = file_saver.ledger.once(refund_function(effects), key=by_amount)
    refund(1)
    with pytest.raises(ConnectionError):
        scenes.build(scenes.plain_node, file_saver, effects, SYNC, after=Fails()).invoke({}, config())
    commit(repo)
    git(repo, "checkout", "-q", "HEAD~")
    assert statuses(file_saver) == ["done", "in_doubt"]
    assert (refund(1), refund(2)) == ("receipt 1", "receipt 3")
    with pytest.raises(InDoubtError), RepoSaver(folder) as fresh:
        scenes.build(scenes.plain_node, fresh, effects, SYNC).invoke({}, config())
    assert effects.all == [1, 5, 2]


def test_a_clone_knows_the_calls_that_it_has_pulled(repo, file_saver, effects):
    called(file_saver, effects, LARGE)
    commit(repo)
    git(repo, "clone", "-q", ".", "clone")
    with RepoSaver(repo / "clone" / ".checkpoints") as clone:
        assert (finish(asks_calls_asks(clone, effects)), effects.all) == ([LARGE], [5])


def test_a_thread_remembers_its_key_where_the_keys_folder_was_not_committed(file_saver, folder, effects):
    called(file_saver, effects, LARGE, key=by_amount)
    for name in (".local", "keys"):
        shutil.rmtree(folder / name)
    with RepoSaver(folder) as clone:
        assert (finish(asks_calls_asks(clone, effects, key=by_amount)), effects.all) == ([LARGE], [5])


@pytest.mark.parametrize(
    "reformat",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data + b"\n",
        bytes.rstrip,
        lambda data: data + b'{"kind":"ca',
    ],
    ids=["CRLF", "BOM and blank line", "no final newline", "torn line"],
)
def test_a_file_that_an_editor_or_a_crash_touched_is_read_and_added_to(file_saver, folder, effects, reformat):
    graph = called(file_saver, effects)
    shutil.rmtree(folder / ".local")
    (folder / LEDGER).write_bytes(reformat((folder / LEDGER).read_bytes()))
    assert finish(graph) == ["receipt 1"]
    scenes.build(scenes.plain_node, file_saver, effects, SYNC).invoke({}, config())
    assert statuses(RepoSaver(folder)) == ["done", "done"]


@pytest.mark.parametrize(
    ("old", "new", "error", "cause"),
    [
        (b'"status":"done"', b'"status":"failed"', CorruptionError, "line 2: its checksum"),
        (b"}\n{", b"}\n=======\n{", ConflictError, "line 2"),
    ],
)
def test_a_damaged_ledger_stops_the_call_and_names_the_line(file_saver, folder, effects, old, new, error, cause):
    graph = called(file_saver, effects)
    (folder / LEDGER).write_bytes((folder / LEDGER).read_bytes().replace(old, new))
    with pytest.raises(error, match=rf"pending_calls\.jsonl, {cause}"):
        finish(graph)
    assert effects.all == [5]


@pytest.mark.parametrize(
    ("key", "failing"), [(None, line) for line in range(4)] + [(by_amount, line) for line in range(8)]
)
def test_after_a_disk_fails_at_any_line_the_thread_lists_what_to_settle(file_saver, effects, monkeypatch, key, failing):
    storage, numbers = file_saver._store.storage, iter(range(100))
    append = storage.append_all

    def flaky(name, lines, at):
        if not name.endswith("state.events.jsonl") and next(numbers) == failing:
            raise StorageError("No space left on device")
        return append(name, lines, at)

    monkeypatch.setattr(storage, "append_all", flaky)
    graph = scenes.build(scenes.plain_node, file_saver, effects, SYNC, {"key": key})
    with pytest.raises(StorageError):
        graph.invoke({}, config())
    first_after_the_body = 4 if key else 2
    assert effects.all == ([5] if failing >= first_after_the_body else [])
    assert statuses(file_saver, "t") == (
        ["done"] if failing > first_after_the_body else ["in_doubt"] if failing else []
    )
    if statuses(file_saver, "t") == ["in_doubt"]:
        file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=bool(effects.all))
    graph.invoke(None, config())
    assert (effects.all, statuses(file_saver, "t")) == ([5], ["done"])


@pytest.mark.parametrize("key", [None, by_amount], ids=["no key", "business key"])
def test_a_copied_thread_takes_its_calls_with_it(saver, effects, key):
    graph = called(saver, effects, LARGE, key=key)
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    assert [call.thread_id for call in saver.ledger.calls()] == ["copy"]
    assert (finish(graph, "copy"), effects.all) == ([LARGE], [5])


@pytest.mark.parametrize("key", [None, by_amount], ids=["no key", "business key"])
def test_settling_a_call_settles_it_in_every_copy(saver, location, effects, key):
    graph = scenes.build(scenes.plain_node, saver, effects, SYNC, {"key": key}, after=Fails())
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    saver.copy_thread("t", "copy")
    saver.ledger.resolve(saver.ledger.calls("copy")[0].id, happened=True, result="found it")
    assert [graph.invoke(None, config(name))["results"] for name in ("t", "copy")] == [["found it"]] * 2
    assert cli(location, "verify").exit_code == 0


def test_pruning_keeps_calls_and_their_artifacts(saver, effects):
    graph = called(saver, effects, LARGE)
    saver.prune(["t"])
    assert len(list(saver.list(config()))) == 1
    assert (finish(graph), effects.all) == ([LARGE], [5])


def test_deleting_a_thread_deletes_its_calls_and_artifacts(saver, effects):
    called(saver, effects, LARGE)
    saver.delete_thread("t")
    assert saver.ledger.calls() == saver.ledger.calls("t") == []
    assert not [name for name, size in saver._store.storage.walk("") if "pending_calls" in name or size > 100_000]


@pytest.mark.parametrize("when", ["before", "inside"])
def test_a_call_does_not_bring_a_deleted_thread_back(file_saver, folder, effects, when):
    def delete(now):
        return now == when and file_saver.delete_thread("t")

    refund = file_saver.ledger.once(refund_function(effects, after=lambda: delete("inside")))

    async def pay(state):
        delete("before")
        refund(5)

    with pytest.raises(ConflictError, match="deleted"):
        SYNC.invoke(SYNC.graph(file_saver, pay), {}, durability="sync")
    assert effects.all == ([5] if when == "inside" else [])
    assert not [name for name in files_in(folder) if "pending_calls" in name]


def test_an_outcome_is_recorded_though_a_checkout_during_the_call_left_no_store(repo, file_saver, folder):
    paid = []

    @file_saver.ledger.once(key=lambda order: order)
    def refund(order):
        paid.append(order)
        git(repo, "add", ".")
        git(repo, "stash")
        (folder / "notes.txt").write_text("With this here, the folder is not empty and no store.")
        return "receipt"

    git(repo, "commit", "--allow-empty", "-m", "Start")
    assert refund("17") == "receipt"
    shutil.rmtree(folder / "keys")
    git(repo, "stash", "pop")
    assert (refund("17"), paid) == ("receipt", ["17"])


def test_a_foreign_log_among_the_keys_is_no_call(file_saver, folder):
    file_saver.ledger.once(lambda order: "receipt", name="refund", key=lambda order: order)("17")
    (folder / "keys/notes.jsonl").write_text("not ours\n")
    assert [call.result for call in file_saver.ledger.calls()] == ["receipt"]
