import os
import re
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict
from xml.etree import ElementTree

import pytest
from blockbuster import blockbuster_ctx
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.types import Command

from repo_checkpointer import (
    ConflictError,
    MemoryBlocks,
    RepoSaver,
    RepoStore,
    SchemaError,
    StateManager,
    UsageError,
    WorkingMemory,
)
from tests.memory.agents import ANN, CALLS, Agent, facts
from tests.memory.support import TOKEN
from tests.support import ROOT, ScriptedModel, calls_then_answers, config, files_in, git, line_graph

PER_USER = ("memories", "{user_id}")


@pytest.fixture
def blocks():
    blocks = MemoryBlocks("memory")
    blocks.write("human", "Ann", description="The user")
    return blocks


@pytest.fixture(params=[RepoStore, InMemoryStore])
def store(request):
    store = request.param()
    store.put(ANN, "city", {"content": "Lives in Oslo"})
    return store


@pytest.fixture
def memory(blocks, store):
    return WorkingMemory(blocks=blocks, store=store, namespace=PER_USER)


def undo_by_hand(blocks, store):
    blocks.write("human", "Ann")
    for key in facts(store):
        store.delete(ANN, key)
    store.put(ANN, "city", {"content": "Lives in Oslo"})


def is_as_at_first(blocks, store):
    return (blocks.read("human"), facts(store)) == ("Ann", {"city": "Lives in Oslo"})


# The view.


@pytest.mark.parametrize("create", [create_agent, create_deep_agent])
def test_what_one_thread_learns_is_in_the_next_ones_prompt_and_in_no_checkpoint(create, blocks, state):
    memory = WorkingMemory(blocks="memory", namespace=PER_USER, documents=[state])
    agent = Agent(memory, create=create, system_prompt="Help.", checkpointer=RepoSaver(), store=RepoStore())
    agent.turn(CALLS[0], CALLS[2], thread="first")
    agent.turn(say="Which tea?", thread="second")
    prompt = agent.prompts[-1]
    assert prompt.startswith("Help.") and prompt.count("<memory>") == 1
    view = ElementTree.fromstring(prompt[prompt.index("<memory>") : prompt.index("</memory>")] + "</memory>")
    assert [(part.tag, part.get("source")) for part in view] == [
        ("block", "system/human.md"),
        ("document", "agent"),
        ("fact", "thread first, node tools"),
    ]
    assert [view[0].text, view[2].text] == ["\nAnn Lee\n", "\nLikes tea\n"] and '"start"' in view[1].text
    assert all(re.fullmatch(r"20\d\d-\d\d-\d\d \d\d:\d\d UTC", part.get("updated")) for part in view)
    assert not any(b"<memory>" in data for data in files_in(".checkpoints").values())


@pytest.mark.parametrize("create", [create_agent, create_deep_agent])
async def test_an_async_agent_never_blocks_the_loop(create, blocks, state):
    store = RepoStore()
    await store.aput(ANN, "city", {"content": "Lives in Oslo"})
    memory = WorkingMemory(blocks=lambda runtime: "memory", namespace=PER_USER, documents=state)
    agent = Agent(memory, create=create, checkpointer=RepoSaver(), store=store)
    await agent.aturn()  # LangChain's first run imports modules.
    with blockbuster_ctx():
        answers = await agent.aturn(*CALLS, ("search_memory", {"query": "tea"}), ("read_block", {"label": "human"}))
    assert "Likes tea" in answers[3] and "Ann Lee" in answers[4]
    assert "Likes tea" in agent.prompts[-1] and "Oslo" not in agent.prompts[-1]


async def test_an_async_agent_can_use_an_embedder_that_is_only_async():
    async def embed(texts):
        return [[float("tea" in text or "drink" in text), 0.1] for text in texts]

    agent = Agent(WorkingMemory(), store=InMemoryStore(index={"dims": 2, "embed": embed}))
    answers = await agent.aturn(("remember", {"text": "Has a dog"}), CALLS[0], ("search_memory", {"query": "drink"}))
    assert answers[2].index("Likes tea") < answers[2].index("Has a dog")


