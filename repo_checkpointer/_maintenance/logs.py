"""`LogKind`: all that `verify`, `repair`, `merge` and `move` need for a folder of logs, given their `Log` class."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from .._core.errors import UNREADABLE, ConflictError, summary
from .._core.process import cached_property
from .._core.text import safe
from .._store.attachments import ARTIFACT_NAME
from .._store.layout import ARTIFACTS, SECRETS, local
from .._store.log import Log
from .._store.store import Store
from .attachments import References
from .base import Inspection, Kind, Part
from .conflicts import Keep, Merged, from_markers, has_markers
from .findings import Finding, has_fault, is_abandoned, replace_log
from .log_check import REFUSALS, LogCheck, fold_copies, union
from .survey import UNKNOWN_LOG_ADVICE

# It takes whatever `safe_name` gives. A sync tool's conflicted copy has a dot, a space or a bracket more.
_ANY_STEM = r"[A-Za-z0-9][A-Za-z0-9_~-]*"
_SECRET_ID = re.compile(rb'"([0-9a-f]{20})"')


class LogKind(Kind):
    """The logs `<folder>/<name>.jsonl`, which share the folder's artifacts and secrets.

    Args:
        folder: A folder at the store's top that no other kind uses.
        log_class: Their class. It is called with a store and a log's full name, as `Log` is.
        stem: A pattern for `<name>`. By default, letters, digits, `-`, `_` and `~`.
    """

    check_class: type[LogCheck] = LogCheck

    def __init__(self, folder: str, log_class: type[Log[Any]], stem: str = _ANY_STEM) -> None:
        self.folder = folder
        self.log_class = log_class
        self._log_name = re.compile(rf"{re.escape(folder)}/(?:{stem})\.jsonl")
        self._artifact_name = re.compile(rf"{re.escape(folder)}/{ARTIFACTS}/(?:{ARTIFACT_NAME.pattern})")

    def owns(self, name: str) -> bool:
        if self.log_class.value_fields and self._artifact_name.fullmatch(name):
            return True
        return bool(self._log_name.fullmatch(name))

    def open_log(self, store: Store, name: str) -> Log[Any]:
        """Make the object for one log. Override it for a class that takes other arguments."""
        return self.log_class(store, name)

    def logs(self, store: Store) -> Iterator[Log[Any]]:
        """Each log of this kind by name, also one that a checkout has left only the twin of. None has been read."""
        children = {*store.storage.children(self.folder), *store.storage.children(local(self.folder))}
        for child in sorted(children):
            name = f"{self.folder}/{child}"
            if self._log_name.fullmatch(name):
                yield self.open_log(store, name)

    def unknown_logs(self, store: Store) -> list[str]:
        """The other logs in its folder and in that folder's twin, such as a sync tool's conflicted copies."""
        return [
            f"{place}/{child}"
            for place in (self.folder, local(self.folder))
            for child in store.storage.children(place)
            if child.endswith(".jsonl") and not self.owns(f"{self.folder}/{child}")
        ]

    def parts(self, inspection: Inspection) -> Iterator[Part]:
        folder = FolderCheck(self, inspection)
        for log in self.logs(inspection.store):
            yield Part(partial(folder.check_log, log), (log.lock_name,), log.names, partial(drop_cache, log), log.where)
        yield Part(folder.check_unused)

    def shared_folders(self) -> list[str]:
        artifacts = f"{self.folder}/{ARTIFACTS}"
        return [self.folder, local(self.folder), artifacts, local(artifacts), local(f"{self.folder}/{SECRETS}")]

    def merge_logs(self, store: Store, merged: Merged, under: str = "", keep: Keep | None = None) -> None:
        for log in self.logs(store):
            if log.name.startswith(under):
                try:
                    self.merge_log(log, merged)
                except UNREADABLE as error:
                    # The others go on, and the warnings of those that are done must still be shown.
                    merged.refused.append(error)

    def merge_log(self, log: Log[Any], merged: Merged) -> None:
        """Resolve one log under its lock, if it is in conflict."""
        storage = log.store.storage
        if has_markers(storage.read_log(log.name).lines):
            with storage.locked(log.lock_name):
                self.resolve(log, merged)

    def resolve(self, log: Log[Any], merged: Merged) -> None:
        """Keep our lines, then those that only the other side has. Nothing changes unless the fold accepts that."""
        storage = log.store.storage
        tracked, *twin = (storage.read_log(name).lines for name in log.names)
        sides = from_markers(tracked, log.where).without_torn_ends()
        # A damaged line must not pass for a disagreement between the sides.
        for side, lines in sides._asdict().items():
            list(log.parse(lines, where=f"{log.where} ({side})"))
        for name, lines in zip(log.names[1:], twin, strict=True):
            list(log.parse(lines, where=storage.describe(name)))
        lines = union(sides.ours, sides.theirs)
        try:
            fold_copies(log, [lines, *twin])
        except REFUSALS as error:
            raise ConflictError(
                f"The two sides of {log.where} cannot be joined, so nothing was changed. "
                f"With their lines after ours, it would be refused:\n{summary(error)}",
                where=log.where,
                fix="Keep one side with git checkout --ours (or --theirs), then make the other side's changes again.",
            ) from None
        replace_log(log.store, log.name, lines)
        merged.files.append(log.name)

    def check_sound(self, store: Store) -> None:
        unknown = self.unknown_logs(store)
        if unknown:
            where = safe(store.storage.describe(unknown[0]))
            raise ConflictError(f"{where} is no log that this release knows.", where=where, fix=UNKNOWN_LOG_ADVICE)
        for log in self.logs(store):
            log.read(lambda state: None, whole=True)


class FolderCheck:
    """Checks the logs of one folder in turn, and then what none of them refers to."""

    def __init__(self, kind: LogKind, inspection: Inspection) -> None:
        self._kind = kind
        self._inspection = inspection
        self._all = self._references()
        self._unread: set[str] = set()
        """The logs that could not be read to the end, and so may need anything."""

    def check_log(self, log: Log[Any], check: LogCheck | None = None) -> Iterator[Finding]:
        """Its lines, then its artifacts and secrets, then its contents. `check` has read the log already."""
        self._unread.add(log.name)
        check = check or self._kind.check_class(log, self._inspection)
        if check.is_sound:
            self._unread.remove(log.name)
        yield from check.lines()
        own = self._references()
        check.add_references(own)
        check.add_references(self._all)
        missing = list(own.missing())
        yield from missing
        if not has_fault(missing):
            yield from check.contents()
        elif own.lost and check.is_sound and not any(finding.remedy for finding in missing):
            yield from check.without(own.lost)

    def check_unused(self) -> Iterator[Finding]:
        """The links in the folder, and the artifacts and secrets that no line needs."""
        survey, folder = self._inspection.survey, self._kind.folder
        links = survey.look_through(folder)
        yield from links
        # The survey does not look into .local/.
        if not links:
            for name in self._kind.unknown_logs(self._inspection.store):
                survey.add_unknown(name, folder)
        if not links and not survey.has_unknown_log(folder):
            yield from self.orphans()

    def orphans(self) -> Iterator[Finding]:
        """Once every log was checked: the artifacts and secrets that no line needs."""
        if not self._kind.log_class.value_fields or self._unread:
            return  # There are none, or what is needed is not known.
        storage = self._inspection.store.storage
        unused = [name for name in self._all.unused() if is_abandoned(storage, name)]
        yield from (self._all.orphan(name) for name in unused if not self._git_may_need(name))

    def _git_may_need(self, name: str) -> bool:
        """Whether an unused file is a secret that a commit may refer to. git could not bring that back."""
        # A twin has the lines of every branch, so for its kind "unused" is the whole truth.
        if self._kind.log_class.has_twin or not name.startswith(local(f"{self._kind.folder}/{SECRETS}/")):
            return False
        # Another branch may have whole logs that this one lacks.
        if self._inspection.git.other_work:
            return True
        secret_id = name.rpartition("/")[2].removesuffix(".json")
        return secret_id in self._committed_secrets

    @cached_property
    def _committed_secrets(self) -> set[str]:
        git = self._inspection.git
        logs = self._kind.logs(self._inspection.store)
        files = (data for log in logs for data in git.read(log.name, git.tips) if data)
        return {found.decode() for data in files for found in _SECRET_ID.findall(data)}

    def _references(self) -> References:
        return References(self._inspection.store, self._inspection.git, self._kind.folder)


def drop_cache(log: Log[Any]) -> None:
    """A cache that is wrong inside would stay wrong. The log's next writer makes a new one."""
    storage = log.store.storage
    if log.cache_name and storage.stamp(log.cache_name):
        with storage.locked(log.lock_name):
            storage.delete(log.cache_name)
