"""A large snapshot is not written out anew each time, nor parsed by the next process. Neither may make it stale."""

import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage

from repo_checkpointer import RepoSaver
from tests.internals import GrowingWriter, dumps, files, logfile, pretty, snapshot

from ..support import cli, config, edit_snapshot, latest_values, put, read_snapshot, snapshot_path

RECEIPT = ".local/threads/t/snapshot.cache"

items = st.sampled_from([1, True, 1.0, None, "a, b", "],\n", [], {}, [1, [2]], {"b": [1], "a": {"c": ","}}])
steps = st.one_of(
    st.tuples(st.just("add"), st.lists(items, max_size=3)),
    st.tuples(st.just("set"), st.tuples(st.integers(0, 29), items)),
    st.tuples(st.just("keep"), st.integers(30, 45)),
    st.tuples(st.just("move"), st.lists(st.sampled_from("az"), min_size=1, max_size=4)),
)


@pytest.mark.parametrize("write", [dumps, pretty, snapshot.dumps_sorted])
@settings(max_examples=100, deadline=None)
@given(st.lists(steps, max_size=12))
def test_a_growing_list_is_written_as_if_anew(write, steps):
    writer, path, values = GrowingWriter(write), ["a"], [1] * 40
    for number, (kind, argument) in enumerate([("add", []), ("add", []), *steps]):
        if kind == "add":
            values += argument
        elif kind == "set":
            values[argument[0]] = argument[1]
        elif kind == "keep":
            del values[argument:]
        else:
            path = argument
        document = values
        for key in path:
            document = {"m": number, key: document, "b": [number]}
        assert writer.write(document) == write(document)


def test_only_the_new_items_are_written_out():
    sizes = []
    writer = GrowingWriter(lambda document: sizes.append(len(dumps(document))) or dumps(document))
    values = ["text" * 100] * 100
    for _ in range(3):
        values = [*values, "more"]
        writer.write({"values": values})
    assert sizes[-1] < 200


def test_the_snapshot_of_a_long_chat_shows_a_change_in_place(file_saver, folder):
    messages, saved = [HumanMessage(f"text {n} " * 200, id=str(n)) for n in range(40)], None
    for turn in range(8):
        messages.append(HumanMessage("more", id=f"turn {turn}"))
        if turn == 5:
            messages[3].content = "changed"
        saved = put(file_saver, {"messages": messages}, parent=saved)
        document = read_snapshot(folder)
        assert [message["content"] for message in document["values"]["messages"]] == [m.content for m in messages]
        assert snapshot_path(folder).read_bytes() == pretty(document)
        assert snapshot.digests(document) == snapshot.stated_digests(document)


@pytest.fixture
def large(file_saver, folder):
    values = {"n": 1, "notes": [f"note {n} " * 100 for n in range(400)]}
    put(file_saver, values)
    assert (folder / RECEIPT).exists()
    return values


def test_another_process_does_not_parse_a_large_snapshot(large, folder, monkeypatch):
    monkeypatch.setattr(snapshot, "loads", lambda data: pytest.fail("It was parsed."))
    saver = RepoSaver(folder)
    assert latest_values(saver) == large
    put(saver, large | {"n": 2}, parent=saver.get_tuple(config()).config)
    assert read_snapshot(folder)["values"]["n"] == 2


def test_an_edit_of_a_large_snapshot_is_seen(large, folder):
    edit_snapshot(folder, n=2)
    assert latest_values(RepoSaver(folder)) == large | {"n": 2}


def test_so_is_an_edit_in_place_that_keeps_the_size(large, folder):
    path = snapshot_path(folder)
    size, data = os.stat(path).st_size, path.read_bytes()
    with open(path, "r+b") as file:
        file.write(data.replace(b'"n": 1', b'"n": 2'))
    assert os.stat(path).st_size == size
    assert latest_values(RepoSaver(folder)) == large | {"n": 2}


def test_an_earlier_receipt_vouches_for_no_later_file(large, file_saver, folder):
    put(file_saver, {"n": 2}, parent=file_saver.get_tuple(config()).config)
    edit_snapshot(folder, n=3)
    assert latest_values(RepoSaver(folder)) == {"n": 3}


@pytest.mark.parametrize("content", [b"", b"3 garbled"])
def test_a_damaged_receipt_does_no_harm(large, folder, content):
    (folder / RECEIPT).write_bytes(content)
    assert latest_values(RepoSaver(folder)) == large
    assert cli(folder, "verify").exit_code == 0


def test_the_receipt_goes_with_its_thread(large, file_saver, folder):
    file_saver.delete_thread("t")
    assert not (folder / RECEIPT).exists()


def large_state():
    return {"n": 1, "notes": [f"note {n} " * 100 for n in range(400)]}


def test_where_file_times_are_whole_seconds_an_edit_in_the_same_second_is_seen(folder, monkeypatch):
    for module in (files, logfile):
        monkeypatch.setattr(module, "stamp_of", lambda status: (status.st_ino, status.st_size, 0, 0))
    put(RepoSaver(folder), large_state())
    snapshot_path(folder).write_bytes(snapshot_path(folder).read_bytes().replace(b'"n": 1', b'"n": 2'))
    assert latest_values(RepoSaver(folder))["n"] == 2


def test_verify_reads_a_snapshot_whatever_its_stamp_says(folder, monkeypatch):
    for module in (files, logfile):
        monkeypatch.setattr(module, "stamp_of", lambda status: (status.st_ino, status.st_size, 1, 1))
    put(RepoSaver(folder), large_state())
    snapshot_path(folder).write_bytes(snapshot_path(folder).read_bytes().replace(b'"n": 1', b'"n": ?'))
    assert cli(folder, "verify").exit_code == 1


def test_a_cache_that_cannot_be_read_is_passed_over_and_makes_no_thread(file_saver, folder):
    put(file_saver, large_state())
    (folder / RECEIPT).unlink()
    (folder / RECEIPT).mkdir()
    assert latest_values(RepoSaver(folder)) == large_state()
    shutil.rmtree(folder / "threads/t")
    assert "There is no thread 't'" in cli(folder, "show", "t").stderr


def test_the_text_that_is_kept_has_one_limit_for_all_threads(file_saver, monkeypatch):
    monkeypatch.setattr(snapshot, "_TEXT_KEPT_BYTES", range(32 << 10, 1 << 20))
    for name in "abcde":
        put(file_saver, large_state(), name)
    texts = file_saver._store.shared(snapshot.KeptTexts)
    assert [name for name in "abcde" if texts.get(name)] == ["d", "e"]
