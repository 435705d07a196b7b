"""Runs a program to its end as an operator would: it answers questions, settles doubts, and resumes after faults.

At each stop it first takes the example's next list of reactions:

    settle        give the verdicts now, before an `InDoubtError` asks for them
    from_config   resume from `get_state().config`
    note          `update_state` with a value that the program does not read
    user_note     the same with a user's message
    reorder       the same with a value that reverses the order of `Send`s
    prune         keep only the latest checkpoints
    copy          go on in a copy of the thread
    restart       go on with a new saver
    plain_answer  answer a lone question without its id

With the example's option `answer_again`, the answers that a killed run was given are sent once more. With
`signs_answers`, the first answer brings an update along.

A call that the ledger stops gets its true verdict, if `may_be_stopped` allows the stop. Any other stop ends the run.
"""

import asyncio
import logging
import threading
import traceback
from contextlib import contextmanager

from langgraph.errors import InvalidUpdateError
from langgraph.graph import START
from langgraph.types import Command

from repo_checkpointer import ConflictError, InDoubtError

from ..support import done
from .agents import new_input
from .grammar import constructs
from .programs import build
from .world import CORRECTION, NEW_ADDRESS, Glitch, Killed, Process, World, answer_to, at_path

PATIENCE = 20
"""Seconds after which a run counts as hung."""
MOST_IDLE_STOPS = 25
"""Stops in a row with no new effect, after which a run counts as endless."""


class RouteChanged(Exception):
    """LangGraph took an `update_state` to mean other next nodes, so it was not harmless."""


def run(example, make_guard, paths=None):
    """Run an example under a guard, and return its `World`. Without `paths` the run is undisturbed."""
    world = World(example, paths)

    def work():
        guard = make_guard(world)
        try:
            Driver(world, guard).run()
        except RouteChanged as change:
            world.problems.append(("route changed", str(change)))
        except Exception as error:
            details = "".join(traceback.format_exception(error, limit=-3))
            world.problems.append((f"stopped by {type(error).__name__}", details))
        finally:
            guard.close()

    worker = threading.Thread(target=work, daemon=True)
    with no_logging():
        worker.start()
        worker.join(PATIENCE)
    if worker.is_alive():
        world.problems.append(("hang", f"no end after {PATIENCE} s"))
    return world


@contextmanager
def no_logging():
    """The tasks that LangGraph leaves behind after a fault log their errors, which are of no interest."""
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def may_be_stopped(world, path):
    """Whether docs/reference/ledger.md lets the ledger stop the call at this path, after what has happened so far."""
    turn, node = path.split("/")[:2]
    # A stop may come anywhere in the top-level task that left out a call. Only a graph's paths begin with that task.
    task = f"{turn}/{node}/" if "graph" in world.example["program"] else f"{turn}/"
    if any(skipped.startswith(task) for skipped in world.skipped):
        return True
    return path in world.counting and (world.was_updated or path in world.repeated_by_model)


