"""The facts of `RepoStore`, as `facts` and the report list them."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.errors import UNREADABLE
from .._core.json import Record
from .._facts.catalog import Catalog
from .._facts.log import Fact, Labels, folder_of
from .._facts.namespace import Namespace
from .._facts.values import RECEIPTS
from .._store.store import Store


def fact_rows(store: Store, prefix: Labels, faults: list[str]) -> Iterator[Record]:
    """The facts under a prefix. What is wrong with a namespace that cannot be read is added to `faults`.

    The receipts of the memory tools are bookkeeping, so only a prefix that names them finds them.
    """
    receipts = f"{folder_of((RECEIPTS,))}/"
    for place in Catalog(store).namespaces(prefix):
        if prefix or not place.folder.startswith(receipts):
            try:
                yield from (fact_row(place, fact) for fact in place.read(place.live_facts))
            except UNREADABLE as error:
                faults.append(str(error))


def fact_row(place: Namespace, fact: Fact) -> Record:
    return {
        "namespace": place.labels,
        "key": fact.key,
        "value": place.values.shown(fact),
        "created_at": fact.created_at.isoformat(),
        "updated_at": fact.at.isoformat(),
        "thread_id": fact.thread_id,
        "node": fact.node,
        "source": fact.source or "program",
        "ttl": fact.ttl,
    }
