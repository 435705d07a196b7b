"""Joining two copies of a session, as after a git conflict or for `restore`.

One copy becomes the conversation and the run. The other's lines stay in the log, with a `pop` line after them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .._core.errors import ConflictError
from .._core.json import Json, Record
from .._core.text import count
from .._sessions.logs import Conversation, ItemLog, RunLog, run_status
from .._store.git import Git
from .._store.layout import thread_folder
from .._store.lease import lease_holder
from .._store.log import Log, Position
from .._store.store import Store
from .attachments import fetch_artifacts
from .conflicts import Keep, Merged, Sides, from_markers, has_markers, log_from_git, without_blanks
from .findings import replace_log
from .session_state import SessionState, has_session


class SessionCopy:
    """A session's lines as a branch, an archive or the store has them. Making one checks them, and writes nothing.

    Args:
        side: What errors call this copy.
    """

    def __init__(self, store: Store, session_id: str, items: Sequence[bytes], run: Sequence[bytes], side: str) -> None:
        self._id = session_id
        self.item_log, self.run_log = ItemLog.of_session(store, session_id), RunLog.of_session(store, session_id)
        self.lines: dict[Log[Any], list[bytes]] = {self.item_log: list(items), self.run_log: list(run)}
        self.records: dict[Log[Any], list[Record]] = {}
        for log, lines in self.lines.items():
            self.records[log] = []
            for number, record in log.parse(lines, where=f"{log.where} ({side})"):
                log.fold(log.state, record, Position(number, 0))
                self.records[log].append(record)
        self.conversation, self.journal = self.item_log.state, self.run_log.state
        self.updated_at = max((record["at"] for records in self.records.values() for record in records), default="")

    @classmethod
    def stored(cls, store: Store, session_id: str) -> SessionCopy:
        """What the store has now, which may be nothing."""
        names = SessionState.log_names(session_id)
        items, run = (without_blanks(store.storage.read_log(name).lines) for name in names)
        return cls(store, session_id, items, run, "as stored")

    def restore(self) -> None:
        """Under the thread's lock, with its files in place: join it with the store's copy. The newer one is kept."""
        if not self.updated_at:
            return
        current = SessionCopy.stored(self.item_log.store, self._id)
        if current.conversation.header and current.updated_at > self.updated_at:
            current.install(self)
        else:
            self.install(current)

    def install(self, other: SessionCopy) -> list[str]:
        """Under the thread's lock: make this copy the session. Returns the names of the files that changed.

        The conversation comes last, so a kill half way leaves what can be joined again.
        """
        store = self.item_log.store
        wanted = {self.run_log.name: self.lines[self.run_log], self.item_log.name: list(self._joined(other))}
        changed = [name for name in wanted if without_blanks(store.storage.read_log(name).lines) != wanted[name]]
        holder = changed and lease_holder(store.storage, self._id)
        if holder:
            cause = f"The session {self._id!r} is being run by {holder}, so it was left as it is."
            raise ConflictError(cause, where=f"session {self._id!r}", fix="Try again once that run has ended.")
        for name in changed:
            replace_log(store, name, wanted[name])
        return changed

    def _joined(self, other: SessionCopy) -> Iterator[bytes]:
        """The other's log, a way back to where the two part, and this one's lines from there."""
        lines, records = self.lines[self.item_log], self.records[self.item_log]
        other_lines, theirs = other.lines[other.item_log], other.conversation
        start, length = _parting(lines, records, set(other_lines), theirs.items)
        yield from other_lines
        if length < len(theirs.items):
            # With the time of the join, it would pass for newer than an archive that is still to come.
            at = max(self.updated_at, other.updated_at)
            yield self.item_log.pack({"kind": "pop", "keep": length, "at": at})[1]
        # The last line counts, so what the other side has overruled since is said again.
        counting = _counting(self.conversation) - _counting(theirs)
        yield from (line for line, record in zip(lines[:start], records, strict=False) if record["sum"] in counting)
        yield from lines[start:]


def _counting(conversation: Conversation) -> set[str]:
    """The sums of the lines that give its metadata and its decisions."""
    return {record["sum"] for record in (*conversation.headers[-1:], *conversation.decisions.values())}


def _parting(lines: list[bytes], records: list[Record], other_lines: set[bytes], items: list[Json]) -> tuple[int, int]:
    """How many of a log's first lines lead to a start of the other side's items, and how many items that is."""
    found = (0, 0)
    length = same = 0
    for number, (line, record) in enumerate(zip(lines, records, strict=True), 1):
        if line not in other_lines:
            break
        length = record.get("keep", length)
        same = min(same, length)
        for item in record.get("items", ()):
            same += same == length and items[length : length + 1] == [item]
            length += 1
        if same == length:
            found = number, length
    return found


def merge_session(store: Store, merged: Merged, session_id: str, keep: Keep) -> None:
    """Resolve a session's git conflict, if it has one. Its ledger is merged with its thread's."""
    storage, folder, git = store.storage, thread_folder(session_id), Git(store.storage)
    if not has_session(store, folder):
        return
    with storage.locked(folder):
        names = SessionState.log_names(session_id)
        working = [storage.read_log(name).lines for name in names]
        sides, is_untouched = [], True
        for name, lines in zip(names, working, strict=True):
            marked = from_markers(lines, storage.describe(name)).without_torn_ends()
            # The commits count, since git takes or deletes a journal by itself where only one side has changed it.
            found = (git.is_unmerged(folder) and log_from_git(git, name)) or marked
            is_as_git_left_it = has_markers(lines) or marked.ours in found
            sides.append(found if is_as_git_left_it else marked)
            is_untouched &= is_as_git_left_it
        # One that was resolved already may have gone on since.
        if not (any(map(has_markers, working)) or (is_untouched and any(ours != theirs for ours, theirs in sides))):
            return
        pairs = zip(Sides._fields, *sides, strict=True)
        copies = {side: SessionCopy(store, session_id, items, run, side) for side, items, run in pairs}
        kept, [other] = copies.pop(keep), copies.values()
        if not kept.conversation.header:
            merged.warnings.append(f"The side {keep!r} deleted the session. The other side's was kept.")
            kept, other = other, kept
        for log, records in (*kept.records.items(), (other.item_log, other.records[other.item_log])):
            merged.files += fetch_artifacts(store, git, log.attachments, records)
        changed = kept.install(other)
    if changed:
        merged.files += changed
        merged.notes.append(f"Merged the session {session_id}: it has {count(len(kept.conversation.items), 'item')}.")
        merged.warnings += _warnings(kept, other, store.command("log", session_id))
        if not git.incoming and not has_markers(working[1]) and run_status(kept.conversation, kept.journal) != "done":
            show = store.command("show", session_id)
            merged.warnings.append(f"git does not say which side's run this is. Look before you resume it: {show}")


def _warnings(kept: SessionCopy, other: SessionCopy, log_command: str) -> Iterator[str]:
    """What the other side knew, and the model or a person may now decide on again."""
    own = {*kept.lines[kept.item_log], *kept.lines[kept.run_log]}
    only_there = {
        log: [record for line, record in zip(lines, other.records[log], strict=True) if line not in own]
        for log, lines in other.lines.items()
    }
    items = sum(len(record.get("items", ())) for record in only_there[other.item_log])
    if items:
        yield (
            f"The other side's {count(items, 'item')} stay in the log, but the model will not see them, and may ask "
            f"again for any call in them: {log_command}"
        )
    is_done = run_status(other.conversation, other.journal) == "done"
    is_same_run = kept.journal.start == other.journal.start
    # A finished run is in the conversation, and a run that the kept side has gone on from has no news.
    if only_there[other.run_log] and (is_same_run or not is_done):
        yield (
            "The other side's run went its own way, and is not kept. Its guarded calls stay in the ledger, and any "
            "other tool that it called may be called again."
        )
    for name, theirs in other.conversation.decisions.items():
        ours = kept.conversation.decisions.get(name)
        verdict = "approved" if theirs["approved"] else "rejected"
        if ours is None and name in kept.journal.approvals:
            yield f"The other side {verdict} the call that waits here as {name}, and that decision counts."
        elif ours and ours["approved"] != theirs["approved"]:
            yield f"The other side {verdict} the call {name}, and the kept side did not. The kept decision counts."
