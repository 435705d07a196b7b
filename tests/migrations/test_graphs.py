"""A thread that the old program left must end, under the new one, as if the new one had run it all."""

import dataclasses
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel, LastValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import create_model

from repo_checkpointer import RepoSaver
from tests.support import config, files_in, line_graph, read_snapshot

from .support import migrate, rename, rename_with_default, steps


def extend(value, writes):
    return value + [item for write in writes for item in write]


CHANNELS = {
    "plain": lambda: list,
    "reducer": lambda: Annotated[list, operator.add],
    "delta": lambda: Annotated[list, DeltaChannel(extend)],
    "snapshots": lambda: Annotated[list, DeltaChannel(extend, snapshot_frequency=2)],
}


def state_of(field, channel):
    return TypedDict("State", {field: CHANNELS[channel](), "seen": Annotated[list, operator.add]})


def writer(name, field, value, ran):
    return name, lambda state: ran.append(name) or {field: value}


def asker(field):
    return "ask", lambda state: {"seen": [interrupt("Go on?"), state[field]]}


def reader(field):
    return "read", lambda state: {"seen": [state[field]]}


def line(field, channel, saver, ran):
    nodes = [writer(name, field, [name], ran) for name in "abcd"]
    return line_graph(state_of(field, channel), saver, *nodes, asker(field), writer("e", field, ["e"], ran))


def siblings(field, channel, saver, ran, value=("sibling",)):
    builder = StateGraph(state_of(field, channel))
    value = value if isinstance(value, Overwrite) else list(value)
    for name, node in (asker(field), writer("sibling", field, value, ran), reader(field)):
        builder.add_node(name, node)
    builder.add_edge(START, "ask").add_edge(START, "sibling").add_edge(["ask", "sibling"], "read")
    return builder.compile(checkpointer=saver)


def sibling_that_empties(*args):
    return siblings(*args, value=())


def sibling_that_overwrites(*args):
    return siblings(*args, value=Overwrite([]))


def sends(field, channel, saver, ran):
    def work(arg):
        answer = interrupt("Go on?") if arg[field] == ["slow"] else ran.append("quick")
        return {"seen": [answer, arg[field]]}

    builder = StateGraph(state_of(field, channel)).add_node("work", work)
    builder.add_conditional_edges(START, lambda _: [Send("work", {field: [name]}) for name in ("quick", "slow")])
    return builder.compile(checkpointer=saver)


def send_of_a_finished_sibling(field, channel, saver, ran):
    def fan(state):
        ran.append("fan")
        return Command(goto=Send("read", {field: []}), update={field: ["fan"]})

    builder = StateGraph(state_of(field, channel)).add_node(fan).add_node(*asker(field)).add_node(*reader(field))
    return builder.add_edge(START, "ask").add_edge(START, "fan").compile(checkpointer=saver)


def subgraph(field, channel, saver, ran):
    return line_graph(state_of(field, channel), saver, ("inner", siblings(field, channel, None, ran)), reader(field))


CASES = [
    *((make, channel) for make in (line, siblings, subgraph) for channel in CHANNELS),
    (sibling_that_empties, "plain"),
    (sibling_that_overwrites, "reducer"),
    (sibling_that_overwrites, "delta"),
    (sends, "reducer"),
    (send_of_a_finished_sibling, "plain"),
]


def finish(graph):
    waiting = graph.get_state(config()).values
    result = graph.invoke(Command(resume="yes"), config())
    # Before the input is applied, a step's default is there, and a fresh run has nothing.
    past = [(state.next, state.values) for state in graph.get_state_history(config())][:-1]
    return waiting, result, past


@pytest.mark.parametrize("step", [rename(), rename_with_default], ids=["guarded", "default"])
@pytest.mark.parametrize(("make", "channel"), CASES)
def test_a_waiting_thread_ends_as_if_the_new_program_had_run_it(tmp_path, make, channel, step):
    wanted_runs = []
    fresh = make("risks", channel, InMemorySaver(), wanted_runs)
    fresh.invoke({"risks": ["given"]}, config())
    wanted = finish(fresh)

    for for_good in (False, True):
        folder, ran, migrations = tmp_path / str(for_good), [], steps(step)
        with RepoSaver(folder) as old:
            make("blockers", channel, old, ran).invoke({"blockers": ["given"]}, config())
        if for_good:
            assert migrate(folder, migrations)
            assert not [name for name, data in files_in(folder).items() if b"blockers" in data]
            migrations = steps(lambda state: pytest.fail("Nothing is left to upgrade."))
        with RepoSaver(folder, migrations=migrations) as new:
            assert finish(make("risks", channel, new, ran)) == wanted
        assert sorted(ran) == sorted(wanted_runs)


