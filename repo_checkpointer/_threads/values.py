"""Stored values, worked out from their changes only when someone asks.

Most values in a log are changes to earlier ones, so a chat's messages are a chain:

    [m1]  <-  keep 1, add m2  <-  keep 2, add m3  <-  ...

Reading a log only links up each `Value`. `Values.get` walks back to a value whose JSON is known, and applies the
changes from there. Keeping every result would take the square of the chat's length. So it keeps the recent ones, and
a waypoint now and then, which keeps a later walk short.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .._core.errors import CorruptionError
from .._core.json import ABSENT, Json, Record, dumps
from .changes import CHANGE_ERRORS, ITEM_WEIGHT, MAX_WEIGHT, Applier, Source, sources_of, weigh

_WAYPOINT_EVERY = 64
_MOST_RECENT_COST = 256
"""A recent value costs 1, and 1 more for each megabyte of its artifacts."""


class AttachmentReader(Protocol):
    """Gives the things that a line only refers to. `Attachments` is one."""

    def resolve(self, value: Json) -> tuple[Json, int]:
        """The value with its artifacts in place, and their size."""

    def private(self, private_id: str, channel: str) -> Record:
        """What a line keeps out of git for a private channel: its `value` or its `change`."""

    def place(self, line: int) -> str:
        """A line of the log, for a message."""

    def command(self, *words: str) -> str:
        """A command line that finds this store."""


class LineContext(NamedTuple):
    """What the values of one line have in common."""

    number: int
    bases: dict[str | None, dict[str, Value]]
    """By sum: the values of the lines that it builds on. Its own base is under `None`."""
    has_artifacts: bool


class Value:
    """One channel's value on one line. Ask `Values.get` for its JSON.

    Attributes:
        stored: What the line has: the value itself, or with `derived` a change.
        private: Whether the line only names it, since it is kept out of git.
        json: What it comes to, or `ABSENT` while that is not in memory.
        depth: The length of its chain of changes, once it has been worked out.
        weight: No less than what its JSON weighs, once that was needed.
    """

    __slots__ = ("channel", "context", "depth", "derived", "json", "private", "stored", "weight")

    def __init__(self, channel: str, stored: Json, context: LineContext, *, derived: bool) -> None:
        self.channel = channel
        self.stored = stored
        self.context = context
        self.derived = derived
        self.private = derived and "private" in stored
        self.json = ABSENT if derived or context.has_artifacts else stored
        self.depth = 0
        self.weight = 0


class Values:
    """Works out the values of one history, and keeps the recent ones."""

    def __init__(self, attachments: AttachmentReader) -> None:
        self._attachments = attachments
        # Not cachetools: every save looks up each channel, and evicting a value must clear its `json`.
        self._recent_costs: OrderedDict[Value, int] = OrderedDict()
        self._total_cost = 0

    def get(self, value: Value) -> Json:
        """What a value comes to. The JSON is shared: never change it."""
        if value.json is ABSENT:
            return self._work_out(value)
        if value in self._recent_costs:
            self._recent_costs.move_to_end(value)
        return value.json

    def keep(self, value: Value, json: Json, artifact_bytes: int = 0) -> None:
        """Remember what a value comes to, and forget the oldest if there are too many."""
        value.json = json
        if not (value.derived or value.context.has_artifacts):
            return  # Its line holds it whole anyway.
        if value.depth and value.depth % _WAYPOINT_EVERY == 0 and not artifact_bytes:
            return  # A waypoint stays for good.
        cost = 1 + (artifact_bytes >> 20)
        self._total_cost += cost - self._recent_costs.pop(value, 0)
        self._recent_costs[value] = cost
        while self._total_cost > _MOST_RECENT_COST and len(self._recent_costs) > 1:
            oldest, its_cost = self._recent_costs.popitem(last=False)
            oldest.json = ABSENT
            self._total_cost -= its_cost

    def _work_out(self, value: Value) -> Json:
        """Work out a value's sources, and then the value. It does not recurse: a chain is as long as its thread."""
        stack = [self._begin(value)]
        while True:
            missing = stack[-1].gather()
            if missing is not None:
                stack.append(self._begin(missing))
                continue
            done = stack.pop()
            json = self._finish(done)
            if not stack:
                return json
            waiting = stack[-1]
            for source, earlier in waiting.needs.items():
                if earlier is done.value:
                    waiting.found[source] = json

    def _begin(self, value: Value) -> _Derivation:
        """Read a value's attachments, and see which earlier values it needs."""
        content = value.stored
        is_change = value.derived
        artifact_bytes = 0
        if is_change and value.private:
            hidden = self._attachments.private(content["private"], value.channel)
            is_change = "change" in hidden
            content = hidden["change" if is_change else "value"]
        elif value.context.has_artifacts:
            content, artifact_bytes = self._attachments.resolve(content)

        uses: list[Source] = []
        needs: dict[Source, Value] = {}
        if is_change:
            bases = value.context.bases
            try:
                if "from" not in content and value.channel in bases[None]:
                    uses.append((None, value.channel))
                uses += sources_of(content)
                needs = {(checksum, channel): bases[checksum][channel] for checksum, channel in uses}
            except CHANGE_ERRORS as error:
                raise self._misfit(value, error) from None
        return _Derivation(value, content, is_change, artifact_bytes, uses, needs, {})

    def _finish(self, derivation: _Derivation) -> Json:
        """Apply a change whose sources are all at hand, and refuse a result that is too large."""
        value = derivation.value
        json = derivation.content
        applier = Applier(derivation.found.__getitem__)
        try:
            if derivation.is_change:
                json = applier.apply(derivation.content, derivation.found.get((None, value.channel), ABSENT))
            if not value.weight:
                value.weight = weigh(json) if applier.repeats else derivation.most_weight(json)
        except CHANGE_ERRORS as error:
            raise self._misfit(value, error) from None
        value.depth = 1 + max((earlier.depth for earlier in derivation.needs.values()), default=0)
        self.keep(value, json, derivation.artifact_bytes)
        return json

    def _misfit(self, value: Value, error: Exception) -> CorruptionError:
        return CorruptionError(
            f"the change to {value.channel!r} does not fit its base ({error!r:.200}).",
            where=self._attachments.place(value.context.number),
            fix=f"Restore the file from git, or run: {self._attachments.command('repair')}",
        )


