"""A checkpoint's metadata: what is kept of a config, and how it is stored and matched."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, get_checkpoint_metadata

from .._codec import Codec
from .._core.errors import CorruptionError
from .._core.json import Json, tag_of
from .._core.secrets import is_credential_name
from .._threads.channels import DELTA_COUNTERS

_PATH = ("metadata",)
_OPAQUE = "$opaque"
"""The key for the part of the metadata that went through a user's serializer."""
_BOOKKEEPING = ("source", "step", "parents", "run_id", DELTA_COUNTERS)
"""These stay readable beside a user's serializer: they hold nothing of the user's, and the store needs them."""


def encode_metadata(codec: Codec, config: RunnableConfig, given: CheckpointMetadata, where: str) -> Json:
    """The metadata to store with a checkpoint: what was `given`, and the config's scalars other than credentials."""
    metadata = {
        key: _with_lists(value)
        for key, value in get_checkpoint_metadata(config, given).items()
        if key in _BOOKKEEPING or not _is_config_credential(key, config, given)
    }
    if not codec.serde:
        return codec.encode_clear(metadata, where, _PATH)
    bookkeeping = {key: value for key, value in metadata.items() if key in _BOOKKEEPING}
    user_part = {key: value for key, value in metadata.items() if key not in _BOOKKEEPING}
    stored = codec.encode_clear(bookkeeping, where, _PATH)
    if user_part:
        return stored | {_OPAQUE: codec.encode(user_part, where, _PATH)}
    return stored


def _is_config_credential(key: str, config: RunnableConfig, given: CheckpointMetadata) -> bool:
    """Whether a key is a credential that is there only because LangGraph copies every scalar of a config."""
    if not is_credential_name(key):
        return False
    if key not in given:
        return True
    # LangGraph's server copies a config into the metadata before it calls us.
    return key in (config.get("metadata") or ()) or key in (config.get("configurable") or ())


def decode_metadata(codec: Codec, json: Json, where: str) -> dict[str, Any]:
    """The metadata that `encode_metadata` stored, with its two parts joined again."""
    user_part = {}
    if type(json) is dict and tag_of(json.get(_OPAQUE)) == "opaque":
        user_part = codec.decode(json[_OPAQUE], where, _PATH)
        json = {key: value for key, value in json.items() if key != _OPAQUE}
    clear_part = codec.decode(json, where, _PATH)
    return {**as_dict(clear_part, where, "metadata"), **as_dict(user_part, where, "metadata")}


def as_dict(value: Any, where: str, name: str) -> dict[str, Any]:
    """A decoded part of a checkpoint, which is damaged unless it is a dict. `name` says which part."""
    if not isinstance(value, dict):
        raise CorruptionError(f"a checkpoint's {name} is not an object.", where=where, fix="Restore the file from git.")
    return value


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Whether metadata passes the `filter` of a listing. A missing key counts as `None`."""
    return all(_strictly_equal(metadata.get(key), _with_lists(value)) for key, value in wanted.items())


def _strictly_equal(a: Any, b: Any) -> bool:
    """Equality that tells `1` from `True` and `1.0` at any depth. The order of keys does not count."""
    if type(a) is not type(b):
        return False
    if type(a) is dict:
        return a.keys() == b.keys() and all(_strictly_equal(a[key], b[key]) for key in a)
    if type(a) is list:
        return len(a) == len(b) and all(map(_strictly_equal, a, b))
    return bool(a == b)


def _with_lists(value: Any) -> Any:
    """A value with lists for its tuples. Other savers give metadata back that way, and LangGraph counts on it."""
    if type(value) in (tuple, list):
        return [_with_lists(item) for item in value]
    if type(value) is dict:
        return {key: _with_lists(item) for key, item in value.items()}
    return value
