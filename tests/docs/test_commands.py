"""The manual names each command with its flags, and no others."""

import re

import click
import pytest

from tests.internals import main
from tests.support import ROOT

MANUAL = (ROOT / "docs/reference/cli.md").read_text(encoding="utf-8")
# An entry is an item of a list that starts with the command, as in "- `facts show NAMESPACE KEY` prints one. `--json`".
ENTRIES = re.findall(r"(?m)^- `([a-z-]+(?: [a-z-]+)?)[^`]*`(.*(?:\n  .*)*)", MANUAL)


def commands_of(group):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            assert not flags_of(command)
            yield from ((f"{name} {inner_name}", inner) for inner_name, inner in commands_of(command))
        else:
            yield name, command


def flags_of(command):
    options = [param for param in command.params if isinstance(param, click.Option)]
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def flags_in(text):
    return set(re.findall(r"`(--?[a-z][a-z-]*)", text))


COMMANDS = dict(commands_of(main))


def test_the_manual_has_an_entry_for_each_command_and_no_other():
    assert sorted(name for name, _ in ENTRIES) == sorted(COMMANDS)


def test_the_manual_has_the_programs_own_flags():
    assert flags_in(MANUAL.partition("\n## ")[0]) == flags_of(main) | {"--help"}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_entry_has_its_flags_and_no_other(name):
    assert flags_in(dict(ENTRIES)[name]) == flags_of(COMMANDS[name])


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_explains_each_flag(name):
    assert all(param.help for param in COMMANDS[name].params if isinstance(param, click.Option))
