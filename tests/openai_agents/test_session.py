"""`RepoSession` as the SDK's `Session`."""

import asyncio
import json
import multiprocessing
import subprocess
import sys
import threading

import pytest
from agents import Runner, SessionSettings
from agents.extensions.memory.encrypt_session import EncryptedSession
from agents.memory import Session

from repo_checkpointer import CorruptionError, EncodingError, MissingError, UsageError
from repo_checkpointer.openai_agents import RepoSession

from ..support import files_in
from .kit import agent

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


class Scrambler:
    """Stands for an encrypting serializer."""

    def __init__(self, before=lambda: None):
        self.before = before

    def dumps_typed(self, value):
        self.before()
        return "scrambled", bytes(byte ^ 0x5A for byte in json.dumps(value).encode())

    def loads_typed(self, data):
        return json.loads(bytes(byte ^ 0x5A for byte in data[1]))


def said(text):
    return {"role": "user", "content": text}


def items_file(folder):
    return folder / "threads/s/session/items.jsonl"


def stored_text(folder, **options):
    return "".join(map(str, files_in(folder, **options).values()))


async def test_the_runner_remembers_across_session_objects(location):
    support = agent([], lambda items: f"I have {len(items)} items.")
    with RepoSession("Ann Ö/1", location) as session:
        assert isinstance(session, Session)
        await Runner.run(support, "Hello.", session=session)
    with RepoSession("Ann Ö/1", location) as session:
        assert (await Runner.run(support, "Again.", session=session)).final_output == "I have 3 items."
    assert await RepoSession("ann ö/1", location).get_items() == []


async def test_items_come_back_exactly_and_as_copies(location):
    items = [
        said("Grüße\n\u2028 \x00 🙂"),
        said("half a pair: \ud83d"),
        {"$type": "mine", "big": 2**70, "one": 1.0, "pair": (1, 2), "none": None, "z": 1, "a": 2},
        said("long " * 20_000),
    ]
    await RepoSession("s", location).add_items(items)
    session = RepoSession("s", location)
    assert repr(await session.get_items()) == repr(items)
    (await session.get_items())[0]["content"] = "changed"
    assert await session.get_items() == items


async def test_a_limit_gives_the_newest_items(folder):
    session = RepoSession("s", folder, session_settings=SessionSettings(limit=2))
    items = [said(str(number)) for number in range(5)]
    await session.add_items(items)
    assert await session.get_items() == items[3:]
    assert [await session.get_items(limit) for limit in (0, 1, 9, -1)] == [[], items[4:], items, items]


async def test_pop_and_clear(location):
    session = RepoSession("s", location)
    await session.add_items([said("a"), said("b")])
    assert await session.pop_item() == said("b")
    await session.add_items([said("c")])
    assert await RepoSession("s", location).get_items() == [said("a"), said("c")]
    await RepoSession("s", location).clear_session()
    assert (await session.get_items(), await session.pop_item()) == ([], None)
    await session.add_items([said("d")])
    assert await RepoSession("s", location).get_items() == [said("d")]


async def test_clearing_leaves_nothing_of_the_items_or_the_run(folder):
    session = RepoSession("s", folder, metadata={"user_id": "ann"})
    await session.run(agent([], "Noted."), f"My diary, {TOKEN}. " + "Dear diary. " * 9000)
    await RepoSession("s", folder, metadata={"user_id": "bob"}).add_items([said("Mine now.")])
    await session.clear_session()
    assert not any(text in stored_text(folder) for text in ("diary", "Noted", TOKEN))
    assert "ann" in items_file(folder).read_text()


async def test_reading_makes_no_store(folder):
    session = RepoSession("s", folder)
    await session.add_items([])
    await session.clear_session()
    await session.abandon()
    assert (await session.get_items(), await session.pop_item(), await session.approvals()) == ([], None, [])
    assert not folder.exists()


async def test_a_batch_with_one_bad_item_stores_nothing(location):
    session = RepoSession("s", location)
    await session.add_items([said("a")])
    with pytest.raises(EncodingError, match=r"items\[1\]\.content"):
        await session.add_items([said("b"), said(threading.Lock())])
    assert await session.get_items() == [said("a")]


async def test_a_torn_batch_is_left_out_whole(folder):
    session = RepoSession("s", folder)
    await session.add_items([said("a")])
    await session.add_items([said("b"), said("c")])
    items_file(folder).write_bytes(items_file(folder).read_bytes()[:-60])
    await session.add_items([said("d")])
    assert await RepoSession("s", folder).get_items() == [said("a"), said("d")]


async def test_a_cancelled_write_is_durable_before_the_caller_hears(location):
    has_begun, may_go_on = threading.Event(), threading.Event()
    session = RepoSession("s", location, serde=Scrambler(lambda: (has_begun.set(), may_go_on.wait())))
    adding = asyncio.create_task(session.add_items([said("a")]))
    await asyncio.to_thread(has_begun.wait)
    adding.cancel()
    await asyncio.sleep(0.01)
    assert not adding.done()
    may_go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await adding
    assert await session.get_items() == [said("a")]


