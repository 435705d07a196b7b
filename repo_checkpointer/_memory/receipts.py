"""Receipts, by which a model's call changes memory once, however often it is retried.

A receipt is kept with the memory that it concerns, so it needs no checkpointer. It holds none of the text. Every
writer takes the same steps:

    receipt = read_receipt(call_id)
    if not (receipt and has_acted(receipt, version, content, where)):
        write_receipt(call_id, begun(version, new_content))
        write(new_content)
    write_receipt(call_id, DONE)

A call is known by the ids of the model's reply and of the message before it. So a reply from a model cache is the same
call if that message has the same id again, or none, and a call is a new one if that message is removed before a resume.
With another store, a new fact can come back if it is deleted after a crash between its write and its receipt.
"""

from __future__ import annotations

from typing import Final

from .._core.errors import ConflictError
from .._core.json import Json, Record
from .._core.schema import Schema
from .values import digest_of

DONE: Final[Record] = {"done": True}
LOOK_AGAIN = "Look at what is there now, and make a new call only if the change is still needed."
_SCHEMA = Schema(
    {
        "type": "object",
        "required": ["done"],
        "properties": {"done": {"type": "boolean"}},
        "if": {"properties": {"done": {"const": False}}},
        "then": {"required": ["before", "after"]},
    }
)


def checked_receipt(receipt: Record, where: str) -> Record:
    """A damaged receipt is refused, since it does not say that its call never acted."""
    _SCHEMA.check(receipt, where, "Restore the file from git.")
    return receipt


def begun(version: Json, new_content: Json) -> Record:
    """The receipt to write before a change. `version` is anything that differs after each write to the target."""
    return {"done": False, "before": digest_of(version), "after": digest_of(new_content)}


def has_acted(receipt: Record, version: Json, content: Json, where: str) -> bool:
    """Whether the attempt that left a receipt made its change, given the target as it is now.

    Raises:
        ConflictError: It was cut short, and somebody has written since, so nothing tells.
    """
    if receipt["done"] or receipt["after"] == digest_of(content):
        return True
    if receipt["before"] == digest_of(version):
        return False
    cause = f"This call was cut short before, and somebody has changed {where} since, so it was not repeated."
    raise ConflictError(cause, where=where, fix=LOOK_AGAIN)
