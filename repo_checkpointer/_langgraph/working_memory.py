"""`WorkingMemory`: middleware that shows an agent its memory before each model call, and gives it tools for it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from langchain_core.messages import HumanMessage, SystemMessage, convert_to_messages
from langgraph.store.base import BaseStore

from .._core.errors import UsageError
from .._core.text import listed
from .._memory.block_file import NOT_TEXT
from .._memory.blocks import all_blocks
from .._memory.manager import StateManager
from .memory_facts import ASYNC, SYNC, Recalled, RunMode, run_sync
from .memory_scope import BlocksOption, MemoryScope, NamespaceOption
from .memory_view import ViewBuilder, block_entry, document_entry, estimate_tokens, mention_of
from .working_memory_tools import WorkingMemoryTools

# Only agents need the package langchain. A plain node does without, and so must `from repo_checkpointer import *`.
if TYPE_CHECKING or find_spec("langchain"):
    from langchain.agents.middleware import AgentMiddleware

    _Middleware: TypeAlias = AgentMiddleware[Any, Any]
else:
    _Middleware = object

T = TypeVar("T")

_MAX_QUERY_LENGTH = 2000


class WorkingMemory(_Middleware):
    """Gives an agent a memory that outlasts its thread, as middleware for `create_agent` or `create_deep_agent`.

    Before each model call it adds a view to the system prompt: the blocks, the documents, and the facts that bear on
    the turn. The view is never saved into the conversation. The model gets the tools `remember`, `search_memory` and
    `forget`, and with blocks `read_block` and `edit_block`. Each call acts once, however often it is retried.

    ```python
    memory = WorkingMemory(blocks="memory", namespace=("memories", "{user_id}"))
    agent = create_agent(model, middleware=[memory], store=RepoStore(), checkpointer=RepoSaver())
    agent.invoke({"messages": "I am a vegan."}, {"configurable": {"thread_id": "1", "user_id": "ann"}})
    ```

    Args:
        blocks: A `MemoryBlocks` or its folder, or a function from the run's `Runtime` to either.
        store: Any LangGraph store, for the facts. By default the graph's, and without one there are no facts.
        namespace: Where in the store the facts are; by default `("memories",)`, for all users. `{name}` in a label
            stands for that value in the run's context, or else in its config. It may also be a function from the
            run's `Runtime` to a namespace. The model reaches no other, not even one below it.
        documents: The `StateManager`s whose documents are shown.
        max_tokens: The most that the view may take. What does not fit is left out whole, and the view says so.
        token_counter: Counts the tokens in a text. By default, one for three bytes of UTF-8.

    Attributes:
        tools: The tools, for a `ToolNode` of your own.

    Raises:
        UsageError: An argument cannot work. A run raises it too if it lacks what `namespace` needs.
    """

    def __init__(
        self,
        *,
        blocks: BlocksOption | None = None,
        store: BaseStore | None = None,
        namespace: NamespaceOption | None = None,
        documents: StateManager | Iterable[StateManager] = (),
        max_tokens: int = 4000,
        token_counter: Callable[[str], int] = estimate_tokens,
    ) -> None:
        self._scope = MemoryScope(blocks, store, namespace)
        self._documents = _managers(documents)
        self._views = _view_builder(max_tokens, token_counter)
        tools = WorkingMemoryTools(self._scope, self._views)
        self._fact_tools = tools.for_facts()
        self.tools = self._fact_tools + (tools.for_blocks() if self._scope.has_blocks else [])

    def view(self, turn: object = "", *, namespace: Sequence[str] | None = None) -> str:
        """Build the text that the middleware adds to the system prompt, for a plain node or to look at.

        ```python
        def answer(state: MessagesState):
            return {"messages": model.invoke([SystemMessage(memory.view(state)), *state["messages"]])}
        ```

        Args:
            turn: What to find facts for: a text, messages, or a state with `messages`. The user's last message counts.
            namespace: The facts' namespace, in the place of the run's. Outside a graph there is no run to ask.

        Raises:
            UsageError: The namespace needs a store or a value that is not there, or `turn` is none of those.
            SchemaError: A block or a document was edited so that it is invalid, or holds a secret.
        """
        return run_sync(self._view(SYNC, turn, namespace))

    async def aview(self, turn: object = "", *, namespace: Sequence[str] | None = None) -> str:
        """As `view`, with all I/O off the event loop.

        ```python
        prompt = await memory.aview("Book me a table", namespace=("memories", "ann"))
        ```
        """
        return await self._view(ASYNC, turn, namespace)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], T]) -> T:
        """LangChain's hook: call the model with the view in its system prompt."""
        return handler(self._with_view(request, self.view(request.messages)))

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[T]]) -> T:
        """As `wrap_model_call`, for an async run."""
        return await handler(self._with_view(request, await self.aview(request.messages)))

    async def _view(self, mode: RunMode, turn: object, namespace: Sequence[str] | None) -> str:
        query = _query(turn)
        facts = self._scope.facts(mode, namespace)
        recalled = await facts.recall(query) if facts else Recalled([], 0, is_exact=True)
        return await mode.blocking(lambda: self._build(recalled))

    def _build(self, recalled: Recalled) -> str:
        """Read the files, and put the view together in the order of each part's claim on the room."""
        folder = self._scope.blocks()
        blocks = all_blocks(folder) if folder else []
        entries = [
            *(block_entry(block) for block in blocks if block.in_prompt),
            *filter(None, map(document_entry, self._documents)),
            *recalled.entries,
            *(mention_of(block) for block in blocks if not block.in_prompt),
        ]
        return self._views.build(entries, recalled.others, is_exact=recalled.is_exact)

    def _with_view(self, request: Any, view: str) -> Any:
        """A request with the view last in its system prompt, and without the tools for facts if there is no store."""
        system = request.system_message or SystemMessage("")
        if isinstance(system.content, str):
            content: Any = f"{system.content}\n\n{view}" if system.content else view
        else:
            content = [*system.content, {"type": "text", "text": f"\n\n{view}"}]
        hidden = self._fact_tools if self._scope.store() is None else []
        tools = [tool for tool in request.tools if not any(tool is other for other in hidden)]
        return request.override(system_message=system.model_copy(update={"content": content}), tools=tools)


