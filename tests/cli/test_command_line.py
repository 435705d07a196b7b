"""What holds for every command."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from dataclasses import make_dataclass

import click
import pytest

from repo_checkpointer import RepoSaver
from tests.cli import stories
from tests.cli.stories import HOSTILE, data, error, out
from tests.internals import main
from tests.support import cli, edit_snapshot, files_in, log_path, put

EXECUTABLE = shutil.which("repo-checkpointer", path=sysconfig.get_path("scripts"))


def readings(thread_id):
    commands = [["threads"], ["calls"], *([name, thread_id] for name in ("show", "log", "diff", "calls"))]
    commands += [["show", thread_id, "0", "--full"], ["diff", thread_id, "-1", "--full"]]
    return [*commands, *([*words, "--json"] for words in commands), ["report", "--json"], ["report", "-o", "-"]]


@pytest.mark.parametrize(
    "program", [[EXECUTABLE], [sys.executable, "-m", "repo_checkpointer"]], ids=["script", "module"]
)
def test_the_installed_command_finds_the_store_above_it_and_is_quiet_in_a_pipe(gallery, program):
    (below := gallery.parent / "src" / "deep").mkdir(parents=True, exist_ok=True)
    found = subprocess.run([*program, "threads"], cwd=below, capture_output=True, text=True)
    assert (found.returncode, found.stderr) == (0, "")
    assert len(found.stdout.splitlines()) == 8 and "\x1b" not in found.stdout
    wrong = subprocess.run([*program, "show", "ordr"], cwd=below, capture_output=True, text=True)
    assert (wrong.returncode, wrong.stdout) == (1, "")
    assert wrong.stderr == "Error: There is no thread 'ordr'. Did you mean 'order'?\n"


def test_a_pipe_with_a_narrow_code_page_gets_escapes_and_json_stays_utf_8(file_saver, folder):
    put(file_saver, {"note": "\U0001f6cb"})
    words = [EXECUTABLE, "--store", folder, "show", "t"]
    options = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}}
    assert rb'"\U0001f6cb"' in subprocess.check_output(words, **options)
    assert json.loads(subprocess.check_output([*words, "--json"], **options))["values"] == {"note": "\U0001f6cb"}


def test_the_store_can_be_named_by_a_variable(gallery):
    text = out(None, "show", "refund", env={"REPO_CHECKPOINTER_STORE": str(gallery)})
    assert "repo-checkpointer resolve" in text


def test_a_missing_store_is_an_error_and_is_not_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "There is no store in this folder or above it" in error(None, "threads")
    assert "There is no store at" in error(tmp_path / "nowhere", "threads")
    assert list(tmp_path.iterdir()) == []


def test_a_thread_goes_by_its_id_or_its_folder_even_if_it_looks_like_an_option(file_saver, folder):
    for thread_id in ("-1001", "Ada@example.com"):
        put(file_saver, {"who": thread_id}, thread_id)
    name = next(path.name for path in (folder / "threads").iterdir() if path.name.startswith("ada"))
    assert data(folder, "show", "-1001")["values"] == {"who": "-1001"}
    assert data(folder, "show", name)["thread_id"] == "Ada@example.com"
    assert "No such option" in error(folder, "show", name, "--jsn")


def test_reading_changes_no_byte_of_the_store(folder):
    with RepoSaver(folder) as saver:
        stories.tell_all(saver)
        stories.finished(saver, "long", turns=15)
    edit_snapshot(folder, "order", amount="sk-" + "a1" * 20)
    with log_path(folder, "refund").open("ab") as log:
        log.write(b'{"kind":"checkp')

    def state():
        return files_in(folder), {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    for is_fresh_clone in (False, True):
        if is_fresh_clone:
            shutil.rmtree(folder / ".local")
        before = state()
        for thread_id in ("order", "refund", "long"):
            for words in readings(thread_id):
                out(folder, *words)
        assert state() == before


def test_reading_needs_no_user_class_and_does_not_import_langgraph(file_saver, folder):
    Invoice = make_dataclass("Invoice", ["total"], namespace={"__module__": "billing.models"})
    stories.in_doubt(file_saver)
    stories.interrupted(file_saver, note=Invoice(42))
    script = """
import json, sys
from repo_checkpointer.__main__ import main
for words in json.loads(sys.argv[1]):
    main(words, standalone_mode=False)
sys.stderr.write(json.dumps(sorted({name.partition(".")[0] for name in sys.modules})))
"""
    commands = json.dumps(readings("order") + readings("refund"))
    done = subprocess.run([sys.executable, "-c", script, commands], cwd=folder.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 'note    {"total": 42}' in done.stdout
    assert [
        name for name in json.loads(done.stderr.splitlines()[-1]) if name.startswith(("lang", "billing", "pydantic"))
    ] == []


@pytest.mark.parametrize("thread_id", [HOSTILE, "asks"], ids=["in doubt", "interrupted"])
def test_stored_text_is_never_an_escape_or_markup(hostile, thread_id):
    for words in readings(thread_id):
        result = cli(hostile, *words)
        assert result.exit_code == 0
        printed = result.stdout_bytes.decode().replace(os.linesep, "\n") + result.stderr
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", printed), words
    assert r"\x1b[31m\x1b]0;title\x07[bold red]x[/] :smile: \u202e" in out(hostile, "show", thread_id)
    assert data(hostile, "show", thread_id)["values"][HOSTILE] == {HOSTILE: HOSTILE}


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("command", ["show", "log"])
def test_a_terminal_gets_colour_and_no_other_escape(hostile, command):
    ours, theirs = os.openpty()
    env = {"TERM": "xterm", "COLUMNS": "60", "LINES": "24", "PYTHONUTF8": "1"}
    with subprocess.Popen([EXECUTABLE, "--store", hostile, command, "asks"], stdout=theirs, env=env):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # How Linux says that the other side is closed.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    text, colours = re.subn(r"\x1b\[[0-9;]*m", "", screen.decode())
    assert colours and "\x1b" not in text and "\x07" not in text
    # Only headings and code are left for the terminal to fold.
    body = [line for line in text.splitlines() if command == "log" or (line[:2] == "  " and "config" not in line)]
    assert len(body) > 3 and max(map(len, body)) <= 60


def test_help_has_each_command_once_under_its_job():
    text = out(None, "--help")
    assert sorted(re.findall(r"^  ([a-z]+)  ", text, re.M)) == main.list_commands(click.Context(main))
    assert re.search(r"^Inspect:\n  threads +List the threads", text, re.M)
    assert re.search(r"^Remove data:\n  prune ", text, re.M)
