"""`erase` leaves nothing of a user, takes nothing of another, and says what it could not do."""

import itertools
import json
import re
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command, interrupt

from repo_checkpointer import (
    ConflictError,
    InDoubtError,
    LeaseError,
    MissingError,
    RepoSaver,
    RepoStore,
    StorageError,
    UsageError,
    WorkingMemory,
    copy_store,
    copy_threads,
)
from tests.internals import Retention, Store, open_storage, sqlite
from tests.support import Order, ScriptedModel, calls_then_answers, cli, config, git, line_graph, log_path, put

from .users import (
    ANN,
    BOB,
    OF_ANN,
    Case,
    embed,
    everything,
    key_lines,
    live,
    open_facts,
    refund_on,
    refunder,
    stored,
    traces,
)


def say(saver, thread_id, user, **metadata):
    line_graph(Case, saver, ("echo", lambda state: {})).invoke(
        {"text": f"I am {user}"}, config(thread_id, user_id=user, **metadata)
    )


def verified(location):
    result = cli(location, "verify", "--json")
    assert result.exit_code == 0, result.output
    return result.output


def test_no_byte_and_no_name_is_left_of_the_user_and_the_other_keeps_all(location):
    effects = []
    live(location, BOB, effects)
    of_bob = stored(location)
    live(location, ANN, effects)
    with RepoSaver(location) as saver:
        before = stored(location)
        planned = saver.retention.erase(**OF_ANN, dry_run=True)
        assert stored(location) == before
        assert planned.notes == []

        result = saver.retention.erase(**OF_ANN)
        assert vars(planned) == vars(result) | {"record": None}
        assert result.complete and result.business_keys == 2
        assert set(result.threads) == {f"case-{ANN}", f"chat-{ANN}", f"{ANN}@example.com", f"old-{ANN}"}
        assert result.namespaces == {f"users.{ANN}": 2, f"users.{ANN}.Notes of {ANN}": 1}

        assert traces(location) == []
        after = stored(location)
        assert {name: after.get(name) for name in of_bob} == of_bob
        anonymous = r"(\.local/)?keys/[0-9a-f]{32}\.jsonl|erasures/.*|\.local/erased\.jsonl"
        assert [name for name in after.keys() - of_bob.keys() if not re.fullmatch(anonymous, name)] == []
        assert ANN not in verified(location)

        with pytest.raises(MissingError, match=r"has since been erased\. That call happened"):
            refund_on(saver, "new", BOB, f"order-{ANN}", effects)
        assert refund_on(saver, "newer", BOB, f"old-order-{BOB}", effects) == f"refunded old-order-{BOB} "
    assert len(effects) == 4


def test_the_record_has_counts_and_a_time_and_verify_checks_it(file_saver, folder):
    refund_on(file_saver, "t", ANN, "order", [])
    path = folder / file_saver.retention.erase(where={"user_id": ANN}).record
    record = json.loads(path.read_text())
    counts = {"threads": 1, "checkpoints": 3, "business_keys": 1, "namespaces": 0, "facts": 0, "complete": True}
    assert record == counts | {"at": record["at"], "sum": record["sum"]}
    path.write_text(path.read_text().replace('"threads":1', '"threads":2'))
    assert cli(folder, "verify").exit_code == 1


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"where": {}},
        {"where": {}, "threads": ["t"]},
        {"where": {"user_id": None}},
        {"where": {"user_id": ""}},
        {"where": "user_id=annika"},
        {"namespaces": [()]},
        {"namespaces": ("users", ANN)},
        {"namespaces": "users"},
        {"namespaces": [("users", "")]},
        {"namespaces": [("users", None)]},
        {"namespaces": [("users.annika",)]},
        {"namespaces": [], "threads": []},
        {"threads": ["t", "\ud800"]},
    ],
)
def test_a_slip_in_the_arguments_erases_nothing(file_saver, folder, arguments):
    put(file_saver, {"text": "kept"})
    before = stored(folder)
    with pytest.raises(UsageError):
        file_saver.retention.erase(**arguments)
    assert stored(folder) == before


