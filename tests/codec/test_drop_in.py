"""Against the official serializer: what comes back whole from it comes back from a store, also after a class changed.

Each case is a little module, so that a second version of it can take the first one's place.
"""

import shutil
import sys
import types
from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, interrupt

from repo_checkpointer import EncodingError, MissingError, RepoSaver
from tests.internals import ABSENT, Classes, Codec, Scanner, UnloadedObject, Vault, dumps, encoded_classes, loads
from tests.support import ROOT, config, latest_values, line_graph, put

PRELUDE = """
import collections, dataclasses, datetime as dt, decimal, enum, io, ipaddress, logging, pathlib, re, threading
import uuid, zoneinfo
from dataclasses import InitVar, dataclass, field
from typing import *
import numpy, pydantic
from pydantic import *
from pydantic import v1
from langchain_core import agents, documents, messages, outputs, prompt_values, prompts
from langgraph.store.base import Item, SearchItem
from langgraph.types import Command, Interrupt, Send

class Table:
    def __init__(self, rows): self.rows = list(rows)
    def __repr__(self): return f"Table({self.rows})"

Rows = Annotated[Any, PlainSerializer(lambda t: t.rows), PlainValidator(lambda v: v if type(v) is Table else Table(v))]
NOON = dt.datetime(2026, 1, 2, 12)
look = repr
"""
CENTS = "Annotated[int, AfterValidator(lambda euros: euros * 100)]"

