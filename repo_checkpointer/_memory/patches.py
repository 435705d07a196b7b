"""JSON Patches that give back exactly what they were made from."""

from __future__ import annotations

import jsonpatch

from .._json import Json, Record, differences, dumps, loads
from .values import digest_of

MISFIT = (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, LookupError, TypeError, ValueError)
"""What `apply` raises for a patch that does not fit."""


def copy_of(state: Json) -> Json:
    return loads(dumps(state))


def apply(state: Json, patch: list[Record]) -> Json:
    """Changes `state`, and shares nothing with `patch`."""
    return jsonpatch.apply_patch(state, copy_of(patch), in_place=True)


def between(old: Json, new: Json) -> list[Record]:
    whole = [{"op": "replace", "path": "", "value": new}]
    if type(old) is not type(new):
        return whole
    try:
        patch: list[Record] = list(jsonpatch.make_patch(old, new))
        # The library can take 1, 1.0 and True for the same, so put right what it passed over.
        for path, _, value in differences(apply(copy_of(old), patch), new):
            patch.append({"op": "replace", "path": jsonpatch.JsonPointer.from_parts(path).path, "value": value})
        exact = digest_of(apply(copy_of(old), patch)) == digest_of(new)
    except MISFIT:
        return whole
    return patch if exact and len(dumps(patch)) <= len(dumps(whole)) + 1024 else whole
