"""Resolving a git conflict in a namespace of facts.

Both sides' lines are kept, but for those that one side has pruned. Each fact then gets the version of the side that
changed it, be it by a put, a hand edit or a prune.
"""

from __future__ import annotations

from collections.abc import Iterable

from .._core.errors import ConflictError
from .._core.json import Json, Record, brief, digest, loads
from .._facts.namespace import Change, Namespace
from .._store.cache import read_cache, write_cache
from .._store.git import Git
from .._store.layout import local
from .._store.lines import conflict_line
from .conflicts import Keep, Merged, without_blanks
from .fact_sides import FactSides, Side, is_same_fact
from .findings import keep_copy, replace_log

_MOST_NAMED = 5


def needs_merging(namespace: Namespace, git: Git) -> bool:
    """Whether git has left a conflict that `merge` has not resolved. Where a side has no file, there is no marker."""
    names = namespace.log.name, namespace.snapshot_name
    if any(conflict_line(namespace.store.storage.read(name) or b"") for name in names):
        return True
    is_deleted = any(name in git.unmerged and None in git.read(name, [":2", ":3"]) for name in names)
    progress = _progress(namespace, git) if git.unmerged.intersection(names) else "done"
    return progress == "started" or (is_deleted and progress != "done")


def merge_namespace(namespace: Namespace, git: Git, merged: Merged, keep: Keep | None) -> None:
    """Resolve one namespace. `keep` decides each fact that both sides have changed.

    Raises:
        ConflictError: There is such a fact, and no `keep`. Nothing was changed.
    """
    store, log = namespace.store, namespace.log
    with store.storage.locked(log.lock_name):
        # After a kill between the two files, the new log would pass for our side's own work.
        if _progress(namespace, git) != "started":
            lines = _resolved_lines(namespace, git, merged, keep)
            keep_copy(store, namespace.snapshot_name)
            _note_progress(namespace, git, "started", lines)
            replace_log(store, log.name, lines)
        namespace.rebuild_snapshot()
        _note_progress(namespace, git, "done", _lines_here(namespace))
    merged.files += [log.name, namespace.snapshot_name]


def _resolved_lines(namespace: Namespace, git: Git, merged: Merged, keep: Keep | None) -> list[bytes]:
    sides = FactSides(namespace, git)
    lines: dict[bytes, Record] = {}
    try:
        winners = _winners(sides)
        both = [key for key, winner in winners.items() if winner is None]
        if both and not keep:
            raise _needs_choice(namespace, both)
        kept, other = (sides.ours, sides.theirs) if keep == "ours" else (sides.theirs, sides.ours)
        lines = _joined_lines(sides, winners)
        # An edit that loses stays in the history.
        lines |= {other.latest[key]: other.record(key) for key in both if key in other.latest}
        last = {record["key"]: record for record in lines.values()}
        for key, winner in winners.items():
            winner = winner or kept
            if not is_same_fact(last.get(key, {}), winner.record(key)):
                line = winner.latest.get(key) or _deletion(namespace, last[key])
                lines.pop(line, None)
                lines[line] = loads(line)
        namespace.log.state_of(lines.values())  # It refuses a line of another namespace.
    finally:
        for name in set(sides.restored).difference(*(record.get("artifacts", ()) for record in lines.values())):
            namespace.store.storage.delete(namespace.log.attachments.artifact(name))
    merged.warnings += [f"{namespace.where}: both sides changed {brief(key)}, and {keep} is kept." for key in both]
    if not sides.has_base:
        merged.warnings.append(f"{namespace.where}: git has no common base, so a fact that was pruned may be back.")
    return list(lines)


def _winners(sides: FactSides) -> dict[str, Side | None]:
    """By key: the side whose version counts, or `None` if both have changed it."""
    base, ours, theirs, by_hand = sides.base, sides.ours, sides.theirs, sides.by_hand

    def has_changed(side: Side, other: Side, key: str) -> bool:
        if "value" not in side.record(key):
            # Its lack of use on one side is no reason to lose what the other has put.
            is_automatic = side.record(key).get("source") in ("expiry", "eviction")
            return not (base.agrees(side, key) or (is_automatic and has_changed(other, side, key)))
        line = side.latest[key]
        is_put_again = line in side.lines and line not in base.lines and side.lines[line].get("source") != "edit"
        return not base.agrees(side, key) or (is_put_again and "value" not in other.record(key))

    def winner(key: str) -> Side | None:
        if by_hand and not any(by_hand.agrees(side, key) for side in (base, ours, theirs)):
            return by_hand
        if ours.agrees(theirs, key):
            return ours
        if key in sides.disputed:
            return None
        if has_changed(ours, theirs, key):
            return None if has_changed(theirs, ours, key) else ours
        return theirs

    return {key: winner(key) for key in {**ours.latest, **theirs.latest, **(by_hand.latest if by_hand else {})}}


def _joined_lines(sides: FactSides, keys: Iterable[str]) -> dict[bytes, Record]:
    lines = sides.ours.lines | sides.theirs.lines
    pruned = {line for line in sides.base.lines if (line in sides.ours.lines) != (line in sides.theirs.lines)}
    if not pruned:
        return lines
    # A fact's first line may be gone, and that gave it its place in the order.
    place = {key: number for number, key in enumerate(keys)}
    in_order = sorted(lines, key=lambda line: place.get(lines[line]["key"], -1))
    return {line: lines[line] for line in in_order if line not in pruned}


def _deletion(namespace: Namespace, record: Record) -> bytes:
    """The line that deletes a fact of which the winning side has no trace."""
    return namespace.pack(tuple(record["namespace"]), Change(record["key"], source="command"), None, ())[1]


def _needs_choice(namespace: Namespace, keys: list[str]) -> ConflictError:
    named = ", ".join(map(brief, keys[:_MOST_NAMED])) + (" and more" if keys[_MOST_NAMED:] else "")
    choose = namespace.store.command("merge", "--keep", "ours", "--logs")
    return ConflictError(
        f"both sides have changed {named}, so nothing was changed here.",
        where=namespace.where,
        fix=f"Say whose version is the latest. The other stays in the history: {choose} (or theirs)",
    )


# git counts a conflict as open until `git add`, so how far this one has got is noted under `.local/`.


def _note_progress(namespace: Namespace, git: Git, progress: str, lines: list[bytes]) -> None:
    note = [progress, len(lines), _fingerprint(namespace, git, lines)]
    write_cache(namespace.store.storage, local(f"{namespace.folder}/merge.cache"), note)


def _progress(namespace: Namespace, git: Git) -> Json:
    """What was noted for this very conflict, if the log still starts with the lines that resolved it."""
    note = read_cache(namespace.store.storage, local(f"{namespace.folder}/merge.cache"))
    lines = _lines_here(namespace)
    if note and (note[1] or not lines) and note[2] == _fingerprint(namespace, git, lines[: note[1]]):
        return note[0]
    return None


def _fingerprint(namespace: Namespace, git: Git, lines: list[bytes]) -> str:
    stages = git.read(namespace.snapshot_name, [":2", ":3"]) + git.read(namespace.log.name, [":2", ":3"])
    return digest(b"\n".join([*lines, *filter(None, stages)]))


def _lines_here(namespace: Namespace) -> list[bytes]:
    return without_blanks(namespace.store.storage.read_log(namespace.log.name).lines)
