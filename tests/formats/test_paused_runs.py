"""Runs that format 1 left paused after a guarded call resume, on each back end, without repeating the call.

write_samples.py wrote the stores. A failure here means that users' stores would break: mend the code, not the samples.
"""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.types import Command

from repo_checkpointer import ConflictError, InDoubtError, MissingError, RepoSaver, StateManager
from tests.formats.paused_runs import STATEMENT, TOKEN, Notes, Shop, encrypting_serde
from tests.formats.write_samples import POSTGRES_SCHEMA, write_samples
from tests.support import cli, config

SAMPLES = Path(__file__).with_name("format_1_calls")
RECEIPT = "receipt 1 for order-17"

# A clone has what git tracks, and so lacks .local/.
with_local = pytest.mark.parametrize("old_store", ["files", "sqlite", "postgres"], indirect=True)
in_a_clone = pytest.mark.parametrize("old_store", ["clone"], indirect=True)


@pytest.fixture(params=["files", "clone", "sqlite", "postgres"])
def old_store(request, folder, new_location):
    """The location of a fresh copy of a sample."""
    if request.param == "sqlite":
        location = new_location("sqlite")
        with closing(sqlite3.connect(location.removeprefix("sqlite:///"))) as database:
            database.executescript((SAMPLES / "sqlite.sql").read_text("utf-8"))
        return location
    if request.param == "postgres":
        location = new_location("postgres")
        schema = location.rpartition("schema=")[2]
        dump = (SAMPLES / "postgres.sql").read_text("utf-8")
        request.getfixturevalue("postgres_server").sql(dump.replace(POSTGRES_SCHEMA, schema))
        return location
    shutil.copytree(SAMPLES / "files", folder)
    if request.param == "files":
        shutil.copytree(SAMPLES / "files_local", folder / ".local")
        (folder / ".local/gitignore").rename(folder / ".local/.gitignore")
    return str(folder)


@pytest.fixture
def shop(old_store):
    with RepoSaver(old_store) as saver:
        yield Shop(saver)


def answer(graph, thread_id):
    """Say yes to each open question. Returns the run's results."""
    questions = graph.get_state(config(thread_id)).interrupts
    assert questions
    return graph.invoke(Command(resume={question.id: "yes" for question in questions}), config(thread_id))["results"]


def retry(graph, thread_id):
    return graph.invoke(None, config(thread_id))["results"]


def faults(location, *thread):
    report = json.loads(cli(location, "verify", *thread, "--json").stdout)
    return [finding["message"] for finding in report["findings"] if finding["is_fault"]]


def test_it_has_no_faults(old_store):
    assert faults(old_store) == []


def test_it_lists_every_call_with_its_status(old_store):
    calls = json.loads(cli(old_store, "calls", "--json").stdout)
    expected = [
        ("node", "done"),
        *[("twice", "done")] * 2,
        ("subgraph", "done"),
        *[("fan-out", "done")] * 3,
        ("workflow", "done"),
        ("business-key", "done"),
        ("artifact", "done"),
        ("secret", "done"),
        ("asks-first", "done"),
        *[("delta", "done")] * 3,
        (None, "done"),
        ("failed-after-call", "done"),
        ("agent", "done"),
        ("refused", "failed"),
        ("in-doubt", "in_doubt"),
        ("settled", "done"),
        ("private", "done"),
        ("encrypted", "done"),
        ("killed-after-call", "done"),
        ("killed-in-call", "in_doubt"),
    ]
    assert Counter((call["thread_id"], call["status"]) for call in calls) == Counter(expected)


def test_interrupted_runs_get_their_recorded_results(shop):
    assert answer(shop.asks_after(shop.pay), "node") == [RECEIPT]
    assert answer(shop.pays_twice(), "twice") == [[RECEIPT, "receipt 2 for order-17"]]
    assert answer(shop.subgraph(), "subgraph") == [RECEIPT]
    assert answer(shop.fan_out(), "fan-out") == ["receipt 1 for a", "receipt 2 for a", "receipt 3 for b"]
    assert answer(shop.workflow(), "workflow") == [RECEIPT]
    assert answer(shop.asks_after(shop.returning("new")), "artifact") == [STATEMENT]
    assert shop.effects == []


def test_an_update_after_the_upgrade_repeats_no_call(shop):
    for graph, thread_id in ((shop.asks_after(shop.pay), "node"), (shop.subgraph(), "subgraph")):
        graph.update_state(config(thread_id), {"results": []})
        assert graph.invoke(Command(resume="yes"), config(thread_id))["results"] == [RECEIPT]
    assert shop.effects == []


def test_a_replayed_call_uses_up_the_answer_that_it_had(shop):
    assert answer(shop.asks_first(), "asks-first") == ["paid on approval", "yes"]
    assert shop.effects == []


def test_runs_that_failed_or_were_killed_after_a_call_get_its_result(shop, old_store):
    for thread_id in ("failed-after-call", "killed-after-call"):
        assert retry(shop.stops_after(shop.pay), thread_id) == [RECEIPT]
        assert faults(old_store, thread_id) == []
    assert shop.effects == []


def test_an_agents_tool_call_is_known_on_a_resume_and_in_a_fork(shop):
    agent = shop.agent()
    fork = agent.get_state(config("agent")).config
    for start in (config("agent"), fork):
        assert agent.invoke(None, start)["messages"][-1].text == f"Done: {RECEIPT}"
    assert shop.effects == []


