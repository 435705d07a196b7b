"""When what happened is what was recorded: the same values, but for ids and times that are new in each run.

Only new ones may differ. An id is new if the state did not hold it, and a second replay makes yet another. A time must
be as far from the replay's clock as the recorded one was from its step's. So paying the wrong order, or a week early,
is still caught.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, date, datetime
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from ..._codec import Codec
from ..._core.errors import UsageError
from ..._core.json import ABSENT, Json, Path, format_path, same, tag_of
from ..._core.tags import MESSAGE_TAGS, PAIR_TAGS, inside, is_message, plain
from ..._core.text import listed

UUID_PATTERN = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TIME = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_STAMP = r"20\d{6}[T_-]?\d{6}"  # As in report_20260131_235959.pdf.
_ID_OR_TIME = re.compile(rf"(?<![0-9a-f])({UUID_PATTERN}|{_TIME}|{_STAMP}|[0-9a-f]{{8,}})(?![0-9a-f])", re.IGNORECASE)
_EPOCH_DIGITS = 10
_IN_MEMORY_VIEW = re.compile(r'<(block|document)( \w+="[^"]*")[^<>]*>\n[^<]*</\1>')
_STEP = r'(?:\.[\w$-]+|\[\d+\]|\["(?:[^"\\]|\\.)*"\])'
_ROOTS = ("values", "result", "previous", "sends", "question", "status", "calls", "request")
"""How the paths that may be ignored begin."""

# What a model's client or LangChain adds to a message, and what only its chunks have.
_INCIDENTAL = ("id", "response_metadata", "usage_metadata", "tool_call_chunks", "chunk_position")
_PLAIN_TAGS = ("str", "int", "float", "tuple", *PAIR_TAGS)
"""A thread that another saver wrote has these as plain texts, numbers, lists and dicts."""
_TICKS_A_SECOND = (1, 1e3, 1e6, 1e9)
_YEAR = 366 * 86400
_QUARTER_HOUR = 900
_ZONES = range(-12 * 3600, 14 * 3600 + 1, _QUARTER_HOUR)
"""In seconds ahead of UTC."""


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
    if type(kind) is str and kind in MESSAGE_TAGS and kind != "remove" and "content" in json:
        json = {key: item for key, item in json.items() if key not in _INCIDENTAL}
        json["type"] = kind.removesuffix("_chunk")
    return {key: _tidy(item) for key, item in json.items()}


def _opened(json: Json) -> Json:
    """An encoded value without its own tag. Its parts keep theirs, unless it is a message."""
    parts = inside(json)
    if parts is None or is_message(json) or (type(parts) is dict and "content" in parts and "type" in parts):
        return _tidy(plain(json))
    return parts


def _without_memory_texts(json: Json) -> Json:
    """A view of memory with only the names of its blocks and documents, since a replay reads today's."""
    return _IN_MEMORY_VIEW.sub(r"<\1\2/>", json) if type(json) is str and "<memory>" in json else json


def _class_of(json: Json) -> Json:
    """The class of an encoded value, which plain JSON does not show. `None` for a message or a plain value."""
    tag = tag_of(json)
    return None if tag is None or tag in _PLAIN_TAGS or is_message(json) else json.get("class", tag)


