"""The window: the end of a history as JSON, which is all that resuming needs, however long the log is.

It is what a thread's cache holds. The newest lines cannot simply be cut off, since they are changes to older ones:

    log:      1 <- 2 <- ... <- 87 <- 88 <- 89 <- 90
    window:                  (87) <- 88 <- 89 <- 90

So a window has the lines of the newest checkpoints as they are, and the whole values of each older line that those
build on, here line 87. A history that is made from it raises `NeedsFullLog` when it is asked about the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypedDict

from .._core.json import ABSENT, Json, Record
from .._store.cache import Digests
from .._store.log import NeedsFullLog
from .._store.sharing import size_once, takes_at_least
from .history import Checkpoint, History, Line, Unread
from .records import ThreadRecord, TranscriptPointer, as_thread_record
from .status import subgraphs, valueless_channels
from .values import AttachmentReader, LineContext, Value

_RECENT = 12
"""How many of the newest checkpoints are kept: of the whole thread, and of the root graph."""
_MOST_REPEATED_BYTES = 1 << 20


class _BaseLine(TypedDict):
    """What an older line came to."""

    graph: Record
    values: dict[str, int]
    """By channel: an index into the window's pool."""


class _PooledValue(NamedTuple):
    """A whole value, which several base lines may share. In the cache it is a list."""

    channel: str
    line_number: int
    private: bool
    json: Json


class Window(TypedDict):
    """The end of a history. The last five fields are those of the whole `History`."""

    thread_id: str | None
    lines: list[tuple[int, ThreadRecord]]
    """Each with its number in the log."""
    seeds: dict[str, _BaseLine]
    """By sum: the older lines that those build on."""
    pool: list[_PooledValue]
    unread: tuple[float, str, str]
    """The fields of `Unread`. The id is empty if nothing was left out."""
    artifacts: list[str]
    cancels: list[str]
    delta_channels: list[str]
    private_channels: list[str]
    transcripts: dict[str, dict[str, TranscriptPointer]]


def take_window(history: History, shrink: Callable[[Json], Json]) -> Window | None:
    """The window of a history that has a checkpoint. `shrink` puts references in the place of artifacts.

    There is none while it would have to spell out a part many times that the log holds once.
    """
    kept, dropped = _split(history)
    lines = sorted({line for checkpoint in kept for line in checkpoint.lines}, key=lambda line: line.number)
    bases = {checksum for line in lines for checksum in line.bases}
    pool: dict[Value, int] = {}
    seeds = {}
    for checksum in sorted(bases - {line.record["sum"] for line in lines}):
        base = history.by_sum[checksum]
        indexes = {channel: pool.setdefault(value, len(pool)) for channel, value in base.values.items()}
        seeds[checksum] = _BaseLine(graph=base.graph, values=indexes)

    def pooled(value: Value) -> _PooledValue:
        json = history.values.get(value)
        # Artifacts are never looked for in a private value.
        return _PooledValue(value.channel, value.context.number, value.private, json if value.private else shrink(json))

    whole_values = [pooled(value) for value in pool]
    large = (value.json for value in whole_values if takes_at_least(value.json, _MOST_REPEATED_BYTES))
    if any(takes_at_least(json, 4 * size_once(json) + _MOST_REPEATED_BYTES) for json in large):
        return None
    unread = history.unread or Unread(0, "", Digests())
    return Window(
        thread_id=history.thread_id,
        lines=[(line.number, line.record) for line in lines],
        seeds=seeds,
        pool=whole_values,
        unread=(
            max([unread.order, *(checkpoint.order for checkpoint in dropped)]),
            max([unread.id, *(checkpoint.id for checkpoint in dropped)]),
            unread.namespaces.text_with(checkpoint.ns for checkpoint in dropped),
        ),
        artifacts=sorted(history.artifacts),
        cancels=sorted(history.cancels),
        delta_channels=sorted(history.delta_channels),
        private_channels=sorted(history.private_channels),
        transcripts=history.transcripts,
    )


def from_window(window: Window, attachments: AttachmentReader) -> History:
    """The partial history that a window stands for."""
    history = History(attachments)
    history.thread_id = window["thread_id"]
    history.artifacts.update(window["artifacts"])
    history.cancels = frozenset(window["cancels"])
    history.delta_channels.update(window["delta_channels"])
    history.private_channels.update(window["private_channels"])
    history.transcripts = {ns: dict(known) for ns, known in window["transcripts"].items()}

    pool = []
    for channel, line_number, private, json in window["pool"]:
        context = LineContext(line_number, {}, has_artifacts=bool(history.artifacts) and not private)
        whole = ABSENT if context.has_artifacts else json
        pool.append(Value(channel, json, context, derived=False, private=private, json=whole))
    for checksum, base in window["seeds"].items():
        values = {channel: pool[index] for channel, index in base["values"].items()}
        history.by_sum[checksum] = Line(0, as_thread_record({"sum": checksum}), values, base["graph"])
    for number, record in window["lines"]:
        history.add(record, number)

    # Set last, or the fold above would ask for the full log.
    order, checkpoint_id, namespaces = window["unread"]
    history.unread = Unread(order, checkpoint_id, Digests(namespaces)) if checkpoint_id else None
    return history


def _split(history: History) -> tuple[list[Checkpoint], list[Checkpoint]]:
    """The checkpoints to keep, and those to drop. Each namespace keeps its newest, with no gaps."""
    oldest_needed: dict[str, float] = {}
    for checkpoint in _needed(history):
        oldest_needed[checkpoint.ns] = min(checkpoint.order, oldest_needed.get(checkpoint.ns, math.inf))
    oldest_recent = min((checkpoint.order for checkpoint in history.in_order[-_RECENT:]), default=0)

    kept: list[Checkpoint] = []
    dropped: list[Checkpoint] = []
    for checkpoint in history.by_id.values():
        if checkpoint.record:
            is_kept = checkpoint.order >= oldest_needed.get(checkpoint.ns, math.inf)
        else:
            # Writes whose checkpoint has not arrived are kept while they are recent.
            is_kept = checkpoint.lines[-1].number >= oldest_recent or checkpoint.id > history.in_order[-1].id
        if is_kept:
            kept.append(checkpoint)
        else:
            dropped.append(checkpoint)
    return kept, dropped


def _needed(history: History) -> list[Checkpoint]:
    """The recent checkpoints, those that a run would resume from, and what their delta channels are rebuilt from."""
    root = history.namespaces.get("", [])
    resumable = [root[-1], *subgraphs(history, root[-1])] if root else []
    # A subgraph with its own memory is read again on each call.
    resumable += [inner[-1] for ns, inner in history.namespaces.items() if ns and ":" not in ns]
    needed = history.in_order[-_RECENT:] + root[-_RECENT:] + resumable
    for checkpoint in resumable:
        channels = history.delta_channels.intersection(valueless_channels(checkpoint))
        with suppress(NeedsFullLog):  # Whoever needs the rest will read the whole log.
            for ancestor, _ in history.delta_ancestors(checkpoint, channels):
                needed.append(ancestor)
    return needed