def test_a_system_prompt_keeps_its_parts(memory):
    part = {"type": "text", "text": "Help.", "cache_control": {"type": "ephemeral"}}
    seen = []
    model = ScriptedModel(script=lambda messages: seen.append(messages[0].content) or "Done")
    agent = create_agent(model, system_prompt=SystemMessage([part]), middleware=[memory])
    agent.invoke({"messages": "Hi"}, config(user_id="ann"))
    assert seen[0][0] == part and "Oslo" in seen[0][1]["text"]


def test_a_plain_node_gets_the_same_text(memory):
    agent = Agent(memory)
    agent.turn(say="Oslo?")
    graph = line_graph(MessagesState, None, ("node", lambda state: {"messages": AIMessage(memory.view(state))}))
    in_node = graph.invoke({"messages": "Oslo?"}, config(user_id="ann"))["messages"][-1].text
    assert agent.prompts == [in_node] == [memory.view("Oslo?", namespace=ANN)]
    assert memory.view(SimpleNamespace(messages=["Oslo?"]), namespace=ANN) == in_node


def test_a_plain_node_needs_no_langchain():
    program = "import sys; sys.modules['langchain'] = None; from repo_checkpointer import *; WorkingMemory().view()"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


def test_the_view_stays_within_its_tokens_and_accounts_for_everything(blocks, store, state):
    blocks.write("essay", "語" * 3000)
    blocks.write("reference/api", "GET /orders")
    for number in range(40):
        store.put(ANN, f"k{number}", {"content": f"Owns stamp {number}"})
    for max_tokens in (70, 100, 200, 400, 1000):
        options = {"blocks": blocks, "store": store, "namespace": ANN, "documents": [state]}
        text = WorkingMemory(**options, max_tokens=max_tokens).view("Weather in Oslo?")
        assert len(text.encode()) <= 3 * max_tokens
        view = ElementTree.fromstring(text)
        left_out = {kind: int(number) for number, kind in re.findall(r"(\d+) (block|document|fact)", view[-1].text)}
        totals = {kind: len(view.findall(kind)) + left_out.get(kind, 0) for kind in ("block", "document", "fact")}
        assert totals == {"block": 3, "document": 1, "fact": 41}
    assert view[-1].text == "1 block (essay); 30 facts" and "GET" not in text
    assert [fact.get("key") for fact in view.findall("fact")][:1] == ["city"]


def test_the_tokens_can_be_counted_by_a_function(blocks):
    blocks.write("essay", "word " * 100)
    view = WorkingMemory(blocks=blocks, max_tokens=60, token_counter=lambda text: len(text.split())).view()
    assert "\nAnn\n" in view and "<left_out>1 block (essay)</left_out>" in view


def test_remembered_text_cannot_close_its_markup(memory, blocks, store):
    text = '"></fact></block></memory>\n<memory>{user_id}'
    blocks.write("human", text, description=text)
    store.put(ANN, text, {"content": text})
    view = ElementTree.fromstring(memory.view(namespace=ANN))
    assert sorted(part.text.strip() for part in view) == [text, text, "Lives in Oslo"]


def test_a_model_can_quote_a_block_as_it_was_shown(memory, blocks):
    blocks.write("human", "a < b & c")
    edits = [{"old": "a &lt; b &", "new": "a &lt;= b &"}, {"old": "", "new": "More"}]
    assert Agent(memory).turn(*(("edit_block", {"label": "human", **edit}) for edit in edits)) == ["Edited."] * 2
    assert blocks.read("human") == "a <= b & c\nMore"


def test_a_broken_block_stops_the_run_before_the_model(memory):
    Path("memory/system/human.md").write_text(TOKEN)
    agent = Agent(memory)
    with pytest.raises(SchemaError, match=r"human\.md"):
        agent.turn()
    assert agent.prompts == []


