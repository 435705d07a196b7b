"""What looks after a store does the same for its sessions."""

import json
import shutil
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from repo_checkpointer import (
    ConflictError,
    CorruptionError,
    LeaseError,
    Ledger,
    MissingError,
    RepoSaver,
    UsageError,
    copy_store,
)
from repo_checkpointer.openai_agents import RepoSession
from tests.internals import open_storage
from tests.maintenance import support
from tests.maintenance.conftest import repo  # noqa: F401
from tests.maintenance.support import LARGE, TOKEN, commit, faults, findings, on_two_branches
from tests.openai_agents import desk
from tests.openai_agents.desk import ITEMS, JOURNAL, damage, items, said, say, waits
from tests.support import chat_graph, cli, git

ANN = "Ann Lee/1"
RICH = f"{LARGE} {TOKEN}"


def everything_in(location):
    with closing(open_storage(location)) as storage:
        return b"".join(name.encode() + (storage.read(name) or b"") for name, _ in storage.walk(""))


def lose(line):
    return []


def encrypting():
    return EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)


# verify, repair and move.


def test_sound_sessions_have_no_findings_and_move_whole(location, new_location):
    desk.refund(location, ANN, RICH)
    desk.ask_for_refund(location, "bob", RICH)
    assert findings(location) == []
    assert cli(location, "repair").output == "Nothing to repair.\n"
    target = new_location("sqlite")
    copy_store(location, target)
    assert items(target, ANN) == items(location, ANN) and findings(target) == []
    paid = []
    desk.decide(target, "bob", "approve")
    desk.run(target, "bob", None, "Done.", asks=True, paid=paid)
    assert paid == ["17"] and said(target, "bob") == [RICH]


@pytest.mark.parametrize("file", [ITEMS, JOURNAL])
def test_damage_is_reported_and_neither_moved_nor_mended_unasked(location, new_location, file):
    say(location, ANN, "one")
    damage(location, ANN, file, 2)
    [found] = faults(location)
    assert found.thread_id == ANN and f"{file}, line 2" in found.message
    with pytest.raises(CorruptionError):
        copy_store(location, new_location("files"))
    refused = cli(location, "repair", ANN)
    assert refused.exit_code == 1 and "With --accept-loss" in refused.output
    assert cli(location, "repair", ANN, "--accept-loss").exit_code == 0 and not faults(location)


def test_a_running_session_is_not_moved(file_saver, folder, new_location):
    say(folder, ANN, "one")
    with file_saver.lease(ANN), pytest.raises(LeaseError):
        copy_store(folder, new_location("files"))


def test_a_missing_artifact_is_a_fault(folder):
    say(folder, "ann", RICH)
    [artifact] = (folder / "threads/ann/session/artifacts").iterdir()
    artifact.rename(artifact.with_name("0" * 32 + ".txt"))
    assert [finding.kind for finding in faults(folder)] == ["artifact", "session"]


@pytest.mark.parametrize("file", [ITEMS, JOURNAL])
def test_a_damaged_line_comes_back_from_git(repo, folder, file):  # noqa: F811
    desk.ask_for_refund(folder, "ann")
    commit(repo)
    damage(folder, "ann", file, 2)
    assert cli(folder, "repair").exit_code == 0
    assert git(repo, "status", "--porcelain").stdout == ""


@pytest.mark.parametrize("how", [(), (lose,)], ids=["damaged", "lost"])
def test_a_conversation_is_cut_before_a_bad_batch_and_keeps_its_owners(location, how):
    say(location, "ann", "one", "two")
    say(location, "ann", "three", metadata={"user_id": "ann"})
    damage(location, "ann", ITEMS, 4, *how)
    assert cli(location, "repair", "--accept-loss").exit_code == 0
    say(location, "ann", "four")
    assert said(location, "ann") == ["one", "four"] and not faults(location)
    assert "ann" in cli(location, "sessions", "--where", "user_id=ann").stdout


@pytest.mark.parametrize(("number", "how"), [(1, ()), (1, (lose,)), (4, ())], ids=["name", "no name", "decision"])
def test_a_bad_line_that_held_no_items_costs_none(folder, number, how):
    desk.ask_for_refund(folder, "ann")
    desk.decide(folder, "ann", "approve")
    desk.run(folder, "ann", None, "Done.", asks=True)
    before = items(folder, "ann")
    damage(folder, "ann", ITEMS, number, *how)
    assert cli(folder, "repair").exit_code == 1
    assert cli(folder, "repair", "--accept-loss").exit_code == 0
    assert items(folder, "ann") == before and waits(folder, "ann") == []


