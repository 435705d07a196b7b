"""`History`: the checkpoints and writes that a thread's log folds to. It does no I/O of its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, cast

from msgspec import Struct, field

from .._core.errors import CorruptionError
from .._core.json import ABSENT, TAG, Json, Record
from .._core.schema import Schema, builtin_schema
from .._store.cache import Digests
from .._store.log import NeedsFullLog
from .changes import CHANGE_ERRORS, apply_change
from .channels import CONTROL_WRITES, DELTA_COUNTERS, LINEAGE, is_state
from .records import (
    CheckpointRecord,
    MergeRecord,
    StateRecord,
    ThreadRecord,
    TranscriptPointer,
    VoidRecord,
    WritesRecord,
    checkpoint_key,
    fields_of,
)
from .values import AttachmentReader, LineContext, Value, Values

_LARGE_LINE_BYTES = 1024
_NO_RECORD = cast(CheckpointRecord, {})
_NO_BASES: dict[str | None, dict[str, Value]] = {None: {}}
_ORDER = attrgetter("order")
_WRITE_ORDER = attrgetter("path", "task", "position")


class Line(Struct, eq=False, gc=False):
    """A record and what it comes to. `values` has every channel, or for writes the first write to each."""

    number: int
    record: ThreadRecord
    values: dict[str, Value] = field(default_factory=dict)
    graph: Record = field(default_factory=dict)
    writes: tuple[Write, ...] = ()

    @property
    def state_version(self) -> int:
        """The version of the user's state that its values have."""
        record: Any = self.record
        return int(record.get("state_version", 1))

    @property
    def artifacts(self) -> list[str]:
        names: list[str] = fields_of(self.record).get("artifacts", [])
        return names

    @property
    def bases(self) -> list[str]:
        """The sums of the earlier lines that its changes build on."""
        record = fields_of(self.record)
        return [checksum for checksum in (record.get("base"), *record.get("uses", ())) if checksum]

    @property
    def edit_digest(self) -> str | None:
        """For the line of a hand edit: the digest that names the edit."""
        return self.record["digest"] if self.record["kind"] == "edit" else None


class Write(Struct, frozen=True, gc=False):
    """One pending write. The first three fields are LangGraph's sort order."""

    path: str
    task: str
    position: int
    channel: str
    value: Value
    state_version: int


class Checkpoint(Struct, eq=False, gc=False):
    """All that the log says under one checkpoint id. Until its own line arrives, it has only writes."""

    ns: str
    id: str
    order: float = 0
    """Its place among the thread's checkpoints: its line's number, or just after that of a merge that moved it."""
    record: CheckpointRecord = field(default_factory=lambda: _NO_RECORD)
    """Its newest `checkpoint` line. It is empty until that arrives."""
    state: Line = field(default_factory=partial(Line, 0, _NO_RECORD))
    """That line, or the edit that amended it."""
    lines: list[Line] = field(default_factory=list)
    writes: dict[tuple[str, int], Write] = field(default_factory=dict)
    """By task and position."""

    @property
    def parent(self) -> str | None:
        return self.record.get("parent")

    @property
    def states(self) -> list[Line]:
        """Its own lines and its edits, oldest first."""
        return [line for line in self.lines if line.record["kind"] in ("checkpoint", "edit")]

    @property
    def versions(self) -> Record:
        """LangGraph's version of each channel."""
        versions: Record = self.state.graph.get("channel_versions", {})
        return versions

    def sorted_writes(self) -> list[Write]:
        return sorted(self.writes.values(), key=_WRITE_ORDER)


class Unread(NamedTuple):
    """Bounds on the checkpoints that a partial history lacks. In each namespace they are the oldest."""

    order: float
    id: str
    namespaces: Digests


