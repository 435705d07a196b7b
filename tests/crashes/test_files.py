import codecs
import errno
import os
import stat
import threading
from random import Random

import portalocker
import pytest

from repo_checkpointer import ConflictError, CorruptionError, RepoSaver, StorageError
from tests.crashes.disk import SimulatedDisk
from tests.crashes.mutations import sealed
from tests.internals import LOG_START, MAX_LINE_BYTES, FileStorage, files, locks, logfile
from tests.support import cli, files_in, latest_values, put

NAME = "threads/t/log.jsonl"
A, B, C = (sealed(f'{{"text":"{text}"}}'.encode()) for text in ("a", "b\u2028\u00e9", "c"))


@pytest.fixture
def storage(folder):
    return FileStorage(folder)


@pytest.fixture
def log(folder):
    (folder / NAME).parent.mkdir(parents=True)
    return folder / NAME


def append(storage, line):
    return storage.append(NAME, line, storage.read_log(NAME).cursor)


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (A + b"\r\n" + B + b"\r\n", [A, B]),
        (codecs.BOM_UTF8 + A + b"\n" + B + b"\n", [A, B]),
        (b"\n" + A + b"\n\n \n" + B + b"\n\n", [b"", A, b"", b"", B, b""]),
        (A + b"\n" + B, [A, B]),
        (codecs.BOM_UTF8 + A, [A]),
        (A + b"\r\n" + B + b"\r", [A, B]),
    ],
    ids=["crlf", "bom", "blank lines", "no final newline", "bom and no newline", "half a crlf"],
)
def test_a_log_that_an_editor_saved_is_read_and_goes_on(storage, log, data, lines):
    log.write_bytes(data)
    before = storage.read_log(NAME)
    assert (before.lines, before.torn, storage.first_line(NAME)) == (lines, b"", A)
    assert append(FileStorage(storage.location), C).lines == len(lines) + 1
    assert storage.read_log(NAME).lines == [*lines, C]
    after = storage.read_log(NAME, before.cursor)
    assert [*lines[: after.first - 1], *after.lines] == [*lines, C]
    assert log.read_bytes().startswith(data)


def test_a_last_line_that_is_cut_anywhere_is_skipped(storage, log):
    for size in range(1, len(B)):
        log.write_bytes(A + b"\n" + B[:size])
        assert storage.read_log(NAME)[::3] == ([A], B[:size])


@pytest.mark.parametrize("tail", [B[:9], bytes(40), B[:5] + bytes(4) + B[9:] + b"\n", bytes(4) + B[4:] + b"\n"])
def test_a_torn_tail_stays_for_readers_and_is_set_aside_by_the_next_writer(storage, log, folder, tail):
    log.write_bytes(A + b"\n" + tail)
    assert storage.read_log(NAME).lines == [A]
    assert files_in(folder) == {NAME: A + b"\n" + tail}
    append(storage, C)
    assert log.read_bytes() == A + b"\n" + C + b"\n"
    assert [path.read_bytes() for path in (folder / ".local").rglob("*.torn")] == [tail]


def test_lines_saved_together_take_one_write_and_one_sync_and_read_as_any_others(tmp_path):
    disk = SimulatedDisk(tmp_path)
    storage = FileStorage(disk.root, disk)
    first, start = append(storage, A), disk.position
    cursor = storage.append_all(NAME, [B, C, A], first)
    assert [operation.kind for operation in disk.operations[start:]] == ["write", "sync"]
    assert (disk.root / NAME).read_bytes() == b"%s\n%s\n %s\n %s\n" % (A, B, C, A)
    assert storage.read_log(NAME, first) == ([B, C, A], 2, cursor, b"")
    assert storage.append_all(NAME, [], cursor) == cursor


@pytest.mark.parametrize("before", [[], [A]])
def test_a_hole_anywhere_in_the_last_batch_costs_only_the_lines_from_there_on(storage, log, before):
    lines, batch = [B, C, A], logfile.batch_of([B, C, A])
    for start in range(len(batch) - 1):
        for stop in (start + 1, start + 3, start + len(A) + 3):
            spoilt = (batch[:start] + bytes(stop - start) + batch[stop:])[: len(batch)]
            log.write_bytes(b"".join(line + b"\n" for line in before) + spoilt)
            kept = before + lines[: batch.count(b"\n", 0, start)]
            assert (storage.read_log(NAME).lines, storage.first_line(NAME)) == (kept, next(iter(kept), None))


def test_a_line_whose_newline_alone_was_zero_filled_is_kept(storage, log):
    log.write_bytes(A + b"\n" + B + b"\0")
    chunk = storage.read_log(NAME)
    assert (chunk.lines, chunk.torn) == ([A, B], b"\0")
    storage.append(NAME, C, storage.read_log(NAME, chunk.cursor).cursor)
    assert log.read_bytes() == b"\n".join([A, B, C, b""])


