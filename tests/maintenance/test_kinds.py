"""A new kind of log needs a schema, a `Log` subclass and one line in the registry. The commands do the rest."""

import json
import os
import shutil
from contextlib import closing

import pytest

from repo_checkpointer import CorruptionError
from tests.internals import KINDS, Classes, Codec, Log, LogKind, Schema, Store, open_storage, seal
from tests.support import cli, files_in, git

from .support import LARGE, TOKEN, commit, faults, findings, kinds, on_two_branches, pay

# In the package this is schemas/note.schema.json, which `builtin_schema("note")` loads.
NOTE_SCHEMA = {
    "type": "object",
    "required": ["title", "sum"],
    "properties": {"title": {"type": "string"}, "sum": {"type": "string"}},
    "additionalProperties": False,
}


class NoteLog(Log[list[str]]):
    """A person's notes. No two have the same title."""

    schema = Schema(NOTE_SCHEMA)

    def start(self):
        return []

    def fold(self, state, record, position):
        if record["title"] in state:
            where = f"{self.where}, line {position.number}"
            raise CorruptionError("its title is taken.", where=where, fix=self.repair_advice())
        state.append(record["title"])


@pytest.fixture(autouse=True)
def registered():
    KINDS.append(LogKind("notes", NoteLog))  # In the package, this line is in _maintenance/kinds.py.
    yield
    KINDS.pop()


def add(location, *titles, name="notes/ann.jsonl"):
    with closing(Store(location)) as store:
        log = NoteLog(store, name)
        with log.locked():
            for title in titles:
                log.append({"title": title})


def titles(location, name="notes/ann.jsonl"):
    with closing(Store(location)) as store:
        return NoteLog(store, name).read(list)


# The example ends here. Two more kinds have what a log may have besides: a user's values, and a twin.


class MemoLog(Log[list]):
    schema = Schema(NOTE_SCHEMA | {"properties": dict.fromkeys(["title", "body", "artifacts", "secrets", "sum"], True)})
    value_fields = ("body",)

    def start(self):
        return []

    def fold(self, state, record, position):
        state.append(record["title"])


class PromiseLog(MemoLog):
    has_twin = True


@pytest.fixture(autouse=True)
def more_kinds(registered):
    KINDS.extend([LogKind("memos", MemoLog), LogKind("promises", PromiseLog)])
    yield
    del KINDS[-2:]


NOTES, MEMOS, PROMISES = (f"{folder}/ann.jsonl" for folder in ("notes", "memos", "promises"))


def add_memo(location, title, body, name=MEMOS):
    with closing(Store(location)) as store:
        log = (MemoLog if name.startswith("memos/") else PromiseLog)(store, name)
        encoded = Codec(log.attachments.vault, store.scanner, Classes()).encode(body, name, ())
        with log.locked():
            log.append({"title": title, "body": encoded})


def lines_of(location, name):
    with closing(open_storage(location)) as storage:
        return storage.read_log(name).lines


def rewrite(location, name, change):
    with closing(open_storage(location)) as storage:
        storage.write_log(name, change(storage.read_log(name).lines))


def misspell(location, name, title):
    rewrite(location, name, lambda lines: [line.replace(f'"{title}"'.encode(), b'"typo"') for line in lines])


def sealed(**record):
    """A line with a true checksum, whatever it holds."""
    return seal(record, Schema({}), "test")


def age(*paths):
    for path in paths:
        os.utime(path, (0, 0))


def test_sound_logs_have_no_findings(location):
    add(location, "one", "two")
    add(location, "one", name="notes/bob-smith~0123456789abcdef.jsonl")
    for name in (MEMOS, PROMISES):
        add_memo(location, "one", [LARGE, TOKEN, {1: 2}], name)
    assert cli(location, "verify").output == "No faults.\n"
    assert cli(location, "repair").output == "Nothing to repair.\n"


@pytest.mark.parametrize("name", ["facts/ann.jsonl", "notes/old/ann.jsonl", "notes/ann (conflicted copy).jsonl"])
def test_a_sound_log_by_another_name_is_unknown(location, name):
    add(location, "one", name=name)
    assert kinds(location) == [("unknown", "fault")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (sealed(title="two").replace(b"two", b"too"), "its checksum does not match"),
        (sealed(title=2), "title is 2, but the schema wants a string"),
        (sealed(title="one"), "its title is taken"),
    ],
    ids=["checksum", "schema", "fold"],
)
def test_a_bad_line_is_a_fault_and_the_log_is_cut_only_when_asked(location, tmp_path, line, cause):
    add(location, "one", "two", "three")
    rewrite(location, NOTES, lambda lines: [lines[0], line, lines[2]])
    damaged = lines_of(location, NOTES)

    [fault] = faults(location)
    assert (fault.kind, f"ann.jsonl, line 2: {cause}" in fault.message) == ("log", True)
    moved = cli(location, "move", tmp_path / "target")
    assert (moved.exit_code, cause in moved.stderr, (tmp_path / "target").exists()) == (1, True, False)
    refused = cli(location, "repair")
    assert (refused.exit_code, lines_of(location, NOTES)) == (1, damaged)
    assert "With --accept-loss: Cut notes/ann.jsonl before line 2: keep 1 line, and remove 2." in refused.output

    [step] = json.loads(cli(location, "repair", "--accept-loss", "--json").stdout)["steps"]

    assert (titles(location), findings(location)) == (["one"], [])
    with closing(open_storage(location)) as storage:
        assert storage.read(step["kept"][step["kept"].index(".local") :]).splitlines() == damaged