@pytest.mark.parametrize(("number", "how"), [(1, ()), (2, ()), (3, ()), (2, (lose,)), (3, (lose,))])
def test_a_run_that_lost_a_line_is_given_up_and_all_are_told_of_its_effects(location, number, how):
    paid = []
    desk.stop_after_refund(location, "ann", paid=paid)
    damage(location, "ann", JOURNAL, number, *how)
    with pytest.raises(CorruptionError):
        desk.run(location, "ann", None, desk.REFUND, "Done.", paid=paid)
    repaired = cli(location, "repair", "--accept-loss")
    assert repaired.exit_code == 0 and "refund (done)" in repaired.output
    with pytest.raises(UsageError, match="no run to go on with"):
        desk.run(location, "ann", None, desk.REFUND, "Done.", paid=paid)
    model = desk.run(location, "ann", "Well?", "It is paid.")
    assert "refund (done)" in str(model.calls[0].input) and paid == ["17"]


def test_a_run_whose_conversation_was_cut_is_given_up_too(folder):
    say(folder, "ann", "one")
    desk.ask_for_refund(folder, "ann")
    damage(folder, "ann", ITEMS, 2)
    damage(folder, "ann", JOURNAL, 3)
    assert len(faults(folder)) == 2
    assert cli(folder, "repair", "--accept-loss").exit_code == 0
    assert waits(folder, "ann") == [] and "given up" in items(folder, "ann")[-1]["content"]


def test_a_journal_without_its_conversation_is_a_fault(folder):
    desk.ask_for_refund(folder, "ann")
    (folder / "threads/ann" / ITEMS).unlink()
    assert "lacks what the run" in faults(folder)[0].message


def test_a_conversation_that_has_lost_its_name_is_mended_only_by_that_name(folder):
    say(folder, ANN, "one", "two")
    damage(folder, ANN, ITEMS, 1, lose)
    refused = cli(folder, "repair", "--accept-loss")
    assert refused.exit_code == 1 and "repair ID --accept-loss" in refused.output
    assert cli(folder, "repair", ANN, "--accept-loss").exit_code == 0
    assert said(folder, ANN) == ["one", "two"]


def test_the_model_is_told_of_the_effects_that_a_cut_takes_out_of_the_conversation(location):
    desk.refund(location, "ann")
    desk.run(location, "ann", "Again.", [desk.function_call("refund", {"order": "18"}, call_id="c2")], "Done.")
    damage(location, "ann", ITEMS, 6)
    assert "refund (done)." in cli(location, "repair", "--accept-loss").output
    model = desk.run(location, "ann", "Well?", "It is paid.")
    assert "refunded 18" not in str(model.calls[0].input) and "refund (done)." in str(model.calls[0].input)


@pytest.mark.parametrize("lost_in", [["session"], ["run"], ["session", "run"]], ids=" and ".join)
def test_a_session_can_go_on_once_the_loss_of_an_artifact_is_accepted(folder, lost_in):
    say(folder, "ann", "one")
    desk.ask_for_refund(folder, "ann", LARGE)
    for subfolder in lost_in:
        shutil.rmtree(folder / "threads/ann" / subfolder / "artifacts")
    assert cli(folder, "repair").exit_code == 1
    assert cli(folder, "repair", "--accept-loss").exit_code == 0
    if lost_in == ["session"]:  # The journal has the input, so the run can go on.
        desk.decide(folder, "ann", "approve")
        desk.run(folder, "ann", None, "Done.", asks=True)
    say(folder, "ann", "two")
    assert said(folder, "ann") == ["one", *[LARGE] * (len(lost_in) == 1), "two"] and not faults(folder)


def test_the_lost_artifact_of_a_popped_item_costs_no_item(folder):
    desk.use(folder, "ann", lambda session: session.add_items(desk.user(LARGE)))
    desk.use(folder, "ann", lambda session: session.pop_item())
    say(folder, "ann", "one")
    shutil.rmtree(folder / "threads/ann/session/artifacts")
    cli(folder, "repair", "--accept-loss")
    assert said(folder, "ann") == ["one"]


