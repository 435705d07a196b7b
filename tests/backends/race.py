"""Workers that race over the same threads while they are killed, and while their server crashes once.

Half of the threads are run under a lease, with calls that are known by their place in the run. The others are
run by everyone at once, with business keys. What really happened is noted in plain files, outside the store.
"""

import fcntl
import operator
import random
import time
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from repo_checkpointer import InDoubtError, LeaseError, RepoSaver, StorageError

from ..support import config, line_graph
from .children import CONTEXT, wait_until

WORKERS = 8
THREADS = ("leased-1", "leased-2", "keyed-1", "keyed-2")


class Account(TypedDict):
    paid: Annotated[list, operator.add]


@dataclass
class Findings:
    effects: int
    checkpoints: int
    doubts: int
    kills: int
    faults: dict[str, list]


class World:
    def __init__(self, folder):
        self.folder = Path(folder)

    def note(self, kind, text):
        with open(self.folder / kind, "ab", buffering=0) as file:
            file.write(f"{text}\n".encode())

    def notes(self, kind):
        with suppress(FileNotFoundError):
            return (self.folder / kind).read_text().splitlines()
        return []

    @contextmanager
    def gate(self, thread_id, mode):
        with open(self.folder / f"{thread_id}.gate", "w") as file:
            fcntl.flock(file, mode)
            yield


class Worker:
    def __init__(self, location, folder, guarded):
        self.world = world = World(folder)

        class Witnessed(RepoSaver):
            def put(self, config, checkpoint, metadata, new_versions):
                saved = super().put(config, checkpoint, metadata, new_versions)
                world.note("checkpoints", checkpoint["id"])
                return saved

        def pay(payment):
            time.sleep(0.01)
            world.note("effects", payment)
            time.sleep(0.01)
            return payment

        self.saver = Witnessed(location)
        once = self.saver.ledger.once if guarded else lambda function, **_: function
        tools = {"leased": once(pay), "keyed": once(pay, key=lambda payment: payment)}

        def step(state, config):
            thread_id = config["configurable"]["thread_id"]
            return {"paid": [tools[thread_id.partition("-")[0]](f"{thread_id}:{len(state['paid'])}")]}

        self.graph = line_graph(Account, self.saver, ("first", step), ("second", step))

    def take_turn(self, thread_id, *, only_resume=False):
        lease = self.saver.lease(thread_id, timeout=0.2) if thread_id.startswith("leased") else nullcontext()
        try:
            # Shared, so it keeps no worker from another.
            with self.world.gate(thread_id, fcntl.LOCK_SH), lease:
                resume = only_resume or self.graph.get_state(config(thread_id)).tasks
                self.graph.invoke(None if resume else {"paid": []}, config(thread_id))
        except InDoubtError:
            self.settle(thread_id)

    def settle(self, thread_id):
        """As an operator would: wait until a worker that was cut off has stopped, then look what happened."""
        with self.world.gate(thread_id, fcntl.LOCK_EX):
            for call in self.saver.ledger.calls(thread_id):
                if call.status == "in_doubt":
                    happened = (payment := call.args["payment"]) in self.world.notes("effects")
                    self.saver.ledger.resolve(call.id, happened=happened, result=payment if happened else None)
                    self.world.note("doubts", payment)

    def finish(self, thread_id):
        self.take_turn(thread_id, only_resume=True)
        return not self.graph.get_state(config(thread_id)).tasks


def work(location, folder, guarded, seed):
    worker, dice = Worker(location, folder, guarded), random.Random(seed)
    while True:
        try:
            worker.take_turn(dice.choice(THREADS))
        except (LeaseError, StorageError):
            time.sleep(0.02)
        except Exception as error:
            worker.world.note("errors", repr(error))


def race(server, folder, *, kills, seed=0, guarded=True):
    """Without the guard effects do repeat, which shows that the count can see it."""
    location, world, dice = server.new_store(), World(folder), random.Random(seed)

    def start():
        process = CONTEXT.Process(target=work, args=(location, folder, guarded, dice.random()))
        process.start()
        return process

    def let_them_work():
        before = len(world.notes("effects"))
        wait_until(lambda: len(world.notes("effects")) >= before + 4 or world.notes("errors"))
        time.sleep(dice.uniform(0, 0.05))

    workers, killed = [start() for _ in range(WORKERS)], 0
    try:
        # A run in which no kill hit a call, or a thread never moved, would prove little.
        while killed < kills or not (world.notes("errors") or _is_telling(world, guarded)):
            let_them_work()
            if killed == kills // 2:
                server.restart(crash=True)
                let_them_work()
            victim = workers.pop(dice.randrange(WORKERS))
            victim.kill()
            victim.join()
            workers.append(start())
            killed += 1
    finally:
        for process in workers:
            process.kill()
            process.join()
    faults = _faults(Worker(location, folder, guarded))
    return Findings(*(len(world.notes(kind)) for kind in ("effects", "checkpoints", "doubts")), killed, faults)


def _is_telling(world, guarded):
    moved = {payment.partition(":")[0] for payment in world.notes("effects")}
    return moved == set(THREADS) and (world.notes("doubts") or not guarded)


def _faults(worker):
    with worker.saver as saver:
        for thread_id in THREADS:
            wait_until(lambda thread_id=thread_id: _finished(worker, thread_id))
        stored = list(saver.list(None))
        recorded = {call.result for call in saver.ledger.calls() if call.status == "done"}
        paid = {t: worker.graph.get_state(config(t)).values["paid"] for t in THREADS}
    effects = Counter(worker.world.notes("effects"))
    parents = Counter(
        (found.config["configurable"]["thread_id"], found.parent_config["configurable"]["checkpoint_id"])
        for found in stored
        if found.parent_config
    )
    ids = {found.checkpoint["id"] for found in stored}
    return {
        "repeated effects": [payment for payment, count in effects.items() if count > 1],
        "lost checkpoints": sorted({*worker.world.notes("checkpoints"), *(parent for _, parent in parents)} - ids),
        "forks under a lease": [key for key, count in parents.items() if count > 1 and key[0].startswith("leased")],
        "wrong states": [t for t in THREADS if paid[t] != [f"{t}:{n}" for n in range(len(paid[t]))]],
        "payments without an effect": sorted(recorded.union(*paid.values()) - effects.keys()),
        "effects not in the ledger": sorted(effects.keys() - recorded),
        "unexpected errors": worker.world.notes("errors"),
    }


def _finished(worker, thread_id):
    # The server may need a moment to notice that a lock's holder was killed.
    with suppress(LeaseError):
        worker.settle(thread_id)
        return worker.finish(thread_id)
    return False
