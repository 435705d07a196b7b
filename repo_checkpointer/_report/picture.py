"""Laying out the timeline: a dot for each checkpoint of the root graph, and a lane for each fork."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from .._json import Record
from .._views.text import clip
from .._views.timeline import actor

_COLUMN, _LANE, _LEFT, _TOP = 78, 66, 44, 30
_ALL_UP_TO = 13
_FIRST, _LAST = 2, 5
_MOST_MARKS = 60
_MARKS = {"error": "failed", "interrupt": "asked", "edit": "edited", "pending_edit": "edited", "merge": "merged"}


@dataclass
class Dot:
    event: Record
    index: int
    """The event's place in the list of steps."""
    marks: list[str] = field(default_factory=list)
    x: int = 0
    y: int = 0
    is_latest: bool = False

    @property
    def label(self) -> str:
        return clip(actor(self.event), 12)


class Edge(NamedTuple):
    """`skipped` checkpoints lie on it, and are not drawn."""

    path: str
    skipped: int
    x: int
    y: int
    on_latest_branch: bool


class Picture(NamedTuple):
    dots: list[Dot]
    edges: list[Edge]
    width: int
    height: int


def draw(events: list[Record]) -> Picture:
    """Long stretches in which nothing stands out become one dashed line, so the picture stays small."""
    dots: dict[str, Dot] = {}
    for index, event in enumerate(events):
        if event["kind"] == "checkpoint" and not event["ns"]:
            dots[event["checkpoint"]] = Dot(event, index)
        elif not event["ns"] and (dot := dots.get(event["checkpoint"])) and event["kind"] in _MARKS:
            dot.marks = [*dict.fromkeys([*dot.marks, _MARKS[event["kind"]]])]
    if on_latest := [dot for dot in dots.values() if dot.event["on_latest_branch"]]:
        on_latest[-1].is_latest = True
    shown = _worth_showing(dots)
    # By checkpoint: the nearest dot that is drawn at or before it, and how many lie between.
    anchors: dict[str, tuple[Dot | None, int]] = {}
    links: list[tuple[Dot, Dot, int]] = []
    for name, dot in dots.items():
        before, skipped = anchors.get(dot.event["parent"], (None, 0))
        anchors[name] = (dot, 0) if name in shown else (before, skipped + 1)
        if name in shown:
            dot.x = before.x + _COLUMN * (2 if skipped else 1) if before else _LEFT
            links += [(before, dot, skipped)] if before else []
    drawn = [dot for name, dot in dots.items() if name in shown]
    _assign_lanes(drawn, {after.index: before for before, after, _ in links})
    return Picture(
        drawn,
        [_edge(*link) for link in links],
        max((dot.x for dot in drawn), default=0) + _LEFT,
        max((dot.y for dot in drawn), default=0) + 42,
    )


def _worth_showing(dots: dict[str, Dot]) -> set[str]:
    names = list(dots)
    if len(names) <= _ALL_UP_TO:
        return set(names)
    children = Counter(dot.event["parent"] for dot in dots.values())
    shown = {*names[:_FIRST], *names[-_LAST:], *[name for name in names if dots[name].marks][-_MOST_MARKS:]}
    for name, dot in dots.items():
        parent = dot.event["parent"]
        if children[name] != 1 or parent not in dots or children[parent] > 1:
            shown.add(name)
    # A dashed line for one checkpoint would take as much room as its dot.
    parents = {dots[name].event["parent"] for name in shown}
    return shown | {name for name in parents if name in dots and dots[name].event["parent"] in shown}


def _assign_lanes(drawn: list[Dot], before: dict[int, Dot]) -> None:
    """The latest branch runs along the top. Any other takes the first lane that is free where it starts."""
    branches: list[list[Dot]] = [[]]
    tips: dict[int, list[Dot]] = {}
    for dot in drawn:
        parent = before.get(dot.index)
        if dot.event["on_latest_branch"]:
            branch = branches[0]
        elif not parent or (branch := tips.pop(parent.index, [])) in ([], branches[0]):
            branches.append(branch := [])
        branch.append(dot)
        tips[dot.index] = branch
    ends: list[float] = [float("inf")]
    for branch in [branches[0], *sorted(branches[1:], key=lambda branch: branch[0].x)]:
        lane = 0
        if branch is not branches[0]:
            lane = next((i for i, end in enumerate(ends) if end < branch[0].x - _COLUMN), len(ends))
            ends[lane : lane + 1] = [branch[-1].x]
        for dot in branch:
            dot.y = _TOP + _LANE * lane


def _edge(before: Dot, after: Dot, skipped: int) -> Edge:
    x, y, middle = before.x, before.y, (before.x + after.x) // 2
    # A fork leaves beside its dot's labels, not through them.
    turn = f"h{_COLUMN // 2 - 10}q10 0 10 10V{after.y - 10}q0 10 10 10" if after.y > y else f"V{after.y}"
    return Edge(f"M{x} {y}{turn}H{after.x}", skipped, middle, after.y, after.event["on_latest_branch"])
