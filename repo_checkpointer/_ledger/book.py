"""All the calls of a store, as JSON: listing, settling and copying them. This needs no user's classes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from .._errors import ConflictError, UsageError, command
from .._json import Json, Record, now
from .._store.layout import KEYS, LEDGER, THREADS, local
from .._store.rewrite import ledger_lock
from .._store.shelf import Shelf
from .._store.store import Store
from .._store.thread import Thread
from .journal import OPEN, Journal, read_calls
from .private import conceal

if TYPE_CHECKING:
    from .attempt import Attempt


class Entry(NamedTuple):
    """A call as it stands. `record` has its artifacts in place, and `shelf` has its secrets."""

    record: Record
    status: str
    shelf: Shelf


class Book:
    """A call with a business key lives in `keys/`. Its thread's ledger has a copy, for people and for blocking."""

    def __init__(self, store: Store, private: Collection[str] = ()) -> None:
        self.store, self.private = store, private
        self._journals: WeakKeyDictionary[Thread, Journal] = WeakKeyDictionary()
        self._mutex = threading.Lock()
        self.held: WeakValueDictionary[str, Attempt] = WeakValueDictionary()
        """The calls that are running here. A wide fan-out need not ask the storage about each of them."""
        store.on_close.append(self._write_caches)

    def of_thread(self, thread_id: str) -> Journal:
        thread = self.store.thread(thread_id)
        with self._mutex:
            if (journal := self._journals.get(thread)) is None:
                journal = Journal(self.store.storage, thread.folder, LEDGER, ledger_lock(thread), thread_id)
                self._journals[thread] = journal
        return journal

    def of_key(self, call_id: str) -> Journal:
        # Keys share 256 locks, so that lock files do not pile up.
        return Journal(self.store.storage, KEYS, f"{call_id}.jsonl", f"{KEYS}/{call_id[:2]}", None)

    def key_ids(self) -> list[str]:
        storage = self.store.storage
        names = {*storage.children(KEYS), *storage.children(local(KEYS))}
        return sorted(name.removesuffix(".jsonl") for name in names if name.endswith(".jsonl"))

    def status(self, record: Record) -> str:
        if record["status"] != "started":
            return str(record["status"])
        return "running" if self.store.storage.is_locked(call_lock(record["id"])) else "in_doubt"

    def entries(self, thread_id: str | None = None, *, only_open: bool = False) -> list[Entry]:
        """Oldest first. Without a thread: every call, also those whose thread is gone but whose key stays."""
        self.store.check()
        found: list[Entry] = []
        for name in self._thread_ids() if thread_id is None else [thread_id]:
            found += self._entries(self.of_thread(name), only_open)
        if thread_id is None:
            listed = {entry.record["id"] for entry in found}
            for call_id in self.key_ids():
                found += self._entries(self.of_key(call_id), only_open) if call_id not in listed else ()
        return sorted(found, key=lambda entry: str(entry.record["started_at"]))

    def matching(self, prefix: str) -> list[Entry]:
        """The one call whose id starts so. It is listed once for each copy of its thread."""
        found = [entry for entry in self.entries() if prefix and entry.record["id"].startswith(prefix)]
        ids = sorted({entry.record["id"] for entry in found})
        if len(ids) != 1:
            cause = f"{len(ids)} calls have an id that starts with" if ids else "No call has the id"
            listing = command("calls", store=self.store.storage.location)
            raise UsageError(f"{cause} {prefix!r}. List them with: {listing}")
        return found

    def resolve(self, prefix: str, *, happened: bool, result: Callable[[Shelf], Json], by: str) -> Entry:
        """Settle a call in doubt, in every copy of its thread. `result` encodes what the call returned."""
        found = self.matching(prefix)
        call_id = found[0].record["id"]
        settled = [entry for entry in found if self.settle(entry.record, happened, result, by)]
        if not settled:
            raise ConflictError(f"The call {call_id[:12]} is {found[0].status}, not in doubt, so it was left as it is.")
        # After a crash, a call with a business key may be in keys/ and not yet in its thread's ledger.
        mine = (entry for entry in self.entries(settled[0].record.get("thread_id")) if entry.record["id"] == call_id)
        return next(mine, None) or self.matching(call_id)[0]

    def settle(self, doubted: Record, happened: bool, result: Callable[[Shelf], Json], by: str) -> bool:
        """False if the call is no longer the attempt in doubt that the verdict is about."""
        self.store.prepare(again=True)
        journals = self.journals(doubted.get("thread_id"), doubted["id"] if "business_key" in doubted else None)
        with self.locked(journals):
            record = self.recover(journals, doubted["id"])
            if not record or record["attempt"] != doubted["attempt"] or self.status(record) != "in_doubt":
                return False
            verdict: Record = {"status": "failed"}
            if happened:
                verdict = {"status": "done", "result": result(journals[0].shelf)}
                verdict |= {"unclaimed": True} if "scope" in record else {}
            self.record(journals, journals[0].whole(record), verdict | {"settled_by": by})
            return True

    def journals(self, thread_id: str | None, key_id: str | None) -> list[Journal]:
        """The journals that a call is written to, the one that counts first."""
        return ([self.of_key(key_id)] if key_id else []) + ([] if thread_id is None else [self.of_thread(thread_id)])

    @contextmanager
    def locked(self, journals: list[Journal]) -> Iterator[None]:
        with ExitStack() as stack:
            for journal in reversed(journals):
                stack.enter_context(journal.locked())
            yield

    def recover(self, journals: list[Journal], call_id: str) -> Record | None:
        """A call's record. If a kill or a partial commit left it out of `keys/`, its thread's copy brings it back."""
        home, thread = journals[0], journals[-1]
        if not (record := home.get(call_id)) and (copy := thread.get(call_id)):
            return home.take_over(copy, thread)
        return record

    def record(self, journals: list[Journal], before: Record, change: Record) -> Record:
        home = journals[0]
        fields = conceal(before, change, home.shelf.vault, self.private)
        fields |= {"at": change.get("at") or now(), "event": before.get("event", 0) + 1}
        # The thread hears of a start first and of an end last, so that it lists each call that a kill leaves in doubt.
        is_start = change["status"] == "started"
        for journal in reversed(journals) if is_start else journals:
            if journal is home:
                home.append(fields)
            # A key outlives its thread, and settling it must not bring that thread back.
            elif is_start or journal.get(fields["id"]):
                journal.shelf.vault.known.update(home.shelf.vault.known)
                journal.append(fields | {"thread_id": journal.thread_id})
        return fields

    def copy(self, source_id: str, target_id: str) -> None:
        source, target = self.of_thread(source_id), self.of_thread(target_id)
        with source.reading(whole=True):
            records = [source.whole(record) for record in source.calls.values()]
        if records:
            with target.locked():
                for record in records:
                    target.append(record | {"thread_id": target_id})

    def standing(self, journal: Journal, record: Record) -> tuple[Journal, Record, str]:
        """For a call that a journal lists: the journal that counts, its record there, and its status."""
        if "business_key" in record and journal.thread_id is not None:
            with (home := self.of_key(record["id"])).reading():
                if found := home.get(record["id"]):
                    journal, record = home, found
        # It may have finished, and freed its lock, since the file was read.
        while (status := self.status(record)) == "in_doubt" and record["status"] == "started":
            with journal.reading():
                newest = journal.get(record["id"]) or record
            if newest["sum"] == record["sum"]:
                break
            record = newest
        return journal, record, status

    def _entries(self, journal: Journal, only_open: bool) -> list[Entry]:
        with journal.reading(whole=not only_open):
            records = list((journal.open if only_open else journal.calls).values())
        entries = []
        for listed in records:
            home, record, status = self.standing(journal, listed)
            if not only_open or record["status"] in OPEN:
                owner = {} if journal.thread_id is None else {"thread_id": journal.thread_id}
                entries.append(Entry(home.whole(record) | owner, status, home.shelf))
        return entries

    def _thread_ids(self) -> list[str]:
        """A thread that a checkout took away still has its calls under `.local/`."""
        store = self.store
        found = dict.fromkeys(store.thread_ids())
        for name in set(store.storage.children(local(THREADS))) - set(store.storage.children(THREADS)):
            where = local(f"{THREADS}/{name}/{LEDGER}")
            if line := store.storage.first_line(where):
                (record,) = read_calls([line], 1, store.storage.describe(where), None, store.storage.location)
                found[record["thread_id"]] = None
        return list(found)

    def _write_caches(self) -> None:
        with self._mutex:
            journals = [journal for journal in self._journals.values() if journal.wants_cache]
        for journal in journals:
            if self.store.storage.stamp(journal.names[0]):
                with journal.locked():
                    journal.write_cache()


def call_lock(call_id: str) -> str:
    return f"calls/{call_id}"
