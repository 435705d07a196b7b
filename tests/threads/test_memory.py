import json

import pytest
from langchain_core.messages import AIMessage

from repo_checkpointer import RepoSaver
from tests.internals import Applier
from tests.support import cli, config, put

from .costs import calls_made, noise, peak_memory, save_each

SIZE = 400_000
STEPS = 60
SHAPES = {
    "text": lambda text: text,
    "message in a dict": lambda text: {"draft": AIMessage(text, id="1")},
    "bytes": str.encode,
}


def growing(steps=STEPS, size=SIZE):
    text = "word " * (size // 5)
    return (text + "line\n" * step for step in range(steps))


@pytest.fixture(scope="module")
def long_text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long") / "store"
    save_each(folder, growing())
    cli(folder, "report", "-o", "-")  # Its imports are not to be measured.
    return folder


@pytest.mark.parametrize("shape", SHAPES)
def test_a_saver_holds_a_few_versions_of_a_value_that_grows(folder, shape):
    saver, versions = RepoSaver(folder), map(SHAPES[shape], growing(120))
    saved = put(saver, {"v": next(versions)})

    def go_on(saved=saved):
        for value in versions:
            saved = put(saver, {"v": value}, parent=saved)

    # Beside those, the encoder remembers 16 MB of texts.
    assert peak_memory(go_on) < 20 * SIZE + (0 if shape == "bytes" else 17 << 20)


@pytest.mark.parametrize("words", ["verify", "log t", "diff t", "report -o -"])
def test_a_command_holds_a_few_versions_of_a_long_text(long_text, words):
    assert peak_memory(lambda: cli(long_text, *words.split())) < 25 * SIZE


def test_reading_a_history_holds_a_few_versions_of_a_long_text(long_text):
    def read():
        for found, text in zip(RepoSaver(long_text).list(config()), reversed(range(STEPS)), strict=True):
            assert found.checkpoint["channel_values"]["v"][SIZE:] == "line\n" * text

    assert peak_memory(read) < 25 * SIZE


def test_reading_a_history_backwards_does_not_start_from_its_beginning_each_time(long_text, monkeypatch):
    applied, apply = [], Applier.apply

    def counting(applier, change, old):
        applied.append("keep" in change)
        return apply(applier, change, old)

    monkeypatch.setattr(Applier, "apply", counting)
    assert sum(1 for _ in RepoSaver(long_text).list(config())) == STEPS
    assert STEPS - 1 <= sum(applied) < 4 * STEPS


def test_an_object_whose_long_text_is_replaced_is_read_without_holding_them_all(folder):
    save_each(folder, ({"title": "kept" * 20, "page": noise(100_000, step)} for step in range(40)))
    assert peak_memory(lambda: RepoSaver(folder).get_tuple(config())) < 15 * 100_000


def test_log_takes_hardly_more_calls_for_a_text_that_is_ten_times_as_long(tmp_path):
    counts = []
    for size in (20_000, 200_000):
        save_each(tmp_path / str(size), growing(10, size))
        cli(tmp_path / str(size), "log", "t")
        counts.append(calls_made(lambda size=size: cli(tmp_path / str(size), "log", "t")))
    assert counts[1] < 1.2 * counts[0]


def test_log_prints_json_as_one_indented_list_with_whole_values(folder):
    versions = [text + "\x9b\u202e" for text in growing(12, 1000)]
    save_each(folder, versions)
    output = cli(folder, "log", "t", "--json").stdout
    assert output == json.dumps(json.loads(output), indent=2) + "\n"
    assert [event["changes"][0]["new"] for event in json.loads(output)] == versions


def test_a_saver_holds_a_few_versions_of_a_message_that_grows_in_a_list(folder):
    saver, versions = RepoSaver(folder), growing(200, size=200_000)
    saved = put(saver, {})

    def go_on(saved=saved):
        for text in versions:
            saved = put(saver, {"messages": [AIMessage(text, id="1")]}, parent=saved)

    assert peak_memory(go_on) < 30 << 20
