import gc
import shutil
import tracemalloc

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import log
from tests.support import config, latest_values, put


@pytest.fixture
def lines_read(monkeypatch):
    read, unseal = [], log.unseal
    monkeypatch.setattr(log, "unseal", lambda line, *rest: read.append(line) or unseal(line, *rest))
    return read


@pytest.fixture
def long_thread(location):
    with RepoSaver(location) as saver:
        parent = None
        for n in range(70):
            put(saver, {"n": n}, ns=f"sub:{n}")
            parent = put(saver, {"rows": [f"{i:060}" for i in range(n)]}, parent=parent)
    return parent


def test_resuming_reads_none_of_the_old_lines(long_thread, saver, lines_read):
    assert len(latest_values(saver)["rows"]) == 69
    assert len(list(saver.list(config(), limit=10))) == 10
    assert saver.get_tuple(config(checkpoint_ns="sub:new")) is None
    put(saver, {"n": 0}, ns="sub:new")
    put(saver, {"rows": []}, parent=long_thread)
    assert lines_read == []
    assert saver.get_tuple(config(checkpoint_ns="sub:3")).checkpoint["channel_values"] == {"n": 3}
    assert len(lines_read) == 143


@pytest.mark.parametrize("location", ["files"], indirect=True)
@pytest.mark.parametrize("harm", [lambda data: b"", lambda data: data[:-9], lambda data: data[:50] + b"\0" + data[51:]])
def test_the_cache_is_disposable(long_thread, folder, harm):
    cache = folder / ".local/threads/t/history.cache"
    cache.write_bytes(harm(cache.read_bytes()))
    assert len(latest_values(RepoSaver(folder))["rows"]) == 69
    shutil.rmtree(folder / ".local")
    assert len(latest_values(RepoSaver(folder))["rows"]) == 69


def test_memory_stops_growing_with_the_number_of_threads(file_saver):
    def held_after(threads):
        for n in threads:
            put(file_saver, {"text": str(n) * 2000}, n)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second = held_after(range(100, 300)), held_after(range(300, 700))
    finally:
        tracemalloc.stop()
    assert second < 1.25 * first
