"""Whatever is acknowledged can be read: repeated parts, the limit on the total, and deep nesting."""

import json
import subprocess
import sys
from typing import Any

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Send
from pydantic import BaseModel

from repo_checkpointer import EncodingError, MissingError, RepoSaver, SchemaError
from tests.codec import kinds
from tests.internals import ABSENT, Classes, Codec, Scanner, Vault, dumps, loads
from tests.migrations.support import steps
from tests.support import ROOT, cli, files_in, latest_values, put, read_snapshot, snapshot_path

TEXT = "some words " * 2000
CHAT = [AIMessage(f"{i} {'word ' * 100}", id=str(i)) for i in range(40)]
ROWS = [{"n": n, "name": f"row {n}"} for n in range(200)]
DATA = TEXT.encode()
RECORD = kinds.Frozen(ROWS)
REPEATS = {
    "text in dicts": lambda i: {"doc": TEXT, "i": i},
    "equal texts": lambda i: "".join([TEXT, "!"]),
    "text with a secret": lambda i: TEXT + " sk-proj-" + "aB3dE5gH7jK9" * 4,
    "text in messages": lambda i: ToolMessage(TEXT, tool_call_id="c", id=str(i)),
    "bytes": lambda i: (i, DATA),
    "rows in Sends": lambda i: Send("ask", {"rows": ROWS, "i": i}),
    "one chat in many lists": lambda i: [*CHAT, AIMessage("and?", id=f"q{i}")],
    "one object": lambda i: RECORD,
}


def codec():
    return Codec(Vault(lambda _: ABSENT), Scanner(), Classes())


