"""`erase`: removing all that a store holds on one user, and saying what is left.

A thread's log goes in one step, and with it the metadata that the thread was found by. So the ids are first written
down under `.local/`, and stay there while anything is left to do or to report. All else that a kill can leave is named
by the arguments, or is swept at the end of every erasure.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, filterfalse
from typing import Any, Literal, NamedTuple, Self

from .._backends import FileStorage, Storage
from .._codec import Serializer
from .._core.errors import UNREADABLE, CorruptionError, LeaseError, MissingError, UsageError
from .._core.json import BAD_JSON, Record, digest, dumps, dumps_sorted, loads
from .._core.names import is_plain_name
from .._core.text import count, listed
from .._facts.log import Labels
from .._facts.values import RECEIPTS
from .._ledger.call_log import CallLog
from .._ledger.call_store import SHORT_ID, CallStore
from .._store.layout import LOG, THREADS, USAGE, local, safe_name
from .._store.lease import lease_holder
from .._store.store import Store
from .._threads import rewrite
from .._threads.history import History
from .._threads.metadata import Metadata, ThreadMetadata, Where, mark_of
from .._threads.owners import DELETED, Owners, earlier_owners, owners_name
from .._threads.thread import Thread, open_thread
from .calls import standing
from .erase_facts import FactErasure, places_of
from .erase_keys import KEY_FOLDERS, KeyFiles
from .erasure_log import ErasureResult, write_record
from .findings import Track
from .log_check import LogCopy
from .removal import Spared, noting, unless_forced
from .session_state import BRANCH_OF, SessionState, has_session, session_of
from .threads import identify

_LOCK = "erasure"
_LEADS_FOLDER = local("erasing")
_LEADS = f"{_LEADS_FOLDER}/threads.json"
_NAME_IT = "If it is the user's, erase it by its id."


class ErasureRequest(NamedTuple):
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
        if "" in wanted.wanted.values():
            fix = "Pass the user's id. Erase threads that have none by their own ids."
            raise UsageError("where= has an empty value, which is no user's.", where="where=", fix=fix)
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

    @property
    def subject(self) -> str:
        """The same for each erasure of one user, also once namespaces or threads are added to it."""
        return digest(dumps_sorted(self.where.wanted or self.thread_ids))


class Lead(NamedTuple):
    """A thread that an erasure came upon, and that the next one could not find by itself.

    It is `begun` until all of it is gone, and then `erased` while facts in other namespaces name it. One is `related`
    if it may be the user's too.
    """

    subject: str
    state: Literal["begun", "erased", "related"]
    thread_id: str


def _listed(items: Any) -> list[Any]:
    return [] if items is None else listed(items)


class Erasure:
    """One run of `erase`."""

    def __init__(
        self,
        store: Store,
        request: ErasureRequest,
        serde: Serializer | None,
        track: Track,
        *,
        force: bool,
        dry_run: bool,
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
        self._deleted: set[str] = set()
        """The names of the files that deleted threads have left."""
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
        result, request = self._result, self._request
        leads = self._read_leads()
        self._deleted = set(self._storage.children(DELETED))
        # With a log, such a thread is as it was, or is somebody else's by now.
        unfinished = sorted({lead.thread_id for lead in leads if self._is_half_gone(lead)})
        named = list(dict.fromkeys([*request.thread_ids, *unfinished]))
        facts, keys = FactErasure(self._store, request.namespaces), KeyFiles(self._store)
        matched = self._matching(named, keys) if request.where.wanted else []
        asked_for = {*named, *matched}

        leads |= {Lead(request.subject, "begun", thread_id) for thread_id in (*request.thread_ids, *matched)}
        self._write_leads(leads)
        for thread_id in self._track([*named, *matched]):
            with noting(self._result, thread_id):
                self._erase_thread(open_thread(self._store, thread_id), keys, is_named=thread_id in named)
        related = (facts.writers | self._started | self._branches()) - asked_for
        leads |= {Lead(request.subject, "related", thread_id) for thread_id in related & self._unlabelled}
        self._write_leads(leads)
        result.namespaces = facts.counts
        if not self._dry_run:
            facts.apply()
            self._sweep(keys)
        result.business_keys = len(self._erased_keys)

        authors = self._look_elsewhere(facts, keys, asked_for, leads)
        self._write_leads({left for lead in leads if (left := self._follow(lead, authors))})
        result.other_threads = sorted(name for name in related if self._has_traces(name, keys))
        result.notes = list(self._notes(keys))
        result.complete = not (result.spared or result.failed or result.other_facts)

    # Finding the threads.

    def _matching(self, named: list[str], keys: KeyFiles) -> list[str]:
        """The ids of the other threads that fit the filter, with the deleted ones that have left business keys."""
        names = {*self._storage.children(THREADS), *self._storage.children(local(THREADS))}
        thread_ids = {thread_id for thread_id in keys.by_thread if self._was_deleted(thread_id)}
        for name in names.difference(map(safe_name, named)):
            folder = f"{THREADS}/{name}"
            with noting(self._result, name):
                if not name.startswith(".") and self._holds_values(folder):
                    thread_id = identify(self._store, folder)
                    if thread_id is None:
                        raise self._nobodys(folder)
                    thread_ids.add(thread_id)
        found = []
        for thread_id in self._track(sorted(thread_ids.difference(named))):
            with noting(self._result, thread_id):
                if self._matches(open_thread(self._store, thread_id)):
                    found.append(thread_id)
        return found

    def _branches(self) -> set[str]:
        """The imported branches of the sessions that were erased. Each has a copy of some of their items."""
        found = set()
        names = self._store.folder_names() if self._result.sessions else []
        for name in filterfalse(is_plain_name, names):
            with suppress(*UNREADABLE):  # Nothing tells whose it is.
                session_id = self._store.thread_id_in(f"{THREADS}/{name}") or ""
                origins = [session_id[:at] for at, sign in enumerate(session_id) if sign == "@"]
                for origin in self._result.sessions.keys() & origins:
                    if SessionState(self._store, session_id).metadata().matches(Where({BRANCH_OF: origin}), ever=True):
                        found.add(session_id)
        return found

    def _holds_values(self, folder: str) -> bool:
        """False for a thread that has only been leased or has only counted model calls, and for a loose file."""
        storage = self._storage
        files = storage.survey(folder) | storage.survey(local(folder))
        log = f"{folder}/{LOG}"
        # A budget gives a thread the first line of its log, which only names it, before any checkpoint is saved.
        if log in files and files[log][0] <= len(storage.first_line(log) or b"") + 2:
            del files[log]
        return any(name.rpartition("/")[2] not in ("lease.json", USAGE) for name in files)

    def _matches(self, thread: Thread) -> bool:
        """Whether a thread is the user's. Raises `Spared` if it is somebody else's too."""
        wanted = self._request.where.wanted
        owners = earlier_owners(thread) if self._was_deleted(thread.id) else {}
        if self._holds_values(thread.folder):
            session = self._session(thread)
            found = [self._owners(thread, session.metadata(self._serde))] if session else []
            found += thread.read(partial(self._owners_in, thread), whole=True)
            if not found:
                raise self._nobodys(thread.folder)
            for key, marks in chain.from_iterable(part.items() for part in found):
                owners[key] = owners.get(key, set()) | marks
        if not all(map(owners.get, wanted)):
            self._unlabelled.add(thread.id)
            return False
        if not all(mark_of(thread.id, text) in owners[key] for key, text in wanted.items()):
            return False
        for key in wanted:
            if len(owners[key]) > 1:
                raise Spared(f"It has also run with another {key}. If all of it is to go, erase it by its id.")
        return True

    def _session(self, thread: Thread) -> SessionState | None:
        session = session_of(self._store, thread.id)
        return session if session and session.conversation.header else None

    def _owners_in(self, thread: Thread, history: History) -> list[Owners]:
        return [self._owners(thread, ThreadMetadata(thread.log, history, self._serde))] if history.latest() else []

    def _owners(self, thread: Thread, metadata: Metadata) -> Owners:
        where = self._request.where
        is_unsure = not metadata.matches(where, ever=True) and metadata.lacks_secret
        if is_unsure and where.matches_shown(metadata.shown()) is None:
            cause = "a secret in its metadata is not on this machine, so it cannot be matched."
            raise MissingError(cause, where=self._storage.describe(thread.folder), fix=_NAME_IT)
        return {key: metadata.marks(key) for key in where.wanted}

    def _was_deleted(self, thread_id: str) -> bool:
        """Whether a deletion had kept the owners of a thread with this id, when the erasure began."""
        return owners_name(thread_id).rpartition("/")[2] in self._deleted

    def _nobodys(self, folder: str) -> MissingError:
        cause = "it has no checkpoint here, so nothing tells whose it is. It may be on another branch."
        return MissingError(cause, where=self._storage.describe(folder), fix=_NAME_IT)

    def _has_log(self, thread_id: str) -> bool:
        thread = open_thread(self._store, thread_id)
        return self._storage.stamp(thread.log.name) is not None or has_session(self._store, thread.folder)

    def _has_traces(self, thread_id: str, keys: KeyFiles) -> bool:
        """Whether a thread is there, or has left anything that names it."""
        if thread_id in keys.by_thread or self._storage.stamp(f"{DELETED}/{safe_name(thread_id)}.json"):
            return True
        return any(map(self._storage.children, places_of(open_thread(self._store, thread_id).folder)))

    # Erasing one.

    def _erase_thread(self, thread: Thread, keys: KeyFiles, *, is_named: bool) -> None:
        with nullcontext() if self._dry_run else rewrite.locked_for_deleting(thread):
            # Its id may have gone to somebody else since it was matched.
            if not is_named and not self._matches(thread):
                return
            own_calls = self._own_calls(thread)
            key_ids = {call_id for call_id, record in own_calls.items() if "business_key" in record}
            key_ids |= keys.by_thread.get(thread.id, set())
            calls = own_calls | {call_id: last for call_id in key_ids if (last := keys.standing(call_id))}
            calls = {call_id: record for call_id, record in calls.items() if record.get("thread_id") == thread.id}
            self._spare_if_busy(thread, calls.values())
            is_found = self._has_traces(thread.id, keys)
            checkpoints, session = 0, None
            with suppress(*UNREADABLE):  # A damaged thread that was named goes all the same.
                checkpoints = thread.read(lambda history: len(history.in_order), whole=True)
                session = self._session(thread)
            if not self._dry_run:
                for call_id in sorted(key_ids):
                    keys.erase(call_id, thread.id, own_calls.get(call_id))
                rewrite.erase(thread)
                self._storage.delete(owners_name(thread.id))
                thread.log.unname_tombstone()
        self._erased_keys |= key_ids.intersection(calls)
        if is_found:
            self._result.threads[thread.id] = checkpoints
        if session:
            self._result.sessions[thread.id] = len(session.conversation.items)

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
            with noting(self._result, f"call {call_id[:SHORT_ID]}"):
                if keys.erase(call_id, None):
                    self._erased_keys.add(call_id)
        # A killed erasure may have left a change unsynced, which this one has taken for done.
        for folder in (*places_of(THREADS), DELETED, *KEY_FOLDERS):
            self._storage.sync_names(folder)
        keys.remove_orphans()

    def _look_elsewhere(self, facts: FactErasure, keys: KeyFiles, asked_for: set[str], leads: set[Lead]) -> set[str]:
        """Report what the user's threads wrote to places that may be other people's too.

        Returns the threads, of this erasure or of an earlier one, that facts there still name.
        """
        result = self._result
        taken = [lead for lead in leads if lead.state != "related"]
        own = {lead.thread_id for lead in taken if lead.subject == self._request.subject}
        watched = {lead.thread_id for lead in taken}
        gone = asked_for - {*result.spared, *result.failed}
        authors = set()
        for name, named in keys.unknown.items():
            authors |= named
            if named & own:
                result.failed[name] = "It names one of the threads, and is no log of this store. Remove it."
        for namespace in facts.elsewhere(watched):
            try:
                records = [record for record in namespace.log.records() if record.get("thread_id") in watched]
            except UNREADABLE as error:
                result.failed[namespace.folder] = str(error)
                authors |= watched
                continue
            labels = tuple(records[0]["namespace"]) if records else ()
            is_receipts = labels[:1] == (RECEIPTS,)
            found = sorted(
                {record["key"] for record in records if record["thread_id"] in (gone if is_receipts else own)}
            )
            if not is_receipts:
                authors.update(record["thread_id"] for record in records)
                if found:
                    result.other_facts[".".join(labels)] = found
            elif found and not self._dry_run:
                with noting(self._result, namespace.folder):
                    facts.drop_receipts(labels, found)
        return authors

    def _follow(self, lead: Lead, authors: set[str]) -> Lead | None:
        """What is left of a lead for the next erasure. A related thread of this user is reported."""
        result, thread_id = self._result, lead.thread_id
        if lead.state == "related":
            if lead.subject != self._request.subject:
                return lead if self._has_log(thread_id) else None
            if self._force or thread_id not in self._unlabelled:
                return None
            result.failed[thread_id] = (
                "It wrote one of the erased facts, or an erased thread started it or branched into it, and its "
                f"metadata has no {' or '.join(self._request.where.wanted)}. {_NAME_IT} "
                "If not, use --force (in code, force=True)."
            )
            return lead
        if lead.state == "begun" and self._has_log(thread_id):
            return None
        if lead.state == "begun" and (thread_id in result.spared or thread_id in result.failed):
            return lead
        return lead._replace(state="erased") if thread_id in authors else None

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
        wanted = " or ".join(request.where.wanted)
        unlabelled = [thread_id for thread_id in self._unlabelled if self._has_log(thread_id)]
        if unlabelled:
            yield f"The metadata of {count(len(unlabelled), 'thread')} has no {wanted}. Erase any by its id."
        labelled = filter(self._was_deleted, keys.by_thread.keys() - self._unlabelled)
        deleted = {name.partition(".")[0] for name in self._deleted}
        deleted.update(map(safe_name, keys.by_thread))
        deleted.difference_update(self._storage.children(THREADS), map(safe_name, (*seen, *labelled)))
        if deleted:
            yield (
                f"Nothing tells the user of {count(len(deleted), 'deleted thread')}. "
                "Such a thread's id and business keys stay until it is erased by its id."
            )

    # The ids that are written down.

    def _is_half_gone(self, lead: Lead) -> bool:
        return lead.state == "begun" and not self._has_log(lead.thread_id)

    def _read_leads(self) -> set[Lead]:
        try:
            return {Lead(*fields) for fields in loads(self._storage.read(_LEADS) or b"[]")}
        except (TypeError, *BAD_JSON):
            fix = "Erase the threads that it names by their ids, once you have moved it out of the store."
            raise CorruptionError("it is damaged.", where=self._storage.describe(_LEADS), fix=fix) from None

    def _write_leads(self, leads: set[Lead]) -> None:
        if self._dry_run:
            return
        if leads:
            self._storage.write(_LEADS, dumps(sorted(map(list, leads))))
        else:
            self._storage.delete(_LEADS_FOLDER)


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
