"""The HTML report: one page, with no script, and nothing to fetch."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from .._core.json import Record
from .._core.text import PREDATES, block, clip, clock, count, names, prose, safe, signature, size
from . import changes
from .calls import SHORT_ID, outcome
from .threads import remark
from .timeline import actor, headline

_ROOM, _NARROWEST, _WIDEST, _LANE, _TOP, _LETTER = 1100, 78, 130, 64, 28, 6.6
_ALL_UP_TO = 14
_FIRST, _LAST, _MOST_MARKS = 2, 5, 20
_MARKS = {"error": "failed", "interrupt": "asked", "edit": "edited", "pending_edit": "edited", "merge": "merged"}


def render_report(view: Record) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters.update({function.__name__: function for function in _FILTERS})
    style = resources.files(__package__).joinpath("templates/style.css").read_text(encoding="utf-8")
    return environment.get_template("page.html").render(
        view,
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        statuses=Counter(row["status"] for row in view["threads"]),
        anchors={detail["thread_id"]: f"t{i}" for i, detail in enumerate(view["details"])},
        short_id=SHORT_ID,
        predates=PREDATES,
    )


def _printable(value: object) -> object:
    """Escaping stops markup, but not the characters that reorder text."""
    return safe(value.replace("\r\n", "\n"), lines=True) if type(value) is str else value


@dataclass(eq=False)
class Dot:
    event: Record
    index: int
    """The event's place in the list of steps."""
    before: Dot | None
    label: str = ""
    x: int = 0
    y: int = 0
    is_old: bool = True
    is_latest: bool = False

    @property
    def mark(self) -> str:
        return _MARKS.get(self.event["kind"], "")


class Edge(NamedTuple):
    """`skipped` checkpoints lie on it, and are not drawn."""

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


def draw(events: list[Record]) -> Picture:
    """Long stretches in which nothing stands out become one dashed line, so the picture stays small."""
    dots = _dots(events)
    shown = _worth_showing(dots)
    # For each dot: the nearest one that is drawn at or before it, and how many checkpoints lie between.
    anchors: dict[Dot | None, tuple[Dot | None, int]] = {None: (None, 0)}
    links: dict[Dot, tuple[Dot, int]] = {}
    for dot in dots:
        before, skipped = anchors[dot.before]
        anchors[dot] = (dot, 0) if dot in shown else (before, skipped + (not dot.mark))
        if dot in shown and before:
            dot.x, links[dot] = before.x + (2 if skipped else 1), (before, skipped)
    drawn = [dot for dot in dots if dot in shown]
    _assign_lanes(drawn, links)
    columns, lanes = (1 + max(numbers, default=0) for numbers in ((d.x for d in drawn), (d.y for d in drawn)))
    column = max(_NARROWEST, min(_ROOM // columns, _WIDEST))
    for dot in drawn:
        dot.x, dot.y = column // 2 + dot.x * column, _TOP + dot.y * _LANE
        dot.label = clip(actor(dot.event), int(column / _LETTER))
    edges = [_edge(before, dot, skipped, column) for dot, (before, skipped) in links.items()]
    return Picture(drawn, edges, columns * column, lanes * _LANE - 4)


def _dots(events: list[Record]) -> list[Dot]:
    dots: list[Dot] = []
    own: dict[str, Dot] = {}
    last: dict[str, Dot] = {}
    head = None
    for index, event in enumerate(events):
        name, kind = event["checkpoint"], event["kind"]
        if event["ns"]:
            continue
        if kind == "checkpoint":
            dot = own[name] = Dot(event, index, (own if event["forked_from"] else last).get(event["parent"]))
            head = name if event["on_latest_branch"] else head
        elif kind in _MARKS and name in last and last[name].event["kind"] != kind:
            dot = Dot(event, index, last[name])
        else:
            continue
        last[name] = dot
        dots.append(dot)
    if latest := last.get(head or ""):
        latest.is_latest = True
    while latest:
        latest.is_old, latest = False, latest.before
    return dots


def _worth_showing(dots: list[Dot]) -> set[Dot]:
    if len(dots) <= _ALL_UP_TO:
        return set(dots)
    children = Counter(dot.before for dot in dots)
    shown = {*dots[:_FIRST], *dots[-_LAST:], *[dot for dot in dots if dot.mark][-_MOST_MARKS:]}
    shown |= {dot for dot in dots if children[dot] != 1 or not dot.before or children[dot.before] > 1 or dot.is_latest}
    # A dashed line for one checkpoint would take as much room as its dot.
    return shown | {dot.before for dot in shown if dot.before and dot.before.before in shown}


def _assign_lanes(drawn: list[Dot], links: dict[Dot, tuple[Dot, int]]) -> None:
    """The latest branch runs along the top. Any other takes the first lane that is free, below where it starts."""
    branches: list[list[Dot]] = []
    tips: dict[Dot, list[Dot]] = {}
    for dot in drawn:
        if dot.is_old:
            branch = tips.pop(links[dot][0], []) if dot in links else []
            if not branch:
                branches.append(branch)
            branch.append(dot)
            tips[dot] = branch
    ends: dict[int, int] = {}
    for branch in sorted(branches, key=lambda branch: branch[0].x):
        lane = 1 + (links[branch[0]][0].y if branch[0] in links else 0)
        while ends.get(lane, -2) >= branch[0].x - 1:
            lane += 1
        ends[lane] = branch[-1].x
        for dot in branch:
            dot.y = lane


def _edge(before: Dot, after: Dot, skipped: int, column: int) -> Edge:
    # A fork leaves beside its dot's label, not through it.
    turn = f"h{column // 2 - 10}q10 0 10 10V{after.y - 10}q0 10 10 10" if after.y > before.y else ""
    return Edge(f"M{before.x} {before.y}{turn}H{after.x}", skipped, (before.x + after.x) // 2, after.y, after.is_old)


_FILTERS: tuple[Callable[..., object], ...] = (
    *(block, clip, clock, count, names, prose, signature, size),
    *(changes.describe, changes.sign, actor, headline, outcome, remark, draw),
)
