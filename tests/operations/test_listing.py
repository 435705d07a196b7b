"""`saver.threads.list` and `stats` say which runs need a person."""

import asyncio
import json
import time
from contextlib import suppress
from datetime import timedelta
from unittest.mock import MagicMock
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tracers import LangChainTracer
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command

from repo_checkpointer import BudgetError, RepoSaver, UsageError
from tests.internals import ThreadLog

from ..backends.children import wait_until
from ..support import ScriptedModel, approval_graph, cli, config, files_in, line_graph, log_path, put
from .support import crash, failing_at, job_graph


def ids(threads):
    return [thread.thread_id for thread in threads]


def ask(saver, thread_id, **metadata):
    approval_graph(saver).invoke({"amount": 5}, config(thread_id) | {"metadata": metadata})


def test_the_filters_narrow_the_list_in_python_and_in_the_command(saver, location):
    assert saver.threads.list() == []
    user = uuid4()
    ask(saver, "a", user_id="ann", tenant=7)
    ask(saver, "Bob's", user_id=user, trial=True)
    approval_graph(saver).invoke({"amount": 5}, config("c", user_id="ann"))
    approval_graph(saver).invoke(Command(resume="yes"), config("c") | {"metadata": {"prompt_version": "v2"}})

    find = saver.threads.list
    assert ids(find()) == ["c", "Bob's", "a"]
    assert ids(find(where={"user_id": "ann"})) == ["c", "a"]
    assert ids(find(where={"user_id": "ann"}, status="interrupted")) == ids(find(where={"tenant": "7"})) == ["a"]
    assert ids(find(where={"user_id": user, "trial": True})) == ids(find(where={"user_id": str(user)})) == ["Bob's"]
    assert ids(find(status=["interrupted", "failed"], limit=1)) == ["Bob's"]
    assert find(older_than=timedelta(hours=1)) == find(limit=0) == []
    assert find(older_than=timedelta(0)) == asyncio.run(saver.threads.alist()) == find()
    assert saver.threads.get("c").metadata == {"user_id": "ann", "prompt_version": "v2"}

    printed = json.loads(cli(location, "threads", "--where", "user_id=ann", "--limit", "5", "--json").stdout)
    assert printed == [thread.as_json() for thread in find(where={"user_id": "ann"})]
    assert "Bob's" in cli(location, "threads", "--where", "trial=true").stdout
    assert ["prompt_version", '"v2"'] in [line.split() for line in cli(location, "show", "c").stdout.splitlines()]


def test_a_prune_keeps_whose_thread_it_is(file_saver):
    ask(file_saver, "t", user_id="ann", prompt_version="v1")
    approval_graph(file_saver).invoke(Command(resume="yes"), config() | {"metadata": {"prompt_version": "v2"}})
    assert file_saver.retention.prune(keep=1).checkpoints["t"]
    assert file_saver.threads.get("t").metadata == {"user_id": "ann", "prompt_version": "v2"}


@pytest.mark.parametrize(
    "options",
    [{"status": "stuck"}, {"holder": "dead"}, {"limit": -1}, {"older_than": 5}, {"where": {"user_id": None}}],
)
def test_a_filter_that_cannot_work_is_refused(file_saver, options):
    with pytest.raises(UsageError) as refusal:
        file_saver.threads.list(**options)
    assert refusal.value.where.rstrip("=") in options


def test_a_damaged_thread_passes_no_filter_in_python_and_is_not_hidden(file_saver, folder, caplog):
    with RepoSaver(folder) as saver:
        ask(saver, "bad", user_id="bob")
        ask(saver, "good", user_id="ann")
    log_path(folder, "bad").write_bytes(log_path(folder, "bad").read_bytes().replace(b"bob", b"rob", 1))
    assert ids(file_saver.threads.list(where={"user_id": "ann"})) == ["good"]
    assert "1 damaged thread" in caplog.text
    assert ids(file_saver.threads.list()) == ["bad", "good"]
    assert ids(file_saver.threads.list(status="damaged")) == ["bad"]
    assert file_saver.threads.stats().problems == ["1 damaged thread"]


def test_secret_and_encrypted_metadata_is_matched_and_reaches_no_index(tmp_path):
    options = {
        "secret": {"secret_patterns": [r"\w+@example\.com"]},
        "encrypted": {"serde": EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)},
    }
    for name, given in options.items():
        with RepoSaver(tmp_path / name, **given) as saver:
            for n in range(70):
                put(saver, {}, f"t{n}", metadata={"source": "loop", "step": 0, "email": f"user{n}@example.com"})
        with RepoSaver(tmp_path / name, **given) as saver:
            for _ in range(2):
                assert ids(saver.threads.list(where={"email": "user7@example.com"})) == ["t7"]
        assert any(file.startswith(".local/index") for file in files_in(tmp_path / name))
        assert "example.com" not in cli(tmp_path / name, "threads", "--json").stdout
    refusal = cli(tmp_path / "encrypted", "threads", "--where", "email=user7@example.com")
    assert refusal.exit_code == 1 and "serde=" in refusal.stderr


