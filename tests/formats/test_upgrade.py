"""A store of format 1 stays as it is until the first write, which upgrades it and changes no old line."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from langgraph.types import Command

from repo_checkpointer import Ledger, RepoSaver, StateManager, copy_store
from tests.backends.children import child, together
from tests.internals import FORMAT, FileStorage, open_storage
from tests.support import approval_graph, cli, config, files_in, put

SAMPLE = Path(__file__).with_name("format_1")
SCHEMAS = [f"schemas/{name}.schema.json" for name in ("store", "event", "snapshot", "call")]
LOG = "threads/edited/state.events.jsonl"


@pytest.fixture
def old(folder):
    return shutil.copytree(SAMPLE, folder)


@pytest.fixture
def old_anywhere(location, tmp_path):
    copy_store(shutil.copytree(SAMPLE, tmp_path / "sample"), location)
    return location


def read(location, name):
    storage = open_storage(location)
    try:
        return storage.read_log(name).lines if name.endswith(".jsonl") else storage.read(name)
    finally:
        storage.close()


def format_of(location):
    return json.loads(read(location, "store.json"))["schema_version"]


def assert_upgraded(location):
    ours = Path(__file__).parents[2]
    assert format_of(location) == FORMAT
    assert [read(location, name) for name in SCHEMAS] == [(ours / name).read_bytes() for name in SCHEMAS]
    assert cli(location, "verify").exit_code == 0


def test_reading_changes_nothing(old):
    before = files_in(old, local=False)
    with RepoSaver(old) as saver:
        assert list(saver.list(config("delta")))
        assert saver.ledger.calls()
        assert approval_graph(saver).get_state(config("edited")).interrupts
    assert StateManager("agent_state.json", "agent_state", store=old).load()
    for words in (["threads"], ["show", "edited"], ["log", "edited"], ["calls"], ["verify"], ["report", "-o", "-"]):
        assert cli(old, *words).exit_code == 0
    assert files_in(old, local=False) == before


def test_the_first_write_upgrades_and_keeps_the_old_lines(old_anywhere):
    before = read(old_anywhere, LOG)
    assert (format_of(old_anywhere), cli(old_anywhere, "verify").exit_code) == (1, 0)
    with RepoSaver(old_anywhere) as saver:
        assert approval_graph(saver).invoke(Command(resume="yes"), config("edited"))["paid"] == [5]
    assert_upgraded(old_anywhere)
    assert read(old_anywhere, LOG)[: len(before)] == before


def test_a_call_outside_any_graph_upgrades_too(old):
    with Ledger(old) as ledger:
        ledger.once(lambda order: "paid", name="pay", key=lambda order: order)("order-1")
    assert_upgraded(old)


def _die_at_write(location, number):
    saver = RepoSaver(location)
    kind = type(saver._store.storage)
    write, left = kind.write, iter(range(number))

    def dying(*args, **options):
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return write(*args, **options)

    kind.write = dying
    put(saver, {"n": 1}, "new")


@pytest.mark.parametrize("number", [0, 2, len(SCHEMAS)])
def test_a_killed_upgrade_leaves_format_1_and_the_next_write_finishes_it(old_anywhere, number):
    with child(_die_at_write, old_anywhere, number) as process:
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert (format_of(old_anywhere), cli(old_anywhere, "verify").exit_code) == (1, 0)
    with RepoSaver(old_anywhere) as saver:
        assert saver.get_tuple(config("new")) is None
        put(saver, {"n": 1}, "new")
    assert_upgraded(old_anywhere)


def _write(number, location):
    with RepoSaver(location) as saver:
        put(saver, {"n": number}, f"racer-{number}")


def test_racing_writers_all_upgrade(old_anywhere):
    together(_write, 3, old_anywhere)
    assert_upgraded(old_anywhere)


def test_a_checkout_of_format_1_under_a_running_process_is_upgraded_again(old):
    with RepoSaver(old) as saver:
        first = put(saver, {"n": 1}, "new")
        for name in (*SCHEMAS, "store.json"):
            FileStorage(str(old)).write(name, (SAMPLE / name).read_bytes())
        assert saver.get_tuple(config("new"))
        assert format_of(old) == 1
        put(saver, {"n": 2}, "new", parent=first)
    assert_upgraded(old)


def test_a_move_catches_up_with_a_source_that_was_upgraded_since(old, new_location):
    target = new_location("files")
    copy_store(old, target)
    with RepoSaver(old) as saver:
        put(saver, {"n": 1}, "new")
    copy_store(old, target)
    assert_upgraded(target)


def test_the_answers_of_format_1_are_shown_without_a_name(folder):
    shutil.copytree(SAMPLE.with_name("format_1_calls") / "files", folder)
    events = json.loads(cli(folder, "log", "delta", "--json").output)
    answers = [event for event in events if event["kind"] == "answer"]
    assert [(answer["value"], answer["approved_by"]) for answer in answers] == [("yes", None)] * 2
    assert all(answer["question"] and answer["answered_at"] for answer in answers)
    assert json.loads(cli(folder, "show", "asks-first", "--json").output)["status"] == "interrupted"
