"""What must not be readable in the ledger's files is not, and still comes back on a replay."""

import gc
import shutil
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt
from pydantic import SecretStr

from repo_checkpointer import ConflictError, InDoubtError, MissingError, RepoSaver

from ..support import calls_then_answers, cli, config, files_in, line_graph
from .support import ASK, SYNC, Fails, State, before_tools, tool_loop

TOKEN = "sk-" + "canary0123456789" * 2
KEYS = pytest.mark.parametrize("key", [None, lambda order: order], ids=["no key", "business key"])


def leaks(folder, *, local=False):
    return [name for name, data in files_in(folder, local=local).items() if b"canary" in data]


def encrypting(folder):
    return RepoSaver(folder, serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))


def three_calls(saver, effects, key, value):
    """`value` is an argument, an answer, a result and an error's text."""
    fails = Fails(error=lambda _: ConnectionError(f"refused {value}"))

    @saver.ledger.once(key=key, asks_first=True)
    def send(order, body):
        answer = interrupt("Send?") if order.endswith("0") else None
        effects.add(order[-1])
        if order.endswith("2"):
            fails()
        return {"echo": body, "answer": answer, "log": f"{body} " * 2000}

    async def node(state):
        return {"results": [send(f"{state['value']}{number}", value) for number in range(3)]}

    return SYNC.graph(saver, node)


def run_until_settled(make_saver, effects, key, value, order):
    with make_saver() as saver:
        graph = three_calls(saver, effects, key, value)
        asked = graph.invoke({"value": order}, config())["__interrupt__"][0]
        with pytest.raises(ConnectionError):
            graph.invoke(Command(resume={asked.id: value}), config())
    with make_saver() as saver:
        graph = three_calls(saver, effects, key, value)
        with pytest.raises(InDoubtError) as caught:
            graph.invoke(None, config())
        assert "canary" not in str(caught.value)
        doubted = saver.ledger.calls()[-1]
        assert (doubted.args["body"], doubted.error) == (value, repr(ConnectionError(f"refused {value}")))
        saver.ledger.resolve(doubted.id, happened=True, result=value)
    with make_saver() as saver:
        first, second, third = three_calls(saver, effects, key, value).invoke(None, config())["results"]
    assert (first["answer"], second["echo"], third, effects.all) == (value, value, value, ["0", "1", "2"])


@KEYS
def test_with_encryption_nothing_is_in_clear_in_any_file(folder, effects, key):
    run_until_settled(lambda: encrypting(folder), effects, key, "canary", "canary")
    assert leaks(folder, local=True) == []


@KEYS
@pytest.mark.parametrize("secret", [f"Bearer {TOKEN}", SecretStr("canary")], ids=["token", "SecretStr"])
def test_secrets_in_arguments_answers_results_and_errors_stay_out_of_git(folder, effects, key, secret):
    run_until_settled(lambda: RepoSaver(folder), effects, key, secret, "order")
    assert leaks(folder) == [] != leaks(folder, local=True)
    assert cli(folder, "verify").exit_code == 0


def test_with_encryption_a_key_with_other_arguments_is_still_noticed(folder):
    send = encrypting(folder).ledger.once(lambda order, body: 1, key=lambda order: order, name="send")
    assert send("17", TOKEN) == send("17", TOKEN)
    for other in ("canary", TOKEN + "x"):
        with pytest.raises(ConflictError) as caught:
            send("17", other)
        assert "canary" not in str(caught.value)


def test_a_retry_with_a_fresh_credential_is_the_same_call(file_saver, effects):
    send, fails = file_saver.ledger.once(lambda token: effects.add(1), name="send"), Fails()

    async def node(state):
        send(TOKEN + "x" * fails.left)
        fails()

    SYNC.invoke(SYNC.retrying(file_saver, node), {})
    assert effects.all == [1]


def test_calls_that_differ_only_in_a_secret_are_told_apart_on_a_retry(file_saver, effects):
    fails = Fails()

    @file_saver.ledger.once(retry_on=ConnectionError)
    def revoke(token):
        if token.get_secret_value() == "b":
            fails()
        return effects.add(token.get_secret_value())

    async def node(state):
        return {"results": [revoke(SecretStr(name)) for name in ("ab" if fails.left > 0 else "ba")]}

    assert SYNC.invoke(SYNC.retrying(file_saver, node), {})["results"] == ["receipt 2", "receipt 1"]
    assert effects.all == ["a", "b"]


class WithCard(MessagesState):
    card: object


