"""A program written against an earlier release finds every name, argument, flag and JSON key that it used."""

import json
import subprocess
import sys

import pytest

from tests.cli import stories
from tests.released import record, scenes
from tests.released.compare import breaks
from tests.support import ROOT

RELEASES = {path.stem: json.loads(path.read_bytes()) for path in sorted(record.RECORDS.glob("*.json"))}


@pytest.mark.parametrize("part", record.PARTS)
def test_what_was_released_is_still_there(part):
    assert "0.1.0" in RELEASES
    now = record.observe(part)
    found = [f"Since {version}: {text}" for version, old in RELEASES.items() for text in breaks(old[part], now)]
    assert not found, "\n".join(found)


def test_every_command_with_json_has_its_keys_in_a_record():
    offered = {name for name, command in record.commands().items() if "--json" in command["inputs"]}
    pinned = {name for release in RELEASES.values() for name in release["json_keys"]}
    assert not offered - pinned, "Run it in scenes.py, then: python -m tests.released.record NEXT_VERSION"


def test_python_m_follows_a_log_with_one_json_event_a_line(file_saver, folder):
    stories.interrupted(file_saver)
    events = json.loads(scenes.Terminal(folder, {}).run("log", "order", "--json"))
    words = [sys.executable, "-m", "repo_checkpointer", "--store", folder, "log", "order", "--follow", "--json"]
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE) as follower:
        try:
            assert [json.loads(follower.stdout.readline()) for _ in events] == events
        finally:
            follower.kill()
