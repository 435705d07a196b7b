"""A call's receiver: what its arguments leave out, such as `self`, secrets and injected values.

It tells apart calls that are otherwise alike. But a retry may bring a new client, so not every difference counts the
same: see `Likeness`. Only keyed digests are recorded, since an object may hold a password under any name. The key stays
in `.local/`.
"""

from __future__ import annotations

import hmac
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from .._core.json import digest, tag_of, walk
from .._core.secrets import SECRET, is_credential_name
from .._store.layout import local
from .._store.store import Store
from .pending import PendingCall
from .plain_values import Leaf, leaves

_KEY_FILE = local("receivers.key")
_KEY_PART = "$key"
_DIGEST_LENGTH = 12
# An object may reach the whole program, so only its near parts are looked at.
_DEPTH = 4
_MOST_LEAVES = 300
_MOST_PARTS = 48
_CLOSURE_DEPTH = 2
_MOST_CLOSURE_LEAVES = 40
_SHORTEST_SUBSTRING = 4

_RENEWABLE_NAME = re.compile(r"(^|_)(session|conn|connection|request|trace|correlation|nonce|expires|expiry|at)(_id)?$")
_ID_NAME = re.compile(r"(^|_)id$")
_GENERATED_TEXT = re.compile(r"(?=[a-f]{0,7}\d)(?=\d{0,7}[a-f])[0-9a-f]{8}|^(?=.{0,40}\d)[\w-]{20,}$|^[0-9a-f-]{36}$")
_TIME_TEXT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|[12]\d{9}\.\d")


class Likeness(IntEnum):
    """How a receiver compares with a recorded one. The part that differs most decides."""

    SAME = 0
    RENEWED = 1
    """Another credential, session or time."""
    MOVED_ON = 2
    """Another state of the run was injected."""
    UNCLEAR = 3
    """Another number or generated id, which may count something as well as name somebody."""
    CHANGED = 4
    """Another text."""
    OTHER = 5
    """Another value, and each of the two stood in the run's state."""


# The kinds of part, as they are recorded: what a difference means between two of that kind, and between mixed ones.
_KINDS = {
    "r": (Likeness.RENEWED, Likeness.RENEWED),  # a credential, a session or a time
    "k": (Likeness.UNCLEAR, Likeness.RENEWED),  # a credential from the state
    "x": (Likeness.MOVED_ON, Likeness.MOVED_ON),  # an injected state
    "o": (Likeness.UNCLEAR, Likeness.UNCLEAR),  # any other value
    "n": (Likeness.CHANGED, Likeness.UNCLEAR),  # a small number or a list from the state
    "t": (Likeness.CHANGED, Likeness.CHANGED),  # text
    "s": (Likeness.OTHER, Likeness.CHANGED),  # any other value from the state
}


class _Part(NamedTuple):
    value: str
    """Its text, or as it is recorded, a digest of that."""
    kind: str


