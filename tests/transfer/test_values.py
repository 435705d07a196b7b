"""The commands never look a class up, so these objects cross as stand-ins."""

import datetime as dt
import enum
import ipaddress
import re
import sys
from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import ormsgpack
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.base import Item
from langgraph.types import Command, Interrupt, Overwrite, Send
from pydantic import BaseModel, RootModel, SecretStr, v1

from repo_checkpointer import Migrations, MissingError, RepoSaver, copy_threads
from tests.support import approval_graph, config, files_in, latest_values, put, read_snapshot

from .conftest import fail, succeed

T = TypeVar("T")
TOKEN = "sk-" + "x" * 30


class Colour(enum.Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    colour: Colour


@dataclass(frozen=True)
class Address:
    city: str


@dataclass
class Parcel:
    to: Address
    stops: list = field(default_factory=list)


class Line(BaseModel):
    price: Decimal
    colour: Colour


class Tags(RootModel[list[str]]):
    pass


class Invoice(BaseModel):
    lines: list[Line]
    by_name: dict[str, Line]
    best: Line | None
    address: Address
    point: Point
    size: tuple[int, int]
    tags: Tags
    chat: list[AnyMessage]
    due: dt.date


class Box(BaseModel, Generic[T]):
    item: T


class Old(v1.BaseModel):
    name: str


class Labels(set):
    pass


class Key(SecretStr):
    pass


class TeamSecretStr(SecretStr):
    pass


LINE, POINT, ADDRESS = Line(price=Decimal("1.50"), colour=Colour.RED), Point(1, Colour.RED), Address("Oslo")
VALUES = {
    "enum": Colour.RED,
    "point": POINT,
    "parcel": Parcel(ADDRESS, [LINE, POINT]),
    "invoice": Invoice(
        lines=[LINE],
        by_name={"a": LINE},
        best=LINE,
        address=ADDRESS,
        point=POINT,
        size=(1, 2),
        tags=Tags(["x"]),
        chat=[HumanMessage("hi"), AIMessage("ho")],
        due=dt.date(2030, 1, 2),
    ),
    "box": Box(item=1),
    "old": Old(name="n"),
    "labels": Labels({"a", "b"}),
    "collections": [{ADDRESS, Address("Rome")}, frozenset({1}), deque([LINE]), {1: b"\0"}],
    "langgraph": [Send("n", LINE), Send("n", 1, timeout=2.0), Interrupt(POINT, "id"), Overwrite([ADDRESS])],
    "command": Command(update={"a": LINE}, goto=[Send("n", ADDRESS)]),
    "messages": [
        AIMessage("", tool_calls=[{"name": "f", "args": {"a": 1}, "id": "c"}], id="m"),
        ToolMessage("r", tool_call_id="c", artifact=[Colour.RED]),
        RemoveMessage("m"),
        Document("text", metadata={"colour": Colour.RED}),
    ],
    "time": [
        dt.datetime(2030, 1, 2, 3, tzinfo=dt.UTC),
        dt.time(1, 2, tzinfo=dt.timezone(dt.timedelta(hours=1))),
        dt.timedelta(1, 2, 3),
        ZoneInfo("UTC"),
    ],
    "others": [UUID(int=5), Path("a/b"), re.compile("a+", re.I), ipaddress.ip_network("10.0.0.0/8"), float("inf")],
    "secrets": [SecretStr("hunter2"), TeamSecretStr("hunter3"), Key(TOKEN), f"use {TOKEN}"],
}


def typed(value: Any):
    """A named tuple equals a tuple, and a set its subclass, so types are compared too."""
    if isinstance(value, BaseModel | v1.BaseModel) or hasattr(value, "__dataclass_fields__"):
        names = getattr(value, "__dataclass_fields__", None) or vars(value)
        return type(value), {name: typed(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return type(value), [typed(item) for item in value] if isinstance(value, list | tuple | deque) else value


def test_a_program_gets_its_objects_after_an_import(official, file_saver):
    put(official.saver, VALUES)
    official.send_to(file_saver)
    assert typed(latest_values(file_saver)) == typed(VALUES)
    official.send_to(file_saver)


def test_a_program_gets_its_objects_after_an_export(official, file_saver):
    put(file_saver, VALUES)
    official.take_from(file_saver)
    assert typed(latest_values(official.saver)) == typed(VALUES)
    official.send_to(file_saver)


def test_imported_objects_can_be_exported_with_no_program_in_between(sqlite, folder, tmp_path):
    put(sqlite.saver, VALUES)
    succeed(folder, "import", sqlite.location)
    succeed(folder, "export", tmp_path / "back.db")
    with SqliteSaver.from_conn_string(tmp_path / "back.db") as back:
        assert typed(latest_values(back)) == typed(VALUES)


def test_a_stored_item_keeps_the_objects_in_it(sqlite, file_saver):
    now = dt.datetime(2030, 1, 2, tzinfo=dt.UTC)
    put(file_saver, {"x": Item(value={"to": ADDRESS}, key="k", namespace=("n",), created_at=now, updated_at=now)})
    sqlite.take_from(file_saver)
    assert latest_values(sqlite.saver)["x"].value == {"to": ADDRESS}


def test_what_the_official_serializer_cannot_rebuild_itself_is_rebuilt_here(sqlite, file_saver):
    values = {"root": Tags(["a"]), "map": RootModel[dict[str, int]]({"a": 1}), "pairs": {(1, 2)}}
    put(sqlite.saver, values)
    sqlite.send_to(file_saver)
    assert typed(latest_values(file_saver)) == typed(values)


@pytest.mark.parametrize("order", "CF")
def test_arrays_cross_both_ways(sqlite, file_saver, order):
    array = numpy.arange(6.0).reshape(2, 3).copy(order)
    put(sqlite.saver, {"x": array}, "in")
    put(file_saver, {"x": array}, "out")
    sqlite.send_to(file_saver)
    sqlite.take_from(file_saver)
    for copied in (latest_values(file_saver, "in"), latest_values(sqlite.saver, "out")):
        assert copied["x"].tolist() == array.tolist()


@pytest.mark.parametrize("code", [0, 1, 2, 4, 5])
def test_an_import_neither_imports_nor_calls_what_the_source_names(sqlite, folder, tmp_path, monkeypatch, code):
    (tmp_path / "not_loaded.py").write_text("class Order: pass")
    monkeypatch.syspath_prepend(tmp_path)
    made = str(tmp_path / "made")
    given = {0: made, 1: [made]}.get(code, {"path": made})
    names = {"a": ("not_loaded", "Order"), "b": ("os", "mkdir")}
    put(sqlite.saver, {c: ormsgpack.Ext(code, ormsgpack.packb([*name, given])) for c, name in names.items()})
    succeed(folder, "import", sqlite.location)
    assert read_snapshot(folder)["values"]["a"]["class"] == "not_loaded:Order"
    assert "not_loaded" not in sys.modules
    with pytest.raises(MissingError, match="has not loaded that class"):
        latest_values(RepoSaver(folder))
    assert not Path(made).exists()


def test_imported_secrets_and_private_channels_stay_out_of_tracked_files(sqlite, folder):
    approval_graph(sqlite.saver).invoke(
        {"amount": VALUES["secrets"], "note": "diagnosis"}, config(api_key="open sesame", customer="c-7")
    )
    succeed(folder, "import", sqlite.location, "--private", "note")
    tracked = b"".join(files_in(folder, local=False).values())
    assert [text for text in ("hunter", TOKEN, "diagnosis", "sesame", "c-7") if text.encode() in tracked] == ["c-7"]
    assert RepoSaver(folder).get_tuple(config()).metadata["api_key"] == "open sesame"
    assert latest_values(RepoSaver(folder))["note"] == "diagnosis"


@pytest.mark.parametrize(
    ("serde", "how"),
    [
        (JsonPlusSerializer(pickle_fallback=True), "pickled"),
        (EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16), "encrypted"),
    ],
)
def test_values_that_only_the_program_can_read_are_copied_by_the_function(sqlite, folder, serde, how):
    source, value = SqliteSaver(sqlite.saver.conn, serde=serde), range(3) if how == "pickled" else 3
    put(source, {"x": value})
    assert re.search(f"'t': a value is {how} .* copy_threads", fail(folder, "import", sqlite.location))
    assert not (folder / "threads").exists()
    with RepoSaver(folder, serde=serde) as target:
        assert [copy_threads(source, target) for _ in range(2)] == [{"t": 1}, {"t": 0}]
        assert latest_values(target) == {"x": value}
    assert "another serializer" in fail(folder, "export", f"{sqlite.location}2")


def test_a_damaged_value_half_way_says_that_the_thread_is_incomplete(sqlite, folder):
    approval_graph(sqlite.saver).invoke({"amount": 1}, config())
    approval_graph(sqlite.saver).invoke(Command(resume="ok"), config())
    with sqlite.saver.cursor() as cursor:
        cursor.execute("UPDATE writes SET value = x'c1' WHERE channel = 'note'")
    assert re.search("(?s)a value cannot be read.*Do not resume it", fail(folder, "import", sqlite.location))


def test_a_value_that_the_official_serializer_lacks_stops_its_thread_alone(file_saver, folder, sqlite):
    put(file_saver, {"x": 1j}, "a", parent=put(file_saver, {"x": 1}, "a"))
    put(file_saver, {"x": 1}, "b")
    assert re.search("'a': SqliteSaver cannot store .*complex", fail(folder, "export", sqlite.location))
    assert [saved.config["configurable"]["thread_id"] for saved in sqlite.saver.list(None)] == ["b"]


def test_text_that_postgres_cannot_hold_stops_its_thread_alone(file_saver, folder, postgres_url):
    put(file_saver, {"x": "nul \0"}, "a")
    put(file_saver, {"x": "fine"}, "b")
    assert "'a': PostgresSaver cannot store" in fail(folder, "export", postgres_url)
    assert "1 already there" in succeed(folder, "export", postgres_url, "--thread", "b").stdout


def test_metadata_that_is_not_json_is_exported_as_text(file_saver, sqlite):
    put(file_saver, {"x": 1}, metadata={"step": 0, "run_id": UUID(int=1), "to": ADDRESS})
    sqlite.take_from(file_saver)
    assert sqlite.saver.get_tuple(config()).metadata == {"step": 0, "run_id": str(UUID(int=1)), "to": {"city": "Oslo"}}


def test_export_from_a_clone_refuses_a_private_channel_and_warns_of_a_secret(folder, sqlite):
    with RepoSaver(folder, private=["note"]) as saver:
        put(saver, {"note": "diagnosis"}, "private")
        put(saver, {"key": SecretStr("hunter2")}, "secret")
    for path in folder.glob(".local/threads/*/secrets/*"):
        path.unlink()
    said = fail(folder, "export", sqlite.location)
    assert "'note' is private" in said
    assert any(line.startswith("warning: ") and "placeholder" in line for line in said.splitlines())
    assert sqlite.saver.get_tuple(config("private")) is None
    assert "is not on this machine" in latest_values(sqlite.saver, "secret")["key"].get_secret_value()


def test_state_keeps_its_version_so_no_migration_runs_twice(sqlite, folder, tmp_path):
    migrations = Migrations()
    migrations.up(2)(lambda state: {"cents": state["cents"] * 100})
    put(sqlite.saver, {"cents": 500})
    succeed(folder, "import", sqlite.location, "--state-version", "2")
    assert latest_values(RepoSaver(folder, migrations=migrations)) == {"cents": 500}
    succeed(folder, "export", tmp_path / "back.db")
    with SqliteSaver.from_conn_string(tmp_path / "back.db") as back:
        assert latest_values(back) == {"cents": 500}
