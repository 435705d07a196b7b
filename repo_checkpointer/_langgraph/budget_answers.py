"""The question that a budget asks, and its answer.

LangGraph hands a task its answers by position. A budget asks only while it is spent, so on a resume its answer would
go to the task's next question, which may be an approval. So its question takes no position, and the saver takes the
answer out of the run's input before LangGraph sees it. Any resume withdraws the question, and asks anew if it must.
"""

from __future__ import annotations

from functools import partial
from itertools import chain
from typing import Any

from msgspec.structs import replace

from .._core.errors import UsageError
from .._core.json import digest, dumps, now
from .._threads.answers import Dialogue, has_dialogue
from .._threads.channels import BUDGET_QUESTION, INTERRUPT
from .._threads.history import History
from .._threads.lineage import step_id
from .._threads.save import NewWrites
from .._threads.status import has_triggers, metadata_field
from .._threads.thread import Thread
from .edit_check import check_edit
from .handle import ThreadHandle
from .run_answers import RunAnswers
from .run_input import RunInput
from .save import encode_writes

ANSWER_KEY = "raise_limits"


def take_answer(thread: Thread, given: RunInput) -> None:
    """Take an answer out of a run's input if it has the budget's id, or new limits. Record those limits.

    They are known by their shape, so that an answer which is sent twice does not answer the next question.
    """
    answer = given.by_id.get(BUDGET_QUESTION, given.plain)
    if isinstance(answer, dict) and answer.keys() == {ANSWER_KEY}:
        _raise_limits(thread, answer[ANSWER_KEY])
    elif BUDGET_QUESTION not in given.by_id:
        return
    given.keep_only({key: value for key, value in given.by_id.items() if key != BUDGET_QUESTION})


def take_plain_answer(thread: Thread, history: History, dialogue: Dialogue, given: RunInput) -> None:
    """Take any other plain answer out of the input, if the budget is the one that asked."""
    waiting = [question.id for question in dialogue.waiting]
    if BUDGET_QUESTION in waiting and len(waiting) > 1:
        raise UsageError(
            "its budget asks beside another question, and this answer names neither, so nothing was done.",
            where=f"thread {thread.id!r}",
            fix=f"Answer each by its id, as in Command(resume={{{BUDGET_QUESTION!r}: True, ...}}).",
        )
    if BUDGET_QUESTION in waiting or (not waiting and _was_asked_last(history, dialogue)):
        given.keep_only({})


def withdrawals_of_question(handle: ThreadHandle, history: History, dialogue: Dialogue) -> list[NewWrites]:
    """For each task that the budget has stopped: a write of its other questions, which are usually none."""
    root, records = dialogue.root, []
    for write in root.writes.values():
        if write.channel == INTERRUPT and BUDGET_QUESTION in dialogue.asked_by(root, write.task):
            others = tuple(one for one in handle.decode_write(history, write) if one.id != BUDGET_QUESTION)
            record = encode_writes(handle.at("", root.id), [(INTERRUPT, others)], write.task, write.path)
            records.append(replace(record, questions=[one.id for one in others]))
    return records


def withdraw_question(answers: RunAnswers, record: NewWrites) -> None:
    """Save one of those writes, so that a run which dies in this step does not seem to wait for a person."""
    handle = answers.handle.at("", record.checkpoint)
    handle.thread.append(record, answers.writer, partial(check_edit, handle))


def _was_asked_last(history: History, dialogue: Dialogue) -> bool:
    """Whether an unfinished run's last question was the budget's. An answer may be sent again, or after an update."""
    root = dialogue.root
    if not has_triggers(root):
        return False
    # A copy does not have its original among its ancestors.
    origin = history.find("", step_id(root)) or root
    for checkpoint in chain([root, origin], history.ancestors(root)):
        if has_dialogue(checkpoint):
            last = dialogue if checkpoint is root else Dialogue(history, checkpoint)
            return last.has_passed_budget or any(question.id == BUDGET_QUESTION for question in last.waiting)
        if metadata_field(history, checkpoint, "source") == "input":
            break
    return False


def _raise_limits(thread: Thread, given: Any) -> None:
    # Not at the top: a program that has no budget loads none of this.
    from .._usage.limits import check_limits
    from .._usage.log import open_usage

    limits = check_limits(given) if isinstance(given, dict) else None
    if not limits:
        raise UsageError(
            f"{ANSWER_KEY} names no limit of its budget, so nothing was done.",
            where=f"thread {thread.id!r}",
            fix=f'Give the new limits, as in Command(resume={{"{ANSWER_KEY}": {{"calls": 20}}}}).',
        )
    log = open_usage(thread.store, thread.id)
    with log.locked():
        log.append({"kind": "raised", "id": digest(dumps(limits), 32), "at": now(), "limits": limits})
