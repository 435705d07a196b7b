"""From an edited `state.json` back to a checkpoint. An edit applies whole, or is refused."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from .._core.errors import ConflictError, CorruptionError, SchemaError
from .._core.json import ABSENT, Json, Path, Record, differences, dumps_sorted, format_path, now, same, tag_of, walk
from .._core.process import user_name
from .._core.secrets import SECRET, Vault, placeholder
from .._core.tags import MESSAGE_TAGS, plain
from .channels import START, is_state
from .history import Checkpoint, History
from .lines import LineBuilder, PendingLine, with_versions
from .log import ThreadLog
from .records import EditRecord
from .sends import waiting_sends
from .snapshot import SnapshotFile, channels_of, digests, render
from .status import has_triggers, node_of, open_subgraphs, outputs, status_of

READ_ONLY = ("delta_channels", "transcripts", "opaque", "private")
"""The parts of a snapshot that hold channels which cannot be edited."""


class Edit(NamedTuple):
    """The latest root checkpoint as a person wants it. `values` has every channel."""

    checkpoint: Checkpoint
    values: dict[str, Json]
    graph: Record
    digest: str
    changes: list[tuple[Path, Json, Json]]
    """Paths start at the channel. A side that has no value is `ABSENT`."""

    @property
    def channels(self) -> list[str]:
        return list(dict.fromkeys(str(path[0]) for path, _, _ in self.changes))

    def to_line(self, history: History) -> PendingLine:
        state = self.checkpoint.state
        head = EditRecord(
            kind="edit",
            checkpoint=self.checkpoint.id,
            at=now(),
            by=user_name(),
            digest=self.digest,
            state_version=state.state_version,
        )
        return LineBuilder(history, state).state(head, self.values, self.graph)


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

    `accepted` is the digest of an edit that a run has already started from, so it is too late to object. For a copy
    of `state.json`, `where` names it, and `can_discard` says whether dropping that file's edit is a way out.
    """
    return _EditReader(snapshot, history, document, where or snapshot.where, can_discard).read(accepted)


