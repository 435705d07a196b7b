"""The kill campaign and the example, run as a person would."""

import json
import runpy
import subprocess
import sys

import pytest

from repo_checkpointer import RepoSaver

from ..backends.children import needs_fork
from ..support import ROOT


@needs_fork
@pytest.mark.parametrize("saver", ["ours", "our-session"])
def test_a_short_kill_campaign_repeats_and_misses_nothing(saver):
    words = [sys.executable, "-m", "benchmarks.kills", "--kills", "20", "--saver", saver, "--json"]
    ran = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    total = json.loads(ran.stdout)[saver]["all"]
    assert total["kills"] >= 20
    assert (total["effects"], total["repeated"], total["missing"]) == (6 * total["runs"], 0, 0)


def test_the_example_settles_both_kinds_of_doubt_by_asking_the_service(folder, capsys):
    runpy.run_path(str(ROOT / "examples" / "settle_payment.py"))["main"](folder)
    assert capsys.readouterr().out.endswith("The service paid: order-17, order-18\n")
    calls = RepoSaver(folder).ledger.calls()
    assert [(call.result, call.attempts) for call in calls] == [("re_1", 1), ("re_2", 2)]
