"""The ids, keys and hashes that format 1 stores for a call. Commit b2e0a67 gave every literal here.

A retry finds its recorded call by these. If one changes, a run that was paused before an upgrade repeats its effect
after it, and a provider that deduplicates gets a new key. So mend the code, and never a literal.

Calls in a graph resume the stored threads of call_sites.py, whose checkpoint ids are fixed.
"""

import asyncio
import shutil
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple
from uuid import UUID

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, tool
from langgraph.func import task
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, SecretStr

from repo_checkpointer import RepoSaver
from tests.formats import call_sites
from tests.formats.paused_runs import TOKEN, encrypting_serde
from tests.support import config, line_graph, records

BEFORE_CALLS = Path(__file__).with_name("format_1_calls") / "before_calls"
OTHER_TOKEN = "sk-" + "other" * 5


class Stored(NamedTuple):
    """The fields of a ledger's line that identify its call."""

    id: str
    args_hash: str
    scope: str | None
    keys: list[str]


# A class's module and name are part of an argument's hash, so these cannot move.
class Address(BaseModel):
    city: str
    country: str = "NL"


@dataclass
class Parcel:
    grams: int


class Speed(Enum):
    FAST = "fast"


# email("ann") in the thread "node".
IN_A_NODE = Stored(
    id="e7ca201e2827d425fd794055dbad4fbb",
    args_hash="cde2c6fc07f7380c",
    scope="45d3199c0c28999a3a32f3f6993a5906",
    keys=["3382a2ad425ba5680b1ee6266d1e4fec"],
)
# The model's call of email(to="ann") in the thread "request".
FOR_A_REQUEST = Stored(
    id="72714def6d90182b444f79886ff5a5cf",
    args_hash="cde2c6fc07f7380c",
    scope="0545d3c1ad77ffcdab65c4a4359249a1",
    keys=["7ee6b1828c9b1dd5a5ccdbc71b3f672e", "b15a2474d6ae06e9b91c162215100d30"],
)
# refund("order-17"), with the order as its business key.
REFUND = Stored(
    id="8c73f75d33b6d97ccbf2f8434db7a172",
    args_hash="d21a4f2718a3e960",
    scope=None,
    keys=["8c73f75d33b6d97ccbf2f8434db7a172"],
)


@pytest.fixture
def saver(folder):
    shutil.copytree(BEFORE_CALLS, folder)
    with RepoSaver(folder) as saver:
        yield saver


@pytest.fixture
def once(saver):
    return saver.ledger.once


@pytest.fixture
def resume(saver, folder):
    """`resume(thread_id, build, code)` runs the code in a graph of call_sites.py, and returns the stored calls."""

    def run(thread_id, build, code, answer=None):
        build(saver, code).invoke(answer, config(thread_id))
        return calls_in(folder / "threads" / thread_id / "pending_calls.jsonl")

    return run


@pytest.fixture
def in_node(resume):
    return lambda act: resume("node", call_sites.node_graph, act)


@pytest.fixture
def as_tool(resume):
    return lambda target, thread_id="request": resume(thread_id, call_sites.tools_graph, [target])


def calls_in(path):
    """Each call's last line, in the order in which the calls began."""
    lines = {line["id"]: line for line in records(path)}
    return [Stored(line["id"], line["args_hash"], line.get("scope"), line["keys"]) for line in lines.values()]


def keyed_call(folder):
    """The store's one call with a business key. Its id must be its file's name and its only key."""
    [path] = (folder / "keys").glob("*.jsonl")
    [call] = calls_in(path)
    assert (path.name, call.keys, call.scope) == (f"{call.id}.jsonl", [call.id], None)
    return call


def email(to: str) -> str:
    """Write to someone."""
    return "sent"


def post(to):
    return "posted"


def refund(order):
    return "refunded"


def by_order(order):
    return order


# Calls known by their place in a run


def test_a_call_in_a_node(once, in_node):
    assert in_node(lambda: once(email)("ann")) == [IN_A_NODE]


def test_an_async_call_has_the_keys_of_a_sync_one(once, in_node):
    @once
    async def email(to):
        return "sent"

    assert in_node(lambda: asyncio.run(email("ann"))) == [IN_A_NODE]


