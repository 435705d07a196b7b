"""Putting, getting, filtering and forgetting facts."""

import asyncio
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from blockbuster import blockbuster_ctx
from cachetools import LRUCache
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from repo_checkpointer import EncodingError, MissingError, RepoStore, SchemaError, StorageError, UsageError
from tests.facts.support import ANN, TOKEN, Model, keys, log_of, shown, snapshot_of, values
from tests.internals import Disk, FileStorage, fact_namespace
from tests.support import ROOT, cli, files_in


@dataclass
class Seat:
    row: int


def test_a_value_comes_back_with_its_types_in_another_store_object(store, location):
    value = {"seat": Seat(3), "on": date(2026, 5, 3), "pair": (1, b"\0"), "long": "word " * 5000, "$type": 1, 2: None}
    store.put(ANN, "trip", value)
    assert RepoStore(location).get(ANN, "trip").value == value
    assert cli(location, "verify").output == "No faults.\n"


def test_what_is_put_and_what_is_read_are_the_callers_own(file_store):
    value = {"tags": ["a"]}
    file_store.put(ANN, "k", value)
    value["tags"].append("b")
    file_store.get(ANN, "k").value["tags"].append("c")
    file_store.search(ANN, filter={"tags": ["a"]})[0].value["tags"].append("d")
    assert values(file_store, filter={"tags": ["a"]}) == {"k": {"tags": ["a"]}}


def test_an_update_keeps_the_time_of_creation_and_the_place_in_the_order(store):
    for key in "abc":
        store.put(ANN, key, {})
    first = store.get(ANN, "a")
    store.put(ANN, "a", {"n": 2})
    second = store.get(ANN, "a")
    assert first.created_at == first.updated_at == second.created_at < second.updated_at
    assert keys(store) == ["a", "b", "c"]
    assert keys(store, limit=1, offset=1) == ["b"]


def test_a_batch_sees_its_own_puts_and_makes_none_if_one_is_invalid(store):
    put, get = PutOp(ANN, "k", {"n": 1}), GetOp(ANN, "k")
    _, found, listed, [hit], _, gone = store.batch(
        [put, get, ListNamespacesOp(), SearchOp(()), PutOp(ANN, "k", None), get]
    )
    assert (found.value, listed, hit.key, gone) == ({"n": 1}, [ANN], "k", None)
    with pytest.raises(EncodingError, match=r"facts\.bad\.f "):
        store.batch([put, get, PutOp(ANN, "bad", {"f": lambda: 1})])
    assert store.get(ANN, "k") is None


def test_reading_and_deleting_nothing_make_no_store(folder):
    store = RepoStore(folder)
    store.delete(ANN, "k")
    assert (store.get(ANN, "k"), store.search((), query="a"), store.list_namespaces()) == (None, [], [])
    assert (store.history(ANN, "k"), store.prune(), folder.exists()) == ([], 0, False)


def test_any_label_is_a_namespace_of_its_own_inside_the_store(store, location):
    labels = ["ann", "Ann", "artifacts", "secrets", "a/b", "\\", "con", "é" * 300, "ann%", "facts"]
    for label in labels:
        store.put(("users", label), "k", {"label": label})
    store.put(("users",), "k", {"label": TOKEN + " word" * 5000})
    fresh = RepoStore(location)
    assert fresh.list_namespaces() == [("users",), *(("users", label) for label in sorted(labels))]
    assert [values(fresh, ("users", label)) for label in labels] == [{"k": {"label": label}} for label in labels]
    assert cli(location, "verify").output == "No faults.\n"


