"""What a call's arguments leave out tells like calls apart. But a retry may bring a new client."""

import asyncio
import re
import time
import weakref
from contextlib import suppress
from datetime import UTC, date, datetime
from ipaddress import ip_address
from types import SimpleNamespace
from typing import Annotated
from unittest.mock import Mock
from uuid import uuid4

import pytest
from langchain_core.tools import InjectedToolArg, tool
from langgraph.types import Command, interrupt
from pydantic import HttpUrl, SecretStr

from repo_checkpointer import ConflictError, InDoubtError, Outcome, RepoSaver

from ..support import ScriptedModel, calls_then_answers, config, files_in, line_graph, records
from .support import ASK, ASYNC, SYNC, Fails, State, done, tool_loop

YES = Command(resume="yes")
RENEWALS = {
    "token": lambda: uuid4().hex,
    "session_id": lambda: uuid4().hex,
    "opened": lambda: datetime.now(UTC),
    "api_key": lambda: SecretStr(uuid4().hex),
    "started": time.time,
    "stamp": lambda: datetime.now(UTC).isoformat(),
    "request_id": lambda: f"a note-{uuid4()}",
}


def channel_class(saver, effects, mode, refuses=lambda channel: None, **options):
    class Channel:
        def __init__(self, name, token="first"):
            self.name, self.token, self.connection = name, token, object()

        @saver.ledger.once(retry_on=ConnectionRefusedError, grace=0.3, **options)
        @mode.body
        def send(self, text):
            refuses(self)
            effects.add(self.name)
            return f"sent by {self.name}"

    return Channel


@pytest.mark.parametrize("token", ["first", "second"])
def test_a_failure_of_one_object_does_not_give_its_number_to_another(file_saver, effects, mode, token):
    def refuses(channel):
        if channel.name == "sms":
            raise ConnectionRefusedError

    channel, tokens = channel_class(file_saver, effects, mode, refuses), ["first", token]

    async def tell(state):
        token = tokens.pop(0)
        for name in ("sms", "mail"):
            with suppress(ConnectionRefusedError):
                await done(channel(name, token).send("hi"))
        interrupt("Go on?")

    graph = mode.graph(file_saver, tell)
    mode.invoke(graph, {})
    mode.invoke(graph, YES)
    assert effects.all == ["mail"]


def test_a_loop_that_brings_a_new_client_after_a_refusal_keeps_its_key(file_saver, effects, mode):
    keys, fails = [], Fails(error=ConnectionRefusedError)
    channel = channel_class(
        file_saver, effects, mode, lambda _: (keys.append(file_saver.ledger.current_key()), fails())
    )

    async def tell(state):
        for _ in range(3):
            with suppress(ConnectionRefusedError):
                return {"results": [await done(channel("mail").send("hi")), interrupt("Go on?")]}

    graph = mode.graph(file_saver, tell)
    mode.invoke(graph, {})
    mode.invoke(graph, YES)
    assert (effects.all, len(keys), len(set(keys))) == (["mail"], 2, 1)


def test_objects_that_come_in_another_order_each_get_their_own_result(file_saver, effects, mode):
    channel, fails = channel_class(file_saver, effects, mode), Fails()

    async def tell(state):
        names = ["sms", "mail"] if fails.left > 0 else ["mail", "sms"]
        results = [await done(channel(name).send("hi")) for name in names]
        fails()
        return {"results": results}

    assert mode.invoke(mode.retrying(file_saver, tell), {})["results"] == ["sent by mail", "sent by sms"]
    assert effects.all == ["sms", "mail"]


def test_an_object_that_had_not_sent_yet_does_not_take_the_result_of_the_one_beside_it(file_saver, effects):
    channel, fails = channel_class(file_saver, effects, ASYNC), Fails()

    async def tell(state):
        if fails.left > 0:
            await channel("sms").send("hi")
            fails()
        return {"results": await asyncio.gather(*(channel(name).send("hi") for name in ("mail", "sms")))}

    assert ASYNC.invoke(ASYNC.retrying(file_saver, tell), {})["results"] == ["sent by mail", "sent by sms"]


def test_an_object_that_was_given_anothers_result_is_found_out(file_saver, effects, mode):
    channel, fails = channel_class(file_saver, effects, mode), Fails()

    async def tell(state):
        names = ["sms"] if fails.left > 0 else ["mail", "sms"]
        results = [await done(channel(name).send("hi")) for name in names]
        fails()
        return {"results": results}

    graph = mode.retrying(file_saver, tell)
    with pytest.raises(ConflictError, match="another receiver first"):
        mode.invoke(graph, {})
    assert (mode.invoke(graph, None)["results"], effects.all) == (["sent by mail", "sent by sms"], ["sms", "mail"])


