import datetime as dt
import ipaddress
import json
import os
import pathlib
import re
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core import messages
from langchain_core.documents import Document
from langgraph.graph import add_messages
from langgraph.store.base import Item
from langgraph.types import Command, Interrupt, Overwrite, Send
from pydantic import HttpUrl, SecretBytes, SecretStr

from repo_checkpointer import RepoSaver
from tests.codec import kinds
from tests.codec.kinds import assert_same
from tests.internals import ABSENT, Classes, Codec, Scanner, Vault, dumps, loads
from tests.support import files_in, latest_values, put

NOON = dt.datetime(2026, 10, 25, 2, 30, 0, 5)
TOOL_CALL = {"name": "pay", "args": {"n": 1, "$type": "x"}, "id": "c1"}
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}

VALUES = {
    "set of tuples": {("row", 7)},
    "tuple": ("a", 2),
    "keys that look alike": {1: "x", "1": "y", (1, 2): None, None: 0},
    "huge integers": [3**90, -(3**90), 7**9000, 2**63, 2**64, -(2**63) - 1],
    "odd floats": [float("nan"), float("inf"), -float("inf"), -0.0, 1.0, 1e308, 5e-324],
    "ones": [1, True, 1.0, "1"],
    "control characters": "a\x00\u2028\r\n\x1b\x85",
    "lone surrogates": ["cut \ud83e", "\ud83e\udd14", "🤔", {"\udc80": 1}],
    "enums": [kinds.Ticket.State.OPEN, kinds.Ticket.State.SHUT, kinds.Colour.RED, kinds.Access(3)],
    "arrays": [
        numpy.arange(6.0).reshape(2, 3),
        numpy.asfortranarray(numpy.arange(6, dtype=">i2").reshape(2, 3)),
        numpy.arange(40_000, dtype="float32"),
        numpy.array([numpy.nan, -0.0], dtype="float16"),
        numpy.array(["a", "bc"]),
        numpy.array([(1, 2.0)], dtype=[("a", "i4"), ("b", "f8")]),
        numpy.array(["2026-01-01"], dtype="datetime64[D]"),
        numpy.array([{"a": 1}, None], dtype=object),
        numpy.array(5),
        numpy.zeros((0, 3), dtype=complex),
    ],
    "numpy scalars": [numpy.float64(1.5), numpy.float32(0.1), numpy.int8(-3), numpy.bool_(True), numpy.str_("x")],
    "dicts shaped like our tags": [
        {"$type": "tuple", "items": [1]},
        {"$type": "ai", "content": "x"},
        {"$type": "artifact", "name": "../../../outside.txt"},
        {"$type": "opaque", "format": "pickle", "data": ""},
        {"$type": {"$type": None}},
        {"$secret": "0" * 20},
        {"keep": 1, "add": [], "from": ["x"], "private": "0" * 20},
    ],
    "dicts shaped like LangChain's": [
        {"lc": 2, "type": "constructor", "id": ["os", "system"], "args": ["false"]},
        {"lc": 1, "type": "secret", "id": ["HOME"]},
    ],
    "bytes": [b"\x00\xff", bytearray(b"ab"), bytes(range(256)) * 200],
    "times": [
        NOON,
        NOON.replace(tzinfo=dt.UTC),
        NOON.replace(tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
        NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=-3), "BRT")),
        NOON.date(),
        dt.time(1, 2, tzinfo=ZoneInfo("Asia/Tokyo")),
        dt.timedelta(-1, 2, 3),
        dt.UTC,
    ],
    "numbers": [Decimal("1.10"), Decimal("-0E+3"), Fraction(1, 3), 1 - 2j, range(1, 9, 2)],
    "library types": [
        uuid.UUID(int=7),
        pathlib.Path("a/b"),
        pathlib.PureWindowsPath("C:/x"),
        re.compile("a+", re.I),
        ipaddress.ip_network("192.0.2.0/24"),
        ipaddress.ip_interface("2001:db8::1/64"),
        HttpUrl("https://example.com/a"),
    ],
    "collections": [
        deque([1, (2,)], maxlen=3),
        OrderedDict(b=1, a=2),
        Counter("aab"),
        defaultdict(list, a=[1]),
        frozenset({1, "1"}),
    ],
    "subclasses": [kinds.Bag(a=(1,)), kinds.Row([1]), kinds.Count(3), kinds.Duck("quack")],
    "records": [kinds.Point(1, (2,)), kinds.Frozen({1}), kinds.Derived(2)],
    "models": [
        kinds.Cents(amount=1),
        kinds.Invoice(total=kinds.Cents(amount=1), lines=(kinds.Point(1),), note="extra"),
        kinds.Box[int](item=1),
        kinds.Names(["a"]),
        kinds.Old(name="x"),
    ],
    "secrets": [SecretStr("hunter2"), SecretBytes(b"\xff"), SecretStr("")],
    "messages": [
        messages.HumanMessage([{"type": "text", "text": "hi"}], name="a", unknown_field=(1,)),
        messages.AIMessage("", tool_calls=[TOOL_CALL], usage_metadata=USAGE),
        messages.ToolMessage("x", tool_call_id="c1", status="error", artifact=kinds.Point(1)),
        messages.AIMessageChunk("a", chunk_position="last"),
        messages.ChatMessage("a", role="critic"),
        messages.RemoveMessage("id-1"),
        messages.BaseMessage("a", type="own"),
        Document("text", metadata={"page": 1}),
    ],
    "LangGraph's types": [
        Send("node", {"a": (1,)}, timeout=5),
        Interrupt({"ask": 1}, "id"),
        Command(update={"a": 1}, goto=[Send("n", 1)], graph=Command.PARENT),
        Overwrite([1]),
        Item(value={"a": 1}, key="k", namespace=("n",), created_at=NOON, updated_at=NOON),
    ],
}


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_with_its_type_from_strict_json(folder, name):
    with RepoSaver(folder) as saver:
        saver.put_writes(put(saver, {"value": VALUES[name]}), [("value", VALUES[name])], "task")
    fresh = RepoSaver(folder)
    assert_same(VALUES[name], latest_values(fresh)["value"])
    assert_same(VALUES[name], next(fresh.list(None)).pending_writes[0][2])
    for path, data in files_in(folder, local=False).items():
        for text in data.split(b"\n")[:-1] if path.endswith(".jsonl") else [data] if path.endswith(".json") else ():
            json.dumps(json.loads(text, parse_constant=refuse_constant), ensure_ascii=False).encode()