class Ignored:
    """The paths that `ignore=` names, each with all that is below it. `*` stands for any one key or index."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._patterns = list(map(_pattern, listed(paths)))

    def __contains__(self, path: Path) -> bool:
        text = f".{format_path(path)}"
        return any(pattern.match(text) for pattern in self._patterns)


def _pattern(path: object) -> re.Pattern[str]:
    text = path if isinstance(path, str) and path.startswith("[") else f".{path}"
    steps = re.findall(rf"\.\*|\[\*\]|{_STEP}", text)
    if not isinstance(path, str) or "".join(steps) != text:
        fix = "Give paths as a difference shows them, such as values.seen_at or values.items[*].score."
        raise UsageError(f"{path!r} is no path.", where="ignore", fix=fix)
    if path in ("next", "error"):
        cause = f"A replay cannot go on past a difference in {path!r}."
        raise UsageError(cause, where="ignore", fix=f"For a field of the state with that name, give values.{path}.")
    body = "".join(_STEP if step in (".*", "[*]") else re.escape(step) for step in steps)
    prefix = "" if steps[0][1:] in _ROOTS else r"\.values"
    return re.compile(rf"{prefix}{body}(?=$|[.\[])")


class Comparer:
    """Compares values that are encoded or come from `comparable`, for one replay.

    Args:
        steady_ids: The `new_ids` of an earlier replay. One that comes again follows from the code, and is not new.
    """

    def __init__(self, steady_ids: Collection[str]) -> None:
        self.new_ids: set[str] = set()
        """The ids that were taken for new."""
        self._steady_ids = steady_ids
        self._renamed: set[tuple[Json, Json]] = set()
        self.enter([])

    def enter(self, spans: list[tuple[float, float]]) -> None:
        """A step begins now. The recorded one was at work in these spans, in seconds since the epoch."""
        self._spans = spans
        self._replay_began = time.time()

    def mismatches(
        self, recorded: Json, happened: Json, path: Path, is_old: Callable[[str], bool]
    ) -> Iterator[Mismatch]:
        """The innermost places where two values differ. `is_old` says whether the state held an id already."""
        if same(recorded, happened):
            return
        recorded, happened = _without_memory_texts(recorded), _without_memory_texts(happened)
        classes = _class_of(recorded), _class_of(happened)
        if classes[0] != classes[1] and same(plain(recorded), plain(happened)):
            yield Mismatch(path, *({"class": name or type(_opened(recorded)).__name__} for name in classes))
            return
        before, after = _opened(recorded), _opened(happened)
        pairs: Iterable[tuple[str | int, Json, Json]]
        if type(before) is type(after) is dict:
            pairs = self._paired(before, after, is_old)
        elif type(before) is type(after) is list:
            pairs = ((i, *pair) for i, pair in enumerate(zip_longest(before, after, fillvalue=ABSENT)))
        else:
            if not same(before, after) and not self._is_renewed(before, after, is_old):
                yield Mismatch(path, _tidy(plain(recorded)), _tidy(plain(happened)))
            return
        for step, one, other in pairs:
            if one is not other:
                yield from self.mismatches(one, other, (*path, step), is_old)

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

    def _is_renewed(self, recorded: Json, happened: Json, is_old: Callable[[str], bool]) -> bool:
        if type(recorded) is type(happened) is str:
            return self._is_alike(recorded, happened, is_old)
        return type(recorded) is type(happened) and type(recorded) in (int, float) and self._is_new(recorded, happened)

    def _is_alike(self, recorded: str, happened: str, is_old: Callable[[str], bool]) -> bool:
        """Whether two texts differ only in new ids and times."""
        before, after = _ID_OR_TIME.split(recorded), _ID_OR_TIME.split(happened)
        pairs = zip(before[1::2], after[1::2], strict=True)
        return before[::2] == after[::2] and all(self._is_new(one, other, is_old) for one, other in pairs)

    def _is_new(self, recorded: Json, happened: Json, is_old: Callable[[str], bool] = bool) -> bool:
        """Whether a number, an id or a time is what the recorded one would be in another run."""
        if recorded == happened or (recorded, happened) in self._renamed:
            return True
        if type(recorded) is str and re.fullmatch(_STAMP, recorded):
            is_new = self._is_new_time(_as_iso(recorded), _as_iso(happened))
        # A short id may happen to have no letter.
        elif type(recorded) is not str or ((recorded + happened).isdecimal() and len(recorded) >= _EPOCH_DIGITS):
            is_new = self._is_new_epoch_time(float(str(recorded)), float(str(happened)))
        elif re.fullmatch(_TIME, recorded):
            is_new = self._is_new_time(recorded, happened)
        else:
            is_known = happened in self._steady_ids or is_old(recorded) or is_old(happened)
            is_new = len(recorded) == len(happened) and not is_known
            if is_new:
                self.new_ids.add(happened)
        if is_new:
            self._renamed.add((recorded, happened))
        return is_new

    def _is_new_epoch_time(self, recorded: float, happened: float) -> bool:
        near = (ticks for ticks in _TICKS_A_SECOND if abs(happened / ticks - self._replay_began) < _YEAR)
        return any(self._is_shift((happened - recorded) / ticks, slack=1) for ticks in near)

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
        return any(self._is_shift(shift + zone - time.localtime().tm_gmtoff, slack) for zone in _ZONES)

    def _is_shift(self, seconds: float, slack: float) -> bool:
        """Whether so much time may lie between a moment of the recorded step and one of the replay."""
        earliest, latest = self._replay_began - slack, time.time() + slack
        return any(earliest - ended <= seconds <= latest - began for began, ended in self._spans)

    def _dates(self) -> Iterator[tuple[date, date]]:
        """Today and the day of the recorded run, here and in UTC."""
        for zone in (None, UTC):
            for moment in chain(*self._spans):
                yield datetime.now(zone).date(), datetime.fromtimestamp(moment, zone).date()


def _as_iso(stamp: str) -> str:
    return f"{stamp[:8]}T{stamp[-6:-4]}:{stamp[-4:-2]}:{stamp[-2:]}"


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
