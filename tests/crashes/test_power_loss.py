from random import Random

import pytest

from tests.crashes.disk import FAULTS, SYNCS, Killed, SimulatedDisk
from tests.crashes.harness import Broken, Campaign
from tests.crashes.scenarios import SCENARIOS
from tests.internals import LOG_START, FileStorage


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_power_loss_at_any_operation_loses_nothing_and_repeats_nothing(name):
    campaign = Campaign(name)
    campaign.power_losses(images=1)
    assert campaign.counts["power loss"] >= 2


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_program_goes_on_after_a_fault(name, fault):
    campaign = Campaign(name, most=1)
    campaign.faults(fault, images=1)
    assert campaign.counts[fault] == 1


@pytest.mark.parametrize("sync", SYNCS)
@pytest.mark.parametrize("name", ["save", "prune"])
def test_the_harness_fails_when_a_sync_is_taken_out(name, sync):
    with pytest.raises(Broken, match="power loss at"):
        Campaign(name, without=sync).power_losses(images=4)


@pytest.mark.parametrize(
    ("name", "fault", "operation"),
    [
        ("new store", "kill", "sync_folder .*threads/t$"),
        ("artifact", "kill", "sync .*jsonl"),
        ("call", "kill", "sync .*state.events.jsonl"),
        ("migration", "sync", "sync_folder .*threads/t$"),
        ("erase", "sync", "sync_folder .*checkpoints/threads$"),
        ("hand edit", "kill", "rename .*state.json"),
        ("call with a key", "kill", "create .*threads/t/pending_calls"),
    ],
)
def test_what_a_fault_left_unfinished_is_finished_before_anything_builds_on_it(name, fault, operation):
    campaign = Campaign(name)
    campaign.faults(fault, images=3, only=operation)
    assert campaign.counts[fault]


def outcomes(disk, name):
    images = (disk.image(disk.position, Random(seed)) for seed in range(300))
    return {image[name][1] if name in image else None for image in images}


def test_the_disk_keeps_drops_tears_and_zero_fills_only_what_was_not_synced(tmp_path):
    disk = SimulatedDisk(tmp_path)
    storage = FileStorage(disk.root, disk)
    cursor = storage.append("log.jsonl", b"one", LOG_START)
    assert outcomes(disk, "log.jsonl") == {b"one\n"}
    disk.plan("kill", disk.position + 1)
    with pytest.raises(Killed):
        storage.append("log.jsonl", b"two", cursor)
    found = outcomes(disk, "log.jsonl")
    assert found >= {b"one\n", b"one\ntwo\n", b"one\ntw", b"one\n\0\0\0\0", b"one\nt\0\0\n"}
    assert all(data.startswith(b"one\n") for data in found)


def test_the_disk_treats_a_file_its_name_and_its_folder_each_by_itself(tmp_path):
    disk = SimulatedDisk(tmp_path, without="folder")
    storage = FileStorage(disk.root, disk)
    storage.write("a/file", b"old")
    storage.write("a/file", b"new")
    storage.delete("a/file")
    assert outcomes(disk, "a/file") == {None, b"old", b"new"}
    assert {"a" in disk.image(disk.position, Random(seed)) for seed in range(50)} == {True, False}