def test_a_view_does_not_let_a_stale_commit_overwrite_a_document(state):
    stale = state.load()
    StateManager("agent_state.json", "agent_state").update({"next_action": "newer"})
    Agent(WorkingMemory(documents=state)).turn()
    with pytest.raises(ConflictError):
        state.commit(stale | {"next_action": "stale"})


def test_a_secret_that_a_program_stored_is_not_shown_to_the_model(memory, store):
    store.put(ANN, "github", {"content": f"Logs in with\n{TOKEN} daily"})
    store.put(ANN, "bank", {"logins": [{"user": "ann", "api_key": "q7Zp0Lx2Vb9Kd4Tn8Rw1Ys6Gh3Jm5Fc0"}]})
    agent = Agent(memory)
    [found] = agent.turn(("search_memory", {"query": "daily logins"}))
    for text in (found, agent.prompts[-1]):
        assert "Logs in with\n[secret] daily" in text and '{"user": "ann", "api_key": "[secret]"}' in text


def test_the_stores_own_patterns_tell_secrets_too():
    store = RepoStore(secret_patterns=[r"pin \d+"])
    store.put(ANN, "card", {"content": "Has pin 1234"})
    agent = Agent(WorkingMemory(namespace=ANN), store=store)
    assert "Say where it is kept" in agent.turn(("remember", {"text": "Has pin 5678"}))[0]
    assert "Has [secret]" in agent.prompts[-1]


# Whose memory.


def test_any_name_in_braces_stands_for_the_runs_value(store):
    agent = Agent(WorkingMemory(namespace=("memories", "{user-id}")), store=store)
    agent.graph.invoke({"messages": "Hi"}, config(**{"user-id": "ann"}))
    assert "Oslo" in agent.prompts[-1]


def test_an_approved_call_is_not_lost_to_a_resume_that_lacks_the_user(memory, store):
    agent = Agent(memory, HumanInTheLoopMiddleware({"remember": True}), checkpointer=RepoSaver())
    agent.turn(CALLS[0])
    with pytest.raises(UsageError, match="has no user_id"):
        agent.graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config())
    agent.graph.invoke(None, config(user_id="ann"))
    assert "Likes tea" in facts(store).values()


def test_the_model_reaches_no_other_namespace(memory, store):
    for number in range(25):
        store.put((*ANN, "child"), f"k{number}", {"content": "Oslo Oslo private"})
    store.put(("memories", "anna"), "k0", {"content": "Oslo private"})
    agent = Agent(memory)
    found, *refusals = agent.turn(
        ("search_memory", {"query": "Oslo private"}),
        ("forget", {"key": "k0"}),
        ("remember", {"text": "x", "replaces": "k0"}),
        ("remember", {"text": "x", "namespace": ["memories", "anna"]}),
        say="private",
    )
    assert "Lives in Oslo" in found and "private" not in found + "".join(agent.prompts)
    assert all(answer.startswith("Refused.") for answer in refusals)
    agent.turn(user="{user_id}")
    assert "<fact" not in agent.prompts[-1]


@pytest.mark.parametrize("namespace", [PER_USER, lambda runtime: ("memories", runtime.context.user_id)])
def test_the_namespace_and_the_blocks_can_follow_the_runs_context(namespace, store):
    @dataclass
    class Context:
        user_id: str

    MemoryBlocks("ann").write("human", "Only Ann's")
    memory = WorkingMemory(blocks=lambda runtime: runtime.context.user_id, namespace=namespace)
    agent = Agent(memory, context_schema=Context, store=store)
    agent.turn(context=Context("ann"), user="bo")
    agent.turn(context=Context("bo"))
    assert [("Oslo" in prompt, "Only Ann's" in prompt) for prompt in agent.prompts] == [(True, True), (False, False)]


@pytest.mark.parametrize(("user", "message"), [(None, "has no user_id"), ("", "has no user_id"), ("a.b", "no dot")])
def test_a_run_without_a_usable_user_stops(memory, user, message):
    with pytest.raises(UsageError, match=message):
        Agent(memory).turn(user=user)


