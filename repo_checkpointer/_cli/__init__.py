"""The `repo-checkpointer` command. A command's docstring is its `--help` text.

`--help` loads every command's module, so a command imports what is slow to load, such as LangGraph, when it runs.
"""

from __future__ import annotations

import copy
import importlib
import io
import re
import sys
from typing import Any

import click

from .._core.errors import STORE_VARIABLE, RepoCheckpointerError
from .._core.text import safe
from .context import Context
from .output import printing_warnings

# By job: the commands in the order of `--help`, and the module that has each, as `<name>_command`.
_JOBS = {
    "Inspect": {
        "threads": "threads",
        "sessions": "sessions",
        "show": "show",
        "log": "history",
        "diff": "history",
        "report": "report",
    },
    "Mend a run": {"edit": "edit", "calls": "calls", "resolve": "calls"},
    "Operate many runs": dict.fromkeys(("stats", "recover", "cancel"), "threads"),
    "Test new code": dict.fromkeys(("replay", "check"), "replay"),
    "Long-term memory": {"facts": "facts", "memory": "memory"},
    "Keep a store": {"init": "memory", **dict.fromkeys(("verify", "repair", "merge", "migrate"), "maintenance")},
    "Remove data": {**dict.fromkeys(("prune", "delete", "restore"), "retention"), "erase": "erase"},
    "Move data": dict.fromkeys(("import", "export", "move"), "transfer"),
}
_MODULES = {name: module for commands in _JOBS.values() for name, module in commands.items()}
_WHOLE = 200  # Room for a command's first sentence, which is folded and not cut.


class _Commands(click.Group):
    """Imports only the command that is run, and turns our errors into a message and an exit status."""

    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows click would put variables and file names in the place of a value's $, % and *.
        return super().main(*args, **{**options, "windows_expand_args": False})

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands under their jobs, with one column for all."""
        width = max(map(len, _MODULES))
        for job, names in _JOBS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(job):
                formatter.write_dl(
                    [(name.ljust(width), command.get_short_help_str(_WHOLE)) for name, command in commands.items()]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command to run, and let it take negative numbers as arguments."""
        name, command, rest = super().resolve_command(ctx, args)
        # Such as the step -1, or a chat's id such as -1001.
        if command and any(re.fullmatch(r"-[0-9]+", word) for word in rest):
            command = copy.copy(command)
            command.context_settings = {**command.context_settings, "ignore_unknown_options": True}
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        ctx.with_resource(printing_warnings())
        try:
            return super().invoke(ctx)
        except RepoCheckpointerError as error:
            raise click.ClickException(safe(str(error), lines=True)) from None
        except RecursionError:
            # How deep a value may be depends on how deep the code that prints it stands.
            advice = f"Look for it with `{ctx.obj.store.command('verify')}`, and restore its file from git."
            cause = f"{ctx.obj.store}: a stored value is nested past the limit."
            raise click.ClickException(safe(f"{cause} {advice}")) from None


@click.group(cls=_Commands)
@click.option(
    "--store",
    metavar="LOCATION",
    envvar=STORE_VARIABLE,
    show_envvar=True,
    help="A folder, sqlite:///FILE or postgresql://... By default, the nearest store at or above this folder.",
)
@click.version_option(package_name="repo-checkpointer")
@click.pass_context
def main(ctx: click.Context, store: str | None) -> None:
    """Inspect, mend and merge LangGraph checkpoints."""
    # On Windows a pipe has a code page, which lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    ctx.obj = context = Context(store)
    ctx.call_on_close(context.close)
