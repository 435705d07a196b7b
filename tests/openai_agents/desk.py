"""A support desk, run by the real SDK with a scripted model. It leaves sessions to look after and to look at."""

import asyncio
from contextlib import closing, suppress

from agents import Agent, SQLiteSession, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from repo_checkpointer import InDoubtError, Ledger
from repo_checkpointer.openai_agents import RepoSession
from tests.internals import open_storage, thread_folder

set_tracing_disabled(True)

ITEMS, JOURNAL = "session/items.jsonl", "run/journal.jsonl"
REFUND = [function_call("refund", {"order": "17"}, call_id="c1")]


def use(location, session_id, work, **options):
    """`work(session)` is awaited on a new session object, as in another process."""
    with RepoSession(session_id, location, **options) as session:
        return asyncio.run(work(session))


def run(location, session_id, text, *replies, paid=None, asks=False, fails=False, key=None, **options):
    """One attempt at a run. Returns its model."""

    def refund(order: str) -> str:
        """Refund an order."""
        ([] if paid is None else paid).append(order)
        if fails:
            raise TimeoutError("The bank is silent.")
        return f"refunded {order}"

    model = ScriptedModel([[assistant_message(reply)] if isinstance(reply, str) else reply for reply in replies])
    with Ledger(location) as ledger:
        tool = ledger.once(function_tool(refund, needs_approval=asks), key=key)
        agent = Agent(name="Desk", model=model, tools=[tool])
        use(location, session_id, lambda session: session.run(agent, text), **options)
    return model


def say(location, session_id, *texts, **options):
    for text in texts:
        run(location, session_id, text, f"Re: {text[:20]}", **options)


def refund(location, session_id, text="Refund order 17.", **options):
    run(location, session_id, text, REFUND, "Done.", **options)


def ask_for_refund(location, session_id, text="Refund order 17.", **options):
    run(location, session_id, text, REFUND, asks=True, **options)


def refund_in_doubt(location, session_id):
    again = [function_call("refund", {"order": "17"}, call_id="c2")]
    with suppress(InDoubtError):
        run(location, session_id, "Refund order 17.", REFUND, again, fails=True)


def stop_after_refund(location, session_id, **options):
    """The refund is paid, and then the model's provider fails."""
    with suppress(ConnectionError):
        run(location, session_id, "Refund order 17.", REFUND, ConnectionError("The provider is down."), **options)


def decide(location, session_id, verdict):
    use(location, session_id, lambda session: getattr(session, verdict)("c1", by="bob"))


def items(location, session_id, **options):
    return use(location, session_id, lambda session: session.get_items(), **options)


def said(location, session_id, **options):
    return [item["content"] for item in items(location, session_id, **options) if item.get("role") == "user"]


def waits(location, session_id):
    return [approval.tool for approval in use(location, session_id, lambda session: session.approvals())]


def damage(location, session_id, file, number, change=lambda line: [line.replace(b'"at":"2', b'"at":"3')]):
    """Put the lines that `change` gives in the place of one."""
    with closing(open_storage(location)) as storage:
        name = f"{thread_folder(session_id)}/{file}"
        lines = storage.read_log(name).lines
        lines[number - 1 : number] = change(lines[number - 1])
        storage.write_log(name, lines)


def user(*texts):
    return [{"role": "user", "content": text} for text in texts]


def sqlite_session(path, session_id, *texts, **options):
    with closing(SQLiteSession(session_id, path, **options)) as session:
        asyncio.run(session.add_items(user(*texts)))
