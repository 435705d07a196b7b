"""Applying a user's migration steps to a graph's checkpoints and writes.

A step is a plain function from one whole state to another:

    def rename_blockers(state):
        state["risks"] = state.pop("blockers", [])
        state.setdefault("owner", None)
        return state

But a thread also holds parts of a state, such as one task's writes, and bookkeeping by channel name. A write to
`blockers` must become a write to `risks`, and none to `owner`. The step does not say which is a rename and which a
default, so `_StateSteps` finds out by trying it on small made-up states: what comes of `{}` is a default, and what else
comes of `{"blockers": ...}` is that channel's new name. `Upgrade` applies the answers to a checkpoint or to writes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import reduce
from itertools import chain, count
from operator import getitem
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from .._core.errors import VersionError
from .._core.json import ABSENT, TAG, Json, Record, same, tag_of
from .._core.migrations import Migrations, Step, route, run_steps
from .._core.paths import with_value_at
from .._core.process import cached_property
from .._core.shared import expanded
from .channels import DELTA_COUNTERS, NO_WRITES, REDUCERS, SENDS, START, TOOL_CALL_WITH_STATE, is_state, overwrite_path
from .history import Checkpoint, History, Line
from .lines import NewWrite, with_versions
from .reducers import is_seed
from .status import metadata_field, valueless_channels
from .values import Value

Renames: TypeAlias = dict[str, list[str]]
"""For each channel that the steps did away with, those that its content went to."""


class UpgradedState(NamedTuple):
    """A checkpoint after the steps: its values, LangGraph's bookkeeping for them, and the channels that went."""

    values: dict[str, Json]
    graph: Record
    renames: Renames


