"""What `import` and `export` share: running the copy, and saying how it went."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from .._core.text import count
from .output import echo, echo_json, progress

if TYPE_CHECKING:
    from .._transfer.threads import CopyResult

thread_option = click.option(
    "--thread", "thread_ids", metavar="ID", multiple=True, help="Only this thread. Can be given more than once."
)


def copy_and_report(thread_ids: Sequence[str], copy: Callable[[str], CopyResult], verb: str, *, as_json: bool) -> None:
    """Exits with 1 if a thread could not be copied."""
    outcomes = [copy(thread_id) for thread_id in progress(thread_ids, f"{verb}ing", len(thread_ids))]
    failed = [outcome for outcome in outcomes if outcome.error]
    if as_json:
        echo_json(
            [
                {
                    "thread_id": name,
                    "checkpoints": added,
                    "changed": changed,
                    "notes": notes,
                    "error": error and str(error),
                }
                for name, added, changed, notes, error in outcomes
            ]
        )
    else:
        for outcome in outcomes:
            for note in outcome.notes:
                echo(f"Thread {outcome.thread_id!r}: {note}", err=True)
            if outcome.error:
                echo(str(outcome.error), err=True)
        copied = [outcome for outcome in outcomes if outcome.is_changed and not outcome.error]
        added = count(sum(outcome.checkpoints for outcome in copied), "checkpoint")
        rest = {"already there": len(outcomes) - len(copied) - len(failed), "failed": len(failed)}
        others = "".join(f" {number:,} {what}." for what, number in rest.items() if number)
        echo(f"{verb}ed {count(len(copied), 'thread')} ({added}).{others}")
    if failed:
        raise SystemExit(1)
