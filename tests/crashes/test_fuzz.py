import json

import pytest

from repo_checkpointer import CorruptionError, SchemaError
from tests.crashes import fuzzer as fuzzing
from tests.crashes.fuzzer import COMMANDS, LOG, READS, TARGETS, WRITES, Fuzzer
from tests.crashes.mutations import resealed, sealed, text_of, unsealed
from tests.internals import ITEM_WEIGHT, digest, weigh
from tests.maintenance.support import faults
from tests.support import latest_values, log_path, put

LEDGER = "threads/t/pending_calls.jsonl"
USES = [*READS, "cli show {}", "cli log {}", "cli diff {}", "go on", "save", "migrate", "prune", "copy", "repair"]


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    return Fuzzer(tmp_path_factory.mktemp("fuzz") / ".checkpoints")


def test_the_store_is_sound_before_it_is_spoilt(fuzzer):
    fuzzer.lay_out()
    assert fuzzer.use([*READS, *COMMANDS, *WRITES], "t", "sound") == {}


@pytest.mark.parametrize("target", TARGETS)
def test_a_spoilt_file_gives_a_result_or_one_of_our_errors(fuzzer, target):
    before = fuzzer.counts["clean"] + fuzzer.counts["refused"]
    for seed in range(3):
        fuzzer.case(target, seed)
    assert fuzzer.counts["clean"] + fuzzer.counts["refused"] >= before + 3


@pytest.mark.parametrize("fault", [lambda *_: {}["key"], lambda *_: all(iter(lambda: 1, 0))], ids=["error", "hang"])
def test_the_fuzzer_fails_on_another_error_and_on_a_hang(fuzzer, monkeypatch, fault):
    monkeypatch.setitem(READS, "get", fault)
    monkeypatch.setattr(fuzzing, "CPU_SECONDS", 0.3)
    with pytest.raises(AssertionError, match=r"seed 0, .*, get: (KeyError|Hang)"):
        fuzzer.case("caches", 0)


def checkpoint(name, **fields):
    return {"kind": "checkpoint", "id": name, "at": "2024-01-01T00:00:00+00:00", "metadata": {"step": 1}, **fields}


def chain(first, *later):
    """A log in which each checkpoint builds on the one before."""
    lines = [sealed(text_of({"kind": "thread", "thread_id": "t"})), sealed(text_of(checkpoint("0", **first)))]
    for number, fields in enumerate(later, 1):
        lines.append(sealed(text_of(checkpoint(str(number), base=lines[-1][-18:-2].decode(), **fields))))
    return b"\n".join([*lines, b""])


def use_log(fuzzer, log, files=None):
    fuzzer.lay_out({"store.json": fuzzer.sound["store.json"], LOG: log, **(files or {})})
    return fuzzer.use(USES, "t", "a log made by hand")


def changing(value, changes):
    return chain({"values": {"set": {"x": value}}}, *({"values": {"change": {"x": change}}} for change in changes))


