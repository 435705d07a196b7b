"""A writer keeps LangGraph's bookkeeping as it has it, so only another reader applies the change that was stored."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repo_checkpointer import RepoSaver
from tests.internals import apply_change, diff, dumps, loads

from ..support import put

keys = st.sampled_from(["a", "b", "c", "set", "from"])
leaves = st.sampled_from([None, 1, 1000, True, 1.0, "1", [], ["a"]])
objects = st.recursive(st.dictionaries(keys, leaves), lambda inner: st.dictionaries(keys, inner | leaves), max_leaves=8)


@settings(max_examples=300)
@given(objects, objects, objects)
def test_a_change_leads_to_exactly_the_new_bookkeeping(shared, old, new):
    old, new = (loads(dumps({"a": shared | own} | own)) for own in (old, new))
    assert dumps(apply_change(loads(dumps(diff.bookkeeping_change(old, new))), old, {}.__getitem__)) == dumps(new)


@pytest.mark.parametrize(
    "fields",
    [
        {"versions_seen": {"node": {"$type": 1}}},
        {"versions_seen": {"node": {"a": float("inf")}}},
        {"updated_channels": ("a",)},
        {"own_field": {"when": {1, 2}}},
    ],
)
def test_bookkeeping_that_is_no_plain_json_comes_back_the_same(file_saver, folder, fields):
    saved = put(file_saver, {"a": 2}, parent=put(file_saver, {"a": 1}), **fields)
    checkpoint = RepoSaver(folder).get_tuple(saved).checkpoint
    assert {name: checkpoint[name] for name in fields} == fields
