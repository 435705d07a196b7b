"""Spoils one file of a sound store, and uses the store. Only our own errors may come of it, and no hang."""

import json
import logging
import signal
import warnings
from collections import Counter
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import partial
from random import Random

from repo_checkpointer import RepoCheckpointerError
from tests.crashes import corpus
from tests.crashes.harness import abandon
from tests.crashes.mutations import any_key, resealed, spoil_bytes, spoil_json, spoil_lines, unsealed
from tests.crashes.scenarios import MIGRATIONS, manager_of
from tests.internals import digest, migrate_thread, open_thread, repair, verify
from tests.support import cli, config, files_in, put

LOG = "threads/t/state.events.jsonl"
CPU_SECONDS = 20


class Hang(BaseException):
    """No `except Exception` on the way may take this for a fault of the file."""


def _document(data, random):
    return spoil_json(json.loads(data), random, any_key(data, random) if random.random() < 0.7 else ())


def _tags(data, random):
    return spoil_lines(data, random, {"$type"})


def _changes(data, random):
    return spoil_lines(data, random, {"keep", "from", "copy", "change", "order", "remove", "private"})


def _snapshot_values(data, random):
    document = json.loads(data)
    values = _document(json.dumps(document.pop("values")).encode(), random)
    return json.dumps(document).encode()[:-1] + b',"values":' + values + b"}"


TARGETS = {
    "log bytes": (LOG, spoil_bytes),
    "log lines": (LOG, spoil_lines),
    "changes": (LOG, _changes),
    "tags in a run": (LOG, _tags),
    "tags": ("threads/tags/state.events.jsonl", _tags),
    "ledger bytes": ("*/pending_calls.jsonl", spoil_bytes),
    "ledger lines": ("threads/t/pending_calls.jsonl", spoil_lines),
    "key lines": ("keys/*.jsonl", spoil_lines),
    "snapshot bytes": ("threads/t*/state.json", spoil_bytes),
    "snapshots": ("threads/t*/state.json", _document),
    "edits": ("threads/t*/state.json", _snapshot_values),
    "store.json bytes": ("store.json", spoil_bytes),
    "store.json": ("store.json", _document),
    "state schemas": ("schemas/state-*", _document),
    "caches": ("*.cache", spoil_bytes),
    "artifact bytes": ("*/artifacts/*", spoil_bytes),
    "artifacts": ("threads/t/artifacts/*.json", _document),
    "secret bytes": ("*/secrets/*", spoil_bytes),
    "secrets": ("*/secrets/*", _document),
    "document lines": ("documents/notes.events.jsonl", spoil_lines),
    "documents": ("documents/notes*.json", _document),
}
"""Which files are spoilt, and how."""


def _read(saver, thread_id):
    saver.get_tuple(config(thread_id))
    saver.get_delta_channel_history(config=config(thread_id), channels=["notes"])


def _go_on(saver, thread_id):
    """Save what was read, as a graph would."""
    if found := saver.get_tuple(config(thread_id)):
        saver.put_writes(found.config, [("notes", ["more"]), ("__error__", "Boom")], "task")
        saver.put(found.config, {**found.checkpoint, "id": "next"}, {"source": "update", "step": 9}, {})


def _settle(saver, _):
    for call in saver.ledger.calls():
        if call.status == "in_doubt":
            saver.ledger.resolve(call.id, happened=True)


def _read_document(saver, _):
    manager = manager_of(saver._store.storage)
    for version in range(len(manager.history())):
        manager.load(version=version + 1)
    manager.update({"count": 3})


def _command(*words):
    def run(saver, thread_id):
        result = cli(saver._store.storage.location, *(word.format(thread_id) for word in words))
        assert result.exit_code in (0, 1), result.output

    return run


