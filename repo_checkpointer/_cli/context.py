"""Finding the store and the thread that a command is about."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import click

from .._core.errors import DEFAULT_FOLDER, STORE_VARIABLE, CorruptionError, StorageError, UsageError, command
from .._ledger.call_store import CallStore
from .._store.layout import STORE_FILE, THREADS, local, thread_folder
from .._store.store import Store
from .._threads.thread import Thread, open_thread

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Context:
    def __init__(self, location: str | None) -> None:
        self.given = location
        self._opened: Store | None = None

    def open(self) -> Store:
        """The store, which need not exist yet."""
        self._opened = self._opened or Store(self.given or _nearest_store() or DEFAULT_FOLDER)
        return self._opened

    @cached_property
    def store(self) -> Store:
        if not self.open().check():
            where = f"at {self.open().storage.location}" if self.given else "in this folder or above it"
            raise UsageError(f"There is no store {where}. Name one with --store, or make one with: {command('init')}")
        return self.open()

    @cached_property
    def call_store(self) -> CallStore:
        return CallStore(self.store)

    def thread(self, thread_id: str) -> Thread:
        """A thread that exists. Its folder's name will do in place of its id."""
        store, folder = self.store, thread_folder(thread_id)
        if store.storage.children(folder) or store.storage.children(local(folder)):
            return open_thread(store, thread_id)
        known = list(self._readable_ids())
        for other in known:
            if thread_folder(other).rpartition("/")[2] == thread_id:
                return open_thread(store, other)
        close = [t for t in known if t.lower().startswith(thread_id.lower())] or difflib.get_close_matches(
            thread_id, known
        )
        hint = (
            f"Did you mean {' or '.join(map(repr, close[:3]))}?"
            if close
            else f"List them with: {self.command('threads')}"
        )
        raise UsageError(f"There is no thread {thread_id!r}. {hint}")

    def command(self, *words: str) -> str:
        """A command line that finds this store when it is pasted into the same shell."""
        is_needed = self.given and self.given != os.environ.get(STORE_VARIABLE)
        return command(*(("--store", self.open().storage.location) if is_needed else ()), *words)

    def _readable_ids(self) -> Iterator[str]:
        for name in self.store.folder_names():
            # These are only for a suggestion. `threads` and `verify` report what is damaged.
            with suppress(CorruptionError, StorageError):
                if (thread_id := self.store.thread_id_in(f"{THREADS}/{name}")) is not None:
                    yield thread_id

    def close(self) -> None:
        if self._opened:
            self._opened.close()


pass_context = click.make_pass_decorator(Context)


def _nearest_store() -> Path | None:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / DEFAULT_FOLDER / STORE_FILE).is_file():
            return folder / DEFAULT_FOLDER
        if (folder / STORE_FILE).is_file() and (folder / "schemas" / "event.schema.json").is_file():
            return folder
    return None


def parse_age(ctx: click.Context, param: click.Parameter, text: str | None) -> timedelta | None:
    """A callback for an option."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?) ?([smhdw])", text.strip())):
        raise click.BadParameter(f"{text!r} is not an age. Give a number and s, m, h, d or w, as in 90m or 7d.")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})
