"""A line of any log: one JSON object that ends in a checksum of its own bytes."""

from __future__ import annotations

from ._errors import CorruptionError, EncodingError, VersionError
from ._json import BAD_JSON, Record, brief, digest, dumps, loads
from ._limits import MAX_LINE_BYTES
from ._validation import Schema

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


def unseal(line: bytes, schema: Schema, where: str, number: int, way_out: str) -> Record:
    """The record on a line, with its checksum and its schema checked."""
    line = line.strip()
    if line[-_SUM_SIZE:] != b'%s%s"}' % (_SUM, digest(line[:-_SUM_SIZE]).encode()):
        cause = "its checksum does not match, so it was damaged or changed by hand"
    else:
        try:
            record: Record = loads(line)
            faults = schema.faults(record)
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
