"""Hashes of arguments leave secrets out, so calls from format 1 must still be found by what it took for secrets."""

import shutil
import zipfile
from pathlib import Path

import pytest
from langgraph.types import Command

from repo_checkpointer import ConflictError, RepoSaver
from tests.formats.look_alike_runs import ARGUMENTS, BASE64, LINK, OTHER_LINK, Desk
from tests.support import config

THIRD_LINK = "https://news.example/sk-innovation-names-its-new-chief"


@pytest.fixture
def old_store(folder):
    with zipfile.ZipFile(Path(__file__).with_name("format_1_look_alikes.zip")) as archive:
        archive.extractall(folder)
    return folder


def finish(graph, thread_id):
    """Answer both questions, so that the node makes its calls twice more."""
    graph.invoke(Command(resume="yes"), config(thread_id))
    return graph.invoke(Command(resume="yes"), config(thread_id))["results"]


@pytest.mark.filterwarnings("ignore:Secret .* is not on this machine")
@pytest.mark.parametrize("is_clone", [False, True])
def test_a_paused_run_repeats_no_call_with_or_without_a_business_key(old_store, is_clone):
    if is_clone:
        shutil.rmtree(old_store / ".local")
    desk = Desk(RepoSaver(old_store))
    assert {name: finish(desk.posting(name), name) for name in ARGUMENTS} == {
        name: ["post 1", "post 2"] for name in ARGUMENTS
    }
    assert desk.effects == []


def test_recorded_calls_that_differ_in_a_look_alike_each_get_their_own_result(old_store):
    desk = Desk(RepoSaver(old_store))
    graph = desk.graph(lambda: [desk.post(OTHER_LINK), desk.post(LINK), desk.post(THIRD_LINK)])
    assert (finish(graph, "two"), desk.effects) == (["post 2", "post 1", "post 1"], [THIRD_LINK])


def test_a_recorded_call_does_not_pass_for_one_with_another_look_alike(old_store):
    desk = Desk(RepoSaver(old_store))
    with pytest.raises(ConflictError, match="retry diverged"):
        finish(desk.graph(lambda: [desk.post(THIRD_LINK)]), "link")
    with pytest.raises(ConflictError, match="business key"):
        desk.keyed("link", THIRD_LINK)
    assert desk.effects == []


@pytest.mark.parametrize("is_fork", [False, True])
def test_a_models_call_is_known_on_a_resume_and_in_a_fork(old_store, is_fork):
    desk = Desk(RepoSaver(old_store))
    agent = desk.agent()
    start = agent.update_state(config("agent"), None, as_node="model") if is_fork else config("agent")
    assert (agent.invoke(None, start)["messages"][-1].text, desk.effects) == ("Done: post 1", [])


def test_a_token_inside_a_newly_named_secret_does_not_hide_a_recorded_call(folder):
    # Commit b2e0a67 recorded this call, and took only the end of the text for a secret.
    shutil.unpack_archive(Path(__file__).with_name("format_1_token_in_secret.zip"), folder)
    desk = Desk(RepoSaver(folder))
    graph = desk.graph(lambda: [desk.post({"AccountKey": f"{BASE64}AIza{'Qw3r' * 10}"})])
    assert (finish(graph, "t"), desk.effects) == (["post 1"], [])


def test_new_calls_that_differ_only_in_a_look_alike_are_two_calls(file_saver):
    desk = Desk(file_saver)
    links = [LINK]
    graph = desk.graph(lambda: [desk.post(link) for link in links])
    graph.invoke({}, config())
    links[:] = [OTHER_LINK]
    with pytest.raises(ConflictError, match="retry diverged"):
        graph.invoke(Command(resume="yes"), config())
    assert [desk.keyed(link, "as a key") for link in (LINK, OTHER_LINK, LINK)] == ["post 2", "post 3", "post 2"]
