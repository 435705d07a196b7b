"""The start of a run: what becomes of the answer that it brings, and of those that earlier runs left.

The run's answer is                   A guarded call has acted on the first   No call has
to a question that waits              -                                       LangGraph's matter
the same as that question's first     It is dropped                           It is dropped
another                               The run is refused                      It takes the first one's place

Until a guarded call comes near an answer, LangGraph does with a second one what it does under any saver.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from .._core.errors import ConflictError
from .._core.json import Json, Record, tag_of
from .._core.text import OPAQUE, PRIVATE, inline, shown
from .._ledger.call_log import checkpoints_of
from .._ledger.call_store import CallStore
from .._threads.answers import Answer, Dialogue, Question, answer_value, has_dialogue, question_value, shown_value
from .._threads.channels import NULL_TASK, RESUME
from .._threads.history import Checkpoint, History, Write
from .._threads.lineage import last_approval, lineage_of, step_id
from .._threads.status import dialogue_of, has_triggers, inner_checkpoints, node_of, outputs, root_id
from .approvals import withdraw
from .handle import ThreadHandle
from .run_answers import Pin, RunAnswers, SecondAnswer, TaskKey, answers_of, begin_answers, has_begun
from .runs import Run
from .task import node_names

_ACTED = ("done", "running", "in_doubt")
_QUOTED_WIDTH = 200
_UNDO = "and undo the effect yourself if it was wrong."


class Start(NamedTuple):
    """What a run is to be given of its checkpoint."""

    hides_plain_answer: bool = False
    """LangGraph keeps a plain answer until its step ends, and would give it to the next question too."""
    has_changed: bool = False
    """An answer was withdrawn, so the checkpoint must be read again."""


def start_run(handle: ThreadHandle, run: Run, checkpoint_id: str | None, graph_loop: Any) -> Start:
    """A run has read its checkpoint. Raises `ConflictError` if it brings an answer that comes too late."""
    if handle.ns or _TASK_ID_KEY in handle.configurable:
        answers_of(run, handle.namespace)
        return Start()
    # A run that names a checkpoint goes on to read the latest too.
    if has_begun(run, handle.namespace):
        return Start()
    answers = begin_answers(handle, run)
    given = _input_of(graph_loop)
    if checkpoint_id is None or (given and given.is_new and _saves_no_input(graph_loop)):
        answers.may_take = given is None or given.has_answer
        return Start()
    return _Resume(handle, answers, checkpoint_id, given, graph_loop).start()


class _Input(NamedTuple):
    """What a run was given."""

    plain: Any
    by_id: dict[str, Any]
    is_new: bool

    @property
    def has_answer(self) -> bool:
        return self.plain is not None or bool(self.by_id)


class _Resume:
    """Compares a run's input with the answers on its thread. The ledger is read only for a question's second answer."""

    def __init__(
        self, handle: ThreadHandle, answers: RunAnswers, checkpoint_id: str, given: _Input | None, graph_loop: Any
    ) -> None:
        self._handle = handle
        self._answers = answers
        self._checkpoint_id = checkpoint_id
        self._given = given
        self._graph_loop = graph_loop
        self._withdrawals: list[Pin] = []

    def start(self) -> Start:
        thread = self._handle.thread
        # The run has only just read the log, and on a database another look would cost a query.
        with thread.log.mutex:
            dialogue = thread.log.ask(self._decide)
        for pin in self._withdrawals:
            withdraw(self._answers, pin)
        if self._withdrawals:
            dialogue = thread.read(self._decide_again)
        if dialogue is None:
            return Start()
        has_answer = self._given is not None and self._given.has_answer
        return Start(has_answer or _plain_to_take(dialogue) is None, has_changed=bool(self._withdrawals))

    def _decide(self, history: History) -> Dialogue | None:
        dialogue = self._dialogue(history)
        if dialogue is None:
            return None
        self._withdrawals = []
        given = self._given
        if given is None:
            self._free_pins(history, dialogue)
        elif given.by_id:
            kept = {id: value for id, value in given.by_id.items() if self._admits(history, dialogue, value, id)}
            if len(kept) < len(given.by_id):
                self._answer_only(kept)
        elif given.plain is not None and not self._admits(history, dialogue, given.plain, None):
            self._answer_only({})
        if not self._withdrawals:
            self._take_stock(history, dialogue)
        return dialogue

    def _decide_again(self, history: History) -> Dialogue | None:
        dialogue = self._dialogue(history)
        if dialogue:
            self._take_stock(history, dialogue)
        return dialogue

    def _dialogue(self, history: History) -> Dialogue | None:
        root = history.find("", self._checkpoint_id)
        if root is None:
            return None
        origin = lineage_of(root).get("origin")
        if origin is None:
            return dialogue_of(history, root)
        # A subgraph with its own memory does not start anew after an update, so its answers come along.
        inner = inner_checkpoints(history).get(root.id, [])
        kept = (checkpoints[-1] for ns, checkpoints in history.namespaces.items() if ns and ":" not in ns)
        inner += [checkpoint for checkpoint in kept if checkpoint.id > origin["checkpoint"] and checkpoint not in inner]
        return Dialogue(history, root, inner)

    def _answer_only(self, by_id: dict[str, Any]) -> None:
        _replace_resume(self._graph_loop, by_id)
        self._given = _Input(None, by_id, is_new=False)

    def _take_stock(self, history: History, dialogue: Dialogue) -> None:
        """Tell the run which answers there are, and which it is going to add."""
        answers, given, root = self._answers, self._given, dialogue.root
        lists = {
            TaskKey(checkpoint.ns, checkpoint.id, write.task): self._list_in(history, write)
            for checkpoint in dialogue.checkpoints
            for write in checkpoint.writes.values()
            if write.channel == RESUME and write.task != NULL_TASK
        }
        answers.loaded = {key: len(taken) for key, taken in lists.items()}
        answers.last = last_approval(dialogue)
        plain = _plain_to_take(dialogue)
        answers.may_take = given is None or given.has_answer or plain is not None
        answers.due = []
        waiting = dialogue.waiting
        if given is None or not given.has_answer:
            # Where the input cannot be seen, only a question that waits suggests that the run brings an answer.
            if plain and not (given is None and waiting):
                answers.giver = plain.approval
            return
        by_id = given.by_id
        if given.plain is not None:
            if waiting or (plain and plain.question) or ("origin" in lineage_of(root) and not answers.second):
                answers.due.append(Pin(TaskKey("", root.id, NULL_TASK), "", given.plain))
            by_id = {question.id: given.plain for question in waiting[:1]}
        for question in waiting:
            if question.id in by_id:
                key = TaskKey(question.checkpoint.ns, question.checkpoint.id, question.write.task)
                answers.due.append(Pin(key, question.write.path, [*lists.get(key, ()), by_id[question.id]]))
        if answers.due or (plain and plain.question and plain.question.id in by_id):
            answers.last = answers.own

    # One answer.

    def _admits(self, history: History, dialogue: Dialogue, value: Any, question_id: str | None) -> bool:
        """Whether LangGraph is to get an answer. One for which it is too late raises `ConflictError`."""
        root = dialogue.root
        if not has_triggers(root):
            return True
        waiting = [question for question in dialogue.waiting if question_id in (None, question.id)]
        standing = [
            answer
            for answer in dialogue.standing
            if question_id is None or (answer.question and answer.question.id == question_id)
        ]
        if standing and not waiting:
            is_admitted = self._admits_second(history, dialogue, standing[-1], value)
            if is_admitted:
                self._check_fork(history, dialogue, standing[-1].question, value, replaced=standing[-1])
            return is_admitted
        if len(waiting) == 1 or (not waiting and question_id is None):
            self._check_fork(history, dialogue, waiting[0] if waiting else None, value)
        if waiting or question_id or "origin" in lineage_of(root):
            return True
        return self._admits_after_its_step(history, root, value)

    def _admits_second(self, history: History, dialogue: Dialogue, first: Answer, value: Any) -> bool:
        """The same, for a question of this step that has an answer."""
        calls = self._calls_after(history, dialogue, first)
        if not calls and not first.is_pinned:
            if first is not dialogue.plain:
                self._note_second(history, first, value)
            return True
        if self._is_same(history, first, value):
            return False
        self._check_not_acted(history, first, calls, value, fix=f"Resume with None or with the first answer, {_UNDO}")
        if first is not dialogue.plain:
            self._withdraw(history, first, value)
        return True

    def _admits_after_its_step(self, history: History, root: Checkpoint, value: Any) -> bool:
        """The same, for a plain answer where nothing asks, as between `HumanInTheLoopMiddleware` and its tool's end."""
        approval = lineage_of(root).get("approval")
        if approval is None:
            return True
        calls = [call for call in self._calls if call["started_at"] >= approval["at"]]
        # At a breakpoint, an answer may be meant for a question that is still to come.
        if _has_breakpoints(self._graph_loop):
            calls = [call for call in calls if checkpoints_of(call).get("") == root.id]
            if not calls:
                return True
        earlier = (dialogue_of(history, ancestor) for ancestor in history.ancestors(root) if has_dialogue(ancestor))
        found = (answer for step in earlier for answer in step.standing if answer.approval["id"] == approval["id"])
        first = next(found, None)
        if not calls:
            if first:
                self._note_second(history, first, value)
            return True
        if first is None or self._is_same(history, first, value):
            return False
        self._check_not_acted(history, first, calls, value, fix=f"Resume with None or with the first answer, {_UNDO}")
        raise self._too_late(history, first, value)()

    def _check_fork(
        self,
        history: History,
        dialogue: Dialogue,
        question: Question | None,
        value: Any,
        replaced: Answer | None = None,
    ) -> None:
        """A fork asks anew, under new ids. Refuse another answer to what may be a question that was acted on."""
        root, lineage = dialogue.root, lineage_of(dialogue.root)
        if "origin" not in lineage or not self._calls:
            return
        # A node may ask the same thing twice, so its questions are counted.
        asked = self._identity(history, dialogue, question)
        answered = [answer for answer in dialogue.standing if answer is not replaced]
        number = sum(asked in (None, self._identity(history, dialogue, answer.question)) for answer in answered)
        for other in _same_step(history, root):
            alike = [
                answer
                for answer in other.standing
                if asked is None or self._identity(history, other, answer.question) in (None, asked)
                if not _root_nodes(other, answer) & lineage.get("nodes", {}).keys()
            ]
            if number < len(alike) and not self._is_same(history, alike[number], value):
                calls = self._calls_after(history, other, alike[number])
                self._check_not_acted(
                    history, alike[number], calls, value, fix=f"Resume with the first answer, {_UNDO}"
                )

    def _free_pins(self, history: History, dialogue: Dialogue) -> None:
        """Where the input cannot be seen, a pin would override a new answer. If no call has acted, ask again."""
        for answer in dialogue.standing[-1:]:
            is_pin = answer.is_pinned and not dialogue.waiting and _can_be_withdrawn(history, answer)
            if is_pin and not any(call["status"] in _ACTED for call in self._calls_after(history, dialogue, answer)):
                self._withdraw(history, answer, None)

    def _note_second(self, history: History, first: Answer, value: Any) -> None:
        """Nothing shows yet that the program guards any call. If one comes, it must not act on the first answer."""
        if self._is_same(history, first, value):
            self._answers.second = SecondAnswer(None, None)
        elif _can_be_withdrawn(history, first):
            before, given = self._quotes(history, first, value)
            cause = f"The node went on with the answer {before} of an earlier attempt, though it is now given {given}."
            fix = "No call has acted, and the first answer is now withdrawn. Send the new one again."
            refusal = partial(ConflictError, cause, where=f"thread {self._handle.thread.id!r}", fix=fix)
            self._answers.second = SecondAnswer(refusal, self._without(history, first))
        else:
            self._answers.second = SecondAnswer(self._too_late(history, first, value), None)

    def _withdraw(self, history: History, answer: Answer, value: Any) -> None:
        if not _can_be_withdrawn(history, answer):
            raise self._too_late(history, answer, value)()
        self._withdrawals.append(self._without(history, answer))

    def _without(self, history: History, answer: Answer) -> Pin:
        """The list of an answer's task as it was before."""
        assert answer.write
        key = TaskKey(answer.checkpoint.ns, answer.checkpoint.id, answer.write.task)
        return Pin(key, answer.write.path, self._list_in(history, answer.write)[: answer.index])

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

    def _calls_after(self, history: History, dialogue: Dialogue, answer: Answer) -> list[Record]:
        """The calls that started after an answer: under its root task, or in a later step with no answer between."""
        tasks = dialogue.root_tasks(answer)

        def follows(call: Record) -> bool:
            made_on = checkpoints_of(call).get("", "")
            if made_on == dialogue.root.id:
                return not tasks or "task" not in call or call["task"] in tasks
            # A subgraph with its own memory may have got its answer before an update.
            if made_on == root_id(history, answer.checkpoint) or call.get("thread_id") != self._handle.thread.id:
                return True
            approval = lineage_of(history.find("", made_on)).get("approval")
            return approval is not None and approval["id"] == answer.approval["id"]

        return [call for call in self._calls if call["started_at"] >= answer.approval["at"] and follows(call)]

    def _check_not_acted(self, history: History, first: Answer, calls: list[Record], value: Any, *, fix: str) -> None:
        tool = next((call["tool"] for call in calls if call["status"] in _ACTED), None)
        if tool:
            before, given = self._quotes(history, first, value)
            cause = f"The retry diverged: {tool} has already acted on the answer {before}, and is now given {given}."
            raise ConflictError(cause, where=tool, fix=fix)

    def _too_late(self, history: History, first: Answer, value: Any) -> Callable[[], ConflictError]:
        before, given = self._quotes(history, first, value)
        return partial(
            ConflictError,
            f"The answer {given} comes too late: the node that asked has finished with the answer {before}.",
            where=f"thread {self._handle.thread.id!r}",
            fix="Resume with None to go on with that answer. To give another, first go back to the question with "
            "graph.invoke(None, earlier_config), which graph.get_state_history(config) has.",
        )

    # Values.

    def _decode(self, history: History, write: Write) -> Any:
        return self._handle.decode(write.channel, history.values.get(write.value))

    def _list_in(self, history: History, write: Write) -> list[Any]:
        value = self._decode(history, write)
        return value if isinstance(value, list) else [value]

    def _is_same(self, history: History, answer: Answer, value: Any) -> bool:
        """An answer whose value is pruned counts as the same, so that the second one has no effect."""
        if answer.write is None:
            return True
        first = answer_value(self._decode(history, answer.write), answer.index)
        with suppress(ValueError):  # An array has no truth value.
            return bool(first == value)
        return repr(first) == repr(value)

    def _identity(self, history: History, dialogue: Dialogue, question: Question | None) -> tuple[Json, ...] | None:
        """What a question is known by in every fork: where it is asked, and what it asks."""
        if question is None:
            return None
        stored = self._handle.codec.decode_opaque(history.values.get(question.write.value), self._handle.where)
        tasks = dialogue.tasks_raising(question)
        paths = {write.path for write in dialogue.root.writes.values() if write.task in tasks}
        value = _without_ids(question_value(stored, question.id))
        return sorted(paths), node_names(question.checkpoint.ns), question.write.path, value

    def _quotes(self, history: History, first: Answer, value: Any) -> tuple[str, str]:
        """Both answers for a message, which may be stored as the error of a task that started this run."""
        handle = self._handle
        before = shown(answer_value(shown_value(history, first.write), first.index)) if first.write else None
        if handle.settings.encoding.private or history.private_channels or before == PRIVATE:
            return PRIVATE, PRIVATE
        if handle.codec.serde:
            return OPAQUE, OPAQUE
        given = shown(handle.codec.encode(value, handle.where, ("writes", RESUME)))
        return inline(before, _QUOTED_WIDTH), inline(given, _QUOTED_WIDTH)