PLAIN = """
    None; True; -2**63; 1.5; float("inf"); "é\\0"; b"\\xff"; bytearray(b"a"); [1, [None]]; {1: 2, None: 3, 1.5: 4}
    {b"k": 1}; {1}; frozenset("a"); collections.deque([1]); pathlib.Path("/a/b"); pathlib.Path("a\\\\b:c")
    re.compile(b"a", re.I); uuid.UUID(int=1); decimal.Decimal("NaN"); ipaddress.ip_address("::1")
    ipaddress.ip_interface("10.0.0.1/8"); ipaddress.ip_network("10.0.0.0/8"); NOON; NOON.replace(tzinfo=dt.UTC)
    NOON.date(); dt.time(1, fold=1); dt.timedelta(-1); dt.timezone(dt.timedelta(hours=1), "X")
    zoneinfo.ZoneInfo("UTC"); re.I | re.M; SecretStr("a"); SecretBytes(b"a"); numpy.eye(2).T; numpy.array(["a"])
    Send("n", {"a": 1}, timeout=1); Interrupt(1, "id"); Command(update={"a": 1}, goto="n")
    Item(value={}, key="k", namespace=("n",), created_at=NOON, updated_at=NOON)
    SearchItem(("n",), "k", {}, NOON, NOON, 0.5); messages.AIMessage("a", id="1", extra=1); documents.Document("a")
    agents.AgentAction("t", {"a": 1}, "log"); agents.AgentFinish({"a": 1}, "log"); outputs.Generation(text="a")
    prompt_values.StringPromptValue(text="a"); prompts.PromptTemplate.from_template("{a}")
"""
VALUES = {source.strip(): f"value = {source.strip()}" for source in PLAIN.strip().replace("\n", ";").split(";")} | {
    "deque with its own bound": """
class C(collections.deque):
    def __init__(self, items): super().__init__(items, 2)
value = C([1, 2, 3])""",
    "address": "class C(ipaddress.IPv4Interface): pass\nvalue = C('10.0.0.1/8')",
    "zone": "class C(zoneinfo.ZoneInfo): pass\nvalue = C('UTC')",
    "Send": "class C(Send): pass\nvalue = C('n', 1)\nlook = lambda v: (type(v).__name__, v.node, v.arg)",
    "set with a lock": """
class C(set):
    def __init__(self, items): super().__init__(items); self.lock = threading.Lock()
value = C([1])
look = lambda v: (repr(v), v.lock.locked())""",
    "exception": "@dataclass\nclass C(Exception):\n    code: int\nvalue = C(7)",
    "named tuple that sets itself up": """
class C(collections.namedtuple("C", "n")):
    def __init__(self, n): self.twice = 2 * n; self.lock = threading.Lock()
value = C(1)
look = lambda v: (repr(v), v.twice, v.lock.locked())""",
    "dataclass with a logger": """
@dataclass(frozen=True)
class C:
    items: list
    def __post_init__(self): vars(self).update(log=logging.getLogger("shop"), add=self.items.append)
value = [C([1])]
look = lambda v: (v[0].log.name, v[0].add.__self__ is v[0].items, repr(v))""",
    "pydantic dataclass": """
@pydantic.dataclasses.dataclass
class C:
    n: int = Field(1, gt=0)
    def __post_init__(self): self.lock = threading.Lock()
value = C(2)
look = lambda v: (v.n, v.lock.locked())""",
    "private attribute without a default": """
class C(BaseModel):
    n: int
    _lock: Any
    def __init__(self, **given): super().__init__(**given); self._lock = threading.Lock()
value = C(n=1)
look = lambda v: (v.n, v._lock.locked())""",
    "private attribute from a validator": """
class C(BaseModel):
    text: str
    _render: Any = None
    @model_validator(mode="after")
    def bind(self): self._render = self.text.format; return self
value = C(text="hi {}")
look = lambda v: v._render("Ann")""",
    "private attribute of pydantic 1": """
class C(v1.BaseModel):
    n: int
    _lock = v1.PrivateAttr(None)
    def __init__(self, **given): super().__init__(**given); self._lock = threading.Lock()
value = C(n=1)
look = lambda v: (v.n, v._lock.locked())""",
    "link to the parent": """
class Leaf(BaseModel):
    _parent: Any = None
class C(BaseModel):
    leaves: list[Leaf]
    def model_post_init(self, _):
        for leaf in self.leaves: leaf._parent = self
value = C(leaves=[Leaf()])
look = lambda v: v.leaves[0]._parent is v""",
    "link to the parent in a dataclass": """
@dataclass
class Leaf:
    n: int
@dataclass
class C:
    leaf: Leaf
    def __post_init__(self): self.leaf.parent = self; self.root = self
value = C(Leaf(1))
look = lambda v: (v.leaf.parent is v, v.root is v)""",
    "link to the parent in an excluded field": """
class C(BaseModel):
    leaves: list["C"] = []
    parent: Optional["C"] = Field(None, exclude=True)
    def model_post_init(self, _):
        for leaf in self.leaves: leaf.parent = self
value = C(leaves=[C(leaves=[C()])])
look = lambda v: (v.parent, v.leaves[0].parent is v, v.leaves[0].leaves[0].parent is v.leaves[0])""",
    "excluded field that is set up": """
class C(BaseModel):
    lock: Any = Field(None, exclude=True)
    def model_post_init(self, _): self.lock = self.lock or threading.Lock()
value = C()
look = lambda v: v.lock.locked()""",
    "excluded field that is required": """
class C(BaseModel):
    lock: Any = Field(exclude=True)
    @model_validator(mode="before")
    def connect(given): return {"lock": threading.Lock(), **given}
value = C()
look = lambda v: v.lock.locked()""",
    "serializer": "class C(BaseModel):\n    tables: dict[str, list[Rows]]\nvalue = C(tables={'a': [[1]]})",
    "serializer of an inner model": """
class Inner(BaseModel):
    table: Rows
class C(BaseModel):
    inner: Inner
value = C(inner={"table": [1]})""",
    "serializer of a root model": "class C(RootModel[Rows]): pass\nvalue = C([1])",
    "serializer of the whole model": """
class C(BaseModel):
    table: Any
    @model_serializer
    def out(self): return {"rows": self.table.rows}
    @model_validator(mode="before")
    def back(given): return {"table": Table(given["rows"])}
value = C(rows=[1])""",
    "own model_dump": """
class C(BaseModel):
    table: Annotated[Any, AfterValidator(Table)]
    def model_dump(self): return {"table": self.table.rows}
value = C(table=[1])""",
    "own dict of pydantic 1": """
class C(v1.BaseModel):
    table: Any
    def dict(self): return {"table": self.table.rows}
    @v1.validator("table", allow_reuse=True)
    def back(cls, rows): return Table(rows)
value = C(table=[1])""",
    "plain object with a dump": """
class C:
    def __init__(self, rows): self.table = Table(rows)
    def model_dump(self): return {"rows": self.table.rows}
value = C([1])
look = lambda v: repr(v.table)""",
    "model that hands out a secret": """
class C(BaseModel):
    word: str
    def get_secret_value(self): return self.word
value = C(word="hunter2")""",
    "computed field under forbid": """
class C(BaseModel, extra="forbid"):
    table: Rows
    @computed_field
    def size(self) -> int: return len(self.table.rows)
value = C(table=[1])""",
}

