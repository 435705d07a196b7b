"""Making one log of two histories of a thread, so that every checkpoint of both keeps its exact values.

Two sides may have answered one question differently, or edited one checkpoint. A delta channel's value lies in the
writes of its ancestors, so such a checkpoint cannot hold both sides' lines: the other side gets a clone of it.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from itertools import takewhile
from typing import TypeAlias

from .._core.errors import MissingError
from .._core.json import Json, Record, digest, dumps, dumps_sorted
from .._core.process import cached_property
from .._threads.history import Checkpoint, History, Line, values_of
from .._threads.lines import PendingLine, writes_of
from .._threads.records import as_thread_record, fields_of
from .._threads.rewrite import LogBuilder
from .._threads.status import metadata_field
from .._threads.thread import Thread

Key: TypeAlias = tuple[str, str]
"""A checkpoint's namespace and id."""

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NIL_UUID = "00000000-0000-0000-0000-000000000000"
_UUID_TAIL = 12


class LogMerger:
    """Works out where each checkpoint of the `other` side goes in the `kept` one. Then `appended` or `in_order` writes.

    The kept side stays as it is, and stays the latest. Merging the same side in again adds nothing.
    """

    def __init__(self, kept: LogBuilder, other: LogBuilder) -> None:
        self._kept_log, self._other_log = kept, other
        self._kept, self._other = kept.history, other.history
        self._namespaces: dict[str, str] = {"": ""}
        """What each namespace of the other side is called in the merged log."""
        for ns in sorted(self._other.namespaces, key=len):
            self._namespaces[ns] = self._new_namespace(ns)
        self._keys: dict[Checkpoint, Key] = {}
        """The key that each checkpoint of the other side has in the merged log."""
        self._assign_keys()
        self.added = {key: checkpoint for checkpoint, key in self._keys.items() if key not in self._kept.by_id}
        """The other side's checkpoints that the kept side lacks, by their new keys."""

    @property
    def count(self) -> int:
        """How many checkpoints are added. Writes whose checkpoint never arrived do not count."""
        return sum(1 for checkpoint in self.added.values() if checkpoint.record)

    @property
    def other_latest(self) -> str | None:
        """The id that the other side's latest checkpoint has in the merged log."""
        head = self._other.latest()
        return self._keys[head][1] if head else None

    def appended(self, fields: Record) -> list[bytes]:
        """The kept log, the other side's lines, and a `merge` line with these fields that puts them in order."""
        builder = self._kept_log
        order = self._order
        latest = builder.history.latest()
        self._emit(builder, [key for key in self._with_early_writes(order) if key in self.added])
        # The merge line moves to the end all that follows the first checkpoint which is out of order.
        positions = [builder.history.by_id[key].order for key in order]
        first_moved = next((i for i in range(1, len(order)) if positions[i] < positions[i - 1]), len(order))
        moved = order[first_moved:]
        if not moved and latest:
            moved = [("", latest.id)]
        record = {"kind": "merge", **fields, "latest": [_pointer(key) for key in moved]}
        builder.add(PendingLine(as_thread_record(record)))
        return builder.lines

    def in_order(self, thread: Thread) -> list[bytes]:
        """A new log, with the checkpoints of both sides in order, and no `merge` line."""
        builder = LogBuilder(thread)
        self._emit(builder, self._with_early_writes(self._order))
        return builder.lines

    def _new_namespace(self, ns: str) -> str:
        """The merged name of a namespace. A subgraph run that the kept side has yet to start must not find this one."""
        if ns in self._kept.namespaces:
            return ns
        outer, bar, last = ns.rpartition("|")
        new_outer = self._namespaces.get(outer, outer)
        if new_outer != outer:
            return f"{new_outer}|{last}"
        name, _, task = last.partition(":")
        renamed = f"{outer}{bar}{name}:{_derived(task or _NIL_UUID, ns)}"
        parents = self._parents(self._other.namespaces[ns][-1])
        head = self._kept.latest()
        is_next = head and parents.get("") == head.id and all(key in self._kept.by_id for key in parents.items())
        has_own_memory = ":" not in ns
        was_renamed_before = renamed in self._kept.namespaces
        return renamed if has_own_memory or is_next or was_renamed_before else ns

    def _parents(self, checkpoint: Checkpoint) -> dict[str, str]:
        """By namespace: the ids of the checkpoints that started a subgraph's run on the other side."""
        parents = metadata_field(self._other, checkpoint, "parents")
        if type(parents) is not dict:
            return {}
        return {ns: parent_id for ns, parent_id in parents.items() if type(parent_id) is str}

    def _assign_keys(self) -> None:
        """Keep each checkpoint's id, unless the kept side has that id with other content. It is then cloned."""
        other = self._other
        namesakes = {
            checkpoint: self._kept.by_id.get((self._namespace_of(checkpoint.ns), checkpoint.id))
            for checkpoint in other.by_id.values()
        }
        new = self._with_news(namesakes)
        needed: set[Checkpoint] = set()
        for checkpoint in new:
            needed.update(self._unseen_lineage(checkpoint, needed))
        for last in namesakes:
            # Parents first, since the child of a clone has another parent than its namesake has.
            for checkpoint in reversed(self._unseen_lineage(last, self._keys)):
                namesake = namesakes[checkpoint]
                parent = self._new_parent(checkpoint)
                new_id = checkpoint.id
                if namesake and checkpoint in needed:
                    differs = checkpoint in new or namesake.parent != parent
                    if differs or not _covers(other, checkpoint, self._kept, namesake):
                        new_id = _derived(checkpoint.id, [parent, *map(_identity, _own_lines(checkpoint))])
                self._keys[checkpoint] = (self._namespace_of(checkpoint.ns), new_id)

    def _with_news(self, namesakes: dict[Checkpoint, Checkpoint | None]) -> set[Checkpoint]:
        """The other side's checkpoints that have a line which the kept side lacks, or started a renamed subgraph."""
        other = self._other
        new = {
            checkpoint
            for checkpoint, namesake in namesakes.items()
            if not namesake or not _covers(self._kept, namesake, other, checkpoint)
        }
        for ns, inner in other.namespaces.items():
            if self._namespaces[ns] != ns and ":" in ns:
                root = other.find("", self._parents(inner[-1]).get("", ""))
                if root:
                    new.add(root)
        return new

    def _unseen_lineage(self, checkpoint: Checkpoint, seen: Container[Checkpoint]) -> list[Checkpoint]:
        """A checkpoint of the other side and its ancestors, newest first, up to the first that was `seen`."""
        if checkpoint in seen:
            return []
        ancestors = takewhile(lambda ancestor: ancestor not in seen, self._other.ancestors(checkpoint))
        return [checkpoint, *ancestors]

    def _namespace_of(self, ns: str) -> str:
        return self._namespaces.get(ns, ns)

    def _new_key(self, ns: str, checkpoint_id: str) -> Key:
        """What a reference of the other side becomes. It may name a checkpoint that was pruned."""
        checkpoint = self._other.by_id.get((ns, checkpoint_id))
        if checkpoint and checkpoint in self._keys:
            return self._keys[checkpoint]
        return self._namespace_of(ns), checkpoint_id

    def _new_parent(self, checkpoint: Checkpoint) -> str | None:
        return checkpoint.parent and self._new_key(checkpoint.ns, checkpoint.parent)[1]

    @cached_property
    def _order(self) -> list[Key]:
        """The checkpoints of the merged log, oldest first.

        Each added one goes before the next one that both sides have, and before the kept side's own.
        """
        kept = [(checkpoint.ns, checkpoint.id) for checkpoint in self._kept.in_order]
        other = [self._keys[checkpoint] for checkpoint in self._other.in_order]
        positions = {key: i for i, key in enumerate(kept)}
        shared = [positions[key] for key in other if key in positions]
        if shared:
            position = max(shared) + 1
        else:
            # With nothing in common, only the ids tell what came first.
            position = next((i for i, key in enumerate(kept) if other and key[1] > other[-1][1]), 0)
        ranks = {key: (i, 0) for key, i in positions.items()}
        for from_end, key in enumerate(reversed(other), 1):
            if key in positions:
                position = positions[key]
            elif key in self.added:
                ranks[key] = (position, -from_end)
        order = sorted(ranks, key=ranks.__getitem__)

        # The kept side's latest of each namespace must stay its last.
        last = {key[0]: key for key in order}
        heads = [(ns, inner[-1].id) for ns, inner in self._kept.namespaces.items()]
        overtaken = dict.fromkeys(sorted((key for key in heads if last[key[0]] != key), key=positions.__getitem__))
        return [*(key for key in order if key not in overtaken), *overtaken]

    def _with_early_writes(self, order: list[Key]) -> list[Key]:
        """An order, followed by the writes whose checkpoint never arrived, which have no position in it."""
        everything = self._kept.by_id | self.added
        return [*order, *(key for key, checkpoint in everything.items() if not checkpoint.record)]

    def _emit(self, builder: LogBuilder, keys: Iterable[Key]) -> None:
        """Add the lines of these checkpoints to a log, each from the side that has it."""
        for key in keys:
            is_added = key in self.added
            source = self._other_log if is_added else self._kept_log
            checkpoint = self.added[key] if is_added else self._kept.by_id[key]
            for line in checkpoint.lines:
                if line.record["kind"] != "merge":
                    changes = self._changed_fields(checkpoint, key, fields_of(line.record)) if is_added else {}
                    builder.take(source, line, changes)
                elif line.record["latest"][-1] == _pointer((checkpoint.ns, checkpoint.id)):
                    # An earlier merge stays on record. The order that it made is in `keys` already.
                    builder.copy(source.history, line, {"latest": [_pointer(key)]})

    def _changed_fields(self, checkpoint: Checkpoint, key: Key, record: Record) -> Record:
        """The fields of a line that change when its checkpoint gets a new key. `None` removes one."""
        ns, checkpoint_id = key
        fields: Record = {"ns": ns or None}
        if record["kind"] == "checkpoint":
            fields["id"] = checkpoint_id
            fields["parent"] = record.get("parent") and self._new_key(checkpoint.ns, record["parent"])[1]
            parents = self._parents(checkpoint)
            new_parents = dict(self._new_key(*parent) for parent in parents.items())
            if new_parents != parents:
                metadata = self._other.literal(as_thread_record(record), "metadata")
                fields["metadata"] = metadata | {"parents": new_parents}
        else:
            fields["checkpoint"] = checkpoint_id
        return {name: value for name, value in fields.items() if value != record.get(name)}


def _pointer(key: Key) -> Record:
    """A key as a `merge` line stores it."""
    ns, checkpoint_id = key
    return {"ns": ns, "id": checkpoint_id} if ns else {"id": checkpoint_id}


def _derived(name: str, content: Json) -> str:
    """An id that sorts beside the one that it is made from, and is the same each time."""
    tail = digest(dumps([name, content]), _UUID_TAIL)
    return name[:-_UUID_TAIL] + tail if _UUID.fullmatch(name) else f"{name}~{tail}"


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
    """Whether two lines with one identity hold the same. After a migration of one side, that cannot be compared."""
    if line.record["sum"] == other.record["sum"] or line.state_version != other.state_version:
        return True
    try:
        return _content(history, line) == _content(other_history, other)
    except MissingError:
        return True  # A private value is elsewhere, and the same task at the same instant says enough.


def _content(history: History, line: Line) -> bytes:
    return dumps_sorted(writes_of(history, line) if line.writes else values_of(history, line))