def test_a_renamed_function_keeps_its_keys_through_name(once, in_node):
    assert in_node(lambda: once(lambda to: "sent", name="email")(to="ann")) == [IN_A_NODE]


def test_identical_calls_are_numbered_and_others_are_not_counted(once, in_node):
    first, *others = in_node(lambda: [once(email)(to) for to in ("ann", "bob", "ann", "ann")])
    assert first == IN_A_NODE
    assert others == [
        Stored(
            id="371b06e201e710a6472d487b5c88b5fb",
            args_hash="7b66264d9a5b3e86",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["1467a866426fc3e01d00038c68a5b9f8"],
        ),
        Stored(
            id="d3f8fb0ae27a8b3da8a0a70151daee21",
            args_hash="cde2c6fc07f7380c",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["0636ed9fcbba7e6dc498ab4ba7822938"],
        ),
        Stored(
            id="0136bde892505cc8368f9361df97fa25",
            args_hash="cde2c6fc07f7380c",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["37d1d9101d252167f7e8575c7ebbb573"],
        ),
    ]


def test_a_call_that_raised_gives_its_number_to_the_next(once, in_node):
    @once(name="email", retry_on=ConnectionRefusedError)
    def refused(to):
        raise ConnectionRefusedError

    def act():
        with pytest.raises(ConnectionRefusedError):
            refused("ann")
        once(email)("ann")

    assert in_node(act) == [IN_A_NODE]


def test_a_method_is_known_by_its_class_and_not_by_self(once, in_node):
    class Mailer:
        @once
        def email(self, to):
            return "sent"

        @once
        @classmethod
        def remind(cls, to):
            return "sent"

        @once
        @staticmethod
        def thank(to):
            return "sent"

    assert in_node(lambda: [Mailer().email("ann"), Mailer.remind("ann"), Mailer.thank("ann")]) == [
        Stored(
            id="cc93ef649a879725da90c935bd315222",
            args_hash="cde2c6fc07f7380c",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["77deb8168df0be589c7775d6433545e0"],
        ),
        Stored(
            id="e78078cf231196d868987f03ed045b9b",
            args_hash="cde2c6fc07f7380c",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["bf8eb14cebd6a2ec70e8af231367fcc0"],
        ),
        Stored(
            id="6f64b39634eb476413dae4cc41c0ee63",
            args_hash="cde2c6fc07f7380c",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["e2fccd624b4648f262939c422741be50"],
        ),
    ]


def test_a_default_counts_as_an_argument(once, in_node):
    @once
    def email(to="ann"):
        return "sent"

    assert in_node(email) == [IN_A_NODE]


def test_keyword_arguments_count_by_their_own_names(once, in_node):
    @once
    def email(**fields):
        return "sent"

    assert in_node(lambda: email(to="ann")) == [IN_A_NODE]


def test_extra_positional_arguments_count_as_one(once, in_node):
    @once
    def email(*to):
        return "sent"

    assert in_node(lambda: email("ann", "bob")) == [
        Stored(
            id="f494ebd16caccc5143ad9808b390a2b8",
            args_hash="f7e3e755d30e3816",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["e5755629bc28d4c6ed87fffdc710ede0"],
        )
    ]


def test_injected_arguments_do_not_count(once, in_node):
    @once
    def email(to, client: Annotated[object, InjectedToolArg], settings: RunnableConfig):
        return "sent"

    assert in_node(lambda: email("ann", object(), {"tags": ["new"]})) == [IN_A_NODE]


def test_a_copied_thread_has_the_same_keys_under_another_id(saver, once, resume):
    saver.copy_thread("node", "copy")
    [call] = resume("copy", call_sites.node_graph, lambda: once(email)("ann"))
    assert call.id == "ad530226b7d86c004511c8df653e61d3"
    assert call._replace(id=IN_A_NODE.id) == IN_A_NODE


def test_a_call_in_a_subgraph(once, resume):
    assert resume("subgraph", call_sites.subgraph_graph, lambda: once(email)("ann")) == [
        Stored(
            id="2adc7a8768f870133096e4a36ca403bd",
            args_hash="cde2c6fc07f7380c",
            scope="488909b79e5567134de2be5328bd98a7",
            keys=["d215a342fd156b7de3c83cf89d603d59"],
        )
    ]


