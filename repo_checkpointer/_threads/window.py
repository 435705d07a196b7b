"""The end of a history, as JSON: all that resuming needs, whatever the length of the log."""

from __future__ import annotations

from collections.abc import Callable

from .._core.json import Json, Record
from .._store.cache import Digests
from .._store.log import NeedsFullLog
from .history import Checkpoint, History, Line, Unread
from .records import as_thread_record
from .status import subgraphs, valueless_channels
from .values import AttachmentReader, LineContext, Value

_RECENT = 12


def take_window(history: History, shrink: Callable[[Json], Json]) -> Record:
    """`shrink` puts references in the place of artifacts."""
    kept, dropped = _choose(history)
    lines = sorted({line for checkpoint in kept for line in checkpoint.lines}, key=lambda line: line.number)
    inside = {line.record["sum"] for line in lines}
    wanted = {checksum for line in lines for checksum in line.bases}
    pool: dict[Value, int] = {}
    seeds = {
        checksum: {
            "graph": history.by_sum[checksum].graph,
            "values": {
                channel: pool.setdefault(value, len(pool)) for channel, value in history.by_sum[checksum].values.items()
            },
        }
        for checksum in sorted(wanted - inside)
    }

    def stored(value: Value) -> Json:
        """Artifacts are never looked for in a private value."""
        json = history.values.get(value)
        return json if value.private else shrink(json)

    unread = history.unread or Unread(0, "", Digests())
    return {
        "thread_id": history.thread_id,
        "lines": [[line.number, line.record] for line in lines],
        "seeds": seeds,
        "pool": [[v.channel, v.context.number, v.private, stored(v)] for v in pool],
        "unread": [
            max([unread.order, *(checkpoint.order for checkpoint in dropped)]),
            max([unread.id, *(checkpoint.id for checkpoint in dropped)]),
            unread.namespaces.text_with(checkpoint.ns for checkpoint in dropped),
        ],
        "artifacts": sorted(history.artifacts),
        "delta_channels": sorted(history.delta_channels),
        "private_channels": sorted(history.private_channels),
        "transcripts": history.transcripts,
    }


def from_window(window: Record, attachments: AttachmentReader) -> History:
    history = History(attachments)
    history.thread_id = window["thread_id"]
    history.artifacts.update(window["artifacts"])
    history.delta_channels.update(window["delta_channels"])
    history.private_channels.update(window["private_channels"])
    history.transcripts = {ns: dict(known) for ns, known in window["transcripts"].items()}
    pool = []
    for channel, number, private, json in window["pool"]:
        pool.append(
            Value(channel, json, LineContext(number, {}, bool(history.artifacts) and not private), derived=False)
        )
        pool[-1].private = private
    for checksum, seed in window["seeds"].items():
        values = {channel: pool[i] for channel, i in seed["values"].items()}
        history.by_sum[checksum] = Line(0, as_thread_record({"sum": checksum}), values, seed["graph"])
    for number, record in window["lines"]:
        history.add(record, number)
    order, checkpoint_id, namespaces = window["unread"]
    history.unread = Unread(order, checkpoint_id, Digests(namespaces)) if checkpoint_id else None
    return history


def _choose(history: History) -> tuple[list[Checkpoint], list[Checkpoint]]:
    """The checkpoints to keep and to drop. Each namespace keeps its newest, with no gaps."""
    root = history.namespaces.get("", [])
    live = root[-1:] + (subgraphs(history, root[-1]) if root else [])
    # A subgraph with its own memory is read again on each call.
    live += [inner[-1] for ns, inner in history.namespaces.items() if ns and ":" not in ns]
    needed = history.in_order[-_RECENT:] + root[-_RECENT:] + live
    for checkpoint in live:
        needed += _delta_ancestors(history, checkpoint)
    oldest: dict[str, float] = {}
    for checkpoint in needed:
        oldest[checkpoint.ns] = min(checkpoint.order, oldest.get(checkpoint.ns, checkpoint.order))
    # Writes whose checkpoint has not arrived are kept while they are recent.
    horizon = min((checkpoint.order for checkpoint in history.in_order[-_RECENT:]), default=0)
    kept: list[Checkpoint] = []
    dropped: list[Checkpoint] = []
    for checkpoint in history.by_id.values():
        if checkpoint.record:
            keep = checkpoint.order >= oldest.get(checkpoint.ns, float("inf"))
        else:
            keep = checkpoint.lines[-1].number >= horizon or checkpoint.id > history.in_order[-1].id
        (kept if keep else dropped).append(checkpoint)
    return kept, dropped


def _delta_ancestors(history: History, checkpoint: Checkpoint) -> list[Checkpoint]:
    channels = history.delta_channels.intersection(valueless_channels(checkpoint))
    found = []
    try:
        for ancestor, _ in history.delta_ancestors(checkpoint, channels):
            found.append(ancestor)
    except NeedsFullLog:
        pass  # Whoever needs the rest will read the whole log.
    return found
