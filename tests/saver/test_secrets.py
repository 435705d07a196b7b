import gc
import os
import re
import shutil
import stat
from base64 import b64decode
from collections import OrderedDict
from functools import partial

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field, SecretStr

from repo_checkpointer import MissingError, RepoSaver, SchemaError
from tests.internals import Scanner
from tests.saver.regex_steps import patterns_run_by, steps_to_scan
from tests.support import (
    Order,
    approval_graph,
    chat_graph,
    cli,
    config,
    edit_snapshot,
    files_in,
    latest_values,
    line_graph,
    log_path,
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
    f"postgresql://db/shop?user=ann&password={MARK}",
    f"jdbc:sqlserver://db:1433;user=ann;password={MARK};encrypt=true",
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
    modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.glob(".local/threads/t/secrets/*")}
    assert modes == {0o666 if os.name == "nt" else 0o600}  # Windows has no such permissions.


@pytest.mark.parametrize(
    "text", ["a task-oriented-approach-to-everything", "https://example.com:8080/a@b", "mail alice@example.com", "ASIA"]
)
def test_ordinary_text_is_no_secret(text):
    assert Scanner().find(text) == []


@pytest.mark.parametrize(
    "marked",
    [
        "jdbc:postgresql://db/x?user=a&password=«hunter2»&ssl=true",
        "open https://h/login?password=«hunter2» now",
        "postgresql://db?password=«a@b/c#d;e'f»&sslpassword=«%41bc»",
        '<a href="/login?u=a&amp;userPassWord=«hunter2»">',
        "https://h/?PASSWD=«secret»&db_pass=«1234»&key.passphrase=«$ecret1»",
        "?pwd=«abc»",
        "jdbc:db2://h:50000/db:user=a;password=«a&b»;trustStorePassword=«hunter2»;",
        "jdbc:h2:mem:test;PASSWORD=«hunter2»",
        "Driver={SQL Server};PWD=«{a;b}}c 1}»;UID=ann",
        'Server=db; User Id=ann; Password=«"two words;"»',
        "Data Source=my server; Password=«two words»; Pooling=true",
        "host=db password=«hunter2» dbname=shop",
        "host=db user=ann password=«'two words'»",
    ],
)
def test_a_password_among_parameters_is_found_and_nothing_beside_it(marked):
    text = re.sub("[«»]", "", marked)
    assert [text[found.start : found.end] for found in Scanner().find(text)] == re.findall("«(.*?)»", marked)


@pytest.mark.parametrize("lead", ["https://h/?user=a&password=", "Server=db;Pwd=", "host=db password="])
def test_a_placeholder_for_a_password_is_no_secret(lead):
    values = ["", "…", "...", "***", "xxxx", "<your password>", "[REDACTED]", "YOUR_PASSWORD", "your-password", "true"]
    values += ["{password}", "{{ db.password }}", "{}", "${DB_PASSWORD}", "$PGPASSWORD", "%s", "%(pw)s", "$1", "?"]
    values += ["[secret]", f"[secret {'0' * 20} is not on this machine]"]
    texts = [form.format(lead + value) for value in values for form in ("{}", "Use `{}`.", '"{}" + x', "('{}')")]
    assert [text for text in texts if Scanner().find(text)] == []


@pytest.mark.parametrize(
    "text",
    [
        "Forgot your password? Set password=anything in the file. Note: or not; password=other works too.",
        "connect(host=host, user=user, password=password)",
        "tries = 1; password=getpass()",
        "url = base + '?password=' + quote(password) + '&x=1'",
        "dsn = 'Server=db;Pwd=' + password + ';'",
        "https://h/?bypass=cache&compass=north&pass=2&show_password=false&password_hint=pet",
        "HOME=/root;OLDPWD=/tmp",
    ],
)
def test_prose_and_code_about_passwords_are_no_secret(text):
    assert Scanner().find(text) == []


def parameters(piece, length):
    return f"a=b;pwd={piece * (length // len(piece))}z"


def long_variable(length):
    return f"?password=${'pass' * (length // 4)}!"


def secrets_in(text):
    return [text[found.start : found.end] for found in Scanner().find(text)]


def superlinear_patterns(scanner, make_text, length=2000):
    """The scanner's patterns that take over 5 times the steps on 4 times the text. A quadratic one takes 16 times.

    The length is well past the 512 characters that a pattern may look ahead, below which that too is quadratic.
    """
    short, long = make_text(length), make_text(4 * length)
    runs_on_short, runs_on_long = (patterns_run_by(scanner.find, text) for text in (short, long))
    assert runs_on_long
    return [
        pattern.pattern
        for pattern, runs in runs_on_long.items()
        if runs * steps_to_scan(pattern, long) > 5 * runs_on_short[pattern] * steps_to_scan(pattern, short)
    ]


# Each piece, and the passwords that `parameters` holds when it repeats that piece n times.
PIECES = {
    "?pwd=": lambda n: ["?pwd=" * n + "z"],
    "=a;pwd=": lambda n: ["=a"] * n + ["z"],
    "=;pwd={": lambda n: ["="] + ["{="] * (n - 1) + ["{z"],
    "host=": lambda n: ["host=" * n + "z"],
    "user=a pwd=": lambda n: ["user=a"] * n + ["z"],
    "&pwd=*": lambda n: ["&pwd=*" * n + "z"],
    "=": lambda n: ["=" * n + "z"],
    ".": lambda n: ["." * n + "z"],
    " ": lambda n: [],
    "PASSWORD": lambda n: ["PASSWORD" * n + "z"],
    "x": lambda n: ["x" * n + "z"],
}


