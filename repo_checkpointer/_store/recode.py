"""Passing JSON that a person or a migration step made through the codec."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import SchemaError
from .._json import ABSENT, Json, Path, format_path, walk
from .._secrets import SECRET, Vault, placeholder

if TYPE_CHECKING:
    from .thread import Thread


class _Shut(Vault):
    """Reveals nothing, and takes new secrets into a thread's vault.

    A secret that was moved already must stay a reference. Only the program knows the pattern that found it, so once
    revealed it might not be found again.
    """

    def __init__(self, vault: Vault) -> None:
        super().__init__(lambda _: ABSENT)
        self._vault = vault

    def name(self, secret: Json) -> str:
        return self._vault.name(secret)

    def reveal(self, secret_id: str) -> Json:
        self.missing.add(secret_id)
        return placeholder(secret_id)


def recoded(thread: Thread, json: Json, where: str, path: Path) -> Json:
    """Checks each tag, and moves any new secret. It needs none of the user's classes."""
    from .._codec import Classes, Codec

    def through(vault: Vault) -> Json:
        codec = Codec(vault, thread.store.scanner, Classes(standins=True))
        return codec.encode(codec.decode(json, where, path), where, path)

    try:
        return through(_Shut(thread.log.shelf.vault))
    except SchemaError:
        # A placeholder is no UUID, say. The true value will do if each secret in it is found again.
        result = through(thread.log.shelf.vault)
    if _references(result) < _references(json):
        raise SchemaError(
            f"{where}: {format_path(path)} holds a secret that only the program can recognise. Nothing was changed. "
            "Change it with graph.update_state().",
            path,
        )
    return result


def _references(json: Json) -> int:
    return sum(type(item) is dict and SECRET in item for item in walk(json))