def in_two_gigabytes(program, folder):
    start = f"""
import resource, sys
from typing import Any, TypedDict
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from repo_checkpointer import EncodingError, RepoSaver
from tests.support import config, latest_values, put
folder = {str(folder)!r}
saver = RepoSaver(folder)
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
"""
    done = subprocess.run([sys.executable, "-c", start + program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("name", REPEATS)
def test_a_part_that_stands_many_times_is_stored_once(folder, name):
    value = [REPEATS[name](i) for i in range(200)]
    with RepoSaver(folder) as saver:
        parent = put(saver, {"x": value[:1], "chat": CHAT})
        for _ in range(2):
            parent = put(saver, {"x": value, "chat": CHAT}, parent=parent)
    assert sum(map(len, files_in(folder, local=False).values())) < 200 * len(TEXT) / 2
    assert len(dumps(codec().encode(value, "file", ()))) < 200 * len(TEXT) / 8
    assert latest_values(RepoSaver(folder))["x"] == value
    assert cli(folder, "verify").exit_code == cli(folder, "show", "t").exit_code == 0


def test_what_was_one_object_is_held_once_and_what_was_only_equal_stays_apart():
    one, other = list(ROWS), list(ROWS)
    found = codec().decode(loads(dumps(codec().encode([one, other] * 200, "file", ()))), "file", ())
    assert found[0] is found[2] and found[1] is found[3] and found[0] is not found[1]


def test_a_few_repeats_are_written_out_and_so_is_whatever_is_hashed():
    assert codec().encode([TEXT] * 3, "file", ()) == [TEXT] * 3
    assert codec().encode_clear([TEXT] * 200, "file", ()) == [TEXT] * 200


def test_an_editor_may_move_a_shared_part_but_not_drop_it(folder):
    with RepoSaver(folder) as saver:
        put(saver, {"x": [["a" * 9000]] * 200})
    document = read_snapshot(folder)
    document["values"]["x"].reverse()
    document["values"]["x"].append("new")
    snapshot_path(folder).write_text(json.dumps(document))
    assert latest_values(RepoSaver(folder))["x"] == [["a" * 9000]] * 200 + ["new"]
    del document["values"]["x"][-2]
    snapshot_path(folder).write_text(json.dumps(document))
    with pytest.raises((MissingError, SchemaError), match="stands nowhere"):
        latest_values(RepoSaver(folder))


@pytest.mark.parametrize(
    ("options", "change"),
    [
        (["--set", "x[0].doc=new"], lambda rows: rows[0].update(doc="new")),
        (["--set", "x[5].n=2"], lambda rows: rows[5].update(n=2)),
        (["--set", "x[0]=1"], lambda rows: rows.__setitem__(0, 1)),
        (["--unset", "x[0]"], lambda rows: rows.pop(0)),
        (["--unset", "x[5].doc"], lambda rows: rows[5].pop("doc")),
    ],
)
def test_a_path_into_a_shared_part_edits_just_that_place(folder, options, change):
    with RepoSaver(folder) as saver:
        put(saver, {"x": [{"doc": TEXT, "n": 1}] * 100 + [TEXT]})
    wanted = [{"doc": TEXT, "n": 1} for _ in range(100)] + [TEXT]
    change(wanted)
    assert cli(folder, "edit", "t", *options).exit_code == 0
    assert latest_values(RepoSaver(folder))["x"] == wanted


def test_what_an_editor_adds_to_a_repeat_is_applied_or_refused(folder):
    with RepoSaver(folder) as saver:
        put(saver, {"x": [TEXT] * 100})
    document = read_snapshot(folder)
    document["values"]["x"][5]["value"] = "new"
    snapshot_path(folder).write_text(json.dumps(document))
    assert latest_values(RepoSaver(folder))["x"] == [TEXT] * 5 + ["new"] + [TEXT] * 94
    document["values"]["x"][6]["n"] = 2
    snapshot_path(folder).write_text(json.dumps(document))
    with pytest.raises(SchemaError, match=r"x\[6\] .* cannot have the key \"n\""):
        latest_values(RepoSaver(folder))


def test_a_schema_and_a_migration_step_see_a_shared_part_in_each_place(folder):
    saver = RepoSaver(folder, state_schema={"properties": {"x": {"items": {"minLength": 100}}}})
    put(saver, {"x": [TEXT] * 200})
    with pytest.raises(SchemaError, match=r"values\.x is past the limit of 512 MB for a schema"):
        put(saver, {"x": [TEXT] * 30_000})
    later = RepoSaver(folder, migrations=steps(lambda state: {"x": [text[:4] for text in state.get("x", ())]}))
    assert latest_values(later)["x"] == ["some"] * 200


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_under_a_cap_on_memory_repeats_are_stored_and_what_is_past_a_limit_is_refused(folder):
    said = in_two_gigabytes(
        """
doc = "some words " * 95_000
put(saver, {"x": [{"doc": doc, "i": i} for i in range(3000)]})
found = latest_values(RepoSaver(folder))["x"]
print(len(found), len({id(item["doc"]) for item in found}), found[-1]["doc"] == doc)

doubled = []
for _ in range(40):
    doubled = [doubled, doubled]
rows = [{"n": n} for n in range(10)]
put(saver, {"chat": [AIMessage("", id="known")], "rows": rows})
rows[3]["n"] = doubled
for values in (
    {"rows": rows},
    {"chat": [AIMessage("", id="known", additional_kwargs={"x": doubled})]},
    {"x": doubled},
    {"x": [AIMessage("", additional_kwargs={"x": doubled})]},
    {"x": [{"x": doubled}] * 10},
    {f"x{i}": doc for i in range(3000)},
):
    try:
        put(saver, values)
    except EncodingError as error:
        print(error.cause.partition("past the limit of ")[2])
""",
        folder,
    )
    assert said.splitlines() == ["3000 1 True", *["64 GB."] * 5, "512 MB for all the values of one save."]


class Holder(BaseModel):
    held: Any


@pytest.mark.parametrize(
    ("wrap", "deepest"),
    [
        (lambda inner: (inner,), 210),
        (lambda inner: Holder(held=inner), 210),
        (lambda inner: Send("node", inner), 255),
        (lambda inner: {1: inner}, 127),
    ],
    ids=["tuple", "model", "Send", "pairs"],
)
def test_the_deepest_value_that_is_saved_can_be_read(folder, wrap, deepest):
    value = TEXT
    for _ in range(deepest):
        value = wrap(value)
    with RepoSaver(folder) as saver:
        put(saver, {"x": value})
        with pytest.raises(EncodingError, match="nested too deeply"):
            put(saver, {"x": wrap(value)})
    found = latest_values(RepoSaver(folder))["x"]
    assert dumps(codec().encode(found, "file", ())) == dumps(codec().encode(value, "file", ()))
    assert cli(folder, "verify").exit_code == 0


def test_what_format_1_could_nest_can_be_read_from_deep_in_a_stack():
    stored = 1
    for _ in range(240):
        stored = {"$type": "tuple", "items": [stored]}

    def read(frames):
        return read(frames - 1) if frames else codec().decode(stored, "file", ())

    assert str(read(400)).count("(") == 240


def test_an_item_that_was_saved_before_still_counts_toward_the_limit_on_nesting(file_saver):
    def wrapped(value):
        for _ in range(200):
            value = [value]
        return value

    items = [{"n": n, "deep": wrapped(n)} for n in range(8)]
    put(file_saver, {"items": items})
    with pytest.raises(EncodingError, match="nested"):
        put(file_saver, {"items": wrapped(items)})
