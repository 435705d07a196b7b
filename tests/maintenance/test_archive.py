import itertools
import json
import os
import shutil
import stat
import zipfile
from contextlib import closing

import pytest
from langgraph.types import Command

from repo_checkpointer import CorruptionError, RepoSaver, StorageError, UsageError, VersionError
from tests.internals import Disk, FileStorage, Retention, Store
from tests.support import cli, config, files_in

from .support import LARGE, TOKEN, calls, everything, faults, findings, nested_graph, pay, said, say

LOG = "threads/t/state.events.jsonl"


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "old.zip"


def test_a_deleted_thread_comes_back_whole_even_in_another_store(location, retention, archive, new_location):
    say(location, LARGE, TOKEN, thread="Chat 1")
    say(location, "hidden", "words", thread="private", private=["messages"])
    pay(location, 7, key=lambda amount: amount)
    names = ("Chat 1", "private", "t")
    before = [everything(location, name) for name in names]

    result = retention.delete(status="done", archive=archive)

    assert (result.archive, result.archive_has_secrets, calls(location, "t")) == (archive, True, [])
    for target in (location, new_location("files")):
        assert cli(target, "restore", archive).exit_code == 0
        assert [everything(target, name) for name in names] == before
        assert findings(target) == []
        assert pay(target, 7, thread="new", key=lambda amount: amount) == []


def test_pruned_history_comes_back_behind_a_thread_that_went_on(location, retention, archive):
    say(location, "one", LARGE, private=["messages"])
    old = everything(location)
    retention.prune(keep=2, archive=archive)
    say(location, "three", private=["messages"])
    new = everything(location)
    assert retention.restore(archive, dry_run=True).checkpoints == {"t": 4}

    assert retention.restore(archive).checkpoints == {"t": 4}

    assert everything(location) == new + old[2:]
    assert retention.restore(archive).checkpoints == {"t": 0}
    assert findings(location) == []


def test_subgraph_runs_come_back_in_their_order(folder, file_saver, archive):
    graph = nested_graph(file_saver)
    for given in [{"amount": 1}, Command(resume="a"), Command(resume="b")] * 2:
        graph.invoke(given, config(), durability="sync")
    before = everything(folder)
    cli(folder, "prune", "--keep", 2, "--archive", archive)
    cli(folder, "restore", archive)
    assert everything(folder) == before


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_several_archives_can_be_restored_in_any_order(folder, tmp_path, order):
    for i, words in enumerate((["prune", "--keep", 1], ["prune", "--keep", 2], ["delete", "t"])):
        say(folder, str(i))
        cli(folder, *words, "--archive", tmp_path / f"{i}.zip")

    for i in order:
        assert cli(folder, "restore", tmp_path / f"{i}.zip").exit_code == 0

    assert said(folder) == ["0", "1", "2"]
    assert [metadata["step"] for _, _, metadata, *_ in everything(folder)] == list(range(7, -2, -1))


def test_a_new_thread_under_a_deleted_id_stays_the_latest(folder, archive):
    say(folder, "old")
    cli(folder, "delete", "t", "--archive", archive)
    say(folder, "new")
    cli(folder, "restore", archive)
    assert (said(folder), len(everything(folder))) == (["new"], 6)


def test_an_archive_with_secrets_says_so_and_only_its_owner_reads_it(folder, archive):
    say(folder, TOKEN)
    assert "holds secrets" in cli(folder, "delete", "t", "--archive", archive).stderr
    assert os.name == "nt" or stat.S_IMODE(archive.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["old.zip", "no/such/folder.zip", ".checkpoints/threads/t/inside.zip"])
def test_an_archive_is_never_overwritten_nor_put_where_it_would_be_lost(folder, tmp_path, archive, name):
    say(folder, "one")
    archive.write_text("precious")
    with pytest.raises(UsageError, match="Nothing was deleted"):
        Retention(Store(folder)).delete(threads="t", archive=tmp_path / name)
    assert (archive.read_text(), said(folder)) == ("precious", ["one"])


def test_nothing_is_deleted_if_the_archive_cannot_be_made_durable(folder, archive, monkeypatch):
    def full(disk, fd, sync=Disk.sync):
        if archive.exists() and os.path.samestat(os.fstat(fd), archive.stat()):
            raise OSError(28, "No space left on device")
        sync(disk, fd)

    say(folder, "one")
    monkeypatch.setattr(Disk, "sync", full)
    with pytest.raises(StorageError, match="Cannot write the archive"):
        Retention(Store(folder)).delete(threads="t", archive=archive)
    assert (archive.exists(), said(folder)) == (False, ["one"])