def test_a_call_two_subgraphs_down(once, resume):
    assert resume("two-subgraphs", call_sites.two_subgraphs_graph, lambda: once(email)("ann")) == [
        Stored(
            id="ee7004fe9e9b6a0439afdb4d9bc7571f",
            args_hash="cde2c6fc07f7380c",
            scope="bde94cb65677f4b21fd6e7fd2bf697e7",
            keys=["149c4d20f2573b8f31248da8dda31e09"],
        )
    ]


def test_calls_in_subgraphs_that_save_nothing_are_numbered_together(once, in_node):
    node = call_sites.as_node(lambda: once(email)("ann"))
    unsaved = line_graph(call_sites.Chat, False, ("first", node), ("second", node))
    assert in_node(lambda: [unsaved.invoke({}), unsaved.invoke({})]) == [
        Stored(
            id="0d0e776b263bc8838d6d71ecf6ed2be5",
            args_hash="cde2c6fc07f7380c",
            scope="2c5870a192cf47c754f011b0b1ebf1ce",
            keys=["e1c45440bd8c60c5740d3bd5fa4a1231"],
        ),
        Stored(
            id="b206dad206bab5de2bca44209e056590",
            args_hash="cde2c6fc07f7380c",
            scope="2c5870a192cf47c754f011b0b1ebf1ce",
            keys=["ad5ca5e904d4f4234d6435d51b99bee7"],
        ),
        Stored(
            id="db70e6022b6524bf9a7617e47b98977e",
            args_hash="cde2c6fc07f7380c",
            scope="2c5870a192cf47c754f011b0b1ebf1ce",
            keys=["13bdef60e7a420bc0874d6dd80dbaff7"],
        ),
        Stored(
            id="d245fe4c40845b13cfb929baf3c74be0",
            args_hash="cde2c6fc07f7380c",
            scope="2c5870a192cf47c754f011b0b1ebf1ce",
            keys=["024f4538728b0bf1c1f23f90324f6232"],
        ),
    ]


def test_each_send_of_a_fan_out_has_its_own_keys(once, resume):
    assert sorted(resume("fan-out", call_sites.fan_out_graph, lambda: once(email)("ann"))) == [
        Stored(
            id="165b1de545b111bcc49c95f82e43cf46",
            args_hash="cde2c6fc07f7380c",
            scope="2952cbe766c0bc715f4771c9e5d3c893",
            keys=["5d69debb57c267cd7a73e172f48f3f32"],
        ),
        Stored(
            id="b1a45e685515498709475b3c38beee8c",
            args_hash="cde2c6fc07f7380c",
            scope="c759940cc42fb20e4d9af4d5d4a0060c",
            keys=["e7f6ea4a36603a52ddbf1cf5fdfef0a4"],
        ),
    ]


def test_each_task_of_a_node_has_its_own_keys(once, in_node):
    send = task(once(email))
    assert in_node(lambda: [send("ann").result(), send("ann").result()]) == [
        Stored(
            id="73b66f90ca6762ec21fa20c25b9da97d",
            args_hash="cde2c6fc07f7380c",
            scope="3d2c0d826f2df651337042ce7bc76283",
            keys=["0f638dd1f76acc3be4e33b19497ce761"],
        ),
        Stored(
            id="6a2397222cf33074bab4fb2e3eec7032",
            args_hash="cde2c6fc07f7380c",
            scope="052dfc38b45e18c7fabeec89e51df662",
            keys=["0220ee163853b7c3e5f02c112b16fbf1"],
        ),
    ]


def test_calls_in_an_entrypoint_and_in_its_task(once, resume):
    def act():
        once(email)("ann")
        task(once(email))("ann").result()

    assert resume("entrypoint", call_sites.entrypoint_graph, act, Command(resume="yes")) == [
        Stored(
            id="43e697efec4d1b6e1e1abffb0051b10e",
            args_hash="cde2c6fc07f7380c",
            scope="e9936680c0dc432b12b3c1b5ec547645",
            keys=["5570471dd43d095336848413d3352566"],
        ),
        Stored(
            id="cf603197cc25d353de3aa95b4f42a9df",
            args_hash="cde2c6fc07f7380c",
            scope="7ceb615126680edc670e97b1377c4dd0",
            keys=["5487ae30b9b9d7dbbe2d2b8fb3c41038"],
        ),
    ]


