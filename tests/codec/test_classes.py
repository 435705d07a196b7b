import dataclasses
import subprocess
import sys
import types
from collections import defaultdict
from enum import Enum

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, Field

from repo_checkpointer import EncodingError, MissingError, RepoSaver, SchemaError, UsageError
from tests.codec import kinds
from tests.internals import ABSENT, Classes, Codec, PastLimitError, Scanner, Vault
from tests.support import ROOT, config, latest_values, put


def decode(json, classes=None):
    return Codec(Vault(lambda _: ABSENT), Scanner(), classes or Classes()).decode(json, "file", ("values", "x"))


@pytest.fixture
def shop(monkeypatch):
    """A loaded module that a test can put classes in."""
    monkeypatch.setitem(sys.modules, "shop", module := types.ModuleType("shop"))
    return module


@pytest.mark.parametrize("tag", ["model", "dataclass", "namedtuple", "enum", "subclass", "object"])
def test_a_class_that_the_program_lacks_is_an_error_that_names_it(tag):
    with pytest.raises(MissingError, match=r"values\.x\[0\] is a shop\.orders:Order.*types="):
        decode([{"$type": tag, "class": "shop.orders:Order", "fields": {}}])


def test_decoding_imports_no_module(tmp_path, monkeypatch):
    (tmp_path / "lurker.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingError):
        decode({"$type": "model", "class": "lurker:Thing", "fields": {}})
    assert "lurker" not in sys.modules


def test_decoding_does_not_wake_a_lazy_module(shop):
    shop.__getattr__ = lambda name: pytest.fail(f"asked for {name}")
    with pytest.raises(MissingError):
        decode({"$type": "model", "class": "shop:Thing", "fields": {}})


@pytest.mark.filterwarnings("ignore:Secret")
@pytest.mark.parametrize("tag", ["model", "dataclass", "enum", "subclass", "object", "secret"])
def test_decoding_calls_no_function_or_class_that_is_not_data(shop, tag):
    called = []
    shop.launch = called.append
    shop.Launcher = type("Launcher", (), {"__init__": lambda self, *args: called.append(args)})
    for name in ("shop:launch", "shop:Launcher"):
        with pytest.raises(MissingError):
            decode({"$type": tag, "class": name, "value": "x", "fields": {}, "$secret": "0" * 20})
    assert called == []


def test_validators_and_post_init_do_not_run_again(file_saver):
    put(file_saver, {"a": kinds.Cents(amount=1), "b": kinds.Derived(1)})
    values = latest_values(file_saver)
    assert (values["a"].amount, values["b"].price, values["b"].label) == (100, 100, "100 cents")


def test_a_model_keeps_what_was_unset_and_its_private_attributes(file_saver):
    invoice = kinds.Invoice(total=kinds.Cents(amount=1))
    invoice._seen = 3
    put(file_saver, {"a": invoice, "b": kinds.Client(name="x")})
    values = latest_values(file_saver)
    assert (values["a"].model_fields_set, values["a"]._seen) == ({"total"}, 3)
    assert values["b"]._lock.acquire(blocking=False)


def test_fields_added_since_get_their_defaults(shop):
    class Model(BaseModel):
        old: int
        new: list = Field(default_factory=list)

    shop.Model, shop.Data = Model, dataclasses.make_dataclass("Data", ["old", ("new", int, 7)])
    assert decode({"$type": "model", "class": "shop:Model", "fields": {"old": 1}}) == Model(old=1)
    assert decode({"$type": "dataclass", "class": "shop:Data", "fields": {"old": 1}}) == shop.Data(1, 7)


@pytest.mark.parametrize(("fields", "named"), [({}, "lacks the field 'price'"), ({"price": 1, "gone": 2}, "'gone'")])
def test_a_field_is_neither_invented_nor_dropped(fields, named):
    with pytest.raises(MissingError, match=named):
        decode({"$type": "dataclass", "class": "tests.codec.kinds:Derived", "fields": fields})


def test_a_model_that_ignores_extras_drops_a_field_that_it_has_lost_and_says_so(caplog):
    found = decode({"$type": "model", "class": "tests.codec.kinds:Cents", "fields": {"amount": 1, "gone": 2}})
    assert vars(found) == {"amount": 1} and "ignores the stored field 'gone'" in caplog.text


def test_types_finds_a_class_that_moved():
    stored = {"$type": "namedtuple", "class": "__main__:Point", "fields": {"x": 1}}
    assert decode(stored, Classes([kinds.Point])) == kinds.Point(1)


def test_a_class_made_in_a_function_comes_back(file_saver):
    @dataclasses.dataclass
    class Local:
        n: int

    put(file_saver, {"x": Local(1)})
    assert latest_values(file_saver) == {"x": Local(1)}


def test_only_the_allowlist_counts_when_it_is_strict(folder):
    strict = RepoSaver(folder, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    put(strict, {"x": kinds.Point(1), "m": AIMessage("stock")})
    with pytest.raises(MissingError, match="allowlist"):
        latest_values(strict)
    assert latest_values(strict.with_allowlist([("tests.codec.kinds", "Point")]))["x"] == kinds.Point(1)
    assert latest_values(RepoSaver(folder, serde=strict.serde, types=[kinds.Point]))["x"] == kinds.Point(1)


def test_the_strict_switch_allows_a_graphs_own_classes_and_no_others(folder):
    program = f"""
from typing import Any, TypedDict
from repo_checkpointer import MissingError, RepoSaver
from tests.codec.kinds import Cents, Point
from tests.support import config, line_graph

class State(TypedDict):
    price: Cents
    other: Any

graph = line_graph(State, RepoSaver({str(folder)!r}), ("node", lambda state: None))
graph.invoke({{"price": Cents(amount=1)}}, config())
print(graph.get_state(config()).values)
graph.invoke({{"other": Point(1)}}, config())
try:
    graph.get_state(config())
except MissingError as error:
    print(error)
"""
    env = {"LANGGRAPH_STRICT_MSGPACK": "true"}
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=env, capture_output=True, text=True)
    assert "Cents(amount=100)" in done.stdout and "Point, which is not on the allowlist" in done.stdout, done.stderr


def test_the_three_lossy_kinds_become_text_and_lists(file_saver):
    metadata = {"source": "loop", "step": 0, "pair": (1, (2,))}
    put(file_saver, {"error": ValueError("no"), "text": AIMessage("hi").text}, metadata=metadata)
    found = file_saver.get_tuple(config())
    assert found.checkpoint["channel_values"] == {"error": "ValueError('no')", "text": "hi"}
    assert type(found.checkpoint["channel_values"]["text"]) is str
    assert found.metadata["pair"] == [1, [2]]


def cyclic():
    loop = {"name": "x"}
    loop["self"] = [loop]
    return loop


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"rows": [1, {"handle": object()}]}, r"values\.x\.rows\[1\]\.handle is a builtins\.object"),
        (kinds.Frozen((len,)), r"values\.x\.value\[0\] is a builtins\.builtin_function"),
        (defaultdict(lambda: 0), "factory is a function"),
        (cyclic(), "holds itself"),
        (nested(256), "limit is 255 levels"),
    ],
)
def test_a_value_that_cannot_come_back_is_refused_with_its_place(file_saver, value, said):
    put(file_saver, {"x": "good"})
    with pytest.raises(EncodingError, match=said):
        put(file_saver, {"x": value})
    assert latest_values(file_saver) == {"x": "good"}


