import json
import os
import shutil
from pathlib import Path

import pytest
from langgraph.types import Command

from repo_checkpointer import InDoubtError, RepoSaver
from tests.internals import Store, digest, read_cache, repair, write_cache
from tests.support import (
    approval_graph,
    cli,
    config,
    edit_snapshot,
    files_in,
    git,
    log_path,
    read_snapshot,
    snapshot_path,
)

from .support import (
    LARGE,
    TOKEN,
    calls,
    change_line,
    commit,
    findings,
    kinds,
    ledger_path,
    pay,
    paying_graph,
    said,
    say,
)


def content(folder):
    return {name: data.split() for name, data in files_in(folder, local=False).items()}


def test_what_a_crash_leaves_is_noted_and_then_tidied(folder):
    say(folder, "one", LARGE)
    stale = snapshot_path(folder).read_bytes()
    say(folder, TOKEN)
    pay(folder, 1, thread="pays")
    sound = content(folder)
    snapshot_path(folder).write_bytes(stale)
    for path in (log_path(folder), ledger_path(folder, "pays")):
        path.write_bytes(path.read_bytes() + b'{"kind":"ca')
    (folder / "threads/t/.0123456789ab.tmp").write_text("half")
    (folder / "threads/t/artifacts" / f"{'0' * 32}.txt").write_text("stray")
    (folder / ".local/threads/t/secrets" / f"{'0' * 20}.json").write_text('"stray"')
    (trash := folder / ".local/.0123456789ab.tmp").mkdir()
    os.utime(trash, (0, 0))
    (folder / "README.md").unlink()
    say(folder.with_name("other"), "x", thread="New")
    [new] = (folder.with_name("other") / "threads").iterdir()
    (folder / "threads" / new.name).mkdir()
    log_path(folder, new.name).write_bytes((new / "state.events.jsonl").read_bytes().partition(b"\n")[0] + b"\n")
    assert kinds(folder) == [(k, "note") for k in ("empty", "leftover", "orphan", "scaffold", "snapshot", "torn")]

    assert cli(folder, "repair").exit_code == 0

    assert findings(folder) == []
    assert content(folder) == sound
    assert not trash.exists()
    assert cli(folder, "repair").output == "Nothing to repair.\n"


def test_a_dry_run_says_what_it_would_do_and_changes_nothing(folder):
    say(folder, "one", "two")
    change_line(log_path(folder), 7, lambda line: line[:-9])
    before = files_in(folder)

    result = cli(folder, "repair", "--dry-run")

    assert "would do: Cut threads/t/state.events.jsonl before line 7" in result.output
    assert files_in(folder) == before


def test_what_precedes_damage_is_salvaged_and_the_rest_kept(location):
    say(location, "one", "two")
    store, name = Store(location), "threads/t/state.events.jsonl"
    lines = store.storage.read_log(name).lines
    lines[6] = lines[6].replace(b"two", b"tow")
    store.storage.write_log(name, lines)

    done = repair(store)

    assert done.left == []
    assert store.storage.read(".local/removed/" + done.steps[0].kept.replace("\\", "/").split("/removed/")[1]) == (
        b"\n".join(lines) + b"\n"
    )
    store.close()
    assert findings(location) == []
    say(location, "three")
    assert said(location) == ["one", "three"]


def test_a_damaged_first_line_costs_nothing_even_where_the_folder_does_not_spell_the_id(folder):
    say(folder, "one", thread="Order #1")
    [thread] = (folder / "threads").iterdir()
    change_line(thread / "state.events.jsonl", 1, lambda line: b"?" + line[1:])

    assert cli(folder, "repair").exit_code == 0
    assert said(folder, "Order #1") == ["one"]