OURS_ONLY = ("serializer of a root model", "computed field under forbid")


def model(*lines, base="BaseModel", top=""):
    return "\n    ".join([f"{top}\nclass C({base}):", *lines])


def data(*lines):
    return model(*lines, base="", top="@dataclass")


INNER = "class {}(BaseModel):\n    city: str"
# The class at the save, the value, and the class at the read.
CHANGES = {
    "enum with a new name for a value": (
        model("OLD = 1", base="enum.Enum"),
        "C.OLD",
        model("NEW = 2", "@classmethod", "def _missing_(cls, value): return cls.NEW", base="enum.Enum"),
    ),
    "named tuple gains a field": (
        model("a: int", base="NamedTuple"),
        "C(1)",
        model("b: int = 2", "a: int = 0", base="NamedTuple"),
    ),
    "dataclass gains a field": (data("a: int"), "C(1)", data("a: int", "b: list = field(default_factory=list)")),
    "dataclass gains a derived field": (
        data("a: int"),
        "C(1)",
        data("a: int", "b: int = field(init=False)", "def __post_init__(self): self.b = self.a + 1"),
    ),
    "dataclass gains an attribute": (
        data("a: int", "def __post_init__(self): self.b = 1"),
        "C(1)",
        data("a: int", "def __post_init__(self): self.b = 1; self.c = 2") + "\nlook = vars",
    ),
    "dataclass converts a field": (
        data("a: list"),
        "C([1])",
        data("a: set", "def __post_init__(self): self.a = set(self.a)"),
    ),
    "dataclass takes an old field as an argument": (
        data("old: int"),
        "C(1)",
        data("old: InitVar[int]", "new: int = 0", "def __post_init__(self, old): self.new = old"),
    ),
    "dataclass becomes a model": (data("a: str"), "C('1')", model("a: int")),
    "model becomes a dataclass": (model("a: int"), "C(a=1)", data("a: int")),
    "named tuple becomes a dataclass": (model("a: int", base="NamedTuple"), "C(1)", data("a: int", "b: int = 2")),
    "dataclass becomes a named tuple": (data("a: int"), "C(1)", model("a: int", base="NamedTuple")),
    "pydantic 1 becomes 2": (model("a: str", base="v1.BaseModel"), "C(a='1')", model("a: int")),
    "object gains an attribute": (
        model("def __init__(self, a): self.a = a", "def dict(self): return {'a': self.a}", base=""),
        "C(1)",
        model("def __init__(self, a, b=2): self.a = a; self.b = b", "def dict(self): pass", base="") + "\nlook = vars",
    ),
    "pydantic dataclass changes a type": (
        model("a: str", base="", top="@pydantic.dataclasses.dataclass"),
        "C('1')",
        model("a: int", base="", top="@pydantic.dataclasses.dataclass"),
    ),
    "alias among choices": (
        model("old: int"),
        "C(old=1)",
        model("new: int = Field(0, validation_alias=AliasChoices('new', 'old'))"),
    ),
    "alias by a path": (
        model("old: dict"),
        "C(old={'a': 1})",
        model("new: int = Field(0, validation_alias=AliasPath('old', 'a'))"),
    ),
    "validator splits a field": (
        model("name: str"),
        "C(name='Ann Lee')",
        model(
            "first: str",
            "last: str",
            "@model_validator(mode='before')",
            "def split(given): return dict(zip(('first', 'last'), given['name'].split()))",
        ),
    ),
    "validator of the whole model": (
        model("a: str"),
        "C(a='x')",
        model("a: str", "@model_validator(mode='after')", "def up(self): self.a = self.a.upper(); return self"),
    ),
    "validator for a new type": (
        model("a: str"),
        "C(a='x,y')",
        model("a: Annotated[list[str], BeforeValidator(lambda text: text.split(','))]"),
    ),
    "extras are no longer allowed": (model("a: int", base="BaseModel, extra='allow'"), "C(a=1, b=2)", model("a: int")),
    "setting that changes text": (model("a: str"), "C(a=' x')", model("a: str", base="BaseModel, str_to_upper=True")),
    "constraint that transforms": (
        model("a: str"),
        "C(a=' x')",
        model("a: Annotated[str, StringConstraints(strip_whitespace=True)]"),
    ),
    "new private attribute": (
        model("a: int"),
        "C(a=1)",
        model("a: int", "_b: Any = None", "def model_post_init(self, _): self._b = 2") + "\nlook = lambda v: v._b",
    ),
    "inner model is renamed": (
        model("a: list[Old]", top=INNER.format("Old")),
        "C(a=[Old(city='Oslo')])",
        model("a: list[New]", top=INNER.format("New")),
    ),
    "inner model goes with its field": (
        model("a: Old", "b: int", top=INNER.format("Old")),
        "C(a=Old(city='Oslo'), b=1)",
        model("b: int"),
    ),
    "inner model gives way to another": (
        model("a: Old", top=INNER.format("Old")),
        "C(a=Old(city='Oslo'))",
        model("a: New", top=INNER.format("Old") + "\n" + INNER.format("New")),
    ),
    "dict becomes an inner model": (
        model("a: dict"),
        "C(a={'city': 'Oslo'})",
        model("a: New | None", top=INNER.format("New")),
    ),
}
for base, prefix in (("BaseModel", ""), ("v1.BaseModel", "v1.")):
    validator = "@v1.validator('a', allow_reuse=True)" if prefix else "@field_validator('a')"
    for name, (before, value, *after) in {
        "field added": ("a: int", "1", "a: int", "b: list = []"),
        "field removed": ("a: int; b: int = 2", "1", "a: int"),
        "field renamed": ("a: int", "1", f"b: int = {prefix}Field(0, alias='a')"),
        "text to number": ("a: str", "'12'", "a: int"),
        "int to float": ("a: int", "1", "a: float"),
        "text to date": ("a: list[str]", "['2026-01-02']", "a: list[dt.date]"),
        "text to enum": ("a: str", "'x'", "a: enum.Enum('E', {'X': 'x'})"),
        "list to set": ("a: list[int]", "[1]", "a: Optional[set[int]]"),
        "validator added": ("a: str", "'x'", "a: str", validator, "def up(cls, a): return a.upper()"),
        "bound tightened": ("a: int", "1", f"a: int = {prefix}Field(gt=5)"),
    }.items():
        CHANGES[f"{base}: {name}"] = (model(before, base=base), f"C(a={value})", model(*after, base=base))
    CHANGES[f"{base}: field becomes an extra"] = (
        model("a: int", "b: int", base=base),
        "C(a=1, b=2)",
        model("a: int", base=f"{base}, extra='allow'"),
    )