@pytest.mark.parametrize("piece", PIECES)
def test_text_that_is_all_parameters_is_scanned_in_linear_time(piece):
    assert superlinear_patterns(Scanner(), partial(parameters, piece)) == []
    assert secrets_in(f"a=b;pwd={piece * 100_000}z") == PIECES[piece](100_000)


def test_a_long_password_that_starts_like_a_variable_is_scanned_in_linear_time():
    assert superlinear_patterns(Scanner(), long_variable) == []
    assert secrets_in(long_variable(400_000)) == [f"${'pass' * 100_000}!"]


@pytest.mark.parametrize("quadratic", [r"pwd=.*!", r"pwd=.*?!", r"pwd=[^!]*+!", r"pwd=(?:\w|\W)*!", r"pwd=(?=.*!)"])
def test_counting_steps_catches_a_quadratic_pattern_and_no_other(quadratic):
    scanner = Scanner([quadratic, r"pwd=.{0,8}!"])
    assert superlinear_patterns(scanner, partial(parameters, "?pwd="), length=200) == [quadratic]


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


class Password(str):
    def get_secret_value(self):
        return "".join(self)


def test_a_secret_known_by_its_key_or_its_class_is_moved(file_saver, folder):
    key = MARK * 3 + "/+ab"
    values = {"a": [{"SecretAccessKey": key}] * 9, "b": OrderedDict(aws_secret_access_key=key), "c": Password(MARK)}
    put(file_saver, values, parent=put(file_saver, {"first": "SecretAccessKey"}))
    found = latest_values(RepoSaver(folder))
    assert (leaks(folder), found, type(found["c"])) == ([], values, Password)


class Connection(BaseModel):
    default: str = Field(MARK, examples=[MARK], description=TOKEN, max_length=50)


@pytest.mark.parametrize(
    ("schema", "copies"),
    [
        (Connection, 1),
        ({"properties": {"default": {"default": TOKEN, "maxLength": 50}}}, 1),
        ({"not": {"const": TOKEN}}, 0),
    ],
)
def test_the_copy_of_a_schema_has_its_rules_and_no_secret(folder, schema, copies):
    put(RepoSaver(folder, state_schema=schema), {"default": "x"})
    assert leaks(folder) == []
    assert ["maxLength" in path.read_text() for path in folder.glob("schemas/state-*")] == [True] * copies


def test_an_edit_from_the_command_line_leaves_other_secrets_out_of_git(folder):
    with RepoSaver(folder, secret_patterns=[MARK]) as saver:
        chat_graph(saver).invoke({"messages": [("user", f"my key {MARK}")]}, config())
    assert cli(folder, "edit", "t", "--set", 'messages[1].content="mended"').exit_code == 0
    assert leaks(folder) == []
    assert [message.text for message in latest_values(RepoSaver(folder))["messages"]] == [f"my key {MARK}", "mended"]


def test_a_send_is_private_if_any_channel_is(folder):
    builder = StateGraph(Order).add_node("mail", lambda sent: interrupt("?") and {"paid": [len(sent["body"])]})
    builder.add_conditional_edges(START, lambda state: Send("mail", {"body": state["note"]}))
    graph = builder.compile(checkpointer=RepoSaver(folder, private=["note"]))
    graph.invoke(OrderedDict(note=MARK, amount=1), config())
    assert read_snapshot(folder)["next"] == ["mail"]
    for words in (["show", "t"], ["log", "t"], ["edit", "t", "--set", "amount=2"], ["verify"]):
        assert cli(folder, *words).exit_code == 0
    assert graph.invoke(Command(resume="yes"), config()) == {"note": MARK, "amount": 2, "paid": [len(MARK)]}
    assert leaks(folder) == []


def test_a_private_channel_stays_private_under_a_serializer(folder):
    saver = RepoSaver(folder, private=["note"], serde=JsonPlusSerializer(pickle_fallback=True))
    line_graph(Order, saver, ("copy", lambda state: {"amount": dict(state), "paid": ["public"]})).invoke(
        {"note": MARK}, config()
    )
    tracked = b"".join(map(b64decode, re.findall(r'"base64":"([^"]*)"', log_path(folder).read_text())))
    assert b"public" in tracked and MARK.encode() not in tracked


def test_a_private_value_that_is_also_an_artifact_comes_back_from_the_cache(folder):
    large, parent = "word " * 4000, None
    with RepoSaver(folder, private=["hidden"]) as saver:
        for n in range(140):
            parent = put(saver, {"hidden": [large], "shown": large, "n": n}, parent=parent)
    assert list(folder.glob(".local/threads/t/*.cache"))
    assert latest_values(RepoSaver(folder))["hidden"] == [large]


def test_a_placeholder_turns_back_however_many_threads_are_read_meanwhile(file_saver, folder):
    def busy(state):
        for n in range(130):
            other.get_tuple(config(n))
        gc.collect()

    line_graph(Order, file_saver, ("idle", lambda state: {})).invoke({"note": TOKEN}, config())
    other = RepoSaver(elsewhere := clone(folder))
    with pytest.warns(UserWarning, match="not on this machine"):
        line_graph(Order, other, busy).invoke({"amount": 1}, config(), durability="sync")
    assert read_snapshot(elsewhere)["values"]["note"] == read_snapshot(folder)["values"]["note"]
