"""What the command line shows of sessions, and how it imports them."""

import asyncio
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from agents import SQLiteSession
from agents.extensions.memory import AdvancedSQLiteSession
from agents.testing import function_call
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.cli.stories import HOSTILE, out, squeezed
from tests.cli.test_report import SEARCH, in_browser, needs_chromium, words_of
from tests.maintenance import support
from tests.maintenance.support import LARGE, TOKEN, findings
from tests.openai_agents import desk
from tests.openai_agents.desk import items, said, say, sqlite_session, user
from tests.support import ROOT, chat_graph, cli, config, files_in


def printed(location, *words):
    return json.loads(cli(location, *words, "--json").stdout)


def test_sessions_are_listed_with_their_status_and_what_waits(saver, location):
    support.say(location, "a graph's thread")
    say(location, "Ann Lee", "one", metadata={"user_id": "ann"})
    say(location, "running", "one")
    desk.ask_for_refund(location, "waiting")
    desk.ask_for_refund(location, "unfinished")
    desk.decide(location, "unfinished", "approve")
    desk.stop_after_refund(location, "failed")
    desk.refund_in_doubt(location, "in_doubt")
    with saver.lease("running"):
        rows = printed(location, "sessions")
    assert [row["status"] for row in rows] == ["in_doubt", "failed", "unfinished", "waiting", "running", "done"]
    assert [row["session_id"] for row in printed(location, "sessions", "--where", "user_id=ann")] == ["Ann Lee"]
    _, line = cli(location, "sessions", "--status", "waiting").stdout.splitlines()
    assert line.split()[:3] == ["waiting", "waiting", "2"] and line.endswith('refund(order="17")')

    statuses = {row["thread_id"]: row["status"] for row in printed(location, "threads") if row["is_session"]}
    assert len(statuses) == 6 and (statuses["waiting"], statuses["unfinished"]) == ("interrupted", "pending")
    assert cli(location, "threads").stdout.count("(session") == 6
    stats = printed(location, "stats")
    assert stats["oldest_waiting"]["thread_id"] == "waiting" and len(stats["calls_in_doubt"]) == 1
    assert [call["result"] for call in printed(location, "calls", "failed")] == ["refunded 17"]
    assert cli(location, "report", "--json").exit_code == 0


def test_a_damaged_session_is_listed_whatever_the_filter(folder):
    say(folder, "ann", "one")
    desk.damage(folder, "ann", desk.JOURNAL, 2)
    for words in (["sessions", "--status", "waiting"], ["threads"], ["show", "ann"], ["log", "ann"]):
        result = cli(folder, *words)
        assert result.exit_code == 1 and "journal.jsonl, line 2" in result.stderr


def test_show_gives_the_conversation_what_waits_and_the_way_on(location):
    say(location, "ann", f"Use {TOKEN} \x1b[31m[bold]now", LARGE)
    desk.ask_for_refund(location, "ann")
    text = cli(location, "show", "ann").stdout
    assert "Use [secret] \\x1b[31m[bold]now" in text and len(text) < 2500
    assert LARGE.strip() in cli(location, "show", "ann", "--full").stdout
    assert "Waits for approval" in text and 'refund(order="17")' in text
    approval_id = text.split("session.approve('")[1][:12]
    desk.use(location, "ann", lambda session: session.approve(approval_id))
    view = printed(location, "show", "ann")
    assert view["status"] == "unfinished" and view["advice"][0].startswith("await session.run(agent)")
    assert [item["role"] for item in view["conversation"]][-3:] == ["assistant", "user", "call"]
    for words in (["show", "ann", "3"], ["diff", "ann"], ["edit", "ann", "--set", "a=1"]):
        assert "is a session, which has no checkpoints" in cli(location, *words).stderr


def test_show_says_why_a_run_stopped_and_how_to_settle_its_call(folder):
    desk.stop_after_refund(folder, "failed")
    assert "stopped by ConnectionError('The provider is down.')" in cli(folder, "show", "failed").stdout
    desk.refund_in_doubt(folder, "ann")
    settle = printed(folder, "show", "ann")["advice"][0].split()
    assert cli(folder, *settle[settle.index("resolve") :]).exit_code == 0
    assert printed(folder, "show", "ann")["status"] != "in_doubt"