@pytest.fixture
def load(monkeypatch, request):
    """Make a module from source, in the place of the last one."""
    name = f"shop_{abs(hash(request.node.name))}"

    def load(source):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(PRELUDE + source, vars(module))
        return module

    return load


def codec():
    return Codec(Vault(lambda _: ABSENT), Scanner(), Classes(may_convert=lambda: True))


def stored(load, source, value):
    """A value as both store it. Its classes are then beyond reach, as in a new process."""
    module = load(f"{source}\nvalue = {value}")
    both = JsonPlusSerializer().dumps_typed(module.value), dumps(codec().encode(module.value, "file", ("x",)))
    for cls in vars(module).values():
        if isinstance(cls, type) and cls.__module__ == module.__name__:
            cls.__module__ = "gone"
    encoded_classes.clear()
    return both


@pytest.mark.parametrize("name", VALUES)
def test_what_comes_back_from_the_official_serializer_comes_back_from_a_store(load, folder, name):
    module = load(VALUES[name])
    official = JsonPlusSerializer(allowed_msgpack_modules=True)
    wanted = module.look(module.value)
    # On Windows the official serializer takes a name with a colon for a drive.
    if name not in OURS_ONLY and not (sys.platform == "win32" and "b:c" in name):
        assert module.look(official.loads_typed(official.dumps_typed(module.value))) == wanted
    put(RepoSaver(folder), {"x": module.value})
    assert module.look(latest_values(RepoSaver(folder))["x"]) == wanted


