"""A checkpoint's metadata: what is kept of a config, and how it is stored and matched."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import NoneType
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, get_checkpoint_metadata
from pydantic import SecretStr

from .._codec import Codec
from .._core.errors import CorruptionError, EncodingError
from .._core.json import Json, tag_of, walk
from .._core.secret_shapes import is_random
from .._core.secrets import SECRET, is_credential_name, may_be_named_secret, snake_case
from .._core.tags import pairs_of, plain
from .._threads.metadata import BOOKKEEPING, CREDENTIALS, OPAQUE

_PATH = ("metadata",)
_OWN_IDS = ("thread_id", "checkpoint_id", "run_id")
_SCALARS = frozenset({str, int, float, bool, NoneType})

# These go by a name in snake case that `is_credential_name` has accepted.
_ABOUT_A_CREDENTIAL = re.compile(
    r"_(ids?|identity|name|email|user|roles?|scopes?|permissions|provider|method|mode|type|kind|version|budget|count"
    r"|limit|usage|length|size|rate|ttl|at|enabled|required|status|level|cost|scheme|model|consent)$"
)
_LOOKUP_KEY = re.compile(
    r"(^|_)(project|tenant|org|organization|workspace|space|team|thread|conversation|issue|ticket|task|job|order"
    r"|business|idempotency|dedup|cache|partition|shard|routing|sort|row|primary|foreign|lookup|object|public"
    r"|s3|blob|file|document|group|prompt|template|feature|flag|experiment|variant)_key$"
    r"|(^|_)(page|continuation|stop|eos)_token$"
)
_SURE_CREDENTIAL = re.compile(
    r"(pass(word|wd|phrase)|secrets?|token|(api|access|private|secret)_?keys?"
    r"|(^|_)(pwd|credentials?|authorization|cookies?|bearer|jwt|dsn|connection_string))$"
)


def encode_metadata(codec: Codec, config: RunnableConfig, given: CheckpointMetadata, where: str) -> Json:
    """The metadata to store with a checkpoint: what was `given`, and the config's scalars.

    What may be a credential becomes a secret. One that surely is, and that nobody asked to have stored, is left out.
    """
    clear_part: dict[str, Any] = {}
    user_part = {}
    for key, original in _with_uuids(get_checkpoint_metadata(config, given), config).items():
        value: Any = original if type(original) in _SCALARS else _with_lists(original)
        if key in BOOKKEEPING:
            clear_part[key] = value
        elif is_or_holds_credential(codec, key, value, where):
            if _is_credential(key, value) and _is_only_configured(key, config):
                continue
            # A serializer may encrypt it, or may do nothing to keep it out of git.
            secret = codec.encode(value, where, (*_PATH, key)) if codec.serde else value
            clear_part.setdefault(CREDENTIALS, {})[key] = SecretStr(secret)
        elif codec.serde:
            user_part[key] = value
        else:
            clear_part[key] = value
    stored = codec.encode_clear(clear_part, where, _PATH)
    if user_part:
        return stored | {OPAQUE: codec.encode(user_part, where, _PATH)}
    return stored


def _with_uuids(metadata: Mapping[str, Any], config: RunnableConfig) -> Mapping[str, Any]:
    """LangGraph drops a config's UUIDs. A user's id often is one, and `erase` must find their threads by it."""
    for part in (config.get("metadata") or {}, config.get("configurable") or {}):
        for key, value in part.items():
            if isinstance(value, UUID) and key not in metadata and key not in _OWN_IDS and not key.startswith("__"):
                metadata = {**metadata, key: str(value)}
    return metadata


def is_or_holds_credential(codec: Codec, key: object, value: object, where: str) -> bool:
    return _may_be_credential(key, value) or _holds_credential(codec, value, where)


def _may_be_credential(key: object, value: object) -> bool:
    if key == CREDENTIALS:
        return True  # So that a caller's own key of this name is never taken for ours.
    if type(key) is not str or value is None or type(value) is bool or not is_credential_name(key):
        return False
    name = snake_case(key)
    if not (_ABOUT_A_CREDENTIAL.search(name) or _LOOKUP_KEY.search(name)):
        return True
    # The name is harmless, but a user's record may hold their tokens, and a `primary_key` may open a database.
    return type(value) is dict or (name.endswith("_key") and may_be_named_secret(value) and is_random(str(value)))


def _is_credential(key: Any, value: object) -> bool:
    """Whether an entry surely is one. A number may be a count, as under `max_token`."""
    if type(value) in (int, float) or not _may_be_credential(key, value):
        return False
    return bool(_SURE_CREDENTIAL.search(snake_case(key)))


def _holds_credential(codec: Codec, value: Any, where: str) -> bool:
    """Whether one is nested in a value. LangGraph's server copies a config's dicts and objects too.

    It looks at the stored form, in which the fields of every kind of class are keys.
    """
    if type(value) in _SCALARS:
        return False
    try:
        records = [item for item in walk(codec.encode_clear(value, where, _PATH)) if type(item) is dict]
    except EncodingError:
        return codec.serde is not None  # Only that serializer can look inside. Without one, storing it fails too.
    entries = (entry for record in records for entry in pairs_of(record) or record.items())
    return any(key != SECRET and _is_credential(plain(key), inner) for key, inner in entries)


def _is_only_configured(key: str, config: RunnableConfig) -> bool:
    """Whether a key is in the metadata only because LangGraph, or its server, copies each scalar of `configurable`."""
    return key in (config.get("configurable") or ()) and key not in (config.get("metadata") or ())


def decode_metadata(codec: Codec, json: Json, where: str) -> dict[str, Any]:
    """The metadata that `encode_metadata` stored, with its parts joined again."""
    user_part = {}
    if type(json) is dict and tag_of(json.get(OPAQUE)) == "opaque":
        user_part = codec.decode(json[OPAQUE], where, _PATH)
        json = {key: value for key, value in json.items() if key != OPAQUE}
    metadata = as_dict(codec.decode(json, where, _PATH), where, "metadata")
    for key, value in as_dict(metadata.pop(CREDENTIALS, {}), where, "credentials").items():
        secret: Json = value.get_secret_value() if isinstance(value, SecretStr) else value
        metadata[key] = codec.decode(secret, where, (*_PATH, key)) if tag_of(secret) == "opaque" else secret
    return metadata | as_dict(user_part, where, "metadata")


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
