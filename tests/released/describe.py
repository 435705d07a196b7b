"""Turns objects, commands and JSON output into the plain data that a record holds.

No private module or class is named, so the package is free to move and rename those.
"""

import dataclasses
import inspect
import pickle
from collections import defaultdict

import click

import repo_checkpointer

PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__call__", "__iter__", "__eq__", "__hash__")
ERROR_CALLS = {
    "()": lambda cls: cls(),
    "('text')": lambda cls: cls("text"),
    "('text', 'more')": lambda cls: cls("text", "more"),
    "(message='text')": lambda cls: cls(message="text"),
}
JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}
# These keys hold what the user or LangChain stored, of any type.
ANY_VALUE = {"arg", "input", "new", "old", "seed", "value"}
# Of these too, the content is not ours to promise.
USER_DATA = ANY_VALUE | {"args", "business_key", "result", "task_results", "values"}
# The keys of these objects are names of threads, nodes or channels.
KEYED_BY_NAME = {"checkpoints", "conversations", "delta_channels", "failed", "nodes", "sessions", "spared"}


def is_ours(cls):
    return cls.__module__.partition(".")[0] == repo_checkpointer.__name__


def without_blanks(facts):
    return {name: fact for name, fact in facts.items() if fact is not None and fact is not False and fact != []}


def describe_function(function):
    parameters = {}
    for parameter in inspect.signature(function).parameters.values():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
        text = parameter.kind.description
        if parameter.default is not parameter.empty:
            text += " = " + getattr(parameter.default, "__name__", repr(parameter.default))
        parameters[stars.get(parameter.kind, parameter.name)] = text
    return {"parameters": parameters, "awaited": inspect.iscoroutinefunction(function)}


def describe_export(exported):
    """A name in `__all__`. The members of a class are described from an instance, by `describe_object`."""
    if not inspect.isclass(exported):
        return describe_function(exported)
    public = [getattr(repo_checkpointer, name) for name in repo_checkpointer.__all__]
    if issubclass(exported, BaseException):
        bases = [base for base in exported.__mro__[1:-1] if base in public or not is_ours(base)]
    else:
        # Only the nearest class of a library: what that one inherits is the library's affair.
        bases = [base for base in exported.__mro__[1:-1] if not is_ours(base)][:1]
    facts = {"bases": [base.__name__ for base in bases]}
    if inspect.isfunction(exported.__init__):
        facts |= describe_function(exported)
    if issubclass(exported, BaseException):
        facts["constructed"] = describe_errors(exported)
    return facts


def describe_errors(cls):
    """What each way of making the exception gives, and what is left of that after pickling."""

    def state(error):
        return {name: repr(getattr(error, name)) for name in ["args", *public_names(error)]}

    found = {}
    for spelling, construct in ERROR_CALLS.items():
        try:
            error = construct(cls)
        except TypeError:
            continue
        try:
            copy = pickle.loads(pickle.dumps(error))
        except (pickle.PicklingError, TypeError):
            copy = None
        found[spelling] = state(error) | {"survives pickling": type(copy) is cls and state(copy) == state(error)}
    return found


def public_names(instance):
    """Those that our classes define or set, without those that only a library's base class has."""
    classes = type(instance).__mro__
    names = {name for cls in classes if is_ours(cls) for name in vars(cls)}
    for name in getattr(instance, "__dict__", ()):
        if not any(hasattr(cls, name) for cls in classes if not is_ours(cls)):
            names.add(name)
    return sorted(name for name in names if not name.startswith("_"))


def describe_object(instance):
    cls = type(instance)
    if cls.__module__ == "builtins":
        return {"type": "callable" if callable(instance) else cls.__name__}
    facts = {"supports": [name for name in PROTOCOLS if supports(cls, name)]}
    if dataclasses.is_dataclass(cls):
        facts["fields"] = [field.name for field in dataclasses.fields(cls)]
    elif hasattr(cls, "_fields"):
        facts["tuple"] = list(cls._fields)
    for name in public_names(instance):
        member = getattr(instance, name)
        if inspect.isroutine(member):
            facts[f".{name}"] = describe_function(member)
        else:
            facts[f".{name}"] = {"supports": ["get", "set"] if can_set(instance, name) else ["get"]}
    return facts


