"""A thread's metadata: what its runs' configs said of it, such as whose it is, and the filter `where=` on that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from .._core.errors import MissingError, UsageError
from .._core.json import Json, Record, digest, tag_of
from .._core.process import cached_property
from .._core.secrets import HIDDEN
from .._core.tags import inside, plain
from .._store.log import Log
from .channels import DELTA_COUNTERS
from .history import Checkpoint, History
from .log import ThreadLog
from .stops import nodes_before

if TYPE_CHECKING:
    from .._codec import Codec, Serializer

BOOKKEEPING = ("source", "step", "parents", "run_id", DELTA_COUNTERS)
"""LangGraph's own keys. They stay readable beside a user's serializer, since the store needs them."""
OPAQUE = "$opaque"
"""The key for the part of the metadata that went through a user's serializer."""
CREDENTIALS = "$credentials"
"""The key for the part that stays out of git. Each of its values is in a `SecretStr`, whatever its type."""


class Metadata:
    """Each value that the metadata of a thread or of a session has had. A key keeps its last one.

    Args:
        layers: What was stored of it each time, oldest first.
        serde: The user's serializer, if it is at hand.
    """

    _left_out: tuple[str, ...] = ()

    def __init__(self, log: Log[Any], thread_id: str, layers: Iterable[Json], serde: Serializer | None) -> None:
        self._where = log.where
        self._log = log
        self._thread_id = thread_id
        self._serde = serde
        self._ever: dict[str, list[Json]] = {}
        """By key: each stored value that it has had, oldest first."""
        self.is_hidden = False
        """Whether a part was stored by a serializer that is not at hand."""
        for key, value in chain.from_iterable(map(self._entries, layers)):
            values = self._ever.setdefault(key, [])
            if not values or values[-1] != value:
                values.append(value)

    @property
    def lacks_secret(self) -> bool:
        """Whether a secret that was asked for is not on this machine."""
        return bool(self._log.attachments.vault.missing)

    def shown(self) -> Record:
        """The latest value of each key as ordinary JSON, with `[secret]` for secrets."""
        return {key: plain(values[-1]) for key, values in self._ever.items()}

    def marks(self, key: str) -> set[str]:
        """What stands for each value that a key has had."""
        texts = map(self._text_of, self._ever.get(key, ()))
        return {mark_of(self._thread_id, text) for text in texts if text}

    def matches(self, where: Where, *, ever: bool = False) -> bool:
        """Whether each key of the filter has that value now or, with `ever`, has had it.

        Raises:
            MissingError: The answer lies in a part that only the user's serializer can read.
        """
        if where.wanted and self.is_hidden:
            raise MissingError(
                "its metadata was stored by a serializer that is not here, so it cannot be matched.",
                where=self._where,
                fix="Filter in Python, through a saver that has that serializer as serde=.",
            )
        for key, text in where.wanted.items():
            values = self._ever.get(key, [])
            if not any(self._text_of(value) == text for value in (values if ever else values[-1:])):
                return False
        return True

    @cached_property
    def _codec(self) -> Codec:
        from .._codec import Classes, Codec  # It loads pydantic, which most commands do without.

        log = self._log
        return Codec(log.attachments.vault, log.store.scanner, Classes(standins=True), serde=self._serde)

    def _entries(self, stored: Json) -> Iterator[tuple[str, Json]]:
        for key, value in _items(stored):
            if key == OPAQUE and tag_of(value) == "opaque":
                if self._serde:
                    yield from _items(self._codec.decode_opaque(value, self._where))
                else:
                    self.is_hidden = True
            elif key == CREDENTIALS:
                yield from _items(value)
            elif key not in self._left_out:
                yield key, value

    def _text_of(self, stored: Json) -> str | None:
        value = plain(stored)
        if type(value) is str and HIDDEN in value:
            value = self._codec.decode(stored, self._where, ("metadata",))
            value = value.get_secret_value() if hasattr(value, "get_secret_value") else value
            if tag_of(value) == "opaque":
                value = self._codec.decode(value, self._where, ("metadata",))
        return _as_text(value)


