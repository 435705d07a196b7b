"""Resolving a git conflict in a namespace of facts. Both sides' versions and hand edits are kept."""

from __future__ import annotations

from .._core.errors import ConflictError
from .._core.json import Json, Record, brief, loads
from .._facts import snapshot
from .._facts.namespace import Namespace
from .._store.git import Git
from .conflicts import Keep, Merged, Sides, from_git, from_markers, has_markers, lines_of, without_blanks
from .findings import keep_copy, replace_log

_MOST_NAMED = 5


def merge_namespace(namespace: Namespace, merged: Merged, keep: Keep | None) -> None:
    """Resolve one namespace, if it is in conflict. `keep` decides each fact that both sides have changed.

    Raises:
        ConflictError: There is such a fact, and no `keep`. Nothing was changed.
    """
    store, log = namespace.store, namespace.log
    if not any(snapshot.has_markers(store.storage.read(name) or b"") for name in (log.name, namespace.snapshot_name)):
        return
    with store.storage.locked(log.lock_name):
        git = Git(store.storage)
        sides, wanted = _log_sides(namespace, git)
        shared = set(sides.ours) & set(sides.theirs)
        edits = _hand_edits(namespace, git, sides)
        ours, theirs = (
            [line for line in side if line in wanted and line not in shared] + edited
            for side, edited in zip(sides, edits, strict=True)
        )
        both = _changed_on_both_sides(ours, theirs)
        if both and not keep:
            named = ", ".join(map(brief, both[:_MOST_NAMED])) + (" and more" if both[_MOST_NAMED:] else "")
            choose = store.command("merge", "--logs", "--keep", "ours")
            raise ConflictError(
                f"both sides have changed {named}, so nothing was changed here.",
                where=namespace.where,
                fix=f"Say whose version is the latest. The other stays in the history: {choose} (or theirs)",
            )
        last = theirs + ours if both and keep == "ours" else ours + theirs
        lines = [line for line in sides.ours if line in shared] + last
        log.state_of(map(loads, lines))  # It refuses a line of another namespace.
        keep_copy(store, namespace.snapshot_name)
        replace_log(store, log.name, lines)
        namespace.rebuild_snapshot()
    merged.files += [log.name, namespace.snapshot_name]
    merged.warnings += [f"{namespace.where}: both sides changed {brief(key)}, and {keep} is kept." for key in both]


def _log_sides(namespace: Namespace, git: Git) -> tuple[Sides, set[bytes]]:
    """Each side's lines, checked, and those of them all that neither side has pruned."""
    log = namespace.log
    here = namespace.store.storage.read_log(log.name).lines
    sides = _sides(git, log.name, here, log.where).without_torn_ends()
    for side, lines in sides._asdict().items():
        list(log.parse(lines, where=f"{log.where} ({side})"))
    both = {*sides.ours, *sides.theirs}
    if not has_markers(here):
        # git has merged the log, and a program may have added to it since.
        list(log.parse(here))
        sides.ours.extend(line for line in without_blanks(here) if line not in both)
        return sides, set(without_blanks(here))
    base = without_blanks(lines_of(git.read(log.name, [":1"])[0] or b""))
    return sides, both.difference(base)


def _sides(git: Git, name: str, here: list[bytes], where: str) -> Sides:
    committed = from_git(git, name)
    return Sides(*map(lines_of, committed)) if committed else from_markers(here, where)


def _hand_edits(namespace: Namespace, git: Git, logs: Sides) -> list[list[bytes]]:
    """For each side, new lines for what a person has changed in its snapshot."""
    log = namespace.log
    here = lines_of(namespace.store.storage.read(namespace.snapshot_name) or b"")
    at = namespace.edited_at()
    found: list[list[bytes]] = []
    for side, shown, lines in zip(
        Sides._fields, _sides(git, namespace.snapshot_name, here, namespace.where), logs, strict=True
    ):
        found.append([])
        data, where = b"\n".join(shown), f"{namespace.where} ({side})"
        if not data or snapshot.lines_behind(data) is not None:
            continue
        records: list[Record] = list(map(loads, lines))
        log.state = state = log.state_of(records)
        edit = snapshot.find_edit(snapshot.parse(data, log, where), log, records, where, at)
        for change in namespace.changes_of(edit, state.facts):
            found[-1].append(namespace.pack(edit.labels, change, state.facts.get(change.key), state.schemas)[1])
    return found


def _changed_on_both_sides(ours: list[bytes], theirs: list[bytes]) -> list[str]:
    """The keys to which the two sides' own lines give different values."""
    our_values, their_values = map(_last_values, (ours, theirs))
    return [key for key, value in our_values.items() if not snapshot.is_same(value, their_values.get(key, value))]


def _last_values(lines: list[bytes]) -> dict[str, Json]:
    return {record["key"]: record.get("value") for record in map(loads, lines)}
