"""`merge`: having each kind resolve its git conflicts. Nothing here stages or commits."""

from __future__ import annotations

from .._store.store import Store
from .conflicts import Keep, Merged
from .kinds import KINDS


def merge(
    store: Store, thread_id: str | None = None, keep: Keep | None = None, *, logs_under: str | None = None
) -> Merged:
    """Resolve the conflicts of one thread, those that need no choice of side, or both.

    Args:
        thread_id: The thread whose two histories are to be joined.
        keep: The side of it that becomes the latest. Without a thread, that of each fact that both sides changed.
        logs_under: Also resolve each log whose name starts so. `""` stands for all.
    """
    merged = Merged()
    if thread_id is not None and keep:
        for kind in KINDS:
            kind.merge_thread(store, merged, thread_id, keep)
    if logs_under is not None:
        for kind in KINDS:
            kind.merge_logs(store, merged, logs_under, keep if thread_id is None else None)
    return merged
