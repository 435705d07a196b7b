"""Strategies for the oracle's examples. An example is plain data, so it can be printed, shrunk and run again.

    example  {"program": flow, "faults": [fault], "stops": [[reaction]], and options}
    flow     {"graph": [stage]} | {"entrypoint": [step]} | {"agent": [[request]]} | {"tool_loop": [[request]]}
    stage    {"node": [step]} | {"subgraph": flow} | {"failing": [call], "handler": [step]}
             | {"unsent": call} | {"corrected": call} | {"reworded": [step]}, which `customers.py` explains
    request  call | {"errand": [step]}, which is a tool with no guard of its own
    step     call | {"ask": True} | {"run": flow} | {"tasks": [[step]]} | {"together": [call]}
             | {"subagents": [call]}, which two fixed threads make side by side
    call     {"call": name}, for a name in `actions.py`. `clients.py` has the options of a method.
    fault    {"fault": "error" | "kill" | "cancel", "when": moment, "at": the number of a call}

A node's `shape` is one of: `loop`, `chat` (a loop with a user's message between its laps), `sends` (two equal `Send`s),
`each` (two `Send`s that differ), `pair` (two nodes in one step), `handoff` (it ends with a guarded call that raises
`Command(graph=PARENT)`).

An agent that `bills` has a middleware which makes a guarded call before each tool. Inside
`ToolRetryMiddleware` that would be a loop around a call that returned. A step that runs a subgraph
`retry`s with `with_retry()`. With the option `shows_progress`, each guarded body first writes to the state.

A tool loop with a `verdict` handles a call's `lost_reply`, and its model asks again. The verdict comes `early`, before
that request, or `late`, once the request is blocked.

The first key says what a thing is. The other keys are options, and are left out where they have their default.
Every program is deterministic, and none needs a business key.
"""

from dataclasses import dataclass, replace

import hypothesis
from hypothesis import strategies as st

MOMENTS = ("after", "acted", "later", "entered", "before")
"""Around a call: before it, in its body before and after the effect, after it, and at the next node or model."""
REACTIONS = ("settle", "from_config", "note", "user_note", "reorder", "prune", "copy", "restart", "plain_answer")
"""What an operator may do once a run has stopped. `driver.py` explains each."""


@dataclass(frozen=True)
class Room:
    """What LangGraph allows at this place in a program."""

    depth: int = 0
    may_ask: bool = True
    """A question cannot be answered on another thread, or under `checkpointer=False`."""
    may_remember: bool = True
    """Twins would share a `checkpointer=True` subgraph. Under `checkpointer=False`, a resume gives it new input."""
    may_count: bool = True
    """A task numbers its subgraphs, `@task`s and questions as they come, so only one of its threads may have any."""
    may_start_tasks: bool = True
    """Too many sync `@task`s that wait for others would fill LangGraph's pool of threads, and hang it."""
    may_leave_out: bool = True
    """Where a retry starts twins or laps anew and one leaves out a call, nothing tells the other's from it."""

    @property
    def may_nest(self):
        return self.depth < 2

    def deeper(self):
        return replace(self, depth=self.depth + 1)

    def with_twins(self):
        """The room of code that may have a copy beside it."""
        return replace(self, may_remember=False, may_leave_out=self.may_leave_out and self.depth == 0)


def pick(draw, *choices):
    """One of the choices. Naming one twice makes it twice as likely."""
    return draw(st.sampled_from(choices))


def some(draw, make, *lengths):
    return [make() for _ in range(pick(draw, *lengths))]


def with_options(thing, **options):
    return thing | {name: value for name, value in options.items() if value is not None}


def maybe(draw, one_in):
    return pick(draw, *[None] * (one_in - 1), True)


def amount(draw):
    """Few amounts, so that calls often look alike."""
    return pick(draw, None, None, None, 2)


def client(draw, may_count=True):
    """The options of a method's receiver."""
    held = pick(draw, None, None, "nested", "url", "closure")
    drift = pick(draw, None, None, "token", "session", "created", "checked", *["count"] * may_count)
    return with_options({}, held=held, drift=None if held == "closure" else drift)


def plain_call(draw, may_count=True):
    """A function or a method that meets no trouble."""
    return {"call": "function"} if maybe(draw, 3) else {"call": "method"} | client(draw, may_count)


def call(draw, room):
    names = ["function"] * 3 + ["method"] * 4 + ["nested", "tool_above", "tool_below", "injected"]
    name = pick(draw, *names, *["asker"] * room.may_ask)
    to = trouble = insists = None
    if name in ("method", "injected"):
        to = pick(draw, None, "b", "down")
    if name in ("function", "method") and to != "down":
        trouble = pick(draw, None, None, None, None, "refused_once", "timeout")
        insists = None if trouble == "timeout" else maybe(draw, 5)
    options = client(draw) if name == "method" else {}
    return with_options({"call": name}, n=amount(draw), to=to, trouble=trouble, insists=insists, **options)


