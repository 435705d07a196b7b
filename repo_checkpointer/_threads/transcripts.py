"""Transcript channels: lists of messages to which a LangGraph checkpoint only points, by an id and a last entry.

A put brings just the entries that it adds. Here the channel's value is its whole list of entries, which the log stores
as it does any list. This module works out that list, and holds each put to LangGraph's rules. Entries count from 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from .._core.errors import UsageError
from .._core.json import Json, Record
from .history import Checkpoint, History
from .records import TranscriptPointer
from .status import transcript_in


class TranscriptConflict(Exception):
    """Two saves disagree about an entry. The adapter raises LangGraph's own error for this."""


class TranscriptWrite(NamedTuple):
    """What a checkpoint adds to a transcript: the entries `base + 1` to `head`, each as `{"id": ..., "value": ...}`."""

    id: str
    base: int
    head: int
    seqs: list[int]
    """The number that the caller gave each entry."""
    entries: list[Record]
    is_versioned: bool
    """Whether its channel has a new version in this checkpoint."""
    parent: str | None = None
    """For a fork: the transcript whose first `fork_seq` entries it shares."""
    fork_seq: int | None = None


def last_entry(history: History, ns: str, transcript_id: str) -> int:
    """The number of a transcript's last stored entry, or 0."""
    pointer = history.transcripts.get(ns, {}).get(transcript_id)
    return pointer["head"] if pointer else 0


def entries_of(history: History, ns: str, transcript_id: str, head: int, near: Checkpoint | None) -> list[Json]:
    """Entries 1 to `head`. After a merge two branches can hold the same transcript, so `near`'s comes first."""
    if head == 0:
        return []
    if head <= last_entry(history, ns, transcript_id):
        candidates = history.newest_first(ns)
        if near:
            candidates = chain([near], history.ancestors(near), candidates)
        for checkpoint in candidates:
            for channel, pointer in checkpoint.record.get("transcripts", {}).items():
                if pointer["id"] == transcript_id and 0 <= head <= pointer["head"]:
                    return transcript_in(history, checkpoint, channel)[:head]
    raise UsageError(
        f"it has no entries through {head} in this thread and namespace.",
        where=f"Transcript {transcript_id}",
        fix="Use the pointer of a checkpoint that is stored there.",
    )


def transcript_values(
    history: History, ns: str, checkpoint_id: str, parent_id: str | None, additions: Mapping[str, TranscriptWrite]
) -> tuple[dict[str, Json], dict[str, TranscriptPointer]]:
    """Check a put against LangGraph's rules. Returns the channels' values, and the line's `transcripts`."""
    stored = history.find(ns, checkpoint_id)
    if stored:
        values = {channel: _replayed(history, stored, channel, added) for channel, added in additions.items()}
        return values, {channel: stored.record["transcripts"][channel] for channel in additions}

    parent = history.find(ns, parent_id) if parent_id else None
    inherited = parent.record.get("transcripts", {}) if parent else {}
    parent_heads = {pointer["id"]: pointer["head"] for channel, pointer in inherited.items() if channel in additions}
    values = {}
    pointers: dict[str, TranscriptPointer] = {}
    for channel, added in additions.items():
        require_rule(all(added.id != other["id"] for other in pointers.values()), added.id, "one put writes it twice")
        known = history.transcripts.get(ns, {}).get(added.id)
        _check(added, known, parent_heads)
        continues = added.parent if added.parent and not known else added.id
        values[channel] = entries_of(history, ns, continues, added.base, parent) + added.entries
        pointers[channel] = _pointer(added, known)
    return values, pointers


def require_rule(condition: object, transcript_id: str, cause: str) -> None:
    """Refuse a put that breaks one of LangGraph's rules for transcripts."""
    if not condition:
        raise UsageError(
            f"{cause}. Nothing was saved.",
            where=f"Transcript {transcript_id}",
            fix="Mend the code that made this checkpoint.",
        )


def _check(added: TranscriptWrite, known: TranscriptPointer | None, parent_heads: dict[str, int]) -> None:
    """The rules for a new checkpoint. `known` is the transcript's furthest pointer so far."""
    name = added.id
    require_rule(
        (added.parent is None) == (added.fork_seq is None), name, "a fork needs both its parent and its fork_seq"
    )
    is_numbered = added.head >= added.base and added.seqs == list(range(added.base + 1, added.head + 1))
    require_rule(is_numbered, name, f"the entries must be numbered {added.base + 1} to {added.head}, not {added.seqs}")
    if known and added.parent is not None:
        is_same_fork = (added.parent, added.fork_seq) == (known.get("parent"), known.get("fork_seq"))
        require_rule(is_same_fork, name, "it was stored with another fork point")

    if not added.is_versioned:
        require_rule(not added.entries, name, "a channel without a new version cannot add entries")
        require_rule(known and 0 <= added.head <= known["head"], name, "a carried pointer must name stored entries")
    elif known:
        follows_parent = parent_heads.get(name) == added.base
        require_rule(follows_parent, name, f"the parent checkpoint does not point at its entry {added.base}")
        if added.entries and added.base < known["head"]:
            raise TranscriptConflict(f"Transcript {name} already has an entry {added.base + 1}.")
    else:
        require_rule(added.base == (added.fork_seq or 0), name, "a new transcript starts at its fork_seq, or at 0")
        if added.parent is not None:
            is_held = 0 <= added.base <= parent_heads.get(added.parent, -1)
            require_rule(is_held, name, f"the parent checkpoint does not hold {added.parent} through {added.base}")


def _pointer(added: TranscriptWrite, known: TranscriptPointer | None) -> TranscriptPointer:
    if known:
        return {**known, "head": added.head}
    if added.parent is None or added.fork_seq is None:
        return {"id": added.id, "head": added.head}
    return {"id": added.id, "head": added.head, "parent": added.parent, "fork_seq": added.fork_seq}


def _replayed(history: History, stored: Checkpoint, channel: str, added: TranscriptWrite) -> Json:
    """The entries of a checkpoint that is put a second time, which must not change them."""
    pointer = stored.record.get("transcripts", {}).get(channel)
    is_unmoved = pointer and (pointer["id"], pointer["head"]) == (added.id, added.head)
    require_rule(is_unmoved, added.id, "a replay moves its pointer")
    entries = transcript_in(history, stored, channel)
    for seq, entry in zip(added.seqs, added.entries, strict=True):
        if not 0 < seq <= len(entries) or entries[seq - 1]["id"] != entry["id"]:
            raise TranscriptConflict(f"Transcript {added.id}: a replay changes its entry {seq}.")
    return entries
