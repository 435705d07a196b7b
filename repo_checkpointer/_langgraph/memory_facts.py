"""The facts of one namespace in any `BaseStore`, as an agent recalls and changes them."""

from __future__ import annotations

import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from langgraph.store.base import BaseStore, Item, SearchItem

from .._core.errors import ConflictError, MissingError, UsageError
from .._core.json import Json, Record, brief
from .._core.process import in_worker
from .._core.secrets import Scanner
from .._facts.values import RECEIPTS
from .._memory.receipts import DONE, LOOK_AGAIN, begun, checked_receipt, has_acted
from .._memory.values import clean_text, digest_of
from .memory_view import CONTENT, ViewEntry, fact_entry, text_of
from .store import RepoStore

T = TypeVar("T")

_MOST_MATCHES = 20
_MOST_NEWEST = 10
_MOST_LISTED = 500
_MAX_FACT_LENGTH = 2000
_KEY_LENGTH = 10


@dataclass(frozen=True)
class RunMode:
    """Whether the caller is sync or async. The steps are written once, as coroutines, and wait only through this."""

    is_async: bool

    async def call(self, target: object, method: str, *args: object, **options: object) -> Any:
        """Call a store's method, or its twin whose name begins with `a`."""
        if self.is_async:
            return await getattr(target, f"a{method}")(*args, **options)
        return getattr(target, method)(*args, **options)

    async def blocking(self, work: Callable[[], T]) -> T:
        """Do work that an event loop must not wait for."""
        return await in_worker(work) if self.is_async else work()


SYNC, ASYNC = RunMode(is_async=False), RunMode(is_async=True)


