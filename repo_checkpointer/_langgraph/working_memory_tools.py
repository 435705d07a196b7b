"""The tools of `WorkingMemory`, with which a model remembers, searches, forgets, and reads and edits blocks."""

# No `from __future__ import annotations`: LangChain finds a tool's injected argument by its annotation.

import json
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime

from .._core.errors import UsageError
from .._core.json import Record, digest
from .._core.schema import Schema
from .._memory.blocks import Block, MemoryBlocks, edit_once, replaced
from . import compat
from .barrier import barrier_of
from .memory_facts import ASYNC, SYNC, NamespaceFacts, RunMode, run_sync
from .memory_scope import MemoryScope
from .memory_tools import REFUSALS
from .memory_view import LESS_THAN, ViewBuilder, block_entry, fact_entry, marked_as_data
from .saver import RepoSaver

_SECONDS_FOR_SAVE = 60.0
_OPTIONAL = ("replaces",)
_LABEL = "The block's label."


class ModelCall(NamedTuple):
    """One attempt at a model's call of a tool."""

    mode: RunMode
    tool: str
    arguments: Record
    runtime: ToolRuntime[Any, Any]

    async def durable_id(self) -> str:
        """An id that all attempts at this call have, and no other call.

        Under a `RepoSaver` this first waits until the model's reply is saved. Else a crash could lose the reply, and
        the model would make the call anew.
        """
        configurable = self.runtime.config["configurable"]
        saver = configurable.get(compat.CHECKPOINTER_KEY)
        if isinstance(saver, RepoSaver):
            barrier = barrier_of(configurable, await self.mode.blocking(lambda: saver._store.storage.location))
            if barrier and self.mode.is_async:
                await barrier.wait_async(self.tool, _SECONDS_FOR_SAVE)
            elif barrier:
                barrier.wait(self.tool, _SECONDS_FOR_SAVE)
        # Some models use the same id in every reply, so the id alone says too little.
        reply = self._reply_id() if saver else None
        place = [str(configurable.get("thread_id")), reply or configurable["checkpoint_ns"]]
        identity = [*place, self.runtime.tool_call_id, self.tool, self.arguments]
        return digest(json.dumps(identity, sort_keys=True).encode(), 32)

    def _reply_id(self) -> str | None:
        """The id of the message that asks for this call. Unlike the task's, it outlasts a fork and an update."""
        state = self.runtime.state
        messages = state.get("messages", ()) if isinstance(state, dict) else getattr(state, "messages", ())
        for message in reversed(messages):
            calls = message.tool_calls if isinstance(message, AIMessage) else ()
            if any(call["id"] == self.runtime.tool_call_id for call in calls):
                return str(message.id) if message.id else None
        return None


class WorkingMemoryTools:
    """The tools for one `WorkingMemory`. None takes a namespace or a folder."""

    def __init__(self, scope: MemoryScope, views: ViewBuilder) -> None:
        self._scope = scope
        self._views = views

    def for_facts(self) -> list[BaseTool]:
        return [
            _tool(
                "remember",
                "Keep a fact for later conversations, such as a lasting preference or a correction. Keep no secrets.",
                self._remember,
                text="One fact, in a sentence that is clear without this conversation.",
                replaces="The key of a remembered fact that this one corrects. Leave it out for a new fact.",
            ),
            _tool(
                "search_memory",
                "Search the remembered facts, including those that your memory says it left out. Gives the best few.",
                self._search,
                query="Words that the facts would contain.",
            ),
            _tool("forget", "Delete a fact that is wrong or no longer wanted.", self._forget, key="The fact's key."),
        ]

    def for_blocks(self) -> list[BaseTool]:
        return [
            _tool("read_block", "Read a memory block whose text was left out.", self._read_block, label=_LABEL),
            _tool(
                "edit_block",
                "Change a memory block, for this and later conversations: replace one passage, or add to its end.",
                self._edit_block,
                label=_LABEL,
                old="The passage to replace, which the block must have exactly once. Empty to add a line at the end.",
                new="The text that takes its place. Empty to delete the passage.",
            ),
        ]

    async def _remember(self, call: ModelCall, text: str, replaces: str | None = None) -> str:
        key = await self._facts(call).remember(await call.durable_id(), text, replaces)
        return f"Remembered, with the key {json.dumps(key)}."

    async def _search(self, call: ModelCall, query: str) -> str:
        if not query.strip():
            raise UsageError("query is empty.", where="query", fix="Give words that the facts would contain.")
        entries = list(map(fact_entry, await self._facts(call).search(query)))
        if not entries:
            return "No fact matches. Other words may find one."
        return await call.mode.blocking(lambda: self._views.build(entries))

    async def _forget(self, call: ModelCall, key: str) -> str:
        await self._facts(call).forget(await call.durable_id(), key)
        return "Forgotten."

    async def _read_block(self, call: ModelCall, label: str) -> str:
        return marked_as_data(block_entry(await call.mode.blocking(lambda: self._blocks().get(label))))

    async def _edit_block(self, call: ModelCall, label: str, old: str, new: str) -> str:
        call_id = await call.durable_id()
        await call.mode.blocking(lambda: edit_once(self._blocks(), label, lambda now: _edited(now, old, new), call_id))
        return "Edited."

    def _facts(self, call: ModelCall) -> NamespaceFacts:
        facts = self._scope.facts(call.mode)
        if facts is None:
            raise UsageError("This agent has no store for facts.", where=call.tool, fix="Go on without it.")
        return facts

    def _blocks(self) -> MemoryBlocks:
        blocks = self._scope.blocks()
        assert blocks
        return blocks


def _edited(block: Block, old: str, new: str) -> str:
    """A block's text after a model's edit."""
    if not old:
        if not new.strip():
            raise UsageError("old and new are both empty.", where="edit_block", fix="Give the text to add in new.")
        return f"{block.text}\n{new}"
    if LESS_THAN in old and old not in block.text:
        # The model quotes the block as it was shown.
        return replaced(block, old.replace(LESS_THAN, "<"), new.replace(LESS_THAN, "<"))
    return replaced(block, old, new)


def _tool(name: str, description: str, action: Callable[..., Coroutine[Any, Any, str]], **parameters: str) -> BaseTool:
    """A tool, sync and async, that answers with `action`'s result or its refusal. Its parameters are all text."""
    schema = {
        "type": "object",
        "properties": {key: {"type": "string", "description": about} for key, about in parameters.items()},
        "required": [key for key in parameters if key not in _OPTIONAL],
    }
    outline = Schema(schema | {"additionalProperties": False})

    async def answer(mode: RunMode, runtime: ToolRuntime[Any, Any], given: Record) -> str:
        # Some models send null for an argument that they leave out.
        arguments = {key: value for key, value in given.items() if value is not None}
        try:
            outline.check(arguments, f"The arguments of {name}", f"It takes: {', '.join(parameters)}.")
            return await action(ModelCall(mode, name, arguments, runtime), **arguments)
        except REFUSALS as refusal:
            raise ToolException(f"Refused. {refusal}") from refusal

    def run(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        return run_sync(answer(SYNC, runtime, arguments))

    async def run_async(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        return await answer(ASYNC, runtime, arguments)

    return StructuredTool(
        name=name, description=description, args_schema=schema, func=run, coroutine=run_async, handle_tool_error=True
    )