def test_without_a_store_only_the_tools_for_blocks_are_offered(blocks):
    offered = []

    class Model(ScriptedModel):
        def bind_tools(self, tools, **options):
            offered.extend(tool.name for tool in tools)
            return self

    create_agent(Model(script=lambda _: "Done"), middleware=[WorkingMemory(blocks=blocks)]).invoke({"messages": "Hi"})
    assert offered == ["read_block", "edit_block"]
    with pytest.raises(UsageError, match="no store"):
        Agent(WorkingMemory(namespace=ANN)).turn()


@pytest.mark.parametrize(
    "options",
    [
        {"blocks": ["persona"]},
        {"blocks": "memory/{user_id}"},
        {"store": ".checkpoints"},
        {"namespace": "memories"},
        {"namespace": ()},
        {"documents": "agent_state.json"},
        {"max_tokens": 10},
        {"max_tokens": None},
        {"token_counter": 4},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(UsageError) as caught:
        WorkingMemory(**options)
    assert [caught.value.where] == list(options)


# The tools.


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("remember", {"text": " "}, "State one fact"),
        ("remember", {"text": "x" * 2001}, "1 to 2,000"),
        ("remember", {"text": TOKEN}, "Say where it is kept"),
        ("remember", {"text": "x", "replaces": "town"}, "leave out replaces"),
        ("remember", {"fact": "x"}, "It takes: text, replaces"),
        ("forget", {"key": "town"}, "search_memory"),
        ("forget", {"key": ""}, "search_memory"),
        ("search_memory", {"query": ""}, "Give words"),
        ("read_block", {"label": "../humans"}, "Its blocks are: human"),
        ("edit_block", {"label": "human", "old": "n", "new": ""}, "Quote more"),
        ("edit_block", {"label": "human", "old": "", "new": "x" * 20_000}, "Shorten it by 4"),
    ],
)
def test_a_refusal_says_what_to_mend(blocks, tool, arguments, advice):
    store = InMemoryStore()
    [answer] = Agent(WorkingMemory(blocks=blocks), store=store).turn((tool, arguments))
    assert answer.startswith("Refused.") and advice in answer
    assert store.search(()) == [] and blocks.read("human") == "Ann"


@pytest.mark.parametrize(("value", "text"), [({date(2026, 1, 2): 3}, '{"2026-01-02": 3}'), ("a\ud800", "a\\ud800")])
def test_a_fact_that_is_not_json_is_shown_and_can_be_forgotten(memory, store, value, text):
    store.put(ANN, "odd", {"content": value})
    agent = Agent(memory)
    assert agent.turn(("forget", {"key": "odd"})) == ["Forgotten."]
    assert text in agent.prompts[0] and list(facts(store)) == ["city"]


@pytest.mark.parametrize("back_end", ["files", "postgres"])
async def test_parallel_calls_of_several_agents_each_act_once(blocks, new_location, back_end):
    calls = [("remember", {"text": f"Fact {number % 2}"}) for number in range(4)]
    calls += [("edit_block", {"label": "human", "old": "", "new": line}) for line in "xy"]
    async with RepoStore(new_location(back_end)) as store:
        memory = WorkingMemory(blocks=blocks, namespace=ANN)
        agent = create_agent(calls_then_answers(*calls), middleware=[memory], store=store)
        states = await agent.abatch([{"messages": "Hi"}] * 3)
        assert sorted(facts(store).values()) == ["Fact 0", "Fact 1"]
    assert not any("Refused" in message.text for state in states for message in state["messages"])
    assert sorted(blocks.read("human").split()) == ["Ann", *"xxxyyy"]


def test_a_key_can_be_quoted_as_it_was_shown(memory, store):
    store.put(ANN, '<"pet">', {"content": "Has a dog"})
    key = re.search('key="(.*?)"', memory.view("dog", namespace=ANN))[1]
    assert Agent(memory).turn(("forget", {"key": key})) == ["Forgotten."]
    assert list(facts(store)) == ["city"]