class ThreadMetadata(Metadata):
    """That of a thread's root checkpoints. Give it the whole history.

    A run that resumes a thread often leaves out what the first one said.
    """

    _left_out = BOOKKEEPING

    def __init__(self, log: ThreadLog, history: History, serde: Serializer | None = None) -> None:
        found = (layers_of(history, checkpoint) for checkpoint in history.namespaces.get("", ()))
        layers = (layer for before, own, after in found for layer in (*before, own, *after))
        super().__init__(log, log.thread_id, layers, serde)


class Where:
    """The option `where=`, checked. Values are compared as text, so `42`, `"42"` and `--where id=42` find the same."""

    def __init__(self, wanted: Mapping[str, object] | None) -> None:
        self.wanted: dict[str, str] = {}
        if wanted is not None and not isinstance(wanted, Mapping):
            cause = f"where= is a dict of metadata, not {wanted!r}."
            raise UsageError(cause, where="where=", fix='Pass one such as {"user_id": "ann"}.')
        for key, value in (wanted or {}).items():
            text = _as_text(value)
            if type(key) is not str or text is None:
                cause = f"where= cannot match {key!r} with {value!r}."
                raise UsageError(cause, where="where=", fix="Give each key a text, a number, a boolean or a UUID.")
            self.wanted[key] = text

    def matches_shown(self, shown: Record) -> bool | None:
        """Whether metadata as it is shown passes, or `None` if that depends on a secret."""
        texts = {key: _as_text(shown.get(key)) for key in self.wanted}
        if any(HIDDEN in text for text in texts.values() if text):
            return None
        return texts == self.wanted


def mark_of(thread_id: str, text: str) -> str:
    """What stands for a value in one thread's metadata."""
    return digest(f"{thread_id}\0{text}".encode(errors="surrogatepass"))


def metadata_to_keep(history: History, dropped: Iterable[Checkpoint], first_kept: Checkpoint) -> list[Json]:
    """For a prune: the `earlier_metadata` of the first root checkpoint that stays, so a thread keeps its owners."""
    own = history.metadata(first_kept)
    layers: list[Json] = []
    for checkpoint in dropped:
        before, last, after = layers_of(history, checkpoint)
        # An encrypted part differs at each checkpoint, so one that follows a plain step is left out.
        is_step = bool(nodes_before(history, checkpoint))
        layers += [*before, {key: value for key, value in _items(last) if not (is_step and key == OPAQUE)}, *after]
    layers += layers_of(history, first_kept)[0]

    changes: list[Json] = []
    current: Record = {}
    for layer in layers:
        new = {key: value for key, value in _items(layer) if key not in BOOKKEEPING and current.get(key) != value}
        current |= new
        changes.append({key: value for key, value in new.items() if key in (OPAQUE, CREDENTIALS) or key[:1] != "$"})
    changes = list(filter(None, changes))
    # Most threads say the same all along.
    is_repeated = len(changes) == 1 and all(item in _items(own) for item in changes[0].items())
    return [] if is_repeated else changes


def layers_of(history: History, checkpoint: Checkpoint) -> tuple[list[Json], Json, list[Json]]:
    """Stored metadata: that of pruned checkpoints before one, its own, and that of the runs which resumed there."""
    record = checkpoint.record
    before = history.literal(record, "earlier_metadata") if "earlier_metadata" in record else []
    resumes = (line.record for line in checkpoint.lines if line.record["kind"] == "writes")
    after = [history.literal(writes, "metadata") for writes in resumes if "metadata" in writes]
    return before if type(before) is list else [], history.metadata(checkpoint), after


def adds_metadata(history: History, checkpoint_id: str | None, stored: Json) -> bool:
    """Whether a run's stored metadata has a value that the root checkpoint where it starts does not end with."""
    checkpoint = history.find("", checkpoint_id or "")
    _, own, after = layers_of(history, checkpoint) if checkpoint else ([], {}, [])
    known = dict(chain.from_iterable(map(_items, [own, *after])))
    return any(key not in BOOKKEEPING and known.get(key) != value for key, value in _items(stored))


def _items(stored: Json) -> Iterator[tuple[str, Json]]:
    entries = inside(stored)
    return iter(entries.items() if type(entries) is dict else ())


def _as_text(value: object) -> str | None:
    """What a value is compared as. A collection has no text, nor has `None`, so a missing id matches nothing."""
    value = getattr(value, "value", value)  # An enum's member is shown as its value.
    if value is None or isinstance(value, Mapping | list | tuple | set | frozenset):
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)