def test_calls_inside_a_guarded_call_have_a_scope_of_their_own(once, in_node):
    @once
    def notify():
        once(email)("ann")
        task(once(email))("ann").result()

    *nested, after = in_node(lambda: [notify(), once(email)("ann")])
    assert after == IN_A_NODE
    assert nested == [
        Stored(
            id="d1d7838df5df14d4030db8283a6035aa",
            args_hash="44136fa355b3678a",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["7180db0af208763b153a9107ba76e0ee"],
        ),
        Stored(
            id="4a3a9898da0ef2d4a45306c7697441e1",
            args_hash="cde2c6fc07f7380c",
            scope="6a2844644bf8ced1b15fc1a42e9513ab",
            keys=["1141d2bcd796ad3e144c459c9b10ba33"],
        ),
        Stored(
            id="4b2d031dff95408f9d01052aaea5acbf",
            args_hash="cde2c6fc07f7380c",
            scope="c7975f6b9b94c4afd94c4b422079d96f",
            keys=["ecdc303dfa7b0aa540944e2b743decca"],
        ),
    ]


# Calls that a model asked for


def test_a_guard_above_tool_adds_the_key_of_the_models_message(once, as_tool):
    assert as_tool(once(tool(email))) == [FOR_A_REQUEST]


def test_a_guard_below_tool_gives_the_same_keys(once, as_tool):
    assert as_tool(tool(once(email))) == [FOR_A_REQUEST]


def test_a_tool_class_gives_the_same_keys(once, as_tool):
    class Email(BaseTool):
        name: str = "email"
        description: str = "Write to someone."

        def _run(self, to: str) -> str:
            return "sent"

    assert as_tool(once(Email())) == [FOR_A_REQUEST]


def test_what_is_injected_into_a_tool_does_not_count(once, as_tool):
    @once
    @tool
    def email(
        to: str,
        call_id: Annotated[str, InjectedToolCallId],
        state: Annotated[dict, InjectedState],
        runtime: ToolRuntime,
    ) -> str:
        """Write to someone."""
        return "sent"

    assert as_tool(email) == [FOR_A_REQUEST]


def test_a_tools_node_of_your_own_gives_the_same_keys(once, resume):
    def tools(state):
        once(tool(email)).invoke(state["messages"][-1].tool_calls[0])

    assert resume("request", call_sites.tools_graph, tools) == [FOR_A_REQUEST]


def test_a_tool_with_a_default_has_a_message_key_with_it_and_one_without(once, as_tool):
    @once
    @tool
    def email(to: str, subject: str = "Hello") -> str:
        """Write to someone."""
        return "sent"

    assert as_tool(email) == [
        Stored(
            id="023dcabc43f92fa38db5bcf8c70d16e2",
            args_hash="c5c90fa22b82075a",
            scope="0545d3c1ad77ffcdab65c4a4359249a1",
            keys=[
                "56656de957d27504a2c2d4e57f30f2b7",
                "3094f8f2954e4959614af3e806e05a3c",
                "b15a2474d6ae06e9b91c162215100d30",
            ],
        )
    ]


def test_calls_inside_an_unguarded_tool_have_numbered_message_keys(once, as_tool):
    @tool("email")
    def email_twice(to: str) -> str:
        """Write to someone, twice."""
        return once(post)(to) + once(post)(to)

    assert as_tool(email_twice) == [
        Stored(
            id="48d26fc0420f69f764ce98af84c7d1a3",
            args_hash="cde2c6fc07f7380c",
            scope="0545d3c1ad77ffcdab65c4a4359249a1",
            keys=["ae55772ef803c59897bea8f1b9a4f830", "e9791bb04caaea0d3a1c24d8ce14484c"],
        ),
        Stored(
            id="e0e1dc142b4b67b9e9d5e38c0cb56813",
            args_hash="cde2c6fc07f7380c",
            scope="0545d3c1ad77ffcdab65c4a4359249a1",
            keys=["ccc78fed6b6307a3d09f092c84eb0165", "c69e3b8e19f27e4ae992c04af735e887"],
        ),
    ]