class Upgrade:
    """The way from one stored version to another. `decode_opaque` turns an opaque value into plain JSON."""

    def __init__(
        self, migrations: Migrations, stored: int, target: int, where: str, decode_opaque: Callable[[Json], Json]
    ) -> None:
        self._steps = _StateSteps(route(migrations, stored, target, where), where)
        self._stored_version = stored
        self._where = where
        self._decode_opaque = decode_opaque

    def _in_clear(self, json: Json) -> Json:
        """A value as a step is to see it: not opaque, and with its shared parts in all their places."""
        return expanded(self._decode_opaque(json), self._where)

    # Checkpoints.

    def state(self, history: History, checkpoint: Checkpoint, values: dict[str, Json], graph: Record) -> UpgradedState:
        """A checkpoint at the target version."""
        transcripts = checkpoint.record.get("transcripts", ())
        clear = {channel: self._in_clear(json) for channel, json in values.items() if channel not in transcripts}
        seeds = {channel: json for channel, json in clear.items() if is_seed(json)}
        ordinary = {channel: json for channel, json in clear.items() if is_state(channel) and channel not in seeds}

        # The steps see the ordinary channels together, as the state.
        new = self._steps.whole(ordinary)
        moves = {name: self._steps.renamed_to(name, json) for name, json in ordinary.items() if name not in new}

        # A delta channel has no value to rename. A default in its place would hide all that was written to it.
        valueless = self._valueless_moves(history, checkpoint, values)
        stay_valueless = {name for names in valueless.values() for name in names if name not in ordinary}
        new = {channel: json for channel, json in new.items() if channel not in stay_valueless}
        moves |= valueless

        for channel, seed in seeds.items():
            new_seeds = self._steps.part({channel: seed})
            new |= new_seeds
            moves[channel] = list(new_seeds)
        for channel in transcripts:
            self._check_transcript(channel)
            new[channel] = values[channel]
        for channel, json in clear.items():
            if not is_state(channel):
                new[channel] = self._routed(channel, json, ordinary)

        present = new.keys() | stay_valueless
        renames = {
            channel: [name for name in names if name in present]
            for channel, names in moves.items()
            if channel not in present
        }
        added = [channel for channel in new if is_state(channel) and channel not in values]
        return UpgradedState(new, with_versions(_renamed_bookkeeping(graph, renames), renames, added), renames)

    def _valueless_moves(self, history: History, checkpoint: Checkpoint, values: dict[str, Json]) -> Renames:
        """What the steps call each channel that has no value here, even if that is its old name."""
        channels = valueless_channels(checkpoint)
        # Metadata has a counter for each delta channel, also for one that was never written to.
        counters = metadata_field(history, checkpoint, DELTA_COUNTERS)
        if type(counters) is dict:
            channels += [channel for channel in counters if channel not in values]
        return {
            channel: self._steps.renamed_to(channel, self._sample(history, checkpoint, channel))
            for channel in dict.fromkeys(channels)
        }

    def _sample(self, history: History, checkpoint: Checkpoint, channel: str) -> Json:
        """Something to try the steps on: a value that a delta channel has held and that is not empty, or `ABSENT`."""
        if channel in history.delta_channels:
            for value in self._earlier_values(history, checkpoint, channel):
                json = self._in_clear(history.values.get(value))
                if json:
                    return json
        return ABSENT

    def _earlier_values(self, history: History, checkpoint: Checkpoint, channel: str) -> Iterator[Value]:
        """The writes to a delta channel and its seed, as far as they have the stored version."""
        for ancestor, _ in history.delta_ancestors(checkpoint, [channel]):
            for write in ancestor.writes.values():
                if write.channel == channel and write.state_version == self._stored_version:
                    yield write.value
            if channel in ancestor.state.values and ancestor.state.state_version == self._stored_version:
                yield ancestor.state.values[channel]

    def _check_transcript(self, channel: str) -> None:
        if channel not in self._steps.renamed_to(channel):
            raise VersionError(
                f"{channel!r} is a transcript channel, which a migration step cannot rename or remove. "
                "Nothing was changed.",
                where=self._where,
                fix="Leave it under its name.",
            )

    # Writes.

    def writes(self, writes: Sequence[NewWrite], taken: Collection[int] = ()) -> list[NewWrite]:
        """One task's writes at the target version. A step sees them together, unless a channel is written twice.

        They keep their positions, since the first write at a position wins. Any more avoid those `taken`.
        """
        batches: list[Record] = [{}]
        others = []
        # A task's Sends may share parts.
        sends = iter(self._in_clear([self._decode_opaque(write.json) for write in writes if write.channel == SENDS]))
        for write in writes:
            json = next(sends) if write.channel == SENDS else self._in_clear(write.json)
            if not is_state(write.channel):
                others.append(replace(write, json=self._routed(write.channel, json)))
            elif write.channel in batches[-1]:
                batches.append({write.channel: json})
            else:
                batches[-1][write.channel] = json

        upgraded = [pair for batch in batches for pair in self._steps.part(batch).items()]
        if not upgraded and any(batches) and all(write.position < 0 for write in others):
            upgraded = [(NO_WRITES, None)]  # A task with no output would run again.

        own_positions = [write.position for write in writes if is_state(write.channel)]
        last = max((write.position for write in writes), default=0)
        positions = chain(own_positions, (position for position in count(last + 1) if position not in taken))
        new = [NewWrite(next(positions), channel, json) for channel, json in upgraded]
        return sorted(new + others, key=lambda write: write.position)

    # The run's input and its Sends, which carry parts of the state.

    def _routed(self, channel: str, json: Json, state_channels: Collection[str] = ()) -> Json:
        """The value of one of LangGraph's own channels, with the state inside it upgraded."""
        if channel == START:
            return self._argument(json)
        if channel == SENDS and type(json) is list:
            return [self._routed(SENDS, send, state_channels) for send in json]
        if channel == SENDS and tag_of(json) == "send":
            return json | {"arg": self._argument(json["arg"], state_channels)}
        return json

    def _argument(self, json: Json, state_channels: Collection[str] = ()) -> Json:
        """What a node is given, if that is a dict, a model or a dataclass.

        One that has all the `state_channels` is a copy of the state, and gets the steps' defaults.
        """
        if type(json) is not dict:
            return json
        if TOOL_CALL_WITH_STATE.items() <= json.items():
            return json | {"state": self._argument(json.get("state"), state_channels)}
        if TAG not in json:
            is_whole_state = state_channels and json.keys() >= set(state_channels)
            return self._steps.whole(json) if is_whole_state else self._steps.part(json)
        if json[TAG] not in ("model", "dataclass") or TAG in json["fields"]:
            return json
        fields = json["fields"]
        new = dict(json)
        if "unset" in json:
            new["unset"] = [name for old in json["unset"] for name in self._steps.renamed_to(old, fields[old])]
        new["fields"] = self._argument(fields, state_channels)
        return new

    # Private channels.

    def private_names(self, history: History, line: Line) -> set[str]:
        """What must stay out of git on a line: all that comes from a private channel, under whatever name."""
        stored = [(write.channel, write.value) for write in line.writes] or list(line.values.items())
        private = {channel for channel, value in stored if value.private}
        if not private:
            return set()
        transcripts = line.record.get("transcripts", {}) if line.record["kind"] == "checkpoint" else {}
        state = {
            channel: self._in_clear(history.values.get(value))
            for channel, value in stored
            if is_state(channel) and channel not in transcripts
        }
        private_state = private & state.keys()
        return private | self._steps.depending_on(private_state, state) if private_state else private


def rekeyed(by_channel: Record, renames: Renames) -> Record:
    """A mapping in which each new name has its old channel's entry, unless it has one of its own."""
    inherited = {name: entry for channel, entry in by_channel.items() for name in renames.get(channel, ())}
    return inherited | {channel: entry for channel, entry in by_channel.items() if channel not in renames}


