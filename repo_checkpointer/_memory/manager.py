"""One validated JSON document that programs and people share."""

from __future__ import annotations

import asyncio
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

from .._backends import Storage
from .._core.errors import ConflictError, SchemaError, UsageError
from .._core.json import Json, pretty
from .._core.migrations import Migrations, check_migrations, refuse_newer
from .._core.secrets import Scanner
from .._store.store import Store
from .catalog import schema_copy
from .checks import BUILT_IN, DocumentSchema, Rules, SchemaSource, converted
from .document import UNTOUCHED, Document, DocumentView, own_version
from .events import Event, copy_of
from .location import DocumentLocation
from .values import NOTHING, clean, clean_text, digest_of


class StateManager:
    """A JSON document under a schema, with an event log beside it. Safe for threads and for processes.

    Args:
        path: The file, or with `store` the document's name there.
        schema: A JSON Schema, as a dict or a path, or `"agent_state"` or `"task_board"`.
        store: A store to keep the document in: a folder, `sqlite:///FILE` or `postgresql://...`.
        actor: Whom the event log names for a write that names nobody.
        migrations: Steps that upgrade an older document as it is read.
        transitions: For a `status`, those that may follow it. One that is not listed may become any.
        protected: Names of fields that this manager may not write, at any depth.
        edit_grace: For how many seconds after a person's edit writes are refused.
        secret_patterns: Regular expressions for secrets, beside the well-known token shapes.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        schema: SchemaSource,
        *,
        store: str | os.PathLike[str] | Storage | None = None,
        actor: str = "agent",
        migrations: Migrations | None = None,
        transitions: Mapping[str, Iterable[str]] | None = None,
        protected: Iterable[str] = (),
        edit_grace: float = 5.0,
        secret_patterns: Iterable[str | re.Pattern[str]] = (),
    ) -> None:
        if not isinstance(edit_grace, int | float) or not 0 <= edit_grace < math.inf:
            raise UsageError(f"edit_grace is a number of seconds, 0 or more, and not {edit_grace!r}.")
        name = os.fspath(path)
        place = (
            DocumentLocation.of_file(name)
            if store is None
            else DocumentLocation.in_store(Store(store), name.replace(os.sep, "/"))
        )
        self._document = Document(place, Scanner(secret_patterns))
        self._where, self._actor, self._edit_grace = place.where, actor, edit_grace
        self._migrations = check_migrations(migrations)
        self._shape = DocumentSchema(schema, self._migrations.version)
        self._built_in = str(schema) if schema in BUILT_IN and store is None else None
        self._version = max(self._migrations.version, self._shape.version or 1)
        self._rules = Rules(transitions, protected)
        self._seen = _Seen()

    def __repr__(self) -> str:
        return f"StateManager({self._where!r})"

    def load(self, *, version: int | None = None) -> Any:
        """The document, validated, or a past `version` of it. An older schema version is upgraded. Writes nothing."""
        view = self._document.read()
        if version is not None:
            return self._upgraded(*self._document.past(view, version))
        if view.state is None:
            raise self._document.missing(view)
        return self._seen.note(view.digest, self._current(view))

    def history(self) -> list[Event]:
        """Every version, oldest first. The last is the file as it is now."""
        return [Event.of(record) for record in self._document.history(self._document.read())]

    def commit(self, state: Any, *, actor: str | None = None, reason: str = "") -> None:
        """Replace the document. If it has changed since the caller last saw it, that is a `ConflictError`."""
        signature, new = self._signature(actor, reason), self._valid(state)
        with self._document.locked():
            view, old = self._begin()
            if view.state is not None and (seen := self._seen.digest(state)) != view.digest:
                last = view.records[-1]
                since = "since it was loaded" if seen else "and it has not been loaded"
                raise ConflictError(
                    f"{self._where} was written by {last['actor']} (version {last['version']}) {since}. {UNTOUCHED}\n"
                    "Call load() and make the change again, or use update(), which does both under a lock."
                )
            self._seen.note(self._write(view, old, new, signature), state)

    def update(
        self, change: Mapping[str, Any] | Callable[[Any], Any], *, actor: str | None = None, reason: str = ""
    ) -> Any:
        """Set some fields, or apply a function from state to state, under the lock. Returns the new state."""
        if not (isinstance(change, Mapping) or callable(change)):
            raise UsageError("update() takes a mapping of fields, or a function. To replace it all, use commit().")
        signature = self._signature(actor, reason)
        with self._document.locked():
            view, old = self._begin()
            if old is None and view.logged != NOTHING:
                raise self._document.missing(view)
            old = self._shape.blank(self._version) if old is None else old
            new = self._valid(self._changed(copy_of(old), change))
            return self._seen.note(self._write(view, old, new, signature), new)

    def close(self) -> None:
        """Free a database's idle connections. The manager stays usable."""
        self._document.place.storage.close()

    def _changed(self, state: Json, change: Mapping[str, Any] | Callable[[Any], Any]) -> object:
        if not isinstance(change, Mapping):
            if (new := change(state)) is None:
                raise UsageError(f"{self._where}: the function given to update() must return the state. {UNTOUCHED}")
            return new
        if type(state) is not dict:
            raise UsageError(f"{self._where} is an array, so it has no fields to set. Give update() a function.")
        return {**state, **change}

    def _signature(self, actor: str | None, reason: str) -> tuple[str, str]:
        context = (self._document.scanner, self._where, UNTOUCHED)
        return clean_text("actor", actor or self._actor, *context), clean_text("reason", reason, *context)

    def _valid(self, state: object) -> Json:
        new = clean(state, self._document.scanner, self._where, UNTOUCHED)
        self._shape.check(new, self._where, UNTOUCHED)
        if (version := own_version(new)) not in (None, self._version):
            raise SchemaError(
                f"{self._where}: schema_version is {version}, but this program works with {self._version}. "
                f"Only a migration changes it.\n{UNTOUCHED}",
                ("schema_version",),
            )
        return new

    def _upgraded(self, state: Json, stored: int) -> Json:
        refuse_newer(stored, self._version, self._where)
        return converted(state, self._migrations, stored, self._version, self._where)

    def _current(self, view: DocumentView) -> Json:
        state, way_out = self._upgraded(view.state, stored := view.schema_version), self._document.way_out
        if stored != self._version:
            way_out = f"That is after the steps from version {stored} to {self._version}. Mend them, or the schema."
        elif not (view.is_edited and view.records):
            way_out = "Mend the file. If it is the schema that has changed, add a migration."
        if self._built_in and self._shape.faults(state):
            copy = schema_copy(self._where, self._built_in)
            if copy and not DocumentSchema(copy).faults(state):
                way_out = f"It fits {copy}, but this program has the built-in schema. Give StateManager that path."
        self._shape.check(state, self._where, way_out)
        return state

    def _begin(self) -> tuple[DocumentView, Json]:
        """Under the lock: log what has happened to the file. Returns it, and its state if it exists."""
        view = self._document.read()
        state = None if view.state is None else self._current(view)
        view = self._document.settle(view, by_hand=self._seen.latest not in (None, view.digest))
        if view.records and view.records[-1]["kind"] == "edit":
            age = time.time() - datetime.fromisoformat(view.records[-1]["at"]).timestamp()
            # Another machine's clock may be ahead, but a date far in the future must not block writes until then.
            if abs(age) < self._edit_grace:
                raise ConflictError(
                    f"{self._where} was edited by a person {max(age, 0):.1f} seconds ago, who may not have finished. "
                    f"{UNTOUCHED}\nWait {math.ceil(self._edit_grace - age)} seconds, read it again, then retry."
                )
        return view, state

    def _write(self, view: DocumentView, old: Json, new: Json, signature: tuple[str, str]) -> str:
        """Returns the digest of what the file holds afterwards."""
        for fault in self._rules.faults(old, new):
            raise SchemaError(f"{self._where}: {fault.describe()}.\n{UNTOUCHED}", fault.path)
        if (digest := digest_of(new)) != view.digest or view.schema_version != self._version:
            place = self._document.place
            if place.store:
                name, schema = place.kept_schema(self._version), pretty(self._shape.document)
                if place.storage.read(name) != schema:
                    place.storage.write(name, schema)
            self._document.write(view, new, self._version, "change", *signature)
        return digest


class _Seen:
    """The version that each thread or task last saw, so that those which share a manager cannot undo each other."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._callers: WeakKeyDictionary[object, tuple[str, object]] = WeakKeyDictionary()
        self.latest: str | None = None

    def note(self, digest: str, state: Json) -> Json:
        with self._mutex:
            self._callers[_caller()], self.latest = (digest, state), digest
        return state

    def digest(self, state: object) -> str | None:
        """The version that `state` was made from. A pool may load on one thread and commit on another."""
        with self._mutex:
            mine = self._callers.get(_caller(), (self.latest, None))
            return next((digest for digest, given in (mine, *self._callers.values()) if given is state), mine[0])


def _caller() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()
