"""How a ledger stores a call's values: the options for classes, serialization and secrets that a saver has too."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple, cast

from .._codec import Classes, Codec, Serializer
from .._core.errors import MissingError
from .._core.json import ABSENT, Json, tag_of
from .._core.secrets import Scanner, Vault
from .._core.text import moment
from .._store.attachments import Attachments
from .call_log import Status, reveal
from .call_store import SHORT_ID, StoredCall
from .calls import Call


class Serialization(NamedTuple):
    """What the option `serde=` comes to."""

    serde: Serializer | None = None
    """The user's serializer, or `None` for our codec."""
    allowlist: frozenset[tuple[str, ...]] | None = None
    """The (module, name) pairs of the classes that our codec may rebuild, or `None` for any."""


class Encoding(NamedTuple):
    """The options `types`, `serde`, `private` and `secret_patterns`, checked."""

    types: tuple[type, ...]
    private: frozenset[str]
    secret_patterns: tuple[str | re.Pattern[str], ...]
    scanner: Scanner
    serialization: Serialization = Serialization()

    @classmethod
    def from_options(
        cls, types: type | Iterable[type], private: Iterable[str], secret_patterns: Iterable[str | re.Pattern[str]]
    ) -> Encoding:
        """Each option takes one item in the place of a list."""
        patterns = _listed(secret_patterns)
        return cls(Classes(_listed(types)).types, frozenset(_listed(private)), patterns, Scanner(patterns))

    def joined(self, run: Encoding | None) -> Encoding:
        """These options with those of the run that makes a call, so that whatever either one hides is hidden."""
        if run is None:
            return self
        patterns = self.secret_patterns + run.secret_patterns
        serde, allowlist = self.serialization
        if serde is None:
            serde = run.serialization.serde
        if allowlist is None:
            allowlist = run.serialization.allowlist
        return Encoding(
            types=tuple(dict.fromkeys(self.types + run.types)),
            private=self.private | run.private,
            secret_patterns=patterns,
            scanner=Scanner(patterns) if self.secret_patterns else run.scanner,
            serialization=Serialization(serde, allowlist),
        )

    def codec(self, vault: Vault) -> Codec:
        """A codec that keeps its secrets in this vault."""
        serde, allowlist = self.serialization
        return Codec(vault, self.scanner, Classes(self.types, allowlist), serde=serde)

    def result_encoder(self, result: Any) -> Callable[[Attachments], Json]:
        """Encodes the result that a verdict gives, once it is known in which folder the call is."""
        return lambda attachments: self.codec(attachments.vault).encode(result, "The settled call", ("result",))

    def check_has_serializer(self, stored: StoredCall) -> None:
        """Refuse to add to a call that a serializer stored, if there is none here: its result would be in clear."""
        args = reveal(stored.record, "args", stored.attachments.vault)
        if self.serialization.serde is None and tag_of(args) == "opaque":
            raise MissingError(
                "it was stored by a serializer that this ledger lacks. Nothing was changed.",
                where=f"call {stored.record['id'][:SHORT_ID]}",
                fix="Settle it through saver.ledger, or pass that serializer as serde=.",
            )

    def decode_call(self, stored: StoredCall) -> Call:
        """A stored call as programs see it. A private value that is not on this machine becomes a placeholder."""
        record = stored.record
        codec = self.codec(stored.attachments.vault)

        def value(name: str) -> Any:
            json = reveal(record, name, stored.attachments.vault)
            return codec.decode(record[name] if json is ABSENT else json, stored.attachments.where, (name,))

        return Call(
            id=record["id"],
            thread_id=record.get("thread_id"),
            tool=record["tool"],
            args=value("args"),
            status=cast(Status, stored.status),
            result=value("result"),
            error=value("error"),
            business_key=value("business_key"),
            attempts=record["attempt"],
            started_at=datetime.fromisoformat(record["started_at"]),
            updated_at=datetime.fromisoformat(record["at"]),
            settled_by=record.get("settled_by"),
            approved_by=value("approved_by"),
            erased_at=moment(record.get("erased_at")),
        )


def _listed(items: Any) -> tuple[Any, ...]:
    # A name is not taken letter by letter, nor an enum member by member.
    if isinstance(items, str | type) or not isinstance(items, Iterable):
        return (items,)
    return tuple(items)
