"""The checkpoints and writes that a thread's log comes to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core.errors import CorruptionError
from .._core.json import ABSENT, Json, Record, tag_of
from .._store.cache import Digests
from .changes import CHANGE_ERRORS, Source, apply_change
from .channels import CONTROL_WRITES, DELTA_COUNTERS, is_state
from .values import AttachmentReader, LineContext, Value, Values

_LARGE = 1024


class NeedsFullLog(Exception):
    """The answer may lie in the part of the log that was not read. Read all of it and ask again."""


@dataclass(slots=True, eq=False)
class Line:
    """A record and what it comes to. `values` has every channel, or for writes the first write to each."""

    number: int
    record: Record
    values: dict[str, Value] = field(default_factory=dict)
    graph: Record = field(default_factory=dict)
    writes: tuple[Write, ...] = ()

    @property
    def state_version(self) -> int:
        return int(self.record.get("state_version", 1))


class Write(NamedTuple):
    """The first three fields are LangGraph's sort order."""

    path: str
    task: str
    position: int
    channel: str
    value: Value
    state_version: int


@dataclass(slots=True, eq=False)
class Checkpoint:
    """All that the log says under one checkpoint id. Until its own line arrives, it has only writes."""

    ns: str
    id: str
    order: float = 0
    record: Record = field(default_factory=dict)
    """Its newest `checkpoint` line."""
    state: Line = field(default_factory=lambda: Line(0, {}))
    """That line, or the edit that amended it."""
    lines: list[Line] = field(default_factory=list)
    writes: dict[tuple[str, int], Write] = field(default_factory=dict)

    @property
    def parent(self) -> str | None:
        return self.record.get("parent")

    def sorted_writes(self) -> list[Write]:
        return sorted(self.writes.values(), key=lambda write: write[:3])


class Unread(NamedTuple):
    """Bounds on the checkpoints that a partial history lacks. In each namespace they are the oldest."""

    order: float
    id: str
    namespaces: Digests


