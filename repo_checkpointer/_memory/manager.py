"""`StateManager`: one validated JSON document that programs and people share."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from .._backends import Storage
from .._core.errors import ConflictError, SchemaError, UsageError
from .._core.json import Json, copy_of, pretty
from .._core.migrations import Migrations, check_migrations, refuse_newer
from .._core.process import interruptible
from .._core.secrets import Scanner
from .._store.store import Store
from .catalog import schema_copy
from .checks import BUILT_IN, DocumentSchema, Rules, SchemaSource, converted
from .document import UNTOUCHED, Document, DocumentView, own_version
from .events import Event
from .location import DocumentLocation
from .seen import SeenVersions
from .values import NO_DOCUMENT, clean, clean_text, digest_of

_MEND_AND_RETRY = f"{UNTOUCHED} Mend that, then retry."


class StateManager:
    """Looks after one JSON document: checks it against a schema, and logs every change in a file beside it.

    It is safe for threads and for processes, and people may edit the file by hand. Making one writes nothing.

    ```python
    state = StateManager("agent_state.json", "agent_state", actor="builder")
    state.update({"next_action": "Write the tests"}, reason="Picked up T-001")
    assert state.load()["next_action"] == "Write the tests"
    ```

    Args:
        path: The file, or with `store` the document's name there.
        schema: A JSON Schema, as a dict or a path, or `"agent_state"` or `"task_board"`. For a bare array,
            `"x-unique-key": "id"` in it makes a field unique among the items.
        store: A store to keep the document in: a folder, `sqlite:///FILE` or `postgresql://...`.
        actor: Whom the event log names for a write that names nobody.
        migrations: Steps that upgrade an older document as it is read.
        transitions: For a `status`, those that may follow it. One that is not listed may become any.
        protected: Names of fields that this manager may not write, at any depth. An object may still be added or
            removed while its protected field is absent, `null`, `false` or empty. Items of lists are matched by `id`.
        edit_grace: For how many seconds after a person's edit writes are refused.
        secret_patterns: Regular expressions for secrets, beside the well-known token shapes.

    Raises:
        UsageError: An argument cannot work, such as a schema that is invalid or cannot be read.
        SchemaError: The schema's file is not JSON.

    A method that reads or writes can also raise `CorruptionError` for a damaged log, `ConflictError` for git's
    conflict markers, `VersionError` for a version that this program cannot read, and `StorageError`.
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
            cause = f"edit_grace is a number of seconds, 0 or more, and not {edit_grace!r}."
            raise UsageError(cause, where="edit_grace", fix="Pass such a number, or leave it out.")
        name = os.fspath(path)
        if store is None:
            location = DocumentLocation.of_file(name)
        else:
            location = DocumentLocation.in_store(Store(store), name.replace(os.sep, "/"))
        self._document = Document(location, Scanner(secret_patterns))
        self._where = location.where
        self._actor = actor
        self._edit_grace = edit_grace
        self._migrations = check_migrations(migrations)
        self._schema = DocumentSchema(schema, self._migrations.version)
        self._built_in_name = str(schema) if schema in BUILT_IN else None
        self._schema_version = max(self._migrations.version, self._schema.version or 1)
        self._rules = Rules(transitions, protected)
        self._seen = SeenVersions()

    def __repr__(self) -> str:
        return f"StateManager({self._where!r})"

    @interruptible
    def load(self, *, version: int | None = None) -> Any:
        """Read the document, upgraded to this program's schema version. This takes no lock, and writes nothing.

        ```python
        current = state.load()
        first = state.load(version=1)
        ```

        Args:
            version: A past version, as `history` numbers them. It is upgraded, but not checked against the schema.

        Returns:
            A dict or a list, which is the caller's own to change.

        Raises:
            MissingError: The file does not exist, or did not at that version.
            SchemaError: The file is not JSON, breaks the schema or holds a secret.
            UsageError: There is no such version.
        """
        view = self._document.read()
        if version is not None:
            past, stored = self._document.past(view, version)
            return self._upgraded(past, stored)
        if view.state is None:
            if self._seen.latest and self._is_erased(view):
                self._seen.note(NO_DOCUMENT, None)  # The caller now knows that it was erased, and may make it anew.
            raise self._document.missing(view)
        state = self._checked_file(view)
        self._seen.note(view.digest, state)
        return state

    @interruptible
    def history(self) -> list[Event]:
        """List every version, oldest first. The last is the file as it is now, even if that edit is not logged yet.

        ```python
        for event in state.history():
            print(event.version, event.at, event.actor, event.reason)
        ```

        Raises:
            SchemaError: The file is not JSON, or holds a secret.
        """
        return [Event.of(record) for record in self._document.history(self._document.read())]

    @interruptible
    def commit(self, state: Any, *, actor: str | None = None, reason: str = "") -> None:
        """Replace the document, provided that nobody has changed it since the caller last saw it.

        The caller sees a version through `load`, `update` or `commit`. Threads and asyncio tasks that share a manager
        are separate callers, and one that has seen no version counts as having seen the manager's newest.

        ```python
        tasks = board.load()
        tasks[0]["status"] = "done"
        board.commit(tasks, reason="The tests pass")
        ```

        Args:
            state: The whole new document: a dict or a list of plain JSON values.
            actor: Whom the event log names. By default, the manager's actor.
            reason: Why, for the event log.

        Raises:
            ConflictError: The caller has not seen the current version, or a person has just edited the file.
            SchemaError: The state breaks the schema or a rule, holds a secret, is not plain JSON or is past a limit.
                Or the file holds an invalid edit, which is never overwritten.
        """
        attribution = self._attribution(actor, reason)
        new = self._checked_input(state)
        with self._document.locked():
            view, old = self._begin_write()
            self._refuse_unseen(view, state)
            digest = self._write(view, old, new, attribution)
            self._seen.note(digest, state)

    @interruptible
    def update(
        self, change: Mapping[str, Any] | Callable[[Any], Any], *, actor: str | None = None, reason: str = ""
    ) -> Any:
        """Read, change and write the document under one lock, so that racing writers lose nothing.

        The first update starts from the schema's `"default"`, or else from an empty object or array.

        ```python
        state.update({"active_task_id": "T-001"}, reason="Picked up T-001")
        state.update(lambda now: now | {"touched_files": [*now["touched_files"], "app.py"]})
        ```

        Args:
            change: Top-level fields to set, or a function that takes a copy of the state and returns the new one.
            actor: Whom the event log names. By default, the manager's actor.
            reason: Why, for the event log.

        Returns:
            The new state, which is the caller's own to change.

        Raises:
            ConflictError: A person has just edited the file.
            MissingError: The file was deleted, but its event log is still there.
            SchemaError: As for `commit`.
            UsageError: The function returns `None` or writes this document itself, or fields are set on an array.
        """
        if not (isinstance(change, Mapping) or callable(change)):
            cause = "update() takes a mapping of fields, or a function."
            raise UsageError(cause, where="update()", fix="To replace it all, use commit().")
        attribution = self._attribution(actor, reason)
        with self._document.locked():
            view, old = self._begin_write()
            if old is None:
                if view.logged_digest != NO_DOCUMENT:
                    raise self._document.missing(view)
                old = self._schema.blank(self._schema_version)
            new = self._checked_input(self._apply(change, copy_of(old)))
            digest = self._write(view, old, new, attribution)
            self._seen.note(digest, new)
            return new

    @interruptible
    def erase(self) -> list[str]:
        """Delete the document for good, with its event log and the copies that repairs kept. They may be damaged.

        git's history, other clones and backups are out of reach. After a kill, call it again.

        ```python
        StateManager("users/ann.json", {"type": "object"}, store=".checkpoints").erase()
        ```

        Returns:
            Where each file was that went.
        """
        from .erasing import erase_document

        erased = erase_document(self._document)
        self._seen.note(NO_DOCUMENT, None)
        return erased

    def close(self) -> None:
        """Free a database's idle connections. The manager stays usable.

        ```python
        with contextlib.closing(StateManager("notes.json", {}, store="sqlite:///store.db")) as notes:
            notes.update({"n": 1})
        ```
        """
        self._document.location.storage.close()

    # Checking what is stored.

    def _upgraded(self, state: Json, stored: int) -> Json:
        """A copy of a state that has the schema version `stored`, at this program's version."""
        refuse_newer(stored, self._schema_version, self._where)
        return converted(state, self._migrations, stored, self._schema_version, self._where)

    def _checked_file(self, view: DocumentView) -> Json:
        """A copy of the file's state, upgraded and valid."""
        state = self._upgraded(view.state, view.schema_version)
        if self._schema.faults(state):
            self._schema.check(state, self._where, self._advice_for_invalid(view, state))
        return state

    def _advice_for_invalid(self, view: DocumentView, state: Json) -> str:
        """The way out of a file that breaks the schema, which depends on how that came about."""
        if self._built_in_name and not self._document.location.is_in_store:
            copy = schema_copy(self._where, self._built_in_name)
            if copy and not DocumentSchema(copy).faults(state):
                return f"It fits {copy}, but this program has the built-in schema. Give StateManager that path."
        if view.schema_version != self._schema_version:
            steps = f"the steps from version {view.schema_version} to {self._schema_version}"
            return f"That is after {steps}. Mend them, or the schema."
        if view.is_edited and view.records:
            return self._document.edit_advice()
        return "Mend the file. If it is the schema that has changed, add a migration."

    # Checking what the caller gives.

    def _attribution(self, actor: str | None, reason: str) -> tuple[str, str]:
        """A write's actor and reason, once they are found fit for the log."""
        scanner = self._document.scanner
        return (
            clean_text("actor", actor or self._actor, scanner, self._where, _MEND_AND_RETRY),
            clean_text("reason", reason, scanner, self._where, _MEND_AND_RETRY),
        )

    def _apply(self, change: Mapping[str, Any] | Callable[[Any], Any], state: Json) -> object:
        """The state that `update`'s argument asks for. It is not checked yet."""
        if isinstance(change, Mapping):
            if type(state) is not dict:
                cause = f"{self._where} is an array, so it has no fields to set."
                raise UsageError(cause, where=self._where, fix="Give update() a function.")
            return {**state, **change}
        new = change(state)
        if new is None:
            cause = "the function given to update() must return the state."
            raise UsageError(cause, where=self._where, fix=_MEND_AND_RETRY)
        return new

    def _checked_input(self, state: object) -> Json:
        """A plain and valid copy of a state that is to be written."""
        new = clean(state, self._document.scanner, self._where, _MEND_AND_RETRY)
        self._schema.check(new, self._where, _MEND_AND_RETRY)
        version = own_version(new)
        if version not in (None, self._schema_version):
            raise SchemaError(
                f"schema_version is {version}, but this program works with {self._schema_version}. "
                "Only a migration changes it.",
                ("schema_version",),
                where=self._where,
                fix=_MEND_AND_RETRY,
            )
        return new

    # Writing, under the lock.

    def _begin_write(self) -> tuple[DocumentView, Json]:
        """Log what has happened to the file. Returns the view to write over, and its state, or `None` if no file."""
        view = self._document.read()
        state = None if view.state is None else self._checked_file(view)
        saw_change = self._seen.latest not in (None, view.digest)
        view = self._document.settle(view, by_hand=saw_change)
        self._refuse_after_edit(view)
        return view, state

    def _refuse_after_edit(self, view: DocumentView) -> None:
        """Raise if the last version is a person's, and less than `edit_grace` seconds old."""
        if not view.records or view.records[-1]["kind"] != "edit":
            return
        age = time.time() - datetime.fromisoformat(view.records[-1]["at"]).timestamp()
        # Another machine's clock may be ahead, but a date far in the future must not block writes until then.
        if abs(age) < self._edit_grace:
            raise ConflictError(
                f"{self._where} was edited by a person {max(age, 0):.1f} seconds ago, who may not have finished. "
                f"{UNTOUCHED}",
                where=self._where,
                fix=f"Wait {math.ceil(self._edit_grace - age)} seconds, read it again, then retry.",
            )

    def _is_erased(self, view: DocumentView) -> bool:
        location = self._document.location
        return not view.records and location.side.storage.stamp(location.erased_mark) is not None

    def _refuse_unseen(self, view: DocumentView, state: object) -> None:
        """Raise if committing `state` would overwrite a version that it was not made from."""
        base = self._seen.base_of(state)
        if view.state is None:
            if base not in (None, NO_DOCUMENT) and self._is_erased(view):
                raise ConflictError(
                    f"{self._where} was erased, with its event log, since it was loaded. {UNTOUCHED}",
                    where=self._where,
                    fix="To start it anew, call load() first, or use update().",
                )
            return
        if base != view.digest:
            last = view.records[-1]
            since = "since it was loaded" if base else "and it has not been loaded"
            raise ConflictError(
                f"{self._where} was written by {last['actor']} (version {last['version']}) {since}. {UNTOUCHED}",
                where=self._where,
                fix="Call load() and make the change again, or use update(), which does both under a lock.",
            )

    def _write(self, view: DocumentView, old: Json, new: Json, attribution: tuple[str, str]) -> str:
        """Make `new` the next version, if the rules allow it and it is a change. Returns its digest."""
        self._rules.check(old, new, self._where)
        digest = digest_of(new)
        if digest != view.digest or view.schema_version != self._schema_version:
            self._keep_schema()
            self._document.write(view, new, self._schema_version, "change", *attribution)
        return digest

    def _keep_schema(self) -> None:
        """Give a store a copy of the schema, so that `verify` can check the document without this program."""
        location = self._document.location
        if location.is_in_store:
            name = location.kept_schema(self._schema_version)
            data = pretty(self._schema.document)
            if location.storage.read(name) != data:
                location.storage.write(name, data)


class Constraints(NamedTuple):
    """What a manager asks of a write, for an adapter that offers its document to a model."""

    schema: DocumentSchema
    schema_version: int
    protected: tuple[str, ...]


def constraints_of(manager: StateManager) -> Constraints:
    """All that adapters may know beyond a manager's public methods. As a method, it would be public too."""
    return Constraints(manager._schema, manager._schema_version, manager._rules.protected)


def name_of(manager: StateManager) -> str:
    """The name of a manager's document, without its folder."""
    return manager._document.location.name.rpartition("/")[2]


def peek(manager: StateManager) -> tuple[Json, Event] | None:
    """A document with its last event, or `None` if it was never written.

    Unlike `load`, this does not make a later commit count as made from this version.
    """
    view = manager._document.read()
    records = manager._document.history(view)
    if not records:
        return None
    if view.state is None:
        raise manager._document.missing(view)
    return manager._checked_file(view), Event.of(records[-1])
