"""`Kind`: what `verify`, `repair`, `merge` and `move` ask of each kind of thing that a store holds.

A kind that is just a folder of logs need not answer any of this itself: `LogKind` in `logs.py` does.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._core.errors import CorruptionError
from .._store.git import Git
from .._store.store import Store
from .conflicts import Keep, Merged
from .findings import Finding, Track, fault
from .survey import FileSurvey
from .values import TagChecker


class Part(NamedTuple):
    """What is checked, and mended, in one go: a thread, or one log."""

    check: Callable[[], Iterable[Finding]]
    """Reads the files anew each time. What rests on something broken waits until that is mended."""
    locks: tuple[str, ...] = ()
    """`repair` holds these, in this order, while it mends."""
    watched: tuple[str, ...] = ()
    """If one of these files changes during a check that finds a fault, `verify` checks again."""
    renew_caches: Callable[[], None] | None = None
    """`repair` calls it once the part has no fault. It takes its own locks."""
    where: str = "A file of the store"
    """The place of a fault whose error names none."""
    thread_id: str | None = None
    """The thread that all its findings are about, if they do not say."""

    def findings(self) -> list[Finding]:
        """Run the check. A link, an unreadable file or too deep a value ends it, and is its last finding."""
        found = []
        try:
            for finding in self.check():
                found.append(finding)
        except (CorruptionError, OSError) as error:
            found.append(fault("store", error))
        except RecursionError:
            found.append(fault("log", f"{self.where}: a value is nested past the limit. Restore the file from git."))
        return found if self.thread_id is None else [replace(one, thread_id=self.thread_id) for one in found]


class Inspection:
    """What the kinds share during one run of `verify` or `repair`."""

    def __init__(self, store: Store, kinds: Sequence[Kind], track: Track) -> None:
        self.store = store
        self.kinds = kinds
        self.track = track
        self.git = Git(store.storage)
        self.tags = TagChecker()
        self.survey = FileSurvey(
            store.storage,
            is_owned=lambda name: any(kind.owns(name) for kind in kinds),
            is_recognised=lambda name: any(kind.recognises(store, name) for kind in kinds),
        )


class Kind(ABC):
    """One kind of thing in a store. It holds no state, and serves every store."""

    @abstractmethod
    def owns(self, name: str) -> bool:
        """Whether a file outside `.local/` is this kind's, by its full name. `verify` reports one that is nobody's."""

    def recognises(self, store: Store, name: str) -> bool:
        """Whether a file that nobody owns by its name is this kind's by its content."""
        return False

    # For verify and repair.

    @abstractmethod
    def parts(self, inspection: Inspection) -> Iterable[Part]:
        """All that there is of this kind in a store."""

    def parts_of_thread(self, inspection: Inspection, thread_id: str) -> Iterable[Part]:
        """Only what belongs to one thread."""
        return ()

    def shared_folders(self) -> Iterable[str]:
        """The folders that it writes to under no single lock. They are searched for old temp files."""
        return ()

    # For merge.

    def merge_logs(self, store: Store, merged: Merged, under: str = "", keep: Keep | None = None) -> None:  # noqa: B027
        """Resolve its git conflicts that need no choice of side, in the logs whose names start with `under`.

        `keep` is the side that wins where a kind can choose for each entry alone, as for a fact.
        """

    def merge_thread(self, store: Store, merged: Merged, thread_id: str, keep: Keep) -> None:  # noqa: B027
        """Resolve its git conflicts in one thread, so that the side `keep` is the latest."""

    # For move.

    def activity(self, store: Store) -> str | None:
        """What is using it at this moment, in words. Such a store is not moved."""
        return None

    def check_sound(self, store: Store) -> None:  # noqa: B027
        """Raise if it is damaged or in conflict. That is mended where the files and their git history are."""

    def is_derived(self, store: Store, name: str) -> bool:
        """Whether one of its files holds nothing that a log does not, so that a newer copy may replace it."""
        return False

    def is_spent(self, store: Store, name: str) -> bool:
        """Whether any file, also under `.local/`, is one that this kind would drop anyway. A newer copy may drop it."""
        return False

    def copy_order(self, store: Store, name: str) -> float:
        """Files are copied in the order of this number, and then by name."""
        return 0