def test_a_call_inside_a_guarded_tool_has_no_message_key(once, as_tool):
    @once
    @tool("email")
    def email_by_post(to: str) -> str:
        """Write to someone."""
        return once(post)(to)

    outer, inner = as_tool(email_by_post)
    assert outer == FOR_A_REQUEST
    assert inner == Stored(
        id="2d528043ba40829ddea1fe1fb1c89741",
        args_hash="cde2c6fc07f7380c",
        scope="5c5d27cbf5b7f814402a99abb2fddb8e",
        keys=["cb44894ff7e37e29c8f16f9bfa6dac84"],
    )


def test_a_message_without_an_id_gives_no_message_key(once, as_tool):
    assert as_tool(once(tool(email)), "request-without-id") == [
        Stored(
            id="451e01ed0435acab214d7e5a57e96cf5",
            args_hash="cde2c6fc07f7380c",
            scope="0a6b6bc2b104e745254ce41cc8bd08c7",
            keys=["bce036e32e60336cbfb6b85efdd44efa"],
        )
    ]


def test_a_message_that_comes_again_has_another_key(once, as_tool):
    assert as_tool(once(tool(email)), "repeated-request") == [
        Stored(
            id="bb835db99c5e5cec15302759e78774c0",
            args_hash="cde2c6fc07f7380c",
            scope="86c775b3b5baff390b4f7c5a8253e854",
            keys=["0c441c5faf0f4e72b40501e8d81c1680", "73b11faaeeec29a3f67355ef792a506a"],
        )
    ]


def test_a_request_that_has_an_answer_has_another_key(once, as_tool):
    assert as_tool(once(tool(email)), "answered-request") == [
        Stored(
            id="1cceaf6628b37b81954965a899b4ec2d",
            args_hash="cde2c6fc07f7380c",
            scope="3f3d3d86d6a452954470f32c94de7e80",
            keys=["1b415fb4c879840ac02b854ca33f90a7", "b2573dbacaf7a5631299958755590910"],
        )
    ]


def test_a_tool_call_in_create_agent(once, resume):
    assert resume("agent", call_sites.agent_graph, [once(tool(email))]) == [
        Stored(
            id="edeb073fa2a6fce75536d46c6abc211f",
            args_hash="cde2c6fc07f7380c",
            scope="7d6c77db142f3db6aa3bb7d49c80ac7a",
            keys=["1c9b398101ea6d12474f5d95d53b0222", "b15a2474d6ae06e9b91c162215100d30"],
        )
    ]


def test_a_tool_call_in_a_subagent(once, resume):
    assert resume("subagent", call_sites.subagent_graph, [once(tool(email))]) == [
        Stored(
            id="b7a2cb094871750ca0461391639b037a",
            args_hash="cde2c6fc07f7380c",
            scope="29b7cab3913f1b4d5cf54dab41f31d73",
            keys=["553680cc61651ac726f6f21fb37888a0", "b15a2474d6ae06e9b91c162215100d30"],
        )
    ]


def test_a_call_inside_a_subagents_unguarded_tool_has_no_message_key(once, resume):
    @tool("email")
    def email_by_post(to: str) -> str:
        """Write to someone."""
        return once(post)(to)

    assert resume("subagent", call_sites.subagent_graph, [email_by_post]) == [
        Stored(
            id="7023b4a638f8b19d0fc0c1cbfb9e1821",
            args_hash="cde2c6fc07f7380c",
            scope="29b7cab3913f1b4d5cf54dab41f31d73",
            keys=["fcf0744343e984b6656b97d454f99b0a"],
        )
    ]


def test_a_subagents_tool_that_is_renamed_in_the_ledger_still_has_a_message_key(once, resume):
    assert resume("subagent", call_sites.subagent_graph, [once(tool(email), name="post")]) == [
        Stored(
            id="7023b4a638f8b19d0fc0c1cbfb9e1821",
            args_hash="cde2c6fc07f7380c",
            scope="29b7cab3913f1b4d5cf54dab41f31d73",
            keys=["fcf0744343e984b6656b97d454f99b0a", "e9791bb04caaea0d3a1c24d8ce14484c"],
        )
    ]


def test_a_private_conversation_gives_the_same_keys(saver, folder):
    with RepoSaver(folder, private=["messages"]) as private:
        call_sites.tools_graph(private, [private.ledger.once(tool(email))]).invoke(None, config("request"))
    path = folder / "threads/request/pending_calls.jsonl"
    assert "args" in records(path)[-1]["private"]
    assert calls_in(path) == [FOR_A_REQUEST]