@dataclass(slots=True)
class _Derivation:
    """A value that is being worked out."""

    value: Value
    content: Json
    """Its change or its whole JSON, with the attachments in place."""
    is_change: bool
    artifact_bytes: int
    uses: list[Source]
    """Each source, as often as the change names it."""
    needs: dict[Source, Value]
    found: dict[Source, Json]
    """The JSON of its sources so far. It is held here, since working out one source may evict another."""

    def gather(self) -> Value | None:
        """Take the sources that are in memory, up to the first that is not, and return that one."""
        for source, earlier in self.needs.items():
            if source not in self.found:
                if earlier.json is ABSENT:
                    return earlier
                self.found[source] = earlier.json
        return None

    def most_weight(self, result: Json) -> int:
        """No less than the result weighs, or `TooLarge`.

        Adding up what went into it is cheap, and nearly always shows that it is within the limit.
        """
        bound = _most_weight(self.value.stored if self.artifact_bytes else self.content, self.artifact_bytes)
        for source in self.uses:
            earlier = self.needs[source]
            if not earlier.weight:
                json = self.found[source]
                earlier.weight = _most_weight(json) if json is earlier.stored else weigh(json)
            bound += earlier.weight
        return weigh(result) if bound > MAX_WEIGHT else bound


def _most_weight(stored: Json, artifact_bytes: int = 0) -> int:
    """A bound on the weight of JSON as a file has it, where an item takes at least two bytes."""
    return (len(dumps(stored)) + artifact_bytes) * (ITEM_WEIGHT // 2)
