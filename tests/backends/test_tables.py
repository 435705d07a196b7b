"""What people do to a table with SQL, on both databases."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from repo_checkpointer import CorruptionError, RepoSaver

from ..support import approval_graph, chat_graph, config, latest_values, put

LOG = "threads/t/state.events.jsonl"


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, new_location):
    return new_location("sqlite") if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def sql(location):
    def run(statement):
        is_sqlite = location.startswith("sqlite:///")
        connection = sqlite3.connect(location.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(location)
        with closing(connection), connection:
            connection.execute(statement)

    return run


def test_a_snapshot_edited_with_sql_is_a_hand_edit(saver, storage, sql):
    graph = approval_graph(saver)
    graph.invoke({"amount": 100}, config())
    document = json.loads(storage.read("threads/t/state.json"))
    document["values"]["amount"] = 5
    sql(f"UPDATE repo_checkpointer SET data = '{json.dumps(document)}' WHERE name = 'threads/t/state.json'")
    assert graph.get_state(config()).values["amount"] == 5


def test_a_deleted_row_is_damage_and_not_a_shorter_history(location, saver, sql):
    chat_graph(saver).invoke({"messages": ["hi"]}, config())
    sql(f"DELETE FROM repo_checkpointer WHERE name = '{LOG}' AND number = 3")
    with RepoSaver(location) as fresh, pytest.raises(CorruptionError, match=f"{LOG}, line 3"):
        fresh.get_tuple(config())


def test_a_cursor_notices_a_log_that_was_rolled_back_and_went_on_differently(storage, other, sql):
    storage.write_log(LOG, [b"1", b"2"])
    cursor = storage.read_log(LOG).cursor
    sql("DELETE FROM repo_checkpointer WHERE number = 2")
    other.append(LOG, b"b", other.append(LOG, b"a", other.read_log(LOG).cursor))
    assert storage.read_log(LOG, cursor)[:2] == ([b"1", b"a", b"b"], 1)


def test_a_dropped_table_is_made_again(saver, sql):
    for n in range(8):
        put(saver, {"n": n})
    sql("DROP TABLE repo_checkpointer")
    assert saver.get_tuple(config()) is None
    put(saver, {"n": "new"})
    assert latest_values(saver) == {"n": "new"}


def test_a_store_shares_a_database_with_other_tables(saver, sql):
    sql("CREATE TABLE orders (id integer)")
    assert list(saver.list(None)) == []
    sql("CREATE TABLE repo_checkpointer (reading_made_none integer)")
    sql("DROP TABLE repo_checkpointer")
    put(saver, {"n": 1})
    sql("INSERT INTO orders VALUES (1)")
    assert latest_values(saver) == {"n": 1}


def test_a_store_made_beside_another_savers_tables_says_once_how_to_import_them(saver, sql, caplog):
    sql("CREATE TABLE checkpoints (thread_id text)")
    put(saver, {"n": 1})
    put(saver, {"n": 2})
    assert [message.endswith("import SOURCE") for message in caplog.messages] == [True]