@pytest.mark.parametrize("damage", ["changed", "removed", "repeated"])
async def test_damage_is_an_error_that_names_the_line(folder, damage):
    session = RepoSession("s", folder)
    for text in "abc":
        await session.add_items([said(text * 3)])
    assert len(await RepoSession("s", folder).get_items()) == 3  # What the process remembers must not hide it.
    lines = items_file(folder).read_bytes().splitlines(keepends=True)
    lines[2] = {"changed": lines[2].replace(b"bbb", b"bab"), "removed": b"", "repeated": lines[1]}[damage]
    items_file(folder).write_bytes(b"".join(lines))
    for use in (RepoSession("s", folder).get_items(1), RepoSession("s", folder).add_items([said("d")])):
        with pytest.raises(CorruptionError, match=r"items\.jsonl, line 3"):
            await use


def add_batches(location, name):
    async def add():
        for number in range(20):
            await RepoSession("s", location).add_items([said(f"{name} {number}")] * 2)

    asyncio.run(add())


def test_several_processes_add_whole_batches_in_their_order(location):
    workers = [multiprocessing.get_context("fork").Process(target=add_batches, args=(location, n)) for n in "abc"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    texts = [item["content"] for item in asyncio.run(RepoSession("s", location).get_items())]
    assert texts[::2] == texts[1::2]
    for name in "abc":
        assert [text for text in texts[::2] if text[0] == name] == [f"{name} {number}" for number in range(20)]


async def test_the_file_has_the_words_as_they_were_said(folder):
    await Runner.run(agent([], "Gern, schön."), "Grüße aus Köln", session=RepoSession("s", folder))
    _, question, answer = items_file(folder).read_text(encoding="utf-8").splitlines()
    assert "Grüße aus Köln" in question
    assert "Gern, schön." in answer


async def test_secrets_stay_out_of_git_and_come_back(folder):
    options = {"secret_patterns": [r"pin-\d{4}"]}
    await RepoSession("s", folder, **options).run(agent([], f"So {TOKEN}."), f"Use {TOKEN} and pin-1234.")
    assert not any(secret in stored_text(folder, local=False) for secret in (TOKEN, "pin-1234"))
    assert (await RepoSession("s", folder).get_items())[0] == said(f"Use {TOKEN} and pin-1234.")


async def test_a_serializer_hides_the_items_and_is_needed_to_read_them(folder):
    await RepoSession("s", folder, serde=Scrambler()).add_items([said("my illness")])
    assert "illness" not in stored_text(folder)
    assert await RepoSession("s", folder, serde=Scrambler()).get_items() == [said("my illness")]
    with pytest.raises(MissingError, match="serde="):
        await RepoSession("s", folder).get_items()


async def test_it_works_under_the_sdks_encrypted_session(folder):
    session = EncryptedSession("s", RepoSession("s", folder), encryption_key="a passphrase")
    await Runner.run(agent([], "Get well."), "my illness", session=session)
    assert "illness" not in stored_text(folder)
    assert (await session.get_items())[0] == said("my illness")
    with pytest.raises(UsageError, match="EncryptedSession"):
        await RepoSession("s", folder).run(agent([], "Get well."), "my illness")
    assert "illness" not in stored_text(folder)


async def test_metadata_is_recorded_once_until_it_changes(folder):
    for user in ("ann", "ann", "bob"):
        await RepoSession("s", folder, metadata={"user_id": user}).add_items([said("a")])
    await RepoSession("s", folder).add_items([said("a")])
    lines = map(json.loads, items_file(folder).read_text().splitlines())
    assert [line["metadata"]["user_id"] for line in lines if line["kind"] == "session"] == ["ann", "bob"]


@pytest.mark.parametrize("options", [{"session_id": 17}, {"location": None}, {"metadata": "ann"}, {"timeout": -1}])
def test_an_option_that_cannot_work_is_refused_by_its_name(folder, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        RepoSession(**{"session_id": "s", "location": folder} | options)


def test_a_guarded_durable_run_imports_no_langgraph(tmp_path):
    program = """
import asyncio, sys
from agents import function_tool
from repo_checkpointer import Ledger
from repo_checkpointer.openai_agents import RepoSession
from tests.openai_agents.kit import agent, pays

@Ledger(sys.argv[1]).once
@function_tool
def refund(amount: int) -> str:
    return "paid"

print(asyncio.run(RepoSession("s", sys.argv[1]).run(agent([refund], pays(5), "Done"), "Pay.")).final_output)
print([name for name in sys.modules if name.startswith(("langgraph", "langchain"))])
"""
    run = subprocess.run([sys.executable, "-c", program, tmp_path / "store"], capture_output=True, text=True)
    assert run.stdout.split() == ["Done", "[]"], run.stderr
