"""Writes the manual's API page from the signatures and the docstrings: python -m tests.docs.api"""

import inspect
import pkgutil
import re
from importlib import import_module

import repo_checkpointer
from tests.support import ROOT

PAGE = ROOT / "docs/reference/api.md"

_HEAD = """# API

<!-- Written by tests/docs/api.py. Change the docstrings, and run that. -->

These are the public names. `help()` or your editor shows each one's arguments and errors. "Also async" means that there
is a twin with an `a` before its name. Methods that only LangGraph calls, or that its base classes define, are left out.
"""


def public_names():
    """What the package and its public submodules export, by the name under which the page has it."""
    found = {name: getattr(repo_checkpointer, name) for name in repo_checkpointer.__all__}
    for info in pkgutil.iter_modules(repo_checkpointer.__path__):
        if not info.name.startswith("_"):
            module = import_module(f"repo_checkpointer.{info.name}")
            found |= {f"{info.name}.{name}": getattr(module, name) for name in module.__all__}
    saver = repo_checkpointer.RepoSaver("sqlite:///unused.db")  # Making one opens no file.
    found |= {"RepoSaver.threads": type(saver.threads), "RepoSaver.retention": type(saver.retention)}
    return dict(sorted(found.items(), key=lambda item: item[0].lower()))


def summary(thing):
    assert thing.__doc__, f"{thing} has no docstring"
    return " ".join(inspect.cleandoc(thing.__doc__).partition("\n\n")[0].split())


def signature(name, function):
    """As a caller writes it, without the types."""
    parameters = inspect.signature(function).parameters.values()
    bare = [part.replace(annotation=part.empty) for part in parameters if part.name != "self"]
    text = re.sub(r"<(?:built-in )?function (\w+)[^>]*>", r"\1", str(inspect.Signature(bare))).replace("datetime.", "")
    return f"`{'await ' * inspect.iscoroutinefunction(function)}{name}{text}`"


def members(cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("repo_checkpointer")]
    inherited = {name for base in cls.__mro__ if base not in ours for name in vars(base)}
    found = {name: member for base in ours for name, member in vars(base).items()}
    for name, member in found.items():
        if name.startswith("_") or name in inherited or (name.startswith("a") and name[1:] in found):
            continue
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield f"- {signature(name, getattr(cls, name))}: {summary(member)}{' Also async.' * (f'a{name}' in found)}"
        elif isinstance(member, property):
            yield f"- `{name}`: {summary(member)}"


def render():
    parts, errors = [_HEAD], []
    for name, thing in public_names().items():
        if inspect.isclass(thing) and issubclass(thing, BaseException):
            errors.append(f"- `{name}`: {summary(thing)}\n")
            continue
        parts.append(f"## {name}\n")
        if not name.startswith("RepoSaver."):
            parts.append(f"{signature(thing.__name__, thing)}\n")
        parts.append(f"{summary(thing)}\n")
        if inspect.isclass(thing) and (lines := list(members(thing))):
            parts.append("\n".join(lines) + "\n")
    return "\n".join([*parts, "## Errors\n", "".join(errors)])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