def test_what_is_not_found_is_noted_and_makes_no_store(file_saver, folder):
    assert file_saver.retention.erase(**OF_ANN).notes == [f"There is no store at {folder}."]
    assert not folder.exists()
    say(file_saver, "t", ANN)
    result = file_saver.retention.erase(where={"userid": ANN}, threads="u", namespaces=[("user", ANN)])
    assert result.threads == {} and result.notes == [
        "Nothing was found of the thread 'u'.",
        f"No fact was found in the namespace 'user.{ANN}'.",
        "The metadata of 1 thread has no userid. Erase any by its id.",
    ]


async def test_the_async_form_matches_encrypted_metadata_which_the_command_reports(folder):
    async with RepoSaver(folder, serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)) as saver:
        say(saver, "a", ANN)
        say(saver, "b", BOB)
        blind = cli(folder, "erase", "--where", f"user_id={ANN}", "--json")
        assert blind.exit_code == 1 and json.loads(blind.stdout)["failed"].keys() == {"a", "b"}
        result = await saver.retention.aerase(where={"user_id": ANN})
    assert (result.complete, result.threads) == (True, {"a": 3})


def test_threads_that_cannot_be_matched_are_reported_and_go_by_their_ids(file_saver, folder):
    for thread_id in ("damaged", "sound"):
        say(file_saver, thread_id, ANN)
    refund_on(file_saver, "Other branch", ANN, f"order-{ANN}", [])
    file_saver.close()
    log_path(folder, "damaged").write_bytes(log_path(folder, "damaged").read_bytes().replace(b"I am", b"I was"))
    shutil.rmtree(next(folder.glob("threads/other-branch~*")))
    result = file_saver.retention.erase(where={"user_id": ANN})
    assert (result.complete, set(result.threads), set(result.failed)) == (False, {"sound"}, {"damaged", "Other branch"})
    assert file_saver.retention.erase(where={"user_id": ANN}, threads=result.failed).complete
    assert traces(str(folder)) == []


def test_metadata_that_is_a_secret_matches_here_and_is_reported_in_a_clone(file_saver, folder):
    for thread_id in ("a", "b"):
        say(file_saver, thread_id, ANN, stripe_key=f"key {thread_id}")
    assert list(file_saver.retention.erase(where={"stripe_key": "key a"}).threads) == ["a"]
    shutil.rmtree(folder / ".local")
    result = cli(folder, "erase", "--where", "stripe_key=key b")
    assert result.exit_code == 1 and "not on this machine, so it cannot be matched" in result.stderr


def test_a_leased_thread_and_one_with_a_running_call_are_spared_even_by_force(saver):
    found = []

    @saver.ledger.once
    def mail():
        found.append(saver.retention.erase(where={"user_id": ANN}, force=True))

    say(saver, "leased", ANN)
    with saver.lease("leased"):
        line_graph(Case, saver, ("send", lambda state: mail())).invoke({"text": ""}, config("calling", user_id=ANN))
    [result] = found
    assert not result.complete and not result.threads
    assert "is leased by" in result.spared["leased"] and "mail is running" in result.spared["calling"]
    assert saver.retention.erase(where={"user_id": ANN}).threads.keys() == {"leased", "calling"}


def test_a_call_in_doubt_is_spared_and_by_force_stays_in_doubt_without_its_values(saver, location):
    attempts = []

    def charge(order):
        attempts.append(order)
        if len(attempts) == 1:
            raise TimeoutError(f"no answer for {ANN}")

    guarded = saver.ledger.once(charge, key=lambda order: order, in_doubt="retry")
    with suppress(TimeoutError):
        line_graph(Case, saver, ("pay", lambda state: guarded(ANN))).invoke({"text": ""}, config(user_id=ANN))
    assert "is in doubt" in saver.retention.erase(where={"user_id": ANN}).spared["t"]
    assert saver.retention.erase(where={"user_id": ANN}, force=True).complete
    assert traces(location) == []
    with pytest.raises(InDoubtError, match="Nobody knows whether that call happened") as caught:
        guarded(ANN)
    assert len(attempts) == 1
    saver.ledger.resolve(caught.value.call_id, happened=False)
    guarded(ANN)
    assert len(attempts) == 2 and saver.ledger.calls()[-1].erased_at is None


