"""Whether a value fits a schema never depends on what else is wrong, nor on who asks."""

import pytest

from repo_checkpointer import RepoSaver, SchemaError, StateManager
from tests.internals import Schema
from tests.support import latest_values, put

RULES = [
    ({"multipleOf": 0.01}, 19.99, None),
    ({"multipleOf": 0.01}, 19.995, "wants multipleOf 0.01"),
    ({"pattern": r"^\p{L}+$"}, "Zoë", None),
    ({"pattern": r"^\p{L}+$"}, "R2", "wants text that matches"),
    ({"pattern": "^[a-z]+$"}, "abc\n", "wants text that matches"),
    ({"pattern": r"^\d+$"}, "\u0663", "wants text that matches"),
    ({"anyOf": [False, {"type": "string"}]}, 1, "is 1, but the schema wants a string"),
    ({"anyOf": [False]}, 1, "wants no value here"),
    ({"oneOf": [{}, {}]}, 1, "oneOf"),
    ({"type": ["null", "string"]}, 1, "wants a string or null"),
    ({"additionalProperties": False}, {"a": 1}, r"x\.a is not a field"),
    ({"properties": {"additionalProperties": False}}, {"additionalProperties": 1}, "wants no value here"),
    ({"patternProperties": {r"^\p{L}$": {}}, "additionalProperties": False}, {"é": 1, "2": 1}, r'x\["2"\] is not a'),
    ({"additionalProperties": {"type": "string"}}, {"007": 1}, r'x\["007"\] is 1'),
    ({"additionalProperties": {"type": "string"}}, {"+7": 1}, r'x\["\+7"\] is 1'),
    ({"additionalProperties": {"type": "string"}}, {"": 1}, r'x\[""\] is 1'),
    ({"additionalProperties": {"type": "string"}}, {"a/~b": 1}, r'x\["a/~b"\] is 1'),
    ({"propertyNames": {"pattern": "^a"}}, {"b": 1}, "name to be text that matches"),
    ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, r"x\.b is missing"),
    ({"uniqueItems": True}, [1, 1], "uniqueItems"),
]


@pytest.mark.parametrize(("rule", "value", "said"), RULES)
def test_a_state_and_a_document_get_one_verdict_also_while_a_channel_is_missing(folder, tmp_path, rule, value, said):
    saver = RepoSaver(folder, state_schema={"required": ["later"], "properties": {"x": rule}})
    manager = StateManager(tmp_path / "notes.json", {"properties": {"x": rule}})
    for save in (lambda state: put(saver, state | {"branch:to:next": None}), manager.commit):
        if said:
            with pytest.raises(SchemaError, match=said):
                save({"x": value})
        else:
            save({"x": value})


def test_every_price_in_cents_is_a_multiple_of_a_cent():
    schema = Schema({"required": ["missing"], "additionalProperties": {"items": {"multipleOf": 0.01}}})
    assert [fault.path for fault in schema.faults({"x": [cents / 100 for cents in range(20_000)]})] == [("missing",)]


def test_a_value_too_deep_for_the_validator_is_checked_as_far_as_the_rules_reach(folder):
    deep = 1
    for _ in range(150):
        deep = (deep,)
    saver = RepoSaver(folder, state_schema={"properties": {"price": {"multipleOf": 0.01}}})
    put(saver, {"deep": deep, "price": 19.99})
    assert latest_values(RepoSaver(folder))["deep"] == deep

    for _ in range(300):
        deep = [deep] if type(deep) is list else []
    assert [fault.path for fault in Schema({"items": {"type": "string"}}).faults(deep)] == [(0,)]
    # Newer validators reach that far themselves. None may pass the empty list at the bottom unseen.
    [fault] = Schema({"items": {"$ref": "#"}, "minItems": 1}).faults(deep)
    assert "cannot check" in fault.cause or len(fault.path) == 299
