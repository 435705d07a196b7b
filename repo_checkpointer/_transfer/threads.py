"""Copying threads between any two savers."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, ChannelVersions, Checkpoint, CheckpointTuple

from .._codec.langchain import channel_types
from .._core.errors import (
    UNREADABLE,
    ConflictError,
    EncodingError,
    InDoubtError,
    LeaseError,
    RepoCheckpointerError,
    StorageError,
    UsageError,
    raise_first,
    reworded,
    summary,
)
from .._core.json import Json, Record
from .._core.text import listed
from .._langgraph.metadata import decode_metadata, encode_metadata
from .._ledger.call_log import rank
from .._threads.history import History
from .._threads.metadata import layers_of
from .._threads.records import CancelRecord, cancel_at
from .._threads.status import cancellation_of
from .._threads.stops import breakpoint_fields
from .._threads.thread import open_thread
from .._usage.log import copy_usage, open_usage
from .adapters import CheckpointKey, RepoSaverAdapter, SaverAdapter, adapter_for, config_for, parent_of, thread_place
from .plan import CopyPlan, plan_copy
from .translate import (
    NO_VERSIONS,
    PointerPair,
    TextVersions,
    check_transcripts_fit,
    task_paths,
    transcript_pointers,
    transcript_writes,
    with_number_versions,
    with_text_versions,
    write_batches,
    writes_by_task,
)


class CopyResult(NamedTuple):
    """How the copy of one thread went."""

    thread_id: str
    checkpoints: int = 0
    """How many were added."""
    is_changed: bool = False
    """Whether anything was written to the target, if only a pending write."""
    notes: tuple[str, ...] = ()
    error: RepoCheckpointerError | None = None


def copy_threads(
    source: BaseCheckpointSaver[Any],
    target: BaseCheckpointSaver[Any],
    thread_ids: Iterable[object] | None = None,
    *,
    progress: Callable[[Sequence[str]], Iterable[str]] = iter,
) -> dict[str, int]:
    """Copy threads with their whole history from one saver to another.

    The source is only read. Run it again after a kill, or to pick up what the source has added. A thread that
    cannot be copied does not stop the others: its error is raised at the end.

    Args:
        source: Any saver. With an async one, call this through `asyncio.to_thread`.
        target: Any saver, set up for use.
        thread_ids: The threads to copy. By default, all.
        progress: Wraps the list of thread ids, as `tqdm` does.

    Returns:
        By thread, how many checkpoints were added.

    Raises:
        UsageError: The savers are the same, the source lacks a thread, or the target cannot hold a transcript.
        ConflictError: The target has another history under a thread's id.
        EncodingError: The target cannot store a value.
        LeaseError: A worker holds the thread in the target, or one of its guarded calls is running.
        InDoubtError: A guarded call is in doubt, and the target has no ledger.
        StorageError: The disk or the database of a `RepoSaver` failed. This stops the copy at once.

    Example:
        ```python
        with SqliteSaver.from_conn_string("checkpoints.db") as old:
            copy_threads(old, RepoSaver(".checkpoints"))
        ```
    """
    source_adapter = adapter_for(source, is_source=True)
    target_adapter = adapter_for(target, is_source=False)
    added = {}
    errors = []
    for thread_id in progress(threads_to_copy(source_adapter, target_adapter, thread_ids)):
        result = copy_one(source_adapter, target_adapter, thread_id)
        added[thread_id] = result.checkpoints
        if result.error:
            errors.append(result.error)
        for note in result.notes:
            warnings.warn(f"{thread_place(thread_id)}: {note}", stacklevel=2)
    raise_first(errors)
    return added


def threads_to_copy(source: SaverAdapter, target: SaverAdapter, thread_ids: Iterable[object] | None) -> list[str]:
    """The ids that were asked for, as text, or else all of the source's. Refuses a copy that cannot be meant."""
    if source.identity == target.identity:
        raise UsageError(
            "The source and the target are the same.",
            where="target",
            fix="To copy within a saver, use its copy_thread().",
        )
    if thread_ids is None:
        return source.thread_ids()
    names = list(dict.fromkeys(map(str, listed(thread_ids))))
    for name in names:
        if not source.keys(name):
            where = f"thread {name!r}"
            raise UsageError(f"The source has no {where}, so nothing was copied.", where=where, fix="Check the id.")
    return names


