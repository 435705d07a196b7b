"""Writing a command line that runs as it is printed: in sh, or on Windows in cmd.exe."""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Iterable

from .names import safe_name

# The commands whose first argument is a thread.
_ON_A_THREAD = (
    "calls",
    "cancel",
    "delete",
    "diff",
    "edit",
    "log",
    "merge",
    "prune",
    "repair",
    "report",
    "show",
    "verify",
)
# Where one of them is suggested with options and no thread. In any other, a first word such as --keys is an id.
_WITHOUT_A_THREAD = (
    ["calls", "--status", "in_doubt"],
    ["merge", "--keys"],
    ["merge", "--logs"],
    ["merge", "--keep", "ours", "--logs"],
)

_PLAIN_IN_CMD = re.compile(r"[\w@+=:./-][\w@+=:./~-]*", re.ASCII)


def command_line(program: str, words: list[str]) -> str:
    """One of our commands. `words` are `--store` if any, the command, its arguments and then its options."""
    start = 2 if words[:1] == ["--store"] else 0
    name, *rest = words[start:]
    if name in _ON_A_THREAD and rest and words[start:] not in _WITHOUT_A_THREAD:
        rest = _on_thread(rest[0], rest[1:])
    elif name == "memory" and rest[:1] == ["forget"] and rest[-1].startswith("-"):
        rest.insert(1, "--")
    return join([program, *words[:start], name, *rest])


def _on_thread(thread_id: str, words: list[str]) -> list[str]:
    # A message shows such characters as escapes, which a shell would not turn back. The folder's name does as well.
    thread = thread_id if thread_id.isprintable() else safe_name(thread_id)
    words = list(map(_with_json_escapes, words))
    if not thread.startswith("-"):
        return [thread, *words]
    first_option = next((i for i, word in enumerate(words) if word.startswith("--")), len(words))
    return [*words[first_option:], "--", thread, *words[:first_option]]


def _with_json_escapes(word: str) -> str:
    """A word that can be printed. Only a JSON string, as in the value or the path of `--set`, needs a change."""
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in word)


def join(words: Iterable[str]) -> str:
    """A line that this system's shell splits into these words."""
    quote = _quote_for_cmd if sys.platform == "win32" else shlex.quote
    return " ".join(map(quote, words))


def _quote_for_cmd(word: str) -> str:
    if _PLAIN_IN_CMD.fullmatch(word):
        return word
    # The program splits the line itself. To it a backslash is an escape only before a quote, the last one included.
    inside = re.sub(r'(\\*)("|\Z)', r"\1\1\2", word).replace('"', '\\"')
    if not re.search(r'["%]', word):
        return f'"{inside}"'
    # cmd.exe reads the line first. It expands % even in quotes, and knows no \", so it must see no quotes at all.
    return re.sub(r'["%^&|<>()]', r"^\g<0>", f'"{inside}"')