def card_graph(saver, effects, key=None):
    @saver.ledger.once(key=key)
    @tool
    def issue(order: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Issue a card."""
        answer = ToolMessage(effects.add(order), tool_call_id=call_id)
        update = {"card": ["canary " * 3000, SecretStr("canary pin")], "messages": [answer]}
        return Command(update=update)

    return tool_loop(saver, [issue], calls_then_answers(("issue", {"order": "17"})), state=WithCard)


@KEYS
def test_a_command_that_updates_a_private_channel_stays_out_of_git(folder, effects, key):
    with RepoSaver(folder, private=["card"]) as saver:
        first = card_graph(saver, effects, key).invoke(ASK, config())
    assert leaks(folder) == []
    with RepoSaver(folder, private=["card"]) as saver:
        graph = card_graph(saver, effects, key)
        assert graph.invoke(None, before_tools(graph))["card"] == first["card"]
        saver.prune(["t"])
    (call,) = RepoSaver(folder).ledger.calls()
    assert (call.args, call.result.update["card"]) == ({"order": "17"}, first["card"])
    assert (effects.all, leaks(folder), cli(folder, "verify").exit_code) == (["17"], [], 0)


@pytest.mark.filterwarnings("ignore:Secret .* was kept out of git")
def test_a_private_result_that_is_not_on_this_machine_is_an_error_and_no_second_effect(folder, effects):
    with RepoSaver(folder, private=["card"]) as saver:
        card_graph(saver, effects, lambda order: order).invoke(ASK, config())
    shutil.rmtree(folder / ".local")
    with RepoSaver(folder, private=["card"]) as clone:
        with pytest.raises(MissingError, match=r"issue has already run.*\.local/keys/secrets/"):
            card_graph(clone, effects, lambda order: order).invoke(ASK, config("other"))
        assert "not on this machine" in str(clone.ledger.calls()[0].result)
    assert effects.all == ["17"]


def test_a_private_conversation_keeps_its_calls_out_of_git(folder, effects):
    @tool
    def send(body: str) -> str:
        """Send a message."""
        effects.add(1)
        raise ConnectionError("lost")

    with RepoSaver(folder, private=["messages"]) as saver:
        graph = tool_loop(saver, [saver.ledger.once(send)], calls_then_answers(("send", {"body": "canary"})))
        with pytest.raises(ConnectionError):
            graph.invoke(ASK, config())
        with pytest.raises(InDoubtError) as caught:
            graph.invoke(None, config())
        assert saver.ledger.calls()[0].args == {"body": "canary"}
        assert cli(folder, "resolve", caught.value.call_id, "--happened", "--result", '"canary"').exit_code == 0
        assert graph.invoke(None, config())["messages"][-1].text == "Done: canary"
    assert (leaks(folder), effects.all) == ([], [1])


def test_a_guarded_node_keeps_the_private_part_of_its_state_out_of_git(folder):
    with RepoSaver(folder, private=["card"]) as saver:

        @saver.ledger.once
        def issue(state):
            return {"card": "canary"}

        @saver.ledger.once
        def charge(state):
            return {}

        assert line_graph(WithCard, saver, issue, charge).invoke({}, config())["card"] == "canary"
    assert leaks(folder) == []


@pytest.mark.filterwarnings("ignore:Secret .* is not on this machine")
def test_a_run_keeps_its_placeholders_while_other_threads_fill_the_memory(folder):
    used = []

    def graph_of(saver, between, after):
        fetch_token = saver.ledger.once(lambda: "ghp_" + "a1B2" * 9, name="fetch_token")
        use = saver.ledger.once(lambda token: used.append(token), name="use")

        def node(state):
            token = fetch_token()
            between()
            use(token)
            after()

        return line_graph(MessagesState, saver, ("node", node))

    def look_at_other_threads():
        for other in range(200):
            saver.ledger.calls(other)
        gc.collect()

    with RepoSaver(folder) as saver, pytest.raises(ConnectionError):
        graph_of(saver, lambda: None, Fails()).invoke({"messages": []}, config())
    shutil.rmtree(folder / ".local/threads/t/secrets")
    with RepoSaver(folder) as saver:
        graph_of(saver, look_at_other_threads, lambda: None).invoke(None, config())
    assert len(used) == 1


def test_an_answer_that_a_call_took_stays_out_of_git_beside_a_private_channel(folder, effects):
    with RepoSaver(folder, private=["value"]) as saver:
        pay = saver.ledger.once(lambda: effects.add(len(interrupt("Card?"))), name="pay", asks_first=True)
        graph = line_graph(State, saver, ("pay", lambda _: {"results": [pay(), len(interrupt("More?"))]}))
        graph.invoke({}, config())
        graph.invoke(Command(resume="canary"), config())
        assert graph.invoke(Command(resume="no"), config())["results"] == ["receipt 1", 2]
    assert leaks(folder) == [] != leaks(folder, local=True)
