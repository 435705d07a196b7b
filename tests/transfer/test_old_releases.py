"""Databases that old releases of LangGraph wrote. old_graphs.py says how, and has their graphs."""

import gzip
import json
import sqlite3
import zipfile
from base64 import b64encode
from contextlib import closing

import pytest
from langgraph.channels import EphemeralValue, LastValue
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, Send

from repo_checkpointer import RepoSaver
from tests.support import cli, config, files_in, latest_values, put
from tests.transfer.conftest import fail, succeed
from tests.transfer.old_graphs import SAMPLES, VALUES, graph_of

# No thread of their graphs shows what follows the node that ran last, or that nothing does.
UNKNOWN_WITHOUT_EDGES = {"alone", "values", "nested", "failed", "asks", "then", "then over"}
UNKNOWN = {"0.2.14": UNKNOWN_WITHOUT_EDGES, "0.2.60": UNKNOWN_WITHOUT_EDGES, "0.3.20": UNKNOWN_WITHOUT_EDGES}
UNKNOWN["0.4.10"] = {"then"}


def sample(release, folder):
    path = folder / f"{release}.db"
    path.write_bytes(gzip.decompress((SAMPLES / f"{release}.db.gz").read_bytes()))
    return path


def told_by(path):
    with closing(sqlite3.connect(path)) as database:
        return {thread_id: json.loads(nodes) for thread_id, nodes in database.execute("SELECT * FROM told")}


def rows(store):
    return {row["thread_id"]: row for row in json.loads(succeed(store, "threads", "--json").stdout)}


def deletes(store, *words):
    return set(json.loads(cli(store, "delete", "--dry-run", "--json", *words).stdout)["checkpoints"])


@pytest.fixture(scope="module", params=UNKNOWN)
def imported(request, tmp_path_factory):
    """A release, its database, and a store that has all of it."""
    folder = tmp_path_factory.mktemp("old")
    source = sample(request.param, folder)
    succeed(folder / "store", "import", source)
    return request.param, source, folder / "store"


def test_what_is_next_is_what_the_release_said_or_is_shown_as_unknown(imported):
    release, source, store = imported
    wanted = {name: ["?"] if name in UNKNOWN[release] else nodes for name, nodes in told_by(source).items()}
    found = {name: row for name, row in rows(store).items() if name in wanted}
    assert {name: row["next"] for name, row in found.items()} == wanted
    assert [name for name, row in found.items() if (row["status"] == "done") != (wanted[name] == [])] == []
    assert "does not say what is next" in succeed(store, "show", "then").stdout


def test_only_threads_that_are_known_to_have_ended_are_swept(imported):
    release, source, store = imported
    ended = {name for name, nodes in told_by(source).items() if not nodes}
    proven = ended if release == "0.4.10" else {"loop over", "two turns over"}
    assert deletes(store, "--status", "done") == deletes(store, "--older-than", "0s") == proven
    assert deletes(store, "chain over") == {"chain over"}
    assert deletes(store, "--status", "done", "--force") == ended - UNKNOWN[release]


def test_a_thread_is_not_swept_because_another_one_ended_there(tmp_path, folder):
    # Another graph, or a later version of this one, may have a breakpoint there and leave the very same checkpoints.
    source = sample("0.2.60", tmp_path)
    with closing(sqlite3.connect(source)) as database, database:
        database.execute(
            "INSERT INTO checkpoints SELECT 'one turn', checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, "
            "checkpoint, metadata FROM checkpoints WHERE thread_id = 'two turns over' ORDER BY checkpoint_id LIMIT 4"
        )
    succeed(folder, "import", source, "--thread", "one turn", "--thread", "two turns over")
    assert deletes(folder, "--status", "done") == {"two turns over"}
    assert deletes(folder, "one turn") == {"one turn"}


def test_the_values_of_that_time_come_back(imported):
    kept = latest_values(RepoSaver(imported[2]), "values")["kept"]
    for message in kept["messages"]:
        message.model_extra.pop("example", None)  # A field that messages had then.
    assert kept == VALUES


def test_a_second_import_changes_nothing(imported):
    _, source, store = imported
    assert "Imported 0 threads" in succeed(store, "import", source).stdout


@pytest.mark.parametrize("release", ["0.2.14", "0.2.60"])
def test_waiting_threads_go_on_where_they_stood(release, tmp_path, folder):
    wanted = {"edge": "abc", "branch": "eb", "sends": "gbb", "join": "acbd", "alone": "mb"}
    succeed(folder, "import", sample(release, tmp_path), *(f"--thread={name}" for name in wanted))
    assert rows(folder)["edge"]["next"] == ["b"]  # Only threads that were not imported show that.
    with RepoSaver(folder) as saver:
        ran = {name: graph_of(name, saver).invoke(None, config(name))["ran"] for name in wanted}
    assert {name: "".join(nodes) for name, nodes in ran.items()} == wanted
    assert {row["status"] for row in rows(folder).values()} == {"done"}