@pytest.mark.parametrize("namespace", [("a.b",), ("",), ("a\0",), (1,), (), "users"])
def test_a_direct_batch_refuses_a_bad_namespace(file_store, namespace):
    with pytest.raises(InvalidNamespaceError):
        file_store.batch([PutOp(namespace, "k", {})])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda store: store.put(ANN, "k", "text"), "a fact is a dict"),
        (lambda store: store.put(ANN, TOKEN, {}), "must stay out of git"),
        (lambda store: store.put(("users", TOKEN), "k", {}), "must stay out of git"),
        (lambda store: store.put(ANN, "\ud800", {}), "surrogate"),
        (lambda store: store.put(ANN, "k" * 5000, {}), "longer than 4,096"),
        (lambda store: store.put(("a",) * 17, "k", {}), "more than 16 labels"),
        (lambda store: store.put(ANN, "k", {}, ttl=timedelta(1)), "number of minutes"),
        (lambda store: store.put(ANN, "k", {}, index=[1]), "takes paths"),
        (lambda store: store.put(ANN, "k", {}, ttl=10**400), "number of minutes"),
        (lambda store: store.put(ANN, TOKEN + " k" * 5000, {}), "must stay out of git"),
        (lambda store: store.search(ANN, filter="x"), "takes a dict"),
        (lambda store: store.list_namespaces(max_depth=-1), "from 0 up"),
        (lambda store: store.prune(older_than=timedelta(-1)), "not negative"),
        (lambda store: store.search(ANN, limit=-1), "from 0 up"),
        (lambda store: store.search(ANN, filter={"n": {"$in": [1]}}), r"Unsupported operator: '\$in'"),
        (lambda store: RepoStore(ttl={"default_tll": 5}), "Did you mean 'default_ttl'"),
        (lambda store: RepoStore(max_items=0), "from 1 up"),
        (lambda store: RepoStore(schemas={"users": {}}), "letter by letter"),
    ],
)
def test_bad_input_is_refused_by_name(file_store, folder, use, message):
    with pytest.raises(UsageError, match=message) as refusal:
        use(file_store)
    assert TOKEN not in str(refusal.value)
    assert not folder.exists()


NOON = datetime(2026, 5, 3, 12, tzinfo=UTC)
FIELDS = {
    "ten": 10,
    "one": 1,
    "true": True,
    "text": "10",
    "money": Decimal("9.5"),
    "day": "2026-05-03",
    "time": NOON,
    "null": None,
    "pair": (1, 2),
    "nested": {"a": {"b": 1}, "c": 2},
}


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ({"x": {"$gt": 9}}, "ten money"),
        ({"x": {"$gte": 1, "$lt": 10}}, "one money"),
        ({"x": 1}, "one"),
        ({"x": 1.0}, "one"),
        ({"x": True}, "true"),
        ({"x": "10"}, "text"),
        ({"x": {"$gt": "2026-01-01"}}, "day"),
        ({"x": {"$lte": NOON.astimezone(timezone(timedelta(hours=-5)))}}, "time"),
        ({"x": None}, "null missing"),
        ({"x": {"$ne": 10}}, "one true text money day time null pair nested missing"),
        ({"x": [1, 2]}, "pair"),
        ({"x": [True, 2]}, ""),
        ({"x": {"a": {"b": 1}}}, "nested"),
        ({"x": {"$eq": {"a": {"b": 1}}}}, ""),
        ({"x.a.b": {"$gt": 0}}, "nested"),
        ({"y.z": 5}, "missing"),
    ],
)
def test_comparisons_are_typed(file_store, wanted, found):
    file_store.batch([PutOp(ANN, key, {"x": value}) for key, value in FIELDS.items()])
    file_store.put(ANN, "missing", {"y.z": 5})
    assert keys(file_store, filter=wanted) == found.split()


NAMESPACES = st.lists(st.sampled_from(["a", "B"]), min_size=1, max_size=3).map(tuple)
PATTERNS = st.lists(st.sampled_from(["a", "B", "*"]), max_size=2).map(tuple)
STEPS = st.tuples(NAMESPACES, st.sampled_from("xy"), st.sampled_from([None, {"n": 1}, {"n": 2}]))


@settings(max_examples=40)
@given(st.lists(STEPS, max_size=12), PATTERNS, PATTERNS, st.sampled_from([None, 1, 2]), st.integers(0, 2))
def test_it_agrees_with_the_store_in_memory(tmp_path_factory, steps, prefix, suffix, depth, offset):
    ours = RepoStore(tmp_path_factory.mktemp("model"))
    latest = {(namespace, key): value for namespace, key, value in steps}
    theirs = InMemoryStore()  # It would list a namespace that has been emptied.
    theirs.batch([PutOp(*place, value) for place, value in latest.items() if value])
    for step in steps:
        ours.batch([PutOp(*step), SearchOp(())])
    ours.prune()

    def answers(store):
        hits = store.search(tuple(label for label in prefix if label != "*"), filter={"n": 1}, limit=99)
        listed = store.list_namespaces(prefix=prefix, suffix=suffix, max_depth=depth, offset=offset, limit=3)
        return sorted((hit.namespace, hit.key) for hit in hits), listed

    assert answers(ours) == answers(theirs)


