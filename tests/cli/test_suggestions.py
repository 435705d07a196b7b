"""A command that a message suggests runs as it is printed, in this system's shell."""

import ast
import json
import os
import subprocess
import sys
import sysconfig

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import command
from tests.support import ROOT, cli, latest_values, put

IDS = [
    *("-Kx9_aB", "--help", "--discard-edit", "--keys", "--status", "--", "-", "-1001"),
    *("two words", "it's", 'say "a & b"', "%PATH%", "$HOME", "a^b|c>d", "*", "~", "(x) !y!", "ends in \\", 'a\\"b'),
    *("two\nlines", "tab\there", "\x1b[31m", "caf\u00e9"),
]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "the user's 100% store"


def as_split_by_the_shell(lines, tmp_path):
    """The arguments that a program gets from each line."""
    (script := tmp_path / "arguments.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    program = f'"{sys.executable}" -S "{script}" '
    outputs = (subprocess.check_output(program + line.removeprefix("repo-checkpointer "), shell=True) for line in lines)
    return list(map(json.loads, outputs))


@pytest.mark.parametrize("thread_id", IDS)
def test_the_suggested_commands_find_their_thread_whatever_its_id(folder, tmp_path, thread_id):
    with RepoSaver(folder) as saver:
        put(saver, {"a": 1}, thread_id)
    [snapshot] = folder.glob("threads/*/state.json")
    snapshot.write_bytes(snapshot.read_bytes() + b"oops")
    shown = cli(folder, "show", "--", thread_id).stdout.splitlines()
    repair = [line.strip() for line in shown if line.strip().startswith("repo-checkpointer")][-1]
    edit = command("edit", thread_id, "--set", 'a="50% \u2028 $a"', store=str(folder))
    for words in as_split_by_the_shell([repair, edit], tmp_path):
        assert cli(None, *words).exit_code == 0
    assert latest_values(saver, thread_id) == {"a": "50% \u2028 $a"}


def test_an_argument_that_starts_with_a_dash_comes_after_the_options_and_before_the_other_arguments():
    assert command("show", "-x", "1f20") == "repo-checkpointer show -- -x 1f20"
    assert command("merge", "--logs", "--keep", "ours") == "repo-checkpointer merge --keep ours -- --logs"
    assert command("memory", "forget", "-a.json") == "repo-checkpointer memory forget -- -a.json"


def test_no_option_in_a_suggestion_is_taken_for_an_id():
    suggestions = [
        [word.value if isinstance(word, ast.Constant) else "x" for word in node.args]
        for path in (ROOT / "repo_checkpointer").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("command", "command_line"))
        # A document's commands get its name put in.
        if node.args and isinstance(node.args[0], ast.Constant) and "location" not in ast.unparse(node.func)
    ]
    assert ["merge", "--keys"] in suggestions
    assert [words for words in suggestions if command(*words).split()[1:] != words] == []


def test_the_program_expands_nothing_in_its_arguments(file_saver, folder):
    put(file_saver, {"note": ""})
    note = "set $MY_PASS %MY_PASS% ~ *"
    program = os.path.join(sysconfig.get_path("scripts"), "repo-checkpointer")
    words = [program, "--store", folder, "edit", "t", "--set", f"note={note}"]
    subprocess.run(words, env=os.environ | {"MY_PASS": "hunter2"}, check=True, capture_output=True)
    assert latest_values(file_saver) == {"note": note}