def test_a_move_catches_up_with_a_session_that_has_run_again(location, new_location):
    target = new_location("files")
    say(location, "ann", RICH)
    for go_on in (lambda: say(location, "ann", "two"), lambda: desk.use(location, "ann", RepoSession.pop_item)):
        copy_store(location, target)
        go_on()
        copy_store(location, target)
        assert items(target, "ann") == items(location, "ann") and findings(target) == []
    assert not list(Path(target).glob("**/run/**/*.*"))
    say(target, "ann", "only there")
    with pytest.raises(ConflictError, match="which is not from"):
        copy_store(location, target)


# merge.


def merged(repo, folder, ours, theirs, keep, name="ann"):  # noqa: F811
    on_two_branches(repo, ours, theirs)
    assert git(repo, "merge", "other", check=False).returncode
    result = cli(folder, "merge", name, "--keep", keep)
    assert result.exit_code == 0, result.output
    assert not faults(folder)
    return result.output


@pytest.mark.parametrize("keep", ["ours", "theirs"])
@pytest.mark.parametrize("shared", [["base"], []], ids=["went on", "made twice"])
def test_the_kept_side_is_the_conversation_and_the_other_stays_in_the_log(repo, folder, keep, shared):  # noqa: F811
    say(folder, ANN if shared else "other", "base")
    on_two_branches(repo, lambda: say(folder, ANN, "ours", RICH), lambda: say(folder, ANN, "theirs", RICH + "!"))
    git(repo, "merge", "other", check=False)
    with pytest.raises(ConflictError) as conflict:
        items(folder, ANN)
    name = conflict.value.fix.split(" merge ")[1].split()[0].strip("'\"")
    cli(folder, "merge", "--logs")
    assert "conflict" in {finding.kind for finding in faults(folder)}
    assert "will not see" in cli(folder, "merge", name, "--keep", keep).output
    assert said(folder, ANN) == [*shared, keep, RICH + "!" * (keep == "theirs")] and not faults(folder)
    log = cli(folder, "log", ANN).stdout
    assert "Re: ours" in log and "Re: theirs" in log
    # Before git is told, the session goes on. That is not undone.
    say(folder, ANN, "later")
    assert "nothing was changed" in cli(folder, "merge", ANN, "--keep", "ours").output
    assert said(folder, ANN)[-1] == "later"


@pytest.mark.parametrize("keep", ["ours", "theirs"])
def test_the_run_is_the_kept_sides_where_the_other_deleted_the_journal(repo, folder, keep):  # noqa: F811
    desk.ask_for_refund(folder, "ann", RICH)

    def give_up():
        desk.use(folder, "ann", lambda session: session.abandon())

    # Our journal is as it was, so git deletes it without a conflict.
    merged(repo, folder, lambda: desk.decide(folder, "ann", "approve"), give_up, keep)
    assert (folder / "threads/ann" / JOURNAL).exists() == (keep == "ours")
    paid = []
    desk.run(folder, "ann", None if keep == "ours" else "Hello.", "Done.", asks=True, paid=paid)
    assert paid == ["17"] * (keep == "ours") and said(folder, "ann")[0] == RICH


@pytest.mark.parametrize("keep", ["ours", "theirs"])
def test_a_journal_that_one_side_replaced_and_one_deleted(repo, folder, keep):  # noqa: F811
    say(folder, "ann", "base")

    def add():
        desk.use(folder, "ann", lambda session: session.add_items(desk.user("added")))

    output = merged(repo, folder, add, lambda: desk.ask_for_refund(folder, "ann"), keep)
    assert waits(folder, "ann") == ["refund"] * (keep == "theirs")
    assert ("is not kept" in output) == (keep == "ours")


@pytest.mark.parametrize("keep", ["ours", "theirs"])
def test_the_kept_sides_decision_counts(repo, folder, keep):  # noqa: F811
    desk.ask_for_refund(folder, "ann")
    sides = (lambda: desk.decide(folder, "ann", "approve"), lambda: desk.decide(folder, "ann", "reject"))
    assert "The kept decision counts" in merged(repo, folder, *sides, keep)
    paid = []
    desk.run(folder, "ann", None, "Done.", asks=True, paid=paid)
    assert paid == ["17"] * (keep == "ours")
    assert all(word in cli(folder, "log", "ann").stdout for word in ("approved", "rejected"))


