"""`state.json`: the view of a thread for people."""

from __future__ import annotations

from typing import NamedTuple

from .._backends import Stamp
from .._core.errors import SchemaError, reworded
from .._core.json import BAD_JSON, Json, Record, digest, dumps_sorted, loads, parse_edited, pretty, tag_of
from .._core.schema import builtin_schema
from .._store.attachments import Attachments
from .._store.layout import SCHEMAS, SNAPSHOT, thread_folder
from .._store.lines import CONFLICT_MARKERS
from .channels import is_state
from .history import Checkpoint, History
from .log import ThreadLog
from .records import fields_of
from .status import delta_histories, status_of, step_of, transcript_in, valueless_channels


class Channels(NamedTuple):
    """A checkpoint's state, sorted by what a person can do with it."""

    values: dict[str, Json]
    delta_channels: dict[str, Record]
    transcripts: dict[str, list[Json]]
    opaque: list[str]
    private: list[str]


def channels_of(history: History, checkpoint: Checkpoint) -> Channels:
    found = Channels({}, {}, {}, [], [])
    get, transcripts = history.values.get, checkpoint.record.get("transcripts", ())

    def messages(ancestor: Checkpoint, channel: str) -> list[Json]:
        return [entry["value"] for entry in transcript_in(history, ancestor, channel)]

    for channel, value in checkpoint.state.values.items():
        if not is_state(channel):
            continue
        if value.private:
            found.private.append(channel)
        elif tag_of(json := get(value)) == "opaque":
            found.opaque.append(channel)
        elif channel in transcripts:
            found.transcripts[channel] = messages(checkpoint, channel)
        elif tag_of(json) == "delta_snapshot":
            found.delta_channels[channel] = {"seed": json.get("value"), "writes": []}
        else:
            found.values[channel] = json
    deltas = [channel for channel in valueless_channels(checkpoint) if channel in history.delta_channels]
    for channel, (seed, writes) in delta_histories(history, checkpoint, deltas).items():
        parts = ([seed.state.values[channel]] if seed else []) + [write.value for write in writes]
        if any(value.private for value in parts):
            found.private.append(channel)
        elif any(tag_of(get(value)) == "opaque" for value in parts):
            found.opaque.append(channel)
        else:
            shown = found.delta_channels[channel] = {}
            if seed and channel in seed.record.get("transcripts", ()):
                shown["seed"] = messages(seed, channel)
            elif seed:
                shown["seed"] = json.get("value") if tag_of(json := get(parts[0])) == "delta_snapshot" else json
            shown["writes"] = [get(write.value) for write in writes]
    return found


def render(history: History, checkpoint: Checkpoint, attachments: Attachments) -> Record:
    status, channels = status_of(history, checkpoint), channels_of(history, checkpoint)
    document: Record = {
        "$schema": f"../../{SCHEMAS}/snapshot.schema.json",
        "thread_id": history.thread_id,
        "status": status.status,
        "step": step_of(history, checkpoint),
        "saved_at": checkpoint.record["at"],
        "next": status.next,
        "interrupts": status.interrupts,
        "error": status.error,
        **channels._asdict(),
        "state_version": fields_of(checkpoint.state.record).get("state_version"),
        "checkpoint": checkpoint.id,
    }
    document = {key: value for key, value in document.items() if value or key in _ALWAYS}
    document = attachments.shrink(document, history.artifacts)
    return {**document, "digest": "-".join(digests(document))}


_ALWAYS = ("thread_id", "step", "saved_at", "next", "values", "checkpoint")


def digests(document: Record) -> tuple[str, str]:
    """Of the values, and of the rest. Layout and the order of keys do not count."""
    rest = {key: value for key, value in document.items() if key not in ("values", "digest")}
    return digest(dumps_sorted(document["values"])), digest(dumps_sorted(rest))


def _check(document: Json, where: str) -> None:
    """The schema allows a channel any value, so the validator is spared copying a long chat."""
    if type(document) is dict and type(values := document.get("values")) is dict:
        document = document | {"values": dict.fromkeys(values)}
    builtin_schema("snapshot").check(document, where)


class SnapshotFile:
    """Watches the file, and never replaces what a person wrote there. Not safe for threads."""

    def __init__(self, log: ThreadLog) -> None:
        self.log = log
        self._storage = log.store.storage
        self.name = f"{thread_folder(log.thread_id)}/{SNAPSHOT}"
        self.where = self._storage.describe(self.name)
        self.stamp: Stamp | None = None
        self._digest: str | None = None
        self._edited: Record | None = None

    @property
    def discard(self) -> str:
        return self.log.store.command("repair", self.log.thread_id, "--discard-edit")

    @property
    def way_out(self) -> str:
        return f"Mend the file, or drop the edit with: {self.discard}"

    def current(self, history: History) -> Record | None:
        """What the file should show, or `None` if the thread has no checkpoint."""
        head = history.latest()
        return render(history, head, self.log.attachments) if head else None

    def edited(self) -> Record | None:
        """The file's content if a person changed it. A file that cannot be understood is an error."""
        stamp = self._storage.stamp(self.name)
        if stamp != self.stamp:
            data = self._storage.read(self.name)
            self._digest = self._edited = None
            self.stamp = ()
            if data is not None:
                document = self._parse(data)
                if "-".join(digests(document)) == document["digest"]:
                    self._digest = document["digest"]
                else:
                    self._edited = document
            self.stamp = stamp
        return self._edited

    @property
    def is_edited(self) -> bool:
        """As `edited` last saw it."""
        return self._edited is not None

    def shows(self, document: Record) -> bool:
        return bool(self._digest == document["digest"])

    def replace(self, document: Record) -> bool:
        """Replace the file as `edited` last saw it. False if a person has saved it since."""
        if self.shows(document):
            return True
        _check(document, self.where)
        if (stamp := self._storage.write(self.name, pretty(document), expect=self.stamp)) is None:
            return False
        self.stamp, self._digest, self._edited = stamp, document["digest"], None
        return True

    def _parse(self, data: bytes) -> Record:
        try:
            document: Record = loads(data)
            # Our own layout proves that no key stands twice, which the quick parser would not notice.
            is_ours = pretty(document) == data
        except BAD_JSON:
            is_ours = False
        try:
            if not is_ours:
                for number, line in enumerate(data.split(b"\n"), 1):
                    if line.startswith(CONFLICT_MARKERS[0]):
                        raise self.log.conflict(f"{self.where}, line {number}")
                document = parse_edited(data, self.where)
            _check(document, self.where)
        except SchemaError as error:
            raise reworded(error, fix=f"{error.fix}\n{self.way_out}".lstrip()) from None
        return document
