"""Runs a scenario on the simulated disk, and judges what each power loss and each fault leaves.

A scenario is tried in two ways. First the power is cut at each storage operation: the disk keeps, drops, tears or
zero-fills each unsynced write, and keeps or drops each unsynced new file, rename and removal, from a seed. Then each
operation meets a full disk, a failed sync or a kill, the same saver or a new one goes on, and the power is cut again.

What can be read must be the last acknowledged state or the next, and `verify` must pass. The program then goes on, and
must end as if nothing had happened, with each effect done once.
"""

import math
import re
import tempfile
from collections import Counter
from contextlib import contextmanager
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from repo_checkpointer import RepoSaver, RepoStore, StorageError
from tests.crashes.disk import FAULTS, Killed, QuickDisk, SimulatedDisk
from tests.crashes.scenarios import SCENARIOS, manager_of, session_in
from tests.internals import FileStorage, Store, open_thread, repair, schedule, verify
from tests.internals import store as stores
from tests.support import config

# verify rightly objects to a secret that a person typed, until the snapshot is replaced.
_TYPED_SECRET = "the edit holds a GitHub token"


class Broken(AssertionError):
    """A promise was not kept."""


class Moment(NamedTuple):
    """What a reader saw after so many operations, and the step that a program would go on with."""

    position: int
    view: dict
    step: int
    acknowledged: bool


class World:
    """A program, its store, and the effects that it has had."""

    def __init__(self, scenario, folder, disk, effects=()):
        self.scenario, self.folder, self.disk = scenario, folder, disk
        self.effects, self.result = list(effects), "sent"
        self.saver = None
        self.restart()

    def restart(self, **options):
        self.stop()
        self.saver = _Saver(FileStorage(self.folder, self.disk), **self.scenario.options | options)
        self.saver.world, self.manager, self.facts = self, None, None

    def stop(self):
        if self.saver:
            abandon(self.saver)

    def act(self, effect):
        self.effects.append(effect)

    def acknowledge(self):
        pass

    def new_reader(self):
        return RepoSaver(self.folder, **self.scenario.options)


class Recording(World):
    """Notes what a reader sees each time that the program is told that something is saved."""

    def __init__(self, scenario, disk):
        self.moments, self.effects_at, self.step = [], [], None
        super().__init__(scenario, disk.root / "project" / ".checkpoints", disk)
        for step in scenario.setup:
            step(self)
        self.step = 0
        self.acknowledge()

    def act(self, effect):
        super().act(effect)
        self.effects_at.append(self.disk.position)
        self.acknowledge()

    def acknowledge(self, acknowledged=True):
        if self.step is not None:
            self.moments.append(Moment(self.disk.position, view_of(self.new_reader()), self.step, acknowledged))

    def go_on(self):
        while self.step < len(self.scenario.steps):
            # A step that finds its work done asks nothing of the store, so it is promised nothing.
            was_asked = self.scenario.steps[self.step](self) is not False
            self.step += 1
            self.acknowledge(was_asked)

    def around(self, position):
        """The last moment that was acknowledged by then, and those up to the next."""
        marks = [i for i, moment in enumerate(self.moments) if moment.acknowledged]
        first = max(i for i in marks if self.moments[i].position <= position)
        return self.moments[first : next((i for i in marks if i > first), len(self.moments)) + 1]


class _Saver(RepoSaver):
    def put(self, *args):
        saved = super().put(*args)
        self._acknowledge()
        return saved

    def put_writes(self, *args, **options):
        super().put_writes(*args, **options)
        self._acknowledge()

    def _acknowledge(self):
        if self.world.scenario.is_graph:
            self.world.acknowledge()


def abandon(saver):
    """A program that crashed writes no snapshot at exit."""
    saver._store.unpin()
    stores._OPEN.discard(saver._store)


