"""From an edited `state.json` back to a checkpoint. An edit applies whole, or is refused.

`read_edit` compares the file with the latest checkpoint. It refuses an edit that was made on an older one, that the
program could not load, or that the run would overwrite. What is only a likely slip is left to `edit_warnings`.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5

from .._core.errors import ConflictError, CorruptionError, SchemaError, reworded
from .._core.json import ABSENT, Json, Path, Record, differences, dumps_sorted, format_path, now, same, tag_of, walk
from .._core.process import user_name
from .._core.secrets import SECRET, Vault, placeholder
from .._core.tags import is_message, plain
from .answers import has_dialogue
from .channels import FILES, MESSAGES, START, SUMMARY, is_state
from .history import Checkpoint, History, values_of
from .lines import LineBuilder, PendingLine, with_versions, without_usual
from .log import ThreadLog
from .records import EditRecord
from .reducers import (
    as_message,
    as_seed,
    edit_faults,
    message_ids,
    reducers_in,
    summarized_count,
    unshared,
    waiting_calls,
)
from .sends import waiting_sends
from .snapshot import READ_ONLY, SnapshotFile, channels_of, digests, fixed_parts, in_utc, render, stated_digests
from .status import has_triggers, node_of, open_subgraphs, outputs, status_of


class Edit(NamedTuple):
    """The latest root checkpoint as a person wants it."""

    checkpoint: Checkpoint
    values: dict[str, Json]
    """Every channel, edited or not. Those that the snapshot shows are as it shows them."""
    old: dict[str, Json]
    """What the snapshot showed before."""
    stored: dict[str, Json]
    """The checkpoint's values. A delta channel that was edited is among them as a seed, which no reducer sees."""
    graph: Record
    digest: str
    """That of the values as they were typed. It names the edit."""
    changes: list[tuple[Path, Json, Json]]
    """A path that starts at the channel, the old value and the new. A side that has none is `ABSENT`."""

    @property
    def channels(self) -> list[str]:
        """The channels that it changes."""
        return list(dict.fromkeys(str(path[0]) for path, _, _ in self.changes))

    def to_line(self, history: History) -> PendingLine:
        """The line that logs it."""
        state = self.checkpoint.state
        head = EditRecord(
            kind="edit",
            checkpoint=self.checkpoint.id,
            at=now(),
            by=user_name(),
            digest=self.digest,
            state_version=state.state_version,
        )
        return LineBuilder(history, state).state(without_usual(head), self.stored, self.graph)


def read_edit(
    snapshot: SnapshotFile,
    history: History,
    document: Record,
    *,
    accepted: object = None,
    where: str | None = None,
    can_discard: bool = True,
) -> Edit | None:
    """The edit in a snapshot, or `None` if it comes to no change.

    Args:
        accepted: The digest of an edit that a run has already started from, so that it is too late to object.
        where: The name of the document, if it is a copy of `state.json`.
        can_discard: Whether dropping the edit in `state.json` is a way out of a refusal.

    Raises:
        SchemaError: The edit is not valid.
        ConflictError: The thread has moved on, or the run would lose the edit.
    """
    return _EditReader(snapshot, history, document, where or snapshot.where, can_discard).read(accepted)