def test_an_error_is_shown_with_its_lines(folder):
    with suppress(ConnectionError):
        desk.run(folder, "ann", "Hello", ConnectionError("It is down.\nTry later."))
    assert "stopped by ConnectionError: It is down.\nTry later." in "\n".join(squeezed(out(folder, "show", "ann")))
    assert "ConnectionError: It is down. Try later." in out(folder, "log", "ann")
    assert "ConnectionError: It is down.\nTry later." in out(folder, "report", "-o", "-")


def test_the_report_of_a_session_has_its_conversation_decisions_run_and_ledger(location):
    desk.ask_for_refund(location, "ann")
    desk.decide(location, "ann", "approve")
    desk.run(location, "ann", None, "Done.", asks=True)
    for call_id in ("c2", "c3"):
        desk.run(location, "ann", "More.", [function_call("refund", {"order": call_id}, call_id=call_id)], asks=True)
        if call_id == "c2":
            desk.use(location, "ann", lambda session: session.reject("c2", by="eve", message="Too late."))
            desk.run(location, "ann", None, "Sorry.", asks=True)
    page = out(location, "report", "ann", "-o", "-")
    text = re.sub(r" [-0-9]{10} [:0-9]{8}", "", words_of(page))
    [waits] = printed(location, "show", "ann")["waiting"]
    for expected in (
        f'Waits for approval {waits["id"]} · asked by Desk · refund(order="c3") Run of Desk started input: More.',
        f"How to go on await session.approve('{waits['id']}'",
        'Conversation user Refund order 17. call refund(order="17") output refunded 17 assistant Done.',
        'Decisions approved by bob refund(order="17") rejected by eve refund(order="c2") Too late. Ledger refund done',
    ):
        assert expected in text
    assert 'id="filter"' not in page and "No checkpoint yet" not in page
    assert 'rejected by eve refund(order="c2")' in squeezed(out(location, "show", "ann"))


def test_the_report_lists_each_session_once_and_first_those_that_need_a_person(folder):
    desk.refund_in_doubt(folder, "doubted")
    desk.ask_for_refund(folder, "approved")
    desk.decide(folder, "approved", "approve")
    desk.ask_for_refund(folder, "waiting", metadata={"user_id": "ann"})
    say(folder, "both", "Hello.")
    support.say(folder, "a graph's thread", thread="both")
    say(folder, "over", "Hello.")
    page = out(folder, "report", "-o", "-")
    order = ["doubted", "waiting", "approved", "over", "both"]
    assert [words_of(cell) for cell in re.findall(r'<td class="name">(.*?)<td', page)] == order
    assert re.findall(r"<h2>(\w+)", page) == [*order, "both"]
    assert "1 thread and 4 sessions" in page and "3 need a person" in page
    assert "waiting interrupted session, waiting for approval ann Refund order 17." in words_of(page)
    assert [one["session_id"] for one in printed(folder, "report", "--limit", "1")["sessions"]] == ["over"]
    desk.damage(folder, "waiting", desk.ITEMS, 2)
    damaged = cli(folder, "report", "-o", "-")
    assert damaged.exit_code == 1 and "items.jsonl, line 2" in damaged.stdout and "<h2>over" in damaged.stdout


@needs_chromium
def test_in_a_browser_sessions_are_filtered_and_their_text_stays_text(folder, tmp_path):
    desk.ask_for_refund(folder, "waiting", "Refund my order.")
    desk.ask_for_refund(folder, "rejected", HOSTILE, metadata={"user_id": HOSTILE})
    desk.use(folder, "rejected", lambda session: session.reject("c1", by=HOSTILE, message=HOSTILE))
    say(folder, "over", "Hello.")
    page = in_browser(folder, tmp_path, width=400, search=SEARCH)
    assert page["found"] == [["waiting", "rejected", "over"], ["waiting"], ["waiting", "rejected"], []]
    assert (page["title"], page["injected"], page["overflow"]) == ("Checkpoints", 0, 0)
    assert "\u202e" not in page["text"]


