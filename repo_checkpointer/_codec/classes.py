"""Errors inside the codec. They gather their path on the way out."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from .._core.errors import UsageError
from .base import MissingFault, name_of
from .registry import stock_class

# Classes made inside a function can be found in no module.
_ENCODED: WeakValueDictionary[str, type] = WeakValueDictionary()


@dataclass(frozen=True)
class UnloadedObject:
    """Stands in for an object whose class is not loaded: its tag, its class's name, and the tag's other keys."""

    tag: str
    name: str
    parts: dict[str, Any]

    def __hash__(self) -> int:
        return hash((self.tag, self.name))


class Classes:
    """The classes that may be rebuilt. With `standins`, a user's class decodes to a `Foreign`."""

    def __init__(
        self, types: Iterable[type] = (), allowlist: frozenset[tuple[str, ...]] | None = None, *, standins: bool = False
    ) -> None:
        self.types = tuple(types)
        for cls in self.types:
            if not isinstance(cls, type):
                raise UsageError(f"types= takes classes, and {cls!r} is not one.")
        self._given = {name_of(cls): cls for cls in self.types}
        self._allowlist = allowlist
        self._standins = standins

    def remember(self, cls: type) -> str:
        _ENCODED[name := name_of(cls)] = cls
        return name

    def find(self, name: str) -> type | None:
        """The class, or `None` if a stand-in is wanted."""
        if cls := self._given.get(name) or stock_class(name):
            return cls
        if self._standins:
            return None
        module, _, qualname = name.partition(":")
        cls = _loaded(module, qualname) or _ENCODED.get(name) or self._moved(qualname) or _nested(module, qualname)
        if cls is None and "[" in qualname:
            return self.find(name.partition("[")[0])
        if cls is None:
            raise MissingFault(
                f"is a {name}, and this program has not loaded that class",
                f"Import {module} before reading, pass the class in RepoSaver(types=[...]), or migrate the value.",
            )
        if not (self._allowlist is None or cls in self.types or (module, cls.__name__) in self._allowlist):
            raise MissingFault(f"is a {name}, which is not on the allowlist", "Pass it in RepoSaver(types=[...]).")
        return cls

    def _moved(self, qualname: str) -> type | None:
        """A class in `types=` that was stored from another module, such as `__main__`."""
        short = qualname.rpartition(".")[2]
        return _only(cls for cls in self.types if cls.__name__ == short)


def _loaded(module: str, qualname: str) -> type | None:
    # vars(), because getattr() lets a lazy module import something.
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = vars(found).get(part) if hasattr(found, "__dict__") else None
    return found if isinstance(found, type) else None


def _nested(module: str, qualname: str) -> type | None:
    """A class inside a function or a class. Other savers store only the last part of its name."""
    found: dict[int, type] = {}
    stack: list[type] = [object]
    while stack:
        subclasses: list[type] = type.__subclasses__(stack.pop())
        for cls in subclasses:
            if id(cls) not in found:
                found[id(cls)] = cls
                stack.append(cls)
    return _only(
        cls
        for cls in found.values()
        if qualname in (cls.__qualname__, cls.__name__) and getattr(cls, "__module__", None) == module
    )


def _only(classes: Iterable[type]) -> type | None:
    matches = list(classes)
    return matches[0] if len(matches) == 1 else None
