"""The registry: every kind of thing that a store holds. `verify`, `repair`, `merge` and `move` know no others.

To add a kind of log, write its schema and its `Log` subclass, and add one line here:

    LogKind("notes", NoteLog),  # notes/<name>.jsonl

The schema goes in `schemas/`, and must allow `sum`. `_store/log.py` has an example of the class. Put it in a package of
the kinds' row, and name a new package in the layers of `pyproject.toml`.

- Pass any name that is a user's text through `safe_name`. A kind with files of other shapes subclasses `Kind`.
- Fields are stored as given. For secrets and artifacts, encode a user's values with a `Codec` on
  `log.attachments.vault`, name those fields in `value_fields`, and allow `artifacts` and `secrets` in the schema.
- `erase` removes a thread's folders whole, so keep what belongs to a thread inside them.
- A merge keeps a line once if both sides added the very same. Give lines an id or a time where repeats count.
"""

from __future__ import annotations

from .._threads.model_calls import ModelCallLog
from .base import Kind
from .documents import DocumentKind
from .erasure_log import ERASURES, ErasureLog
from .facts import FactKind
from .keys import BusinessKeyKind
from .logs import LogKind
from .sessions import SessionKind
from .store_files import StoreFileKind
from .subfolders import SubfolderKind
from .threads import ThreadKind
from .usage_logs import UsageKind

KINDS: list[Kind] = [
    StoreFileKind(),
    DocumentKind(),
    ThreadKind(),
    UsageKind(),
    SubfolderKind({ModelCallLog.file: ModelCallLog}),
    SessionKind(),
    BusinessKeyKind(),
    FactKind(),
    LogKind(ERASURES, ErasureLog),
]
"""In the order in which they are checked."""


def kind_of(name: str) -> Kind | None:
    """The kind that a file outside `.local/` belongs to, if any does."""
    return next((kind for kind in KINDS if kind.owns(name)), None)
