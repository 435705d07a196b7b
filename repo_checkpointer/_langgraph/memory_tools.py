"""LangChain tools with which an agent reads and updates the two built-in documents."""

from __future__ import annotations

import json
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.utils.json_schema import dereference_refs

from .._core.errors import ConflictError, MissingError, SchemaError, UsageError
from .._core.json import Json, Record, brief, dumps_sorted
from .._core.schema import Schema
from .._memory.catalog import schema_copy
from .._memory.checks import EMPTY
from .._memory.manager import StateManager

_REASON = {"type": "string", "description": "Why, in one sentence. It goes into the event log."}
_THREADS_REMEMBERED = 256


def memory_tools(
    agent_state: StateManager | str | os.PathLike[str] | None = "agent_state.json",
    task_board: StateManager | str | os.PathLike[str] | None = "task_board.json",
) -> list[BaseTool]:
    """`read_agent_state`, `update_agent_state`, `read_task_board`, `add_task` and `update_task`.

    Each argument is a path, a `StateManager` with rules or a schema of your own, or `None` to leave those tools out.
    A path is held to the schema that `init` put beside it, and else to the built-in one.
    A refused write comes back as an error message that the model can act on.
    """
    tools: list[BaseTool] = []
    for given, name, kind in ((agent_state, "agent_state", _StateTools), (task_board, "task_board", _BoardTools)):
        if given is not None:
            manager = (
                given if isinstance(given, StateManager) else StateManager(given, schema_copy(given, name) or name)
            )
            tools += kind(manager).tools()
    return tools


class _Tools:
    """Remembers what each graph thread was shown, so that a model cannot replace a value that it has not seen."""

    def __init__(self, manager: StateManager) -> None:
        self._manager = manager
        self._schema = dereference_refs(manager._shape.document)
        self._mutex = threading.Lock()
        self._shown: OrderedDict[str, dict[str, Record]] = OrderedDict()

    def _load(self) -> Json:
        try:
            return self._manager.load()
        except MissingError:
            if self._manager.history():
                raise
            return self._manager._shape.blank(self._manager._version)

    def _writable(self, schema: Record, *, without: str) -> Record:
        hidden = (without, *self._manager._rules.protected)
        fields = {name: _for_model(field) for name, field in schema.get("properties", {}).items() if name not in hidden}
        return {"type": "object", "properties": fields}

    def _show(self, objects: dict[str, Record]) -> None:
        with self._mutex:
            self._shown[_thread_id()] = self._shown.pop(_thread_id(), {}) | objects
            if len(self._shown) > _THREADS_REMEMBERED:
                self._shown.popitem(last=False)

    def _merged(self, name: str, current: Record, changes: Record) -> Record:
        with self._mutex:
            shown = self._shown.get(_thread_id(), {}).get(name, current)
        stale = [field for field in changes if len({_text(side, field) for side in (current, shown)}) > 1]
        if stale := [field for field in stale if _text(current, field) != _text(changes, field)]:
            self._show({name: shown | {field: current.get(field) for field in stale}})
            now = json.dumps({field: current.get(field) for field in stale}, ensure_ascii=False)
            raise ConflictError(
                f"Someone has changed {name} since you read it. It now has {now}. Allow for that, and retry."
            )
        return current | changes


class _StateTools(_Tools):
    def tools(self) -> list[BaseTool]:
        changes = self._writable(self._schema, without="schema_version")
        return [
            _tool("read_agent_state", "Read where the work stands. Do this first.", self._read),
            _tool(
                "update_agent_state",
                "Record where the work stands, for whoever goes on with it. Give only the fields that change. "
                "A list replaces the old one, so include the items to keep.",
                self._update,
                changes=changes,
                reason=_REASON,
            ),
        ]

    def _read(self) -> Json:
        self._show({"the state": (state := self._load())})
        return state

    def _update(self, changes: Record, reason: str) -> Json:
        state = self._manager.update(lambda state: self._merged("the state", state, changes), reason=reason)
        self._show({"the state": state})
        return state