class _EditReader:
    """The steps of `read_edit`, and the errors that they share."""

    def __init__(
        self, snapshot: SnapshotFile, history: History, document: Record, where: str, can_discard: bool
    ) -> None:
        self._log = snapshot.log
        self._history = history
        self._document = document
        self._where = where
        self._discard = snapshot.discard if can_discard else None
        self._way_out = snapshot.way_out if can_discard else "Mend the edit, and try again."

    def read(self, accepted: object) -> Edit | None:
        head = self._history.latest()
        if head is None:
            fix = self._way_out if self._discard else "Restore the log from git."
            raise ConflictError(f"{self._where} was edited, but the log has no checkpoint.", where=self._where, fix=fix)
        current = render(self._history, head, self._log.attachments)
        digest, rest = digests(self._document)
        if rest != stated_digests(self._document).rest:
            self._check_fixed_parts(current)
        self._check_is_of_this_thread()
        if self._document["checkpoint"] == head.id and head.state.edit_digest == digest:
            return None  # It was logged, and a crash came before the file was brought up to date.

        old = channels_of(self._history, head, with_unwritten=True).values
        reducers = {name: kind for name, kind in reducers_in(head.state.graph).items() if name in old}
        new = self._typed_values(old, reducers, f"{head.id} {digest}")
        changes = [
            change
            for channel in old | new
            for change in differences(old.get(channel, ABSENT), new.get(channel, ABSENT), (channel,))
        ]
        if not changes:
            return None
        self._check_not_stale(current)

        before = values_of(self._history, head.state)
        uneditable = {channel: json for channel, json in before.items() if channel not in old}
        stored = {channel: json for channel, json in before.items() if channel in new} | uneditable
        for channel in new.keys() & {path[0] for path, _, _ in changes}:
            stored[channel] = as_seed(new[channel]) if channel in reducers else new[channel]
        stored = {channel: stored[channel] for channel in new | uneditable if channel in stored}
        graph = with_versions(head.state.graph, before.keys() - stored.keys(), stored.keys() & new.keys())
        edit = Edit(head, new | uneditable, old, stored, graph, digest, changes)
        if digest != accepted:
            self._check_channels(edit, old, current)
            self._check_deltas(edit, reducers)
            self._check_messages(edit, new)
            self._check_schema(edit, old, new)
            self._check_not_lost(edit, old)
            self._check_asked_calls(edit)
            self._check_summary(edit)
        return edit

    def _check_is_of_this_thread(self) -> None:
        """A copy of a thread has the same checkpoints and values, so those do not tell."""
        owner = self._document["thread_id"]
        if owner != self._log.thread_id:
            raise ConflictError(
                f"the edit was made on the thread {owner!r}, and this is the snapshot of {self._log.thread_id!r}. "
                "It was not applied, and the file is as you left it.",
                where=self._where,
                fix=self._edit_again,
            )

    @property
    def _edit_again(self) -> str:
        if self._discard:
            return f"Bring the file up to date (your copy is kept), then edit again: {self._discard}"
        return "Make the edit again, on the thread as it is now."

    def _typed_values(self, old: dict[str, Json], reducers: dict[str, str], name_of_edit: str) -> dict[str, Json]:
        """The document's values, as the program would have stored them."""
        new = {}
        try:
            typed, _ = self._log.attachments.resolve(self._document["values"])
            for channel, json in _without_editor_noise(typed, old).items():
                if reducers.get(channel) == FILES and type(json) is dict:
                    json = {name: _with_old_times(file, old[channel].get(name)) for name, file in json.items()}
                if not same(json, old.get(channel, ABSENT)):
                    if reducers.get(channel) == MESSAGES and type(json) is list:
                        json = [_typed_message(item, f"{name_of_edit} {channel} {i}") for i, item in enumerate(json)]
                    json = recoded(self._log, json, self._where, ("values", channel), self._way_out)
                    json = unshared(json) if channel in reducers else json
                new[channel] = json
        except CorruptionError as error:
            # An attachment is missing or damaged, or it is the edit that names a wrong one.
            raise SchemaError(error.cause, where=error.where, fix=f"{error.fix}\n{self._way_out}") from None
        return new

    def _check_not_stale(self, current: Record) -> None:
        """The document must have been made from the values that the thread has now."""
        document = self._document
        is_same_checkpoint = document["checkpoint"] == current["checkpoint"]
        if is_same_checkpoint and stated_digests(document).values == stated_digests(current).values:
            return
        if document["step"] != current["step"]:
            how = f", to step {current['step']}"
        elif not is_same_checkpoint:
            how = ", to another checkpoint of that step"
        else:
            how = ": that step's values were changed after this copy was made"
        raise ConflictError(
            f"the edit was made on step {document['step']}, and the thread has moved on since{how}. "
            "It was not applied, and the file is as you left it.",
            where=self._where,
            fix=self._edit_again,
        )

    def _check_channels(self, edit: Edit, old: dict[str, Json], current: Record) -> None:
        """An edit must not add a channel that the snapshot leaves out of `values` on purpose."""
        read_only = {channel for part in READ_ONLY for channel in current.get(part, ())} | self._history.delta_channels
        for channel in edit.channels:
            if not is_state(channel):
                raise self._invalid(
                    (channel,), "is one of LangGraph's own channels, and an edit never re-routes a graph"
                )
            if channel not in old and channel in read_only:
                raise self._invalid((channel,), "is read-only here. Change it with graph.update_state()")

    def _check_deltas(self, edit: Edit, reducers: dict[str, str]) -> None:
        """An edit of a delta channel must suit its reducer, and reach no other checkpoint."""
        for channel in filter(reducers.__contains__, edit.channels):
            for fault in edit_faults(reducers[channel], edit.old[channel], edit.values.get(channel)):
                raise self._invalid((channel, *fault.path), fault.cause)
            if any(other.parent == edit.checkpoint.id for other in self._history.newest_first("")):
                cause = "would change a fork that builds on this checkpoint too. Change it with graph.update_state()"
                raise self._invalid((channel,), cause)

    def _check_messages(self, edit: Edit, new: dict[str, Json]) -> None:
        """Messages are rebuilt without validation, so the ones that were edited get it here."""
        from .._codec.langchain import message_fault  # Late, since it loads LangChain.

        # To take one message out of a long chat moves all the others.
        lists = (edit.old[channel] for channel in edit.channels if type(edit.old.get(channel)) is list)
        unchanged = {dumps_sorted(item) for items in lists for item in items}
        for message_path, message in dict(_message_on(path, new) for path, _, _ in edit.changes).items():
            if message is None or dumps_sorted(message) in unchanged:
                continue
            fault = message_fault(tag_of(message), plain(message))
            if fault:
                raise self._invalid((*message_path, *fault.path), fault.cause)

    def _check_schema(self, edit: Edit, old: dict[str, Json], new: dict[str, Json]) -> None:
        """Check the values against the user's schema, if the store has a copy of that."""
        schema = self._log.store.user_schema(edit.checkpoint.record.get("schema"))
        if not schema:
            return
        # A pydantic model accepts more than its JSON Schema does, so only what the edit broke counts.
        faults_before = schema.state_faults(old)
        for fault in schema.state_faults(new):
            may_be_written_yet = fault.keyword == "required" and len(fault.path) == 1 and has_triggers(edit.checkpoint)
            if fault not in faults_before and not may_be_written_yet:
                raise self._invalid(fault.path, fault.cause)

    def _check_not_lost(self, edit: Edit, old: dict[str, Json]) -> None:
        """Nothing that the run has in hand may overwrite the edit, or carry the old value past it."""
        history = self._history
        head = edit.checkpoint
        for write in outputs(head):
            if write.channel in edit.channels:
                node = node_of(head, write.path)
                raise self._lost((write.channel,), f"{node!r} has already written to that channel in this step")

        subgraphs = open_subgraphs(history, head)
        if subgraphs:
            first_path, _, _ = edit.changes[0]
            node = subgraphs[0].ns.partition(":")[0]
            raise self._lost(first_path, f"the subgraph {node!r} is open, and has its own copy")

        waiting_input = edit.values.get(START) if START in status_of(history, head).next else None
        for channel in edit.channels:
            if type(waiting_input) is dict and channel in waiting_input:
                raise self._lost((channel,), "the run's input is still to be written to that channel")

        for send in waiting_sends(history, head):
            for path, before, _ in edit.changes:
                if send.holds_copy(path, before, old):
                    raise self._lost(path, f"{send.name} holds a copy of the old value, or what looks like one")
            # A message that was moved or removed is one change as a whole, which no Send has a copy of.
            for channel in edit.channels:
                if send.is_left_behind(old.get(channel), edit.values.get(channel)):
                    raise self._lost((channel,), f"{send.name} holds a copy of a tool call, and would still make it")

    def _check_asked_calls(self, edit: Edit) -> None:
        """An agent applies an approval to the calls that it finds on resuming, whichever its question has shown."""
        for channel in edit.channels if has_dialogue(edit.checkpoint) else ():
            asked = waiting_calls(edit.old.get(channel))
            if asked and not same(asked, waiting_calls(edit.values.get(channel))):
                cause = (
                    f"the edit of {format_path(('values', channel))} changes tool calls that wait on a question, "
                    "and an answer would be to the old ones."
                )
                raise self._conflict(cause, 'Leave the calls as they are, and answer with "edit" or "reject".')

    def _check_summary(self, edit: Edit) -> None:
        """An agent knows what its summary stands for only by a count. With a wrong one its model misses messages."""
        count = summarized_count(edit.old)
        old, new = (message_ids(values.get(MESSAGES))[:count] for values in (edit.old, edit.values))
        if count == summarized_count(edit.values) and old != new:
            cause = (
                f"must keep its first {count} messages in their places, since the model reads a summary instead of so "
                f"many. Or else change {SUMMARY}.cutoff_index too, or set {SUMMARY} to null"
            )
            raise self._invalid((MESSAGES,), cause)

    def _check_fixed_parts(self, current: Record) -> None:
        """For fixed parts that lack their digest. A tool may only have written a question's 12.0 as 12.

        That can be told, or the place of a true change be named, only if the thread has not moved on.
        """
        path: Path = ()
        if stated_digests(self._document).rest == stated_digests(current).rest:
            ours = fixed_parts(current)
            changes = differences(ours, _without_editor_noise(fixed_parts(self._document), ours))
            path = next((changed for changed, _, _ in changes), ())
            if not path:
                return
        cause = f'{format_path(path) or "something"} was changed, but only "values" can be edited.'
        raise SchemaError(cause, path, where=self._where, fix=self._way_out)

    def _invalid(self, path: Path, cause: str) -> SchemaError:
        path = ("values", *path)
        return SchemaError(f"{format_path(path)} {cause}.", path, where=self._where, fix=self._way_out)

    def _lost(self, path: Path, reason: str) -> ConflictError:
        cause = f"the edit of {format_path(('values', *path))} would be lost, because {reason}."
        return self._conflict(cause, "Use graph.update_state() instead, or edit after this step.")

    def _conflict(self, cause: str, fix: str) -> ConflictError:
        if self._discard:
            fix += f" Drop the edit with: {self._discard}"
        return ConflictError(cause, where=self._where, fix=fix)


