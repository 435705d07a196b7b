"""Saving a checkpoint or a task's writes.

Each save is encoded first, on the caller's thread and with no I/O, since nodes may change the values while it waits.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._backends import ANY
from .._core.errors import ConflictError, EncodingError, SchemaError, UsageError
from .._core.json import Json, Path, Record, now
from .._core.process import user_name
from .._core.schema import SchemaFault
from .._threads.channels import BRANCH, CONTROL_WRITES, ERROR, INTERRUPT, JOIN, PULL_PATH, SENDS, START, is_state
from .._threads.history import History, Line
from .._threads.lines import LineBuilder, NewWrite, PendingLine, base_for, holds_key
from .._threads.status import outputs
from .._threads.thread import Save
from . import transcripts
from .handle import Settings, Vetting
from .metadata import encode_metadata
from .runs import progress_of, run_of


class _Save(Vetting):
    def __init__(self, settings: Settings, serde: SerializerProtocol, config: RunnableConfig) -> None:
        super().__init__(settings, serde, config)
        self.root = self.place._replace(ns="") if self.ns else self.place
        self.run = run_of(self.configurable)
        self.level = self.run.levels.get(self.place) if self.run else None
        self.refused = (self.run or settings.direct).refused
        self._private = settings.private
        self._seen: object = ANY
        if self.run and self.root in self.run.seen_edit:
            self._seen = self.run.seen_edit[self.root]
        elif self.run and (root := progress_of(self.root)):
            self._seen = root.seen_edit

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        """After a failed save no later checkpoint comes, so guarded tools must stop waiting for one."""
        if error and self.level:
            self.level.failed(error)
        if isinstance(error, UnicodeEncodeError):
            raise UsageError(f"{self.where}: a name or an id holds half a surrogate pair: {error}") from None

    def append(
        self, compose: Callable[[History, LineBuilder], PendingLine | None], *, wait_for_batch: bool = False
    ) -> None:
        def checked(history: History) -> PendingLine | None:
            self._check_not_deleted(history)
            base = base_for(history, self.ns, self.checkpoint_id)
            return compose(history, LineBuilder(history, base, self._private))

        self.thread.save(Save(checked, self._seen, self.vet), wait_for_batch=wait_for_batch)

    def encoded(self, channel: str, value: Any, path: Path) -> Json:
        """What a serializer has made cannot be searched for a private channel's name, so that is done first."""
        names = self.settings.private
        if names and self.codec.serde and is_state(channel) and channel not in self._private:
            try:
                is_private = holds_key(self.codec.encode_clear(value, self.where, path), names)
            except EncodingError:
                is_private = True
            if is_private:
                self._private |= {channel}
        return self.codec.encode(value, self.where, path)

    def unseen_edits(self, history: History) -> list[Line]:
        """The edits of the checkpoint that this save follows, which were logged since its run read that."""
        if self._seen is ANY or self.ns or not self.checkpoint_id:
            return []
        checkpoint = history.find("", self.checkpoint_id)
        if not checkpoint or checkpoint.state.record["kind"] != "edit":
            return []
        edits = (line for line in reversed(checkpoint.lines) if line.record["kind"] == "edit")
        return list(takewhile(lambda line: line.record["digest"] != self._seen, edits))

    def fields(self, **fields: Json) -> Record:
        version = self.settings.migrations.version
        optional = ("ns", "parent", "path")
        kept = {name: value for name, value in fields.items() if value or name not in optional}
        return kept | ({"state_version": version} if version != 1 else {})

    def _check_not_deleted(self, history: History) -> None:
        last = self.run.last_saved.get(self.root) if self.run else None
        for ns, checkpoint_id in ((self.ns, self.checkpoint_id), ("", last)):
            if checkpoint_id and self.thread.was_deleted(checkpoint_id) and not history.find(ns, checkpoint_id):
                raise ConflictError(
                    f"The thread {self.thread.id!r} was deleted while this run was going, so its save was refused "
                    "and the thread stays deleted. To use the id again, start a new run."
                )