def test_nothing_of_a_receiver_is_stored_or_can_be_guessed(folder, tmp_path):
    def record(saver):
        @saver.ledger.once
        def send(text, password: Annotated[str, InjectedToolArg]):
            return "sent"

        line_graph(State, saver, ("send", lambda _: send("hi", "canary") and {})).invoke({}, config())

    digests = []
    for location in (folder, tmp_path / "other"):
        with RepoSaver(location) as saver:
            record(saver)
        assert not any(b"canary" in data for data in files_in(location).values())
        digests.append(records(location / "threads/t/pending_calls.jsonl")[-1]["receiver"])
    assert len(digests[0]) == 2 and set(digests[0].values()).isdisjoint(digests[1].values())


def client_class(saver, effects, act=lambda: None, **options):
    class Client:
        def __init__(self, **attributes):
            vars(self).update(attributes)

        @saver.ledger.once(grace=0.05, **options)
        def pay(self, amount):
            act()
            return effects.add(saver.ledger.current_key())

    return Client


@pytest.mark.parametrize("name", [*RENEWALS, "serial"])
def test_a_new_client_after_a_refusal_pays_once_though_the_node_runs_again(file_saver, effects, name):
    client = client_class(file_saver, effects, Fails(error=ConnectionRefusedError), retry_on=ConnectionRefusedError)

    def pay(state):
        for _ in range(3):
            with suppress(ConnectionRefusedError):
                return {"results": [client(**{name: RENEWALS.get(name, uuid4)()}).pay(5), interrupt("Go on?")]}

    graph = line_graph(State, file_saver, pay)
    graph.invoke({}, config())
    assert graph.invoke(YES, config())["results"] == ["receipt 1", "yes"]
    assert len(file_saver.ledger.calls()) == (1 if name in RENEWALS else 2)


def test_a_refused_credential_that_comes_again_is_another_receiver(file_saver, effects):
    @file_saver.ledger.once(retry_on=PermissionError, grace=30)
    def revoke(token):
        if token.get_secret_value() == "a":
            raise PermissionError
        return effects.add(token.get_secret_value())

    def node(state):
        results = []
        for name in "ab":
            with suppress(PermissionError):
                results.append((name, revoke(SecretStr(name))))
        return {"results": [*results, interrupt("Go on?")]}

    graph = line_graph(State, file_saver, node)
    graph.invoke({}, config())
    assert (graph.invoke(YES, config())["results"], effects.all) == ([("b", "receipt 1"), "yes"], ["b"])


@pytest.mark.parametrize("name", [*RENEWALS, "serial"])
def test_the_models_retry_with_a_new_client_follows_the_verdict_or_stops(file_saver, effects, name):
    client = client_class(file_saver, effects, Fails(), in_doubt=lambda call: Outcome(True, "found"))
    pay = tool("pay", description="Pay.")(lambda: client(**{name: RENEWALS.get(name, uuid4)()}).pay(5))
    model = ScriptedModel(script=lambda messages: [("pay", {})] if len(messages) < 4 else messages[-1].text)
    graph = tool_loop(file_saver, [pay], model, handle_tool_errors=ConnectionError)
    if name in RENEWALS:
        result = graph.invoke(ASK, config())
    else:
        with pytest.raises(ConflictError, match=r"with another self\.serial") as caught:
            graph.invoke(ASK, config())
        file_saver.ledger.resolve(caught.value.call_id, happened=True)
        result = graph.invoke(None, config())
    assert (result["messages"][-1].text, effects.all) == ("found", [])


