"""Rewriting a thread's log at another version of the user's state. `Upgrade` says what each line becomes."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec.structs import replace

from .._core.errors import MissingError
from .._core.json import Json, Record, same, tag_of
from .._core.migrations import Migrations
from .._core.process import cached_property
from .channels import DELTA_COUNTERS, is_state
from .edits import recoded
from .history import Checkpoint, History, Line, values_of
from .lines import NewWrite, writes_of
from .records import StateRecord, WritesRecord, checkpoint_key
from .rewrite import LogBuilder, install, rewriting
from .thread import Thread
from .upgrade import Renames, Upgrade, UpgradedState, rekeyed

if TYPE_CHECKING:
    from .._codec import Codec, Serializer

_WAIT = "Migrate it once that is done."


def migrate_thread(
    thread: Thread,
    migrations: Migrations,
    target: int,
    *,
    dry_run: bool = False,
    serde: Serializer | None = None,
) -> int:
    """Bring every line of a thread to the `target` version, atomically. Returns how many were at another.

    A `dry_run` runs the steps, and writes nothing. `serde` is the program's own serializer, if it has one.
    """
    migrator = _ThreadMigrator(thread, migrations, target, serde)

    def survey(history: History) -> tuple[int, bool]:
        """How many lines are to be migrated, and whether only the snapshot is."""
        count = sum(not migrator.is_done(line) for line in history.lines)
        if not count:
            return 0, not dry_run and _has_stale_snapshot(thread, history)
        thread.check_not_leased(_WAIT)
        thread.pending_edit(history)  # It raises for an edit that cannot be logged.
        if dry_run:
            migrator.run(history, None)
        return count, False

    count, has_stale_snapshot = thread.read(survey, whole=True)
    if count and not dry_run:
        with rewriting(thread) as history:
            thread.check_not_leased(_WAIT)
            builder = LogBuilder(thread)
            migrator.run(history, builder)
            install(thread, builder.lines)
    elif has_stale_snapshot:
        thread.flush(closing=False)
    return count


def _has_stale_snapshot(thread: Thread, history: History) -> bool:
    """Whether the snapshot is behind, as it is after a kill that came just after the new log was written."""
    if thread.snapshot.edited():
        return False
    current = thread.snapshot.current(history)
    return current is not None and not thread.snapshot.shows(current)


class _ThreadMigrator:
    """Upgrades the lines of one thread, each from its own version, and encodes what the steps made of them."""

    def __init__(self, thread: Thread, migrations: Migrations, target: int, serde: Serializer | None) -> None:
        self._thread = thread
        self._migrations = migrations
        self._target = target
        self._serde = serde
        self._where = thread.log.where
        self._upgrades: dict[int, Upgrade] = {}

    def is_done(self, line: Line) -> bool:
        """Whether a line has the target version, or holds no state."""
        return line.record["kind"] not in ("checkpoint", "writes", "edit") or line.state_version == self._target

    def run(self, history: History, builder: LogBuilder | None) -> None:
        """Add every line to the builder, at the target version. Without one, it is a trial that writes nothing."""
        private_on = {
            line: self._upgrade(line).private_names(history, line) for line in history.lines if not self.is_done(line)
        }
        private_channels = {name for names in private_on.values() for name in names if is_state(name)}
        for line in history.lines:
            record = line.record
            fields: Record = {}
            state = writes = None
            if not self.is_done(line):
                # The schema on record describes the old version.
                fields = {"state_version": None if self._target == 1 else self._target, "schema": None}
                if record["kind"] == "writes":
                    writes = self._writes(history, line, record, builder)
                elif record["kind"] == "checkpoint" or record["kind"] == "edit":
                    values, graph, renames = self._state(history, line, record)
                    state = (values, graph)
                    fields |= _renamed_counters(history, record, renames)
            if builder:
                private = private_channels.union(private_on.get(line, ()))
                builder.copy(history, line, fields, state=state, writes=writes, private=private)

    def _state(self, history: History, line: Line, record: StateRecord) -> UpgradedState:
        old = values_of(history, line)
        checkpoint = history.by_id[checkpoint_key(record)]
        # An edit may have amended the checkpoint since, and each line is upgraded as it stands.
        as_of_line = Checkpoint(checkpoint.ns, checkpoint.id, record=checkpoint.record, state=line)
        new = self._upgrade(line).state(history, as_of_line, old, line.graph)
        # Once a delta channel's run is done, a checkpoint may have no value to tell by.
        is_opaque = _any_opaque(old.values()) if old else self._serde is not None
        transcripts = checkpoint.record.get("transcripts", ())
        values = {
            channel: json if channel in transcripts else self._encoded(channel, json, old.values(), is_opaque)
            for channel, json in new.values.items()
        }
        return new._replace(values=values)

    def _writes(self, history: History, line: Line, record: WritesRecord, builder: LogBuilder | None) -> list[NewWrite]:
        old = writes_of(history, line)
        key = checkpoint_key(record)
        stored = list(history.writes_at(*key))
        if builder:
            stored += builder.history.writes_at(*key)
        taken = {position for task, position in stored if task == record["task"]}
        before = [write.json for write in old]
        is_opaque = _any_opaque(before)
        return [
            replace(write, json=self._encoded(write.channel, write.json, before, is_opaque))
            for write in self._upgrade(line).writes(old, taken)
        ]

    def _encoded(self, channel: str, json: Json, before: Collection[Json], is_opaque: bool) -> Json:
        """What a step made goes through the codec: that checks each tag, moves any secret, and encrypts again."""
        where = f"{self._where}, after the migration steps"
        path = ("values", channel)
        if is_opaque:
            return self._codec.encode(self._codec.decode(json, where, path), where, path)
        if any(same(json, old) for old in before):
            return json
        return recoded(self._thread.log, json, where, path, "Mend the step that made it.")

    def _upgrade(self, line: Line) -> Upgrade:
        version = line.state_version
        if version not in self._upgrades:
            self._upgrades[version] = Upgrade(self._migrations, version, self._target, self._where, self._decode_opaque)
        return self._upgrades[version]

    def _decode_opaque(self, json: Json) -> Json:
        if tag_of(json) != "opaque":
            return json
        if self._serde is None:
            raise MissingError(
                "the values were stored by the program's own serializer. Nothing was changed.",
                where=self._where,
                fix="Give it to the migration file, as a variable named serde.",
            )
        return self._codec.decode_opaque(json, self._where)

    @cached_property
    def _codec(self) -> Codec:
        """A codec with the program's own serializer."""
        from .._codec import Classes, Codec  # Late, since most commands decode nothing.

        return Codec(self._thread.log.attachments.vault, self._thread.store.scanner, Classes(), serde=self._serde)


def _any_opaque(values: Collection[Json]) -> bool:
    return any(tag_of(json) == "opaque" for json in values)


def _renamed_counters(history: History, record: StateRecord, renames: Renames) -> Record:
    """A line's new `metadata` field, if it needs one. A delta channel is known by that, so it must follow a rename."""
    metadata = history.literal(record, "metadata") if record["kind"] == "checkpoint" else None
    counters = metadata.get(DELTA_COUNTERS) if type(metadata) is dict else None
    if metadata is None or type(counters) is not dict:
        return {}
    return {"metadata": metadata | {DELTA_COUNTERS: rekeyed(counters, renames)}}