@pytest.mark.parametrize("hit", [b'"by":', b'"id":"'])
def test_an_overruled_approval_does_not_count_once_the_rejection_is_lost(repo, folder, hit):  # noqa: F811
    desk.ask_for_refund(folder, "ann")
    sides = (lambda: desk.decide(folder, "ann", "reject"), lambda: desk.decide(folder, "ann", "approve"))
    merged(repo, folder, *sides, "ours")
    damage(folder, "ann", ITEMS, 5, lambda line: [line.replace(hit, hit + b"x").replace(b'"sum":"', b'"sum":"x')])
    assert "asked for again" in cli(folder, "repair", "--accept-loss").output
    paid = []
    desk.run(folder, "ann", None, "Done.", asks=True, paid=paid)
    assert paid == [] and waits(folder, "ann") == ["refund"]


def test_a_refund_that_the_other_side_paid_is_not_paid_again(repo, folder):  # noqa: F811
    desk.ask_for_refund(folder, "ann")
    paid = []

    def pay():
        desk.decide(folder, "ann", "approve")
        desk.run(folder, "ann", None, "Done.", asks=True, paid=paid)

    merged(repo, folder, lambda: desk.decide(folder, "ann", "approve"), pay, "ours")
    commit(repo)
    clone = repo / "clone"
    git(repo, "clone", ".", clone)
    desk.run(clone / ".checkpoints", "ann", None, "Done here.", asks=True, paid=paid)
    assert paid == ["17"]


@pytest.mark.parametrize("how", ["rebase", "committed markers"])
def test_a_conflict_is_resolved_outside_a_merge_too(repo, folder, how):  # noqa: F811
    say(folder, "ann", "base")
    on_two_branches(repo, lambda: desk.ask_for_refund(folder, "ann"), lambda: say(folder, "ann", "other"))
    git(repo, "rebase" if how == "rebase" else "merge", "other", check=False)
    if how != "rebase":
        commit(repo)
    cli(folder, "merge", "ann", "--keep", "theirs" if how == "rebase" else "ours")
    assert said(folder, "ann") == ["base", "Refund order 17."] and waits(folder, "ann") == ["refund"]


def test_both_ledgers_are_joined_with_a_warning(repo, folder):  # noqa: F811
    say(folder, "ann", "base")
    output = merged(repo, folder, lambda: desk.refund(folder, "ann"), lambda: desk.refund(folder, "ann"), "ours")
    assert "happened twice" in output and len(Ledger(folder).calls("ann")) == 2


def test_a_side_that_popped_or_deleted_loses_nothing(repo, folder):  # noqa: F811
    say(folder, "ann", "base")
    say(folder, "bob", LARGE)
    before = items(folder, "ann")

    def ours():
        say(folder, "ann", "ours")
        cli(folder, "delete", "bob")

    def theirs():
        for _ in before:
            desk.use(folder, "ann", lambda session: session.pop_item())
        say(folder, "bob", "theirs")

    on_two_branches(repo, ours, theirs)
    git(repo, "merge", "other", check=False)
    cli(folder, "merge", "ann", "--keep", "ours")
    assert "deleted the session" in cli(folder, "merge", "bob", "--keep", "ours").output
    assert items(folder, "ann")[:2] == before and said(folder, "ann") == ["base", "ours"]
    assert said(folder, "bob") == [LARGE, "theirs"] and not faults(folder)


def test_merging_a_branch_again_and_again_repeats_no_batch_of_the_other_side(repo, folder):  # noqa: F811
    say(folder, "ann", "base")
    merged(repo, folder, lambda: say(folder, "ann", "ours 1"), lambda: say(folder, "ann", "theirs 1"), "ours")
    commit(repo)
    git(repo, "checkout", "other")
    say(folder, "ann", "theirs 2")
    commit(repo)
    git(repo, "checkout", "main")
    git(repo, "merge", "other", check=False)
    cli(folder, "merge", "ann", "--keep", "ours")
    assert said(folder, "ann") == ["base", "ours 1"]
    assert cli(folder, "log", "ann").stdout.count("Re: theirs 1") == 1


# delete, archive and prune.