def test_a_business_key_holds_in_its_thread_in_a_new_one_and_outside_a_graph(shop):
    assert answer(shop.asks_after(shop.refund), "business-key") == [RECEIPT]
    assert shop.stops_after(shop.refund).invoke({}, config("new"))["results"] == [RECEIPT]
    assert shop.refund("order-17") == RECEIPT
    with pytest.raises(ConflictError):
        shop.returning("new", name="refund", key=lambda order: "order-17")("another order")
    assert shop.effects == []


def test_calls_in_doubt_stay_so_until_they_are_settled(shop):
    graph = shop.stops_after(shop.pay)
    for thread_id in ("in-doubt", "killed-in-call"):
        [call] = shop.saver.ledger.calls(thread_id)
        with pytest.raises(InDoubtError) as raised:
            retry(graph, thread_id)
        assert raised.value.call_id == call.id
        shop.saver.ledger.resolve(call.id, happened=True, result="found")
        assert retry(graph, thread_id) == ["found"]
    assert shop.effects == []


def test_a_stored_verdict_is_followed(shop):
    assert retry(shop.stops_after(shop.pay), "settled") == ["receipt from the bank"]
    assert [call.settled_by for call in shop.saver.ledger.calls("settled")] == ["support desk"]
    assert shop.effects == []


def test_a_call_that_did_nothing_runs_again_under_its_old_id(shop):
    [before] = shop.saver.ledger.calls("refused")
    assert retry(shop.stops_after(shop.pay_or_retry), "refused") == [RECEIPT]
    [after] = shop.saver.ledger.calls("refused")
    assert (after.id, after.attempts, shop.effects) == (before.id, 2, ["order-17"])


def test_a_delta_channel_keeps_its_history_and_a_new_turn_makes_a_new_call(shop, old_store):
    graph = shop.asks_after(shop.pay, Notes)
    recorded = ["a", RECEIPT, "b", "receipt 2 for order-17", "c", "receipt 3 for order-17"]
    assert answer(graph, "delta") == recorded
    assert shop.effects == []
    graph.invoke({"results": ["d"]}, config("delta"))
    assert answer(graph, "delta") == [*recorded, "d", RECEIPT]
    assert shop.effects == ["order-17"]
    assert faults(old_store, "delta") == []


def test_an_encrypted_run_gets_its_recorded_result(old_store):
    with RepoSaver(old_store, serde=encrypting_serde()) as saver:
        shop = Shop(saver)
        assert answer(shop.asks_after(shop.pay), "encrypted") == [RECEIPT]
    assert shop.effects == []


def test_a_document_keeps_its_versions_and_takes_a_new_one(old_store):
    document = StateManager("agent_state.json", "agent_state", store=old_store)
    assert document.load()["next_action"] == "Review"
    document.update({"next_action": "Ship"})
    assert [document.load(version=number)["next_action"] for number in (1, 2, 3)] == ["Pay", "Review", "Ship"]


@with_local
def test_secrets_in_results_come_back(shop):
    assert answer(shop.asks_after(shop.returning("new")), "secret") == [f"Use {TOKEN}"]
    assert shop.returning("new", name="statement", key=lambda order: order)("order-18") == [STATEMENT, TOKEN]
    assert shop.effects == []


@in_a_clone
@pytest.mark.filterwarnings("ignore:Secret .* was kept out of git")
def test_a_clone_replays_results_without_their_secrets(shop):
    [result] = answer(shop.asks_after(shop.returning("new")), "secret")
    assert result.startswith("Use [secret ")
    statement, token = shop.returning("new", name="statement", key=lambda order: order)("order-18")
    assert statement == STATEMENT
    assert token.startswith("[secret ")
    assert shop.effects == []


@with_local
def test_a_private_result_comes_back(old_store):
    with RepoSaver(old_store, private=["card"]) as saver:
        shop = Shop(saver)
        assert answer(shop.asks_after(shop.returning("new")), "private") == [{"card": "4242"}]
    assert shop.effects == []


@in_a_clone
@pytest.mark.filterwarnings("ignore:Secret .* was kept out of git")
def test_a_clone_does_not_repeat_a_call_whose_private_result_it_lacks(old_store):
    with RepoSaver(old_store, private=["card"]) as saver:
        shop = Shop(saver)
        with pytest.raises(MissingError):
            answer(shop.asks_after(shop.returning("new")), "private")
    assert shop.effects == []


@pytest.mark.parametrize("old_store", ["files"], indirect=True)
def test_the_local_copy_of_the_ledger_remembers_calls_that_git_took_away(shop, folder):
    (folder / "threads/artifact/pending_calls.jsonl").unlink()
    shutil.rmtree(folder / "threads/artifact/artifacts")
    shutil.rmtree(folder / "keys")
    assert answer(shop.asks_after(shop.returning("new")), "artifact") == [STATEMENT]
    assert shop.refund("order-17") == RECEIPT
    assert shop.effects == []


def test_the_writer_refuses_a_folder_that_exists(tmp_path):
    with pytest.raises(SystemExit, match="never written again"):
        write_samples(tmp_path)
    assert list(tmp_path.iterdir()) == []
