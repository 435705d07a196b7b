"""Errors inside the codec. They gather their path on the way out."""

from __future__ import annotations


class Fault(Exception):
    """The message finishes a sentence that starts with the value's path."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.steps: list[str | int] = []

    def at(self, step: str | int) -> Fault:
        self.steps.append(step)
        return self


class Missing(Fault):
    """The value is sound, but this program lacks what it takes to rebuild it."""
