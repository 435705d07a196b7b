from contextlib import suppress
from typing import TypedDict

import pytest

from repo_checkpointer import Ledger, RepoSaver
from tests.internals import CallLog
from tests.support import cli, config, line_graph
from tests.threads.costs import traffic

THREADS = 6


class State(TypedDict):
    n: int


def doubt_among_threads(location, key):
    """The id of a call in doubt, in a store where each of several threads has made a call."""
    with RepoSaver(location) as saver:
        act = saver.ledger.once(lambda n: 1 // n, name="act", key=key)
        graph = line_graph(State, saver, ("node", lambda state: {"n": act(state["n"])}))
        for n in range(THREADS):
            with suppress(ZeroDivisionError):
                graph.invoke({"n": n}, config(f"t{n}"))
        return saver.ledger.calls("t0")[0].id


@pytest.mark.parametrize("way", ["program", "command"])
def test_settling_a_call_with_a_business_key_reads_no_other_key_or_thread(location, way):
    call_id = doubt_among_threads(location, key=lambda n: n)
    with traffic(location, "read_log") as logs, traffic(location, "children") as listings:
        if way == "command":
            assert cli(location, "resolve", call_id[:12], "--happened").exit_code == 0
        else:
            with Ledger(location) as ledger:
                assert ledger.resolve(call_id, happened=True).thread_id == "t0"
    assert all(call_id in name or "/t0/" in name for name, _ in logs)
    assert way == "command" or not {"keys", "threads"} & {name for name, _ in listings}
    with Ledger(location) as ledger:
        assert [call.status for call in ledger.calls()] == ["done"] * THREADS


def test_settling_a_call_without_a_key_parses_only_the_ledgers_that_have_it(folder, monkeypatch):
    call_id = doubt_among_threads(folder, key=None)
    RepoSaver(folder).copy_thread("t0", "copy")
    parsed, fold = set(), CallLog.fold
    monkeypatch.setattr(CallLog, "fold", lambda log, *args: (parsed.add(log.thread_id), fold(log, *args)))
    with traffic(folder, "read_log") as logs:
        assert cli(folder, "resolve", call_id[:12], "--happened").exit_code == 0
    assert parsed == {"t0", "copy"}
    assert sum(name == "threads/t1/pending_calls.jsonl" for name, _ in logs) == 1
    assert {call.status for call in Ledger(folder).calls()} == {"done"}
