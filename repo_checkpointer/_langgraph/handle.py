"""What a saver was given. Its shallow copies share one of these."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._codec import Classes, Codec, EncodeCache
from .._core.errors import MissingError, SchemaError, UsageError
from .._core.json import ABSENT, Json, Record, tag_of
from .._core.migrations import Migrations
from .._core.schema import SchemaFault
from .._store.attachments import Attachments
from .._store.store import Store
from .._threads.amend import options_for
from .._threads.channels import is_state
from .._threads.edits import Edit
from .._threads.history import Checkpoint, History, value_on
from .._threads.status import has_triggers
from .._threads.thread import Thread
from .._threads.upgrade import Upgrade
from .compat import allowlist, is_stock_serde
from .runs import Namespace, Run
from .state_schema import StateSchema


@dataclass(frozen=True)
class Settings:
    store: Store
    types: tuple[type, ...]
    state_schema: StateSchema | None
    private: frozenset[str]
    migrations: Migrations
    standins: bool = False
    """Decode a user's classes to stand-ins, for copying threads without the program."""
    direct: Run = field(default_factory=Run)
    """Stands for callers that are no graph's run."""
    _codecs: WeakKeyDictionary[Thread, tuple[SerializerProtocol, Codec]] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def codec(self, serde: SerializerProtocol, attachments: Attachments, cache: EncodeCache | None = None) -> Codec:
        stock = is_stock_serde(serde)
        classes = Classes(self.types, allowlist(serde) if stock else None, standins=self.standins)
        return Codec(attachments.vault, self.store.scanner, classes, cache, None if stock else serde)

    def codec_of(self, thread: Thread, serde: SerializerProtocol) -> Codec:
        """Kept from one save to the next. A saver's copies have other serializers, and a caller may assign one."""
        known = self._codecs.get(thread)
        if known is None or known[0] is not serde:
            known = self._codecs[thread] = (serde, self.codec(serde, thread.log.attachments, thread.cache))
        return known[1]

    def place(self, configurable: Mapping[str, Any]) -> Namespace:
        if (thread_id := configurable.get("thread_id")) is None:
            raise UsageError('The config names no thread. Pass config={"configurable": {"thread_id": "..."}}.')
        return Namespace(self.store.storage.location, str(thread_id), configurable.get("checkpoint_ns") or "")


class ThreadHandle:
    """Making one does no I/O."""

    def __init__(self, settings: Settings, serde: SerializerProtocol, config: RunnableConfig) -> None:
        self.settings = settings
        self.configurable = config.get("configurable") or {}
        self.place = settings.place(self.configurable)
        self.ns = self.place.ns
        self.checkpoint_id: str | None = self.configurable.get("checkpoint_id") or None
        self.thread = settings.store.thread(self.place.thread_id)
        self.codec = settings.codec_of(self.thread, serde)
        self.where = self.thread.log.attachments.where
        self._upgrades: dict[int, Upgrade] = {}

    def config_of(self, ns: str, checkpoint_id: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread.id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}

    def upgrade_from(self, version: int) -> Upgrade | None:
        migrations = self.settings.migrations
        if version == migrations.version:
            return None
        if version not in self._upgrades:
            decode_opaque = partial(self.codec.decode_opaque, where=self.where)
            self._upgrades[version] = Upgrade(migrations, version, migrations.version, self.where, decode_opaque)
        return self._upgrades[version]

    def current(
        self, history: History, checkpoint: Checkpoint, values: dict[str, Json], graph: Record
    ) -> tuple[dict[str, Json], Record]:
        """A checkpoint's values and bookkeeping in this program's version."""
        upgrade = self.upgrade_from(checkpoint.state.state_version)
        return upgrade.state(history, checkpoint, values, graph) if upgrade else (values, graph)

    def schema_faults(self, values: dict[str, Json], graph: Record, *, done: bool) -> list[SchemaFault]:
        if (schema := self.settings.state_schema) is None:
            return []
        seen = {c: json for c, json in values.items() if is_state(c) and tag_of(json) != "delta_snapshot"}
        unseen = graph.get("channel_versions", {}).keys() - seen.keys()
        return schema.faults(seen, self.decode, done=done, unseen=unseen)

    def decode(self, channel: str, json: Json) -> Any:
        return self.codec.decode(json, self.where, ("values", channel))


class Vetting(ThreadHandle):
    def vet(self, edit: Edit) -> None:
        snapshot, checkpoint = self.thread.snapshot, edit.checkpoint
        values, graph = self.current(self.thread.log.history, checkpoint, edit.values, edit.graph)
        values = {c: json for c, json in values.items() if c not in checkpoint.record.get("transcripts", ())}
        for channel in values.keys() & edit.channels:
            try:
                self.codec.decode(values[channel], snapshot.where, ("values", channel))
            except SchemaError as error:
                raise SchemaError(f"{error}\n{snapshot.way_out}", error.path) from None
            except MissingError as error:
                if not self._decodes(channel, value_on(self.thread.log.history, checkpoint.state, channel)):
                    raise
                raise SchemaError(f"{_cause(error)}\n{snapshot.way_out}", ("values", channel)) from None
        if self.settings.state_schema:
            clear = {channel: self.codec.decode_opaque(json, self.where) for channel, json in values.items()}
            for fault in self.schema_faults(clear, graph, done=not has_triggers(checkpoint)):
                raise SchemaError(
                    f"{snapshot.where}: {fault.describe(('values',))}.\n{snapshot.way_out}", ("values", *fault.path)
                )

    def blame_logged_edit(self, history: History, checkpoint_id: str) -> None:
        """For a checkpoint that cannot be decoded: raise if an edit broke it, which was logged without the classes."""
        head = history.latest()
        if not head or head.id != checkpoint_id or self.upgrade_from(head.state.state_version):
            return
        states = [line for line in reversed(head.lines) if line.record["kind"] in ("checkpoint", "edit")]
        for channel in head.state.values:
            broken = value_on(history, head.state, channel)
            try:
                self.decode(channel, broken)
            except (MissingError, SchemaError) as error:
                for edit, earlier in pairwise(states):
                    good = value_on(history, earlier, channel)
                    if edit.record["kind"] == "edit" and self._decodes(channel, good):
                        raise SchemaError(
                            f"{_cause(error)} That comes from the edit on line {edit.number}, by {edit.record['by']} "
                            f"at {edit.record['at']}.\n{self._way_back(channel, broken, good)}",
                            getattr(error, "path", ("values", channel)),
                        ) from None

    def _way_back(self, channel: str, broken: Json, good: Json) -> str:
        command, thread_id = self.thread.log.attachments.command, self.thread.id
        if options := options_for(channel, broken, good):
            return f"Undo it with: {command('edit', thread_id, *options)}"
        return f"See it with: {command('log', thread_id)}\nMend it with: {command('edit', thread_id)}"

    def _decodes(self, channel: str, json: Json) -> bool:
        try:
            self.decode(channel, None if json is ABSENT else json)
        except (MissingError, SchemaError):
            return False
        return True


def _cause(error: Exception) -> str:
    """A `MissingError` ends by asking for a change to the program, which is no way out of a bad edit."""
    cause = str(error).rpartition(". ")[0]
    return f"{cause}." if cause and isinstance(error, MissingError) else str(error)