def test_a_newer_line_is_left_alone_even_after_a_damaged_one(location):
    add(location, "one")
    rewrite(location, NOTES, lambda lines: [*lines, b"nonsense", sealed(title="two", colour="red")])
    assert kinds(location) == [("version", "fault")]
    assert (cli(location, "repair", "--accept-loss").exit_code, len(lines_of(location, NOTES))) == (1, 3)


def test_what_a_crash_leaves_is_noted_and_then_tidied(folder):
    add(folder, "one")
    add_memo(folder, "one", [LARGE, TOKEN])
    sound = files_in(folder, local=False)
    (folder / NOTES).write_bytes(sound[NOTES] + b'{"title":"tw')
    strays = ["notes/.0123456789ab.tmp", f"memos/artifacts/{'0' * 32}.txt", f".local/memos/secrets/{'0' * 20}.json"]
    for name in strays:
        (folder / name).write_text('"stray"')
    assert kinds(folder) == [("torn", "note")]  # The others may belong to a save that is under way.
    age(*(folder / name for name in strays), *folder.glob("memos/artifacts/*"), *folder.glob(".local/memos/secrets/*"))
    assert [finding.kind for finding in findings(folder)] == ["leftover", "torn", "orphan", "orphan"]

    assert cli(folder, "repair").exit_code == 0

    assert (findings(folder), files_in(folder, local=False)) == ([], sound)


def test_a_damaged_line_that_git_has_costs_nothing(repo, folder):
    add(folder, "one", "two")
    commit(repo)
    add(folder, "three")
    misspell(folder, NOTES, "two")
    assert cli(folder, "repair").exit_code == 0
    assert titles(folder) == ["one", "two", "three"]


def test_a_line_that_damage_joined_to_a_committed_one_is_not_dropped_unasked(repo, folder):
    add(folder, "one")
    commit(repo)
    add(folder, "two")
    rewrite(folder, NOTES, lambda lines: [lines[0] + lines[1][:-9]])
    assert cli(folder, "repair").exit_code == 1
    assert b'"two"' in (folder / NOTES).read_bytes()


@pytest.mark.parametrize("name", [PROMISES, f".local/{PROMISES}"])
def test_a_damaged_copy_is_mended_from_the_other(location, name):
    for title in ("one", "two", "three"):
        add_memo(location, title, "text", PROMISES)
    sound = lines_of(location, name)
    misspell(location, name, "two")
    assert f"{name}, line 2" in faults(location)[0].message
    assert cli(location, "repair").exit_code == 0
    assert lines_of(location, name) == sound


def test_a_log_that_git_took_away_comes_back_from_its_twin(folder):
    add_memo(folder, "one", LARGE, PROMISES)
    sound = files_in(folder, local=False)
    shutil.rmtree(folder / "promises")
    assert kinds(folder) == [("log", "note")]
    assert cli(folder, "repair").exit_code == 0
    assert (findings(folder), files_in(folder, local=False)) == ([], sound)


def test_what_lines_refer_to_is_checked(repo, folder):
    add_memo(folder, "one", [LARGE, TOKEN])
    commit(repo)
    [secret] = (folder / ".local/memos/secrets").iterdir()
    secret.write_text("{")
    shutil.rmtree(folder / "memos/artifacts")
    assert kinds(folder) == [("artifact", "fault"), ("secret", "fault")]
    secret.unlink()
    assert cli(folder, "repair").exit_code == 0
    assert kinds(folder) == [("secret", "note")]


def test_a_value_that_cannot_be_decoded_is_a_fault(location):
    add_memo(location, "one", "text")
    rewrite(location, MEMOS, lambda lines: [*lines, sealed(title="two", body={"$type": "datetime", "value": "soon"})])
    assert 'line 2: body is not a valid "datetime"' in faults(location)[0].message


