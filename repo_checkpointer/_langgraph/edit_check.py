"""Checking a hand edit with what only the program has: its classes and its `state_schema`."""

from __future__ import annotations

from itertools import pairwise

from .._core.errors import MissingError, SchemaError
from .._core.json import ABSENT, Json
from .._threads.assign import options_for
from .._threads.edits import Edit
from .._threads.history import History, value_on
from .._threads.reducers import is_seed, unseeded
from .._threads.status import has_triggers
from .handle import ThreadHandle


def check_edit(handle: ThreadHandle, history: History, edit: Edit) -> None:
    """Refuse an edit that is not in the log yet, if this program could not resume with it."""
    snapshot, checkpoint = handle.thread.snapshot, edit.checkpoint
    values, graph = handle.upgraded(history, checkpoint, edit.stored, edit.graph)
    transcripts = checkpoint.record.get("transcripts", {})
    values = {channel: json for channel, json in values.items() if channel not in transcripts}
    for channel in values.keys() & edit.channels:
        try:
            handle.codec.decode(unseeded(values[channel]), snapshot.where, ("values", channel))
        except (MissingError, SchemaError) as error:
            # A class that this program lacked before the edit is the program's trouble.
            old = value_on(history, checkpoint.state, channel)
            if isinstance(error, MissingError) and not _decodes(handle, channel, old):
                raise
            raise SchemaError(error.cause, _path(error, channel), where=error.where, fix=snapshot.way_out) from None
    if handle.settings.state_schema:
        clear = {channel: handle.codec.decode_opaque(json, handle.where) for channel, json in values.items()}
        faults = handle.schema_faults(clear, graph, done=not has_triggers(checkpoint))
        if faults:
            cause, path = f"{faults[0].describe(('values',))}.", ("values", *faults[0].path)
            raise SchemaError(cause, path, where=snapshot.where, fix=snapshot.way_out)


def blame_logged_edit(handle: ThreadHandle, history: History, checkpoint_id: str) -> None:
    """For a checkpoint that cannot be decoded: raise if an edit broke it, which was logged without the classes."""
    head = history.latest()
    if not head or head.id != checkpoint_id or handle.upgrade_from(head.state.state_version):
        return
    for channel in head.state.values:
        broken = value_on(history, head.state, channel)
        try:
            handle.decode(channel, unseeded(broken))
        except (MissingError, SchemaError) as error:
            for line, earlier in pairwise(reversed(head.states)):
                good = value_on(history, earlier, channel)
                if line.record["kind"] == "edit" and _decodes(handle, channel, good):
                    edit = f"the edit on line {line.number}, by {line.record['by']} at {line.record['at']}"
                    raise SchemaError(
                        f"{error.cause} That comes from {edit}.",
                        _path(error, channel),
                        where=error.where,
                        fix=_way_back(handle, channel, broken, good),
                    ) from None


def _way_back(handle: ThreadHandle, channel: str, broken: Json, good: Json) -> str:
    command, thread_id = handle.settings.store.command, handle.thread.id
    options = None if is_seed(broken) else options_for(channel, broken, good)
    if options:
        return f"Undo it with: {command('edit', thread_id, *options)}"
    return f"See it with: {command('log', thread_id)}\nMend it with: {command('edit', thread_id)}"


def _decodes(handle: ThreadHandle, channel: str, json: Json) -> bool:
    try:
        handle.decode(channel, None if json is ABSENT else json)
    except (MissingError, SchemaError):
        return False
    return True


def _path(error: MissingError | SchemaError, channel: str) -> tuple[str | int, ...]:
    return error.path if isinstance(error, SchemaError) else ("values", channel)
