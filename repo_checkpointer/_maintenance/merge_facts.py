"""Resolving a git conflict in a namespace of facts.

Both sides' lines are kept, but for those that one side has pruned. Each fact then gets the value of the side that
changed it, be it by a put, a hand edit or a prune.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

from .._core.errors import ConflictError
from .._core.json import Json, Record, brief, loads
from .._facts import snapshot
from .._facts.namespace import Change, Namespace
from .._store.git import Git
from .._store.lines import CONFLICT_MARKERS
from .attachments import find_artifact
from .conflicts import Keep, Merged, from_markers, lines_of, without_blanks, without_torn_end
from .findings import keep_copy, replace_log

_MOST_NAMED = 5
_SIDES = ("base", "ours", "theirs")


@dataclass
class _Side:
    """A namespace as one commit has it."""

    lines: dict[bytes, Record]
    """Those of its log, in order."""
    latest: dict[str, bytes]
    """By key: its last line, or a new one for a hand edit."""

    def value(self, key: str) -> Json:
        return loads(self.latest[key]).get("value") if key in self.latest else None

    def agrees(self, other: _Side, key: str) -> bool:
        return self.latest.get(key) == other.latest.get(key) or snapshot.is_same(self.value(key), other.value(key))


def is_deleted_on_one_side(namespace: Namespace, git: Git) -> bool:
    """Whether git has left one side's log in place, without markers, because the other has pruned every fact."""
    name = namespace.log.name
    return name in git.unmerged and {*git.read(name, [":2", ":3"])} == {None, namespace.store.storage.read(name)}


def merge_namespace(namespace: Namespace, git: Git, merged: Merged, keep: Keep | None) -> None:
    """Resolve one namespace, if it is in conflict. `keep` decides each fact that both sides have changed.

    Raises:
        ConflictError: There is such a fact, and no `keep`. Nothing was changed.
    """
    store, log = namespace.store, namespace.log
    names = log.name, namespace.snapshot_name
    has_markers = any(snapshot.has_markers(store.storage.read(name) or b"") for name in names)
    if not (has_markers or is_deleted_on_one_side(namespace, git)):
        return
    with store.storage.locked(log.lock_name):
        base, ours, theirs = _read_sides(namespace, git, merged)
        keys = list({**ours.latest, **theirs.latest})
        differing = [key for key in keys if not ours.agrees(theirs, key)]
        both = dict.fromkeys(key for key in differing if not (base.agrees(ours, key) or base.agrees(theirs, key)))
        if both and not keep:
            raise _needs_choice(namespace, list(both))

        lines = _joined_lines(base, ours, theirs, keys)
        last = {record["key"]: record.get("value") for record in lines.values()}
        for key in keys:
            is_ours = keep == "ours" if key in both else base.agrees(theirs, key)
            winner, loser = (ours, theirs) if is_ours else (theirs, ours)
            is_losers_edit = key in both and key in loser.latest and loser.latest[key] not in lines
            if is_losers_edit:
                _put_last(lines, loser.latest[key])  # It stays in the history.
            if is_losers_edit or not snapshot.is_same(last.get(key), winner.value(key)):
                _put_last(lines, winner.latest.get(key) or _deletion(namespace, loser, key))

        log.state_of(lines.values())  # It refuses a line of another namespace.
        _bring_back_artifacts(namespace, git, lines)
        keep_copy(store, namespace.snapshot_name)
        replace_log(store, log.name, lines)
        namespace.rebuild_snapshot()
    merged.files += names
    merged.warnings += [f"{namespace.where}: both sides changed {brief(key)}, and {keep} is kept." for key in both]


