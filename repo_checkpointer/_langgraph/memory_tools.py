"""`memory_tools`: LangChain tools with which an agent reads and updates the two built-in documents."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.utils.json_schema import dereference_refs

from .._core.errors import ConflictError, MissingError, SchemaError, UsageError
from .._core.json import Json, Record, brief, dumps_sorted
from .._core.process import new_mutex
from .._core.schema import Schema
from .._memory.catalog import schema_copy
from .._memory.checks import EMPTY
from .._memory.manager import StateManager, constraints_of

_REASON = {"type": "string", "description": "Why, in one sentence. It goes into the event log."}
REFUSALS = (ConflictError, MissingError, SchemaError, UsageError)
"""The errors that a model can do something about."""
_THE_STATE = "the state"
"""What the agent's state is called in a message, where a task goes by its id."""
_TASK_ID = re.compile(r"T-([0-9]+)")
_IDS_SHOWN = 50
_THREADS_REMEMBERED = 256


def memory_tools(
    agent_state: StateManager | str | os.PathLike[str] | None = "agent_state.json",
    task_board: StateManager | str | os.PathLike[str] | None = "task_board.json",
) -> list[BaseTool]:
    """Make the tools with which a model keeps the agent's state and the task board.

    A refused write comes back as an error message that the model can act on. So does replacing a field that has
    changed since the model read it. Damage, a newer version and a failing disk are raised by the tool.

    ```python
    agent = create_agent(model, tools=memory_tools())

    board = StateManager("task_board.json", "task_board", protected=["acceptance"])
    planner = create_agent(model, tools=memory_tools(agent_state=None, task_board=board))
    ```

    Args:
        agent_state: The document for `read_agent_state` and `update_agent_state`: a path, a `StateManager` with rules
            or a schema of your own, or `None` to leave those tools out. A path is held to the schema that `init` put
            beside it, and else to the built-in one.
        task_board: The same, for `read_task_board`, `add_task` and `update_task`.

    Returns:
        Those tools, in that order.

    Raises:
        UsageError: A path cannot be a document's, or the schema beside it is invalid.
        SchemaError: The schema beside a path is not JSON.
    """
    tools: list[BaseTool] = []
    if agent_state is not None:
        tools += _StateTools(_manager(agent_state, "agent_state")).tools()
    if task_board is not None:
        tools += _BoardTools(_manager(task_board, "task_board")).tools()
    return tools


def _manager(given: StateManager | str | os.PathLike[str], built_in: str) -> StateManager:
    if isinstance(given, StateManager):
        return given
    return StateManager(given, schema_copy(given, built_in) or built_in)


class _ShownValues:
    """What each graph thread was last shown, so that a model cannot replace a value that it has not seen.

    Objects go by a name: a task's id, or `_THE_STATE`. It is safe for threads.
    """

    def __init__(self) -> None:
        self._mutex = new_mutex()
        self._by_thread: LRUCache[str, dict[str, Record]] = LRUCache(_THREADS_REMEMBERED)

    def note(self, objects: dict[str, Record]) -> None:
        """Record that the running graph thread is being shown these objects."""
        thread_id = _thread_id()
        with self._mutex:
            self._by_thread[thread_id] = self._by_thread.get(thread_id, {}) | objects

    def refuse_stale(self, name: str, current: Record, changes: Record) -> None:
        """Raise if `changes` would replace a value other than the one shown. An object never shown may be changed."""
        with self._mutex:
            shown = self._by_thread.get(_thread_id(), {}).get(name, current)
        unseen = {
            field: current.get(field)
            for field in changes
            if _differ(current, shown, field) and _differ(current, changes, field)
        }
        if unseen:
            self.note({name: shown | unseen})  # The refusal shows them, so a retry goes through.
            raise ConflictError(
                f"Someone has changed {name} since you read it. It now has {json.dumps(unseen, ensure_ascii=False)}.",
                where=name,
                fix="Allow for that, and retry.",
            )


class _DocumentTools:
    """What the tools of both documents share."""

    def __init__(self, manager: StateManager) -> None:
        self._manager = manager
        self._constraints = constraints_of(manager)
        self._inlined_schema = dereference_refs(self._constraints.schema.document)
        self._shown = _ShownValues()

    def _load(self) -> Json:
        """The document, or a blank one if it has never been written."""
        try:
            return self._manager.load()
        except MissingError:
            if self._manager.history():
                raise
            return self._constraints.schema.blank(self._constraints.schema_version)

    def _writable(self, schema: Record, *, without: str) -> Record:
        """An object's schema as the model is offered it: less the protected fields, and the one named."""
        hidden = (without, *self._constraints.protected)
        fields = {name: _for_model(field) for name, field in schema.get("properties", {}).items() if name not in hidden}
        return {"type": "object", "properties": fields}


class _StateTools(_DocumentTools):
    """The tools for the agent's state, which is one object."""

    def tools(self) -> list[BaseTool]:
        return [
            _tool("read_agent_state", "Read where the work stands. Do this first.", self._read),
            _tool(
                "update_agent_state",
                "Record where the work stands, for whoever goes on with it. Give only the fields that change. "
                "A list replaces the old one, so include the items to keep.",
                self._update,
                changes=self._writable(self._inlined_schema, without="schema_version"),
                reason=_REASON,
            ),
        ]

    def _read(self) -> Json:
        state = self._load()
        self._shown.note({_THE_STATE: state})
        return state

    def _update(self, changes: Record, reason: str) -> Json:
        def change(state: Record) -> Record:
            self._shown.refuse_stale(_THE_STATE, state, changes)
            return state | changes

        state = self._manager.update(change, reason=reason)
        self._shown.note({_THE_STATE: state})
        return state


