"""Every error says where, why and how to go on, in fields that a program can read."""

import ast
import pickle

import pytest

import repo_checkpointer
from repo_checkpointer import CorruptionError, RepoSaver, SchemaError, StorageError, UsageError
from tests.support import ROOT, approval_graph, config, edit_snapshot, log_path, snapshot_path

ERRORS = [getattr(repo_checkpointer, name) for name in repo_checkpointer.__all__ if name.endswith("Error")]


@pytest.mark.parametrize("kind", ERRORS)
def test_the_message_is_made_of_the_fields_and_survives_a_pickle(kind):
    error = pickle.loads(pickle.dumps(kind("it is empty.", where="a.json", fix="Restore it.")))
    assert (type(error), error.where, error.cause, error.fix) == (kind, "a.json", "it is empty.", "Restore it.")
    assert str(error) == "a.json: it is empty. Restore it."


def test_a_command_does_not_trail_a_long_line():
    error = UsageError("it is empty.", where="folder/" * 10, fix="Run: repo-checkpointer init")
    assert str(error).endswith("it is empty.\nRun: repo-checkpointer init")


def test_a_cause_that_names_its_place_does_not_get_it_twice():
    assert str(UsageError("a.json is missing.", where="a.json", fix="Make it.")) == "a.json is missing. Make it."


@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_made_from_a_message_alone_has_it_as_its_cause(kind):
    error = kind("No.")
    assert (error.args, error.where, error.cause, error.fix) == (("No.",), "", "No.", "")


def test_a_storage_error_still_takes_the_arguments_of_an_os_error():
    assert StorageError(28, "full").args == (28, "full")


def test_a_damaged_line_names_its_file_and_number(folder):
    with RepoSaver(folder) as saver:
        approval_graph(saver).invoke({"amount": 100}, config())
    log_path(folder).write_bytes(log_path(folder).read_bytes().replace(b'"amount":100', b'"amount":101', 1))
    with pytest.raises(CorruptionError) as caught:
        RepoSaver(folder).get_tuple(config())
    assert caught.value.where == f"{log_path(folder)}, line 2"
    assert caught.value.cause == "its checksum does not match, so it was damaged or changed by hand."
    assert caught.value.fix.endswith("repair t")


def test_a_refused_edit_names_the_file_the_value_and_the_command(folder):
    graph = approval_graph(RepoSaver(folder, state_schema={"properties": {"amount": {"type": "number"}}}))
    graph.invoke({"amount": 100}, config())
    edit_snapshot(folder, amount="12,50")
    with pytest.raises(SchemaError) as caught:
        graph.get_state(config())
    assert caught.value.where == str(snapshot_path(folder))
    assert caught.value.cause == 'values.amount is "12,50", but the schema wants a number.'
    assert caught.value.fix.endswith("repair t --discard-edit")


def test_a_slip_in_edited_json_has_its_line_and_column_and_keeps_its_advice_in_the_cause(folder):
    folder.mkdir()
    (folder / "store.json").write_text('{\n  "schema_version": 1,\n}')
    with pytest.raises(CorruptionError) as caught:
        RepoSaver(folder).get_tuple(config())
    assert caught.value.where == f"{folder / 'store.json'}, line 2, column 22"
    assert (caught.value.cause, caught.value.fix) == ("trailing comma; remove it.", "Restore the file from git.")


@pytest.mark.parametrize("package", sorted(path.name for path in (ROOT / "repo_checkpointer").glob("_[a-z]*")))
def test_no_error_is_raised_without_a_place_and_a_fix(package):
    names = {kind.__name__ for kind in ERRORS} | {"PastLimitError"}
    bare = [
        f"{path.name}:{node.lineno}"
        for path in sorted((ROOT / "repo_checkpointer" / package).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", None) in names
        and not {"where", "fix"} <= {keyword.arg for keyword in node.keywords if ast.unparse(keyword.value) != "''"}
    ]
    assert bare == []
