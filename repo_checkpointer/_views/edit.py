"""What a person should know about an edit that they have made."""

from __future__ import annotations

from collections.abc import Iterator

from .._history.fold import History
from .._history.status import status_of
from .._json import Record
from .._store.cautions import cautions
from .._store.edits import Edit
from .state import shown
from .text import PREDATES, inline, signature


def notes_on(history: History, edit: Edit, done_calls: list[Record]) -> Iterator[str]:
    yield from cautions(history, edit)
    for question in status_of(history, edit.checkpoint).interrupts:
        yield f"{question['node']} is waiting for an answer to {inline(shown(question['value']), 80)}. {PREDATES}"
    for call in done_calls:
        yield (
            f"{signature(call['tool'], call['args'], 80)} is already done in this step, and keeps those arguments. "
            "If its task runs again, it must make the same call."
        )
