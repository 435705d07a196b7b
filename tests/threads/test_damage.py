import errno
import hashlib
import json
import shutil

import pytest

from repo_checkpointer import CorruptionError, RepoSaver, StorageError, UsageError, VersionError
from tests.internals import Disk, FileStorage
from tests.support import config, files_in, latest_values, log_path, put, records


def save_three(folder, extra=0):
    with RepoSaver(folder) as saver:
        parent = None
        for n in range(3 + extra):
            parent = put(saver, {"n": n - extra}, parent=parent)
    return parent


def sealed(record):
    """A line as docs/reference/format.md says to make one."""
    body = json.dumps({k: v for k, v in record.items() if k != "sum"}, separators=(",", ":"))[:-1].encode()
    return body + b',"sum":"%s"}\n' % hashlib.sha256(body).hexdigest()[:16].encode()


def append(folder, data):
    with log_path(folder).open("ab") as file:
        file.write(data)


@pytest.mark.parametrize("torn", [b'{"kind":"check', b"\0" * 40, b'{"kind":\0\0\0\0"}\n'])
def test_a_torn_last_line_is_skipped_and_then_set_aside(folder, torn):
    parent = save_three(folder)
    append(folder, torn)
    before = files_in(folder)
    saver = RepoSaver(folder)
    assert latest_values(saver) == {"n": 2}
    assert files_in(folder) == before
    put(saver, {"n": 3}, parent=parent)
    assert len(records(log_path(folder))) == 5
    assert torn in files_in(folder / ".local").values()


@pytest.mark.parametrize("extra", [0, 100])
@pytest.mark.parametrize("number", [3, 4])
def test_a_damaged_line_is_an_error_with_path_and_number(folder, number, extra):
    save_three(folder, extra)
    lines = log_path(folder).read_bytes().split(b"\n")
    lines[number - 1] = lines[number - 1].replace(b'"loop"', b'"lOop"')
    log_path(folder).write_bytes(b"\n".join(lines))
    with pytest.raises(CorruptionError, match=rf"(?s)threads/t/state\.events\.jsonl, line {number}: .*repair t"):
        latest_values(RepoSaver(folder))


def test_a_missing_base_is_damage(folder):
    save_three(folder)
    lines = log_path(folder).read_bytes().splitlines(keepends=True)
    log_path(folder).write_bytes(b"".join(lines[:2] + lines[3:]))
    with pytest.raises(CorruptionError, match="line 3: it builds on"):
        latest_values(RepoSaver(folder))


@pytest.mark.parametrize(
    ("change", "error", "said"),
    [
        ({"kind": "rumour"}, VersionError, 'kind "rumour"'),
        ({"mood": 1}, VersionError, 'field "mood"'),
        ({"next": "node"}, CorruptionError, "next is .node., but the schema wants an array"),
    ],
)
def test_a_line_is_validated_even_if_its_checksum_holds(folder, change, error, said):
    save_three(folder)
    append(folder, sealed(records(log_path(folder))[-1] | change))
    with pytest.raises(error, match=f"line 5: .*{said}"):
        latest_values(RepoSaver(folder))


def test_a_log_without_its_file_or_in_another_folder_is_not_guessed_at(folder):
    save_three(folder)
    shutil.copytree(folder / "threads/t", folder / "threads/u")
    log_path(folder).unlink()
    with pytest.raises(CorruptionError, match="is missing"):
        latest_values(RepoSaver(folder))
    with pytest.raises(CorruptionError, match="copy_thread"):
        latest_values(RepoSaver(folder), "u")


def test_a_newer_format_is_refused_and_nothing_changes(folder):
    save_three(folder)
    opened_before = RepoSaver(folder)
    (folder / "store.json").write_text('{"schema_version": 3, "novelty": true}')
    before = files_in(folder)
    for action in (lambda: RepoSaver(folder), lambda: latest_values(opened_before), lambda: put(opened_before, {})):
        with pytest.raises(VersionError, match="schema_version 3"):
            action()
    assert files_in(folder) == before


async def test_a_folder_of_other_things_is_refused(tmp_path):
    (tmp_path / "README.md").write_text("My project")
    with pytest.raises(UsageError, match="not a store"):
        put(RepoSaver(tmp_path), {})
    assert files_in(tmp_path) == {"README.md": b"My project"}


def test_reading_makes_no_store(folder):
    with RepoSaver(folder) as saver:
        assert (saver.get_tuple(config()), list(saver.list(None)), saver.ledger.calls()) == (None, [], [])
        saver.delete_thread("t")
        saver.prune(["t"])
    assert not folder.exists()


def test_a_full_disk_is_an_error_and_the_store_still_opens(folder):
    class SmallDisk(Disk):
        free = 40

        def write(self, fd, data):
            if not self.free:
                raise OSError(errno.ENOSPC, "No space left on device")
            written = super().write(fd, data[: self.free])
            self.free -= written
            return written

    parent = save_three(folder)
    saver = RepoSaver(FileStorage(folder, disk := SmallDisk()))
    with pytest.raises(StorageError, match="No space left") as raised:
        put(saver, {"n": 3}, parent=parent)
    assert raised.value.errno == errno.ENOSPC
    assert latest_values(RepoSaver(folder)) == {"n": 2}
    disk.free = 1 << 20
    put(saver, {"n": 4}, parent=parent)
    assert latest_values(RepoSaver(folder)) == {"n": 4}


@pytest.mark.parametrize("name", ["../../../outside.txt", "/etc/hostname", "0" * 32 + ".txt/../x", 7])
def test_an_artifact_reference_cannot_leave_the_store(folder, name):
    save_three(folder)
    (folder.parent / "outside.txt").write_text("private")
    change = {"values": {"set": {"n": {"$type": "artifact", "name": name}}}, "artifacts": ["0" * 32 + ".txt"]}
    append(folder, sealed(records(log_path(folder))[-1] | change))
    with pytest.raises(CorruptionError, match="outside the store"):
        latest_values(RepoSaver(folder))


@pytest.mark.parametrize("linked", ["threads", "threads/t", "threads/t/state.events.jsonl", "threads/t/artifacts"])
def test_a_link_is_refused_for_reading_and_writing(folder, linked):
    with RepoSaver(folder) as saver:
        put(saver, {"text": "x" * 20_000})
    (outside := folder.parent / "outside").mkdir()
    (folder / linked).rename(outside / "target")
    (folder / linked).symlink_to(outside / "target")
    before = files_in(outside)
    for action in (latest_values, lambda saver: put(saver, {"text": "y" * 20_000})):
        with pytest.raises(CorruptionError, match="is a link"):
            action(RepoSaver(folder))
    assert files_in(outside) == before


def test_a_changed_artifact_is_damage(folder):
    put(RepoSaver(folder), {"text": "x" * 20_000})
    next((folder / "threads/t/artifacts").iterdir()).write_text("y")
    with pytest.raises(CorruptionError, match=r"\.txt was changed"):
        latest_values(RepoSaver(folder))