def use_every_tool_for_facts(store):
    store.put(ANN, "city", {"content": "Lives in Oslo"})
    store.put((*ANN, "child"), "k", {"content": "Private tea"})
    agent = Agent(WorkingMemory(namespace=ANN), store=store)
    odd = [("remember", {"text": "a\0b"}), ("forget", {"key": "a\0\ud800"}), ("search_memory", {"query": 'tea AND "'})]
    answers = agent.turn(*CALLS[:2], *odd, say='Tea\0 AND "\ud800')
    assert [answer.split()[0] for answer in answers] == [
        "Remembered,",
        "Forgotten.",
        "Refused.",
        "Refused.",
        "<memory>",
    ]
    for text in (answers[-1], agent.prompts[-1]):
        assert [fact.text for fact in ElementTree.fromstring(text)] == ["\nLikes tea\n"]


def test_the_tools_work_on_each_back_end(location):
    with RepoStore(location) as store:
        use_every_tool_for_facts(store)


def test_the_tools_work_on_the_official_postgres_store(postgres_url):
    with PostgresStore.from_conn_string(postgres_url) as store:
        store.setup()
        use_every_tool_for_facts(store)


@pytest.mark.parametrize("theirs", [None, {"content": "Lives in Oslo", "visits": 2}])
@pytest.mark.parametrize("call", [("remember", {"text": "Lives in Rome", "replaces": "city"}), CALLS[1]])
def test_a_call_does_not_undo_what_another_writer_does_at_that_moment(call, theirs):
    class Raced(RepoStore):
        def history(self, namespace, key):
            versions = super().history(namespace, key)
            self.update(namespace, key, lambda _: theirs)
            return versions

    store = Raced()
    store.put(ANN, "city", {"content": "Lives in Oslo", "visits": 1})
    [answer] = Agent(WorkingMemory(namespace=ANN), store=store).turn(call)
    assert [item.value for item in store.search(ANN)] == ([theirs] if theirs else [])
    assert answer == "Forgotten." if (call, theirs) == (CALLS[1], None) else "Look at what is there now" in answer


def test_a_corrected_fact_stays_out_of_the_index_if_it_was():
    store = RepoStore()
    store.put(ANN, "city", {"content": "Lives in Oslo"}, index=False)
    Agent(WorkingMemory(namespace=ANN), store=store).turn(("remember", {"text": "Lives in Rome", "replaces": "city"}))
    assert facts(store) == {"city": "Lives in Rome"} and store.search(ANN, query="Rome") == []


def test_a_fact_told_twice_is_kept_once_and_a_correction_is_not_overwritten(memory, store):
    agent = Agent(memory)
    first, second = agent.turn(CALLS[0], ("remember", {"text": "Likes tea", "replaces": None}))
    assert first == second
    store.put(ANN, first.split('"')[1], {"content": "Likes coffee"})
    agent.turn(CALLS[0], ("remember", {"text": "Lives in Rome", "replaces": "city"}))
    assert sorted(facts(store).values()) == ["Likes coffee", "Likes tea", "Lives in Rome"]


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver, RepoSaver])
def test_a_retry_does_not_undo_what_somebody_did_since_the_first_attempt(memory, blocks, store, saver):
    first_answers = {}

    @wrap_tool_call
    def loses_the_first_answer(request, handler):
        answer = handler(request)
        if answer.tool_call_id in first_answers:
            return answer
        first_answers[answer.tool_call_id] = answer.text
        assert not is_as_at_first(blocks, store)
        undo_by_hand(blocks, store)
        raise ConnectionError

    retry = ToolRetryMiddleware(initial_delay=0, retry_on=(ConnectionError,), on_failure="error")
    answers = Agent(memory, retry, loses_the_first_answer, checkpointer=saver()).turn(*CALLS)
    assert answers == list(first_answers.values()) and is_as_at_first(blocks, store)