def _plain_to_take(dialogue: Dialogue) -> Answer | None:
    """The plain answer that an earlier run left for a task. Not one that came second, when nothing asked."""
    plain = dialogue.plain
    if plain and not plain.question and last_approval(dialogue) and "origin" not in lineage_of(dialogue.root):
        return None
    return plain


def _without_ids(json: Json) -> Json:
    """A question without the ids of any messages in it, which a fork may make anew."""
    if type(json) is list:
        return [_without_ids(item) for item in json]
    if type(json) is dict:
        return {key: _without_ids(item) for key, item in json.items() if key != "id" or not tag_of(json)}
    return json


def _can_be_withdrawn(history: History, answer: Answer) -> bool:
    """Whether the task that took an answer is going to run again."""
    checkpoint, write = answer.checkpoint, answer.write
    if write is None or answer.index is None or checkpoint is not history.latest(checkpoint.ns):
        return False
    return all(output.task != write.task for output in outputs(checkpoint))


def _same_step(history: History, fork: Checkpoint) -> Iterator[Dialogue]:
    """The dialogues of the checkpoint that a fork or an update came from, and of the others that came from it."""
    origin = step_id(fork)
    for checkpoint in history.newest_first(""):
        if checkpoint is not fork and step_id(checkpoint) == origin and has_dialogue(checkpoint):
            yield dialogue_of(history, checkpoint)
        if checkpoint.id == origin:
            return


