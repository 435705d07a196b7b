"""`facts.json`: a namespace's facts for people, and finding what a person has changed in it.

The file names the lines that it was made from. An edit is what differs from those, so it is found exactly even if
the file is behind the log, or an editor has held it open for an hour.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from .._core.errors import ConflictError, SchemaError, reworded
from .._core.json import Json, Record, brief, digest, dumps, dumps_sorted, loads, parse_edited, pretty
from .._core.schema import builtin_schema
from .log import Fact, FactLog, FactState, Labels, check_folder

_ABOUT = 'You may change, add and remove entries under "facts". The history is in facts.jsonl.'
_ENDING = re.compile(rb'"log": "([0-9]{1,15}):[0-9a-f]{8}",\n  ("sum": "([0-9a-f]{16})"\n}\n)\Z')
_ENDING_BYTES = 100
_SOURCES = {"edit": "by hand", "command": "by a command", "import": "by an import"}


class FactEdit(NamedTuple):
    """What a person has changed in a snapshot, and the log lacks."""

    labels: Labels
    values: dict[str, Json]
    """The new values by key, with `None` for a fact that was removed."""
    at: datetime


def render(state: FactState) -> bytes:
    facts = state.facts.values()
    document = {
        "about": _ABOUT,
        "namespace": state.labels,
        "facts": {fact.key: msgspec.Raw(fact.data or b"") for fact in facts},
        "written": {fact.key: provenance(fact) for fact in facts},
        "log": state.mark,
    }
    start = pretty(document).removesuffix(b"\n}\n") + b",\n  "
    return b'%s"sum": "%s"\n}\n' % (start, digest(start).encode())


def provenance(fact: Fact) -> str:
    """When a version was written, and by what, in words."""
    words = [fact.at.isoformat(timespec="seconds").replace("+00:00", "Z")]
    if fact.source:
        words.append(_SOURCES.get(fact.source, f"by {fact.source}"))
    if fact.thread_id is not None:
        words.append(f"thread {fact.thread_id}")
    if fact.node is not None:
        words.append(f"node {fact.node}")
    if fact.ttl is not None:
        words.append(f"TTL {fact.ttl:g} min")
    return ", ".join(words)


def lines_behind(data: bytes) -> int | None:
    """How many lines a snapshot was made from, or `None` if it is not byte for byte as it was written."""
    ending = _ENDING.search(data, max(0, len(data) - _ENDING_BYTES))
    if ending and digest(data[: ending.start(2)]).encode() == ending[3]:
        return int(ending[1])
    return None


def parse(data: bytes, log: FactLog, where: str) -> Record:
    """A snapshot as a person may have saved it, checked against its schema and its folder."""
    log.check_no_conflict(data, where)
    try:
        document: Record = parse_edited(data, where)
        builtin_schema("facts_snapshot").check(document, where)
    except SchemaError as error:
        raise reworded(error, fix=edit_advice(log)) from None
    check_folder(tuple(document["namespace"]), log.folder, where)
    return document


def edit_advice(log: FactLog, mend: str = "Mend the file") -> str:
    if not log.state.labels:
        return f"{mend}, or remove it."
    return f"{mend}, or write it anew with: {log.store.command('facts', 'discard-edit', '.'.join(log.state.labels))}"


def find_edit(document: Record, log: FactLog, records: Sequence[Record], where: str, at: datetime) -> FactEdit:
    """What was changed by hand in a parsed snapshot that was saved `at` a time, given all the lines of its log.

    Raises:
        ConflictError: A program has changed an edited fact too, or the file was made from other lines.
    """
    shown: dict[str, Json] = document["facts"]
    labels = tuple(document["namespace"])
    # A file that a person has made from nothing names no lines.
    mark = document.get("log", FactState().mark)
    count = int(mark.partition(":")[0])
    base, now = log.state_of(records[:count]), log.state_of(records)
    is_unclear = "log" not in document and not now.facts.keys() <= shown.keys()
    if is_unclear or base.mark != mark:
        if _differing(shown, now):
            cause = f'its "log" does not name the lines that {log.where} has now, so an edit cannot be told.'
            raise ConflictError(cause, where=where, fix=edit_advice(log, "Restore it and its log from git"))
        return FactEdit(labels, {}, at)

    # The log may have this edit already: from this very file, or from an editor that has not reloaded it since.
    edits = [record for record in records[count:] if record.get("source") == "edit"]
    from_this_file = {record["key"] for record in edits if record["at"] == at.isoformat()}
    taken = {(record["key"], dumps_sorted(record.get("value"))) for record in edits}
    from_programs = {record["key"] for record in records[count:] if record.get("source") != "edit"}
    values = {}
    for key in _differing(shown, base):
        value = shown.get(key)
        if holds(now.facts.get(key), value) or key in from_this_file or (key, dumps_sorted(value)) in taken:
            continue
        if key in from_programs and _data(now.facts.get(key)) != _data(base.facts.get(key)):
            raise ConflictError(
                f"the fact {brief(key)} was edited, but a program has changed it since the file was written.",
                where=where,
                fix=edit_advice(log, "Undo that edit in the file"),
            )
        values[key] = value
    return FactEdit(labels, values, at)


def holds(fact: Fact | None, value: Json) -> bool:
    """Whether a fact has this stored value, or with `None` whether there is no fact."""
    data = _data(fact)
    if data is None or value is None:
        return data is value
    return data == dumps(value) or is_same(loads(data), value)


def is_same(a: Json, b: Json) -> bool:
    """Whether two values are equal but for what a tool that saves JSON may do: sort keys, and write 1.0 as 1."""
    if type(a) is type(b) is dict:
        return a.keys() == b.keys() and all(map(is_same, a.values(), map(b.get, a)))
    if type(a) is type(b) is list:
        return len(a) == len(b) and all(map(is_same, a, b))
    return bool(a == b) and (type(a) is bool) == (type(b) is bool)


def _data(fact: Fact | None) -> bytes | None:
    return fact.data if fact else None


def _differing(shown: dict[str, Json], state: FactState) -> list[str]:
    return [key for key in {**shown, **state.facts} if not holds(state.facts.get(key), shown.get(key))]
