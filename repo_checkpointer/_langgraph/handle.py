"""What each of a saver's methods starts from: the saver's settings, and the thread that a config names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._codec import Classes, Codec, EncodeCache
from .._core.errors import UsageError
from .._core.json import BAD_JSON, Json, Record, loads
from .._core.migrations import Migrations
from .._core.schema import SchemaFault
from .._ledger.encoding import Encoding, Serialization
from .._store.attachments import Attachments
from .._store.layout import LEDGER
from .._store.store import Store
from .._threads.channels import is_state
from .._threads.history import Checkpoint, History, Write
from .._threads.reducers import is_seed
from .._threads.save import Writer
from .._threads.thread import open_thread
from .._threads.upgrade import Upgrade
from .compat import allowlist, is_stock_serde
from .runs import GraphNamespace, run_of
from .state_schema import StateSchema


def serialization_of(serde: SerializerProtocol) -> Serialization:
    """Our codec takes the place of LangGraph's stock serializer, and keeps its allowlist. Any other stays."""
    return Serialization(None, allowlist(serde)) if is_stock_serde(serde) else Serialization(serde)


@dataclass
class _PerThread:
    """What a saver keeps of a thread from one call to the next."""

    root: GraphNamespace
    cache: EncodeCache = field(default_factory=EncodeCache)
    codec: tuple[SerializerProtocol, Codec] | None = None
    """The last codec, with the serializer that it was made for."""
    direct: Writer = field(default_factory=Writer)
    """Stands for the callers that are no graph's run."""


@dataclass(frozen=True, eq=False)
class Settings:
    """What a saver was given. LangGraph makes shallow copies of a saver, and those share one of these."""

    store: Store
    encoding: Encoding
    """The options for values, without the serializer, in which a saver's copies differ."""
    load_state_schema: Callable[[], StateSchema | None]
    """Does its work once, which may be to read a file."""
    migrations: Migrations
    standins: bool = False
    """Decode a user's classes to stand-ins, for copying threads without the program."""

    @property
    def state_schema(self) -> StateSchema | None:
        return self.load_state_schema()

    def codec(self, serde: SerializerProtocol, attachments: Attachments, cache: EncodeCache | None = None) -> Codec:
        """A codec for one folder's secrets."""
        serialization = serialization_of(serde)
        may_convert = partial(_has_no_call_of_format_1, self.store, attachments.folder)
        classes = Classes(self.encoding.types, serialization.allowlist, standins=self.standins, may_convert=may_convert)
        return Codec(attachments.vault, self.store.scanner, classes, cache, serialization.serde)

    def encoding_with(self, serde: SerializerProtocol) -> Encoding:
        return self.encoding._replace(serialization=serialization_of(serde))


def _has_no_call_of_format_1(store: Store, folder: str) -> bool:
    """Such a call was made with a field as it was stored, whatever its type, and its retry must be too."""
    line = store.storage.first_line(f"{folder}/{LEDGER}")
    try:
        return not line or not {"task", "see_thread"}.isdisjoint(loads(line))
    except (TypeError, *BAD_JSON):
        return False  # The ledger's next reader reports the damage.


class ThreadHandle:
    """The thread and namespace that a config names, with the codec for its values. Making one opens no file."""

    def __init__(self, settings: Settings, serde: SerializerProtocol, config: RunnableConfig) -> None:
        self.settings = settings
        self._serde = serde
        configurable = self.configurable = config.get("configurable") or {}
        self.metadata = config.get("metadata") or {}
        thread_id = configurable.get("thread_id")
        if thread_id is None:
            fix = 'Pass config={"configurable": {"thread_id": "..."}}.'
            raise UsageError("The config names no thread.", where="config", fix=fix)
        thread = self.thread = open_thread(settings.store, str(thread_id))
        kept: _PerThread = thread.kept_by.get(settings) or thread.kept_by.setdefault(
            settings, _PerThread(GraphNamespace(settings.store.storage.location, thread.id))
        )
        self.ns: str = configurable.get("checkpoint_ns") or ""
        self.namespace = GraphNamespace(kept.root.location, thread.id, self.ns) if self.ns else kept.root
        self.checkpoint_id: str | None = configurable.get("checkpoint_id") or None
        self.where = thread.log.where
        self.run = run_of(configurable)
        """The run that the config belongs to, if that had read through us by now."""

        codec = kept.codec
        # A saver's copies have other serializers, and a caller may assign one.
        if codec is None or codec[0] is not serde:
            codec = kept.codec = (serde, settings.codec(serde, thread.log.attachments, kept.cache))
        self.codec = codec[1]
        self.direct_writer = kept.direct
        self._upgrades: dict[int, Upgrade | None] = {}

    @property
    def writer(self) -> Writer:
        """What this caller's saves carry to the thread."""
        return self.run.writer(self.namespace) if self.run else self.direct_writer

    @property
    def encoding(self) -> Encoding:
        """The options with which this saver stores values, for the guarded calls of its run."""
        return self.settings.encoding_with(self._serde)

    def config_of(self, ns: str, checkpoint_id: str) -> RunnableConfig:
        """The config that names a checkpoint of this thread."""
        return {"configurable": {"thread_id": self.thread.id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}

    def at(self, ns: str, checkpoint_id: str | None) -> ThreadHandle:
        """A handle for another place in this thread, with nothing else of this one's config."""
        return ThreadHandle(self.settings, self._serde, self.config_of(ns, checkpoint_id or ""))

    def decode(self, channel: str, json: Json) -> Any:
        return self.codec.decode(json, self.where, ("values", channel))

    def decode_write(self, history: History, write: Write) -> Any:
        return self.decode(write.channel, history.values.get(write.value))

    def upgrade_from(self, version: int) -> Upgrade | None:
        """The way from a stored version of the user's state to this program's, or `None` if they are the same."""
        if version not in self._upgrades:
            migrations = self.settings.migrations
            decode_opaque = partial(self.codec.decode_opaque, where=self.where)
            is_current = version == migrations.version
            self._upgrades[version] = (
                None if is_current else Upgrade(migrations, version, migrations.version, self.where, decode_opaque)
            )
        return self._upgrades[version]

    def upgraded(
        self, history: History, checkpoint: Checkpoint, values: dict[str, Json], graph: Record
    ) -> tuple[dict[str, Json], Record]:
        """A checkpoint's values and bookkeeping in this program's version."""
        upgrade = self.upgrade_from(checkpoint.state.state_version)
        return upgrade.state(history, checkpoint, values, graph)[:2] if upgrade else (values, graph)

    def schema_faults(self, values: dict[str, Json], graph: Record, *, done: bool) -> list[SchemaFault]:
        """How root state breaks the user's `state_schema`. A delta channel has no whole value to check."""
        schema = self.settings.state_schema
        if schema is None:
            return []
        seen = {name: json for name, json in values.items() if is_state(name) and not is_seed(json)}
        unseen = graph.get("channel_versions", {}).keys() - seen.keys()
        return schema.faults(seen, self.decode, done=done, unseen=unseen)


class Saver(Protocol):
    """A `RepoSaver`, for the modules that it imports itself."""

    serde: SerializerProtocol
    _store: Store
    _settings: Settings

    def _handle(self, config: RunnableConfig) -> ThreadHandle: ...
