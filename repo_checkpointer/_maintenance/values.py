"""Working out every stored value and checking its tags, in time that follows the log's size."""

from __future__ import annotations

from contextlib import suppress

from .._core.errors import MissingError, PastLimitError, SchemaError
from .._core.json import TAG, Json, Path, Record, tag_of
from .._core.secrets import Scanner, Vault
from .._threads.history import History, Line
from .._threads.records import fields_of


class TagChecker:
    """Raises for a value that could not be decoded.

    It needs no classes, secrets or serializer. What only those could read is taken on trust.
    """

    def __init__(self) -> None:
        # Imported late, so that the commands which check no values start without it.
        from .._codec import Classes, Codec

        self._codec = Codec(Vault(lambda _: ""), Scanner(), Classes(standins=True))

    def check(self, json: Json, where: str, path: Path, new_part: Json = None) -> None:
        """Check one value, or only its `new_part` if the rest is known to be sound.

        Where that part fails, the whole decides, and gives the fault's true path.
        """
        with suppress(MissingError):
            try:
                self._codec.decode(json if new_part is None else new_part, where, path)
            except PastLimitError:
                raise  # The whole is no smaller, and decoding it could take very long.
            except SchemaError:
                self._codec.decode(_without_opaque(json), where, path)

    def check_line(self, history: History, line: Line) -> None:
        """Check the values that first appear on a line of a thread."""
        where = history.attachments.place(line.number)
        record = fields_of(line.record)
        if line.writes:
            field = "writes"
            new_values = [write.value for write in line.writes]
        else:
            field = "values"
            new_values = [value for value in line.values.values() if value.context.number == line.number]
        for value in new_values:
            with suppress(MissingError):
                json = history.values.get(value)
                change = value.stored if value.derived else None
                if value.private:
                    change = history.attachments.private(value.stored["private"], value.channel).get("change")
                new_part = json if change is None else _new_part(change, json)
                if value.channel in record.get("transcripts", ()):
                    new_part = _without_opaque(new_part)
                self.check(json, where, (field, value.channel), new_part)
        for name in ("metadata", "error"):
            if name in record:
                self.check(history.literal(line.record, name), where, (name,))
        if "graph" in record:
            self.check(line.graph, where, ("graph",), _new_part(record["graph"], line.graph))

    def check_whole(self, history: History, line: Line) -> None:
        """Check all of a line's values. Changes can describe one far larger than the file, which only this shows."""
        where = history.attachments.place(line.number)
        for channel, value in line.values.items():
            with suppress(MissingError):
                self.check(history.values.get(value), where, ("values", channel))


def _new_part(change: Record, json: Json) -> Json:
    """A value without what its change only carried over, for that was checked on an earlier line."""
    if type(json) is list:
        return _new_items(change, json)
    if type(json) is not dict:
        return json
    # A tagged object can only be decoded with all its fields.
    is_tagged = TAG in json or TAG in change.get("remove", ())
    kept = json if is_tagged else {key: json[key] for key in change.get("set", ())}
    return kept | {key: _new_part(inner, json[key]) for key, inner in change.get("change", {}).items()}


def _new_items(change: Record, items: list[Json]) -> list[Json]:
    """`_new_part` for a list."""
    if "keep" in change:
        return items[change["keep"] :]
    pieces = change.get("items", ())
    if any(tag_of(piece.get("add")) == "artifact" for piece in pieces):
        return items  # The change does not say how many items the artifact holds.
    new: list[Json] = []
    position = 0
    for piece in pieces:
        if "copy" in piece:
            start, end = piece["copy"]
            position += end - start
        elif "add" in piece:
            new += items[position : position + len(piece["add"])]
            position += len(piece["add"])
        else:
            new.append(_new_part(piece["change"], items[position]))
            position += 1
    return new


def _without_opaque(json: Json, depth: int = 2) -> Json:
    """A value without a serializer's output, which transcript entries and metadata hold just below their top."""
    if tag_of(json) == "opaque":
        return None
    if depth and type(json) is list:
        return [_without_opaque(item, depth - 1) for item in json]
    if depth and type(json) is dict:
        return {key: _without_opaque(item, depth - 1) for key, item in json.items()}
    return json
