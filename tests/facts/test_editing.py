"""Changing facts by hand, and mending them."""

import json
import shutil

import pytest
from langgraph.store.base import PutOp

from repo_checkpointer import ConflictError, CorruptionError, RepoStore, SchemaError
from tests.facts.support import ANN, COFFEE, REX, TEA, TOKEN, commit, edit, keys, log_of, shown, snapshot_of, values
from tests.support import cli, files_in


@pytest.fixture
def store(file_store):
    file_store.batch([PutOp(ANN, "drink", TEA), PutOp(ANN, "pet", REX)])
    return file_store


def sources(store, key):
    return [version.source for version in store.history(ANN, key)]


def test_reads_see_an_edit_at_once_and_the_next_write_logs_it(store, folder):
    assert keys(store, query="coffee") == []
    edit(folder, drink=COFFEE, pet=None, home={"text": "Lisbon"})
    edited = files_in(folder, local=False)
    expected = {"drink": COFFEE, "home": {"text": "Lisbon"}}
    assert (values(store), keys(store, query="coffee"), sources(store, "pet")) == (
        expected,
        ["drink"],
        ["program", "edit"],
    )
    assert "a valid edit of 3 facts" in cli(folder, "verify").output
    assert files_in(folder, local=False) == edited
    before = store.get(ANN, "drink")
    store.put(ANN, "new", {})
    assert shown(folder) == values(RepoStore(folder)) == expected | {"new": {}}
    assert (store.get(ANN, "drink"), sources(store, "drink")) == (before, ["program", "edit"])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text.replace("9.0", "9")), sort_keys=True).encode(),
    ],
)
def test_saving_the_file_in_another_way_is_no_edit(store, folder, save):
    snapshot_of(folder).write_bytes(save(snapshot_of(folder).read_text()))
    assert cli(folder, "verify").output == "No faults.\n"
    store.put(ANN, "new", {})
    assert sources(store, "pet") == ["program"]


def test_an_editor_that_held_the_file_open_undoes_nothing(store, folder):
    opened = snapshot_of(folder).read_text()
    store.batch([PutOp(ANN, "new", {}), PutOp(ANN, "pet", None)])
    edit(folder, opened, drink=COFFEE)
    store.update(ANN, "drink", lambda old: old | {"sugar": 1})
    edit(folder, opened, drink=COFFEE, home={})
    assert values(store) == {"drink": COFFEE | {"sugar": 1}, "new": {}, "home": {}}


def test_an_editor_that_held_the_file_open_can_correct_its_own_edit(store, folder):
    opened = snapshot_of(folder).read_text()
    edit(folder, opened, drink={"text": "cofee"})
    store.put(ANN, "new", {})
    edit(folder, opened, drink=COFFEE)
    assert values(store) == {"drink": COFFEE, "pet": REX, "new": {}}


def test_a_file_that_names_no_lines_cannot_remove_a_fact_unnoticed(store, folder):
    snapshot_of(folder).write_text(json.dumps({"namespace": ANN, "facts": {"drink": TEA}}))
    with pytest.raises(ConflictError, match="an edit cannot be told"):
        keys(store)


def test_a_secret_that_is_typed_in_as_a_key_is_refused(store, folder):
    edit(folder, **{TOKEN: {}})
    output = cli(folder, "verify").output
    assert "must stay out of git" in output
    assert TOKEN not in output


def test_an_edit_of_a_fact_that_has_changed_since_is_a_conflict(store, folder):
    opened = snapshot_of(folder).read_text()
    store.put(ANN, "drink", {"text": "water"})
    edit(folder, opened, drink=COFFEE)
    for use in (lambda: store.get(ANN, "drink"), lambda: store.put(ANN, "k", {}), lambda: store.search(())):
        with pytest.raises(ConflictError, match='"drink" was edited, but a program has changed it'):
            use()
    assert cli(folder, "repair").exit_code == 1
    assert "kept:" in cli(folder, "facts", "discard-edit", "users.ann").output
    assert values(store)["drink"] == {"text": "water"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tea"', '"tea",', r"line 9, column \d+: trailing comma"),
        ('"pet": {', '"drink": {', "duplicate key"),
        ('"facts": {', '"facts": {"home": "Lisbon",', r"facts\.home is \"Lisbon\""),
        ('"facts": {', '"home": {}, "facts": {', "home"),
        ('"tea"', "5", r"facts\.drink\.text is 5"),
        ('"tea"', '{"$type": "date", "value": "soon"}', r"facts\.drink\.text"),
    ],
)
def test_a_bad_edit_is_named_and_is_not_overwritten(folder, old, new, message):
    store = RepoStore(folder, schemas={(): {"properties": {"text": {"type": "string"}}}})
    store.batch([PutOp(ANN, "drink", TEA), PutOp(ANN, "pet", REX)])
    edited = snapshot_of(folder).read_text().replace(old, new, 1)
    snapshot_of(folder).write_text(edited)
    with pytest.raises(SchemaError, match=f"(?s)facts.json.*{message}.*facts discard-edit users.ann"):
        store.put(ANN, "k", {})
    assert (cli(folder, "verify").exit_code, snapshot_of(folder).read_text()) == (1, edited)


def test_a_secret_that_is_typed_in_leaves_the_file_at_the_next_write(store, folder):
    edit(folder, login={"text": TOKEN})
    store.put(ANN, "k", {})
    assert not [data for data in files_in(folder, local=False).values() if TOKEN.encode() in data]
    assert values(RepoStore(folder))["login"] == {"text": TOKEN}


def test_a_namespace_can_be_made_by_hand_but_not_by_copying_another(store, folder):
    shutil.copytree(folder / "facts/users/ann", folder / "facts/users/bob")
    with pytest.raises(CorruptionError, match=r'names the namespace \["users", "ann"\]'):
        store.get(("users", "bob"), "drink")
    (folder / "facts/users/bob/facts.jsonl").unlink()
    (folder / "facts/users/bob/facts.json").write_text('{"namespace": ["users", "bob"], "facts": {"k": {"n": 1}}}')
    assert (store.list_namespaces(), values(store, ("users", "bob"))) == ([ANN, ("users", "bob")], {"k": {"n": 1}})


def test_a_lost_log_is_an_error_and_a_lost_snapshot_is_rebuilt(store, folder):
    lines = log_of(folder).read_bytes()
    log_of(folder).unlink()
    with pytest.raises(ConflictError, match="does not name the lines"):
        store.put(ANN, "k", {})
    log_of(folder).write_bytes(lines)
    snapshot_of(folder).unlink()
    assert "is missing" in cli(folder, "verify").output
    assert (cli(folder, "repair").exit_code, shown(folder)) == (0, values(store))


def test_damage_is_found_and_is_mended_from_git(store, folder, tmp_path):
    store.put(ANN, "long", {"text": "word " * 5000})
    commit(tmp_path)
    log_of(folder).write_bytes(log_of(folder).read_bytes().replace(b"tea", b"sea") + b'{"key":"torn')
    shutil.rmtree(folder / "facts/users/ann/artifacts")
    (folder / "facts/users/ann/facts copy.jsonl").write_text("{}")
    with pytest.raises(CorruptionError, match="line 1: its checksum"):
        RepoStore(folder).get(ANN, "drink")
    assert cli(folder, "move", tmp_path / "moved").exit_code == 1
    assert "facts copy.jsonl is no log" in cli(folder, "repair").output
    assert values(store) == {"drink": TEA, "pet": REX, "long": {"text": "word " * 5000}}