def test_a_hole_before_the_last_batch_is_not_skipped(storage, log):
    hole = B[:5] + bytes(4) + B[9:]
    log.write_bytes(logfile.batch_of([hole, A]) + logfile.batch_of([C, A]))
    assert storage.read_log(NAME)[::3] == ([hole, A, C, A], b"")
    assert storage.first_line(NAME) == hole


def test_a_log_with_only_a_torn_line_has_no_first_line(storage, log):
    log.write_bytes(A[:9])
    assert storage.first_line(NAME) is None


@pytest.mark.parametrize(
    "tail",
    [B[:9] + b"\n", B + b"\r" + C + b"\r", B[:-9] + b"\r" + C[:-9], B + C, B.replace(b":", b"", 1), b">>>>>>> theirs"],
    ids=["cut and ended", "lone cr", "lone cr and cut", "joined", "a typo", "a conflict marker"],
)
def test_a_last_line_that_no_crash_explains_is_not_skipped(storage, log, tail):
    log.write_bytes(A + b"\n" + tail)
    chunk = storage.read_log(NAME)
    assert (chunk.lines, chunk.torn) == ([A, tail.strip()], b"")


@pytest.mark.parametrize("in_place", [True, False])
def test_a_log_replaced_at_the_same_size_and_time_is_read_anew(storage, log, in_place):
    cursor, before = append(storage, A), log.stat()
    if not in_place:
        log.unlink()
    log.write_bytes(C + b"\n")
    while log.stat().st_ctime_ns == before.st_ctime_ns or log.stat().st_mtime_ns != before.st_mtime_ns:
        os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert storage.read_log(NAME, cursor)[:2] == ([C], 1)
    with pytest.raises(ConflictError, match="perhaps by git"):
        storage.append(NAME, B, cursor)
    assert log.read_bytes() == C + b"\n"


def test_a_replaced_log_is_noticed_where_times_are_whole_seconds(storage, log, monkeypatch):
    for module in (files, logfile):
        monkeypatch.setattr(module, "stamp_of", lambda status: (status.st_ino, status.st_size, 10**9, 10**9))
    cursor = append(storage, A)
    assert storage.read_log(NAME, cursor)[:2] == ([], 2)
    log.write_bytes(C + b"\n")
    assert storage.read_log(NAME, cursor)[:2] == ([C], 1)


def test_a_longer_log_with_another_past_is_read_anew(storage, log):
    append(storage, A)
    cursor = append(storage, B)
    log.write_bytes(b"\n".join([A, C, C, C, b""]))
    assert storage.read_log(NAME, cursor)[:2] == ([A, C, C, C], 1)
    log.write_bytes(b"\n".join([C, B, C, b""]))
    assert storage.read_log(NAME, cursor, recheck=True)[:2] == ([C, B, C], 1)


def test_an_append_to_a_log_that_came_or_went_is_a_conflict(storage, log):
    cursor = append(storage, A)
    with pytest.raises(ConflictError):
        storage.append(NAME, B, LOG_START)
    log.unlink()
    with pytest.raises(ConflictError):
        storage.append(NAME, B, cursor)
    assert not log.exists()


def test_a_line_past_the_limit_is_refused_with_its_number(storage, log):
    log.write_bytes(A + b"\n" + b"x" * MAX_LINE_BYTES + b"\n")
    assert len(storage.read_log(NAME).lines[1]) == MAX_LINE_BYTES
    log.write_bytes(A + b"\n" + b"x" * (MAX_LINE_BYTES + 1) + b"\n")
    with pytest.raises(CorruptionError, match="line 2: longer than the limit of 16 MB"):
        storage.read_log(NAME)


def test_a_document_past_the_limit_is_not_read(storage, log):
    with log.open("wb") as sparse:
        sparse.truncate(2 << 30)
    with pytest.raises(CorruptionError, match="limit of 1 GB"):
        storage.read(NAME)


USES = {
    "read_log": lambda storage: storage.read_log(NAME),
    "first_line": lambda storage: storage.first_line(NAME),
    "append": lambda storage: storage.append(NAME, A, LOG_START),
    "write_log": lambda storage: storage.write_log(NAME, [A]),
    "read": lambda storage: storage.read(NAME),
    "write": lambda storage: storage.write(NAME, A),
    "stamp": lambda storage: storage.stamp(NAME),
    "delete": lambda storage: storage.delete(NAME),
    "walk": lambda storage: list(storage.walk("")),
}