class Driver:
    def __init__(self, world, guard):
        self.world, self.guard, self.example = world, guard, world.example
        self.thread = "t"
        self._reactions = iter(self.example.get("stops", []))
        self._events = 0
        self._has_signed = False
        # Under `durability="sync"`, LangGraph crashes in a subgraph that has `checkpointer=False`.
        has_unsaved_subgraph = "checkpointer=False" in constructs(self.example)
        self._durability = None if has_unsaved_subgraph else self.example.get("durability")
        self._start_process()

    @property
    def config(self):
        return {"configurable": {"thread_id": self.thread}}

    def run(self):
        for turn in range(self.example.get("turns", 1)):
            with at_path(f"turn{turn}"):
                if not self._finish_turn():
                    return
            self._settle_before_user_speaks()

    def _start_process(self):
        self.process = Process(self.world, self.guard)
        self.graph = build(self.process)

    def _restart(self):
        self.guard.restart()
        self._start_process()

    def _latest_checkpoint(self):
        saved = self.guard.saver.get_tuple(self.config)
        return saved and saved.checkpoint["id"]

    def _finish_turn(self):
        before = self._latest_checkpoint()
        inputs, config, idle_stops = new_input(), self.config, 0
        while idle_stops < MOST_IDLE_STOPS:
            effects = len(self.world.effects)
            stop, questions = self._attempt(inputs, config)
            if stop is None:
                return True
            self.world.stops[stop] += 1
            idle_stops = idle_stops + 1 if len(self.world.effects) == effects else 0
            if stop == "InDoubtError" and idle_stops > MOST_IDLE_STOPS // 2:
                # An inner call's doubt puts each call around it in doubt, and their errors may always come first.
                self._settle(self.guard.doubts(), "late")
            if self._latest_checkpoint() == before:
                # The input itself was lost, so nothing has acted on it.
                inputs = new_input()
                continue
            lost_answers = inputs if stop == "kill" and isinstance(inputs, Command) else None
            inputs, config = self._react(next(self._reactions, []), questions, lost_answers)
        self.world.problems.append(("endless", f"it keeps stopping, last at: {stop}"))
        return False

    def _attempt(self, inputs, config):
        """Invoke the graph once. Return the kind of stop, or `None` at the end of the turn, and the open questions."""
        stop, questions = None, []
        try:
            result = self._invoke(inputs, config)
            if isinstance(result, dict) and result.get("__interrupt__"):
                stop, questions = "question", result["__interrupt__"]
        except (Glitch, Killed):
            stop = "error"
        except asyncio.CancelledError:
            stop = "cancellation"
        except InDoubtError as error:
            stop = "InDoubtError"
            if not self.process.is_dead:
                self.process.settle("late", only=error.call_id)
        except ConflictError as error:
            stop = "ConflictError"
            # An answer that is sent again cannot be compared with a pruned one. The advice is to resume without it.
            is_pruned = "that a prune has removed" in str(error) and self.world.fired["answer_again"]
            if not self.process.is_dead and not is_pruned and not self._settle_stop(error):
                raise
        except Exception:
            if not self.process.is_dead:
                raise
        if self.process.is_dead:
            self.world.finished.clear()
            self._restart()
            return "kill", []
        if any("What now" in str(question.value) for question in questions):
            self._settle_before_user_speaks()
        return stop, questions

    def _invoke(self, inputs, config):
        mode, results = self.process.mode, []
        invoke = self.graph.ainvoke if mode.is_async else self.graph.invoke

        async def handle(event: str):
            results.append(await done(invoke(inputs, config, durability=self._durability)))

        handler = mode.node(handle)
        # New input comes in through a guarded webhook, and the run is resumed outside it.
        if self.example.get("webhook") and isinstance(inputs, dict):
            handler = self.guard.once_by_key(handler)
        self._events += 1
        event = f"event-{self._events}"
        if mode.is_async:
            asyncio.run(self._as_request(handler(event)))
        else:
            handler(event)
        return results[0]

    async def _as_request(self, coroutine):
        """Run as a server would: the request may be cancelled, and the event loop lives on."""
        self.process.request = asyncio.ensure_future(coroutine)
        # A future with an unread error reports it when it is collected, which may be after `no_logging` has ended.
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        try:
            await self.process.request
        finally:
            while left := asyncio.all_tasks() - {asyncio.current_task()}:
                _, stuck = await asyncio.wait(left, timeout=2)
                for task in stuck:
                    task.cancel()

    def _settle_stop(self, error):
        """Give the true verdict on a stopped call, if the stop is allowed. Return whether it was."""
        effect = self.world.stopped.get(getattr(error, "call_id", None))
        # On a resume, a cached node's call looks like that of its namesake after a change of the program.
        is_namesake = "another cache policy" in str(error) and "cached" in constructs(self.example)
        if effect is None or not (is_namesake or may_be_stopped(self.world, effect.path)):
            return False
        receipt = self.world.receipt_for(effect)
        self.guard.settle(error.call_id, receipt)
        self.world.fired[f"verdict on a stop: {'happened' if receipt else 'did not happen'}"] += 1
        return True

    def _settle_before_user_speaks(self):
        """An open doubt would rightly take the user's next such request for its retry, unless it blocks nothing."""
        if self.example.get("in_doubt") != "retry":
            self.process.settle("early")

    def _react(self, reactions, questions, lost_answers):
        """Carry out the reactions to a stop. Return the input and the config to resume with."""
        fired, is_updated = self.world.fired, False
        if any(question.value == CORRECTION for question in questions):
            is_updated = self._update("correction")
            if not is_updated:
                raise RouteChanged("the address cannot be corrected")
        for reaction in reactions:
            if reaction == "settle":
                self.process.settle("early")
            elif reaction in ("note", "user_note", "reorder"):
                is_updated |= self._update(reaction)
            elif reaction == "prune":
                self.guard.prune(self.thread)
            elif reaction == "copy":
                self.thread = self.guard.copy(self.thread)
            elif reaction == "restart":
                self._restart()
            if reaction in ("prune", "copy", "restart", "from_config"):
                fired[reaction] += 1

        config = self.graph.get_state(self.config).config if "from_config" in reactions else self.config
        # After an update the questions have new ids, so they must be asked again.
        if is_updated:
            return None, config
        if self.example.get("answer_again") and lost_answers:
            fired["answer_again"] += 1
            return lost_answers, config
        if not questions:
            return None, config
        answers = {question.id: answer_to(question.value) for question in questions}
        if "plain_answer" in reactions and len(questions) == 1 and self._takes_plain_answer():
            fired["plain_answer"] += 1
            [answers] = answers.values()
        return Command(resume=answers, update=self._signature()), config

    def _takes_plain_answer(self):
        """A run shows only the first question of a task's `@task`s, but LangGraph counts them all."""
        writes = self.guard.saver.get_tuple(self.config).pending_writes
        finished = {task for task, channel, _ in writes if channel not in ("__interrupt__", "__resume__", "__error__")}
        asked = [value for task, channel, value in writes if channel == "__interrupt__" and task not in finished]
        ids = {question.id for questions in asked for question in questions}
        return len(ids) == 1 and not self.example.get("answers_by_id")

    def _signature(self):
        """A step takes only one update of a value, and an entrypoint has no state."""
        if not self.example.get("signs_answers") or "entrypoint" in self.example["program"] or self._has_signed:
            return None
        self._has_signed = True
        return {"note": "Approved."}

    def _update(self, reaction):
        """Update the state, if that can be harmless here. Return whether it was done."""
        before = self.graph.get_state(self.config)
        due = {task.name for task in before.tasks}
        # Any update of an entrypoint stands in for it.
        if "entrypoint" in self.example["program"] or not before.next or START in due:
            return False
        # Once the user has spoken, the model's second request is rightly a new one.
        if reaction == "user_note" and "verdict" in self.example["program"]:
            return False
        values = {
            "note": {"note": "Checked."},
            "user_note": {"messages": [("user", "A note.")]},
            "reorder": {"is_reversed": not before.values.get("is_reversed")},
            "correction": {"address": NEW_ADDRESS},
        }[reaction]
        try:
            self.graph.update_state(self.config, values)
        except (InvalidUpdateError, KeyError):
            # LangGraph could not infer the node that ran last, or took an agent's model for it and found no route.
            return False
        after = set(self.graph.get_state(self.config).next)
        if not set(before.next) <= after <= due:
            raise RouteChanged(f"from {sorted(due)} to {sorted(after)}")
        self.world.fired[reaction] += 1
        self.world.was_updated = True
        return True