def _renamed_bookkeeping(graph: Record, renames: Renames) -> Record:
    """A new name takes over its channel's version, so that it triggers just the nodes that the channel would have."""
    if not renames:
        return graph
    new = graph | {"channel_versions": rekeyed(graph.get("channel_versions", {}), renames)}
    if type(graph.get(REDUCERS)) is dict:
        # Only a run can tell which reducer a new name has.
        new[REDUCERS] = {channel: kind for channel, kind in graph[REDUCERS].items() if channel not in renames}
    if type(graph.get("versions_seen")) is dict:
        new["versions_seen"] = {node: rekeyed(versions, renames) for node, versions in graph["versions_seen"].items()}
    if type(graph.get("updated_channels")) is list:
        new["updated_channels"] = list(rekeyed(dict.fromkeys(graph["updated_channels"]), renames))
    return new


class _StateSteps:
    """Runs the user's steps on a state or on a part of one, and learns what they do by trying them."""

    def __init__(self, steps: list[Step], where: str) -> None:
        self._steps = steps
        self._where = where

    def whole(self, state: Record) -> Record:
        """A whole state after the steps."""
        result = run_steps(self._steps, state, self._where)
        if type(result) is not dict:
            raise VersionError(
                "a migration step must return a dict of channels. Nothing was changed.",
                where=self._where,
                fix="Mend the step.",
            )
        return result

    def part(self, part: Record) -> Record:
        """Some channels after the steps, without the defaults that those give to any state.

        A step sees the value inside an `Overwrite` or a delta channel's seed, and what it makes of that is put back.
        """
        if not part:
            return {}
        bare = {channel: _unwrapped(json) for channel, json in part.items()}
        result = self._without_defaults(bare, self.whole(bare))
        for channel, json in part.items():
            path = _wrapper_path(json)
            if not path:
                continue
            for name in self.renamed_to(channel, bare[channel]):
                if name in result:
                    result[name] = with_value_at(json, path, result[name])
        return result

    def renamed_to(self, channel: str, sample: Json = ABSENT) -> list[str]:
        """The channels that this one's content goes to. Without a sample, or if that fails, empty values are tried."""
        samples: list[Json] = [[], {}, "", 0]
        if sample is not ABSENT:
            samples.insert(0, _unwrapped(sample))
        for value in samples:
            result = self._attempt({channel: value})
            if result is not None:
                return list(self._without_defaults({channel: value}, result))
        return [channel]

    def depending_on(self, channels: set[str], state: Record) -> set[str]:
        """The channels after the steps that come from these ones, or that would differ without them."""
        state = {name: _unwrapped(json) for name, json in state.items()}
        result = self.whole(state)
        without = self._attempt({name: json for name, json in state.items() if name not in channels})
        if without is None:
            without = state  # The steps need them, so all that the steps change counts.
        changed = {name for name, json in result.items() if not same(json, without.get(name, ABSENT))}
        return changed.union(*(self.renamed_to(channel, state[channel]) for channel in channels))

    @cached_property
    def _defaults(self) -> Record:
        return self._attempt({}) or {}

    def _without_defaults(self, part: Record, result: Record) -> Record:
        """What the steps made of a part, less the channels that they would have added to anything."""
        defaults = {
            name for name, json in result.items() if name not in part and same(json, self._defaults.get(name, ABSENT))
        }
        if not defaults:
            return dict(result)
        # `state["new"] = state.pop("old", [])` gives a write of [] the look of a default. Other values tell them apart.
        varied = self._attempt({name: _varied(json) for name, json in part.items()})
        if varied is not None:
            defaults = {name for name in defaults if same(result[name], varied.get(name, ABSENT))}
        else:
            gone = [json for name, json in part.items() if name not in result]
            defaults = {name for name in defaults if not any(same(result[name], json) for json in gone)}
        return {name: json for name, json in result.items() if name not in defaults}

    def _attempt(self, state: Record) -> Record | None:
        """As `whole`, for a made-up state, on which a step is free to fail."""
        try:
            return self.whole(state)
        except VersionError:
            return None


def _varied(json: Json) -> Json:
    """Another value, of the same type if there is one."""
    if type(json) is bool:
        return not json
    if type(json) in (int, float):
        return json + 1
    if type(json) is list:
        return [*json, json[0] if json else "x"]
    if type(json) is dict:
        return json | {"x": "x"}
    return f"{json or ''}x"


def _wrapper_path(json: Json) -> tuple[str, ...]:
    """Where the channel's value is in a delta channel's seed or in an `Overwrite`. Empty for anything else."""
    return ("value",) if is_seed(json) and "value" in json else overwrite_path(json)


def _unwrapped(json: Json) -> Json:
    return reduce(getitem, _wrapper_path(json), json)