@pytest.mark.parametrize(("durability", "has_call"), [("async", False), ("sync", True), ("exit", True)])
def test_a_run_that_is_still_going_does_not_bring_its_thread_back(location, durability, has_call):
    effects = []
    with RepoSaver(location) as saver, RepoSaver(location) as other:
        refund = refunder(saver, effects)

        def work(state):
            assert other.retention.erase(where={"user_id": ANN}).threads.keys() == {f"t-{ANN}"}
            return {"text": refund(f"order-{ANN}") if has_call else ANN}

        say(saver, f"t-{ANN}", ANN)
        with pytest.raises(ConflictError, match="was deleted"):
            line_graph(Case, saver, work).invoke({"text": ANN}, config(f"t-{ANN}"), durability=durability)
        saver.close()
        assert traces(location) == [] and effects == []
        say(saver, f"t-{ANN}", BOB)
        assert saver.get_tuple(config(f"t-{ANN}")).checkpoint["channel_values"] == {"text": f"I am {BOB}"}


def test_a_key_goes_with_the_thread_that_ran_it_and_not_with_one_that_replayed_it(saver, location):
    effects = []
    for first, second in ((ANN, BOB), (BOB, ANN)):
        refund_on(saver, f"{first}-ran", first, f"shared-{len(effects)}", effects)
        refund_on(saver, f"{second}-replayed", second, effects[-1], effects)
    assert saver.retention.erase(where={"user_id": ANN}).business_keys == 1
    assert traces(location) == []
    assert saver.get_tuple(config(f"{BOB}-replayed")).checkpoint["channel_values"] == {"text": "refunded shared-0 "}
    assert refund_on(saver, "again", BOB, "shared-1", effects) == "refunded shared-1 "
    with pytest.raises(MissingError, match="erased"):
        refund_on(saver, "once-more", BOB, "shared-0", effects)
    assert effects == ["shared-0", "shared-1"]


def test_a_key_that_another_user_took_after_a_failure_keeps_their_call(saver, location):
    @saver.ledger.once(key=lambda seat, user: seat, retry_on=ValueError)
    def book(seat, user):
        if user == ANN:
            raise ValueError(f"{user} has no card")
        return user

    def book_on(user, seat):
        with suppress(ValueError):
            graph = line_graph(Case, saver, ("book", lambda state: {"text": book(seat, user)}))
            graph.invoke({"text": ""}, config(f"{user}-{seat}", user_id=user))

    for user, seat in ((ANN, 1), (BOB, 1), (ANN, 2)):
        book_on(user, seat)
    assert saver.retention.erase(where={"user_id": ANN}).complete
    assert traces(location) == [] and verified(location)
    assert [call.result for call in saver.ledger.calls(f"{BOB}-1")] == [BOB]
    assert book(2, BOB) == BOB


def test_a_key_whose_files_are_lost_is_still_kept_from_running_again(file_saver, folder):
    effects = []
    refund_on(file_saver, "t", ANN, "order", effects)
    for place in ("keys", ".local/keys"):
        shutil.rmtree(folder / place)
    assert file_saver.retention.erase(threads="t").business_keys == 1
    with pytest.raises(MissingError):
        refund_on(file_saver, "u", BOB, "order", effects)
    assert effects == ["order"]


def test_an_erased_key_is_listed_as_such_and_moves_with_the_store(file_saver, folder, new_location):
    refund_on(file_saver, "t", ANN, f"order-{ANN}", [])
    file_saver.retention.erase(threads="t")
    [call] = file_saver.ledger.calls()
    assert (call.status, call.args, call.result, call.business_key, call.thread_id) == ("done", {}, None, None, None)
    assert call.erased_at >= call.updated_at
    assert "refund()  erased" in cli(folder, "calls").output
    target = new_location("sqlite")
    copy_store(folder, target)
    with RepoSaver(target) as moved, pytest.raises(MissingError):
        refunder(moved, [])(f"order-{ANN}")


