"""What a command's arguments stand for: the store, a thread, an age."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

from .._core.errors import DEFAULT_FOLDER, STORE_VARIABLE, CorruptionError, StorageError, UsageError, command
from .._core.process import cached_property
from .._ledger.call_store import CallStore
from .._store.layout import STORE_FILE, THREADS, local, thread_folder
from .._store.store import Store
from .._threads.thread import Thread, open_thread

F = TypeVar("F", bound=Callable[..., Any])

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MOST_SUGGESTIONS = 3


class Context:
    """The store that a command works on, which is opened on first use. `given` is what `--store` named."""

    def __init__(self, location: str | None) -> None:
        self.given = location
        self._opened: Store | None = None

    def open(self) -> Store:
        """The store, which need not exist yet."""
        if self._opened is None:
            self._opened = Store(self.given or _nearest_store() or DEFAULT_FOLDER)
        return self._opened

    def use(self, store: Store) -> None:
        """Work on the store of the user's own program, in the place of the nearest."""
        self.given, self._opened = str(store), store

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    @cached_property
    def store(self) -> Store:
        """The store, which must exist."""
        store = self.open()
        if store.check():
            return store
        where = store.storage.location if self.given else "this folder"
        raise UsageError(
            f"There is no store at {where}." if self.given else f"There is no store in {where} or above it.",
            where=where,
            fix=f"Name one with --store, or make one with: {command('init')}",
        )

    @cached_property
    def call_store(self) -> CallStore:
        return CallStore(self.store)

    def thread(self, thread_id: str) -> Thread:
        """A thread that exists. Its folder's name will do in place of its id."""
        store = self.store
        folder = thread_folder(thread_id)
        # A checkout that takes a thread away leaves its caches.
        kept_here = [name for name in store.storage.children(local(folder)) if not name.endswith(".cache")]
        if kept_here or store.storage.children(folder):
            return open_thread(store, thread_id)
        known = list(self._readable_ids())
        for other in known:
            if thread_folder(other).rpartition("/")[2] == thread_id:
                return open_thread(store, other)
        where = f"thread {thread_id!r}"
        raise UsageError(f"There is no {where}.", where=where, fix=self._suggestion(thread_id, known))

    def graph_thread(self, thread_id: str) -> Thread:
        """As `thread`, for a command that works on checkpoints."""
        thread = self.thread(thread_id)
        if self.store.is_session(thread.id):
            fix = f"See its history with: {self.command('log', thread.id)}"
            raise UsageError(f"{thread.id!r} is a session, which has no checkpoints.", where=repr(thread.id), fix=fix)
        return thread

    def command(self, *words: str) -> str:
        """A command line that finds this store when it is pasted into the same shell.

        It has `--store` if the person typed that. `Store.command` cannot know, so it names any store but the default,
        even one that was found above this folder.
        """
        if self.given and self.given != os.environ.get(STORE_VARIABLE):
            return command("--store", self.open().storage.location, *words)
        return command(*words)

    def _suggestion(self, thread_id: str, known: list[str]) -> str:
        """The threads that may have been meant, or else how to list all."""
        close = [other for other in known if other.lower().startswith(thread_id.lower())]
        close = close or difflib.get_close_matches(thread_id, known)
        if not close:
            return f"List them with: {self.command('threads')}"
        return f"Did you mean {' or '.join(map(repr, close[:_MOST_SUGGESTIONS]))}?"

    def _readable_ids(self) -> Iterator[str]:
        for name in self.store.folder_names():
            # These are only for a suggestion. `threads` and `verify` report what is damaged.
            with suppress(CorruptionError, StorageError):
                thread_id = self.store.thread_id_in(f"{THREADS}/{name}")
                if thread_id is not None:
                    yield thread_id


pass_context = click.make_pass_decorator(Context)


def _nearest_store() -> Path | None:
    """The store in the current folder or above it, or the one that the current folder is inside."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / DEFAULT_FOLDER / STORE_FILE).is_file():
            return folder / DEFAULT_FOLDER
        if (folder / STORE_FILE).is_file() and (folder / "schemas" / "event.schema.json").is_file():
            return folder
    return None


def parse_age(ctx: click.Context, param: click.Parameter, text: str | None) -> timedelta | None:
    """An option's callback that reads an age, such as `90m` or `7d`."""
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?) ?([smhdw])", text.strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not an age. Give a number and s, m, h, d or w, as in 90m or 7d.")
    number, unit = match.groups()
    return timedelta(**{_UNITS[unit]: float(number)})


def parse_labels(text: str | None, *, is_required: bool) -> tuple[str, ...]:
    """The labels of a namespace of facts, or of a prefix."""
    labels = tuple(text.split(".")) if text else ()
    if "" in labels or (is_required and not labels):
        raise click.BadParameter(f"{text!r} has an empty label. Join the labels with dots, as in users.ann.")
    return labels


def parse_where(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeatable option that reads `KEY=VALUE`, for a filter on metadata."""
    wanted: dict[str, str] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        # An empty value is most often a shell variable that was not set.
        if not key or not value:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE. Give both, as in user_id=ann.")
        if wanted.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given two values, and a thread must fit every one. Give one.")
    return wanted


def status_option(known: Sequence[str], noun: str, name: str = "statuses") -> Callable[[F], F]:
    """The repeatable `--status` of a command that lists or removes `noun`."""
    text = f"Only {noun} with this status. Repeatable."
    return click.option("--status", name, type=click.Choice(known), multiple=True, help=text)


where_option = click.option(
    "--where", metavar="KEY=VALUE", multiple=True, callback=parse_where, help="Only threads with this metadata."
)
