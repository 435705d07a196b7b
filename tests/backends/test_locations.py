import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from repo_checkpointer import RepoCheckpointerError, RepoSaver, UsageError
from tests.internals import open_storage

from ..support import ROOT, chat_graph, cli, config, latest_values, put


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, tmp_path):
    for name in ("PGHOST", "PGHOSTADDR", "PGPORT", "PGUSER", "PGDATABASE", "PGOPTIONS", "PGSERVICE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


def all_text_of(error):
    """Also of the exceptions that a traceback hides, since an error tracker shows those."""
    chained = [all_text_of(inner) for inner in (error.__cause__, error.__context__) if inner]
    return "".join([repr(error), repr(vars(error)), *traceback.format_exception_only(error), *chained])


def test_three_slashes_are_relative_and_four_absolute(tmp_path):
    spellings = ["sqlite:///a b.db", "sqlite:///./x/../a%20b.db", f"SQLite+aiosqlite:///{tmp_path}/a b.db"]
    assert {open_storage(url).location for url in spellings} == {f"sqlite:///{tmp_path}/a b.db"}


@pytest.mark.parametrize("name", ["agent.db", "50% ?.SQLite3", "no-ending"])
def test_a_sqlite_file_that_is_named_like_a_folder_is_refused_with_its_url(name):
    with RepoSaver(url := f"sqlite:///{name.replace('%', '%25').replace('?', '%3F')}") as saver:
        chat_graph(saver).invoke({"messages": ["hi"]}, config())
    with pytest.raises(UsageError, match="is a file") as caught:
        RepoSaver(Path(name))
    assert f"write {url}\n" in str(caught.value)
    assert f"write {url}\n" in cli(name, "threads").stderr


def test_a_new_name_like_a_sqlite_files_makes_no_folder_unless_one_is_there():
    cli("old", "init")
    refused = cli("old", "move", "new.db")
    assert (refused.exit_code, "sqlite:///new.db" in refused.stderr, Path("new.db").exists()) == (1, True, False)
    Path("new.db").mkdir()
    assert cli("old", "move", "new.db").exit_code == 0


def test_a_sqlite_file_may_have_any_name(tmp_path, opened):
    storage = opened("sqlite:///new/50%25 %3F#é.db")
    storage.write("a.json", b"1")
    assert (tmp_path / "new/50% ?#é.db").is_file()
    assert opened(storage.location).read("a.json") == b"1"


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("postgresql://ann@localhost/shop", "postgresql://ann@localhost/shop"),
        ("postgres://ann:pw@LocalHost:5432/shop?application_name=x", "postgresql://ann@localhost/shop"),
        ("postgresql+psycopg:///shop?host=localhost&user=ann&schema=public", "postgresql://ann@localhost/shop"),
        ("postgresql://ann@localhost", "postgresql://ann@localhost/ann"),
        ("postgresql://ann@localhost:6543/a%20b", "postgresql://ann@localhost:6543/a%20b"),
        ("postgresql://localhost/shop?schema=runs", "postgresql://localhost/shop?schema=runs"),
        ("postgresql://localhost/shop?options=-csearch_path%3DRuns,public", "postgresql://localhost/shop?schema=runs"),
        ("postgresql://localhost/shop?sslmode=verify-full", "postgresql://localhost/shop?sslmode=verify-full"),
        ("postgresql://%2Ftmp%2Fsockets%2F/shop", "postgresql:///shop?host=/tmp/sockets"),
        ("postgresql://[::1]:6543/shop", "postgresql:///shop?host=::1&port=6543"),
        ("postgresql://localhost:1,localhost:2/shop", "postgresql:///shop?host=localhost,localhost&port=1,2"),
    ],
)
def test_a_postgres_location_has_one_spelling(url, location):
    assert open_storage(url).location == open_storage(location).location == location


def test_a_postgres_location_names_what_the_environment_filled_in(monkeypatch):
    monkeypatch.setenv("PGHOST", "localhost")
    monkeypatch.setenv("PGDATABASE", "shop")
    assert open_storage("postgresql://").location == "postgresql://localhost/shop"


@pytest.mark.parametrize(
    "location",
    [
        "sqlite://agent.db",
        "sqlite:///",
        "sqlite:agent.db",
        "sqlite:///:memory:",
        "sqlite:///agent.db?password=hunter2",
        "mysql://ann:hunter2@localhost/shop",
        "postgresql://ann:x@hunter2@localhost/shop",
        "postgresql://ann:hunter2/x@localhost/shop",
        "postgresql://ann:12/hunter2@localhost/shop",
        "postgresql://ann:hunter2%zz@localhost/shop",
        "postgresql://ann:hunter2%ff@localhost/shop",
        "postgresql://ann:hunter2/shop",
        "postgresql://ann:hunter2@[::1/shop",
        "postgresql://localhost?password=hunter2@x",
        "postgresql://localhost/shop?password=x&hunter2",
        "postgresql://ann:hunter2@localhost/shop?shema=runs",
        "postgresql://ann:hunter2@localhost/shop?schema=a%22b",
        " postgresql://ann:hunter2@localhost/shop",
        "jdbc:postgresql://localhost/shop?password=hunter2",
        "host=localhost password=hunter2",
        "",
        ":memory:",
        "file::memory:?cache=shared",
        "sqlite:///file::memory:",
        "file:agent?mode=rwc",
        "file:///var/agent",
        "service=prod",
        "user=ann port=5432",
        "Server=localhost;Database=shop;Pwd=hunter2",
        "Data Source=agent",
        "postgresql//ann:hunter2@localhost/shop",
        "postgres:/ann:hunter2@localhost/shop",
        "sqlite3:agent",
        "ann:hunter2@localhost/shop",
        "localhost:5432/shop",
        "db:5432",
        "db.example.com:26257/shop",
        "user:hunter2@db.example.com:26257",
        "user:hunter2@db.example.com/shop",
        "agent.db?mode=rwc",
        "postgresql://ann:hunter2@localhost/shop?pool_size=0",
        Path("mysql://ann:hunter2@localhost/shop"),
        Path("postgresql://ann:hunter2@localhost/shop"),
    ],
    ids=str,
)
def test_a_bad_location_is_refused_without_its_password(location, tmp_path):
    with pytest.raises(UsageError, match=r"sqlite:///|postgresql://|\?schema=|\?pool_size=") as caught:
        RepoSaver(location)
    assert "hunter2" not in all_text_of(caught.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["$DATABASE_URL", "${STORE}/runs", "%STORE%"])
