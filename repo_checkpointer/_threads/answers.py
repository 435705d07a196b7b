"""`Dialogue`: the questions that were asked in one step of the root graph, and the answers that they got.

LangGraph saves a plain answer twice: on the root checkpoint when it arrives, and in the list of the task that took it
when that task ends. An answer by id is saved only in that list. Those lines are the one record of an answer.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._core.json import TAG, Json, Record, same, tag_of
from .channels import BUDGET_QUESTION, CONTROL_WRITES, INTERRUPT, LINEAGE, NULL_TASK, RESUME
from .history import Checkpoint, History, Line, Write
from .records import ApprovalRecord, WritesRecord

PRIVATE_VALUE = {TAG: "private"}
"""Is shown in the place of a value that is kept out of git."""


class Question(NamedTuple):
    """A question, on the line of the innermost task that is known to have raised it."""

    id: str
    checkpoint: Checkpoint
    write: Write


@dataclass(eq=False, kw_only=True)
class Answer:
    """One answer, from its arrival on."""

    approval: ApprovalRecord
    question: Question | None
    """`None` if it was sent ahead of its question, as to a fork."""
    checkpoint: Checkpoint
    write: Write | None = None
    """The write that holds it, or `None` if that line has been pruned."""
    index: int | None = None
    """Its place in the list of the task that took it. `None` while no task is known to have."""
    line: Line | None = None
    """The first line that has it."""
    is_pinned: bool = False
    """A guarded call was about to start after it."""
    is_void: bool = False
    """It was rejected, or another answer took its place."""


class Dialogue:
    """Folds the lines of a root checkpoint and of the `inner` ones, which its subgraphs saved.

    Attributes:
        answers: Oldest first.
        plain: The plain answer on the root checkpoint, while it is still there for a task to take.
        has_passed_budget: The budget's question was withdrawn, and nothing has been asked or answered since.
    """

    def __init__(self, history: History, root: Checkpoint, inner: Iterable[Checkpoint] = ()) -> None:
        self.root = root
        self.checkpoints = [root, *inner]
        self.answers: list[Answer] = []
        self.plain: Answer | None = None
        self.has_passed_budget = False
        self._history = history
        self._questions: dict[str, Question] = {}
        self._open: set[str] = set()
        self._asked: dict[tuple[Checkpoint, str], list[str]] = {}
        """By task, until it finishes: the ids of the questions that it raised last."""
        self._last_asked_at = ""
        self._raised_by: dict[str, set[str]] = {}
        self._taken: dict[tuple[Checkpoint, str], dict[int, Answer]] = {}

        lines = [(line, checkpoint) for checkpoint in self.checkpoints for line in checkpoint.lines]
        for line, checkpoint in sorted(lines, key=lambda pair: pair[0].number):
            if line.record["kind"] == "writes":
                self._add_writes(checkpoint, line, line.record)
            elif checkpoint.ns and line is checkpoint.state:
                self._add_lineage(checkpoint)

    @property
    def waiting(self) -> list[Question]:
        """The questions that have reached the caller, and have no answer."""
        raised = (ids for (checkpoint, _), ids in self._asked.items() if checkpoint is self.root)
        return [self._questions[id] for id in dict.fromkeys(id for ids in raised for id in ids) if id in self._open]

    @property
    def standing(self) -> list[Answer]:
        """The answers that count. A plain one that came unasked does so only once a task or a call has met it."""
        found = (answer for answer in self.answers if not answer.is_void)
        return [answer for answer in found if answer.question or answer.index is not None or answer.is_pinned]

    def is_open(self, checkpoint: Checkpoint, task: str, question_id: str | None) -> bool:
        """Whether a task's question has no answer. Without an id: whether any of its questions has none."""
        asked = self._asked.get((checkpoint, task))
        if asked is None:
            return True
        return question_id in self._open if question_id in asked else not self._open.isdisjoint(asked)

    def asked_by(self, checkpoint: Checkpoint, task: str) -> list[str]:
        """The ids of the questions that an unfinished task raised last."""
        return self._asked.get((checkpoint, task), [])

    def changes_id(self, question: Question) -> bool:
        """Whether a task has asked under another id before, in vain. So does a subgraph in it that saves nothing."""
        others = (self._questions[id] for id in self._open if id != question.id)
        asker = (question.checkpoint, question.write.task)
        return any((other.checkpoint, other.write.task) == asker for other in others)

    def root_tasks(self, answer: Answer) -> set[str]:
        """The tasks of the root graph that an answer's question came through. Empty if that is not known."""
        return self.tasks_raising(answer.question) if answer.question else set()

    def tasks_raising(self, question: Question) -> set[str]:
        return self._raised_by.get(question.id, set())

    # The fold.

    def _add_writes(self, checkpoint: Checkpoint, line: Line, record: WritesRecord) -> None:
        by_channel = {write.channel: write for write in line.writes}
        asks, answers = by_channel.get(INTERRUPT), by_channel.get(RESUME)
        task = (checkpoint, record["task"])
        if record["task"] == NULL_TASK:
            if answers and not checkpoint.ns:
                self._add_plain(line, record, answers)
            return
        has_finished = not CONTROL_WRITES.issuperset(by_channel)
        if asks and answers and "answer" not in record and task not in self._asked:
            has_finished = self._finished_with(checkpoint, answers)
        # An import has only a task's last question. If the task finished, its last answer is to that one.
        if asks and has_finished:
            self._add_questions(checkpoint, record, asks, has_answers=True)
        if answers:
            self._add_list(checkpoint, line, record, answers, asks_on=bool(asks) and not has_finished)
        if "rejected" in record and self.plain:
            self._void(self.plain)
        if has_finished:
            self._asked.pop(task, None)
        elif asks:
            self._add_questions(checkpoint, record, asks, has_answers=bool(answers))
            # The run got past the plain answer's question, if only in a subgraph that saves nothing.
            if not checkpoint.ns:
                self.plain = None

    def _finished_with(self, checkpoint: Checkpoint, answers: Write) -> bool:
        """Whether a task finished with no more answers than these."""
        writes = {write.channel: write for write in checkpoint.writes.values() if write.task == answers.task}
        if CONTROL_WRITES.issuperset(writes):
            return False
        return same(shown_value(self._history, writes.get(RESUME, answers)), shown_value(self._history, answers))

    def _add_questions(self, checkpoint: Checkpoint, record: WritesRecord, write: Write, *, has_answers: bool) -> None:
        ids = question_ids(self._history, record, write)
        if not checkpoint.ns:
            self.has_passed_budget = record.get("questions") == []
            if self.has_passed_budget:
                self._open.discard(BUDGET_QUESTION)
            elif not ids:
                ids = [write.task]  # Format 1 has no ids beside an opaque value.
        self._asked[checkpoint, write.task] = ids
        self._last_asked_at = record["at"]
        # Time travel asks anew where LangGraph still holds the task's answer, and would use it.
        held = [] if has_answers else self._taken.get((checkpoint, write.task), {}).values()
        self._open.update(set(ids) - {answer.question.id for answer in held if answer.question})
        for id in ids:
            known = self._questions.get(id)
            if not known or (len(checkpoint.ns), len(write.path)) >= (len(known.checkpoint.ns), len(known.write.path)):
                self._questions[id] = Question(id, checkpoint, write)
            if not checkpoint.ns:
                self._raised_by.setdefault(id, set()).add(write.task)

    def _add_plain(self, line: Line, record: WritesRecord, write: Write) -> None:
        note = record.get("answer", {})
        if "withdrawn" in note:
            if self.plain:
                self._void(self.plain)
            self.plain = None
            return
        approval = note.get("approval") or ApprovalRecord(id=record["sum"], at=record["at"])
        known = [answer for answer in self.answers if answer.approval["id"] == approval["id"]]
        # Format 1 does not mark an answer that landed after its run's next question, but its time may tell.
        is_late = "late" in note if note else record["at"] <= self._last_asked_at and bool(self.answers)
        if known or is_late:
            for answer in known:
                answer.is_pinned |= "pinned" in note
            return
        if self.plain:
            self._void(self.plain)
        waiting = self.waiting
        question = waiting[0] if len(waiting) == 1 else None
        self.plain = Answer(approval=approval, question=question, checkpoint=self.root, write=write, line=line)
        self.plain.is_pinned = "pinned" in note
        self._add_answer(self.plain)

    def _add_list(
        self, checkpoint: Checkpoint, line: Line, record: WritesRecord, write: Write, *, asks_on: bool
    ) -> None:
        """A task's list of answers, which has those of its earlier attempts too."""
        taken = self._taken.setdefault((checkpoint, write.task), {})
        known = max(taken, default=-1) + 1
        note = record.get("answer", {})
        stored = shown_value(self._history, write)
        if "count" in note:
            count = note["count"]
        elif tag_of(stored) in ("opaque", "private"):
            count = known + bool(self.plain or not asks_on)
        else:
            count = len(stored) if type(stored) is list else 1
        if "withdrawn" in note:
            for index in [index for index in taken if index >= count]:
                self._void(taken.pop(index))
            return
        approval = note.get("approval")
        last = taken.get(count - 1)
        if not count or (last and (approval is None or approval["id"] == last.approval["id"])):
            return
        if last:
            last.is_void = True
        answer = taken[count - 1] = self._take(checkpoint, line, write.task, approval, _unsigned(record, count - 1))
        answer.checkpoint, answer.write, answer.index = checkpoint, write, count - 1
        answer.is_pinned |= "pinned" in note
        # An import has no lines of the task's earlier attempts.
        for index in () if note else range(known, count - 1):
            taken[index] = replace(answer, approval=_unsigned(record, index), question=None, index=index, line=line)
            self.answers.insert(self.answers.index(answer), taken[index])
            answer.line = line

    def _take(
        self, checkpoint: Checkpoint, line: Line, task: str, approval: ApprovalRecord | None, unsigned: ApprovalRecord
    ) -> Answer:
        """The answer that a task has newly taken: the plain one, or else one that came by id."""
        asked = self._asked.get((checkpoint, task), ())
        question = self._questions[asked[0]] if len(asked) == 1 else None
        plain = self.plain
        if plain and (approval is None or approval["id"] == plain.approval["id"]):
            self.plain = None
            plain.is_void = False
            if not plain.question and question and question.id in self._open:
                plain.question = question
            self._open.difference_update([plain.question.id] if plain.question else ())
            return plain
        # The subgraph's next checkpoint, which tells of the answer too, may have landed first.
        for known in self.answers:
            is_to_it = known.question and question and known.question.id == question.id
            if is_to_it and known.approval == approval and known.index is None:
                known.line = known.line or line
                return known
        if plain and plain.question and question and plain.question.id == question.id:
            self._void(plain)
            self.plain = None
        # A question that has an answer already is not this one's: the task went on to another without pausing.
        if question and question.id not in self._open:
            question = None
        answer = Answer(approval=approval or unsigned, question=question, checkpoint=checkpoint, line=line)
        self._add_answer(answer)
        return answer

    def _add_lineage(self, checkpoint: Checkpoint) -> None:
        """A subgraph's checkpoint knows the questions that its earlier steps got past, also if those are pruned."""
        lineage = checkpoint.state.graph.get(LINEAGE, {})
        for id in lineage.get("answered", ()):
            if self.plain and self.plain.question and self.plain.question.id == id:
                self.plain = None
            # No approval is for the budget, and another task may have its question open.
            if id in self._open and "approval" in lineage and id != BUDGET_QUESTION:
                answer = Answer(approval=lineage["approval"], question=self._questions[id], checkpoint=checkpoint)
                self._add_answer(answer)

    def _add_answer(self, answer: Answer) -> None:
        self.answers.append(answer)
        self.has_passed_budget = False
        if answer.question:
            self._open.discard(answer.question.id)

    def _void(self, answer: Answer) -> None:
        if answer.question and not answer.is_void:
            self._open.add(answer.question.id)
        answer.is_void = True