class _EditReader:
    def __init__(
        self, snapshot: SnapshotFile, history: History, document: Record, where: str, can_discard: bool
    ) -> None:
        self._log, self._history, self._document, self._where = snapshot.log, history, document, where
        self._way_out = f"\n{snapshot.way_out}" if can_discard else ""
        self._discard = snapshot.discard if can_discard else None

    def read(self, accepted: object) -> Edit | None:
        document, history = self._document, self._history
        if (head := history.latest()) is None:
            raise ConflictError(f"{self._where} was edited, but the log has no checkpoint.{self._way_out}")
        current = render(history, head, self._log.attachments)
        digest, rest = digests(document)
        made_from, rest_was = document["digest"].split("-")
        if rest != rest_was:
            self._refuse_outside(current)
        if document["checkpoint"] == head.id and head.state.edit_digest == digest:
            return None  # It was logged, and a crash came before the file was brought up to date.
        old = channels_of(history, head).values
        new = self._normalise(old)
        changes = [
            change for c in {**old, **new} for change in differences(old.get(c, ABSENT), new.get(c, ABSENT), (c,))
        ]
        if not changes:
            return None
        if document["checkpoint"] != head.id or made_from != digests(current)[0]:
            way_out = (
                f"Bring the file up to date (your copy is kept), then edit again: {self._discard}"
                if self._discard
                else "Make the edit again, on the thread as it is now."
            )
            if document["step"] != current["step"]:
                since = f", to step {current['step']}"
            elif document["checkpoint"] != head.id:
                since = ", to another checkpoint of that step"
            else:
                since = ": that step's values were changed after this copy was made"
            raise ConflictError(
                f"{self._where}: the edit was made on step {document['step']}, and the thread has moved on since"
                f"{since}. It was not applied, and the file is as you left it.\n{way_out}"
            )
        untouched = {c: history.values.get(value) for c, value in head.state.values.items() if c not in old}
        edit = Edit(head, new | untouched, with_versions(head.state.graph, old, new), digest, changes)
        if digest != accepted:
            self._check_channels(edit, old, current)
            self._check_messages(edit, new)
            self._check_schema(edit, old, new)
            self._check_not_lost(edit, old)
        return edit

    def _refuse_outside(self, current: Record) -> NoReturn:
        mine, theirs = (
            {k: v for k, v in d.items() if k not in ("values", "digest")} for d in (self._document, current)
        )
        is_current = self._document["digest"].split("-")[1] == current["digest"].split("-")[1]
        path = next((path for path, _, _ in differences(theirs, mine)), ()) if is_current else ()
        raise SchemaError(
            f'{self._where}: {format_path(path) or "something"} was changed, but only "values" can be edited.'
            + self._way_out,
            path,
        )

    def _normalise(self, old: dict[str, Json]) -> dict[str, Json]:
        new = {}
        try:
            typed = _aligned(self._log.attachments.resolve(self._document["values"])[0], old)
            for channel, json in typed.items():
                if not same(json, old.get(channel, ABSENT)):
                    json = recoded(self._log, json, self._where, ("values", channel))
                new[channel] = json
        except (SchemaError, CorruptionError) as error:
            raise SchemaError(f"{error}{self._way_out}", getattr(error, "path", ())) from None
        return new

    def _invalid(self, path: Path, cause: str) -> NoReturn:
        path = ("values", *path)
        raise SchemaError(f"{format_path(path)} {cause}.", path, where=self._where, fix=self._way_out.strip())

    def _check_channels(self, edit: Edit, old: dict[str, Json], current: Record) -> None:
        read_only = {channel for part in READ_ONLY for channel in current.get(part, ())}
        for channel in edit.channels:
            if not is_state(channel):
                self._invalid((channel,), "is one of LangGraph's own channels, and an edit never re-routes a graph")
            if channel not in old and channel in read_only | self._history.delta_channels:
                self._invalid((channel,), "is read-only here. Change it with graph.update_state()")

    def _check_messages(self, edit: Edit, new: dict[str, Json]) -> None:
        """Messages are rebuilt without validation, so the ones that were edited get it here."""
        from .._codec.langchain import message_fault

        for path, _, _ in edit.changes:
            value: Json = new
            for depth, step in enumerate(path, 1):
                if step not in (value if type(value) is dict else range(len(value))):
                    break
                value = value[step]
                if type(tag := tag_of(value)) is str and tag in MESSAGE_TAGS:
                    if fault := message_fault(tag, plain(value)):
                        self._invalid((*path[:depth], *fault.path), fault.cause)
                    break

    def _check_schema(self, edit: Edit, old: dict[str, Json], new: dict[str, Json]) -> None:
        if not (schema := self._log.store.user_schema(edit.checkpoint.record.get("schema"))):
            return
        # A pydantic model accepts more than its JSON Schema does, so only what the edit broke counts.
        before = schema.faults(plain(old))
        for fault in schema.faults(plain(new)):
            can_wait = fault.keyword == "required" and len(fault.path) == 1 and has_triggers(edit.checkpoint)
            if fault not in before and not can_wait:
                self._invalid(fault.path, fault.cause)

    def _check_not_lost(self, edit: Edit, old: dict[str, Json]) -> None:
        history, head = self._history, edit.checkpoint
        first = edit.changes[0][0]
        for write in outputs(head):
            if write.channel in edit.channels:
                node = node_of(head, write.path)
                self._lost((write.channel,), f"{node!r} has already written to that channel in this step")
        if inner := open_subgraphs(history, head):
            self._lost(first, f"the subgraph {inner[0].ns.partition(':')[0]!r} is open, and has its own copy")
        waiting = edit.values.get(START) if START in status_of(history, head).next else None
        for channel in edit.channels:
            if type(waiting) is dict and channel in waiting:
                self._lost((channel,), "the run's input is still to be written to that channel")
        for send in waiting_sends(history, head):
            for path, before, _ in edit.changes:
                if send.holds_copy(path, before, old):
                    self._lost(path, f"{send.name} holds a copy of the old value, or what looks like one")

    def _lost(self, path: Path, reason: str) -> NoReturn:
        raise ConflictError(
            f"{self._where}: the edit of {format_path(('values', *path))} would be lost, because {reason}.\n"
            "Use graph.update_state() instead, or edit after this step."
            + (f" Drop the edit with: {self._discard}" if self._discard else "")
        )


def _aligned(new: Json, old: Json) -> Json:
    """Undo what editors do unasked: sorting keys, and writing 1.0 as 1."""
    if type(new) is type(old) is dict:
        return {key: _aligned(new[key], old.get(key)) for key in {**old, **new} if key in new}
    if type(new) is type(old) is list:
        unmoved = {dumps_sorted(item): item for item in old if type(item) is dict}
        return [
            unmoved.get(dumps_sorted(item)) or _aligned(item, old[i] if i < len(old) else None)
            for i, item in enumerate(new)
        ]
    return old if type(old) is float and type(new) is int and old == new else new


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


def recoded(log: ThreadLog, json: Json, where: str, path: Path) -> Json:
    """Checks each tag, and moves any new secret. It needs none of the user's classes."""
    from .._codec import Classes, Codec

    def through(vault: Vault) -> Json:
        codec = Codec(vault, log.store.scanner, Classes(standins=True))
        return codec.encode(codec.decode(json, where, path), where, path)

    try:
        return through(_RedactingVault(log.attachments.vault))
    except SchemaError:
        # A placeholder is no UUID, say. The true value will do if each secret in it is found again.
        result = through(log.attachments.vault)
    if _references(result) < _references(json):
        raise SchemaError(
            f"{where}: {format_path(path)} holds a secret that only the program can recognise. Nothing was changed. "
            "Change it with graph.update_state().",
            path,
        )
    return result


def _references(json: Json) -> int:
    return sum(type(item) is dict and SECRET in item for item in walk(json))