def test_delete_goes_by_age_and_status_and_spares_what_may_go_on(saver, location):
    for name in (ANN, "leased"):
        say(location, name, "one")
    desk.ask_for_refund(location, "waiting")
    desk.ask_for_refund(location, "approved")
    desk.decide(location, "approved", "approve")
    desk.stop_after_refund(location, "failed")
    desk.refund_in_doubt(location, "doubted")
    assert not saver.retention.delete(older_than=timedelta(hours=1), force=True).checkpoints
    with saver.lease("leased"):
        result = saver.retention.delete(older_than=timedelta(0))
    assert result.sessions == {ANN: 2} and items(location, ANN) == []
    reasons = {"leased": "leased", "waiting": "approval", "approved": "not ended", "failed": "failed"}
    assert all(word in result.spared[name] for name, word in (reasons | {"doubted": "in doubt"}).items())
    assert list(saver.retention.delete(status="failed").sessions) == ["failed"]
    assert list(saver.retention.delete(status="interrupted", force=True).sessions) == ["waiting"]
    assert "deleted leased: a session of 2 items" in cli(location, "delete", "leased").output


def test_a_damaged_session_goes_only_by_name_and_force(file_saver, folder):
    say(folder, "ann", "one")
    damage(folder, "ann", ITEMS, 2)
    assert list(file_saver.retention.delete(status="done").failed) == ["ann"]
    assert list(file_saver.retention.delete(threads=["ann"], force=True).checkpoints) == ["ann"]


def test_a_finished_thread_does_not_take_a_waiting_session_of_its_id_along(file_saver, folder):
    support.say(folder, "hello", thread="ann")
    desk.ask_for_refund(folder, "ann")
    assert "approval" in file_saver.retention.delete(threads=["ann"]).spared["ann"]


def test_an_archive_brings_a_session_back_with_its_run(saver, location, tmp_path):
    desk.ask_for_refund(location, ANN, RICH)
    before, archive = items(location, ANN), tmp_path / "old.zip"
    assert saver.retention.delete(threads=[ANN], force=True, archive=archive).archive_has_secrets
    assert items(location, ANN) == []
    for _ in range(2):
        assert saver.retention.restore(archive).sessions == {ANN: 2}
        assert items(location, ANN) == before and findings(location) == []
    paid = []
    desk.decide(location, ANN, "approve")
    desk.run(location, ANN, None, "Done.", asks=True, paid=paid)
    after = items(location, ANN)
    saver.retention.restore(archive)
    assert items(location, ANN) == after and waits(location, ANN) == [] and paid == ["17"]


def test_an_archive_does_not_replace_a_newer_session_of_that_id(file_saver, folder, tmp_path):
    say(folder, "ann", "old")
    file_saver.retention.delete(threads=["ann"], archive=tmp_path / "old.zip")
    say(folder, "ann", "new")
    file_saver.retention.restore(tmp_path / "old.zip")
    assert said(folder, "ann") == ["new"] and "Re: old" in cli(folder, "log", "ann").stdout


@pytest.mark.parametrize("order", ["123", "213", "321"])
def test_the_newest_of_several_archives_is_the_conversation(file_saver, folder, tmp_path, order):
    for year in "123":
        say(folder, "ann", year)
        file_saver.retention.delete(threads=["ann"], archive=tmp_path / year)
    for year in order:
        file_saver.retention.restore(tmp_path / year)
    assert said(folder, "ann") == ["3"]


def test_a_killed_run_counts_as_dead_and_one_that_nobody_resumes_as_hanging(saver, location):
    for name in ("killed", "running"):
        desk.stop_after_refund(location, name)
        damage(location, name, JOURNAL, 4, lose)  # A kill leaves no line that says why the run stopped.
    desk.ask_for_refund(location, "approved")
    desk.decide(location, "approved", "approve")
    with saver.lease("running"):
        stats = saver.threads.stats(hangs_after=timedelta(0))
    assert stats.died == ["killed"] and sorted(stats.hanging) == ["approved", "running"]
    assert {recovery.outcome for recovery in saver.threads.recover(chat_graph(saver))} == {"skipped"}