@pytest.mark.parametrize("where", ["another branch", "the last commit"])
def test_a_secret_that_a_commit_needs_is_no_orphan(repo, folder, where):
    add_memo(folder, "one", "text")
    if where == "another branch":
        on_two_branches(repo, lambda: None, lambda: add_memo(folder, "two", TOKEN, "memos/bob.jsonl"))
    else:
        add_memo(folder, "two", TOKEN)
        commit(repo)
        rewrite(folder, MEMOS, lambda lines: lines[:1])
    [secret] = (folder / ".local/memos/secrets").iterdir()
    age(secret)
    assert findings(folder) == []


def conflict(repo, ours, theirs):
    on_two_branches(repo, ours, theirs)
    git(repo, "merge", "other", check=False)


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_a_conflict_blocks_a_move_until_merge_keeps_both_sides_lines(repo, folder, new_location, style):
    git(repo, "config", "merge.conflictStyle", style)
    add(folder, "base")
    conflict(repo, lambda: add(folder, "both", "ours"), lambda: add(folder, "theirs", "both"))
    target = new_location("sqlite")
    [fault] = faults(folder)
    assert (fault.kind, fault.message.endswith("merge --logs")) == ("conflict", True)
    assert "merge --logs" in cli(folder, "move", target).stderr
    assert cli(folder, "repair", "--accept-loss").exit_code == 1
    assert "No conflict is left" in cli(folder, "merge", "--keys").output

    assert json.loads(cli(folder, "merge", "--logs", "--json").stdout)["files"] == [NOTES]

    assert (titles(folder), findings(folder)) == (["base", "both", "ours", "theirs"], [])
    assert "No conflict is left" in cli(folder, "merge", "--logs").output
    assert cli(folder, "move", target).exit_code == 0


def test_markers_are_resolved_on_every_back_end(location):
    add(location, "base", "ours", "theirs")
    rewrite(location, NOTES, lambda old: [old[0], b"<<<<<<< HEAD", old[1], b"=======", old[2], b">>>>>>> other"])
    assert cli(location, "merge", "--logs").exit_code == 0
    assert titles(location) == ["base", "ours", "theirs"]


def test_a_line_that_one_side_repeated_stays_repeated(repo, folder):
    add_memo(folder, "again", "text")
    conflict(repo, lambda: add_memo(folder, "ours", "text"), lambda: add_memo(folder, "again", "text"))
    assert cli(folder, "merge", "--logs").exit_code == 0
    assert [json.loads(line)["title"] for line in lines_of(folder, MEMOS)] == ["again", "ours", "again"]


def test_a_merge_that_the_fold_rejects_changes_nothing_and_hides_no_warning(repo, folder):
    def side(thread, line):
        shutil.rmtree(folder / ".local")  # Each side has a machine of its own.
        pay(folder, 5, thread=thread, key=lambda amount: amount)
        rewrite(folder, NOTES, lambda lines: [*lines, line])

    add(folder, "base")
    same_title = seal({"title": "same"}, NoteLog.schema, "test", b'{"title": "same"}')  # In other bytes.
    conflict(repo, lambda: side("a", sealed(title="same")), lambda: side("b", same_title))
    before = (folder / NOTES).read_bytes()

    result = cli(folder, "merge", "--logs")

    assert (result.exit_code, (folder / NOTES).read_bytes()) == (1, before)
    assert "nothing was changed" in result.stderr and "its title is taken" in result.stderr
    assert "happened twice" in result.stderr
    assert [fault.message.count(NOTES) for fault in faults(folder)] == [1]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([b"<<<<<<< HEAD", sealed(title="a"), b"=======", b"nonsense", b">>>>>>> other"], "(theirs), line 1"),
        ([b"<<<<<<< HEAD", sealed(title="a"), b">>>>>>> other"], "do not pair up"),
    ],
)
def test_a_conflict_whose_sides_cannot_be_read_is_refused(folder, lines, cause):
    add(folder, "base")
    rewrite(folder, NOTES, lambda _: lines)
    result = cli(folder, "merge", "--logs")
    assert (result.exit_code, cause in result.stderr, lines_of(folder, NOTES)) == (1, True, lines)


def test_a_stray_marker_is_not_left_to_merge(folder):
    add(folder, "one")
    rewrite(folder, NOTES, lambda lines: [*lines, b"======="])
    assert faults(folder)[0].message.endswith("line 2: a stray conflict marker. Remove that line.")


@pytest.mark.parametrize("to", ["files", "sqlite", "postgres"])
def test_logs_move_with_all_that_they_need_and_a_later_move_catches_up(location, new_location, to):
    add(location, "one")
    add_memo(location, "one", [LARGE, TOKEN], PROMISES)
    target = new_location(to)
    assert cli(location, "move", target).exit_code == 0
    add(location, "two")
    assert cli(location, "move", target).exit_code == 0
    assert (titles(target), findings(target)) == (["one", "two"], [])
    assert lines_of(target, f".local/{PROMISES}") == lines_of(location, PROMISES)
