"""Finding the model replies in a thread's history, each once, for the calls that no budget has counted.

Most lines hold a new reply whole, so they are searched as they are stored, and few values have to be worked out.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from .._core.errors import MissingError
from .._core.json import Json, Record, dumps, now, tag_of, walk
from .._core.tags import plain
from .._core.text import moment
from .._threads.channels import PULL_PATH, START
from .._threads.history import History, Line
from .._threads.records import fields_of
from .._threads.values import Value
from .._usage.log import is_cached, reply_fields, reply_key

_REPLY_TAGS = ("ai", "ai_chunk")
_REPLY_MARK = b'"$type":"ai'
_LANGCHAIN_IDS = ("lc_run-", "run-")
"""How the id starts that LangChain gives a reply which has none from its provider."""


@dataclass
class _Search:
    """How far one history has been searched, so that the next search takes only its new lines."""

    lines: int = 0
    seen: set[str] = field(default_factory=set)
    """The ids of all AI messages so far, replies or not."""
    replies: list[Record] = field(default_factory=list)


_searches: WeakKeyDictionary[History, _Search] = WeakKeyDictionary()


def find_replies(history: History) -> list[Record]:
    """A `found` line for each reply in a whole history. What a run was given as its input is left out."""
    search = _searches.pop(history, None) or _Search()  # One that fails half way is not gone on with.
    for line in history.lines[search.lines :]:
        for value, is_input in _new_values(line):
            for message in _messages_in(history, line, value, may_change_a_reply=bool(search.seen)):
                message_id = message.get("id")
                if type(message_id) is not str or message_id in search.seen:
                    continue
                search.seen.add(message_id)
                call = None if is_input else _as_call(message, fields_of(line.record)["at"])
                if call:
                    search.replies.append(call)
    search.lines = len(history.lines)
    _searches[history] = search
    return search.replies.copy()


def _new_values(line: Line) -> Iterator[tuple[Value, bool]]:
    """The values that a line does not take over from its base, each with whether it is a run's input."""
    is_root = not fields_of(line.record).get("ns")
    if line.record["kind"] == "writes":
        for write in line.writes:
            yield write.value, is_root and write.path == PULL_PATH + START
    else:
        for channel, value in line.values.items():
            if value.context.number == line.number:
                yield value, is_root and channel == START


def _messages_in(history: History, line: Line, value: Value, *, may_change_a_reply: bool) -> Iterator[Record]:
    """The AI messages that may be new in a value."""
    content: Json = value.stored
    if value.private:
        with suppress(MissingError):  # It is on another machine.
            content = history.attachments.private(content["private"], value.channel)
    elif any(name.endswith(".json") for name in line.artifacts):
        content = history.attachments.resolve(content)[0]
    data = dumps(content)
    # A reply that is much like an earlier one is stored as a change to that, which at least sets its id.
    if value.derived and may_change_a_reply and b'"set":' in data and b'"id":' in data:
        with suppress(MissingError):
            content = history.values.get(value)
    elif _REPLY_MARK not in data:
        return
    yield from (part for part in walk(content) if tag_of(part) in _REPLY_TAGS)


def _as_call(message: Record, at: str) -> Record | None:
    """The line for the call that made a message, or `None` if it shows no sign of one, as when a node wrote it."""
    usage = plain(message.get("usage_metadata"))
    fields = reply_fields(usage, plain(message.get("response_metadata")))
    if is_cached(usage) or not (fields or message["id"].startswith(_LANGCHAIN_IDS)):
        return None
    key = reply_key(message["id"])
    return {"kind": "found", "id": key, "at": at if moment(at) else now(), **fields, "replies": [key]}