@pytest.mark.parametrize("name", CHANGES)
def test_after_a_change_of_its_class_a_value_is_what_the_official_serializer_makes(load, name):
    before, value, after = CHANGES[name]
    theirs, ours = stored(load, before, value)
    module = load(after)
    wanted = JsonPlusSerializer(allowed_msgpack_modules=True).loads_typed(theirs)
    found = codec().decode(loads(ours), "file", ("x",))
    assert type(found) is type(wanted) is module.C
    assert repr(module.look(found)) == repr(module.look(wanted))


@pytest.mark.parametrize(
    ("before", "value", "after", "said"),
    [
        (model("a: str"), "C(a='x')", model("a: int"), r"x\.a is refused by .*:C.*valid integer"),
        (model("a: str", base="v1.BaseModel"), "C(a='x')", model("a: int", base="v1.BaseModel"), r"x\.a is refused"),
        (model("a: int"), "C(a=1)", model("b: int = 0", base="BaseModel, extra='forbid'"), "has a field 'a'"),
        (model("a: int"), "C(a=1)", model("a: int", "b: int"), "lacks the field 'b'"),
        (data("a: int", "b: int"), "C(1, 2)", data("a: int"), "has a field 'b'"),
        (model("a: Rows"), "C(a=[1])", model("a: int"), r"x\.a is refused"),
        (model("a: Any", top=INNER.format("Old")), "C(a=Old(city='Oslo'))", model("a: Any"), "Old, and this program"),
        (data("def __post_init__(self): self.lock = threading.Lock()"), "C()", data("pass"), "does not set it up"),
    ],
)
def test_a_value_that_its_class_can_no_longer_hold_is_an_error(load, before, value, after, said):
    _, ours = stored(load, before, value)
    load(after)
    with pytest.raises(MissingError, match=said):
        codec().decode(loads(ours), "file", ("x",))


@pytest.mark.parametrize("bound", ["", "@field_validator('cents')\n    def cap(cls, n): assert n < 500; return n"])
def test_a_sound_field_keeps_its_stored_value_when_the_class_is_called_for_another(load, bound):
    common = (f"cents: {CENTS}", "table: Rows", "_render: Any = None", bound, "done: list = []")
    setup = "def model_post_init(self, _): self._render = '{}!'.format; self.done = []"
    _, ours = stored(load, model(*common, "n: str", setup), "C(cents=1, table=[1], n='2'); value.done.append(1)")
    load(model(*common, "n: int", "new: int = 3", setup))
    found = codec().decode(loads(ours), "file", ("x",))
    assert repr(found) == "C(cents=100, table=Table([1]), done=[1], n=2, new=3)"
    assert found._render("hi") == "hi!" and found.model_fields_set == {"cents", "table", "n", "done"}


def test_an_unchanged_class_runs_no_code_and_gets_just_what_it_held(load, folder):
    source = model("a: int", "def model_post_init(self, _): calls.append(1)", top="calls = []")
    module = load(f"{source}\nvalue = C(a=1); value.a = '2'")
    put(RepoSaver(folder), {"x": module.value})
    assert (latest_values(RepoSaver(folder))["x"].a, module.calls) == ("2", [1])


def test_a_validator_does_not_run_twice_on_a_field_whose_annotation_is_only_a_marker(load):
    module = load(model("at: Annotated[NaiveDatetime, AfterValidator(lambda at: at + dt.timedelta(1))]"))
    json = codec().encode_clear(module.C(at=module.NOON), "file", ())
    assert codec().decode(json, "file", ()).at.day == 3