def _root_nodes(dialogue: Dialogue, answer: Answer) -> set[str]:
    tasks = dialogue.root_tasks(answer)
    return {node_of(dialogue.root, write.path) for write in dialogue.root.writes.values() if write.task in tasks}


# LangGraph's private names. Without one of them a run starts as it does behind a wrapper that hides its input.

_TASK_ID_KEY = "__pregel_task_id"
_STRICT_RESUME_KEY = "__pregel_strict_resume"
_HEX_DIGITS = frozenset("0123456789abcdef")
_QUESTION_ID_LENGTH = 32


def _input_of(graph_loop: Any) -> _Input | None:
    """`None` if it cannot be seen."""
    from langgraph.types import Command

    if not (hasattr(graph_loop, "input") and hasattr(graph_loop, "config")):
        return None
    if not isinstance(graph_loop.input, Command):
        return _Input(None, {}, is_new=graph_loop.input is not None)
    resume = graph_loop.input.resume
    if isinstance(resume, dict) and all(map(_is_question_id, resume)):
        return _Input(None, resume, is_new=False)
    return _Input(resume, {}, is_new=False)


def _is_question_id(key: object) -> bool:
    return isinstance(key, str) and len(key) == _QUESTION_ID_LENGTH and _HEX_DIGITS.issuperset(key)


def _replace_resume(graph_loop: Any, by_id: Mapping[str, Any]) -> None:
    """With no ids at all, the run goes on as with `None`, but does not count as time travel."""
    graph_loop.input = dataclasses.replace(graph_loop.input, resume=by_id)
    if not by_id:
        graph_loop.config["configurable"].pop(_STRICT_RESUME_KEY, None)


def _saves_no_input(graph_loop: Any) -> bool:
    """Any other run begins its turn when it saves its input."""
    return getattr(graph_loop, "durability", None) == "exit"


def _has_breakpoints(graph_loop: Any) -> bool:
    return bool(getattr(graph_loop, "interrupt_before", True) or getattr(graph_loop, "interrupt_after", True))
