"""Applying a user's migration steps to graph state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain, count

from .._core.errors import VersionError
from .._core.json import ABSENT, TAG, Json, Record, same, tag_of
from .._core.migrations import Migrations, Step, route, run_steps
from .channels import DELTA_COUNTERS, NO_WRITES, SENDS, START, TOOL_CALL_WITH_STATE, is_state, overwrite_path
from .history import Checkpoint, History, Line
from .lines import NewWrite, with_versions
from .records import fields_of
from .status import metadata_field, valueless_channels
from .values import Value

Renames = dict[str, list[str]]
"""For each channel that the steps did away with, those that its content went to."""


class Upgrade:
    """From one stored version to another. `decode_opaque` turns an opaque value into plain JSON."""

    def __init__(
        self, migrations: Migrations, stored: int, target: int, where: str, decode_opaque: Callable[[Json], Json]
    ) -> None:
        self._steps = StateSteps(route(migrations, stored, target, where), where)
        self._stored, self._decode_opaque = stored, decode_opaque

    def state(
        self, history: History, checkpoint: Checkpoint, values: dict[str, Json], graph: Record
    ) -> tuple[dict[str, Json], Record]:
        """A checkpoint's values, and LangGraph's bookkeeping for them."""
        return self.state_and_renames(history, checkpoint, values, graph)[:2]

    def state_and_renames(
        self, history: History, checkpoint: Checkpoint, values: dict[str, Json], graph: Record
    ) -> tuple[dict[str, Json], Record, Renames]:
        steps, transcripts = self._steps, checkpoint.record.get("transcripts", ())
        clear = {channel: self._decode_opaque(json) for channel, json in values.items() if channel not in transcripts}
        seeds = {channel: json for channel, json in clear.items() if tag_of(json) == "delta_snapshot"}
        whole = {channel: json for channel, json in clear.items() if is_state(channel) and channel not in seeds}
        result = steps.whole(whole)
        renames = {channel: steps.renamed_to(channel, json) for channel, json in whole.items() if channel not in result}
        # A delta channel has no value to rename. A default in its place would hide all that was written to it.
        valueless = [*valueless_channels(checkpoint), *(c for c in counters(history, checkpoint) if c not in values)]
        deltas = {c: steps.renamed_to(c, self._sample(history, checkpoint, c)) for c in dict.fromkeys(valueless)}
        unwritten = {name for names in deltas.values() for name in names if name not in whole}
        result = {channel: json for channel, json in result.items() if channel not in unwritten}
        for channel, seed in seeds.items():
            result |= (renamed := steps.part({channel: seed}))
            deltas[channel] = list(renamed)
        for channel in transcripts:
            self._check_transcript(channel)
            result[channel] = values[channel]
        result |= {c: self._carried(c, json, whole) for c, json in clear.items() if not is_state(c)}
        present = result.keys() | unwritten
        renames = {c: [n for n in names if n in present] for c, names in (renames | deltas).items() if c not in present}
        added = [channel for channel in result if is_state(channel) and channel not in values]
        graph = with_versions(_renamed(graph, renames), renames, added)
        return result, graph, renames

    def writes(self, writes: Sequence[NewWrite], taken: Collection[int] = ()) -> list[NewWrite]:
        """One task's writes. A step sees them together, unless a channel is written twice.

        They keep their positions, since the first write at a position wins. Any more avoid those `taken`.
        """
        batches: list[Record] = [{}]
        others = []
        for write in writes:
            json = self._decode_opaque(write.json)
            if not is_state(write.channel):
                others.append(write._replace(json=self._carried(write.channel, json)))
                continue
            if write.channel in batches[-1]:
                batches.append({})
            batches[-1][write.channel] = json
        pairs = [pair for batch in batches for pair in self._steps.part(batch).items()]
        if not pairs and any(batches) and all(write.position < 0 for write in others):
            pairs = [(NO_WRITES, None)]  # A task with no output would run again.
        spare = (i for i in count(max((write.position for write in writes), default=0) + 1) if i not in taken)
        positions = chain((write.position for write in writes if is_state(write.channel)), spare)
        return sorted([*(NewWrite(next(positions), *pair) for pair in pairs), *others], key=lambda w: w.position)

    def private_names(self, history: History, line: Line) -> set[str]:
        """What must stay out of git on a line: all that comes from a private channel, under whatever name."""
        stored = [(write.channel, write.value) for write in line.writes] or list(line.values.items())
        hidden = {channel for channel, value in stored if value.private}
        if not hidden:
            return set()
        transcripts = fields_of(line.record).get("transcripts", ())
        state = {
            c: self._decode_opaque(history.values.get(v)) for c, v in stored if is_state(c) and c not in transcripts
        }
        return hidden | (self._steps.tainted(state, hidden & state.keys()) if hidden & state.keys() else set())

    def _sample(self, history: History, checkpoint: Checkpoint, channel: str) -> Json:
        """Something that a channel without a value has held at this version."""
        for value in self._earlier(history, checkpoint, channel) if channel in history.delta_channels else ():
            if json := self._decode_opaque(history.values.get(value)):
                return json
        return ABSENT

    def _earlier(self, history: History, checkpoint: Checkpoint, channel: str) -> Iterator[Value]:
        for ancestor, _ in history.delta_ancestors(checkpoint, [channel]):
            for write in ancestor.writes.values():
                if (write.channel, write.state_version) == (channel, self._stored):
                    yield write.value
            if channel in ancestor.state.values and ancestor.state.state_version == self._stored:
                yield ancestor.state.values[channel]

    def _check_transcript(self, channel: str) -> None:
        if channel not in self._steps.renamed_to(channel):
            raise VersionError(
                f"{self._steps.where}: {channel!r} is a transcript channel, which a migration step cannot rename or "
                "remove. Nothing was changed. Leave it under its name."
            )

    def _carried(self, channel: str, json: Json, state: Collection[str] = ()) -> Json:
        """The run's input and its Sends carry parts of the state."""
        if channel == START:
            return self._argument(json)
        if channel == SENDS and type(json) is list:
            return [self._carried(SENDS, send, state) for send in json]
        if channel == SENDS and tag_of(json) == "send":
            return json | {"arg": self._argument(json["arg"], state)}
        return json

    def _argument(self, json: Json, state: Collection[str] = ()) -> Json:
        """A dict, a model or a dataclass. One that has every channel of `state` is a copy of it, and gets defaults."""
        if type(json) is not dict:
            return json
        if TOOL_CALL_WITH_STATE.items() <= json.items():
            return json | {"state": self._argument(json.get("state"), state)}
        if TAG not in json:
            return self._steps.whole(json) if state and json.keys() >= set(state) else self._steps.part(json)
        if json[TAG] not in ("model", "dataclass") or TAG in (fields := json["fields"]):
            return json
        unset = [heir for name in json.get("unset", ()) for heir in self._steps.renamed_to(name, fields[name])]
        return json | {"fields": self._argument(fields, state)} | ({"unset": unset} if "unset" in json else {})


