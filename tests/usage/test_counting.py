"""Each model call counts once, with or without a budget, and what is unknown stays unknown."""

import operator
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

from repo_checkpointer import BudgetError, RepoSaver
from tests.internals import Usage, prices
from tests.support import Order, ScriptedModel, chat_graph, config, line_graph, records

from .support import HELLO, PRICES, USAGE, Model, chat, deep_agent, figures, invoke, old_reply, under


class ChatOpenAI(Model):
    """LangChain takes the provider from this name."""


def test_without_a_budget_the_replies_count_and_it_says_so(saver):
    chat(saver, ChatOpenAI(model="gpt-4o"), turns=2)
    usage = saver.threads.usage("t")
    assert (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost) == (2, 200, 20, 0.0007)
    assert (usage.source, str(usage)) == ("replies", "2 model calls, 220 tokens, $0.0007 (counted from replies)")


def test_a_thread_without_replies_has_no_usage(file_saver):
    chat_graph(file_saver).invoke(HELLO, config())
    assert file_saver.threads.usage("t") == file_saver.threads.usage("absent") == Usage()
    assert (Usage().cost, str(Usage())) == (0, "0 model calls")


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_the_replies_of_a_deep_agent_and_its_subagent_count_once(file_saver, durability):
    agent, main, inner = deep_agent(file_saver, [], is_guarded=False)
    agent.invoke({"messages": [old_reply(), ("user", "Go on.")]}, config(), durability=durability)
    usage = file_saver.threads.usage("t")
    # Under "exit" a subagent that ends well saves nothing.
    assert usage.calls == len(main.asked) + (len(inner.asked) if durability == "sync" else 0) > 0


@pytest.mark.parametrize("has_budget", [False, True])
def test_a_fork_and_a_removed_message_take_nothing_back(file_saver, has_budget):
    budgets = [file_saver.budget()] if has_budget else []
    agent = chat(file_saver, None, *budgets, turns=2)
    earlier = next(state for state in agent.get_state_history(config()) if state.next == ("model",))
    last = agent.invoke(None, earlier.config | {"callbacks": budgets})["messages"][-1]
    agent.update_state(config(), {"messages": [RemoveMessage(last.id)]})
    assert figures(file_saver) == (3, 330)


class Notes(TypedDict):
    last: AIMessage
    all: Annotated[list, operator.add]


@pytest.mark.parametrize("private", [[], ["last", "all"]])
@pytest.mark.parametrize("length", [1, 1_000, 30_000])
def test_replies_are_found_however_they_are_stored(folder, length, private):
    model = Model(script=lambda messages: "All alike. " * length)

    def node(state):
        return {"last": model.invoke("Go."), "all": [{"replies": [model.invoke("Go.") for _ in range(9)]}]}

    with RepoSaver(folder, private=private) as saver:
        for _ in range(3):
            line_graph(Notes, saver, node).invoke({}, config())
    with RepoSaver(folder) as saver:
        assert figures(saver) == (30, 3300)


def test_replies_in_an_artifact_are_found(file_saver, folder):
    model = Model(script=lambda messages: uuid4().hex)
    graph = line_graph(Notes, file_saver, ("many", lambda state: {"all": [model.invoke("Go.") for _ in range(400)]}))
    graph.invoke({}, config())
    assert list(folder.glob("threads/t/artifacts/*.json"))
    assert figures(file_saver) == (400, 44_000)


def test_tokens_that_come_beside_the_reply_count_too(file_saver):
    class Older(Model):
        def _generate(self, messages, **options):
            result = super()._generate(messages)
            result.llm_output = {"token_usage": {"prompt_tokens": 7, "completion_tokens": 2}}
            return result

    chat(file_saver, Older(usage=None), file_saver.budget())
    assert figures(file_saver) == (1, 9)


def test_runs_with_and_without_a_budget_add_up_and_all_count_toward_a_limit(saver):
    model = Model()
    for budgets in ([], [saver.budget()], [], [saver.budget(calls=9)], []):
        chat(saver, model, *budgets)
    usage = saver.threads.usage("t", prices=PRICES)
    assert (usage.source, str(usage)) == ("both", "5 model calls, 550 tokens, $0.5000 (3 counted from replies)")
    with pytest.raises(BudgetError):
        chat(saver, model, saver.budget(calls=5))
    assert (len(model.asked), figures(saver)) == (5, (5, 550))


def flaky():
    failures = [ConnectionError("Down.")] * 2

    def script(messages):
        if failures:
            raise failures.pop()
        return "Up."

    return Model(script=script)


