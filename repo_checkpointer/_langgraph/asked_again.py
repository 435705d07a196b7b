"""Knowing a question that a fork or a retry asks again, under another id."""

from __future__ import annotations

import re
from functools import partial

from .._core.json import Json, tag_of
from .._threads.answers import Answer, Dialogue, Question, question_value
from .._threads.channels import ERROR
from .._threads.history import Checkpoint, History
from .handle import ThreadHandle
from .task import node_names


class AskedAgain:
    """A question in a fork, or `None` for one that is still to come. `answered` are the fork's own answers."""

    def __init__(
        self,
        handle: ThreadHandle,
        history: History,
        dialogue: Dialogue,
        question: Question | None,
        answered: list[Answer],
    ) -> None:
        self._question = question
        self._answered = answered
        self._key_of = partial(_question_key, handle, history)
        self._key = self._key_of(dialogue, question)
        # A node may ask the same thing twice, so its questions are counted.
        self._number = sum(self._key in (None, self._key_of(dialogue, answer.question)) for answer in answered)

    def answer_among(self, answers: list[Answer], dialogue: Dialogue) -> Answer | None:
        """Of the answers in another attempt at the step, the one that this question had there."""
        unnamed = [answer for answer in answers if self._question and not answer.question and answer.index is not None]
        alike = [
            answer
            for answer in answers
            if answer not in unnamed
            and (self._key is None or self._key_of(dialogue, answer.question) in (None, self._key))
        ]
        if self._number < len(alike):
            return alike[self._number]
        return next(filter(self._has_its_place, unnamed), None)

    def _has_its_place(self, answer: Answer) -> bool:
        """Whether an answer, to a question that is not on record, has this one's place in its task."""
        question = self._question
        if question is None or answer.write is None:
            return False
        asker = (question.checkpoint, question.write.task)
        number = sum((other.checkpoint, other.write.task) == asker for other in self._answered if other.write)
        here = (node_names(question.checkpoint.ns), question.write.path, number)
        return (node_names(answer.checkpoint.ns), answer.write.path, answer.index) == here


def _question_key(
    handle: ThreadHandle, history: History, dialogue: Dialogue, question: Question | None
) -> tuple[Json, ...] | None:
    """What a question is known by in every fork and retry: where it is asked, and what it asks."""
    if question is None:
        return None
    stored = handle.codec.decode_opaque(history.values.get(question.write.value), handle.where)
    tasks = dialogue.tasks_raising(question)
    paths = {write.path for write in dialogue.root.writes.values() if write.task in tasks}
    value = _without_ids(question_value(stored, question.id))
    return sorted(paths), node_names(question.checkpoint.ns), question.write.path, value


def is_asked_by_retry(handle: ThreadHandle, history: History, dialogue: Dialogue, question: Question) -> bool:
    """Whether an earlier subgraph of the question's task has failed, or has had an answer to the same question.

    LangGraph numbers a task's subgraphs on through a retry, but a resume goes on with the first.
    """
    earlier = _earlier_subgraphs(dialogue, question)
    if any(write.channel == ERROR for checkpoint in earlier for write in checkpoint.writes.values()):
        return True
    key = partial(_question_key, handle, history, dialogue)
    answered = [key(answer.question) for answer in dialogue.standing if answer.checkpoint in earlier]
    return bool(answered) and key(question) in answered


def _earlier_subgraphs(dialogue: Dialogue, question: Question) -> list[Checkpoint]:
    """For a question from a task's second or later subgraph: the checkpoints of that task's others."""
    ns = question.checkpoint.ns
    numbered = [(ns[: found.start()], ns[: found.end()]) for found in re.finditer(r"\|\d+(?=\||$)", ns)]
    return [
        other
        for task, subgraph in numbered
        for other in dialogue.checkpoints
        if other.ns.startswith(task) and not other.ns.startswith(subgraph)
    ]


def _without_ids(json: Json) -> Json:
    """A question without the ids of any messages in it, which a fork may make anew."""
    if type(json) is list:
        return [_without_ids(item) for item in json]
    if type(json) is dict:
        return {key: _without_ids(item) for key, item in json.items() if key != "id" or not tag_of(json)}
    return json