def test_all_values_come_back_from_every_back_end(saver, location):
    put(saver, VALUES)
    assert_same(VALUES, read_all(location))


def read_all(location):
    with RepoSaver(location) as saver:
        values = latest_values(saver)
    return {name: values[name] for name in VALUES}


hashables = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(), max_size=8)
    | st.sampled_from(["$type", "$secret", "lc", "items", "tuple", "artifact", "sk-" + "a" * 24])
    | st.binary(max_size=8)
    | st.uuids()
    | st.decimals(allow_nan=False)
    | st.datetimes(timezones=st.none() | st.just(dt.UTC) | st.just(ZoneInfo("Europe/Berlin")))
    | st.sampled_from(kinds.Ticket.State),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
values = st.recursive(
    hashables | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=9)
        | st.dictionaries(hashables, inner, max_size=3)
        | st.sets(hashables, max_size=3)
        | st.builds(kinds.Point, st.integers(), inner)
        | st.builds(
            messages.ToolMessage,
            st.text(max_size=4),
            tool_call_id=st.just("c"),
            artifact=st.lists(hashables, max_size=2),
        )
    ),
    max_leaves=12,
)


@settings(max_examples=300)
@given(values)
def test_any_value_survives_the_codec_and_its_memo(value):
    codec = Codec(Vault(lambda _: ABSENT), Scanner(), Classes())
    for _ in range(2):
        encoded = codec.encode(value, "test", ())
        assert_same(value, codec.decode(encoded, "test", ()))
        assert_same(value, codec.decode(loads(dumps(encoded)), "test", ()))


def test_stored_messages_without_ids_stay_apart_and_are_hashed_as_they_were():
    stored = [{"$type": "human", "content": "yes"}, {"$type": "human", "content": "yes"}]
    codec = Codec(Vault(lambda _: ABSENT), Scanner(), Classes())
    chat = add_messages(codec.decode(stored, "file", ()), codec.decode(stored, "file", ()))
    assert len(chat) == 4
    saved = codec.decode(codec.encode(chat, "file", ()), "file", ())
    assert [message.id for message in saved] == [message.id for message in chat]
    if messages.HumanMessage("").id:  # Else it was add_messages that gave the ids, as it always has.
        assert codec.encode_clear(chat, "file", ()) == codec.encode_clear(saved, "file", ()) == stored * 2


@pytest.mark.parametrize(
    ("stored", "on_posix", "on_windows"),
    [
        ({"value": r"a\b", "system": "windows"}, pathlib.Path("a/b"), pathlib.Path("a/b")),
        ({"value": r"\a\b", "system": "windows"}, pathlib.Path("/a/b"), pathlib.Path("/a/b")),
        ({"value": r"C:\a", "system": "windows"}, pathlib.PureWindowsPath("C:/a"), pathlib.Path("C:/a")),
        ({"value": r"\\host\share\a"}, pathlib.PureWindowsPath("//host/share/a"), pathlib.Path("//host/share/a")),
        ({"value": r"C:\a"}, pathlib.PureWindowsPath("C:/a"), pathlib.Path("C:/a")),
        ({"value": r"a\b", "system": "posix"}, pathlib.Path(r"a\b"), pathlib.PurePosixPath(r"a\b")),
        ({"value": "c:a/b"}, pathlib.Path("c:a/b"), pathlib.PurePosixPath("c:a/b")),
    ],
)
def test_a_path_from_another_system_keeps_its_names(stored, on_posix, on_windows):
    found = Codec(Vault(lambda _: ABSENT), Scanner(), Classes()).decode({"$type": "path", **stored}, "file", ())
    assert_same(on_windows if os.name == "nt" else on_posix, found)


def test_a_path_names_its_system_where_that_matters_but_not_in_a_hash():
    codec, path = Codec(Vault(lambda _: ABSENT), Scanner(), Classes()), pathlib.Path(r"a\b")
    assert codec.encode(path, "file", ())["system"] == ("windows" if os.name == "nt" else "posix")
    assert codec.encode_clear(path, "file", ()) == {"$type": "path", "value": r"a\b"}
