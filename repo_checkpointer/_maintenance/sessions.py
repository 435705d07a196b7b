"""The kind for a session's two logs, and what `repair` may do where a line of one has no sound copy."""

from __future__ import annotations

import dataclasses
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from .._backends import LOCAL
from .._core.errors import CorruptionError, RepoCheckpointerError, reworded
from .._core.json import Record, now
from .._core.text import count, names
from .._ledger.call_log import NOT_HAPPENED, CallLog
from .._sessions.logs import Conversation, ItemLog, RunLog
from .._store.layout import LEDGER, RUN, THREADS
from .._store.log import Log
from .._store.store import Store
from .base import Inspection
from .calls import standing
from .conflicts import Keep, Merged
from .findings import ACCEPT_LOSS, Finding, Remedy, fault, remove, replace_log
from .log_check import REFUSALS, LogCheck, LogCopy, fold_copies
from .merge_sessions import merge_session
from .subfolders import SubfolderKind

_NO_DECISION = re.compile(rb'"(?:after|keep|session_id)":')
_OF_A_RUN = re.compile(rf"(?:{re.escape(LOCAL)}/)?({THREADS}/[^/]+)/{RUN}/")


class SessionKind(SubfolderKind):
    """The conversation and the journal of each session. Its ledger is `ThreadKind`'s to check and to merge."""

    def __init__(self) -> None:
        super().__init__({ItemLog.file: ItemLog, RunLog.file: RunLog})

    def log_checks(self, inspection: Inspection, folder: str, thread_id: str | None) -> list[LogCheck]:
        items = ItemLog(inspection.store, f"{folder}/{ItemLog.file}")
        # A run starts from what the conversation has, so read first its journal is never ahead.
        journal = _JournalCheck(RunLog(inspection.store, f"{folder}/{RunLog.file}"), inspection, items, thread_id)
        return [_ConversationCheck(items, inspection, thread_id, journal.records), journal]

    def merge_logs(self, store: Store, merged: Merged, under: str = "", keep: Keep | None = None) -> None:
        """Nothing: as for a thread, a person must choose the side."""

    def merge_thread(self, store: Store, merged: Merged, thread_id: str, keep: Keep) -> None:
        merge_session(store, merged, thread_id, keep)

    def is_spent(self, store: Store, name: str) -> bool:
        """The files of a run that is done are, since the conversation has all its items."""
        found = _OF_A_RUN.match(name)
        last = found and RunLog(store, f"{found[1]}/{RunLog.file}").read(lambda journal: journal.last)
        return bool(last and last["kind"] == "done")


class _SessionCheck(LogCheck, ABC):
    """What the checks of a session's two logs share. `session_id` is `None` where no file says whose they are."""

    subject = "session"

    def __init__(self, log: Log[Any], inspection: Inspection, session_id: str | None) -> None:
        super().__init__(log, inspection)
        self._session_id = session_id
        self.records = list(self.copies[0].records.values())

    def lines(self) -> Iterator[Finding]:
        return map(self._when_possible, super().lines())

    def _fold(self) -> Finding | None:
        refusal = super()._fold()
        return refusal and self._when_possible(refusal)

    @abstractmethod
    def _when_possible(self, finding: Finding) -> Finding:
        """A finding without its remedy, if something else must be mended first."""

    def _calls(self, *, run_id: str = "", since: str = "") -> str:
        """A sentence on the guarded calls that happened or may have, if there are any."""
        ledger = CallLog(self._store, f"{self.log.lock_name}/{LEDGER}", self._session_id)
        records = (record for name in ledger.names for record in LogCopy.read(ledger, name).records.values())
        calls = Counter(
            f"{call['tool']} ({'done' if call['status'] == 'done' else 'in doubt'})"
            for call in standing(records).values()
            if call["status"] not in NOT_HAPPENED and call.get("task", "").startswith(run_id) and call["at"] >= since
        )
        return f" Calls on record: {names(calls)}." if calls else ""


