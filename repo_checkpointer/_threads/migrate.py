"""Rewriting a thread's log at another version of the user's state."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from .._core.errors import LeaseError, MissingError
from .._core.json import Json, Record, same, tag_of
from .._core.migrations import Migrations
from .._store.lease import lease_holder
from .channels import DELTA_COUNTERS, is_state
from .edits import recoded
from .history import Checkpoint, History, Line, values_of
from .lines import NewWrite, writes_of
from .records import fields_of
from .rewrite import LogBuilder, install, rewriting
from .snapshot import render
from .thread import Thread
from .upgrade import Renames, Upgrade, rekeyed

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

    from .._codec import Codec


def migrate_thread(
    thread: Thread,
    migrations: Migrations,
    target: int,
    *,
    dry_run: bool = False,
    serde: SerializerProtocol | None = None,
) -> int:
    """Rewrite every line at another version, atomically. Returns how many there were.

    `serde` is the program's own serializer, if it has one.
    """
    rewriter = _Rewriter(thread, migrations, target, serde)

    def survey(history: History) -> tuple[int, bool]:
        behind = sum(not rewriter.is_done(line) for line in history.lines)
        if behind:
            _check_not_leased(thread)
            thread.pending_edit(history)
            if dry_run:
                rewriter.run(history, None)
            return behind, False
        # A kill between the log and the snapshot leaves only the snapshot to do.
        head = None if dry_run or thread.snapshot.edited() else history.latest()
        return 0, bool(head and not thread.snapshot.shows(render(history, head, thread.log.attachments)))

    behind, is_stale = thread.read(survey, whole=True)
    if behind and not dry_run:
        with rewriting(thread) as history:
            _check_not_leased(thread)
            rewriter.run(history, builder := LogBuilder(thread))
            install(thread, builder.lines)
    elif is_stale:
        thread.flush(closing=False)
    return behind


def _check_not_leased(thread: Thread) -> None:
    if holder := lease_holder(thread.store.storage, thread.id):
        raise LeaseError(f"The thread {thread.id!r} is leased by {holder}. Migrate it once that is done.")


class _Rewriter:
    def __init__(self, thread: Thread, migrations: Migrations, target: int, serde: SerializerProtocol | None) -> None:
        self._thread, self._migrations, self._target, self._serde = thread, migrations, target, serde
        self._where = thread.log.where
        self._upgrades: dict[int, Upgrade] = {}

    def is_done(self, line: Line) -> bool:
        return line.record["kind"] not in ("checkpoint", "writes", "edit") or line.state_version == self._target

    def run(self, history: History, builder: LogBuilder | None) -> None:
        """Without a builder, it is a trial that writes nothing."""
        private = {
            line: self._upgrade(line).private_names(history, line) for line in history.lines if not self.is_done(line)
        }
        channels = {name for names in private.values() for name in names if is_state(name)}
        for line in history.lines:
            # The schema on record describes the old version.
            fields: Record = {"state_version": None if self._target == 1 else self._target, "schema": None}
            state = writes = None
            if self.is_done(line):
                fields = {}
            elif line.record["kind"] == "writes":
                writes = self._writes(history, line, builder)
            else:
                values, graph, renames = self._state(history, line)
                state, fields = (values, graph), fields | _renamed_counters(history, line, renames)
            if builder:
                builder.copy(
                    history, line, fields, state=state, writes=writes, private={*channels, *private.get(line, ())}
                )

    def _upgrade(self, line: Line) -> Upgrade:
        if (version := line.state_version) not in self._upgrades:
            self._upgrades[version] = Upgrade(self._migrations, version, self._target, self._where, self._decode_opaque)
        return self._upgrades[version]

    def _state(self, history: History, line: Line) -> tuple[dict[str, Json], Record, Renames]:
        record, old = fields_of(line.record), values_of(history, line)
        checkpoint = history.by_id[record.get("ns", ""), record.get("id") or record["checkpoint"]]
        # An edit may have amended the checkpoint since, and each line is upgraded as it stands.
        as_of_line = Checkpoint(checkpoint.ns, checkpoint.id, record=checkpoint.record, state=line)
        values, graph, renames = self._upgrade(line).state_and_renames(history, as_of_line, old, line.graph)
        # Once a delta channel's run is done, a checkpoint may have no value to tell by.
        opaque = any(tag_of(json) == "opaque" for json in old.values()) if old else self._serde is not None
        kept = checkpoint.record.get("transcripts", ())
        return (
            {c: j if c in kept else self._stored(c, j, old.values(), opaque) for c, j in values.items()},
            graph,
            renames,
        )

    def _writes(self, history: History, line: Line, builder: LogBuilder | None) -> list[NewWrite]:
        record, old = fields_of(line.record), writes_of(history, line)
        key = (record.get("ns", ""), record["checkpoint"])
        stored = [*history.writes_at(*key), *(builder.history.writes_at(*key) if builder else ())]
        writes = self._upgrade(line).writes(old, {position for task, position in stored if task == record["task"]})
        before = [write.json for write in old]
        opaque = any(tag_of(json) == "opaque" for json in before)
        return [write._replace(json=self._stored(write.channel, write.json, before, opaque)) for write in writes]

    def _stored(self, channel: str, json: Json, before: Collection[Json], opaque: bool) -> Json:
        """What a step made goes through the codec: that checks each tag, moves any secret, and encrypts again."""
        if not opaque and any(same(json, old) for old in before):
            return json
        where, path = f"{self._where}, after the migration steps", ("values", channel)
        if not opaque:
            return recoded(self._thread.log, json, where, path)
        return self._codec.encode(self._codec.decode(json, where, path), where, path)

    def _decode_opaque(self, json: Json) -> Json:
        if tag_of(json) != "opaque":
            return json
        if self._serde is None:
            raise MissingError(
                f"{self._where}: the values were stored by the program's own serializer. Nothing was changed. "
                "Give it to the migration file, as a variable named serde."
            )
        return self._codec.decode_opaque(json, self._where)

    @cached_property
    def _codec(self) -> Codec:
        """With the program's own serializer."""
        from .._codec import Classes, Codec

        return Codec(self._thread.log.attachments.vault, self._thread.store.scanner, Classes(), serde=self._serde)


def _renamed_counters(history: History, line: Line, renames: Renames) -> Record:
    """Metadata is how a delta channel is known, so it must follow a rename."""
    metadata = history.literal(line.record, "metadata") if "metadata" in line.record else None
    if type(metadata) is not dict or type(counters := metadata.get(DELTA_COUNTERS)) is not dict:
        return {}
    return {"metadata": metadata | {DELTA_COUNTERS: rekeyed(counters, renames)}}
