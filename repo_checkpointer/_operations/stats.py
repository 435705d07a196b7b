"""How a store is doing, in the few figures that a monitor watches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from datetime import timedelta
from statistics import fmean

from .._core.json import Record
from .._core.text import count, seconds_since
from .._maintenance.usage import Usage
from .._threads.metadata import Where
from .._threads.status import STATUSES
from .listing import DAMAGED, Listing, ThreadFilter, ThreadInfo

HANGS_AFTER = timedelta(minutes=10)


@dataclass(frozen=True)
class Waiting:
    """A thread that has asked a person, at a time in ISO 8601 that is so many seconds ago."""

    thread_id: str
    since: str
    seconds: int


@dataclass(frozen=True)
class Stats:
    """The sums over a store's threads.

    Attributes:
        by_status: How many threads have each status.
        hanging: The threads that are held, or have steps left and stand at no breakpoint, and have long been silent.
        died: The threads whose lease's holder died in a run. `recover` resumes those that are no sessions.
        at_limit: The threads that a `BudgetError` has stopped.
        oldest_waiting: The question that has waited longest.
        calls_in_doubt: Their ids. Without a filter, also those of calls that have only a business key.
        recoveries: How often `recover` has resumed a run.
        mean_recovery_seconds: From a run's last sign of life to its resume.
        usage: What all their model calls have used.
        problems: What needs a person, in words. It is empty if all is well.
    """

    threads: int
    by_status: dict[str, int]
    hanging: list[str]
    died: list[str]
    at_limit: list[str]
    oldest_waiting: Waiting | None
    calls_in_doubt: list[str]
    recoveries: int
    mean_recovery_seconds: float | None
    usage: Usage
    problems: list[str]

    def as_json(self) -> Record:
        """What `stats --json` prints."""
        return asdict(self) | {"usage": self.usage.to_json()}


def stats_of(
    listing: Listing,
    where: Where,
    hangs_after: timedelta,
    waits_at_most: timedelta | None,
    track: Callable[[list[str]], Iterable[str]] = iter,
) -> Stats:
    """Sum up the threads that pass `where`."""
    threads = listing.find(ThreadFilter(where=where), track)
    statuses = Counter(info.status for info in threads)
    hanging = [info.thread_id for info in threads if _hangs(info, hangs_after)]
    died = [info.thread_id for info in threads if info.holder == "died" and info.status != "interrupted"]
    in_doubt = [call_id for info in threads for call_id in info.calls_in_doubt]
    if not where.wanted:
        in_doubt += listing.call_store.keys_in_doubt()
    in_doubt = list(dict.fromkeys(in_doubt))
    oldest = max(_waiting(threads), key=lambda waiting: waiting.seconds, default=None)
    recoveries = [seconds for info in threads for seconds in info.recoveries]

    numbers = {
        "damaged thread": statuses[DAMAGED],
        "hanging thread": len(hanging),
        "dead run": len(died),
        "unsettled call": len(in_doubt),
    }
    problems = [count(number, noun) for noun, number in numbers.items() if number]
    if oldest and waits_at_most is not None and oldest.seconds >= waits_at_most.total_seconds():
        problems.append(f"{oldest.thread_id!r} has waited too long for an answer")
    return Stats(
        threads=len(threads),
        by_status={status: statuses[status] for status in (*STATUSES, DAMAGED)},
        hanging=hanging,
        died=died,
        at_limit=[info.thread_id for info in threads if _is_at_limit(info)],
        oldest_waiting=oldest,
        calls_in_doubt=in_doubt,
        recoveries=len(recoveries),
        mean_recovery_seconds=round(fmean(recoveries), 3) if recoveries else None,
        usage=Usage.total(info.usage for info in threads),
        problems=problems,
    )


def _hangs(info: ThreadInfo, after: timedelta) -> bool:
    """Deaths and budgets are counted as such."""
    is_at_breakpoint = info.breakpoint and info.holder != "alive"
    if info.silent_seconds is None or info.holder == "died" or is_at_breakpoint or _is_at_limit(info):
        return False
    return info.silent_seconds >= after.total_seconds()


def _is_at_limit(info: ThreadInfo) -> bool:
    return bool(info.usage.stopped_by) and info.status in ("pending", "failed") and info.holder != "alive"


def _waiting(threads: list[ThreadInfo]) -> list[Waiting]:
    asked = ((info.thread_id, info.waiting_since) for info in threads)
    return [Waiting(thread_id, since, int(seconds_since(since) or 0)) for thread_id, since in asked if since]
