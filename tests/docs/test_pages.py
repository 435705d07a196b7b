"""The manual is short, whole and current, and the examples in its reference pages run."""

import re
import sys

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StateBackend
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langgraph.types import Command

import repo_checkpointer
from repo_checkpointer import RepoSaver
from tests.support import ROOT, ScriptedModel, approval_graph, config

from . import api, models
from .runner import blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}


def links(page):
    """The file and the anchor of each link inside the repository."""
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]+`", "code", TEXTS[page])
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def test_the_manual_has_at_most_20000_words():
    assert sum(len(text.split()) for text in TEXTS.values()) <= 20_000


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", TEXTS[target])
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_pages_that_other_files_name_exist():
    patterns = ("repo_checkpointer/**/*.py", "benchmarks/*.py", "examples/**/*.py", "schemas/*", "notebooks/*.ipynb")
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    named = {name for file in files for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_api_page_is_current():
    assert TEXTS[api.PAGE] == api.render(), "Run python -m tests.docs.api"


def test_the_api_page_covers_a_public_submodule(tmp_path, monkeypatch):
    source = '__all__ = ["Note"]\nclass Note:\n  """A note."""\n  async def send(self, to: str = "ann"): """Send it."""'
    (tmp_path / "notes.py").write_text(source)
    monkeypatch.setattr(repo_checkpointer, "__path__", [*repo_checkpointer.__path__, str(tmp_path)])
    try:
        assert "## notes.Note\n\n`Note()`\n\nA note.\n\n- `await send(to='ann')`: Send it.\n" in api.render()
    finally:
        del sys.modules["repo_checkpointer.notes"], repo_checkpointer.notes


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.parent.name == "reference" and "```python" in TEXTS[page]],
    ids=lambda page: page.name,
)
def test_a_reference_pages_examples_run(page, tmp_path, monkeypatch):
    """They may take a saver for granted, and a graph whose thread order-17 waits for an answer."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 32)
    with RepoSaver() as saver:
        graph = approval_graph(saver)
        graph.invoke({"amount": 40}, config("order-17"))

        def refund(order: str, euros: int) -> str:
            """Pay a customer back."""
            return "Paid."

        names = {"RepoSaver": RepoSaver, "Command": Command, "saver": saver, "graph": graph, "builder": graph.builder}
        names["model"] = ScriptedModel(script=lambda messages: "Noted.")
        names["agent"] = create_agent(models.refunds, [refund], checkpointer=saver)
        for language, code in blocks(TEXTS[page]):
            if language == "python":
                exec(compile(code, page.name, "exec", dont_inherit=True), names)


def test_the_private_channels_listed_for_a_deep_agent_hide_all_its_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = [code for _, code in blocks(TEXTS[ROOT / "docs/reference/security.md"]) if "_summarization_event" in code]
    exec(code, names := {"RepoSaver": RepoSaver})
    replies = [
        [("write_file", {"file_path": "/notes.md", "content": "hush-file"})],
        [("write_todos", {"todos": [{"content": "hush-todo", "status": "pending"}]})],
        [("task", {"description": "hush-task", "subagent_type": "general-purpose"})],
        "hush-subagent",
        [("announce", {"text": "hush-question"})],
    ]

    def script(messages):
        if not replies:
            raise RuntimeError("hush-error")
        return replies.pop(0)

    def announce(text: str) -> str:
        """Tell the team."""
        return "hush-result"

    def words_in(files):
        return set(re.findall(r"hush-(\w+)", "".join(file.read_text(errors="replace") for file in files)))

    summariser = ScriptedModel(script=lambda messages: "hush-summary")
    summary = SummarizationMiddleware(summariser, backend=StateBackend(), trigger=("messages", 4), keep=("messages", 2))
    edit = {"type": "edit", "edited_action": {"name": "announce", "args": {"text": "hush-edit"}}}
    with names["saver"] as saver:
        agent = create_deep_agent(
            ScriptedModel(script=script),
            [announce],
            middleware=[summary, TodoListMiddleware(), saver.ledger.middleware(tools=["announce"])],
            interrupt_on={"announce": True},
            checkpointer=saver,
        )
        agent.invoke({"messages": "hush-input"}, config("t"))
        with pytest.raises(RuntimeError, match="hush-error"):
            agent.invoke(Command(resume={"decisions": [edit]}), config("t"))

    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert words_in(files) >= {"input", "file", "todo", "subagent", "summary", "question", "edit", "result", "error"}
    assert words_in(file for file in files if ".local" not in file.parts) == set()
