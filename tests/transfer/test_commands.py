import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from repo_checkpointer import RepoSaver, StorageError, copy_threads
from tests.backends.children import CONTEXT
from tests.internals import official_saver, open_database
from tests.support import cli, files_in, put

from .conftest import fail, succeed
from .graphs import FINISHED, answer, contents, start_job


@pytest.fixture
def closed_file(tmp_path):
    """A file that no program has open, alone in its folder."""
    (path := tmp_path / "old #1 ?%20" / "agent.db").parent.mkdir()
    with SqliteSaver.from_conn_string(path) as saver:
        start_job(saver, "a")
        put(saver, {"x": 1}, "b")
    return path


def test_import_makes_the_store_and_says_what_it_did(closed_file, folder):
    assert succeed(folder, "import", closed_file, "--thread", "b").output == "Imported 1 thread (1 checkpoint).\n"
    assert succeed(folder, "import", closed_file).output == "Imported 1 thread (5 checkpoints). 1 already there.\n"
    assert json.loads(succeed(folder, "import", closed_file, "--json", "--thread", "a").stdout) == [
        {"thread_id": "a", "checkpoints": 0, "changed": False, "notes": [], "error": None}
    ]


def test_import_leaves_a_closed_file_and_its_folder_as_they_were(closed_file, folder):
    before = files_in(closed_file.parent)
    succeed(folder, "import", closed_file)
    assert files_in(closed_file.parent) == before


def _save_and_die(path):
    with SqliteSaver.from_conn_string(path) as saver:
        start_job(saver)
        os.kill(os.getpid(), signal.SIGKILL)


def killed(target, *args):
    child = CONTEXT.Process(target=target, args=args)
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


def test_import_reads_what_a_killed_program_left_in_the_wal_and_leaves_it_there(tmp_path, file_saver, folder):
    path = tmp_path / "agent.db"
    assert killed(_save_and_die, path)
    before = [file.read_bytes() for file in (path, Path(f"{path}-wal"))]
    succeed(folder, "import", f"sqlite:///{path}")
    assert [file.read_bytes() for file in (path, Path(f"{path}-wal"))] == before
    answer(file_saver, "yes")
    assert answer(file_saver, "no") == FINISHED


def test_a_closed_file_that_changes_under_an_import_stops_it(closed_file, file_saver):
    def meddle(names):
        with SqliteSaver.from_conn_string(closed_file) as saver:
            put(saver, {"x": "grows " * 5000}, "c")
        return names

    with pytest.raises(StorageError, match="written to during"), open_database(str(closed_file), is_source=True) as old:
        copy_threads(official_saver(old), file_saver, progress=meddle)


def test_a_postgres_source_cannot_be_written(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
    with pytest.raises(StorageError, match="read-only"), open_database(postgres_url, is_source=True) as source:
        put(official_saver(source), {"x": 1})


def test_export_makes_the_tables_in_the_schema_that_the_url_names(file_saver, folder, postgres_url, tmp_path):
    start_job(file_saver)
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA agents")
        succeed(folder, "export", f"{postgres_url}&schema=agents")
        assert connection.execute("SELECT count(*) FROM agents.checkpoints").fetchone() == (5,)
    assert "does not hold the tables of PostgresSaver" in fail(tmp_path / "new", "import", postgres_url)
    succeed(tmp_path / "new", "import", f"{postgres_url}&schema=agents")
    assert contents(RepoSaver(tmp_path / "new")) == contents(file_saver)


def test_a_new_exported_file_is_for_its_owner_alone(file_saver, folder, tmp_path):
    put(file_saver, {"x": 1})
    succeed(folder, "export", path := tmp_path / "new.db")
    assert path.stat().st_mode & 0o077 == 0


def test_an_export_from_a_clone_warns_of_missing_secrets_in_two_lines(file_saver, folder, tmp_path):
    put(file_saver, {"tokens": [f"ghp_{letter * 36}" for letter in "abc"]})
    file_saver.close()
    shutil.rmtree(folder / ".local")
    words = [sys.executable, "-m", "repo_checkpointer", "--store", folder, "export", tmp_path / "out.db"]

    first, rest = subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()

    assert first.startswith("warning: Secret ") and "is not on this machine" in first
    assert rest == "warning: Left out 2 more warnings of the same kind."


def _copy_and_die(store, verb, other):
    """SIGKILL comes right after the target's first save."""
    target = RepoSaver if verb == "import" else SqliteSaver

    def fatal(method):
        def save(*args, **options):
            method(*args, **options)
            os.kill(os.getpid(), signal.SIGKILL)

        return save

    target.put, target.put_writes = fatal(target.put), fatal(target.put_writes)
    sys.exit(cli(store, verb, other).exit_code)


@pytest.mark.parametrize("verb", ["import", "export"])
def test_a_copy_that_is_killed_after_every_single_save_ends_whole(sqlite, file_saver, folder, verb):
    source, target = (sqlite.saver, file_saver)[:: 1 if verb == "import" else -1]
    start_job(source)
    answer(source, "yes")
    kills = 0
    while killed(_copy_and_die, folder, verb, sqlite.location):
        kills += 1
        assert kills < 40
    assert kills > 15
    assert contents(target) == contents(source)
    assert answer(target, "no") == FINISHED


def test_a_source_that_is_no_official_file_is_named_and_nothing_is_made(tmp_path, folder):
    (tmp_path / "notes.db").write_text("These are my notes, and no database.")
    (tmp_path / "empty.db").touch()
    with RepoSaver(f"sqlite:///{tmp_path}/ours.db") as ours:
        put(ours, {"x": 1})
    causes = {
        "missing.db": "There is no file",
        "notes.db": "not a database",
        "empty.db": "does not hold the tables",
        "ours.db": "repo-checkpointer move",
        "": "is a folder",
    }
    for name, cause in causes.items():
        assert cause in fail(folder, "import", tmp_path / name)
    assert "Name SqliteSaver's file" in fail(folder, "import", "redis://x")
    assert not folder.exists()
    assert not (tmp_path / "missing.db").exists()


@pytest.mark.parametrize("verb", ["import", "export", "move"])
def test_no_message_shows_a_password(file_saver, folder, postgres_server, verb):
    put(file_saver, {"x": 1})
    for url in (postgres_server.url("absent", login="postgres:hunter2"), "dbname=absent password=hunter2"):
        assert "hunter2" not in fail(folder, verb, url)


@pytest.mark.parametrize("extra", ["sqlite", "postgres"])
def test_a_missing_extra_is_named(folder, monkeypatch, tmp_path, extra):
    monkeypatch.setitem(sys.modules, f"langgraph.checkpoint.{extra}", None)
    source = tmp_path / "a.db" if extra == "sqlite" else f"postgresql:///a?host={tmp_path}"
    assert f'"langgraph-checkpoint-{extra}>=' in fail(folder, "import", source).partition("pip install")[2]
