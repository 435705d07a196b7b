"""Making one log of two histories of a thread, so that every checkpoint of both keeps its exact values.

Two sides may have answered one question differently, or edited one checkpoint. A delta channel's value lies in the
writes of its ancestors, so such a checkpoint cannot hold both sides' lines: the other side gets a clone of it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from typing import TypeAlias

from .._core.errors import MissingError
from .._core.json import Json, Record, digest, dumps, dumps_sorted
from .._threads.history import Checkpoint, History, Line, values_of
from .._threads.lines import PendingLine, writes_of
from .._threads.records import as_thread_record, fields_of
from .._threads.rewrite import LogBuilder
from .._threads.status import metadata_field
from .._threads.thread import Thread

Key: TypeAlias = tuple[str, str]
"""A checkpoint's namespace and id."""

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class LogMerger:
    """The kept side stays as it is, and stays the latest. Weaving the same side in again adds nothing."""

    def __init__(self, kept: LogBuilder, other: LogBuilder) -> None:
        self._kept_log, self._other_log = kept, other
        self._kept, self._other = kept.history, other.history
        self._namespaces: dict[str, str] = {"": ""}
        for ns in sorted(self._other.namespaces, key=len):
            self._namespaces[ns] = self._new_namespace(ns)
        self._keys: dict[Checkpoint, Key] = {}
        self._place_all()
        self.added = {key: c for c, key in self._keys.items() if key not in self._kept.by_id}
        """The other side's checkpoints that the kept side lacks, by where they go."""

    @property
    def count(self) -> int:
        return sum(1 for checkpoint in self.added.values() if checkpoint.record)

    @property
    def other_latest(self) -> str | None:
        """The id that the other side's latest checkpoint has in the woven log."""
        return self._keys[head][1] if (head := self._other.latest()) else None

    def appended(self, head: Record) -> list[bytes]:
        """The kept log, the other side's lines, and a `merge` line with these fields that puts them in order."""
        builder, order = self._kept_log, self._order
        latest = builder.history.latest()
        self._emit(builder, [key for key in self._with_early_writes(order) if key in self.added])
        places = [builder.history.by_id[key].order for key in order]
        in_place = next((i for i in range(1, len(order)) if places[i] < places[i - 1]), len(order))
        moved = order[in_place:] or ([("", latest.id)] if latest else [])
        builder.add(
            PendingLine(as_thread_record({"kind": "merge", **head, "latest": [_pointer(key) for key in moved]}))
        )
        return builder.lines

    def in_order(self, thread: Thread) -> list[bytes]:
        """A new log, with each checkpoint in its place."""
        self._emit(builder := LogBuilder(thread), self._with_early_writes(self._order))
        return builder.lines

    def _new_namespace(self, ns: str) -> str:
        """A subgraph run that the kept side has yet to start must not find the other side's."""
        if ns in self._kept.namespaces:
            return ns
        outer, bar, last = ns.rpartition("|")
        if (new_outer := self._namespaces.get(outer, outer)) != outer:
            return f"{new_outer}|{last}"
        name, _, task = last.partition(":")
        aside = f"{outer}{bar}{name}:{_derived(task or '00000000-0000-0000-0000-000000000000', ns)}"
        parents, head = self._parents(self._other.namespaces[ns][-1]), self._kept.latest()
        is_next = head and parents.get("") == head.id and all(key in self._kept.by_id for key in parents.items())
        return aside if ":" not in ns or is_next or aside in self._kept.namespaces else ns

    def _parents(self, checkpoint: Checkpoint) -> dict[str, str]:
        parents = metadata_field(self._other, checkpoint, "parents")
        return {ns: name for ns, name in parents.items() if type(name) is str} if type(parents) is dict else {}

    def _place_all(self) -> None:
        other = self._other
        twins = {c: self._kept.by_id.get((self._namespaces.get(c.ns, c.ns), c.id)) for c in other.by_id.values()}
        new = {c for c, twin in twins.items() if not twin or not _covers(self._kept, twin, other, c)}
        for ns, inner in other.namespaces.items():
            if (
                self._namespaces[ns] != ns
                and ":" in ns
                and (root := other.find("", self._parents(inner[-1]).get("", "")))
            ):
                new.add(root)
        needed: set[Checkpoint] = set()
        for checkpoint in new:
            needed.update(self._unseen_lineage(checkpoint, needed))
        for last in twins:
            for checkpoint in reversed(self._unseen_lineage(last, self._keys)):
                twin, parent, checkpoint_id = twins[checkpoint], self._parent(checkpoint), checkpoint.id
                if (
                    twin
                    and checkpoint in needed
                    and (checkpoint in new or twin.parent != parent or not _covers(other, checkpoint, self._kept, twin))
                ):
                    checkpoint_id = _derived(checkpoint_id, [parent, *map(_identity, _own_lines(checkpoint))])
                self._keys[checkpoint] = (self._namespaces.get(checkpoint.ns, checkpoint.ns), checkpoint_id)

    def _unseen_lineage(
        self, checkpoint: Checkpoint, seen: set[Checkpoint] | dict[Checkpoint, Key]
    ) -> list[Checkpoint]:
        found = [] if checkpoint in seen else [checkpoint]
        for ancestor in self._other.ancestors(checkpoint) if found else ():
            if ancestor in seen:
                break
            found.append(ancestor)
        return found

    def _key(self, ns: str, checkpoint_id: str) -> Key:
        known = self._other.by_id.get((ns, checkpoint_id))
        return (known and self._keys.get(known)) or (self._namespaces.get(ns, ns), checkpoint_id)

    def _parent(self, checkpoint: Checkpoint) -> str | None:
        return checkpoint.parent and self._key(checkpoint.ns, checkpoint.parent)[1]

    @cached_property
    def _order(self) -> list[Key]:
        """Each added checkpoint goes before the next one that both sides have, and before the kept side's own."""
        kept = [(checkpoint.ns, checkpoint.id) for checkpoint in self._kept.in_order]
        places = {key: i for i, key in enumerate(kept)}
        other = [self._keys[checkpoint] for checkpoint in self._other.in_order]
        if shared := [places[key] for key in other if key in places]:
            place = max(shared) + 1
        else:
            place = next((i for i, key in enumerate(kept) if other and key[1] > other[-1][1]), 0)
        ranks: dict[Key, tuple[int, int]] = {key: (i, 0) for key, i in places.items()}
        for i, key in enumerate(reversed(other), 1):
            if key in places:
                place = places[key]
            elif key in self.added:
                ranks[key] = (place, -i)
        order = sorted(ranks, key=ranks.__getitem__)
        last = {key[0]: key for key in order}
        heads = [(ns, inner[-1].id) for ns, inner in self._kept.namespaces.items()]
        overtaken = dict.fromkeys(sorted((key for key in heads if last[key[0]] != key), key=places.__getitem__))
        return [*(key for key in order if key not in overtaken), *overtaken]

    def _with_early_writes(self, order: list[Key]) -> list[Key]:
        """Writes whose checkpoint never arrived have no place in the order."""
        return [*order, *(key for key, c in (self._kept.by_id | self.added).items() if not c.record)]

    def _emit(self, builder: LogBuilder, keys: Iterable[Key]) -> None:
        for key in keys:
            is_added = key in self.added
            source = self._other_log if is_added else self._kept_log
            checkpoint = self.added[key] if is_added else self._kept.by_id[key]
            for line in checkpoint.lines:
                if line.record["kind"] != "merge":
                    builder.take(source, line, self._moved(checkpoint, key, fields_of(line.record)) if is_added else {})
                elif line.record["latest"][-1] == _pointer((checkpoint.ns, checkpoint.id)):
                    # An earlier merge stays on record. The order that it made is in `keys` already.
                    builder.copy(source.history, line, {"latest": [_pointer(key)]})

    def _moved(self, checkpoint: Checkpoint, key: Key, record: Record) -> Record:
        """The fields of a line that change with its checkpoint's new place."""
        fields: Record = {"ns": key[0] or None, "id" if record["kind"] == "checkpoint" else "checkpoint": key[1]}
        if record["kind"] == "checkpoint":
            fields["parent"] = record.get("parent") and self._key(checkpoint.ns, record["parent"])[1]
            parents = self._parents(checkpoint)
            if (new := dict(self._key(*parent) for parent in parents.items())) != parents:
                fields["metadata"] = self._other.literal(as_thread_record(record), "metadata") | {"parents": new}
        return {name: value for name, value in fields.items() if value != record.get(name)}


