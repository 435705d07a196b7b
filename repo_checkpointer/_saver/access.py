"""What reading and saving both need to know about one call of a saver's method."""

from __future__ import annotations

from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._history.fold import Checkpoint, History
from .._json import Json, Record, tag_of
from .._langgraph import is_state
from .._store.upgrade import Upgrade
from .._validation import Fault
from .settings import Settings


class Access:
    """Making one does no I/O."""

    def __init__(self, settings: Settings, serde: SerializerProtocol, config: RunnableConfig) -> None:
        self.settings = settings
        self.configurable = config.get("configurable") or {}
        self.place = settings.place(self.configurable)
        self.ns = self.place.ns
        self.checkpoint_id: str | None = self.configurable.get("checkpoint_id") or None
        self.thread = settings.store.thread(self.place.thread_id)
        self.codec = settings.codec_of(self.thread, serde)
        self.where = self.thread.log.shelf.where
        self._upgrades: dict[int, Upgrade] = {}

    def config_of(self, ns: str, checkpoint_id: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread.id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}

    def upgrade_from(self, version: int) -> Upgrade | None:
        migrations = self.settings.migrations
        if version == migrations.version:
            return None
        if version not in self._upgrades:
            unveil = partial(self.codec.unveil, where=self.where)
            self._upgrades[version] = Upgrade(migrations, version, migrations.version, self.where, unveil)
        return self._upgrades[version]

    def current(
        self, history: History, checkpoint: Checkpoint, values: dict[str, Json], graph: Record
    ) -> tuple[dict[str, Json], Record]:
        """A checkpoint's values and bookkeeping in this program's version."""
        upgrade = self.upgrade_from(checkpoint.state.state_version)
        return upgrade.state(history, checkpoint, values, graph) if upgrade else (values, graph)

    def schema_faults(self, values: dict[str, Json], graph: Record, *, done: bool) -> list[Fault]:
        if (schema := self.settings.state_schema) is None:
            return []
        seen = {c: json for c, json in values.items() if is_state(c) and tag_of(json) != "delta_snapshot"}
        unseen = graph.get("channel_versions", {}).keys() - seen.keys()
        return schema.faults(seen, self.decode, done=done, unseen=unseen)

    def decode(self, channel: str, json: Json) -> Any:
        return self.codec.decode(json, self.where, ("values", channel))
