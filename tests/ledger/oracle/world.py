"""The outside world of one run. It records what really happened, and sets off the faults.

Each call has a path, such as `turn0/n1/lap1/s0`, which is its true identity: the same in every attempt, and in the
undisturbed run. A part that starts with `~` is one of several branches that run side by side inside a top-level task.
Paths travel in a context variable and never in arguments, so the ledger learns nothing from them.
"""

import asyncio
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from langgraph.types import interrupt

from ..support import ASYNC, SYNC

PATH: ContextVar[str] = ContextVar("path")
CORRECTION = "Please correct the address."
"""A question that is answered with an `update_state`."""
NEW_ADDRESS = "newtown"


class Glitch(ConnectionError):
    """A passing error. It proves nothing about the effect, and retry policies retry it."""


class Killed(RuntimeError):
    """Unwinds the code of a process that counts as dead."""


class Refused(RuntimeError):
    """Proves that nothing happened."""


class TimedOut(RuntimeError):
    """Comes after the effect. The program catches it and goes on, or tells its model."""


class SoldOut(RuntimeError):
    """Ends a node that has an error handler."""


class Deed(NamedTuple):
    """What a call does."""

    tool: str
    n: int
    to: str | None = None


class Effect(NamedTuple):
    path: str
    deed: Deed


@contextmanager
def at_path(path):
    token = PATH.set(path)
    try:
        yield
    finally:
        PATH.reset(token)


def answer_to(question):
    """The answer depends only on the question, so one that is asked again gets the same."""
    if isinstance(question, dict):
        return {"decisions": [{"type": "approve"} for _ in question["action_requests"]]}
    return f"yes to {question}"


class World:
    """Outlives the processes of a run. `paths` are the undisturbed run's calls; that run itself has none."""

    def __init__(self, example, paths=None):
        self.example = example
        self.is_disturbed = paths is not None
        self.lock = threading.RLock()
        self.effects = {}
        """By receipt."""
        self.receipts = {}
        """By the key that the call gave."""
        self.finished = {}
        """By key: the paths of the bodies that have run to their end since the last kill."""
        self.callers = set()
        """The `Effect` that each call meant to have."""
        self.results = []
        """Each caller's `Effect`, with the receipt that it got."""
        self.last_receipts = {}
        """By caller: the receipt that it got last."""
        self.keys = defaultdict(set)
        """By path: the keys of a call that the program retries itself."""
        self.troubles = {}
        """By path: the trouble that a call is due to meet, or `None` once it has."""
        self.marked_done = set()
        """The paths that the program itself has noted as done."""
        self.skipped = set()
        """The paths of the calls that a later attempt has left out, or made in other words."""
        self.attempts = Counter()
        """By path: how often a step that changes its order or its words has begun."""
        self.wordings = {}
        """By path: the words with which a reworded call last entered its body."""
        self.counting = set()
        """The paths of the calls whose client counts."""
        self.repeated_by_model = set()
        """The paths of the calls that a model is to make again in a later step, since their reply is lost."""
        self.was_updated = False
        self.stopped = {}
        """By id: the `Effect` that each stopped call meant to have."""
        self.problems = []
        """The kind and the details of what went wrong on the way."""
        self.fired = Counter()
        self.stops = Counter()
        self.was_hit_after_effect = False
        self._faults = defaultdict(list)
        self._due_later = []
        for fault in example.get("faults", []) if paths else []:
            self._faults[paths[fault.get("at", 0) % len(paths)], fault["when"]].append(fault["fault"])

    def take_fault(self, path, moment):
        """The fault that is due now, if any. Each fires once."""
        if moment == "after":
            self._due_later += self._faults.pop((path, "later"), [])
        due = self._due_later if moment == "later" else self._faults[path, moment]
        if not due:
            return None
        fault = due.pop(0)
        self.fired[f"{fault} {moment}"] += 1
        self.was_hit_after_effect |= bool(self.effects)
        return fault

    def receipt_for(self, effect):
        return next((receipt for receipt, other in self.effects.items() if other == effect), None)

    def take_trouble(self, path):
        with self.lock:
            trouble, self.troubles[path] = self.troubles.get(path), None
            return trouble


class Process:
    """One life of the program. Once it is killed, its code unwinds without touching the world."""

    def __init__(self, world, guard):
        self.world, self.guard = world, guard
        self.mode = ASYNC if world.example.get("async") else SYNC
        self.is_dead = False
        self.request = None
        """The asyncio task that a client's disconnect would cancel."""

    @contextmanager
    def alive(self):
        with self.world.lock:
            if self.is_dead:
                raise Killed
            yield

    async def reach(self, moment, path=None):
        """A point at which a fault may strike."""
        with self.alive():
            fault = self.world.take_fault(path, moment)
            if fault == "kill":
                self.is_dead = True
                self.guard.freeze()
                raise Killed
        if fault == "cancel" and self.mode.is_async:
            self.request.cancel()
            # A cancellation takes some turns of the loop to come down to this task.
            for _ in range(50):
                await asyncio.sleep(0)
        elif fault:
            raise Glitch
        elif self.mode.is_async:
            await asyncio.sleep(0)

    def act(self, deed, key):
        """Have the effect, and return its receipt."""
        world = self.world
        with self.alive():
            if self.guard.needs_deduplication and key in world.receipts:
                return world.receipts[key]
            receipt = f"receipt {len(world.effects)}"
            world.effects[receipt] = Effect(PATH.get(), deed)
            world.receipts[key] = receipt
            return receipt

    def finish(self):
        """The running body has come to its end, so its call must not be left in doubt."""
        with self.alive():
            self.world.finished[self.guard.current_key()] = PATH.get()

    def got(self, path, deed, receipt):
        with self.alive():
            self.world.results.append((Effect(path, deed), receipt))
            # An inner call belongs to its outer one, which a retry may enter from the path of a like call beside it.
            outer_key = self.guard.current_key() if path.endswith("/inner") else None
            self.world.last_receipts[outer_key or Effect(path, deed)] = receipt

    def settle(self, when, only=None):
        """Give the true verdict on each open doubt, or on only this one."""
        world = self.world
        with self.alive():
            for key in sorted(self.guard.doubts()):
                if only not in (None, key):
                    continue
                if key in world.finished:
                    self.complain("needless doubt", f"{world.finished[key]} ran to its end")
                self.guard.settle(key, world.receipts.get(key))
                verdict = "happened" if key in world.receipts else "did not happen"
                world.fired[f"{when} verdict: {verdict}"] += 1

    def complain(self, kind, details):
        with self.alive():
            self.world.problems.append((kind, details))

    def ask(self, question):
        """The undisturbed run has its answer at once, since with no guard a resume would repeat effects."""
        answer = interrupt(question) if self.world.is_disturbed else answer_to(question)
        if answer != answer_to(question):
            self.complain("wrong answer", f"{question} got {answer!r}")
        return answer
