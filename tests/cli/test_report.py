import json
import os
import re
import shutil
import subprocess
from html import unescape
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from langchain_core.messages import HumanMessage
from rich.cells import cell_len

from repo_checkpointer import RepoSaver, RepoStore
from tests.cli import stories
from tests.cli.stories import data, error, out
from tests.internals import draw
from tests.support import ROOT, Order, chat_graph, cli, config, line_graph, log_path, put

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")

# The report runs no script but its own, so a page around it measures it.
PROBE = """<!doctype html><body><iframe src="report.html" width="%d" height="900"></iframe><pre></pre><script>
const search = %s;
onload = () => {
  const page = frames[0].document, style = frames[0].getComputedStyle(page.body);
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, ink: style.color, paper: style.backgroundColor,
    tags: [...new Set([...page.querySelectorAll("*")].map(element => element.localName))],
    scripts: [...page.scripts].map(script => script.text), found: search ? search(page) : null,
    injected: page.querySelectorAll("#injected, [onerror]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    height: page.documentElement.scrollHeight,
    fetched: frames[0].performance.getEntriesByType("resource").length,
  });
};
</script>"""


def in_browser(location, tmp_path, *, dark=False, width=1200, search="null"):
    out(location, "report", "-o", tmp_path / "report.html")
    (probe := tmp_path / "probe.html").write_text(PROBE % (width, search))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking".split()  # noqa: SIM905
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", f"--blink-settings=preferredColorScheme={0 if dark else 1}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    done = subprocess.run([CHROMIUM, *flags, "--dump-dom", probe.as_uri()], capture_output=True, text=True, timeout=180)
    return json.loads(unescape(re.search(r"<pre>(.*)</pre><script>", done.stdout, re.S)[1]))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