def test_what_is_for_graphs_leaves_a_session_as_it_is(saver, location, tmp_path):
    desk.ask_for_refund(location, "ann", RICH)
    support.say(location, "hello")
    before = items(location, "ann")
    assert list(saver.retention.prune(keep=1, force=True).checkpoints) == ["t"]
    saver.prune(["ann"])
    for pair in (("ann", "copy"), ("t", "ann")):
        with pytest.raises(UsageError, match="is a session"):
            saver.copy_thread(*pair)
    with pytest.raises(UsageError, match="abandon"):
        saver.threads.cancel("ann")
    [recovery] = saver.threads.recover(chat_graph(saver), threads=["ann"])
    assert recovery.outcome == "skipped" and "session.run" in recovery.reason
    exported = cli(location, "export", tmp_path / "out.db")
    assert exported.stdout.startswith("Exported 1 thread (") and "1 session" in exported.stderr
    assert cli(location, "export", tmp_path / "out.db", "--thread", "ann").exit_code == 1
    assert items(location, "ann") == before and waits(location, "ann") == ["refund"] and not faults(location)


# erase.


def test_erase_finds_a_session_by_its_metadata_and_leaves_only_the_bare_key(saver, location):
    paid, by_order = [], lambda order: f"order-{order}"
    desk.refund(location, "of-annika", f"annika {RICH}", metadata={"source": "annika"}, paid=paid, key=by_order)
    say(location, "bob", "hello", metadata={"source": "bob"})
    result = saver.retention.erase(where={"source": "annika"})
    assert result.complete and result.sessions == {"of-annika": 4} and result.business_keys == 1
    left = everything_in(location)
    assert b"annika" not in left and TOKEN.encode() not in left and said(location, "bob") == ["hello"]
    with pytest.raises(MissingError, match="erased"):
        desk.refund(location, "other", paid=paid, key=by_order)
    assert paid == ["17"]


def test_erase_knows_each_value_that_the_metadata_has_had(saver, location):
    say(location, "relabelled", "one", metadata={"user_id": "ann"})
    say(location, "relabelled", "two", metadata={"topic": "tea"})
    for user in ("ann", "bob"):
        say(location, "shared", "one", metadata={"user_id": user})
    say(location, "unlabelled", "one")
    result = saver.retention.erase(where={"user_id": "ann"})
    assert list(result.sessions) == ["relabelled"] and list(result.spared) == ["shared"] and not result.failed
    assert "1 thread has no user_id" in result.notes[0]
    assert "erased session shared: 4 items" in cli(location, "erase", "shared").output


@pytest.mark.parametrize("how", ["delete", "delete_thread"])
def test_erase_finds_the_business_keys_of_a_deleted_session(file_saver, folder, how):
    desk.refund(folder, "of-annika", metadata={"user_id": "annika"}, key=lambda order: order)
    file_saver.delete_thread("of-annika") if how == "delete_thread" else cli(folder, "delete", "of-annika")
    assert file_saver.retention.erase(where={"user_id": "annika"}).business_keys == 1
    assert b"annika" not in everything_in(folder)


def test_encrypted_metadata_needs_the_serializer_which_may_be_assigned_later(saver, location):
    say(location, "ann", "one", metadata={"user_id": "ann"}, serde=encrypting())
    result = saver.retention.erase(where={"user_id": "ann"})
    assert not result.complete and "serializer" in result.failed["ann"]
    saver.serde = encrypting()
    assert [info.thread_id for info in saver.threads.list(where={"user_id": "ann"})] == ["ann"]
    assert saver.retention.erase(where={"user_id": "ann"}).sessions == {"ann": 2}


def test_a_session_whose_metadata_is_a_secret_is_found_by_it(file_saver, folder):
    say(folder, "ann", "one", metadata={"key": TOKEN})
    assert json.loads(cli(folder, "sessions", "--json").stdout)[0]["metadata"] == {"key": "[secret]"}
    assert file_saver.retention.erase(where={"key": TOKEN}).sessions == {"ann": 2}


def test_a_listing_from_the_index_still_knows_its_sessions(folder):
    for number in range(70):
        name = f"s{number}" if number else ""
        desk.use(folder, name, lambda session: session.add_items(desk.user("Hello.")), metadata={"n": number})
    with RepoSaver(folder) as saver:
        assert saver.threads.list() == saver.threads.list() and list((folder / ".local/index").iterdir())
        desk.ask_for_refund(folder, "s7")
        [info] = saver.threads.list(where={"n": 7})
    assert info.is_session and info.status == "interrupted"
    assert json.loads(cli(folder, "sessions", "--where", "n=0", "--json").stdout)[0]["session_id"] == ""
