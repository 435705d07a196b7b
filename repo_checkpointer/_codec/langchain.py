"""LangChain's messages, which get short tags of their own and leave out their defaults."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

from langchain_core import messages
from pydantic import BaseModel, TypeAdapter, ValidationError

from .._core.json import brief
from .._core.schema import SchemaFault

# The slots' own setters: a long chat builds thousands of messages at each turn.
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class MessageKind:
    def __init__(self, tag: str, cls: type[BaseModel]) -> None:
        self.tag, self.cls = tag, cls
        fields = cls.model_fields
        self.required = frozenset(name for name, field in fields.items() if field.is_required())
        self.defaults = {
            name: None if name in self.required else field.get_default(call_default_factory=True)
            for name, field in fields.items()
        }
        # Each message needs its own empty lists and dicts.
        self.fresh: list[tuple[str, Callable[[], Any]]] = [
            (name, type(value)) for name, value in self.defaults.items() if type(value) in (list, dict)
        ]


def build_model(cls: type[Any], fields: dict[str, Any], given: set[str], extra: dict[str, Any] | None) -> Any:
    """A pydantic model with exactly these fields. No validator runs."""
    model = object.__new__(cls)
    _set_fields(model, fields)
    _set_given(model, given)
    _set_extra(model, extra)
    _set_private(model, None)
    return model


MESSAGE_BY_TAG = {
    kind.tag: kind
    for kind in (
        MessageKind("human", messages.HumanMessage),
        MessageKind("ai", messages.AIMessage),
        MessageKind("system", messages.SystemMessage),
        MessageKind("tool", messages.ToolMessage),
        MessageKind("chat", messages.ChatMessage),
        MessageKind("function", messages.FunctionMessage),
        MessageKind("remove", messages.RemoveMessage),
        MessageKind("human_chunk", messages.HumanMessageChunk),
        MessageKind("ai_chunk", messages.AIMessageChunk),
        MessageKind("system_chunk", messages.SystemMessageChunk),
        MessageKind("tool_chunk", messages.ToolMessageChunk),
        MessageKind("chat_chunk", messages.ChatMessageChunk),
        MessageKind("function_chunk", messages.FunctionMessageChunk),
    )
}
MESSAGE_BY_CLASS: dict[type, MessageKind] = {kind.cls: kind for kind in MESSAGE_BY_TAG.values()}


def message_fault(tag: str, fields: dict[str, Any]) -> SchemaFault | None:
    """What is wrong with a message's fields, if anything."""
    cls: Any = MESSAGE_BY_TAG[tag].cls
    for name, value in fields.items():
        if name in cls.model_fields and name != "type":
            try:
                TypeAdapter(cls.model_fields[name].annotation).validate_python(value, strict=True)
            except ValidationError as error:
                wish = error.errors()[0]["msg"].removeprefix("Input ").lower()
                return SchemaFault((name,), f"is {brief(value)}, which a message cannot hold there ({wish})", "type")
    return None


@cache
def channel_types() -> SimpleNamespace:
    """The values that delta and transcript channels hand to a saver. Older releases lack transcripts."""
    from langgraph.checkpoint import base
    from langgraph.checkpoint.serde import types

    class Absent(Exception):
        pass

    return SimpleNamespace(
        DeltaSnapshot=types._DeltaSnapshot,
        Transcript=getattr(types, "_Transcript", Absent),
        TranscriptEntry=getattr(types, "_TranscriptEntry", Absent),
        TranscriptRef=getattr(types, "_TranscriptRef", Absent),
        TranscriptWrite=getattr(types, "_TranscriptWrite", Absent),
        TranscriptConflictError=getattr(base, "TranscriptConflictError", Absent),
    )