def look_alike(draw, first):
    """The same call once more, for the same receiver or another."""
    to = pick(draw, None, "b") if first["call"] in ("method", "injected") else None
    kept = {option: first.get(option) for option in ("n", "held", "drift")}
    return with_options({"call": first["call"]}, to=to, **kept)


def step(draw, room):
    kinds = ["call"] * 7 + ["together"]
    if room.may_ask:
        kinds += ["ask"] * 2
    if room.depth == 0 and maybe(draw, 2):
        kinds += ["subagents"] + ["many tasks"] * room.may_count
    if room.may_nest:
        kinds += ["run"] * 2 + ["tasks"] * (room.may_count and room.may_start_tasks)
    match pick(draw, *kinds):
        case "call":
            return call(draw, room)
        case "ask":
            return {"ask": True}
        case "together":
            return {"together": some(draw, lambda: call(draw, replace(room, may_ask=False)), 2)}
        case "subagents":
            return {"subagents": [plain_call(draw)]}
        case "many tasks":
            # More of them than there are threads.
            job = plain_call(draw)
            return {"run": {"entrypoint": [{"tasks": [[job | {"n": n}] for n in range(1, 6)]}]}, "max_concurrency": 3}
        case "tasks":
            count = pick(draw, 1, 2)
            inside = replace(room.deeper(), may_start_tasks=count == 1)
            tasks = [steps(draw, inside) for _ in range(count)]
            return with_options({"tasks": tasks}, retry=maybe(draw, 3))
        case "run":
            thread = pick(draw, *[None, None, None] * room.may_count, "other", "fresh")
            if thread is None:
                return with_options({"run": subgraph(draw, room)}, retry=maybe(draw, 4))
            return {
                "run": flow(draw, Room(room.depth + 1, may_ask=False, may_leave_out=room.may_leave_out)),
                "thread": thread,
            }


def steps(draw, room):
    lengths = (1, 2, 2, 3) if room.depth == 0 else (1, 1, 2)
    found = some(draw, lambda: step(draw, room), *lengths)
    if "call" in found[0] and maybe(draw, 4):
        found.insert(1, look_alike(draw, found[0]))
    # Questions alone would leave nothing to judge.
    return [call(draw, room), *found] if all("ask" in one for one in found) else found


def failing(draw, room):
    """A node whose error goes to its handler. A stop would go there too, so its clients do not count."""
    calls = some(draw, lambda: plain_call(draw, may_count=False), 1, 1, 2)
    first = calls[0] if maybe(draw, 2) else call(draw, room)
    return {"failing": calls, "handler": [first, *[{"ask": True}] * (room.may_ask and pick(draw, False, True))]}


def stage(draw, room):
    retry = maybe(draw, 3)
    match pick(
        draw, *[None] * 12, "failing", *["unsent"] * room.may_leave_out, *["corrected", "reworded"] * (room.depth == 0)
    ):
        case "failing":
            return failing(draw, room)
        case "unsent":
            return with_options({"unsent": plain_call(draw)}, thread=pick(draw, None, None, "other"), retry=retry)
        case "corrected":
            return {"corrected": {"call": "method"} | client(draw)}
        case "reworded":
            return with_options({"reworded": [{"ask": True}] * pick(draw, 1, 2, 3)}, retry=retry)
    if room.may_nest and maybe(draw, 5):
        return with_options({"subgraph": subgraph(draw, room, as_node=True)}, retry=retry)
    shapes = [None] * 5 + ["loop", "sends", "each", "pair"] + ["chat", "handoff"] * (room.depth == 0)
    shape = pick(draw, *shapes)
    if shape in ("sends", "each"):
        room = room.with_twins()
    if shape == "loop" and room.depth:
        room = replace(room, may_leave_out=False)
    node = steps(draw, room)
    if shape == "chat" and maybe(draw, 2):
        # What sets a chat apart from a loop is how a doubt fares once the user has spoken.
        node.append({"call": "function", "trouble": "timeout"})
    return with_options({"node": node}, shape=shape, retry=retry)


def subgraph(draw, room, as_node=False):
    checkpointer = pick(draw, None, None, False, *[True] * room.may_remember)
    inside = room.deeper()
    if checkpointer is False:
        inside = replace(inside, may_ask=False, may_remember=False)
    inner = flow(draw, inside, as_node)
    if "graph" in inner and room.may_leave_out and maybe(draw, 3):
        inner["graph"].insert(0, {"node": [plain_call(draw)], "cached": True})
    return inner if "entrypoint" in inner else with_options(inner, checkpointer=checkpointer)


