"""What a person should know about an edit that they have made."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.json import Record
from .._core.text import PREDATES, inline, shown, signature
from .._threads.edit_warnings import edit_warnings
from .._threads.edits import Edit
from .._threads.history import History
from .._threads.status import status_of


def notes_on(history: History, edit: Edit, done_calls: list[Record]) -> Iterator[str]:
    yield from edit_warnings(history, edit)
    for question in status_of(history, edit.checkpoint).interrupts:
        yield f"{question['node']} is waiting for an answer to {inline(shown(question['value']), 80)}. {PREDATES}"
    for call in done_calls:
        yield (
            f"{signature(call['tool'], call['args'], 80)} is already done in this step, and keeps those arguments. "
            "If its task runs again, it must make the same call."
        )
