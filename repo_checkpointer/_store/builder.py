"""Making a thread's log anew from the lines of other histories."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from .._history.compose import Composer, Draft, NewWrite, base_for
from .._history.fold import History, Line
from .._json import Json, Record
from .._validation import builtin
from .log import adopt, fold_lines, header_line
from .thread import Thread

_STORAGE_FIELDS = ("base", "uses", "values", "graph", "writes", "artifacts", "secrets", "sum")


class LogBuilder:
    """Each line is compared anew with those before it."""

    def __init__(self, thread: Thread) -> None:
        self._shelf = thread.log.shelf
        self.history = History(self._shelf)
        header, line = header_line(thread.id)
        self.history.add(header, 1)
        self.lines = [line]

    @classmethod
    def of(cls, thread: Thread, lines: Iterable[bytes], where: str) -> LogBuilder:
        """Starts from a whole log of the thread, byte for byte. `where` names that log in errors."""
        builder = cls(thread)
        if kept := [line.strip() for line in lines if line.strip()]:
            builder.history, builder.lines = History(builder._shelf), kept
            fold_lines(builder.history, thread.id, kept, 1, where)
        return builder

    def take(self, source: LogBuilder, line: Line, fields: Record) -> None:
        """As `copy`, but a line that needs no change keeps its bytes, so its private values need not be here."""
        record = line.record
        bases = (record.get("base"), *record.get("uses", ()))
        if fields or any(checksum and checksum not in self.history.by_sum for checksum in bases):
            self.copy(source.history, line, fields)
        else:
            self.lines.append(data := source.lines[line.number - 1])
            self.history.add(record, len(self.lines), len(data))

    def copy(
        self,
        source: History,
        line: Line,
        fields: Record | None = None,
        *,
        state: tuple[dict[str, Json], Record] | None = None,
        writes: list[NewWrite] | None = None,
        private: Collection[str] = (),
    ) -> None:
        """Add a line. Other `fields` (`None` removes one), `state` (values, graph) or `writes` may replace its own."""
        record, kind = line.record, line.record["kind"]
        if kind == "thread":
            return
        head = {key: source.literal(record, key) for key in record if key not in _STORAGE_FIELDS} | (fields or {})
        head = {key: value for key, value in head.items() if value is not None}
        follows = head.get("parent" if kind == "checkpoint" else "checkpoint")
        composer = Composer(
            self.history, base_for(self.history, head.get("ns", ""), follows), {*source.private_channels, *private}
        )
        if kind == "writes":
            self.add(composer.writes(head, writes_of(source, line) if writes is None else writes))
        elif kind in ("checkpoint", "edit"):
            self.add(composer.state(head, *(state or (values_of(source, line), line.graph))))
        else:
            self.add(Draft(head, {}, {}))

    def add(self, draft: Draft) -> None:
        record, line = self._shelf.pack(draft.record, builtin("event"), draft.private)
        self.lines.append(line)
        adopt(self.history, self.history.add(record, len(self.lines), len(line)), draft)


def values_of(history: History, line: Line) -> dict[str, Json]:
    return {channel: history.values.get(value) for channel, value in line.values.items()}


def writes_of(history: History, line: Line) -> list[NewWrite]:
    return [NewWrite(write.position, write.channel, history.values.get(write.value)) for write in line.writes]
