"""A fact's value on its way in and out: the codec, secrets and artifacts, and the user's schemas."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._codec import Classes, Codec
from .._core.errors import MissingError, SchemaError, UsageError
from .._core.json import TAG_KEY, Json, Path, brief, format_path, loads, tag_of
from .._core.limits import MAX_LABELS, MAX_NAME_LENGTH
from .._core.process import cached_property
from .._core.schema import Schema
from .._core.secrets import Scanner, Vault
from .._core.shared import expanded
from .._core.tags import plain
from .._core.text import shown
from .._store.layout import FACTS
from .log import Fact, FactLog, Labels

RECEIPTS = "working_memory_receipts"
"""The first label of the namespaces where memory tools note the calls that have acted, apart from the facts."""


class Rule(NamedTuple):
    """A user's schema for the namespaces that start with a prefix."""

    prefix: Labels
    schema: Schema
    kept: Schema | None
    """The copy for the store, by which commands check a value. `None` if it would put a secret in git."""


class Options(NamedTuple):
    """What a program's store was given. The defaults are for commands, which lack the program."""

    codec: Callable[[Vault], Codec] = lambda vault: Codec(vault, Scanner(), Classes(standins=True))
    rules: Callable[[], Sequence[Rule]] | None = None
    """`None` stands for the schemas that a namespace's latest value was checked against."""
    max_items: int | None = None
    sweep_minutes: float | None = None
    """How often a write deletes its namespace's expired facts. By default only a prune does, or the need for room."""

    def for_folder(self, folder: str) -> Options:
        """The options for one namespace. Receipts get no schema or limit, which would stop a call or repeat it."""
        return Options(self.codec, lambda: ()) if folder.startswith(f"{FACTS}/{RECEIPTS}/") else self


def starts_with(labels: Sequence[str], prefix: Sequence[str]) -> bool:
    """Whether a namespace has a prefix, in which `*` stands for any label."""
    return len(labels) >= len(prefix) and all(want in ("*", label) for want, label in zip(prefix, labels, strict=False))


class FactValues:
    """Encodes, checks and decodes the values of one namespace."""

    def __init__(self, log: FactLog, options: Options) -> None:
        self._log = log
        self._options = options

    @cached_property
    def codec(self) -> Codec:
        return self._options.codec(self._log.attachments.vault)

    def encode(self, labels: Labels, key: str, value: Mapping[Any, Any], where: str) -> Json:
        """A value as it is stored, once it fits the schemas."""
        self._check_names(labels, key, where)
        path = ("facts", key)
        stored = self.codec.encode(value, where, path)
        for schema in self._schemas(labels):
            clear = self.codec.encode_clear(value, where, path) if self.codec.serde else stored
            for fault in schema.faults(plain(expanded(clear, key))):
                cause = f"{fault.describe(path)}."
                raise SchemaError(cause, (*path, *fault.path), where=where, fix="Make it fit the schema.")
        return stored

    def decode(self, fact: Fact) -> Any:
        """A copy of a version's value that is the caller's own."""
        assert fact.data
        if TAG_KEY not in fact.data:
            return loads(fact.data)
        return self.decode_json(loads(fact.data), fact.key, self._log.where)

    def decode_json(self, stored: Json, key: str, where: str) -> Any:
        path: Path = ("facts", key)
        value = self.codec.decode(self._log.attachments.resolve(stored)[0], where, path)
        if not isinstance(value, Mapping):
            cause = f"{format_path(path)} stands for a {type(value).__name__}, and a fact is an object."
            raise SchemaError(cause, path, where=where, fix="Put it into one.")
        return value

    def shown(self, fact: Fact) -> Json:
        """A value as ordinary JSON with its secrets hidden, for people, the index and the embedder."""
        stored = loads(fact.data or b"null")
        if TAG_KEY not in (fact.data or b""):
            return stored
        whole = self._log.attachments.resolve(stored)[0]
        return shown(self.codec.decode_opaque(whole, self._log.where) if self.codec.serde else whole)

    def check_has_serializer(self, earlier: Fact | None) -> None:
        """Refuse to put a value in clear beside one that a serializer stored, which may have encrypted it."""
        if self.codec.serde or not (earlier and earlier.data and TAG_KEY in earlier.data):
            return
        if tag_of(loads(earlier.data)) == "opaque":
            raise MissingError(
                "its facts were stored by a serializer that is not here. Nothing was saved.",
                where=self._log.where,
                fix="Write them through a RepoStore that has it as serde=.",
            )

    def keep_schemas(self, labels: Labels) -> Sequence[str]:
        """Store a copy of each schema that applies. Returns their sums."""
        if self._options.rules is None:
            return self._log.state.schemas
        return [self._log.store.keep_schema(rule.kept) for rule in self._rules(labels) if rule.kept]

    def _check_names(self, labels: Labels, key: str, where: str) -> None:
        """Refuse a namespace or a key that cannot stand in a tracked file as it is."""
        if len(labels) > MAX_LABELS:
            raise UsageError(f"it has more than {MAX_LABELS} labels.", where="The namespace", fix="Use fewer.")
        for kind, name in (*(("A label", label) for label in labels), ("A key", key)):
            if secrets := self._log.store.scanner.find(name):
                cause = f"it holds {secrets[0].what}, which must stay out of git."
            elif len(name) > MAX_NAME_LENGTH:
                cause = f"{brief(name)} is longer than {MAX_NAME_LENGTH:,} characters."
            elif name != name.encode(errors="replace").decode():
                cause = "it has half of a surrogate pair, which is no character."
            else:
                continue
            # A label's folder would give the secret away.
            place = f"{kind} in {where}" if kind == "A key" else f"{kind} of the namespace"
            raise UsageError(cause, where=place, fix="Put that text into the value. Nothing was saved.")

    def _rules(self, labels: Labels) -> list[Rule]:
        assert self._options.rules
        return [rule for rule in self._options.rules() if starts_with(labels, rule.prefix)]

    def _schemas(self, labels: Labels) -> list[Schema]:
        if self._options.rules is None:
            return list(filter(None, map(self._log.store.user_schema, self._log.state.schemas)))
        return [rule.schema for rule in self._rules(labels)]
