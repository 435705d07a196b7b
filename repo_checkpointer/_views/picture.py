"""The report's picture of a thread's steps and branches."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from .._core.text import safe
from .._threads.channels import START
from .events import MIDDLEWARE_HOOK, ThreadEvent, actor, is_idle

# The picture's measures, in pixels.
_PICTURE_WIDTH = 1100
_NARROWEST_COLUMN = 78
_WIDEST_COLUMN = 140
_LANE_HEIGHT = 64
_TOP_MARGIN = 28
_BOTTOM_TRIM = 4
_LETTER_WIDTH = 6.7  # Labels have a font of fixed width.
_LABEL_GAP = 12

# A thread with more dots than the first number keeps only so many of its first, its last and its marked ones.
_ALL_DOTS_UP_TO = 14
_FIRST_DOTS = 2
_LAST_DOTS = 5
_MARKED_DOTS = 20

_MARKS = {"error": "failed", "interrupt": "asked", "edit": "edited", "pending_edit": "edited", "merge": "merged"}
_MARKS |= {"cancel": "cancelled", "recovery": "recovered"}


@dataclass(eq=False)
class Dot:
    """A root checkpoint in the picture, or an event on one that gets a mark."""

    event: ThreadEvent
    index: int
    """The event's place in the list of steps."""
    before: Dot | None
    idle_after: int = 0
    """How many steps follow it that get no dots: one that takes in its input, and those of idle middleware."""
    column: int = 0
    lane: int = 0
    x: int = 0
    y: int = 0
    label: str = ""
    is_old: bool = True
    """It is not on the latest branch."""
    is_latest: bool = False

    @property
    def mark(self) -> str:
        return _MARKS.get(self.event["kind"], "")


class Edge(NamedTuple):
    """The line between two dots, as an SVG path. `skipped` checkpoints lie on it, and are counted at `x` and `y`."""

    path: str
    skipped: int
    x: int
    y: int
    is_old: bool


class Picture(NamedTuple):
    dots: list[Dot]
    edges: list[Edge]
    width: int
    height: int


class _Link(NamedTuple):
    """The way back to the nearest dot that is drawn, and how many checkpoints it skips."""

    to: Dot
    skipped: int


