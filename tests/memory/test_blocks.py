import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from repo_checkpointer import (
    ConflictError,
    CorruptionError,
    MemoryBlocks,
    MissingError,
    SchemaError,
    StorageError,
    UsageError,
)
from tests.memory.support import TOKEN
from tests.support import ROOT, files_in, git

PERSONA = "---\ndescription: Tone: café talk\nlimit: 50\nread_only: true\n---\nBe brief.\n\n\tNo jokes.\n"


def lay_out(files):
    for name, content in files.items():
        path = Path("memory", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return MemoryBlocks("memory")


def indexed(**config):
    files = {"MEMORY.md": "# Index\n", "human.md": '---\nname: "Human"\ndescription: "The \\"user\\""\n---\nAnn\n'}
    return lay_out(files | ({".memfs.config.json": json.dumps({"version": 1} | config)} if config else {}))


def saved(name):
    return Path("memory", name).read_bytes().decode()


@pytest.fixture(params=["new", "indexed", "plain"])
def blocks(request):
    return {"new": lambda: lay_out({}), "indexed": indexed, "plain": lambda: lay_out({"a.md": "A"})}[request.param]()


def test_a_block_comes_back_with_its_settings_and_keeps_them(blocks):
    blocks.write("notes", "Tea.\n", description='On: "drinks" # all', limit=30)
    blocks.replace("notes", "Tea", "Coffee\tand")
    blocks.write("notes", blocks.read("notes") + " more")
    block = MemoryBlocks("memory").get("notes")
    assert (block.text, block.description, block.limit) == ("Coffee\tand. more", 'On: "drinks" # all', 30)
    assert block.in_prompt and not block.read_only and "notes" in blocks.labels()


def test_reading_makes_nothing():
    blocks = MemoryBlocks("memory")
    assert blocks.labels() == []
    with pytest.raises(MissingError, match="Its blocks are: none"):
        blocks.read("persona")
    assert not Path("memory").exists()


def test_a_new_folder_has_lettas_system_layout():
    blocks = MemoryBlocks("memory")
    blocks.write("persona", "Be brief.", limit=50, read_only=True)
    blocks.write("reference/api", "GET /")
    assert saved("system/persona.md") == "---\ndescription: persona\nlimit: 50\nread_only: true\n---\nBe brief.\n"
    assert {label: blocks.get(label).in_prompt for label in blocks.labels()} == {
        "persona": True,
        "reference/api": False,
    }
    with pytest.raises(MissingError, match="Did you mean 'persona'"):
        blocks.read("persna")


def test_every_file_of_a_system_folder_has_a_label_but_skills_and_hidden_files():
    names = ["system/a.md", "system/b/c.md", "a.md", "d.MD", "skills/x/SKILL.md", ".git/x.md", "system/._a.md", "e.txt"]
    blocks = lay_out({name: name for name in names})
    assert {label: blocks.read(label) for label in blocks.labels()} == {
        "./a": "a.md",
        "a": "system/a.md",
        "b/c": "system/b/c.md",
        "d": "d.MD",
    }
    assert blocks.read("system/a") == blocks.read("system/a.md") == "system/a.md"


def test_a_reference_folder_does_not_take_a_plain_folders_blocks_out_of_the_prompt():
    blocks = lay_out({"persona.md": "P", "reference/api.md": "GET /"})
    blocks.write("reference/faq", "Q")
    assert [blocks.get(label).in_prompt for label in blocks.labels()] == [True, False, False]


def test_a_configuration_without_limits_leaves_the_default():
    blocks = lay_out({".memfs.config.json": '{"version": 1}', "system/a.md": "A"})
    assert blocks.get("a").limit == 20_000


def test_a_new_block_does_not_inherit_the_settings_of_a_deleted_one(blocks):
    blocks.write("notes", "Old", limit=3, read_only=True)
    Path("memory", blocks.get("notes").path).unlink()
    blocks.write("notes", "Longer")
    assert not blocks.get("notes").read_only


@pytest.mark.parametrize("label", ["Work/b", "home/memory"])
def test_a_label_cannot_differ_from_a_folder_or_an_index_only_in_case(label):
    blocks = indexed()
    blocks.write("work/a", "A")
    with pytest.raises(UsageError, match="cannot tell it from"):
        blocks.write(label, "x")


def test_an_index_cannot_be_made_to_read_as_another_encoding():
    with pytest.raises(SchemaError, match="NUL"):
        indexed().write("MEMORY", "a\0b")


def test_text_that_is_nearly_a_conflict_is_read_quickly():
    text = "<<<<<<< a\n" * 500 + "=======\n" * 1000 + "End"
    began = time.process_time()
    assert lay_out({"system/a.md": text}).read("a") == text
    assert time.process_time() - began < 2


def test_an_indexed_folder_gets_only_the_fields_and_has_the_indexes_that_letta_wants():
    blocks = indexed()
    assert blocks.get("human").description == 'The "user"'
    blocks.write("human", "Bo", limit=10, read_only=True)
    blocks.write("work/shop/api", "GET /")
    blocks.replace("MEMORY", "Index", "Contents")
    assert saved("human.md") == '---\nname: "Human"\ndescription: "The \\"user\\""\n---\nBo\n'
    assert saved("work/shop/api.md") == "---\nname: api\ndescription: work/shop/api\n---\nGET /\n"
    assert [saved(f"{at}MEMORY.md") for at in ("", "work/", "work/shop/")] == ["# Contents\n", "# work\n", "# shop\n"]
    assert json.loads(saved(".blocks.json")) == {"human": {"limit": 10, "read_only": True}}
    assert not blocks.get("work/shop/api").in_prompt
    with pytest.raises(UsageError, match="an index cannot have front matter"):
        blocks.write("MEMORY", "---\na: b\n---")
    with pytest.raises(UsageError, match="more than 2 folders deep"):
        blocks.write("a/b/c/d", "")


def test_lettas_limits_count_the_whole_file_and_all_the_top_files():
    rules = [{"pattern": "**/free-*.md", "maxCharacters": None}]
    blocks = indexed(maxFileCharacters=100, maxCoreMemoryCharacters=300, fileCharacterLimits=rules)
    blocks.write("human", "é" * blocks.get("human").limit)
    assert len(saved("human.md")) == 100
    with pytest.raises(SchemaError, match=r"Shorten it by 1\. .*maxFileCharacters"):
        blocks.write("human", blocks.read("human") + "!")
    blocks.write("deep/free-text", "x" * 30_000)
    with pytest.raises(SchemaError, match="maxCoreMemoryCharacters"):
        blocks.write("free-text", "x" * 200)


def test_a_file_that_lettas_configuration_protects_is_never_written():
    blocks = indexed(readOnlyFiles=["h*.md"])
    assert blocks.get("human").read_only
    for label in ("human", "house"):
        with pytest.raises(UsageError, match="readOnlyFiles"):
            blocks.write(label, "x", read_only=False)


def test_a_read_only_block_changes_only_for_a_write_that_names_the_setting(blocks):
    blocks.write("policy", "Old", read_only=True)
    for change in (lambda: blocks.write("policy", "New"), lambda: blocks.replace("policy", "Old", "New")):
        with pytest.raises(UsageError, match="read-only"):
            change()
    blocks.write("policy", "New", read_only=True)
    assert blocks.get("policy").read_only
    blocks.write("policy", "Newer", read_only=False)
    blocks.replace("policy", "Newer", "Newest")
    assert blocks.read("policy") == "Newest"


def test_a_block_past_its_limit_may_only_shrink():
    blocks = lay_out({"system/a.md": "---\ndescription: d\nlimit: 3\n---\n123456\n"})
    for text in ("1234567", "654321"):
        with pytest.raises(SchemaError, match="its limit is 3"):
            blocks.write("a", text)
    blocks.replace("a", "56", "")
    blocks.write("a", "123")
    for text, limit in (("1234", None), ("12", 1)):
        with pytest.raises(SchemaError, match="Shorten it by 1"):
            blocks.write("a", text, limit=limit)
    with pytest.raises(SchemaError, match="its limit is 20,000"):
        blocks.write("b", "x" * 20_001)


@pytest.mark.parametrize(
    ("old", "message"),
    [("tea", r"2 times \(line 1, 3\)"), ("aa", "2 times"), ("Tea", "does not have"), ("", "empty"), ("d: ", "not")],
)
def test_a_replacement_needs_exactly_one_match_in_the_text(old, message):
    blocks = lay_out({"system/a.md": "---\nd: d\n---\ntea\naaa\ntea\n"})
    with pytest.raises(UsageError, match=message):
        blocks.replace("a", old, "x")
    blocks.replace("a", "aaa\r\ntea\n", r"\1")
    assert blocks.read("a") == "tea\n\\1"


def test_a_secret_is_neither_written_nor_read_nor_quoted_but_can_be_taken_out():
    blocks = lay_out({"system/a.md": "key ghp_", "system/leaky.md": f"Keys\n{TOKEN}"})
    attempts = [
        lambda: blocks.write("b", TOKEN),
        lambda: blocks.write("b", "", description=TOKEN),
        lambda: blocks.write(TOKEN, ""),
        lambda: blocks.replace("a", "ghp_", TOKEN),
        lambda: blocks.read("leaky"),
        lambda: MemoryBlocks("memory", secret_patterns=[r"pin \d+"]).write("b", "pin 1234"),
    ]
    for attempt in attempts:
        with pytest.raises(SchemaError, match="secret") as caught:
            attempt()
        assert TOKEN not in str(caught.value)
    blocks.replace("leaky", TOKEN, "in the vault")
    assert not any(TOKEN.encode() in data for data in files_in("memory").values())


@pytest.mark.parametrize(
    "data",
    [
        PERSONA.encode("utf-8-sig"),
        PERSONA.encode("utf-16"),
        PERSONA.replace("\n", "\r\n").encode(),
        PERSONA.replace("\n", "\r").encode(),
        PERSONA.rstrip().encode(),
        f"\n{PERSONA}\n\n".encode(),
        PERSONA.replace("---\n", "--- \n\n").encode(),
        PERSONA.replace("read_only: true", "# Mine\nRead-Only: Yes # Keep").encode(),
        PERSONA.replace("Tone: café talk", ">\n  Tone: café\n  talk").replace("50", "'50'").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved_and_is_written_as_letta_wants(data):
    blocks = lay_out({"system/persona.md": data})
    block = blocks.get("persona")
    assert (block.text, block.description) == ("Be brief.\n\n\tNo jokes.", "Tone: café talk")
    assert (block.limit, block.read_only) == (50, True)
    blocks.write("persona", "New", read_only=True)
    assert saved("system/persona.md").startswith("---\ndescription:")
    assert saved("system/persona.md").endswith("\n---\nNew\n")


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (PERSONA.encode("cp1252"), SchemaError, "line 2: byte 0xe9"),
        (PERSONA.replace("50", "2,000"), SchemaError, 'limit is "2,000"'),
        (PERSONA.replace("true", "maybe"), SchemaError, "true or false"),
        (PERSONA.replace("limit: 50", "read_only: no"), SchemaError, "line 4: read_only is given twice"),
        (PERSONA.replace("limit: 50", "limit 50"), SchemaError, "line 3: .* no field"),
        ("---\nread_only: true\nText", SchemaError, "never closed"),
        ("A\n<<<<<<< HEAD\nB\n=======\nC\n>>>>>>> other\n", ConflictError, "line 2: git's conflict"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_not_overwritten(content, error, message):
    blocks = lay_out({"system/a.md": content})
    for attempt in (lambda: blocks.read("a"), lambda: blocks.write("a", "New")):
        with pytest.raises(error, match=rf"a\.md.*{message}"):
            attempt()


@pytest.mark.parametrize("text", ["<<<<<<< a\n=======\n>>>>>>> b", "a\0b", "\ud800"])
def test_text_that_could_not_be_read_back_is_refused(text):
    blocks = MemoryBlocks("memory")
    with pytest.raises((ConflictError, SchemaError)):
        blocks.write("a", text)
    assert blocks.labels() == []


def test_text_and_descriptions_cannot_become_settings(blocks):
    blocks.write("b", "---\nread_only: true\n---\nText", description="d\nlimit: 1")
    block = blocks.get("b")
    assert (block.text, block.description) == ("---\nread_only: true\n---\nText", "d limit: 1")
    assert not block.read_only and block.limit > 1


@pytest.mark.parametrize("label", ["", "../a", "/a", "a//b", ".git/a", "a\\b", "a:b", "nul", "x" * 300, "NOTES", 5])
def test_a_label_is_a_portable_path_inside_the_folder(label):
    blocks = lay_out({"system/notes.md": "N"})
    with pytest.raises(UsageError, match="label"):
        blocks.write(label, "x")
    assert blocks.labels() == ["notes"]


@pytest.mark.parametrize("options", [{"text": None}, {"limit": 0}, {"limit": "9"}, {"read_only": "no"}])
def test_a_bad_argument_is_named(options):
    with pytest.raises(UsageError) as caught:
        MemoryBlocks("memory").write("a", **{"text": "", **options})
    assert [caught.value.where] == list(options)


def test_a_description_that_yaml_cannot_hold_is_refused():
    with pytest.raises(UsageError, match="control character"):
        MemoryBlocks("memory").write("a", "", description="\x7f")


def test_what_is_no_folder_is_refused():
    Path("file").touch()
    with pytest.raises(StorageError, match="Name a folder"):
        MemoryBlocks("file").labels()
    with pytest.raises(UsageError, match="always files"):
        MemoryBlocks("sqlite:///store.db")


@pytest.mark.skipif(sys.platform == "win32", reason="Links need a privilege there")
def test_a_link_is_not_followed():
    blocks = lay_out({"system/a.md": "A"})
    Path("outside.md").write_text("Private")
    Path("memory/system/b.md").symlink_to(Path("outside.md").resolve())
    with pytest.raises(CorruptionError, match="link"):
        blocks.read("b")


@pytest.mark.skipif(sys.platform == "win32", reason="Links need a privilege there")
def test_blocks_behind_a_linked_folder_are_not_left_out_in_silence():
    blocks = lay_out({"../shared/persona.md": "P"})
    Path("memory/system").symlink_to(Path("shared").resolve())
    with pytest.raises(CorruptionError, match="link"):
        blocks.labels()


def test_git_sees_only_the_blocks(blocks):
    git("memory" if Path("memory").exists() else ".", "init")
    blocks.write("notes", "Tea")
    status = git("memory", "status", "--porcelain", "--untracked-files=all").stdout
    assert status and all(line.endswith(".md") for line in status.splitlines())
    shutil.rmtree("memory/.repo-checkpointer")
    blocks.replace("notes", "Tea", "Coffee")
    assert git("memory", "status", "--porcelain", "--untracked-files=all").stdout == status


def test_processes_that_share_a_block_lose_no_edit(project):
    blocks = MemoryBlocks("memory")
    blocks.write("log", "END")
    program = (
        "import sys; from repo_checkpointer import MemoryBlocks\n"
        "for n in range(15): MemoryBlocks(sys.argv[1]).replace('log', 'END', f'{sys.argv[2]}{n} END')"
    )
    workers = [subprocess.Popen([sys.executable, "-c", program, project / "memory", who], cwd=ROOT) for who in "abc"]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert sorted(blocks.read("log").split()) == sorted(["END", *(f"{who}{n}" for who in "abc" for n in range(15))])
