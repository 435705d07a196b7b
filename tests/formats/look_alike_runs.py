"""Runs that stop after guarded calls whose arguments format 1's secret patterns and today's disagree on.

Commit b2e0a67 wrote format_1_look_alikes.zip, which never changes:

    python -m tests.formats.look_alike_runs FOLDER
"""

import operator
import sys
from contextlib import suppress
from typing import Annotated, TypedDict
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import tool
from langgraph.types import interrupt
from pydantic import Field

from repo_checkpointer import RepoSaver
from tests.support import calls_then_answers, config, line_graph

LINK = "https://news.example/sk-hynix-posts-record-quarterly-profit"
OTHER_LINK = "https://news.example/sk-telecom-opens-another-data-centre"
KEY = "sk-" + "sample" * 4
BASE64 = "Zq7/" * 12
ARGUMENTS = {
    "link": LINK,
    "key": f"Use {KEY}",
    "both": [LINK, KEY, {LINK: 1}],
    "template": "postgresql://ann:${PASSWORD}@db/shop",
    "newly-found": f"aws_session_token = {BASE64}",
    "newly-named": [{"AccountKey": BASE64}, {1: 1, "AccountKey": BASE64}, {"SessionToken": BASE64}],
}


class Results(TypedDict):
    results: Annotated[list, operator.add]


class Desk:
    """Guarded functions, and graphs that call them. `effects` lists what their bodies were given."""

    def __init__(self, saver):
        self.saver = saver
        self.effects = []

        def post(what):
            self.effects.append(what)
            return f"post {len(self.effects)}"

        self.post = saver.ledger.once(post)
        self.keyed = saver.ledger.once(lambda key, what: post(what), name="keyed", key=lambda key, what: key)

        @saver.ledger.once
        @tool
        def share(link: str, nonce: str = Field(default_factory=lambda: uuid4().hex)) -> str:
            """Share a link."""
            return post(link)

        self.share = share

    def graph(self, calls):
        def act(state):
            results = calls()
            interrupt("Go on?")
            interrupt("Really?")
            return {"results": results}

        return line_graph(Results, self.saver, act)

    def posting(self, name):
        return self.graph(lambda: [self.post(ARGUMENTS[name]), self.keyed(name, ARGUMENTS[name])])

    def agent(self, after_tool=lambda: None):
        @wrap_tool_call
        def after(request, handler):
            result = handler(request)
            after_tool()
            return result

        model = calls_then_answers(("share", {"link": LINK}))
        return create_agent(model, [self.share], checkpointer=self.saver, middleware=[after])


def write_runs(folder):
    with RepoSaver(folder) as saver:
        for name in ARGUMENTS:
            Desk(saver).posting(name).invoke({}, config(name))
        desk = Desk(saver)
        desk.graph(lambda: [desk.post(LINK), desk.post(OTHER_LINK)]).invoke({}, config("two"))
        with suppress(ZeroDivisionError):
            Desk(saver).agent(lambda: 1 / 0).invoke({"messages": [("user", "Share it")]}, config("agent"))


if __name__ == "__main__":
    write_runs(sys.argv[1])