def copy_one(source: SaverAdapter, target: SaverAdapter, thread_id: str) -> CopyResult:
    """Copy a thread. A failure of the disk or the database is raised. One of this thread alone is returned."""
    job = _ThreadCopy(source, target, thread_id)
    try:
        return job.run()
    except StorageError:
        raise
    except RepoCheckpointerError as error:
        placed = _thread_error(error, thread_id, is_partly_copied=job.is_changed)
        return CopyResult(thread_id, job.added, job.is_changed, error=placed)


def _thread_error(error: RepoCheckpointerError, thread_id: str, *, is_partly_copied: bool) -> RepoCheckpointerError:
    """An error with the thread as its place, and a warning if the target now has part of it."""
    where = thread_place(thread_id)
    cause = error.cause if error.where == where else summary(error)
    fix = error.fix
    if is_partly_copied:
        fix = f"{fix}\nThe target has only the start of this thread. Do not resume it there.".lstrip()
    placed = reworded(error, where=where, cause=cause, fix=fix)
    placed.__cause__ = error.__cause__
    return placed.with_traceback(error.__traceback__)


def _latest_cancel(history: History) -> CancelRecord | None:
    head = history.latest()
    return cancellation_of(history, head) if head else None


class _Parent(NamedTuple):
    """What the copy of a checkpoint needs to know of its parent in the target."""

    key: CheckpointKey | None
    versions: TextVersions
    pointers: Mapping[str, PointerPair]


_NO_PARENT = _Parent(None, NO_VERSIONS, {})


