import json
import time

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from repo_checkpointer import RepoSaver, SchemaError, UsageError
from tests.support import Order, approval_graph, config, edit_snapshot, line_graph, read_snapshot

SCHEMA = {"type": "object", "required": ["amount"], "properties": {"amount": {"type": "number"}}}


class Model(BaseModel):
    amount: float


@pytest.fixture(params=["dict", "path", "model"])
def schema(request, tmp_path):
    (path := tmp_path / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    return {"dict": SCHEMA, "path": path, "model": Model}[request.param]


def pricing(saver, amount):
    return line_graph(
        Order, saver, ("note", lambda state: {"note": "good"}), ("price", lambda state: {"amount": amount})
    )


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_refused_save_keeps_the_last_good_checkpoint_and_the_mended_node_resumes(folder, schema, durability):
    with pytest.raises(SchemaError, match=r'values\.amount is "12,50"') as raised:
        pricing(RepoSaver(folder, state_schema=schema), "12,50").invoke({}, config(), durability=durability)
    assert raised.value.path == ("values", "amount")
    document = read_snapshot(folder)
    assert (document["status"], document["values"], document["next"]) == ("failed", {"note": "good"}, ["price"])
    assert pricing(RepoSaver(folder, state_schema=schema), 12.5).invoke(None, config())["amount"] == 12.5


def test_a_bad_write_that_arrives_after_the_refusal_is_dropped_too(folder):
    class SlowWrites(RepoSaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            while "price" in task_path and read_snapshot(folder)["status"] != "failed":
                time.sleep(0.01)
            super().put_writes(config, writes, task_id, task_path)

    with pytest.raises(SchemaError):
        pricing(SlowWrites(folder, state_schema=SCHEMA), "bad").invoke({}, config(), durability="sync")
    assert pricing(RepoSaver(folder, state_schema=SCHEMA), 1).invoke(None, config())["amount"] == 1


def test_only_the_task_at_fault_runs_again(location):
    ran = []
    with RepoSaver(location, state_schema=SCHEMA) as saver:
        builder = StateGraph(Order).add_node("good", lambda state: ran.append("good") or {"note": 1})
        builder.add_node("price", lambda state: ran.append("price") or {"amount": ran.count("price") - 1 or "bad"})
        graph = builder.add_edge(START, "good").add_edge(START, "price").compile(checkpointer=saver)
        with pytest.raises(SchemaError):
            graph.invoke({}, config())
        assert (graph.invoke(None, config())["amount"], sorted(ran)) == (1, ["good", "price", "price"])


def test_a_bad_update_in_a_command_or_update_state_is_not_replayed(folder):
    graph = approval_graph(RepoSaver(folder, state_schema=SCHEMA))
    graph.invoke({"amount": 1}, config())
    with pytest.raises(SchemaError):
        graph.update_state(config(), {"amount": "bad"}, as_node="approve")
    with pytest.raises(SchemaError):
        graph.invoke(Command(resume="yes", update={"amount": "bad"}), config(), durability="sync")
    assert graph.invoke(Command(resume="yes"), config())["paid"] == [1]


def test_required_channels_are_enforced_once_the_run_is_done(folder, schema):
    graph = line_graph(Order, RepoSaver(folder, state_schema=schema), ("note", lambda state: {"note": 1}))
    with pytest.raises(SchemaError, match=r"values\.amount is missing"):
        graph.invoke({}, config())
    assert graph.get_state(config()).next == ("note",)


def test_sync_durability_stops_the_next_node(folder):
    ran = []
    graph = line_graph(
        Order, RepoSaver(folder, state_schema=SCHEMA), ("a", lambda s: {"amount": ""}), ("b", ran.append)
    )
    with pytest.raises(SchemaError):
        graph.invoke({}, config(), durability="sync")
    assert ran == []


@pytest.mark.parametrize("has_schema", [True, False])
def test_an_edit_must_fit_the_schema_even_without_the_program(folder, schema, has_schema):
    approval_graph(RepoSaver(folder, state_schema=schema)).invoke({"amount": 1}, config())
    edit_snapshot(folder, amount="12,50")
    with pytest.raises(SchemaError, match=r'state\.json: values\.amount is "12,50", but the schema wants a number'):
        RepoSaver(folder, state_schema=schema if has_schema else None).get_tuple(config())


@pytest.mark.parametrize(
    "bad", [{"type": "nonsense"}, {"$ref": "http://127.0.0.1:1/x.json"}, {"$ref": "file:///x.json"}, "none.json", Order]
)
def test_a_schema_that_cannot_be_used_is_refused_at_once(folder, bad):
    with pytest.raises(UsageError):
        RepoSaver(folder, state_schema=bad)
