"""What `Storage` promises, on every back end."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repo_checkpointer import ConflictError, CorruptionError
from tests.internals import LOG_START, Cursor, open_storage

from .children import CONTEXT, child, needs_fork, together, wait_to_be_killed, wait_until

LOG = "threads/t/log.jsonl"


def add(storage, *lines, name=LOG):
    with storage.locked(name):
        cursor = storage.read_log(name).cursor
        for line in lines:
            cursor = storage.append(name, line, cursor)
    return cursor


def test_a_store_that_does_not_exist_reads_as_empty_and_is_not_made(storage, tmp_path):
    assert storage.read_log(LOG) == ([], 1, LOG_START, b"")
    for read in (storage.read, storage.stamp, storage.modified, storage.first_line):
        assert read(LOG) is None
    assert storage.children("") == storage.children("threads") == list(storage.walk("")) == []
    assert not storage.is_locked("leases/t")
    storage.delete("threads/t")
    assert list(tmp_path.iterdir()) == []


def test_the_location_opens_the_same_store(storage, opened):
    storage.write("a.json", b"1")
    again = opened(storage.location)
    assert (again.location, again.read("a.json")) == (storage.location, b"1")
    assert storage.location in storage.describe("a.json") and storage.describe("a.json").endswith("a.json")


@pytest.mark.parametrize(
    "data", [b"", bytes(range(256)), "é'; -- %s :name\r\n".encode(), b"x" * (3 << 20)], ids=lambda data: len(data)
)
def test_a_document_comes_back_byte_for_byte(storage, other, data):
    stamp = storage.write("a/b.bin", data)
    assert other.read("a/b.bin") == data and type(other.read("a/b.bin")) is bytes
    assert other.stamp("a/b.bin") == stamp == tuple(json.loads(json.dumps(stamp)))
    assert abs(other.modified("a/b.bin") - time.time()) < 240


def test_a_write_that_expects_another_stamp_changes_nothing(storage, other):
    first = storage.write("a.json", b"1", expect=None)
    second = other.write("a.json", b"22", expect=first, sync=False)
    assert first and second and first != second
    for stale in (None, (), first):
        assert storage.write("a.json", b"3", expect=stale) is None
    assert (storage.read("a.json"), storage.stamp("a.json")) == (b"22", second)
    storage.delete("a.json")
    assert storage.write("a.json", b"4", expect=second) is None
    assert storage.read("a.json") is None


def test_a_cursor_gives_only_what_came_after_it(storage, other):
    cursor = add(storage, b"1", b"2")
    assert storage.read_log(LOG, cursor) == ([], 3, cursor, b"")
    stamp = storage.stamp(LOG)
    end = add(other, b"3", b"4")
    lines, mark = json.loads(json.dumps(cursor))
    assert storage.read_log(LOG, Cursor(lines, tuple(mark)), recheck=True) == ([b"3", b"4"], 3, end, b"")
    assert storage.read_log(LOG) == ([b"1", b"2", b"3", b"4"], 1, end, b"")
    assert storage.stamp(LOG) != stamp


@pytest.mark.parametrize("lines", [[], [b"x"], [b"xx", b"y"], [b"x", b"y", b"z"]], ids=len)
@pytest.mark.parametrize("deleted", [False, True], ids=["replaced", "remade"])
def test_a_cursor_notices_another_log_of_the_same_name(storage, other, lines, deleted):
    cursor = add(storage, b"1", b"2")
    if deleted:
        other.delete("threads/t")
        add(other, *lines)
    else:
        other.write_log(LOG, iter(lines))
    assert storage.read_log(LOG, cursor)[:2] == (lines, 1)
    add(storage, b"next")
    assert other.read_log(LOG).lines == [*lines, b"next"]


@pytest.mark.parametrize("known", [[], [b"1"]], ids=len)
def test_of_two_appends_at_one_cursor_the_second_is_refused(storage, other, known):
    cursor = add(storage, *known)
    add(other, b"theirs")
    with pytest.raises(ConflictError, match=r"log\.jsonl was changed during a save"):
        storage.append(LOG, b"ours", cursor)
    assert storage.read_log(LOG).lines == [*known, b"theirs"]


def test_lines_that_are_added_together_read_like_any_others(storage, other):
    first = storage.append_all(LOG, [b"1", b"2"], LOG_START)
    end = storage.append_all(LOG, [b"3", b"4", b"5"], first)
    other.sync_log(LOG)
    assert other.read_log(LOG, first) == ([b"3", b"4", b"5"], 3, end, b"")
    with pytest.raises(ConflictError):
        other.append_all(LOG, [b"late", b"too"], first)
    assert storage.read_log(LOG).lines == [b"1", b"2", b"3", b"4", b"5"]


def test_an_append_to_a_replaced_log_is_refused(storage, other):
    cursor = add(storage, b"1")
    other.write_log(LOG, [b"new"])
    with pytest.raises(ConflictError):
        storage.append(LOG, b"2", cursor)
    assert storage.read_log(LOG).lines == [b"new"]


def test_a_replacement_that_fails_half_way_leaves_the_log(storage):
    def lines():
        yield b"new"
        raise KeyError

    add(storage, b"1")
    with pytest.raises(KeyError):
        storage.write_log(LOG, lines())
    assert storage.read_log(LOG).lines == [b"1"]


def test_a_log_can_be_read_and_written_whole_as_bytes(storage):
    stamp = storage.write(LOG, b"\n\t\n1\n2\n", expect=None)
    assert storage.stamp(LOG) == stamp
    assert (storage.read_log(LOG).lines, storage.first_line(LOG)) == ([b"", b"\t", b"1", b"2"], b"1")
    add(storage, b"3")
    assert storage.write(LOG, b"late\n", expect=stamp) is None
    assert storage.read(LOG) == b"\n\t\n1\n2\n3\n"
    assert list(storage.walk("threads")) == [(LOG, 9)]
    storage.write_log(LOG, [])
    assert (storage.read(LOG), storage.first_line(LOG)) == (b"", None) and storage.stamp(LOG)


def test_listing_and_deleting_tell_a_folder_from_names_that_start_like_it(storage):
    parts = st.sampled_from(["a", "a-b", "a.b", "a0", "a_", "a%", "a~1", "ab", "b", "é"])
    paths = st.lists(parts, min_size=1, max_size=3).map(lambda path: "top/" + "/".join(path) + ".json")

    @settings(max_examples=12)
    @given(st.sets(paths, min_size=4, max_size=12))
    def check(names):
        for name in names:
            storage.write(name, name.encode(), sync=False)
        for folder in ("top", "top/a", "top/a-b", "top/a_", "top/a%"):
            below = sorted((name for name in names if name.startswith(f"{folder}/")), key=lambda n: n.split("/"))
            assert storage.children(folder) == sorted({name[len(folder) + 1 :].split("/")[0] for name in below})
            assert list(storage.walk(folder)) == [(name, len(name.encode())) for name in below]
        storage.delete("top/a")
        assert {name for name, _ in storage.walk("top")} == {name for name in names if not name.startswith("top/a/")}
        assert "top" in storage.children("")
        storage.delete("top")
        assert storage.children("top") == []

    check()


def test_a_name_that_could_lead_outside_the_store_is_refused(storage):
    for name in ("../x", "a/../../x", "/x", "a//b", "a\\b", "c:x", "a\0"):
        for use in (storage.read, storage.delete, storage.children, lambda name: storage.write(name, b"")):
            with pytest.raises(CorruptionError, match="is not a name inside the store"):
                use(name)


def count_up(_, location):
    storage = open_storage(location)
    for _ in range(10):
        with storage.locked("counter"):
            chunk = storage.read_log(LOG)
            storage.append(LOG, b"%d" % len(chunk.lines), chunk.cursor)


def test_processes_that_race_to_make_a_store_take_turns(storage, location):
    together(count_up, 6, location)
    assert storage.read_log(LOG).lines == [b"%d" % n for n in range(60)]


def test_many_threads_in_nested_sections_take_turns(storage):
    def work(n):
        with storage.locked(f"own/{n}"), storage.locked("shared"):
            chunk = storage.read_log(LOG)
            storage.append(LOG, b"%d" % len(chunk.lines), chunk.cursor)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(64)))
    assert storage.read_log(LOG).lines == [b"%d" % n for n in range(64)]


def test_a_write_in_a_section_stands_by_itself_and_an_error_frees_the_section(storage, other):
    with pytest.raises(KeyError), storage.locked("a"):
        storage.write("a.json", b"1")
        assert other.read("a.json") == b"1"
        raise KeyError
    with other.locked("a"):
        assert other.read("a.json") == b"1"


def test_a_long_lock_keeps_out_its_own_process_too_and_any_thread_may_release_it(storage, other):
    lock = storage.try_lock("leases/t")
    assert lock.is_held() and storage.is_locked("leases/t") and other.is_locked("leases/t")
    assert storage.try_lock("leases/t") is None and other.try_lock("leases/t") is None
    assert not other.is_locked("leases/u")
    releasing = threading.Thread(target=lock.release)
    releasing.start()
    releasing.join()
    assert not lock.is_held() and not other.is_locked("leases/t")
    second = storage.try_lock("leases/t")
    lock.release()
    assert second.is_held() and other.is_locked("leases/t") and not lock.is_held()
    second.release()


def test_closing_keeps_locks_and_leaves_the_storage_usable(storage, other):
    lock = storage.try_lock("leases/t")
    add(storage, b"1")
    storage.close()
    add(storage, b"2")
    assert lock.is_held() and other.is_locked("leases/t")
    assert other.read_log(LOG).lines == [b"1", b"2"]
    lock.release()


def hold_locks(location, ready):
    storage = open_storage(location)
    lock = storage.try_lock("leases/t")
    with storage.locked("a"):
        ready.send(lock.is_held())
        wait_to_be_killed()


def test_locks_go_with_their_process(storage, location):
    receiving, sending = CONTEXT.Pipe(duplex=False)
    with child(hold_locks, location, sending):
        assert receiving.recv()
        assert storage.is_locked("leases/t") and storage.try_lock("leases/t") is None
    with storage.locked("a"):
        wait_until(lambda: storage.try_lock("leases/t")).release()


def write_on_both_sides_of_a_fork(_, location):
    storage = open_storage(location)
    lock = storage.try_lock("leases/t")
    add(storage, b"before")
    if not (pid := os.fork()):
        try:
            for _ in range(20):
                add(storage, b"child")
            assert storage.try_lock("leases/t") is None
            storage.close()
            os._exit(0)
        finally:
            os._exit(1)
    for _ in range(20):
        add(storage, b"parent")
        storage.close()
    assert os.waitpid(pid, 0)[1] == 0
    assert lock.is_held()


@needs_fork
def test_a_forked_child_can_write_and_leaves_its_parents_locks_alone(storage, location):
    together(write_on_both_sides_of_a_fork, 1, location)
    assert sorted(storage.read_log(LOG).lines) == [b"before", *[b"child"] * 20, *[b"parent"] * 20]