def test_usage_is_listed_and_a_second_listing_reads_no_log(folder, monkeypatch):
    def reply(state):
        usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
        return {"messages": AIMessage("Hi", usage_metadata=usage, response_metadata={"model_name": "gpt-4o"})}

    with RepoSaver(folder) as saver:
        for n in range(70):
            line_graph(MessagesState, saver, reply).invoke({"messages": "Hi"}, config(f"t{n}", user_id=n % 2))
    table = cli(folder, "threads")
    assert table.stdout.splitlines()[1].split(maxsplit=9)[6:] == [
        "~1",
        "~1,000",
        "~$0.0032",
        "(usage counted from replies)",
    ]
    assert "1 model call, 1,000 tokens, $0.0032 (counted from replies)" in cli(folder, "show", "t1").stdout
    assert "1 model call, 1,000 tokens" in cli(folder, "report", "t1", "-o", "-").stdout
    monkeypatch.setattr(ThreadLog, "fold", None)
    usage = RepoSaver(folder).threads.stats(where={"user_id": 1}).usage
    assert (usage.calls, usage.tokens, usage.cost) == (35, 35_000, pytest.approx(35 * 0.00325))


@pytest.mark.parametrize(("error", "retryable"), [(ConnectionError("down"), True), (KeyError("id"), False)])
def test_a_failure_has_its_node_its_type_and_whether_to_retry(saver, location, effects, error, retryable):
    with suppress(type(error)):
        job_graph(saver, effects, failing_at("mail", error)).invoke({"name": "t"}, config())
    failure = saver.threads.get("t").failure
    assert (failure.node, failure.type, failure.retryable) == ("mail", type(error).__name__, retryable)
    assert f"would {'' if retryable else 'not '}retry it" in cli(location, "show", "t").stdout
    assert type(error).__name__ in cli(location, "threads").stdout


def test_an_error_that_came_as_text_is_not_said_to_be_retryable_or_not(file_saver):
    file_saver.put_writes(put(file_saver, {}), [("__error__", "TimeoutError('slow')")], "1", "~__pregel_pull, mail")
    failure = file_saver.threads.get("t").failure
    assert (failure.type, failure.retryable) == ("TimeoutError", None)


def test_the_trace_is_that_of_the_last_run(file_saver, folder, effects):
    def trace_after(visit, given, **more):
        with suppress(TimeoutError):
            job_graph(file_saver, effects, visit).invoke(given, config() | more)
        return file_saver.threads.get("t").trace_id

    failing, run_id = failing_at("pay", TimeoutError()), uuid4()
    assert trace_after(failing, {"name": "t"}, run_id=run_id) == str(run_id)
    assert f"trace: {run_id}" in cli(folder, "show", "t").stdout
    assert trace_after(failing, None, metadata={"trace_id": "abc"}) == "abc"
    assert trace_after(failing, None) is None
    tracer = LangChainTracer(client=MagicMock())
    assert trace_after(lambda *_: None, None, callbacks=[tracer]) == str(tracer.latest_run.trace_id)


def test_an_open_telemetry_trace_is_found(file_saver):
    trace = pytest.importorskip("opentelemetry.trace")
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(0xABC, 1, is_remote=True))):
        asyncio.run(approval_graph(file_saver).ainvoke({"amount": 5}, config()))
    assert file_saver.threads.get("t").trace_id == "abc".zfill(32)


def test_stats_name_what_needs_a_person(saver, location, effects):
    ask(saver, "first")
    ask(saver, "second")
    approval_graph(saver).invoke(None, config("first"))
    assert saver.threads.stats().oldest_waiting.thread_id == "first"
    assert cli(location, "stats", "--check").exit_code == 0
    assert cli(location, "stats", "--check", "--waits-at-most", "0s").exit_code == 1

    graph = job_graph(saver, effects)
    crash(location, effects, "dead", "pay")
    crash(location, effects, "doubt", "payment", is_leased=False)
    with suppress(ZeroDivisionError):
        saver.ledger.once(lambda order: 1 / 0, key=lambda order: order, name="wire")(17)
    with saver.lease("paused"):
        graph.invoke({"name": "paused"}, config("paused"), interrupt_before=["pay"])
    wait_until(lambda: saver.threads.list(status="in_doubt") and saver.threads.list(holder="died"))
    with saver.lease("slow"):
        graph.invoke({"name": "slow"}, config("slow"), interrupt_before=["pay"])
        assert saver.threads.stats().hanging == []
        time.sleep(1)
        slow = saver.threads.get("slow")
        stats = asyncio.run(saver.threads.astats(hangs_after=timedelta(seconds=1)))
        assert "(leased, silent for" in cli(location, "threads").stdout
    assert slow.holder == "alive" and slow.silent_seconds >= 1
    assert (stats.hanging, stats.died, len(stats.calls_in_doubt)) == (["slow"], ["dead"], 2)
    assert {status: n for status, n in stats.by_status.items() if n} == {"interrupted": 2, "pending": 3, "in_doubt": 1}
    assert stats.problems == ["1 hanging thread", "1 dead run", "2 unsettled calls"]
    printed = cli(location, "stats", "--check", "--json")
    assert (printed.exit_code, json.loads(printed.stdout)["died"]) == (1, ["dead"])
    assert cli(location, "stats").exit_code == 0


def test_a_thread_at_its_budget_does_not_hang(file_saver, folder):
    graph = line_graph(
        MessagesState, file_saver, ("model", lambda _: ScriptedModel(script=lambda _: "Hi").invoke("Hi"))
    )
    with pytest.raises(BudgetError), file_saver.lease("t"):
        graph.invoke({"messages": "Hi"}, config() | {"callbacks": [file_saver.budget(calls=0)]})
    stats = file_saver.threads.stats(hangs_after=timedelta(0))
    assert (stats.at_limit, stats.hanging) == (["t"], [])
    assert "(at its limit of calls)" in cli(folder, "threads").stdout
    assert "a higher calls=" in cli(folder, "show", "t").stdout
