"""What becomes of a thread's guarded calls. Only another of our stores can hold them."""

from __future__ import annotations

from .._errors import InDoubtError, LeaseError
from .._ledger.journal import rank
from .ends import End, OurEnd


def copy_calls(source: End, target: End, thread_id: str) -> int:
    """Returns how many stay behind. A call whose outcome the target would never learn is refused."""
    if not isinstance(source, OurEnd):
        return 0
    with (listing := source.book.of_thread(thread_id)).reading(whole=True):
        listed = list(listing.calls.values())
    calls = [source.book.standing(listing, record) for record in listed]
    for _, record, status in calls:
        if status == "running":
            raise LeaseError(f"its call of {record['tool']} is running. Wait for it to end, then copy again.")
        if status == "in_doubt" and not isinstance(target, OurEnd):
            raise InDoubtError(
                f"its call of {record['tool']} is in doubt, and the target has no ledger to stop a second one. "
                f"Settle it first, and resume the thread here. See: {listing.shelf.command('calls')}",
                record["id"],
            )
    if not isinstance(target, OurEnd):
        return len(calls)
    for home, record, _ in calls:
        journals = target.book.journals(thread_id, record["id"] if "business_key" in record else None)
        with target.book.locked(journals):
            for journal in journals:
                if not (held := journal.get(record["id"])) or rank(held) < rank(record):
                    journal.take_over(record, home)
    return 0
