"""Running a user's migration steps on parts of a graph's state.

A step is a plain function of the state. What it does to a single channel is found out by trying it.
"""

from __future__ import annotations

from functools import cached_property

from .._errors import VersionError
from .._json import ABSENT, Json, Record, same, tag_of
from .._langgraph import OVERWRITE
from .._migrations import Step, run_steps


class Steps:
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
                for name in self.heirs(channel, bare[channel]):
                    if name in result:
                        result[name] = _wrapped(result[name], json)
        return result

    def heirs(self, channel: str, sample: Json = ABSENT) -> list[str]:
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
        return changed.union(*(self.heirs(channel, state[channel]) for channel in channels))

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


def overwrite_path(json: Json) -> tuple[str, ...]:
    """Where the channel's value is in an `Overwrite`, in any of its three forms. Empty for any other write."""
    if type(json) is not dict:
        return ()
    if tag_of(json) == "dataclass" and json.get("class") == "langgraph.types:Overwrite":
        return ("fields", "value") if type(fields := json.get("fields")) is dict and "value" in fields else ()
    if "value" in json and json.get("type") == OVERWRITE:
        return ("value",)
    return (OVERWRITE,) if json.keys() == {OVERWRITE} else ()


def _path_inside(json: Json) -> tuple[str, ...]:
    return ("value",) if tag_of(json) == "delta_snapshot" and "value" in json else overwrite_path(json)


def _unwrapped(json: Json) -> Json:
    for key in _path_inside(json):
        json = json[key]
    return json


def _wrapped(value: Json, like: Json, path: tuple[str, ...] | None = None) -> Json:
    path = _path_inside(like) if path is None else path
    return like | {path[0]: _wrapped(value, like[path[0]], path[1:])} if path else value
