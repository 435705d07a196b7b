"""The snapshot, `state.json`: a thread's latest root checkpoint, for people to read and to edit.

`render` makes the document, and `SnapshotFile` watches and replaces the file. The document has these parts, which
`schemas/snapshot.schema.json` describes:

    thread_id, checkpoint, step, saved_at, state_version    what it was made from
    status, next, interrupts, error                         the `ThreadStatus`
    values, delta_channels, transcripts, opaque, private    the `Channels`, of which only `values` may be edited
    digest                                                  the `SnapshotDigests` at the time of writing

A file that no longer has the digests that it states was edited.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from .._backends import FileStorage, Stamp
from .._backends.logfile import shows_changes
from .._core.errors import ConflictError, SchemaError, StorageError, reworded
from .._core.json import ABSENT, BAD_JSON, Json, Record, digest, dumps_sorted, loads, parse_edited, pretty, tag_of
from .._core.process import new_mutex
from .._core.schema import builtin_schema
from .._store.attachments import Attachments
from .._store.cache import read_cache, write_cache
from .._store.git import Git
from .._store.layout import SCHEMAS, SNAPSHOT, local, thread_folder
from .._store.store import Store
from .channels import is_state
from .growing import GrowingWriter
from .history import Checkpoint, History
from .index import Standing, ThreadIndex, index_key
from .log import ThreadLog
from .reducers import is_seed, reduced, reducers_in, unseeded
from .status import DeltaHistory, delta_histories, status_of, step_of, transcript_in, updated_at, valueless_channels
from .summary import summary_if_quick

READ_ONLY = ("delta_channels", "transcripts", "opaque", "private")
"""The parts of a snapshot that hold channels which cannot be edited."""

_SHOWN_EVEN_IF_EMPTY = ("thread_id", "step", "saved_at", "next", "values", "checkpoint")
_UNMATCHED_STAMP: Stamp = ()
_TEXT_KEPT_BYTES = range(32 << 10, 8 << 20)
"""Its end is also the limit for all of a store's snapshots together. The text of each is kept twice."""
_RECEIPT_FROM_BYTES = 256 << 10


class Channels(NamedTuple):
    """A checkpoint's state, sorted by what a person can do with it."""

    values: dict[str, Json]
    """With the delta channels whose rules we know."""
    delta_channels: dict[str, Record]
    """Each has its `writes`, and the `seed` that they build on if there is one."""
    transcripts: dict[str, list[Json]]
    opaque: list[str]
    """The channels that only the program's own serializer can read."""
    private: list[str]


class SnapshotDigests(NamedTuple):
    """The digests of a snapshot's `values` and of its other parts. Layout and the order of keys do not count."""

    values: str
    rest: str


class SnapshotText:
    """Writes out one thread's snapshots, for their digests and for the file. What has not changed is written once."""

    def __init__(self) -> None:
        self._values = GrowingWriter(dumps_sorted)
        self._rest = GrowingWriter(dumps_sorted)
        self.pretty = GrowingWriter(pretty).write

    def digests(self, document: Record) -> SnapshotDigests:
        values, rest = self._values.write(document["values"]), self._rest.write(fixed_parts(document))
        return SnapshotDigests(digest(values), digest(rest))


class KeptTexts:
    """The `SnapshotText`s of a store's large snapshots that were written last. It is safe for threads."""

    def __init__(self, _: Store) -> None:
        self._mutex = new_mutex()
        self._kept: dict[str, tuple[SnapshotText, int]] = {}

    def get(self, thread_id: str) -> SnapshotText | None:
        return self._kept.get(thread_id, (None, 0))[0]

    def note_written(self, thread_id: str, size: int) -> None:
        with self._mutex:
            text = self._kept.pop(thread_id, (None, 0))[0]
            if size in _TEXT_KEPT_BYTES:
                self._kept[thread_id] = text or SnapshotText(), size
                while sum(size for _, size in self._kept.values()) > _TEXT_KEPT_BYTES.stop:
                    del self._kept[next(iter(self._kept))]