SELF = {"from": ["x"]}
TEXT = ["text " * 20_000]
BOMBS = {
    "copies": changing(TEXT, ({"items": [{"copy": [0, 2**n]}] * 2} for n in range(60))),
    "items from the base": changing(TEXT, [{"items": [{"change": SELF}] * 2}] * 60),
    "keys from the base": changing({}, [{"change": {"a": SELF, "b": SELF}}] * 60),
    "one item twice": changing([[1]], [{"items": [{"at": 0, "change": {"items": [{"change": SELF}] * 2}}] * 2}] * 60),
    "bookkeeping": chain(
        {"graph": {"set": {"x": [1]}}},
        *({"graph": {"change": {"x": {"items": [{"copy": [0, 2**n]}] * 2}}}} for n in range(60)),
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_log_that_describes_a_huge_value_is_refused(fuzzer, name):
    fuzzer.lay_out({"store.json": fuzzer.sound["store.json"], LOG: BOMBS[name]})
    refused = fuzzer.use(["get", "list", "cli show {}", "verify", "go on"], "t", name)
    assert isinstance(refused["get"], CorruptionError)
    assert "past the limit" in str(refused["get"])


@pytest.mark.parametrize("levels", [1, 40])
def test_artifacts_that_name_each_other_over_and_over_are_refused(fuzzer, levels):
    files, data, extension = {}, b"text " * 200_000, "txt"
    for _ in range(levels + 1):
        files[f"threads/t/artifacts/{(name := f'{digest(data, 32)}.{extension}')}"] = data
        data, extension = text_of([reference := {"$type": "artifact", "name": name}] * 100), "json"
    log = chain({"values": {"set": {"x": [reference] * 100}}, "artifacts": [name]})
    fuzzer.lay_out({"store.json": fuzzer.sound["store.json"], LOG: log, **files})
    assert isinstance(fuzzer.use(["get"], "t", "artifacts")["get"], CorruptionError)


def test_a_value_that_a_program_doubles_is_still_read(file_saver, folder):
    items, parent = [f"Line {n} is long enough to be worth a copy, by far, so it is." for n in range(3)], None
    for _ in range(10):
        parent = put(file_saver, {"items": (items := items[1:] + items + items[:1])}, parent=parent)
    assert b'"copy"' in log_path(folder).read_bytes()
    assert latest_values(type(file_saver)(folder)) == {"items": items}


def test_a_shared_part_weighs_as_often_as_it_stands():
    part = {"ab": "cde"}
    assert weigh([part, [part], "f"]) == 2 * (ITEM_WEIGHT + 5) + 1 + 5 * ITEM_WEIGHT


ENDLESS = {"$type": "range", "start": 1, "stop": 10**18, "step": 1}
ODD_TAGS = {
    "shape": {"$type": "ndarray", "dtype": "<i8", "shape": ENDLESS, "items": []},
    "length": {"$type": "ndarray", "dtype": "<i8", "shape": ["x", 10**10], "items": []},
    "pair": {"$type": "dict", "items": [{**ENDLESS, "stop": 10**9}]},
    "unset": {"$type": "model", "class": "langchain_core.documents.base:Document", "fields": {}, "unset": ENDLESS},
    "secret in a secret": {"$type": "str", "parts": [{"$secret": "0" * 20}]},
    "seed": {"$type": "delta_snapshot"},
}


@pytest.mark.parametrize("name", ODD_TAGS)
def test_a_tag_that_cannot_be_built_is_refused_at_once(fuzzer, name):
    secret = {f".local/threads/t/secrets/{'0' * 20}.json": text_of(ODD_TAGS["secret in a secret"])}
    refused = use_log(fuzzer, chain({"values": {"set": {"x": ODD_TAGS[name]}}}), secret)
    assert isinstance(refused["get"], SchemaError)
    assert "values.x" in str(refused["get"])


POINTER = {"x": {"id": "a", "head": 1}}
ODD_LINES = {
    "metadata": {"metadata": [1]},
    "tagged metadata": {"metadata": {"$type": "dict", "items": 1}},
    "tagged graph": {"graph": {"set": {"$type": "tuple", "items": []}}},
    "versions": {"graph": {"set": {"channel_versions": {"$type": "tuple", "items": []}}}},
    "versions seen": {"graph": {"set": {"versions_seen": {"a": 1}}}, "values": {"set": {"branch:to:a": None}}},
    "absent transcript": {"transcripts": POINTER},
    **{
        f"{where} {depth} deep": fields
        for depth in (900, 100_000)
        for nest in [f"@nest list {depth}@"]
        for where, fields in {"value": {"values": {"set": {"x": nest}}}, "metadata": {"metadata": {"x": nest}}}.items()
    },
}


@pytest.mark.parametrize("name", ODD_LINES)
def test_a_sealed_line_that_no_saver_wrote_is_refused(fuzzer, name):
    assert "get" in use_log(fuzzer, chain(ODD_LINES[name]))


@pytest.mark.parametrize("entries", [1, [1], [{}]])
def test_a_transcript_without_entries_is_refused(fuzzer, entries):
    fuzzer.lay_out(
        {
            "store.json": fuzzer.sound["store.json"],
            LOG: chain({"transcripts": POINTER, "values": {"set": {"x": entries}}}),
        }
    )
    refused = fuzzer.use(["cli show {}", "cli log {}", "verify", "prune", "copy"], "t", "transcript")
    assert isinstance(refused["copy"], CorruptionError)


@pytest.mark.parametrize("lines", [300, 480, 700])
def test_a_value_that_each_line_nests_deeper_is_read_or_refused(fuzzer, lines):
    fuzzer.lay_out(
        {"store.json": fuzzer.sound["store.json"], LOG: changing([], [{"items": [{"change": SELF}]}] * lines)}
    )
    refused = fuzzer.use(["get", "cli show {}", "cli diff {}", "go on", "prune"], "t", "nesting")
    assert "nested" in str(refused["go on"])


def failing_with(fuzzer, error):
    """The sound log, with one more failure of the task that failed in it."""
    lines = unsealed(fuzzer.sound[LOG])
    failed = next(json.loads(body) for _, body in lines if b'"__error__"' in body)
    return resealed([*lines, (b"none", text_of(failed | {"writes": [{"channel": "__error__", "value": error}]}))])


def test_a_deep_value_in_a_thread_with_artifacts_is_refused(fuzzer):
    files = {name: data for name, data in fuzzer.sound.items() if name != "threads/t/state.json"}
    fuzzer.lay_out(files | {LOG: failing_with(fuzzer, "@nest object 900@")})
    assert isinstance(fuzzer.use(["cli show {}", "verify", "prune"], "t", "nesting")["prune"], CorruptionError)


@pytest.mark.parametrize("fields", [{"started_at": "soon"}, {"at": ""}, {"secrets": 1}, {"args": "@nest list 900@"}])
def test_a_sealed_call_that_no_ledger_wrote_is_refused(fuzzer, fields):
    lines = [(old, text_of(json.loads(body) | fields)) for old, body in unsealed(fuzzer.sound[LEDGER])]
    files = {name: data for name, data in fuzzer.sound.items() if not name.startswith(".local/")}
    fuzzer.lay_out(files | {LEDGER: resealed(lines)})
    assert "calls" in fuzzer.use(["calls", "verify", "cli calls", "cli show {}", "cli report", "copy"], "t", "call")


def test_verify_names_the_thread_and_the_log_of_a_value_that_is_too_deep_for_a_snapshot(fuzzer):
    fuzzer.lay_out(fuzzer.sound | {LOG: failing_with(fuzzer, "@nest list 480@")})
    [fault] = faults(fuzzer.folder)
    assert (fault.kind, fault.thread_id) == ("log", "t")
    assert "state.events.jsonl: a value is nested past the limit" in fault.message
    fuzzer.use([*READS, *COMMANDS, *WRITES], "t", "nesting")  # It raises for an error that is not ours.
