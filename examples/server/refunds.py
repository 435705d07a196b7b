"""A refund desk for `langgraph dev`. It pays a refund, then asks whether to tell the customer.

LangGraph runs the whole node again once the question is answered. The ledger keeps it from paying again.

Install "langgraph-cli[inmem]", and run `langgraph dev --no-browser` in this folder. Then, in another terminal:

    ID=7c9e6679-7425-40de-944b-e07fc1f90ae7
    URL=localhost:2024/threads
    curl $URL --json '{"thread_id": "'$ID'", "if_exists": "do_nothing"}'
    curl $URL/$ID/runs/wait --json '{"assistant_id": "refunds", "input": {"order": "a-17", "amount": 40}}'

Kill the server, start it again, and repeat the first `curl`. After this answer, payments.txt still has one line:

    curl $URL/$ID/runs/wait --json '{"assistant_id": "refunds", "command": {"resume": true}}'

The saver does its I/O in worker threads, so `--allow-blocking` is not needed. The server's wrapper (langgraph-api
0.16.7) does not pass `get_transcript` on to any custom saver, so a `TranscriptChannel` fails on a thread's second run.
It reads one checkpoint for each step since a `DeltaChannel`'s last snapshot, so keep `snapshot_frequency` low.
"""

import asyncio
from pathlib import Path
from typing import TypedDict

from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from repo_checkpointer import RepoSaver

HERE = Path(__file__).parent

saver = RepoSaver(HERE / ".checkpoints")


class Refund(TypedDict, total=False):
    order: str
    amount: int
    receipt: str
    tell_customer: bool


def send_money(order: str, amount: int) -> None:
    """Stands for a payment provider: each line of the file is money that left."""
    with open(HERE / "payments.txt", "a", encoding="utf-8") as payments:
        payments.write(f"{order} {amount}\n")


@saver.ledger.once(on_cancel="finish")  # A client that disconnects must not leave a payment in doubt.
@tool
async def pay(order: str, amount: int) -> str:
    """Pay an order's refund."""
    await asyncio.to_thread(send_money, order, amount)
    return f"Refunded {amount} for {order}"


async def refund(state: Refund) -> Refund:
    receipt = await pay.ainvoke({"order": state["order"], "amount": state["amount"]})
    return {"receipt": receipt, "tell_customer": interrupt(f"{receipt}. Tell the customer?")}


# The server gives the graph its checkpointer, from langgraph.json.
graph = StateGraph(Refund).add_node(refund).add_edge(START, "refund").compile()