# Business keys


def test_a_business_key_outside_a_graph(once, folder):
    once(refund, key=by_order)("order-17")
    assert keyed_call(folder) == REFUND


def test_a_business_key_is_the_same_in_a_graph(once, in_node, folder):
    assert in_node(lambda: once(refund, key=by_order)("order-17")) == [REFUND]
    assert keyed_call(folder) == REFUND


def test_a_business_key_belongs_to_one_tool_name(once, folder):
    once(refund, key=by_order, name="charge")("order-17")
    assert keyed_call(folder).id == "d21a2d475068bc299b8af1093ff7b445"


def test_a_tool_with_a_business_key_has_no_other_key(once, as_tool, folder):
    assert as_tool(once(tool(email), key=lambda to: to)) == [keyed_call(folder)]
    assert keyed_call(folder).id == "a9d53d7381c1f3af1cef6c94ca5c0dea"


def test_a_call_inside_one_with_a_business_key(once, in_node):
    @once(key=by_order)
    def refund(order):
        return once(email)("ann")

    outer, inner = in_node(lambda: refund("order-17"))
    assert outer == REFUND
    assert inner == Stored(
        id="69acc77f71a4e7c2dab8507158169fb3",
        args_hash="cde2c6fc07f7380c",
        scope="f1038dfb0fae0fa97d5af1d042543e05",
        keys=["73dd8f8a601df8cbb426d6eecd49da00"],
    )


def test_encryption_changes_no_key_or_hash(folder):
    with RepoSaver(folder, serde=encrypting_serde()) as saver:
        saver.ledger.once(refund, key=by_order)("order-17")
    assert keyed_call(folder) == REFUND


@pytest.mark.parametrize(
    ("key", "call_id"),
    [
        (17, "0a20166c09e1b092a3a664868291bdfd"),
        ("17", "0a20166c09e1b092a3a664868291bdfd"),
        (17.0, "8c1027a6eb012b0503b935369a7b02fe"),
        (True, "2d71b9af27d0dc08beecee28e95f97ba"),
        (UUID(int=17), "81c57eac4240f0a4ebedff9eab69bced"),
        (str(UUID(int=17)), "81c57eac4240f0a4ebedff9eab69bced"),
        (("shop", 17), "34ffb6a65d81d4ed782f597f02e4e154"),
        (["shop", 17], "d96b1fcb6d3c4bb745292dfd57b718ce"),
        ({"shop": "a", "order": 17}, "1bbc9b59adb77e0d999437e1709e7d8d"),
        ({"order": 17, "shop": "a"}, "1bbc9b59adb77e0d999437e1709e7d8d"),
        (date(2026, 1, 2), "d79b3b5b1cca09c2f02129a38139a59d"),
        ("Zoë/訂單 17", "0943ee8e316aedeacbbf7b6b73bec9ce"),
    ],
)
def test_each_kind_of_business_key_keeps_its_id(file_saver, folder, key, call_id):
    file_saver.ledger.once(refund, key=by_order)(key)
    assert keyed_call(folder).id == call_id


def test_current_key_is_the_id_of_the_innermost_call(saver, once, in_node):
    seen = []

    @once(key=by_order)
    def refund(order):
        seen.append(saver.ledger.current_key())

    @once
    def email(to):
        refund("order-17")
        seen.append(saver.ledger.current_key())

    in_node(lambda: email("ann"))
    assert seen == [REFUND.id, IN_A_NODE.id]


# The hash of the arguments

