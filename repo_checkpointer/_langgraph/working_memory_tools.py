"""The tools of `WorkingMemory`, with which a model remembers, searches, forgets, and reads and edits blocks."""

# No `from __future__ import annotations`: LangChain finds a tool's injected argument by its annotation.

import json
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime

from .._core.errors import UsageError
from .._core.json import Record, digest
from .._core.schema import Schema
from .._memory.block_file import check_text
from .._memory.blocks import Block, MemoryBlocks, edit_once, replaced
from . import compat
from .barrier import barrier_of
from .memory_facts import ASYNC, SYNC, NamespaceFacts, RunMode, run_sync
from .memory_scope import MemoryScope
from .memory_tools import REFUSALS
from .memory_view import LESS_THAN, ViewBuilder, block_entry, marked_as_data, unescaped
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
        before, reply = self._message_ids()
        # Unlike the task's id and the thread's, those of the messages outlast a fork, an update and a copy.
        task = None if saver and reply else configurable["checkpoint_ns"]
        identity = [task, before, reply, self.runtime.tool_call_id, self.tool, self.arguments]
        return digest(json.dumps(identity, sort_keys=True).encode(), 32)

    def _message_ids(self) -> tuple[str | None, str | None]:
        """The ids of the reply that makes this call, last, and of the message before it: a cache repeats a reply's."""
        state = self.runtime.state
        channels = state.values() if isinstance(state, dict) else getattr(state, "__dict__", {}).values()
        # A `ToolNode` may be given the messages themselves, or any channel for them.
        lists = [found for found in (state, *channels) if isinstance(found, list)]
        for before, message in (pair for found in lists for pair in reversed(list(pairwise([None, *found])))):
            calls = message.tool_calls if isinstance(message, AIMessage) else ()
            if any(call["id"] == self.runtime.tool_call_id for call in calls):
                return getattr(before, "id", None), getattr(message, "id", None)
        return None, None


class WorkingMemoryTools:
    """The tools for one `WorkingMemory`. None takes a namespace or a folder."""

    def __init__(self, scope: MemoryScope, views: ViewBuilder) -> None:
        self._scope = scope
        self._views = views

    def for_facts(self) -> list[BaseTool]:
        tool = partial(_tool, self._facts)
        return [
            tool(
                "remember",
                "Keep a fact for later conversations, such as a lasting preference or a correction. Keep no secrets.",
                _remember,
                text="One fact, in a sentence that is clear without this conversation.",
                replaces="The key of a remembered fact that this one corrects. Leave it out for a new fact.",
            ),
            tool(
                "search_memory",
                "Search the remembered facts, including those that your memory says it left out. Gives the best few.",
                self._search,
                query="Words that the facts would contain.",
            ),
            tool("forget", "Delete a fact that is wrong or no longer wanted.", _forget, key="The fact's key."),
        ]

    def for_blocks(self) -> list[BaseTool]:
        tool = partial(_tool, lambda mode: mode.blocking(self._scope.blocks))
        return [
            tool("read_block", "Read a memory block whose text was left out.", _read_block, label=_LABEL),
            tool(
                "edit_block",
                "Change a memory block, for this and later conversations: replace one passage, or add to its end.",
                _edit_block,
                label=_LABEL,
                old="The passage to replace, which the block must have exactly once. Empty to add a line at the end.",
                new="The text that takes its place. Empty to delete the passage.",
            ),
        ]

    async def _facts(self, mode: RunMode) -> NamespaceFacts:
        facts = self._scope.facts(mode)
        if facts is None:
            raise ToolException("Refused. This agent has no store for facts. Go on without it.")
        return facts

    async def _search(self, call: ModelCall, facts: NamespaceFacts, query: str) -> str:
        if not query.strip():
            raise UsageError("query is empty.", where="query", fix="Give words that the facts would contain.")
        entries = await facts.search(query)
        if not entries:
            return "No fact matches. Other words may find one."
        return await call.mode.blocking(lambda: self._views.build(entries))


async def _remember(call: ModelCall, facts: NamespaceFacts, text: str, replaces: str = "") -> str:
    key = await facts.remember(await call.durable_id(), text, unescaped(replaces))
    return f"Remembered, with the key {json.dumps(key)}."


async def _forget(call: ModelCall, facts: NamespaceFacts, key: str) -> str:
    await facts.forget(await call.durable_id(), unescaped(key))
    return "Forgotten."


async def _read_block(call: ModelCall, blocks: MemoryBlocks, label: str) -> str:
    return marked_as_data(block_entry(await call.mode.blocking(lambda: blocks.get(unescaped(label)))))


async def _edit_block(call: ModelCall, blocks: MemoryBlocks, label: str, old: str, new: str) -> str:
    call_id = await call.durable_id()
    await call.mode.blocking(lambda: edit_once(blocks, unescaped(label), lambda now: _edited(now, old, new), call_id))
    return "Edited."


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


def _tool(
    find_memory: Callable[[RunMode], Awaitable[object]],
    name: str,
    description: str,
    action: Callable[..., Awaitable[str]],
    **parameters: str,
) -> BaseTool:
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
        # A run that lacks its user must stop. As a refusal, that would be saved, and a resume would not make the call.
        memory = await find_memory(mode)
        try:
            outline.check(arguments, f"The arguments of {name}", f"It takes: {', '.join(parameters)}.")
            check_text(**arguments)
            return await action(ModelCall(mode, name, arguments, runtime), memory, **arguments)
        except REFUSALS as refusal:
            raise ToolException(f"Refused. {refusal}") from refusal

    def run(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        return run_sync(answer(SYNC, runtime, arguments))

    async def run_async(runtime: ToolRuntime[Any, Any], **arguments: Any) -> str:
        return await answer(ASYNC, runtime, arguments)

    return StructuredTool(
        name=name, description=description, args_schema=schema, func=run, coroutine=run_async, handle_tool_error=True
    )
