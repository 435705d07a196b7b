"""Checking one thread's folder, from its bytes and with no cache."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .._backends import Chunk
from .._core.errors import ConflictError, CorruptionError, MissingError, SchemaError, VersionError
from .._core.json import BAD_JSON, Record, dumps_sorted, loads, parse_edited, pretty, walk
from .._core.text import count
from .._store.git import Git
from .._store.layout import ARTIFACTS, LEDGER, LOG, SECRETS, SNAPSHOT, local, thread_folder
from .._store.store import Store
from .._threads.edits import read_edit
from .._threads.history import History, Line
from .._threads.records import fields_of
from .._threads.snapshot import channels_of, render
from .._threads.thread import Thread
from .attachments import References
from .calls import LedgerCheck, has_markers
from .findings import (
    ACCEPT_LOSS,
    DISCARD_EDIT,
    Finding,
    Remedy,
    fault,
    keep_copy,
    leftover,
    note,
    replace_log,
    torn_tail,
)
from .values import TagChecker


def check_thread(store: Store, git: Git, tags: TagChecker, folder: str, thread_id: str | None = None) -> list[Finding]:
    """The remedies of one pass do not depend on each other. What rests on a broken part waits for the next pass."""
    found: list[Finding] = []
    try:
        for place in (folder, local(folder)):
            sum(1 for _ in store.storage.walk(place))  # It refuses links.
        thread_id = identify(store, folder) if thread_id is None else thread_id
        for finding in _ThreadCheck(store, git, tags, folder, thread_id).run():
            found.append(finding)
    except (CorruptionError, OSError) as error:
        found.append(fault("store", error))
    return [dataclasses.replace(finding, thread_id=thread_id) for finding in found]


def identify(store: Store, folder: str) -> str | None:
    """A folder's thread, by whichever of its files still says so."""
    storage = store.storage
    if thread_folder(name := folder.rpartition("/")[2]) == folder:
        return name
    logs = (f"{folder}/{LOG}", f"{folder}/{LEDGER}", local(f"{folder}/{LEDGER}"))
    sources = [*(partial(storage.first_line, log) for log in logs), partial(storage.read, f"{folder}/{SNAPSHOT}")]
    for read in sources:
        with suppress(AttributeError, KeyError, TypeError, *BAD_JSON):
            if thread_folder(thread_id := loads(read() or b"")["thread_id"]) == folder:
                return str(thread_id)
    return store.thread_id_in(folder)


