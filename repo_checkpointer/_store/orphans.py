"""Which artifacts and secrets nothing needs any more."""

from __future__ import annotations

import re
from collections.abc import Collection

from .._history.fold import History
from .._json import Record
from .._lines import CONFLICT_MARKERS, unseal
from .._storage import Storage
from .._validation import builtin
from .git import Git
from .layout import ARTIFACTS, LEDGER, LOG, SECRETS, local
from .shelf import ARTIFACT_NAME
from .thread import Thread

_SECRET_NAME = re.compile(r"[0-9a-f]{20}\.json")
_SECRET_ID = re.compile(rb'"([0-9a-f]{20})"')


def unused(storage: Storage, git: Git, folder: str, records: Collection[Record], *, pruning: bool = False) -> list[str]:
    """`records` are all the lines of a folder's logs. A secret that a commit may still need is not among the result.

    When `pruning`, this branch's own past does not count: dropping that is what was asked for.
    """
    used = {name for record in records for name in record.get("artifacts", ())}
    artifacts = [
        f"{place}/{name}"
        for place in (f"{folder}/{ARTIFACTS}", local(f"{folder}/{ARTIFACTS}"))
        for name in storage.children(place)
        if ARTIFACT_NAME.fullmatch(name) and name not in used
    ]
    place = local(f"{folder}/{SECRETS}")
    secrets = {name.removesuffix(".json") for name in storage.children(place) if _SECRET_NAME.fullmatch(name)}
    secrets -= {secret for record in records for secret in record.get("secrets", ())}
    # All branches share .local/, and git could not bring a secret back.
    if not secrets or git.is_mute:
        return artifacts
    for file in (LOG, LEDGER):
        for data in git.read(f"{folder}/{file}", git.other_work if pruning else git.tips):
            secrets -= {found.decode() for found in _SECRET_ID.findall(data or b"")}
    return artifacts + [f"{place}/{secret}.json" for secret in sorted(secrets)]


def orphans(thread: Thread, history: History, *, pruning: bool = False) -> list[str]:
    """What is `unused` by a thread's whole history and its ledger."""
    storage, folder = thread.store.storage, thread.folder
    records = [line.record for line in history.lines]
    for name in (f"{folder}/{LEDGER}", local(f"{folder}/{LEDGER}")):
        where, way_out = storage.describe(name), f"See: {thread.log.shelf.command('verify')}"
        for number, line in enumerate(storage.read_log(name).lines, 1):
            if line.strip() and not line.startswith(CONFLICT_MARKERS):
                records.append(unseal(line, builtin("call"), where, number, way_out))
    return unused(storage, Git(storage), folder, records, pruning=pruning)