COUNTER = """
import sys
from repo_checkpointer import RepoStore
store = RepoStore(sys.argv[1])
print(flush=True)
sys.stdin.read()
for _ in range(30):
    store.update(("users", "ann"), "visits", lambda old: {"count": (old or {"count": 0})["count"] + 1})
"""


def test_no_update_is_lost_across_processes(store, location):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", COUNTER, location], cwd=ROOT, **pipes) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    for _ in range(30):
        store.update(ANN, "visits", lambda old: {"count": (old or {"count": 0})["count"] + 1})
        store.prune(keep=40)
    for worker in workers:
        with worker:
            assert (worker.stderr.read(), worker.wait()) == (b"", 0)
    assert store.get(ANN, "visits").value == {"count": 90}


def test_an_update_that_fails_or_uses_the_store_changes_nothing(file_store):
    file_store.put(ANN, "k", {"n": 1})
    with pytest.raises(ZeroDivisionError):
        file_store.update(ANN, "k", lambda old: old.update(n=2) or 1 / 0)
    with pytest.raises(UsageError, match="its function used the store"):
        file_store.update(ANN, "k", lambda old: file_store.put(ANN, "other", {}))
    assert values(file_store) == {"k": {"n": 1}}
    assert file_store.update(ANN, "k", lambda old: None) is None
    assert [version.value for version in file_store.history(ANN, "k")] == [{"n": 1}, None]


def test_a_put_that_the_disk_refuses_is_not_seen(folder):
    class FullDisk(Disk):
        is_full = False

        def sync(self, fd):
            if self.is_full:
                raise OSError(28, "No space left on device")
            super().sync(fd)

    store = RepoStore(FileStorage(folder, disk := FullDisk()))
    store.put(ANN, "old", {"text": "tea"})
    assert keys(store, query="tea") == ["old"]
    disk.is_full = True
    with pytest.raises(StorageError, match="No space"):
        store.put(ANN, "new", {"text": "tea"})
    assert keys(store, query="tea") == keys(store, ()) == ["old"]
    # With a secret that is on another machine, a read that took the failed put for a newer version would never end.
    disk.is_full = False
    RepoStore(folder).put(ANN, "old", {"text": f"tea {TOKEN}"})
    shutil.rmtree(folder / ".local/facts")
    with pytest.warns(UserWarning, match="not on this machine"):
        keys(store, (), query="tea")
    disk.is_full = True
    with pytest.raises(StorageError, match="No space"):
        store.put(ANN, "old", {})
    assert keys(store, (), query="tea") == ["old"]


def test_an_expired_fact_is_never_returned_and_a_read_in_any_process_refreshes_one(location, later):
    store, other = (RepoStore(location, ttl={"default_ttl": 10}) for _ in range(2))
    for key in ("read", "searched", "peeked"):
        store.put(ANN, key, {"text": key})
    store.put(("lasting",), "k", {}, ttl=None)
    assert len(store.search((), refresh_ttl=False)) == 4
    later(6)
    other.get(ANN, "read")
    other.search(ANN, query="searched")
    other.get(ANN, "peeked", refresh_ttl=False)
    later(6)
    assert keys(store, (), refresh_ttl=False) == ["k", "read", "searched"]
    assert (store.get(ANN, "peeked"), store.search(ANN, query="peeked")) == (None, [])
    later(6)
    assert store.list_namespaces() == [("lasting",)]
    assert cli(location, "facts", "prune", "--dry-run").output == "Would remove 6 versions.\n"
    assert store.prune() == 6
    assert store.history(ANN, "read") == []


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, ["kept", "brief", "new"]),
        ({"ttl": {"sweep_interval_minutes": 5}}, ["kept", "new"]),
        ({"max_items": 2}, ["kept", "new"]),
    ],
)
def test_a_write_deletes_expired_facts_only_if_asked_to_or_for_room(folder, later, options, left):
    RepoStore(folder).batch([PutOp(ANN, "kept", {}), PutOp(ANN, "brief", {}, ttl=1)])
    later(2)
    RepoStore(folder, **options).put(ANN, "new", {})
    assert list(shown(folder)) == left