def test_a_variable_that_was_not_expanded_is_refused(name):
    with pytest.raises(UsageError, match="variable that nothing has expanded"):
        RepoSaver(name)


@pytest.mark.parametrize("name", [":memory:", "service=prod", "file:agent", "localhost:5432", "$STORE"])
def test_a_folder_with_a_refused_name_opens_if_it_holds_a_store(name, tmp_path):
    (tmp_path / name).mkdir()
    with pytest.raises(UsageError):
        RepoSaver(name)
    with RepoSaver(tmp_path / name) as saver:
        put(saver, {"n": 1})
    assert latest_values(RepoSaver(name)) == {"n": 1}


@pytest.mark.parametrize(
    "name", ["env=prod", "user=ann/runs", "runs/2025-01-02T10:30:00", "10:30", "postgres", "postgres/runs", "ann@shop"]
)
def test_an_odd_name_that_is_no_databases_is_a_folder(name, tmp_path):
    assert open_storage(name).location == str(tmp_path / name)


@pytest.mark.parametrize("name", ["tenant:1001", "run:2025/store", "runs/lr=0.1 user=ann", "runs/a;port=1"])
def test_a_name_that_is_made_from_an_id_is_a_folder(name, tmp_path):
    assert open_storage(name).location == str(tmp_path / name)


@pytest.mark.parametrize("name", ["user=ann", "file:1", "v1.2:2025", "$STORE", ":memory:", "a:b@c"])
def test_a_refusal_says_how_to_have_a_folder_of_that_name(name, tmp_path):
    with pytest.raises(UsageError, match=r"start it with \./"):
        RepoSaver(name)
    assert open_storage(f"./{name}").location == str(tmp_path / name)


@pytest.mark.parametrize("location", ["sqlite:///:memory:", "sqlite://agent.db", "sqlite:///agent.db?mode=ro"])
async def test_a_bad_sqlite_url_is_refused_at_once_on_an_event_loop_too(location):
    with pytest.raises(UsageError):
        RepoSaver(location)


def test_a_working_folder_that_is_gone_does_not_matter_to_an_absolute_path(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert open_storage(tmp_path / "store").location == str(tmp_path / "store")


@pytest.mark.parametrize(
    ("login", "query"), [("ann:hunter2%40x", ""), ("ann", "&password=hunter2@x&sslpassword=hunter2")]
)
def test_no_password_shows_whether_it_is_right_wrong_or_useless(server, login, query):
    def shown(action):
        with pytest.raises(RepoCheckpointerError) as caught:
            action()
        return all_text_of(caught.value)

    schema = server.new_store().rpartition("=")[2]
    url = f"{server.url(login=login)}{query}&schema={schema}"
    server.sql("DROP ROLE IF EXISTS ann; CREATE ROLE ann LOGIN PASSWORD 'other'")
    with RepoSaver(url) as saver:

        def run():
            return chat_graph(saver).invoke({"messages": ["hi"]}, config())

        wrong, in_cli = shown(run), cli(url, "threads").output
        server.sql("ALTER ROLE ann PASSWORD 'hunter2@x'")
        forbidden = shown(run)
        server.sql(f"CREATE SCHEMA {schema} AUTHORIZATION ann")
        assert len(run()["messages"]) == 2
    stored = repr(server.sql(f"SELECT name, data FROM {schema}.repo_checkpointer"))
    server.sql("DROP OWNED BY ann")

    assert "password authentication failed" in wrong and "password authentication failed" in in_cli
    assert "permission denied" in forbidden and "?schema=NAME" in forbidden
    assert "hunter2" not in wrong + in_cli + forbidden + stored + repr(saver) + repr(vars(saver._store.storage))


def test_psycopg_is_needed_only_for_postgres_and_its_absence_names_the_extra():
    program = """
import sys
sys.modules["psycopg"] = None
sys.path.append(sys.argv[2])
from tests.internals import open_storage
open_storage("sqlite:///a.db").write("a.json", b"1")
open_storage(sys.argv[1])
"""
    done = subprocess.run([sys.executable, "-c", program, "postgresql:///shop", ROOT], capture_output=True, text=True)
    assert Path("a.db").is_file()
    assert "UsageError" in done.stderr and 'pip install "psycopg[binary,pool]>=' in done.stderr