class Receiver:
    """The receiver of one call, as it was when the call was entered, in parts with names such as `self.to`.

    Args:
        state_texts: Gives the texts and numbers in the run's state.
    """

    def __init__(self, call: PendingCall, state_texts: Callable[[], Collection[str]]) -> None:
        self._call = call
        self._state_texts = state_texts
        self._parts = self._look()
        self._digests: dict[str, str] | None = None

    def digests(self) -> dict[str, str]:
        """What is recorded. It is empty for a plain function. The first use reads the key."""
        if self._digests is None:
            key = self._call.call_store.store.shared(_key_of) if self._parts else b""
            parts = {_KEY_PART: _Part("", "o"), **self._parts} if self._parts else {}
            self._digests = {name: f"{_keyed(key, part.value)}:{part.kind}" for name, part in parts.items()}
        return self._digests

    @property
    def is_from_state(self) -> bool:
        """Whether a change of the state may change it."""
        return any(part.kind in "ns" or name.startswith("closure.") for name, part in self._parts.items())

    def changed_parts(self) -> set[str]:
        """After the body: the parts that it has changed. Such a part, as a counter is, names nobody."""
        now = self._look() if self._parts else {}
        return {name for name, part in self._parts.items() if name not in now or now[name].value != part.value}

    def compare(self, recorded: Mapping[str, str]) -> tuple[Likeness, list[str]] | None:
        """How this receiver compares with a recorded one, and the parts that differ. `None` under another key."""
        own = self.digests()
        if recorded and own and recorded.get(_KEY_PART) != own[_KEY_PART]:
            return None
        theirs = {name: _parse(part) for name, part in recorded.items() if name != _KEY_PART}
        return _compare({name: _parse(own[name]) for name in theirs if name in own}, theirs)

    def is_again(self, other: Receiver, ignored: Collection[str]) -> Likeness | None:
        """How it compares with one in this process, if it is that one: renewed, or the very object counting on."""
        theirs = {name: part for name, part in other._parts.items() if name not in ignored}
        likeness = _compare(self._parts, theirs)[0]
        is_one_object = self._object is not None and self._object is other._object
        return likeness if likeness <= (Likeness.UNCLEAR if is_one_object else Likeness.RENEWED) else None

    def parts_beyond(self, recorded: Mapping[str, str]) -> int:
        """How many of its parts a recorded receiver lacks."""
        return len(self._parts.keys() - recorded.keys())

    @property
    def _object(self) -> object:
        arguments = self._call.arguments
        return arguments.hidden.get("self", getattr(arguments.function, "__self__", None))

    def _look(self) -> dict[str, _Part]:
        return dict(islice(self._all_parts(), _MOST_PARTS))

    def _all_parts(self) -> Iterator[tuple[str, _Part]]:
        call = self._call
        if call.has_secrets:
            known = call.home.attachments.vault.known
            for name, json in call.args.items():
                ids = [item[SECRET] for item in walk(json) if type(item) is dict and type(item.get(SECRET)) is str]
                if ids:
                    text = " ".join(sorted(str(known.get(secret_id)) for secret_id in ids))
                    # A `SecretStr` may hold anything private. What was found by its shape is a token.
                    is_token = all(tag_of(item) != "secret" for item in walk(json))
                    yield name, _Part(text, self._kind("token" if is_token else name, Leaf((), text, "secret")))
        for name, value in call.arguments.hidden.items():
            yield from self._parts_of(name, value, is_injected=name not in ("self", "cls"))

        function = call.arguments.function
        while isinstance(function, partial):
            for position, value in enumerate(function.args):
                yield from self._parts_of(f"partial{position}", value)
            function = function.func
        if not inspect.isfunction(function):
            yield from self._parts_of("self", getattr(function, "__self__", function))
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                yield from self._closure_parts(f"closure.{name}", cell.cell_contents)

    def _closure_parts(self, name: str, value: Any) -> Iterator[tuple[str, _Part]]:
        """Most of a closure is the program's own bookkeeping. Only text counts, and what comes from the state."""
        found = leaves(value, _CLOSURE_DEPTH, _MOST_CLOSURE_LEAVES)
        if type(value) is str or (not found[0].path and self._is_from_state(found[0])):
            yield name, _Part(found[0].text, self._kind(name, found[0]))
            return
        # It may be the whole state, of which the body reads who knows what.
        for label, items in _by_label(name, [leaf for leaf in found if self._is_from_state(leaf)]):
            yield label, _Part(repr(items), "o")

    def _parts_of(self, name: str, value: Any, *, is_injected: bool = False) -> Iterator[tuple[str, _Part]]:
        found = leaves(value, _DEPTH, _MOST_LEAVES)
        if is_injected and any(leaf.kind == "message" for leaf in found):
            yield name, _Part(repr([leaf for leaf in found if leaf.kind != "message"]), "x")
            return
        if any(leaf.path for leaf in found):
            yield f"{name}.__class__", _Part(type(value).__qualname__, "t")
        # What a client keeps private, such as its connections, counts only if it comes from the state.
        found = [leaf for leaf in found if not _is_deep_inside(leaf) or self._is_from_state(leaf)]
        for label, items in _by_label(name, found):
            path = items[0].path
            if all(isinstance(step, str) for step in path):
                yield label, _Part(items[0].text, self._kind(str(path[-1]) if path else name, items[0]))
            else:
                is_from_state = any(item.kind == "text" and self._is_from_state(item) for item in items)
                yield label, _Part(repr(items), "n" if is_from_state else "o")

    def _kind(self, name: str, leaf: Leaf) -> str:
        is_in_state = self._is_from_state(leaf) and leaf.text in self._state_texts()
        if _is_credential(name):
            return "k" if is_in_state else "r"
        if is_in_state:
            # A small number may be in the state by chance, unless it is an id.
            return "n" if leaf.kind == "number" and len(leaf.text) < 3 and not _ID_NAME.search(name) else "s"
        if leaf.kind == "time" or _TIME_TEXT.match(leaf.text) or _RENEWABLE_NAME.search(name):
            return "r"
        if leaf.kind != "text" or _GENERATED_TEXT.search(leaf.text):
            return "o"
        return "s" if self._is_from_state(leaf) else "t"

    def _is_from_state(self, leaf: Leaf) -> bool:
        if leaf.kind in ("message", "other") or not leaf.text:
            return False
        texts = self._state_texts()
        if leaf.text in texts:
            return True
        # An address may be built around a value.
        return leaf.kind == "text" and any(len(text) >= _SHORTEST_SUBSTRING and text in leaf.text for text in texts)