def _pointer(key: Key) -> Record:
    return {"ns": key[0], "id": key[1]} if key[0] else {"id": key[1]}


def _derived(name: str, content: Json) -> str:
    """An id that sorts beside the one that it is made from, and is the same each time."""
    tail = digest(dumps([name, content]), 12)
    return name[:-12] + tail if _UUID.fullmatch(name) else f"{name}~{tail}"


def _own_lines(checkpoint: Checkpoint) -> list[Line]:
    return [line for line in checkpoint.lines if line.record["kind"] != "merge"]


def _identity(line: Line) -> tuple[Json, ...]:
    """What stays of a line when it is pruned, cloned or migrated, all of which change its sum."""
    return tuple(line.record.get(name) for name in ("kind", "at", "task", "digest"))


def _covers(history: History, checkpoint: Checkpoint, other_history: History, other: Checkpoint) -> bool:
    """Whether a checkpoint has every line that `other` has."""
    candidates: dict[tuple[Json, ...], list[Line]] = {}
    for line in _own_lines(checkpoint):
        candidates.setdefault(_identity(line), []).append(line)
    return all(
        any(_agree(history, mine, other_history, line) for mine in candidates.get(_identity(line), ()))
        for line in _own_lines(other)
    )


def _agree(history: History, line: Line, other_history: History, other: Line) -> bool:
    if line.record["sum"] == other.record["sum"] or line.state_version != other.state_version:
        return True
    try:
        return _content(history, line) == _content(other_history, other)
    except MissingError:
        return True  # A private value is elsewhere, and the same task at the same instant says enough.


def _content(history: History, line: Line) -> bytes:
    return dumps_sorted(writes_of(history, line) if line.writes else values_of(history, line))