class Elements(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


@pytest.fixture(scope="module")
def thousand(tmp_path_factory):
    """1,000 checkpoints that each add 500 bytes to a conversation, with a fork half way."""
    folder = tmp_path_factory.mktemp("thousand") / ".checkpoints"
    messages, parent = [], None
    with RepoSaver(folder) as saver:
        for step in range(1000):
            metadata = {"source": "loop", "step": step, "parents": {}}
            if step == 500:
                put(saver, {"messages": messages, "note": "a dead end"}, parent=parent, metadata=metadata)
            messages = [*messages, HumanMessage(f"message {step} ".ljust(500, "x"), id=str(step))]
            parent = put(saver, {"messages": messages}, parent=parent, metadata=metadata)
    return folder


def test_the_page_has_the_threads_the_steps_the_conversation_and_the_ledger(saver, location):
    stories.tell_all(saver)
    saver.ledger.once(lambda to: "sent", name="email", key=lambda to: to)("ada")
    text = words_of(out(location, "report", "-o", "-"))
    for expected in (
        "7 threads:",
        "Question from approve Pay 100?",
        "Error in charge LookupError('no such customer')",
        "fork from step 0",
        "~ amount 1 → 7",
        "Conversation human question 0 ai reply 1",
        "Ledger refund in doubt",
        "Open subgraph legal",
        'email(to="ada") → "sent"',
    ):
        assert expected in text


def test_the_page_refers_only_to_itself(gallery):
    elements = Elements(out(gallery, "report", "-o", "-")).found
    ids = {attributes["id"] for _, attributes in elements if "id" in attributes}
    links = [value for _, attributes in elements for name, value in attributes.items() if name in ("href", "src")]
    assert links and all(link[0] == "#" and link[1:] in ids for link in links)
    [policy] = [a["content"] for _, a in elements if a.get("http-equiv") == "Content-Security-Policy"]
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy


def test_one_thread_or_the_newest_few_can_be_chosen(gallery):
    assert [row["thread_id"] for row in data(gallery, "report", "order")["threads"]] == ["order"]
    view = data(gallery, "report", "--limit", "2")
    assert (len(view["threads"]), [detail["thread_id"] for detail in view["details"]]) == (7, ["fork", "nested"])


def test_a_file_that_cannot_or_must_not_be_written_is_an_error(gallery, tmp_path):
    assert "either -o FILE or --json" in error(gallery, "report")
    assert "No such file or directory" in error(gallery, "report", "-o", tmp_path / "no" / "report.html")
    assert "inside the store" in error(gallery, "report", "-o", gallery / "store.json")


def test_a_damaged_thread_is_named_in_the_page_and_fails_the_command(file_saver, folder, tmp_path):
    stories.interrupted(file_saver)
    stories.finished(file_saver)
    file_saver.close()
    log_path(folder, "order").write_bytes(log_path(folder, "order").read_bytes().replace(b"100", b"900"))
    assert cli(folder, "report", "-o", tmp_path / "report.html").exit_code == 1
    page = (tmp_path / "report.html").read_text()
    assert "its checksum does not match" in page and "question 1" in page


def test_forks_get_lanes_of_their_own_and_no_two_dots_meet(file_saver, folder):
    graph = stories.finished(file_saver, turns=8)
    for back in (3, 4, 9, 10, 1, 20):
        graph.invoke({"messages": ["again"]}, list(graph.get_state_history(config("chat")))[back].config)
    dots = draw(data(folder, "log", "chat")).dots
    assert len({(dot.x, dot.y) for dot in dots}) == len(dots)
    assert {dot.y == dots[0].y for dot in dots if dot.event["on_latest_branch"]} == {True}
    assert {dot.y > dots[0].y for dot in dots if not dot.event["on_latest_branch"]} == {True}
    assert sum(bool(dot.event["forked_from"]) for dot in dots) == 6


def test_a_thousand_checkpoints_make_a_page_in_step_with_their_content(thousand):
    page = out(thousand, "report", "-o", "-")
    assert all(f"message {step} x" in page for step in range(1000))
    assert len(page) < 3 * 1000 * 500
    picture = draw(data(thousand, "log", "t"))
    assert len(picture.dots) < 20 and picture.width <= 1200
    assert len(picture.dots) + sum(edge.skipped for edge in picture.edges) == 1001


def words_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def test_those_that_need_a_person_come_first_and_are_the_ones_shown_in_full(gallery):
    page = out(gallery, "report", "--limit", "2", "-o", "-")
    listed = [words_of(cell) for cell in re.findall(r'<td class="name">(.*?)<td', page)]
    assert listed == ["refund", "nested", "order", "broken", "paused", "fork", "chat"]
    assert re.findall(r"<h2>(\w+)", page) == ["refund", "nested"]
    assert "5 need a person" in page


def test_the_index_has_the_user_and_the_opening_message_but_no_private_one(folder):
    with RepoSaver(folder) as saver:
        for said in ("Where is\nmy parcel?", "Hello?"):
            chat_graph(saver).invoke({"messages": [said]}, config("chat") | {"metadata": {"user_id": "ann"}})
        stories.interrupted(saver)
    with RepoSaver(folder, private=["messages"]) as saver:
        chat_graph(saver).invoke({"messages": [("user", "confidential")]}, config("private"))
    rows = {
        row["thread_id"]: (row["user"], row["opening"]) for row in data(folder, "report", "--limit", "0")["threads"]
    }
    assert (rows["chat"], rows["order"]) == (("ann", "Where is my parcel?"), (None, '{"amount": 100}'))
    page = words_of(out(folder, "report", "--limit", "0", "-o", "-"))
    assert "chat done ann Where is my parcel?" in page and "confidential" not in page


def test_facts_are_listed_and_receipts_only_by_their_namespace(folder):
    with RepoStore(folder) as store:
        store.put(("users", "ann"), "drink", {"text": "Tea.\nNo <b>milk"})
        store.put(("working_memory_receipts", "abc"), "call-1", {"state": "done"}, index=False)
    page = out(folder, "report", "-o", "-")
    assert "users.ann drink text: Tea. No <b>milk" in words_of(page) and "call-1" not in page
    assert [row["key"] for row in data(folder, "facts", "list")] == ["drink"]
    assert [row["key"] for row in data(folder, "facts", "list", "working_memory_receipts")] == ["call-1"]
    log = next((folder / "facts/users/ann").glob("*.jsonl"))
    log.write_bytes(log.read_bytes().replace(b"Tea", b"Tee") * 2)
    damaged = cli(folder, "report", "-o", "-")
    assert damaged.exit_code == 1 and log.name in damaged.stdout


def test_an_error_and_a_value_have_their_lines_and_text_that_looks_like_a_number_its_quotes(file_saver, folder):
    stories.failed(file_saver, message="no such customer\nin C:\\new")
    note = {"amount": "12", "paid": 12, "letter": "Dear Ann,\nthanks"}
    line_graph(Order, file_saver, ("write", lambda state: {"note": note})).invoke({"amount": 1}, config())
    page = unescape(out(folder, "report", "-o", "-"))
    assert "LookupError: no such customer\nin C:\\new" in page
    assert 'amount: "12"\npaid: 12\nletter:\n  Dear Ann,\n  thanks' in page


def test_labels_in_the_picture_leave_room_between_them(file_saver, folder):
    nodes = [(f"{name}{i}", lambda state: {"amount": 2}) for i in range(4) for name in ("W" * 30, "確認" * 9)]
    line_graph(Order, file_saver, *nodes).invoke({"amount": 1}, config())
    for left, right in pairwise(draw(data(folder, "log", "t")).dots):
        assert (cell_len(left.label) + cell_len(right.label)) / 2 * 6.7 + 10 < right.x - left.x


SEARCH = """page => [["", ""], ["REFUND my", ""], ["", "needs"], ["nested", "done"]].map(([text, status]) => {
  page.querySelector("#filter input").value = text;
  page.querySelector("#filter select").value = status;
  page.querySelector("#filter input").dispatchEvent(new Event("input", {bubbles: true}));
  return [...page.querySelectorAll("td.name")].filter(cell => cell.offsetHeight).map(cell => cell.innerText);
})"""


@needs_chromium
def test_in_a_narrow_browser_the_index_can_be_filtered(gallery, tmp_path):
    page = in_browser(gallery, tmp_path, width=400, search=SEARCH)
    everything, by_text, by_status, by_both = page["found"]
    assert (len(everything), by_text, by_status, by_both) == (7, ["refund"], everything[:5], [])
    assert page["overflow"] == 0


@needs_chromium
def test_in_a_browser_hostile_text_stays_text(hostile, tmp_path):
    page = in_browser(hostile, tmp_path, width=400)
    assert page["title"] == "Checkpoints"
    assert '<script>document.title="hacked"</script>' in page["text"] and "{{ 7*7 }}" in page["text"]
    assert "\u202e" not in page["text"]
    assert "img" not in page["tags"]
    assert page["scripts"] == [(ROOT / "repo_checkpointer/_views/templates/filter.js").read_text(encoding="utf-8")]
    assert (page["injected"], page["fetched"], page["overflow"]) == (0, 0, 0)
    assert brightness(page["ink"]) < 60 and brightness(page["paper"]) > 230


@needs_chromium
def test_in_a_dark_browser_a_thousand_checkpoints_are_a_few_screens(thousand, tmp_path):
    page = in_browser(thousand, tmp_path, dark=True)
    assert brightness(page["ink"]) > 200 and brightness(page["paper"]) < 40
    assert "message 999" in page["text"] and "more steps" in page["text"]
    assert page["overflow"] == 0 and page["height"] < 8 * 900
