import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.types import interrupt

from repo_checkpointer import RepoSaver
from tests.cli import stories
from tests.cli.stories import data, error, out, squeezed
from tests.internals import FileStorage
from tests.maintenance.support import ledger_path, paying_graph
from tests.support import Order, cli, config, edit_snapshot, files_in, line_graph, log_path, put, snapshot_path


def statuses(rows):
    return {row["thread_id"]: row["status"] for row in rows}


def test_each_thread_has_its_status_step_and_next_nodes(saver, location):
    stories.tell_all(saver)
    assert [(r["thread_id"], r["status"], r["step"], r["next"]) for r in data(location, "threads")] == [
        ("fork", "done", 2, []),
        ("nested", "interrupted", 0, ["legal"]),
        ("refund", "in_doubt", 1, ["tools"]),
        ("paused", "pending", 0, ["ship"]),
        ("broken", "failed", 0, ["charge"]),
        ("order", "interrupted", 0, ["approve"]),
        ("chat", "done", 4, []),
    ]


def test_the_table_has_one_line_a_thread_with_its_size(gallery):
    lines = [line.split() for line in out(gallery, "threads", "--status", "failed").splitlines()]
    size = sum(map(len, files_in(gallery / "threads" / "broken").values()))
    assert lines[0] == ["THREAD", "STATUS", "STEP", "AGE", "SIZE", "NEXT"]
    assert [line[:3] + line[4:] for line in lines[1:]] == [
        ["broken", "failed", "0", f"{size / 1000:.1f}", "kB", "charge", "(LookupError)"]
    ]


def test_statuses_can_be_combined(gallery):
    rows = data(gallery, "threads", "--status", "in_doubt", "--status", "pending")
    assert statuses(rows) == {"refund": "in_doubt", "paused": "pending"}


def test_threads_are_filtered_by_age(file_saver, folder):
    for name, days in (("today", 0), ("week", 7), ("month", 30)):
        put(file_saver, {"n": 1}, name, ts=(datetime.now(UTC) - timedelta(days=days)).isoformat())
    put(file_saver, {"n": 1}, "timeless", ts="whenever")
    assert list(statuses(data(folder, "threads", "--older-than", "2d"))) == ["week", "month"]
    assert list(statuses(data(folder, "threads", "--newer-than", "1.5w"))) == ["today", "week"]
    assert list(statuses(data(folder, "threads", "--older-than", "90m", "--newer-than", "8d"))) == ["week"]
    ages = {line.split()[0]: line.split()[3] for line in out(folder, "threads").splitlines()}
    assert (ages["week"], ages["timeless"]) == ("7d", "?")


@pytest.mark.parametrize("age", ["7", "soon", "-1d", "1e9d"])
def test_an_age_needs_a_number_and_a_unit(gallery, age):
    assert "as in 90m or 7d" in error(gallery, "threads", f"--older-than={age}")


def test_an_empty_answer_leaves_standard_output_empty(gallery):
    result = cli(gallery, "threads", "--older-than", "100w")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "No thread matches.\n")


def garble(folder):
    log_path(folder, "order").write_bytes(log_path(folder, "order").read_bytes().replace(b"100", b"900"))


def mark_conflict(folder):
    log_path(folder, "order").write_bytes(log_path(folder, "order").read_bytes() + b"<<<<<<< HEAD\n")


@pytest.mark.parametrize(
    ("damage", "name", "cause"),
    [
        (garble, "order", "line 2: its checksum"),
        (mark_conflict, "order", "conflict markers"),
        (lambda folder: log_path(folder, "order").unlink(), "order", "is missing"),
        (lambda folder: (folder / "threads/order").rename(folder / "threads/My Order"), "My Order", "its name back"),
    ],
)
def test_a_damaged_thread_is_listed_with_the_others_and_fails_the_command(file_saver, folder, damage, name, cause):
    stories.interrupted(file_saver)
    stories.paused(file_saver)
    file_saver.close()
    damage(folder)
    result = cli(folder, "threads")
    assert result.exit_code == 1
    assert squeezed(result.stdout)[1] == f"{name} damaged"
    assert squeezed(result.stdout)[2].startswith("paused pending")
    assert cause in result.stderr
    assert "Did you mean 'paused'?" in error(folder, "show", "pasued")


def test_the_log_counts_and_not_the_snapshot(file_saver, folder):
    graph = stories.interrupted(file_saver)
    stale = snapshot_path(folder, "order").read_bytes()
    graph.invoke(stories.Command(resume="yes"), stories.config("order"))
    snapshot_path(folder, "order").write_bytes(stale)
    assert statuses(data(folder, "threads")) == {"order": "done"}


def test_a_hand_edit_and_a_lease_are_pointed_out(file_saver, folder):
    stories.interrupted(file_saver)
    edit_snapshot(folder, "order", amount=5)
    with file_saver.lease("order"):
        assert out(folder, "threads").rstrip().endswith("approve (leased, edited by hand)")
    snapshot_path(folder, "order").write_text("{")
    assert out(folder, "threads").rstrip().endswith("approve (hand edit refused)")


def test_the_work_grows_in_step_with_the_number_of_threads(file_saver, folder, monkeypatch):
    looked_at = []

    def watch(method):
        def watched(self, name, *args, **options):
            found = method(self, name, *args, **options)
            looked_at.extend([name, *found] if method.__name__ == "children" else [name])
            return found

        return watched

    for name in ("children", "first_line", "read_log", "read", "stamp", "is_locked"):
        monkeypatch.setattr(FileStorage, name, watch(getattr(FileStorage, name)))
    work = []
    for batch in range(3):
        for i in range(10):
            put(file_saver, {"n": i}, f"t{batch}-{i}")
        looked_at.clear()
        assert len(data(folder, "threads")) == 10 * (batch + 1)
        work.append(len(looked_at))
    assert work[2] - work[1] == work[1] - work[0] > 0


def test_a_call_in_doubt_shows_though_git_took_the_tracked_ledger_away(file_saver, folder):
    with pytest.raises(TimeoutError):
        paying_graph(file_saver, [], fail=TimeoutError()).invoke({"amount": 5}, config())
    ledger_path(folder).unlink()
    assert statuses(data(folder, "threads")) == {"t": "in_doubt"}


def fill_the_index(saver):
    for n in range(64):
        put(saver, {"n": n}, f"other-{n}")


def row_of(location, thread_id):
    rows = json.loads(cli(location, "threads", "--json").stdout)
    return next(row for row in rows if row["thread_id"] == thread_id)


@pytest.mark.parametrize("was_listed", [False, True])
def test_an_indexed_thread_is_damaged_once_its_question_has_lost_its_artifact(folder, was_listed):
    with RepoSaver(folder) as saver:
        fill_the_index(saver)
        line_graph(Order, saver, ("ask", lambda _: interrupt("Sure? " * 10_000))).invoke({"amount": 5}, config())
    if was_listed:
        shutil.rmtree(folder / ".local/index")
        assert row_of(folder, "t")["status"] == "interrupted"
    shutil.rmtree(folder / "threads/t/artifacts")
    assert row_of(folder, "t")["status"] == "damaged"


def test_an_indexed_thread_shows_a_lease_that_outlasted_its_deletion(saver, location):
    fill_the_index(saver)
    with saver.lease("t"):
        saver.delete_thread("t")
        put(saver, {"n": 1})
        read, indexed = row_of(location, "t"), row_of(location, "t")
        assert read["leased_by"] and indexed == read
    assert row_of(location, "t")["leased_by"] is None
