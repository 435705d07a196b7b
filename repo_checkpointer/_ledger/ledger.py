"""`saver.ledger`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload
from uuid import UUID

from langchain_core.tools import BaseTool

from .._codec import Codec
from .._core.errors import UsageError
from .._core.json import ABSENT, Json, dumps
from .._core.process import user_name
from .._core.secrets import SECRET
from .._langgraph.call_keys import key_hash
from .._langgraph.call_site import RUNNING
from .._langgraph.compat import is_task_function
from .._store.attachments import Attachments
from .._store.store import Store
from .call_log import reveal
from .call_store import CallStore, StoredCall
from .calls import Call, Outcome, Status
from .guard import guard_function, guard_tool
from .policy import Policy

T = TypeVar("T")
ExceptionTypes: TypeAlias = type[BaseException] | Iterable[type[BaseException]]


class _Options(TypedDict, total=False):
    key: Callable[..., object] | None
    retry_on: ExceptionTypes
    in_doubt: Literal["raise", "retry"] | Callable[[Call], Any]
    asks_first: bool
    name: str | None
    timeout: float
    grace: float


class Ledger:
    """Records each guarded call before it runs, and replays its result when LangGraph runs a node again."""

    def __init__(
        self, store: Store, codec: Callable[[Attachments, object], Codec], private: frozenset[str] = frozenset()
    ) -> None:
        self._call_store, self._codec = CallStore(store, private), codec
        self._askers: set[str] = set()
        self._keyed_in: dict[str, str] = {}

    @overload
    def once(self, target: None = None, **options: Unpack[_Options]) -> Callable[[T], T]: ...

    @overload
    def once(self, target: T, **options: Unpack[_Options]) -> T: ...

    def once(
        self,
        target: Any = None,
        *,
        key: Callable[..., object] | None = None,
        retry_on: ExceptionTypes = (),
        in_doubt: Literal["raise", "retry"] | Callable[[Call], Any] = "raise",
        asks_first: bool = False,
        name: str | None = None,
        timeout: float = 60.0,
        grace: float = 3.0,
    ) -> Any:
        """Guard a function, a method, a tool or a list of them. Use it bare, or with arguments.

        Args:
            target: What to guard. It keeps its name, signature, schema and docstring.
            key: Gives a business key from the arguments, by name. That key holds across threads, and outlives them.
            retry_on: Exceptions which prove that nothing happened. After any other, the call is in doubt.
            in_doubt: For a call in doubt: `"raise"` an `InDoubtError`, `"retry"` it with the same key, or a
                function that takes the `Call`, asks the outside world, and returns an `Outcome` or `None`.
            asks_first: The tool calls `interrupt()` only before it acts, so entering it again is safe.
            name: The tool's name in the ledger, if not its own.
            timeout: Seconds to wait for the checkpoint before the call to be saved.
            grace: Seconds to wait for a call that the task makes side by side with this one, and that is due first.
        """
        errors = tuple(retry_on) if isinstance(retry_on, Iterable) else (retry_on,)
        if not all(isinstance(error, type) and issubclass(error, BaseException) for error in errors):
            raise UsageError(f"retry_on= takes exception classes, not {retry_on!r}.")
        if in_doubt not in ("raise", "retry") and not callable(in_doubt):
            raise UsageError(f'in_doubt= is "raise", "retry" or a function, not {in_doubt!r}.')
        if key is not None and not callable(key):
            raise UsageError(
                f"key= takes a function of the arguments, as in lambda order_id, **_: order_id, not {key!r}."
            )
        for option, seconds in (("timeout", timeout), ("grace", grace)):
            if not isinstance(seconds, int | float) or not seconds > 0:
                raise UsageError(f"{option}= is a number of seconds above 0, not {seconds!r}.")

        def guard(item: Any) -> Any:
            if isinstance(item, list | tuple):
                if name and len(item) > 1:
                    raise UsageError("name= would give several tools one name. Guard them one by one.")
                return type(item)(map(guard, item))
            if isinstance(item, staticmethod | classmethod):
                return type(item)(guard(item.__func__))
            _check_target(item)
            is_tool, tool = isinstance(item, BaseTool), name or _name_of(item)
            names = frozenset((tool, item.name if is_tool else getattr(item, "__name__", tool)))
            policy = Policy(tool, names, is_tool, key, errors, in_doubt, asks_first, timeout, grace)
            if key and not name and inspect.isroutine(item):
                self._claim_name(policy.tool, item.__module__)
            if asks_first:
                self._askers |= names
            return guard_tool(self, item, policy) if is_tool else guard_function(self, item, policy)

        return guard if target is None else guard(target)

    def current_key(self) -> str:
        """Inside a guarded call: its id. Every attempt gets the same, so pass it to a provider that deduplicates."""
        if not (running := RUNNING.get()):
            raise UsageError("current_key() works only inside a function that ledger.once guards.")
        return running[-1].id

    def calls(self, thread_id: object = None) -> list[Call]:
        """The recorded calls of one thread, or of all, oldest first."""
        return [self._call(entry) for entry in self._call_store.entries(None if thread_id is None else str(thread_id))]

    def resolve(self, call_id: str, *, happened: bool, result: Any = None, by: str | None = None) -> Call:
        """Settle a call in doubt. If it happened, a retry returns `result`; if not, a retry runs it.

        `by` is recorded with the time. It defaults to the name of the user who runs this process.
        """
        encoder = self._encoder(Outcome(happened, result).result)
        return self._call(self._call_store.resolve(call_id, happened=happened, result=encoder, by=by or user_name()))

    def _claim_name(self, tool: str, module: str) -> None:
        if (other := self._keyed_in.setdefault(tool, module)) != module:
            raise UsageError(
                f"{other}.{tool} and {module}.{tool} would share their business keys, so one would stand in for the "
                "other. Give one of them its own name: once(..., name=...)."
            )

    def _encoder(self, result: Any) -> Callable[[Attachments], Json]:
        return lambda attachments: self._codec(attachments, None).encode(result, "The settled call", ("result",))

    def _key_id(self, tool: str, key: object) -> str:
        """`17` and `"17"` are one key: a model or a web form may send either."""
        codec = self._codec(self._call_store.of_key("none").attachments, None)
        json = codec.encode_clear(
            str(key) if type(key) is int or isinstance(key, UUID) else key, f"The call of {tool}", ("key",)
        )
        if SECRET.encode() in dumps(json):
            raise UsageError(
                f"{tool} did not run: its business key holds a secret, and keys go into git. Use an id instead."
            )
        return key_hash("business", tool, json)

    def _call(self, entry: StoredCall, saver: object = None) -> Call:
        record, codec = entry.record, self._codec(entry.attachments, saver)

        def field(name: str) -> Any:
            json = reveal(record, name, entry.attachments.vault)
            return codec.decode(record[name] if json is ABSENT else json, entry.attachments.where, (name,))

        return Call(
            id=record["id"],
            thread_id=record.get("thread_id"),
            tool=record["tool"],
            args=field("args"),
            status=cast(Status, entry.status),
            result=field("result"),
            error=field("error"),
            business_key=field("business_key"),
            attempts=record["attempt"],
            started_at=datetime.fromisoformat(record["started_at"]),
            updated_at=datetime.fromisoformat(record["at"]),
            settled_by=record.get("settled_by"),
        )


def _check_target(target: Any) -> None:
    if is_task_function(target):
        raise UsageError("A @task returns before its work is done. Put @task above @ledger.once, not below it.")
    if not isinstance(target, BaseTool) and (not callable(target) or inspect.isclass(target)):
        raise UsageError(f"ledger.once guards a function, a method, a tool or a list of them, not {target!r}.")


def _name_of(target: Any) -> str:
    if isinstance(target, BaseTool):
        return target.name
    # A method has its class in its name, since two classes may each have a send().
    name = getattr(target, "__name__", "<")
    qualified = getattr(target, "__qualname__", name).rpartition("<locals>.")[2]
    if name.startswith("<"):
        raise UsageError(f"{target!r} has no name to be known by in the ledger. Give it one: once(..., name='refund').")
    return qualified if qualified.endswith(f".{name}") else name
