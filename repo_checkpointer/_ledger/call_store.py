"""All the calls of a store, as JSON: listing, settling and copying them. This needs no user's classes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from .._core.errors import ConflictError, UsageError, command
from .._core.json import Json, Record, now
from .._store.attachments import Attachments
from .._store.layout import KEYS, LEDGER, THREADS, local
from .._store.store import InMemory, Store
from .call_log import OPEN_STATUSES, CallLog, conceal

if TYPE_CHECKING:
    from .attempt import Attempt


class StoredCall(NamedTuple):
    """A call as it stands. `record` has its artifacts in place, and `attachments` has its secrets."""

    record: Record
    status: str
    attachments: Attachments


class CallStore:
    """A call with a business key lives in `keys/`. Its thread's ledger has a copy, for people and for blocking."""

    def __init__(self, store: Store, private: Collection[str] = ()) -> None:
        self.store, self.private = store, private
        self._call_logs = InMemory(partial(CallLog.of_thread, store))
        self.held: WeakValueDictionary[str, Attempt] = WeakValueDictionary()
        """The calls that are running here. A wide fan-out need not ask the storage about each of them."""
        store.on_close.append(self._closing_jobs)

    def of_thread(self, thread_id: str) -> CallLog:
        return self._call_logs.get(thread_id)

    def of_key(self, call_id: str) -> CallLog:
        return CallLog.of_key(self.store, call_id)

    def key_ids(self) -> list[str]:
        storage = self.store.storage
        names = {*storage.children(KEYS), *storage.children(local(KEYS))}
        return sorted(name.removesuffix(".jsonl") for name in names if name.endswith(".jsonl"))

    def status(self, record: Record) -> str:
        if record["status"] != "started":
            return str(record["status"])
        return "running" if self.store.storage.is_locked(call_lock(record["id"])) else "in_doubt"

    def entries(self, thread_id: str | None = None, *, only_open: bool = False) -> list[StoredCall]:
        """Oldest first. Without a thread: every call, also those whose thread is gone but whose key stays."""
        self.store.check()
        found: list[StoredCall] = []
        for name in self._thread_ids() if thread_id is None else [thread_id]:
            found += self._entries(self.of_thread(name), only_open)
        if thread_id is None:
            listed = {entry.record["id"] for entry in found}
            for call_id in self.key_ids():
                found += self._entries(self.of_key(call_id), only_open) if call_id not in listed else ()
        return sorted(found, key=lambda entry: str(entry.record["started_at"]))

    def matching(self, prefix: str) -> list[StoredCall]:
        """The one call whose id starts so. It is listed once for each copy of its thread."""
        found = [entry for entry in self.entries() if prefix and entry.record["id"].startswith(prefix)]
        ids = sorted({entry.record["id"] for entry in found})
        if len(ids) != 1:
            cause = f"{len(ids)} calls have an id that starts with" if ids else "No call has the id"
            listing = command("calls", store=self.store.storage.location)
            raise UsageError(f"{cause} {prefix!r}. List them with: {listing}")
        return found

    def resolve(self, prefix: str, *, happened: bool, result: Callable[[Attachments], Json], by: str) -> StoredCall:
        """Settle a call in doubt, in every copy of its thread. `result` encodes what the call returned."""
        found = self.matching(prefix)
        call_id = found[0].record["id"]
        settled = [entry for entry in found if self.settle(entry.record, happened, result, by)]
        if not settled:
            raise ConflictError(f"The call {call_id[:12]} is {found[0].status}, not in doubt, so it was left as it is.")
        # After a crash, a call with a business key may be in keys/ and not yet in its thread's ledger.
        mine = (entry for entry in self.entries(settled[0].record.get("thread_id")) if entry.record["id"] == call_id)
        return next(mine, None) or self.matching(call_id)[0]

    def settle(self, doubted: Record, happened: bool, result: Callable[[Attachments], Json], by: str) -> bool:
        """False if the call is no longer the attempt in doubt that the verdict is about."""
        self.store.prepare(again=True)
        call_logs = self.call_logs(doubted.get("thread_id"), doubted["id"] if "business_key" in doubted else None)
        with self.locked(call_logs):
            record = self.recover(call_logs, doubted["id"])
            if not record or record["attempt"] != doubted["attempt"] or self.status(record) != "in_doubt":
                return False
            verdict: Record = {"status": "failed"}
            if happened:
                verdict = {"status": "done", "result": result(call_logs[0].attachments)}
                verdict |= {"unclaimed": True} if "scope" in record else {}
            self.record(call_logs, call_logs[0].whole(record), verdict | {"settled_by": by})
            return True

    def call_logs(self, thread_id: str | None, key_id: str | None) -> list[CallLog]:
        """The call_logs that a call is written to, the one that counts first."""
        return ([self.of_key(key_id)] if key_id else []) + ([] if thread_id is None else [self.of_thread(thread_id)])

    @contextmanager
    def locked(self, call_logs: list[CallLog]) -> Iterator[None]:
        with ExitStack() as stack:
            for call_log in reversed(call_logs):
                stack.enter_context(call_log.locked())
            yield

    def recover(self, call_logs: list[CallLog], call_id: str) -> Record | None:
        """A call's record. If a kill or a partial commit left it out of `keys/`, its thread's copy brings it back."""
        home, thread = call_logs[0], call_logs[-1]
        if not (record := home.get(call_id)) and (copy := thread.get(call_id)):
            return home.take_over(copy, thread)
        return record

    def record(self, call_logs: list[CallLog], before: Record, change: Record) -> Record:
        home = call_logs[0]
        fields = conceal(before, change, home.attachments.vault, self.private)
        fields |= {"at": change.get("at") or now(), "event": before.get("event", 0) + 1}
        # The thread hears of a start first and of an end last, so that it lists each call that a kill leaves in doubt.
        is_start = change["status"] == "started"
        for call_log in reversed(call_logs) if is_start else call_logs:
            if call_log is home:
                home.append(fields)
            # A key outlives its thread, and settling it must not bring that thread back.
            elif is_start or call_log.get(fields["id"]):
                call_log.attachments.vault.known.update(home.attachments.vault.known)
                call_log.append(fields | {"thread_id": call_log.thread_id})
        return fields

    def copy(self, source_id: str, target_id: str) -> None:
        source, target = self.of_thread(source_id), self.of_thread(target_id)
        with source.reading(whole=True):
            records = [source.whole(record) for record in source.state.calls.values()]
        if records:
            with target.locked():
                for record in records:
                    target.append(record | {"thread_id": target_id})

    def standing(self, call_log: CallLog, record: Record) -> tuple[CallLog, Record, str]:
        """For a call that a call_log lists: the call_log that counts, its record there, and its status."""
        if "business_key" in record and call_log.thread_id is not None:
            with (home := self.of_key(record["id"])).reading():
                if found := home.get(record["id"]):
                    call_log, record = home, found
        # It may have finished, and freed its lock, since the file was read.
        while (status := self.status(record)) == "in_doubt" and record["status"] == "started":
            with call_log.reading():
                newest = call_log.get(record["id"]) or record
            if newest["sum"] == record["sum"]:
                break
            record = newest
        return call_log, record, status

    def _entries(self, call_log: CallLog, only_open: bool) -> list[StoredCall]:
        with call_log.reading(whole=not only_open):
            records = list((call_log.state.open if only_open else call_log.state.calls).values())
        entries = []
        for listed in records:
            home, record, status = self.standing(call_log, listed)
            if not only_open or record["status"] in OPEN_STATUSES:
                owner = {} if call_log.thread_id is None else {"thread_id": call_log.thread_id}
                entries.append(StoredCall(home.whole(record) | owner, status, home.attachments))
        return entries

    def _thread_ids(self) -> list[str]:
        """A thread that a checkout took away still has its calls under `.local/`."""
        store = self.store
        found = dict.fromkeys(store.thread_ids())
        for name in set(store.storage.children(local(THREADS))) - set(store.storage.children(THREADS)):
            where = local(f"{THREADS}/{name}/{LEDGER}")
            if line := store.storage.first_line(where):
                [(_, record)] = CallLog(store, where, None).parse([line])
                found[record["thread_id"]] = None
        return list(found)

    def _closing_jobs(self) -> list[Callable[[], None]]:
        written = [log for log in self._call_logs.all() if log.was_written and log.cache_is_due(closing=True)]
        return [partial(self._write_cache, log) for log in written]

    def _write_cache(self, log: CallLog) -> None:
        if self.store.storage.stamp(log.name):
            with log.locked():
                log.write_cache()


def call_lock(call_id: str) -> str:
    return f"calls/{call_id}"
