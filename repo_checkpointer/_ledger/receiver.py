"""A call's receiver: what its arguments leave out, such as `self`, secrets and injected values.

It tells apart calls that are otherwise alike. Only keyed digests of it are recorded, since it may hold a password under
any name. The key stays in `.local/`.
"""

from __future__ import annotations

import dataclasses
import datetime
import hmac
import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from .._core.json import digest, walk
from .._core.secrets import SECRET, is_credential_name
from .._store.layout import local
from .._store.store import Store
from .pending import PendingCall

SECRET_ARGUMENTS = "$args"
"""The name of the part for the secrets among a call's arguments."""

_KEY_FILE = local("receivers.key")
_KEY_PART = "$key"
_CREDENTIAL = "$"
_CONTEXT = "~"
_SCALARS = (str, bytes, Number, Enum, UUID, PurePath, datetime.date, datetime.time, datetime.timedelta, type(None))
# An object may reach the whole program, so only its near parts are looked at.
_DEPTH = 3
_MOST_PARTS = 32
_MOST_VALUES_IN_A_PART = 200
_DIGEST_LENGTH = 12


class Receiver:
    """The receiver of one call, in parts, as it was when the call was entered.

    A part's name tells its kind:

        to          an injected text or number
        self.to     an attribute of the object, or a value that the function is bound to
        $self.key   a credential, which a retry may well bring anew
        ~state.to   a piece of an injected object, such as a graph's state, which changes as a run goes on
    """

    def __init__(self, call: PendingCall) -> None:
        self._call = call
        self._parts = dict(_parts(call))
        self._digests: dict[str, str] | None = None

    def lasting_parts(self) -> dict[str, str]:
        """After the body: the parts that it left as they were. One that it changed, as a counter, names nobody."""
        now = dict(_parts(self._call)) if self._parts else {}
        return {name: text for name, text in self._parts.items() if now.get(name) == text}

    def has(self, parts: Mapping[str, str]) -> bool:
        """Whether this is the receiver that another's `lasting_parts` describe. It does no I/O."""
        return all(self._parts.get(name) == text for name, text in parts.items() if not name.startswith(_CONTEXT))

    def digests(self, *, only_lasting: bool = False) -> dict[str, str]:
        """What is recorded. It is empty for a plain function."""
        if self._digests is None:
            self._digests = {}
            if self._parts:
                key = self._call.call_store.store.shared(_key_of)
                self._digests = {name: _keyed(key, text) for name, text in {_KEY_PART: "", **self._parts}.items()}
        if not only_lasting:
            return self._digests
        changed = self._parts.keys() - self.lasting_parts().keys()
        return {name: value for name, value in self._digests.items() if name not in changed}

    def differences(self, recorded: Mapping[str, str]) -> list[str] | None:
        """The names of the recorded parts that are different now. `None` if they were recorded under another key."""
        own = self.digests()
        if recorded and own and recorded.get(_KEY_PART) != own[_KEY_PART]:
            return None
        return [name for name, value in recorded.items() if own.get(name) != value]


def is_credential(name: str) -> bool:
    return name.startswith(_CREDENTIAL)


def is_context(name: str) -> bool:
    return name.startswith(_CONTEXT)


def is_injected_scalar(name: str) -> bool:
    return name.isidentifier()


def _parts(call: PendingCall) -> Iterator[tuple[str, str]]:
    """The name and the text of each part."""
    if call.has_secrets:
        known = call.home.attachments.vault.known
        ids = [item[SECRET] for item in walk(call.args) if type(item) is dict and type(item.get(SECRET)) is str]
        yield SECRET_ARGUMENTS, repr(sorted(repr(known.get(secret_id)) for secret_id in ids))
    for name, value in call.arguments.hidden.items():
        yield from _parts_of(name, value, kind="" if name in ("self", "cls") else _CONTEXT)

    function = call.arguments.function
    while isinstance(function, partial):
        yield from _parts_of("partial", dict(enumerate(function.args)), kind="")
        function = function.func
    if not inspect.isfunction(function):
        yield from _parts_of("self", getattr(function, "__self__", function), kind="")
        return
    # Of a closure only text counts. Its lists and counters are the program's own bookkeeping.
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            if isinstance(cell.cell_contents, str):
                yield _part(f"closure.{name}", cell.cell_contents, "")


def _parts_of(name: str, value: Any, kind: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, _SCALARS) or _is_secret(value) or isinstance(value, type):
        yield _part(name, value, "")
    elif isinstance(value, list | tuple | set | frozenset):
        yield _part(f"{name}[]", value, kind)
    else:
        yield f"{kind}{name}.__class__", type(value).__qualname__
        for field, item in list(islice(_fields(value).items(), _MOST_PARTS)):
            # A mapping's key may be anything, even a secret.
            label = field if isinstance(field, str) and field.isidentifier() else digest(str(field).encode(), 4)
            yield _part(f"{name}.{label}", item, kind)


def _part(name: str, value: Any, kind: str) -> tuple[str, str]:
    if not kind and (_is_secret(value) or is_credential_name(name)):
        kind = _CREDENTIAL
    return kind + name, repr(list(islice(_values_in(value, _DEPTH), _MOST_VALUES_IN_A_PART)))


def _values_in(value: Any, depth: int) -> Iterator[object]:
    """The plain values in a value. Nothing here depends on an object's identity, or runs a property."""
    if _is_secret(value):
        yield value.get_secret_value()
    elif isinstance(value, _SCALARS):
        yield hex(value) if isinstance(value, int) else str(value)  # Python refuses to print a long number.
    elif isinstance(value, type):
        yield value.__qualname__
    elif depth and isinstance(value, set | frozenset):
        yield sorted(repr(list(_values_in(item, 0))) for item in list(value))
    elif depth and isinstance(value, list | tuple):
        yield len(value)
        for item in value[:_MOST_VALUES_IN_A_PART]:
            yield from _values_in(item, depth - 1)
    else:
        yield type(value).__qualname__
        for field, item in list(islice(_fields(value).items(), _MOST_VALUES_IN_A_PART if depth else 0)):
            # What a client keeps private, such as its connections, is no part of whom it serves.
            if not (isinstance(field, str) and field.startswith("_")):
                yield from _values_in(field, 0)
                yield from _values_in(item, depth - 1)


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if inspect.ismodule(value) or inspect.isroutine(value):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    slots = [
        name for cls in type(value).__mro__ for name, member in vars(cls).items() if inspect.ismemberdescriptor(member)
    ]
    in_slots = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return in_slots | (vars(value) if type(value).__dictoffset__ else {})


def _is_secret(value: Any) -> bool:
    return hasattr(type(value), "get_secret_value")


def _keyed(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(), "sha256").hex()[:_DIGEST_LENGTH]


def _key_of(store: Store) -> bytes:
    """The store's key for these digests. The first to ask makes it."""
    while (key := store.storage.read(_KEY_FILE)) is None:
        store.storage.write(_KEY_FILE, os.urandom(32).hex().encode(), expect=None)
    return key
