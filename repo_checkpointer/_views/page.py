"""The report's page: one HTML file that fetches nothing. Its only script is our own, which filters the lists."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from importlib import resources
from itertools import groupby

import jinja2
from markupsafe import Markup

from .._core.text import PREDATES, clip, clock, count, inline, names, safe, size
from .._ledger.call_store import SHORT_ID
from .calls import by_whom, outcome
from .events import ThreadEvent, actor, headline, is_idle
from .picture import draw
from .report import ReportView
from .sessions import run_in_words
from .state import other_values, sign
from .threads import ESTIMATE, remark, tally, usage_cells, usage_in_words
from .words import answer_text, call_text, error_text, outline, question_text


def render_report(view: ReportView) -> str:
    """The HTML page, from `templates/`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    filters: list[Callable[..., object]] = [clip, clock, count, inline, names, size, sign, actor, headline, by_whom]
    filters += [outcome, remark, tally, usage_cells, usage_in_words, other_values, draw, blocks, files_changed]
    filters += [outline, answer_text, call_text, error_text, question_text, run_in_words]
    environment.filters.update({function.__name__: function for function in filters})
    environment.tests["empty_step"] = _is_empty_step
    details = {thread["thread_id"]: thread for thread in view["details"]}
    sessions = {session["session_id"]: session for session in view["sessions"]}
    listed = (row["thread_id"] for row in view["threads"])
    in_full = [name for name in listed if name in details or name in sessions]
    return environment.get_template("page.html").render(
        view,
        style=_inlined("style.css"),
        script=_inlined("filter.js"),
        statuses=Counter(row["status"] for row in view["threads"]),
        details=details,
        sessions=sessions,
        anchors={name: f"t{i}" for i, name in enumerate(in_full)},
        short_id=SHORT_ID,
        predates=PREDATES,
        estimate=ESTIMATE,
    )


def blocks(events: list[ThreadEvent]) -> list[list[tuple[int, ThreadEvent]]]:
    """The rows of the list of steps, as events with their places: a subgraph's run, or an event and the empty steps."""
    found: list[list[tuple[int, ThreadEvent]]] = []
    for subgraph, run in groupby(enumerate(events), key=lambda pair: pair[1]["ns"].partition("|")[0]):
        for i, pair in enumerate(run):
            if i == 0 or not (subgraph or _is_empty_step(pair[1])):
                found.append([])
            found[-1].append(pair)
    return found


def files_changed(events: list[ThreadEvent]) -> list[str]:
    """The paths of the files that some steps changed, for the line that stands for those steps when they are folded."""
    changes = (change for event in events if event["kind"] == "checkpoint" for change in event["changes"])
    return list(dict.fromkeys(change["file"] for change in changes if "file" in change))


def _is_empty_step(event: ThreadEvent) -> bool:
    """Whether a step is folded away. What an input brings shows in the step after it."""
    if event["kind"] == "checkpoint" and event["source"] == "input":
        return not (event["changes"] or event["forked_from"])
    return is_idle(event)


def _inlined(name: str) -> dict[str, Markup]:
    """A file of ours as `text`, with the `hash` by which the page's policy allows it and nothing else."""
    text = resources.files(__package__).joinpath(f"templates/{name}").read_text(encoding="utf-8")
    return {"text": Markup(text), "hash": Markup(base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())}


def _printable(value: object) -> object:
    """Make a value safe to print. Escaping stops markup, but not the characters that reorder text."""
    return safe(value.replace("\r\n", "\n"), lines=True) if type(value) is str else value