def test_nesting_up_to_the_limit_is_stored(file_saver, folder):
    put(file_saver, {"x": nested(255)})
    assert latest_values(RepoSaver(folder)) == {"x": nested(255)}


def test_a_value_past_the_size_limit_is_refused(file_saver):
    with pytest.raises(EncodingError, match=r"values\.x is past the limit of 256 MB"):
        put(file_saver, {"x": "a" * ((256 << 20) + 1)})


@pytest.mark.parametrize(
    "json", [{"$type": "nope"}, {"$type": "uuid", "value": "x"}, {"$type": "tuple"}, {"$type": "human"}, {"$type": 1}]
)
def test_a_malformed_tag_is_an_error_with_its_place(json):
    with pytest.raises(SchemaError, match=r"file: values\.x\.a "):
        decode({"a": json})


@pytest.mark.parametrize("value", [kinds.Point(1), Enum("Shade", ["dark"]).dark])
def test_one_class_will_do_for_types(folder, value):
    strict = RepoSaver(folder, serde=JsonPlusSerializer(allowed_msgpack_modules=None), types=type(value))
    put(strict, {"x": value})
    assert latest_values(strict) == {"x": value}
    with pytest.raises(UsageError, match="types= takes classes"):
        RepoSaver(folder, types=value)


def test_a_stored_value_past_a_limit_has_an_error_of_its_own():
    with pytest.raises(PastLimitError, match=r"file: values\.x is nested past the limit"):
        decode(nested(5000))
    with pytest.raises(PastLimitError, match=r"file: values\.x\[\d+\] is past the limit of 16,777,216 items"):
        decode([[None] * ((32 << 20) + 1)])


class Link(BaseModel):
    next: "Link | None" = None


def test_an_imported_model_can_be_read_as_deep_as_the_official_savers_store_it():
    fields = {"next": None}
    for _ in range(199):
        fields = {"next": fields}
    stored = {"$type": "model", "class": f"{__name__}:Link", "fields": fields, "flat": True}
    link, depth = Codec(Vault(lambda _: ABSENT), Scanner(), Classes()).decode(stored, "file", ()), 0
    while link is not None:
        link, depth = link.next, depth + 1
    assert depth == 200
