"""A long list of messages is checked all at once. Every change in place must still be saved."""

import enum
from collections import OrderedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from repo_checkpointer import RepoSaver

from ..support import latest_values, put


class Count(enum.IntEnum):
    ONE = 1


def chat():

    messages = [(AIMessage if n % 2 else HumanMessage)(f"text {n}", id=str(n)) for n in range(20)]
    messages[3].additional_kwargs = {"a": 1, "b": [0.0]}
    return messages


def assign(name, value):
    return lambda messages: setattr(messages[3], name, value)


def nested(key, value):
    return lambda messages: messages[3].additional_kwargs.__setitem__(key, value)


CHANGES = {
    "text": assign("content", "other"),
    "an extra field": assign("score", 1),
    "an empty dict of another class": assign("response_metadata", OrderedDict()),
    "an empty tuple for a list": assign("tool_calls", ()),
    "a first item": lambda messages: messages[4].additional_kwargs.update(a=1),
    "True for 1": nested("a", True),
    "1.0 for 1": nested("a", 1.0),
    "an enum for 1": nested("a", Count.ONE),
    "-0.0 for 0.0": nested("b", [-0.0]),
    "the order of keys": lambda messages: messages[3].additional_kwargs.update(
        a=messages[3].additional_kwargs.pop("a")
    ),
    "a class": lambda messages: messages.__setitem__(2, SystemMessage("text 2", id="2")),
    "a removal": lambda messages: messages.pop(5),
    "the last one gone": lambda messages: messages.pop(),
    "a swap": lambda messages: messages.insert(4, messages.pop(6)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_place_to_an_old_message_is_saved(file_saver, folder, change):
    messages, saved = chat(), None
    for _ in range(3):
        saved = put(file_saver, {"messages": messages}, parent=saved)
    before = repr(messages)
    CHANGES[change](messages)
    assert repr(messages) != before
    put(file_saver, {"messages": messages}, parent=saved)
    for reader in (file_saver, RepoSaver(folder)):
        assert repr(latest_values(reader)["messages"]) == repr(messages)


def test_what_a_read_returns_is_the_callers_own(file_saver):
    saved = None
    for _ in range(3):
        saved = put(file_saver, {"messages": chat(), "small": {"a": []}}, parent=saved)
    first = latest_values(file_saver)
    first["messages"][3].additional_kwargs["b"].append(1)
    first["messages"][5].tool_calls.append({})
    first["small"]["a"].append(1)
    assert latest_values(file_saver) == {"messages": chat(), "small": {"a": []}}


def test_a_small_value_is_copied_as_it_is_saved(file_saver):
    value = {"a": [1]}
    saved = put(file_saver, {"v": value}, parent=put(file_saver, {"v": {"a": []}}))
    value["a"].append(2)
    assert latest_values(file_saver) == {"v": {"a": [1]}}
    put(file_saver, {"v": value}, parent=saved)
    assert latest_values(file_saver) == {"v": {"a": [1, 2]}}
