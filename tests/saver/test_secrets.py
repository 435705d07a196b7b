import shutil
import stat

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt
from pydantic import SecretStr

from repo_checkpointer import MissingError, RepoSaver, SchemaError
from repo_checkpointer._secrets import Scanner
from tests.support import (
    Order,
    approval_graph,
    chat_graph,
    config,
    edit_snapshot,
    files_in,
    latest_values,
    line_graph,
    put,
    read_snapshot,
)

# Made up, and put together here so that no scanner takes this file for a leak.
MARK = "Zq7Zq7Zq7Zq7"
TOKENS = [
    f"sk-proj-{MARK * 3}",
    f"sk-ant-api03-{MARK * 4}",
    f"sk_live_{MARK * 2}",
    f"AIza{MARK * 3}",
    f"hf_{MARK * 3}",
    f"ghp_{MARK * 3}",
    f"github_pat_{MARK * 3}",
    f"xoxb-1234-{MARK * 2}",
    "AKIA" + MARK.upper() + "ABCD",
    f"aws_secret_access_key = {MARK * 3}abcd",
    f"-----BEGIN RSA {'PRIVATE'} KEY-----\n{MARK}\n-----END RSA {'PRIVATE'} KEY-----",
    f"postgresql://app:{MARK}@db.example.com/shop",
    f"redis://:p@{MARK}@localhost",
]
TOKEN = TOKENS[0]


def leaks(folder, *, local=False):
    return [name for name, data in files_in(folder, local=local).items() if MARK.lower().encode() in data.lower()]


def clone(folder):
    return shutil.copytree(folder, folder.with_name("clone"), ignore=shutil.ignore_patterns(".local"))


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_reaches_no_tracked_file_and_comes_back_on_this_machine(file_saver, folder, token):
    values = {
        "messages": [AIMessage(f"use {token}, then stop")],
        "artifact": "x " * 20_000 + token,
        "key": {token: (token,)},
    }
    saved = put(file_saver, values, metadata={"note": token})
    file_saver.put_writes(saved, [("__error__", ValueError(f"bad:\n{token}"))], "task")
    assert leaks(folder) == []
    assert latest_values(RepoSaver(folder)) == values
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.glob(".local/threads/t/secrets/*")} == {0o600}


@pytest.mark.parametrize(
    "text", ["a task-oriented-approach-to-everything", "https://example.com:8080/a@b", "mail alice@example.com", "ASIA"]
)
def test_ordinary_text_is_no_secret(text):
    assert Scanner().find(text) == []


def test_secret_strings_and_a_users_own_patterns_move_too(folder):
    values = {"password": SecretStr(MARK), "text": f"card {MARK}-1234 and pin={MARK}"}
    put(RepoSaver(folder, secret_patterns=[r"\w+-\d{4}", r"pin=(?P<secret>\w+)"]), values)
    assert leaks(folder) == []
    assert "card " in str(read_snapshot(folder)) and "pin=" in str(read_snapshot(folder))
    assert latest_values(RepoSaver(folder)) == values


def test_elsewhere_a_placeholder_stands_in_and_the_secret_is_back_at_home(file_saver, folder):
    approval_graph(file_saver).invoke({"amount": [f"key {TOKEN}", SecretStr(MARK)]}, config())
    elsewhere = clone(folder)
    with pytest.warns(UserWarning, match="not on this machine"):
        text, secret = approval_graph(RepoSaver(elsewhere)).invoke(Command(resume="yes"), config())["paid"][0]
    assert text.startswith("key [secret ") and secret.get_secret_value().startswith("[secret ")
    shutil.copytree(elsewhere / "threads", folder / "threads", dirs_exist_ok=True)
    assert latest_values(file_saver)["paid"] == [[f"key {TOKEN}", SecretStr(MARK)]]


def test_text_that_imitates_a_reference_reveals_nothing(file_saver, folder):
    put(file_saver, {"a": TOKEN})
    secret_id = next(folder.glob(".local/threads/t/secrets/*")).stem
    imitations = [f"[secret {secret_id} is not on this machine]", {"$type": "str", "parts": [{"$secret": secret_id}]}]
    put(file_saver, {"b": imitations})
    assert latest_values(RepoSaver(folder)) == {"b": imitations}


