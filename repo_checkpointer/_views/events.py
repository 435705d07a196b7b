"""The kinds of event in a thread's timeline, and how each is put in words."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, TypeAlias, TypedDict

from .._core.json import Json
from .._core.text import clip, clock, names
from .answers import AnswerView
from .calls import by_whom
from .history import StepPointer
from .state import ChangeView, summarize
from .words import answer_text, error_text, question_text

# Who made a checkpoint that no node made, by the `source` in its metadata.
_SOURCES = {"input": "(input)", "update": "(update_state)", "fork": "(copy)"}
HEADLINE_WIDTH = 60
MIDDLEWARE_HOOK = re.compile(r"(Middleware)?\.(before|after)_(agent|model)\b")
"""How the name of a middleware's node ends."""


class EventBase(TypedDict):
    """When an event happened, and on which checkpoint. What is not in the log yet has no time."""

    at: str | None
    step: int | None
    checkpoint: str
    short_id: str
    ns: str
    graph: str
    label: str
    """As `graph`, with the names of subagents."""
    on_latest_branch: bool


class CheckpointEvent(EventBase):
    """A checkpoint was saved. `nodes` says how often each node ran to make it."""

    kind: Literal["checkpoint"]
    parent: str | None
    source: Json
    nodes: dict[str, int]
    forked_from: StepPointer | None
    changes: list[ChangeView]


class InterruptEvent(EventBase):
    kind: Literal["interrupt"]
    node: str
    value: Json


class AnswerEvent(EventBase, AnswerView):
    """An answer was given, also if it was then rejected or replaced."""

    kind: Literal["answer"]


class ErrorEvent(EventBase):
    kind: Literal["error"]
    node: str
    message: Json


class MergeEvent(EventBase):
    kind: Literal["merge"]
    by: str
    kept: str


class CancelEvent(EventBase):
    kind: Literal["cancel"]
    by: str
    reason: str | None


class RecoveryEvent(EventBase):
    """A worker resumed a run that was last heard of at `since`."""

    kind: Literal["recovery"]
    by: str
    since: str


class EditEvent(EventBase):
    kind: Literal["edit"]
    by: str
    changes: list[ChangeView]


class PendingEditEvent(EventBase):
    """`state.json` has an edit that the next save will log."""

    kind: Literal["pending_edit"]
    changes: list[ChangeView]


class RefusedEditEvent(EventBase):
    """`state.json` has an edit that cannot apply."""

    kind: Literal["refused_edit"]
    message: str


ThreadEvent: TypeAlias = (
    CheckpointEvent
    | InterruptEvent
    | AnswerEvent
    | ErrorEvent
    | MergeEvent
    | CancelEvent
    | RecoveryEvent
    | EditEvent
    | PendingEditEvent
    | RefusedEditEvent
)


# Events in words.


class Headline(NamedTuple):
    """An event on one line: what sets it apart, if anything does, and what it did."""

    mark: str
    text: str


def actor(event: ThreadEvent) -> str:
    """Who or what an event is the work of."""
    if event["kind"] == "answer":
        return event["node"] or "(resume)"
    if event["kind"] == "checkpoint":
        # A run that is saved only at its end is one checkpoint, in which middleware would crowd out the rest.
        own = {node: times for node, times in event["nodes"].items() if not MIDDLEWARE_HOOK.search(node)}
        name = names(own or event["nodes"]) or _SOURCES.get(str(event["source"]), "(step)")
    elif event["kind"] == "interrupt" or event["kind"] == "error":
        name = event["node"]
    elif event["kind"] in ("merge", "cancel", "recovery"):
        name = f"({event['kind']})"
    else:
        name = "(hand edit)"
    return f"{event['label']}/{name}" if event["label"] else name


def is_idle(event: ThreadEvent) -> bool:
    """Whether it is a step in which only middleware ran, and changed nothing."""
    if event["kind"] != "checkpoint" or event["changes"] or event["forked_from"]:
        return False
    return bool(event["nodes"]) and all(map(MIDDLEWARE_HOOK.search, event["nodes"]))


def headline(event: ThreadEvent, width: int = HEADLINE_WIDTH) -> Headline:
    """`width` is for each changed value. A question or an error gets four times as much."""

    def quoted(text: str) -> str:
        return clip(" ".join(text.split()), 4 * width)

    if event["kind"] == "checkpoint":
        fork = event["forked_from"]
        return Headline(f"fork from step {fork['step']}" if fork else "", summarize(event["changes"], width))
    if event["kind"] == "edit":
        return Headline(f"by {event['by']}", summarize(event["changes"], width))
    if event["kind"] == "pending_edit":
        return Headline("not logged yet", summarize(event["changes"], width))
    if event["kind"] == "merge":
        return Headline(f"by {event['by']}", f"{event['kept']} became the latest")
    if event["kind"] == "cancel":
        return Headline(f"by {event['by']}", quoted(event["reason"] or "the run was ended for good"))
    if event["kind"] == "recovery":
        return Headline(f"by {event['by']}", f"resumed the run, which was silent since {clock(event['since'])} UTC")
    if event["kind"] == "interrupt":
        return Headline("asked", quoted(question_text(event["value"])))
    if event["kind"] == "answer":
        return Headline(f"answered{by_whom(event['approved_by'])}", quoted(answer_text(event["value"])))
    return Headline("failed" if event["kind"] == "error" else "refused", quoted(error_text(event["message"])))
