"""`erase`: removing all that a store holds on one user, and saying what is left.

A thread's log goes in one step, and with it the metadata that the thread was found by. So the ids are first written
down under `.local/`, and any later erasure finishes those that have no log any more. All else that a kill can leave is
named by the arguments, or is swept at the end of every erasure.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from typing import Any, NamedTuple, Self

from .._backends import FileStorage, Storage
from .._codec import Serializer
from .._core.errors import UNREADABLE, CorruptionError, LeaseError, MissingError, UsageError
from .._core.json import BAD_JSON, Record, dumps, loads
from .._core.text import count
from .._facts.log import Labels
from .._facts.values import RECEIPTS
from .._ledger.call_log import CallLog
from .._ledger.call_store import SHORT_ID, CallStore
from .._store.layout import LOG, THREADS, local, safe_name
from .._store.lease import lease_holder
from .._store.store import Store
from .._threads import rewrite
from .._threads.history import History
from .._threads.metadata import ThreadMetadata, Where
from .._threads.thread import Thread, open_thread
from .calls import standing
from .erase_facts import FactErasure, places_of
from .erase_keys import KEY_FOLDERS, KeyFiles
from .erasure_log import ErasureResult, write_record
from .findings import Track
from .kinds import KINDS
from .log_check import LogCopy
from .removal import Spared, unless_forced
from .threads import identify

_LOCK = "erasure"
_BEGUN_FOLDER = local("erasing")
_BEGUN = f"{_BEGUN_FOLDER}/threads.json"
_TOMBSTONES = local("deleted")
_NAME_IT = "If it is the user's, erase it by its id."


class Request(NamedTuple):
    """What is to be erased."""

    where: Where
    namespaces: list[Labels]
    thread_ids: list[str]

    @classmethod
    def checked(cls, where: Mapping[str, object] | None, namespaces: Any, threads: Any) -> Self:
        """The arguments of `erase`. No slip in them may come to mean more than one user."""
        wanted = Where(where)
        if where is not None and not wanted.wanted:
            fix = 'Pass one such as {"user_id": "ann"}, or leave it out.'
            raise UsageError("where= is empty, and every thread would fit it.", where="where=", fix=fix)
        prefixes = _listed(namespaces)
        for prefix in prefixes:
            is_labels = isinstance(prefix, Sequence) and not isinstance(prefix, str)
            if not (
                is_labels and prefix and all(type(label) is str and label and "." not in label for label in prefix)
            ):
                cause = f"{prefix!r} is no namespace, which is a tuple of one or more labels without dots."
                raise UsageError(cause, where="namespaces=", fix='Pass a list such as [("users", "ann")].')
        thread_ids = list(dict.fromkeys(map(str, _listed(threads))))
        for text in (*thread_ids, *chain.from_iterable(prefixes)):
            if text.encode(errors="replace").decode() != text:
                raise UsageError("it holds half a surrogate pair.", where=ascii(text), fix="Use whole characters.")
        if not (wanted.wanted or prefixes or thread_ids):
            fix = "Pass where={...}, namespaces=[...] or threads=[...]."
            raise UsageError("Say what to erase.", where="erase", fix=fix)
        return cls(wanted, list(dict.fromkeys(map(tuple, prefixes))), thread_ids)


def _listed(items: Any) -> list[Any]:
    if items is None:
        return []
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


class Erasure:
    """One run of `erase`."""

    def __init__(
        self, store: Store, request: Request, serde: Serializer | None, track: Track, *, force: bool, dry_run: bool
    ) -> None:
        self._store = store
        self._storage = store.storage
        self._request = request
        self._serde = serde
        self._track = track
        self._force = force
        self._dry_run = dry_run
        self._call_store = store.shared(CallStore)
        self._result = ErasureResult(out_of_reach=_out_of_reach(store.storage))
        self._erased_keys: set[str] = set()
        self._unlabelled: set[str] = set()
        """The threads whose metadata lacks one of the filter's keys."""
        self._started: set[str] = set()
        """The threads on which those that are asked for have started graphs."""

    def run(self) -> ErasureResult:
        result, storage = self._result, self._storage
        if not self._store.check():
            result.notes.append(f"There is no store at {self._store}.")
            return result
        if self._dry_run:
            self._erase()
            return result
        self._store.prepare()
        lock = storage.try_lock(_LOCK)
        if lock is None:
            raise LeaseError(
                "Another erasure is running.", where=storage.location, fix="Erase again once it has ended."
            )
        try:
            self._erase()
            storage.delete(local("index"))
            storage.clear_locks()  # Their files bear the names of threads.
            storage.scrub()
            result.record = write_record(self._store, result)
        finally:
            lock.release()
        return result

    def _erase(self) -> None:
        result = self._result
        # With a log, such a thread is as it was, or is somebody else's by now.
        unfinished = [thread_id for thread_id in self._begun() if not self._has_log(thread_id)]
        named = list(dict.fromkeys([*self._request.thread_ids, *unfinished]))
        matched = self._matching(named) if self._request.where.wanted else []
        facts, keys = FactErasure(self._store, self._request.namespaces), KeyFiles(self._store)

        self._write_begun([*named, *matched])
        for thread_id in self._track([*named, *matched]):
            with self._noting(thread_id):
                self._erase_thread(open_thread(self._store, thread_id), keys, is_named=thread_id in named)
        result.namespaces = facts.counts
        if not self._dry_run:
            facts.apply()
            self._sweep(keys)
        result.business_keys = len(self._erased_keys)

        asked_for = {*named, *matched}
        self._look_elsewhere(facts, keys, asked_for)
        related = (facts.writers | self._started) - asked_for
        result.other_threads = sorted(name for name in related if self._has_traces(name, keys))
        result.notes = list(self._notes(keys))
        result.complete = not (result.spared or result.failed or result.other_facts)
        self._write_begun([thread_id for thread_id in unfinished if thread_id in {*result.spared, *result.failed}])

    # Finding the threads.

    def _matching(self, named: list[str]) -> list[str]:
        """The ids of the other threads that fit the filter."""
        names = {*self._storage.children(THREADS), *self._storage.children(local(THREADS))}
        names.difference_update(map(safe_name, named))
        found = []
        for name in self._track(sorted(name for name in names if not name.startswith("."))):
            folder = f"{THREADS}/{name}"
            with self._noting(name):
                if self._holds_values(folder):
                    thread_id = identify(self._store, folder)
                    if thread_id is None:
                        raise self._nobodys(folder)
                    with self._noting(thread_id):
                        if self._matches(open_thread(self._store, thread_id)):
                            found.append(thread_id)
        return found

    def _holds_values(self, folder: str) -> bool:
        """False for a thread that is only leased so far, and for a loose file."""
        storage = self._storage
        if storage.stamp(f"{folder}/{LOG}") or storage.survey(folder):
            return True
        return any(not name.endswith("/lease.json") for name in storage.survey(local(folder)))

    def _matches(self, thread: Thread) -> bool:
        where = self._request.where

        def matches(history: History) -> bool:
            if not history.latest():
                raise self._nobodys(thread.folder)
            metadata = ThreadMetadata(thread.log, history, self._serde)
            if metadata.matches(where, ever=True):
                return True
            shown = metadata.shown()
            if not where.wanted.keys() <= shown.keys():
                self._unlabelled.add(thread.id)
            elif thread.log.attachments.vault.missing and where.matches_shown(shown) is None:
                cause = "a secret in its metadata is not on this machine, so it cannot be matched."
                raise MissingError(cause, where=thread.log.where, fix=_NAME_IT)
            return False

        return thread.read(matches, whole=True)

    def _nobodys(self, folder: str) -> MissingError:
        cause = "it has no checkpoint here, so nothing tells whose it is. It may be on another branch."
        return MissingError(cause, where=self._storage.describe(folder), fix=_NAME_IT)

    def _has_log(self, thread_id: str) -> bool:
        return self._storage.stamp(open_thread(self._store, thread_id).log.name) is not None

    def _has_traces(self, thread_id: str, keys: KeyFiles) -> bool:
        """Whether a thread is there, or has left anything that names it."""
        if thread_id in keys.by_thread or self._storage.stamp(f"{_TOMBSTONES}/{safe_name(thread_id)}.json"):
            return True
        return any(map(self._storage.children, places_of(open_thread(self._store, thread_id).folder)))

    # Erasing one.

    def _erase_thread(self, thread: Thread, keys: KeyFiles, *, is_named: bool) -> None:
        with nullcontext() if self._dry_run else rewrite.locked_for_deleting(thread):
            # Its id may have gone to somebody else since it was matched.
            if not is_named and not (rewrite.exists(thread) and self._matches(thread)):
                return
            own_calls = self._own_calls(thread)
            key_ids = {call_id for call_id, record in own_calls.items() if "business_key" in record}
            key_ids |= keys.by_thread.get(thread.id, set())
            calls = own_calls | {call_id: last for call_id in key_ids if (last := keys.standing(call_id))}
            calls = {call_id: record for call_id, record in calls.items() if record.get("thread_id") == thread.id}
            self._spare_if_busy(thread, calls.values())
            is_found = self._has_traces(thread.id, keys)
            checkpoints = 0
            with suppress(*UNREADABLE):  # A damaged thread that was named goes all the same.
                checkpoints = thread.read(lambda history: len(history.in_order), whole=True)
            if not self._dry_run:
                for call_id in sorted(key_ids):
                    keys.erase(call_id, thread.id, own_calls.get(call_id))
                for kind in KINDS:
                    kind.erase_thread(self._store, thread.id)
                rewrite.erase(thread)
                thread.log.unname_tombstone()
        self._erased_keys |= key_ids.intersection(calls)
        if is_found:
            self._result.threads[thread.id] = checkpoints

    def _own_calls(self, thread: Thread) -> dict[str, Record]:
        """The calls in a thread's ledger, by id."""
        log = CallLog.of_thread(self._store, thread.id)
        copies = [LogCopy.read(log, name) for name in log.names]
        if any(copy.error for copy in copies) and not self._force:
            repair = self._store.command("repair", thread.id)
            raise unless_forced(f"Its ledger cannot be read, so a call may be in doubt. See: {repair}.")
        calls = standing(record for copy in copies for record in copy.records.values())
        self._started.update(record["see_thread"] for record in calls.values() if "see_thread" in record)
        return {call_id: record for call_id, record in calls.items() if "see_thread" not in record}

    def _spare_if_busy(self, thread: Thread, calls: Iterable[Record]) -> None:
        holder = lease_holder(self._storage, thread.id)
        if holder:
            raise Spared(f"It is leased by {holder}. Erase again once that run has ended.")
        by_status = {self._call_store.status(record): record for record in calls}
        if "running" in by_status:
            raise Spared(f"Its call of {by_status['running']['tool']} is running. Erase again once that has ended.")
        if "in_doubt" in by_status and not self._force:
            call = by_status["in_doubt"]
            what = f"Its call {call['id'][:SHORT_ID]} of {call['tool']} is in doubt"
            raise unless_forced(f"{what}, and could not be looked into without its arguments. Resolve it first.")

    # Afterwards.

    def _sweep(self, keys: KeyFiles) -> None:
        for call_id in sorted(keys.revived):
            with self._noting(f"call {call_id[:SHORT_ID]}"):
                if keys.erase(call_id, None):
                    self._erased_keys.add(call_id)
        # A killed erasure may have left a change unsynced, which this one has taken for done.
        for folder in (*places_of(THREADS), _TOMBSTONES, *KEY_FOLDERS):
            self._storage.sync_names(folder)
        keys.remove_orphans()

    def _look_elsewhere(self, facts: FactErasure, keys: KeyFiles, thread_ids: set[str]) -> None:
        """Report what these threads wrote to places that may be other people's too."""
        for name, named in keys.unknown.items():
            if named & thread_ids:
                self._result.failed[name] = "It names one of the threads, and is no log of this store. Remove it."
        for namespace in facts.elsewhere(thread_ids):
            with self._noting(namespace.folder):
                records = [record for record in namespace.log.records() if record.get("thread_id") in thread_ids]
                if not records:
                    continue
                labels = records[0]["namespace"]
                if labels[0] != RECEIPTS:
                    self._result.other_facts[".".join(labels)] = sorted({record["key"] for record in records})
                elif not self._dry_run:
                    left = {*self._result.spared, *self._result.failed}
                    facts.drop_receipts(tuple(labels), {r["key"] for r in records if r["thread_id"] not in left})

    def _notes(self, keys: KeyFiles) -> Iterator[str]:
        result, request = self._result, self._request
        seen = {*result.threads, *result.spared, *result.failed}
        for thread_id in request.thread_ids:
            if thread_id not in seen:
                yield f"Nothing was found of the thread {thread_id!r}."
        for prefix in map(".".join, request.namespaces):
            if not any(f"{name}.".startswith(f"{prefix}.") for name in result.namespaces):
                yield f"No fact was found in the namespace {prefix!r}."
        if not request.where.wanted:
            return
        if self._unlabelled:
            wanted = " or ".join(request.where.wanted)
            yield f"The metadata of {count(len(self._unlabelled), 'thread')} has no {wanted}. Erase any by its id."
        deleted = {name.removesuffix(".json") for name in self._storage.children(_TOMBSTONES)}
        deleted.update(map(safe_name, keys.by_thread))
        deleted.difference_update(self._storage.children(THREADS), map(safe_name, seen))
        if deleted:
            yield (
                f"Nothing tells the user of {count(len(deleted), 'deleted thread')}. "
                "Such a thread's id and business keys stay until it is erased by its id."
            )

    # The ids that are written down.

    def _begun(self) -> list[str]:
        try:
            return list(map(str, loads(self._storage.read(_BEGUN) or b"[]")))
        except (TypeError, *BAD_JSON):
            fix = "Erase the threads that it names by their ids, once you have moved it out of the store."
            raise CorruptionError("it is damaged.", where=self._storage.describe(_BEGUN), fix=fix) from None

    def _write_begun(self, thread_ids: list[str]) -> None:
        if self._dry_run:
            return
        if thread_ids:
            self._storage.write(_BEGUN, dumps(thread_ids))
        else:
            self._storage.delete(_BEGUN_FOLDER)

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        """Put one thing's trouble into the result, so that it does not stop the others."""
        try:
            yield
        except Spared as reason:
            self._result.spared[name] = str(reason)
        except UNREADABLE as error:
            self._result.failed[name] = str(error)


def _out_of_reach(storage: Storage) -> list[str]:
    if isinstance(storage, FileStorage):
        own = "git's history, stashes and other branches, and other clones with their .local/"
    elif storage.location.startswith("sqlite:"):
        own = "copies of the SQLite file, also any in git's history"
    else:
        own = "PostgreSQL's dead rows until VACUUM FULL, and its WAL, replicas and logs"
    return [
        own,
        "backups, archives, exports, reports, and the disk's free space",
        "documents, memory blocks, and guarded calls that no thread made",
        "what other threads have read or been told",
    ]
