"""What becomes of a thread's guarded calls. Only another of our stores can hold them."""

from __future__ import annotations

from .._core.errors import InDoubtError, LeaseError
from .._ledger.call_log import rank
from .ends import RepoSaverAdapter, SaverAdapter


def copy_calls(source: SaverAdapter, target: SaverAdapter, thread_id: str) -> int:
    """Returns how many stay behind. A call whose outcome the target would never learn is refused."""
    if not isinstance(source, RepoSaverAdapter):
        return 0
    with (listing := source.call_store.of_thread(thread_id)).reading(whole=True):
        listed = list(listing.state.calls.values())
    calls = [source.call_store.standing(listing, record) for record in listed]
    for _, record, status in calls:
        if status == "running":
            raise LeaseError(f"its call of {record['tool']} is running. Wait for it to end, then copy again.")
        if status == "in_doubt" and not isinstance(target, RepoSaverAdapter):
            raise InDoubtError(
                f"its call of {record['tool']} is in doubt, and the target has no ledger to stop a second one. "
                f"Settle it first, and resume the thread here. See: {listing.attachments.command('calls')}",
                record["id"],
            )
    if not isinstance(target, RepoSaverAdapter):
        return len(calls)
    for home, record, _ in calls:
        call_logs = target.call_store.call_logs(thread_id, record["id"] if "business_key" in record else None)
        with target.call_store.locked(call_logs):
            for call_log in call_logs:
                if not (held := call_log.get(record["id"])) or rank(held) < rank(record):
                    call_log.take_over(record, home)
    return 0
