"""The HTML report: one page, with no script, and nothing to fetch."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from importlib import resources

import jinja2
from markupsafe import Markup

from .._json import Record
from .._views import changes, text
from .._views.calls import SHORT_ID, outcome
from .._views.threads import remark
from .._views.timeline import actor, headline
from .picture import draw

_FILTERS: tuple[Callable[..., object], ...] = (
    *(text.block, text.clip, text.clock, text.count, text.names, text.prose, text.signature, text.size),
    *(changes.describe, changes.sign, actor, headline, outcome, remark, draw),
)


def render_report(view: Record) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters.update({function.__name__: function for function in _FILTERS})
    style = resources.files(__name__).joinpath("style.css").read_text(encoding="utf-8")
    return environment.get_template("page.html").render(
        view,
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        statuses=Counter(row["status"] for row in view["threads"]),
        anchors={detail["thread_id"]: f"t{i}" for i, detail in enumerate(view["details"])},
        short_id=SHORT_ID,
        predates=text.PREDATES,
    )


def _printable(value: object) -> object:
    """Escaping stops markup, but not the characters that reorder text."""
    return text.safe(value.replace("\r\n", "\n"), lines=True) if type(value) is str else value
