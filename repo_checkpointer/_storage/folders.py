"""Finding a name in a store's folder without leaving it, and making folders that outlast a power loss."""

from __future__ import annotations

import functools
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from .._errors import CorruptionError
from .base import LOCAL, check_name
from .disk import Disk

_ORDINARY = (stat.S_IFREG, stat.S_IFDIR)
_MOST_REMEMBERED = 4096


class Folders:
    """`write` replaces a document."""

    def __init__(self, root: str, disk: Disk, write: Callable[[str, bytes], object]) -> None:
        self._root, self._disk, self._write = root, disk, write
        self._durable: set[str] = set()

    def locate(self, name: str) -> tuple[str, os.stat_result | None]:
        """A name's path and status. No link is followed: one from a pull request could lead anywhere."""
        steps = _steps(self._root, name)
        try:
            for path in steps:
                status = os.lstat(path)
                if stat.S_IFMT(status.st_mode) not in _ORDINARY:
                    raise CorruptionError(
                        f"{path} is a link or a special file, and could lead outside the store. "
                        "Put the real file or folder in its place."
                    )
        except (FileNotFoundError, NotADirectoryError):
            return steps[-1], None
        return path, status

    def make(self, name: str) -> str:
        """The path of a folder, which is durable with all above it. `""` is the store's own."""
        path, status = self.locate(name) if name else (self._root, None)
        if status and not stat.S_ISDIR(status.st_mode):
            raise CorruptionError(f"{path} is a file, where the store needs a folder. Move it away.")
        if path in self._durable and (status or (not name and os.path.isdir(path))):
            return path
        self._durable.discard(path)
        if name:
            self.make(parent_of(name))
            self._make_durable(path, 0o700 if name == LOCAL else 0o777)
        else:
            self._make_root(path)
        if name == LOCAL and not os.path.lexists(os.path.join(path, ".gitignore")):
            # The store's own .gitignore goes away on a branch that has no store.
            self._durable.add(path)
            try:
                self._write(f"{LOCAL}/.gitignore", b"*\n")
            finally:
                self._durable.discard(path)
        if len(self._durable) > _MOST_REMEMBERED:
            self._durable.clear()
        self._durable.add(path)
        return path

    def _make_root(self, path: str) -> None:
        """A maker that died left at most its last folder unsynced: the deepest one that is there."""
        if (parent := os.path.dirname(path)) == path:
            return
        if os.path.isdir(path):
            # A store may stand in a folder that its user can pass through, but not open.
            with suppress(PermissionError):
                self._disk.sync_folder(parent)
        else:
            self._make_root(parent)
            self._make_durable(path, 0o777)

    def _make_durable(self, path: str, mode: int) -> None:
        """Sync the parent even if the folder is there: its maker may have died before doing so."""
        with suppress(FileExistsError):
            self._disk.make_folder(path, mode)
        self._disk.sync_folder(os.path.dirname(path))


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def file_mode(name: str) -> int:
    return 0o600 if name.startswith(f"{LOCAL}/") else 0o666


@functools.lru_cache(maxsize=512)
def _steps(root: str, name: str) -> tuple[str, ...]:
    parts = check_name(name, root).split("/")
    return tuple(os.path.join(root, *parts[: i + 1]) for i in range(len(parts)))
