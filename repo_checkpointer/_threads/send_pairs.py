"""Which `Send` is which, after an update has made a step's `Send`s anew. Only their payloads can tell."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from .._core.json import Json, Path, dumps, tag_of
from .._core.shared import SHARED

_Leaves: TypeAlias = frozenset[tuple[Path, bytes]]


def pair_sends(
    old: Mapping[int, tuple[str, Json]], new: Mapping[int, tuple[str, Json]]
) -> tuple[dict[int, int], set[int]]:
    """The old index of each new `Send` that has one, and those old indexes whose own part of the payload is unchanged.

    Both arguments give a node and a payload by index.
    """
    by_node: dict[str, tuple[dict[int, _Leaves], dict[int, _Leaves]]] = defaultdict(lambda: ({}, {}))
    for side, sends in enumerate((old, new)):
        for index, (node, payload) in sends.items():
            by_node[node][side][index] = frozenset(_leaves(payload, ()))
    pairs: dict[int, int] = {}
    unchanged: set[int] = set()
    for old_leaves, new_leaves in by_node.values():
        equal = _pair_equal(old_leaves, new_leaves)
        unchanged.update(equal.values())
        pairs |= equal | _pair_rest(old_leaves, new_leaves, equal)
    return pairs, unchanged


def _pair_equal(old: dict[int, _Leaves], new: dict[int, _Leaves]) -> dict[int, int]:
    # What all siblings share is a copy of the state, which the update may have changed.
    telling = _varying(old) | _varying(new)

    def own_part(leaves: _Leaves) -> _Leaves:
        return frozenset(leaf for leaf in leaves if leaf[0] in telling)

    waiting: dict[_Leaves, deque[int]] = defaultdict(deque)
    for index, leaves in old.items():
        waiting[own_part(leaves)].append(index)
    pairs = {}
    for index, leaves in new.items():
        equal = waiting[own_part(leaves)]
        if equal:
            pairs[index] = equal.popleft()
    return pairs


def _pair_rest(old: dict[int, _Leaves], new: dict[int, _Leaves], pairs: dict[int, int]) -> dict[int, int]:
    """Two belong together if they share a value that no other has, and share none such with a third."""
    old_owners, new_owners = _sole_owners(old), _sole_owners(new)
    shared = {(index, old_owners[leaf]) for leaf, index in new_owners.items() if leaf in old_owners}
    taken = set(pairs.values())
    shared = {(index, old_index) for index, old_index in shared if index not in pairs and old_index not in taken}
    new_counts, old_counts = Counter(pair[0] for pair in shared), Counter(pair[1] for pair in shared)
    return {index: old_index for index, old_index in shared if new_counts[index] == old_counts[old_index] == 1}


def _varying(sends: dict[int, _Leaves]) -> set[Path]:
    """The paths at which siblings differ."""
    counts = Counter(leaf for leaves in sends.values() for leaf in leaves)
    return {path for (path, _), count in counts.items() if count < len(sends)}


def _sole_owners(sends: dict[int, _Leaves]) -> dict[tuple[Path, bytes], int]:
    """The values that only one of the siblings has, each with that one's index."""
    counts = Counter(leaf for leaves in sends.values() for leaf in leaves)
    return {leaf: index for index, leaves in sends.items() for leaf in leaves if counts[leaf] == 1}


def _leaves(value: Json, path: Path) -> Iterator[tuple[Path, bytes]]:
    if tag_of(value) == SHARED:
        yield path, dumps(value.get("id"))  # Only one of the siblings has the part itself.
    elif type(value) is dict and value:
        for key, item in value.items():
            if key == "rules" and tag_of(value):
                continue  # That is about the class, and an older save lacks it.
            yield from _leaves(item, (*path, key))
    elif type(value) is list and value:
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, index))
    else:
        yield path, dumps(value)
