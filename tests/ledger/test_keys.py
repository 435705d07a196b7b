"""Business keys: where only they can tell a retry, and what they promise."""

import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from langgraph.func import entrypoint, task
from pydantic import SecretStr

from repo_checkpointer import ConflictError, RepoSaver, UsageError

from ..backends.children import together
from ..support import config
from . import scenes
from .scenes import by_amount
from .support import ASK, RETRY, Fails, done, refund_function


def input_sent_again(saver, mode, refund):
    agent = scenes.agent(saver, mode, refund)
    for _ in range(2):
        mode.invoke(agent, ASK)


def time_travel_to_before_the_model(saver, mode, refund):
    agent = scenes.agent(saver, mode, refund)
    mode.invoke(agent, ASK)
    mode.invoke(agent, None, [s for s in agent.get_state_history(config()) if s.next == ("model",)][-1].config)


def fork_into_a_plain_node(saver, mode, refund, scene=scenes.plain_node):
    graph = scene(saver, mode, refund)
    mode.invoke(graph, {})
    mode.invoke(graph, None, list(graph.get_state_history(config()))[1].config)


def fork_into_a_subgraph(saver, mode, refund):
    fork_into_a_plain_node(saver, mode, refund, scenes.subgraph_none)


def retry_of_a_subgraphs_parent(saver, mode, refund):
    subgraph, fails = scenes.plain_node(None, mode, refund), Fails()

    async def node(state):
        await done(mode.run(subgraph, {}))
        fails()

    mode.invoke(mode.retrying(saver, node), {})


def retry_of_an_entrypoint(saver, mode, refund):
    pay, fails = task(refund), Fails()

    @entrypoint(checkpointer=saver, retry_policy=RETRY)
    @mode.node
    async def flow(_):
        await done(pay(5))
        fails()

    mode.invoke(flow, {})


def tasks_that_change_order(saver, mode, refund):
    order, fails = [task(refund), task(mode.body(lambda amount: amount), name="look_up")], Fails()

    @entrypoint(checkpointer=saver)
    @mode.node
    async def flow(_):
        for step in order:
            await done(step(5))
        order.reverse()
        fails()

    with pytest.raises(ConnectionError):
        mode.invoke(flow, {})
    mode.invoke(flow, None)


@pytest.mark.parametrize(
    "case", [fork_into_a_plain_node, fork_into_a_subgraph, retry_of_a_subgraphs_parent, retry_of_an_entrypoint]
)
@pytest.mark.parametrize("key", [None, by_amount], ids=["no key", "business key"])
def test_a_fork_and_what_a_retry_starts_anew_need_no_business_key(file_saver, effects, mode, case, key):
    case(file_saver, mode, file_saver.ledger.once(refund_function(effects, mode), key=key))
    assert effects.all == [5]


@pytest.mark.parametrize("case", [input_sent_again, time_travel_to_before_the_model, tasks_that_change_order])
@pytest.mark.parametrize(("key", "expected"), [(None, [5, 5]), (by_amount, [5])], ids=["no key", "business key"])
def test_a_call_with_no_stable_place_needs_a_business_key(file_saver, effects, mode, case, key, expected):
    case(file_saver, mode, file_saver.ledger.once(refund_function(effects, mode), key=key))
    assert effects.all == expected


def test_a_key_holds_across_threads_and_outside_any_graph(saver, effects, mode):
    refund = saver.ledger.once(refund_function(effects, mode), key=by_amount)
    graph = scenes.plain_node(saver, mode, refund)
    assert [mode.invoke(graph, {}, config(name))["results"] for name in "ab"] == [["receipt 1"]] * 2
    saver.delete_thread("a")
    assert (mode.call(refund, 5), mode.call(refund, amount=6)) == ("receipt 1", "receipt 2")
    assert [(call.business_key, call.thread_id) for call in saver.ledger.calls()] == [(5, "a"), (6, None)]


def test_a_key_with_other_arguments_is_an_error_that_shows_both(saver, effects):
    @saver.ledger.once(key=lambda order_id, **_: order_id)
    def refund(order_id, amount, note=""):
        return effects.add(amount)

    assert refund("17", 5) == refund(amount=5, order_id="17", note="")
    with pytest.raises(ConflictError, match=r'key "17".*"amount": 5.*"amount": 500'):
        refund("17", 500)
    assert effects.all == [5]


def test_a_number_or_a_uuid_and_its_text_are_one_key(file_saver, effects):
    for key in (17, uuid4()):
        for form in (key, str(key)):
            file_saver.ledger.once(refund_function(effects), key=lambda form=form: form)(5)
    assert effects.all == [5, 5]


def test_each_tool_has_keys_of_its_own(file_saver, effects):
    for name in ("refund", "email"):
        file_saver.ledger.once(refund_function(effects), key=by_amount, name=name)(5)
    assert effects.all == [5, 5]


def test_two_functions_of_one_name_cannot_share_keys_by_accident(file_saver, effects):
    ours, theirs = refund_function(effects), refund_function(effects)
    theirs.__module__ = "billing"
    file_saver.ledger.once(ours, key=by_amount)
    with pytest.raises(UsageError, match=r"billing\.refund would share"):
        file_saver.ledger.once(theirs, key=by_amount)


def test_a_key_with_another_secret_is_an_error(file_saver, effects):
    @file_saver.ledger.once(key=lambda user: user)
    def set_password(user, password):
        return effects.add(user)

    assert set_password("ann", SecretStr("one")) == set_password("ann", SecretStr("one"))
    with pytest.raises(ConflictError):
        set_password("ann", SecretStr("two"))
    assert effects.all == ["ann"]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (lambda amount: None, "returned None"),
        (lambda amount: "", "names nothing"),
        (lambda order_id: order_id, "arguments by name: amount"),
        (lambda amount: SecretStr("x"), "holds a secret"),
    ],
)
def test_a_bad_key_is_refused_before_the_effect(file_saver, effects, key, cause):
    with pytest.raises(UsageError, match=cause):
        file_saver.ledger.once(refund_function(effects), key=key)(5)
    assert effects.all == []


def test_a_call_that_needs_its_own_key_is_an_error_and_no_deadlock(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects, before=lambda: refund(5)), key=by_amount)
    with pytest.raises(UsageError, match="calls itself"):
        refund(5)


def test_threads_that_race_for_a_key_all_get_the_one_result(saver, effects):
    start, refund = threading.Barrier(8), saver.ledger.once(refund_function(effects), key=by_amount)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: (start.wait(), refund(5))[1], range(8))) == {"receipt 1"}
    assert effects.all == [5]


def _pay_all(_number, location, effects):
    with RepoSaver(location) as saver:
        refund = saver.ledger.once(refund_function(effects), key=by_amount)
        for amount in range(15):
            refund(amount)


def test_processes_that_race_for_keys_pay_each_once(location, effects):
    together(_pay_all, 3, location, effects)
    assert effects.all == list(range(15))