HASHES = {
    "none": (None, "c8102108d1bb134e"),
    "true": (True, "f891d533a400b6f0"),
    "int": (1, "a781679e01308cfe"),
    "float": (1.0, "60fca9df835dfd96"),
    "floats with exponents": ([1e22, 1e-7, -0.0], "136f7cf4a44f1751"),
    "infinity": (float("inf"), "c117e37ab73683d8"),
    "huge int": (3**90, "0090001bd84bac09"),
    "text with escapes": ('Zoë 訂 \U0001f600 "\\/\n\x00\x7f\u2028', "d41651022b0e6e8b"),
    "lone surrogate": ("a\ud800", "9c5ed1f46f7f4d9a"),
    "long text": ("long " * 4000, "438290e88ff37410"),
    "long list": (list(range(15_000)), "668bd15de311f74b"),
    "bytes": (b"\x00\xff", "30ce1560089846b6"),
    "list": ([2, 1], "7bf75536a11867c0"),
    "tuple": ((2, 1), "a7bf92d89eb18b1f"),
    "set": ({"b", "a", 10, 9}, "baaee777d62472aa"),
    "frozenset": (frozenset({"b", "a", 10, 9}), "f2adae529b62be7a"),
    "dict": ({"b": 1, "é": {"z": 2, "Z": 3}, "a": 4}, "9fd571236314cb6e"),
    "dict in another order": ({"a": 4, "é": {"Z": 3, "z": 2}, "b": 1}, "9fd571236314cb6e"),
    "dict with int keys": ({9: "a", 10: "b"}, "d1894d13984d9f23"),
    "dict with int keys in another order": ({10: "b", 9: "a"}, "d1894d13984d9f23"),
    "dict that looks like a tag": ({"$type": "tuple"}, "66f0efad08519ce6"),
    "ordered dict": (OrderedDict(b=1, a=2), "0e4e2eddb4c40bcf"),
    "decimal": (Decimal("12.50"), "4eaed50482c61c9e"),
    "uuid": (UUID(int=17), "73da816041d9cb00"),
    "datetime": (datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), "37e8612d22a2d14d"),
    "timedelta": (timedelta(days=1, seconds=2), "566ff9f13b22a481"),
    "path": (PurePosixPath("a/b"), "e830d0907bc87ce2"),
    "enum": (Speed.FAST, "9a6bd681417f7d0c"),
    "dataclass": (Parcel(20), "f01ff50d768e3deb"),
    "model": (Address(city="Delft"), "8976c6fea6c34174"),
    "model with its default given": (Address(city="Delft", country="NL"), "8976c6fea6c34174"),
    "message": (HumanMessage("Hi", id="1"), "987ebd01a7ad8f41"),
    "SecretStr": (SecretStr("one"), "b6460a896fe56d9c"),
    "another SecretStr": (SecretStr("two"), "b6460a896fe56d9c"),
    "token": (TOKEN, "1058e2a401d5a68d"),
    "token in text": (f"Use {TOKEN} now", "21d440919eabfae1"),
    "another token in that text": (f"Use {OTHER_TOKEN} now", "21d440919eabfae1"),
    "token as a dict key": ({TOKEN: 1}, "4e41566688578e39"),
    "password in a URL": ("https://ann:sample@example.com/a", "b3e7fe092bd1faec"),
}


@pytest.mark.parametrize(("value", "args_hash"), HASHES.values(), ids=HASHES)
def test_each_kind_of_argument_keeps_its_hash(file_saver, folder, value, args_hash):
    file_saver.ledger.once(refund, key=lambda: "any")(value)
    assert keyed_call(folder).args_hash == args_hash


def test_a_match_of_your_own_pattern_is_left_out_of_the_hash_like_a_token(folder):
    with RepoSaver(folder, secret_patterns=[r"PIN-\d+"]) as saver:
        saver.ledger.once(refund, key=lambda: "any")("Use PIN-1234 now")
    assert keyed_call(folder).args_hash == HASHES["token in text"][1]


def test_calls_that_differ_only_in_a_secret_are_numbered_as_identical_ones(once, in_node):
    assert in_node(lambda: [once(email)(TOKEN), once(email)(OTHER_TOKEN)]) == [
        Stored(
            id="ee572f90000310127667b40b8dcd4f16",
            args_hash="6904a7e5f3264b24",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["54c171156331b0ee1000947e794f1d8a"],
        ),
        Stored(
            id="8da459f63f33633047ec8a40fb360eb0",
            args_hash="6904a7e5f3264b24",
            scope="45d3199c0c28999a3a32f3f6993a5906",
            keys=["1965667afc7fb82d339e4ccb9da18844"],
        ),
    ]


def test_an_argument_that_names_a_private_channel_is_hashed_in_clear(folder):
    with RepoSaver(folder, private=["card"]) as saver:
        saver.ledger.once(refund, key=lambda: "any")({"card": "4242"})
    assert keyed_call(folder).args_hash == "912fd8647e5faec5"