@pytest.mark.parametrize("retrier", ["middleware", "policy"])
def test_each_failed_try_counts_as_a_call_with_unknown_tokens(file_saver, mode, retrier):
    model = flaky()
    graph = create_agent(model, middleware=[ModelRetryMiddleware(initial_delay=0)], checkpointer=file_saver)
    if retrier == "policy":
        builder = StateGraph(MessagesState).add_edge(START, "model")
        policy = RetryPolicy(initial_interval=0, jitter=False)
        builder.add_node("model", lambda state: {"messages": [model.invoke("Go.")]}, retry_policy=policy)
        graph = builder.compile(checkpointer=file_saver)
    invoke(mode, graph, HELLO, under(file_saver.budget(cost=1, prices=PRICES)))
    usage = file_saver.threads.usage("t")
    assert (usage.calls, usage.unmeasured, usage.tokens, usage.cost) == (3, 2, 110, 0.1)


class Streaming(Model):
    def _stream(self, messages, stop=None, run_manager=None, **options):
        prompt = {"input_tokens": 100, "output_tokens": 0, "total_tokens": 100}
        yield ChatGenerationChunk(message=AIMessageChunk("A ", usage_metadata=prompt))
        rest = {"input_tokens": 0, "output_tokens": 10, "total_tokens": 10}
        yield ChatGenerationChunk(message=AIMessageChunk("reply.", usage_metadata=rest))


async def test_streamed_calls_count_once_and_are_stopped(file_saver):
    agent, limited = create_agent(Streaming(), checkpointer=file_saver), under(file_saver.budget(tokens=200))
    assert [event async for event in agent.astream(HELLO, limited, stream_mode="messages")]
    assert [event async for event in agent.astream_events(HELLO, limited)]
    with pytest.raises(BudgetError):
        await anext(agent.astream(HELLO, limited, stream_mode="messages"))
    assert figures(file_saver) == (2, 220)


def test_a_stream_that_is_closed_early_counts_with_what_it_reported(file_saver):
    def node(state):
        stream = Streaming().stream("Go.")
        next(stream)
        stream.close()

    line_graph(Order, file_saver, node).invoke({}, under(file_saver.budget()))
    assert figures(file_saver) == (1, 100)


@pytest.mark.parametrize("has_budget", [False, True])
def test_a_reply_from_the_cache_is_no_call(file_saver, has_budget):
    model = Model(cache=InMemoryCache())
    for thread in ("first", "second"):
        chat(file_saver, model, *([file_saver.budget()] if has_budget else []), thread=thread)
    assert (len(model.asked), figures(file_saver, "first"), figures(file_saver, "second")) == (1, (1, 110), (0, 0))


def test_a_model_of_plain_text_counts_too(file_saver):
    model, limited = FakeListLLM(responses=["Yes."]), {"callbacks": [file_saver.budget(calls=1)]}
    limited["metadata"] = {"thread_id": "t"}
    model.invoke("Go.", limited)
    with pytest.raises(BudgetError):
        model.invoke("Go.", limited)
    assert str(file_saver.threads.usage("t")) == "1 model call, tokens and cost unknown; stopped by calls="


def test_a_model_without_a_price_is_not_free_and_a_limit_on_cost_refuses_it(file_saver):
    model = Model()
    with pytest.raises(BudgetError, match=r"'mine' .*has no price.*prices=") as caught:
        chat(file_saver, model, file_saver.budget(cost=1, ask=True))
    assert (caught.value.used, model.asked) == (None, [])

    chat(file_saver, model, file_saver.budget())
    chat(file_saver, ChatOpenAI(model="gpt-4o"), file_saver.budget())
    usage = file_saver.threads.usage("t")
    assert (usage.cost, usage.by_model["mine"].cost, usage.by_model["gpt-4o"].cost) == (None, None, 0.00035)
    assert str(usage) == "2 model calls, 220 tokens, at least $0.00035 (1 without a price)"
    with pytest.raises(BudgetError, match=r"'mine' .*has no price"):
        chat(file_saver, ChatOpenAI(model="gpt-4o"), file_saver.budget(cost=1))

    chat(file_saver, model, file_saver.budget(cost=1, prices=PRICES))
    assert file_saver.threads.usage("t").cost == 0.20035


