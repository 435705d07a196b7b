"""Stored values, worked out from their changes only when someone asks."""

from __future__ import annotations

from collections import OrderedDict
from typing import NamedTuple, Protocol

from .._core.errors import CorruptionError
from .._core.json import ABSENT, Json, Record, dumps
from .changes import CHANGE_ERRORS, ITEM_WEIGHT, MAX_WEIGHT, Applier, Source, sources_of, weigh

_WAYPOINT_EVERY = 64
_BUDGET = 256


class AttachmentReader(Protocol):
    """Where the things are that a line only refers to."""

    def resolve(self, value: Json) -> tuple[Json, int]:
        """The value with its artifacts in place, and their size."""

    def private(self, private_id: str, channel: str) -> Record: ...

    def place(self, line: int) -> str: ...

    def command(self, *words: str) -> str:
        """A command line that finds this store."""


class LineContext(NamedTuple):
    """What the values of one line have in common. `bases` has the line's own base under `None`."""

    number: int
    bases: dict[str | None, dict[str, Value]]
    has_artifacts: bool


class Value:
    """One channel's value on one line. `stored` is the value itself, or with `derived` a change."""

    __slots__ = ("channel", "context", "depth", "derived", "json", "private", "stored", "weight")

    def __init__(self, channel: str, stored: Json, context: LineContext, *, derived: bool) -> None:
        self.channel, self.stored, self.context, self.derived = channel, stored, context, derived
        self.private = derived and "private" in stored
        self.json = ABSENT if derived or context.has_artifacts else stored
        self.depth = 0
        self.weight = 0
        """No less than what its JSON weighs, once that was needed."""


class Values:
    """Works values out, and keeps the recent ones. Keeping all would take the square of a chat's length."""

    def __init__(self, attachments: AttachmentReader) -> None:
        self._attachments = attachments
        self._recent: OrderedDict[Value, int] = OrderedDict()
        self._weight = 0

    def get(self, value: Value) -> Json:
        """The JSON is shared: never change it."""
        if value.json is not ABSENT:
            if value in self._recent:
                self._recent.move_to_end(value)
            return value.json
        # No recursion: a chain of changes is as long as the thread.
        stack = [self._begin(value)]
        while True:
            work = stack[-1]
            for source, earlier in work.wanted.items():
                if source not in work.found:
                    if earlier.json is ABSENT:
                        stack.append(self._begin(earlier))
                        break
                    work.found[source] = earlier.json
            else:
                json = self._finish(stack.pop())
                if not stack:
                    return json
                for source, earlier in stack[-1].wanted.items():
                    if earlier is work.value:
                        stack[-1].found[source] = json

    def keep(self, value: Value, json: Json, size: int = 0) -> None:
        """Remember what a value comes to. `size` is that of its artifacts."""
        value.json = json
        if not (value.derived or value.context.has_artifacts):
            return
        if value.depth and value.depth % _WAYPOINT_EVERY == 0 and not size:
            return
        self._weight += 1 + (size >> 20) - self._recent.pop(value, 0)
        self._recent[value] = 1 + (size >> 20)
        while self._weight > _BUDGET and len(self._recent) > 1:
            oldest, weight = self._recent.popitem(last=False)
            oldest.json = ABSENT
            self._weight -= weight

    def _begin(self, value: Value) -> _Work:
        stored, derived, size = value.stored, value.derived, 0
        if derived and value.private:
            hidden = self._attachments.private(stored["private"], value.channel)
            derived = "change" in hidden
            stored = hidden["change" if derived else "value"]
        elif value.context.has_artifacts:
            stored, size = self._attachments.resolve(stored)
        wanted: dict[Source, Value] = {}
        uses: list[Source] = []
        if derived:
            bases = value.context.bases
            try:
                if "from" not in stored and value.channel in bases[None]:
                    uses.append((None, value.channel))
                uses += sources_of(stored)
                wanted = {source: bases[source[0]][source[1]] for source in uses}
            except CHANGE_ERRORS as error:
                raise self._misfit(value, error) from None
        return _Work(value, stored, derived, size, uses, wanted, {})

    def _finish(self, work: _Work) -> Json:
        json, applier = work.stored, Applier(work.found.__getitem__)
        try:
            if work.derived:
                json = applier.apply(work.stored, work.found.get((None, work.value.channel), ABSENT))
            if not work.value.weight:
                work.value.weight = _weight(work, json, applier.repeats)
        except CHANGE_ERRORS as error:
            raise self._misfit(work.value, error) from None
        work.value.depth = 1 + max((earlier.depth for earlier in work.wanted.values()), default=0)
        self.keep(work.value, json, work.size)
        return json

    def _misfit(self, value: Value, error: Exception) -> CorruptionError:
        return CorruptionError(
            f"{self._attachments.place(value.context.number)}: the change to {value.channel!r} does not fit its base "
            f"({error!r:.200}). Restore the file from git, or run: {self._attachments.command('repair')}"
        )


class _Work(NamedTuple):
    value: Value
    stored: Json
    derived: bool
    size: int
    uses: list[Source]
    wanted: dict[Source, Value]
    found: dict[Source, Json]


def _weight(work: _Work, json: Json, repeats: bool) -> int:
    """Refuses a value that is too large. Adding up what went into it is cheap, and nearly always shows it is not."""
    if repeats:
        return weigh(json)
    bound = _most_weight(work.value.stored if work.size else work.stored, work.size)
    for source in work.uses:
        earlier, found = work.wanted[source], work.found[source]
        if not earlier.weight:
            earlier.weight = _most_weight(found) if found is earlier.stored else weigh(found)
        bound += earlier.weight
    return weigh(json) if bound > MAX_WEIGHT else bound


def _most_weight(stored: Json, artifact_bytes: int = 0) -> int:
    """For JSON as a file has it, where an item takes at least two bytes."""
    return (len(dumps(stored)) + artifact_bytes) * (ITEM_WEIGHT // 2)