def test_an_encrypted_session_is_shown_without_its_content(folder):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    desk.ask_for_refund(folder, "ann", serde=serde, metadata={"user_id": "ann"})
    for words in (["sessions"], ["show", "ann"], ["log", "ann"], ["report", "-o", "-"]):
        text = cli(folder, *words).stdout
        assert "[opaque]" in text and "efund" not in text
    assert "serializer" in cli(folder, "sessions", "--where", "user_id=ann").stderr
    assert findings(folder) == []


def test_items_of_any_shape_are_shown(folder):
    odd = [{}, {"role": 1, "content": [None, {"type": "input_image"}]}, {"name": 1, "arguments": 2}, "text", [1]]
    desk.use(folder, "ann", lambda session: session.add_items(odd))
    assert [item["value"] for item in printed(folder, "show", "ann")["conversation"]] == odd
    assert "[input_image]" in cli(folder, "log", "ann").stdout
    assert "[input_image]" in out(folder, "report", "-o", "-")


def test_log_has_the_items_the_decisions_and_what_was_popped(location):
    desk.ask_for_refund(location, "ann")
    desk.decide(location, "ann", "approve")
    desk.run(location, "ann", None, "Done.", asks=True)
    roles = [event["role"] for event in printed(location, "log", "ann")]
    assert roles == ["run started", "user", "call", "asks", "approved", "output", "assistant", "run ended"]
    desk.use(location, "ann", lambda session: session.pop_item())
    done, pop = cli(location, "log", "ann", "-n", "2").stdout.splitlines()
    assert done.endswith("Done.") and pop.endswith("back to 3 of the items")


def test_log_follows_a_session(folder):
    desk.use(folder, "ann", lambda session: session.add_items(user("one")))
    words = [sys.executable, "-m", "repo_checkpointer", "--store", folder, "log", "ann", "--follow", "--json"]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE) as follower:
        try:
            assert json.loads(follower.stdout.readline())["text"] == "one"
            desk.use(folder, "ann", lambda session: session.add_items(user("two")))
            assert json.loads(follower.stdout.readline())["text"] == "two"
        finally:
            follower.kill()


