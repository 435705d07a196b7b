"""A long ledger: checking a call stays cheap, and its cache never changes an answer."""

import gc
import shutil
import weakref
from collections import Counter

import pytest

from repo_checkpointer import InDoubtError, RepoSaver
from tests.internals import Namespace, progress_of

from ..support import config
from .scenes import by_amount
from .support import SYNC, Effects, Fails, statuses

CALLS = 600
CACHE = ".local/threads/t/calls.cache"


def batches(saver, effects, after=lambda: None):
    """A turn pays `value`'s amounts, or fails in the middle of a negative one."""

    @saver.ledger.once
    def refund(amount):
        with effects.path.open("a") as file:
            print(amount, file=file)
        return 1 / (amount >= 0) and f"paid {amount}"

    async def pay(state):
        receipts = [refund(amount) for amount in range(*state["value"])]
        after()
        return {"results": receipts[:1]}

    return SYNC.graph(saver, pay)


@pytest.fixture(scope="module")
def long_store(tmp_path_factory):
    """A thread whose one node made all its calls and then failed."""
    path = tmp_path_factory.mktemp("long")
    with RepoSaver(path / "store") as saver, pytest.raises(ConnectionError):
        batches(saver, Effects(path / "effects"), Fails()).invoke({"value": [0, CALLS]}, config())
    assert (path / "store" / CACHE).exists()
    return path / "store"


@pytest.fixture
def long(long_store, folder):
    """With a cache that is good for the copy."""
    shutil.copytree(long_store, folder)
    with RepoSaver(folder) as saver, (journal := saver.ledger._call_store.of_thread("t")).locked():
        journal.write_cache()
    return folder


def reads_of(saver, monkeypatch):
    """Counts the operations on ledger files, and the lines that they read."""
    storage, counts = saver._store.storage, Counter()
    read_log, children = storage.read_log, storage.children

    def counting(name, *args, **options):
        chunk = read_log(name, *args, **options)
        if "pending_calls" in name or "keys/" in name:
            counts.update(reads=1, lines=len(chunk.lines))
        return chunk

    monkeypatch.setattr(storage, "read_log", counting)
    monkeypatch.setattr(storage, "children", lambda name: (counts.update(listings=1), children(name))[1])
    return counts


def test_a_new_call_reads_no_more_of_a_long_ledger_than_of_a_short_one(long, effects, monkeypatch):
    with RepoSaver(long) as saver:
        batches(saver, effects).invoke({"value": [0, 1]}, config("short"))
    work = {}
    for name in ("short", "t"):
        with RepoSaver(long) as saver:
            counts = reads_of(saver, monkeypatch)
            batches(saver, effects).invoke({"value": [1000, 1005]}, config(name))
            work[name] = counts.copy()
    assert 0 < work["t"]["reads"] <= work["short"]["reads"]
    assert work["t"]["lines"] <= work["short"]["lines"] == 4


def test_a_business_key_costs_the_same_among_many(saver, monkeypatch):
    refund, work = saver.ledger.once(by_amount, key=by_amount), []
    refund(-1)
    counts = reads_of(saver, monkeypatch)
    for amount in range(30):
        counts.clear()
        assert refund(amount) == refund(amount)
        work.append(dict(counts))
    assert work[0]["reads"] and all(counted == work[0] for counted in work)


@pytest.mark.parametrize("cache", ["good", "missing", "cut short", "a flipped bit", "zeros", "stale"])
def test_a_new_process_finds_old_calls_whatever_became_of_the_cache(long, long_store, effects, cache):
    data = (long / CACHE).read_bytes()
    garbled = {
        "good": data,
        "cut short": data[: len(data) // 2],
        "a flipped bit": data[:-900] + bytes([data[-900] ^ 1]) + data[-899:],
        "zeros": bytes(len(data)),
        "stale": (long_store / CACHE).read_bytes(),
    }
    (long / CACHE).write_bytes(garbled[cache]) if cache in garbled else (long / CACHE).unlink()
    with RepoSaver(long) as saver:
        assert batches(saver, effects).invoke(None, config())["results"] == ["paid 0"]
    assert effects.all == []


def test_an_old_doubt_survives_in_the_cache(long, effects):
    with RepoSaver(long) as saver:
        with pytest.raises(ZeroDivisionError):
            batches(saver, effects).invoke({"value": [-1, 0]}, config())
        other = saver.ledger.once(by_amount)

        async def many(state):
            return {"value": sum(map(other, range(50)))}

        SYNC.graph(saver, many).invoke({}, config())
    with RepoSaver(long) as saver:
        with pytest.raises(InDoubtError):
            batches(saver, effects).invoke({"value": [1, 2]}, config())
        assert Counter(statuses(saver)) == {"done": CALLS + 50, "in_doubt": 1}
    assert effects.all == [-1]


def test_a_thread_that_is_never_idle_does_not_keep_what_its_ended_runs_noted(file_saver, effects):
    place, levels, sizes = Namespace(file_saver._store.storage.location, "t"), [], []
    graph = batches(file_saver, effects, after=lambda: levels.append(progress_of(place)))
    for turn in range(4):
        graph.invoke({"value": [turn, turn + 1]}, config(), durability="sync")
        sizes.append((len(levels[0].notes), len(levels[0].durable)))
        gc.collect()
    assert (1, 1) < sizes[-1] == sizes[1]


def test_a_retry_that_replays_many_calls_does_not_read_the_ledger_anew_for_each(file_saver, effects, monkeypatch):
    graph = batches(file_saver, effects, Fails())
    with pytest.raises(ConnectionError):
        graph.invoke({"value": [0, CALLS]}, config())
    counts = reads_of(file_saver, monkeypatch)
    assert graph.invoke(None, config())["results"] == ["paid 0"]
    lines_in_both_copies = 4 * CALLS
    assert counts["lines"] <= 2 * lines_in_both_copies


def test_a_thread_that_is_never_idle_does_not_keep_the_savers_of_its_ended_runs(folder, effects):
    place, levels, stores = Namespace(str(folder), "t"), [], weakref.WeakSet()
    for turn in range(6):
        with RepoSaver(folder) as saver:
            stores.add(saver._store)
            graph = batches(saver, effects, after=lambda: levels.append(progress_of(place)))
            graph.invoke({"value": [turn, turn + 1]}, config(), durability="sync")
        gc.collect()
    assert len(set(levels)) == 1 and len(stores) <= 2
