"""A store's `index=`: which texts of a fact are searched, and getting their vectors from the user's embedder."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from langgraph.store.base import ensure_embeddings, get_text_at_path

from .._codec import Serializer
from .._core.errors import UsageError, install_advice
from .._core.json import Json, digest
from .._core.process import in_worker, new_mutex
from .._core.secrets import Scanner
from .._facts.log import Paths
from .._facts.search import LONGEST_EMBEDDED, Selection

if TYPE_CHECKING:
    from .._facts.vectors import Matrix, Model

T = TypeVar("T")

_BATCH = 512
"""Each batch is stored as it comes, so an embedder that fails half way is not paid again for the first half."""


def texts_at(fields: Sequence[str] | None, value: Json, paths: Paths) -> list[str] | None:
    """The texts at a fact's own paths, or else at the store's `fields`. `None` stands for the whole value."""
    chosen = fields if paths is None else paths or ()
    if chosen is None or "$" in chosen:
        return None
    return [text for path in chosen for text in get_text_at_path(value, path)]


class Embedder:
    """Embeds what a search lacks, and its query. No lock that a put needs is held meanwhile."""

    def __init__(self, index: Mapping[str, Any], scanner: Scanner, serde: Serializer | None) -> None:
        try:
            from .._facts import vectors
        except ImportError as error:
            fix = install_advice("vectors")
            raise UsageError(f"An embedder needs the vectors extra ({error}).", where="index=", fix=fix) from error
        self._vectors = vectors
        embed = index["embed"]
        self._embeddings = ensure_embeddings(embed)
        self._dims: int | None = index.get("dims")
        self._scanner = scanner
        self._serde = serde
        # Not the probe alone: to a toy model, it may be as empty as to any other.
        self._name = embed if isinstance(embed, str) else getattr(embed, "__qualname__", type(embed).__qualname__)
        self._model: Model | None = None
        # Searches that start together take turns, so that each text is paid for once.
        self._mutexes: WeakKeyDictionary[Selection, Any] = WeakKeyDictionary()
        self._loop_locks: WeakValueDictionary[tuple[Selection, object], asyncio.Lock] = WeakValueDictionary()

    def search(self, selection: Selection, query: str, rank: Callable[[Matrix], T]) -> T:
        """Embed the query and the facts that lack a vector. Then `rank` them by the query's."""
        embed = self._embeddings.embed_documents
        with _noting_failure():
            model = self._model or self._know_model(embed([self._vectors.PROBE]))
            [vector] = self._checked([self._embeddings.embed_query(self._fit_to_send(query))], 1)
        with self._mutexes.get(selection) or self._mutexes.setdefault(selection, new_mutex()):
            for texts in _batches(selection.missing_texts(model)):
                with _noting_failure():
                    found = embed(texts)
                self._learn(selection, texts, found)
            return rank(vector)

    async def asearch(self, selection: Selection, query: str, rank: Callable[[Matrix], T]) -> T:
        embed = self._embeddings.aembed_documents
        with _noting_failure():
            model = self._model or self._know_model(await embed([self._vectors.PROBE]))
            [vector] = self._checked([await self._embeddings.aembed_query(self._fit_to_send(query))], 1)
        async with self._loop_locks.setdefault((selection, asyncio.get_running_loop()), asyncio.Lock()):
            for texts in _batches(await in_worker(partial(selection.missing_texts, model))):
                with _noting_failure():
                    found = await embed(texts)
                await in_worker(partial(self._learn, selection, texts, found))
            return await in_worker(partial(rank, vector))

    def _fit_to_send(self, query: str) -> str:
        """A query is often a user's message, so it is treated as a fact's text is."""
        # Twice the length is scanned, so that a secret which the limit would cut is still whole.
        return self._scanner.hide(query[: 2 * LONGEST_EMBEDDED])[:LONGEST_EMBEDDED]

    def _know_model(self, found: Any) -> Model:
        [probe] = self._checked(found, 1)
        self._dims = len(probe)
        name = digest(f"{self._name} {self._dims} {type(self._serde).__name__}".encode())
        self._model = self._vectors.Model(name, probe, self._serde)
        return self._model

    def _learn(self, selection: Selection, texts: list[str], found: Any) -> None:
        selection.learn(texts, self._checked(found, len(texts)))

    def _checked(self, found: Any, count: int) -> Matrix:
        return self._vectors.unit_vectors(found, count, self._dims)


def _batches(texts: list[str]) -> Iterator[list[str]]:
    return (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))


@contextmanager
def _noting_failure() -> Iterator[None]:
    """The embedder's own error goes on as it is, since its caller may be catching that."""
    try:
        yield
    except Exception as error:
        error.add_note("RepoStore's embedder failed in a search. No fact is lost, and the next search tries again.")
        raise
