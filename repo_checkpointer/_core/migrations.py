"""Numbered steps between versions of a user's state, for documents and for graphs alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .errors import UsageError, VersionError
from .json import Json, copy_of

Step = Callable[[Any], Any]


class Migrations:
    """The steps that bring stored state to the shape that your program now expects.

    Versions start at 1. A step takes the state as stored JSON and returns it in another version.

    ```python
    migrations = Migrations()

    @migrations.up(2)
    def rename_blockers(state):
        if "blockers" in state:
            state["risks"] = state.pop("blockers")
        return state
    ```

    For a graph, a step is also given parts of the state, such as one node's write, so any key may be absent. It
    sees checkpoints, pending writes, inputs, the arguments of `Send`s, and a `DeltaChannel`'s writes and snapshots. A
    default that it sets goes only into checkpoints, and into a `Send` that carries the whole state.

    For a document, the version is its `schema_version` field, which is set after the steps. Without that field it is in
    the event log, and without a log it is 1.

    In the file that `migrate` runs, `migrations` has the steps for threads, and a variable with a document's file name,
    such as `task_board`, has that document's. `serde` is the saver's own serializer, if it has one. A private channel
    can be migrated only on the machine that has it. If it is renamed, give `private=` the new name.
    """

    def __init__(self) -> None:
        self._up: dict[int, Step] = {}
        self._down: dict[int, Step] = {}

    @property
    def version(self) -> int:
        """The version that this program works with: the highest that a step leads up to."""
        return max(self._up, default=1)

    def up(self, version: int) -> Callable[[Step], Step]:
        """Register the step from `version - 1` to `version`. Use it as a decorator, as in the class's example.

        Raises:
            UsageError: `version` is not a whole number of 2 or more, or it has another step already.
        """
        return _registrar(self._up, version, "up")

    def down(self, version: int) -> Callable[[Step], Step]:
        """Register the step from `version` back to `version - 1`. It is used, and refused, as `up` is."""
        return _registrar(self._down, version, "down")


def _registrar(steps: dict[int, Step], version: int, direction: str) -> Callable[[Step], Step]:
    """The decorator that puts a step into `steps`."""
    where = f"@migrations.{direction}({version!r})"
    if type(version) is not int or version < 2:
        raise UsageError(
            "there is no such step.",
            where=where,
            fix=f"Write @migrations.{direction}(N) with N of 2 or more: the first version is 1.",
        )

    def register(step: Step) -> Step:
        if steps.setdefault(version, step) is not step:
            raise UsageError(f"There are two steps for {where}.", where=where, fix="Keep one.")
        return step

    return register


def check_migrations(migrations: Migrations | None) -> Migrations:
    """A user's `migrations=` argument, where `None` means no steps."""
    if migrations is not None and not isinstance(migrations, Migrations):
        raise UsageError(
            f"migrations= takes a Migrations object, not {migrations!r}.",
            where="migrations=",
            fix="Import it from its file.",
        )
    return migrations or Migrations()


def refuse_newer(stored: int, newest: int, where: str) -> None:
    """Raise `VersionError` if a state's version is past the newest that this program knows."""
    if stored > newest:
        raise VersionError(
            f"version {stored} of the state is newer than this program's, {newest}.",
            where=where,
            fix="Run the newer program, or pass its migrations.",
        )


def route(migrations: Migrations, stored: int, target: int, where: str) -> list[Step]:
    """The steps between two versions. A version newer than the program's, or a gap, is refused."""
    refuse_newer(stored, max(migrations.version, target), where)
    if stored <= target:
        direction = "up"
        steps = migrations._up
        numbers = range(stored + 1, target + 1)
    else:
        direction = "down"
        steps = migrations._down
        numbers = range(stored, target, -1)
    for number in numbers:
        if number not in steps:
            raise VersionError(
                f"the state has version {stored}, and a step on the way to {target} is missing.",
                where=where,
                fix=f"Add @migrations.{direction}({number}).",
            )
    return [steps[number] for number in numbers]


def run_steps(steps: list[Step], state: Json, where: str) -> Json:
    """Take a state through steps. Each works on a copy, so it may change what it is given."""
    for step in steps:
        name = getattr(step, "__name__", repr(step))
        try:
            state = step(copy_of(state))
            if state is None:
                raise TypeError("it returned nothing")
            if copy_of(state) != state:
                raise TypeError("it returned something that is not JSON")
        except Exception as error:
            raise VersionError(
                f"the migration step {name} failed ({error!r}). Nothing was changed.",
                where=where,
                fix="A step must return the state as JSON, and allow for keys that are absent.",
            ) from error
    return state
