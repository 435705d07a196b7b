"""How LangChain's and LangGraph's values are stored. This is the only part of the codec that imports either.

Each function imports what it needs, so a program that uses only messages loads no LangGraph.
"""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .._core.errors import VersionError
from .._core.json import brief
from .._core.schema import SchemaFault
from .base import CodecFault, Extension, MessageKind, Serializer, TagCodec


def messages_extension() -> Extension:
    from langchain_core.messages import BaseMessage, BaseMessageChunk

    return Extension(messages=list(message_kinds().values()), stock_classes=(BaseMessage, BaseMessageChunk))


def documents_extension() -> Extension:
    from langchain_core.documents import Document

    return Extension(stock_classes=(Document,))


def langgraph_extension() -> Extension:
    """The values that steer a graph, and what its channels and its store hand out."""
    from langgraph import types
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
    from langgraph.store.base import GetOp, Item, SearchItem

    def check_encrypted(serde: Serializer, kind: str) -> None:
        # It would hand such a value to the official serializer, which imports what the bytes name.
        if "+" not in kind and isinstance(serde, EncryptedSerializer):
            raise CodecFault(f"is not encrypted ({kind}), so this program did not write it", "Restore it from git.")

    def build_send(node: str, arg: Any, timeout: Any = None) -> Any:
        return types.Send(node, arg, timeout=timeout)

    def build_interrupt(value: Any, id: str, **rest: Any) -> Any:
        return types.Interrupt(value, id, **rest)

    snapshot = channel_types().DeltaSnapshot
    return Extension(
        tags=(
            TagCodec("send", types.Send, _send_parts, build_send),
            TagCodec("interrupt", types.Interrupt, _interrupt_parts, build_interrupt),
            TagCodec("delta_snapshot", snapshot, lambda delta: {"value": delta.value}, lambda value: snapshot(value)),
        ),
        stock_classes=(
            *(types.Command, types.Overwrite, types.PregelTask, types.StateSnapshot, types.TimeoutPolicy),
            *(GetOp, Item, SearchItem),
        ),
        refusals={
            channel_types().TranscriptWrite: (
                "is a transcript write, which only a checkpoint's channel can hold",
                "Store its entries instead.",
            )
        },
        opaque_checks=(check_encrypted,),
    )


def _send_parts(send: Any) -> dict[str, Any]:
    parts = {"node": send.node, "arg": send.arg}
    if send.timeout is not None:
        parts["timeout"] = send.timeout
    return parts


def _interrupt_parts(interrupt: Any) -> dict[str, Any]:
    parts = {"value": interrupt.value, "id": interrupt.id}
    schema = getattr(interrupt, "response_schema", None)  # Older releases lack it.
    if schema is not None:
        parts["response_schema"] = schema
    return parts


@cache
def message_kinds() -> dict[str, MessageKind]:
    """LangChain's own classes of messages, by tag. A subclass of one is stored as any other pydantic model."""
    from langchain_core import messages

    kinds = (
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
    return {kind.tag: kind for kind in kinds}


def message_fault(tag: str, fields: dict[str, Any]) -> SchemaFault | None:
    """What is wrong with a message's fields, if anything."""
    cls: Any = message_kinds()[tag].cls
    for name, value in fields.items():
        if name not in cls.model_fields or name == "type":
            continue
        try:
            TypeAdapter(cls.model_fields[name].annotation).validate_python(value, strict=True)
        except ValidationError as error:
            wanted = error.errors()[0]["msg"].removeprefix("Input ").lower()
            return SchemaFault((name,), f"is {brief(value)}, which a message cannot hold there ({wanted})", "type")
    return None


@cache
def channel_types() -> SimpleNamespace:
    """The classes of the values that delta and transcript channels hand to a saver.

    Older releases of LangGraph lack transcripts, and a later one may lack any of these. There, a class that no value
    has stands in for each, so that only a thread with such a channel is refused.
    """
    from langgraph.checkpoint import base
    from langgraph.checkpoint.serde import types

    class Absent(Exception):
        def __init__(self, *_: object) -> None:
            raise VersionError(
                "this release lacks a class that the thread's delta or transcript channels need.",
                where="LangGraph",
                fix="Use the release that wrote the thread, or upgrade repo-checkpointer.",
            )

    return SimpleNamespace(
        DeltaSnapshot=getattr(types, "_DeltaSnapshot", Absent),
        Transcript=getattr(types, "_Transcript", Absent),
        TranscriptEntry=getattr(types, "_TranscriptEntry", Absent),
        TranscriptRef=getattr(types, "_TranscriptRef", Absent),
        TranscriptWrite=getattr(types, "_TranscriptWrite", Absent),
        TranscriptConflictError=getattr(base, "TranscriptConflictError", Absent),
    )
