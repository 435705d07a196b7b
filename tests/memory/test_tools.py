import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from repo_checkpointer import CorruptionError, SchemaError, StateManager, memory_tools
from tests.support import ROOT, ScriptedModel, calls_then_answers, cli, config

from .support import STATE, STATE_LOG, TOKEN, edit, read, task

WANTED = {"goal": "g", "owner": "builder", "acceptance": []}


def caller(*documents):
    tools = {tool.name: tool for tool in memory_tools(*documents)}

    def call(name, thread="t", /, **args):
        return tools[name].invoke({"type": "tool_call", "id": "1", "name": name, "args": args}, config(thread))

    return call


def test_an_agent_mends_its_call_after_a_refusal(file_saver):
    def script(messages):
        if not isinstance(last := messages[-1], ToolMessage):
            return [("update_agent_state", {"changes": {"active_task_id": "7"}, "reason": "start"})]
        if last.status == "error":
            assert 'active_task_id is "7", but the schema wants text that matches' in last.text
            return [("update_agent_state", {"changes": {"active_task_id": "T-007"}, "reason": "again"})]
        return "done"

    create_agent(ScriptedModel(script=script), memory_tools(), checkpointer=file_saver).invoke(
        {"messages": ["go"]}, config()
    )
    assert read()["active_task_id"] == "T-007"
    assert [event.reason for event in StateManager(STATE, "agent_state").history()] == ["again"]


async def test_parallel_calls_get_ids_of_their_own():
    calls = [("add_task", {"task": WANTED, "reason": "plan"})] * 5
    model = ScriptedModel(script=lambda messages: "done" if isinstance(messages[-1], ToolMessage) else calls)
    await create_agent(model, memory_tools()).ainvoke({"messages": ["go"]})
    assert read("task_board.json") == [task(n) for n in range(1, 6)]


def test_reading_before_there_is_a_file_gives_a_blank_and_writes_nothing(project):
    call = caller()
    assert (json.loads(call("read_agent_state").text)["touched_files"], call("read_task_board").text) == ([], "[]")
    assert list(project.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("update_task", {"id": "T-009", "changes": {}}, "The board has: T-001"),
        ("update_task", {"id": "T-001", "changes": {"status": "todo"}}, "that status is final"),
        ("update_task", {"id": "T-001", "changes": {"id": "T-002", "status": "todo"}}, "id cannot be changed"),
        ("update_task", {"id": "T-001", "changes": {"owner": "human"}}, "owner is protected"),
        ("update_task", {"id": "T-001", "changes": "done"}, "the schema wants an object"),
        ("update_task", {"id": "T-001", "status": "done"}, "It takes: id, changes, reason"),
        ("update_task", {"id": "T-001", "changes": {"kind": "review"}}, "reviews is missing"),
        ("add_task", {"task": WANTED | {"id": "T-001"}}, "must be unique"),
        ("update_agent_state", {"changes": {"next_action": TOKEN}}, "holds a GitHub token"),
    ],
)
def test_a_refusal_is_a_message(name, args, cause):
    StateManager("board.json", "task_board").commit([task(status="done")])
    board = StateManager("board.json", "task_board", transitions={"done": []}, protected=["owner"])
    answer = caller(STATE, board)(name, reason="r", **args)
    assert answer.status == "error"
    assert cause in answer.text
    assert board.load() == [task(status="done")]


def test_a_value_that_changed_since_it_was_read_is_shown_before_it_is_replaced(state):
    call = caller()
    call("read_agent_state", "a")
    call("update_agent_state", "b", changes={"blockers": ["theirs"]}, reason="r")
    answer = call("update_agent_state", "a", changes={"blockers": ["mine"]}, reason="r")
    assert (answer.status, '{"blockers": ["theirs"]}' in answer.text) == ("error", True)
    assert call("update_agent_state", "a", changes={"blockers": ["theirs", "mine"]}, reason="r").status == "success"
    assert read()["blockers"] == ["theirs", "mine"]