def test_without_the_extra_the_cost_is_unknown_and_the_way_out_is_named(file_saver, monkeypatch):
    monkeypatch.setattr(prices, "_has_table", lambda: False)
    chat(file_saver, ChatOpenAI(model="gpt-4o"))
    assert 'cost unknown (no prices: install the extra "prices")' in str(file_saver.threads.usage("t"))
    with pytest.raises(BudgetError, match='pip install "genai-prices>='):
        chat(file_saver, ChatOpenAI(model="gpt-4o"), file_saver.budget(cost=1))


@pytest.mark.parametrize(
    ("own", "cost"), [({}, 0.00025), ({"gpt-4o": {"input": 10, "output": 0, "cache_read": 1}}, 0.00028)]
)
def test_cached_input_has_its_own_price_and_the_users_prices_come_first(file_saver, own, cost):
    def script(messages):
        return AIMessage("Hi.", response_metadata={"model_name": "gpt-4o-2024-08-06"})

    model = ChatOpenAI(script=script, model="gpt-4o", usage=USAGE | {"input_token_details": {"cache_read": 80}})
    chat(file_saver, model, file_saver.budget(cost=1, prices=own))
    assert file_saver.threads.usage("t").by_model["gpt-4o-2024-08-06"].cost == cost


@pytest.mark.parametrize("has_budget", [False, True])
@pytest.mark.parametrize(
    ("provider", "name", "details", "cost"),
    [
        # Dollars for a million tokens: 3 plain, 3.75 and 6 into the cache, and 15 out.
        (
            "anthropic",
            "claude-sonnet-4-5",
            {"cache_creation": 0, "ephemeral_5m_input_tokens": 40, "ephemeral_1h_input_tokens": 50},
            0.00063,
        ),
        ("openai", "gpt-5", {"priority": 20, "priority_cache_read": 80}, 0.00027),
        ("openai", "gpt-5", {"flex": 100}, 0.0001125),
        ("openai", "gpt-audio", {"audio": 100}, 0.0033),
        ("openai", "gpt-realtime", {"audio": 50, "cache_read": 50}, 0.00178),
    ],
)
def test_the_details_that_real_clients_report_are_priced(file_saver, has_budget, provider, name, details, cost):
    class Client(Model):
        def _get_ls_params(self, **options):
            return {"ls_provider": provider, "ls_model_name": name}

    def script(messages):
        return AIMessage("Hi.", response_metadata={"model_provider": provider})

    model = Client(script=script, model=name, usage=USAGE | {"input_token_details": details})
    chat(file_saver, model, *([file_saver.budget(cost=1)] if has_budget else []))
    assert file_saver.threads.usage("t").cost == cost


def test_a_model_that_reports_no_tokens_cannot_run_under_a_limit_on_them(file_saver):
    with pytest.raises(BudgetError, match="reported no tokens"):
        chat(file_saver, Model(usage=None), file_saver.budget(tokens=999), turns=3)
    assert (figures(file_saver), file_saver.threads.usage("t").cost) == ((1, 0), None)
    chat(file_saver, Model(), file_saver.budget(calls=9))
    chat(file_saver, Model(), file_saver.budget(tokens=999))
    assert figures(file_saver) == (3, 220)


def test_the_log_holds_no_text_of_a_prompt_or_a_reply(file_saver, folder):
    chat(file_saver, Model(script=lambda messages: AIMessage("For Ann.", id="ann@example.com")), file_saver.budget())
    path = folder / "threads/t/usage.jsonl"
    assert [line["kind"] for line in records(path)] == ["started", "done"]
    assert not any(text in path.read_text() for text in ("Hello", "Ann", "ann@"))


def test_usages_go_through_json_and_add_up(file_saver):
    chat(file_saver, None, file_saver.budget(prices=PRICES))
    chat(file_saver, Model(model="other"), thread="u")
    one, other = file_saver.threads.usage("t"), file_saver.threads.usage("u")
    total = Usage.total([one, other, one])
    assert Usage.from_json(total.to_json()) == total
    assert (total.calls, total.cost, total.known_cost, total.by_model["mine"].cost) == (3, None, 0.2, 0.2)


@pytest.mark.parametrize(("provider", "cost"), [("mygateway", 0.0026), ("ollama", None), ("groq", None)])
def test_a_provider_that_langchain_made_up_does_not_hide_a_known_model(file_saver, provider, cost):
    class Own(ScriptedModel):
        def _get_ls_params(self, **options):
            return {"ls_provider": provider, "ls_model_name": "gpt-4o"}

    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    model = Own(script=lambda _: AIMessage("Hi.", usage_metadata=usage))
    create_agent(model, checkpointer=file_saver).invoke(HELLO, under(file_saver.budget()))
    assert file_saver.threads.usage("t").cost == cost
