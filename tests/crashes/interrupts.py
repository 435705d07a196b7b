"""Ctrl-C at random points of our calls. Afterwards nothing may be locked or running, and nothing done twice."""

import itertools
import random
import signal
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial

from repo_checkpointer import InDoubtError, RepoSaver
from tests.internals import Store, verify

from ..support import Order, config, latest_values, line_graph, put

PATIENCE = 30


def is_inside_us(frame):
    """LangGraph's own code does not outlive every Ctrl-C, so only ours and what it calls is interrupted."""
    while frame and not frame.f_globals.get("__name__", "").startswith(("repo_checkpointer.", "tests.", "langgraph")):
        frame = frame.f_back
    return bool(frame) and frame.f_globals["__name__"].startswith("repo_checkpointer.")


class Points:
    """Counts the points at which Python looks for a signal, and interrupts at one. Unlike a signal, that is repeatable.

    They are each function's start, and each return from C.
    """

    def __init__(self, chosen=None):
        self._chosen = chosen
        self.count = 0

    def __enter__(self):
        sys.setprofile(self._event)
        return self

    def __exit__(self, *_):
        sys.setprofile(None)

    def _event(self, frame, event, called):
        # A newer Python reports the `__enter__` of a `with`, but looks for no signal after it.
        if event == "c_return" and called.__name__ == "__enter__":
            return
        if event in ("call", "c_return") and is_inside_us(frame.f_back if event == "call" else frame):
            self.count += 1
            if self.count == self._chosen:
                del called  # It may be a method of a lock, which a real signal's handler would not keep.
                raise KeyboardInterrupt


@contextmanager
def real_signal(seconds):
    """A signal that comes after this time, or as soon after it as our code runs."""

    def interrupt(_, frame):
        if is_inside_us(frame.f_back if frame.f_code.co_name == "__exit__" else frame):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.0003)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def in_other_thread(work):
    """Its own thread could take a lock again that it has left held."""
    outcome = []

    def run():
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert outcome, "it hangs"
    if isinstance(outcome[0], BaseException):
        raise outcome[0]


class Campaign:
    """Each action is given a number of its own, and is done again after the interrupt."""

    def __init__(self, location):
        self.saver, self.other = RepoSaver(location), RepoSaver(location)
        self.location = location
        self.effects = Counter()
        self._numbers = itertools.count()
        self._pay = self.saver.ledger.once(self._effect, name="pay", key=lambda n: str(n), timeout=5)
        pay_in_graph = self.saver.ledger.once(self._effect, name="pay_in_graph", timeout=5)
        self._graph = line_graph(Order, self.saver, ("pay", lambda state: {"note": pay_in_graph(state["amount"])}))
        self.actions = (self.save, self.read, self.call, self.run, self.lease, self.prune)

    def _effect(self, n):
        self.effects[n] += 1
        return n

    def save(self, n):
        put(self.saver, {"n": n})
        self.saver.close()

    def read(self, n):
        put(self.other, {"n": n})
        assert latest_values(self.saver) == {"n": n}
        assert len(list(self.saver.list(config(), limit=1))) == 1

    def call(self, n):
        assert self._pay(n) == n

    def run(self, n):
        thread = config(f"run-{n}")
        given = None if self.other.get_tuple(thread) else {"amount": n}
        assert self._graph.invoke(given, thread, durability="sync")["note"] == n

    def lease(self, n):
        with self.saver.lease("t", timeout=5):
            put(self.saver, {"n": n})

    def prune(self, n):
        put(self.saver, {"n": n})
        self.saver.prune(["t"])

    def points_in(self, action):
        action(next(self._numbers))
        with Points() as points:
            action(next(self._numbers))
        return points.count

    def interrupt(self, action, interrupter):
        """Returns whether the interrupt came. Its traceback is kept during the checks, as a notebook keeps it."""
        n, kept = next(self._numbers), None
        try:
            with interrupter:
                action(n)
        except KeyboardInterrupt as error:
            kept = error
        try:
            in_other_thread(partial(self._check, action, n))
        except BaseException as failure:
            raise failure from kept
        return kept is not None

    def _check(self, action, n):
        with self.other.lease("t", timeout=5):
            put(self.other, {"n": -1})
        try:
            action(n)
        except InDoubtError as doubt:
            happened = bool(self.effects[n])
            self.other.ledger.resolve(doubt.call_id, happened=happened, result=n if happened else None)
            action(n)
        assert self.effects[n] == (action in (self.call, self.run))

    def finish(self):
        assert {call.status for call in self.other.ledger.calls()} <= {"done"}
        self.saver.close()
        self.other.close()
        assert [finding for finding in verify(Store(self.location)) if finding.is_fault] == []


def interrupt_at_points(location, rounds, seed):
    """Interrupt each action this often. Returns how many interrupts came."""
    rng, campaign, came = random.Random(seed), Campaign(location), 0
    for action in campaign.actions:
        points = range(1, campaign.points_in(action) + 1)
        for point in rng.sample(points, min(rounds, len(points))):
            came += campaign.interrupt(action, Points(point))
    campaign.finish()
    return came
