import json
import re
import shlex

import pytest

from tests.support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
README = PAGES[0].read_text()


def without_ids(text):
    return re.sub(r'"(saved_at|id|checkpoint|digest)": "[^"]+"', r'"\1": ""', text)


def test_the_readme_runs_and_shows_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    program, checked = {}, []
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", README):
        checked.append(language)
        if language == "python":
            exec(compile(block, "README.md", "exec", dont_inherit=True), program)
        elif language == "json":
            assert json.loads(block)["values"] == {"euros": 40}
            assert without_ids((tmp_path / ".checkpoints/threads/order-17/state.json").read_text()) == without_ids(
                block
            )
        elif language == "console":
            for line in block.splitlines():
                assert cli(None, *shlex.split(line)[2:]).exit_code == 0
        elif language == "text":
            assert capsys.readouterr().out == block
    assert checked == ["python", "sh", "json", "console", "python", "text"]


def test_the_readme_lists_every_page():
    assert set(re.findall(r"(?m)^\| \[.+?\]\(docs/(.+?)\)", README)) == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]+`", "code", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