def view_of(saver, *, settled=False):
    """All that a program can read, without the ids and times that differ between runs."""
    view, store = {}, saver._store
    for thread_id in store.thread_ids():
        if latest := saver.get_tuple(config(thread_id)):
            history = [_without_ids(found) for found in saver.list(config(thread_id))]
            versions = open_thread(store, thread_id).read(
                lambda h: [c.state.state_version for c in h.in_order], whole=True
            )
            view[thread_id] = {"latest": _without_ids(latest), "history": history, "versions": versions}
    if store.storage.stamp("documents/notes.json"):
        manager = manager_of(store.storage)
        view["document"] = manager.load()
        assert manager.load(version=len(manager.history())) == view["document"]
    if store.storage.children("facts") and (facts := RepoStore(store.storage).search(())):
        view["facts"] = [(item.key, item.value) for item in facts]
    if store.storage.children("threads/s"):
        session = session_in(store)
        with session.reading():
            run = [(line["kind"], session.decode(session.run_log, line["value"])) for line in _lines_of(session)]
            view |= {name: part for name, part in (("session", session.decode_items(0)), ("run", run)) if part}
    # Calls come first in a copy and go last in a deletion, so that no thread is ever without them.
    calls = [call for call in saver.ledger.calls() if settled or call.business_key or call.thread_id in view]
    statuses = {"running": "in_doubt"}
    return view | {
        "calls": {(c.thread_id, c.args.get("order")): (statuses.get(c.status, c.status), c.result) for c in calls}
    }


def _lines_of(session):
    state = session.run_log.state
    return filter(None, [state.start, *state.steps.values(), state.last])


def _without_ids(found):
    writes = [write[1:] for write in found.pending_writes if write[1] != "__error__" or write[0] == "a"]
    return found.metadata["step"], found.checkpoint["channel_values"], writes


def outcome_of(world):
    view = view_of(world.new_reader(), settled=True)
    if world.scenario.is_graph:
        view["t"] = view["t"]["latest"]
    return view, sorted(world.effects)


def check_health(folder, *, may_repair=True):
    """No fault, once a snapshot that lags has been repaired."""
    store = Store(FileStorage(folder, QuickDisk()))
    faults = [finding for finding in verify(store) if finding.is_fault]
    if faults and all(finding.kind == "snapshot" or _TYPED_SECRET in finding.message for finding in faults):
        faults = repair(store).left + [finding for finding in verify(store) if finding.is_fault] if may_repair else []
    _require(not faults, "verify finds a fault", faults, [])


