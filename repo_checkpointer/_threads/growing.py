"""Writing out a document again and again, when most of it is one list that only grows, as a chat does."""

from __future__ import annotations

import os
from collections.abc import Callable
from operator import is_
from typing import NamedTuple

from .._core.json import Json, Record, dumps
from .._core.paths import with_value_at

_FEWEST_ITEMS = 32
# A snapshot's deepest list is `delta_channels.NAME.seed`. A user's own large object is not searched.
_DEPTH = 3
_MOST_KEYS = 64

_MARK = os.urandom(16).hex()
"""Stands in the list while the rest is written. It never leaves this module, so no value has it."""
_WRITTEN_MARK = dumps(_MARK)


class _Written(NamedTuple):
    """The longest list of a document that was written."""

    path: tuple[str, ...]
    items: list[Json]
    text: bytearray
    """Each item, after the comma and the indentation that lead to it. Or nothing, if that was not kept."""


_NOTHING = _Written((), [], bytearray())


class GrowingWriter:
    """Gives the bytes that `write` does, but keeps the text of a document's longest list for the next time.

    Items are known by their identity, so they must never be changed. It is not safe for threads.
    """

    def __init__(self, write: Callable[[Json], bytes]) -> None:
        self._write = write
        self._last = _NOTHING

    def write(self, document: Record) -> bytes:
        path, items = _longest_list(document, _DEPTH)
        last, self._last = self._last, _NOTHING  # So that Ctrl-C leaves no text that is half extended.
        if len(items) < _FEWEST_ITEMS:
            return self._write(document)
        has_grown = path == last.path and len(items) >= len(last.items) and all(map(is_, items, last.items))
        if has_grown:
            text = last.text
            data = self._extend(text, document, path, items[len(last.items) :] if text else items)
        else:
            # Many lists are written only once, or differ each time. So no text is kept yet.
            text = bytearray()
            data = self._write(document)
        self._last = _Written(path, items.copy(), text)
        return data

    def _extend(self, text: bytearray, document: Record, path: tuple[str, ...], more: list[Json]) -> bytes:
        """Add items to a list's text. Returns the document, with that text as its list."""
        outline = self._write(with_value_at(document, path, [_MARK, *more, _MARK]))
        before, between, after = outline.split(_WRITTEN_MARK)
        added, _, indentation = between.rpartition(b",")
        text += added
        return b"".join((before, memoryview(text)[1 + len(indentation) :], after))


def _longest_list(document: Record, depth: int) -> tuple[tuple[str, ...], list[Json]]:
    """The keys that lead to the longest list near the top of a document, and that list."""
    path: tuple[str, ...] = ()
    longest: list[Json] = []
    for key, value in document.items():
        keys: tuple[str, ...] = ()
        if type(value) is dict and depth > 1 and len(value) <= _MOST_KEYS:
            keys, value = _longest_list(value, depth - 1)
        if type(value) is list and len(value) > len(longest):
            path, longest = (key, *keys), value
    return path, longest