def _read_sides(namespace: Namespace, git: Git, merged: Merged) -> list[_Side]:
    """The common base, our side and theirs."""
    log = namespace.log
    logs = list(map(without_torn_end, _versions(namespace, git, log.name)))
    snapshots = _versions(namespace, git, namespace.snapshot_name)
    if len(logs) < len(_SIDES):
        logs.insert(0, list(filter(set(logs[1]).__contains__, logs[0])))
        if logs[1] != logs[2]:
            merged.warnings.append(f"{log.where}: git has no common base, so a fact that one side pruned may be back.")
    if len(snapshots) < len(_SIDES):
        snapshots.insert(0, [])
    # What a program has added since the last commit is ours too.
    known = set(chain(*logs))
    here = without_blanks(namespace.store.storage.read_log(log.name).lines)
    logs[1] += (line for line in here if line not in known and not line.startswith(CONFLICT_MARKERS))
    return [_read_side(namespace, *side) for side in zip(_SIDES, logs, snapshots, strict=True)]


def _versions(namespace: Namespace, git: Git, name: str) -> list[list[bytes]]:
    """A file's lines in the base, on our side and on theirs. Where only its markers tell, the base is left out."""
    found = git.read(name, [":1", ":2", ":3"] if name in git.unmerged else git.joining)
    if any(found):
        return [lines_of(data or b"") for data in found]
    storage = namespace.store.storage
    return list(from_markers(lines_of(storage.read(name) or b""), storage.describe(name)))


def _read_side(namespace: Namespace, side: str, lines: list[bytes], shown: list[bytes]) -> _Side:
    log = namespace.log
    records = [record for _, record in log.parse(lines, where=f"{log.where} ({side})")]
    latest = {record["key"]: line for line, record in zip(lines, records, strict=True)}
    data, where = b"\n".join(shown), f"{namespace.where} ({side})"
    if data and snapshot.lines_behind(data) is None:
        log.state = state = log.state_of(records)
        edit = snapshot.find_edit(snapshot.parse(data, log, where), log, records, where, namespace.edited_at())
        for change in namespace.changes_of(edit, state.facts):
            latest[change.key] = namespace.pack(edit.labels, change, state.facts.get(change.key), state.schemas)[1]
    return _Side(dict(zip(lines, records, strict=True)), latest)


def _joined_lines(base: _Side, ours: _Side, theirs: _Side, keys: list[str]) -> dict[bytes, Record]:
    lines = ours.lines | theirs.lines
    pruned = {line for line in base.lines if (line in ours.lines) != (line in theirs.lines)}
    if not pruned:
        return lines
    # A fact's first line may be gone, and that gave it its place in the order.
    place = {key: number for number, key in enumerate(keys)}
    return {
        line: lines[line] for line in sorted(lines, key=lambda line: place[lines[line]["key"]]) if line not in pruned
    }


def _put_last(lines: dict[bytes, Record], line: bytes) -> None:
    lines.pop(line, None)
    lines[line] = loads(line)


def _deletion(namespace: Namespace, other: _Side, key: str) -> bytes:
    """The line for a fact that the winning side has no trace of."""
    labels = tuple(loads(other.latest[key])["namespace"])
    return namespace.pack(labels, Change(key, source="command"), None, ())[1]


def _bring_back_artifacts(namespace: Namespace, git: Git, lines: dict[bytes, Record]) -> None:
    """One side may have pruned a large value that the other has put again."""
    store = namespace.store
    for name in {name for record in lines.values() for name in record.get("artifacts", ())}:
        path = namespace.log.attachments.artifact(name)
        if store.storage.stamp(path) is None:
            data = find_artifact(store, git, namespace.folder, name)
            if data is not None:
                store.storage.write(path, data)


def _needs_choice(namespace: Namespace, keys: list[str]) -> ConflictError:
    named = ", ".join(map(brief, keys[:_MOST_NAMED])) + (" and more" if keys[_MOST_NAMED:] else "")
    choose = namespace.store.command("merge", "--logs", "--keep", "ours")
    return ConflictError(
        f"both sides have changed {named}, so nothing was changed here.",
        where=namespace.where,
        fix=f"Say whose version is the latest. The other stays in the history: {choose} (or theirs)",
    )
