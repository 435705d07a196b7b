"""What a run knows of the answers on its thread: who gave the last one, and which of them are durable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from .._core.errors import EncodingError
from .._core.json import now
from .._ledger.policy import GUARDED_STORES
from .._threads.channels import ERROR, INTERRUPT, NULL_TASK, RESUME
from .._threads.records import AnswerNote, ApprovalRecord
from .._threads.save import NewWrites, Writer
from .handle import ThreadHandle
from .runs import GraphNamespace, Run

APPROVED_BY = "approved_by"
_ID_BYTES = 8


class TaskKey(NamedTuple):
    ns: str
    checkpoint: str
    task: str


class Pin(NamedTuple):
    """A write to `RESUME` that LangGraph has yet to save: a task's list of answers, or the run's plain answer."""

    key: TaskKey
    path: str
    value: Any

    @property
    def length(self) -> int:
        """How many answers it holds."""
        return int(self.value is not None) if self.key.task == NULL_TASK else len(self.value)


class SecondAnswer(NamedTuple):
    """The run brings an answer to a question that has one, which LangGraph is going to use instead."""

    refusal: Callable[[], Exception] | None
    """`None` if the two are the same."""
    withdrawal: Pin | None
    """The task's list without the first answer, if that can still be taken back."""


@dataclass(eq=False, kw_only=True)
class RunAnswers:
    """One run's part in the answers of one thread. Its subgraphs share it. It must not hold the run's config."""

    handle: ThreadHandle
    writer: Writer
    own: ApprovalRecord
    """This run, as the giver of an answer."""
    giver: ApprovalRecord
    """Whose answer a task takes now: this run's, unless it resumes with one that an earlier run left."""
    last: ApprovalRecord | None = None
    """The last answer in the turn."""
    sees_input: bool = False
    """A wrapper around the saver may hide it."""
    may_take: bool = True
    """Whether there may be an answer that no task has saved."""
    loaded: dict[TaskKey, int] = field(default_factory=dict)
    """How many answers each task had when the run began."""
    durable: dict[TaskKey, int] = field(default_factory=dict)
    due: list[Pin] = field(default_factory=list)
    """What the run's answers come to, once the tasks that asked have taken them."""
    second: SecondAnswer | None = None
    withdrawn: set[TaskKey] = field(default_factory=set)
    """The tasks that were running with an answer when it was taken back."""
    originals: list[tuple[Any, Any]] = field(default_factory=list)
    """Each of the run's own answers, with a copy that no node can change."""

    @property
    def has_guards(self) -> bool:
        """Without any, answers are left to LangGraph, as under any saver."""
        return self.handle.settings.store.storage.location in GUARDED_STORES

    def keep_originals(self, values: Iterable[Any]) -> None:
        """A node may take its answer apart, as with `pop`, and a retry needs it whole."""
        for value in values:
            with suppress(TypeError):  # It cannot be copied.
                self.originals.append((value, deepcopy(value)))

    def as_given(self, value: Any) -> Any:
        """A plain answer or a task's list, without what a node has done to the run's own answers."""
        copies = {id(answer): copy for answer, copy in self.originals}
        if id(value) not in copies and isinstance(value, list):
            return [copies.get(id(item), item) for item in value]
        return copies.get(id(value), value)

    def is_durable(self, pin: Pin) -> bool:
        return pin.length <= max(self.loaded.get(pin.key, 0), self.durable.get(pin.key, 0))

    def note_for(self, key: TaskKey, value: Any) -> AnswerNote:
        """What is stored beside a write to `RESUME`."""
        if key.task == NULL_TASK:
            self.giver = self.own
            return {"approval": self.own}
        count = len(value) if isinstance(value, list) else 1
        if count <= self.loaded.get(key, 0):
            return {"count": count}
        self.last = self.giver
        return {"approval": self.giver, "count": count}

    def saved(self, record: NewWrites) -> None:
        if record.answer:
            key = TaskKey(record.ns, record.checkpoint, record.task)
            self.durable[key] = max(self.durable.get(key, 0), record.answer.get("count", 1))