@pytest.mark.parametrize("kind", ["link", "dangling link", "pipe"])
@pytest.mark.parametrize("part", ["threads", "threads/t", NAME])
def test_a_link_or_a_special_file_anywhere_on_a_path_is_refused(storage, folder, tmp_path, part, kind):
    outside = tmp_path / "outside"
    (outside / NAME).parent.mkdir(parents=True)
    (outside / NAME).write_bytes(B + b"\n")
    (folder / part).parent.mkdir(parents=True, exist_ok=True)
    if kind == "pipe":
        os.mkfifo(folder / part)
    else:
        (folder / part).symlink_to(outside / (part if kind == "link" else "new"))
    for use in USES.values():
        with pytest.raises(CorruptionError, match=f"{part} is a link or a special file"):
            use(storage)
    assert files_in(outside) == {NAME: B + b"\n"}


@pytest.mark.parametrize("part", [".local", ".local/locks", ".local/locks/t"])
def test_a_link_on_the_way_to_a_lock_is_refused(storage, folder, tmp_path, part):
    (folder / part).parent.mkdir(parents=True, exist_ok=True)
    (folder / part).symlink_to(tmp_path / "outside")
    for use in (storage.locked, storage.try_lock, storage.is_locked):
        with pytest.raises(CorruptionError, match="is a link"):
            use("t")
    assert not (tmp_path / "outside").exists()


def test_deleting_a_folder_does_not_follow_a_link_in_it(storage, log, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "file").write_bytes(A)
    log.symlink_to(tmp_path / "outside")
    storage.delete("threads/t")
    assert (storage.children("threads"), files_in(tmp_path / "outside")) == ([], {"file": A})


def test_the_store_itself_may_be_a_link(folder, tmp_path):
    (tmp_path / "real").mkdir()
    folder.symlink_to(tmp_path / "real")
    append(FileStorage(folder), A)
    assert files_in(tmp_path / "real") == {NAME: A + b"\n"}


@pytest.mark.parametrize("name", ["../x", "/x", "a//b", "a/./b", "a\\b", "c:x", "a\0"])
def test_a_name_cannot_lead_outside(storage, tmp_path, name):
    with pytest.raises(CorruptionError, match="not a name inside the store"):
        storage.write(name, A)
    assert files_in(tmp_path) == {}


def test_a_stray_file_is_no_folder_to_read_and_is_not_overwritten(storage, folder):
    storage.write("threads/t", b"notes")
    assert (storage.first_line(NAME), storage.read_log(NAME).lines) == (None, [])
    with pytest.raises(CorruptionError, match="threads/t is a file"):
        append(storage, A)
    assert files_in(folder) == {"threads/t": b"notes"}


DESKTOP_FILES = [".DS_Store", "._store.json", ".localized", "Icon\r", "Thumbs.db", "ehthumbs.db", "Desktop.INI"]
DESKTOP_FOLDERS = [
    ".Spotlight-V100",
    ".Trashes",
    ".fseventsd",
    ".TemporaryItems",
    "$RECYCLE.BIN",
    "System Volume Information",
]


def open_in_finder_and_explorer(folder):
    for name in [*DESKTOP_FILES, *(f"{inner}/file" for inner in DESKTOP_FOLDERS)]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"\0\5\26\7")


def test_what_finder_and_explorer_leave_is_not_listed_but_similar_names_are(storage, folder):
    similar = [".DS_Store.json", "Icon", "_a.json", "a._b", "desktop.ini.json", "thumbs-db"]
    for name in similar:
        storage.write(f"a/{name}", b"1")
    open_in_finder_and_explorer(folder)
    open_in_finder_and_explorer(folder / "a")
    assert (storage.children(""), storage.children("a"), storage.leftovers("a")) == (["a"], similar, [])
    assert list(storage.walk("")) == [(f"a/{name}", 1) for name in similar]


def test_a_folder_with_only_what_finder_and_explorer_leave_counts_as_empty(folder):
    open_in_finder_and_explorer(folder)
    put(RepoSaver(folder), {"a": 1})
    assert latest_values(RepoSaver(folder)) == {"a": 1}


def test_what_finder_and_explorer_leave_is_no_key_and_no_thread(folder):
    with RepoSaver(folder) as saver:
        put(saver, {"a": 1})
        saver.ledger.once(lambda order: "refunded", key=lambda order: order, name="refund")("A-17")
    commands = (["threads", "--json"], ["calls", "--json"], ["verify"])
    before = [cli(folder, *words).output for words in commands]
    (key,) = folder.glob("keys/*.jsonl")
    key.with_name(f"._{key.name}").write_bytes(b"\0\5\26\7 Mac OS X\n\n{}\n")
    for place in ("keys", "threads", "threads/t", ".local/threads"):
        open_in_finder_and_explorer(folder / place)
    assert [cli(folder, *words).output for words in commands] == before
    assert cli(folder, "verify").exit_code == 0


