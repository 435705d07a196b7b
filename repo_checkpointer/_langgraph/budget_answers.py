"""The question that a budget asks, and its answer.

LangGraph hands a task its answers by position. A budget asks only while it is spent, so on a resume its answer would
go to the task's next question, which may be an approval. So its question takes no position, and the saver takes the
answer out of the run's input before LangGraph sees it.
"""

from __future__ import annotations

from collections.abc import Iterable

from .._core.errors import UsageError
from .._core.json import digest, dumps, now
from .._threads.thread import Thread
from .run_input import RunInput

QUESTION_ID = digest(b"budget", 32)
"""The same in every task, so that calls which are refused side by side ask one question."""
ANSWER_KEY = "raise_limits"


def take_answer(thread: Thread, given: RunInput) -> None:
    """If a run brings an answer for a budget, record it and take it out of the input.

    It is known by its shape, so that one which is sent twice does not answer the next question.
    """
    answer = given.by_id.get(QUESTION_ID, given.plain)
    if not (isinstance(answer, dict) and answer.keys() == {ANSWER_KEY}):
        if QUESTION_ID in given.by_id:
            raise _wrong_answer(thread)
        return
    # Not at the top: a program that has no budget loads none of this.
    from .._usage.limits import check_limits
    from .._usage.log import open_usage

    limits = check_limits(answer[ANSWER_KEY]) if isinstance(answer[ANSWER_KEY], dict) else None
    if not limits:
        raise _wrong_answer(thread)
    log = open_usage(thread.store, thread.id)
    with log.locked():
        log.append({"kind": "raised", "id": digest(dumps(limits), 32), "at": now(), "limits": limits})
    given.keep_only({key: value for key, value in given.by_id.items() if key != QUESTION_ID})


def check_none_asks(thread: Thread, waiting: Iterable[str | None]) -> None:
    """For any other plain answer: refuse it if a budget's question is among the open ones, which have these ids."""
    if QUESTION_ID in waiting:
        raise _wrong_answer(thread)


def _wrong_answer(thread: Thread) -> UsageError:
    return UsageError(
        "its budget cannot take this answer, so nothing was done.",
        where=f"thread {thread.id!r}",
        fix=f'Give the new limits, as in Command(resume={{"{ANSWER_KEY}": {{"calls": 20}}}}). Or pass a higher budget, '
        "and resume with graph.invoke(None, config). Answer any other question by its id.",
    )
