"""The two sides of a file that git could not merge."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from typing import NamedTuple

from .._backends.logfile import is_torn
from .._core.errors import CorruptionError
from .._store.git import Git

_MARKER = re.compile(rb"([<|=>])\1{6}(?: .*)?")
_FOLLOWS = {b"<": (b">",), b"|": (b"<",), b"=": (b"<", b"|"), b">": (b"=",)}


class Sides(NamedTuple):
    """Lines without their endings. A side that has no such file has none."""

    ours: list[bytes]
    theirs: list[bytes]

    def without_torn_ends(self) -> Sides:
        """For logs. A torn line that was committed was still never acknowledged."""
        sides = ([line.strip() for line in side if line.strip()] for side in self)
        return Sides(*(side[:-1] if side and is_torn(side[-1]) else side for side in sides))


def lines_of(data: bytes) -> list[bytes]:
    return [line.rstrip(b"\r") for line in data.removeprefix(codecs.BOM_UTF8).split(b"\n")] if data else []


def from_markers(lines: Iterable[bytes], where: str) -> Sides:
    """In any of git's styles. What stands outside the markers goes to both sides."""
    sides, last, number = Sides([], []), b">", 0
    for number, line in enumerate(lines, 1):
        if not (marker := _MARKER.fullmatch(line)):
            for side in {b">": sides, b"<": [sides.ours], b"=": [sides.theirs], b"|": ()}[last]:
                side.append(line)
        elif last in _FOLLOWS[marker[1]]:
            last = marker[1]
        else:
            raise _unpaired(where, number)
    if last != b">":
        raise _unpaired(where, number)
    return sides


def from_git(git: Git, name: str) -> tuple[bytes, bytes] | None:
    """During a merge: the file as each side had it. Markers cannot say that where git merged a part by itself."""
    ours, theirs, head, incoming = git.read(name, [":2", ":3", "HEAD", git.incoming or "HEAD"])
    if ours is not None or theirs is not None:
        return ours or b"", theirs or b""
    return (head or b"", incoming or b"") if git.incoming else None


def _unpaired(where: str, number: int) -> CorruptionError:
    return CorruptionError(
        f"{where}, line {number}: the conflict markers do not pair up, so the two sides cannot be told apart. "
        "Have git write them again with: git checkout --merge -- FILE"
    )
