import re

import click
import pytest

from tests.internals import main
from tests.support import ROOT

MANUAL = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^### `([\w-]+)`\n(.*?)(?=^##|\Z)", MANUAL, re.M | re.S))
COMMANDS = main.list_commands(click.Context(main))


def flags_of(command):
    options = [param for param in command.params if isinstance(param, click.Option)]
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def flags_in(text):
    return set(re.findall(r"`(--?[a-z][a-z-]*)", text))


def test_the_manual_has_a_section_for_each_command_and_no_other():
    assert sorted(SECTIONS) == COMMANDS


def test_the_manual_has_the_programs_own_flags():
    assert flags_in(MANUAL.partition("\n### ")[0]) == flags_of(main) | {"--help"}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_section_has_its_flags_and_no_other(name):
    command, section = main.get_command(click.Context(main), name), SECTIONS[name]
    flags = flags_of(command)
    for inner_name, inner in getattr(command, "commands", {}).items():
        [row] = re.findall(rf"^\| `{name} {inner_name}\b.*", section, re.M)
        assert flags_in(row) == flags_of(inner)
        flags |= flags_of(inner)
    assert flags_in(section) == flags