def test_lines_that_git_brings_back_are_not_replayed_and_go_with_the_next_erasure(file_saver, folder):
    def commit():
        git(folder.parent, "add", "-A")
        git(folder.parent, "commit", "-m", "Work")

    effects = []
    git(folder.parent, "init")
    say(file_saver, "b", BOB)
    commit()
    git(folder.parent, "branch", "other")
    refund_on(file_saver, "t", ANN, f"order-{ANN}", effects)
    commit()
    git(folder.parent, "switch", "other")
    git(folder.parent, "checkout", "main", "--", ".checkpoints/keys")
    commit()
    git(folder.parent, "switch", "main")
    file_saver.retention.erase(where={"user_id": ANN})
    commit()

    git(folder.parent, "checkout", "other", "--", ".checkpoints/keys")
    assert traces(str(folder)) and verified(folder)
    with pytest.raises(MissingError):
        refunder(file_saver, effects)(f"order-{ANN}")
    assert file_saver.retention.erase(where={"user_id": ANN}).business_keys == 1
    assert traces(str(folder)) == []
    commit()

    assert git(folder.parent, "merge", "other", check=False).returncode == 1
    merged = cli(folder, "merge", "--keys")
    assert merged.exit_code == 0 and "twice" not in merged.output
    assert ["erased_at" in line for line in key_lines(folder)] == [True]
    assert file_saver.retention.erase(where={"user_id": ANN}).complete
    assert traces(str(folder)) == [] and verified(folder) and len(effects) == 1


def test_a_key_in_conflict_or_a_conflicted_copy_is_reported(file_saver, folder):
    refund_on(file_saver, "t", ANN, "order", [])
    [path] = folder.glob("keys/*.jsonl")
    sound = path.read_bytes()
    path.write_bytes(b"<<<<<<< ours\n" + sound + b"=======\n>>>>>>> theirs\n")
    assert "merge --keys" in file_saver.retention.erase(threads="t").failed["t"]
    path.write_bytes(sound)
    path.with_name("copy (1).jsonl").write_bytes(sound)
    assert list(file_saver.retention.erase(threads="t").failed) == ["keys/copy (1).jsonl"]


def test_facts_elsewhere_and_other_writers_are_reported_and_stay(saver, location):
    def remember(thread_id, user, namespace):
        model = calls_then_answers(("remember", {"text": f"From {thread_id}"}))
        agent = create_agent(model, middleware=[WorkingMemory(namespace=namespace)], checkpointer=saver, store=facts)
        agent.invoke({"messages": "Hello"}, config(thread_id, user_id=user))

    with RepoStore(location) as facts:
        remember(f"t-{ANN}", ANN, ("team",))
        remember("clerk", BOB, ("team",))
        remember("deleted", ANN, ("users", ANN))
        facts.put(("users", f"{ANN[:3]}"), "kept", {"text": "A label that only starts alike"})
        saver.delete_thread("deleted")
        result = saver.retention.erase(**OF_ANN)
        [key] = [item.key for item in facts.search(("team",)) if ANN in item.value["content"]]
        assert (result.complete, result.other_facts, result.other_threads) == (False, {"team": [key]}, ["deleted"])
        assert saver.retention.erase(where={"user_id": "cleo"}).complete
        assert saver.retention.erase(**OF_ANN).other_facts == {"team": [key]}
        facts.delete(("team",), key)
        facts.prune(("team",))
        assert saver.retention.erase(threads=[f"t-{ANN}", "deleted"]).complete
        assert traces(location) == []
        assert len(facts.search(("team",))) == len(facts.search(("users",))) == 1
        assert len(facts.search(("working_memory_receipts",))) == 1


def test_a_thread_that_an_erased_one_started_is_reported(file_saver):
    mail = file_saver.ledger.once(lambda: "sent", name="mail")
    inner = line_graph(Case, file_saver, ("send", lambda state: {"text": mail()}))
    line_graph(Case, file_saver, ("start", lambda state: inner.invoke(state, config("inner")))).invoke(
        {"text": ANN}, config("outer")
    )
    assert file_saver.retention.erase(threads="outer").other_threads == ["inner"]


