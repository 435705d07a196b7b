"""The kind for facts: checking and mending each namespace's log, snapshot, artifacts and secrets."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .._core.errors import UNREADABLE, VersionError
from .._core.text import count
from .._facts import snapshot
from .._facts.catalog import Catalog, is_namespace_folder
from .._facts.namespace import Namespace
from .._store.attachments import ARTIFACT_NAME
from .._store.git import Git
from .._store.layout import ARTIFACTS, FACTS_LOG, FACTS_SNAPSHOT
from .._store.lines import conflict_line
from .._store.store import Store
from .attachments import References
from .base import Inspection, Kind, Part
from .conflicts import Keep, Merged
from .findings import Finding, Remedy, fault, has_fault, leftover, note
from .log_check import LogCheck
from .logs import drop_cache
from .merge_facts import merge_namespace, needs_merging


class FactKind(Kind):
    """The folders in `facts/`."""

    def owns(self, name: str) -> bool:
        folder, _, file = name.rpartition("/")
        if ARTIFACT_NAME.fullmatch(file) and folder.endswith(f"/{ARTIFACTS}"):
            return is_namespace_folder(folder.removesuffix(f"/{ARTIFACTS}"))
        return file in (FACTS_LOG, FACTS_SNAPSHOT) and is_namespace_folder(folder)

    def parts(self, inspection: Inspection) -> Iterator[Part]:
        for namespace in Catalog(inspection.store).namespaces():
            log, uses = namespace.log, namespace.lifetimes.log
            check = partial(_check_namespace, namespace, inspection)
            yield Part(
                check, (log.lock_name,), (log.name, namespace.snapshot_name), partial(drop_cache, log), log.where
            )
            yield Part(partial(_check_uses, namespace, inspection), (uses.lock_name,), uses.names, where=uses.where)

    def merge_logs(self, store: Store, merged: Merged, under: str = "", keep: Keep | None = None) -> None:
        git = Git(store.storage)
        for namespace in Catalog(store).namespaces():
            if namespace.log.name.startswith(under) and needs_merging(namespace, git):
                try:
                    merge_namespace(namespace, git, merged, keep)
                except UNREADABLE as error:
                    merged.refused.append(error)

    def check_sound(self, store: Store) -> None:
        for namespace in Catalog(store).namespaces():
            namespace.log.records()
            namespace.load()

    def is_derived(self, store: Store, name: str) -> bool:
        is_snapshot = name.endswith(f"/{FACTS_SNAPSHOT}")
        return is_snapshot and snapshot.lines_behind(store.storage.read(name) or b"") is not None


def _check_uses(namespace: Namespace, inspection: Inspection) -> Iterator[Finding]:
    return LogCheck(namespace.lifetimes.log, inspection).lines()


def _check_namespace(namespace: Namespace, inspection: Inspection) -> Iterator[Finding]:
    """Its lines, then its artifacts and secrets, then its contents, and last its snapshot."""
    store, folder = namespace.store, namespace.folder
    check = LogCheck(namespace.log, inspection)
    references = References(store, inspection.git, folder)
    check.add_references(references)
    found = [*check.lines(), *references.missing()]
    if not has_fault(found):
        found += check.contents()
    if not has_fault(found):
        found += _check_snapshot(namespace)
    if not has_fault(found) and needs_merging(namespace, inspection.git):
        merge = store.command("merge", "--logs")
        found.append(note("conflict", f"{namespace.where} has facts that one side of a merge pruned. Run: {merge}"))
    yield from found
    has_unknown_log = any(name.endswith(".jsonl") and name != FACTS_LOG for name in store.storage.children(folder))
    if not (has_fault(found) or has_unknown_log or namespace.edits):
        yield from map(references.orphan, references.unused())
    for place in (folder, f"{folder}/{ARTIFACTS}"):
        yield from (leftover(store.storage, name) for name in store.storage.leftovers(place))


def _check_snapshot(namespace: Namespace) -> Iterator[Finding]:
    """At most one finding. The log is sound."""
    store, name, where = namespace.store, namespace.snapshot_name, namespace.where
    data = store.storage.read(name)

    renew = Remedy(f"Rebuild {name} from the log.", namespace.rebuild_snapshot)
    try:
        edited, state = namespace.read(lambda: (namespace.edits, namespace.log.state))
    except VersionError as error:
        yield fault("version", error)
    except UNREADABLE as error:
        # An empty file holds nobody's work.
        is_empty = not (data or b"").strip(b"\0 \r\n")
        yield fault("conflict" if conflict_line(data or b"") else "edit", error, renew if is_empty else None)
    else:
        if edited:
            yield note("edit", f"{where} has a valid edit of {count(len(edited), 'fact')}. Reads see it.")
        elif state.lines and data != snapshot.render(state) and not _shows(data, namespace, state.mark):
            yield note("snapshot", f"{where} is {'missing' if data is None else 'behind the log'}.", renew)


def _shows(data: bytes | None, namespace: Namespace, mark: str) -> bool:
    """Whether a snapshot without an edit is up to date, though a tool may have saved it in its own way."""
    return data is not None and snapshot.parse(data, namespace.log, namespace.where).get("log") == mark
