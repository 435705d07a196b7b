"""A node may return our own public classes, so stores name them. Those names stay as release 0.1.0 wrote them."""

import base64
import subprocess
import sys
from datetime import UTC, datetime

import ormsgpack
import pytest
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_KW_ARGS, JsonPlusSerializer

from repo_checkpointer import Call, Outcome, RepoSaver, StateManager
from tests.internals import ABSENT, Classes, Codec, Scanner, StandinSerializer, Vault
from tests.support import ROOT, latest_values, put

MOMENT = {"$type": "datetime", "value": "2026-01-02T00:00:00+00:00"}
RELEASED = {
    "repo_checkpointer._upkeep.retention:RetentionResult": {
        "checkpoints": {},
        "spared": {},
        "failed": {},
        "archive": None,
        "archive_has_secrets": False,
    },
    "repo_checkpointer._ledger.calls:Outcome": {"happened": True, "result": 1},
    "repo_checkpointer._ledger.calls:Call": {
        "id": "c",
        "thread_id": "t",
        "tool": "refund",
        "args": {},
        "status": "done",
        "result": 1,
        "error": None,
        "business_key": None,
        "attempts": 1,
        "started_at": MOMENT,
        "updated_at": MOMENT,
        "settled_by": None,
    },
    "repo_checkpointer._memory.events:Event": {
        "version": 1,
        "kind": "commit",
        "at": "2026-01-02T00:00:00Z",
        "actor": "me",
        "reason": "",
        "patch": [],
        "schema_version": 1,
    },
}
STORED = [{"$type": "dataclass", "class": name, "fields": fields} for name, fields in RELEASED.items()]


def codec(classes=None, serde=None):
    return Codec(Vault(lambda _: ABSENT), Scanner(), classes or Classes(), serde=serde)


@pytest.fixture
def values(file_saver, tmp_path):
    moment = datetime(2026, 1, 2, tzinfo=UTC)
    manager = StateManager(tmp_path / "notes.json", {"type": "object"})
    manager.commit({})
    event = type(manager.history()[0])(**STORED[3]["fields"])
    call = Call(**STORED[2]["fields"] | {"started_at": moment, "updated_at": moment})
    return [file_saver.retention.prune(keep=1), Outcome(happened=True, result=1), call, event]


def test_they_are_written_under_their_released_names_which_call_keys_hash(values):
    assert codec().encode(values, "file", ()) == STORED


def test_they_are_read_from_their_released_names(values):
    assert codec().decode(STORED, "file", ()) == values


def test_a_process_that_never_wrote_them_reads_them_and_imports_nothing_for_it(folder):
    program = f"""
import sys
from repo_checkpointer import RepoSaver, StateManager
from tests.internals import Classes, Codec, Scanner, Vault

RepoSaver({str(folder)!r})
codec = Codec(Vault(lambda _: ""), Scanner(), Classes())
loaded = set(sys.modules)
print(*(type(value).__name__ for value in codec.decode({STORED}, "file", ())), *(sys.modules.keys() - loaded))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "RetentionResult Outcome Call Event\n", done.stderr


def test_an_allowlist_may_name_one_as_it_was_released_or_as_it_is_now(folder, values):
    result = values[0]
    strict = RepoSaver(folder, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    put(strict, {"x": result})
    for module in ("repo_checkpointer._upkeep.retention", type(result).__module__):
        assert latest_values(strict.with_allowlist([(module, "RetentionResult")])) == {"x": result}
    assert latest_values(RepoSaver(folder, serde=strict.serde, types=[type(result)])) == {"x": result}


def test_a_users_serializer_finds_one_that_it_stored_under_its_released_name(values):
    name = ["repo_checkpointer._upkeep.retention", "RetentionResult"]
    data = ormsgpack.packb(ormsgpack.Ext(EXT_CONSTRUCTOR_KW_ARGS, ormsgpack.packb([*name, STORED[0]["fields"]])))
    stored = {
        "$type": "opaque",
        "format": "msgpack",
        "data": {"$type": "bytes", "base64": base64.b64encode(data).decode()},
    }
    serde = JsonPlusSerializer(allowed_msgpack_modules=[tuple(name)])
    assert codec(serde=serde).decode(stored, "file", ()) == values[0]


def test_an_export_names_them_so_that_the_official_serializer_can_import_them(values):
    standins = codec(Classes(standins=True)).decode(STORED, "file", ())
    official = JsonPlusSerializer(allowed_msgpack_modules=[type(value) for value in values])
    assert official.loads_typed(StandinSerializer().dumps_typed(standins)) == values