def test_a_log_from_a_newer_release_is_left_alone(folder):
    say(folder, "one")
    body = b'{"kind":"future"'
    log_path(folder).write_bytes(log_path(folder).read_bytes() + b'%s,"sum":"%s"}\n' % (body, digest(body).encode()))
    before = files_in(folder, local=False)

    result = cli(folder, "repair", "--accept-loss")

    assert (result.exit_code, "Upgrade repo-checkpointer" in result.output) == (1, True)
    assert files_in(folder, local=False) == before


def test_an_edit_goes_only_when_asked_and_a_copy_stays(folder, file_saver):
    approval_graph(file_saver).invoke({"amount": 100}, config())
    edit_snapshot(folder, amount=5)
    assert cli(folder, "repair").output == "Nothing to repair.\n"
    snapshot_path(folder).write_text("{my work,")
    assert cli(folder, "repair").exit_code == 1
    assert cli(folder, "repair", "--discard-edit").exit_code == 2
    assert snapshot_path(folder).read_text() == "{my work,"

    [step] = json.loads(cli(folder, "repair", "t", "--discard-edit", "--json").stdout)["steps"]

    assert Path(step["kept"]).read_text() == "{my work,"
    assert approval_graph(file_saver).invoke(Command(resume="yes"), config())["paid"] == [100]


def test_a_secret_in_an_edit_is_moved_out_of_git(folder, file_saver):
    graph = approval_graph(file_saver)
    graph.invoke({"amount": 100}, config())
    edit_snapshot(folder, amount=TOKEN)

    assert cli(folder, "repair").exit_code == 0

    assert not any(TOKEN.encode() in data for data in files_in(folder, local=False).values())
    assert graph.get_state(config()).values["amount"] == TOKEN


def test_a_cache_that_is_wrong_inside_is_rebuilt(folder):
    say(folder, *(f"turn {i}" for i in range(15)))
    storage, name = Store(folder).storage, ".local/threads/t/history.cache"
    write_cache(storage, name, json.loads(json.dumps(read_cache(storage, name)).replace("turn 0", "wrong")))
    assert said(folder)[0] == "wrong"

    cli(folder, "repair")

    assert said(folder)[0] == "turn 0"
    assert storage.stamp(name)


def test_a_deleted_artifact_comes_back_from_git(repo, folder):
    say(folder, LARGE)
    commit(repo)
    shutil.rmtree(folder / "threads/t/artifacts")
    commit(repo)

    assert cli(folder, "repair").exit_code == 0
    assert said(folder) == [LARGE]


def test_a_log_is_cut_for_a_lost_artifact_only_when_asked(folder):
    say(folder, "one", LARGE)
    shutil.rmtree(folder / "threads/t/artifacts")

    refused = cli(folder, "repair")
    assert (refused.exit_code, "With --accept-loss: Cut" in refused.output) == (1, True)
    assert cli(folder, "repair", "--accept-loss").exit_code == 0

    assert said(folder) == ["one"]
    assert len(read_snapshot(folder)["values"]["messages"]) == 2


def test_the_secrets_of_other_branches_and_of_stashes_are_no_orphans(repo, folder):
    say(folder, "one", private=["messages"])
    commit(repo)
    git(repo, "checkout", "-b", "other")
    say(folder, "two", private=["messages"])
    commit(repo)
    git(repo, "checkout", "main")
    say(folder, TOKEN, thread="stashed")
    git(repo, "stash", "-u")

    assert cli(folder, "repair").output == "Nothing to repair.\n"

    git(repo, "checkout", "other")
    git(repo, "stash", "pop")
    assert (said(folder), said(folder, "stashed")) == (["one", "two"], [TOKEN])


def test_a_secret_that_was_set_aside_comes_back_when_a_log_needs_it(folder):
    say(folder, "one")
    short = files_in(folder / "threads/t")
    say(folder, TOKEN)
    whole = files_in(folder / "threads/t")
    for files in (short, whole):
        for name, data in files.items():
            (folder / "threads/t" / name).write_bytes(data)
        assert "secrets/" in cli(folder, "repair").output
    assert said(folder) == ["one", TOKEN]


