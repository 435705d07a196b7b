import json
import os
import shutil

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from pydantic import BaseModel, SecretStr

from repo_checkpointer import RepoSaver
from tests.internals import Decoder
from tests.support import approval_graph, cli, config, edit_snapshot, files_in, log_path, put, records, snapshot_path

from .support import LARGE, TOKEN, append_record, change_line, faults, findings, kinds, ledger_path, pay, say


class Customer(BaseModel):
    name: str


def test_a_used_store_has_no_findings(location, saver):
    say(location, "one", LARGE, f"use {TOKEN}", thread="Chat / 1")
    say(location, "hidden", "words", thread="private", private=["messages"])
    say(location, "sealed", thread="opaque", serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
    pay(location, 1, 2, key=lambda amount: amount)
    approval_graph(saver).invoke({"amount": [Customer(name="A"), SecretStr("s"), b"\0", {1: 2}]}, config("asks"))
    saver.close()

    assert findings(location) == []
    assert cli(location, "verify").output == "No faults.\n"


def test_verify_writes_nothing(folder):
    say(folder, "one", LARGE)
    shutil.rmtree(folder / ".local")
    snapshot_path(folder).unlink()
    before = files_in(folder)

    assert cli(folder, "verify").exit_code == 0
    assert files_in(folder) == before
    assert not (folder / ".local").exists()


def test_a_changed_byte_is_a_fault_with_its_line_even_behind_a_cache(folder):
    say(folder, *map(str, range(15)))
    assert (folder / ".local/threads/t/history.cache").exists()
    change_line(log_path(folder), 4, lambda line: line.replace(b'"at":"2', b'"at":"3'))

    result = cli(folder, "verify", "--json")

    assert result.exit_code == 1
    [finding] = json.loads(result.stdout)["findings"]
    assert (finding["kind"], finding["thread_id"], finding["is_fault"]) == ("log", "t", True)
    assert "state.events.jsonl, line 4: its checksum" in finding["message"]


def test_a_removed_line_is_a_fault(folder):
    say(folder, "one", "two")
    change_line(log_path(folder), 2, lambda line: b"")
    assert "which is not before it" in faults(folder)[0].message


def test_a_log_that_lost_its_end_does_not_fit_its_snapshot(folder):
    say(folder, "one")
    short = log_path(folder).read_bytes()
    say(folder, "two")
    log_path(folder).write_bytes(short)
    assert kinds(folder) == [("mismatch", "fault")]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"set": {"x": {"$type": "datetime", "value": "soon"}}}, 'values.x is not a valid "datetime"'),
        ({"change": {"items": {"keep": 2, "add": [{"$type": "nope"}]}}}, "values.items[2] has the unknown"),
        ({"change": {"items": {"items": [{"copy": [0, 1]}, {"add": [{"$type": "ai"}]}]}}}, "values.items[1] is a mes"),
        ({"change": {"items": {"keep": 9}}}, "does not fit its base"),
    ],
)
def test_a_value_that_cannot_be_worked_out_is_a_fault_though_later_ones_hide_it(folder, file_saver, values, cause):
    put(file_saver, {"items": [1, 2]})
    first = records(log_path(folder))[-1]
    head = {"kind": "checkpoint", "at": first["at"], "metadata": {}, "base": first["sum"]}
    append_record(log_path(folder), head | {"id": "bad", "values": values})
    append_record(log_path(folder), head | {"id": "good"})

    [fault] = faults(folder)

    assert "line 3" in fault.message
    assert cause in fault.message


def test_each_message_of_a_chat_is_decoded_a_bounded_number_of_times(folder, monkeypatch):
    say(folder, *map(str, range(40)))
    decoded, decode = [], Decoder._message
    monkeypatch.setattr(Decoder, "_message", lambda *args: decoded.append(1) or decode(*args))

    assert findings(folder) == []
    assert 80 <= len(decoded) <= 80 * 5


