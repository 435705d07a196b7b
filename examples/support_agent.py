"""A support agent behind FastAPI. It streams, takes approvals, has a budget, and recovers its runs as it starts.

    pip install fastapi uvicorn langchain
    uvicorn examples.support_agent:app
    curl -N localhost:8000/threads/t1/messages --json '{"user_id": "ann", "text": "Please refund order 17"}'
    curl -N localhost:8000/threads/t1/approval --json '{"by": "bob", "approve": true}'

Kill the server at any point and start it again: each run goes on, and no refund is paid twice. Set SUPPORT_STORE to a
PostgreSQL URL for workers on several machines. A script stands in for the model, and nothing checks who is calling.
"""

import asyncio
import json
import logging
import os
import re
from contextlib import asynccontextmanager
from typing import Annotated
from uuid import uuid4

from fastapi import Body, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.types import Command

from repo_checkpointer import LeaseError, RepoSaver

logger = logging.getLogger("uvicorn.error")
saver = RepoSaver(os.environ.get("SUPPORT_STORE", ".checkpoints"))
budget = saver.budget(calls=20, tokens=50_000, prices={"scripted": {"input": 3.0, "output": 15.0}})


class ScriptedModel(BaseChatModel):
    """Put a real model in its place."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        last = messages[-1]
        order = re.search(r"order (\d+)", last.text)
        if last.type == "tool":
            reply = AIMessage(f"Here is what happened: {last.text}")
        elif order:
            reply = AIMessage("", tool_calls=[{"name": "refund", "args": {"order": order[1]}, "id": str(uuid4())}])
        else:
            reply = AIMessage("Which order is it about?")
        reply.usage_metadata = {"input_tokens": 400, "output_tokens": 30, "total_tokens": 430}
        reply.response_metadata = {"model_name": "scripted"}
        return ChatResult(generations=[ChatGeneration(message=reply)])


def send_money(order: str) -> None:
    """Stands for a payment provider: each line of the file is money that left."""
    with open("payments.txt", "a", encoding="utf-8") as payments:
        payments.write(f"{order}\n")


@saver.ledger.once
@tool
def refund(order: str) -> str:
    """Refund an order."""
    send_money(order)
    return f"Order {order} was refunded."


agent = create_agent(
    ScriptedModel(), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})], checkpointer=saver
).with_config(metadata={"agent_version": "1.0"})

running: set[asyncio.Task] = set()


def in_background(work) -> None:
    task = asyncio.create_task(work)
    running.add(task)
    task.add_done_callback(running.discard)


async def recover() -> None:
    for result in await saver.threads.arecover(agent, config={"callbacks": [budget]}):
        logger.info("Thread %r: %s. %s", result.thread_id, result.outcome, result.reason or "")


@asynccontextmanager
async def lifespan(app: FastAPI):
    in_background(recover())
    yield
    # Let the runs end. Those that a kill cuts short are recovered by the next start.
    await asyncio.gather(*running)


app = FastAPI(lifespan=lifespan)


async def stream(thread_id: str, given, may_start, **config) -> StreamingResponse:
    """Run a thread under its lease, in a task of its own, so that a client who goes away does not stop it."""
    config = {"configurable": {"thread_id": thread_id}, "callbacks": [budget], **config}
    events: asyncio.Queue[dict | None] = asyncio.Queue()

    async def run() -> None:
        try:
            async with saver.lease(thread_id, timeout=0):
                thread = await saver.threads.aget(thread_id)
                status = thread.status if thread else "new"
                if status not in may_start:
                    events.put_nowait({"refused": f"The thread is {status}."})
                    return
                events.put_nowait({"started": thread_id})
                async for mode, item in agent.astream(given, config, stream_mode=["messages", "updates"]):
                    if mode == "messages" and item[0].text:
                        events.put_nowait({"text": item[0].text})
                    elif mode == "updates" and "__interrupt__" in item:
                        events.put_nowait({"approve": item["__interrupt__"][0].value["action_requests"]})
        except LeaseError:
            events.put_nowait({"refused": "The thread is running."})
        except Exception as error:
            logger.exception("Thread %r failed.", thread_id)
            events.put_nowait({"error": type(error).__name__})
        finally:
            events.put_nowait(None)

    async def lines(event):
        while event:
            yield json.dumps(event) + "\n"
            event = await events.get()

    in_background(run())
    first = await events.get()
    if first and "refused" in first:
        raise HTTPException(409, first["refused"])
    return StreamingResponse(lines(first), media_type="application/x-ndjson")


@app.post("/threads/{thread_id}/messages")
async def send(thread_id: str, user_id: Annotated[str, Body()], text: Annotated[str, Body()]):
    return await stream(thread_id, {"messages": text}, ("new", "done"), metadata={"user_id": user_id})


@app.post("/threads/{thread_id}/approval")
async def decide(thread_id: str, by: Annotated[str, Body()], approve: Annotated[bool, Body()]):
    answer = Command(resume={"decisions": [{"type": "approve" if approve else "reject"}]})
    return await stream(thread_id, answer, ("interrupted",), metadata={"approved_by": by})


@app.post("/threads/{thread_id}/cancel")
async def cancel(thread_id: str, by: Annotated[str, Body()], reason: Annotated[str, Body()]):
    if not await saver.threads.aget(thread_id):
        raise HTTPException(404, "There is no such thread.")
    return {"cancelled": await saver.threads.acancel(thread_id, by=by, reason=reason)}


@app.get("/users/{user_id}/threads")
async def threads(user_id: str):
    return [thread.as_json() for thread in await saver.threads.alist(where={"user_id": user_id})]


@app.get("/stats")
async def stats():
    return (await saver.threads.astats()).as_json()
