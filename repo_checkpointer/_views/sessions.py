"""Sessions of the Agents SDK, as the commands and the report give them. All is read from JSON, without the SDK."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import TypedDict

from .._core.errors import UNREADABLE, CorruptionError, StorageError
from .._core.json import BAD_JSON, Json, Record, loads
from .._core.text import inline, shown
from .._ledger.call_store import SHORT_ID, CallStore
from .._maintenance.session_state import SessionState, has_session, value_in
from .._operations.listing import DAMAGED
from .._sessions.logs import RUN_STATUSES, calls_in, is_envelope
from .._store.layout import THREADS
from .._store.lease import lease_holder
from .._threads.metadata import Where
from .calls import CallView, call_view
from .words import call_text, error_text, outline

STATUSES = (*RUN_STATUSES, "running", "in_doubt", DAMAGED)
_RUN_EVENTS = {"start": "run started", "resume": "run resumed", "stop": "run stopped", "done": "run ended"}


class ApprovalView(TypedDict):
    """A call that waits for a decision. With a user's serializer, its tool is `[opaque]`."""

    id: str
    agent: str
    tool: str
    args: Json
    asked_at: str


class DecisionView(TypedDict):
    """What a person said to a call. `call` is in words, and only the tool's name if the conversation lacks the call."""

    id: str
    call: str
    approved: bool
    by: Json
    message: Json
    decided_at: str


class SessionRow(TypedDict):
    """Where a session stands. One that is damaged has only its id and its `fault`."""

    session_id: str
    status: str
    items: int | None
    updated_at: str | None
    waiting: list[ApprovalView]
    leased_by: str | None
    metadata: Record
    fault: str | None


class ItemView(TypedDict):
    """An item in words. `value` is the item itself."""

    role: str
    text: str
    value: Json


class SessionRunView(TypedDict):
    """The latest run. `unsaved` has the calls of its last reply that the conversation has no output for."""

    agent: str
    input: Json
    started_at: str
    error: Json
    unsaved: list[str]


class SessionView(SessionRow):
    conversation: list[ItemView]
    run: SessionRunView | None
    decisions: list[DecisionView]
    open_calls: list[CallView]
    advice: list[str]
    """The way on: each is a command, or a line of Python."""


class SessionEvent(TypedDict):
    """One line of `log`. `kind` is `item`, `pop`, `metadata`, `decision`, `approval` or `run`."""

    kind: str
    at: str
    role: str
    text: str


def session_rows(
    call_store: CallStore, statuses: Collection[str], where: Where, track: Callable[[list[str]], Iterable[str]] = iter
) -> list[SessionRow]:
    """The sessions that pass, newest first. Before them come the damaged ones, which no filter can judge."""
    store, rows = call_store.store, []
    for name in track(store.folder_names()):
        session_id, folder, is_session = name, f"{THREADS}/{name}", False
        with suppress(CorruptionError, StorageError):  # A link or a loose file, which `threads` and `verify` report.
            is_session = has_session(store, folder)
        if not is_session:
            continue
        try:
            stored_id = store.thread_id_in(folder)
            session_id = name if stored_id is None else stored_id
            session = SessionState(store, session_id)
            row = _row(call_store, session)[0]
        except UNREADABLE as error:
            rows.append(_bare_row(session_id, DAMAGED) | {"fault": str(error)})
            continue
        if (not statuses or row["status"] in statuses) and session.metadata().matches(where):
            rows.append(row)
    return sorted(rows, key=lambda row: (row["status"] == DAMAGED, row["updated_at"] or ""), reverse=True)


def session_view(call_store: CallStore, session_id: str, command: Callable[..., str]) -> SessionView:
    """One session in full. `command` gives a command line that finds the store."""
    session = SessionState(call_store.store, session_id)
    row, calls = _row(call_store, session)
    conversation = list(_items(session))
    return {
        **row,
        "conversation": conversation,
        "run": _run(session, conversation),
        "decisions": _decisions(session, conversation),
        "open_calls": calls,
        "advice": list(_advice(row, calls, command)),
    }


