"""Where things are in a store, and making a new one."""

from __future__ import annotations

import re

from .._backends import LOCAL, Storage
from .._core.errors import CorruptionError, SchemaError, UsageError, VersionError
from .._core.json import digest, parse_edited, pretty
from .._core.schema import builtin_schema, schema_text

FORMAT = 1

STORE_FILE = "store.json"
THREADS = "threads"
KEYS = "keys"
SCHEMAS = "schemas"
LOG = "state.events.jsonl"
SNAPSHOT = "state.json"
LEDGER = "pending_calls.jsonl"
ARTIFACTS = "artifacts"
SECRETS = "secrets"

_PLAIN_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)\Z)[a-z0-9][a-z0-9_-]{0,63}")
_HARMLESS = {LOCAL, ".DS_Store", ".gitkeep", "lost+found"}

_FILES = {
    ".gitignore": b"""# Patterns of the enclosing project, such as *.jsonl or build/, must not hide a thread.
!*/
!*.json
!*.jsonl
!*.txt
!*.bin
/.local/
.*.tmp
""",
    ".gitattributes": b"""* text=auto eol=lf
*.jsonl merge=text
**/artifacts/* -text
""",
    "README.md": b"""# Checkpoints

This folder holds the runs of LangGraph graphs. `repo_checkpointer` writes it.

- `threads/<name>/state.json`: where a thread stands. You may edit its `"values"`.
- `threads/<name>/state.events.jsonl`: its whole history. Do not edit it.
- `threads/<name>/pending_calls.jsonl` and `keys/`: side effects that must not happen twice.
- `.local/`: secrets, locks and caches. It is never committed. Commit all the rest.

Run `repo-checkpointer threads` to look around, and `repo-checkpointer verify` to check it all.
""",
}


def safe_name(text: str) -> str:
    """A name that means the same on every file system, and that no other text has."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")
    return f"{slug or 'x'}~{digest(text.encode(errors='surrogatepass'))}"


def thread_folder(thread_id: str) -> str:
    return f"{THREADS}/{safe_name(thread_id)}"


def local(name: str) -> str:
    """The place under `.local/` that belongs to a tracked one."""
    return f"{LOCAL}/{name}"


def user_schema_name(checksum: str) -> str:
    return f"{SCHEMAS}/state-{checksum}.schema.json"


def check_store(storage: Storage) -> bool:
    """Whether there is a store. Anything else but an empty place is refused, and so is a newer format."""
    data = storage.read(STORE_FILE)
    if data is None:
        others = set(storage.children("")) - _HARMLESS
        if not others:
            return False
        # Another process may have made the store meanwhile. It writes this file first.
        if (data := storage.read(STORE_FILE)) is None:
            raise UsageError(
                f"{storage.location} holds other files ({', '.join(sorted(others)[:3])}) and no {STORE_FILE}, "
                "so it is not a store. Name an empty or a new folder, such as .checkpoints."
            )
    where = storage.describe(STORE_FILE)
    try:
        document = parse_edited(data, where)
        version = document.get("schema_version") if type(document) is dict else None
        if type(version) is int and version > FORMAT:
            raise VersionError(
                f"{where}: the store has schema_version {version}, and this release reads up to {FORMAT}. "
                "Nothing was changed. Upgrade repo-checkpointer."
            )
        builtin_schema("store").check(document, where)
    except SchemaError as error:
        raise CorruptionError(f"{error}\nRestore the file from git.") from None
    return True


def scaffold() -> dict[str, bytes]:
    """The files that every store has, `store.json` first."""
    marker = pretty({"$schema": f"{SCHEMAS}/store.schema.json", "schema_version": FORMAT})
    schemas = {f"{SCHEMAS}/{name}.schema.json": schema_text(name) for name in ("store", "event", "snapshot", "call")}
    return {STORE_FILE: marker, **_FILES, **schemas}


def make_store(storage: Storage) -> None:
    """Add what is missing. Racing makers write the same bytes, and a killed one is finished by the next."""
    check_store(storage)
    for name, data in scaffold().items():
        if storage.stamp(name) is None:
            storage.write(name, data)
