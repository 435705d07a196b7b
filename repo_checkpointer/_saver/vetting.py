"""Checking a hand edit with what only the program has: its classes and its schema."""

from __future__ import annotations

from itertools import pairwise

from .._errors import MissingError, SchemaError
from .._history.fold import History
from .._history.status import has_triggers
from .._json import ABSENT, Json
from .._store.assign import options_for
from .._store.cautions import value_on
from .._store.edits import Edit
from .access import Access


class Vetting(Access):
    def vet(self, edit: Edit) -> None:
        snapshot, checkpoint = self.thread.snapshot, edit.checkpoint
        values, graph = self.current(self.thread.log.history, checkpoint, edit.values, edit.graph)
        values = {c: json for c, json in values.items() if c not in checkpoint.record.get("transcripts", ())}
        for channel in values.keys() & edit.channels:
            try:
                self.codec.decode(values[channel], snapshot.where, ("values", channel))
            except SchemaError as error:
                raise SchemaError(f"{error}\n{snapshot.way_out}", error.path) from None
            except MissingError as error:
                if not self._decodes(channel, value_on(self.thread.log.history, checkpoint.state, channel)):
                    raise
                raise SchemaError(f"{_cause(error)}\n{snapshot.way_out}", ("values", channel)) from None
        if self.settings.state_schema:
            clear = {channel: self.codec.unveil(json, self.where) for channel, json in values.items()}
            for fault in self.schema_faults(clear, graph, done=not has_triggers(checkpoint)):
                raise SchemaError(
                    f"{snapshot.where}: {fault.describe(('values',))}.\n{snapshot.way_out}", ("values", *fault.path)
                )

    def blame_logged_edit(self, history: History, checkpoint_id: str) -> None:
        """For a checkpoint that cannot be decoded: raise if an edit broke it, which was logged without the classes."""
        head = history.latest()
        if not head or head.id != checkpoint_id or self.upgrade_from(head.state.state_version):
            return
        states = [line for line in reversed(head.lines) if line.record["kind"] in ("checkpoint", "edit")]
        for channel in head.state.values:
            broken = value_on(history, head.state, channel)
            try:
                self.decode(channel, broken)
            except (MissingError, SchemaError) as error:
                for edit, earlier in pairwise(states):
                    good = value_on(history, earlier, channel)
                    if edit.record["kind"] == "edit" and self._decodes(channel, good):
                        raise SchemaError(
                            f"{_cause(error)} That comes from the edit on line {edit.number}, by {edit.record['by']} "
                            f"at {edit.record['at']}.\n{self._way_back(channel, broken, good)}",
                            getattr(error, "path", ("values", channel)),
                        ) from None

    def _way_back(self, channel: str, broken: Json, good: Json) -> str:
        command, thread_id = self.thread.log.shelf.command, self.thread.id
        if options := options_for(channel, broken, good):
            return f"Undo it with: {command('edit', thread_id, *options)}"
        return f"See it with: {command('log', thread_id)}\nMend it with: {command('edit', thread_id)}"

    def _decodes(self, channel: str, json: Json) -> bool:
        try:
            self.decode(channel, None if json is ABSENT else json)
        except (MissingError, SchemaError):
            return False
        return True


def _cause(error: Exception) -> str:
    """A `MissingError` ends by asking for a change to the program, which is no way out of a bad edit."""
    cause = str(error).rpartition(". ")[0]
    return f"{cause}." if cause and isinstance(error, MissingError) else str(error)
