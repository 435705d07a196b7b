"""Naming a user's class in a file, and finding it again without importing what the file names."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from .._core.errors import UsageError
from .base import MissingFault, UnknownClassFault, name_of
from .registry import stock_class

# Our own public classes that are stored under another name than they have. A node may return one, and call keys
# hash the stored name, so that never changes when the class moves.
_STORED_NAMES = {
    "repo_checkpointer._maintenance.retention:RetentionResult": "repo_checkpointer._upkeep.retention:RetentionResult",
}
_CURRENT_NAMES = {stored: current for current, stored in _STORED_NAMES.items()}

# The classes that this process has encoded. One that was made inside a function can be found in no module.
_ENCODED: WeakValueDictionary[str, type] = WeakValueDictionary()


@dataclass(frozen=True)
class UnloadedObject:
    """Stands in for an object whose class is not loaded: its tag, its class's name, and the tag's other keys."""

    tag: str
    name: str
    parts: dict[str, Any]

    def __hash__(self) -> int:
        return hash((self.tag, self.name))


def remember(cls: type) -> str:
    """The name to store for a class. From now on, this process can find the class by it."""
    name = name_of(cls)
    _ENCODED[name] = cls
    return _STORED_NAMES.get(name, name)


def current_name(stored_name: str) -> str:
    """The name under which a stored class can be imported."""
    return _CURRENT_NAMES.get(stored_name, stored_name)


def alias_moved_modules() -> None:
    """Let a user's serializer, which imports the module that its bytes name, find our classes that have moved."""
    for current, stored in _STORED_NAMES.items():
        module = sys.modules.get(current.partition(":")[0])
        if module:
            sys.modules.setdefault(stored.partition(":")[0], module)


class Classes:
    """The classes that may be rebuilt.

    Args:
        types: Classes that the user named. They are always allowed, and are found even if they have moved.
        allowlist: The only other classes that are allowed, as `(module, name)`. `None` allows any that is loaded.
        standins: Decode each instance of a user's class to an `UnloadedObject`, for code that runs without them.
        may_convert: Whether a field of the wrong type may be converted, with no other sign that its class has changed.
            The hash of a guarded call that was made with it would change.
    """

    def __init__(
        self,
        types: Iterable[type] = (),
        allowlist: frozenset[tuple[str, ...]] | None = None,
        *,
        standins: bool = False,
        may_convert: Callable[[], bool] = lambda: False,
    ) -> None:
        self.types = tuple(types)
        for cls in self.types:
            if not isinstance(cls, type):
                raise UsageError(
                    f"types= takes classes, and {cls!r} is not one.", where="types=", fix="Pass the class itself."
                )
        self._given = {name_of(cls): cls for cls in self.types}
        self._allowlist = allowlist
        self._standins = standins
        self.may_convert = may_convert

    def find(self, stored_name: str) -> type | None:
        """The class of this name, or `None` if a stand-in is wanted. Raises `MissingFault` if neither will do."""
        name = current_name(stored_name)
        cls = self._given.get(name) or stock_class(name)
        if cls:
            return cls
        if self._standins:
            return None
        module, _, qualname = name.partition(":")
        cls = _in_module(module, qualname) or _ENCODED.get(name) or self._moved(qualname) or _nested(module, qualname)
        if cls is None and "[" in qualname:
            # A generic model whose parameters this program has not used, such as `Page[int]`.
            return self.find(name.partition("[")[0])
        if cls is None:
            raise UnknownClassFault(
                f"is a {name}, and this program has not loaded that class",
                f"Import {module} before reading, pass the class in types=[...], or migrate the value.",
            )
        if not self._allows(cls, module) and not self._allows(cls, stored_name.partition(":")[0]):
            raise MissingFault(f"is a {name}, which is not on the allowlist", "Pass it in types=[...].")
        return cls

    def _allows(self, cls: type, module: str) -> bool:
        return self._allowlist is None or cls in self.types or (module, cls.__name__) in self._allowlist

    def _moved(self, qualname: str) -> type | None:
        """A class in `types=` that was stored from another module, such as `__main__`."""
        short = qualname.rpartition(".")[2]
        return _only(cls for cls in self.types if cls.__name__ == short)


def _in_module(module: str, qualname: str) -> type | None:
    """A class of a module that is already loaded."""
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        # vars(), because getattr() lets a lazy module import something.
        found = vars(found).get(part) if hasattr(found, "__dict__") else None
    return found if isinstance(found, type) else None


def _nested(module: str, qualname: str) -> type | None:
    """A class inside a function or a class. Other savers store only the last part of its name."""
    return _only(
        cls
        for cls in _all_classes()
        if qualname in (cls.__qualname__, cls.__name__) and getattr(cls, "__module__", None) == module
    )


def _all_classes() -> Iterable[type]:
    found: dict[int, type] = {}
    stack: list[type] = [object]
    while stack:
        subclasses: list[type] = type.__subclasses__(stack.pop())
        for cls in subclasses:
            if id(cls) not in found:
                found[id(cls)] = cls
                stack.append(cls)
    return found.values()


def _only(classes: Iterable[type]) -> type | None:
    """The one class among these. To pick from several would be a guess."""
    matches = list(classes)
    return matches[0] if len(matches) == 1 else None
