"""Where things are in a store, telling a store from any other folder, and making or upgrading one.

Under `.local/`, beside each folder's secrets and the ledgers' twins:

    threads/<name>/lease.json   who took the last lease, how its run began, and whether it was given up
    facts/<name>/...            vectors, and in uses.jsonl the reads that count for a TTL or an eviction
    deleted/                    the last checkpoint ids of deleted threads, to refuse late saves
    erased.jsonl, erasing/      the same for erased threads, with no names; the ids that an incomplete erasure met
    locks/, index/, *.cache     disposable
"""

from __future__ import annotations

from .._backends import LOCAL, Storage
from .._backends.base import STORE_FILE as STORE_FILE
from .._core.errors import CorruptionError, SchemaError, UsageError, VersionError
from .._core.json import parse_edited, pretty
from .._core.names import safe_name as safe_name
from .._core.schema import builtin_schema, schema_text
from .git_rules import GIT_RULES, add_rules

FORMAT = 2
"""The `schema_version` that this release writes, and the highest that it reads."""

THREADS = "threads"
KEYS = "keys"
FACTS = "facts"
SCHEMAS = "schemas"
LOG = "state.events.jsonl"
SNAPSHOT = "state.json"
LEDGER = "pending_calls.jsonl"
USAGE = "usage.jsonl"
REPLAY = "replay"
"""The folder, in a thread's, of `MODEL_CALLS` and that log's own artifacts."""
MODEL_CALLS = "model_calls.jsonl"
SESSION = "session"
"""The folder, in a thread's, of `ITEMS`: a conversation of the Agents SDK."""
ITEMS = "items.jsonl"
RUN = "run"
"""The folder, in a thread's, of `JOURNAL`: that conversation's latest run."""
JOURNAL = "journal.jsonl"
FACTS_LOG = "facts.jsonl"
FACTS_SNAPSHOT = "facts.json"
ARTIFACTS = "artifacts"
SECRETS = "secrets"
VECTORS = "vectors.d"
"""The folder of a namespace's vectors, under `.local/`. No label has a dot."""

# A folder that holds only these still counts as empty.
_HARMLESS = {LOCAL, ".gitkeep", "lost+found"}

_README = b"""# Checkpoints

This folder holds the runs of LangGraph graphs. `repo_checkpointer` writes it.

- `threads/<name>/state.json`: where a thread stands. You may edit its `"values"`.
- `threads/<name>/state.events.jsonl`: its whole history. Do not edit it.
- `threads/<name>/pending_calls.jsonl` and `keys/`: side effects that must not happen twice.
- `threads/<name>/usage.jsonl`: its model calls, tokens and cost, if it ran with a budget.
- `threads/<name>/replay/`: its model requests and replies, if it ran with the recorder.
- `threads/<name>/session/` and `run/`: a conversation of the OpenAI Agents SDK, and its latest run.
- `facts/<namespace>/facts.json`: what agents remember across threads. You may edit its `"facts"`.
- `.local/`: secrets, locks and caches. It is never committed. Commit all the rest.

Run `repo-checkpointer threads` to look around, and `repo-checkpointer verify` to check it all.
"""

_NO_SEARCH = b"""# Keeps ripgrep, and the agents that search with it, out of this folder. git does not read this file.
# To search here all the same, use rg --no-ignore, or empty this file.
*
"""


def thread_folder(thread_id: str) -> str:
    """The folder of a thread's log, snapshot and ledger. It is also the name of the thread's lock."""
    return f"{THREADS}/{safe_name(thread_id)}"


def call_lock(call_id: str) -> str:
    """The name of the lock that is held while a call runs."""
    return f"calls/{call_id}"


def lease_lock(thread_id: str) -> str:
    return f"leases/{safe_name(thread_id)}"


def ledger_lock(folder: str) -> str:
    """The lock of the ledger in a thread's folder. Whoever needs the thread's lock too takes that one first."""
    return f"{folder}/calls"


def local(name: str) -> str:
    """The name under `.local/` that belongs to a tracked one."""
    return f"{LOCAL}/{name}"


def user_schema_name(checksum: str) -> str:
    """Where the copy of a user's `state_schema` with this sum is kept."""
    return f"{SCHEMAS}/state-{checksum}.schema.json"


def check_store(storage: Storage, marker: bytes | None) -> bool:
    """Whether there is a store, given what its `store.json` holds.

    Anything else but an empty place is refused, and so is a newer format.
    """
    if marker is None:
        others = set(storage.children("")) - _HARMLESS
        if not others:
            return False
        # git took the store away while a call ran, whose outcome has been recorded since.
        if others <= {THREADS, KEYS} and all(storage.children(local(name)) for name in others):
            return True
        # Another process may have made the store meanwhile. It writes this file first.
        marker = storage.read(STORE_FILE)
        if marker is None:
            telling = sorted(others, key=lambda name: (name.startswith("."), name))[:3]
            raise UsageError(
                f"{storage.location} holds other files ({', '.join(telling)}) and no {STORE_FILE}, "
                "so it is not a store.",
                where=storage.location,
                fix="Name an empty or a new folder, such as .checkpoints.",
            )
    _format_in(marker, storage.describe(STORE_FILE))
    return True


def _format_in(marker: bytes, where: str) -> int:
    """The format that a `store.json` names. One that is damaged, or of a newer format, is refused."""
    try:
        document = parse_edited(marker, where)
        version = document.get("schema_version") if type(document) is dict else None
        if type(version) is int and version > FORMAT:
            raise VersionError(
                f"the store has schema_version {version}, and this release reads up to {FORMAT}. Nothing was changed.",
                where=where,
                fix="Upgrade repo-checkpointer.",
            )
        builtin_schema("store").check(document, where)
    except SchemaError as error:
        raise CorruptionError(error.cause, where=error.where, fix="Restore the file from git.") from None
    return int(document["schema_version"])


def format_files() -> dict[str, bytes]:
    """The files that differ from one format to the next, `store.json` last."""
    marker = pretty({"$schema": f"{SCHEMAS}/store.schema.json", "schema_version": FORMAT})
    schemas = {f"{SCHEMAS}/{name}.schema.json": schema_text(name) for name in ("store", "event", "snapshot", "call")}
    return {**schemas, STORE_FILE: marker}


def scaffold() -> dict[str, bytes]:
    """The files that every store has, `store.json` first."""
    schemas = format_files()
    return {STORE_FILE: schemas.pop(STORE_FILE), **GIT_RULES, ".ignore": _NO_SEARCH, "README.md": _README, **schemas}


def make_store(storage: Storage) -> None:
    """Write the files that a store lacks, and bring one of an older format up to this one. No line changes.

    Racing makers write the same bytes, and the next finishes a killed one.
    """
    marker = storage.read(STORE_FILE)
    if marker is not None and _format_in(marker, storage.describe(STORE_FILE)) < FORMAT:
        # `store.json` goes last, so that a store never names a format whose schemas it lacks.
        for name, data in format_files().items():
            storage.write(name, data)
    for name, data in scaffold().items():
        if name in GIT_RULES:
            add_rules(storage, name)
        elif storage.stamp(name) is None:
            storage.write(name, data)