class _ThreadCheck:
    def __init__(self, store: Store, git: Git, tags: TagChecker, folder: str, thread_id: str | None) -> None:
        self._store, self._storage, self._git, self._tags = store, store.storage, git, tags
        self._folder, self._log = folder, f"{folder}/{LOG}"
        # Not the store's own object, which may remember what the files no longer say.
        self._thread = None if thread_id is None else Thread(store, thread_id)

    def run(self) -> Iterator[Finding]:
        storage, folder, thread = self._storage, self._folder, self._thread
        for place in (folder, f"{folder}/{ARTIFACTS}"):
            yield from (leftover(storage, name) for name in storage.leftovers(place) + storage.leftovers(local(place)))
        yield from (leftover(storage, name) for name in storage.leftovers(local(f"{folder}/{SECRETS}")))
        # The snapshot is written last, so read first it is never ahead of the log.
        snapshot = SnapshotCheck(thread) if thread else None
        chunk = storage.read_log(self._log)
        history = History(thread.log.attachments) if thread else None
        damage = self._fold(history, chunk) if history else None
        if damage:
            yield damage
        elif sum(1 for line in chunk.lines if line.strip()) <= 1 and storage.stamp(self._log):
            remedy = Remedy(f"Remove {self._log}.", partial(replace_log, self._store, self._log, []))
            yield note("empty", f"{storage.describe(self._log)} holds no checkpoint.", remedy)
        elif chunk.torn:
            yield torn_tail(self._store, self._log, chunk.lines)

        ledger = LedgerCheck(self._store, self._git, f"{folder}/{LEDGER}", thread.id if thread else None)
        yield from ledger.lines(history.order_of if history else ())
        if damage and damage.kind == "conflict":
            return
        references = References(self._store, self._git, folder)
        references.add(fields_of(line.record) for line in (history.lines if history else ()))
        ledger.refer(references)
        missing = list(references.missing())
        yield from missing
        if any(finding.is_fault or finding.remedy for finding in missing):
            if history and not damage and not any(finding.remedy for finding in missing):
                yield from self._unresumable(history, chunk, references.lost)
            return
        yield from ledger.values(self._tags)
        if history and not damage and (damage := self._check_values(history, chunk)):
            yield damage
        if history and snapshot and not damage:
            yield from snapshot.against(history)
        # A log that is gone may come back from git, and will need its artifacts then.
        if not damage and ledger.is_sound and (chunk.lines or not storage.stamp(f"{folder}/{SNAPSHOT}")):
            yield from map(references.orphan, references.unused())

    def _fold(self, history: History, chunk: Chunk) -> Finding | None:
        assert self._thread
        thread_id, where = self._thread.id, self._storage.describe(self._log)
        for number, line in enumerate(chunk.lines, 1):
            try:
                self._thread.log.fold_lines(history, [line], number)
            except VersionError as error:
                return fault("version", error)
            except (ConflictError, CorruptionError) as error:
                if has_markers(chunk.lines):
                    needed = self._thread.log.conflict(where)
                    return fault("conflict", error if isinstance(error, ConflictError) else needed)
                if history.thread_id not in (None, thread_id):
                    return fault("log", error)
                if isinstance(error, ConflictError):
                    error = CorruptionError(f"{where}, line {number}: a stray conflict marker. Remove that line.")
                    return fault("log", error)
                return fault(
                    "log", error, self._cut(chunk, number) if history.lines else self._new_header(chunk, number)
                )
        return None

    def _check_values(self, history: History, chunk: Chunk) -> Finding | None:
        assert self._thread
        head = history.latest()
        for line in history.lines:
            try:
                self._tags.check_line(history, line)
                if head and line is head.state:
                    self._tags.check_whole(history, line)
            except (CorruptionError, SchemaError) as error:
                return self._bad_value(line, error, self._cut(chunk, line.number))
        if head and "schema" in head.record:
            try:
                self._store.user_schema(head.record["schema"])
            except (SchemaError, ValueError) as error:
                return fault("store", f"{error}\nRestore schemas/state-{head.record['schema']}.schema.json from git.")
        return None

    def _bad_value(self, line: Line, error: Exception, cut: Remedy) -> Finding:
        assert self._thread
        cause = str(error).partition(" Restore the file from git")[0]
        if any(value.private for value in line.values.values()):
            # No checksum covers a private value, so the log itself may well be sound.
            secrets = self._storage.describe(local(f"{self._folder}/{SECRETS}"))
            way_out = f"The line has private values, and those may be what is damaged. Restore {secrets} from a backup."
            return fault("secret", f"{cause}\n{way_out}", cut._replace(flag=ACCEPT_LOSS))
        repair = self._thread.store.command("repair", self._thread.id)
        way_out = f"Restore the file from git, or keep what comes before with: {repair}"
        return fault("log", f"{cause}\n{way_out}", cut)

    def _unresumable(self, history: History, chunk: Chunk, lost: set[str]) -> Iterator[Finding]:
        """A lost artifact costs the end of the log only if the thread cannot go on without it."""
        assert self._thread
        first = next((line for line in history.lines if lost.intersection(line.artifacts)), None)
        if not first or not (head := history.latest()):
            return
        try:
            SnapshotCheck.render(self._thread, history)
            with suppress(MissingError):
                for write in head.writes.values():
                    history.values.get(write.value)
        except CorruptionError:
            yield fault(
                "log",
                f"{history.attachments.place(first.number)}: the thread cannot resume without the artifact named here.",
                self._cut(chunk, first.number)._replace(flag=ACCEPT_LOSS),
            )

    def _cut(self, chunk: Chunk, number: int) -> Remedy:
        """Sound lines after the damage go too: a delta channel would silently lack the lost line's writes."""
        plan = (
            f"Cut {self._log} before line {number}: keep {count(number - 1, 'line')}, "
            f"remove {len(chunk.lines) - number + 1:,}, and rebuild the snapshot."
        )
        if self._storage.stamp(f"{self._folder}/{LEDGER}"):
            plan += " The ledger stays, but steps that run again may make new calls: look at it before you resume."
        return Remedy(plan, partial(self._replace, chunk.lines[: number - 1]))

    def _new_header(self, chunk: Chunk, number: int) -> Remedy:
        assert self._thread
        # The line goes only if it is no more than a header. Else the next pass decides about it.
        header, line = self._thread.log.header()[1], chunk.lines[number - 1]
        rest = chunk.lines[number - (len(line) > len(header) + 40) :]
        return Remedy(f"Write the first line of {self._log} again.", partial(self._replace, [header, *rest]))

    def _replace(self, lines: list[bytes]) -> str | None:
        self._storage.delete(local(f"{self._folder}/history.cache"))
        return replace_log(self._store, self._log, lines)


