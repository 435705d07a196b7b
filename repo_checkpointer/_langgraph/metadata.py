"""A checkpoint's metadata: what is kept of a config, and how it is stored and matched."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, get_checkpoint_metadata

from .._codec import Codec
from .._core.errors import CorruptionError
from .._core.json import Json
from .._core.secrets import is_credential_name
from .._threads.channels import DELTA_COUNTERS

_OPAQUE = "$opaque"
# These stay readable beside a user's serializer: they hold nothing of the user's, and the store needs them.
_BOOKKEEPING = ("source", "step", "parents", "run_id", DELTA_COUNTERS)


def encode_metadata(codec: Codec, config: RunnableConfig, given: CheckpointMetadata, where: str) -> Json:
    """LangGraph copies every scalar of a config into metadata, credentials included. Those are left out."""
    metadata = {
        key: _with_lists(value)
        for key, value in get_checkpoint_metadata(config, given).items()
        if key in _BOOKKEEPING or not (is_credential_name(key) and (key not in given or _is_in(config, key)))
    }
    own = {key: metadata.pop(key) for key in list(metadata) if key not in _BOOKKEEPING} if codec.serde else {}
    json = codec.encode_clear(metadata, where, ("metadata",))
    return json | {_OPAQUE: codec.encode(own, where, ("metadata",))} if own else json


def _is_in(config: RunnableConfig, key: str) -> bool:
    """LangGraph's server copies a config into the metadata before it calls us."""
    return key in (config.get("metadata") or ()) or key in (config.get("configurable") or ())


def decode_metadata(codec: Codec, json: Json, where: str) -> dict[str, Any]:
    own = {}
    if type(json) is dict and type(opaque := json.get(_OPAQUE)) is dict and opaque.get("$type") == "opaque":
        json = {key: value for key, value in json.items() if key != _OPAQUE}
        own = codec.decode(opaque, where, ("metadata",))
    return {**as_dict(codec.decode(json, where, ("metadata",)), where, "metadata"), **as_dict(own, where, "metadata")}


def as_dict(value: Any, where: str, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise CorruptionError(f"{where}: a checkpoint's {name} is not an object. Restore the file from git.")
    return value


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(_alike(metadata.get(key), _with_lists(value)) for key, value in wanted.items())


def _alike(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is dict:
        return a.keys() == b.keys() and all(_alike(a[key], b[key]) for key in a)
    if type(a) is list:
        return len(a) == len(b) and all(map(_alike, a, b))
    return bool(a == b)


def _with_lists(value: Any) -> Any:
    """Other savers give tuples in metadata back as lists, and LangGraph counts on it."""
    if type(value) in (tuple, list):
        return [_with_lists(item) for item in value]
    return {key: _with_lists(item) for key, item in value.items()} if type(value) is dict else value