def _without_editor_noise(new: Json, old: Json) -> Json:
    """Undo what editors do unasked: sorting keys, and writing 1.0 as 1."""
    if type(new) is type(old) is dict:
        return {key: _without_editor_noise(new[key], old.get(key)) for key in old | new if key in new}
    if type(new) is type(old) is list:
        # An object that has only moved is found by its content.
        old_objects = {dumps_sorted(item): item for item in old if type(item) is dict}
        return [
            old_objects.get(dumps_sorted(item)) or _without_editor_noise(item, old[i] if i < len(old) else None)
            for i, item in enumerate(new)
        ]
    return old if type(old) is float and type(new) is int and old == new else new


def _typed_message(item: Json, place: str) -> Json:
    """Do for an item of a delta channel what LangGraph does for a write: make a message of it, and give that an id.

    The id comes from its `place`, since the run that starts from an edit and the line that logs it must agree.
    """
    message = as_message(item)
    if message is None or (message is item and (not is_message(item) or "id" in item)):
        return item
    return message if message.get("id") else message | {"id": str(uuid5(NAMESPACE_OID, place))}


def _with_old_times(file: Json, old: Json) -> Json:
    """A tool that respells `saved_at` does the same to the times of a deep agent's files."""
    if type(file) is not dict or type(old) is not dict:
        return file
    times = [key for key in ("created_at", "modified_at") if type(file.get(key)) is type(old.get(key)) is str]
    return file | {key: old[key] for key in times if in_utc(file[key]) == in_utc(old[key])}


