"""A conflicted namespace of facts as the common base and each side of a git merge have it, hand edits included."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from .._core.errors import ConflictError, SchemaError
from .._core.json import BAD_JSON, Json, Record, loads
from .._facts import snapshot
from .._facts.namespace import Namespace
from .._store.git import Git
from .._store.lines import conflict_line
from .attachments import find_artifact
from .conflicts import from_markers, lines_of, without_blanks, without_torn_end

# Those in a base that git has made up of several are longer than seven characters.
_MARKER = re.compile(rb"([<|=>])\1{6}")


@dataclass
class Side:
    """A namespace as one commit has it."""

    lines: dict[bytes, Record] = field(default_factory=dict)
    """Those of its log, in order."""
    latest: dict[str, bytes] = field(default_factory=dict)
    """By key: its last line, or a new one for a hand edit."""

    def record(self, key: str) -> Record:
        return loads(self.latest[key]) if key in self.latest else {}

    def agrees(self, other: Side, key: str) -> bool:
        return self.latest.get(key) == other.latest.get(key) or is_same_fact(self.record(key), other.record(key))


def is_same_fact(a: Record, b: Record) -> bool:
    return all(snapshot.is_same(a.get(name), b.get(name)) for name in ("value", "ttl", "index"))


class FactSides:
    """The base, ours and theirs of one namespace. Making one reads them, so do that under the namespace's lock.

    Attributes:
        by_hand: What a person has made of the conflicted snapshot, if they have resolved it.
        has_base: False if only the markers tell of the conflict. The lines that both sides have stand in for it.
        disputed: The keys on which several common bases disagree.
        restored: The artifacts that were brought back, since one side has pruned what the other refers to.
    """

    def __init__(self, namespace: Namespace, git: Git) -> None:
        self._namespace = namespace
        self._git = git
        self._log = log = namespace.log
        self._storage = storage = namespace.store.storage
        self.restored: list[str] = []
        self._here = [line for line in without_blanks(storage.read_log(log.name).lines) if not _MARKER.match(line)]

        logs = list(map(without_torn_end, self._versions(log.name)))
        snapshots = [b"\n".join(lines) for lines in self._versions(namespace.snapshot_name)]
        self.has_base = len(logs) == 3 or logs[0] == logs[1]
        # After a stash or a squash, git tells nothing of a file that had no conflict.
        is_log_unknown = len(logs) == 2 and logs[0] == logs[1]
        if len(logs) == 2:
            logs.insert(0, list(filter(set(logs[1]).__contains__, logs[0])))
        if len(snapshots) == 2:
            snapshots.insert(0, b"")
        self.disputed = _disputed_keys(logs[0])
        logs[0] = [line for line in logs[0] if not _MARKER.match(line)]

        read = self._by_snapshot if is_log_unknown else self._by_log
        try:
            self.base = read("base", logs[0], snapshots[0])
        except (ConflictError, SchemaError):
            self.base = read("base", logs[0], b"")  # Nobody could read that edit, and the sides have mended it.
        self.ours = read("ours", logs[1], snapshots[1])
        self.theirs = read("theirs", logs[2], snapshots[2])
        # What a program has added since is ours too.
        known = set(chain(self.base.lines, self.ours.lines, self.theirs.lines))
        added = self._logged("here", [line for line in self._here if line not in known])
        self.ours.lines |= added.lines
        self.ours.latest |= added.latest

        self.by_hand = None
        shown = b"\n".join(lines_of(storage.read(namespace.snapshot_name) or b""))
        is_resolved = namespace.snapshot_name in git.unmerged and not conflict_line(shown)
        if is_resolved and shown and shown not in snapshots and snapshot.lines_behind(shown) is None:
            self.by_hand = self._as_shown("as resolved", shown)

    def _versions(self, name: str) -> list[list[bytes]]:
        """A file's lines in the base, on our side and on theirs. Where git does not tell, the base is left out."""
        git = self._git
        found = git.read(name, [":1", ":2", ":3"] if name in git.unmerged else git.joining)
        if any(found):
            return [lines_of(data or b"") for data in found]
        return list(from_markers(lines_of(self._storage.read(name) or b""), self._storage.describe(name)))

    def _logged(self, side: str, lines: list[bytes]) -> Side:
        """A side without its snapshot."""
        records = [record for _, record in self._log.parse(lines, where=f"{self._log.where} ({side})")]
        for name in {name for record in records for name in record.get("artifacts", ())}:
            self._restore(name)
        pairs = list(zip(lines, records, strict=True))
        return Side(dict(pairs), {record["key"]: line for line, record in pairs})

    def _by_log(self, side: str, lines: list[bytes], shown: bytes) -> Side:
        found = self._logged(side, lines)
        if shown and snapshot.lines_behind(shown) is None:
            where = f"{self._namespace.where} ({side})"
            document = snapshot.parse(shown, self._log, where)
            records = list(map(loads, lines))
            self._add_edit(found, snapshot.find_edit(document, self._log, records, where, self._namespace.edited_at()))
        return found

    def _by_snapshot(self, side: str, lines: list[bytes], shown: bytes) -> Side:
        """A side whose log is not known. Its snapshot names its lines, unless the other side has pruned them."""
        if not shown:
            return Side()
        mark = snapshot.parse(shown, self._log, f"{self._namespace.where} ({side})").get("log", "0:")
        own = lines[: int(mark.partition(":")[0])]
        if self._log.state_of(self._logged(side, own).lines.values()).mark == mark:
            return self._by_log(side, own, shown)
        return self._as_shown(side, shown)

    def _as_shown(self, side: str, shown: bytes) -> Side:
        """A side that has the facts in a snapshot, and no lines."""
        document = snapshot.parse(shown, self._log, f"{self._namespace.where} ({side})")
        here = self._logged("here", self._here)
        facts: dict[str, Json] = document["facts"]
        values = {
            key: value for key, value in facts.items() if not snapshot.is_same(here.record(key).get("value"), value)
        }
        self._add_edit(here, snapshot.FactEdit(tuple(document["namespace"]), values, self._namespace.edited_at()))
        return Side({}, {key: here.latest[key] for key in facts})

    def _add_edit(self, side: Side, edit: snapshot.FactEdit) -> None:
        # The edit is checked against the schemas that this side's log names.
        self._log.state = state = self._log.state_of(side.lines.values())
        for change in self._namespace.changes_of(edit, state.facts):
            earlier = state.facts.get(change.key)
            side.latest[change.key] = self._namespace.pack(edit.labels, change, earlier, state.schemas)[1]

    def _restore(self, name: str) -> None:
        path = self._log.attachments.artifact(name)
        if self._storage.stamp(path) is None:
            data = find_artifact(self._namespace.store, self._git, self._namespace.folder, name)
            if data is not None:
                self._storage.write(path, data)
                self.restored.append(name)


def _disputed_keys(base: list[bytes]) -> set[str]:
    """The keys on both sides of a conflict in the base itself."""
    keys: dict[bytes, set[str]] = {b"<": set(), b"=": set()}
    section = b">"
    for line in base:
        if _MARKER.match(line):
            section = line[:1]
        elif section in keys:
            with suppress(*BAD_JSON, KeyError, TypeError):  # Reading the base reports it.
                keys[section].add(loads(line)["key"])
    return keys[b"<"] & keys[b"="]
