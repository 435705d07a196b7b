"""Stored values, worked out from their changes only when someone asks.

Most values in a log are changes to earlier ones, so a chat's messages are a chain:

    [m1]  <-  keep 1, add m2  <-  keep 2, add m3  <-  ...

Reading a log only links up each `Value`. `Values.get` walks back to a value whose JSON is known, and applies the
changes from there. Keeping every result would take the square of the chat's length. So `KnownValues` keeps only
a few.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from .._core.errors import CorruptionError
from .._core.json import ABSENT, Json, Record, dumps
from .._store.attachments import Loaded
from .._store.sharing import size_once
from .changes import CHANGE_ERRORS, ITEM_WEIGHT, MAX_WEIGHT, Applier, Source, sources_of, weigh
from .known import Known, KnownValues


class AttachmentReader(Protocol):
    """Gives the things that a line only refers to. `Attachments` is one."""

    def resolve(self, value: Json, at_hand: Loaded | None = None) -> tuple[Json, int]:
        """The value with its artifacts in place, and their size."""

    def private(self, private_id: str, channel: str, at_hand: Loaded | None = None) -> Record:
        """What a line keeps out of git for a private channel: its `value` or its `change`."""

    def place(self, line: int) -> str:
        """A line of the log, for a message."""

    def command(self, *words: str) -> str:
        """A command line that finds this store."""


class LineContext(Struct, frozen=True, gc=False):
    """What the values of one line have in common."""

    number: int
    bases: dict[str | None, dict[str, Value]]
    """By sum: the values of the lines that it builds on. Its own base is under `None`."""
    has_artifacts: bool


class Value(Struct, eq=False, gc=False):
    """One channel's value on one line. Ask `Values.get` for its JSON.

    Attributes:
        stored: What the line has: the value itself, or with `derived` a change.
        private: Whether the line only names it, since it is kept out of git.
        json: What it comes to, if its line holds that whole. Else `ABSENT`.
        serial: Higher than that of any value that it builds on.
        weight: No less than what its JSON weighs, once that was needed.
    """

    channel: str
    stored: Json
    context: LineContext
    derived: bool
    private: bool
    json: Json
    serial: int = field(default_factory=count().__next__)
    weight: int = 0


class Values:
    """Works out the values of one history, and keeps the recent ones."""

    def __init__(self, attachments: AttachmentReader) -> None:
        self._attachments = attachments
        self._known = KnownValues()
        self._last_artifacts: Loaded = {}
        """Those of the last value that had any. The writes of a fan-out often all have the same."""
        self._shared_artifacts: Loaded = {}
        self._names_to_share: Collection[str] = ()

    def get(self, value: Value) -> Json:
        """What a value comes to. The JSON is shared: never change it."""
        if value.json is not ABSENT:
            return value.json
        known = self._known.get(value) or self._work_out(value)
        self._known.use(value.channel, known)
        return known.json

    def keep(self, value: Value, json: Json) -> None:
        """Remember the JSON that a value was saved from."""
        if value.json is not ABSENT:
            value.json = json  # Its line holds it whole anyway.
            return
        known = self._known.get(value)
        if known:
            known.json = json
        else:
            before = value.context.bases[None].get(value.channel)
            earlier = self._at_hand(before) if before else None
            known = self._known.add_saved(value, value.channel, json, earlier.json if earlier else ABSENT)
        self._known.use(value.channel, known)

    @contextmanager
    def sharing(self, names: Collection[str]) -> Iterator[None]:
        """In this block, each of these artifacts is read once, and all the values that have it share it."""
        self._names_to_share = names
        try:
            yield
        finally:
            self._names_to_share = ()
            self._shared_artifacts = {}

    def _at_hand(self, value: Value) -> Known | None:
        return self._known.get(value) if value.json is ABSENT else Known(value.json)

    def _work_out(self, value: Value) -> Known:
        """Work out a value's sources, oldest first, and then the value. Each is let go once it has served."""
        steps, found = self._plan(value)
        users = Counter(earlier for step in steps for earlier in step.needs.values())
        newest: dict[str, Known] = {}
        for step in steps:
            found[step.value] = newest[step.value.channel] = self._finish(step, found)
            for earlier in step.needs.values():
                users[earlier] -= 1
                if not users[earlier]:
                    del found[earlier]
        # The next value is likely to draw on the same channels.
        for channel, known in newest.items():
            self._known.use(channel, known)
        return found[value]

    def _plan(self, value: Value) -> tuple[list[_Step], dict[Value, Known]]:
        """The steps that lead to a value, and the values in memory that they start from."""
        steps: dict[Value, _Step] = {}
        found: dict[Value, Known] = {}
        # No recursion: a chain is as long as its thread.
        wanted = [value]
        while wanted:
            value = wanted.pop()
            known = self._at_hand(value)
            if known:
                found[value] = known
            elif value not in steps:
                steps[value] = self._step(value)
                wanted += steps[value].needs.values()
        return sorted(steps.values(), key=lambda step: step.value.serial), found

    def _step(self, value: Value) -> _Step:
        """See which earlier values a value needs. That takes no artifact, since a change's structure is on its line."""
        content = value.stored
        is_change = value.derived
        if is_change and value.private:
            with self._artifacts() as at_hand:
                hidden = self._attachments.private(content["private"], value.channel, at_hand)
            is_change = "change" in hidden
            content = hidden["change" if is_change else "value"]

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
        return _Step(value, content, is_change, uses, needs)

    def _finish(self, step: _Step, found: dict[Value, Known]) -> Known:
        """Apply a change whose sources have all been found, and refuse a result that is too large."""
        value = step.value
        content = step.content
        artifact_bytes = 0
        if value.context.has_artifacts and content is value.stored:
            with self._artifacts() as at_hand:
                content, artifact_bytes = self._attachments.resolve(content, at_hand)
        sources = {source: found[earlier].json for source, earlier in step.needs.items()}
        applier = Applier(sources.__getitem__)
        try:
            json = applier.apply(content, sources.get((None, value.channel), ABSENT)) if step.is_change else content
            if not value.weight:
                value.weight = weigh(json) if applier.repeats else step.most_weight(json, sources, artifact_bytes)
        except CHANGE_ERRORS as error:
            raise self._misfit(value, error) from None
        cost = applier.made_bytes + (0 if content is value.stored else size_once(content, ITEM_WEIGHT))
        deepest = max((found[earlier] for earlier in step.needs.values()), key=lambda known: known.depth, default=None)
        return self._known.add(value, value.channel, json, cost, deepest)

    @contextmanager
    def _artifacts(self) -> Iterator[Loaded]:
        """The artifacts that need not be read again. It notes those that the block uses."""
        used: Loaded = {}
        yield ChainMap(used, self._last_artifacts, self._shared_artifacts)
        self._last_artifacts = used or self._last_artifacts
        self._shared_artifacts.update({name: used[name] for name in used if name in self._names_to_share})

    def _misfit(self, value: Value, error: Exception) -> CorruptionError:
        return CorruptionError(
            f"the change to {value.channel!r} does not fit its base ({error!r:.200}).",
            where=self._attachments.place(value.context.number),
            fix=f"Restore the file from git, or run: {self._attachments.command('repair')}",
        )


class _Step(NamedTuple):
    """A value that is to be worked out."""

    value: Value
    content: Json
    """Its change or its whole JSON, still without its artifacts."""
    is_change: bool
    uses: list[Source]
    """Each source, as often as the change names it."""
    needs: dict[Source, Value]

    def most_weight(self, result: Json, sources: dict[Source, Json], artifact_bytes: int) -> int:
        """No less than the result weighs, or `TooLarge`.

        Adding up what went into it is cheap, and nearly always shows that it is within the limit.
        """
        is_on_its_line = self.content is self.value.stored
        bound = _most_weight(self.content, artifact_bytes) if is_on_its_line else weigh(self.content)
        for source in self.uses:
            earlier = self.needs[source]
            if not earlier.weight:
                json = sources[source]
                earlier.weight = _most_weight(json) if json is earlier.stored else weigh(json)
            bound += earlier.weight
        return weigh(result) if bound > MAX_WEIGHT else bound


def _most_weight(stored: Json, artifact_bytes: int = 0) -> int:
    """A bound on the weight of JSON as a file has it, where an item takes at least two bytes."""
    return (len(dumps(stored)) + artifact_bytes) * (ITEM_WEIGHT // 2)
