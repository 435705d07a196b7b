"""`CallStore`: all the calls of a store. It lists, records, settles and copies them as JSON, with no user's classes."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

from .._backends import Lock
from .._core.errors import ConflictError, UsageError
from .._core.json import Json, Record, now
from .._store.attachments import Attachments
from .._store.layout import KEYS, LEDGER, THREADS, call_lock, local
from .._store.rereading import read_and_finish
from .._store.store import InMemory, Store
from .call_log import NOT_HAPPENED, AnyRecord, CallIndex, CallLog, CallRecord, awaits_decision, conceal

KEY_ID = "[0-9a-f]{32}"
"""The pattern of the id that names a file in `keys/`."""
SHORT_ID = 12
"""How much of a call's id a message shows."""
_FOR_PEOPLE = ("kind", "id", "tool", "status", "args", "result", "error", "approved_by", "settled_by", "at")
"""These come first on a line, before the hashes."""


class StoredCall(NamedTuple):
    """A call as it stands. `record` has its artifacts in place, and `attachments` has its secrets."""

    record: Record
    status: str
    attachments: Attachments


@dataclass
class HeldCall:
    """The lock of a call that is running in this process. It is freed if the process dies, which leaves a doubt."""

    id: str
    lock: Lock
    loop: asyncio.AbstractEventLoop | None
    """The event loop that the call needs in order to end, if any."""


