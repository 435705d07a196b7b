"""What migrating a thread must keep, and what it must refuse."""

import json
from contextlib import ExitStack
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command

from repo_checkpointer import LeaseError, Migrations, MissingError, RepoSaver, SchemaError, UsageError, VersionError
from tests.internals import Thread
from tests.support import (
    config,
    edit_snapshot,
    files_in,
    latest_values,
    line_graph,
    log_path,
    put,
    read_snapshot,
    records,
    snapshot_path,
)

from .support import migrate, rename, rename_with_default, steps
from .test_graphs import line, sends, siblings

TOKEN = "ghp_" + "a1" * 18
RESUME = Command(resume="yes")


@pytest.fixture
def waiting(folder):
    with RepoSaver(folder) as old:
        line("blockers", "plain", old, []).invoke({}, config())
    return folder


def tracked(folder):
    return b"".join(files_in(folder, local=False).values())


def test_a_newer_thread_is_refused_before_any_node_runs(waiting):
    migrate(waiting, steps(rename()))
    before, ran = files_in(waiting), []
    graph = line("blockers", "plain", RepoSaver(waiting), ran)
    for given in (RESUME, None, {"blockers": []}):
        with pytest.raises(VersionError, match="version 2 of the state is newer than this program's, 1"):
            graph.invoke(given, config())
    assert (ran, files_in(waiting)) == ([], before)


def test_a_newer_pending_write_on_an_old_checkpoint_is_refused(waiting):
    new = RepoSaver(waiting, migrations=steps(rename()))
    new.put_writes(new.get_tuple(config()).config, [("risks", ["new"])], "task")
    with pytest.raises(VersionError, match="newer"):
        RepoSaver(waiting).get_tuple(config())


def test_a_gap_in_the_steps_is_refused_before_any_step_or_node_runs(waiting):
    before, ran, migrations = files_in(waiting), [], Migrations()
    migrations.up(2)(lambda state: ran.append("step") or state)
    migrations.up(4)(lambda state: state)
    with pytest.raises(VersionError, match=r"Add @migrations.up\(3\)"):
        line("risks", "plain", RepoSaver(waiting, migrations=migrations), ran).invoke(RESUME, config())
    with pytest.raises(VersionError, match=r"Add @migrations.up\(3\)"):
        migrate(waiting, migrations)
    assert (ran, files_in(waiting)) == ([], before)


def test_going_down_needs_a_down_step(waiting):
    migrate(waiting, steps(rename()))
    with pytest.raises(VersionError, match=r"Add @migrations.down\(2\)"):
        migrate(waiting, steps(rename()), 1)


def test_a_thread_of_a_newer_program_is_not_migrated_by_an_older_file(waiting):
    migrate(waiting, steps(rename(), rename("risks", "issues")))
    with pytest.raises(VersionError, match="version 3 of the state is newer"):
        migrate(waiting, steps(rename()))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda state: state["absent"], "KeyError"),
        (lambda state: None, "returned nothing"),
        (lambda state: [state], "must return a dict"),
        (lambda state: state | {"x": (1, 2)}, "not JSON"),
        (lambda state: state | {"x": float("nan")}, "not JSON"),
        (lambda state: state | {"x": object()}, "object"),
    ],
)
def test_a_bad_step_changes_nothing(waiting, step, cause):
    before = files_in(waiting)
    with pytest.raises(VersionError, match=cause):
        RepoSaver(waiting, migrations=steps(step)).get_tuple(config())
    with pytest.raises(VersionError, match=cause):
        migrate(waiting, steps(step))
    assert files_in(waiting) == before


def test_a_value_that_could_not_be_read_back_is_not_written(waiting):
    before = files_in(waiting)
    with pytest.raises(SchemaError, match=r"after the migration steps: values\.x"):
        migrate(waiting, steps(lambda state: state | {"x": {"$type": "datetime", "value": "soon"}}))
    assert files_in(waiting) == before


def test_migrating_twice_and_a_dry_run_change_nothing(waiting):
    before, migrations = files_in(waiting), steps(rename())
    lines = migrate(waiting, migrations, dry_run=True)
    assert files_in(waiting) == before
    assert migrate(waiting, migrations) == lines == len(records(log_path(waiting))) - 1
    after = files_in(waiting)
    assert migrate(waiting, migrations) == 0
    assert files_in(waiting) == after != before