class History:
    """A thread's lines, indexed by checkpoint. It is not safe for threads.

    One that came from a cache holds only the end of the log. It has `unread`, and raises `NeedsFullLog` for a
    question that may concern the rest.
    """

    def __init__(self, attachments: AttachmentReader, unread: Unread | None = None) -> None:
        self.attachments = attachments
        self.unread = unread
        self.values = Values(attachments)
        self.thread_id: str | None = None
        self.lines: list[Line] = []
        self.by_sum: dict[str, Line] = {}
        self.by_id: dict[tuple[str, str], Checkpoint] = {}
        """By namespace and id, with those that have only writes so far."""
        self.in_order: list[Checkpoint] = []
        self.namespaces: dict[str, list[Checkpoint]] = {}
        self.order_of: dict[str, float] = {}
        self.artifacts: set[str] = set()
        self.has_edits = False
        """Whether a line in memory is a hand edit."""
        self.cancels: frozenset[str] = frozenset()
        """The time of each `cancel` line. A run may not save past one that it did not start with."""
        self.delta_channels: set[str] = set()
        self.private_channels: set[str] = set()
        self.transcripts: dict[str, dict[str, TranscriptPointer]] = {}
        """By namespace and transcript id: its furthest head, and where it forked."""
        self.last_large: dict[tuple[str, str], Line] = {}
        """By kind and channel: the newest line that may be a good base for a large value."""
        self.reduced: dict[str, tuple[list[Any], dict[object, Json]]] = {}
        """By delta channel: what its items were last worked out from, and those items."""

    # Questions.

    def find(self, ns: str, checkpoint_id: str) -> Checkpoint | None:
        """A checkpoint whose own line has arrived."""
        checkpoint = self.by_id.get((ns, checkpoint_id)) or self._missing(ns, checkpoint_id)
        return checkpoint if checkpoint and checkpoint.record else None

    def writes_at(self, ns: str, checkpoint_id: str) -> dict[tuple[str, int], Write]:
        """A checkpoint's writes, also when the checkpoint itself has not arrived."""
        checkpoint = self.by_id.get((ns, checkpoint_id)) or self._missing(ns, checkpoint_id)
        return checkpoint.writes if checkpoint else {}

    def latest(self, ns: str = "") -> Checkpoint | None:
        """The last checkpoint of a namespace, in the order of the log."""
        checkpoints = self.namespaces.get(ns)
        if checkpoints:
            return checkpoints[-1]
        if self.unread and ns in self.unread.namespaces:
            raise NeedsFullLog
        return None

    def newest_first(self, ns: str | None, before: str | None = None) -> Iterator[Checkpoint]:
        """The checkpoints of a namespace, or of all.

        `before` is a place in the log if the thread holds that id, and else is compared with ids.
        """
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
        """A checkpoint's parent, and so on up. It ends at a parent that is not stored, or that closes a loop."""
        seen = {checkpoint.id}
        while True:
            parent_id = checkpoint.record.get("parent")
            parent = self.find(checkpoint.ns, parent_id) if parent_id and parent_id not in seen else None
            if parent is None:
                return
            seen.add(parent.id)
            yield parent
            checkpoint = parent

    def delta_ancestors(
        self,
        checkpoint: Checkpoint,
        channels: Iterable[str],
        seeded: Callable[[Checkpoint], Collection[str]] = lambda ancestor: ancestor.state.values,
    ) -> Iterator[tuple[Checkpoint, set[str]]]:
        """The ancestors that delta channels are rebuilt from, nearest first, each with the channels that need it.

        A channel needs the writes of each ancestor up to its seed: the nearest one that has a value for it. `seeded`
        says which channels those are, and is asked after the ancestor has been yielded.
        """
        wanted = set(channels)
        for ancestor in self.ancestors(checkpoint) if wanted else ():
            yield ancestor, wanted
            wanted = wanted.difference(seeded(ancestor))
            if not wanted:
                return

    def metadata(self, checkpoint: Checkpoint) -> Json:
        return self.literal(checkpoint.record, "metadata")

    def literal(self, record: ThreadRecord, name: str) -> Json:
        """A field that holds a whole value, with its artifacts in place."""
        value = fields_of(record)[name]
        return self.attachments.resolve(value)[0] if "artifacts" in record else value

    def _missing(self, ns: str, checkpoint_id: str) -> Checkpoint | None:
        """For a checkpoint that is not in memory: `None`, unless it may be in the lines that were left out."""
        if self.unread and checkpoint_id <= self.unread.id and ns in self.unread.namespaces:
            raise NeedsFullLog
        return None

    # The fold.

    def add(self, record: ThreadRecord, number: int, size: int = 0, graph: Record | None = None) -> Line:
        """Fold in a valid record, whose line has this number and size. Its writer has the whole `graph` at hand."""
        line = Line(number, record)
        if (record["kind"] == "thread") == (self.thread_id is not None):
            raise self._damage(line, "a log has one thread line, and it comes first")
        if record["kind"] == "thread":
            self.thread_id = record["thread_id"]
        elif record["kind"] == "merge":
            self._add_merge(line, record)
        else:
            key = checkpoint_key(record)
            checkpoint = self.by_id.get(key) or self._missing(*key) or Checkpoint(*key)
            if record["kind"] == "writes":
                self._add_writes(checkpoint, line, record, size)
            elif record["kind"] == "void":
                _drop_outputs(checkpoint, record)
            elif record["kind"] == "cancel":
                self.cancels |= {record["at"]}
            elif record["kind"] != "recovery":
                self._add_state(checkpoint, line, record, size, graph)
            checkpoint.lines.append(line)
            self.by_id[key] = checkpoint
            if "artifacts" in record:
                self.artifacts.update(line.artifacts)
        self.by_sum[record["sum"]] = line
        self.lines.append(line)
        return line

    def _add_state(
        self, checkpoint: Checkpoint, line: Line, record: StateRecord, size: int, graph: Record | None
    ) -> None:
        context, base_graph = self._context(line, record)
        change = record.get("values", {})
        values = line.values = context.bases[None].copy()
        try:
            for channel in change.get("remove", ()):
                del values[channel]
            line.graph = graph or apply_change(record.get("graph", {}), base_graph)
            _check_graph(line.graph, base_graph)
        except CHANGE_ERRORS as error:
            raise self._damage(line, f"its changes do not fit its base ({error!r})") from None
        for part in ("set", "change"):
            if part in change:
                for channel, stored in change[part].items():
                    values[channel] = self._new_value(channel, stored, part == "change", context, line, size)

        own_record = record if record["kind"] == "checkpoint" else checkpoint.record
        if "transcripts" in own_record:
            for channel, pointer in own_record["transcripts"].items():
                if channel not in values or type(pointer["head"]) is not int:
                    raise self._damage(line, f"its transcript {channel!r} has no entries to point at")
        if record["kind"] == "checkpoint":
            self._place(checkpoint, record, line.number)
        elif not checkpoint.record:
            raise self._damage(line, "it edits a checkpoint that is not before it")
        else:
            self.has_edits = True
        checkpoint.state = line

    def _place(self, checkpoint: Checkpoint, record: CheckpointRecord, number: int) -> None:
        """Give a checkpoint its own line. An id that is put twice keeps its first place."""
        if not checkpoint.record:
            checkpoint.order = self.order_of[checkpoint.id] = number
            self.in_order.append(checkpoint)
            self.namespaces.setdefault(checkpoint.ns, []).append(checkpoint)
        checkpoint.record = record
        metadata = record["metadata"]
        counters = metadata.get(DELTA_COUNTERS) if type(metadata) is dict else None
        if type(counters) is dict:
            self.delta_channels.update(counters)
        for pointer in record.get("transcripts", {}).values():
            known = self.transcripts.setdefault(checkpoint.ns, {})
            if pointer["head"] >= known.get(pointer["id"], pointer)["head"]:
                known[pointer["id"]] = pointer

    def _add_writes(self, checkpoint: Checkpoint, line: Line, record: WritesRecord, size: int) -> None:
        context, _ = self._context(line, record)
        task, path, version = record["task"], record.get("path", ""), int(record.get("state_version", 1))
        writes = []
        for place, item in enumerate(record["writes"]):
            channel, derived, position = item["channel"], "change" in item, item.get("index", place)
            value = self._new_value(channel, item["change" if derived else "value"], derived, context, line, size)
            line.values.setdefault(channel, value)
            write = Write(path, task, position, channel, value, version)
            writes.append(write)
            # From position 0 up the first write wins. LangGraph's own channels, below that, are overwritten.
            if position < 0 or (task, position) not in checkpoint.writes:
                checkpoint.writes[task, position] = write
        line.writes = tuple(writes)

    def _add_merge(self, line: Line, record: MergeRecord) -> None:
        keys = dict.fromkeys((pointer.get("ns", ""), pointer["id"]) for pointer in record["latest"])
        moved = [self.by_id[key] for key in keys if key in self.by_id and self.by_id[key].record]
        for i, checkpoint in enumerate(moved):
            checkpoint.order = self.order_of[checkpoint.id] = line.number + i / len(moved)
            checkpoint.lines.append(line)
            self.namespaces[checkpoint.ns] = sorted(self.namespaces[checkpoint.ns], key=_ORDER)
        self.in_order = sorted(self.in_order, key=_ORDER)

    def _context(self, line: Line, record: StateRecord | WritesRecord) -> tuple[LineContext, Record]:
        """What a line's changes build on: the values of its bases, and its own base's bookkeeping."""
        if "base" not in record and "uses" not in record:
            return LineContext(line.number, _NO_BASES, "artifacts" in record), {}
        bases = _NO_BASES.copy()
        graph: Record = {}
        if "base" in record:
            base = self._base(line, record["base"])
            bases[None], graph = base.values, base.graph
        for checksum in record.get("uses", ()):
            bases[checksum] = self._base(line, checksum).values
        return LineContext(line.number, bases, "artifacts" in record), graph

    def _base(self, line: Line, checksum: str) -> Line:
        if checksum in self.by_sum:
            return self.by_sum[checksum]
        if self.unread:
            raise NeedsFullLog
        raise self._damage(line, f"it builds on the line with the sum {checksum}, which is not before it")

    def _new_value(
        self, channel: str, stored: Json, derived: bool, context: LineContext, line: Line, size: int
    ) -> Value:
        """A value of a new line. The history learns what it shows about its channel."""
        private = derived and "private" in stored
        if private and is_state(channel):
            self.private_channels.add(channel)
        is_seed = not derived and type(stored) is dict and stored.get(TAG) == "delta_snapshot"
        if is_seed:
            self.delta_channels.add(channel)
        is_whole = not (derived or context.has_artifacts)
        if is_seed or not is_whole or size > _LARGE_LINE_BYTES:
            self.last_large[line.record["kind"], channel] = line
        return Value(channel, stored, context, derived, private, stored if is_whole else ABSENT)

    def _damage(self, line: Line, cause: str) -> CorruptionError:
        fix = f"Restore the file from git, or keep what comes before with: {self.attachments.command('repair')}"
        return CorruptionError(f"{cause}.", where=self.attachments.place(line.number), fix=fix)


