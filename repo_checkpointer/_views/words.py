"""Values, calls, questions and errors as text to read: line breaks are breaks, and not `\\n`."""

from __future__ import annotations

import ast
import re
from contextlib import suppress

from .._core.json import Json
from .._core.text import inline, signature

_SHORT_VALUE = 60
_DEEPEST = 12
_CALL_KEYS = {"name", "args", "id", "type"}
# Text that would pass for a number, a list or the like, or whose edges would not show.
_NEEDS_QUOTES = re.compile(r'(?:[-+.\deE]*|true|false|null|[\[{"\s].*|.*\s)', re.S)
_ERROR_REPR = re.compile(r"""([\w.]+)\(((['"])(?:(?!\3)[^\\\n]|\\[\\'nrtxuU])*+\3)\)""")


def outline(value: Json, depth: int = 0) -> str:
    """A value with a line for each of its parts, if it is long or holds lines of text."""
    if type(value) is str:
        return inline(value) if "\n" not in value and _NEEDS_QUOTES.fullmatch(value) else value
    text = inline(value)
    if type(value) not in (dict, list) or depth > _DEEPEST or (len(text) <= _SHORT_VALUE and "\\n" not in text):
        return text
    if type(value) is list:
        return "\n".join("- " + _indented(outline(item, depth + 1)) for item in value)
    return "\n".join(_entry(key, item, depth) for key, item in value.items())


def _entry(key: str, value: Json, depth: int) -> str:
    text = outline(value, depth + 1)
    is_block = "\n" in text or (type(value) in (dict, list) and text != inline(value))
    label = inline(key) if "\n" in key else key
    return f"{label}:\n  {_indented(text)}" if is_block else f"{label}: {text}"


def _indented(text: str) -> str:
    return text.replace("\n", "\n  ")


def call_text(name: str, args: Json) -> str:
    """A call as one would write it or, if an argument has lines, with each argument below its name."""
    text = signature(name, args)
    if "\\n" not in text or type(args) is not dict:
        return text
    return "\n  ".join([name, *(_indented(_entry(key, value, 0)) for key, value in args.items())])


def question_text(value: Json) -> str:
    """A question. That of `HumanInTheLoopMiddleware` is given as the calls that wait, and the choices."""
    if type(value) is dict and value.keys() == {"action_requests", "review_configs"}:
        # Any program may ask with these keys, and then with other parts.
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            lines = []
            for request, review in zip(value["action_requests"], value["review_configs"], strict=True):
                lines.append(call_text(request["name"], request["args"]))
                # By default it only repeats the call.
                if "description" in request:
                    lines += [request["description"].partition(f"\n\nTool: {request['name']}\nArgs: ")[0]]
                lines.append(f"({', '.join(review['allowed_decisions'])})")
            return "\n".join(lines)
    return value if type(value) is str and value else outline(value)


def answer_text(value: Json) -> str:
    """An answer. That to `HumanInTheLoopMiddleware` is given as its decisions, as in `reject: Too much.`"""
    if type(value) is dict and value.keys() == {"decisions"}:
        # Any program may answer with this key, and then with other parts.
        with suppress(AttributeError, KeyError, TypeError):
            return "\n".join(map(_decision_text, value["decisions"])) or outline(value)
    return value if type(value) is str and value else outline(value)


def _decision_text(decision: Json) -> str:
    rest = dict(decision.items())
    words = [rest.pop("type")]
    if "edited_action" in rest:
        action = rest.pop("edited_action")
        words.append(call_text(action["name"], action["args"]))
    if "message" in rest:
        words.append(outline(rest.pop("message")))
    return ": ".join([*words, outline(rest)] if rest else words)


def tool_calls_text(arg: Json) -> str | None:
    """The calls that an agent sends to its tools. `None` for any other argument of a `Send`."""
    is_calls = type(arg) is list and all(type(call) is dict and call.keys() == _CALL_KEYS for call in arg)
    return "\n".join(call_text(str(call["name"]), call["args"]) for call in arg) if is_calls else None


def error_text(message: Json) -> str:
    """An error. LangGraph stores its `repr()`, which has escapes in the place of a message's line breaks."""
    if type(message) is not str:
        return outline(message)
    match = _ERROR_REPR.fullmatch(message) if "\\" in message else None
    if match:
        with suppress(SyntaxError, ValueError):
            return f"{match[1]}: {ast.literal_eval(match[2])}"
    return message
