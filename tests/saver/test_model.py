"""Random histories, with InMemorySaver as the model."""

import copy
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from repo_checkpointer import RepoSaver
from tests.internals import ThreadLog, window
from tests.support import config

threads = st.sampled_from(["a", "a", "a", "B/"])
namespaces = st.sampled_from(["", "", "sub:1", "sub:2"])
channels = st.sampled_from(["rows", "table", "n"])
items = st.sampled_from([1, True, None, "x" * 300, "y" * 300, {"k": ["z" * 60]}, ...]).map(
    lambda i: "big" * 6000 if i is ... else i
)


def shape(found):
    if found is None:
        return None
    checkpoint = {**found.checkpoint, "channel_values": sorted(found.checkpoint["channel_values"].items())}
    return repr((found.config, sorted(checkpoint.items()), found.metadata, found.parent_config, found.pending_writes))


class Savers(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder = self.root / "store"
        self.model = InMemorySaver()
        self.savers = [RepoSaver(self.folder), RepoSaver(self.folder)]
        self.saved = []
        self.count = 0
        self.commit = None

    def teardown(self):
        shutil.rmtree(self.root)

    def both(self, which, method, *args):
        getattr(self.model, method)(*copy.deepcopy(args))
        return getattr(self.savers[which], method)(*args)

    @rule(data=st.data(), which=st.integers(0, 1), thread=threads, ns=namespaces, steps=st.integers(1, 4))
    def put(self, data, which, thread, ns, steps):
        start = config(thread, checkpoint_ns=ns)
        earlier = [t.config for t in self.model.list(start)]
        parent = data.draw(st.sampled_from([*earlier[:1] * 3, *earlier, start]))
        for _ in range(steps):
            values = self.model.get_tuple(parent).checkpoint["channel_values"] if parent is not start else {}
            channel, item = data.draw(channels), data.draw(items)
            if channel == "rows":
                values["rows"] = [*values.get("rows", [])[data.draw(st.integers(0, 1)) :], item]
            elif channel == "table":
                values["table"] = {**values.get("table", {}), data.draw(st.sampled_from("abc")): item}
            elif values.pop("n", None) is None:
                values["n"] = item
            self.count += 1
            versions = dict.fromkeys(sorted(values), self.count)
            fields = {"id": f"{self.count:06}", "channel_values": values, "channel_versions": versions}
            parent = self.both(which, "put", parent, empty_checkpoint() | fields, {"step": self.count % 3}, versions)
            self.saved.append(parent)

    @precondition(lambda self: self.saved)
    @rule(
        data=st.data(),
        which=st.integers(0, 1),
        task=st.sampled_from("pq"),
        writes=st.lists(st.tuples(channels | st.just("__error__"), items | st.lists(items, max_size=3)), max_size=3),
    )
    def put_writes(self, data, which, task, writes):
        target = data.draw(st.sampled_from(self.saved))
        if self.model.get_tuple(target):
            self.both(which, "put_writes", target, writes, task, f"~{ord('z') - ord(task)}")

    @rule(which=st.integers(0, 1), cleanly=st.booleans())
    def reopen(self, which, cleanly):
        if cleanly:
            self.savers[which].close()
        self.savers[which] = RepoSaver(self.folder)

    @rule()
    def crash_in_an_append(self):
        for path in self.folder.glob("threads/*/state.events.jsonl"):
            with path.open("ab") as file:
                file.write(b'{"kind":"checkpoint","id":"to')

    @precondition(lambda self: self.saved)
    @rule(which=st.integers(0, 1))
    def delete(self, which):
        self.both(which, "delete_thread", "B/")

    @precondition(lambda self: self.saved)
    @rule()
    def commit_or_check_out(self):
        if self.commit is None:
            shutil.copytree(self.folder / "threads", self.root / "commit")
            self.commit = copy.deepcopy((self.model.storage, self.model.writes, self.model.blobs))
        else:
            shutil.rmtree(self.folder / "threads")
            (self.root / "commit").rename(self.folder / "threads")
            self.model.storage, self.model.writes, self.model.blobs = self.commit
            self.commit = None

    @precondition(lambda self: self.saved)
    @rule(data=st.data(), which=st.integers(0, 1), thread=threads, ns=namespaces, limit=st.none() | st.integers(1, 4))
    def read_history(self, data, which, thread, ns, limit):
        saver, where = self.savers[which], config(thread, checkpoint_ns=ns)
        target = data.draw(st.sampled_from(self.saved))
        options = data.draw(st.sampled_from([{}, {"before": target}, {"filter": {"step": 1}}])) | {"limit": limit}
        assert list(map(shape, saver.list(where, **options))) == list(map(shape, self.model.list(where, **options)))
        assert shape(saver.get_tuple(target)) == shape(self.model.get_tuple(target))
        question = {"config": target, "channels": ["n", "rows"]}
        assert saver.get_delta_channel_history(**question) == self.model.get_delta_channel_history(**question)

    @invariant()
    def the_latest_checkpoints_agree(self):
        for where in (config(thread, checkpoint_ns=ns) for thread in ("a", "B/") for ns in ("", "sub:1")):
            assert shape(self.savers[self.count % 2].get_tuple(where)) == shape(self.model.get_tuple(where))


@pytest.mark.parametrize("small_cache", [False, True])
def test_the_saver_agrees_with_the_in_memory_saver(monkeypatch, small_cache):
    if small_cache:
        monkeypatch.setattr(ThreadLog, "cache_from_lines", 3)
        monkeypatch.setattr(ThreadLog, "cache_every_lines", 3)
        monkeypatch.setattr(window, "_RECENT", 1)
    run_state_machine_as_test(Savers, settings=settings(max_examples=25, stateful_step_count=25))
