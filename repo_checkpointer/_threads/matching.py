"""Finding the stretches that two long texts or lists share, in time that is linear in their length.

It goes through the new text once. Where that parts from the old one, it takes a short sample, looks for it near the
same place in the old text, and extends a hit both ways. The longer it finds nothing, the wider it looks and the more
it skips. Lines play no part, so text without any does as well. The result is good, and not the best possible:
`difflib` finds more, but takes quadratic time on text that repeats itself.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import NamedTuple

from .._core.json import Json, dumps, same

_NEAR = 1024
"""How far from the expected place a first search goes."""
_WIDENING = 32
"""How much further it goes for each character that has found no match."""
_WHOLE_SEARCHES = 16
"""How often all of the old text is searched before the widening has come that far."""
_LONGEST_SLICE = 1 << 15
_SAMPLE_CHARACTERS = 32
_SAMPLE_ITEMS = 4


class Match(NamedTuple):
    """A stretch that is in both."""

    old_start: int
    new_start: int
    length: int


def common_start(old: Json, new: Json, old_start: int = 0, new_start: int = 0) -> int:
    """How many items or characters two lists or two texts have alike, from these places on."""
    most = min(len(old) - old_start, len(new) - new_start)
    if type(new) is str and not old_start and new.startswith(old, new_start):
        return most
    return _alike(old, new, old_start, new_start, most, backward=False)


def text_matches(old: str, new: str, start: int) -> Iterator[Match]:
    """The shared stretches, in the order of `new`. The first `start` characters of both are known to be alike."""
    return _matches(old, new, start, _SAMPLE_CHARACTERS)


def list_matches(old: list[Json], new: list[Json]) -> Iterator[Match]:
    """The shared runs of items, in the order of `new`."""
    for match in _matches(_as_text(old), _as_text(new), 0, _SAMPLE_ITEMS):
        # Two different items may have got the same character.
        length = _alike(old, new, match.old_start, match.new_start, match.length, backward=False)
        if length:
            yield match._replace(length=length)


def _as_text(items: list[Json]) -> str:
    """One character for each item."""
    return "".join([chr(hash(dumps(item)) % sys.maxunicode) for item in items])


def _matches(old: str, new: str, start: int, sample_length: int) -> Iterator[Match]:
    """The stretches of at least two samples' length."""
    old_end = new_end = position = start  # The ends are those of the last match.
    whole_searches = _WHOLE_SEARCHES
    while position + sample_length <= len(new):
        sample = new[position : position + sample_length]
        gap = position - new_end
        reach = _NEAR + _WIDENING * gap
        found = _find_near(old, sample, old_end, gap, reach)
        # The first samples after a match are likely to hold the edit itself.
        if found < 0 and whole_searches and gap > 2 * sample_length and reach < len(old):
            whole_searches -= 1
            found = old.find(sample)
        if found >= 0:
            before = _alike(old, new, found, position, min(found, gap), backward=True)
            after = common_start(old, new, found, position)
            if before + after >= 2 * sample_length:
                yield Match(found - before, position - before, before + after)
                old_end = found + after
                new_end = position = position + after
                continue
        position += sample_length // 2 + gap // 2


def _find_near(old: str, sample: str, old_end: int, gap: int, reach: int) -> int:
    """Where a sample is in the old text, or -1. It stands `gap` after a match that ended at `old_end`."""
    # In text that repeats itself, any search would stop too early. So the likeliest place is tried first.
    if old.startswith(sample, old_end + gap):
        return old_end + gap
    found = old.find(sample, old_end, old_end + reach)
    return found if found >= 0 else old.find(sample, max(old_end - reach, 0), old_end + len(sample))


def _alike(old: Json, new: Json, old_at: int, new_at: int, most: int, *, backward: bool) -> int:
    """For how many items or characters, up to `most`, both are alike from these places on or back.

    It compares slices, which is far quicker than a loop. They grow until one differs, and then shrink.
    """
    length = 0
    step = 16
    is_growing = True
    while length < most and step:
        step = min(step, most - length)
        offset = -length - step if backward else length
        if same(old[old_at + offset : old_at + offset + step], new[new_at + offset : new_at + offset + step]):
            length += step
        else:
            is_growing = False
            most = length + step - 1
        step = min(2 * step, _LONGEST_SLICE) if is_growing else (most - length + 1) // 2
    return length