@pytest.mark.parametrize("channel", CHANNELS)
def test_reading_an_old_thread_writes_nothing(folder, channel):
    with RepoSaver(folder) as old:
        line("blockers", channel, old, []).invoke({}, config())
    before = files_in(folder)
    with RepoSaver(folder, migrations=steps(rename())) as new:
        graph = line("risks", channel, new, [])
        past = [state.values.get("risks") for state in graph.get_state_history(config())]
        assert [risks[-1] for risks in past if risks] == list("dcba")
    assert files_in(folder) == before


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_thread_of_mixed_versions_goes_up_and_down(location, channel):
    migrations = steps(
        rename(), rename("risks", "issues"), down=[rename("risks", "blockers"), rename("issues", "risks")]
    )
    with RepoSaver(location) as first, RepoSaver(location, migrations=steps(rename())) as second:
        line("blockers", channel, first, []).invoke({}, config())
        value = line("risks", channel, second, []).invoke(Command(resume="yes"), config())["risks"]
    assert value == (["e"] if channel == "plain" else list("abcde"))
    with RepoSaver(location, migrations=migrations) as third:
        assert line("issues", channel, third, []).get_state(config()).values["issues"] == value
    for target, field, known in ((1, "blockers", None), (3, "issues", migrations)):
        migrate(location, migrations, target)
        with RepoSaver(location, migrations=known) as saver:
            assert line(field, channel, saver, []).get_state(config()).values[field] == value


def test_the_snapshot_shows_a_delta_channel_under_its_new_name(folder):
    with RepoSaver(folder) as old:
        line("blockers", "delta", old, []).invoke({}, config())
    migrate(folder, steps(rename_with_default))
    assert read_snapshot(folder)["delta_channels"] == {"risks": {"writes": [["a"], ["b"], ["c"], ["d"]]}}


@pytest.fixture(params=["as it is read", "for good"])
def upgraded(request, folder):
    def open_with(migrations, **options):
        if request.param == "for good":
            migrate(folder, migrations)
        return RepoSaver(folder, migrations=migrations, **options)

    return open_with


@pytest.mark.parametrize(
    ("make", "channel"),
    [
        (line, "plain"),
        (line, "snapshots"),
        (sends, "delta"),
        *((sibling_that_overwrites, c) for c in ("reducer", "delta")),
    ],
)
def test_a_step_that_changes_items_reaches_every_one(file_saver, upgraded, make, channel):
    def shout(state):
        return (
            state | {"blockers": [item + "!" for item in state.get("blockers", [])]} if "blockers" in state else state
        )

    if make is sibling_that_overwrites:
        make = lambda *args: siblings(*args, value=Overwrite(["over"]))  # noqa: E731
    make("blockers", channel, file_saver, []).invoke({"blockers": ["given"]}, config())
    before = make("blockers", channel, file_saver, []).get_state(config()).values["blockers"]
    after = make("blockers", channel, upgraded(steps(shout)), []).get_state(config()).values["blockers"]
    assert before
    assert after == [item + "!" for item in before]


class Stop(Exception):
    pass


def input_class(kind, field):
    if kind == "model":
        made = create_model("Input", **{field: (list, []), "note": (str, "none")})
    else:
        made = dataclasses.make_dataclass("Input", [(field, list), ("note", str, "none")])
    made.__module__ = __name__
    return made


@pytest.mark.parametrize("kind", ["dict", "model", "dataclass"])
def test_input_that_was_not_applied_yet_is_upgraded(folder, upgraded, kind):
    def graph(field, saver):
        state = TypedDict("State", {field: list, "note": str}) if kind == "dict" else input_class(kind, field)
        return state, line_graph(state, saver, ("node", lambda state: {"note": "ran"}))

    state, old = graph("blockers", RepoSaver(folder))
    old.invoke(state(blockers=["given"]), config())
    start = list(old.get_state_history(config()))[-1]
    assert start.next == (START,)
    old.checkpointer.close()
    state, new = graph("risks", None)
    new.checkpointer = upgraded(steps(rename()), types=[] if kind == "dict" else [state])
    assert new.invoke(None, start.config) == {"risks": ["given"], "note": "ran"}


