"""A store's `.gitignore` and `.gitattributes`, which keep the rules of the repository around it from reaching in."""

from __future__ import annotations

import codecs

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

_ATTRIBUTES = b"""# Lines and artifacts have checksums, so git must give them back as they are.
* -filter -ident -working-tree-encoding -export-subst !conflict-marker-size
* text=auto eol=lf
*.jsonl merge=text
**/artifacts/* -text
# Merged by lines, a hand edit would land in another checkpoint's snapshot, or another thread's.
state.json merge=binary
"""

GIT_RULES = {".gitignore": _IGNORE, ".gitattributes": _ATTRIBUTES}


def with_our_rules(name: str, data: bytes | None) -> bytes:
    """What one of these files should hold, given what it holds now.

    The rules that it lacks go first. In git the last one wins, so a person's own lines still count.
    """
    if data is None:
        return GIT_RULES[name]
    text = data.removeprefix(codecs.BOM_UTF8)
    present = {line.strip() for line in text.splitlines()}
    lacking = [line for line in GIT_RULES[name].splitlines() if line not in present]
    if all(line.startswith(b"#") for line in lacking):
        return data
    return b"\n".join([*lacking, text])