def test_artifacts_are_checked_both_ways(folder):
    say(folder, LARGE)
    [artifact] = (folder / "threads/t/artifacts").iterdir()
    artifact.with_name("0" * 32 + ".txt").write_text("stray")
    assert kinds(folder) == [("orphan", "note")]
    artifact.write_text("other text")
    assert "no longer has this hash" in faults(folder)[0].message
    artifact.unlink()
    assert f"{artifact.name} is missing" in faults(folder)[0].message


def test_the_spare_copy_of_an_artifact_does_not_count(folder):
    with RepoSaver(folder) as saver:
        saver.ledger.once(lambda order: LARGE, key=lambda order: order, name="fetch")("a")
    shutil.rmtree(folder / "keys/artifacts")
    assert kinds(folder) == [("artifact", "fault")]


def test_a_business_key_that_was_not_committed_is_a_fault(folder):
    pay(folder, 5, key=lambda amount: amount)
    shutil.rmtree(folder / "keys")
    assert "another thread could repeat send" in faults(folder)[0].message


@pytest.mark.parametrize("twin", [False, True])
def test_a_damaged_ledger_is_a_fault(folder, twin):
    pay(folder, 5)
    change_line(ledger_path(folder, twin=twin), 1, lambda line: line.replace(b"send", b"lend"))
    assert kinds(folder) == [("ledger", "fault")]


def test_what_is_missing_in_a_clone_is_no_fault(folder):
    say(folder, "one", "two", private=["messages"])
    say(folder, TOKEN, thread="secret")
    shutil.rmtree(folder / ".local")
    assert kinds(folder) == [("secret", "note")]


@pytest.mark.parametrize("name", ["threads/t/state.json", "threads/t/artifacts", "threads/t", "schemas", "keys"])
def test_a_link_is_a_fault_and_other_threads_are_still_checked(folder, tmp_path, name):
    say(folder, LARGE)
    pay(folder, 1, thread="u", key=lambda amount: amount)
    (folder / name).rename(tmp_path / "outside")
    (folder / name).symlink_to(tmp_path / "outside")
    say_more = folder / "threads/v"
    say_more.mkdir()
    (say_more / "state.events.jsonl").write_text("nonsense\n")

    found = faults(folder)

    assert any("is a link" in fault.message for fault in found)
    assert any(fault.thread_id == "v" for fault in found)


def test_a_sound_edit_is_a_note_and_one_that_cannot_apply_a_fault(folder, file_saver):
    approval_graph(file_saver).invoke({"amount": 100}, config())
    edit_snapshot(folder, amount=5)
    assert kinds(folder) == [("edit", "note")]
    edit_snapshot(folder, amount={"$type": "decimal", "value": "12,50"})
    assert "values.amount" in faults(folder)[0].message
    snapshot_path(folder).write_text('{"values": 1,}')
    assert "trailing comma" in faults(folder)[0].message


def test_a_secret_typed_into_a_snapshot_is_a_fault_that_does_not_quote_it(folder, file_saver):
    approval_graph(file_saver).invoke({"amount": 100}, config())
    edit_snapshot(folder, note=f"use {TOKEN}")

    result = cli(folder, "verify")

    assert result.exit_code == 1
    assert "a GitHub token" in result.output
    assert TOKEN not in result.output


def test_a_renamed_folder_is_a_fault(folder):
    say(folder, "one")
    os.rename(folder / "threads/t", folder / "threads/u")
    assert "Give the folder its name back" in faults(folder)[0].message


def test_a_newer_store_is_a_finding_in_json_too(folder):
    say(folder, "one")
    (folder / "store.json").write_text('{"schema_version": 99}')
    result = cli(folder, "verify", "--json")
    assert (result.exit_code, json.loads(result.stdout)["findings"][0]["kind"]) == (1, "version")


def test_one_thread_can_be_verified_alone(folder):
    say(folder, "one")
    say(folder, "one", thread="u")
    change_line(log_path(folder, "u"), 2, lambda line: line[1:])
    assert [cli(folder, "verify", "-q", name).exit_code for name in "tu"] == [0, 1]