_by_run: WeakKeyDictionary[Run, dict[GraphNamespace, RunAnswers]] = WeakKeyDictionary()
_newest: WeakValueDictionary[GraphNamespace, RunAnswers] = WeakValueDictionary()


def begin_answers(handle: ThreadHandle, run: Run) -> RunAnswers:
    """A run starts on the thread of `handle`."""
    own = ApprovalRecord(id=token_hex(_ID_BYTES), at=now())
    name = handle.configurable.get(APPROVED_BY)
    if name is None:
        name = handle.metadata.get(APPROVED_BY)
    if name is not None:
        try:
            own["by"] = handle.codec.encode(name, handle.where, (APPROVED_BY,))
        except (EncodingError, TypeError):
            # A config may hold any object, and that must not stop a run.
            own["by"] = handle.codec.encode(str(name), handle.where, (APPROVED_BY,))
    root = handle.namespace.root
    answers = RunAnswers(handle=handle.at("", None), writer=run.writer(root), own=own, giver=own)
    _by_run.setdefault(run, {})[root] = _newest[root] = answers
    return answers


def has_begun(run: Run, root: GraphNamespace) -> bool:
    return root in _by_run.get(run, ())


def answers_of(run: Run | None, namespace: GraphNamespace) -> RunAnswers | None:
    """A subgraph may look like a run of its own. It goes by the newest run of its root graph."""
    if run is None:
        return None
    known, root = _by_run.setdefault(run, {}), namespace.root
    newest = None if root in known else _newest.get(root)
    return known.setdefault(root, newest) if newest else known.get(root)


def answers_as_given(handle: ThreadHandle, value: Any) -> Any:
    """What is to be saved of a write to `RESUME`."""
    answers = answers_of(handle.run, handle.namespace)
    return answers.as_given(value) if answers else value


def with_answer_notes(handle: ThreadHandle, record: NewWrites, writes: Sequence[tuple[str, Any]]) -> NewWrites:
    """A record of these writes, with what readers need to know of its questions and answers."""
    is_hidden = bool(handle.codec.serde or record.private)
    for channel, value in writes:
        if channel == RESUME and not (record.ns and record.task == NULL_TASK):
            answers = answers_of(handle.run, handle.namespace)
            if answers:
                key = TaskKey(record.ns, record.checkpoint, record.task)
                note = answers.note_for(key, value)
                record = replace(record, answer=note)
                # The attempt that had a withdrawn answer must not bring it back as it ends.
                if key in answers.withdrawn or _loses_answers(answers, key, note, record):
                    kept = [write for write in record.writes if write.channel != RESUME]
                    record = replace(record, answer=None, writes=kept, channels=record.channels - {RESUME})
        elif channel == INTERRUPT and is_hidden:
            ids = (getattr(item, "id", None) for item in (value if isinstance(value, list | tuple) else [value]))
            record = replace(record, questions=[id for id in ids if isinstance(id, str)] or None)
        elif channel == ERROR and _is_rejection(value):
            # The error quotes the answer.
            record = replace(record, is_rejection=True, private=record.private and record.private | {ERROR})
    return record


def _loses_answers(answers: RunAnswers, key: TaskKey, note: AnswerNote, record: NewWrites) -> bool:
    """A retry that fails early saves only the answers that it came to. The next would then go to an old question."""
    has_failed = ERROR in record.channels
    return answers.has_guards and has_failed and note.get("count", 1) < answers.loaded.get(key, 0)


def _is_rejection(error: object) -> bool:
    from langgraph import errors

    # An older LangGraph has no `response_schema`.
    is_invalid = getattr(errors, "is_invalid_resume", None)
    return bool(is_invalid and is_invalid(error))
