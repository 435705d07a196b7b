"""The comparison names what would break a program, and lets additions pass."""

from dataclasses import make_dataclass

import click
import pytest

from repo_checkpointer import ConflictError, UsageError
from tests.released import describe
from tests.released.compare import breaks


class DemandingError(ConflictError):
    def __init__(self, message, hint):
        super().__init__(message)


def message(describer, old, new):
    return "\n".join(breaks(describer(old), describer(new)))


def signature(parameters):
    return describe.describe_function(eval(f"lambda {parameters}: None"))


def result_with(fields):
    cls = make_dataclass("Result", [(name, int, 0) for name in fields])
    cls.__module__ = "repo_checkpointer._anywhere"
    return describe.describe_object(cls())


def command_with(parameters):
    return describe.describe_commands(click.Command("log", params=parameters), "log")


def last(*spellings, **settings):
    return click.Option(spellings or ["-n", "--last"], **({"type": click.IntRange(1), "default": 5} | settings))


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("a, b=1", "c is gone"),
        ("a, renamed=1, *, c=2", "b is gone"),
        ("b=1, a=0, *, c=2", "the order was ['a', 'b', 'c'], and is now ['b', 'a', 'c']"),
        ("a, new=0, b=1, *, c=2", "the order was"),
        ("a, *, b=1, c=2", "b was positional or keyword, and is now keyword-only"),
        ("a, b=True, *, c=2", "the default of b was 1, and is now True"),
        ("a, b=1, *, c", "the default of c was 2, and is now required"),
        ("a, b=1, *, c=2, new", "new is new and required"),
    ],
)
def test_a_signature_that_breaks_a_call_is_named(new, expected):
    assert expected in message(signature, "a, b=1, *, c=2", new)


@pytest.mark.parametrize("new", ["a, b=1, new=0, *, c=2", "a, b=1, *, new=0, c=2, **more", "a=0, b=1, c=2"])
def test_a_signature_that_takes_more_passes(new):
    assert message(signature, "a, b=1, *, c=2", new) == ""


def test_fields_may_be_added_but_not_removed_or_reordered():
    assert message(result_with, "ab", "abc") == ""
    assert ".b is gone" in message(result_with, "ab", "a")
    assert "fields was ['a', 'b'], and is now ['b', 'a']" in message(result_with, "ab", "ba")


def test_an_error_that_loses_a_base_class_is_named():
    assert message(describe.describe_export, UsageError, ConflictError) == "bases: ValueError is gone"


def test_an_error_that_can_no_longer_be_made_or_pickled_as_before_is_named():
    found = message(describe.describe_export, ConflictError, DemandingError)
    assert "constructed ('text') is gone" in found
    assert "constructed ('text', 'more') survives pickling was True, and is now False" in found


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([last("--last")], "-n is gone"),
        ([last(default=6)], "--last default was 5, and is now 6"),
        ([last(type=click.IntRange(2))], "--last min was 1, and is now 2"),
        ([last(), click.Argument(["thread"])], "argument 1 is new and required"),
    ],
)
def test_a_command_that_breaks_a_script_is_named(new, expected):
    assert expected in message(command_with, [last()], new)


def test_a_command_that_takes_more_passes():
    new = [last("-n", "--last", "--newest", type=click.IntRange(0)), click.Option(["--full"], is_flag=True)]
    assert message(command_with, [last()], new) == ""


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([{"next": [{"node": "a", "new": 1}], "more": 1}], ""),
        ([{"next": [{"name": "a"}]}], "types: $.next[].node is gone"),
        ([{"next": [{"node": 1}]}], "types: $.next[].node was ['string'], and is now ['integer']"),
        ([{"next": [{"node": "a"}, {}]}], "types: $.next[].node was ['string'], and is now ['string', 'absent']"),
    ],
)
def test_json_may_gain_keys_but_not_lose_them_or_change_their_types(new, expected):
    assert message(describe.describe_json, [{"next": [{"node": "a"}]}], new) == expected
