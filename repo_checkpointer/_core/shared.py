"""Parts that stand in a value many times, and are stored once.

The first place has the part, and each other place only its id:

    [{"$type": "shared", "id": "5d41402abc4b", "value": "a long text"}, {"$type": "shared", "id": "5d41402abc4b"}]

The `Send`s that one task writes count as one value, so a write may name a part that an earlier one has.
"""

from __future__ import annotations

from .errors import PastLimitError
from .json import TAG, Json, tag_of, walk
from .limits import ITEM_BYTES, MAX_TOTAL_BYTES

SHARED = "shared"


def shared_parts(value: Json) -> dict[str, Json]:
    """The shared parts that a value has, by id."""
    marks = (item for item in walk(value) if tag_of(item) == SHARED)
    return {mark["id"]: mark["value"] for mark in marks if "value" in mark and type(mark.get("id")) is str}


def with_parts(value: Json, parts: dict[str, Json]) -> Json:
    """A value with each of `parts` in the first place that names it, and in no other."""
    waiting = dict(parts)

    def visit(item: Json) -> Json:
        if type(item) is list:
            return list(map(visit, item))
        if type(item) is not dict:
            return item
        if tag_of(item) != SHARED or str(item.get("id")) not in parts:
            return dict(zip(item, map(visit, item.values()), strict=True))
        mark = {TAG: SHARED, "id": item["id"]}
        if item["id"] in waiting:
            mark["value"] = visit(waiting.pop(item["id"]))
        return mark

    return visit(value) if parts else value


def expanded(value: Json, where: str) -> Json:
    """A value with its shared parts in all their places, for a user's schema or migration step.

    Raises:
        PastLimitError: That would be more than one save may hold.
    """
    parts = shared_parts(value)
    done: dict[str, tuple[Json, int]] = {}
    size = 0

    def visit(item: Json) -> Json:
        nonlocal size
        size += ITEM_BYTES + (len(item) if type(item) is str else 0)
        if size > MAX_TOTAL_BYTES:
            raise PastLimitError(
                f"a value repeats its parts so often that, written out for a schema or a migration, it is past "
                f"the limit of {MAX_TOTAL_BYTES >> 20} MB.",
                where=where,
                fix="Keep the repeated part in a channel of its own, and refer to it by a key.",
            )
        if type(item) is list:
            return list(map(visit, item))
        if type(item) is not dict:
            return item
        if tag_of(item) != SHARED or str(item.get("id")) not in parts:
            return dict(zip(item, map(visit, item.values()), strict=True))
        if item["id"] in done:
            size += done[item["id"]][1]
        else:
            before = size
            done[item["id"]] = visit(parts[item["id"]]), size - before
        return done[item["id"]][0]

    return visit(value) if parts else value
