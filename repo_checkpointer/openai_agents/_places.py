"""`RunPlace`: where code stands in a durable run. A resume finds each reply, output and guarded call by its place.

Path       What is there
2          the second reply of the run's model, whichever agent has the conversation by then
2.1        the first call in that reply
2.1/3.2    a call in the third turn of the agent that is the tool of 2.1
2.1/x-1/3  a turn of a run that the tool 2.1 started itself. `x` is a hash of its agent and its input.
2.1/kept-4 that the inner agent's own session has been given four items. `giving-4` is written before it is given them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._core.json import Record

if TYPE_CHECKING:
    from agents import Agent, RunResult, RunResultStreaming

PLACE: ContextVar[RunPlace | None] = ContextVar("place_in_run", default=None)


@dataclass(eq=False)
class RunPlace:
    """A conversation with a model, or one call that a reply asks for."""

    run: Any
    """The `DurableRun`, which imports this module."""
    path: str
    outer: RunPlace | None = None
    inner_runs: Counter[str] = field(default_factory=Counter)
    """By hash: how many runs the code here has started."""

    # For a conversation.
    turns: int = 0
    calls: dict[str, RunPlace] = field(default_factory=dict)
    """Those of its latest reply, by the model's id."""
    session: Any = None
    """The `InnerHistory` of an inner run that has a session."""

    # For a call.
    call_id: str | None = None
    request: Record = field(default_factory=dict)
    """The item of the reply that asks for it."""
    was_entered: bool = False
    agent: Agent[Any] | None = None
    """The agent that is this call's tool, if one is. Its conversation goes on here after each approval."""
    result: RunResult | RunResultStreaming | None = None
    """That agent's latest."""

    def below(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    @property
    def next_turn(self) -> str:
        return self.below(str(self.turns + 1))

    def around(self) -> list[RunPlace]:
        """This place, and then each one that it is in."""
        return [self, *(self.outer.around() if self.outer else ())]


@contextmanager
def entered(place: RunPlace) -> Iterator[None]:
    """Have the running code stand at a place."""
    token = PLACE.set(place)
    try:
        yield
    finally:
        with suppress(ValueError):  # A coroutine that was dropped is closed in another context.
            PLACE.reset(token)


def current_place() -> RunPlace | None:
    """The place of the running code. A task that a tool left behind has none once the run is over."""
    place = PLACE.get()
    return None if place is None or place.run.is_over else place


def is_later(path: str, other: str) -> bool:
    """Whether one place is in a later turn than another, and so was chosen with that one's outcome in sight."""
    for mine, theirs in zip(path.split("/"), other.split("/"), strict=False):
        if mine != theirs:
            turn, other_turn = mine.partition(".")[0], theirs.partition(".")[0]
            return turn.isdigit() and other_turn.isdigit() and int(turn) > int(other_turn)
    return False
