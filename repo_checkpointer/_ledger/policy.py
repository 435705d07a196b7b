"""What a guard was told about the thing that it guards."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .calls import Call


@dataclass(frozen=True)
class Policy:
    tool: str
    """Its name in the ledger."""
    names: frozenset[str]
    """What a model may call it: that, or its own name."""
    is_tool: bool
    """Whether it is a LangChain tool, and so a run of its own each time it is called."""
    key: Callable[..., object] | None
    retry_on: tuple[type[BaseException], ...]
    in_doubt: Literal["raise", "retry"] | Callable[[Call], Any]
    asks_first: bool
    timeout: float
    grace: float
