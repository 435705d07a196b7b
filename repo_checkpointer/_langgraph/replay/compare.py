"""When what happened is what was recorded: the same values, but for ids and times that are new in each run.

Only new ones may differ. An id that the state held already must be the same id, and a time must be as far from the
replay's clock as the recorded one was from its run's. So paying the wrong order, or a week early, is still caught.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime
from itertools import zip_longest
from typing import Any, NamedTuple

from ..._codec import Codec
from ..._core.errors import UsageError
from ..._core.json import ABSENT, Json, Path, format_path, same
from ..._core.tags import MESSAGE_TAGS, plain

_UUID = r"[0-9a-f]{8}-?[0-9a-f]{4}-?[1467][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}"
"""The versions that come from chance or a clock. The others, like digests, follow from their input."""
_TIME = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_ID_OR_TIME = re.compile(rf"(?<![0-9a-f])({_UUID}|{_TIME})(?![0-9a-f])", re.IGNORECASE)
_SHORT_ID = re.compile(r"([0-9a-f]{8,})")
_NAMES_AN_ID = re.compile(r"(^|_)id$")
_STEP = r'(?:\.[\w$-]+|\[\d+\]|\["(?:[^"\\]|\\.)*"\])'

# What a model's client or LangChain adds to a message, and what only its chunks have.
_INCIDENTAL = ("id", "response_metadata", "usage_metadata", "tool_call_chunks", "chunk_position")
_TICKS_A_SECOND = (1, 1e3, 1e6, 1e9)
_YEAR = 366 * 86400
_QUARTER_HOUR = 900
_WIDEST_ZONES = 26 * 3600


class Mismatch(NamedTuple):
    """Two values that differ. A side that has none is `ABSENT`."""

    path: Path
    recorded: Json
    happened: Json


def comparable(codec: Codec, value: Any, where: str) -> Json:
    """A value as plain JSON, without its secrets and without what is incidental to its messages."""
    return _tidy(plain(codec.encode_clear(value, where, ("values",))))


def _tidy(json: Json) -> Json:
    if type(json) is list:
        return list(map(_tidy, json))
    if type(json) is not dict:
        return json
    kind = json.get("type")
    if type(kind) is str and kind in MESSAGE_TAGS and kind != "remove":
        json = {key: item for key, item in json.items() if key not in _INCIDENTAL}
        json["type"] = kind.removesuffix("_chunk")
    return {key: _tidy(item) for key, item in json.items()}


class Ignored:
    """The paths that `ignore=` names, each with all that is below it. `*` stands for any one key or index."""

    def __init__(self, paths: Iterable[str]) -> None:
        listed = [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else list(paths)
        self._patterns = list(map(_pattern, listed))

    def __contains__(self, path: Path) -> bool:
        text = f".{format_path(path)}"
        return any(pattern.match(text) for pattern in self._patterns)


def _pattern(path: object) -> re.Pattern[str]:
    text = path if isinstance(path, str) and path.startswith("[") else f".{path}"
    steps = re.findall(rf"\.\*|\[\*\]|{_STEP}", text)
    if not isinstance(path, str) or "".join(steps) != text:
        fix = "Give paths as a difference shows them, such as values.seen_at or values.items[*].score."
        raise UsageError(f"{path!r} is no path.", where="ignore", fix=fix)
    body = "".join(_STEP if step in (".*", "[*]") else re.escape(step) for step in steps)
    return re.compile(rf"(?:\.values)?{body}(?=$|[.\[])")


class Comparer:
    """Compares values from `comparable`, for one recorded run and its replay, which begins now.

    Args:
        began: When the recorded run began, in seconds since the epoch.
    """

    def __init__(self, began: float) -> None:
        self.ended = began
        """When the recorded step that is being replayed ended."""
        self._began = began
        self._replay_began = time.time()
        self._renamed: set[tuple[str, str]] = set()

    def mismatches(
        self, recorded: Json, happened: Json, path: Path, is_old: Callable[[str], bool]
    ) -> Iterator[Mismatch]:
        """The innermost places where two values differ. `is_old` says whether the state held an id already."""
        if same(recorded, happened):
            return
        pairs: Iterable[tuple[str | int, Json, Json]]
        if type(recorded) is type(happened) is dict:
            pairs = self._paired(recorded, happened, is_old)
        elif type(recorded) is type(happened) is list:
            pairs = ((i, *pair) for i, pair in enumerate(zip_longest(recorded, happened, fillvalue=ABSENT)))
        else:
            if not self._is_renewed(recorded, happened, path, is_old):
                yield Mismatch(path, recorded, happened)
            return
        for step, before, after in pairs:
            yield from self.mismatches(before, after, (*path, step), is_old)

    def _paired(
        self, recorded: Json, happened: Json, is_old: Callable[[str], bool]
    ) -> Iterator[tuple[str, Json, Json]]:
        """The items of two objects by key. A key may hold a new id too."""
        added = [key for key in happened if key not in recorded]
        for key, before in recorded.items():
            own = key if key in happened else next((new for new in added if self._is_alike(key, new, is_old)), None)
            if own in added:
                added.remove(own)
            yield key, before, happened.get(own, ABSENT)
        for key in added:
            yield key, ABSENT, happened[key]

    def _is_renewed(self, recorded: Json, happened: Json, path: Path, is_old: Callable[[str], bool]) -> bool:
        if type(recorded) is not type(happened):
            return False
        if type(recorded) in (int, float):
            ticks = next((ticks for ticks in _TICKS_A_SECOND if abs(recorded - self._began * ticks) < _YEAR * ticks), 0)
            return bool(ticks) and self._is_shift((happened - recorded) / ticks, slack=1)
        if type(recorded) is not str:
            return False
        if self._is_alike(recorded, happened, is_old):
            return True
        # A few hex digits could be anything, so only their key makes them an id.
        return bool(_NAMES_AN_ID.search(str(path[-1]))) and self._is_alike(recorded, happened, is_old, _SHORT_ID)

    def _is_alike(
        self, recorded: str, happened: str, is_old: Callable[[str], bool], pattern: re.Pattern[str] = _ID_OR_TIME
    ) -> bool:
        """Whether two texts differ only in new ids and times."""
        before, after = pattern.split(recorded), pattern.split(happened)
        if before[::2] != after[::2]:
            return False
        for pair in zip(before[1::2], after[1::2], strict=True):
            if pair[0] == pair[1] or pair in self._renamed:
                continue
            if re.fullmatch(_TIME, pair[0]):
                is_new = self._is_new_time(*pair)
            else:
                is_new = len(pair[0]) == len(pair[1]) and not "".join(pair).isdecimal() and not any(map(is_old, pair))
            if not is_new:
                return False
            self._renamed.add(pair)
        return True

    def _is_new_time(self, recorded: str, happened: str) -> bool:
        try:
            before, after = datetime.fromisoformat(recorded), datetime.fromisoformat(happened)
            shift = (after - before).total_seconds()
        except (TypeError, ValueError):
            return False
        if ":" not in recorded:
            return any((after - before).days == (today - then).days for today, then in self._dates())
        slack = 1 if re.search(r":\d\d:\d\d", recorded) else 60
        if before.tzinfo or abs(time.time() - after.timestamp()) > time.time() - self._replay_began + slack:
            return self._is_shift(shift, slack)
        # It is this machine's local time, and the recorded one may be that of another zone.
        zones = range(-_WIDEST_ZONES, _WIDEST_ZONES + 1, _QUARTER_HOUR)
        return any(self._is_shift(shift + zone, slack) for zone in zones)

    def _is_shift(self, seconds: float, slack: float) -> bool:
        """Whether so much time may lie between a moment of the recorded run and one of the replay."""
        return self._replay_began - self.ended - slack <= seconds <= time.time() - self._began + slack

    def _dates(self) -> Iterator[tuple[date, date]]:
        """Today and the day of the recorded run, here and in UTC."""
        for zone in (None, UTC):
            for moment in (self._began, self.ended):
                yield datetime.now(zone).date(), datetime.fromtimestamp(moment, zone).date()


def is_rewritten_again(mismatch: Mismatch) -> bool:
    """Whether code has put around a message's text what that text has around it already.

    The log keeps a reply or a result as middleware left it. The same middleware then gets it once more.
    """
    path, recorded, happened = mismatch
    if "content" not in path or not type(recorded) is type(happened) is str or not recorded:
        return False
    prefix, found, suffix = happened.partition(recorded)
    is_inside = bool(found) and len(prefix) + len(suffix) < len(recorded)
    return is_inside and recorded.startswith(prefix) and recorded.endswith(suffix)