class History:
    """Not safe for threads. With `unread`, it holds only the end of the log, and may raise `Incomplete`."""

    def __init__(self, attachments: AttachmentReader, unread: Unread | None = None) -> None:
        self.attachments, self.unread = attachments, unread
        self.values = Values(attachments)
        self.thread_id: str | None = None
        self.lines: list[Line] = []
        self.by_sum: dict[str, Line] = {}
        self.by_id: dict[tuple[str, str], Checkpoint] = {}
        self.in_order: list[Checkpoint] = []
        self.namespaces: dict[str, list[Checkpoint]] = {}
        self.order_of: dict[str, float] = {}
        self.artifacts: set[str] = set()
        self.delta_channels: set[str] = set()
        self.private_channels: set[str] = set()
        self.transcripts: dict[str, dict[str, Record]] = {}
        """By namespace and transcript id: its furthest head, and where it forked."""
        self.last_large: dict[tuple[str, str], Line] = {}
        """By kind and channel: the newest line that may be a good base for a large value."""

    def add(self, record: Record, number: int, size: int = 0) -> Line:
        """Fold in a valid record, whose line has this number and size."""
        line, kind = Line(number, record), record["kind"]
        if (kind == "thread") == (self.thread_id is not None):
            raise self._damage(line, "a log has one thread line, and it comes first")
        if kind == "thread":
            self.thread_id = record["thread_id"]
        elif kind == "merge":
            self._merge(line)
        else:
            key = (record.get("ns", ""), record["id" if kind == "checkpoint" else "checkpoint"])
            checkpoint = self._known(*key) or Checkpoint(*key)
            if kind == "writes":
                self._writes(checkpoint, line, size)
            elif kind == "void":
                for write in list(checkpoint.writes.values()):
                    if write.task in record["tasks"] and write.channel not in CONTROL_WRITES:
                        del checkpoint.writes[write.task, write.position]
            else:
                self._state(checkpoint, line, size)
            checkpoint.lines.append(line)
            self.by_id[key] = checkpoint
        self.artifacts.update(record.get("artifacts", ()))
        self.by_sum[record["sum"]] = line
        self.lines.append(line)
        return line

    def find(self, ns: str, checkpoint_id: str) -> Checkpoint | None:
        checkpoint = self._known(ns, checkpoint_id)
        return checkpoint if checkpoint and checkpoint.record else None

    def writes_at(self, ns: str, checkpoint_id: str) -> dict[tuple[str, int], Write]:
        """Also when the checkpoint itself has not arrived."""
        checkpoint = self._known(ns, checkpoint_id)
        return checkpoint.writes if checkpoint else {}

    def latest(self, ns: str = "") -> Checkpoint | None:
        if checkpoints := self.namespaces.get(ns):
            return checkpoints[-1]
        if self.unread and ns in self.unread.namespaces:
            raise NeedsFullLog
        return None

    def newest_first(self, ns: str | None, before: str | None = None) -> Iterator[Checkpoint]:
        """`before` is a place in the log if the thread holds that id, and else is compared with ids."""
        unread = self.unread
        limit = self.order_of.get(before) if before else None
        if before and limit is None and unread and before <= unread.id:
            raise NeedsFullLog
        for checkpoint in reversed(self.in_order if ns is None else self.namespaces.get(ns, [])):
            if ns is None and unread and checkpoint.order < unread.order:
                raise NeedsFullLog
            if not before or (checkpoint.id < before if limit is None else checkpoint.order < limit):
                yield checkpoint
        if unread and (ns is None or ns in unread.namespaces):
            raise NeedsFullLog

    def ancestors(self, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        """Nearest first."""
        seen = {checkpoint.id}
        while (parent := checkpoint.parent) and parent not in seen and (found := self.find(checkpoint.ns, parent)):
            seen.add(parent)
            yield (checkpoint := found)

    def metadata(self, checkpoint: Checkpoint) -> Json:
        return self.literal(checkpoint.record, "metadata")

    def literal(self, record: Record, name: str) -> Json:
        """A field that holds a value, and so perhaps artifacts."""
        return self.attachments.resolve(record[name])[0] if "artifacts" in record else record[name]

    def _known(self, ns: str, checkpoint_id: str) -> Checkpoint | None:
        checkpoint = self.by_id.get((ns, checkpoint_id))
        if not checkpoint and self.unread and checkpoint_id <= self.unread.id and ns in self.unread.namespaces:
            raise NeedsFullLog
        return checkpoint

    def _origin(self, line: Line) -> tuple[LineContext, Record]:
        record = line.record
        bases: dict[str | None, dict[str, Value]] = {None: {}}
        graph: Record = {}
        if "base" in record:
            base = self._base(line, record["base"])
            bases[None], graph = base.values, base.graph
        for checksum in record.get("uses", ()):
            bases[checksum] = self._base(line, checksum).values
        return LineContext(line.number, bases, "artifacts" in record), graph

    def _base(self, line: Line, checksum: str) -> Line:
        if base := self.by_sum.get(checksum):
            return base
        if self.unread:
            raise NeedsFullLog
        raise self._damage(line, f"it builds on the line with the sum {checksum}, which is not before it")

    def _state(self, checkpoint: Checkpoint, line: Line, size: int) -> None:
        record = line.record
        origin, graph = self._origin(line)
        change = record.get("values", {})
        line.values = values = origin.bases[None].copy()
        try:
            for channel in change.get("remove", ()):
                del values[channel]
            line.graph = apply_change(record.get("graph", {}), graph, _no_source)
            _check_graph(line.graph)
        except CHANGE_ERRORS as error:
            raise self._damage(line, f"its changes do not fit its base ({error!r})") from None
        for part, derived in (("set", False), ("change", True)):
            for channel, stored in change.get(part, {}).items():
                values[channel] = self._value(line, channel, stored, origin, derived, size)
        for channel, pointer in (record if "id" in record else checkpoint.record).get("transcripts", {}).items():
            if channel not in values or type(pointer["head"]) is not int:
                raise self._damage(line, f"its transcript {channel!r} has no entries to point at")
        if record["kind"] == "checkpoint":
            self._place(checkpoint, line)
        elif not checkpoint.record:
            raise self._damage(line, "it edits a checkpoint that is not before it")
        checkpoint.state = line

    def _place(self, checkpoint: Checkpoint, line: Line) -> None:
        if not checkpoint.record:
            checkpoint.order = self.order_of[checkpoint.id] = line.number
            self.in_order.append(checkpoint)
            self.namespaces.setdefault(checkpoint.ns, []).append(checkpoint)
        checkpoint.record = record = line.record
        if type(metadata := record["metadata"]) is dict and type(counters := metadata.get(DELTA_COUNTERS)) is dict:
            self.delta_channels.update(counters)
        for pointer in record.get("transcripts", {}).values():
            known = self.transcripts.setdefault(checkpoint.ns, {})
            if pointer["head"] >= known.get(pointer["id"], pointer)["head"]:
                known[pointer["id"]] = pointer

    def _writes(self, checkpoint: Checkpoint, line: Line, size: int) -> None:
        record, origin = line.record, self._origin(line)[0]
        task, path, version = record["task"], record.get("path", ""), line.state_version
        writes = []
        for place, item in enumerate(record["writes"]):
            channel, derived, position = item["channel"], "change" in item, item.get("index", place)
            value = self._value(line, channel, item["change" if derived else "value"], origin, derived, size)
            line.values.setdefault(channel, value)
            writes.append(write := Write(path, task, position, channel, value, version))
            if position < 0 or (task, position) not in checkpoint.writes:
                checkpoint.writes[task, position] = write
        line.writes = tuple(writes)

    def _value(self, line: Line, channel: str, stored: Json, origin: LineContext, derived: bool, size: int) -> Value:
        value = Value(channel, stored, origin, derived=derived)
        if value.private and is_state(channel):
            self.private_channels.add(channel)
        if is_seed := not derived and tag_of(stored) == "delta_snapshot":
            self.delta_channels.add(channel)
        if derived or is_seed or origin.has_artifacts or size > _LARGE:
            self.last_large[line.record["kind"], channel] = line
        return value

    def _merge(self, line: Line) -> None:
        keys = dict.fromkeys((item.get("ns", ""), item["id"]) for item in line.record["latest"])
        moved = [found for key in keys if (found := self.by_id.get(key)) and found.record]
        for i, checkpoint in enumerate(moved):
            checkpoint.order = self.order_of[checkpoint.id] = line.number + i / len(moved)
            checkpoint.lines.append(line)
            self.namespaces[checkpoint.ns] = sorted(self.namespaces[checkpoint.ns], key=_order)
        self.in_order = sorted(self.in_order, key=_order)

    def _damage(self, line: Line, cause: str) -> CorruptionError:
        return CorruptionError(
            f"{self.attachments.place(line.number)}: {cause}.\n"
            f"Restore the file from git, or keep what comes before with: {self.attachments.command('repair')}"
        )


def _no_source(source: Source) -> Json:
    raise KeyError(source)


def _order(checkpoint: Checkpoint) -> float:
    return checkpoint.order


def _check_graph(graph: Record) -> None:
    for name in ("channel_versions", "versions_seen"):
        if type(graph.get(name, {})) is not dict:
            raise TypeError(f"{name} is not an object")


def values_of(history: History, line: Line) -> dict[str, Json]:
    return {channel: history.values.get(value) for channel, value in line.values.items()}


def value_on(history: History, line: Line, channel: str) -> Json:
    return history.values.get(line.values[channel]) if channel in line.values else ABSENT
