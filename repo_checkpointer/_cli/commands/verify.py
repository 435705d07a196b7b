from __future__ import annotations

from functools import partial

import click

from ..._core.errors import CorruptionError, VersionError
from ..._core.text import count
from ..._maintenance.findings import Finding
from ..context import Context, pass_context
from ..output import echo, echo_json, json_option, progress


@click.command("verify")
@click.argument("thread", required=False)
@click.option("--quiet", "-q", is_flag=True, help="Print only the faults.")
@json_option
@pass_context
def command(context: Context, thread: str | None, quiet: bool, as_json: bool) -> None:
    """Check the store, or one THREAD, and exit with 1 on a fault.

    It checks schemas, checksums, bases, artifacts, ledgers, documents and hand edits, and each snapshot against a
    replay of its log. What a crash leaves behind is a note, not a fault. It writes nothing.
    """
    from ..._maintenance.verify import verify

    try:
        store = context.store
    except (CorruptionError, VersionError):
        store = context.open()  # That is the first finding.
    thread_id = None if thread is None else context.thread(thread).id
    found: list[Finding] = []
    for finding in verify(store, thread_id, track=partial(progress, label="Verifying")):
        if finding.is_fault or not quiet:
            found.append(finding)
    faults = sum(finding.is_fault for finding in found)
    if as_json:
        fields = ("kind", "is_fault", "thread_id", "message")
        echo_json({"ok": not faults, "findings": [{name: getattr(f, name) for name in fields} for f in found]})
    else:
        for finding in found:
            echo(f"{'fault' if finding.is_fault else 'note'}: " + finding.message.replace("\n", "\n  "))
        if not quiet:
            notes = f", {count(len(found) - faults, 'note')}" if len(found) > faults else ""
            can_tidy = not faults and any(f.remedy and not f.remedy.flag for f in found)
            hint = f" To tidy up, run: {context.command('repair')}" if can_tidy else ""
            echo(f"{count(faults, 'fault') if faults else 'No faults'}{notes}.{hint}")
    if faults:
        raise click.exceptions.Exit(1)
