"""Answers with their questions, as `log`, `show` and the report give them."""

from __future__ import annotations

from typing import TypedDict

from .._core.json import Json
from .._core.text import shown
from .._threads.answers import Answer, answer_value, question_value, shown_value
from .._threads.channels import NULL_TASK
from .._threads.history import Checkpoint, History
from .._threads.status import dialogue_of, node_of
from .history import graph_label


class AnswerView(TypedDict):
    """An answer. `node` and `question` are `None` if it was sent ahead of a question that was never saved."""

    node: str | None
    question: Json
    value: Json
    approved_by: Json
    answered_at: str


def answer_view(history: History, answer: Answer) -> AnswerView:
    """The view of an answer whose write is stored."""
    assert answer.write
    question = answer.question
    node = None
    if question:
        node = _node(history, question.checkpoint, question.write.path)
    elif answer.write.task != NULL_TASK:
        node = _node(history, answer.checkpoint, answer.write.path)
    return {
        "node": node,
        "question": shown(question_value(shown_value(history, question.write), question.id)) if question else None,
        "value": shown(answer_value(shown_value(history, answer.write), answer.index)),
        "approved_by": shown(answer.approval.get("by")),
        "answered_at": answer.approval["at"],
    }


def answers_on(history: History, checkpoint: Checkpoint) -> list[AnswerView]:
    """The answers that count in a root checkpoint's step, in its subgraphs too, or on one checkpoint of a subgraph."""
    standing = dialogue_of(history, checkpoint).standing
    found = [answer for answer in standing if not checkpoint.ns or answer.checkpoint is checkpoint]
    return [answer_view(history, answer) for answer in found if answer.write]


def _node(history: History, checkpoint: Checkpoint, task_path: str) -> str:
    node = node_of(checkpoint, task_path)
    return f"{graph_label(history, checkpoint)}/{node}" if checkpoint.ns else node