def render(
    history: History, checkpoint: Checkpoint, attachments: Attachments, text: SnapshotText | None = None
) -> Record:
    """The snapshot of a checkpoint. Large text that an artifact holds is only referred to."""
    status = status_of(history, checkpoint)
    channels = channels_of(history, checkpoint, with_unwritten=True)
    document: Record = {
        "$schema": f"../../{SCHEMAS}/snapshot.schema.json",
        "thread_id": history.thread_id,
        "status": status.status,
        "step": step_of(history, checkpoint),
        "saved_at": in_utc(checkpoint.record["at"]),
        "next": status.next,
        "interrupts": status.interrupts,
        "error": status.error,
        **channels._asdict(),
        "state_version": checkpoint.state.record.get("state_version"),
        "checkpoint": checkpoint.id,
    }
    document = {key: value for key, value in document.items() if value or key in _SHOWN_EVEN_IF_EMPTY}
    document = attachments.shrink(document, history.artifacts)
    return {**document, "digest": "-".join(text.digests(document) if text else digests(document))}


def digests(document: Record) -> SnapshotDigests:
    """The digests of a snapshot as it is now."""
    return SnapshotDigests(digest(dumps_sorted(document["values"])), digest(dumps_sorted(fixed_parts(document))))


def stated_digests(document: Record) -> SnapshotDigests:
    """The digests that a snapshot had when we wrote it."""
    values, _, rest = document["digest"].partition("-")
    return SnapshotDigests(values, rest)


def fixed_parts(document: Record) -> Record:
    """All of a snapshot but its values and its digests."""
    return {key: value for key, value in document.items() if key not in ("values", "digest")}


def parse_snapshot(data: bytes, where: str) -> Record:
    """A snapshot that a person or a tool may have saved. Raises `SchemaError` if it no longer is one."""
    document: Record = parse_edited(data, where)
    _check(document, where)
    return _respelled(document)


def _respelled(document: Record) -> Record:
    """A snapshot with our own spelling of its time and its numbers, if that was all that a JSON tool changed there."""
    numbers = {key: int(document[key]) for key in ("step", "state_version") if type(document.get(key)) is float}
    saved_at = in_utc(document["saved_at"])
    if not numbers and saved_at == document["saved_at"]:
        return document
    ours = document | numbers | {"saved_at": saved_at}
    return ours if digest(dumps_sorted(fixed_parts(ours))) == stated_digests(document).rest else document


def in_utc(time: str) -> str:
    """A moment as LangGraph spells it. Any other text stays as it is."""
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(time)
        if moment.tzinfo:
            return moment.astimezone(UTC).isoformat()
    return time


def channels_of(history: History, checkpoint: Checkpoint, *, with_unwritten: bool = False) -> Channels:
    """The user's state at a checkpoint, without LangGraph's routing.

    A snapshot is `with_unwritten`: it has the messages and the files even before there are any, to be added to.
    Any other has files in `delta_channels` too, where programs that read `show --json` expect them.
    """
    channels = Channels(values={}, delta_channels={}, transcripts={}, opaque=[], private=[])
    transcripts = checkpoint.record.get("transcripts", ())
    seeded = {}
    for channel, value in checkpoint.state.values.items():
        if not is_state(channel):
            continue
        if value.private:
            channels.private.append(channel)
            continue
        json = history.values.get(value)
        if tag_of(json) == "opaque":
            channels.opaque.append(channel)
        elif channel in transcripts:
            channels.transcripts[channel] = _messages(history, checkpoint, channel)
        elif is_seed(json):
            seeded[channel] = DeltaHistory(checkpoint, [])
        else:
            channels.values[channel] = json

    known = reducers_in(checkpoint.state.graph)
    wanted = [name for name in valueless_channels(checkpoint) if name in history.delta_channels or name in known]
    deltas = {name: DeltaHistory(None, []) for name in known if with_unwritten and name not in checkpoint.state.values}
    deltas |= seeded | delta_histories(history, checkpoint, wanted)
    # In one order, whichever of them has just taken a seed, so that none moves in the file.
    for channel, delta in sorted(deltas.items(), key=lambda item: (known.get(item[0], ""), item[0])):
        parts = [delta.seed.state.values[channel]] if delta.seed else []
        parts += [write.value for write in delta.writes]
        if any(value.private for value in parts):
            channels.private.append(channel)
        elif any(tag_of(history.values.get(value)) == "opaque" for value in parts):
            channels.opaque.append(channel)
        else:
            json = _reduced(history, checkpoint, channel, delta)
            if json is not ABSENT:
                channels.values[channel] = json
            if json is ABSENT or (type(json) is dict and not with_unwritten):
                channels.delta_channels[channel] = _seed_and_writes(history, channel, delta)
    return channels


