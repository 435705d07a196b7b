"""Channel versions, which each saver spells in its own way.

Ours are integers, which two forks share and a hand edit leaves alone. The official savers make text, a padded number
and a suffix, and some keep one value for each channel and version. Text and integers cannot be compared.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from langgraph.checkpoint.base import Checkpoint

from .._core.errors import UsageError
from .._core.json import digest, dumps_sorted
from .likeness import exact_mark


class Held(NamedTuple):
    """A checkpoint's versions in the target, and a mark of each value there."""

    versions: Mapping[str, Any]
    marks: Mapping[str, str]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Held:
        return cls(checkpoint["channel_versions"], _marks(checkpoint))


NOTHING_HELD = Held({}, {})


def number_of(version: Any) -> Any:
    if not isinstance(version, str):
        return version
    if not (number := version.partition(".")[0]).isdecimal():
        raise UsageError(f"the channel version {version!r} does not start with a number, so it cannot be converted.")
    return int(number)


def with_numbers(checkpoint: Checkpoint) -> Checkpoint:
    return _converted(checkpoint, lambda number: number)


def with_text(checkpoint: Checkpoint, parent: Held, width: int) -> tuple[Checkpoint, Held]:
    """A number keeps the parent's text as long as it stands for the same values, so those are stored once.

    Equal numbers get equal text: LangGraph tells from a tie that two nodes ran in one step.
    """
    marks = _marks(checkpoint)
    inherited: dict[int, set[str | None]] = {}
    for channel, version in checkpoint["channel_versions"].items():
        number, before = int(number_of(version)), parent.versions.get(channel)
        is_same = (
            type(before) is str and number_of(before) == number and parent.marks.get(channel) == marks.get(channel)
        )
        inherited.setdefault(number, set()).add(before if is_same else None)
    suffix = int(digest(dumps_sorted([checkpoint["id"], marks])), 16) % 10**16

    def text(number: Any) -> str:
        found = inherited.get(number := int(number), {f"{number:0{width}}.0"})
        return (len(found) == 1 and next(iter(found))) or f"{number:0{width}}.0.{suffix:016}"

    converted = _converted(checkpoint, text)
    return converted, Held(converted["channel_versions"], marks)


def _marks(checkpoint: Checkpoint) -> dict[str, str]:
    return {channel: exact_mark(value) for channel, value in checkpoint["channel_values"].items()}


def _converted(checkpoint: Checkpoint, spell: Callable[[Any], Any]) -> Checkpoint:
    def each(versions: Mapping[str, Any]) -> dict[str, Any]:
        return {channel: spell(number_of(version)) for channel, version in versions.items()}

    return {
        **checkpoint,
        "channel_versions": each(checkpoint["channel_versions"]),
        "versions_seen": {node: each(seen) for node, seen in checkpoint["versions_seen"].items()},
    }
