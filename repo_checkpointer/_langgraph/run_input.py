"""`RunInput`: what a run was given, read from LangGraph's private loop object before the run has used it.

Without one of those private names, a run starts as it does behind a wrapper that hides its input.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from langgraph.channels import LastValue
from langgraph.types import Command

from .._threads.channels import RESUME
from .._threads.stops import Breakpoints

_STRICT_RESUME_KEY = "__pregel_strict_resume"
_HEX_DIGITS = frozenset("0123456789abcdef")
_QUESTION_ID_LENGTH = 32


class RunInput:
    """The input of a root graph's run.

    Attributes:
        plain: Its plain answer, or `None`.
        by_id: Its answers by the id of their question.
    """

    def __init__(self, graph_loop: Any) -> None:
        self._loop = graph_loop
        resume = graph_loop.input.resume if isinstance(graph_loop.input, Command) else None
        is_by_id = isinstance(resume, dict) and all(map(_is_question_id, resume))
        self.plain: Any = None if is_by_id else resume
        self.by_id: dict[str, Any] = dict(resume or {}) if is_by_id else {}

    @classmethod
    def of(cls, graph_loop: Any) -> RunInput | None:
        """`None` if the input cannot be seen."""
        return cls(graph_loop) if hasattr(graph_loop, "input") and hasattr(graph_loop, "config") else None

    @property
    def has_answer(self) -> bool:
        return self.plain is not None or bool(self.by_id)

    @property
    def is_new(self) -> bool:
        """Whether it begins a turn, and does not go on with one."""
        return self._loop.input is not None and not isinstance(self._loop.input, Command)

    @property
    def begins_unsaved_turn(self) -> bool:
        """Any other run with new input begins its turn when it saves that input."""
        return self.is_new and getattr(self._loop, "durability", None) == "exit"

    def may_be_at_breakpoint(self, last_nodes: Iterable[str] | None, next_nodes: Collection[str]) -> bool:
        """Whether the run stops between these nodes. `last_nodes` is `None` if nothing tells which ran last."""
        stops = Breakpoints(*(getattr(self._loop, name, "*") or () for name in ("interrupt_before", "interrupt_after")))
        return "*" in stops or stops.met(next_nodes, last_nodes) is not None

    def updates(self) -> list[tuple[str, Any]]:
        """What a `Command` writes with its `update` and its `goto`, by channel."""
        with suppress(ImportError):
            from langgraph.pregel._io import map_command

            return [(channel, value) for _, channel, value in map_command(self._loop.input) if channel != RESUME]
        return []

    def takes_one_value(self, channel: str) -> bool:
        """Whether LangGraph fails if a channel is written twice in a step."""
        return isinstance(getattr(self._loop, "specs", {}).get(channel), LastValue)

    def drop_updates(self) -> None:
        self._loop.input = dataclasses.replace(self._loop.input, update=None, goto=())

    def keep_only(self, by_id: dict[str, Any]) -> None:
        """Make these the run's only answers. With none, it goes on as with `None`, but not as time travel."""
        self.plain, self.by_id = None, by_id
        self._loop.input = dataclasses.replace(self._loop.input, resume=by_id)
        if not by_id:
            self._loop.config["configurable"].pop(_STRICT_RESUME_KEY, None)


def is_equal(one: Any, other: Any) -> bool:
    with suppress(ValueError):  # An array has no truth value.
        return bool(one == other)
    return repr(one) == repr(other)


def _is_question_id(key: object) -> bool:
    return isinstance(key, str) and len(key) == _QUESTION_ID_LENGTH and _HEX_DIGITS.issuperset(key)