class SnapshotCheck:
    """Reads the file when it is made."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._storage = thread, thread.store.storage
        self._name, self._where = thread.snapshot.name, thread.snapshot.where
        self._repair = thread.store.command("repair", thread.id)
        self._stamp = self._storage.stamp(self._name)
        self._data = self._storage.read(self._name)
        self._error: ConflictError | SchemaError | None = None
        self._edited: Record | None = None
        try:
            self._edited = thread.snapshot.edited()
        except (ConflictError, SchemaError) as error:
            self._error = error

    @staticmethod
    def render(thread: Thread, history: History) -> Record | None:
        return render(history, head, thread.log.attachments) if (head := history.latest()) else None

    def against(self, history: History) -> Iterator[Finding]:
        current = self.render(self._thread, history)
        rebuild = Remedy(f"Rebuild {self._name} from the log.", partial(self._rebuild, current, keep=False))
        discard = Remedy(
            f"Drop the edit of {self._name}, and rebuild it from the log.",
            partial(self._rebuild, current, keep=True),
            DISCARD_EDIT,
        )
        if self._data is None:
            if current:
                yield note("snapshot", f"{self._where} is missing.", rebuild)
            return
        if self._storage.stamp(self._thread.log.name) is None:
            yield fault(
                "log",
                f"{self._thread.log.where} is missing, though the thread has a snapshot. "
                "Restore it from git, or remove the thread's folder to start anew.",
            )
        elif isinstance(self._error, ConflictError):
            yield fault("conflict", self._error)
        elif self._error:
            # An empty file holds nobody's work.
            yield fault("edit", self._error, discard if self._data.strip(b"\0 \r\n") else rebuild)
        elif self._edited:
            yield self._edit(history, self._edited, rebuild, discard)
        elif current and self._thread.snapshot.shows(current):
            return
        elif self._was_true(history, parse_edited(self._data, self._where)):
            yield note("snapshot", f"{self._where} is behind the log.", rebuild)
        else:
            yield fault(
                "mismatch",
                f"{self._where} shows a state that is not in the log, which may have lost its end. "
                f"Restore the log from git, or rebuild the snapshot with: {self._repair}",
                rebuild._replace(apply=discard.apply),
            )

    def _edit(self, history: History, document: Record, rebuild: Remedy, discard: Remedy) -> Finding:
        try:
            edit = read_edit(self._thread.snapshot, history, document)
        except (ConflictError, SchemaError) as error:
            return fault("edit", error, discard)
        except MissingError:
            return note(
                "edit", f"{self._where} has an edit that only the machine where the thread ran can check.", discard
            )
        if edit is None:
            return note("snapshot", f"{self._where} is behind the log.", rebuild)
        texts = (item for item in walk(document["values"]) if type(item) is str)
        if found := next(filter(None, map(self._thread.store.scanner.find, texts)), None):
            return fault(
                "edit",
                f"{self._where}: the edit holds {found[0].what}, which must not go into git. "
                f"Log the edit, which moves the secret to .local/, with: {self._repair}",
                Remedy(f"Log the edit of {self._name}, and move its secret.", self._settle, instead=discard),
            )
        channels = ", ".join(edit.channels)
        return note("edit", f"{self._where} has an edit of {channels}. The thread's next save logs it.", discard)

    def _was_true(self, history: History, document: Record) -> bool:
        """Whether its checkpoint has, or once had, these values."""
        checkpoint = history.find("", document["checkpoint"])
        if not checkpoint or document["thread_id"] != history.thread_id:
            return False
        try:
            shown = dumps_sorted(history.attachments.resolve(document["values"])[0])
        except CorruptionError:
            return False
        states = (line for line in checkpoint.lines if line.record["kind"] in ("checkpoint", "edit"))
        return any(
            dumps_sorted(channels_of(history, dataclasses.replace(checkpoint, state=state)).values) == shown
            for state in states
        )

    def _rebuild(self, current: Record | None, *, keep: bool) -> str | None:
        kept = keep_copy(self._thread.store, self._name) if keep else None
        if current is None:
            self._storage.delete(self._name)
        elif self._storage.write(self._name, pretty(current), expect=self._stamp) is None:
            raise ConflictError(f"{self._where} was saved during the repair, and is as you left it. Run it again.")
        return kept

    def _settle(self) -> None:
        self._thread.log.refresh(whole=True)
        self._thread.settle_edit()