class CallStore:
    """The logs of a store's calls: one for each thread, and one for each business key.

    A call with a business key lives in `keys/`. Its thread's log has a copy, for people and for blocking.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self._call_logs = InMemory(partial(CallLog.of_thread, store))
        self.held: WeakValueDictionary[str, HeldCall] = WeakValueDictionary()
        """The calls that are running here. A wide fan-out need not ask the storage about each of them."""
        store.on_close.append(self._closing_jobs)

    def of_thread(self, thread_id: str) -> CallLog:
        return self._call_logs.get(thread_id)

    def of_key(self, call_id: str) -> CallLog:
        return CallLog.of_key(self.store, call_id)

    def key_ids(self, prefix: str = "") -> list[str]:
        """The ids of the calls that have a business key, also those that only `.local/` still knows."""
        storage = self.store.storage
        folders = (KEYS, local(KEYS))
        if re.fullmatch(KEY_ID, prefix):
            return [prefix] if any(storage.stamp(f"{folder}/{prefix}.jsonl") for folder in folders) else []
        names = {name for folder in folders for name in storage.children(folder) if name.startswith(prefix)}
        return sorted(name.removesuffix(".jsonl") for name in names if re.fullmatch(rf"{KEY_ID}\.jsonl", name))

    def status(self, record: Mapping[str, Any]) -> str:
        """A call's status for people. One that has started is running while its lock is held, and else in doubt."""
        if record["status"] != "started":
            return str(record["status"])
        return "running" if self.store.storage.is_locked(call_lock(record["id"])) else "in_doubt"

    def entries(
        self, thread_id: str | None = None, *, only_open: bool = False, prefix: str = "", with_secrets: bool = False
    ) -> list[StoredCall]:
        """A thread's calls, oldest first. Without one: all, also those whose thread is gone but whose key stays.

        Args:
            prefix: List only those whose id starts so. No other log is parsed then.
            with_secrets: Read their secrets now, since a thread may be deleted before its calls are decoded.
        """
        self.store.check()
        read = partial(self._entries, only_open=only_open, prefix=prefix, with_secrets=with_secrets)
        found: list[StoredCall] = []
        for name in self._thread_ids(prefix) if thread_id is None else [thread_id]:
            found += read(self.of_thread(name))
        if thread_id is None:
            listed = {entry.record["id"] for entry in found if entry.status not in NOT_HAPPENED}
            requests = {(entry.record["id"], entry.record["args_hash"]) for entry in found}
            for call_id in self.key_ids(prefix):
                if call_id not in listed:
                    of_key = read(self.of_key(call_id))
                    found += [entry for entry in of_key if (call_id, entry.record["args_hash"]) not in requests]
        return sorted(found, key=lambda entry: str(entry.record["started_at"]))

    def keys_in_doubt(self) -> list[str]:
        """The ids of the calls in doubt that have a business key, whether they have a thread or not."""
        found = (self._entries(self.of_key(call_id), only_open=True) for call_id in self.key_ids())
        return [entry.record["id"] for entries in found for entry in entries if entry.status == "in_doubt"]

    def matching(self, prefix: str) -> list[StoredCall]:
        """The one call whose id starts so. One without a business key is listed once for each copy of its thread."""
        found = (self.under_key(prefix) or self.entries(prefix=prefix)) if prefix else []
        ids = sorted({entry.record["id"] for entry in found})
        if len(ids) != 1:
            cause = f"{len(ids)} calls have an id that starts with" if ids else "No call has the id"
            fix = f"List them with: {self.store.command('calls')}"
            raise UsageError(f"{cause} {prefix!r}.", where=repr(prefix), fix=fix)
        # The newest first: a thread may still list an earlier use of the key, which did not happen.
        return sorted(found, key=lambda entry: str(entry.record["started_at"]), reverse=True)

    def resolve(
        self,
        found: list[StoredCall],
        *,
        happened: bool,
        result: Callable[[Attachments], Json],
        by: str,
        private: Collection[str] = (),
    ) -> StoredCall:
        """Settle the call in doubt that `matching` has found, in every copy of its thread.

        `result` encodes what the call returned, and `private` names the channels to keep out of git.
        """
        call_id = found[0].record["id"]
        settled = [entry for entry in found if self.settle(entry.record, happened, result, by, private)]
        if not settled:
            raise ConflictError(
                f"The call {call_id[:SHORT_ID]} is {found[0].status}, not in doubt, so it was left as it is.",
                where=f"call {call_id[:SHORT_ID]}",
                fix=f"List the calls in doubt with: {self.store.command('calls', '--status', 'in_doubt')}",
            )
        # After a crash, a call with a business key may be in keys/ and not yet in its thread's log.
        thread_id = settled[0].record.get("thread_id")
        mine = [] if thread_id is None else self.entries(thread_id, prefix=call_id, with_secrets=True)
        return mine[-1] if mine else self.matching(call_id)[0]

    def settle(
        self,
        doubted: Mapping[str, Any],
        happened: bool,
        result: Callable[[Attachments], Json],
        by: str,
        private: Collection[str],
    ) -> bool:
        """Record a verdict. False if the call is no longer the attempt in doubt that the verdict is about."""
        self.store.prepare(again=True)
        call_logs = self.call_logs(doubted.get("thread_id"), doubted["id"] if "business_key" in doubted else None)
        with self.locked(call_logs):
            record = self.recover(call_logs, doubted["id"])
            if not record or record["attempt"] != doubted["attempt"]:
                return False
            if self.status(record) != "in_doubt" and not awaits_decision(record):
                return False
            home = call_logs[0]
            verdict: CallRecord = {"status": "failed"}
            if happened:
                verdict = {"status": "done", "result": result(home.attachments)}
                if "scope" in record:
                    verdict["unclaimed"] = True
            verdict["settled_by"] = by
            self.record(call_logs, home.whole(record), verdict, private)
            return True

    def call_logs(self, thread_id: str | None, key_id: str | None) -> list[CallLog]:
        """The logs that a call is written to, the one that counts first."""
        call_logs = [self.of_key(key_id)] if key_id else []
        if thread_id is not None:
            call_logs.append(self.of_thread(thread_id))
        return call_logs

    @contextmanager
    def locked(self, call_logs: list[CallLog], *, prepare: bool = True) -> Iterator[None]:
        """Hold the right to append to a call's logs. The thread's lock is always taken before the key's."""
        *of_key, outer = call_logs
        with outer.locked(prepare=prepare), of_key[0].locked(prepare=prepare) if of_key else nullcontext():
            yield
            outer.write_cache_if_due()

    def try_hold(self, call_id: str, loop: asyncio.AbstractEventLoop | None) -> HeldCall | None:
        """Take the lock that says a call is running. `None` if another attempt has it."""
        lock = self.store.storage.try_lock(call_lock(call_id))
        if lock is None:
            return None
        held = self.held[call_id] = HeldCall(call_id, lock, loop)
        return held

    def release(self, held: HeldCall) -> None:
        self.held.pop(held.id, None)
        held.lock.release()

    def recover(self, call_logs: list[CallLog], call_id: str) -> CallRecord | None:
        """A call's record. If a kill or a partial commit left it out of `keys/`, its thread's copy brings it back."""
        home, thread = call_logs[0], call_logs[-1]
        record = home.get(call_id)
        if record:
            return record
        copy = thread.get(call_id)
        return home.take_over(copy, thread) if copy else None

    def record(
        self, call_logs: list[CallLog], before: CallRecord, change: CallRecord, private: Collection[str]
    ) -> CallRecord:
        """Inside `locked`: make `before`, with `change` applied, a call's next line in each of its logs."""
        home = call_logs[0]
        fields = conceal(before, change, home.attachments.vault, private)
        if fields["status"] != "in_doubt":
            fields.pop("prevented_by", None)
        fields["at"] = change.get("at") or now()
        fields["event"] = before.get("event", 0) + 1
        fields = cast(CallRecord, dict.fromkeys(filter(fields.__contains__, _FOR_PEOPLE)) | fields)
        # The thread hears of a start first and of an end last, so that it lists each call that a kill leaves in doubt.
        is_start = change["status"] == "started"
        for call_log in reversed(call_logs) if is_start else call_logs:
            if call_log is home:
                home.append(fields)
            # A key outlives its thread, and settling it must not bring that thread back.
            elif is_start or call_log.get(fields["id"]):
                call_log.attachments.vault.known.update(home.attachments.vault.known)
                call_log.append({**fields, "thread_id": call_log.thread_id})
        return fields

    def copy(self, source_id: str, target_id: str) -> None:
        """Give one thread the calls of another, whose attachments it has already."""
        source, target = self.of_thread(source_id), self.of_thread(target_id)
        with source.reading(whole=True):
            records = [source.whole(record) for record in source.state.calls.values()]
        if records:
            with self.locked([target]):
                for record in records:
                    target.append(record | {"thread_id": target_id})

    def standing(self, call_log: CallLog, listed: AnyRecord) -> tuple[CallLog, AnyRecord, str]:
        """For a call that a log lists: the log that counts, the call's record there, and its status."""
        record = cast(CallRecord, listed)
        if "business_key" in record and call_log.thread_id is not None:
            home = self.of_key(record["id"])
            with home.reading():
                found = home.get(record["id"])
            if found and _has_lost_its_key(record, found):
                return call_log, listed, record["status"] if record["status"] in NOT_HAPPENED else "failed"
            if found:
                call_log = home
                record = found
        # It may have finished, and freed its lock, since the file was read.
        while (status := self.status(record)) == "in_doubt" and record["status"] == "started":
            with call_log.reading():
                newest = call_log.get(record["id"]) or record
            if newest["sum"] == record["sum"]:
                break
            record = newest
        return call_log, cast(AnyRecord, record), status

    def under_key(self, prefix: str) -> list[StoredCall]:
        """The calls whose business key has an id that starts so, if that is as much of an id as messages show.

        The key's own log counts, and so no thread need be searched.
        """
        self.store.check()
        call_ids = self.key_ids(prefix) if len(prefix) >= SHORT_ID else []
        return [entry for call_id in call_ids for entry in self._entries(self.of_key(call_id), prefix=call_id)]

    def _entries(
        self, call_log: CallLog, *, only_open: bool = False, prefix: str = "", with_secrets: bool = False
    ) -> list[StoredCall]:
        """The calls that one log lists, each as it stands in the log that counts."""
        is_one = bool(re.fullmatch(KEY_ID, prefix))

        def listed_in(index: CallIndex) -> list[Record]:
            if is_one and not only_open:
                records = list(filter(None, [index.get(prefix)]))
            else:
                calls = index.open if only_open else index.calls
                records = [record for call_id, record in calls.items() if call_id.startswith(prefix)]
            # A call that was stopped before it ran is only there to be settled by its id.
            return [r for r in records if "see_thread" not in r and (prefix or not awaits_decision(r))]

        def entries_of(records: list[Record]) -> list[StoredCall]:
            entries = []
            for listed in records:
                home, record, status = self.standing(call_log, listed)
                if not only_open or status in ("running", "in_doubt"):
                    if with_secrets:
                        home.attachments.load_secrets(record.get("secrets", ()))
                    owner = {} if call_log.thread_id is None else {"thread_id": call_log.thread_id}
                    entries.append(StoredCall(home.whole(record) | owner, status, home.attachments))
            return entries

        return read_and_finish(call_log, listed_in, entries_of, whole=not (only_open or is_one))

    def _thread_ids(self, prefix: str) -> list[str]:
        """The threads that may have calls whose id starts so.

        One whose files a checkout took away, or a kill kept from being written, still has them under `.local/`.
        """
        store = self.store
        tracked = dict.fromkeys(store.folder_names())
        only_local = sorted(set(store.storage.children(local(THREADS))).difference(tracked))
        found = []
        for name in (*tracked, *only_local):
            folder = f"{THREADS}/{name}"
            if not self._may_list(folder, prefix):
                continue
            thread_id = store.thread_id_in(folder) if name in tracked else None
            where = local(f"{folder}/{LEDGER}")
            line = store.storage.first_line(where) if thread_id is None else None
            if line:
                [(_, record)] = CallLog(store, where, None).parse([line])
                thread_id = record["thread_id"]
            found.append(thread_id)
        return [thread_id for thread_id in dict.fromkeys(found) if thread_id is not None]

    def _may_list(self, folder: str, prefix: str) -> bool:
        """Whether an id stands anywhere in a thread's ledger. Looking is many times quicker than checking the lines."""
        if not prefix:
            return True
        start = f'"{prefix}'.encode(errors="replace")
        logs = (self.store.storage.read_log(name) for name in (f"{folder}/{LEDGER}", local(f"{folder}/{LEDGER}")))
        return any(start in line for log in logs for line in log.lines)

    def _closing_jobs(self) -> list[Callable[[], None]]:
        """Write the caches that are behind, so that the next process need not read those logs whole."""
        written = [log for log in self._call_logs.all() if log.was_written and log.cache_is_due(closing=True)]
        return [partial(self._write_cache, log) for log in written]

    def _write_cache(self, log: CallLog) -> None:
        if self.store.storage.stamp(log.name):  # Its thread may have been deleted.
            with log.locked(prepare=False):
                log.write_cache()


def _has_lost_its_key(listed: CallRecord, newest: CallRecord) -> bool:
    """Whether a thread's call did not happen, and another has since taken its business key for other arguments."""
    if listed["args_hash"] == newest["args_hash"] or listed["status"] == "done":
        return False
    # A verdict does not reach every copy of a thread, so one may still list the call as open.
    return listed["status"] in NOT_HAPPENED or listed["attempt"] < newest["attempt"]
