"""Ages on the command line, such as `90m` or `7d`."""

from __future__ import annotations

import re
from datetime import timedelta

import click

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_age(ctx: click.Context, param: click.Parameter, text: str | None) -> timedelta | None:
    """A callback for an option."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?) ?([smhdw])", text.strip())):
        raise click.BadParameter(f"{text!r} is not an age. Give a number and s, m, h, d or w, as in 90m or 7d.")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})
