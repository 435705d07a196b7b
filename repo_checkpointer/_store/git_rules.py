"""A store's `.gitignore` and `.gitattributes`, which keep the rules of the repository around it from reaching in."""

from __future__ import annotations

import codecs
import logging
import os
import re
from fnmatch import fnmatchcase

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
!/.ignore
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


_VALUE_FILES = {
    "documents/**": "documents/*",
    "**/artifacts/*": "*/artifacts/*",
    "state.json": "*/state.json",
    "*.jsonl": "*.jsonl",
    "*.json": "*.json",
}
"""The patterns of the files that may hold a user's values, for git and for `fnmatch`. The narrowest come first."""
_SAMPLES = (
    "threads/t/state.events.jsonl",
    "threads/t/pending_calls.jsonl",
    "threads/t/state.json",
    "threads/t/artifacts/a.txt",
    "threads/t/artifacts/a.json",
    "threads/t/artifacts/a.bin",
    "keys/a.jsonl",
    "documents/a.json",
)
"""These stand for the files that a store does not have yet."""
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
    conversions = git.conversions(_SAMPLES)
    if conversions:
        # Else git would keep what it has converted, and a clone would no longer convert it back.
        git.touch_tracked()
    kept: dict[str, str] = {}
    by_name: list[bytes] = []
    ended: set[str] = set()
    for name, attributes in conversions.items():
        if _ENCRYPTING.search(attributes.get("filter", "")):
            driver = attributes.pop("filter")
            if name in GIT_RULES:
                continue  # git has to read these.
            # git does not say which pattern named the file, so all files of its kind keep the filter.
            kind = next((pattern for pattern, glob in _VALUE_FILES.items() if fnmatchcase(name, glob)), "")
            if not kind or kept.setdefault(kind, driver) != driver:
                # A person's own file, or one under another key. `?` stands for a byte that would need quoting.
                pattern = re.sub(rb"[^\w./~-]", b"?", os.fsencode(name))
                by_name.append(b"/%s filter=%s" % (pattern, os.fsencode(driver)))
        ended.update(f"{attribute}={value}" for attribute, value in attributes.items())
    if ended:
        _logger.warning("git no longer applies %s inside %s. Commit the store.", ", ".join(sorted(ended)), location)
    return [f"{kind} filter={kept[kind]}".encode() for kind in reversed(_VALUE_FILES) if kind in kept] + by_name


def _read(storage: Storage, name: str) -> bytes:
    return (storage.read(name) or b"").removeprefix(codecs.BOM_UTF8)
