"""What LangGraph asks of a saver beyond its conformance suite."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint

from repo_checkpointer import ConflictError, RepoSaver, UsageError
from tests.support import Order, config, files_in, latest_values, line_graph, put

THREAD_IDS = ["p:q", "P:Q", "p/q", "p-q", "..", ".git", "NUL", "nul", "alice@example.com", "a" * 600, "a" * 601]
THREAD_IDS += [0, "", " ", "é", "e\u0301", "a\x00b", "a\nb", "%_", "../../x", uuid.UUID(int=1)]


def ids(found):
    return [item.config["configurable"]["checkpoint_id"] for item in found]


def test_any_id_is_a_thread_of_its_own(saver):
    for n, thread_id in enumerate(THREAD_IDS):
        put(saver, {"n": n}, thread_id)
    assert [latest_values(saver, thread_id)["n"] for thread_id in THREAD_IDS] == list(range(len(THREAD_IDS)))
    assert {t.config["configurable"]["thread_id"] for t in saver.list(None)} == set(map(str, THREAD_IDS))


def test_thread_folders_stay_inside_the_store_and_suit_every_file_system(file_saver, folder):
    for thread_id in THREAD_IDS:
        put(file_saver, {}, thread_id, ns="../../escape:1")
    names = [path.name for path in (folder / "threads").iterdir()]
    assert [path.name for path in folder.parent.iterdir()] == [folder.name]
    assert len({name.lower() for name in names}) == len(THREAD_IDS)
    assert all(name.isascii() and len(name) <= 64 and not set(name) & set(":|/\\. \n") for name in names)
    assert "nul" not in names and "0" in names


def test_an_empty_saver_is_truthy(file_saver):
    assert file_saver


def test_a_config_without_a_thread_is_a_clear_error(file_saver):
    with pytest.raises(UsageError, match="thread_id"):
        file_saver.get_tuple({"configurable": {}})


@pytest.mark.parametrize(
    "name",
    ["api_key", "OPENAI_API_KEY", "apiKey", "x-api-key", "db_password", "access_token", "Authorization", "secret"],
)
def test_a_credential_in_the_config_is_in_no_file(file_saver, folder, name):
    graph = line_graph(Order, file_saver, ("node", lambda state: {"amount": 1}))
    graph.invoke({}, config(**{name: "opensesame"}, max_tokens=5, user_id="u7"))
    assert not any(b"opensesame" in data for data in files_in(folder).values())
    assert graph.get_state(config()).metadata.items() >= {"max_tokens": 5, "user_id": "u7"}.items()


def test_a_child_is_the_latest_even_if_its_id_sorts_first(saver):
    parent = put(saver, {"n": 1}, id="9")
    child = put(saver, {"n": 2}, parent=parent, id="1")
    assert latest_values(saver) == {"n": 2}
    assert ids(saver.list(config())) == ["1", "9"]
    assert ids(saver.list(config(), before=child)) == ["9"]


def test_before_may_name_another_namespace_or_an_unknown_id(saver):
    put(saver, {}, ns="sub", id="7")
    root = put(saver, {}, id="1")
    put(saver, {}, ns="sub", id="3")
    assert ids(saver.list(config(checkpoint_ns="sub"), before=root)) == ["7"]
    assert ids(saver.list(config(checkpoint_ns="sub"), before=config(checkpoint_id="5"))) == ["3"]


def test_putting_an_id_again_replaces_it_in_place_and_spares_its_children(saver, location):
    rows = ["x" * 60, "y" * 60]
    first = put(saver, {"rows": rows}, id="1")
    put(saver, {"rows": [*rows, "z"]}, parent=first, id="2")
    put(saver, {"rows": ["other"]}, id="1")
    with RepoSaver(location) as fresh:
        assert [t.checkpoint["channel_values"]["rows"] for t in fresh.list(config())] == [[*rows, "z"], ["other"]]


def test_writes_may_come_first_and_are_ordered_by_task_path(saver):
    early = config(checkpoint_ns="", checkpoint_id="1")
    saver.put_writes(early, [("c", "late")], "a-task", "~2")
    saver.put_writes(early, [("c", "soon"), ("d", 0)], "b-task", "~1")
    assert saver.get_tuple(config()) is None
    put(saver, {}, id="1")
    assert [value for _, _, value in saver.get_tuple(config()).pending_writes] == ["soon", 0, "late"]


def test_the_first_write_wins_but_special_channels_overwrite(saver):
    saved = put(saver, {})
    saver.put_writes(saved, [("c", 1), ("__error__", "old")], "task")
    saver.put_writes(saved, [("c", 2), ("__error__", "new"), ("d", 3)], "task")
    assert [w[1:] for w in saver.get_tuple(saved).pending_writes] == [("__error__", "new"), ("c", 1), ("d", 3)]


def test_values_count_even_without_new_versions(saver):
    parent = put(saver, {"a": 1, "b": 1})
    saver.put(parent, {**empty_checkpoint(), "channel_values": {"a": 2}}, {}, {})
    assert latest_values(saver) == {"a": 2}


@pytest.mark.parametrize("new", [True, 1.0, "1"])
def test_a_change_in_place_is_seen_down_to_its_type(file_saver, folder, new):
    messages = [AIMessage("hello", additional_kwargs={"n": 1}) for _ in range(3)]
    rows = [{"n": 1} for _ in range(20)]
    parent = put(file_saver, {"messages": messages, "rows": rows})
    messages[1].additional_kwargs["n"] = rows[7]["n"] = new
    messages[2].content = "changed"
    put(file_saver, {"messages": messages, "rows": rows}, parent=parent)
    for values in (latest_values(file_saver), latest_values(RepoSaver(folder))):
        assert [type(m.additional_kwargs["n"]) for m in values["messages"]] == [int, type(new), int]
        assert (type(values["rows"][7]["n"]), values["messages"][2].content) == (type(new), "changed")
    assert file_saver.get_tuple(parent).checkpoint["channel_values"]["messages"][2].content == "hello"


def test_a_read_gives_fresh_objects(file_saver):
    put(file_saver, {"messages": [AIMessage("hi")], "rows": [{"tags": []} for _ in range(9)]})
    first = latest_values(file_saver)
    first["messages"][0].tool_calls.append("x")
    first["rows"][0]["tags"].append("x")
    assert latest_values(file_saver) == {"messages": [AIMessage("hi")], "rows": [{"tags": []}] * 9}


async def test_an_async_put_stores_the_values_as_they_were_before_it_waited(file_saver):
    values = {"rows": [1]}
    saving = asyncio.create_task(file_saver.aput(config(), {**empty_checkpoint(), "channel_values": values}, {}, {}))
    await asyncio.sleep(0)
    values["rows"].append(2)
    await saving
    assert latest_values(file_saver) == {"rows": [1]}


def test_a_filter_is_literal_matches_by_type_and_comes_before_the_limit(saver):
    for n, flag in enumerate([1, True, "1", 1]):
        put(saver, {}, id=str(n), metadata={"flag": flag, "a.b'": {"c": [n]}})
    assert ids(saver.list(config(), filter={"flag": 1})) == ["3", "0"]
    assert ids(saver.list(config(), filter={"flag": True}, limit=1)) == ["1"]
    assert ids(saver.list(None, filter={"a.b'": {"c": [2]}})) == ["2"]
    assert ids(saver.list(config(), limit=0)) == []


def test_listing_all_threads_is_newest_first(saver):
    for n, thread_id in enumerate("abab"):
        put(saver, {}, thread_id, id=str(n))
    assert ids(saver.list(None)) == ["3", "2", "1", "0"]
    assert ids(saver.list(None, limit=3)) == ["3", "2", "1"]


def test_a_write_goes_through_while_a_list_is_half_read(saver):
    for n in range(3):
        put(saver, {}, id=str(n))
    listing = saver.list(config())
    next(listing)
    with ThreadPoolExecutor() as pool:
        pool.submit(put, saver, {"n": 1}).result(timeout=30)
    assert ids(listing) == ["1", "0"]
    assert latest_values(saver) == {"n": 1}


def test_a_late_save_does_not_bring_a_deleted_thread_back(saver, location):
    saved = put(saver, {"n": 1})
    with RepoSaver(location) as other:
        other.delete_thread("t")
    with pytest.raises(ConflictError, match="stays deleted"):
        put(saver, {"n": 2}, parent=saved)
    with pytest.raises(ConflictError, match="stays deleted"):
        saver.put_writes(saved, [("n", 2)], "task")
    assert list(saver.list(None)) == []
    put(saver, {"n": 3})
    assert latest_values(saver) == {"n": 3}


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_run_whose_thread_is_deleted_leaves_no_file(file_saver, folder, durability):
    def delete(state):
        while file_saver.get_tuple(config()) is None or file_saver.get_tuple(config()).metadata["step"] < 0:
            threading.Event().wait(0.01)
        RepoSaver(folder).delete_thread("t")

    graph = line_graph(Order, file_saver, delete, ("b", lambda state: {"amount": 1}), ("c", lambda state: {"note": 1}))
    with pytest.raises(ConflictError, match="deleted"):
        graph.invoke({}, config(), durability=durability)
    file_saver.close()
    assert list((folder / "threads").iterdir()) == []


def test_a_copy_is_refused_over_an_existing_thread(saver):
    put(saver, {"n": 1}, "a")
    put(saver, {"n": 2}, "b")
    with pytest.raises(ConflictError, match="already exists"):
        saver.copy_thread("a", "b")
    assert latest_values(saver, "b") == {"n": 2}


def test_a_copy_has_its_own_artifacts(saver):
    put(saver, {"text": "x" * 100_000}, "a")
    saver.copy_thread("a", "b")
    saver.prune(["a"], strategy="delete_all")
    assert saver.get_tuple(config("a")) is None
    assert latest_values(saver, "b") == {"text": "x" * 100_000}


def test_an_unknown_prune_strategy_deletes_nothing(file_saver):
    put(file_saver, {"n": 1})
    with pytest.raises(UsageError, match="keep_latest"):
        file_saver.prune(["t"], strategy="all")
    assert latest_values(file_saver) == {"n": 1}


def test_text_versions_from_another_saver_go_on_as_text(file_saver):
    current = f"{9:032}.0.5"
    assert current < file_saver.get_next_version(current, None) < f"{11:032}"


def test_a_task_path_of_none_counts_as_no_path(file_saver):
    saved = put(file_saver, {})
    file_saver.put_writes(saved, [("note", 1)], "task", None)
    assert file_saver.get_tuple(saved).pending_writes == [("task", "note", 1)]