def first_words(session: SessionState) -> str | None:
    """The first thing that a person said. A run that was cut off early has it only as its input."""
    said = next((item["text"] for item in _items(session) if item["role"] == "user"), None)
    start = session.journal.start
    return _input_text(value_in(session.run_log, start, "value")) if said is None and start else said


def session_events(session: SessionState) -> Iterator[tuple[str, SessionEvent]]:
    """All that its logs hold, oldest first, each with a key that no other has. That includes what was popped."""
    events = []
    for log in (session.item_log, session.run_log):
        own: list[tuple[str, str, SessionEvent]] = []
        at = ""
        for number, line in log.parse(log.store.storage.read_log(log.name).lines):
            if "place" in line:
                continue  # A run's replies and outputs become items.
            at = max(at, line["at"])  # A merge puts older lines after newer ones, and their order counts.
            values = {field: value_in(log, line, field) for field in log.value_fields}
            for index, (kind, role, text) in enumerate(_told(line | values)):
                event: SessionEvent = {"kind": kind, "at": line["at"], "role": role, "text": text}
                own.append((at, f"{number} {line['sum']} {index}", event))
        events += own
    # Within one millisecond, a run starts before its items.
    events.sort(key=lambda entry: (entry[0], entry[2]["role"] != _RUN_EVENTS["start"]))
    return ((key, event) for _, key, event in events)


def _told(line: Record) -> Iterator[tuple[str, str, str]]:
    """The kind, role and text of a line's events."""
    kind = line["kind"]
    if kind == "items":
        yield from (("item", item["role"], item["text"]) for item in map(_item, line["items"]))
    elif kind == "pop":
        yield kind, "pop", f"back to {line['keep']:,} of the items"
    elif kind == "session" and line["metadata"] is not None:
        yield "metadata", "metadata", inline(shown(line["metadata"]))
    elif kind == "decision":
        decision = _fields(line["decision"])
        words = [line["id"], decision.get("tool"), decision and f"by {decision.get('by')}", decision.get("message")]
        yield kind, "approved" if line["approved"] else "rejected", "  ".join(str(word) for word in words if word)
    elif kind == "approval":
        asked = _approval(line, line["value"])
        yield kind, "asks", f"{line['id']}  {call_text(asked['tool'], asked['args'])}"
    elif kind in _RUN_EVENTS:
        yield "run", _RUN_EVENTS[kind], error_text(shown(line["value"])) if kind == "stop" else line.get("agent", "")


def _bare_row(session_id: str, status: str) -> SessionRow:
    return SessionRow(
        session_id=session_id,
        status=status,
        items=None,
        updated_at=None,
        waiting=[],
        leased_by=None,
        metadata={},
        fault=None,
    )


def _row(call_store: CallStore, session: SessionState) -> tuple[SessionRow, list[CallView]]:
    """A session's row, and its calls that are running or in doubt."""
    calls = [call_view(entry) for entry in call_store.entries(session.id, only_open=True)]
    holder = lease_holder(call_store.store.storage, session.id)
    is_in_doubt = any(call["status"] == "in_doubt" for call in calls)
    row = _bare_row(session.id, "in_doubt" if is_in_doubt else "running" if holder else session.status)
    row["items"], row["updated_at"] = len(session.conversation.items), session.updated_at
    row["waiting"] = [_approval(line, value_in(session.run_log, line, "value")) for line in session.waiting]
    row["leased_by"], row["metadata"] = holder, session.metadata().shown()
    return row, calls


def _approval(line: Record, stored: Json) -> ApprovalView:
    asked = _fields(stored)
    tool, args = str(asked.get("tool", shown(stored))), asked.get("arguments", {})
    return {"id": line["id"], "agent": line["agent"], "tool": tool, "args": args, "asked_at": line["at"]}


