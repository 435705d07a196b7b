"""A graph that handles refunds. `test_threads.py` tests it against the runs in `.checkpoints/`.

    pytest examples/regression    passes
    change LIMIT to 500           fails: a refund that needed a person's approval is now paid without one
    python refunds.py             records the threads that are missing

The model is scripted, so this needs no API key. A replay does not call a real one either.
"""

from pathlib import Path

from langchain_core.language_models import ParrotFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from repo_checkpointer import RepoSaver

LIMIT = 100

saver = RepoSaver(Path(__file__).with_name(".checkpoints"))
model = ParrotFakeChatModel()


class Refund(MessagesState):
    amount: int


@saver.ledger.once
def send_money(amount: int) -> str:
    print(f"The bank pays {amount}.")
    return f"receipt-{amount}"


def acknowledge(state: Refund):
    return {"messages": [model.invoke([AIMessage(f"We have your claim for {state['amount']}.")])]}


def route(state: Refund):
    return "approve" if state["amount"] > LIMIT else "pay"


def approve(state: Refund):
    return Command(goto="pay" if interrupt(f"Refund {state['amount']}?") == "yes" else END)


def pay(state: Refund):
    return {"messages": [AIMessage(f"Paid, with {send_money(state['amount'])}.")]}


builder = StateGraph(Refund).add_node(acknowledge).add_node(approve).add_node(pay)
builder.add_edge(START, "acknowledge").add_conditional_edges("acknowledge", route)
graph = builder.compile(checkpointer=saver)

if __name__ == "__main__":
    for thread_id, amount, answer in [("small", 40, None), ("approved", 250, "yes"), ("refused", 900, "no")]:
        config = {"configurable": {"thread_id": thread_id}}
        if not saver.get_tuple(config):
            graph.invoke({"messages": [("user", "It came broken.")], "amount": amount}, config)
            if answer:
                graph.invoke(Command(resume=answer), config)
