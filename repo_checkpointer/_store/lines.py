"""The line that every log is made of: one JSON object that ends in a checksum of its own bytes.

`seal` validates each line on its way in, and `unseal` on its way out.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from .._core.errors import CorruptionError, EncodingError, VersionError
from .._core.json import BAD_JSON, Record, brief, digest, dumps, loads
from .._core.limits import MAX_LINE_BYTES
from .._core.schema import Schema, SchemaFault

CONFLICT_MARKERS = (b"<<<<<<< ", b"||||||| ", b"=======", b">>>>>>> ")

_RESTORE = "Restore the file from git."
_SUM_KEY = b',"sum":"'
_ENDING_SIZE = len(_SUM_KEY) + 16 + len(b'"}')


def conflict_line(data: bytes) -> int:
    """The number of the line in a file on which git's first conflict starts, or 0."""
    if data.startswith(CONFLICT_MARKERS[0]):
        return 1
    before, found, _ = data.partition(b"\n" + CONFLICT_MARKERS[0])
    return before.count(b"\n") + 2 if found else 0


def seal(record: Record, schema: Schema, where: str, body: bytes | None = None) -> bytes:
    """Give a record its `sum`, validate it, and return its line. `body` is `dumps(record)`, if that is at hand."""
    start = (body or dumps(record))[:-1]
    if len(start) > MAX_LINE_BYTES - _ENDING_SIZE:
        raise EncodingError(
            f"one save is past the limit of {MAX_LINE_BYTES >> 20} MB for a line.",
            where=where,
            fix="Save less at once, or keep large content in files of its own.",
        )
    checksum = digest(start)
    record["sum"] = checksum
    schema.check(record, where, "Nothing was saved.")
    return b'%s%s%s"}' % (start, _SUM_KEY, checksum.encode())


def unseal(line: bytes, schema: Schema, where: str, time_fields: Iterable[str] = ()) -> Record:
    """The record on a line, once its checksum, its schema and the times in `time_fields` are checked."""
    line = line.strip()
    if line[-_ENDING_SIZE:] != b'%s%s"}' % (_SUM_KEY, digest(line[:-_ENDING_SIZE]).encode()):
        cause = "its checksum does not match, so it was damaged or changed by hand."
        raise CorruptionError(cause, where=where, fix=_RESTORE)
    try:
        record: Record = loads(line)
        faults = schema.faults(record) or _time_faults(record, time_fields)
    except RecursionError:
        raise CorruptionError("it is nested too deeply, so no saver wrote it.", where=where, fix=_RESTORE) from None
    except BAD_JSON as error:
        raise CorruptionError(f"it is not valid JSON ({error}).", where=where, fix=_RESTORE) from None
    if faults:
        _refuse_newer(record, faults, where)
        raise CorruptionError(f"{faults[0].describe()}.", where=where, fix=_RESTORE)
    return record


def _refuse_newer(record: Record, faults: list[SchemaFault], where: str) -> None:
    """Tell a newer release's line from damage: under a sound checksum, an unknown kind or field was meant."""
    for fault in faults:
        if fault.path == ("kind",) and "kind" in record:
            unknown = f"kind {brief(record['kind'])}"
        elif fault.keyword == "additionalProperties":
            unknown = f"field {brief(fault.path[-1])}"
        else:
            continue
        raise VersionError(f"this release does not know the {unknown}.", where=where, fix="Upgrade repo-checkpointer.")


def _time_faults(record: Record, names: Iterable[str]) -> list[SchemaFault]:
    """Check times by parsing them, since a schema's pattern cannot tell that there is no 31st of February."""
    for name in names:
        try:
            datetime.fromisoformat(record[name]).timestamp()
        except (OverflowError, ValueError):
            return [SchemaFault((name,), f"is {brief(record[name])}, which is no time in ISO 8601", "format")]
    return []