def _run(session: SessionState, conversation: list[ItemView]) -> SessionRunView | None:
    journal = session.journal
    if not (journal.start and journal.last):
        return None

    def value(line: Record) -> Json:
        return value_in(session.run_log, line, "value")

    items = (_fields(item["value"]) for item in conversation[journal.start["after"] :])
    answered = {item.get("call_id") for item in items if str(item.get("type")).endswith("_output")}
    turn = journal.turns[-1] if journal.turns and session.status != "done" else ""
    reply = _fields(value(journal.steps[turn])) if turn else {}
    unsaved = []
    for place, call in calls_in(turn, reply) if "output" in reply else ():
        output = journal.steps.get(place)
        if call.get("call_id") not in answered:
            ending = f"gave {outline(shown(value(output)))}" if output else "no output yet"
            unsaved.append(f"{_words(call)[1]}  {ending}")
    return {
        "agent": journal.start["agent"],
        "input": shown(value(journal.start)),
        "started_at": journal.start["at"],
        "error": shown(value(journal.last)) if journal.last["kind"] == "stop" else None,
        "unsaved": unsaved,
    }


def run_in_words(run: SessionRunView) -> list[str]:
    """A run's input, its open calls and its error, each as a paragraph."""
    error = [] if run["error"] is None else [f"stopped by {error_text(run['error'])}"]
    return [f"input: {_input_text(run['input'])}", *run["unsaved"], *error]


def _input_text(stored: Json) -> str:
    """A run's input is text, or a list of items."""
    return "\n".join(_item(item)["text"] for item in (stored if type(stored) is list else [stored]))


def _decisions(session: SessionState, conversation: list[ItemView]) -> list[DecisionView]:
    calls = defaultdict(set)
    for item in conversation:
        if item["role"] == "call" and type(item["value"]) is dict:
            calls[str(item["value"].get("call_id"))].add(item["text"])
    views: list[DecisionView] = []
    for line in session.conversation.decisions.values():
        stored = value_in(session.item_log, line, "decision")
        decision = _fields(stored)
        # A model may use an id again, and then the id does not tell which call was meant.
        found = calls[str(decision.get("call_id"))] if decision else set()
        views.append(
            {
                "id": line["id"],
                "call": min(found) if len(found) == 1 else str(decision.get("tool", shown(stored))),
                "approved": line["approved"],
                "by": decision.get("by"),
                "message": decision.get("message"),
                "decided_at": line["at"],
            }
        )
    return views


def _advice(row: SessionRow, calls: list[CallView], command: Callable[..., str]) -> Iterator[str]:
    for call in calls:
        if call["status"] == "in_doubt":
            yield from (command("resolve", call["id"][:SHORT_ID], flag) for flag in ("--happened", "--did-not-happen"))
    for approval in row["waiting"]:
        yield f"await session.approve({approval['id']!r}, by=NAME)  # or reject"
    if row["status"] != "done" and not row["leased_by"]:
        yield "await session.run(agent)  # or give it up: await session.abandon()"


def _items(session: SessionState) -> Iterator[ItemView]:
    return (_item(session.item_log.attachments.resolve(item)[0]) for item in session.conversation.items)


def _item(stored: Json) -> ItemView:
    value = shown(stored)
    role, text = _words(value) if type(value) is dict else ("item", _text(value))
    return {"role": role, "text": text, "value": value}


def _words(item: Record) -> tuple[str, str]:
    """An item's role and text. One of a kind that is not known here is shown as JSON."""
    kind = str(item.get("type", "item"))
    if "role" in item and "content" in item:
        return str(item["role"]), _text(item["content"])
    if "name" in item and "arguments" in item:
        args = item["arguments"]
        with suppress(TypeError, *BAD_JSON):
            args = loads(args)
        return "call", call_text(str(item["name"]), args)
    if kind.endswith("_output") and "output" in item:
        return "output", _text(item["output"])
    if kind == "reasoning":
        return kind, _text(item.get("summary") or item.get("content") or "")
    return ("item", "[encrypted]") if is_envelope(item) else (kind, inline(item))


def _text(content: Json) -> str:
    """Content as text. A part that has none is named by its type, as in `[input_image]`."""
    if type(content) is list:
        return "\n".join(map(_text, content))
    if type(content) is dict and "type" in content:
        return _text(content.get("text", content.get("refusal", f"[{content['type']}]")))
    return content if type(content) is str else inline(content)


def _fields(stored: Json) -> Record:
    """Those of a stored dict, and none if a user's serializer has hidden them."""
    value = shown(stored)
    return value if type(value) is dict else {}