def test_a_store_that_is_open_elsewhere_writes_nothing_back(saver, location):
    is_embedding, is_erased = threading.Event(), threading.Event()

    def slow_embed(texts):
        if any(ANN in text for text in texts):
            is_embedding.set()
            assert is_erased.wait(30)
        return embed(texts)

    with RepoStore(location, index={"embed": slow_embed, "dims": 2}, max_items=99) as facts:
        for number in range(9):  # So large that the snapshot is put off.
            facts.put((ANN, "notes"), str(number), {"text": f"{ANN} " * 2000})
        with ThreadPoolExecutor() as pool:
            search = pool.submit(facts.search, (ANN,), query="tea")
            assert is_embedding.wait(30)
            saver.retention.erase(namespaces=[(ANN, "notes")])
            is_erased.set()
            search.result()
        assert facts.search((ANN,), query="tea") == []
    assert traces(location) == []
    with open_facts(location) as facts:
        facts.put((ANN, "notes"), "new", {"text": "Back again"})
        assert len(facts.history((ANN, "notes"), "new")) == 1


def test_a_reader_that_keeps_old_pages_alive_makes_the_erasure_fail(new_location, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_SECONDS", 0.05)
    location = new_location("sqlite")
    with RepoSaver(location) as saver:
        say(saver, "t", ANN)
        with closing(sqlite3.connect(location.removeprefix("sqlite:///"))) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM repo_checkpointer;")
            with pytest.raises(StorageError, match="still holds deleted rows"):
                saver.retention.erase(where={"user_id": ANN})
            assert traces(location)
        assert saver.retention.erase(where={"user_id": ANN}).complete
        assert traces(location) == [] and everything(location)


def test_a_reader_that_the_erasure_waits_for_does_not_hold_up_a_writer(new_location):
    location = new_location("sqlite")
    path = location.removeprefix("sqlite:///")
    with RepoSaver(location) as saver, ThreadPoolExecutor() as pool:
        say(saver, "t", ANN)
        with closing(sqlite3.connect(path)) as reader, closing(sqlite3.connect(path, timeout=5)) as writer:
            reader.executescript("BEGIN; SELECT count(*) FROM repo_checkpointer;")
            erasure = pool.submit(saver.retention.erase, where={"user_id": ANN})
            for _ in range(10):
                time.sleep(0.1)
                writer.executescript("BEGIN IMMEDIATE; COMMIT")
            assert not erasure.done()
        assert erasure.result().complete and traces(location) == []


def test_an_erasure_waits_for_the_checkpoint_of_another_connection(new_location):
    location = new_location("sqlite")
    is_over = threading.Event()

    def checkpoint():
        with closing(sqlite3.connect(location.removeprefix("sqlite:///"))) as other:
            while not is_over.wait(0.001):
                other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    with RepoSaver(location) as saver, ThreadPoolExecutor() as pool:
        say(saver, "b", BOB)
        pool.submit(checkpoint)
        try:
            for _ in range(20):
                say(saver, "t", ANN)
                assert saver.retention.erase(where={"user_id": ANN}).complete
        finally:
            is_over.set()


@pytest.mark.parametrize("back_end", ["sqlite", "postgres"])
def test_an_erasure_in_a_database_is_finished_by_the_next_wherever_it_stopped(back_end, new_location, monkeypatch):
    with closing(open_storage(new_location(back_end))) as storage:
        storage_class = type(storage)
    change, changes_left = storage_class._change, [-1]

    def change_or_stop(*args, **options):
        changes_left[0] -= 1
        if changes_left[0] == 0:
            raise KeyboardInterrupt
        return change(*args, **options)

    monkeypatch.setattr(storage_class, "_change", change_or_stop)
    for stop in itertools.count(1):
        location = new_location(back_end)
        with RepoSaver(location) as saver, RepoStore(location) as facts:
            refund_on(saver, f"old-{ANN}", ANN, f"old-order-{ANN}", [])
            saver.delete_thread(f"old-{ANN}")
            refund_on(saver, f"t-{ANN}", ANN, f"order-{ANN}", [])
            facts.put(("users", ANN), "name", {"text": ANN})
            changes_left[0] = stop
            with suppress(KeyboardInterrupt):
                saver.retention.erase(**OF_ANN)
            if changes_left[0] > 0:
                break
            assert saver.retention.erase(**OF_ANN).complete
            assert traces(location) == []
            assert [call.status for call in saver.ledger.calls()] == ["done", "done"]
    assert stop > 10


def test_two_erasures_do_not_overlap(file_saver, folder):
    def erase_meanwhile(items):
        with pytest.raises(LeaseError, match="Another erasure"):
            file_saver.retention.erase(threads="other")
        return items

    say(file_saver, "t", ANN)
    with closing(Store(folder)) as store:
        assert Retention(store, erase_meanwhile).erase(threads="t").threads == {"t": 3}


def test_a_thread_that_another_user_has_run_on_too_goes_only_by_its_id(saver):
    say(saver, "own", ANN)
    saver.copy_thread("own", "copy")
    say(saver, "copy", BOB)
    for user in (BOB, ANN):
        say(saver, "group", user)
    refund_on(saver, "reused", BOB, "order", [])
    saver.delete_thread("reused")
    say(saver, "reused", ANN)
    result = saver.retention.erase(where={"user_id": ANN}, force=True)
    assert (result.complete, list(result.threads)) == (False, ["own"])
    assert list(result.spared) == ["copy", "group", "reused"] and "another user_id" in result.spared["copy"]
    assert saver.get_tuple(config("copy")).checkpoint["channel_values"] == {"text": f"I am {BOB}"}
    assert saver.ledger.calls()[0].result == "refunded order "
    assert saver.retention.erase(where={"user_id": ANN}, threads=result.spared).complete


def test_a_filter_is_not_pieced_together_from_two_users_of_a_thread(file_saver):
    say(file_saver, "t", ANN, tenant="north")
    say(file_saver, "t", BOB, tenant="south")
    assert file_saver.retention.erase(where={"user_id": ANN, "tenant": "south"}).threads == {}


def test_the_keys_of_a_deleted_thread_go_with_their_user_also_after_a_move(file_saver, folder, new_location):
    for user in (ANN, BOB):
        refund_on(file_saver, f"Case of {user}", user, f"order-{user}", [])
    say(file_saver, "no-keys", BOB)
    assert len(file_saver.retention.delete(status="done").checkpoints) == 3
    target = new_location("sqlite")
    copy_store(folder, target)
    with RepoSaver(target) as moved:
        result = moved.retention.erase(where={"user_id": ANN})
        assert result.complete and result.threads == {f"Case of {ANN}": 0}
        assert result.notes[0].startswith("Nothing tells the user of 1 deleted thread.")
        assert [call.result for call in moved.ledger.calls()] == [None, f"refunded order-{BOB} "]
    assert traces(target) == [] and verified(target)


@pytest.mark.parametrize("way_on", [{"threads": "t"}, {"force": True}])
def test_a_thread_with_its_user_only_in_the_context_keeps_the_erasure_incomplete(file_saver, folder, way_on):
    with RepoStore(folder) as facts:
        model = calls_then_answers(("remember", {"text": "Likes tea"}))
        memory = WorkingMemory(namespace=("users", "{user_id}"))
        agent = create_agent(model, middleware=[memory], checkpointer=file_saver, store=facts)
        agent.invoke({"messages": f"I am {ANN}"}, config("t"), context={"user_id": ANN})
    for dry_run in (True, False, False):
        result = file_saver.retention.erase(**OF_ANN, dry_run=dry_run)
        assert not result.complete and "its metadata has no user_id" in result.failed["t"]
        assert file_saver.retention.erase(where={"user_id": BOB}).complete
    assert file_saver.retention.erase(**OF_ANN, **way_on).complete
    assert file_saver.retention.erase(**OF_ANN).complete
    assert bool(traces(str(folder))) == ("force" in way_on)
    assert not (folder / ".local" / "erasing").exists()


def test_a_thread_that_only_counted_model_calls_is_not_in_the_way(file_saver):
    say(file_saver, "t", ANN)
    counted = config("Titles") | {"callbacks": [file_saver.budget()], "metadata": {"thread_id": "Titles"}}
    ScriptedModel(script=lambda messages: "A title").invoke("Hello", counted)
    assert file_saver.retention.erase(where={"user_id": ANN}).complete
    assert file_saver.threads.usage("Titles").calls == 1


def test_a_model_call_that_ends_after_the_erasure_leaves_nothing(saver, location):
    def reply(messages):
        assert saver.retention.erase(where={"user_id": ANN}).complete
        return f"Hello, {ANN}"

    agent = create_agent(ScriptedModel(script=reply), checkpointer=saver)
    counted = config(f"t-{ANN}", user_id=ANN) | {"callbacks": [saver.budget()]}
    with pytest.raises(ConflictError, match="was deleted"):
        agent.invoke({"messages": "Hello"}, counted, durability="sync")
    saver.close()
    assert traces(location) == []


def test_the_command_says_what_went_and_what_it_cannot_reach(file_saver, folder):
    refund_on(file_saver, "t\x1b[2J", ANN, "order", [])
    with RepoStore(folder) as facts:
        facts.put(("users", ANN), "drink", {"text": "tea"})
    words = ("erase", "--where", f"user_id={ANN}", "--namespace", f"users.{ANN}")
    assert "Would erase 1 thread, 1 fact and the values of 1 business key." in cli(folder, *words, "--dry-run").output
    result = cli(folder, *words)
    assert result.exit_code == 0 and "\x1b" not in result.output
    assert f"erased namespace users.{ANN}: 1 fact" in result.output and "git's history" in result.output
    assert traces(str(folder)) == []


@pytest.mark.parametrize(
    "words",
    [(), ("--where", "user_id"), ("--where", "user_id="), ("--where", "a=1", "--where", "a=2"), ("--namespace", "")],
)
def test_the_command_refuses_a_slip(file_saver, folder, words):
    put(file_saver, {})
    assert cli(folder, "erase", *words).exit_code == 2


def test_a_saver_that_is_still_open_does_not_index_an_erased_thread(location):
    with RepoSaver(location) as saver:
        for n in range(70):
            put(saver, {}, f"t{n}", metadata={"source": "loop", "step": 0, "user_id": BOB if n else ANN})
        assert cli(location, "erase", "--where", f"user_id={ANN}").exit_code == 0
    assert any(name.startswith(".local/index/") for name in stored(location))
    assert traces(location) == []


@pytest.mark.parametrize("users", [(ANN, BOB), (BOB, ANN)])
@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_prune_does_not_hide_that_a_thread_was_shared(folder, users, is_encrypted):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16) if is_encrypted else None
    with RepoSaver(folder, serde=serde) as saver:
        for user in (*users, users[-1]):
            say(saver, "t", user)
            saver.retention.prune(keep=1)
        assert saver.threads.get("t").metadata["user_id"] == users[-1]
        assert list(saver.retention.erase(where={"user_id": ANN}).spared) == ["t"]


