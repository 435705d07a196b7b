"""Copying threads between any two savers."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver, ChannelVersions, Checkpoint, CheckpointTuple

from .._codec.langchain import channel_types
from .._core.errors import ConflictError, EncodingError, RepoCheckpointerError, StorageError, UsageError
from . import transcripts
from .calls import copy_calls
from .ends import Key, RepoSaverAdapter, SaverAdapter, config_for, end_for, parent_of
from .plan import Plan, fetch, plan_for
from .versions import NOTHING_HELD, Held, with_numbers, with_text
from .writes import batches, paths_of, tasks_of


class CopyResult(NamedTuple):
    """How the copy of one thread went."""

    thread_id: str
    checkpoints: int = 0
    is_changed: bool = False
    notes: tuple[str, ...] = ()
    error: RepoCheckpointerError | None = None


def copy_threads(
    source: BaseCheckpointSaver[Any],
    target: BaseCheckpointSaver[Any],
    thread_ids: Iterable[object] | None = None,
    *,
    progress: Callable[[Sequence[str]], Iterable[str]] = iter,
) -> dict[str, int]:
    """Copy threads with their whole history. Returns, by thread, how many checkpoints were added.

    The source is only read. Run it again after a kill, or to pick up what the source has added. A thread that
    cannot be copied does not stop the others: its error is raised at the end.

    Args:
        source: Any saver. With an async one, call this through `asyncio.to_thread`.
        target: Any saver, set up for use.
        thread_ids: The threads to copy. By default, all.
        progress: Wraps the list of thread ids, as `tqdm` does.
    """
    ends = end_for(source, is_source=True), end_for(target, is_source=False)
    added, errors = {}, []
    for thread_id in progress(chosen(*ends, thread_ids)):
        outcome = copy_one(*ends, thread_id)
        added[thread_id] = outcome.checkpoints
        errors += [outcome.error] if outcome.error else []
        for note in outcome.notes:
            warnings.warn(f"Thread {thread_id!r}: {note}", stacklevel=2)
    for other in errors[1:]:
        errors[0].add_note(str(other))
    if errors:
        raise errors[0]
    return added


def chosen(source: SaverAdapter, target: SaverAdapter, thread_ids: Iterable[object] | None) -> list[str]:
    places = {
        end.store.storage.location if isinstance(end, RepoSaverAdapter) else id(end.saver) for end in (source, target)
    }
    if len(places) == 1:
        raise UsageError("The source and the target are the same. To copy within a saver, use its copy_thread().")
    if thread_ids is None:
        return source.thread_ids()
    names = list(dict.fromkeys(map(str, [thread_ids] if isinstance(thread_ids, str) else thread_ids)))
    for name in names:
        if not source.keys(name):
            raise UsageError(f"The source has no thread {name!r}, so nothing was copied. Check the id.")
    return names


def copy_one(source: SaverAdapter, target: SaverAdapter, thread_id: str) -> CopyResult:
    """A failure of the disk or the database is raised. One that concerns this thread alone is returned."""
    job = _Copy(source, target, thread_id)
    try:
        return job.run()
    except StorageError:
        raise
    except RepoCheckpointerError as error:
        partial = "\nThe target has only the start of this thread. Do not resume it there." if job.is_changed else ""
        error.args = (f"Thread {thread_id!r}: {error}{partial}",)
        return CopyResult(thread_id, job.added, job.is_changed, error=error)


class _Parent(NamedTuple):
    """A checkpoint that the target has. `pointers` are its transcripts, in the source and in the target."""

    key: Key | None = None
    held: Held = NOTHING_HELD
    pointers: dict[str, tuple[Any, Any]] = {}  # noqa: RUF012


class _Copy:
    """Oldest first, so a copy that is cut short is the start of the thread, and the next one goes on from there."""

    def __init__(self, source: SaverAdapter, target: SaverAdapter, thread_id: str) -> None:
        self._source, self._target, self._id = source, target, thread_id
        self._first_version = target.saver.get_next_version(None, None)
        self._last = _Parent()
        self.added, self.is_changed = 0, False

    def run(self) -> CopyResult:
        source, target = self._source, self._target
        keys = source.keys(self._id)
        self._check_latest(keys)
        with target.writing(self._id):
            plan = plan_for(source, target, self._id, keys)
            # After the keys were listed and before they are copied, so that no copied step lacks its calls.
            calls = copy_calls(source, target, self._id)
            for key in keys:
                if key in plan.missing or key in plan.amended or key in plan.tasks:
                    with self._refusals(key):
                        self._copy(key, plan)
        notes = self._notes(plan, calls)
        return CopyResult(self._id, self.added, self.is_changed, tuple(notes))

    def _notes(self, plan: Plan, calls: int) -> Iterator[str]:
        if plan.is_ahead:
            yield "it has gone on in the target, and was left as it is."
        if plan.left_out:
            yield f"older checkpoints that the target lacks ({plan.left_out}) were not put back."
        if calls and self.is_changed:
            yield f"its guarded calls ({calls}) stay here. If the target runs their steps again, they happen again."

    def _check_latest(self, keys: list[Key]) -> None:
        """Most faults show in the latest checkpoint, so they are found before anything is written."""
        for key in [key for key in keys if not key.ns][-1:]:
            saved = fetch(self._source, self._id, key)
            transcripts.check_target(saved, self._target)
            if not isinstance(self._target, RepoSaverAdapter):
                with self._refusals(key):
                    self._target.saver.serde.dumps_typed(saved.checkpoint["channel_values"])
        highest = {key.ns: key for key in sorted(keys)}
        if not isinstance(self._target, RepoSaverAdapter) and highest != {key.ns: key for key in keys}:
            raise ConflictError(
                "its latest checkpoint does not have the highest id, as after a merge, so the target would resume "
                "from another. Save a new one with graph.update_state(config, None), or prune the thread first."
            )

    @contextmanager
    def _refusals(self, key: Key) -> Iterator[None]:
        try:
            yield
        except RepoCheckpointerError:
            raise
        except self._target.refusals as error:
            cause = str(error).partition("\n")[0]
            raise EncodingError(
                f"{type(self._target.saver).__name__} cannot store its checkpoint {key.id} ({cause}). "
                "Prune that checkpoint, or copy with copy_threads() into a saver whose serializer can."
            ) from error

    def _copy(self, key: Key, plan: Plan) -> None:
        saved = fetch(self._source, self._id, key)
        if key in plan.missing or key in plan.amended:
            self._put(key, saved, is_new=key in plan.missing)
            self.added += key in plan.missing
        tasks, slots = tasks_of(saved), self._source.slots(self._id, key)
        paths = paths_of(saved, list(tasks), slots)
        indexes: dict[str, list[int]] = {}
        for name, index, _ in sorted(slots):
            indexes.setdefault(name, []).extend([index] * (index >= 0))
        for name, task in tasks.items():
            if key in plan.missing or name in plan.tasks.get(key, ()):
                for batch in batches(task, indexes.get(name, ())):
                    self._target.saver.put_writes(config_for(self._id, *key), batch, name, paths[name])
                    self.is_changed = True

    def _put(self, key: Key, saved: CheckpointTuple, *, is_new: bool) -> None:
        source, target, parent_id = self._source, self._target, parent_of(saved)
        config, parent = config_for(self._id, key.ns, parent_id), self._parent(key.ns, parent_id)
        if is_new:
            added = transcripts.additions(source, target, saved, config, parent.pointers)
            pointers = {c: channel_types().TranscriptRef(write.transcript_id, write.head) for c, write in added.items()}
        else:
            added = pointers = transcripts.pointers_of(fetch(target, self._id, key))
        checkpoint = copy.copy(saved.checkpoint)
        checkpoint["channel_values"] = checkpoint["channel_values"] | pointers
        checkpoint, held, new = self._versioned(checkpoint, parent.held)
        checkpoint["channel_values"] = checkpoint["channel_values"] | added
        target.saver.put(config, checkpoint, target.storable(saved.metadata), new)
        self.is_changed = True
        self._last = _Parent(key, held, {c: (ref, pointers[c]) for c, ref in transcripts.pointers_of(saved).items()})

    def _versioned(self, checkpoint: Checkpoint, parent: Held) -> tuple[Checkpoint, Held, ChannelVersions]:
        if not isinstance(self._first_version, str):
            checkpoint = with_numbers(checkpoint)
            return checkpoint, NOTHING_HELD, checkpoint["channel_versions"]
        checkpoint, held = with_text(checkpoint, parent, len(self._first_version.partition(".")[0]))
        return checkpoint, held, {c: v for c, v in held.versions.items() if v != parent.versions.get(c)}

    def _parent(self, ns: str, parent_id: str | None) -> _Parent:
        if parent_id is None:
            return _Parent()
        if (key := Key(ns, parent_id)) == self._last.key:
            return self._last
        if (ours := self._target.get(self._id, key)) is None:
            return _Parent()
        here = transcripts.pointers_of(ours)
        there = transcripts.pointers_of(self._source.get(self._id, key)) if here else {}
        held = Held.of(ours.checkpoint) if isinstance(self._first_version, str) else NOTHING_HELD
        return _Parent(key, held, {channel: (there[channel], here[channel]) for channel in there.keys() & here.keys()})
