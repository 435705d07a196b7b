"""What `replay` and `check` return."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._core.json import Json
from ..._core.text import count, inline, safe

_WIDTH = 200
_LEAD = 40
"""How much of two long values is shown before the first character in which they differ."""
_MOST_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One way in which today's code departs from a recorded thread.

    Attributes:
        turn: Counts the thread's inputs, from 1.
        step: The step of the root graph, as the `log` command numbers them.
        node: The node. One inside a subgraph or a subagent is named as in `tools|model`.
        path: What differs, such as `next` or `values.messages[3].content`. `ignore=` takes such paths.
        recorded: What the record has there, as plain JSON without secrets. `None` if it has nothing.
        happened: What today's code did, in the same form.
        note: An explanation, where the values do not speak for themselves.
    """

    turn: int
    step: int
    node: str
    path: str
    recorded: Json
    happened: Json
    note: str = ""

    def __str__(self) -> str:
        recorded, happened = _excerpts(self.recorded, self.happened)
        lines = [
            f"turn {self.turn}, step {self.step}, node {self.node}: {self.path}",
            f"  recorded: {recorded}",
            f"  happened: {happened}",
        ]
        return "\n".join(map(safe, [*lines, f"  {self.note}"] if self.note else lines))


@dataclass(frozen=True)
class ReplayResult:
    """The outcome of one replay. Its `str` is a report for a person.

    Attributes:
        thread_id: The thread.
        differences: Empty if today's code did what was recorded. Else those of the first step that has any, in order.
        steps: How many steps of the root graph were run to their end.
    """

    thread_id: str
    differences: list[Difference] = field(default_factory=list)
    steps: int = 0

    def __str__(self) -> str:
        name = safe(self.thread_id)
        if not self.differences:
            return f"{name}: no difference in {count(self.steps, 'step')}"
        lines = [f"{name}: {difference}" for difference in self.differences[:_MOST_SHOWN]]
        left_out = len(self.differences) - len(lines)
        return "\n".join([*lines, f"{name}: and {left_out} more"] if left_out else lines)


@dataclass(frozen=True, kw_only=True)
class CheckFinding:
    """An unfinished thread that today's code could not resume, or may not.

    Attributes:
        thread_id: The thread.
        kind: `"node"`, `"class"`, `"migration"`, `"schema"`, `"tool"` or `"unreadable"`.
        cause: What is wrong.
        fix: The way to mend it.
        is_certain: False if it only says what `check` did not find, and the graph may make that at run time.
    """

    thread_id: str
    kind: str
    cause: str
    fix: str
    is_certain: bool = True

    def __str__(self) -> str:
        fix = self.fix.replace("\n", "\n  ")
        return safe(f"{safe(self.thread_id)}: {safe(self.cause)}\n  {fix}", lines=True)


def _excerpts(recorded: Json, happened: Json) -> list[str]:
    """Two values on a line each. Long ones are cut so that their first difference shows."""
    texts = ["nothing" if value is None else inline(value) for value in (recorded, happened)]
    start = 0
    if max(map(len, texts)) > _WIDTH:
        pairs = enumerate(zip(*texts, strict=False))
        common = next((i for i, (one, other) in pairs if one != other), min(map(len, texts)))
        start = max(0, common - _LEAD)
    return [f"{'…' * bool(start)}{text[start : start + _WIDTH]}{'…' * (len(text) > start + _WIDTH)}" for text in texts]
