"""`Catalog`: finding and opening the namespaces of a store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from cachetools import LRUCache

from .._backends import Stamp
from .._core.names import is_plain_name, is_safe_name
from .._core.process import new_mutex
from .._store.layout import ARTIFACTS, FACTS, FACTS_LOG, FACTS_SNAPSHOT
from .._store.store import InMemory, Store
from .log import Labels, folder_of
from .namespace import Namespace
from .values import Options

_MOST_LISTED = 100_000


class Catalog:
    """A store's namespaces, of which the most recently used stay in memory. It is safe for threads."""

    def __init__(self, store: Store, options: Options | None = None) -> None:
        self.store = store
        self.options = options or Options()
        self._open = InMemory(partial(Namespace, store, options=self.options))
        self.open = self._open.get
        """The namespace in a folder, which need not exist."""
        self._mutex = new_mutex()
        self._lasting: LRUCache[str, tuple[Any, Labels, bool]] = LRUCache(_MOST_LISTED)
        """By folder: its stamps, its labels, and whether it had a fact with no TTL then."""
        store.on_close.append(lambda: [namespace.catch_up for namespace in self._open.all()])

    def stamps(self, folder: str) -> dict[str, list[Stamp] | None]:
        """The namespaces at and below a folder, each with its files' stamps, or `None` if those were not looked at."""
        storage = self.store.storage
        children = storage.children(folder)
        # One user's namespace is the usual case, and a database's survey goes through every line.
        if all("." in child or child == ARTIFACTS for child in children):
            return {folder: None} if folder != FACTS and {FACTS_LOG, FACTS_SNAPSHOT} & set(children) else {}
        found: dict[str, Any] = {}
        for name, (_, stamp) in sorted(storage.survey(folder).items()):
            place, _, file = name.rpartition("/")
            if file in (FACTS_LOG, FACTS_SNAPSHOT) and is_namespace_folder(place):
                found.setdefault(place, []).append(stamp)
        return found

    def namespaces(self, prefix: Labels = ()) -> Iterator[Namespace]:
        """The namespaces that have files, also if all their facts are deleted. None has been read."""
        self.store.check()
        return map(self.open, self.stamps(folder_of(prefix)))

    def listing(self, prefix: Labels) -> list[tuple[Labels, Callable[[], bool]]]:
        """The namespaces under a prefix in order, each with a test of whether it has a fact. Few need to be read."""
        self.store.check()
        found = []
        for folder, stamps in self.stamps(folder_of(prefix)).items():
            labels = tuple(folder.split("/")[1:])
            if not all(map(is_plain_name, labels)):
                labels = self._look(folder, stamps)[0]
            found.append((labels, partial(self._has_facts, folder, stamps)))
        return sorted(found, key=lambda pair: pair[0])

    def _has_facts(self, folder: str, stamps: Any) -> bool:
        if self._look(folder, stamps)[1]:
            return True
        namespace = self.open(folder)
        return namespace.read(lambda: any(map(namespace.get, namespace.facts)))

    def _look(self, folder: str, stamps: Any) -> tuple[Labels, bool]:
        """A namespace's labels, and whether it has a fact with no TTL. It is read only if its stamps have changed."""
        with self._mutex:
            known = self._lasting.get(folder)
        if known and stamps and known[0] == stamps:
            return known[1:]
        namespace = self.open(folder)
        labels, is_lasting = namespace.read(
            lambda: (namespace.labels, any(fact.ttl is None for fact in namespace.facts.values()))
        )
        with self._mutex:
            self._lasting[folder] = stamps, labels, is_lasting
        return labels, is_lasting


def is_namespace_folder(folder: str) -> bool:
    """Whether a folder could be a namespace's by its name. A person's copy, such as `ann copy`, is not."""
    top, *names = folder.split("/")
    return top == FACTS and bool(names) and all(name != ARTIFACTS and is_safe_name(name) for name in names)