def test_a_deletion_takes_along_what_an_interrupted_one_left(storage, log, folder):
    left = folder / ".local" / ".0123456789ab.tmp"
    left.mkdir(parents=True)
    (left / "secret.json").write_bytes(b'"hunter2"')
    assert (storage.children(".local"), storage.leftovers(".local")) == ([], [".local/.0123456789ab.tmp"])
    storage.delete("threads/t")
    assert not left.exists()


def test_what_stays_out_of_git_is_for_its_owner_only(storage, folder):
    storage.write(".local/secrets/a.json", A)
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in (".local", ".local/secrets/a.json")] == [
        0o700,
        0o600,
    ]
    assert (folder / ".local/.gitignore").read_bytes() == b"*\n"


@pytest.mark.parametrize(("fault", "code"), [("full", errno.ENOSPC), ("sync", errno.EIO)])
@pytest.mark.parametrize("change", [append, lambda storage, line: storage.write_log(NAME, [line])])
def test_a_failed_write_names_the_file_and_leaves_nothing(tmp_path, fault, code, change):
    disk = SimulatedDisk(tmp_path)
    storage = FileStorage(disk.root, disk)
    append(storage, A)
    disk.plan(fault, disk.position)
    with pytest.raises(StorageError, match=f"{NAME}: {os.strerror(code)}") as raised:
        change(storage, B)
    assert (raised.value.errno, files_in(disk.root)) == (code, {NAME: A + b"\n"})


def test_a_file_whose_folder_failed_to_sync_is_durable_before_the_next_line_beside_it(tmp_path):
    disk = SimulatedDisk(tmp_path)
    storage = FileStorage(disk.root, disk)
    append(storage, A)
    disk.plan("sync", disk.position + len(["create", "write", "sync"]))
    with pytest.raises(StorageError):
        storage.write("threads/t/state.json", C)
    assert not all("threads/t/state.json" in disk.image(disk.position, Random(seed)) for seed in range(20))
    append(storage, B)
    assert all("threads/t/state.json" in disk.image(disk.position, Random(seed)) for seed in range(20))


def test_a_save_after_our_own_is_one_write_and_one_sync(tmp_path):
    disk = SimulatedDisk(tmp_path)
    storage = FileStorage(disk.root, disk)
    for line in (A, B):
        start = disk.position
        with storage.locked("t"):
            append(storage, line)
    assert [operation.kind for operation in disk.operations[start:]] == ["write", "sync"]


def test_a_file_system_that_cannot_sync_a_folder_is_usable(storage, monkeypatch):
    def refuse(fd):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    append(storage, A)
    assert storage.read_log(NAME).lines == [A]


def test_a_long_held_lock_leaves_no_file_and_knows_when_it_is_lost(storage, folder):
    lock = storage.try_lock("calls/1")
    assert (lock.is_held(), storage.is_locked("calls/1"), storage.try_lock("calls/1")) == (True, True, None)
    (folder / ".local/locks/calls.1").unlink()
    other = storage.try_lock("calls/1")
    assert not lock.is_held()
    lock.release()
    assert other.is_held()
    other.release()
    assert (storage.is_locked("calls/1"), storage.children(".local/locks")) == (False, [])


def test_a_waiter_does_not_settle_for_a_lock_file_that_was_removed(storage, folder, monkeypatch):
    take, path = locks._lock, folder / ".local/locks/t"

    def removed_while_waiting(file, flags):
        monkeypatch.undo()
        path.unlink()
        take(file, flags)

    monkeypatch.setattr(locks, "_lock", removed_while_waiting)
    with storage.locked("t"):
        assert locks.is_locked(str(path))


def test_looking_at_a_lock_does_not_keep_anyone_from_taking_it(storage, folder):
    with storage.locked("t"):
        pass
    with (folder / ".local/locks/t").open("rb") as looking:
        portalocker.lock(looking, portalocker.LockFlags.SHARED)
        (timer := threading.Timer(0.05, portalocker.unlock, [looking])).start()
        lock = storage.try_lock("t")
        timer.join()
    assert lock.is_held()
    lock.release()


def test_a_file_system_without_locks_gives_our_error(storage, monkeypatch):
    def refuse(file, flags):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(locks, "_lock", refuse)
    for use in (storage.locked, storage.try_lock, storage.is_locked):
        with pytest.raises(StorageError, match=r"cannot lock a file \(No locks available\)"):
            use("t")