class CheckpointSave(_Save):
    def encode(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, new: ChannelVersions
    ) -> None:
        codec, where = self.codec, self.where
        self._values: dict[str, Json] = {}
        self._additions: dict[str, transcripts.Addition] = {}
        self._versioned = set(new)
        checks = self.settings.state_schema and not self.ns and metadata.get("source") not in ("input", None)
        self._to_check: dict[str, Json] | None = {} if checks else None
        with self:
            for channel, value in list(checkpoint["channel_values"].items()):
                path = ("values", channel)
                if added := transcripts.addition_of(value, codec, where, path):
                    self._additions[channel] = added
                    continue
                self._values[channel] = json = self.encoded(channel, value, path)
                if self._to_check is not None and is_state(channel):
                    self._to_check[channel] = codec.encode_clear(value, where, path) if codec.serde else json
            rest = {key: value for key, value in checkpoint.items() if key not in ("id", "ts", "channel_values")}
            self._graph = codec.encode_clear(rest, where, ("graph",))
            self._head = self.fields(
                kind="checkpoint",
                id=checkpoint["id"],
                ns=self.ns,
                parent=self.checkpoint_id,
                at=checkpoint["ts"],
                metadata=encode_metadata(codec, config, metadata, where),
                **triggers(checkpoint),
            )
            self._done = metadata.get("source") == "loop" and not self._head.keys() & {"next", "sends"}

    def commit(self) -> RunnableConfig:
        checkpoint_id = self._head["id"]
        with self:
            if self._to_check is not None and (
                faults := self.schema_faults(self._to_check, self._graph, done=self._done)
            ):
                raise self._refuse(faults)
            self.append(self._compose)
            if self.run and self.place in self.run.overtaken:
                raise ConflictError(
                    f"The thread {self.thread.id!r} was edited while this run was going, and the run did not see the "
                    "edit. The edited checkpoint stays the latest, and the run's work so far is kept as a fork, at "
                    f"checkpoint {checkpoint_id}. Resuming goes on from the edit, and does again any later step of "
                    "this run, but for guarded calls. To go on without the edit, resume with that checkpoint_id."
                )
        if self.run and self.level:
            self.run.last_saved[self.place] = checkpoint_id
            self.level.saved(checkpoint_id)
        return self.config_of(self.ns, checkpoint_id)

    def _compose(self, history: History, line_builder: LineBuilder) -> PendingLine:
        head, values, schema = self._head, self._values, self.settings.state_schema
        history.find(self.ns, head["id"])  # An id put twice keeps its place, so that place must be known.
        if self._additions:
            lists, pointers = transcripts.stage(
                history, self.ns, head["id"], self.checkpoint_id, self._additions, self._versioned
            )
            head, values = head | {"transcripts": pointers}, values | lists
        if schema and schema.kept and not self.ns:
            head = head | {"schema": self.settings.store.keep_schema(schema.kept)}
        pending = line_builder.state(head, values, self._graph)
        is_late = self.run and (self.place in self.run.overtaken or self.unseen_edits(history))
        if not (is_late and self.run and (latest := history.latest())):
            return pending
        # Nothing stops a run that saves in the background or at its exit, so its work is kept, but behind the edit.
        self.run.overtaken.add(self.place)
        self.thread.log.stage(pending)
        merge = {"kind": "merge", "at": now(), "by": user_name(), "kept": "edit", "latest": [{"id": latest.id}]}
        return PendingLine(merge, {}, {})

    def _refuse(self, faults: list[SchemaFault]) -> SchemaError:
        """Drop the writes that led here. Else each resume would replay them, even once the node is mended."""
        cause, parent_id = faults[0].describe(("values",)), self.checkpoint_id
        is_general = any(not f.path or (f.keyword == "required" and len(f.path) == 1) for f in faults)
        channels = None if is_general else frozenset(str(fault.path[0]) for fault in faults)

        def void(history: History, _: LineBuilder) -> PendingLine | None:
            if not parent_id or not (parent := history.find("", parent_id)):
                return None
            self.refused[self.place, parent_id] = channels
            tasks = sorted({write.task for write in outputs(parent) if _is_refused([write.channel], channels)})
            # The cause quotes a value, which a private channel must not put in git.
            is_private = self.settings.private or history.private_channels
            error = self.codec.encode("state_schema refused a value" if is_private else cause, self.where, ("error",))
            return PendingLine(
                {"kind": "void", "checkpoint": parent_id, "at": now(), "tasks": tasks, "error": error}, {}, {}
            )

        self.append(void)
        again = " No one task is at fault, so every task of the last step will run again." if is_general else ""
        return SchemaError(
            f"Thread {self.thread.id!r}: {cause}.\nThe last good checkpoint is kept. Mend the node that wrote this, "
            f"then resume with graph.invoke(None, config); if it was the input, send that again.{again}",
            ("values", *faults[0].path),
        )