def test_an_old_question_can_be_answered(tmp_path, folder):
    succeed(folder, "import", sample("0.2.60", tmp_path), "--thread", "asks")
    assert rows(folder)["asks"]["status"] == "interrupted"
    with RepoSaver(folder) as saver:
        assert graph_of("asks", saver).invoke(Command(resume="yes"), config("asks"))["ran"] == ["k", "yes"]


def test_what_format_1_imported_is_not_done_and_another_import_tells_the_rest(tmp_path, folder):
    # The released code wrote this store, with: import 0.2.60.db --thread NAME ...
    with zipfile.ZipFile(SAMPLES / "0.2.60-in-format-1.zip") as archive:
        archive.extractall(folder)
    wanted = {"first": ["a"], "branch": ["b"], "sends": ["b", "b"], "edge": ["?"], "chain over": ["?"]}
    assert {name: row["next"] for name, row in rows(folder).items()} == wanted
    assert deletes(folder, "--status", "done") == deletes(folder, "--older-than", "0s") == set()
    succeed(folder, "import", sample("0.2.60", tmp_path), *(f"--thread={name}" for name in wanted))
    assert {name: row["next"] for name, row in rows(folder).items()} == wanted | {"edge": ["b"], "chain over": []}
    succeed(folder, "verify")


def test_old_metadata_and_sends_do_not_give_a_private_channel_away(sqlite, folder):
    metadata = {"source": "loop", "step": 1, "writes": {"a": {"note": "diagnosis"}}}
    put(sqlite.saver, {"note": "diagnosis"}, metadata=metadata, pending_sends=[Send("b", "diagnosis")])
    succeed(folder, "import", sqlite.location, "--private", "note")
    assert rows(folder)["t"]["next"] == ["b"]
    assert b"diagnosis" not in b"".join(files_in(folder, local=False).values())


def test_a_secret_object_in_old_json_stays_out_of_git(sqlite, folder):
    secret = {"lc": 2, "type": "constructor", "id": ["pydantic", "types", "SecretStr"], "args": ["hunter2"]}
    put(sqlite.saver, {})
    checkpoint = sqlite.saver.get_tuple(config()).checkpoint | {"channel_values": {"pin": secret}}
    with sqlite.saver.cursor() as cursor:
        stored = json.dumps(checkpoint).encode(), json.dumps({"writes": {"a": {"pin": secret}}}).encode()
        cursor.execute("UPDATE checkpoints SET type = 'json', checkpoint = ?, metadata = ?", stored)
    succeed(folder, "import", sqlite.location)
    assert latest_values(RepoSaver(folder))["pin"].get_secret_value() == "hunter2"
    assert b"hunter2" not in b"".join(files_in(folder, local=False).values())


def test_the_tables_of_langgraph_0_1_are_named_as_the_cause(tmp_path, folder):
    assert "LangGraph 0.1 or earlier" in fail(folder, "import", sample("0.1.19", tmp_path))


def test_postgres_tables_without_task_paths_and_with_serialized_sends_are_read(postgres_url, folder):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        kind, data = saver.serde.dumps_typed([Send("b", 1)])
        saved = put(saver, {"n": 1}, parent=put(saver, {"n": 0}), v=1, pending_sends=[kind, b64encode(data).decode()])
        saver.put_writes(saved, [("__error__", "down")], "task")
        saver.conn.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    succeed(folder, "import", postgres_url)
    assert [(row["status"], row["next"]) for row in rows(folder).values()] == [("failed", ["b"])]


def test_a_checkpoint_of_a_later_layout_is_not_done(file_saver, folder):
    put(file_saver, {"goes:to:a": None}, v=5)
    assert (rows(folder)["t"]["status"], deletes(folder, "--older-than", "0s")) == ("pending", set())


@pytest.mark.parametrize("stop", ["one", "two"])
def test_a_bare_pregel_graph_at_a_breakpoint_is_not_done(file_saver, folder, stop):
    nodes = {
        "one": NodeBuilder().subscribe_only("a").do(str.upper).write_to("b"),
        "two": NodeBuilder().subscribe_only("b").do(str.lower).write_to("c"),
    }
    channels = {"a": EphemeralValue(str), "b": LastValue(str), "c": LastValue(str)}
    graph = Pregel(nodes=nodes, channels=channels, input_channels="a", output_channels="c", checkpointer=file_saver)
    graph.invoke("x", config(), interrupt_before=[stop])
    assert (rows(folder)["t"]["status"], deletes(folder, "--status", "done")) == ("pending", set())


def test_a_sqlite_file_can_be_imported_into_itself(tmp_path):
    path = tmp_path / "both.db"
    with SqliteSaver.from_conn_string(str(path)) as saver:
        for n in range(6):
            put(saver, {"text": f"{n} " * 500_000}, str(n))  # Enough for SQLite to move its -wal into the file.
    assert "Imported 6 threads" in succeed(f"sqlite:///{path}", "import", path).stdout
    with RepoSaver(f"sqlite:///{path}") as ours, SqliteSaver.from_conn_string(str(path)) as theirs:
        assert latest_values(ours, "5") == latest_values(theirs, "5")