def test_a_thread_that_could_not_be_restored_is_not_deleted(folder, archive):
    say(folder, LARGE)
    shutil.rmtree(folder / "threads/t/artifacts")
    result = Retention(Store(folder)).delete(threads="t", archive=archive)
    assert (list(result.failed), result.archive, archive.exists()) == (["t"], None, False)
    assert (folder / LOG).exists()


def rewrite(archive, change):
    with zipfile.ZipFile(archive) as old:
        members = {name: old.read(name) for name in old.namelist()}
    change(members)
    with zipfile.ZipFile(archive, "w") as new:
        for name, data in members.items():
            new.writestr(name, data)


def test_no_name_in_an_archive_leads_anywhere(folder, tmp_path, archive):
    say(folder, "one", thread="../../outside")
    cli(folder, "delete", "../../outside", "--archive", archive)
    strays = ("../stray", f"{tmp_path}/stray", ".gitignore", "threads/u/state.json", ".local/threads/u/history.cache")
    rewrite(archive, lambda members: members.update(dict.fromkeys(strays, b"stray")))

    cli(folder, "restore", archive)

    assert said(folder, "../../outside") == ["one"]
    assert b"stray" not in files_in(tmp_path).values()
    assert sorted(path.name for path in tmp_path.iterdir()) == [folder.name, archive.name]


def artifact_in(members):
    return next(name for name in members if "/artifacts/" in name)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        (lambda m: m.update({LOG: m[LOG].replace(b"reply", b"forge")}), CorruptionError, "its checksum"),
        (lambda m: m.update({LOG: m["threads/a/state.events.jsonl"]}), CorruptionError, "the log of the thread 'a'"),
        (lambda m: m.update({artifact_in(m): b"other"}), CorruptionError, "missing or was changed"),
        (lambda m: m.pop(LOG), CorruptionError, "has none of its files"),
        (lambda m: m.pop("archive.json"), CorruptionError, "has no archive.json"),
        (lambda m: m.update({"archive.json": b'{"schema_version":1,"threads":[1]}'}), CorruptionError, "a string"),
        (lambda m: m.update({"archive.json": json.dumps({"schema_version": 9, "threads": []})}), VersionError, "newer"),
    ],
)
def test_a_damaged_archive_is_refused_before_anything_is_written(folder, archive, change, error, cause):
    say(folder, "one", thread="a")
    say(folder, LARGE)
    cli(folder, "delete", "a", "t", "--archive", archive)
    rewrite(archive, change)
    before = files_in(folder)

    with pytest.raises(error, match=cause):
        Retention(Store(folder)).restore(archive)

    assert files_in(folder) == before


def test_a_file_that_is_no_archive_gets_a_clear_error(folder, archive):
    assert "Check the path" in cli(folder, "restore", archive).output
    archive.write_text("text")
    assert "not a whole ZIP file" in cli(folder, "restore", archive).output


class Killed(BaseException):
    pass


class DyingDisk(Disk):
    """Does so many renames and removals, and then nothing more."""

    def __init__(self, changes):
        self.left = changes

    def _spend(self):
        self.left -= 1
        if self.left < 0:
            raise Killed

    def rename(self, source, target):
        self._spend()
        super().rename(source, target)

    def remove(self, path):
        self._spend()
        super().remove(path)


@pytest.mark.parametrize("job", ["prune", "delete", "restore"])
def test_a_kill_at_any_point_loses_nothing_and_the_job_can_be_finished(folder, tmp_path, job):
    with RepoSaver(folder) as saver:
        for amount in (LARGE, TOKEN, 3):
            saver.put_writes(config(checkpoint_id="0"), [("x", amount)], f"task {len(str(amount))}")
    pay(folder, 1, 2)
    whole = everything(folder)
    if job == "restore":
        cli(folder, "delete", "t", "--archive", tmp_path / "whole.zip")

    def run(store, name):
        if job == "restore":
            return Retention(store).restore(tmp_path / "whole.zip")
        options = {"threads": "t", "archive": name and tmp_path / name} | ({"keep": 2} if job == "prune" else {})
        return getattr(Retention(store), job)(**options)

    for changes in itertools.count():
        shutil.copytree(folder, copy := tmp_path / f"copy-{changes}")
        try:
            run(Store(FileStorage(copy, DyingDisk(changes))), f"{changes}.zip")
            break
        except Killed:
            pass
        assert faults(copy) == []
        assert everything(copy) in (whole, whole[:2] if job == "prune" else [])
        with closing(Store(copy)) as store:
            run(store, None)
            assert everything(copy) == {"prune": whole[:2], "delete": [], "restore": whole}[job]
            assert {finding.kind for finding in findings(copy)} <= {"leftover", "snapshot"}
            Retention(store).restore(tmp_path / ("whole.zip" if job == "restore" else f"{changes}.zip"))
        assert (everything(copy), len(calls(copy))) == (whole, 2)
    assert changes >= 3