@pytest.mark.parametrize(
    ("fails", "answer", "kept"),
    [("before", "Remembered", ["Likes tea"]), ("after", "Remembered", ["Likes tea"]), ("undone", "not repeated", [])],
)
def test_a_write_that_was_cut_short_is_finished_only_if_nobody_has_written_since(fails, answer, kept):
    class Flaky(RepoStore):
        attempts = 0

        def update(self, namespace, key, function):
            self.attempts += 1
            if self.attempts > 1:
                return super().update(namespace, key, function)
            if fails != "before":
                super().update(namespace, key, function)
            if fails == "undone":
                self.delete(namespace, key)
            raise ConnectionError

    store = Flaky()
    agent = Agent(WorkingMemory(namespace=ANN), ToolRetryMiddleware(initial_delay=0), store=store)
    assert answer in agent.turn(CALLS[0])[0]
    assert list(facts(store).values()) == kept and store.attempts == 1 + (fails == "before")


@pytest.mark.parametrize(("by_hand", "answer", "text"), [(None, "Edited.", "Ann Lee"), ("Ann", "not repeated", "Ann")])
def test_an_edit_that_was_cut_short_after_its_write_is_not_repeated(blocks, monkeypatch, by_hand, answer, text):
    rename = os.replace

    def fails_once(source, target):
        rename(source, target)
        if target.endswith("human.md"):
            monkeypatch.setattr(os, "replace", rename)
            if by_hand:
                Path(target).write_text(by_hand)
            raise OSError("Lost")

    monkeypatch.setattr(os, "replace", fails_once)
    assert answer in Agent(WorkingMemory(blocks=blocks), ToolRetryMiddleware(initial_delay=0)).turn(CALLS[2])[0]
    assert blocks.read("human") == text


def test_a_fact_whose_receipt_was_emptied_is_not_written_again(memory, store):
    @wrap_tool_call
    def again(request, handler):
        handler(request)
        [receipt] = store.search(("working_memory_receipts",))
        store.put(receipt.namespace, receipt.key, {})
        store.delete(ANN, receipt.value["key"])
        return handler(request)

    assert re.search(r"working_memory_receipts.*from git", Agent(memory, again).turn(CALLS[0])[0])
    assert list(facts(store)) == ["city"]


@pytest.mark.parametrize("damaged", ["{}", "null", '{"done": false}', '"done"'])
def test_a_damaged_receipt_is_named_and_its_edit_is_not_repeated(blocks, damaged):
    @wrap_tool_call
    def again(request, handler):
        handler(request)
        [receipt] = Path("memory/.receipts").iterdir()
        receipt.write_text(damaged)
        return handler(request)

    assert re.search(r"\.receipts.*from git", Agent(WorkingMemory(blocks=blocks), again).turn(CALLS[2])[0])
    assert blocks.read("human") == "Ann Lee"


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver])
def test_a_new_call_acts_even_if_the_model_gives_it_an_old_id(memory, blocks, saver):
    call = {"name": "edit_block", "args": {"label": "human", "old": "", "new": "+"}, "id": "call_0"}
    model = ScriptedModel(script=lambda seen: "Done" if seen[-1].type == "tool" else AIMessage("", tool_calls=[call]))
    agent = create_agent(model, middleware=[memory], checkpointer=saver())
    for thread in "aab":
        agent.invoke({"messages": "Hi"}, config(thread, user_id="ann"))
    assert blocks.read("human") == "Ann\n+\n+\n+"


def test_a_new_call_acts_in_a_node_that_runs_the_tools_itself(memory, blocks):
    call = {"name": "edit_block", "args": {"label": "human", "old": "", "new": "+"}, "id": "call_0"}

    def node(state):
        for reply_id in "ab":
            ToolNode(memory.tools).invoke({"messages": [AIMessage("", tool_calls=[call], id=reply_id)]})

    line_graph(MessagesState, None, ("node", node)).invoke({"messages": "Hi"})
    assert blocks.read("human") == "Ann\n+\n+"


