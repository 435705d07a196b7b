"""Looking through a store's folders for links, and for files that belong to no kind."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator

from .._backends import LOCAL, FileStorage, Storage
from .._backends.base import is_valid_name
from .._core.errors import CorruptionError, StorageError
from .._core.text import count, safe
from .._store.layout import SCHEMAS, STORE_FILE
from .findings import Finding, fault, note

NOT_OURS = (".git", "lost+found")
"""A store may be a repository or a volume of its own. Nothing looks into these."""
PLACEHOLDER = ".gitkeep"

_MOST_LISTED = 20
UNKNOWN_LOG_ADVICE = (
    "If a newer release wrote it, upgrade repo-checkpointer. If it is a sync tool's conflicted copy, it may hold "
    "lines that the original lacks: compare the two before you move it out of the store."
)
_FILE_ADVICE = "Nothing reads it. Move it out of the store, or remove it."


class FileSurvey:
    """Collects the unknown files outside `.local/`. A folder that a check has looked through is not walked again."""

    def __init__(self, storage: Storage, is_owned: Callable[[str], bool], is_recognised: Callable[[str], bool]) -> None:
        """`is_owned` goes by a file's name. Only for one that it refuses may `is_recognised` look at the content."""
        self._storage = storage
        self._is_owned = is_owned
        self._is_recognised = is_recognised
        self._has_links = isinstance(storage, FileStorage)
        self._walked: set[str] = set()
        self._unknown: set[str] = set()
        self._checked_paths: set[str] = set()
        self._with_unknown_log: set[str] = set()

    def look_through(self, folder: str) -> list[Finding]:
        """Take note of the unknown files below a folder. Returns a fault for each link and each unreadable folder."""
        faults = list(self._walk(folder))
        self._walked.add(folder)
        return faults

    def add_unknown(self, name: str, folder: str) -> None:
        """Take note of a file that is nobody's. If it is a log, it may need the artifacts and secrets of `folder`."""
        self._unknown.add(name)
        if _is_log(name):
            self._with_unknown_log.add(folder)

    def has_unknown_log(self, folder: str) -> bool:
        """After `look_through`: whether a log that nobody has read may need the folder's artifacts and secrets."""
        return folder in self._with_unknown_log

    def vouch_for(self, path: str) -> None:
        """Accept a file that a kind has checked, though its name does not tell. It is named as in messages."""
        self._checked_paths.add(path)

    def is_file(self, name: str) -> bool:
        """Whether there is something by this name that is no folder. A link is an error."""
        if self._storage.stamp(name) is None:
            return False  # A database has no row for a folder.
        return not (self._has_links and os.path.isdir(self._storage.describe(name)))

    def unknown_files(self) -> Iterator[Finding]:
        """A fault for each unknown log, since nobody has checked it, and a note for each other unknown file.

        So an editor's swap file fails no commit hook. None of them has a remedy.
        """
        names = [name for name in self._unknown if self._storage.describe(name) not in self._checked_paths]
        names = [name for name in names if not (is_valid_name(name) and self._is_recognised(name))]
        logs = [name for name in names if _is_log(name)]
        others = [name for name in names if not _is_log(name)]
        for message in self._messages(logs, "log", UNKNOWN_LOG_ADVICE):
            yield fault("unknown", message)
        for message in self._messages(others, "file", _FILE_ADVICE):
            yield note("unknown", message)

    def _walk(self, folder: str) -> Iterator[Finding]:
        """Unlike `Storage.walk`, this goes on after a link."""
        try:
            children = self._storage.children(folder)
        except (CorruptionError, StorageError) as error:
            yield fault("store", error)
            return
        if folder and {STORE_FILE, SCHEMAS} <= set(children) and not self._is_owned(f"{folder}/{STORE_FILE}"):
            return  # Another store, which has a `verify` of its own.
        for child in children:
            name = f"{folder}/{child}" if folder else child
            if name == LOCAL or name in self._walked or child in NOT_OURS:
                continue
            if not is_valid_name(name):
                self.add_unknown(name, folder)
                continue
            is_known = child == PLACEHOLDER or self._is_owned(name)
            if is_known and not self._has_links:
                continue  # This spares a database one query for each file.
            try:
                is_file = self.is_file(name)
            except (CorruptionError, StorageError) as error:
                yield fault("store", error)
                continue
            if not is_file:
                yield from self._walk(name)
            elif not is_known:
                self.add_unknown(name, folder)

    def _messages(self, names: list[str], noun: str, advice: str) -> Iterator[str]:
        """One for each of the first few names, and one that counts the rest."""
        crowds = Counter(map(_top_of, names))
        # The least crowded folders first, so that a foreign tree does not hide a lone file elsewhere.
        names = sorted(names, key=lambda name: (crowds[_top_of(name)], name))
        for name in names[:_MOST_LISTED]:
            yield f"{safe(self._storage.describe(name))} is no {noun} that this release knows. {advice}"
        rest = names[_MOST_LISTED:]
        if rest:
            yield (
                f"{self._storage.location} holds {count(len(rest), f'more unknown {noun}')}, "
                f"such as {safe(rest[-1])}. They are listed once those above are gone."
            )


def _is_log(name: str) -> bool:
    return name.endswith(".jsonl")


def _top_of(name: str) -> str:
    """The folder at the store's top that a file is in, or `""` for a file that is itself at the top."""
    return name.partition("/")[0] if "/" in name else ""
