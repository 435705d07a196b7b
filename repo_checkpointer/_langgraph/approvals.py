"""The answers on which guarded calls act."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig


def pin_answers(configs: Sequence[RunnableConfig]) -> Callable[[], None] | None:
    """The work that makes the answers before a call durable, or `None` if they are."""
    return None


def approver(configs: Sequence[RunnableConfig]) -> Any:
    """Who gave the answer that came last before a call in its turn."""
    return None
