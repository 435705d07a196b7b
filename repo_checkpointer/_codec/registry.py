"""The types that have tags of their own: the standard library's, and each framework's once a value needs them.

A framework takes most of a second to import, and a program may not have it. So its `Extension` is loaded only when a
value's class comes from it, or a stored tag or class name needs it. The tables only ever grow, and the encoder and
the decoder read them directly. After a miss they call a `load` function, and then look again whatever it did, since
another thread may have filled the table in between.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from pydantic import Secret, SecretBytes, SecretStr

from .._core.process import new_mutex
from .._core.tags import MESSAGE_TAGS
from .base import Extension, MessageKind, MissingFault, Serializer, TagCodec, name_of
from .builtins import BUILTINS

CODEC_BY_CLASS: dict[type, TagCodec] = {}
CODEC_BY_TAG: dict[str, TagCodec] = {}
MESSAGE_BY_CLASS: dict[type, MessageKind] = {}
MESSAGE_BY_TAG: dict[str, MessageKind] = {}
REFUSALS: dict[type, tuple[str, str]] = {}
STOCK_CLASSES: set[type] = set()
_stock_classes: dict[str, type] = {}
_opaque_checks: list[Callable[[Serializer, str], None]] = []


def _register(extension: Extension) -> None:
    for codec in extension.tags:
        CODEC_BY_CLASS[codec.cls] = CODEC_BY_TAG[codec.tag] = codec
    for kind in extension.messages:
        MESSAGE_BY_CLASS[kind.cls] = MESSAGE_BY_TAG[kind.tag] = kind
    REFUSALS.update(extension.refusals)
    STOCK_CLASSES.update(extension.stock_classes)
    _stock_classes.update({name_of(cls): cls for cls in extension.stock_classes})
    _opaque_checks.extend(extension.opaque_checks)


_register(Extension(tags=BUILTINS, stock_classes=(Secret, SecretBytes, SecretStr)))


# The extensions that are not in the tables yet, by the package of their classes, each with its function's name.
_unloaded = {
    "langchain_core.messages": "messages_extension",
    "langchain_core.documents": "documents_extension",
    "langgraph": "langgraph_extension",
}
PACKAGE_BY_TAG = {
    **dict.fromkeys(MESSAGE_TAGS, "langchain_core.messages"),
    **dict.fromkeys(("send", "interrupt", "delta_snapshot"), "langgraph"),
}

# Threads that import one package at once can each be handed it half made.
_loading = new_mutex()


def load(package: str) -> None:
    """Make sure that a package's extension is in the tables, if it has one. Only a known package is ever imported."""
    if package not in _unloaded:
        return
    with _loading:
        if package not in _unloaded:
            return
        try:
            from . import langchain

            extension = getattr(langchain, _unloaded[package])()
        except ImportError as error:
            raise MissingFault(f"needs {package.partition('.')[0]}, which is not installed", "Install it.") from error
        _register(extension)
        # Last, so that no thread takes tables that are half filled for whole ones.
        _unloaded.pop(package, None)


def load_for_class(cls: type) -> None:
    """Load the extension of the package that defines a class."""
    _load_for_module(str(cls.__module__))


def _load_for_module(module: str) -> None:
    for package in tuple(_unloaded):
        if f"{module}.".startswith(f"{package}."):
            load(package)


def stock_class(name: str) -> type | None:
    """The class of this name, if it is one that every program may rebuild."""
    # Without the package it is a class like any other, for which a stand-in or `types=` may do.
    with suppress(MissingFault):
        _load_for_module(name.partition(":")[0])
    return _stock_classes.get(name)


def check_opaque(serde: Serializer, kind: str) -> None:
    """Raise a `CodecFault` if a serializer must not be given stored bytes of this format."""
    for cls in serde.__class__.__mro__:
        load_for_class(cls)
    for check in _opaque_checks:
        check(serde, kind)
