"""What a schema cannot say, because it takes both the old and the new state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from .._errors import UsageError
from .._json import ABSENT, Json, Path, Record, brief, dumps_sorted
from .._validation import Fault

EMPTY: tuple[Json, ...] = ([], "", False, {}, None)
"""What a protected field may hold when its object comes or goes."""


class Rules:
    def __init__(self, transitions: Mapping[str, Iterable[str]] | None, protected: Iterable[str]) -> None:
        given = {} if transitions is None else transitions
        if not isinstance(given, Mapping) or any(isinstance(allowed, Mapping) for allowed in given.values()):
            raise UsageError('transitions= maps a status to those that may follow it: {"todo": ["done"], "done": []}.')
        self._transitions = {status: _names(allowed) for status, allowed in given.items()}
        self.protected = _names(protected)

    def faults(self, old: Json, new: Json) -> Iterator[Fault]:
        if not (self._transitions or self.protected):
            return
        for path, before, after in _objects(old, new, ()):
            yield from self._protected_faults(path, before, after)
            if before is None or after is None or type(status := before.get("status")) is not str:
                continue
            allowed = self._transitions.get(status)
            if allowed is not None and after.get("status") not in (status, *allowed):
                choice = f"only to {' or '.join(map(brief, allowed))}" if allowed else "that status is final"
                cause = f"cannot go from {brief(status)} to {brief(after.get('status'))}: {choice}"
                yield Fault((*path, "status"), cause, "transitions")

    def _protected_faults(self, path: Path, before: Record | None, after: Record | None) -> Iterator[Fault]:
        for name in self.protected:
            was, becomes = ((side or {}).get(name, ABSENT) for side in (before, after))
            # A schema may require the field, so an object may come or go with an empty one.
            if (before is None and _is_empty(becomes)) or (after is None and _is_empty(was)):
                continue
            if _text(was) != _text(becomes):
                yield Fault((*path, name), "is protected: only a person may set, change or remove it", "protected")


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _is_empty(value: Json) -> bool:
    return any(type(value) is type(empty) and value == empty for empty in EMPTY)


def _text(value: Json) -> bytes:
    return b"" if value is ABSENT else dumps_sorted(value)


def _objects(old: Json, new: Json, path: Path) -> Iterator[tuple[Path, Record | None, Record | None]]:
    """Each object at any depth, before and after. A side where it does not exist is `None`."""
    before, after = (side if type(side) is dict else None for side in (old, new))
    if before is not None or after is not None:
        yield path, before, after
        for key in (before or {}) | (after or {}):
            yield from _objects((before or {}).get(key), (after or {}).get(key), (*path, key))
    if type(old) is list or type(new) is list:
        olds, news = _by_identity(old), _by_identity(new)
        for identity, (i, _) in (olds | news).items():
            yield from _objects(olds.get(identity, (i, None))[1], news.get(identity, (i, None))[1], (*path, i))


def _by_identity(items: Json) -> dict[tuple[bytes, int], tuple[int, Json]]:
    """Items are matched by `id`, so that reordering a list changes none of them, and else by their order."""
    found = {}
    counts: dict[bytes, int] = {}
    for i, item in enumerate(items if type(items) is list else ()):
        name = _text(item.get("id", ABSENT) if type(item) is dict else ABSENT)
        counts[name] = counts.get(name, 0) + 1
        found[name, counts[name]] = (i, item)
    return found
