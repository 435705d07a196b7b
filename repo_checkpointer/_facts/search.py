"""`Selection`: the namespaces under one prefix, and searching their facts."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, filterfalse, islice
from operator import is_not, itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._core.json import Json, walk
from .._core.process import new_mutex
from .._store.attachments import Outdated
from .._store.rereading import reread
from .filters import Test
from .keywords import KeywordIndex
from .log import Fact, Labels, Paths
from .namespace import Namespace

if TYPE_CHECKING:
    from .catalog import Catalog
    from .vectors import Matrix, Model, VectorIndex

T = TypeVar("T")

Texts = Callable[[Json, Paths], Sequence[str] | None]
"""Gives the texts at a fact's paths, or at the store's, in its value. `None` stands for the whole value."""

LONGEST_EMBEDDED = 8000
"""Characters. Some embedders refuse a longer text, and one such fact would stop every search."""
_SPARE_ROWS = 1024


class Hit(NamedTuple):
    """A fact that a search found. It has a score if there was a query."""

    namespace: Namespace
    fact: Fact
    score: float | None = None


class FactSearch(NamedTuple):
    """What one search asks for. `test` is its compiled filter."""

    query: str | None = None
    test: Test | None = None
    limit: int = 10
    offset: int = 0
    refresh_ttl: bool = False


class Selection:
    """Keeps the namespaces under a prefix open, and from the first query on an index of their facts.

    Only what has changed is indexed anew, whether a put, git or a person changed it. It is safe for threads.
    """

    def __init__(self, catalog: Catalog, folder: str, texts: Texts) -> None:
        self._catalog = catalog
        self._folder = folder
        self._texts = texts
        self._mutex = new_mutex()
        self._namespaces: dict[str, Namespace] = {}
        self._stamps: dict[str, Any] = {}
        self._index: _Index | None = None
        self._model: Model | None = None

    def search(self, search: FactSearch, build: Callable[[Hit], T], vector: Matrix | None = None) -> list[T]:
        """A page of facts, each made into a result by `build`.

        Without a query they come by namespace, and then in the order in which they were made.

        Args:
            vector: The query's. The facts are then taken as `missing_texts` last saw them, since a
                newer version would have no vector.
        """
        with self._mutex:
            page = None
            if vector is not None and self._index:
                with suppress(Outdated):
                    page = self._page(search, build, vector, self._index)
            hits, results = page or reread(partial(self._page, search, build, vector))
        by_namespace: dict[Namespace, list[Fact]] = defaultdict(list)
        for hit in hits:
            by_namespace[hit.namespace].append(hit.fact)
        for namespace, facts in by_namespace.items():
            with namespace.log.mutex:
                namespace.note_use(facts, refresh=search.refresh_ttl)
        return results

    def missing_texts(self, model: Model) -> list[str]:
        """What must be embedded, and given to `learn`, before a search can see every fact."""
        with self._mutex:
            self._model = model
            vectors = reread(self._updated_index).vectors
            return vectors.missing() if vectors else []

    def learn(self, texts: Sequence[str], matrix: Matrix) -> None:
        with self._mutex:
            if self._index and self._index.vectors:
                self._index.vectors.learn(texts, matrix)

    def _page(
        self, search: FactSearch, build: Callable[[Hit], T], vector: Matrix | None, index: _Index | None = None
    ) -> tuple[list[Hit], list[T]]:
        hits = self._ranked(search, index or self._updated_index(), vector) if search.query else self._in_order(search)
        results = []
        for hit in hits:
            with hit.namespace.watching(hit.fact):
                results.append(build(hit))
        return hits, results

    def _refresh(self) -> None:
        stamps = self._catalog.stamps(self._folder)
        namespaces = {folder: self._namespaces.get(folder) or self._catalog.open(folder) for folder in stamps}
        for folder, namespace in namespaces.items():
            if stamps[folder] is None or stamps[folder] != self._stamps.get(folder) or not namespace.log.is_current:
                namespace.load()
            else:
                namespace.lifetimes.are_uses_read = False
        if namespaces.keys() != self._namespaces.keys() or stamps != self._stamps:
            self._namespaces = dict(sorted(namespaces.items(), key=lambda pair: pair[1].labels))
        self._stamps = stamps

    def _in_order(self, search: FactSearch) -> list[Hit]:
        self._refresh()
        hits: list[Hit] = []
        to_skip = search.offset
        for namespace in self._namespaces.values():
            if len(hits) == search.limit:
                break
            with namespace.held():
                facts: Iterable[Fact] = namespace.facts.values()
                if search.test or namespace.log.state.has_ttl:
                    facts = _passing(namespace, facts, search.test)
                first = list(islice(facts, to_skip + search.limit - len(hits)))
            hits += (Hit(namespace, fact) for fact in first[to_skip:])
            to_skip = max(0, to_skip - len(first))
        return hits

    def _ranked(self, search: FactSearch, index: _Index, vector: Matrix | None) -> list[Hit]:
        assert search.query
        scores = index.keywords.scores(search.query)
        if vector is not None and index.vectors:
            index.vectors.read_stored()
            ranked = index.vectors.rank(vector, next(scores, []), index.is_live)
        else:
            ranked = _best_first(scores)
        end = search.offset + search.limit
        hits: list[Hit] = []
        for number, score in ranked:
            # Facts that tie with the last are needed too: their order must be the same on every page.
            if len(hits) >= end and (not hits or score != hits[-1].score):
                break
            namespace, fact = index.rows[number]
            if not search.test and fact.ttl is None:
                hits.append(Hit(namespace, fact, score))
                continue
            with namespace.log.mutex, namespace.watching(fact):
                hits += (Hit(namespace, fact, score) for fact in _passing(namespace, [fact], search.test))
        hits.sort(key=_place)
        return hits[search.offset : end]

    def _updated_index(self) -> _Index:
        self._refresh()
        index, self._index = self._index, None  # One that fails half way is of no use.
        if index is None or len(index.is_live) > 2 * len(index.rows) + _SPARE_ROWS:
            index = _Index(self._texts)
            if self._model:
                from .vectors import VectorIndex

                index.vectors = VectorIndex(self._catalog.store.storage, self._model)
        index.update(self._namespaces)
        self._index = index
        return index


def _passing(namespace: Namespace, facts: Iterable[Fact], test: Test | None) -> Iterator[Fact]:
    """Those of the facts that have not expired, and pass the filter."""
    for fact in facts:
        if fact.ttl is not None and namespace.lifetimes.is_expired(fact):
            continue
        if test and fact.compared is None:
            fact.compared = namespace.values.decode(fact)
        if not test or test(fact.compared):
            yield fact


def _best_first(lists: Iterable[list[tuple[int, float]]]) -> Iterator[tuple[int, float]]:
    """The scores by keywords, each divided by the best."""
    best = 0.0
    for scores in lists:
        scores.sort(key=itemgetter(1), reverse=True)
        for number, score in scores:
            best = best or score
            yield number, score / best


def _place(hit: Hit) -> tuple[float, Labels, str]:
    return -(hit.score or 0), hit.namespace.labels, hit.fact.key


class _Index:
    """Numbers the facts of some namespaces, and keeps their keywords and vectors in step with them."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self.keywords = KeywordIndex()
        self.vectors: VectorIndex | None = None
        self.rows: dict[int, tuple[Namespace, Fact]] = {}
        self.is_live = bytearray()
        """For each number that was ever given out: whether it is still in `rows`."""
        self._numbers: dict[Namespace, dict[str, int]] = {}
        self._seen: dict[Namespace, tuple[int, dict[str, Fact]]] = {}
        """Each namespace's revision and facts, as they were indexed."""

    def update(self, namespaces: dict[str, Namespace]) -> None:
        for gone in [namespace for namespace in self._seen if namespaces.get(namespace.folder) is not namespace]:
            self._follow(gone, self._seen.pop(gone)[1], {})
            del self._numbers[gone]
        for namespace in namespaces.values():
            revision, before = self._seen.get(namespace, (None, {}))
            if revision != namespace.revision:
                with namespace.held():
                    self._seen[namespace] = namespace.revision, dict(namespace.facts)
                self._follow(namespace, before, self._seen[namespace][1])

    def _follow(self, namespace: Namespace, before: dict[str, Fact], now: dict[str, Fact]) -> None:
        numbers = self._numbers.setdefault(namespace, {})
        removed = [numbers.pop(key) for key in filterfalse(now.__contains__, before)]
        added = []
        for key, fact in compress(now.items(), map(is_not, now.values(), map(before.get, now))):
            known = before.get(key)
            if known and (known.data, known.index) == (fact.data, fact.index):
                self.rows[numbers[key]] = namespace, fact
                continue
            if known:
                removed.append(numbers[key])
            number = numbers[key] = len(self.is_live)
            self.is_live.append(True)
            self.rows[number] = namespace, fact
            if fact.index is not False:
                added.append((number, self._add(number, namespace, fact)))
        for number in removed:
            del self.rows[number]
            self.is_live[number] = False
            if self.vectors:
                self.vectors.remove(number)
        self.keywords.change(removed, added)

    def _add(self, number: int, namespace: Namespace, fact: Fact) -> str:
        """Ask for a fact's vectors. Returns the text for its keywords."""
        with namespace.watching(fact):
            value = namespace.values.shown(fact)
        texts = self._texts(value, fact.index)
        if self.vectors:
            embedded = [json.dumps(value, sort_keys=True, ensure_ascii=False)] if texts is None else texts
            self.vectors.add(number, namespace.folder, [text[:LONGEST_EMBEDDED] for text in embedded if text.strip()])
        return "\n".join([fact.key, *_words(value)] if texts is None else texts)


def _words(value: Json) -> Iterator[str]:
    """A value's names, texts and numbers. In its JSON, an escape such as `\\n` would stick to the next word."""
    for part in walk(value):
        if type(part) is dict:
            yield from part
        elif type(part) is not list and part is not None:
            yield str(part)