@settings(max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 30)), min_size=40, max_size=60))
def test_eviction_agrees_with_a_plain_lru_cache(tmp_path_factory, steps):
    store, model = RepoStore(tmp_path_factory.mktemp("lru"), max_items=16), LRUCache(16)
    for is_put, number in [*((True, number) for number in range(16)), *steps]:
        if is_put:
            store.put(ANN, str(number), {})
            model[str(number)] = {}
        else:
            assert (store.get(ANN, str(number)) is None) == (model.get(str(number)) is None)
    assert values(store) == dict(model)


def test_a_prune_goes_on_past_a_broken_namespace(file_store, folder):
    file_store.batch([PutOp(namespace, "k", {}) for namespace in (ANN, ("zoe",), ("zoe",))])
    snapshot_of(folder).write_text("{")
    with pytest.raises(SchemaError, match=r"facts\.json"):
        file_store.prune()
    assert len(file_store.history(("zoe",), "k")) == 1


def test_reads_change_no_tracked_file_and_their_log_stays_short(folder):
    store = RepoStore(folder, ttl={"default_ttl": 10}, max_items=5, index=Model().index)
    store.put(ANN, "k", {"text": "tea"})
    before = files_in(folder, local=False)
    for _ in range(300):
        store.get(ANN, "k")
    store.search(ANN, query="tea")
    store.close()
    assert files_in(folder, local=False) == before
    assert len((folder / ".local/facts/users/ann/uses.jsonl").read_bytes().splitlines()) < 100


def test_max_items_evicts_the_least_recently_used_of_each_namespace(location):
    store = RepoStore(location, max_items=2)
    store.put(("other",), "k", {})
    store.put(ANN, "a", {})
    store.put(ANN, "b", {})
    RepoStore(location, max_items=2).get(ANN, "a")
    store.put(ANN, "c", {})
    assert keys(store, ()) == ["k", "a", "c"]
    assert [version.source for version in store.history(ANN, "b")] == ["program", "eviction"]


def test_a_namespace_past_its_limit_refuses_to_grow(file_store, monkeypatch):
    file_store.batch([PutOp(ANN, key, {}) for key in "abc"])
    monkeypatch.setattr(fact_namespace, "MAX_FACTS", 2)
    with pytest.raises(EncodingError, match="at most 2 facts"):
        file_store.put(ANN, "d", {})
    file_store.put(ANN, "a", {"n": 1})
    assert keys(file_store) == ["a", "b", "c"]


def test_a_schema_holds_for_its_prefix_and_for_commands(location):
    store = RepoStore(location, schemas={("users", "*"): {"properties": {"age": {"type": "integer"}}}})
    store.put(("users",), "k", {"age": "free"})
    store.put(ANN, "k", {"age": 3})
    with pytest.raises(SchemaError, match=r"facts\.k\.age is \"4\""):
        store.put(ANN, "k", {"age": "4"})
    assert "facts.k.age" in cli(location, "facts", "set", "users.ann", "k", '{"age": "4"}').stderr
    assert values(store) == {"k": {"age": 3}}


def test_a_secret_reaches_neither_git_nor_the_embedder_and_goes_with_its_fact(folder):
    model = Model()
    store = RepoStore(folder, index=model.index, secret_patterns=r"PIN \d+")
    store.put(ANN, "k", {"text": f"Ann uses {TOKEN} and PIN 1234"})
    assert values(store, query="uses") == {"k": {"text": f"Ann uses {TOKEN} and PIN 1234"}}
    assert model.facts_embedded() == ["Ann uses [secret] and [secret]"]
    assert not [data for data in files_in(folder, local=False).values() if TOKEN.encode() in data or b"PIN 1" in data]
    store.delete(ANN, "k")
    store.prune()
    assert not [name for name in files_in(folder) if "facts/" in name]


