"""Links from an object to one that holds it, such as a node's `_parent`.

A value that holds itself cannot be stored. But an attribute may lead back up, and is stored as
`{"$type": "link", "up": n}`: 0 is the object itself, 1 the nearest object of a user's class around it, and so on.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .exact import set_attributes, set_private
from .shapes import REQUIRED, shape_of

_GROUPS = ("private", "attributes")


class HolderLink(NamedTuple):
    """Stands in an attribute's place until the object that it leads to has been built."""

    up: int


def with_links(tag: str, cls: Any, parts: dict[str, Any], holders: list[int]) -> dict[str, Any]:
    """An object's parts with a link for each attribute that is among `holders`: ids, of which its own is last."""
    fields = parts["fields"] if tag in ("model", "dataclass") else {}
    if parts.keys().isdisjoint(_GROUPS) and set(holders).isdisjoint(map(id, fields.values())):
        return parts  # Nearly always.
    for name in [name for name, item in fields.items() if id(item) in holders]:
        # The object can be built without a field that has a default, and get it afterwards.
        field = shape_of(cls, tag).fields.get(name)
        if field and field.default(fields) is not REQUIRED:
            parts.setdefault("attributes", {})[name] = fields.pop(name)
    for group in _GROUPS:
        for name, item in parts.get(group, {}).items():
            if id(item) in holders:
                parts[group][name] = HolderLink(holders[::-1].index(id(item)))
    return parts


class OpenLinks:
    """The links that wait for the objects which are being decoded."""

    def __init__(self) -> None:
        self._waiting: list[list[tuple[Any, str, str]]] = []

    def begin(self) -> None:
        """An object's parts are about to be decoded."""
        self._waiting.append([])

    def link(self, up: int) -> HolderLink:
        if up not in range(len(self._waiting)):
            raise ValueError("no object is that far up")
        return HolderLink(up)

    def end(self, instance: Any, parts: dict[str, Any]) -> None:
        """That object is built from its `parts`, so the links to it can be set. For a stand-in it is `None`."""
        for group in _GROUPS if instance is not None else ():
            for name, item in parts.get(group, {}).items():
                if type(item) is HolderLink:
                    self._waiting[-1 - item.up].append((instance, group, name))
        for holder, group, name in self._waiting.pop():
            (set_private if group == "private" else set_attributes)(holder, {name: instance})
