"""`LineBuilder`: from whole values to the line that says how they differ from what the log holds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from .._core.json import ABSENT, Json, Record, same, tag_of, walk
from .._core.secrets import new_secret_id
from .._core.tags import pairs_of
from .._store.log import NeedsFullLog
from .changes import sources_of
from .channels import BRANCH, JOIN, RESUME, SENDS, is_state
from .diff import Differ, Earlier, bookkeeping_change
from .history import Checkpoint, History, Line
from .records import StateRecord, ThreadRecord, WritesRecord
from .reducers import is_seed
from .values import Value

_USUAL: Record = {"ns": "", "parent": "", "path": "", "next": [], "sends": [], "state_version": 1}


class NewWrite(Struct, frozen=True, gc=False):
    """One write of a task, with its whole value."""

    position: int
    channel: str
    json: Json


class PendingLine(Struct, frozen=True):
    """A line that is ready to be validated and appended."""

    record: ThreadRecord
    """It has no sum yet, and its large values are still in it."""
    private: Mapping[str, Record] = {}
    """By id: the values and changes of private channels, which the record only names."""
    values: dict[str, Json] | Sequence[NewWrite] = ()
    """The whole values that the record stands for."""
    graph: Record | None = None
    """And LangGraph's bookkeeping."""


def base_for(history: History, ns: str, checkpoint_id: str | None) -> Line | None:
    """The line most likely to resemble what follows a checkpoint, which may not have arrived yet."""
    known = history.by_id.get((ns, checkpoint_id or ""))
    if known and known.record:
        return known.state
    # A subgraph's first line resembles its parent graph's last.
    while not history.namespaces.get(ns):
        if not ns:
            return history.in_order[-1].state if history.in_order else None
        ns = ns.rpartition("|")[0]
    return history.namespaces[ns][-1].state


