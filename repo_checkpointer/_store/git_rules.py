"""A store's `.gitignore` and `.gitattributes`, which keep the rules of the repository around it from reaching in."""

from __future__ import annotations

import codecs
import logging
import re

from .._backends import Storage
from .git import Git

_IGNORE = b"""# Patterns of the enclosing project, such as *.jsonl or build/, must not hide a thread.
!*/
!*.json
!*.jsonl
!*.txt
!*.bin
/.local/
.*.tmp
# Nor must a list of allowed files leave these out.
!/.gitignore
!/.gitattributes
!/README.md
"""

_NO_CONVERSION = b"* -filter -ident -working-tree-encoding -export-subst !conflict-marker-size"
_ATTRIBUTES = (
    b"""# Lines and artifacts have checksums, so git must give them back as they are.
%s
* text=auto eol=lf
*.jsonl merge=text
**/artifacts/* -text
# Merged by lines, a hand edit would land in another checkpoint's snapshot, or another thread's.
state.json merge=binary
"""
    % _NO_CONVERSION
)

GIT_RULES = {".gitignore": _IGNORE, ".gitattributes": _ATTRIBUTES}


_SAMPLES = {
    "*.jsonl": "threads/t/state.events.jsonl",
    "state.json": "threads/t/state.json",
    "**/artifacts/*": "threads/t/artifacts/a.txt",
    "documents/**": "documents/a.json",
}
"""A name for each pattern of files that hold a user's values."""
_ENCRYPTING = re.compile("crypt|cipher|sops|vault|secret|gpg|^age$", re.IGNORECASE)

_logger = logging.getLogger("repo_checkpointer")


def lacking_rules(storage: Storage, name: str) -> list[bytes]:
    """The lines of ours that one of the `GIT_RULES` files lacks. Comments alone do not count."""
    present = {line.strip() for line in _read(storage, name).splitlines()}
    lacking = [line for line in GIT_RULES[name].splitlines() if line not in present]
    return lacking if any(not line.startswith(b"#") for line in lacking) else []


def add_rules(storage: Storage, name: str) -> None:
    """Put the rules that a file lacks at its start. In git the last one wins, so a person's own lines still count."""
    lines = lacking_rules(storage, name)
    if not lines:
        return
    if _NO_CONVERSION in lines:
        lines += _end_conversions(Git(storage), storage.location)
    storage.write(name, b"\n".join([*lines, _read(storage, name)]))


def _end_conversions(git: Git, location: str) -> list[bytes]:
    """Prepare for the end of the filters that are in force. Returns the rules that keep one which encrypts."""
    kept = []
    ended: set[str] = set()
    for pattern, conversions in zip(_SAMPLES, git.conversions(list(_SAMPLES.values())), strict=True):
        if _ENCRYPTING.search(conversions.get("filter", "")):
            kept.append(f"{pattern} filter={conversions.pop('filter')}".encode())
        ended.update(f"{attribute}={value}" for attribute, value in conversions.items())
    if ended or kept:
        # Else git would keep what it has converted, and a clone would no longer convert it back.
        git.touch_tracked()
    if ended:
        _logger.warning("git no longer applies %s inside %s. Commit the store.", ", ".join(sorted(ended)), location)
    return kept


def _read(storage: Storage, name: str) -> bytes:
    return (storage.read(name) or b"").removeprefix(codecs.BOM_UTF8)