def _query(turn: object) -> str:
    """The text by which facts are found. Of a long one, its two ends, where the question usually is."""
    given = turn.get("messages") if isinstance(turn, Mapping) else getattr(turn, "messages", turn)
    if not isinstance(given, Sequence):
        cause = f"turn takes a text, messages, or a state with messages, and this {type(turn).__name__} is none."
        raise UsageError(cause, where="turn", fix="Pass the user's question.")
    messages = [HumanMessage(given)] if isinstance(given, str) else convert_to_messages(given)
    text = next((str(message.text) for message in reversed(messages) if isinstance(message, HumanMessage)), "")
    text = NOT_TEXT.sub(" ", text)
    half = _MAX_QUERY_LENGTH // 2
    return text if len(text) <= _MAX_QUERY_LENGTH else f"{text[:half]} {text[-half:]}"


def _managers(documents: StateManager | Iterable[StateManager]) -> list[StateManager]:
    managers: list[Any] = listed(documents)
    if not all(isinstance(manager, StateManager) for manager in managers):
        fix = "Pass a list such as [StateManager('agent_state.json', 'agent_state')]."
        raise UsageError("documents takes StateManagers.", where="documents", fix=fix)
    return managers


def _view_builder(max_tokens: int, token_counter: Callable[[str], int]) -> ViewBuilder:
    if not callable(token_counter):
        cause = "token_counter takes a function from a text to a number."
        raise UsageError(cause, where="token_counter", fix="Pass one such as model.get_num_tokens.")
    builder = ViewBuilder(max_tokens, token_counter)
    least = builder.least_tokens()
    if type(max_tokens) is not int or max_tokens < least:
        cause = f"max_tokens is {max_tokens!r}, but a view takes {least} tokens just to say what it left out."
        raise UsageError(cause, where="max_tokens", fix="Pass a larger whole number.")
    return builder