def _reduced(history: History, checkpoint: Checkpoint, channel: str, delta: DeltaHistory) -> Json:
    """A delta channel's value, or `ABSENT` if only the program can work it out."""
    version = checkpoint.state.state_version
    if version != 1 and channel in valueless_channels(checkpoint):
        # What an older version wrote must first go through the program's migration steps, which may rename it too.
        for older, _ in history.delta_ancestors(checkpoint, [channel]):
            if {older.state.state_version, *(write.state_version for write in older.writes.values())} != {version}:
                return ABSENT
    seed = delta.seed.state.values[channel] if delta.seed else None
    return reduced(history, checkpoint, channel, seed, [write.value for write in delta.writes])


def _seed_and_writes(history: History, channel: str, delta: DeltaHistory) -> Record:
    shown: Record = {}
    if delta.seed and channel in delta.seed.record.get("transcripts", ()):
        shown["seed"] = _messages(history, delta.seed, channel)
    elif delta.seed:
        shown["seed"] = unseeded(history.values.get(delta.seed.state.values[channel]))
    shown["writes"] = [history.values.get(write.value) for write in delta.writes]
    return shown


def _messages(history: History, checkpoint: Checkpoint, channel: str) -> list[Json]:
    return [entry["value"] for entry in transcript_in(history, checkpoint, channel)]