def test_a_value_from_format_1_gets_its_new_type_but_keeps_what_call_keys_tell_apart(load):
    module = load(model("a: int", "b: float", f"c: {CENTS}"))
    json = {"$type": "model", "class": f"{module.__name__}:C", "fields": {"a": "1", "b": 0, "c": 100}}
    assert repr(codec().decode(json, "file", ())) == "C(a=1, b=0, c=100)"


@pytest.mark.parametrize("has_old_call", [False, True])
def test_a_value_from_format_1_keeps_the_type_with_which_a_guarded_call_was_made(load, folder, caplog, has_old_call):
    module = load(model("a: int") + "\nvalue = C(a=1); value.a = '2'")
    saver, paid, thread = RepoSaver(folder), [], config("paying")

    @saver.ledger.once
    def pay(order):
        paid.append(order.a)

    def act(state):
        pay(state["x"])
        interrupt("Done?")

    graph = line_graph(TypedDict("State", {"x": Any}), saver, act, interrupt_before=["act"])
    # A stand-in is stored with just these parts, as format 1 stored the object.
    graph.invoke({"x": UnloadedObject("model", f"{module.__name__}:C", {"fields": {"a": "2"}})}, thread)
    if has_old_call:
        ledger = "threads/paying/pending_calls.jsonl"
        shutil.copy(ROOT / "tests/formats/format_1" / ledger, folder / ledger)
    graph.invoke(None, thread)
    assert [graph.invoke(Command(resume="yes"), thread)["x"].a] == paid == ["2" if has_old_call else 2]
    assert ("kept as it was" in caplog.text) == has_old_call


@pytest.mark.parametrize(
    ("declaration", "is_lost"),
    [
        ("_a: Any = None", True),
        ("a: Any = Field(None, exclude=True)", True),
        ("_a: Any = PrivateAttr(default_factory=threading.Lock)", False),
    ],
)
def test_a_part_that_will_come_back_as_a_plain_default_is_warned_of_once(load, caplog, declaration, is_lost):
    module = load(model(declaration) + f"\nvalue = C(); value.{declaration.partition(':')[0]} = threading.Lock()")
    codec().encode([module.value, module.value], "file", ())
    assert caplog.text.count("will come back as its default") == is_lost


@pytest.mark.parametrize(
    "source",
    [
        model("a: Any") + "\nvalue = C(a=Table([1]))",
        model("a: Annotated[Any, PlainSerializer(lambda _: None)]") + "\nvalue = C(a=Table([1]))",
        model("a: Annotated[Any, PlainSerializer(lambda _: 1 / 0)]") + "\nvalue = C(a=Table([1]))",
        data("a: Any = field(init=False, default=None)") + "\nvalue = C(); value.a = Table([1])",
        data("pass") + "\nvalue = C(); value.a = Table([1])",
    ],
)
def test_a_part_that_the_class_would_not_make_again_is_refused_at_the_save(load, file_saver, source):
    with pytest.raises(EncodingError, match=r"values\.x(\.attributes)?\.a is a .*Table, which cannot be stored"):
        put(file_saver, {"x": load(source).value})


@pytest.mark.parametrize(
    "source",
    [
        model("a: ImportString"),
        model("model_config = {'defer_build': True}", "a: ImportString"),
        model("a: Union[Inner, int]", top="class Inner(BaseModel):\n    b: ImportString[Callable]"),
        model("a: v1.PyObject", base="v1.BaseModel"),
    ],
)
def test_a_field_that_imports_what_it_is_given_is_not_given_stored_text(load, monkeypatch, source):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    name = "colorsys.rgb_to_hsv"
    fields = {"a": {"b": name} if "Inner" in source else name}
    json = {"$type": "model", "class": f"{load(source).__name__}:C", "fields": fields, "dumped": ["a"]}
    with pytest.raises(MissingError, match="would import"):
        codec().decode(json, "file", ())
    assert "colorsys" not in sys.modules


def test_a_value_loads_while_its_changed_class_still_waits_for_a_forward_reference(load):
    json = codec().encode(load(model("a: int")).C(a=1), "file", ())
    load(model("a: int", "b: Optional['Later'] = None"))
    assert vars(codec().decode(json, "file", ())) == {"a": 1, "b": None}