def test_a_secret_typed_into_the_snapshot_is_moved_out_by_the_next_save(file_saver, folder):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 1}, config())
    edit_snapshot(folder, amount=TOKEN)
    assert graph.invoke(Command(resume="yes"), config())["paid"] == [TOKEN]
    assert leaks(folder) == []


def test_a_refusal_does_not_quote_a_secret_into_the_log(folder):
    saver = RepoSaver(folder, state_schema={"properties": {"amount": {"type": "number"}}})
    with pytest.raises(SchemaError):
        line_graph(Order, saver, ("node", lambda state: {"amount": "x" * 30 + " " + TOKEN})).invoke({}, config())
    assert leaks(folder) == []


def test_secrets_go_with_the_checkpoints_that_held_them(file_saver, folder):
    put(file_saver, {"a": "none"}, parent=put(file_saver, {"a": TOKEN}))
    assert leaks(folder, local=True)
    file_saver.prune(["t"])
    assert leaks(folder, local=True) == []


class Task(MessagesState):
    status: str


def private_graph(saver):
    inner = chat_graph(None, lambda state: f"inner {MARK} " * 30)
    return line_graph(Task, saver, ("inner", inner), ("ask", lambda state: {"status": interrupt("ok?")}))


def test_a_private_channel_stays_out_of_git_wherever_it_turns_up(folder):
    saver = RepoSaver(folder, private=["messages"])
    private_graph(saver).invoke({"messages": [("user", MARK * 3000)], "status": "open"}, config())
    assert (read_snapshot(folder)["values"], read_snapshot(folder)["private"]) == ({"status": "open"}, ["messages"])
    # It stays private through an edit, a prune, and a saver that was not told.
    edit_snapshot(folder, status="edited")
    saver.prune(["t"])
    graph = private_graph(RepoSaver(folder))
    graph.invoke(Command(resume="yes"), config())
    assert len(graph.invoke({"messages": [("user", MARK)]}, config())["messages"]) == 4
    assert leaks(folder) == []


def test_resuming_without_a_private_channel_is_an_error(folder):
    private_graph(RepoSaver(folder, private=["messages"])).invoke({"messages": [("user", "hi")]}, config())
    with pytest.raises(MissingError, match="'messages' is private"):
        private_graph(RepoSaver(clone(folder))).invoke(Command(resume="yes"), config())


def encrypted(key=b"k" * 16):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)


def test_with_a_users_serde_nothing_is_in_clear_in_any_file(folder):
    def build():
        return approval_graph(
            RepoSaver(folder, serde=encrypted(), state_schema={"properties": {"note": {"maxLength": 3}}})
        )

    build().invoke({"amount": MARK}, config(customer=MARK))
    document = read_snapshot(folder)
    assert (document["status"], document["next"], document["opaque"]) == ("interrupted", ["approve"], ["amount"])
    assert len(list(build().checkpointer.list(None, filter={"customer": MARK}))) == 2
    with pytest.raises(SchemaError, match="maxLength"):
        build().invoke(Command(resume=MARK), config())
    assert build().get_state(config()).values["amount"] == MARK
    assert leaks(folder, local=True) == []


def test_an_opaque_value_needs_its_serializer_and_its_key(folder):
    saver = RepoSaver(folder)
    saver.serde = encrypted()
    put(saver, {"a": MARK})
    for other in (None, encrypted(b"w" * 16)):
        with pytest.raises(MissingError, match="serializer"):
            latest_values(RepoSaver(folder, serde=other))
    edit_snapshot(folder, a="mine")
    with pytest.raises(SchemaError, match="read-only"):
        latest_values(saver)


def test_an_encrypting_saver_refuses_bytes_that_are_not_encrypted(folder):
    put(RepoSaver(folder, serde=JsonPlusSerializer(pickle_fallback=True)), {"a": "planted"})
    with pytest.raises(SchemaError, match="not encrypted"):
        latest_values(RepoSaver(folder, serde=encrypted()))
