"""A `Ledger` in a program that uses no framework. Each program is a process that cannot import one."""

import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import pytest

from repo_checkpointer import InDoubtError, Ledger, RepoSaver, UsageError

from ..backends.children import KILLED
from ..support import ROOT, cli, files_in
from .support import Fails, refund_function

TOKEN = "sk-" + "canary0123456789" * 2

SET_UP = """
import asyncio, json, os, sys
from dataclasses import dataclass

location, effects, is_async, frameworks = json.loads(sys.argv[1])

class NoFrameworks:
    def find_spec(self, name, *_):
        if name.startswith(("langgraph", "langchain")):
            raise ModuleNotFoundError(name, name=name)

if frameworks == "unimportable":
    sys.meta_path.insert(0, NoFrameworks())

from repo_checkpointer import ConflictError, InDoubtError, Ledger, Outcome, UsageError

ledger = Ledger(location)

@dataclass
class Receipt:
    order: str
    keys: set

def pay(order, euros, kill=None):
    if kill == "before":
        os.kill(os.getpid(), 9)
    with open(effects, "a") as file:
        print(json.dumps(euros), file=file)
    if kill == "after":
        os.kill(os.getpid(), 9)
    return Receipt(order, {ledger.current_key()})

def guarded(kill=None, key=lambda order: order, **options):
    once = ledger.once(name="refund", key=key, **options)
    if not is_async:
        return once(lambda order, euros: pay(order, euros, kill))

    @once
    async def refund(order, euros):
        return pay(order, euros, kill)

    return lambda *args: asyncio.run(refund(*args))
"""
CHECK = """
ledger.close()
assert not [name for name in sys.modules if name.startswith(("langgraph", "langchain"))]
"""


@pytest.fixture
def program(effects, mode):
    """`program(location, code)` runs the code after `SET_UP`, and returns what it printed."""

    def run(location, code, *, exit_code=0, frameworks="unimportable"):
        arguments = json.dumps([str(location), str(effects.path), mode.is_async, frameworks])
        words = [sys.executable, "-c", SET_UP + textwrap.dedent(code) + CHECK, arguments]
        ran = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
        assert ran.returncode == exit_code, ran.stdout + ran.stderr
        return ran.stdout.strip()

    return run


def test_a_new_process_replays_a_call_and_the_commands_see_it(program, location, effects):
    first = program(location, "print(guarded()('17', 40))", frameworks="installed")
    assert first.startswith("Receipt(order='17'")
    assert (program(location, "print(guarded()('17', 40))"), effects.all) == (first, [40])
    [call] = json.loads(cli(location, "calls", "--json").stdout)
    assert (call["tool"], call["status"], call["id"] in first) == ("refund", "done", True)
    assert cli(location, "verify").exit_code == 0


def test_a_kill_after_the_effect_leaves_a_doubt_that_the_program_settles(program, location, effects):
    program(location, "guarded('after')('17', 40)", exit_code=KILLED)
    settle = """
        try:
            guarded()("17", 40)
        except InDoubtError as error:
            assert [(call.id, call.status) for call in ledger.calls()] == [(error.call_id, "in_doubt")]
            ledger.resolve(error.call_id, happened=True, result="found it", by="Ada")
        print(guarded()("17", 40), ledger.calls()[0].settled_by)
    """
    assert (program(location, settle), effects.all) == ("found it Ada", [40])


def test_a_kill_before_the_effect_is_settled_from_the_command_line(program, location, effects):
    program(location, "guarded('before')('17', 40)", exit_code=KILLED)
    [call] = json.loads(cli(location, "calls", "--status", "in_doubt", "--json").stdout)
    assert cli(location, "resolve", call["id"], "--did-not-happen").exit_code == 0
    assert (call["id"] in program(location, "print(guarded()('17', 40))"), effects.all) == (True, [40])
    assert cli(location, "verify").exit_code == 0


def test_a_function_settles_a_doubt_and_a_key_holds_its_arguments(program, folder, effects):
    program(folder, "guarded('after')('17', 40)", exit_code=KILLED)
    ask = """
        print(guarded(in_doubt=lambda call: Outcome(True, call.args["euros"]))("17", 40))
        try:
            guarded()("17", 41)
        except ConflictError as error:
            print(error.fix)
    """
    assert program(folder, ask, frameworks="installed") == "40\nSend the same arguments, or use a new key."
    assert effects.all == [40]


