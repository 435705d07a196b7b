"""`facts`, and copying facts with `move`, `import` and `export`."""

import json
from contextlib import contextmanager
from datetime import date

import pytest
from langgraph.store.postgres import PostgresStore

from repo_checkpointer import RepoSaver, RepoStore
from tests.facts.support import ANN, TOKEN, Model, edit, keys, snapshot_of, values
from tests.support import chat_graph, cli, config


def facts(location, *words, **options):
    return cli(location, "facts", *words, **options)


def test_a_fact_is_set_found_shown_and_forgotten(store, location):
    store.put(ANN, "drink", {"text": "tea"}, ttl=5)
    assert facts(location, "set", "users.ann", "drink", '{"text": "green teas"}').exit_code == 0
    assert facts(location, "set", "users.bob", "key", "-", input=json.dumps({"text": TOKEN})).exit_code == 0
    assert facts(location, "list").output == (
        'users.ann\n  drink  {"text": "green teas"}\nusers.bob\n  key  {"text": "[secret]"}\n'
    )
    [found] = json.loads(facts(location, "search", "tea", "users", "--json").output)
    assert (found["namespace"], found["ttl"], found["source"]) == (["users", "ann"], 5, "command")
    assert "Did you mean 'drink'?" in facts(location, "forget", "users.ann", "drink", "drnk").stderr
    assert facts(location, "forget", "users.ann", "drink").exit_code == 0
    history = facts(location, "show", "users.ann", "drink", "--history").output.splitlines()
    assert history[1::2] == ['{"text": "tea"}', '{"text": "green teas"}', "(deleted)"]
    assert facts(location, "prune", "--dry-run").output == "Would remove 3 versions.\n"
    assert facts(location, "prune").output == "Removed 3 versions.\n"
    assert values(store, ()) == {"key": {"text": TOKEN}}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["set", "users.ann", "k", "tea"], "VALUE, line 1"),
        (["set", "users.ann", "k", '"tea"'], "a fact is a JSON object"),
        (["set", "users..ann", "k", "{}"], "empty label"),
        (["set", "", "k", "{}"], "empty label"),
        (["show", "users.bob", "k"], "There is no fact 'k' in users.bob"),
    ],
)
def test_a_slip_gets_a_message(file_store, folder, words, message):
    file_store.put(ANN, "old", {})
    assert message in facts(folder, *words).stderr
    assert keys(file_store, ()) == ["old"]


def test_a_listing_goes_on_past_a_broken_namespace_and_prints_no_escape(file_store, folder):
    file_store.put(ANN, "k", {})
    file_store.put(("z\x1b[2J",), "\x1b[2J\n", {"text": "\x1b[2J\x9b"})
    snapshot_of(folder).write_text("{")
    listed = facts(folder, "list")
    assert (listed.exit_code, len(listed.stdout.splitlines())) == (1, 2)
    assert "facts.json, line 1" in listed.stderr
    assert not {"\x1b", "\x9b"} & set(listed.output)


@pytest.mark.parametrize("back_end", ["sqlite", "postgres"])
def test_move_takes_facts_with_their_history_secrets_edits_and_refreshes(folder, new_location, back_end, later):
    store = RepoStore(folder, index=Model().index)
    store.put(ANN, "login", {"text": TOKEN}, ttl=10)
    store.put(ANN, "drink", {"text": "tea"})
    later(6)
    store.search(ANN, query="tea")
    later(6)
    edit(folder, drink={"text": "coffee"})
    target = new_location(back_end)
    assert cli(folder, "move", target).exit_code == 0
    moved = RepoStore(target)
    assert values(moved) == {"login": {"text": TOKEN}, "drink": {"text": "coffee"}}
    assert [version.source for version in moved.history(ANN, "drink")] == ["program", "edit"]


@pytest.fixture(params=["sqlite", "postgres"])
def official(request, tmp_path):
    """A place for an official store, and what opens it."""
    if request.param == "sqlite":
        where, kind = str(tmp_path / "official.db"), pytest.importorskip("langgraph.store.sqlite").SqliteStore
    else:
        where, kind = request.getfixturevalue("postgres_url"), PostgresStore

    @contextmanager
    def opened():
        with kind.from_conn_string(where) as store:
            store.setup()
            yield store

    return where, opened


def test_import_keeps_times_and_ttls_and_undoes_nothing_when_it_runs_again(official, file_store, folder, later):
    where, opened = official
    with opened() as theirs:
        for key in ("same", "changed here", "deleted here", "changed there"):
            theirs.put(ANN, key, {"n": 1, "login": TOKEN})
        theirs.put(("brief",), "k", {}, ttl=5)
        theirs.put(("brief",), "expired", {}, ttl=-1)
        assert cli(folder, "import", where).output == "Imported 5 facts.\n"
        ours, original = file_store.get(ANN, "same"), theirs.get(ANN, "same")
        assert (ours.value, ours.updated_at.utctimetuple()) == (original.value, original.updated_at.utctimetuple())
        file_store.put(ANN, "changed here", {"n": 2})
        file_store.delete(ANN, "deleted here")
        theirs.put(ANN, "changed there", {"n": 3})
        theirs.put(ANN, TOKEN, {})
    again = cli(folder, "import", where, "--json")
    assert (again.exit_code, again.stdout) == (1, "[]\n")
    assert "must stay out of git" in again.stderr
    assert "Imported 1 fact. 4 already there" in again.stderr
    later(6)
    assert {key: value["n"] for key, value in values(file_store, ()).items()} == {
        "same": 1,
        "changed here": 2,
        "changed there": 3,
    }


def test_export_writes_threads_and_facts_that_the_official_store_reads(official, file_store, folder, tmp_path):
    where, opened = official
    chat_graph(RepoSaver(folder)).invoke({"messages": "hi"}, config())
    file_store.put(ANN, "trip", {"on": date(2026, 5, 3), "login": TOKEN, "long": "word " * 5000})
    assert cli(folder, "export", where).output.startswith("Exported 1 fact.\nExported 1 thread")
    assert "Exported 0 facts. 1 already there" in cli(folder, "export", where).output
    with opened() as theirs:
        assert values(theirs) == {"trip": {"on": "2026-05-03", "login": TOKEN, "long": "word " * 5000}}
    assert cli(tmp_path / "back", "import", where).output.startswith("Imported 1 fact.\nImported 1 thread")
    with opened() as theirs:
        theirs.put(ANN, "trip", theirs.get(ANN, "trip").value)
    cli(folder, "import", where)
    assert file_store.get(ANN, "trip").value["on"] == date(2026, 5, 3)