def _message_on(path: Path, values: dict[str, Json]) -> tuple[Path, Record | None]:
    """The first message that a path leads through, if there is one, and the path to that."""
    value: Json = values
    for depth, step in enumerate(path, 1):
        if step not in (value if type(value) is dict else range(len(value))):
            break  # The edit removed it.
        value = value[step]
        if is_message(value):
            return path[:depth], value
    return (), None


def recoded(log: ThreadLog, json: Json, where: str, path: Path, fix: str) -> Json:
    """Decode and encode a value that a person or a migration step made. That checks each tag, and moves any secret.

    It needs none of the user's classes. `fix` is the way out of a value that is refused.
    """
    from .._codec import Classes, Codec  # Late, since most commands decode nothing.

    def through(vault: Vault) -> Json:
        codec = Codec(vault, log.store.scanner, Classes(standins=True))
        return codec.encode(codec.decode(json, where, path), where, path)

    with suppress(SchemaError):
        return through(_RedactingVault(log.attachments.vault))
    # A placeholder is no UUID, say. The true value will do if each secret in it is found again.
    try:
        result = through(log.attachments.vault)
    except SchemaError as error:
        raise reworded(error, fix=fix) from None
    if _count_secrets(result) < _count_secrets(json):
        raise SchemaError(
            f"{format_path(path)} holds a secret that only the program can recognise. Nothing was changed. "
            "Change it with graph.update_state().",
            path,
            where=where,
            fix=fix,
        )
    return result


class _RedactingVault(Vault):
    """Reveals nothing, and takes new secrets into a thread's vault.

    A secret that was moved already must stay a reference. Only the program knows the pattern that found it, so once
    revealed it might not be found again.
    """

    def __init__(self, vault: Vault) -> None:
        super().__init__(lambda _: ABSENT)
        self._vault = vault

    def name(self, secret: Json) -> str:
        return self._vault.name(secret)

    def reveal(self, secret_id: str) -> Json:
        self.missing.add(secret_id)
        return placeholder(secret_id)


def _count_secrets(json: Json) -> int:
    return sum(type(item) is dict and SECRET in item for item in walk(json))
