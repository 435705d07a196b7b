"""What every merge shares: the two sides of a file that git could not merge, and the report of what was done."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._backends.logfile import is_torn
from .._core.errors import CorruptionError, RepoCheckpointerError
from .._store.git import Git
from .._store.lines import conflict_line

Keep = Literal["ours", "theirs"]

_MARKER = re.compile(rb"([<|=>])\1{6}(?: .*)?")
# Each marker is known by its first byte, and starts a section of the file.
_OURS, _BASE, _THEIRS, _SHARED = b"<", b"|", b"=", b">"
_MAY_FOLLOW = {_OURS: [_SHARED], _BASE: [_OURS], _THEIRS: [_OURS, _BASE], _SHARED: [_THEIRS]}


@dataclass
class Merged:
    """The outcome of `merge`. Each kind adds to it."""

    files: list[str] = field(default_factory=list)
    """The names that were written."""
    latest: str | None = None
    """The checkpoint that the thread goes on from."""
    other_latest: str | None = None
    """The checkpoint where the side that was not kept ended."""
    added: int = 0
    """How many checkpoints only that side had."""
    notes: list[str] = field(default_factory=list)
    """What became of that which has no checkpoints, in words."""
    warnings: list[str] = field(default_factory=list)
    repeats: dict[tuple[str, str], str] = field(default_factory=dict)
    """A warning for each effect that both sides had, by our attempt. A key's file and a ledger can both hold it."""
    refused: list[RepoCheckpointerError] = field(default_factory=list)
    """Why each log that is still in conflict was left as it is."""


class Sides(NamedTuple):
    """A file's lines, without their endings, as each branch has them. A side that has no such file has none."""

    ours: list[bytes]
    theirs: list[bytes]

    def without_torn_ends(self) -> Sides:
        """The sides of a log."""
        return Sides(*map(without_torn_end, self))


def without_torn_end(lines: Iterable[bytes]) -> list[bytes]:
    """A log's lines, without the blank ones. A torn line that was committed was still never acknowledged."""
    whole = without_blanks(lines)
    return whole[:-1] if whole and is_torn(whole[-1]) else whole


def lines_of(data: bytes) -> list[bytes]:
    """Split a file that an editor or git may have given a byte order mark and Windows line ends."""
    if not data:
        return []
    return [line.rstrip(b"\r") for line in data.removeprefix(codecs.BOM_UTF8).split(b"\n")]


def without_blanks(lines: Iterable[bytes]) -> list[bytes]:
    """The lines that hold something, each without the white space around it."""
    return [line.strip() for line in lines if line.strip()]


def has_markers(lines: Iterable[bytes]) -> bool:
    """Whether a conflict starts among these lines."""
    return any(map(conflict_line, lines))


def from_markers(lines: Iterable[bytes], where: str) -> Sides:
    """Split a file at its conflict markers, in any of git's styles. What stands outside them goes to both sides."""
    sides = Sides([], [])
    section = _SHARED
    number = 0
    for number, line in enumerate(lines, 1):
        marker = _MARKER.fullmatch(line)
        if marker:
            if section not in _MAY_FOLLOW[marker[1]]:
                raise _unpaired(where, number)
            section = marker[1]
            continue
        if section in (_SHARED, _OURS):
            sides.ours.append(line)
        if section in (_SHARED, _THEIRS):
            sides.theirs.append(line)
    if section != _SHARED:
        raise _unpaired(where, number)
    return sides


def from_git(git: Git, name: str) -> tuple[bytes, bytes] | None:
    """During a merge: the file as each side had it. Markers cannot say that where git merged a part by itself."""
    ours, theirs, head, incoming = git.read(name, [":2", ":3", "HEAD", git.incoming or "HEAD"])
    if ours is not None or theirs is not None:
        return ours or b"", theirs or b""
    return (head or b"", incoming or b"") if git.incoming else None


def log_from_git(git: Git, name: str) -> Sides | None:
    """`from_git` for a log."""
    committed = from_git(git, name)
    return Sides(*map(lines_of, committed)).without_torn_ends() if committed else None


def _unpaired(where: str, number: int) -> CorruptionError:
    return CorruptionError(
        "the conflict markers do not pair up, so the two sides cannot be told apart.",
        where=f"{where}, line {number}",
        fix="Have git write them again with: git checkout --merge -- FILE",
    )
