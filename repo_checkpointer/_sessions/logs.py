"""A session's two logs: `ItemLog`, its conversation, and `RunLog`, the journal of its latest run.

Each has a folder of its own inside the thread's, for its artifacts, and both are written under the thread's lock.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias, TypeVar, get_args

from .._core.errors import ConflictError, CorruptionError
from .._core.json import Json, Record
from .._core.schema import builtin_schema
from .._store.layout import ITEMS, JOURNAL, RUN, SESSION, thread_folder
from .._store.log import Log, Position
from .._store.store import Store

State = TypeVar("State")

RunStatus: TypeAlias = Literal["done", "failed", "waiting", "unfinished"]
"""Where the latest run stands. New input may follow one that is done, or that failed with no call open."""
RUN_STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)


@dataclass
class Conversation:
    """What an `ItemLog` folds to. Values are as they are stored."""

    headers: list[Record] = field(default_factory=list)
    """The lines that name the session, and so each value that its metadata has had."""
    items: list[Json] = field(default_factory=list)
    decisions: dict[str, Record] = field(default_factory=dict)
    """By the id of the approval. Only a merge makes two for one, and it puts the one that counts last."""
    updated_at: str | None = None

    @property
    def header(self) -> Record | None:
        """The latest line that names the session."""
        return self.headers[-1] if self.headers else None


@dataclass
class Journal:
    """What a `RunLog` folds to. It is empty if the session has no run."""

    start: Record | None = None
    steps: dict[str, Record] = field(default_factory=dict)
    """By place, in the order in which they happened: the replies, the outputs and the inner runs."""
    approvals: dict[str, Record] = field(default_factory=dict)
    """By id: the calls that have asked for approval, decided or not."""
    last: Record | None = None

    @property
    def length(self) -> int:
        return self.last["number"] if self.last else 0

    @property
    def turns(self) -> list[str]:
        """The places of the replies in the session's own conversation, in order."""
        return [place for place in self.steps if place.isdigit()]


def calls_in(turn: str, reply: Record) -> list[tuple[str, Record]]:
    """The calls in a reply, each with its place. That goes by position, since a model may make up new ids."""
    calls = [item for item in reply["output"] if item.get("call_id") or item.get("type") == "mcp_approval_request"]
    return [(f"{turn}.{number}", call) for number, call in enumerate(calls, 1)]


def is_envelope(item: Json) -> bool:
    """Whether an item is one that the SDK's `EncryptedSession` has encrypted."""
    return isinstance(item, dict) and "__enc__" in item


def waiting(conversation: Conversation, journal: Journal) -> list[Record]:
    """The lines of the calls that nobody has approved or rejected yet. A run that is done has none."""
    if journal.last and journal.last["kind"] == "done":
        return []
    return [line for approval_id, line in journal.approvals.items() if approval_id not in conversation.decisions]


def run_status(conversation: Conversation, journal: Journal) -> RunStatus:
    """An unfinished run is still going if the session is leased, and else was cut off."""
    last = journal.last
    if last is None or last["kind"] == "done":
        return "done"
    if waiting(conversation, journal):
        return "waiting"
    return "failed" if last["kind"] == "stop" and not last["has_open_calls"] else "unfinished"


class _SessionLog(Log[State]):
    time_fields = ("at",)
    file: str
    """Its name inside the thread's folder."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name, lock=name.rsplit("/", 2)[0])

    @classmethod
    def of_session(cls, store: Store, session_id: str) -> Self:
        return cls(store, f"{thread_folder(session_id)}/{cls.file}")

    def conflict(self, where: str) -> ConflictError:
        merge = self.store.command("merge", self.lock_name.rpartition("/")[2], "--keep", "ours")
        cause = "git's conflict markers. The session went on differently on two branches."
        return ConflictError(cause, where=where, fix=f"Say which side it goes on from: {merge} (or theirs)")

    def _out_of_order(self, cause: str, position: Position) -> CorruptionError:
        where = self.attachments.place(position.number)
        return CorruptionError(f"{cause}, so a line is missing or out of place.", where=where, fix=self.repair_advice())


class ItemLog(_SessionLog[Conversation]):
    """A batch of items is one line, and so is stored whole or not at all."""

    schema = builtin_schema("session")
    value_fields = ("items", "metadata", "decision")
    file = f"{SESSION}/{ITEMS}"

    def start(self) -> Conversation:
        return Conversation()

    def fold(self, state: Conversation, record: Record, position: Position) -> None:
        kind, length = record["kind"], len(state.items)
        if kind == "session":
            state.headers.append(record)
        elif state.header is None:
            raise self._out_of_order("no line before it names the session", position)
        elif kind == "items":
            if record["after"] != length:
                raise self._out_of_order(f"it follows {record['after']} items, and there are {length}", position)
            state.items += record["items"]
        elif kind == "pop":
            if record["keep"] >= length:
                raise self._out_of_order(f"it cuts {length} items down to {record['keep']}", position)
            del state.items[record["keep"] :]
        else:
            state.decisions[record["id"]] = record
        state.updated_at = max(state.updated_at or "", record["at"])

    def map_values(self, record: Record, convert: Callable[[Json], Json]) -> Record:
        """Each item is a value of its own, so that they can be counted without their artifacts."""
        if "items" in record:
            return record | {"items": list(map(convert, record["items"]))}
        return super().map_values(record, convert)


class RunLog(_SessionLog[Journal]):
    """It is removed when the conversation goes on, since the run's items are there by then."""

    schema = builtin_schema("run")
    value_fields = ("value", "context")
    file = f"{RUN}/{JOURNAL}"

    def start(self) -> Journal:
        return Journal()

    def fold(self, state: Journal, record: Record, position: Position) -> None:
        kind = record["kind"]
        if (kind == "start") != (state.start is None):
            raise self._out_of_order("a run starts on the first line, and on no other", position)
        if record["number"] != state.length + 1:
            raise self._out_of_order(f"it has the number {record['number']}, after {state.length}", position)
        if kind == "start":
            state.start = record
        elif kind == "approval":
            state.approvals[record["id"]] = record
        elif "place" in record and state.steps.setdefault(record["place"], record) is not record:
            raise self._out_of_order(f"an earlier line has the place {record['place']} too", position)
        state.last = record
