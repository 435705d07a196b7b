"""`AnswerCheck`: what becomes of an answer to a question that has one already.

The second answer is   A guarded call has acted on the first   No call has
the same               It is dropped                           It is dropped
another                The run is refused                      It takes the first one's place, if that can still be

In a program with no guards, LangGraph does with a second answer what it does under any saver. Such a program may yet
make a guard while it runs, so the run is told to hold that call back.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from .._core.errors import ConflictError
from .._core.json import Record
from .._core.process import cached_property
from .._core.text import OPAQUE, PRIVATE, inline, shown
from .._ledger.call_log import checkpoints_of
from .._ledger.call_store import CallStore
from .._store.log import NeedsFullLog
from .._threads.answers import Answer, Dialogue, Question, answer_value, has_dialogue, shown_value
from .._threads.channels import NULL_TASK, RESUME, is_state
from .._threads.history import Checkpoint, History, Write
from .._threads.lineage import lineage_of, step_id
from .._threads.records import ApprovalRecord
from .._threads.status import dialogue_of, has_triggers, metadata_field, node_of, outputs, root_id
from .._threads.stops import triggered
from .asked_again import AskedAgain, is_asked_by_retry
from .handle import ThreadHandle
from .run_answers import Pin, RunAnswers, SecondAnswer, TaskKey
from .run_input import RunInput, is_equal
from .second_updates import settle_updates

_ACTED = ("done", "running", "in_doubt")
_QUOTED_WIDTH = 200
_UNDO = "and undo the effect yourself if it was wrong."


class AnswerCheck:
    """Compares a run's input with the answers on its thread. The ledger is read only for a second answer or a fork."""

    def __init__(self, answers: RunAnswers, history: History, dialogue: Dialogue, given: RunInput | None) -> None:
        self._answers = answers
        self._handle = answers.handle
        self._history = history
        self._dialogue = dialogue
        self._root = dialogue.root
        self._given = given
        self._where = f"thread {self._handle.thread.id!r}"
        self._withdrawals: list[Pin] = []
        self._first_step: str | None = None
        """If the run answers a question again: the root checkpoint on which the first answer was given."""

    def settle(self) -> list[Pin]:
        """Drop repeated answers from the input. Returns the writes that withdraw the answers which are replaced.

        An answer for which it is too late raises `ConflictError`.
        """
        given = self._given
        if given is None:
            self._free_pin()
            return self._withdrawals
        has_answer = given.has_answer
        if given.by_id:
            kept = {id: value for id, value in given.by_id.items() if self._admits(value, id)}
            if len(kept) < len(given.by_id):
                given.keep_only(kept)
        elif given.plain is not None:
            if self._admits(given.plain, None):
                self._tie_to_question(given)
            else:
                given.keep_only({})
        if has_answer and self._answers.has_guards:
            settle_updates(self._handle, self._history, self._root, given, self._first_step)
        return self._withdrawals

    # Which question an answer is for.

    def _admits(self, value: Any, question_id: str | None) -> bool:
        """Whether LangGraph is to get an answer, which is plain if it has no id."""
        if not has_triggers(self._root):
            return not self._repeats_last_command(value, question_id)
        waiting = [question for question in self._dialogue.waiting if question_id in (None, question.id)]
        if waiting:
            if len(waiting) == 1:
                self._check_fork(waiting[0], value)
            return True
        _require_lines_since(self._history, self._root.id)
        first = _last_answer(self._dialogue, question_id)
        if first:
            is_admitted = self._admits_second(first, self._calls_after(self._dialogue, first), value)
            if is_admitted:
                self._check_fork(first.question, value, replaced=first)
            return is_admitted
        if not self._asks_anew():
            return self._admits_after_its_step(value, question_id)
        if question_id is None:
            self._check_fork(None, value)
        return True

    def _repeats_last_command(self, value: Any, question_id: str | None) -> bool:
        """A finished run passes over an answer, but would follow its `update` and its `goto` again."""
        approval = lineage_of(self._root).get("approval")
        if not (approval and self._given and self._answers.has_guards and self._given.updates()):
            return False
        step = self._step_of(approval)
        first = _last_answer(step, question_id) if step else None
        if step is None or first is None or not self._is_same(first, value):
            return False
        self._first_step = step.root.id
        return True

    def _tie_to_question(self, given: RunInput) -> None:
        """Give a plain answer to a retry's question by its id. Else whatever the first attempt asks would take it."""
        dialogue = self._dialogue
        if self._answers.has_guards and len(dialogue.waiting) == 1:
            [question] = dialogue.waiting
            if is_asked_by_retry(self._handle, self._history, dialogue, question) and not dialogue.changes_id(question):
                given.keep_only({question.id: given.plain})

    def _asks_anew(self) -> bool:
        """Whether the run starts from a fork or an update, and may bring an answer ahead of its question."""
        lineage = lineage_of(self._root)
        if "origin" not in lineage:
            return False
        if "nodes" in lineage:
            return True  # A person has given a node's result, and so knows what comes next.
        origin = step_id(self._root)
        _require_lines_since(self._history, origin)
        return self._history.find("", origin) is None or any(_same_step(self._history, self._root))

    def _admits_after_its_step(self, value: Any, question_id: str | None) -> bool:
        """For an answer that nothing asks for, as between `HumanInTheLoopMiddleware` and the end of its tool."""
        approval = lineage_of(self._root).get("approval")
        if approval is None:
            return True
        calls = [call for call in self._calls if call["started_at"] >= approval["at"]]
        # At a breakpoint, a plain answer may be meant for a question that is still to come.
        began = self._history.find("", step_id(self._root)) or self._root
        if question_id is None and self._may_be_at_breakpoint(began):
            calls = [call for call in calls if checkpoints_of(call).get("") in (began.id, self._root.id)]
            if not calls:
                return True
        if began is not self._root and not _acting_tool(calls):
            return True  # As it may be after a person's update.
        step = self._step_of(approval)
        if step:
            first = _last_answer(step, question_id)
        elif self._dialogue.waiting:
            first = None
        else:
            first = Answer(approval=approval, question=None, checkpoint=self._root)  # It has been pruned.
        return first is None or self._admits_second(first, calls, value)

    def _may_be_at_breakpoint(self, began: Checkpoint) -> bool:
        """`began` is the checkpoint with which the step began."""
        parent = next(self._history.ancestors(began), None)
        last_nodes = triggered(parent) if parent and not _has_goto(parent) else None
        return bool(self._given and self._given.may_be_at_breakpoint(last_nodes, triggered(self._root)))

    def _step_of(self, approval: ApprovalRecord) -> Dialogue | None:
        """The earlier step in which an answer was given."""
        for ancestor in filter(has_dialogue, self._history.ancestors(self._root)):
            _require_lines_since(self._history, ancestor.id)
            step = dialogue_of(self._history, ancestor)
            if any(answer.approval["id"] == approval["id"] for answer in step.standing):
                return step
        return None

    # The table.

    def _admits_second(self, first: Answer, calls: list[Record], value: Any) -> bool:
        """For a question that has the answer `first`, after which these calls started."""
        is_untaken = first is self._dialogue.plain
        self._first_step = root_id(self._history, first.checkpoint)
        if not (self._answers.has_guards or calls or first.is_pinned):
            if not is_untaken:
                self._answers.second = self._for_a_later_guard(first, value)
            return True
        # A pruned answer cannot be compared. Once a call has acted on it, a second one has no effect.
        if self._is_same(first, value) or (first.write is None and _acting_tool(calls)):
            return False
        self._check_not_acted(first, calls, value, fix=f"Resume with None or with the first answer, {_UNDO}")
        if not (is_untaken or self._can_be_withdrawn(first)):
            raise self._too_late(first, value)()
        self._withdrawals.append(self._without(first))
        return True

    def _for_a_later_guard(self, first: Answer, value: Any) -> SecondAnswer:
        """LangGraph will go on with the first answer. No call must act on it, unless the second is the same."""
        if self._is_same(first, value):
            return SecondAnswer(None, None)
        if not self._can_be_withdrawn(first):
            return SecondAnswer(self._too_late(first, value), None)
        before, given = self._quotes(first, value)
        cause = f"The node went on with the answer {before} of an earlier attempt, though it is now given {given}."
        fix = "No call has acted, and the first answer is now withdrawn. Send the new one again."
        return SecondAnswer(partial(ConflictError, cause, where=self._where, fix=fix), self._without(first))

    def _free_pin(self) -> None:
        """Where the input cannot be seen, a pin would override a new answer. If no call has acted, ask again."""
        last = _last_answer(self._dialogue, None)
        if last is None or not last.is_pinned or self._dialogue.waiting:
            return
        if self._can_be_withdrawn(last) and not _acting_tool(self._calls_after(self._dialogue, last)):
            self._withdrawals.append(self._without(last))

    def _can_be_withdrawn(self, answer: Answer) -> bool:
        """Whether the task that took an answer is going to run again, and has asked nothing since."""
        checkpoint, write = answer.checkpoint, answer.write
        if write is None or answer.index is None or checkpoint not in self._dialogue.checkpoints:
            return False
        asked = self._dialogue.asked_by(checkpoint, write.task)
        if answer.question and asked and answer.question.id not in asked:
            return False
        has_finished = any(output.task == write.task for output in outputs(checkpoint))
        return checkpoint is self._history.latest(checkpoint.ns) and not has_finished

    def _without(self, answer: Answer) -> Pin:
        """The write that holds an answer, as it was before."""
        assert answer.write
        if answer.index is None:
            return Pin(TaskKey("", self._root.id, NULL_TASK), "", None)
        key = TaskKey(answer.checkpoint.ns, answer.checkpoint.id, answer.write.task)
        return Pin(key, answer.write.path, answers_in(self._handle, self._history, answer.write)[: answer.index])

    def _is_same(self, answer: Answer, value: Any) -> bool:
        if answer.write is None:
            return False
        return is_equal(answer_value(self._handle.decode_write(self._history, answer.write), answer.index), value)

    # Forks.

    def _check_fork(self, question: Question | None, value: Any, replaced: Answer | None = None) -> None:
        """A fork asks anew, under new ids. Refuse another answer to what may be a question that was acted on."""
        dialogue, lineage = self._dialogue, lineage_of(self._root)
        if "origin" not in lineage:
            return
        _require_lines_since(self._history, step_id(self._root))
        left_behind = self._left_behind(question) if question else []
        answered = [answer for answer in dialogue.standing if answer is not replaced and answer not in left_behind]
        asked = AskedAgain(self._handle, self._history, dialogue, question, answered)
        attempts = [(other, other.standing) for other in _same_step(self._history, self._root)]
        for other, answers in (*attempts, (dialogue, left_behind)):
            kept = [answer for answer in answers if not _root_nodes(other, answer) & lineage.get("nodes", {}).keys()]
            first = asked.answer_among(kept, other)
            if first and first.write and not self._is_same(first, value):
                calls = self._calls_after(other, first)
                self._check_not_acted(first, calls, value, fix=f"Resume with the first answer, {_UNDO}")

    def _left_behind(self, question: Question) -> list[Answer]:
        """The answers from before a question's subgraph began anew, as it does on time travel to a fork."""
        history = self._history
        own = _positions(history, question.checkpoint)

        def is_off_path(other: Checkpoint) -> bool:
            here = own.get(other.ns, other)
            return here is not other and other not in history.ancestors(here)

        return [
            answer
            for answer in self._dialogue.standing
            if any(map(is_off_path, _positions(history, answer.checkpoint).values()))
        ]

    # The ledger.

    @cached_property
    def _calls(self) -> list[Record]:
        """The thread's calls, and those of the threads that its tasks started, each with its status for people."""
        call_store = self._handle.settings.store.shared(CallStore)
        thread_ids = [self._handle.thread.id]
        calls = []
        for thread_id in thread_ids:
            named = call_store.of_thread(thread_id).read(
                lambda index: {record["see_thread"] for record in index.calls.values() if "see_thread" in record},
                whole=True,
            )
            thread_ids += sorted(named.difference(thread_ids))
            calls += [entry.record | {"status": entry.status} for entry in call_store.entries(thread_id)]
        return calls

    def _calls_after(self, dialogue: Dialogue, answer: Answer) -> list[Record]:
        """The calls that started after an answer: under its root task, or in a later step with no answer between."""
        history, tasks = self._history, dialogue.root_tasks(answer)

        def follows(call: Record) -> bool:
            made_on = checkpoints_of(call).get("", "")
            if made_on == dialogue.root.id:
                return not tasks or "task" not in call or call["task"] in tasks
            # A subgraph with its own memory may have got its answer before an update.
            if made_on == root_id(history, answer.checkpoint) or call.get("thread_id") != self._handle.thread.id:
                return True
            checkpoint = history.find("", made_on)
            approval = lineage_of(checkpoint).get("approval")
            if checkpoint is None or approval is None or approval["id"] != answer.approval["id"]:
                return False
            # A fork inherits the approval, but its calls act on the answers that it gets itself.
            is_fork = step_id(checkpoint) == step_id(dialogue.root)
            newer = dialogue_of(history, checkpoint).standing if is_fork else []
            return all(call["started_at"] < other.approval["at"] for other in newer)

        return [call for call in self._calls if call["started_at"] >= answer.approval["at"] and follows(call)]

    # Refusals.

    def _check_not_acted(self, first: Answer, calls: list[Record], value: Any, *, fix: str) -> None:
        tool = _acting_tool(calls)
        if tool:
            before, given = self._quotes(first, value)
            cause = f"The retry diverged: {tool} has already acted on the answer {before}, and is now given {given}."
            raise ConflictError(cause, where=tool, fix=fix)

    def _too_late(self, first: Answer, value: Any) -> partial[ConflictError]:
        before, given = self._quotes(first, value)
        fix = "Resume with None to go on with that answer. "
        if first.write:
            fix += (
                "To give another, first go back to the question with graph.invoke(None, earlier_config), "
                "which graph.get_state_history(config) has."
            )
        else:
            before = "that a prune has removed"
            fix += "To change what it led to, use graph.update_state first."
        cause = f"The answer {given} comes too late: the node that asked has gone on with the answer {before}."
        return partial(ConflictError, cause, where=self._where, fix=fix)

    def _quotes(self, first: Answer, value: Any) -> tuple[str, str]:
        """Both answers for a message, which may be stored as the error of a task that started this run."""
        handle, history = self._handle, self._history
        before = shown(answer_value(shown_value(history, first.write), first.index)) if first.write else None
        if handle.settings.encoding.private or history.private_channels or before == PRIVATE:
            return PRIVATE, PRIVATE
        if handle.codec.serde:
            return OPAQUE, OPAQUE
        given = shown(handle.codec.encode(value, handle.where, ("writes", RESUME)))
        return inline(before, _QUOTED_WIDTH), inline(given, _QUOTED_WIDTH)