class _BoardTools(_Tools):
    def tools(self) -> list[BaseTool]:
        item = self._schema.get("items", {})
        fields = self._writable(item, without="id")
        required = [name for name in item.get("required", ()) if name in fields["properties"] and name != "status"]
        return [
            _tool("read_task_board", "Read all the tasks.", self._read),
            _tool(
                "add_task",
                "Add a task to the board. It gets the next free id, and the status todo unless you give another.",
                self._add,
                task=fields | {"required": required},
                reason=_REASON,
            ),
            _tool(
                "update_task",
                "Change one task. Give only the fields that change; null removes an optional one.",
                self._update,
                id={"type": "string", "description": "The task's id, such as T-001."},
                changes=fields,
                reason=_REASON,
            ),
        ]

    def _read(self) -> Json:
        board = self._load()
        self._show({task["id"]: task for task in board})
        return board

    def _add(self, task: Record, reason: str) -> Json:
        def append(board: list[Record]) -> list[Record]:
            numbers = (re.fullmatch(r"T-([0-9]+)", str(other["id"])) for other in board)
            number = 1 + max((int(found[1]) for found in numbers if found), default=0)
            new = {"id": f"T-{number:03}", **task, "status": task.get("status", "todo")}
            for name in self._schema.get("items", {}).get("required", ()):
                if name in self._manager._rules.protected and name not in new:
                    new[name] = self._empty(board, new, name)
            return [*board, new]

        added = self._manager.update(append, reason=reason)[-1]
        self._show({added["id"]: added})
        return added

    def _empty(self, board: list[Record], task: Record, name: str) -> Json:
        """For a field that a task must have, and that the model may not give."""
        for value in EMPTY:
            faults = self._manager._shape.faults([*board, task | {name: value}])
            if not any(fault.path[:2] == (len(board), name) for fault in faults):
                return value
        raise UsageError(f"A task needs {name}, which is protected and cannot be empty. Ask a person to add the task.")

    def _update(self, id: str, changes: Record, reason: str) -> Json:
        def change(board: list[Record]) -> list[Record]:
            ids = [task["id"] for task in board]
            if id not in ids:
                raise UsageError(f"There is no task {brief(id)}. The board has: {', '.join(ids[-50:]) or 'no tasks'}.")
            if changes.get("id", id) != id:
                raise UsageError("A task's id cannot be changed. Add a new task instead.")
            task = self._merged(id, board[ids.index(id)], changes)
            board[ids.index(id)] = {k: v for k, v in task.items() if v is not None or k not in changes}
            return board

        changed = next(task for task in self._manager.update(change, reason=reason) if task["id"] == id)
        self._show({id: changed})
        return changed


def _tool(name: str, description: str, act: Callable[..., Json], **parameters: Record) -> BaseTool:
    # The document's schema checks what is inside the arguments, and explains it better.
    types = {key: {"type": parameter["type"]} for key, parameter in parameters.items()}
    outline = Schema({"properties": types, "required": list(parameters), "additionalProperties": False})

    def run(**arguments: Any) -> str:
        try:
            outline.check(arguments, f"The arguments of {name}", f"It takes: {', '.join(parameters) or 'none'}.")
            return json.dumps(act(**arguments), ensure_ascii=False)
        except (ConflictError, MissingError, SchemaError, UsageError) as refusal:
            raise ToolException(f"Refused. {refusal}") from refusal

    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return StructuredTool(name=name, description=description, args_schema=schema, func=run, handle_tool_error=True)


def _for_model(field: Json) -> Json:
    """Some providers refuse a tool whose schema has `not`."""
    return {key: value for key, value in field.items() if key != "not"} if type(field) is dict else field


def _thread_id() -> str:
    return str(ensure_config().get("configurable", {}).get("thread_id"))


def _text(record: Record, field: str) -> bytes:
    return dumps_sorted(record.get(field))
