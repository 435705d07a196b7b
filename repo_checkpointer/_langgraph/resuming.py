"""The start of a run: it settles the answers that the run brings, and tells the run of those on its thread."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from .._store.lease import note_run
from .._store.rereading import ask_steadily
from .._threads.answers import Answer, Dialogue
from .._threads.channels import NULL_TASK, RESUME
from .._threads.footing import check_start
from .._threads.history import History
from .._threads.lineage import last_approval, lineage_of
from .._threads.save import NewWrites
from .._threads.status import cancellation_of, dialogue_of, inner_checkpoints
from .._threads.stops import cancelled_error
from .approvals import withdraw
from .budget_answers import take_answer, take_plain_answer, withdraw_question, withdrawals_of_question
from .compat import TASK_ID_KEY, graph_of, known_reducers, on_end
from .handle import ThreadHandle
from .run_answers import Pin, RunAnswers, TaskKey, answers_of, begin_answers, has_begun
from .run_config import describe_run, graph_breakpoints, metadata_for_writes, run_breakpoints
from .run_facts import trace_id
from .run_input import RunInput
from .runs import Run
from .second_answers import AnswerCheck, answers_in


class Start(NamedTuple):
    """What a run is to be given of its checkpoint."""

    hides_plain_answer: bool = False
    """LangGraph keeps a plain answer until its step ends, and would give it to the next question too."""
    has_changed: bool = False
    """An answer or a question was withdrawn, so the checkpoint must be read again."""


def start_run(handle: ThreadHandle, run: Run, checkpoint_id: str | None, graph_loop: Any) -> Start:
    """A run has read its checkpoint. Raises `ConflictError` if it is cancelled, or its answer comes too late."""
    _take_footing(handle, run, checkpoint_id, graph_loop)
    if handle.ns or TASK_ID_KEY in handle.configurable:
        # A subgraph joins the answers of its root graph, and stands where that stands.
        root = answers_of(run, handle.namespace)
        if root and handle.ns:
            writer = run.writer(handle.namespace)
            writer.seen_cancels = root.writer.seen_cancels
            footings = writer.footings
            footings[""] = root.writer.footings[""]
            footings[handle.ns].has_breakpoints = handle.ns in writer.breakpoints
        return Start()
    # A run that names a checkpoint goes on to read the latest too.
    if has_begun(run, handle.namespace):
        return Start()
    answers = begin_answers(handle, run)
    given = RunInput.of(graph_loop)
    answers.sees_input = given is not None
    if checkpoint_id is None or (given and given.begins_unsaved_turn):
        answers.may_take = given is None or given.has_answer
        return Start()
    if given and given.has_answer:
        take_answer(handle.thread, given)
    if given and answers.has_guards:
        answers.keep_originals([given.plain, *given.by_id.values()])
    return _resume(answers, checkpoint_id, given)


def _take_footing(handle: ThreadHandle, run: Run, checkpoint_id: str | None, graph_loop: Any) -> None:
    """Note what the run builds on. What it or its tasks read later is only looked at."""
    writer, log = run.writer(handle.namespace), handle.thread.log
    if handle.ns in writer.footings or (not handle.ns and TASK_ID_KEY in handle.configurable and not graph_loop):
        return
    with log.mutex:
        if writer.seen_cancels is None:
            writer.seen_cancels = log.history.cancels
        if checkpoint_id and log.history.cancels and not handle.ns and not _has_new_input(graph_loop):
            log.ask(partial(_check_may_resume, checkpoint_id=checkpoint_id))
        if checkpoint_id:
            writer.stand_on(log.history, handle.ns, checkpoint_id)
        # With no input, LangGraph has an error of its own.
        elif handle.checkpoint_id and not handle.ns and getattr(graph_loop, "input", True) is not None:
            log.ask(partial(check_start, checkpoint_id=handle.checkpoint_id))
    if graph_loop:
        writer.reducers[handle.ns] = known_reducers(getattr(graph_loop, "specs", {}))
    stops = run_breakpoints(graph_loop)
    if any(stops):
        graph = graph_of(graph_loop)
        own = graph_breakpoints(graph) if graph else stops
        writer.breakpoints[handle.ns] = stops, own
    if not handle.ns:
        # A saver is not told of a breakpoint or the recursion limit, and no timer should write once a run has returned.
        on_end(graph_loop, handle.thread.is_behind, handle.thread.catch_up)
        writer.trace = trace_id(handle.settings.store.scanner, graph_loop)
        writer.metadata = metadata_for_writes(handle, run, graph_loop, checkpoint_id)
        note_run(log.store.storage, log.thread_id, partial(describe_run, handle, graph_loop, checkpoint_id))


def _has_new_input(graph_loop: Any) -> bool:
    given = RunInput.of(graph_loop)
    return bool(given and given.is_new)


def _check_may_resume(history: History, checkpoint_id: str) -> None:
    checkpoint = history.find("", checkpoint_id)
    if checkpoint and cancellation_of(history, checkpoint):
        raise cancelled_error(history)


def _resume(answers: RunAnswers, checkpoint_id: str, given: RunInput | None) -> Start:
    def check(history: History) -> tuple[Start, list[Pin], list[NewWrites]]:
        dialogue = _dialogue_at(history, checkpoint_id)
        if dialogue is None:
            # A prune has just taken the step, and with it the means to tell whether an answer comes too late.
            if given and given.has_answer:
                check_start(history, checkpoint_id)
            return Start(), [], []
        if given and given.plain is not None:
            take_plain_answer(thread, history, dialogue, given)
        withdrawals = AnswerCheck(answers, history, dialogue, given).settle()
        goes_on = given and not given.is_new and dialogue.root is history.latest()
        questions = withdrawals_of_question(answers.handle, history, dialogue) if goes_on else []
        if withdrawals or questions:
            return Start(), withdrawals, questions
        return _take_stock(answers, history, dialogue, given), [], []

    def read_again(history: History) -> Start:
        dialogue = _dialogue_at(history, checkpoint_id)
        return _take_stock(answers, history, dialogue, given) if dialogue else Start()

    thread = answers.handle.thread
    # The run has only just read the log, and on a database another look would cost a query.
    start, withdrawals, questions = ask_steadily(thread.log, check)
    if not (withdrawals or questions):
        return start
    for pin in withdrawals:
        withdraw(answers, pin)
    for record in questions:
        withdraw_question(answers, record)
    return thread.read(read_again)._replace(has_changed=True)


def _dialogue_at(history: History, checkpoint_id: str) -> Dialogue | None:
    root = history.find("", checkpoint_id)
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


def _take_stock(answers: RunAnswers, history: History, dialogue: Dialogue, given: RunInput | None) -> Start:
    """Tell the run which answers there are, and which it is going to add."""
    lists = {
        TaskKey(checkpoint.ns, checkpoint.id, write.task): answers_in(answers.handle, history, write)
        for checkpoint in dialogue.checkpoints
        for write in checkpoint.writes.values()
        if write.channel == RESUME and write.task != NULL_TASK
    }
    left = _plain_to_take(dialogue)
    answers.loaded = {key: len(taken) for key, taken in lists.items()}
    answers.last = last_approval(dialogue)
    answers.may_take = given is None or given.has_answer or left is not None
    answers.due = []
    if given and given.has_answer:
        _expect(answers, dialogue, given, lists)
        return Start(hides_plain_answer=True)
    # Where the input cannot be seen, only a question that waits suggests that the run brings an answer.
    if left and (given or not dialogue.waiting):
        answers.giver = left.approval
    return Start(hides_plain_answer=left is None)


def _expect(answers: RunAnswers, dialogue: Dialogue, given: RunInput, lists: dict[TaskKey, list[Any]]) -> None:
    """Note the writes that the run's own answers will come to, so that a call can save them early."""
    root, waiting, left = dialogue.root, dialogue.waiting, _plain_to_take(dialogue)
    replaced = left.question if left else None
    by_id = given.by_id
    if given.plain is not None:
        is_sent_ahead = "origin" in lineage_of(root) and not answers.second
        if waiting or replaced or is_sent_ahead:
            answers.due.append(Pin(TaskKey("", root.id, NULL_TASK), "", given.plain))
        by_id = {question.id: given.plain for question in waiting[:1]}
    for question in waiting:
        if question.id in by_id:
            key = TaskKey(question.checkpoint.ns, question.checkpoint.id, question.write.task)
            answers.due.append(Pin(key, question.write.path, [*lists.get(key, ()), by_id[question.id]]))
    if answers.due or (replaced and replaced.id in by_id):
        answers.last = answers.own


def _plain_to_take(dialogue: Dialogue) -> Answer | None:
    """The plain answer that an earlier run left for a task. Not one that came second, when nothing asked."""
    plain = dialogue.plain
    if plain and not plain.question and last_approval(dialogue) and "origin" not in lineage_of(dialogue.root):
        return None
    return plain
