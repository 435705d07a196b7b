"""The kind for a store's own files: `store.json`, the schemas, and what tells git and people about the folder."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, partial

from .._backends import LOCAL, Storage
from .._store.git_rules import GIT_RULES, add_rules, lacking_rules
from .._store.layout import SCHEMAS, format_files, scaffold
from .._store.store import Store
from .base import Inspection, Kind, Part
from .findings import Finding, Remedy, is_abandoned, leftover, note

UNFINISHED_MOVE = "MOVE-NOT-FINISHED.txt"
"""Stands in a move's target in place of `store.json`, so that no saver uses a store that lacks part of its ledger."""

_USER_SCHEMA = re.compile(rf"{SCHEMAS}/state-[0-9a-f]{{16}}\.schema\.json")


class StoreFileKind(Kind):
    """The store's own files. It also looks for links at the store's top, and for the temp files of every kind."""

    def owns(self, name: str) -> bool:
        return name in _fixed_names() or bool(_USER_SCHEMA.fullmatch(name))

    def is_derived(self, store: Store, name: str) -> bool:
        # An earlier copy of a store may be of an earlier format.
        return name in format_files() or name in GIT_RULES

    def parts(self, inspection: Inspection) -> Iterator[Part]:
        # A part for each name, so that one link hides nothing else.
        storage = inspection.store.storage
        for name, data in scaffold().items():
            yield Part(partial(_check_present, storage, name, data))
        for name in storage.children(""):
            yield Part(partial(_check_not_a_link, storage, name))
        yield Part(partial(inspection.survey.look_through, SCHEMAS))
        for kind in inspection.kinds:
            for folder in kind.shared_folders():
                yield Part(partial(_old_leftovers, storage, folder))

    def shared_folders(self) -> list[str]:
        return ["", SCHEMAS, LOCAL]


@cache
def _fixed_names() -> frozenset[str]:
    return frozenset([*scaffold(), UNFINISHED_MOVE])


def _check_present(storage: Storage, name: str, data: bytes) -> Iterator[Finding]:
    def write() -> None:
        if name in GIT_RULES:
            add_rules(storage, name)
        else:
            storage.write(name, data)

    if storage.stamp(name) is None:
        yield note("scaffold", f"{storage.describe(name)} is missing.", Remedy(f"Write {name}.", write))
    elif name in GIT_RULES and lacking_rules(storage, name):
        message = f"{storage.describe(name)} lacks some of this release's rules. The next save adds them."
        yield note("scaffold", message, Remedy(f"Add the rules that {name} lacks.", write))


def _check_not_a_link(storage: Storage, name: str) -> list[Finding]:
    storage.stamp(name)  # It raises for a link, which the part reports.
    return []


def _old_leftovers(storage: Storage, folder: str) -> list[Finding]:
    return [leftover(storage, name) for name in storage.leftovers(folder) if is_abandoned(storage, name)]