class _ThreadCopy:
    """The copy of one thread.

    It goes oldest first, so a copy that is cut short is the start of the thread, and the next one goes on from there.
    """

    def __init__(self, source: SaverAdapter, target: SaverAdapter, thread_id: str) -> None:
        self._source = source
        self._target = target
        self._id = thread_id
        # The target's first version shows how it spells them: `None` here stands for numbers.
        first_version = target.saver.get_next_version(None, None)
        self._version_width = len(first_version.partition(".")[0]) if isinstance(first_version, str) else None
        self._last_put = _NO_PARENT
        self.added = 0
        self.is_changed = False

    def run(self) -> CopyResult:
        keys = self._source.keys(self._id)
        # Most faults show in the latest checkpoint, so they are found before anything is written.
        roots = [key for key in keys if not key.ns]
        if roots:
            self._check_storable(roots[-1])
        self._check_order(keys)
        with self._target.writing(self._id):
            plan = plan_copy(self._source, self._target, self._id, keys)
            # After the keys were listed and before they are copied, so that no copied step lacks its calls.
            calls_left = _copy_calls(self._source, self._target, self._id)
            for key in keys:
                if key in plan.missing or key in plan.amended or key in plan.tasks:
                    with self._explaining_refusals(key):
                        self._copy_checkpoint(key, plan)
            notes = [*self._notes(plan, calls_left), *self._copy_cancel(), *self._copy_recording(plan)]
        return CopyResult(self._id, self.added, self.is_changed, tuple(notes))

    def _copy_cancel(self) -> list[str]:
        """Have a cancelled run stay so. Returns a note if the target cannot know of that."""
        source, target = self._source, self._target
        if not isinstance(source, RepoSaverAdapter):
            return []
        cancel = open_thread(source.store, self._id).read(_latest_cancel)
        if cancel is None:
            return []
        if not isinstance(target, RepoSaverAdapter):
            return ["its run was cancelled, which the target cannot record. Do not resume it there."]

        def missing_line(history: History) -> CancelRecord | None:
            is_missing = cancel["at"] not in history.cancels and history.find("", cancel["checkpoint"])
            return cancel_at(cancel, cancel["checkpoint"]) if is_missing else None

        self.is_changed |= open_thread(target.store, self._id).append_note(missing_line)
        return []

    def _copy_recording(self, plan: CopyPlan) -> list[str]:
        """Copy the model calls that were recorded for replay, unless they would quote what the target has pruned."""
        source, target = self._source, self._target
        if plan.left_out or not (isinstance(source, RepoSaverAdapter) and isinstance(target, RepoSaverAdapter)):
            return []
        from .._langgraph.replay.recorder import copy_recording  # It loads LangChain's models and tools.

        try:
            self.is_changed |= copy_recording(source.saver, target.saver, self._id)
        except UNREADABLE as error:
            return [f"not all of its recorded model calls were copied: {error.cause}"]
        return []

    def _notes(self, plan: CopyPlan, calls_left: int) -> Iterator[str]:
        if plan.is_target_ahead:
            yield "it has gone on in the target, and was left as it is."
        if plan.left_out:
            yield f"older checkpoints that the target lacks ({plan.left_out}) were not put back."
        if calls_left and self.is_changed:
            yield (
                f"its guarded calls ({calls_left}) stay here. If the target runs their steps again, they happen again."
            )

    def _check_storable(self, key: CheckpointKey) -> None:
        saved = self._source.fetch(self._id, key)
        check_transcripts_fit(saved, self._target)
        if not isinstance(self._target, RepoSaverAdapter):
            with self._explaining_refusals(key):
                self._target.saver.serde.dumps_typed(saved.checkpoint["channel_values"])

    def _check_order(self, keys: list[CheckpointKey]) -> None:
        """Refuse a thread whose latest checkpoint another saver would not take for the latest."""
        if isinstance(self._target, RepoSaverAdapter):
            return
        latest = {key.ns: key for key in keys}
        highest = {key.ns: key for key in sorted(keys)}
        if latest != highest:
            raise ConflictError(
                "its latest checkpoint does not have the highest id, as after a merge, so the target would resume "
                "from another.",
                where=thread_place(self._id),
                fix="Save a new one with graph.update_state(config, None), or prune the thread first.",
            )

    @contextmanager
    def _explaining_refusals(self, key: CheckpointKey) -> Iterator[None]:
        """Turn another saver's refusal of a value into an `EncodingError`."""
        try:
            yield
        except RepoCheckpointerError:
            raise
        except self._target.refusals as refusal:
            # A database's further lines quote the value.
            reason = str(refusal).partition("\n")[0]
            raise EncodingError(
                f"{type(self._target.saver).__name__} cannot store its checkpoint {key.id} ({reason}).",
                where=thread_place(self._id),
                fix="Prune that checkpoint, or copy with copy_threads() into a saver whose serializer can.",
            ) from refusal

    def _copy_checkpoint(self, key: CheckpointKey, plan: CopyPlan) -> None:
        """Copy what the target lacks of a checkpoint and of its pending writes."""
        saved = self._source.fetch(self._id, key)
        if isinstance(self._target, RepoSaverAdapter):
            saved = self._source.with_edges(saved)
        is_new = key in plan.missing
        if is_new or key in plan.amended:
            self._put(key, saved, is_new=is_new)
        if is_new:
            self.added += 1

        tasks = writes_by_task(saved)
        slots = self._source.write_slots(self._id, key)
        paths = task_paths(saved, list(tasks), slots)
        indexes: dict[str, list[int]] = {}
        for slot in sorted(slots):
            if slot.position >= 0:  # Special writes have negative ones.
                indexes.setdefault(slot.task, []).append(slot.position)
        for name, task in tasks.items():
            if is_new or name in plan.tasks.get(key, ()):
                for batch in write_batches(task, indexes.get(name, ())):
                    self._target.saver.put_writes(config_for(self._id, *key), batch, name, paths[name])
                    self.is_changed = True

    def _put(self, key: CheckpointKey, saved: CheckpointTuple, *, is_new: bool) -> None:
        """Put a checkpoint in the target, with the target's own versions and transcripts."""
        parent_id = parent_of(saved)
        config = config_for(self._id, key.ns, parent_id)
        parent = self._parent(key.ns, parent_id)
        if is_new:
            transcripts = transcript_writes(self._source, self._target, saved, config, parent.pointers)
            pointer = channel_types().TranscriptRef
            pointers = {channel: pointer(write.transcript_id, write.head) for channel, write in transcripts.items()}
        else:
            transcripts = pointers = transcript_pointers(self._target.fetch(self._id, key))

        # Versions depend on the values as the target will give them back, which have pointers and not writes.
        checkpoint = copy.copy(saved.checkpoint)
        checkpoint["channel_values"] = checkpoint["channel_values"] | pointers
        checkpoint, versions, new_versions = self._with_target_versions(checkpoint, parent.versions)
        checkpoint["channel_values"] = checkpoint["channel_values"] | transcripts
        with self._carrying_own_fields(key, config):
            self._target.saver.put(config, checkpoint, self._target.storable(saved.metadata), new_versions)
        self.is_changed = True
        self._last_put = _Parent(key, versions, _paired(transcript_pointers(saved), pointers))

    @contextmanager
    def _carrying_own_fields(self, key: CheckpointKey, config: RunnableConfig) -> Iterator[None]:
        """Between two of our savers, a put keeps what LangGraph's checkpoint lacks: its breakpoint, and its owners."""
        if not (isinstance(self._source, RepoSaverAdapter) and isinstance(self._target, RepoSaverAdapter)):
            yield
            return
        source, target = self._source.saver._handle(config), self._target.saver._handle(config)

        def own_parts(history: History) -> tuple[Record, list[Json]]:
            checkpoint = history.find(*key)
            before, _, after = layers_of(history, checkpoint) if checkpoint else ([], None, [])
            return breakpoint_fields(checkpoint) if checkpoint else {}, before + after

        fields, layers = source.thread.read(own_parts)
        decoded: Any = (decode_metadata(source.codec, layer, source.where) for layer in layers)
        earlier = [encode_metadata(target.codec, {}, metadata, target.where) for metadata in decoded]
        target.direct_writer.copied_fields = fields | ({"earlier_metadata": earlier} if earlier else {})
        try:
            yield
        finally:
            target.direct_writer.copied_fields = {}

    def _with_target_versions(
        self, checkpoint: Checkpoint, parent: TextVersions
    ) -> tuple[Checkpoint, TextVersions, ChannelVersions]:
        """The checkpoint to put, its versions for its children, and those of them that are new."""
        if self._version_width is None:
            checkpoint = with_number_versions(checkpoint)
            return checkpoint, NO_VERSIONS, checkpoint["channel_versions"]
        checkpoint, own = with_text_versions(checkpoint, parent, self._version_width)
        new = {channel: version for channel, version in own.versions.items() if version != parent.versions.get(channel)}
        return checkpoint, own, new

    def _parent(self, ns: str, parent_id: str | None) -> _Parent:
        """Most often it is the checkpoint that was just put. Else it is read back from the target."""
        if parent_id is None:
            return _NO_PARENT
        key = CheckpointKey(ns, parent_id)
        if key == self._last_put.key:
            return self._last_put
        saved = self._target.get(self._id, key)
        if saved is None:
            return _NO_PARENT
        in_target = transcript_pointers(saved)
        in_source = transcript_pointers(self._source.get(self._id, key)) if in_target else {}
        versions = NO_VERSIONS if self._version_width is None else TextVersions.of(saved.checkpoint)
        return _Parent(key, versions, _paired(in_source, in_target))