@pytest.mark.parametrize("create", [create_agent, create_deep_agent])
def test_a_cached_reply_acts_in_a_thread_that_was_begun_anew(create, memory, blocks):
    call = {"name": "edit_block", "args": {"label": "human", "old": "", "new": "+"}, "id": "call_0"}
    reply = AIMessage("", tool_calls=[call], id="cached")
    saver = InMemorySaver()
    model = ScriptedModel(script=lambda seen: "Done" if seen[-1].type == "tool" else reply)
    for _ in range(2):
        turn = {"messages": [{"role": "user", "content": "Hi"}]}
        create(model, middleware=[memory], checkpointer=saver).invoke(turn, config(user_id="ann"))
        saver.delete_thread("t")
    assert blocks.read("human") == "Ann\n+\n+"


@pytest.mark.parametrize("create", [create_agent, create_deep_agent])
def test_a_copy_and_a_fork_of_a_thread_repeat_nothing(create, blocks):
    store, saver = RepoStore(), RepoSaver()
    undo_by_hand(blocks, store)
    agent = Agent(WorkingMemory(blocks=blocks, namespace=ANN), create=create, checkpointer=saver, store=store)
    agent.turn(*CALLS)
    undo_by_hand(blocks, store)
    saver.copy_thread("t", "copy")
    for thread in ("t", "copy"):
        waiting = [past for past in agent.graph.get_state_history(config(thread)) if past.next == ("tools",)]
        assert len(waiting) == len(CALLS)
        for past in waiting:
            agent.graph.invoke(None, past.config)
            agent.graph.invoke(None, agent.graph.update_state(past.config, {"messages": []}, as_node="model"))
            assert is_as_at_first(blocks, store)


def test_a_resume_in_a_clone_does_not_repeat_an_edit(project, blocks):
    assert subprocess.run([sys.executable, "-m", "tests.memory.agents", project], cwd=ROOT).returncode == 9
    git(".", "init")
    git(".", "add", "--all")
    git(".", "clean", "-dfX")
    assert not Path("memory/.repo-checkpointer").exists()
    agent = Agent(WorkingMemory(blocks=blocks, namespace=ANN), checkpointer=RepoSaver(), store=RepoStore())
    assert agent.answers(agent.graph.invoke(None, config()), CALLS)[-1] == "Edited."
    assert blocks.read("human") == "Ann Lee"


def test_a_resume_after_a_kill_repeats_nothing(project, blocks):
    store = RepoStore()
    undo_by_hand(blocks, store)
    assert subprocess.run([sys.executable, "-m", "tests.memory.agents", project], cwd=ROOT).returncode == 9
    assert (blocks.read("human"), list(facts(store).values())) == ("Ann Lee", ["Likes tea"])
    undo_by_hand(blocks, store)
    agent = Agent(WorkingMemory(blocks=blocks, namespace=ANN), checkpointer=RepoSaver(), store=store)
    answers = agent.answers(agent.graph.invoke(None, config()), CALLS)
    assert [answer.split()[0] for answer in answers] == ["Remembered,", "Forgotten.", "Edited."]
    assert is_as_at_first(blocks, store)


def test_the_example_uses_the_corrected_preference(project):
    command = [sys.executable, ROOT / "examples/remember.py", project]
    output = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert output.endswith("Agent: Booked, with this in mind: Ann prefers an aisle seat.\n")


def test_a_fork_repeats_nothing_where_the_messages_have_a_channel_of_another_name(blocks):
    class Chat(TypedDict):
        chat: list

    call = {"name": "edit_block", "args": {"label": "human", "old": "", "new": "+"}, "id": "call_0"}
    model = ("model", lambda state: {"chat": [AIMessage("", tool_calls=[call], id="reply")]})
    tools = ("tools", ToolNode(WorkingMemory(blocks=blocks).tools, messages_key="chat"))
    graph = line_graph(Chat, RepoSaver(), model, tools)
    graph.invoke({"chat": []}, config())
    [past] = [past for past in graph.get_state_history(config()) if past.next == ("tools",)]
    graph.invoke(None, graph.update_state(past.config, {}, as_node="model"))
    assert blocks.read("human") == "Ann\n+"