def test_a_serializer_hides_values_and_vectors_and_they_are_still_searched(folder):
    model, serde = Model(), EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    RepoStore(folder, serde=serde).put(ANN, "k", {"text": "Ann has a beagle"})
    for _ in range(2):
        store = RepoStore(folder, serde=serde, index=model.index)
        assert keys(store, query="dog", filter={"text": {"$gt": "A"}}) == ["k"]
    assert model.facts_embedded() == ["Ann has a beagle"]
    assert not [name for name, data in files_in(folder).items() if b"beagle" in data or b"\0" * 64 in data]
    with pytest.raises(MissingError, match="serde="):
        RepoStore(folder).put(ANN, "clear", {"text": "oops"})


def test_pruning_keeps_what_was_asked_for_and_the_order(store, location):
    for number in range(3):
        store.batch([PutOp(ANN, key, {"n": number, "long": key * 20_000}) for key in "abc"])
    store.batch([PutOp(ANN, "a", None), PutOp(ANN, "b", None), PutOp(ANN, "a", {"n": 9})])
    assert store.prune(older_than=timedelta(days=1)) == store.prune(("other",)) == 0
    assert store.prune(older_than=timedelta.max) == 0
    assert store.prune(keep=2) == 7
    assert [version.value and version.value["n"] for version in store.history(ANN, "b")] == [2, None]
    assert store.prune() == 3
    assert keys(RepoStore(location)) == keys(store) == ["c", "a"]
    assert cli(location, "verify").output == "No faults.\n"


def test_pruning_removes_what_a_crash_left_of_a_forgotten_fact(file_store, folder):
    file_store.put(ANN, "k", {"text": "gout"})
    log_of(folder).write_bytes(log_of(folder).read_bytes() + b'{"key":"k","value":{"text":"gout')
    file_store.delete(ANN, "k")
    assert file_store.prune() == 2
    assert [name for name, data in files_in(folder).items() if b"gout" in data] == []


def test_a_fact_with_a_long_past_is_read_from_a_cache_that_minds_the_log(file_store, folder):
    file_store.batch([PutOp(ANN, "k", {"n": number}, ttl=5) for number in range(600)])
    assert (folder / ".local/facts/users/ann/facts.cache").exists()
    file_store.put(ANN, "later", {})
    assert RepoStore(folder).search(ANN) == file_store.search(ANN)
    assert len(RepoStore(folder).history(ANN, "k")) == 600
    log_of(folder).write_bytes(b"".join(log_of(folder).read_bytes().splitlines(keepends=True)[:5]))
    snapshot_of(folder).unlink()
    assert values(RepoStore(folder)) == {"k": {"n": 4}}


def test_a_large_snapshot_follows_by_itself_and_at_the_close(folder, monkeypatch):
    store = RepoStore(folder)
    store.batch([PutOp(ANN, f"k{number}", {}) for number in range(1000)])
    store.put(ANN, "closed", {})
    assert "closed" not in shown(folder)
    assert RepoStore(folder).get(ANN, "closed")
    store.close()
    assert "closed" in shown(folder)
    monkeypatch.setattr(fact_namespace, "_SNAPSHOT_DELAY", 0.01)
    store.put(ANN, "waited", {})
    deadline = time.monotonic() + 60
    while "waited" not in shown(folder):
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def test_the_async_methods_never_block_the_loop(location, tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    RepoStore(location, index=Model().index).search(ANN, query="imports come first")
    with blockbuster_ctx():
        async with RepoStore(location, index=Model().index, schemas={(): tmp_path / "schema.json"}) as store:
            await store.aput(ANN, "k", {"text": "beagle", "n": 0})
            await asyncio.gather(*(store.aupdate(ANN, "k", lambda old: old | {"n": old["n"] + 1}) for _ in range(20)))
            [found] = await store.asearch(ANN, query="dog")
            assert (found.value["n"], len(await store.ahistory(ANN, "k")), await store.aprune()) == (20, 21, 20)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = re.findall(r"(?ms)^## Facts$.*?^```python\n(.*?)^```", (ROOT / "docs/reference/memory.md").read_text())
    exec(code, {})
    assert list(shown(tmp_path / ".checkpoints")) == ["drink"]