def answers_in(handle: ThreadHandle, history: History, write: Write) -> list[Any]:
    """A task's list of answers, decoded."""
    value = handle.decode_write(history, write)
    return value if isinstance(value, list) else [value]


def _require_lines_since(history: History, checkpoint_id: str) -> None:
    """A new process has read only the end of the log, which may lack a step's answers in subgraphs."""
    if history.unread and history.unread.id >= checkpoint_id:  # Ids follow time.
        raise NeedsFullLog


def _last_answer(dialogue: Dialogue, question_id: str | None) -> Answer | None:
    """The answer that stands for a question, or without an id, the step's last."""
    for answer in reversed(dialogue.standing):
        if question_id is None or (answer.question and answer.question.id == question_id):
            return answer
    return None


def _has_goto(checkpoint: Checkpoint) -> bool:
    """Whether a caller's `Command` has started nodes in this step, beside those that were due."""
    channels = (write.channel for write in checkpoint.writes.values() if write.task == NULL_TASK)
    return any(channel != RESUME and not is_state(channel) for channel in channels)


def _acting_tool(calls: list[Record]) -> str | None:
    """The name of the first of these calls that has had its effect, or may have."""
    return next((call["tool"] for call in calls if call["status"] in _ACTED), None)


def _same_step(history: History, fork: Checkpoint) -> Iterator[Dialogue]:
    """The dialogues of the checkpoint that a fork or an update came from, and of the others that came from it."""
    origin = step_id(fork)
    for checkpoint in history.newest_first(""):
        if checkpoint is not fork and step_id(checkpoint) == origin and has_dialogue(checkpoint):
            yield dialogue_of(history, checkpoint)
        if checkpoint.id == origin:
            return


def _positions(history: History, checkpoint: Checkpoint) -> dict[str, Checkpoint]:
    """By namespace: a subgraph's checkpoint, and those at which the subgraphs around it stood."""
    parents = metadata_field(history, checkpoint, "parents")
    around = [history.find(ns, str(id)) for ns, id in parents.items() if ns] if type(parents) is dict else []
    return {found.ns: found for found in (*around, checkpoint) if found and found.ns}


def _root_nodes(dialogue: Dialogue, answer: Answer) -> set[str]:
    tasks = dialogue.root_tasks(answer)
    return {node_of(dialogue.root, write.path) for write in dialogue.root.writes.values() if write.task in tasks}