class SnapshotFile:
    """A thread's `state.json`. It never replaces what a person wrote there unseen. It is not safe for threads."""

    def __init__(self, log: ThreadLog) -> None:
        self.log = log
        self._storage = log.store.storage
        self._index = log.store.shared(ThreadIndex)
        self.name = f"{thread_folder(log.thread_id)}/{SNAPSHOT}"
        self.where = self._storage.describe(self.name)
        self.stamp: Stamp | None = None
        """That of the file when we last read or wrote it, or `None` if there was no file."""
        self.is_asking = False
        """Whether the file then showed a question."""
        # In a database it would cost a query more.
        is_file = isinstance(self._storage, FileStorage)
        self._receipt = local(f"{thread_folder(log.thread_id)}/snapshot.cache") if is_file else None
        """A cache with the stamp that a large file had when it was written. It spares other processes parsing that."""
        self._texts = log.store.shared(KeptTexts)
        self._unedited_digest: str | None = None
        self._edited: Record | None = None
        self._made_from: object = None
        """How far the log went when the file was last brought up to date, and the stamp that it had then."""

    @property
    def discard(self) -> str:
        """The command that drops an edit."""
        return self.log.store.command("repair", self.log.thread_id, "--discard-edit")

    @property
    def way_out(self) -> str:
        """The fix for an edit that is refused."""
        return f"Mend the file, or drop the edit with: {self.discard}"

    def current(self, history: History) -> Record | None:
        """What the file should show, or `None` if the thread has no checkpoint."""
        head = history.latest()
        return render(history, head, self.log.attachments, self._texts.get(self.log.thread_id)) if head else None

    def edited(self, *, recheck: bool = False) -> Record | None:
        """The file's content if a person changed it. A file that cannot be understood is an error.

        With `recheck` it is read whatever its stamp says.
        """
        if self.stamp and not recheck and self.is_untouched():
            return None
        stamp = self._storage.stamp(self.name)
        if recheck or stamp != self.stamp:
            self.stamp = _UNMATCHED_STAMP  # If parsing fails, the file is read again next time, and not replaced.
            self._unedited_digest = self._edited = None
            self.is_asking = False
            if recheck or not (stamp and self._take_receipt(stamp)):
                self._read()
            self.stamp = stamp
        return self._edited

    def is_untouched(self) -> bool:
        """Whether the file is as we last saw it, and had no edit then. This is quicker than `edited`."""
        was_unedited = self._unedited_digest is not None or self.stamp is None
        return was_unedited and self._storage.has_stamp(self.name, self.stamp)

    @property
    def is_edited(self) -> bool:
        """Whether the file was edited, as `edited` last saw it."""
        return self._edited is not None

    def shows(self, document: Record) -> bool:
        """Whether the file has this very snapshot, as `edited` last saw it."""
        return bool(self._unedited_digest == document["digest"])

    def bring_up_to_date(self) -> bool:
        """Make the file show the latest checkpoint. False if a person has saved it since `edited` last saw it."""
        lines = self.log.history.lines
        source = self.log.restarts, lines[-1].number if lines else 0
        if self._made_from == (source, self.stamp):
            return True
        document = self.log.ask(self.current)
        if document and not self.replace(document):
            return False
        self._made_from = source, self.stamp
        # The key of a thread with artifacts needs their stamps, which only a listing has.
        if document and not self.log.history.artifacts:
            folder = self.log.attachments.folder
            where = (document[key] for key in ("status", "next", "step", "checkpoint"))
            summary = None if document["status"] == "pending" else summary_if_quick(self.log, self.log.history)
            standing = Standing._make((*where, updated_at(self.log.history), summary))
            self._index.note(folder, index_key(folder, self.log.stamp, self.stamp), standing)
        return True

    def replace(self, document: Record) -> bool:
        """Replace the file as `edited` last saw it. False if a person has saved it since."""
        if self.shows(document):
            return True
        _check(document, self.where)
        text = self._texts.get(self.log.thread_id)
        data = text.pretty(document) if text else pretty(document)
        self._texts.note_written(self.log.thread_id, len(data))
        stamp = self._storage.write(self.name, data, expect=self.stamp)
        if stamp is None:
            return False
        self.log.count_beside(len(data))
        self.stamp = stamp
        self.is_asking = "interrupts" in document
        self._unedited_digest = document["digest"]
        self._edited = None
        if self._receipt and len(data) >= _RECEIPT_FROM_BYTES:
            with suppress(StorageError):  # Only speed depends on it.
                write_cache(self._storage, self._receipt, [stamp, self._unedited_digest, self.is_asking])
        return True

    def _take_receipt(self, stamp: Stamp) -> bool:
        """Learn what the file shows from the process that wrote it. False unless it has kept its stamp since."""
        match read_cache(self._storage, self._receipt) if self._receipt else None:
            case [list(written), str(stated), bool(is_asking)] if tuple(written) == stamp and shows_changes(stamp):
                self._unedited_digest, self.is_asking = stated, is_asking
                return True
        return False

    def _read(self) -> None:
        data = self._storage.read(self.name)
        if data is None:
            return
        document = self._parse(data)
        self.is_asking = "interrupts" in document
        if digests(document) == stated_digests(document):
            self._unedited_digest = document["digest"]
        else:
            self._check_is_merged(data)
            self._edited = document

    def _parse(self, data: bytes) -> Record:
        try:
            document: Record | None = _parse_own_layout(data)
            if document is None:
                self.log.check_no_conflict(data, self.where)
                return parse_snapshot(data, self.where)
            _check(document, self.where)
        except SchemaError as error:
            raise reworded(error, fix=self.way_out) from None
        return _respelled(document)

    def _check_is_merged(self, data: bytes) -> None:
        """Where both sides of a merge changed the file, git leaves ours in place, with no markers."""
        if Git(self._storage).read(self.name, [":2"]) == [data]:
            cause = "git has a conflict in this file. It was edited on one branch, and changed on the other too."
            raise ConflictError(cause, where=self.where, fix=self.log.conflict(self.where).fix)


def _parse_own_layout(data: bytes) -> Json:
    """A file that is laid out as we write it, or else `None`.

    That layout proves that no key stands twice, which the quick parser would not notice.
    """
    try:
        document = loads(data)
        return document if pretty(document) == data else None
    except BAD_JSON:
        return None


def _check(document: Json, where: str) -> None:
    """Check a snapshot against its schema."""
    # The schema allows any value in these places, so the validator is spared copying a long chat.
    if type(document) is dict and type(document.get("values")) is dict:
        document = document | {"values": dict.fromkeys(document["values"])}
        if type(document.get("delta_channels")) is dict:
            document["delta_channels"] = {name: _emptied(delta) for name, delta in document["delta_channels"].items()}
    builtin_schema("snapshot").check(document, where)


def _emptied(delta: Json) -> Json:
    """A delta channel's part of a snapshot, with nothing in its lists."""
    if type(delta) is not dict:
        return delta
    return {key: [] if type(part) is list else part for key, part in delta.items()}