class Campaign:
    """Tries one scenario. With `most`, only a sample of the faults is tried. `counts` says how many cases were."""

    def __init__(self, name, *, seed=0, most=None, without=None):
        self.name, self.scenario, self.counts = name, SCENARIOS[name], Counter()
        self._seed, self._most, self._without = seed, most, without

    def power_losses(self, images):
        """Cut the power before each operation and after the last, and draw so many images of each."""
        with self._recording() as run:
            run.go_on()
            self._cut_power(run, outcome_of(run), range(run.moments[0].position, run.disk.position + 1), images)

    def faults(self, fault, images, only=""):
        """Strike each operation that matches `only`. The program, or a new one, goes on. Then the power is cut."""
        with self._recording() as sound:
            sound.go_on()
            outcome = outcome_of(sound)
        places = range(sound.moments[0].position, sound.disk.position)
        cases = [
            (position, is_new)
            for position in places
            if sound.disk.operations[position].kind in FAULTS[fault]
            and re.match(only, str(sound.disk.operations[position]))
            for is_new in ((True,) if fault == "kill" else (False, True))
        ]
        for position, is_new in sorted(
            Random(f"{self._seed} {self.name} {fault}").sample(cases, min(self._most or len(cases), len(cases)))
        ):
            case = f"{fault} at {position} ({sound.disk.operations[position]}), {'new' if is_new else 'same'} saver"
            with self._blaming(case), self._recording() as run:
                self._strike(run, fault, position, sound.around(position), is_new)
                _require(outcome_of(run) == outcome, "it ended otherwise", outcome_of(run), outcome)
                check_health(run.folder, may_repair=False)
                self.counts[fault] += 1
                later = range(position, run.disk.position + 1)
                # The end is the hardest test, since by then all was acknowledged.
                chosen = [later[-1], *Random(f"{self._seed} {case}").choices(later, k=images)][:images]
                self._cut_power(run, outcome, chosen, 1)

    def _strike(self, run, fault, position, allowed, is_new):
        run.disk.plan(fault, position)
        try:
            run.go_on()
        except (StorageError, Killed):
            run.disk.mend()
        else:
            raise Broken("the fault was swallowed" if run.disk.struck else "the run took another course")
        run.acknowledge(False)
        seen = run.moments[-1].view
        # LangGraph goes on to the next save after one has failed.
        if not self.scenario.is_graph:
            _require(seen in self._views(allowed), "half a step shows", seen, allowed)
        # What was taken back, and never acknowledged, may still have reached the disk.
        taken_back = [run.moments[-1]._replace(view=moment.view) for moment in allowed[1:]]
        run.moments += taken_back
        # That holds from the fault on, and a graph has its error saved before it stops.
        before_fault = sum(moment.position <= position for moment in run.moments[: -len(taken_back) - 1])
        run.moments[before_fault:before_fault] = taken_back
        check_health(run.folder, may_repair=False)
        if is_new:
            run.restart()
        run.go_on()
        _require(view_of(run.saver) == run.moments[-1].view, "two savers disagree", view_of(run.saver), run.moments[-1])

    def _cut_power(self, run, outcome, positions, images):
        cases = {}
        for position in positions:
            allowed = run.around(position)
            effects = [e for e, when in zip(run.effects, run.effects_at, strict=True) if when <= position]
            for number in range(images):
                image = run.disk.image(position, Random(f"{self._seed} {position} {number}"))
                cases.setdefault((frozenset(image.items()), id(allowed[0])), (position, image, allowed, effects))
        for position, image, allowed, effects in cases.values():
            last = run.disk.operations[position - 1] if position else "nothing"
            with self._blaming(f"power loss at {position}, after {last}"):
                run.disk.restore(image)
                world = World(self.scenario, run.folder, QuickDisk(), effects)
                seen = view_of(world.new_reader())
                views = self._views(allowed)
                _require(seen in views, "something is lost or half done", seen, views)
                # Half go on without a repair, as most programs would.
                check_health(world.folder, may_repair=position % 2)
                _require(view_of(world.new_reader()) == seen, "repair changed the state", None, seen)
                for step in self.scenario.steps[allowed[0].step :]:
                    step(world)
                world.stop()
                _require(outcome_of(world) == outcome, "it ended otherwise", outcome_of(world), outcome)
                check_health(world.folder)
                self.counts["power loss"] += 1

    def _views(self, moments):
        between = [view for moment in moments[1:] for view in self.scenario.partly(moment.view)]
        between += self.scenario.between(moments[0].view, moments[-1].view)
        return [moment.view for moment in moments] + between

    @contextmanager
    def _recording(self):
        # A snapshot that is due by the clock would make runs differ.
        with (
            tempfile.TemporaryDirectory() as base,
            patch.object(schedule, "SNAPSHOT_EVERY", math.inf),
        ):
            run = Recording(self.scenario, SimulatedDisk(base, self._without))
            try:
                yield run
            finally:
                run.stop()

    @contextmanager
    def _blaming(self, case):
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, Broken) else repr(error)
            raise Broken(f"{self.name}, seed {self._seed}, {case}: {cause}") from error


def _require(condition, cause, found, wanted):
    if not condition:
        raise Broken(f"{cause}.\nFound:  {_short(found)}\nWanted: {_short(wanted)}")


def _short(value):
    return repr(value).replace("A long report. ", "")[:3000]