def test_up_and_then_down_gives_the_same_checkpoints(waiting):
    before, migrations = list(RepoSaver(waiting).list(config())), steps(rename(), down=[rename("risks", "blockers")])
    migrate(waiting, migrations)
    migrate(waiting, migrations, 1)
    after = list(RepoSaver(waiting).list(config()))
    for found in before + after:
        found.checkpoint["updated_channels"] = sorted(found.checkpoint["updated_channels"] or ())
    assert after == before


def test_a_second_run_mends_a_snapshot_that_a_kill_left_behind(waiting):
    old = snapshot_path(waiting).read_bytes()
    migrate(waiting, steps(rename()))
    snapshot_path(waiting).write_bytes(old)
    migrate(waiting, steps(rename()))
    assert read_snapshot(waiting)["values"]["risks"] == ["d"]


@pytest.mark.parametrize("for_good", [False, True])
def test_a_hand_edit_of_the_old_version_is_kept(waiting, for_good):
    edit_snapshot(waiting, blockers=["edited"])
    if for_good:
        migrate(waiting, steps(rename()))
        assert read_snapshot(waiting)["values"]["risks"] == ["edited"]
    schema = {"properties": {"risks": {"type": "array"}, "blockers": False}}
    with RepoSaver(waiting, migrations=steps(rename()), state_schema=schema) as new:
        assert line("risks", "plain", new, []).invoke(RESUME, config())["seen"] == ["yes", ["edited"]]
    assert [record["kind"] for record in records(log_path(waiting))].count("edit") == 1


def test_a_dry_run_reports_an_edit_that_would_stop_the_migration(waiting):
    snapshot_path(waiting).write_text("{")
    with pytest.raises(SchemaError, match="discard-edit"):
        migrate(waiting, steps(rename()), dry_run=True)


def test_a_leased_thread_is_not_rewritten(waiting):
    before = log_path(waiting).read_bytes()
    with RepoSaver(waiting).lease("t"), pytest.raises(LeaseError, match="is leased by process"):
        migrate(waiting, steps(rename()))
    assert log_path(waiting).read_bytes() == before


def summarise(state):
    return rename()(state) | ({"summary": " ".join(state["blockers"])} if "blockers" in state else {})


@pytest.mark.parametrize("step", [rename(), rename_with_default, summarise], ids=["guarded", "default", "derived"])
@pytest.mark.parametrize(("make", "channel"), [(siblings, "plain"), (siblings, "snapshots"), (sends, "reducer")])
def test_what_comes_from_a_private_channel_stays_out_of_git(folder, make, channel, step):
    with RepoSaver(folder, private=["blockers"]) as old:
        make("blockers", channel, old, []).invoke({"blockers": ["classified"]}, config())
    assert b"classified" not in tracked(folder)
    migrate(folder, steps(step))
    assert b"classified" not in tracked(folder)
    with RepoSaver(folder, migrations=steps(step)) as new:
        assert "classified" in str(list(make("risks", channel, new, []).get_state_history(config())))


def test_a_private_channel_that_is_elsewhere_stops_the_migration(folder):
    with RepoSaver(folder, private=["blockers"]) as old:
        line("blockers", "plain", old, []).invoke({}, config())
    (folder / ".local").rename(folder.parent / "elsewhere")
    before = files_in(folder, local=False)
    with pytest.raises(MissingError, match="private"):
        migrate(folder, steps(rename()))
    assert files_in(folder, local=False) == before


def test_secrets_and_artifacts_survive_and_a_secret_that_a_step_adds_is_moved(folder):
    given, added = [f"use {TOKEN}", "x" * 100_000], TOKEN.replace("a1", "b2")
    with RepoSaver(folder) as old:
        siblings("blockers", "reducer", old, []).invoke({"blockers": given}, config())
    migrations = steps(lambda state: rename()(state) | {"key": added})
    migrate(folder, migrations)
    assert b"ghp_" not in tracked(folder)
    values = RepoSaver(folder, migrations=migrations).get_tuple(config()).checkpoint["channel_values"]
    assert (values["risks"], values["key"]) == (given, added)


