"""Reading an instance back before it is saved, where that will depend on its class's own code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from .._core.json import ABSENT, Record
from .._core.secrets import Vault
from .base import CodecFault
from .cache import EncodeCache
from .classes import Classes
from .decode import Decoder

# What each class is known to set up. Its constructor may open a connection, so it is not called at every save.
_SETS_UP: WeakKeyDictionary[type, frozenset[str]] = WeakKeyDictionary()


def check_comes_back(value: Any, json: Record, vault: Vault | None, can_encode: Callable[[Any], bool]) -> None:
    """Raise a `CodecFault` unless the class makes again each part that `json` lacks, or has in another form.

    Such a part could not be stored. So whatever can be, such as `None` or the serializer's text, is not that part.
    """
    cls = type(value)
    setup = frozenset(json.get("setup", ()))
    dumped = json.get("dumped")
    if not dumped and setup <= _SETS_UP.get(cls, frozenset()):
        return
    copy = Decoder(vault or Vault(lambda _: ABSENT), Classes([cls]), EncodeCache(), json).decode(json)
    for name in setup.union(dumped if type(dumped) is list else ()):
        if can_encode(getattr(copy, name)):
            raise CodecFault(f"would come back without its {name!r}", "")
    if not dumped:
        _SETS_UP[cls] = _SETS_UP.get(cls, frozenset()) | setup