def _unsigned(record: WritesRecord, index: int) -> ApprovalRecord:
    """All that is known of an answer that format 1 or an import saved."""
    return ApprovalRecord(id=f"{record['sum']}-{index}", at=record["at"])


def has_dialogue(checkpoint: Checkpoint) -> bool:
    """Whether a question or an answer was saved on a checkpoint."""
    return any(write.channel in (INTERRUPT, RESUME) for write in checkpoint.writes.values())


def shown_value(history: History, write: Write) -> Json:
    return PRIVATE_VALUE if write.value.private else history.values.get(write.value)


def questions_in(stored: Json) -> list[Record]:
    """The `value` and any `id` of each question in a write to `INTERRUPT`, which may hold one or several."""
    items = stored.get("items") if tag_of(stored) == "tuple" else stored
    if type(items) is not list:
        items = [stored]
    questions = []
    for item in items:
        if tag_of(item) == "interrupt" and type(item.get("id")) is str:
            questions.append({"id": item["id"], "value": item.get("value")})
        else:
            questions.append({"value": item})
    return questions


def question_ids(history: History, record: WritesRecord, write: Write) -> list[str]:
    """The ids in a write to `INTERRUPT`. Its line has them if the value is not for every reader."""
    if "questions" in record:
        return record["questions"]
    return [question["id"] for question in questions_in(shown_value(history, write)) if "id" in question]


def question_value(stored: Json, question_id: str) -> Json:
    """One question out of the value of its write."""
    questions = questions_in(stored)
    found = [question for question in questions if question.get("id") == question_id] or questions
    return found[0]["value"] if found else None


def answer_value(stored: Json, index: int | None) -> Json:
    """One answer out of the value of its write, or `None` if a damaged list lacks it."""
    if index is None or type(stored) is not list:
        return stored
    return stored[index] if index < len(stored) else None
