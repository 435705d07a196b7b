"""The report: its data, its picture of a thread's branches, and the page, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple, TypeAlias, TypedDict

from .._core.errors import RepoCheckpointerError
from .._core.json import Record, now
from .._core.text import PREDATES, block, clip, clock, count, names, prose, safe, signature, size
from .._ledger.call_store import SHORT_ID, CallStore
from .._operations.listing import DAMAGED, Listing, ThreadFilter, damaged
from .._threads.thread import Thread, open_thread
from .calls import CallView, call_view, outcome
from .checkpoint import ThreadView, thread_view
from .events import ThreadEvent, actor, headline
from .state import describe, sign
from .threads import ESTIMATE, remark, usage_cells, usage_in_words
from .timeline import Timeline

Progress: TypeAlias = Callable[[list[Any], str], Iterable[Any]]
"""Goes through a list, and may show how far it is under a label."""

_CHANGE_WIDTH = 160

# The picture's measures, in pixels.
_PICTURE_WIDTH = 1100
_NARROWEST_COLUMN = 78
_WIDEST_COLUMN = 130
_LANE_HEIGHT = 64
_TOP_MARGIN = 28
_BOTTOM_TRIM = 4
_LETTER_WIDTH = 6.6

# A thread with more dots than the first number keeps only so many of its first, its last and its marked ones.
_ALL_DOTS_UP_TO = 14
_FIRST_DOTS = 2
_LAST_DOTS = 5
_MARKED_DOTS = 20

_MARKS = {"error": "failed", "interrupt": "asked", "edit": "edited", "pending_edit": "edited", "merge": "merged"}
_MARKS |= {"cancel": "cancelled", "recovery": "recovered"}


# The data.


class ThreadDetails(ThreadView):
    """A thread that the report shows in full."""

    events: list[ThreadEvent]
    calls: list[CallView]


class ReportView(TypedDict):
    """All that a page is made from. `other_calls` belong to none of its threads."""

    made_at: str
    threads: list[Record]
    details: list[ThreadDetails]
    other_calls: list[CallView]


def report_view(
    call_store: CallStore, thread_id: str | None, limit: int, progress: Progress, *, for_page: bool
) -> ReportView:
    """A row for one thread or for each, and details for the newest `limit`.

    `for_page` keeps only as much of each change as the page shows.
    """
    listing = Listing(call_store)
    if thread_id is None:
        found = listing.find(ThreadFilter(), lambda folder_names: progress(folder_names, "Reading threads"))
    else:
        try:
            found = [listing.one(thread_id).info]
        except RepoCheckpointerError as error:
            found = [damaged(thread_id, error)]
    rows = [info.as_json() for info in found]
    readable = [row for row in rows if row["status"] != DAMAGED]
    details = []
    for row in progress(readable[:limit], "Reading histories"):
        thread = open_thread(call_store.store, row["thread_id"])
        try:
            details.append(_details(call_store, thread, _CHANGE_WIDTH if for_page else None))
        except RepoCheckpointerError as error:
            row.update(damaged(thread.id, error).as_json())
    other_calls = _calls_without_thread(call_store, rows) if thread_id is None else []
    return {"made_at": now(), "threads": rows, "details": details, "other_calls": other_calls}


def _details(call_store: CallStore, thread: Thread, width: int | None) -> ThreadDetails:
    view = thread_view(call_store, thread)
    calls = [call_view(entry) for entry in call_store.entries(thread.id)]
    return {**view, "events": Timeline(thread, width=width).news(), "calls": calls}


def _calls_without_thread(call_store: CallStore, rows: list[Record]) -> list[CallView]:
    """The calls that only a business key holds: a key outlives its thread, and can be used outside any."""
    # Damage would stop this search.
    if not call_store.key_ids() or any(row["fault"] for row in rows):
        return []
    known = {row["thread_id"] for row in rows}
    return [call_view(entry) for entry in call_store.entries() if entry.record.get("thread_id") not in known]


# The page.


def render_report(view: ReportView) -> str:
    """The HTML page, from `templates/`."""
    # These are slow to import, and `--help` loads this module.
    import jinja2
    from markupsafe import Markup

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    filters: list[Callable[..., object]] = [block, clip, clock, count, names, prose, signature, size]
    filters += [describe, sign, actor, headline, outcome, remark, usage_cells, usage_in_words, draw]
    environment.filters.update({function.__name__: function for function in filters})
    style = resources.files(__package__).joinpath("templates/style.css").read_text(encoding="utf-8")
    return environment.get_template("page.html").render(
        view,
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        statuses=Counter(row["status"] for row in view["threads"]),
        anchors={detail["thread_id"]: f"t{i}" for i, detail in enumerate(view["details"])},
        short_id=SHORT_ID,
        predates=PREDATES,
        estimate=ESTIMATE,
    )


def _printable(value: object) -> object:
    """Make a value safe to print. Escaping stops markup, but not the characters that reorder text."""
    return safe(value.replace("\r\n", "\n"), lines=True) if type(value) is str else value


# The picture.


@dataclass(eq=False)
class Dot:
    """A root checkpoint in the picture, or an event on one that gets a mark."""

    event: ThreadEvent
    index: int
    """The event's place in the list of steps."""
    before: Dot | None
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
    column_width = max(_NARROWEST_COLUMN, min(_PICTURE_WIDTH // columns, _WIDEST_COLUMN))
    for dot in drawn:
        dot.x = column_width // 2 + dot.column * column_width
        dot.y = _TOP_MARGIN + dot.lane * _LANE_HEIGHT
        dot.label = clip(actor(dot.event), int(column_width / _LETTER_WIDTH))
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
            starts = own if event["forked_from"] else last
            dot = own[checkpoint_id] = Dot(event, index, starts.get(event["parent"]))
            if event["on_latest_branch"]:
                head = checkpoint_id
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
            links[dot] = link if dot.before.mark else _Link(link.to, link.skipped + 1)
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
