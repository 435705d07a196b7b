"""`DurableModel`: stands in for a model in a durable run. It stores each reply, or gives the one that is stored."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import agents
from openai.types.responses import Response, ResponseCompletedEvent, ResponseIncompleteEvent

from .._core.json import Record
from ._places import RunPlace

_USAGE = ("requests", "input_tokens", "output_tokens", "total_tokens", "input_tokens_details", "output_tokens_details")
_DECISIONS = ("end_turn", "checkpoint_reason")
_ON_STREAMED = {"response_id": "id", "request_id": "_request_id", "raw_usage": "_agents_sdk_raw_usage"}
"""The attributes of a streamed response from which the runner takes these facts."""


class DurableModel:
    """All else that the runner asks of it goes to the model."""

    def __init__(self, model: Any, agent_name: str, conversation: RunPlace) -> None:
        self._model = model
        self._agent_name = agent_name
        self._conversation = conversation

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The runner treats some classes of model in their own way."""
        return type(self._model)

    async def get_response(self, *args: Any, **kwargs: Any) -> agents.ModelResponse:
        run = self._conversation.run
        reply = run.recall_reply(self._conversation, self._agent_name)
        if reply is not None:
            return _response(reply)
        response: agents.ModelResponse = await self._model.get_response(*args, **kwargs)
        facts = {name: getattr(response, name) for name in (*_ON_STREAMED, *_DECISIONS)}
        await run.keep_reply(self._conversation, self._agent_name, _reply(response._ordered_output(), response, facts))
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        run = self._conversation.run
        reply = run.recall_reply(self._conversation, self._agent_name)
        if reply is not None:
            yield _last_event(reply)
            return
        finished: dict[int, Any] = {}
        events = self._model.stream_response(*args, **kwargs)
        async with aclosing(events):
            async for event in events:
                if getattr(event, "type", None) == "response.output_item.done":
                    finished[event.output_index] = event.item
                # The SDK's adapters mark an event with what they make of it.
                marks = getattr(event, "_agents_control", None)
                facts = {name: getattr(marks, name, None) for name in _DECISIONS}
                is_pause = isinstance(event, ResponseIncompleteEvent) and facts["checkpoint_reason"]
                if (isinstance(event, ResponseCompletedEvent) or is_pause) and not getattr(marks, "rejected", False):
                    # Some providers leave the output out of their last event.
                    output = event.response.output or [finished[index] for index in sorted(finished)]
                    facts |= {name: getattr(event.response, key, None) for name, key in _ON_STREAMED.items()}
                    reply = _reply(output, event.response, facts)
                    await run.keep_reply(self._conversation, self._agent_name, reply)
                yield event


def _reply(output: Any, response: Any, facts: Record) -> Record:
    """A reply as JSON, in the words of the Responses API."""
    usage = {name: plain(getattr(response.usage, name)) for name in _USAGE if hasattr(response.usage, name)}
    known = {name: fact for name, fact in facts.items() if fact is not None}
    return {"output": list(map(plain, output)), **known, "usage": {"requests": 1, **usage}}


def plain(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        return value
    return value.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)


def _parsed(reply: Record) -> Response:
    """This checks as little as the client does when a provider replies."""
    usage = reply["usage"] if "total_tokens" in reply["usage"] else None
    return Response.construct(id=reply.get("response_id"), output=reply["output"], usage=usage, status="completed")


def _response(reply: Record) -> agents.ModelResponse:
    facts: Record = {"response_id": None} | reply
    facts.update(output=_parsed(reply).output, usage=agents.usage.deserialize_usage(reply["usage"]))
    return agents.ModelResponse._from_provider_output(**facts)


def _last_event(reply: Record) -> ResponseCompletedEvent:
    response = _parsed(reply)
    for name, key in _ON_STREAMED.items():
        object.__setattr__(response, key, reply.get(name))
    event = ResponseCompletedEvent.construct(type="response.completed", response=response, sequence_number=0)
    return agents.Model.with_turn_decision(event, **{name: reply.get(name) for name in _DECISIONS})