def draw(events: list[ThreadEvent]) -> Picture:
    """Lay out a thread's branches. Long stretches in which nothing stands out become one dashed line."""
    dots = _dots(events)
    shown = _worth_showing(dots)
    drawn = [dot for dot in dots if dot in shown]
    links = _links(dots, shown)
    for dot, link in links.items():
        dot.column = link.to.column + (2 if link.skipped else 1)
    _assign_lanes(drawn, links)

    columns = 1 + max((dot.column for dot in drawn), default=0)
    lanes = 1 + max((dot.lane for dot in drawn), default=0)
    labels = {dot: safe(MIDDLEWARE_HOOK.sub("", actor(dot.event))) for dot in drawn}
    needed = int(max(map(cell_len, labels.values()), default=0) * _LETTER_WIDTH) + 1 + _LABEL_GAP
    column_width = min(max(_NARROWEST_COLUMN, _PICTURE_WIDTH // columns, needed), _WIDEST_COLUMN)
    room = int((column_width - _LABEL_GAP) / _LETTER_WIDTH)
    for dot in drawn:
        dot.x = column_width // 2 + dot.column * column_width
        dot.y = _TOP_MARGIN + dot.lane * _LANE_HEIGHT
        dot.label = labels[dot] if cell_len(labels[dot]) <= room else set_cell_size(labels[dot], room - 1) + "…"
    edges = [_edge(link, dot, column_width) for dot, link in links.items()]
    return Picture(drawn, edges, columns * column_width, lanes * _LANE_HEIGHT - _BOTTOM_TRIM)


def _dots(events: list[ThreadEvent]) -> list[Dot]:
    """A dot for each root checkpoint and each mark on it. Marks of one kind in a row share a dot."""
    dots = []
    # By checkpoint: its own dot, where a fork leaves it, and the last of its marks, where its run goes on.
    own: dict[str | None, Dot] = {}
    last: dict[str | None, Dot] = {}
    head = None
    for index, event in enumerate(events):
        if event["ns"]:
            continue
        checkpoint_id = event["checkpoint"]
        previous = last.get(checkpoint_id)
        if event["kind"] == "checkpoint":
            if event["on_latest_branch"]:
                head = checkpoint_id
            before = (own if event["forked_from"] else last).get(event["parent"])
            takes_input = list(event["nodes"]) == [START] and not event["forked_from"]
            if before and (is_idle(event) or (takes_input and not before.mark and actor(before.event) == "(input)")):
                own[checkpoint_id] = last[checkpoint_id] = before
                before.idle_after += 1
                if takes_input:
                    before.index = index  # That row has what the input brought.
                continue
            dot = own[checkpoint_id] = Dot(event, index, before)
        elif event["kind"] in _MARKS and previous and previous.event["kind"] != event["kind"]:
            dot = Dot(event, index, previous)
        else:
            continue
        last[checkpoint_id] = dot
        dots.append(dot)
    on_branch = last.get(head)
    if on_branch:
        on_branch.is_latest = True
    while on_branch:
        on_branch.is_old = False
        on_branch = on_branch.before
    return dots


def _worth_showing(dots: list[Dot]) -> set[Dot]:
    """The first and last dots, the marks, and wherever a branch starts, forks or ends."""
    if len(dots) <= _ALL_DOTS_UP_TO:
        return set(dots)
    marked = [dot for dot in dots if dot.mark]
    shown = {*dots[:_FIRST_DOTS], *dots[-_LAST_DOTS:], *marked[-_MARKED_DOTS:]}
    children = Counter(dot.before for dot in dots)
    for dot in dots:
        starts_branch = not dot.before or children[dot.before] > 1
        if starts_branch or children[dot] != 1 or dot.is_latest:
            shown.add(dot)
    # A dashed line for one checkpoint would take as much room as its dot.
    return shown | {dot.before for dot in shown if dot.before and dot.before.before in shown}


def _links(dots: list[Dot], shown: set[Dot]) -> dict[Dot, _Link]:
    """The link of each shown dot that has one before it, oldest first."""
    links: dict[Dot, _Link] = {}
    for dot in dots:
        if dot.before in shown:
            links[dot] = _Link(dot.before, 0)
        elif dot.before in links:
            link = links[dot.before]
            steps = (0 if dot.before.mark else 1) + dot.before.idle_after
            links[dot] = _Link(link.to, (link.skipped or link.to.idle_after) + steps) if steps else link
    return {dot: link for dot, link in links.items() if dot in shown}


def _assign_lanes(drawn: list[Dot], links: dict[Dot, _Link]) -> None:
    """The latest branch runs along the top. Any other takes the first lane that is free, below where it starts."""
    last_columns: dict[int, int] = {}
    for branch in sorted(_old_branches(drawn, links), key=lambda branch: branch[0].column):
        first = branch[0]
        lane = 1 + (links[first].to.lane if first in links else 0)
        while lane in last_columns and last_columns[lane] >= first.column - 1:
            lane += 1
        last_columns[lane] = branch[-1].column
        for dot in branch:
            dot.lane = lane


def _old_branches(drawn: list[Dot], links: dict[Dot, _Link]) -> list[list[Dot]]:
    """The dots off the latest branch, in chains. Where a chain forks, its first child continues it."""
    branches = []
    by_tip: dict[Dot, list[Dot]] = {}
    for dot in drawn:
        if dot.is_old:
            branch = by_tip.pop(links[dot].to, []) if dot in links else []
            if not branch:
                branches.append(branch)
            branch.append(dot)
            by_tip[dot] = branch
    return branches


def _edge(link: _Link, end: Dot, column_width: int) -> Edge:
    start = link.to
    # A fork leaves beside its dot's label, not through it.
    turn = f"h{column_width // 2 - 10}q10 0 10 10V{end.y - 10}q0 10 10 10" if end.y > start.y else ""
    return Edge(f"M{start.x} {start.y}{turn}H{end.x}", link.skipped, (start.x + end.x) // 2, end.y, end.is_old)