def test_a_default_fills_the_state_and_a_copy_of_it_but_is_no_nodes_write(file_saver, upgraded):
    def graph(saver):
        def work(arg):
            return {"seen": [interrupt("Go on?"), arg.get("tags")]}

        class State(TypedDict):
            n: int
            tags: Annotated[list, operator.add]
            seen: Annotated[list, operator.add]

        builder = StateGraph(State).add_node(work).add_node("sibling", lambda state: {"n": 2})
        builder.add_edge(START, "sibling").add_conditional_edges(START, lambda state: Send("work", state))
        return builder.compile(checkpointer=saver)

    graph(file_saver).invoke({"n": 1}, config())
    new = graph(upgraded(steps(lambda state: state | {"tags": state.get("tags") or ["old"]})))
    assert new.invoke(Command(resume="yes"), config()) == {"n": 2, "tags": ["old"], "seen": ["yes", ["old"]]}


def test_a_node_whose_only_write_was_dropped_does_not_run_again(file_saver, upgraded):
    ran = []

    def graph(saver):
        builder = StateGraph(state_of("blockers", "plain")).add_node(*writer("sibling", "blockers", ["x"], ran))
        builder.add_node("ask", lambda state: {"seen": [interrupt("Go on?")]})
        return builder.add_edge(START, "ask").add_edge(START, "sibling").compile(checkpointer=saver)

    graph(file_saver).invoke({}, config())
    new = graph(upgraded(steps(lambda state: {key: value for key, value in state.items() if key != "blockers"})))
    assert new.invoke(Command(resume="yes"), config()) == {"seen": ["yes"]}
    assert ran == ["sibling"]


def test_writes_that_one_task_made_in_two_saves_all_survive(file_saver, upgraded):
    line("blockers", "plain", file_saver, []).invoke({}, config())
    head = file_saver.get_tuple(config()).config
    file_saver.put_writes(head, [("blockers", ["one"])], "task")
    file_saver.put_writes(head, [("blockers", ["ignored"]), ("seen", ["two"])], "task")

    def split(state):
        return state | {"risks": state["blockers"]} if "blockers" in state else state

    writes = upgraded(steps(split)).get_tuple(config()).pending_writes
    found = {channel: value for task, channel, value in writes if task == "task"}
    assert found == {"blockers": ["one"], "risks": ["one"], "seen": ["two"]}


def test_a_renamed_channel_does_not_trigger_a_node_that_has_seen_it(file_saver, upgraded):
    ran = []

    def graph(field, saver):
        nodes = {
            "first": NodeBuilder().subscribe_only(field).do(lambda value: ran.append("first") or 1).write_to("middle"),
            "second": NodeBuilder().subscribe_only("middle").do(lambda value: interrupt("Go on?")).write_to("out"),
        }
        channels = {name: LastValue(object) for name in (field, "middle", "out")}
        return Pregel(nodes=nodes, channels=channels, input_channels=field, output_channels="out", checkpointer=saver)

    graph("blockers", file_saver).invoke(["given"], config())
    new = graph("risks", upgraded(steps(rename())))
    assert new.get_state(config()).next == ("second",)
    assert new.invoke(Command(resume="yes"), config()) == "yes"
    assert ran == ["first"]


def test_the_state_that_a_waiting_tool_call_carries_is_upgraded(file_saver, upgraded):
    def graph(field, saver):
        def tools(arg):
            return {"seen": [interrupt("Go on?"), arg["state"][field]]}

        builder = StateGraph(state_of(field, "plain")).add_node(tools)
        carried = {"__type": "tool_call_with_context", "tool_call": {}}
        builder.add_conditional_edges(START, lambda state: Send("tools", carried | {"state": state}))
        return builder.compile(checkpointer=saver)

    graph("blockers", file_saver).invoke({"blockers": ["given"]}, config())
    result = graph("risks", upgraded(steps(rename()))).invoke(Command(resume="yes"), config())
    assert result["seen"] == ["yes", ["given"]]


async def test_an_async_graph_is_upgraded_too(folder):
    with RepoSaver(folder) as old:
        await line("blockers", "delta", old, []).ainvoke({}, config())
    async with RepoSaver(folder, migrations=steps(rename())) as new:
        result = await line("risks", "delta", new, []).ainvoke(Command(resume="yes"), config())
    assert result["risks"] == list("abcde")