@pytest.mark.parametrize("afterwards", ["nothing", "prune", "copy"])
@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_user_who_only_answered_shares_the_thread(folder, tmp_path, is_encrypted, afterwards):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16) if is_encrypted else None
    with RepoSaver(folder, serde=serde) as saver, RepoSaver(tmp_path / "copy", serde=serde) as other:
        graph = line_graph(Order, saver, ("ask", lambda state: {"note": [interrupt("One?"), interrupt("Two?")]}))
        for given, user in (({"amount": 1}, ANN), (Command(resume="Yes"), BOB), (Command(resume="No"), ANN)):
            graph.invoke(given, config(user_id=user))
        if afterwards != "nothing":
            saver.prune(["t"])
        if afterwards == "copy":
            copy_threads(saver, other)
        for user in (ANN, BOB):
            result = (other if afterwards == "copy" else saver).retention.erase(where={"user_id": user})
            assert list(result.spared) == ["t"]


def test_a_thread_that_a_node_started_is_its_users_too(file_saver, folder):
    inner = line_graph(Order, file_saver, ("echo", lambda state: {}))
    outer = line_graph(Order, file_saver, ("ask", lambda state: inner.invoke(state, config("helper"))))
    outer.invoke({"note": ANN}, config(user_id=ANN))
    assert sorted(file_saver.retention.erase(where={"user_id": ANN}).threads) == ["helper", "t"]
    assert traces(str(folder)) == []


def test_a_run_that_has_only_counted_a_model_call_blocks_no_erasure(saver):
    results = []
    model = ScriptedModel(script=lambda _: results.append(saver.retention.erase(where={"user_id": ANN})) or "Hi")
    run = config(user_id=BOB) | {"callbacks": [saver.budget()]}
    create_agent(model, checkpointer=saver).invoke({"messages": "Hi"}, run, durability="exit")
    assert results[0].complete