class LineBuilder:
    """Builds one line on a `base`. `private` names channels that must stay out of git, wherever they turn up."""

    def __init__(self, history: History, base: Line | None, private: Collection[str] = ()) -> None:
        self._history = history
        self._base = base
        self._private_names = history.private_channels.union(private)
        self._private: dict[str, Record] = {}
        self._uses: set[str] = set()
        self._has_change = False

    def state(self, head: StateRecord, values: dict[str, Json], graph: Record) -> PendingLine:
        """A checkpoint's or an edit's line, with only the channels that differ. `head` has its other fields."""
        before = self._base.values if self._base else {}
        changes: Record = {}
        for channel, json in values.items():
            old = before.get(channel)
            if old is None or not (old.json is json or same(self._history.values.get(old), json)):
                origins = self._origins(head, channel) if is_seed(json) else []
                is_change, stored = self._describe("checkpoint", channel, json, origins)
                changes.setdefault("change" if is_change else "set", {})[channel] = stored
        if not before.keys() <= values.keys():
            changes["remove"] = [channel for channel in before if channel not in values]
        graph_change = bookkeeping_change(self._base.graph if self._base else {}, graph)

        record = self._start(head, needs_base=True)
        if changes:
            record["values"] = changes
        if graph_change:
            record["graph"] = graph_change
        return PendingLine(record, self._private, values, graph)

    def writes(self, head: WritesRecord, writes: Sequence[NewWrite]) -> PendingLine:
        """The line of a task's writes. `head` has its other fields."""
        items = []
        for place, write in enumerate(writes):
            item: Record = {"channel": write.channel}
            if write.position != place:
                item["index"] = write.position
            is_change, stored = self._describe("writes", write.channel, write.json)
            item["change" if is_change else "value"] = stored
            items.append(item)
        record = self._start(head, needs_base=self._has_change)
        record["writes"] = items
        return PendingLine(record, self._private, writes)

    def _start(self, head: ThreadRecord, *, needs_base: bool) -> Any:
        """A line's own fields, and the earlier lines that it builds on."""
        record = dict(head)
        if needs_base and self._base:
            record["base"] = self._base.record["sum"]
        if self._uses:
            record["uses"] = sorted(self._uses)
        return record

    def _describe(self, kind: str, channel: str, json: Json, origins: Sequence[Earlier] = ()) -> tuple[bool, Json]:
        """Whether a value is stored as a change, and what is stored."""
        is_private = bool(self._private_names) and self._is_private(channel, json)
        has_parts = json and type(json) in (list, dict, str)
        change = self._change(kind, channel, json, is_private, origins) if has_parts else None
        if not is_private:
            return (False, json) if change is None else (True, change)
        private_id = new_secret_id()
        self._private[private_id] = {"value": json} if change is None else {"change": change}
        return True, {"private": private_id}

    def _change(
        self, kind: str, channel: str, json: Json, is_private: bool, origins: Sequence[Earlier]
    ) -> Record | None:
        """The change that leads to a value, or `None` if it is best stored whole."""
        old = self._base.values.get(channel) if self._base else None
        # What is in git must not depend on what is not.
        if old and old.private and not is_private:
            return None
        seeds = [origin for origin in origins if is_seed(origin.value)] if origins else ()
        differ = Differ(partial(self._earlier, kind, channel, is_private, seeds), origins[: len(origins) - len(seeds)])
        change = differ.change(self._history.values.get(old) if old else ABSENT, json, channel)
        if change is None:
            return None
        self._has_change = True
        if differ.has_other_lines:
            self._uses.update(checksum for checksum, _ in sources_of(change) if checksum)
        return change

    def _origins(self, head: StateRecord, channel: str) -> list[Earlier]:
        """What a delta channel's new seed was made of: each message or file of its writes, and last its old seed."""
        history = self._history
        child = history.find("", head["checkpoint"]) if head["kind"] == "edit" else None
        if head["kind"] == "checkpoint":
            child = Checkpoint(head.get("ns", ""), head["id"], record=head)
        found = []
        with suppress(NeedsFullLog):  # Only the line's length depends on them.
            for ancestor, _ in history.delta_ancestors(child, [channel]) if child else ():
                for line in (*(line for line in ancestor.lines if line.writes), ancestor.state):
                    if channel not in line.values or line.values[channel].private:
                        continue
                    checksum, json = line.record["sum"], history.values.get(line.values[channel])
                    if is_seed(json):
                        found.append(Earlier(checksum, (channel,), json))
                    elif line.writes and type(json) in (list, dict):
                        items = json.items() if type(json) is dict else enumerate(json)
                        found += (Earlier(checksum, (channel, key), item) for key, item in items if type(item) is dict)
        return found

    def _is_private(self, channel: str, json: Json) -> bool:
        if channel in self._private_names:
            return True
        # A Send may carry any part of a channel without its name, and an answer may be bound for any channel.
        # An input that is opaque may hold anything.
        if channel in (SENDS, RESUME) or (tag_of(json) == "opaque" and not is_state(channel)):
            return json != [] and not channel.startswith((BRANCH, JOIN))
        return holds_key(json, self._private_names)

    def _earlier(self, kind: str, channel: str, is_private: bool, first: Sequence[Earlier]) -> Iterator[Earlier]:
        """The stored values that a new one may take parts from."""
        yield from first
        history, base = self._history, self._base
        found: list[tuple[str | None, Value]] = [(None, value) for value in base.values.values()] if base else []
        # Writes can run far ahead of their checkpoints, and a delta channel has a value only now and then.
        line = history.last_large.get((kind, channel))
        if line and not (base and line.values[channel] is base.values.get(channel)):
            found.append((line.record["sum"], line.values[channel]))
        for checksum, value in found:
            if is_private or not value.private:
                yield Earlier(checksum, (value.channel,), history.values.get(value))


def without_usual(head: Mapping[str, Any]) -> Any:
    """A line's fields, but for those that have their usual value."""
    return {key: value for key, value in head.items() if _USUAL.get(key, ABSENT) != value}


def writes_of(history: History, line: Line) -> list[NewWrite]:
    """The writes on a line, with their whole values."""
    return [NewWrite(write.position, write.channel, history.values.get(write.value)) for write in line.writes]


def holds_key(json: Json, names: Set[str]) -> bool:
    """Whether any dict inside a value has one of these keys."""
    return any(type(item) is dict and not names.isdisjoint(_keys(item)) for item in walk(json))


def _keys(json: Record) -> Collection[str]:
    """A dict's keys, past any tag. Those of a `Counter` are what it counts, and name no channel."""
    pairs = pairs_of(json)
    if pairs is None or tag_of(json) == "counter":
        return json
    return [key for key, _ in pairs if type(key) is str]


def with_versions(graph: Record, old: Collection[str], new: Collection[str]) -> Record:
    """LangGraph's bookkeeping after channels came or went behind its back.

    A new channel needs a version. A removed one must lose its own, or LangGraph replays its old writes.
    """
    versions = graph.get("channel_versions", {})
    newest = max(versions.values(), default=1, key=_version_order)
    kept = {channel: version for channel, version in versions.items() if channel in new or channel not in old}
    return graph | {"channel_versions": kept | {channel: newest for channel in new if channel not in kept}}


def _version_order(version: Json) -> tuple[bool, Json]:
    """A thread's versions are all numbers or all text, but a file may hold anything."""
    return type(version) is str, version if type(version) in (str, int, float) else 0
