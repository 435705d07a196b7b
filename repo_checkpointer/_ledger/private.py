"""Keeping what concerns a private channel out of the tracked ledger.

Such a field is stored as one secret text, and the line's `private` names it.
"""

from __future__ import annotations

from collections.abc import Collection

from .._json import ABSENT, TAG, Json, Record, dumps, loads, tag_of, walk
from .._secrets import SECRET, Vault

_FIELDS = ("args", "result", "error")


def conceal(before: Record, change: Record, vault: Vault, channels: Collection[str], *, all_of: bool = False) -> Record:
    """`before` with `change` applied. What follows from private arguments is private too."""
    fields = before | change
    if not channels and "private" not in before:
        return fields
    hidden = set(fields.pop("private", ())) - change.keys()
    for name in _FIELDS:
        if name in change and (all_of or "args" in hidden or _concerns(change[name], channels)):
            fields[name] = _hide(change[name], vault)
            hidden.add(name)
    return fields | {"private": sorted(hidden)} if hidden else fields


def reveal(record: Record, name: str, vault: Vault) -> Json:
    """A field as it was encoded, or `ABSENT` if it is private and not on this machine."""
    if name not in record.get("private", ()):
        return record.get(name)
    secret_id = record[name]["private"]["parts"][0][SECRET]
    text = vault.reveal(secret_id)
    return loads(text) if secret_id in vault.known else ABSENT


def _concerns(value: Json, channels: Collection[str]) -> bool:
    """An update names its channel as a key, or first in a pair. An opaque value may hold anything."""
    if tag_of(value) == "opaque":
        return bool(channels)
    data = dumps(value)
    return any(dumps(channel) in data for channel in channels)


def _hide(value: Json, vault: Vault) -> Record:
    # The secrets inside are named too, so that they are stored and kept.
    inner = {item[SECRET] for item in walk(value) if type(item) is dict and type(item.get(SECRET)) is str}
    secret_ids = [vault.name(dumps(value).decode()), *sorted(inner & vault.known.keys())]
    return {"private": {TAG: "str", "parts": [{SECRET: secret_id} for secret_id in secret_ids]}}