READS = {
    "get": _read,
    "list": lambda saver, thread_id: list(saver.list(config(thread_id))),
    "search": lambda saver, _: list(saver.list(None, filter={"source": "input"}, limit=3)),
    "calls": lambda saver, _: saver.ledger.calls(),
    "verify": lambda saver, thread_id: list(verify(saver._store, thread_id)),
}
COMMANDS = {
    " ".join(["cli", *words]): _command(*words)
    for line in ("threads", "show {}", "log {}", "diff {}", "calls", "verify")
    for words in (line.split(), [*line.split(), "--json"])
} | {"cli report": _command("report", "{}", "--output", "-")}
WRITES = {
    "save": lambda saver, thread_id: put(saver, {"plan": {"steps": ["New. " * 60]}}, thread_id),
    "go on": _go_on,
    "replay": lambda saver, _: corpus.refund_of(saver)("a"),
    "resolve": _settle,
    "prune": lambda saver, thread_id: saver.prune([thread_id]),
    "copy": lambda saver, thread_id: saver.copy_thread(thread_id, "copy"),
    "migrate": lambda saver, thread_id: migrate_thread(open_thread(saver._store, thread_id), MIGRATIONS, 2),
    "repair": lambda saver, thread_id: repair(saver._store, thread_id, discard_edit=True, accept_loss=True),
    "delete": lambda saver, thread_id: saver.delete_thread(thread_id),
    "document": _read_document,
}


class Fuzzer:
    """`counts` says how often a use was clean, and how often it was refused."""

    def __init__(self, folder):
        self.folder, self.counts = folder, Counter()
        corpus.build(folder)
        self.sound = files_in(folder)

    def case(self, target, seed):
        random = Random(f"{target} {seed}")
        pattern, spoil = TARGETS[target]
        name = random.choice(self._named(pattern))
        files = self.sound | {name: spoil(self.sound[name], random)}
        if target == "artifacts":
            files = _under_its_hash(files, name)
        elif target.endswith("lines"):
            # As in a clone: else the sound twin would outrank the line.
            files.pop(f".local/{name}", None)
        self.lay_out(files)
        uses = [*READS, *random.sample([*COMMANDS], 2), *random.sample([*WRITES], 3)]
        if target.startswith("document"):
            uses = ["cli verify", "document"]
        thread_id = next((t for t in ("tags", "cached") if f"/{t}/" in name), "t")
        self.counts["cases"] += 1
        return self.use(uses, thread_id, f"{target}, seed {seed}, {name}")

    def lay_out(self, files=None):
        files, found = files or self.sound, files_in(self.folder)
        for name in found.keys() - files.keys():
            (self.folder / name).unlink()
        for name, data in files.items():
            if found.get(name) != data:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_bytes(data)

    def use(self, uses, thread_id, case):
        """Returns the errors of those uses that were refused."""
        savers, refused = [], {}
        steps = [("open", lambda: savers.append(corpus.open_saver(self.folder)))]
        steps += [(use, partial(_on_first, savers, (READS | COMMANDS | WRITES)[use], thread_id)) for use in uses]
        for use, step in [*steps, ("close", lambda: savers[0].close())]:
            try:
                with _watched():
                    step()
                self.counts["clean"] += 1
            except RepoCheckpointerError as error:
                self.counts["refused"] += 1
                refused[use] = error
            except (Exception, Hang) as error:
                raise AssertionError(f"{case}, {use}: {error!r:.300}") from error
            finally:
                for saver in savers:
                    abandon(saver)
            if not savers:
                break
        return refused

    def _named(self, pattern):
        """In an order that does not depend on the random ids in their names."""
        return sorted((n for n in self.sound if fnmatch(n, pattern)), key=lambda n: (len(n), len(self.sound[n]), n))


def _on_first(savers, use, thread_id):
    use(savers[0], thread_id)


def _under_its_hash(files, name):
    """A changed artifact with the name that its content calls for, so that it is parsed."""
    old, new = name.rpartition("/")[2], f"{digest(files[name], 32)}.json"
    log = resealed(unsealed(files[LOG].replace(old.encode(), new.encode())))
    return files | {name.replace(old, new): files[name], LOG: log}


@contextmanager
def _watched():
    """The limit is in seconds of CPU, so a busy machine cannot trip it."""

    def give_up(*_):
        raise Hang

    before = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
        logging.disable(logging.NOTSET)