def _paired(in_source: Mapping[str, Any], in_target: Mapping[str, Any]) -> dict[str, PointerPair]:
    return {channel: PointerPair(in_source[channel], in_target[channel]) for channel in in_source.keys() & in_target}


def _copy_calls(source: SaverAdapter, target: SaverAdapter, thread_id: str) -> int:
    """Copy a thread's guarded calls, and return how many stay behind. Only another of our stores can hold them.

    A call whose outcome the target would never learn is refused.
    """
    if not isinstance(source, RepoSaverAdapter):
        return 0
    thread_log = source.call_store.of_thread(thread_id)
    with thread_log.reading(whole=True):
        records = list(thread_log.state.calls.values())
    calls = [source.call_store.standing(thread_log, record) for record in records]
    for _, record, status in calls:
        if status == "running":
            raise LeaseError(
                f"its call of {record['tool']} is running.",
                where=thread_place(thread_id),
                fix="Wait for it to end, then copy again.",
            )
        if status == "in_doubt" and not isinstance(target, RepoSaverAdapter):
            raise InDoubtError(
                f"its call of {record['tool']} is in doubt, and the target has no ledger to stop a second one.",
                record["id"],
                where=thread_place(thread_id),
                fix=f"Settle it first, and resume the thread here. See: {thread_log.attachments.command('calls')}",
            )
    if not isinstance(target, RepoSaverAdapter):
        return len(calls)
    copy_usage(open_usage(source.store, thread_id), open_usage(target.store, thread_id))
    for home, record, _ in calls:
        call_logs = target.call_store.call_logs(thread_id, record["id"] if "business_key" in record else None)
        with target.call_store.locked(call_logs):
            for call_log in call_logs:
                held = call_log.get(record["id"])
                if not held or rank(held) < rank(record):
                    call_log.take_over(record, home)
    return 0