class _ConversationCheck(_SessionCheck):
    """The check of a conversation.

    A cut keeps the decisions and the metadata, but no item after a lost one: that may be an output without its call.
    """

    def __init__(self, log: ItemLog, inspection: Inspection, session_id: str | None, run: list[Record]) -> None:
        super().__init__(log, inspection, session_id)
        is_done = any(record["kind"] == "done" for record in run)
        self._asked = {record["id"] for record in run if record["kind"] == "approval" and not is_done}

    def without(self, lost: set[str]) -> Iterator[Finding]:
        items = []
        with suppress(*REFUSALS):  # That is reported once the artifacts are back.
            items = self.log.read(lambda conversation: conversation.items)
        try:
            self.log.attachments.resolve(items)
        except CorruptionError as error:
            whole = self.copies[0]
            usable = {n: record for n, record in whole.records.items() if lost.isdisjoint(record.get("artifacts", ()))}
            copy = dataclasses.replace(
                whole, records=usable, errors=dict.fromkeys(whole.records - usable.keys(), error)
            )
            number = min(copy.errors)
            message = f"{self.log.attachments.place(number)}: the session cannot go on without the artifact named here."
            yield self._when_possible(fault(self.subject, message, self._cut(copy, number)))

    def _when_possible(self, finding: Finding) -> Finding:
        if self._session_id is not None or not (finding.remedy and finding.remedy.flag):
            return finding
        repair = self._store.command("repair", "ID", ACCEPT_LOSS)
        return fault(finding.kind, f"{finding.message}\nNothing says which session this is, so give its id: {repair}")

    def _cut(self, copy: LogCopy, number: int) -> Remedy:
        doubted = self._doubted_approvals(copy)
        sound = [(n, copy.lines[n - 1], record) for n, record in copy.records.items() if n not in doubted]
        before = [line for n, line, _ in sound if n < number] or [self.log.pack(_header(self._session_id or ""))[1]]
        later = [(line, record) for n, line, record in sound if n >= number]
        changes = [record for _, record in later if record["kind"] in ("items", "pop")]
        ask_again = " An approval that it may have overruled is asked for again." if doubted else ""
        # The count on the next batch shows whether the line changed the items.
        was_batch = number in copy.errors and b'"after":' in copy.lines[number - 1]
        if not was_batch and changes and "after" in changes[0]:
            lines = before + [line for line, _ in later]
            with suppress(*REFUSALS):
                fold_copies(self.log, [lines])
                plan = f"Mend {copy.name} at line {number}. Every item stays, but a decision or metadata may be lost."
                return Remedy(plan + ask_again, partial(replace_log, self._store, copy.name, lines), ACCEPT_LOSS)
        lines = before + [line for line, record in later if record["kind"] in ("session", "decision")]
        lost = count(sum(len(record.get("items", ())) for record in changes), "sound item")
        plan = f"Cut the conversation in {copy.name} before line {number}, and lose {lost} from there on.{ask_again}"
        earlier = [record for n, _, record in sound if n < number and record["kind"] in ("items", "pop")]
        calls = self._calls(since=earlier[-1]["at"] if earlier else "")
        if calls:
            length = 0
            for record in earlier:
                length = record.get("keep", length + len(record.get("items", ())))
            lines.append(self.log.pack(_note(f"A damaged part of this conversation was removed.{calls}", length))[1])
            plan += f" Tell the model what happened in that part.{calls}"
        plan += " The ledger stays, but the model may ask again for calls that it no longer sees."
        return Remedy(plan, partial(replace_log, self._store, copy.name, lines), ACCEPT_LOSS)

    def _doubted_approvals(self, copy: LogCopy) -> set[int]:
        """The lines that approve a call of the open run, where a damaged line may have been a merge's rejection."""
        last_doubt: dict[str, int] = {}
        for number in sorted(copy.errors):
            line = copy.lines[number - 1]
            if not _NO_DECISION.search(line):
                named = [name for name in self._asked if name.encode() in line]
                last_doubt |= dict.fromkeys(named or self._asked, number)
        approvals = {n: record["id"] for n, record in copy.records.items() if record.get("approved")}
        return {n for n, name in approvals.items() if n < last_doubt.get(name, 0)}


class _JournalCheck(_SessionCheck):
    """The check of a journal. It is never cut, since a resume would do again whatever it lacks."""

    def __init__(self, log: RunLog, inspection: Inspection, items: ItemLog, session_id: str | None) -> None:
        super().__init__(log, inspection, session_id)
        self._items = items
        self._start = next((record for record in self.records if record["kind"] == "start"), {})

    def contents(self) -> Iterator[Finding]:
        found = list(super().contents())
        yield from found
        conversation = self._conversation()
        if found or not (self.is_sound and self._start and conversation):
            return
        if not conversation.header or len(conversation.items) < self._start["after"]:
            yield self._unusable(
                f"{self._items.where} lacks what the run in {self.log.where} started from. Restore the session's "
                f"whole folder from one commit, or give the run up with: {self._store.command('repair', ACCEPT_LOSS)}"
            )

    def without(self, lost: set[str]) -> list[Finding]:
        return [self._unusable(f"{self.log.where}: its run cannot be gone through again without its artifacts.")]

    def _bad_value(self, error: RepoCheckpointerError) -> Finding:
        return self._unusable(reworded(error, fix=self.log.repair_advice()))

    def _unusable(self, message: str | Exception) -> Finding:
        return self._when_possible(fault(self.subject, message, self._cut(self.copies[0], 1)))

    def _when_possible(self, finding: Finding) -> Finding:
        """Giving a run up adds to the conversation, so it waits until that is mended."""
        is_early = finding.remedy and finding.remedy.flag and not self._conversation()
        return fault(finding.kind, finding.message) if is_early else finding

    def _conversation(self) -> Conversation | None:
        with suppress(*REFUSALS):  # Its own check reports it.
            return self._items.read(lambda conversation: conversation)
        return None

    def _cut(self, copy: LogCopy, number: int) -> Remedy:
        if copy.records.get(len(copy.lines), {}).get("kind") == "done":
            plan = f"Remove {copy.name}. Its run has ended, so only its result cannot be given again."
            return Remedy(plan, partial(remove, self._store, copy.name), ACCEPT_LOSS)
        # If its start is lost, any call of the session may be one of its own.
        calls = self._calls(run_id=self._start.get("id", ""))
        warning = f"Its tools may have taken effect, also where the conversation does not show it.{calls}"
        plan = f"Give up the run in {copy.name}, and tell the model so. {warning} Check before its input is sent again."
        return Remedy(plan, partial(self._give_up, warning), ACCEPT_LOSS)

    def _give_up(self, warning: str) -> str | None:
        """The note comes first, so that no kill leaves the model without it."""
        log = self._items
        with log.reading():
            if not log.state.header and self._session_id is not None:
                log.append(_header(self._session_id))
            if log.state.header:
                text = f"The record of the last run was damaged, and the run was given up. {warning}"
                log.append(_note(text, len(log.state.items)))
        return remove(self._store, self.log.name)


def _note(text: str, after: int) -> Record:
    """The line that tells the model of effects which it cannot see."""
    items = [{"role": "system", "content": f"{text} Repeat none unchecked."}]
    return {"kind": "items", "items": items, "after": after, "at": now()}


def _header(session_id: str) -> Record:
    return {"kind": "session", "session_id": session_id, "at": now()}
