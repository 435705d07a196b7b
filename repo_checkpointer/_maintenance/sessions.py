"""The kind for a session's two logs, and what `repair` may do where a line of one has no sound copy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from .._core.errors import RepoCheckpointerError, reworded
from .._core.json import Record, now
from .._core.text import count, names
from .._ledger.call_log import NOT_HAPPENED, CallLog
from .._sessions.logs import Conversation, ItemLog, RunLog
from .._store.layout import LEDGER
from .._store.store import Store
from .base import Inspection
from .calls import standing
from .conflicts import Keep, Merged
from .findings import ACCEPT_LOSS, Finding, Remedy, fault, remove, replace_log
from .log_check import REFUSALS, LogCheck, LogCopy, fold_copies
from .merge_sessions import merge_session
from .subfolders import SubfolderKind


class SessionKind(SubfolderKind):
    """A session's ledger is its thread's, and so is `ThreadKind`'s to check and to merge."""

    def __init__(self) -> None:
        super().__init__({ItemLog.file: ItemLog, RunLog.file: RunLog})

    def log_checks(self, inspection: Inspection, folder: str, thread_id: str | None) -> list[LogCheck]:
        items = ItemLog(inspection.store, f"{folder}/{ItemLog.file}")
        # A run starts from what the conversation has, so read first its journal is never ahead.
        journal = _JournalCheck(RunLog(inspection.store, f"{folder}/{RunLog.file}"), inspection, items, thread_id)
        return [_ConversationCheck(items, inspection, thread_id), journal]

    def merge_logs(self, store: Store, merged: Merged, under: str = "", keep: Keep | None = None) -> None:
        """Nothing: as for a thread, a person must choose the side."""

    def merge_thread(self, store: Store, merged: Merged, thread_id: str, keep: Keep) -> None:
        merge_session(store, merged, thread_id, keep)


class _ConversationCheck(LogCheck):
    subject = "session"

    def __init__(self, log: ItemLog, inspection: Inspection, session_id: str | None) -> None:
        super().__init__(log, inspection)
        self._session_id = session_id

    def _cut(self, copy: LogCopy, number: int) -> Remedy:
        """Keep no item that follows a lost one: it may be an output without its call. Decisions and metadata stay."""
        before = copy.lines[: number - 1]
        if min(copy.records, default=number) >= number:
            if self._session_id is None:
                return super()._cut(copy, number)
            before = [self.log.pack(_header(self._session_id))[1]]
        later = [(copy.lines[n - 1], record) for n, record in copy.records.items() if n >= number]
        changes = [record for _, record in later if record["kind"] in ("items", "pop")]
        lines = before + [line for line, _ in later]
        # The count on the next batch shows whether the line changed the items.
        was_batch = number in copy.errors and b'"after":' in copy.lines[number - 1]
        if not was_batch and changes and "after" in changes[0]:
            with suppress(*REFUSALS):
                fold_copies(self.log, [lines])
                plan = f"Mend {copy.name} at line {number}. Every item stays, but a decision or metadata may be lost."
                return Remedy(plan, partial(replace_log, self._store, copy.name, lines), ACCEPT_LOSS)
        lines = before + [line for line, record in later if record["kind"] in ("session", "decision")]
        lost = count(sum(len(record.get("items", ())) for record in changes), "sound item")
        plan = (
            f"Cut the conversation in {copy.name} before line {number}, and lose {lost} from there on. The ledger "
            "stays, but the model may ask again for calls that it no longer sees: look at them before you go on."
        )
        return Remedy(plan, partial(replace_log, self._store, copy.name, lines), ACCEPT_LOSS)


class _JournalCheck(LogCheck):
    """A journal is never cut. A resume would take what it lacks for not having happened, and do that again."""

    subject = "session"

    def __init__(self, log: RunLog, inspection: Inspection, items: ItemLog, session_id: str | None) -> None:
        super().__init__(log, inspection)
        self._items = items
        self._session_id = session_id
        self._records = list(self.copies[0].records.values())
        self._start = next((record for record in self._records if record["kind"] == "start"), None)

    def contents(self) -> Iterator[Finding]:
        found = list(super().contents())
        yield from found
        conversation = self._conversation()
        if found or not (self.is_sound and self._start and conversation):
            return
        if not conversation.header or len(conversation.items) < self._start["after"]:
            yield fault(
                self.subject,
                f"{self._items.where} lacks what the run in {self.log.where} started from. Restore the session's "
                f"whole folder from one commit, or give the run up with: {self._store.command('repair', ACCEPT_LOSS)}",
                self._cut(self.copies[0], 1),
            )

    def lines(self) -> Iterator[Finding]:
        return map(self._when_possible, super().lines())

    def _fold(self) -> Finding | None:
        refusal = super()._fold()
        return refusal and self._when_possible(refusal)

    def _when_possible(self, finding: Finding) -> Finding:
        """Giving a run up adds to the conversation, so it waits until that is mended."""
        is_early = finding.remedy and finding.remedy.flag and not self._conversation()
        return fault(finding.kind, finding.message) if is_early else finding

    def _bad_value(self, error: RepoCheckpointerError) -> Finding:
        finding = fault(self.subject, reworded(error, fix=self.log.repair_advice()), self._cut(self.copies[0], 1))
        return self._when_possible(finding)

    def _conversation(self) -> Conversation | None:
        with suppress(*REFUSALS):  # Its own check reports it.
            return self._items.read(lambda conversation: conversation)
        return None

    def _cut(self, copy: LogCopy, number: int) -> Remedy:
        if copy.records.get(len(copy.lines), {}).get("kind") == "done":
            plan = f"Remove {copy.name}. Its run has ended, so only its result cannot be given again."
            return Remedy(plan, partial(remove, self._store, copy.name), ACCEPT_LOSS)
        warning = f"Its tools may have taken effect, also where the conversation does not show it.{self._calls()}"
        plan = f"Give up the run in {copy.name}, and tell the model so. {warning} Check before its input is sent again."
        return Remedy(plan, partial(self._give_up, warning), ACCEPT_LOSS)

    def _calls(self) -> str:
        """A sentence on the run's guarded calls. If its start is lost, any of the session's may be one."""
        ledger = CallLog(self._store, f"{self.log.lock_name}/{LEDGER}", self._session_id)
        records = (record for name in ledger.names for record in LogCopy.read(ledger, name).records.values())
        calls = Counter(
            f"{call['tool']} ({'done' if call['status'] == 'done' else 'in doubt'})"
            for call in standing(records).values()
            if call["status"] not in NOT_HAPPENED and call.get("task", "").startswith((self._start or {}).get("id", ""))
        )
        return f" Calls on record: {names(calls)}." if calls else ""

    def _give_up(self, warning: str) -> str | None:
        """The note comes first, so that no kill leaves the model without it."""
        log = self._items
        note = f"The record of the last run was damaged, and the run was given up. {warning} Repeat none unchecked."
        with log.reading():
            if not log.state.header and self._session_id is not None:
                log.append(_header(self._session_id))
            if log.state.header:
                items = [{"role": "system", "content": note}]
                log.append({"kind": "items", "items": items, "after": len(log.state.items), "at": now()})
        return remove(self._store, self.log.name)


def _header(session_id: str) -> Record:
    return {"kind": "session", "session_id": session_id, "at": now()}