def request(draw, room, may_ask_first):
    names = [
        "tool_above",
        "tool_below",
        "injected",
        "errand",
        "errand",
        "errand",
        "stamped_above",
        "stamped_below",
        "team",
    ]
    name = pick(draw, *names, *["asking_tool"] * may_ask_first)
    if name == "errand":
        return {"errand": steps(draw, room.with_twins())}
    return with_options({"call": name}, n=amount(draw))


def agent_reply(draw, room):
    """`create_agent` gives each request a task of its own."""
    return some(draw, lambda: request(draw, room, room.may_ask), 1, 1, 2)


def tool_node_reply(draw, room):
    """A `ToolNode` runs all requests in one task. Either one of them asks, or those with `asks_first` do."""
    first = request(draw, room, room.may_ask)
    beside = replace(room, may_ask=False, may_count=False)
    others = some(draw, lambda: request(draw, beside, room.may_ask and "errand" not in first), 0, 0, 1)
    return [first, *others]


def repeating_loop(draw):
    """A tool loop whose model repeats a call that timed out."""
    lost = {"trouble": "lost_reply"}
    request = {"call": pick(draw, "tool_above", "tool_below", "stamped_above")} | lost
    if maybe(draw, 2):
        request = {"errand": [plain_call(draw) | lost]}
    loop = {"tool_loop": [[request]], "verdict": pick(draw, "early", "late")}
    return with_options(loop, ids=pick(draw, None, "call_0"), retry=maybe(draw, 3))


def flow(draw, room, as_node=False):
    kind = pick(draw, "graph", "graph", "graph", "agent", "tool_loop", *["entrypoint"] * (not as_node))
    if kind == "graph":
        lengths = (1, 1, 2) if room.depth == 0 else (1, 1, 1, 2)
        return {"graph": some(draw, lambda: stage(draw, room), *lengths)}
    if kind == "entrypoint":
        return with_options({"entrypoint": steps(draw, room)}, retry=maybe(draw, 3))
    options = {"ids": pick(draw, None, None, "call_0", "twin", "empty"), "retry": maybe(draw, 3)}
    if kind == "agent":
        replies = some(draw, lambda: agent_reply(draw, room), 1, 1, 1, 2)
        options["bills"] = None if options["retry"] else maybe(draw, 3)
        return with_options({"agent": replies}, approval=maybe(draw, 4) if room.may_ask else None, **options)
    replies = some(draw, lambda: tool_node_reply(draw, room), 1, 1, 1, 2)
    channel = pick(draw, None, None, "side")
    return with_options({"tool_loop": replies}, channel=channel, fan_out=maybe(draw, 4), **options)


def fault(draw, is_async):
    kind = pick(draw, "error", "error", "kill", *["cancel"] * bool(is_async))
    return with_options({"fault": kind, "when": pick(draw, *MOMENTS)}, at=pick(draw, None, *range(1, 12)))


def reactions(draw):
    return some(draw, lambda: pick(draw, *REACTIONS), 0, 1, 1, 2)


@st.composite
def examples(draw):
    is_async = maybe(draw, 2)
    # The program comes last. Hypothesis often ends an example with the simplest choices, which would mean no faults.
    options = {
        "async": is_async,
        "faults": some(draw, lambda: fault(draw, is_async), 1, 1, 2, 2, 3),
        "stops": some(draw, lambda: reactions(draw), 1, 2, 3, 4),
        "turns": pick(draw, None, None, None, 2),
        "in_doubt": pick(draw, None, None, None, None, "retry", "look_up"),
        "on_cancel": pick(draw, None, "finish") if is_async else None,
        "durability": pick(draw, None, None, "sync"),
        "answer_again": maybe(draw, 2),
        "signs_answers": maybe(draw, 4),
        "webhook": maybe(draw, 8),
        "shows_progress": maybe(draw, 6),
    }
    program = repeating_loop(draw) if maybe(draw, 12) else flow(draw, Room())
    return with_options({"program": program}, **options)


def generate(seed, count):
    """Examples with that many different programs.

    They come in rounds of ten. After that many, Hypothesis turns to near copies of earlier ones, which add little.
    """
    by_program = {}

    @hypothesis.settings(
        max_examples=10,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(examples())
    def collect(example):
        by_program.setdefault(repr(example["program"]), example)

    rounds = 0
    while len(by_program) < count:
        rounds += 1
        hypothesis.seed(f"{seed}.{rounds}")(collect)()
    return list(by_program.values())[:count]


def constructs(thing):
    """Name what an example is made of, as in "graph", "shape=loop" or "call=method"."""
    if isinstance(thing, list):
        return {name for item in thing for name in constructs(item)}
    found = set()
    for key, value in thing.items():
        if key in ("faults", "stops", "n"):
            continue
        if key == "retry":
            found.add(f"retry on {next(iter(thing))}")
        elif isinstance(value, dict | list):
            found |= {key} | constructs(value)
        else:
            found.add(key if value is True and key != "checkpointer" else f"{key}={value}")
    return found - {"program"}