class _BoardTools(_DocumentTools):
    """The tools for the task board, which is an array of objects with an `id` each."""

    def __init__(self, manager: StateManager) -> None:
        super().__init__(manager)
        self._task_schema = self._inlined_schema.get("items", {})
        self._required = self._task_schema.get("required", ())

    def tools(self) -> list[BaseTool]:
        writable = self._writable(self._task_schema, without="id")
        required = [name for name in self._required if name in writable["properties"] and name != "status"]
        return [
            _tool("read_task_board", "Read all the tasks.", self._read),
            _tool(
                "add_task",
                "Add a task to the board. It gets the next free id, and the status todo unless you give another.",
                self._add,
                task=writable | {"required": required},
                reason=_REASON,
            ),
            _tool(
                "update_task",
                "Change one task. Give only the fields that change; null removes an optional one.",
                self._update,
                id={"type": "string", "description": "The task's id, such as T-001."},
                changes=writable,
                reason=_REASON,
            ),
        ]

    def _read(self) -> Json:
        board = self._load()
        self._shown.note({task["id"]: task for task in board})
        return board

    def _add(self, task: Record, reason: str) -> Json:
        def append(board: list[Record]) -> list[Record]:
            new = {"id": _next_id(board), **task}
            new.setdefault("status", "todo")
            for name in self._required:
                if name in self._constraints.protected and name not in new:
                    new[name] = self._empty_value(board, new, name)
            return [*board, new]

        added = self._manager.update(append, reason=reason)[-1]
        self._shown.note({added["id"]: added})
        return added

    def _empty_value(self, board: list[Record], task: Record, name: str) -> Json:
        """An empty value that the schema accepts, for a field that a new task must have and the model may not give."""
        path = (len(board), name)
        for value in EMPTY:
            faults = self._constraints.schema.faults([*board, task | {name: value}])
            if not any(fault.path[: len(path)] == path for fault in faults):
                return value
        cause = f"A task needs {name}, which is protected and cannot be empty."
        raise UsageError(cause, where=name, fix="Ask a person to add the task.")

    def _update(self, id: str, changes: Record, reason: str) -> Json:
        def change(board: list[Record]) -> list[Record]:
            index = _index_of(board, id)
            if changes.get("id", id) != id:
                raise UsageError("A task's id cannot be changed.", where="id", fix="Add a new task instead.")
            self._shown.refuse_stale(id, board[index], changes)
            removed = {name for name, value in changes.items() if value is None}
            board[index] = {name: value for name, value in (board[index] | changes).items() if name not in removed}
            return board

        board = self._manager.update(change, reason=reason)
        changed = board[_index_of(board, id)]
        self._shown.note({id: changed})
        return changed


def _next_id(board: list[Record]) -> str:
    matches = (_TASK_ID.fullmatch(str(task["id"])) for task in board)
    highest = max((int(match[1]) for match in matches if match), default=0)
    return f"T-{highest + 1:03}"


def _index_of(board: list[Record], task_id: str) -> int:
    ids = [task["id"] for task in board]
    if task_id not in ids:
        where = f"task {brief(task_id)}"
        fix = f"The board has: {', '.join(ids[-_IDS_SHOWN:]) or 'no tasks'}."
        raise UsageError(f"There is no {where}.", where=where, fix=fix)
    return ids.index(task_id)


def _tool(name: str, description: str, action: Callable[..., Json], **parameters: Record) -> BaseTool:
    """A tool that answers with `action`'s result as JSON, or with its refusal. Each parameter is given by a schema."""
    # The document's schema checks what is inside the arguments, and explains it better.
    types = {key: {"type": parameter["type"]} for key, parameter in parameters.items()}
    outline = Schema({"properties": types, "required": list(parameters), "additionalProperties": False})

    def run(**arguments: Any) -> str:
        try:
            outline.check(arguments, f"The arguments of {name}", f"It takes: {', '.join(parameters) or 'none'}.")
            return json.dumps(action(**arguments), ensure_ascii=False)
        except REFUSALS as refusal:
            raise ToolException(f"Refused. {refusal}") from refusal

    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return StructuredTool(name=name, description=description, args_schema=schema, func=run, handle_tool_error=True)


def _for_model(field: Json) -> Json:
    """A field's schema without `not`, since some providers refuse a tool that has it."""
    return {key: value for key, value in field.items() if key != "not"} if type(field) is dict else field


def _thread_id() -> str:
    """The graph thread that is calling a tool. All calls outside a thread count as one."""
    return str(ensure_config().get("configurable", {}).get("thread_id"))


def _differ(one: Record, other: Record, field: str) -> bool:
    """Whether two objects disagree in a field. No value is the same as `null`, but `1` is not `true`."""
    return dumps_sorted(one.get(field)) != dumps_sorted(other.get(field))