def counters(history: History, checkpoint: Checkpoint) -> Record:
    """What a checkpoint's metadata has for each delta channel, written to or not. That is how they are known."""
    found = metadata_field(history, checkpoint, DELTA_COUNTERS)
    return found if type(found) is dict else {}


def _renamed(graph: Record, renames: Renames) -> Record:
    """An heir takes over a channel's version, so that it triggers just the nodes that the channel would have."""
    if not renames:
        return graph
    graph = graph | {"channel_versions": rekeyed(graph.get("channel_versions", {}), renames)}
    if type(seen := graph.get("versions_seen")) is dict:
        graph["versions_seen"] = {node: rekeyed(versions, renames) for node, versions in seen.items()}
    if type(updated := graph.get("updated_channels")) is list:
        graph["updated_channels"] = list(rekeyed(dict.fromkeys(updated), renames))
    return graph


def rekeyed(by_channel: Record, renames: Renames) -> Record:
    inherited = {name: value for channel, value in by_channel.items() for name in renames.get(channel, ())}
    return inherited | {channel: value for channel, value in by_channel.items() if channel not in renames}


class StateSteps:
    def __init__(self, steps: list[Step], where: str) -> None:
        self._steps, self.where = steps, where

    def whole(self, state: Record) -> Record:
        result = run_steps(self._steps, state, self.where)
        if type(result) is not dict:
            raise VersionError(f"{self.where}: a migration step must return a dict of channels. Nothing was changed.")
        return result

    def part(self, part: Record) -> Record:
        """A default that the steps give to any state is not something that this part wrote."""
        if not part:
            return {}
        bare = {channel: _unwrapped(json) for channel, json in part.items()}
        result = self._without_defaults(bare, self.whole(bare))
        for channel, json in part.items():
            if bare[channel] is not json:
                for name in self.renamed_to(channel, bare[channel]):
                    if name in result:
                        result[name] = _wrapped(result[name], json)
        return result

    def renamed_to(self, channel: str, sample: Json = ABSENT) -> list[str]:
        """The channels that this one's content goes to. Without a sample, or if that fails, empty values are tried."""
        for value in ([] if sample is ABSENT else [_unwrapped(sample)]) + [[], {}, "", 0]:
            if (result := self._attempt({channel: value})) is not None:
                return list(self._without_defaults({channel: value}, result))
        return [channel]

    def tainted(self, state: Record, channels: set[str]) -> set[str]:
        """The channels of the result that depend on these ones."""
        state = {name: _unwrapped(json) for name, json in state.items()}
        result = self.whole(state)
        without = self._attempt({name: json for name, json in state.items() if name not in channels})
        others = state if without is None else without
        changed = {name for name, json in result.items() if not same(json, others.get(name, ABSENT))}
        return changed.union(*(self.renamed_to(channel, state[channel]) for channel in channels))

    @cached_property
    def _defaults(self) -> Record:
        return self._attempt({}) or {}

    def _without_defaults(self, part: Record, result: Record) -> Record:
        doubtful = {n for n, json in result.items() if n not in part and same(json, self._defaults.get(n, ABSENT))}
        # `state["new"] = state.pop("old", [])` gives a write of [] the look of a default. Other values tell them apart.
        if doubtful and (varied := self._attempt({name: _varied(json) for name, json in part.items()})) is not None:
            doubtful = {name for name in doubtful if same(result[name], varied.get(name, ABSENT))}
        elif doubtful:
            gone = [json for name, json in part.items() if name not in result]
            doubtful = {name for name in doubtful if not any(same(result[name], json) for json in gone)}
        return {name: json for name, json in result.items() if name not in doubtful}

    def _attempt(self, state: Record) -> Record | None:
        """For made-up states, on which a step is free to fail."""
        try:
            return self.whole(state)
        except VersionError:
            return None


def _varied(json: Json) -> Json:
    if type(json) is bool:
        return not json
    if type(json) in (int, float):
        return json + 1
    if type(json) is list:
        return [*json, json[0] if json else "x"]
    return json | {"x": "x"} if type(json) is dict else f"{json or ''}x"


def _path_inside(json: Json) -> tuple[str, ...]:
    return ("value",) if tag_of(json) == "delta_snapshot" and "value" in json else overwrite_path(json)


def _unwrapped(json: Json) -> Json:
    for key in _path_inside(json):
        json = json[key]
    return json


def _wrapped(value: Json, like: Json, path: tuple[str, ...] | None = None) -> Json:
    path = _path_inside(like) if path is None else path
    return like | {path[0]: _wrapped(value, like[path[0]], path[1:])} if path else value
