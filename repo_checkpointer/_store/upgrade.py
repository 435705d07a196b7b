"""Applying a user's migration steps to graph state, as it is read or for good."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._errors import MissingError, VersionError
from .._history.compose import NewWrite, with_versions
from .._history.fold import Checkpoint, History, Line
from .._history.status import replays, valueless_channels
from .._json import TAG, Json, Record, same, tag_of
from .._langgraph import DELTA_COUNTERS, SENDS, START, is_state
from .._migrations import Migrations, route, run_steps
from .rewrite import LogBuilder, install, rewriting, values_of, writes_of
from .thread import Thread


class Upgrade:
    """From one stored version to another. `unveil` turns an opaque value into plain JSON."""

    def __init__(
        self, migrations: Migrations, stored: int, target: int, where: str, unveil: Callable[[Json], Json] | None = None
    ) -> None:
        self._steps = route(migrations, stored, target, where)
        self._where, self._unveil = where, unveil

    def state(
        self, history: History, checkpoint: Checkpoint, values: dict[str, Json], graph: Record
    ) -> tuple[dict[str, Json], Record]:
        whole: Record = {}
        result: Record = {}
        for channel, stored in values.items():
            if channel in checkpoint.record.get("transcripts", ()):
                result[channel] = stored
            elif tag_of(json := self._clear(stored)) == "delta_snapshot":
                seeds = self._part({channel: json["value"]})
                result |= {name: {TAG: "delta_snapshot", "value": seed} for name, seed in seeds.items()}
            elif is_state(channel):
                whole[channel] = json
            else:
                result[channel] = self._carried(channel, json)
        result = self._run(whole) | result
        # A delta channel has no value to rename, so one of its writes shows what becomes of it.
        old, new = set(values), {channel for channel in result if is_state(channel) or channel in values}
        deltas = history.delta_channels.intersection(valueless_channels(checkpoint))
        for channel, (seed, writes) in replays(history, checkpoint, deltas).items():
            if sample := writes[-1].value if writes else seed.state.values[channel] if seed else None:
                json = self._clear(history.values.get(sample))
                old.add(channel)
                new.update(self._part({channel: json["value"] if tag_of(json) == "delta_snapshot" else json}))
        return result, with_versions(graph, old, sorted(new))

    def writes(self, writes: Sequence[NewWrite]) -> list[NewWrite]:
        """One task's writes. A step sees them together, unless a channel is written twice."""
        batches: list[Record] = [{}]
        others = []
        for write in writes:
            json = self._clear(write.json)
            if not is_state(write.channel):
                others.append(write._replace(json=self._carried(write.channel, json)))
                continue
            if write.channel in batches[-1]:
                batches.append({})
            batches[-1][write.channel] = json
        pairs = [pair for batch in batches for pair in self._part(batch).items()]
        pairs += [(write.channel, write.json) for write in others if write.position >= 0]
        if not pairs and any(batches):
            pairs = [("__no_writes__", None)]  # A task with no output would run again.
        return [NewWrite(i, *pair) for i, pair in enumerate(pairs)] + [w for w in others if w.position < 0]

    def _carried(self, channel: str, json: Json) -> Json:
        """The run's input and its Sends carry parts of the state."""
        if channel == SENDS and type(json) is list:
            return [self._carried(SENDS, send) for send in json]
        if channel == SENDS and tag_of(json) == "send":
            return json | {"arg": self._carried(START, json["arg"])}
        return self._part(json) if channel == START and type(json) is dict and TAG not in json else json

    def _part(self, part: Record) -> Record:
        """A default that a step gives to any state is not something that this part wrote."""
        defaults = self._run({})
        return {
            key: json
            for key, json in self._run(part).items()
            if key in part or key not in defaults or not same(json, defaults[key])
        }

    def _run(self, state: Record) -> Record:
        result = run_steps(self._steps, state, self._where)
        if type(result) is not dict:
            raise VersionError(f"{self._where}: a migration step must return a dict of channels. Nothing was changed.")
        return result

    def _clear(self, json: Json) -> Json:
        if tag_of(json) != "opaque":
            return json
        if self._unveil is None:
            raise MissingError(
                f"{self._where}: the values were stored by the program's own serializer, so they cannot be "
                "rewritten from here. Pass migrations= to its RepoSaver, which upgrades them as it reads."
            )
        return self._unveil(json)


def migrate_thread(thread: Thread, migrations: Migrations, target: int, *, dry_run: bool = False) -> int:
    """Rewrite every line at another version, atomically. Returns how many there were."""

    def convert(history: History, builder: LogBuilder | None) -> int:
        behind = 0
        for line in history.lines:
            if _is_at(line, target):
                if builder:
                    builder.copy(history, line)
                continue
            behind += 1
            record = line.record
            upgrade = Upgrade(migrations, line.state_version, target, thread.log.shelf.place(line.number))
            # The schema on record describes the old version.
            fields: Record = {"state_version": None if target == 1 else target, "schema": None}
            state = writes = None
            if record["kind"] == "writes":
                writes = upgrade.writes(writes_of(history, line))
            else:
                checkpoint = history.by_id[record.get("ns", ""), record.get("id") or record["checkpoint"]]
                state = upgrade.state(history, checkpoint, values_of(history, line), line.graph)
                fields |= _renamed_counters(history, line, state[1])
            if builder:
                private = _private_names(upgrade, history, line)
                builder.copy(history, line, fields, state=state, writes=writes, private=private)
        return behind

    # A trial first, so that a step that fails does so before anything is written.
    if not (behind := thread.read(lambda history: convert(history, None), whole=True)) or dry_run:
        return behind
    with rewriting(thread) as history:
        behind = convert(history, builder := LogBuilder(thread))
        install(thread, builder.lines)
    return behind


def _is_at(line: Line, version: int) -> bool:
    return line.record["kind"] not in ("checkpoint", "writes", "edit") or line.state_version == version


def _private_names(upgrade: Upgrade, history: History, line: Line) -> set[str]:
    """A private channel stays private under its new name."""
    hidden = [NewWrite(0, c, history.values.get(v)) for c, v in line.values.items() if v.private and is_state(c)]
    return {write.channel for one in hidden for write in upgrade.writes([one]) if is_state(write.channel)}


def _renamed_counters(history: History, line: Line, graph: Record) -> Record:
    """Metadata is how a delta channel is known, so it must follow a rename."""
    metadata = history.literal(line.record, "metadata") if "metadata" in line.record else None
    if type(metadata) is not dict or type(counters := metadata.get(DELTA_COUNTERS)) is not dict:
        return {}
    before, after = line.graph.get("channel_versions", {}), graph["channel_versions"]
    gone = [channel for channel in counters if channel in before and channel not in after]
    come = [channel for channel in after if channel not in before]
    renamed = dict(zip(gone, come, strict=True)) if len(gone) == len(come) else {}
    return {"metadata": metadata | {DELTA_COUNTERS: {renamed.get(c, c): count for c, count in counters.items()}}}
