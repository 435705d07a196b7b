"""Reading checkpoints. JSON is gathered under the thread's mutex, and decoded outside it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, cast

from langgraph.checkpoint.base import Checkpoint as GraphCheckpoint
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple, DeltaChannelHistory

from .._codec.langchain import channel_types
from .._core.errors import MissingError, SchemaError
from .._core.json import Json, Record
from .._threads.history import Checkpoint, History, values_of
from .._threads.lines import NewWrite
from . import transcripts
from .compat import is_under_server, text_version
from .handle import Vetting
from .metadata import as_dict, decode_metadata, matches
from .runs import open_namespace, run_of


class _View(NamedTuple):
    ns: str
    record: Record
    values: dict[str, Json]
    graph: Record
    metadata: Json
    writes: list[tuple[str, str, Json]]
    edit: str | None
    """The digest of the hand edit that the values include."""


class Reading(Vetting):
    def get(self, loop: asyncio.AbstractEventLoop | None = None) -> CheckpointTuple | None:
        self.settings.direct.refused.clear()
        view = self.thread.read(lambda history: self._view(history, self._target(history)))
        self._note_run(view, loop)
        return self._decode(view) if view else None

    def fetch(self, ns: str, checkpoint_id: str) -> CheckpointTuple | None:
        view = self.thread.read(lambda history: self._view(history, history.find(ns, checkpoint_id)))
        return self._decode(view) if view else None

    def listed(
        self, wanted: Mapping[str, Any] | None, before: str | None, limit: int | None, loop: Any = None
    ) -> Iterator[CheckpointTuple]:
        # Under time travel, a subgraph finds its checkpoint with list() instead of get_tuple().
        level = open_namespace(self.configurable, self.place, loop) if self.ns else None
        for ns, checkpoint_id in self.keys(wanted, before, limit):
            if found := self.fetch(ns, checkpoint_id):
                if level:
                    level.saved(checkpoint_id)
                    level.wrote((task, channel) for task, channel, _ in found.pending_writes or ())
                yield found

    def keys(
        self, wanted: Mapping[str, Any] | None, before: str | None, limit: int | None
    ) -> Iterator[tuple[str, str]]:
        """Namespace and id of the matching checkpoints, newest first. The first few need only the log's end."""
        ns = self.configurable.get("checkpoint_ns")

        def first(history: History, count: int | None) -> list[tuple[str, str]]:
            keys: list[tuple[str, str]] = []
            for checkpoint in history.newest_first(ns, before):
                if self.checkpoint_id not in (None, checkpoint.id):
                    continue
                if not wanted or matches(decode_metadata(self.codec, history.metadata(checkpoint), self.where), wanted):
                    keys.append((checkpoint.ns, checkpoint.id))
                    if len(keys) == count or (self.checkpoint_id and ns is not None):
                        break
            return keys

        if limit is not None and limit <= 0:
            return iter(())
        return iter(self.thread.read(lambda history: first(history, limit)))

    def delta_history(self, channels: Sequence[str]) -> dict[str, DeltaChannelHistory]:
        def gather(history: History) -> tuple[dict[str, list[tuple[str, Json]]], dict[str, tuple[Json, Record | None]]]:
            writes: dict[str, list[tuple[str, Json]]] = {channel: [] for channel in channels}
            seeds: dict[str, tuple[Json, Record | None]] = {}
            target = self._target(history) if channels else None
            for ancestor in history.ancestors(target) if target else ():
                wanted = writes.keys() - seeds.keys()
                for task, channel, json in reversed(self._writes(history, ancestor, wanted)):
                    writes[channel].append((task, json))
                state, pointers = ancestor.state, ancestor.record.get("transcripts", {})
                if self.upgrade_from(state.state_version):
                    values = self.current(history, ancestor, values_of(history, state), state.graph)[0]
                else:
                    values = {
                        channel: history.values.get(state.values[channel]) for channel in wanted & state.values.keys()
                    }
                seeds |= {channel: (values[channel], pointers.get(channel)) for channel in wanted & values.keys()}
                if len(seeds) == len(writes):
                    break
            return writes, seeds

        writes, seeds = self.thread.read(gather)
        result: dict[str, DeltaChannelHistory] = {}
        for channel, newest_first in writes.items():
            result[channel] = {
                "writes": [(t, channel, self.decode(channel, json)) for t, json in reversed(newest_first)]
            }
            if channel in seeds:
                result[channel]["seed"] = self._value(channel, *seeds[channel])
        return result

    def transcript(self, ref: Any) -> Any:
        def gather(history: History) -> tuple[list[Json], int]:
            entries = transcripts.entries_of(history, self.ns, ref.transcript_id, ref.head, self._target(history))
            return entries, transcripts.last_entry(history, self.ns, ref.transcript_id)

        stored, last = self.thread.read(gather)
        types = channel_types()
        entries = [
            types.TranscriptEntry(seq, entry["id"], self.decode("transcript", entry["value"]))
            for seq, entry in enumerate(stored, 1)
        ]
        return types.Transcript(ref.transcript_id, entries, last > ref.head)

    def _target(self, history: History) -> Checkpoint | None:
        return history.find(self.ns, self.checkpoint_id) if self.checkpoint_id else history.latest(self.ns)

    def _note_run(self, view: _View | None, loop: asyncio.AbstractEventLoop | None) -> None:
        if (level := open_namespace(self.configurable, self.place, loop)) is None:
            return
        level.seen_edit = view.edit if view else None
        if run := run_of(self.configurable):
            run.seen_edit[self.place] = level.seen_edit
            run.threads.add(self.thread)
        if view and run:
            if not self.ns:
                self.thread.resumed()
            # Guarded calls will count on this checkpoint.
            self.settings.store.storage.sync_log(self.thread.log.name)
            run.last_saved.setdefault(self.place, view.record["id"])
            level.saved(view.record["id"])
            level.wrote((task, channel) for task, channel, _ in view.writes)

    def _view(self, history: History, checkpoint: Checkpoint | None) -> _View | None:
        is_head = checkpoint is history.latest() and not (checkpoint.ns if checkpoint else self.ns)
        edit = self.thread.pending_edit(history, self.vet) if is_head else None
        if checkpoint is None:
            return None
        state = checkpoint.state
        values, graph = (edit.values, edit.graph) if edit else (values_of(history, state), state.graph)
        values, graph = self.current(history, checkpoint, values, graph)
        digest = edit.digest if edit else state.record.get("digest")
        writes = self._writes(history, checkpoint, None)
        return _View(checkpoint.ns, checkpoint.record, values, graph, history.metadata(checkpoint), writes, digest)

    def _writes(
        self, history: History, checkpoint: Checkpoint, channels: set[str] | None
    ) -> list[tuple[str, str, Json]]:
        found = []
        for (task, version), batch in groupby(checkpoint.sorted_writes(), lambda w: (w.task, w.state_version)):
            upgrade = self.upgrade_from(version)
            writes = [
                NewWrite(write.position, write.channel, history.values.get(write.value))
                for write in batch
                if upgrade or channels is None or write.channel in channels
            ]
            if upgrade:
                writes = sorted(upgrade.writes(writes), key=lambda write: write.position)
            found += [(task, w.channel, w.json) for w in writes if channels is None or w.channel in channels]
        return found

    def _value(self, channel: str, json: Json, pointer: Record | None) -> Any:
        return channel_types().TranscriptRef(pointer["id"], pointer["head"]) if pointer else self.decode(channel, json)

    def _decode(self, view: _View) -> CheckpointTuple:
        record, codec, where = view.record, self.codec, self.where
        pointers = record.get("transcripts", {})
        graph = as_dict(codec.decode(view.graph, where, ("graph",)), where, "graph")
        seen = as_dict(graph.get("versions_seen", {}), where, "versions_seen")
        for versions in (graph.get("channel_versions", {}), *seen.values()):
            as_dict(versions, where, "record of versions")
        if is_under_server():
            for versions in (graph.get("channel_versions", {}), *seen.values()):
                versions.update({channel: text_version(n) for channel, n in versions.items() if type(n) is int})
        try:
            values = {c: self._value(c, json, pointers.get(c)) for c, json in view.values.items()}
        except (MissingError, SchemaError):
            if view.edit:
                self.thread.read(lambda history: self.blame_logged_edit(history, record["id"]))
            raise
        checkpoint = {**graph, "id": record["id"], "ts": record["at"], "channel_values": values}
        return CheckpointTuple(
            self.config_of(view.ns, record["id"]),
            cast(GraphCheckpoint, checkpoint),
            cast(CheckpointMetadata, decode_metadata(codec, view.metadata, where)),
            self.config_of(view.ns, record["parent"]) if "parent" in record else None,
            [(task, channel, codec.decode(json, where, ("writes", channel))) for task, channel, json in view.writes],
        )