DAMAGE = {
    "status": lambda line: line.replace(b'"status":"', b'"status":"x'),
    "id": lambda line: line[:22] + b"z" + line[23:],
    "sum": lambda line: line[:-4] + b'zz"}',
    "cut": lambda line: line[:100],
    "junk": lambda line: b"junk",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("twin", [False, True])
def test_a_damaged_ledger_is_mended_from_its_other_copy(folder, damage, twin):
    pay(folder, 1, 2)
    change_line(ledger_path(folder, twin=twin), 2, DAMAGE[damage])

    assert cli(folder, "repair").exit_code == 0

    shutil.rmtree(folder / ".local")
    assert calls(folder) == [(1, "done"), (2, "done")]


def test_without_a_twin_a_lost_outcome_leaves_its_call_in_doubt_and_later_calls_stay(folder):
    pay(folder, 1, 2)
    shutil.rmtree(folder / ".local")
    change_line(ledger_path(folder), 2, DAMAGE["cut"])

    assert "is then in doubt" in cli(folder, "repair").output
    assert calls(folder) == [(1, "in_doubt"), (2, "done")]


def test_two_lines_joined_by_damage_are_both_kept(folder):
    pay(folder, 1, 2)
    shutil.rmtree(folder / ".local")
    ledger_path(folder).write_bytes(ledger_path(folder).read_bytes().replace(b"}\n{", b"}{"))
    assert cli(folder, "repair").exit_code == 0
    assert calls(folder) == [(1, "done"), (2, "done")]


def test_a_failed_call_whose_retry_was_lost_is_in_doubt_and_does_not_run_again(folder):
    paid = []
    with RepoSaver(folder) as saver:
        with pytest.raises(KeyError):
            paying_graph(saver, paid, fail=KeyError(), retry_on=KeyError).invoke({"amount": 1}, config())
        with pytest.raises(TimeoutError):
            paying_graph(saver, paid, fail=TimeoutError()).invoke(None, config())
    shutil.rmtree(folder / ".local")
    for number in (3, 4):
        change_line(ledger_path(folder), number, DAMAGE["cut"])

    assert cli(folder, "repair").exit_code == 0

    with RepoSaver(folder) as saver, pytest.raises(InDoubtError):
        paying_graph(saver, paid).invoke(None, config())
    assert paid == [1, 1]


def test_a_line_that_nothing_explains_is_not_dropped_unasked(folder):
    pay(folder, 1, 2)
    shutil.rmtree(folder / ".local")
    for number in (1, 2):
        change_line(ledger_path(folder), number, DAMAGE["junk"])
    before = ledger_path(folder).read_bytes()

    result = cli(folder, "repair")

    assert (result.exit_code, ledger_path(folder).read_bytes()) == (1, before)
    assert "a retry would repeat it" in result.output
    assert cli(folder, "repair", "--accept-loss").exit_code == 0
    assert calls(folder) == [(2, "done")]


def test_a_deleted_ledger_and_key_come_back_from_the_twin(folder):
    pay(folder, 1, key=lambda amount: amount)
    ledger_path(folder).unlink()
    shutil.rmtree(folder / "keys")

    assert cli(folder, "repair").exit_code == 0

    shutil.rmtree(folder / ".local")
    assert calls(folder, "t") == [(1, "done")]
    assert pay(folder, 1, thread="u", key=lambda amount: amount) == []


def test_damage_to_a_private_value_does_not_cost_the_tracked_log_unasked(folder):
    say(folder, "one", "two", private=["messages"])
    for path in (folder / ".local/threads/t/secrets").iterdir():
        path.write_bytes(path.read_bytes().replace(b'"human"', b'"humin"'))
    before = files_in(folder, local=False)

    result = cli(folder, "repair")

    assert (result.exit_code, "The line has private values" in result.output) == (1, True)
    assert files_in(folder, local=False) == before