def test_looking_at_sessions_loads_no_framework(folder):
    desk.ask_for_refund(folder, "ann", metadata={"user_id": "ann"})
    program = """
import sys
from tests.internals import main

for words in ("sessions --where user_id=ann", "show ann", "log ann", "calls ann", "threads"):
    main(["--store", sys.argv[1], *words.split()], standalone_mode=False)
assert not {"agents", "openai", "langgraph", "langchain_core", "pydantic"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, folder], cwd=ROOT, check=True, capture_output=True)


# import.


@pytest.fixture
def source(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old" / "sessions.db"


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement, values)


def test_import_copies_each_session_exactly_and_can_be_run_again(location, source):
    texts = [LARGE, TOKEN, "half a pair \ud83d", {"$type": "set", "n": 2**70, "x": 1.0}]
    sqlite_session(source, "Ann Lee", *texts)
    sqlite_session(source, "bob", "one", sessions_table="chats", messages_table="lines")
    sql(source, "UPDATE lines SET created_at = '2020-01-02 03:04:05'")
    before = files_in(source.parent)
    assert cli(location, "import", source).stdout == "Imported 2 sessions (5 items).\n"
    assert repr(items(location, "Ann Lee")) == repr(user(*texts)) and findings(location) == []
    assert printed(location, "sessions")[-1]["updated_at"] == "2020-01-02T03:04:05.000+00:00"
    assert "2 already there" in cli(location, "import", source).stdout
    assert files_in(source.parent) == before

    sqlite_session(source, "bob", "two", sessions_table="chats", messages_table="lines")
    say(location, "Ann Lee", "gone on")
    assert [(row["items"], len(row["notes"])) for row in printed(location, "import", source)] == [(0, 1), (1, 0)]
    assert said(location, "bob") == ["one", "two"] and said(location, "Ann Lee")[-1] == "gone on"


def test_import_reads_the_write_ahead_log_and_needs_no_extra(folder, source, monkeypatch):
    monkeypatch.setitem(sys.modules, "langgraph.checkpoint.sqlite", None)
    with closing(SQLiteSession("ann", source)) as session:
        asyncio.run(session.add_items(user("one")))
        assert source.with_name("sessions.db-wal").stat().st_size
        cli(folder, "import", source)
    assert said(folder, "ann") == ["one"]


def test_import_refuses_another_conversation_and_puts_no_popped_item_back(folder, source):
    for name in ("other", "popped", "new"):
        sqlite_session(source, name, "one", "two")
    say(folder, "other", "mine")
    cli(folder, "import", source, "--thread", "popped")
    desk.use(folder, "popped", lambda session: session.pop_item())
    result = cli(folder, "import", source)
    assert result.exit_code == 1 and result.stderr.count("another conversation") == 2
    assert [said(folder, name) for name in ("other", "popped", "new")] == [["mine"], ["one"], ["one", "two"]]
    assert "no session 'typo'" in cli(folder, "import", source, "--thread", "typo").stderr


@pytest.mark.parametrize("data", ['{"role": "us', "null", b'{"a": "\xff"}'])
def test_a_corrupt_row_is_named_and_its_session_stays_out(folder, source, data):
    sqlite_session(source, "ann", "one", "two", "three")
    sqlite_session(source, "bob", "one")
    sql(source, "UPDATE agent_messages SET message_data = ? WHERE id = 2", data)
    result = cli(folder, "import", source)
    assert result.exit_code == 1 and "'ann'" in result.stderr and "id 2 in the table agent_messages" in result.stderr
    assert [row["session_id"] for row in printed(folder, "sessions")] == ["bob"]


def test_each_branch_of_an_advanced_session_becomes_a_session(folder, source):
    async def branch(session):
        for text in ("one", "two"):
            await session.add_items(user(text))
        await session.create_branch_from_turn(2, "retry")
        await session.add_items(user("other"))
        return [await session.get_items(branch_id=name) for name in ("main", "retry")]

    with closing(AdvancedSQLiteSession(session_id="ann", db_path=source, create_tables=True)) as session:
        branches = asyncio.run(branch(session))
    assert "the branch 'retry'" in cli(folder, "import", source).stderr
    assert [items(folder, "ann"), items(folder, "ann@retry")] == branches == [user("one", "two"), user("one", "other")]
    sqlite_session(source, "ann", "in no branch")
    assert "no branch has 1 row" in cli(folder, "import", source).stderr
    # A branch is a copy of the user's words, and an id that only looks like a branch's is somebody else's.
    say(folder, "ann@example.com", "one", metadata={"user_id": "other"})
    desk.use(folder, "ann", lambda session: session.add_items(user("three")), metadata={"user_id": "ann"})
    erased = cli(folder, "erase", "--where", "user_id=ann")
    assert erased.exit_code == 1 and "ann@retry" in erased.output and "example" not in erased.output


def test_an_encrypted_session_is_read_through_the_same_wrapper(folder, source):
    pytest.importorskip("cryptography")
    from agents.extensions.memory import EncryptedSession

    def wrapped(session):
        return EncryptedSession("ann", session, "a key")

    with closing(SQLiteSession("ann", source)) as session:
        asyncio.run(wrapped(session).add_items(user("one")))
    assert "EncryptedSession" in cli(folder, "import", source).stderr
    assert desk.use(folder, "ann", lambda session: wrapped(session).get_items()) == user("one")


def test_a_file_with_threads_and_sessions_gives_both(folder, source):
    sqlite_session(source, "ann", "one")
    with SqliteSaver.from_conn_string(str(source)) as official:
        chat_graph(official).invoke({"messages": ["hello"]}, config())
    assert [row["thread_id"] for row in printed(folder, "import", source, "--thread", "ann")] == ["ann"]
    assert [row["changed"] for row in printed(folder, "import", source)] == [False, True]
    assert support.said(folder) == ["hello"]
