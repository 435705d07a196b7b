"""A line of any log: one JSON object that ends in a checksum of its own bytes."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from .._core.errors import CorruptionError, EncodingError, VersionError
from .._core.json import BAD_JSON, Record, brief, digest, dumps, loads
from .._core.limits import MAX_LINE_BYTES
from .._core.schema import Schema, SchemaFault

CONFLICT_MARKERS = (b"<<<<<<< ", b"||||||| ", b"=======", b">>>>>>> ")
_SUM = b',"sum":"'
_SUM_SIZE = len(_SUM) + 16 + 2


def seal(record: Record, schema: Schema, where: str, body: bytes | None = None) -> bytes:
    """Give `record` its `sum`, validate it, and return its line. `body` is `dumps(record)`, if at hand."""
    body = (body or dumps(record))[:-1]
    if len(body) > MAX_LINE_BYTES - _SUM_SIZE:
        raise EncodingError(f"{where}: one save is past the limit of {MAX_LINE_BYTES >> 20} MB for a line.")
    record["sum"] = checksum = digest(body)
    schema.check(record, where, "Nothing was saved.")
    return b'%s%s%s"}' % (body, _SUM, checksum.encode())


def unseal(line: bytes, schema: Schema, where: str, number: int, way_out: str, times: Iterable[str] = ()) -> Record:
    """The record on a line, with its checksum and its schema checked. `times` names fields that hold one."""
    line = line.strip()
    if line[-_SUM_SIZE:] != b'%s%s"}' % (_SUM, digest(line[:-_SUM_SIZE]).encode()):
        cause = "its checksum does not match, so it was damaged or changed by hand"
    else:
        try:
            record: Record = loads(line)
            faults = schema.faults(record) or _time_faults(record, times)
        except RecursionError:
            cause = "it is nested too deeply, so no saver wrote it"
        except BAD_JSON as error:
            cause = f"it is not valid JSON ({error})"
        else:
            if not faults:
                return record
            # The checksum holds, so a program wrote this on purpose.
            for fault in faults:
                if fault.keyword == "additionalProperties" or (fault.path == ("kind",) and "kind" in record):
                    what = (
                        f"kind {brief(record['kind'])}" if fault.path == ("kind",) else f"field {brief(fault.path[-1])}"
                    )
                    raise VersionError(
                        f"{where}, line {number}: this release does not know the {what}. Upgrade repo-checkpointer."
                    )
            cause = faults[0].describe()
    raise CorruptionError(f"{where}, line {number}: {cause}.\n{way_out}")


def _time_faults(record: Record, names: Iterable[str]) -> list[SchemaFault]:
    """A schema's pattern could not tell that there is no 31st of February."""
    for name in names:
        try:
            datetime.fromisoformat(record[name]).timestamp()
        except (OverflowError, ValueError):
            return [SchemaFault((name,), f"is {brief(record[name])}, which is no time in ISO 8601", "format")]
    return []
