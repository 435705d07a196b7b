"""`ModelCallLog`: the requests and replies of a thread's models, for replay.

Each request of a conversation repeats the one before, so it is stored as a change to an earlier line's.
"""

from __future__ import annotations

from collections.abc import Callable

from .._core.errors import CorruptionError
from .._core.json import ABSENT, Json, Record
from .._core.schema import builtin_schema
from .._store.layout import MODEL_CALLS, thread_folder
from .._store.log import Log, Position
from .._store.store import Store
from .changes import CHANGE_ERRORS, MAX_WEIGHT, Applier, Source, weigh


class ModelCallLog(Log[dict[str, Record]]):
    """Folds to the lines by their id, oldest first."""

    schema = builtin_schema("model_call")
    time_fields = ("at",)
    value_fields = ("request", "change", "reply", "error")

    def __init__(self, store: Store, thread_id: str) -> None:
        folder = thread_folder(thread_id)
        # Under the thread's lock, so that whatever rewrites or removes its folder keeps this log's writers out.
        super().__init__(store, f"{folder}/{MODEL_CALLS}", lock=folder)

    def start(self) -> dict[str, Record]:
        return {}

    def fold(self, state: dict[str, Record], record: Record, position: Position) -> None:
        if "base" in record and record["base"] not in state:
            cause = f"it builds on the call {record['base']}, which is not before it."
            raise CorruptionError(cause, where=self.attachments.place(position.number), fix=self.repair_advice())
        state.setdefault(record["id"], record)

    def request(self, record: Record, field: Callable[[Record, str], Json], known: dict[str, Json]) -> Json:
        """A line's whole request.

        Args:
            field: Gives a field of a line as it was before it was stored.
            known: By id: the requests that are worked out already. This one is added.
        """
        chain = [record]
        while chain[-1]["id"] not in known and "base" in chain[-1]:
            chain.append(self.state[chain[-1]["base"]])
        first = chain.pop()
        request = known.get(first["id"], ABSENT)
        if request is ABSENT:
            request = field(first, "request")
        for line in reversed(chain):
            change, applier = field(line, "change"), Applier(_no_source)
            try:
                request = applier.apply(change, request)
                if applier.repeats:
                    weigh(request, MAX_WEIGHT)
            except CHANGE_ERRORS as error:
                cause = f"the change of the call {line['id']} does not fit its base ({error!r})."
                raise CorruptionError(cause, where=self.where, fix="Restore the file from git.") from None
        known[record["id"]] = request
        return request


def _no_source(source: Source) -> Json:
    raise KeyError(source)
