"""Builds the nodes whose calls are not the same in every attempt.

unsent      makes a call for each customer, but skips those that an earlier attempt has marked as done
corrected   makes a call for an address, and waits until an `update_state` has corrected it
reworded    sends a text that a model words anew in each of the first attempts, and then takes its steps
"""

from langgraph.types import interrupt

from .actions import amount_of_its_own
from .world import CORRECTION, NEW_ADDRESS, PATH, Deed

WORDINGS = 3


def unsent_node(builder, stage, here):
    """What tells the customers apart is the thread if the stage has one, else the receiver, else the amount."""
    process, call = builder.process, stage["unsent"]

    def step_for(customer, path):
        if "thread" in stage:
            return builder.step({"run": {"graph": [{"node": [call]}]}, "thread": "other"})
        if call["call"] == "method":
            return builder.step(call | {"to": customer})
        return builder.step(call | {"n": amount_of_its_own(path)})

    async def node(state):
        await process.reach("later")
        for customer in state["customers"]:
            path = f"{PATH.get()}{here}/{customer}"
            if path in process.world.marked_done:
                process.world.skipped.add(path)
                continue
            await step_for(customer, path)(path)
            with process.alive():
                process.world.marked_done.add(path)
            await process.reach("later")

    return builder.mode.node(node)


def corrected_node(builder, stage, here):
    async def send(address):
        await builder.step(stage["corrected"] | {"to": address})(f"{PATH.get()}{here}/{address}")

    async def node(state):
        await send(state["address"])
        if state["address"] != NEW_ADDRESS:
            if builder.process.world.is_disturbed:
                interrupt(CORRECTION)
            await send(NEW_ADDRESS)
        return {"address": NEW_ADDRESS}

    return builder.mode.node(node)


def reworded_node(builder, stage, here):
    process, world = builder.process, builder.process.world
    write, steps = builder.actions.get("letter"), builder.steps(stage["reworded"])

    async def node(state):
        path = f"{PATH.get()}{here}/letter"
        with process.alive():
            world.attempts[path] += 1
            wording = min(world.attempts[path], WORDINGS)
            if world.was_updated:
                # Other words would rightly make a new call now.
                wording = world.wordings.get(path, 0)
            elif wording > 1:
                world.skipped.add(path)
        await builder.actions.watch(path, Deed("letter", 1), lambda: write(wording))
        await steps(PATH.get() + here)

    return builder.mode.node(node)
