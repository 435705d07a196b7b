import asyncio
from enum import Enum

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import listing, store
from tests.support import config, put
from tests.threads.costs import traffic
from tests.threads.overlap import values_at

THREADS = 8
STEPS = 12


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    """A store that keeps fewer threads in memory than there are."""
    monkeypatch.setattr(store, "_LOGS_IN_MEMORY", 2)
    monkeypatch.setattr(listing, "_FEW_THREADS", 1)


@pytest.fixture(scope="module", params=["{}/store", "sqlite:///{}/store.db"], ids=["files", "sqlite"])
def side_by_side(request, tmp_path_factory):
    """A store whose threads took turns, and its checkpoints, newest first."""
    location = request.param.format(tmp_path_factory.mktemp("turns"))
    saved, oldest_first = {}, []
    with RepoSaver(location) as saver:
        for step in range(STEPS):
            for name in map(str, range(THREADS)):
                metadata = {"step": step, "odd": step % 2}
                saved[name] = put(saver, {"n": (name, step)}, name, parent=saved.get(name), metadata=metadata)
                saver.put_writes(saved[name], [("n", step)], "task")
                oldest_first.append(saver.get_tuple(saved[name]))
    return location, oldest_first[::-1]


async def collect(saver, **options):
    return [found async for found in saver.alist(None, **options)]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("option", ["none", "limit", "filter", "before"])
def test_listing_threads_that_took_turns_reads_each_log_twice(side_by_side, option, is_async):
    location, everything = side_by_side
    options, expected = {
        "none": ({}, everything),
        "limit": ({"limit": 11}, everything[:11]),
        "filter": ({"filter": {"odd": 1}}, [found for found in everything if found.metadata["odd"]]),
        "before": ({"before": everything[20].config}, everything[21:]),
    }[option]
    with RepoSaver(location) as saver, traffic(location, "read_log") as reads:
        found = asyncio.run(collect(saver, **options)) if is_async else list(saver.list(None, **options))
    assert found == expected
    assert sum(len(chunk.lines) for _, chunk in reads) <= 2 * THREADS * (2 * STEPS + 1)


def test_only_a_part_of_each_thread_is_read_ahead(side_by_side, monkeypatch):
    location, everything = side_by_side
    sizes, read_ahead = [], listing.read_ahead
    monkeypatch.setattr(listing, "_READ_AHEAD_BYTES", 0)
    monkeypatch.setattr(listing, "read_ahead", lambda *args: sizes.append(len(packed := read_ahead(*args))) or packed)
    with RepoSaver(location) as saver:
        assert list(saver.list(None)) == everything
    assert 1 < max(sizes) <= STEPS // 2


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_checkpoint_that_was_read_ahead_is_left_out_once_its_secret_is_pruned(file_saver, folder):
    for name in "abc":
        put(file_saver, values_at(1), name, parent=put(file_saver, values_at(0), name, id="0"), id="1")
    found = RepoSaver(folder).list(None)
    newest = [next(found).config for _ in "abc"]
    assert newest == [config(name, checkpoint_ns="", checkpoint_id="1") for name in "cba"]
    file_saver.prune(list("abc"))
    assert list(found) == []


def test_channels_that_an_enum_names_are_listed(file_saver):
    channel = Enum("Channel", {"NOTE": "note"}, type=str).NOTE
    for name in "ab":
        file_saver.put_writes(put(file_saver, {channel: name}, name), [(channel, 1)], "task")
    found = list(file_saver.list(None))
    assert [each.checkpoint["channel_values"] for each in found] == [{"note": name} for name in "ba"]
    assert [each.pending_writes for each in found] == [[("task", "note", 1)]] * 2