FORMS = {
    "number": lambda value: len(value),
    "URL": lambda value: HttpUrl(f"https://{value}"),
    "address": ip_address,
    "list": lambda value: [value],
    "dict": lambda value: {"to": value},
    "secret": SecretStr,
    "date": lambda value: date(2027, 1, len(value)),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_update_that_corrects_a_receiver_of_any_form_makes_a_new_call(file_saver, effects, form):
    client = client_class(file_saver, effects)
    graph = line_graph(
        State, file_saver, ("pay", lambda s: (client(to=FORMS[form](s["value"][0])).pay(5), interrupt(""))[1])
    )
    graph.invoke({"value": ["192.0.2.1", 9, date(2027, 1, 9)]}, config())
    graph.update_state(config(), {"value": ["192.0.2.17", 10, date(2027, 1, 10)]})
    graph.invoke(Command(resume={"results": []}), config())
    assert len(effects.all) == 2


@pytest.mark.parametrize("name", [*RENEWALS, "lookups"])
def test_a_note_does_not_make_a_new_client_another_receiver(file_saver, effects, name):
    client = client_class(file_saver, effects)

    def pay(state):
        return {"results": [client(**{name: RENEWALS.get(name, time.monotonic_ns)()}).pay(5), interrupt("Go on?")]}

    graph = line_graph(State, file_saver, pay)
    graph.invoke({}, config())
    graph.update_state(config(), {"value": "a note"})
    if name not in RENEWALS:
        with pytest.raises(ConflictError, match=r"with another self\.lookups") as caught:
            graph.invoke(YES, config())
        file_saver.ledger.resolve(caught.value.call_id, happened=True)
    assert graph.invoke(YES, config())["results"] == ["receipt 1", "yes"]


@pytest.mark.parametrize("names", [["ann", "bob", "cy"], [101, 102, 103]])
def test_a_node_that_goes_on_with_the_next_receiver_in_its_state_is_not_given_the_last_ones_result(
    file_saver, effects, names
):
    client, fails, due = client_class(file_saver, effects), Fails(), list(names)

    def pay(state):
        while due:
            client(to=due[0]).pay(5)
            due.pop(0)
            fails()

    graph = line_graph(State, file_saver, pay)
    with pytest.raises(ConnectionError):
        graph.invoke({"value": list(due)}, config())
    with pytest.raises(ConflictError, match="diverged") as caught:
        graph.invoke(None, config())
    file_saver.ledger.resolve(caught.value.call_id, happened=False)
    graph.invoke(None, config())
    assert len(set(effects.all)) == 3


def test_nothing_that_an_object_holds_can_stop_its_call(file_saver, effects):
    class Lazy:
        def __getattribute__(self, name):
            raise RuntimeError("Not bound yet.")

    cycle = []
    cycle.append(cycle)
    odd = {"dead": weakref.proxy(Fails()), "lazy": Lazy(), "mock": Mock(spec=dict), "cycle": cycle, "huge": 10**5000}
    client = client_class(file_saver, effects)(**odd, many=set(range(50_000)), text="\ud800")
    line_graph(State, file_saver, ("pay", lambda _: {"results": [client.pay(5)]})).invoke({}, config())
    assert len(effects.all) == 1


@pytest.mark.parametrize("holder", ["state", "object", "secret"])
def test_a_correction_that_a_call_may_or_may_not_see_is_a_stop(file_saver, effects, holder):
    def mail(state):
        held = {"state": state, "object": SimpleNamespace(to=state["value"])}.get(holder)
        send = file_saver.ledger.once(lambda phone: effects.add(bool(held)), name="send", grace=0.05)
        return {"results": [send(SecretStr(f"+{state['value'] * 7}") if holder == "secret" else ""), interrupt("")]}

    graph = line_graph(State, file_saver, ("mail", mail))
    graph.invoke({"value": 40}, config())
    graph.update_state(config(), {"value": 25})
    with pytest.raises(ConflictError, match="Nothing tells") as caught:
        graph.invoke(YES, config())
    file_saver.ledger.resolve(caught.value.call_id, happened=False)
    assert graph.invoke(YES, config())["results"] == ["receipt 2", "yes"]


def test_a_blocked_call_with_an_unclear_receiver_does_not_run_after_the_verdict_in_a_later_turn(file_saver, effects):
    client = client_class(file_saver, effects, Fails())
    graph = line_graph(State, file_saver, ("pay", lambda _: {"results": [client(serial=uuid4()).pay(5)]}))
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    with pytest.raises(InDoubtError) as doubt:
        graph.invoke({}, config())
    file_saver.ledger.resolve(doubt.value.call_id, happened=True, result="found")
    with pytest.raises(ConflictError, match="Nothing tells") as stop:
        graph.invoke(None, config())
    file_saver.ledger.resolve(stop.value.call_id, happened=True)
    assert (graph.invoke(None, config())["results"], effects.all) == (["found"], [])


@pytest.mark.parametrize(("is_same", "told"), [(True, "found"), (False, "receipt 1")])
def test_a_verdict_on_a_stop_that_the_model_was_told_of_holds_for_its_next_try(file_saver, effects, is_same, told):
    client = client_class(file_saver, effects, Fails(), in_doubt=lambda call: Outcome(True, "found"))
    pay = tool("pay", description="Pay.")(lambda: client(serial=uuid4()).pay(5))

    def script(messages):
        for call_id in re.findall(r"resolve (\w+) --happened", messages[-1].text):
            file_saver.ledger.resolve(call_id, happened=is_same)
        return [("pay", {})] if len(messages) < 6 else messages[-1].text

    graph = tool_loop(file_saver, [pay], ScriptedModel(script=script), handle_tool_errors=True)
    assert graph.invoke(ASK, config())["messages"][-1].text == told


def test_an_unclear_call_is_not_taken_for_a_refused_one_and_its_verdict_is_its_own(file_saver, effects):
    lookups, fail = iter([1000, 1001, 1000]), Fails()

    class Client:
        def __init__(self, **fields):
            vars(self).update(fields)

        @file_saver.ledger.once(retry_on=ConnectionRefusedError)
        def send(self):
            if hasattr(self, "url"):
                raise ConnectionRefusedError
            return effects.add(self.to)

    async def node(state):
        Client(to="boris", lookups=next(lookups)).send()
        with suppress(ConnectionRefusedError):
            Client(url="https://down.invalid").send()
        fail()
        Client(to="anna").send()

    async def prepare(state):
        pass

    graph = SYNC.graph(file_saver, prepare, node)
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    graph.update_state(config(), {"value": "seen"})
    with pytest.raises(ConflictError, match="Nothing tells") as stop:
        graph.invoke(None, config())
    file_saver.ledger.resolve(stop.value.call_id, happened=True, result="receipt 1")
    graph.invoke(None, config())

    assert effects.all == ["boris", "anna"]


def test_a_renewed_client_gets_its_call_back_from_one_that_was_not_there_before(file_saver, effects):
    recipients, fail = ["boris"], Fails()

    class Client:
        def __init__(self, to):
            self.to, self.session_id = to, uuid4().hex

        @file_saver.ledger.once(grace=0.01)
        def send(self):
            return effects.add(self.to)

    async def node(state):
        for to in recipients:
            Client(to).send()
        fail()

    graph = SYNC.graph(file_saver, node)
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    recipients.insert(0, "anna")
    with pytest.raises(ConflictError, match="known to be two calls"):
        graph.invoke(None, config())
    graph.invoke(None, config())

    assert effects.all == ["boris", "anna"]


@pytest.mark.parametrize("is_renewed", [False, True])
def test_a_call_that_a_doubt_blocked_does_not_take_the_result_of_the_next_receiver(
    file_saver, effects, mode, is_renewed
):
    times_out, fails = Fails(error=TimeoutError), Fails()
    channel = channel_class(file_saver, effects, mode, lambda _: times_out())

    def send(name, text="hi"):
        return done(channel(name, uuid4().hex if is_renewed else "first").send(text))

    async def tell(state):
        results = []
        with suppress(TimeoutError):
            await send("fax", "earlier")
        for name in ("sms", "mail"):
            try:
                results.append(await send(name))
            except InDoubtError as error:
                file_saver.ledger.resolve(error.call_id, happened=True)
        fails()
        return {"results": results}

    assert mode.invoke(mode.retrying(file_saver, tell), {})["results"] == ["sent by sms", "sent by mail"]
    assert effects.all == ["mail", "sms"]


def test_a_loop_whose_first_try_was_blocked_does_not_send_again_on_a_retry(file_saver, effects):
    times_out, fails = Fails(error=TimeoutError), Fails()

    class Client:
        def __init__(self, attempt):
            self.attempt = attempt

        @file_saver.ledger.once(grace=0.01)
        def send(self, text):
            times_out()
            return effects.add(text)

    async def node(state):
        with suppress(TimeoutError):
            Client(0).send("earlier")
        for attempt in range(3):
            try:
                Client(attempt).send("hi")
                break
            except InDoubtError as error:
                file_saver.ledger.resolve(error.call_id, happened=True)
        fails()

    with pytest.raises(ConflictError, match=r"with another self\.attempt"):
        SYNC.retrying(file_saver, node).invoke({}, config())
    assert effects.all == ["hi"]


def test_a_verdict_holds_for_a_models_request_whose_client_has_other_text_each_time(file_saver, effects):
    folders, fail = iter(["alpha", "bravo", "charlie"]), Fails()

    class Mailer:
        def __init__(self):
            self.folder = next(folders)

        @file_saver.ledger.once(grace=0.01)
        def send(self, to):
            return effects.add(to)

    @tool
    def mail(to: str) -> str:
        """Send a mail."""
        Mailer().send(to)
        fail()
        return "sent"

    graph = tool_loop(file_saver, [mail], calls_then_answers(("mail", {"to": "ann"})), handle_tool_errors=False)
    with pytest.raises(ConnectionError):
        graph.invoke(ASK, config())
    graph.update_state(config(), {"messages": []})
    with pytest.raises(ConflictError, match="Nothing tells") as stop:
        graph.invoke(None, config())
    file_saver.ledger.resolve(stop.value.call_id, happened=True)
    graph.invoke(None, config())

    assert effects.all == ["ann"]
