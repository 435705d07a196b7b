"""Asking git about a folder's files. Nothing here changes a repository."""

from __future__ import annotations

import io
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._backends import FileStorage, Storage
from .._core.process import cached_property

# A hook inherits these, and they may be relative to another folder.
_INHERITED = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")
# Asking must neither take the index's lock nor reach the network.
_QUIET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
_BLOB = re.compile(rb"[0-9a-f]+ blob (?P<size>\d+)\n")


class Git:
    """What git knows of a store's files, by their names in the store.

    Outside a repository, without git, and for a database, every answer is empty. Some answers are remembered, so
    make a new one for each job.
    """

    def __init__(self, storage: Storage) -> None:
        self._folder = storage.location if isinstance(storage, FileStorage) else None

    def read(self, name: str, revisions: Sequence[str]) -> list[bytes | None]:
        """A file as each commit, or each index stage such as `:2`, has it."""
        if not revisions or not name.isprintable() or not self._is_repository:
            return [None] * len(revisions)
        asked = "".join(f"{revision}:./{name}\n" for revision in revisions)
        answer = io.BytesIO(self._run("cat-file", "--batch", input=asked.encode()))
        found: list[bytes | None] = []
        for _ in revisions:
            header = _BLOB.fullmatch(answer.readline())
            if header:
                found.append(answer.read(int(header["size"])))
                answer.read(1)  # The newline that git adds.
            else:
                found.append(None)
        return found

    def last_added(self, name: str) -> bytes | None:
        """A file as it was added on any branch, though it may have been deleted since."""
        if not self._is_repository:
            return None
        options = ("--all", "--full-history", "--no-renames", "--diff-filter=A", "-n1", "--format=%H", "--no-patch")
        commits = self._commits("log", *options, "--no-show-signature", "--", name)
        return self.read(name, commits)[0] if commits else None

    def is_unmerged(self, folder: str) -> bool:
        """Whether a file in a folder has a conflict that git still counts as open."""
        return any(name.startswith(f"{folder}/") for name in self.unmerged)

    def is_as_committed(self, name: str) -> bool:
        """Whether git sees no change in a file. One that is untracked or ignored counts as changed."""
        return self._ask("--literal-pathspecs", "status", "--porcelain", "--ignored", "-uall", "--", name) == b""

    def ignored(self, names: Sequence[str]) -> list[str]:
        """Those of the names that git ignores."""
        return (self._ask("check-ignore", "--", *names) or b"").decode().splitlines()

    def conversions(self, samples: Sequence[str]) -> dict[str, dict[str, str]]:
        """The `filter` and the `working-tree-encoding` of each sample name, then of each file, that has either."""
        names = b"".join(name.encode() + b"\0" for name in samples)
        names += self._run("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        answer = self._run("check-attr", "--stdin", "-z", "filter", "working-tree-encoding", input=names)
        words = [os.fsdecode(word) for word in answer.split(b"\0")[:-1]]
        found: dict[str, dict[str, str]] = {}
        for name, attribute, value in zip(words[::3], words[1::3], words[2::3], strict=True):
            if value not in ("unspecified", "unset"):
                found.setdefault(name, {})[attribute] = value
        return found

    def touch_tracked(self) -> None:
        """Have git read each tracked file again, which it does only for one whose time has changed."""
        for name in filter(None, self._run("ls-files", "-z").split(b"\0")):
            with suppress(FileNotFoundError):
                os.utime(os.path.join(self._folder or "", os.fsdecode(name)))

    @cached_property
    def unmerged(self) -> set[str]:
        """The names of the files that have an open conflict."""
        return {os.fsdecode(entry).partition("\t")[2] for entry in self._run("ls-files", "-uz").split(b"\0") if entry}

    @cached_property
    def is_mute(self) -> bool:
        """Whether there is a repository that git says nothing of: it is not installed, or distrusts the owner."""
        if self._folder is None or self._is_repository:
            return False
        store = Path(self._folder)
        # In a worktree or a submodule, `.git` is a file.
        return any(
            os.path.isfile(folder / ".git") or os.path.isfile(folder / ".git" / "HEAD")
            for folder in (store, *store.parents)
        )

    @cached_property
    def other_work(self) -> list[str]:
        """The other local branches, remote ones that are not merged, and the stashes with their untracked files."""
        if not self._is_repository:
            return []
        # %(HEAD) is a star for the current branch, and a space for any other.
        local = self._commits("for-each-ref", "--format=%(objectname)%(HEAD)", "refs/heads")
        others = {commit for commit in local if not commit.endswith("*")}
        others.update(self._commits("for-each-ref", "--format=%(objectname)", "--no-merged=HEAD", "refs/remotes"))
        stashes = self._commits("rev-list", "--walk-reflogs", "refs/stash", "--")
        untracked = [f"{stash}^3" for stash in stashes]
        return [*others, *stashes, *untracked]

    @cached_property
    def tips(self) -> list[str]:
        """Every commit that a person is likely to check out next."""
        if not self._is_repository:
            return []
        remote = self._commits("for-each-ref", "--format=%(objectname)", "refs/remotes")
        return ["HEAD", *set(remote), *self.other_work]

    @cached_property
    def incoming(self) -> str | None:
        """The name of the commit that git calls "theirs"."""
        names = ["MERGE_HEAD", "CHERRY_PICK_HEAD"]
        if self.is_rebasing:
            names.append("REBASE_HEAD")
        return next((name for name in names if self._run("rev-parse", "--quiet", "--verify", name)), None)

    @cached_property
    def joining(self) -> list[str]:
        """The commits that git is joining, if it says: the common base, ours and theirs."""
        if self.incoming == "MERGE_HEAD":
            return [(self._commits("merge-base", "HEAD", "MERGE_HEAD") or ["0" * 40])[0], "HEAD", "MERGE_HEAD"]
        if self.incoming:
            return [f"{self.incoming}^", "HEAD", self.incoming]
        is_reverting = self._run("rev-parse", "--quiet", "--verify", "REVERT_HEAD")
        return ["REVERT_HEAD", "HEAD", "REVERT_HEAD^"] if is_reverting else []

    @property
    def is_rebasing(self) -> bool:
        paths = self._run("rev-parse", "--git-path", "rebase-merge", "--git-path", "rebase-apply").splitlines()
        return any(os.path.isdir(os.path.join(self._folder or "", os.fsdecode(path))) for path in paths)

    @cached_property
    def _is_repository(self) -> bool:
        return self._run("rev-parse", "--is-inside-work-tree").strip() == b"true"

    def _commits(self, *words: str) -> list[str]:
        """The commit ids that a command lists."""
        return self._run(*words).decode().split()

    def _run(self, *words: str, input: bytes = b"") -> bytes:
        """A command's output, which is empty if it fails. No name is taken for a pattern."""
        return self._ask("--literal-pathspecs", *words, input=input) or b""

    def _ask(self, *words: str, input: bytes = b"") -> bytes | None:
        """A command's output, or `None` if it fails."""
        if self._folder is None:
            return None
        env = {name: value for name, value in os.environ.items() if name not in _INHERITED} | _QUIET
        try:
            done = subprocess.run(["git", *words], cwd=self._folder, env=env, input=input, capture_output=True)
        except OSError:
            return None
        return done.stdout if done.returncode == 0 else None