def supports(cls, protocol):
    method = next((vars(base)[protocol] for base in cls.__mro__ if protocol in vars(base)), None)
    return method is not None and method is not object.__eq__


def can_set(instance, name):
    try:
        setattr(instance, name, getattr(instance, name))
    except AttributeError:
        return False
    return True


def describe_tool_arguments(schema, prefix=""):
    found = {}
    for name, field in schema.get("properties", {}).items():
        facts = {key: field.get(key) for key in ("type", "default", "pattern", "minLength", "maxLength", "minItems")}
        facts["items"] = field.get("items", {}).get("type")
        facts["choices"] = field.get("enum")
        facts["required"] = name in schema.get("required", ())
        found[prefix + name] = without_blanks(facts)
        found |= describe_tool_arguments(field, f"{prefix}{name}.")
    return found


def describe_commands(command, name, parent=None):
    """The command and all below it. An argument is known by its position, and an option by each spelling."""
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    arguments = [parameter for parameter in parameters if isinstance(parameter, click.Argument)]
    inputs = {f"argument {n}": describe_input(argument, context) for n, argument in enumerate(arguments, 1)}
    for option in parameters:
        if isinstance(option, click.Option):
            spellings = sorted(option.opts + option.secondary_opts)
            facts = describe_input(option, context) | ({"spellings": spellings} if len(spellings) > 1 else {})
            inputs |= dict.fromkeys(spellings, facts)
    found = {name: {"inputs": inputs}}
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= describe_commands(command.get_command(context, child), f"{name} {child}", context)
    return found


def describe_input(parameter, context):
    # Releases of click differ in what stands for no default.
    default = parameter.get_default(context)
    return without_blanks(
        {
            "required": parameter.required,
            "flag": getattr(parameter, "is_flag", False),
            "repeatable": parameter.multiple or parameter.nargs == -1,
            "words": parameter.nargs if parameter.nargs > 1 else None,
            "integer": isinstance(parameter.type, click.types.IntParamType),
            "min": getattr(parameter.type, "min", None),
            "max": getattr(parameter.type, "max", None),
            "choices": list(getattr(parameter.type, "choices", ())),
            "default": list(default)
            if isinstance(default, tuple)
            else default
            if type(default) in JSON_TYPES
            else None,
            "envvar": parameter.envvar,
        }
    )


def describe_json(documents):
    """The types at each key path of these outputs, with "absent" for a key that some objects lack.

    Items of a list are told apart by their `kind`, since each kind has keys of its own.
    """
    seen = defaultdict(list)

    def visit(value, path, key=None):
        seen[path].append(value)
        if key in USER_DATA:
            return
        if isinstance(value, list):
            for item in value:
                kind = item.get("kind", "") if isinstance(item, dict) else ""
                visit(item, f"{path}[{kind}]")
        elif isinstance(value, dict) and key in KEYED_BY_NAME:
            for item in value.values():
                visit(item, f"{path}.*")
        elif isinstance(value, dict):
            for name, item in value.items():
                visit(item, f"{path}.{name}", name)

    for document in documents:
        visit(document, "$")
    types = {}
    for path, values in sorted(seen.items()):
        names = sorted({JSON_TYPES[type(value)] for value in values})
        if path.rpartition(".")[2] in ANY_VALUE:
            names = ["any"]
        if not path.endswith(("$", "]", "*")):
            parents = [value for value in seen[path.rpartition(".")[0]] if isinstance(value, dict)]
            names += ["absent"] if len(values) < len(parents) else []
        types[path] = names
    return {"types": types}
