"""Transcript channels. A checkpoint's value is its whole list of entries, which the log stores as any list."""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain
from typing import Any, NamedTuple

from .._codec import Codec
from .._codec.langchain import channel_types
from .._core.errors import UsageError
from .._core.json import Json, Path, Record
from .._threads.history import Checkpoint, History
from .._threads.status import transcript_in


class Addition(NamedTuple):
    """A `_TranscriptWrite`, with its entries encoded as `{"id": ..., "value": ...}`."""

    id: str
    base: int
    head: int
    seqs: list[int]
    entries: list[Record]
    parent: str | None = None
    fork_seq: int | None = None


def addition_of(value: Any, codec: Codec, where: str, path: Path) -> Addition | None:
    types = channel_types()
    if type(value) is types.TranscriptRef:
        return Addition(value.transcript_id, value.head, value.head, [], [])
    if type(value) is not types.TranscriptWrite:
        return None
    for entry in value.entries:
        _require(
            isinstance(entry.message_id, str) and entry.message_id, value.transcript_id, "an entry has no message_id"
        )
    entries = [{"id": entry.message_id, "value": codec.encode(entry.value, where, path)} for entry in value.entries]
    seqs = [entry.seq for entry in value.entries]
    return Addition(
        value.transcript_id, value.base, value.head, seqs, entries, value.parent_transcript_id, value.fork_seq
    )


def entries_of(history: History, ns: str, transcript_id: str, head: int, near: Checkpoint | None) -> list[Json]:
    """Entries 1 to `head`. After a merge two branches can hold the same transcript, so `near`'s comes first."""
    if head == 0:
        return []
    if head <= last_entry(history, ns, transcript_id):
        lineage = chain([near], history.ancestors(near)) if near else ()
        for checkpoint in chain(lineage, history.newest_first(ns)):
            for channel, pointer in checkpoint.record.get("transcripts", {}).items():
                if pointer["id"] == transcript_id and 0 <= head <= pointer["head"]:
                    return transcript_in(history, checkpoint, channel)[:head]
    raise UsageError(f"Transcript {transcript_id}: it has no entries through {head} in this thread and namespace.")


def last_entry(history: History, ns: str, transcript_id: str) -> int:
    return int(history.transcripts.get(ns, {}).get(transcript_id, {}).get("head", 0))


def stage(
    history: History,
    ns: str,
    checkpoint_id: str,
    parent_id: str | None,
    additions: dict[str, Addition],
    versioned: Collection[str],
) -> tuple[dict[str, Json], Record]:
    """Check a put against LangGraph's rules. Returns the channels' values, and the line's `transcripts`."""
    if stored := history.find(ns, checkpoint_id):
        values = {channel: _replayed(history, stored, channel, added) for channel, added in additions.items()}
        return values, {channel: stored.record["transcripts"][channel] for channel in additions}
    parent = history.find(ns, parent_id) if parent_id else None
    inherited = parent.record.get("transcripts", {}) if parent else {}
    heads = {pointer["id"]: pointer["head"] for channel, pointer in inherited.items() if channel in additions}
    values = {}
    pointers: Record = {}
    for channel, added in additions.items():
        _require(all(added.id != other["id"] for other in pointers.values()), added.id, "one put writes it twice")
        known = history.transcripts.get(ns, {}).get(added.id)
        _check(added, known, heads, is_versioned=channel in versioned)
        source = added.id if known else added.parent or added.id
        values[channel] = entries_of(history, ns, source, added.base, parent) + added.entries
        fork = {"parent": added.parent, "fork_seq": added.fork_seq} if added.parent is not None else {}
        pointers[channel] = (known or {"id": added.id, "head": 0, **fork}) | {"head": added.head}
    return values, pointers


def _check(added: Addition, known: Record | None, heads: dict[str, int], *, is_versioned: bool) -> None:
    name = added.id
    _require((added.parent is None) == (added.fork_seq is None), name, "a fork needs both its parent and its fork_seq")
    _require(
        added.head >= added.base and added.seqs == list(range(added.base + 1, added.head + 1)),
        name,
        f"the entries must be numbered {added.base + 1} to {added.head}, not {added.seqs}",
    )
    if known and added.parent is not None:
        same_fork = (added.parent, added.fork_seq) == (known.get("parent"), known.get("fork_seq"))
        _require(same_fork, name, "it was stored with another fork point")
    if not is_versioned:
        _require(not added.entries, name, "a channel without a new version cannot add entries")
        _require(known and 0 <= added.head <= known["head"], name, "a carried pointer must name stored entries")
    elif known:
        _require(heads.get(name) == added.base, name, f"the parent checkpoint does not point at its entry {added.base}")
        if added.entries and added.base < known["head"]:
            raise channel_types().TranscriptConflictError(f"Transcript {name} already has an entry {added.base + 1}.")
    else:
        _require(added.base == (added.fork_seq or 0), name, "a new transcript starts at its fork_seq, or at 0")
        if added.parent is not None:
            is_held = 0 <= added.base <= heads.get(added.parent, -1)
            _require(is_held, name, f"the parent checkpoint does not hold {added.parent} through {added.base}")


def _replayed(history: History, stored: Checkpoint, channel: str, added: Addition) -> Json:
    pointer = stored.record.get("transcripts", {}).get(channel, {})
    _require((pointer.get("id"), pointer.get("head")) == (added.id, added.head), added.id, "a replay moves its pointer")
    entries = transcript_in(history, stored, channel)
    for seq, entry in zip(added.seqs, added.entries, strict=True):
        if not 0 < seq <= len(entries) or entries[seq - 1]["id"] != entry["id"]:
            raise channel_types().TranscriptConflictError(f"Transcript {added.id}: a replay changes its entry {seq}.")
    return entries


def _require(condition: object, transcript_id: str, cause: str) -> None:
    if not condition:
        raise UsageError(f"Transcript {transcript_id}: {cause}. Nothing was saved.")
