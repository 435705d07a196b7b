"""A disk that knows what was synced, can fail, and can show what a power loss may leave."""

import errno
import math
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.internals import Disk

FAULTS = {
    "full": {"create", "write", "mkdir", "rename"},
    "sync": {"sync", "sync_folder"},
    "kill": {"create", "write", "truncate", "sync", "sync_folder", "mkdir", "rename", "remove"},
}
"""The operations that each fault can strike."""
SYNCS = ("log", "temp", "folder")


class Killed(BaseException):
    """The process is dead. The operating system lives on, with all that it has not written yet."""


class QuickDisk(Disk):
    """For runs that no power loss follows."""

    def sync(self, fd):
        pass

    def sync_folder(self, path):
        pass


@dataclass
class Operation:
    """`nodes` are the inodes whose sync makes it durable: a file for its bytes, a folder for its entries."""

    kind: str
    name: str
    nodes: tuple = ()
    offset: int = 0
    data: bytes = b""
    entries: tuple = ()
    """(folder, name, inode), with no inode for a removal. A rename has two, which stand or fall together."""
    durable_from: float = math.inf
    abandoned: bool = False
    at: int = field(default_factory=time.time_ns)

    def __str__(self):
        return f"{self.kind} {self.name}"


class SimulatedDisk(Disk):
    """Works on real files under `root`, and records each operation. `without` names a kind of sync to ignore."""

    def __init__(self, base, without=None):
        self.root, self._inodes = Path(base).resolve() / "disk", Path(base) / "inodes"
        self.root.mkdir(parents=True)
        self._inodes.mkdir()
        self.operations = []
        self.struck = False
        self._without = without
        self._fault = self._fault_at = self._failing = None
        self._folders = {self.root: "root"}
        self._open, self._unsynced, self._dated = {}, {}, {}

    @property
    def position(self):
        return len(self.operations)

    def plan(self, fault, position):
        """A full disk stays full, and a process dead, until `mend`. A sync fails once."""
        self._fault, self._fault_at = fault, position

    def mend(self):
        self._failing = None

    def open(self, path, flags, mode):
        is_new = flags & os.O_CREAT and not os.path.exists(path)
        if is_new:
            self._may("create")
        fd = super().open(path, flags, mode)
        self._open[fd] = (inode := os.fstat(fd).st_ino, path)
        if is_new:
            # An image then has the same inodes, as a real disk would, so caches are put to the test.
            os.link(path, self._inodes / str(inode))
            self._change("create", (path, inode))
        return fd

    def open_nameless(self, folder, mode):
        fd = super().open_nameless(folder, mode)
        if fd is not None:
            self._open[fd] = (inode := os.fstat(fd).st_ino, os.path.join(folder, "nameless.tmp"))
            super().link(fd, self._inodes / str(inode))
        return fd

    def link(self, fd, path):
        self._may("create")
        super().link(fd, path)
        self._change("create", (path, self._open[fd][0]))

    def write(self, fd, data):
        inode, path = self._open[fd]
        if self._strikes("write") and len(data) > 1:
            data = data[: len(data) // 2]
        else:
            self._may("write")
        offset = os.fstat(fd).st_size
        count = super().write(fd, data)
        self._record(Operation("write", self._name(path), (inode,), offset, bytes(data[:count])))
        return count

    def truncate(self, fd, size):
        self._may("truncate")
        super().truncate(fd, size)
        inode, path = self._open[fd]
        self._record(Operation("truncate", self._name(path), (inode,), size))

    def sync(self, fd):
        inode, path = self._open[fd]
        try:
            self._may("sync")
        except OSError:
            # Linux marks the pages clean: they can still be read, and no later sync writes them.
            for operation in self._unsynced.get(inode, ()):
                operation.abandoned = operation.kind == "write"
            raise
        self._synced("sync", path, inode, "temp" if path.endswith(".tmp") else "log")

    def sync_folder(self, path):
        self._may("sync_folder")
        self._synced("sync_folder", path, self._folders.get(Path(path)), "folder")

    def rename(self, source, target):
        self._may("rename")
        node = self._folders.get(Path(source)) if os.path.isdir(source) else os.stat(source).st_ino
        super().rename(source, target)
        self._dated[node] = os.stat(target).st_mtime_ns
        for path in [path for path in self._folders if path.is_relative_to(source)]:
            self._folders[Path(target) / path.relative_to(source)] = self._folders.pop(path)
        self._change("rename", (source, None), (target, node))

    def make_folder(self, path, mode):
        if not os.path.exists(path):
            self._may("mkdir")
        super().make_folder(path, mode)
        self._folders[Path(path)] = node = f"folder {self.position}"
        self._change("mkdir", (path, node))

    def remove(self, path):
        self._may("remove")
        super().remove(path)
        self._change("remove", (path, None))

    def remove_folder(self, path):
        for child in sorted(Path(path).iterdir()):
            (self.remove_folder if child.is_dir() else self.remove)(str(child))
        self.remove_empty_folder(path)

    def remove_empty_folder(self, path):
        if not os.listdir(path):
            self._may("remove")
        super().remove_empty_folder(path)
        self._change("remove", (path, None))

    def image(self, position, random):
        """What a power loss after so many operations may leave: (inode, bytes, time) by path, `None` for a folder."""
        files, folders, times = {}, {}, {}
        # Were each choice even, keeping or losing nearly everything would hardly ever come up.
        odds = random.choice((0, 0.25, 0.5, 0.75, 1))
        for operation in self.operations[:position]:
            is_kept = operation.durable_from <= position or random.random() < odds
            if operation.kind == "write":
                data = operation.data if is_kept else _mangled(operation.data, random)
                content = files.setdefault(operation.nodes[0], bytearray())
                if data:
                    is_temp, inode = operation.name.endswith(".tmp"), operation.nodes[0]
                    times[inode] = self._dated.get(inode, operation.at) if is_temp else operation.at
                    content.extend(bytes(max(0, operation.offset - len(content))))
                    content[operation.offset : operation.offset + len(data)] = data
            elif is_kept and operation.kind == "truncate":
                del files.setdefault(operation.nodes[0], bytearray())[operation.offset :]
            elif is_kept:
                for folder, name, node in operation.entries:
                    folders.setdefault(folder, {})[name] = node

        def reachable(folder, prefix):
            for name, node in folders.get(folder, {}).items():
                if isinstance(node, str):
                    yield prefix + name, None
                    yield from reachable(node, f"{prefix}{name}/")
                elif node:
                    yield prefix + name, (node, bytes(files.get(node, b"")), times.get(node, self.operations[0].at))

        return dict(reachable("root", ""))

    def restore(self, image):
        """Put an image in the place of the files. The recorded run cannot go on afterwards."""
        shutil.rmtree(self.root)
        self.root.mkdir()
        for name, file in image.items():
            if file is None:
                (self.root / name).mkdir()
                continue
            kept = self._inodes / str(file[0])
            if kept.read_bytes() != file[1]:
                with kept.open("r+b") as stream:
                    stream.write(file[1])
                    stream.truncate()
            os.utime(kept, ns=(file[2], file[2]))
            os.link(kept, self.root / name)

    def _strikes(self, kind):
        if self.struck or not self._fault or self.position < self._fault_at or kind not in FAULTS[self._fault]:
            return False
        self.struck, self._failing = True, self._fault
        return True

    def _may(self, kind):
        self._strikes(kind)
        if self._failing and kind in FAULTS[self._failing]:
            if self._failing == "kill":
                raise Killed
            code = errno.ENOSPC if self._failing == "full" else errno.EIO
            if self._failing == "sync":
                self.mend()
            raise OSError(code, os.strerror(code))

    def _name(self, path):
        return os.path.relpath(path, self.root)

    def _change(self, kind, *links):
        entries = tuple((self._folders[Path(path).parent], Path(path).name, node) for path, node in links)
        self._record(Operation(kind, self._name(links[-1][0]), tuple(e[0] for e in entries), entries=entries))

    def _record(self, operation):
        self.operations.append(operation)
        for node in operation.nodes:
            self._unsynced.setdefault(node, []).append(operation)

    def _synced(self, kind, path, node, sort):
        self._record(Operation(kind, self._name(path)))
        for operation in self._unsynced.pop(node, ()) if sort != self._without else ():
            if not operation.abandoned:
                operation.durable_from = min(operation.durable_from, self.position)


def _mangled(data, random):
    """Dropped, torn, zero-filled, or with a hole."""
    start, stop = sorted(random.randint(0, len(data)) for _ in range(2))
    return random.choice(
        (b"", data[:stop], data[:-1], bytes(len(data)), data[:start] + bytes(stop - start) + data[stop:])
    )