def values_of(history: History, line: Line) -> dict[str, Json]:
    """The value of each channel on a line. The JSON is shared: never change it."""
    return {channel: history.values.get(value) for channel, value in line.values.items()}


def value_on(history: History, line: Line, channel: str) -> Json:
    """One channel's value on a line, or `ABSENT`."""
    return history.values.get(line.values[channel]) if channel in line.values else ABSENT


def _drop_outputs(checkpoint: Checkpoint, record: VoidRecord) -> None:
    for write in list(checkpoint.writes.values()):
        if write.task in record["tasks"] and write.channel not in CONTROL_WRITES:
            del checkpoint.writes[write.task, write.position]


def _check_graph(graph: Record, base: Record) -> None:
    for name in ("channel_versions", "versions_seen"):
        if type(graph.get(name, {})) is not dict:
            raise TypeError(f"{name} is not an object")
    lineage = graph.get(LINEAGE, ABSENT)
    if lineage is ABSENT or lineage == base.get(LINEAGE, ABSENT):
        return
    # Most have only a turn, and compiling the schema would be a good part of a process's first read.
    if type(lineage) is dict and len(lineage) == 1 and type(lineage.get("turn")) is str:
        return
    for fault in _lineage_schema().faults(lineage):
        raise TypeError(fault.describe((LINEAGE,)))


@cache
def _lineage_schema() -> Schema:
    """A line has only a change to the lineage, so the line's own schema cannot check it."""
    definitions = builtin_schema("event").document["$defs"]
    return Schema({"$ref": "#/$defs/lineage", "$defs": definitions})