def run_sync(steps: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that was given `SYNC`. It never waits, so it needs no event loop."""
    try:
        steps.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("A step waited without its RunMode.")


class Recalled(NamedTuple):
    """The facts for one turn, best first, and how many others there are: exactly, or at least."""

    entries: list[ViewEntry]
    others: int
    is_exact: bool


@dataclass(frozen=True)
class NamespaceFacts:
    """One namespace, and none of those below it."""

    store: BaseStore
    namespace: tuple[str, ...]
    mode: RunMode

    async def recall(self, query: str) -> Recalled:
        """The facts that match a turn, and then the newest: "is a vegan" bears on a dinner, but shares no word."""
        matches = await self._matches(query) if query.strip() else []
        if isinstance(self.store, RepoStore):
            newest = partial(self.store._newest, self.namespace, len(matches) + _MOST_NEWEST)
            listed, total = await self.mode.blocking(newest)
            is_exact = True
        else:
            listed = await self._listed()
            total, is_exact = len(listed), len(listed) < _MOST_LISTED
        matched = {item.key for item in matches}
        items = matches + [item for item in listed if item.key not in matched][:_MOST_NEWEST]
        return Recalled(await self._entries(items), max(0, total - len(items)), is_exact)

    async def search(self, query: str) -> list[ViewEntry]:
        """The best matches."""
        return await self._entries(await self._matches(query))

    async def _matches(self, query: str) -> list[SearchItem]:
        found = await self._own_items(_MOST_MATCHES, query=query)
        if not found or any(item.score is not None for item in found):
            return found
        # The official stores ignore a query unless they have an index.
        wanted = _words(query)
        shared = [(len(wanted & _words(text_of(item.value))), item) for item in await self._listed()]
        shared.sort(key=lambda pair: pair[0], reverse=True)
        return [item for number, item in shared[:_MOST_MATCHES] if number]

    async def remember(self, call_id: str, text: str, replaces: str) -> str:
        """Keep a fact, in the place of another if `replaces` has a key. Returns its key."""
        text = text.strip()
        if not text or len(text) > _MAX_FACT_LENGTH:
            cause = f"text has {len(text):,} characters, and a fact has 1 to {_MAX_FACT_LENGTH:,}."
            raise UsageError(cause, where="text", fix="State one fact in a sentence or two.")
        clean_text("text", text, self._scanner, "remember", "Nothing was remembered.")
        return await self._change_once(call_id, replaces, text)

    async def forget(self, call_id: str, key: str) -> None:
        if not key:
            raise UsageError("key is empty.", where="key", fix="Find the fact's key with search_memory.")
        await self._change_once(call_id, key, None)

    async def _change_once(self, call_id: str, given_key: str, text: str | None) -> str:
        """Set a fact's text, or delete the fact for `None`, unless an earlier attempt at this call did.

        Returns its key. If `given_key` is empty, the fact is a new one.
        """
        stored = await self.mode.call(self.store, "get", self._receipts, call_id)
        receipt = checked_receipt(stored.value, f"the fact {call_id} in {'.'.join(self._receipts)}") if stored else None
        if receipt and receipt["done"]:
            return str(receipt["key"])
        # A new fact's key is made from its text, so that a fact told twice is kept once.
        key: str = receipt["key"] if receipt else given_key or digest_of(text)[:_KEY_LENGTH]
        old: Item | None = await self.mode.call(self.store, "get", self.namespace, key, refresh_ttl=False)
        if old and not receipt and not given_key and old.value.get(CONTENT) != text:
            key, old = call_id[:_KEY_LENGTH], None  # That fact was corrected since, and is left alone.
        old_value = old.value if old else None
        version = await self._version(key, old)
        if not (receipt and has_acted(receipt, version, _content(old_value), f"the fact {key}")):
            if given_key and old is None:
                advice = "To add a new fact, leave out replaces." if text else "It may be forgotten already."
                fix = f"Find its key with search_memory. {advice}"
                raise MissingError(f"There is no fact with the key {brief(key)}.", where="key", fix=fix)
            kept = old_value if old_value and CONTENT in old_value else {}
            value = None if text is None else kept | {CONTENT: text}
            await self._put_receipt(call_id, key, begun(version, _content(value)))
            await self._write(key, old_value, value)
        await self._put_receipt(call_id, key, DONE)
        return key

    async def _write(self, key: str, old: Record | None, new: Record | None) -> None:
        """Change a fact from one value to another. Only `RepoStore` can tell that nobody has written in between."""

        def swap(now: Record | None) -> Record | None:
            if _content(now) not in (_content(old), _content(new)):
                cause = f"Somebody changed the fact {key} at the same moment, so this call changed nothing."
                raise ConflictError(cause, where=f"the fact {key}", fix=LOOK_AGAIN)
            return new

        if isinstance(self.store, RepoStore):
            await self.mode.call(self.store, "update", self.namespace, key, swap)
        elif new is None:
            await self.mode.call(self.store, "delete", self.namespace, key)
        else:
            await self.mode.call(self.store, "put", self.namespace, key, new)

    async def _version(self, key: str, item: Item | None) -> Json:
        """What differs after each write to a fact. Only a history shows that one was made and deleted again."""
        has_history = isinstance(self.store, RepoStore)
        history = await self.mode.call(self.store, "history", self.namespace, key) if has_history else []
        return [len(history), item and item.updated_at.isoformat(), item and text_of(item.value)]

    async def _listed(self) -> list[SearchItem]:
        """The facts, newest first, as far as they are looked at for one turn. That is no use which keeps one alive."""
        items = await self._own_items(_MOST_LISTED, refresh_ttl=False)
        return sorted(items, key=lambda item: item.updated_at, reverse=True)

    async def _own_items(self, wanted: int, **options: object) -> list[SearchItem]:
        """The first results in this very namespace. A store also gives those below it, which may be other users'."""
        limit = wanted
        while True:
            # A longer page and no offset, which the official stores get wrong in a query.
            page = await self.mode.call(self.store, "search", self.namespace, limit=limit, **options)
            own = [item for item in page if tuple(item.namespace) == self.namespace]
            if len(own) >= wanted or len(page) < limit:
                return own[:wanted]
            limit *= 4

    @property
    def _receipts(self) -> tuple[str, ...]:
        return RECEIPTS, digest_of(list(self.namespace))

    @property
    def _scanner(self) -> Scanner:
        return self.store._store.scanner if isinstance(self.store, RepoStore) else Scanner()

    async def _entries(self, items: list[SearchItem]) -> list[ViewEntry]:
        """Only `RepoStore` knows what wrote a fact."""
        version_of = self.store._version_of if isinstance(self.store, RepoStore) else lambda item: None
        return await self.mode.blocking(lambda: [fact_entry(item, version_of(item), self._scanner) for item in items])

    async def _put_receipt(self, call_id: str, key: str, receipt: Record) -> None:
        await self.mode.call(self.store, "put", self._receipts, call_id, receipt | {"key": key}, index=False, ttl=None)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _content(value: Record | None) -> str | None:
    """What two values are compared by."""
    return None if value is None else text_of(value)
