"""Working out every stored value and checking its tags, in time that follows the log's size."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

from .._codec import Classes, Codec
from .._core.errors import MissingError, SchemaError
from .._core.json import TAG, Json, Path, Record, tag_of
from .._core.secrets import Scanner, Vault
from .._threads.history import History, Line
from .._threads.records import fields_of


class TagChecker:
    """Needs no classes, secrets or serializer. What only those could read is taken on trust."""

    def __init__(self) -> None:
        self._codec = Codec(Vault(lambda _: ""), Scanner(), Classes(standins=True))

    def check(self, json: Json, where: str, path: Path, new_part: Json = None) -> None:
        """If `new_part` is sound, so is the value. The whole decides otherwise, and gives the fault's true path."""
        with suppress(MissingError):
            try:
                self._codec.decode(json if new_part is None else new_part, where, path)
            except SchemaError as error:
                if "past the limit" in str(error):
                    raise
                self._codec.decode(_without_opaque(json), where, path)

    def check_line(self, history: History, line: Line) -> None:
        """The values that first appear on a line."""
        where, record = history.attachments.place(line.number), fields_of(line.record)
        new = [("writes", write.value) for write in line.writes]
        new += [("values", v) for v in line.values.values() if not line.writes and v.context.number == line.number]
        for part, value in new:
            with suppress(MissingError):
                json = history.values.get(value)
                change = value.stored if value.derived else None
                if value.private:
                    change = history.attachments.private(value.stored["private"], value.channel).get("change")
                new_part = json if change is None else _new_part(change, json)
                if value.channel in record.get("transcripts", ()):
                    new_part = _without_opaque(new_part)
                self.check(json, where, (part, value.channel), new_part)
        for name in ("metadata", "error"):
            if name in record:
                self.check(history.literal(line.record, name), where, (name,))
        if "graph" in record:
            self.check(line.graph, where, ("graph",), _new_part(record["graph"], line.graph))

    def check_whole(self, history: History, line: Line) -> None:
        """Changes can describe a value far larger than the file, which only decoding all of it shows."""
        for channel, value in line.values.items():
            with suppress(MissingError):
                self.check(history.values.get(value), history.attachments.place(line.number), ("values", channel))


def _new_part(change: Record, json: Json) -> Json:
    """A value without what its change only carried over, for that was checked on an earlier line."""
    if type(json) is list:
        if "keep" in change:
            return json[change["keep"] :]
        if any(tag_of(piece.get("add")) == "artifact" for piece in change.get("items", ())):
            return json
        items = iter(json)
        new: list[Json] = []
        for piece in change.get("items", ()):
            if "copy" in piece:
                count = piece["copy"][1] - piece["copy"][0]
                next(islice(items, count, count), None)
            elif "add" in piece:
                new += islice(items, len(piece["add"]))
            else:
                new.append(_new_part(piece["change"], next(items)))
        return new
    if type(json) is not dict:
        return json
    is_tagged = TAG in json or TAG in change.get("remove", ())
    kept = json if is_tagged else {key: json[key] for key in change.get("set", ())}
    return kept | {key: _new_part(inner, json[key]) for key, inner in change.get("change", {}).items()}


def _without_opaque(json: Json, depth: int = 2) -> Json:
    """Transcript entries and metadata hold a serializer's output just below their top."""
    if tag_of(json) == "opaque":
        return None
    if depth and type(json) is list:
        return [_without_opaque(item, depth - 1) for item in json]
    if depth and type(json) is dict:
        return {key: _without_opaque(item, depth - 1) for key, item in json.items()}
    return json
