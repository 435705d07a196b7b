"""Turning whole values into the record that says how they differ from what the log holds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence, Set
from typing import NamedTuple

from .._core.json import ABSENT, Json, Record, dumps, same, tag_of, walk
from .._core.limits import MAX_LINE_BYTES
from .._core.secrets import new_secret_id
from .changes import sources_of
from .channels import BRANCH, JOIN, SENDS, is_state
from .diff import Differ, Earlier
from .history import History, Line
from .values import Value

_BOOKKEEPING = Differ()


class NewWrite(NamedTuple):
    position: int
    channel: str
    json: Json


class PendingLine(NamedTuple):
    """A record without its sum, the private changes that it names, and the whole values that it stands for."""

    record: Record
    private: dict[str, Record]
    values: dict[str, Json] | Sequence[NewWrite]


def base_for(history: History, ns: str, checkpoint_id: str | None) -> Line | None:
    """The line most likely to resemble what follows a checkpoint, which may not have arrived yet."""
    known = history.by_id.get((ns, checkpoint_id or ""))
    if known and known.record:
        return known.state
    while not (checkpoints := history.namespaces.get(ns)):
        if not ns:
            return history.in_order[-1].state if history.in_order else None
        ns = ns.rpartition("|")[0]
    return checkpoints[-1].state


class LineBuilder:
    """Makes one record. `private` names channels that must stay out of git, wherever they turn up."""

    def __init__(self, history: History, base: Line | None, private: Collection[str] = ()) -> None:
        self._history, self._base = history, base
        self._names = history.private_channels.union(private)
        self._private: dict[str, Record] = {}
        self._uses: set[str] = set()
        self._draws_on_base = False
        self._kind = "checkpoint"

    def state(self, head: Record, values: dict[str, Json], graph: Record) -> PendingLine:
        """A `checkpoint` or an `edit`: `head` has its other fields."""
        before = self._base.values if self._base else {}
        change: Record = {}
        for channel, json in values.items():
            old = before.get(channel)
            if old is None or not same(self._history.values.get(old), json):
                derived, stored = self._describe(channel, json)
                change.setdefault("change" if derived else "set", {})[channel] = stored
        if removed := [channel for channel in before if channel not in values]:
            change["remove"] = removed
        record = head | self._bases(bool(self._base))
        if change:
            record["values"] = change
        if graph_change := _BOOKKEEPING.keys(self._base.graph if self._base else {}, graph)[0]:
            record["graph"] = graph_change
        return PendingLine(record, self._private, values)

    def writes(self, head: Record, writes: Sequence[NewWrite]) -> PendingLine:
        self._kind = "writes"
        items = []
        for place, (position, channel, json) in enumerate(writes):
            derived, stored = self._describe(channel, json)
            index = {} if position == place else {"index": position}
            items.append({"channel": channel, **index, "change" if derived else "value": stored})
        return PendingLine(head | self._bases(self._draws_on_base) | {"writes": items}, self._private, writes)

    def _bases(self, has_base: bool) -> Record:
        record: Record = {"base": self._base.record["sum"]} if has_base and self._base else {}
        return record | ({"uses": sorted(self._uses)} if self._uses else {})

    def _describe(self, channel: str, json: Json) -> tuple[bool, Json]:
        """Whether the value is stored as a change, and what is stored."""
        private = bool(self._names) and self._is_private(channel, json)
        old = self._base.values.get(channel) if self._base else None
        change = None
        # What is in git must not depend on what is not.
        if type(json) in (list, dict, str) and (private or not (old and old.private)):
            differ = Differ(lambda: self._earlier(channel, private))
            change = differ.change(self._history.values.get(old) if old else ABSENT, json, channel)
        if change is not None and len(dumps(change)) > MAX_LINE_BYTES // 4:
            change = None
        if change is not None:
            self._draws_on_base = True
            self._uses.update(checksum for checksum, _ in sources_of(change) if checksum)
        if not private:
            return change is not None, json if change is None else change
        self._private[private_id := new_secret_id()] = {"value": json} if change is None else {"change": change}
        return True, {"private": private_id}

    def _is_private(self, channel: str, json: Json) -> bool:
        if channel in self._names:
            return True
        # A Send may carry any part of a channel without its name, and an input that is opaque may hold anything.
        if channel == SENDS or (tag_of(json) == "opaque" and not is_state(channel)):
            return json != [] and not channel.startswith((BRANCH, JOIN))
        return holds_key(json, self._names)

    def _earlier(self, channel: str, private: bool) -> Iterator[Earlier]:
        history, base = self._history, self._base
        found: list[tuple[str | None, Value]] = [(None, value) for value in base.values.values()] if base else []
        # Writes can run far ahead of their checkpoints, and a delta channel has a value only now and then.
        line = history.last_large.get((self._kind, channel))
        if line and not (base and line.values[channel] is base.values.get(channel)):
            found.append((line.record["sum"], line.values[channel]))
        for checksum, value in found:
            if private or not value.private:
                yield Earlier(checksum, (value.channel,), history.values.get(value))


def holds_key(json: Json, names: Set[str]) -> bool:
    return any(type(item) is dict and not names.isdisjoint(_keys(item)) for item in walk(json))


def _keys(json: Record) -> Collection[str]:
    if tag_of(json) in ("dict", "ordered_dict", "defaultdict") and type(pairs := json.get("items")) is list:
        return [pair[0] for pair in pairs if type(pair) is list and pair and type(pair[0]) is str]
    return json


def with_versions(graph: Record, old: Collection[str], new: Collection[str]) -> Record:
    """LangGraph's bookkeeping after channels came or went behind its back.

    A new channel needs a version. A removed one must lose its own, or LangGraph replays its old writes.
    """
    versions = graph.get("channel_versions", {})
    newest = max(versions.values(), default=1, key=lambda v: (type(v) is str, v if type(v) in (str, int, float) else 0))
    kept = {channel: version for channel, version in versions.items() if channel in new or channel not in old}
    return graph | {"channel_versions": kept | {channel: newest for channel in new if channel not in kept}}


def writes_of(history: History, line: Line) -> list[NewWrite]:
    return [NewWrite(write.position, write.channel, history.values.get(write.value)) for write in line.writes]
