"""Erasing namespaces of facts, and finding the facts that a user's threads wrote elsewhere."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

from .._core.errors import UNREADABLE, raise_first
from .._core.names import is_plain_name
from .._facts.catalog import Catalog
from .._facts.log import Labels, folder_of
from .._facts.namespace import Change, Namespace
from .._facts.pruning import prune_all
from .._facts.values import RECEIPTS
from .._memory.values import digest_of
from .._store.git import Git
from .._store.layout import local
from .._store.store import Store
from .erase_keys import threads_named_in


def places_of(folder: str) -> list[str]:
    """A folder, and the others that go with it. Its own is the first: nothing is written for facts that are gone."""
    return [folder, local(folder), local(f"removed/{folder}"), local(f"removed/local/{folder}")]


class FactErasure:
    """The namespaces at and below some prefixes. Making one reads them, and changes nothing."""

    def __init__(self, store: Store, prefixes: Collection[Labels]) -> None:
        self._store = store
        self._storage = store.storage
        self._catalog = store.shared(Catalog)
        self.counts: dict[str, int] = {}
        """By namespace: how many facts it has."""
        self.writers: set[str] = set()
        """The threads that wrote any version of them."""
        self._folders: list[str] = []
        for prefix in prefixes:
            for labels in self._labels_below(prefix):
                self._folders.append(folder_of((RECEIPTS, digest_of(list(labels)))))
        # Receipts are found by their namespace's labels, so after a kill those must still be there.
        self._folders += map(folder_of, prefixes)

    def apply(self) -> None:
        """Remove them, whatever state they are in."""
        storage = self._storage
        for folder in self._folders:
            # Each under its own locks, so that no write is half done, and the inner ones before their folder goes.
            for inner in sorted({folder, *self._catalog.stamps(folder)}, reverse=True):
                namespace = self._catalog.open(inner)
                with storage.locked(namespace.log.lock_name), storage.locked(namespace.lifetimes.log.lock_name):
                    for place in places_of(inner):
                        storage.delete(place)
            for place in places_of(folder):
                storage.remove_empty(place)

    def elsewhere(self, thread_ids: Collection[str]) -> Iterator[Namespace]:
        """The other namespaces whose logs may name one of these threads."""
        erased = tuple(f"{folder}/" for folder in self._folders)
        for namespace in self._catalog.namespaces() if thread_ids else ():
            is_other = not f"{namespace.folder}/".startswith(erased)
            if is_other and not self._writers_of(namespace).isdisjoint(thread_ids):
                yield namespace

    def drop_receipts(self, labels: Labels, keys: Collection[str]) -> None:
        """Remove receipts for good. Nothing can retry the calls of a thread that is gone."""
        namespace = self._catalog.open(folder_of(labels))
        namespace.write(labels, [Change(key) for key in sorted(keys)])
        raise_first(prune_all([namespace], Git(self._storage), 1, None)[1])
        for place in places_of(namespace.folder):
            self._storage.remove_empty(place)  # Its name is a hash of a namespace, which may be the user's.

    def _labels_below(self, prefix: Labels) -> set[Labels]:
        found = {prefix}
        for namespace in self._catalog.namespaces(prefix):
            labels, count = prefix + tuple(namespace.folder.split("/")[len(prefix) + 1 :]), 0
            # One that cannot be read goes all the same.
            with suppress(*UNREADABLE):
                namespace.load()
                labels, count = namespace.labels or labels, len(namespace.facts)
            self.counts[".".join(labels)] = count
            self.writers |= self._writers_of(namespace)
            found.add(labels)
        return found | set(self._emptied_below(prefix))

    def _emptied_below(self, labels: Labels) -> Iterator[Labels]:
        """The namespaces that have a folder, and perhaps nothing else: a prune leaves their receipts."""
        for child in filter(is_plain_name, self._storage.children(folder_of(labels))):
            yield (*labels, child)
            yield from self._emptied_below((*labels, child))

    def _writers_of(self, namespace: Namespace) -> set[str]:
        return threads_named_in(self._storage.read(namespace.log.name) or b"")