def test_a_call_without_a_key_is_told_so_with_no_word_of_graphs(program, folder, effects):
    said = program(folder, "try: guarded(key=None)('17', 40)\nexcept UsageError as error: print(error)")
    assert ("Give it a business key" in said, "graph" in said.lower()) == (True, False)
    assert (effects.all, folder.exists()) == ([], False)


def test_a_call_has_the_same_hash_whatever_the_program_has_imported(program, folder):
    code = """
        from collections.abc import Callable
        from typing import Any

        @ledger.once(key=lambda order: order)
        def ship(order, report: Callable[[Any], None] = print):
            return "shipped alone"

        ship("17")
    """
    program(folder, code)

    from langgraph.types import StreamWriter

    def ship(order, report: StreamWriter = print):
        return "shipped again"

    assert RepoSaver(folder).ledger.once(ship, key=lambda order: order)("17") == "shipped alone"


def test_a_ledger_stays_usable_after_it_is_closed(location, effects):
    with Ledger(location) as ledger:
        refund = ledger.once(refund_function(effects), key=lambda amount: amount)
        refund(5)
    assert (refund(5), effects.all) == ("receipt 1", [5])
    ledger.close()


async def test_a_ledger_is_an_async_context_manager_and_names_its_store(folder):
    async with Ledger(folder) as ledger:
        assert (repr(ledger), ledger.calls()) == (f"Ledger({str(folder)!r})", [])
    assert (type(RepoSaver(folder).ledger), folder.exists()) == (Ledger, False)


def test_secrets_and_private_values_stay_out_of_git(folder):
    ledger = Ledger(folder, private="patient", secret_patterns=r"pin-\d+")
    echo = ledger.once(lambda number, value: value, key=lambda number: number, name="echo")
    values = [TOKEN, "pin-4711", {"patient": "canary"}]
    assert [echo(number, value) for number, value in enumerate(values)] == values
    assert [call.result for call in Ledger(folder).calls()] == values
    tracked = b"".join(files_in(folder, local=False).values())
    assert (b"canary" in tracked, b"pin-4711" in tracked) == (False, False)


class Reversing:
    def dumps_typed(self, value):
        return "reversed", json.dumps(value).encode()[::-1]

    def loads_typed(self, data):
        return json.loads(data[1][::-1])


def test_a_serializer_of_ones_own_makes_values_opaque(folder):
    ledger = Ledger(folder, serde=Reversing())
    fails = Fails()
    greet = ledger.once(lambda name: fails(), key=lambda name: name, name="greet")
    for error in (ConnectionError, InDoubtError):
        with pytest.raises(error):
            greet("canary")
    ledger.resolve(ledger.calls()[0].id, happened=True, result="hello canary")
    assert greet("canary") == "hello canary"
    assert b"canary" not in b"".join(files_in(folder).values())


def test_a_class_that_has_moved_is_found_in_types(program, folder):
    @dataclass
    class Receipt:
        order: str
        keys: set

    program(folder, "guarded()('17', 40)")
    [call] = Ledger(folder, types=Receipt).calls()
    assert call.result == Receipt("17", {call.id})


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"types": ["Receipt"]}, "types="), ({"serde": "json"}, "serde="), ({"secret_patterns": "("}, "secret_patterns")],
)
def test_an_option_that_cannot_work_is_refused_at_once(folder, options, cause):
    with pytest.raises(UsageError, match=cause):
        Ledger(folder, **options)


def test_the_example_in_the_docs_runs_without_a_framework(program, tmp_path):
    section = (ROOT / "docs/reference/ledger.md").read_text().partition("## The ledger on its own")[2]
    example = section.partition("```python\n")[2].partition("```")[0]
    code = f"os.chdir({str(tmp_path)!r})\n{example}"
    assert program("unused", code) == "paying 40 for order-17\nre_1\nre_1"
    assert program("unused", code) == "re_1\nre_1"