class WritesSave(_Save):
    def encode(self, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str) -> None:
        with self:
            if not self.checkpoint_id:
                raise UsageError("put_writes needs a config that names a checkpoint_id.")
            self._writes = [
                NewWrite(WRITES_IDX_MAP.get(channel, i), channel, self.encoded(channel, value, ("writes", channel)))
                for i, (channel, value) in enumerate(list(writes))
            ]
            self._head = self.fields(
                kind="writes", checkpoint=self.checkpoint_id, ns=self.ns, task=str(task_id), path=task_path, at=now()
            )

    def commit(self) -> None:
        if self._writes:
            with self:
                self.append(self._compose, wait_for_batch=self._ends_its_step())
            if self.level:
                self.level.wrote((self._head["task"], write.channel) for write in self._writes)

    def _ends_its_step(self) -> bool:
        """Whether the next checkpoint is about to follow. Only speed depends on it, so it looks without a lock."""
        history = self.thread.log.history
        latest = history.namespaces.get(self.ns) if self.level else None
        if not latest or latest[-1].id != self.checkpoint_id or "sends" in (record := latest[-1].record):
            return False
        # LangGraph holds a checkpoint back until the writes to a delta channel are saved.
        return [self._head.get("path")] == [PULL_PATH + node for node in record.get("next", ())] and not any(
            write.channel in (ERROR, INTERRUPT) or write.channel in history.delta_channels for write in self._writes
        )

    def _compose(self, history: History, line_builder: LineBuilder) -> PendingLine | None:
        checkpoint_id, task = self._head["checkpoint"], self._head["task"]
        stored = history.writes_at(self.ns, checkpoint_id)
        writes = [write for write in self._writes if write.position < 0 or (task, write.position) not in stored]
        key = (self.place, checkpoint_id)
        if key in self.refused and _is_refused([write.channel for write in writes], self.refused[key]):
            writes = [write for write in writes if write.channel in CONTROL_WRITES]
        if edits := self.unseen_edits(history):
            # A Send may hold a copy of the old value.
            edited = {SENDS}.union(*(part for line in edits for part in line.record.get("values", {}).values()))
            if buried := edited.intersection(write.channel for write in writes):
                what = "a Send" if buried == {SENDS} else f"a write to {min(buried - {SENDS})!r}"
                raise ConflictError(
                    f"The thread {self.thread.id!r} was edited while this run was going. A task finished with {what}, "
                    "which could undo the edit, so its result was not applied. Resuming goes on from the edit, and "
                    "runs that task again, but for guarded calls."
                )
        return line_builder.writes(self._head, writes) if writes else None


def _is_refused(written: Collection[str], refused: frozenset[str] | None) -> bool:
    return refused is None or not refused.isdisjoint(written)


def triggers(checkpoint: Mapping[str, Any]) -> Record:
    """The `next` and `sends` fields of its line."""
    values, versions = checkpoint["channel_values"], checkpoint.get("channel_versions", {})
    seen = checkpoint.get("versions_seen", {})
    nodes: list[str] = []
    for channel, value in values.items():
        if channel == START:
            # In the functional API the entrypoint reads this channel, under a name that we do not know.
            readers = [read for name, read in seen.items() if name != INTERRUPT]
            node, is_ready = START, True
        elif channel.startswith(BRANCH):
            node = channel.removeprefix(BRANCH)
            readers, is_ready = [seen.get(node, {})], not _is_deferred(value) or value[1]
        elif channel.startswith(JOIN):
            sources, _, node = channel.removeprefix(JOIN).rpartition(":")
            arrived, is_due = value if _is_deferred(value) else (value, True)
            readers, is_ready = [seen.get(node, {})], is_due and _has_all(arrived, sources)
        else:
            continue
        if is_ready and all(channel not in read or read[channel] != versions.get(channel) for read in readers):
            nodes.append(node)
    sends = values.get(SENDS)
    fields = {
        "next": list(dict.fromkeys(nodes)),
        "sends": [str(getattr(send, "node", "?")) for send in sends] if isinstance(sends, list) else [],
    }
    return {name: found for name, found in fields.items() if found}


def _is_deferred(value: Any) -> bool:
    """A deferred node's channel holds its value and whether the rest of the graph has finished."""
    return isinstance(value, tuple | list) and len(value) == 2 and type(value[1]) is bool


def _has_all(arrived: Any, sources: str) -> bool:
    # Node names may hold a "+" themselves.
    return isinstance(arrived, set | list) and set("+".join(map(str, arrived)).split("+")) == set(sources.split("+"))