def _compare(own: Mapping[str, _Part], theirs: Mapping[str, _Part]) -> tuple[Likeness, list[str]]:
    likeness, names = Likeness.SAME, []
    for name, part in theirs.items():
        mine = own.get(name)
        if mine and mine.value == part.value:
            continue
        names.append(name)
        if mine is None:
            difference = min(_KINDS[part.kind][1], Likeness.UNCLEAR)
        elif mine.kind == part.kind:
            difference = _KINDS[part.kind][0]
        elif "o" in (mine.kind, part.kind):
            difference = Likeness.UNCLEAR  # As when another method has filled in what was `None`.
        else:
            difference = max(_KINDS[part.kind][1], _KINDS[mine.kind][1])
        likeness = max(likeness, difference)
    return likeness, names


def _parse(recorded: str) -> _Part:
    value, _, kind = recorded.partition(":")
    return _Part(value, kind if kind in _KINDS else "o")


def _by_label(name: str, found: list[Leaf]) -> Iterator[tuple[str, list[Leaf]]]:
    """The leaves of each part of a value, by the part's name."""
    for names, group in groupby(sorted(found, key=_names_before_lists), _names_before_lists):
        # A mapping's key may be anything, even a secret.
        shown = (key if _is_plain_name(key) else digest(key.encode(errors="replace"), 4) for key in names)
        yield ".".join([name, *shown]), list(group)


def _names_before_lists(leaf: Leaf) -> tuple[str, ...]:
    """A list is one part, since its items have no names."""
    names: list[str] = []
    for step in leaf.path:
        if not isinstance(step, str):
            break
        names.append(step)
    return tuple(names)


def _is_deep_inside(leaf: Leaf) -> bool:
    return len(leaf.path) > 3 or any(isinstance(step, str) and step.startswith("_") for step in leaf.path[1:])


def _is_plain_name(key: str) -> bool:
    return key.isidentifier() and not _GENERATED_TEXT.search(key)


@lru_cache(1024)
def _is_credential(name: str) -> bool:
    return name.lstrip("_") == "key" or is_credential_name(name)


def _keyed(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(errors="surrogatepass"), "sha256").hex()[:_DIGEST_LENGTH]


def _key_of(store: Store) -> bytes:
    """The store's key for these digests. The first to ask makes it."""
    while (key := store.storage.read(_KEY_FILE)) is None:
        store.storage.write(_KEY_FILE, os.urandom(32).hex().encode(), expect=None)
    return key
