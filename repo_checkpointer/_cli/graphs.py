"""Options that name an object of the user's program, such as its graph. No other module of theirs is imported."""

from __future__ import annotations

import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

from .._core.errors import RepoCheckpointerError, UsageError

graph_option = click.option(
    "--graph",
    "graph_name",
    metavar="MODULE:NAME",
    required=True,
    help="The compiled graph, or a function that returns it, as in app.agent:graph.",
)


def load_graph(name: str) -> Any:
    """The compiled graph that `--graph` names."""
    found = load_object(name, "--graph")
    if callable(found) and not _is_graph(found):
        try:
            found = found()
        except RepoCheckpointerError:
            raise
        except Exception as error:
            fix = "Name a compiled graph, or a function without arguments that returns one."
            raise UsageError(f"Calling {name} raised {error!r}.", where="--graph", fix=fix) from error
    if not _is_graph(found):
        cause = f"{name} gives a {type(found).__name__}, and no compiled graph."
        raise UsageError(cause, where="--graph", fix="Name what builder.compile() or create_agent() returned.")
    return found


def load_object(name: str, option: str) -> Any:
    """What `module:name` stands for. As with `python -m`, the current folder is searched first."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise UsageError(f"{name!r} is not MODULE:NAME.", where=option, fix="Give one such as app.agent:graph.")
    if module.endswith(".py"):
        module = ".".join(Path(module).with_suffix("").parts)  # As langgraph.json spells it.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except RepoCheckpointerError:
        raise
    except Exception as error:
        fix = "Run this in the folder that your program runs in, with its packages and environment variables."
        raise UsageError(f"Importing {name} raised {error!r}.", where=option, fix=fix) from error


def _is_graph(found: object) -> bool:
    return hasattr(found, "get_state") and hasattr(found, "nodes")
