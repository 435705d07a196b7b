"""The guards that a program can run under, each with its saver.

`LedgerGuard` is the one on trial. `NoGuard` makes the undisturbed run. `PerfectGuard` shows what is left when no guard
is to blame. `ArgumentsGuard` is a naive one, to show that the oracle can fail.
"""

import copy
import functools
import inspect
import os
import tempfile
import threading
from contextvars import ContextVar
from pathlib import Path

from langchain_core.tools import BaseTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp

from repo_checkpointer import InDoubtError, Outcome, RepoSaver

from ..support import ASYNC, SYNC, done
from .world import PATH, Refused

KEY: ContextVar[str | None] = ContextVar("key", default=None)


def files_of(folder):
    """Each file's bytes at one moment, though other threads may be writing: two readings in a row agree."""
    last = None
    while True:
        try:
            paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
            files = {path.relative_to(folder): path.read_bytes() for path in paths}
        except FileNotFoundError:
            files = None
        if files is not None and files == last:
            return files
        last = files


class LedgerGuard:
    """A `RepoSaver` and its ledger. `grace` is short, since waiting it out would take most of a campaign's time."""

    def __init__(self, world, grace=0.05):
        self.world = world
        # `in_doubt="retry"` is only for providers that act once for each key.
        self.needs_deduplication = world.example.get("in_doubt") == "retry"
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        self._scratch = tempfile.TemporaryDirectory(prefix="oracle-", dir=memory, ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name, "0")
        self._frozen = None
        self._left_threads = set()
        self.saver = RepoSaver(self._folder)

        in_doubt = world.example.get("in_doubt", "raise")
        self._options = {"in_doubt": self._look_up if in_doubt == "look_up" else in_doubt, "grace": grace, "timeout": 5}
        has_on_cancel = "on_cancel" in inspect.signature(self.saver.ledger.once).parameters
        self.finishes_bodies = has_on_cancel and world.example.get("on_cancel") == "finish"
        if self.finishes_bodies:
            self._options["on_cancel"] = "finish"

    def once(self, target, **options):
        return self.saver.ledger.once(target, **self._options, **options)

    def once_by_key(self, function):
        return self.saver.ledger.once(function, key=lambda event: event)

    def current_key(self):
        return self.saver.ledger.current_key()

    def doubts(self):
        """The open doubts, but for a webhook's, and those of a thread that was left for its copy."""
        calls = [call for call in self.saver.ledger.calls() if call.thread_id not in self._left_threads]
        return {call.id for call in calls if call.status == "in_doubt" and call.business_key is None}

    def settle(self, key, receipt):
        self.saver.ledger.resolve(key, happened=receipt is not None, result=receipt, by="oracle")

    def _look_up(self, call):
        receipt = self.world.receipts.get(call.id)
        return Outcome(happened=receipt is not None, result=receipt)

    def freeze(self):
        """Keep the store as a kill would leave it. What the dying run still saves goes to a folder that is given up."""
        self._frozen = files_of(self._folder)

    def restart(self):
        self.saver.close()
        if self._frozen is not None:
            self._folder = self._folder.with_name(str(int(self._folder.name) + 1))
            for name, data in self._frozen.items():
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self._folder / name).write_bytes(data)
        self.saver, self._frozen = RepoSaver(self._folder), None

    def prune(self, thread):
        self.saver.prune([thread])

    def copy(self, thread):
        """Copy a thread, and return the one to go on with."""
        self.saver.copy_thread(thread, f"{thread}-copy")
        self._left_threads.add(thread)
        return f"{thread}-copy"

    def close(self):
        self.saver.close()
        self._scratch.cleanup()


class FreezableSaver(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.saving = threading.Lock()

    def put(self, *args, **kwargs):
        with self.saving:
            return super().put(*args, **kwargs)

    def put_writes(self, *args, **kwargs):
        with self.saving:
            return super().put_writes(*args, **kwargs)

    def frozen(self):
        frozen = FreezableSaver()
        with self.saving:
            for name, value in vars(self).items():
                if isinstance(value, dict):
                    # Copied first in one step, since a reader may add an empty entry at any time.
                    setattr(frozen, name, copy.deepcopy(value.copy()))
        return frozen


class NoGuard:
    """An `InMemorySaver`, and nothing else."""

    finishes_bodies = False
    needs_deduplication = False

    def __init__(self, world):
        self.world = world
        self.saver = self._next_saver = FreezableSaver()

    def once(self, target, **options):
        return target

    def once_by_key(self, function):
        return function

    def current_key(self):
        return KEY.get()

    def doubts(self):
        return set()

    def freeze(self):
        self._next_saver = self.saver.frozen()

    def restart(self):
        self.saver = self._next_saver

    def prune(self, thread):
        for checkpoints in self.saver.storage[thread].values():
            for checkpoint_id in sorted(checkpoints)[:-1]:
                del checkpoints[checkpoint_id]

    def copy(self, thread):
        """`InMemorySaver` cannot copy, and LangGraph would not know a copy from its original."""
        return thread

    def close(self):
        pass


class PerfectGuard(NoGuard):
    """Knows each call by its path. It stops at a doubt as the ledger does, since a stop changes what LangGraph does."""

    needs_deduplication = True

    def __init__(self, world):
        super().__init__(world)
        self._doubts = {}
        """By key: the tool that the doubt blocks."""
        self._results = {}

    def key_of(self, function, args, kwargs):
        return PATH.get()

    def once(self, target, asks_first=False, **options):
        if isinstance(target, BaseTool):
            field = "coroutine" if target.coroutine else "func"
            return target.model_copy(update={field: self.once(getattr(target, field), asks_first)})

        @functools.wraps(target)
        async def guarded(*args, **kwargs):
            key = self.key_of(target, args, kwargs)
            if key not in self._results and "in_doubt" not in self.world.example:
                self._stop_at_doubt(target.__name__)
            # A body that asks runs again, to use up its answer. That is safe, since the world acts once for each key.
            if key in self._results and not asks_first:
                return self._results[key]
            token = KEY.set(key)
            try:
                self._results[key] = await done(target(*args, **kwargs))
                self._doubts.pop(key, None)
                return self._results[key]
            except (Refused, GraphBubbleUp):
                self._doubts.pop(key, None)
                raise
            except BaseException:
                self._doubts[key] = target.__name__
                raise
            finally:
                KEY.reset(token)

        return (ASYNC if inspect.iscoroutinefunction(target) else SYNC).node(guarded)

    def _stop_at_doubt(self, tool):
        for key, blocked in self._doubts.copy().items():
            if blocked == tool:
                raise InDoubtError(f"A call of {tool} is in doubt.", key)

    def doubts(self):
        return set(self._doubts)

    def settle(self, key, receipt):
        self._doubts.pop(key, None)


class ArgumentsGuard(PerfectGuard):
    """Knows a call by its tool and arguments alone, and so skips one that is repeated on purpose."""

    def key_of(self, function, args, kwargs):
        return repr((function.__name__, [arg for arg in args if isinstance(arg, int)], kwargs))