def test_a_fresh_edit_tells_the_model_to_wait(state):
    edit(blockers=["by hand"])
    call = caller(StateManager(STATE, "agent_state", edit_grace=3600))
    assert "Wait" in call("update_agent_state", changes={"next_action": "x"}, reason="r").text


def test_null_removes_an_optional_field():
    call = caller()
    call("add_task", task=WANTED | {"kind": "review", "reviews": "T-009"}, reason="r")
    call("update_task", id="T-001", changes={"kind": None, "reviews": None}, reason="r")
    assert read("task_board.json") == [task()]


def test_damage_is_raised_since_no_model_can_mend_it(state):
    STATE_LOG.write_text("damaged\n")
    with pytest.raises(CorruptionError):
        caller()("read_agent_state")


def test_the_model_is_offered_the_fields_of_the_users_schema_that_it_may_write():
    fields = {"risks": {"$ref": "#/$defs/texts"}, "approved": {}, "schema_version": {"const": 1}}
    manager = StateManager(STATE, {"properties": fields, "$defs": {"texts": {"type": "array"}}}, protected=["approved"])
    _, update = memory_tools(manager, None)
    parameters = convert_to_openai_tool(update)["function"]["parameters"]
    assert parameters["properties"]["changes"]["properties"] == {"risks": {"type": "array"}}


def test_a_model_adds_a_task_whose_required_field_is_protected():
    board = StateManager("task_board.json", "task_board", protected=["acceptance"])
    model = calls_then_answers(("add_task", {"task": {"goal": "g", "owner": "builder"}, "reason": "plan"}))
    create_agent(model, memory_tools(None, board)).invoke({"messages": ["go"]})
    assert "is protected" in caller(None, board)("add_task", task=WANTED | {"acceptance": ["mine"]}, reason="r").text
    assert board.load() == [task()]


@pytest.mark.parametrize(("kind", "empty"), [("boolean", False), ("string", ""), ("object", {}), ("null", None)])
def test_a_required_protected_field_gets_the_empty_value_of_its_type(kind, empty):
    schema = {"type": "array", "items": {"required": ["approval"], "properties": {"approval": {"type": kind}}}}
    board = StateManager("board.json", schema, protected="approval")
    caller(None, board)("add_task", task={}, reason="r")
    assert board.load() == [{"id": "T-001", "status": "todo", "approval": empty}]


def test_the_model_is_told_when_only_a_person_can_add_a_task():
    board = StateManager("task_board.json", "task_board", protected=["owner"])
    assert "Ask a person" in caller(None, board)("add_task", task={"goal": "g", "acceptance": []}, reason="r").text


def test_the_tools_and_verify_hold_a_document_to_the_same_edited_schema(project):
    cli(None, "init")
    schema = project / "schemas/task_board.schema.json"
    schema.write_text(schema.read_text().replace('"human"', '"human", "qa"'))

    assert caller()("add_task", task=WANTED | {"owner": "qa"}, reason="r").status == "success"

    assert json.loads(caller()("read_task_board").text) == [task(owner="qa")]
    assert cli(None, "verify").exit_code == 0
    Path("task_board.json").write_text(json.dumps([task(2, owner="qa")]))
    with pytest.raises(SchemaError, match=r"It fits .*task_board\.schema\.json") as caught:
        StateManager("task_board.json", "task_board").load()
    assert "--discard-edit" not in str(caught.value)


def test_the_example_hands_a_task_on_through_the_files(project):
    command = [sys.executable, ROOT / "examples" / "handoff.py", project]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "was told: Review T-001" in output
    board = StateManager("task_board.json", "task_board")
    assert [event.actor for event in board.history()] == ["planner", "builder", "reviewer"]
    assert (board.load()[0]["status"], Path("greeting.txt").read_text()) == ("done", "hello")


def test_a_manager_imports_no_framework_and_the_tools_no_langgraph():
    program = """
import sys
from repo_checkpointer import StateManager
StateManager("notes.json", {}).update({"n": 1})
assert not [name for name in sys.modules if name.startswith("lang")]
from repo_checkpointer import memory_tools
memory_tools()
assert "langgraph" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
