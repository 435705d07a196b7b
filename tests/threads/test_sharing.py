from copy import copy

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import attachments, diff, store_lines
from tests.support import cli, config, files_in, latest_values, put

from .costs import noise, peak_memory, traffic

TOKEN = "ghp_" + "a1B" * 12
PARTS = {
    "large text": noise(200_000),
    "middling text": noise(4000),
    "bytes": noise(4000).encode(),
    "subtree": {"rows": [{"n": n, "name": noise(40, n)} for n in range(60)], "page": noise(20_000), "token": TOKEN},
}


def room(folder):
    return sum(len(data) for name, data in files_in(folder).items() if "threads/" in name and "state.json" not in name)


@pytest.mark.parametrize("private", [[], ["jobs"]], ids=["tracked", "private"])
@pytest.mark.parametrize("name", PARTS)
def test_a_part_that_recurs_in_one_save_is_stored_once(folder, name, private):
    jobs = [{"part": PARTS[name], "n": n} for n in range(100)]
    with RepoSaver(folder, private=private) as saver:
        saver.put_writes(put(saver, {}), [("jobs", job) for job in jobs], "task")
    assert room(folder) < len(repr(PARTS[name])) * 1.4 + 200 * len(jobs)
    assert [value for _, _, value in RepoSaver(folder).get_tuple(config()).pending_writes] == jobs
    tracked = b"".join(files_in(folder, local=False).values())
    assert TOKEN.encode() not in tracked
    assert not private or noise(40).encode() not in tracked
    assert "No faults" in cli(folder, "verify").output


@pytest.mark.parametrize("size", [4000, 1_000_000])
def test_a_text_that_recurs_in_a_value_is_written_read_and_held_once(location, size):
    text = "word " * (size // 5)
    jobs = [(text, n) for n in range(200)]
    with RepoSaver(location) as saver, traffic(location, "write") as written:
        assert peak_memory(lambda: put(saver, {"jobs": jobs})) < 10 * size + 5_000_000
    with RepoSaver(location) as saver, traffic(location, "read") as read:
        found = latest_values(saver)["jobs"]
    assert found == jobs
    assert len({id(job[0]) for job in found}) == 1
    assert [sum(name.endswith(".txt") for name, _ in calls) for calls in (written, read)] == [1, 1]


def test_texts_that_many_tasks_write_in_turn_are_stored_and_held_once(folder):
    texts = [noise(50_000, seed) for seed in range(10)]
    with RepoSaver(folder) as saver:
        saved = put(saver, {})
        for n in range(40):
            saver.put_writes(saved, [("pages", [texts[n % 10]])], f"task {n:02}")
    assert room(folder) < 11 * 50_000
    found = [value[0] for _, _, value in RepoSaver(folder).get_tuple(config()).pending_writes]
    assert found == texts * 4
    assert len(set(map(id, found))) == 10


def test_a_prune_keeps_the_parts_that_only_another_part_names(folder):
    jobs = [[PARTS["subtree"], n] for n in range(20)]
    with RepoSaver(folder, private=["hidden"]) as saver:
        put(saver, {"jobs": jobs, "hidden": jobs}, parent=put(saver, {"n": 1}))
        saver.prune(["t"])
    assert latest_values(RepoSaver(folder)) == {"jobs": jobs, "hidden": jobs}


def test_the_cache_does_not_spell_out_what_the_log_holds_once(folder):
    jobs = [{"text": PARTS["middling text"], "n": n} for n in range(400)]
    with RepoSaver(folder) as saver:
        saved = put(saver, {"jobs": jobs})
        for n in range(64):
            saver.put_writes(saved, [("n", n)], f"task {n}")
        for n in range(13):
            saved = put(saver, {"jobs": jobs, "n": n}, parent=saved)
    assert len({id(job["text"]) for job in latest_values(RepoSaver(folder))["jobs"]}) == 1


@pytest.mark.parametrize("item", [[0.1234567890123456] * 10, "\x01" * 35], ids=["numbers", "escapes"])
def test_a_change_of_many_small_values_that_would_fill_a_line_is_saved_whole(folder, monkeypatch, item):
    for module in (attachments, store_lines, diff):
        monkeypatch.setattr(module, "MAX_LINE_BYTES", 200_000)
    table = {"kept": "x" * 100} | {f"k{n}": copy(item) for n in range(1000)}
    with RepoSaver(folder) as saver:
        put(saver, {"table": table}, parent=put(saver, {"table": {"kept": table["kept"]}}))
    assert latest_values(RepoSaver(folder)) == {"table": table}