@pytest.mark.parametrize("for_good", [False, True])
@pytest.mark.parametrize(("make", "channel"), [(siblings, "reducer"), (line, "snapshots"), (sends, "delta")])
def test_an_encrypted_thread_is_upgraded_and_stays_encrypted(folder, make, channel, for_good):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with RepoSaver(folder, serde=serde) as old:
        make("blockers", channel, old, []).invoke({"blockers": ["classified"]}, config())
    if for_good:
        with pytest.raises(MissingError, match="variable named serde"):
            migrate(folder, steps(rename()))
        migrate(folder, steps(rename()), serde=serde)
    with RepoSaver(folder, serde=serde, migrations=steps(rename())) as new:
        assert make("risks", channel, new, []).invoke(RESUME, config())["risks"][0] == "classified"
    assert not [name for name, data in files_in(folder).items() if b"classified" in data]


def test_a_default_for_an_encrypted_thread_is_encrypted_on_every_line(folder):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with RepoSaver(folder, serde=serde) as old:
        line("blockers", "delta", old, []).invoke({}, config())
    migrate(folder, steps(lambda state: {"note": "classified"} | state), serde=serde)
    assert b"classified" not in tracked(folder)


def test_a_transcript_is_kept_and_cannot_be_renamed(folder):
    transcript = pytest.importorskip("langgraph.channels.transcript")
    state = TypedDict("State", {"messages": Annotated[list, transcript.TranscriptChannel(list)], "blockers": list})  # noqa: UP013

    def graph(saver):
        return line_graph(state, saver, ("model", lambda state: {"messages": [AIMessage("hello")]}))

    with RepoSaver(folder) as old:
        graph(old).invoke({"messages": ["hi"], "blockers": []}, config())
    with pytest.raises(VersionError, match="transcript channel"):
        migrate(folder, steps(rename("messages", "chat")))
    migrate(folder, steps(rename()))
    with RepoSaver(folder, migrations=steps(rename())) as new:
        messages = graph(new).invoke({"messages": ["again"]}, config())["messages"]
    assert [message.text for message in messages] == ["hi", "hello", "again", "hello"]


def test_a_long_thread_is_upgraded_from_its_cache(folder):
    with RepoSaver(folder) as old:
        graph = line_graph(
            TypedDict("S", {"blockers": list}), old, ("add", lambda s: {"blockers": [*s["blockers"], 1]})
        )
        for _ in range(30):
            graph.invoke({"blockers": [0]}, config())
    assert list(folder.glob(".local/threads/t/*.cache"))
    for _ in range(2):
        found = RepoSaver(folder, migrations=steps(rename())).get_tuple(config())
        assert json.dumps(found.checkpoint["channel_values"]) == '{"risks": [0, 1]}'
        migrate(folder, steps(rename()))


@pytest.mark.parametrize("version", [1, 0, "2", 2.0, rename()])
def test_a_step_needs_a_number_from_two(version):
    with pytest.raises(UsageError, match="2 or more"):
        Migrations().up(version)


def test_two_steps_for_one_version_are_refused():
    with pytest.raises(UsageError, match="two steps"):
        steps(rename()).up(2)(rename())


def test_a_secret_that_only_the_program_can_recognise_stays_out_of_git(folder):
    with RepoSaver(folder, secret_patterns=[r"acme_\d+"]) as old:
        put(old, {"account": {"key": "acme_12345"}})
    migrations = steps(lambda state: {name: value | {"active": True} for name, value in state.items()})

    migrate(folder, migrations)

    assert b"acme_" not in tracked(folder)
    assert latest_values(RepoSaver(folder, migrations=migrations)) == {"account": {"key": "acme_12345", "active": True}}


def test_a_lease_that_is_taken_after_the_first_look_stops_the_migration(waiting, monkeypatch):
    before, locked = log_path(waiting).read_bytes(), Thread.locked
    with ExitStack() as stack:

        def lease_first(thread, **options):
            stack.enter_context(RepoSaver(waiting).lease("t"))
            return locked(thread, **options)

        monkeypatch.setattr(Thread, "locked", lease_first)
        with pytest.raises(LeaseError, match="is leased by"):
            migrate(waiting, steps(rename()))
    assert log_path(waiting).read_bytes() == before
