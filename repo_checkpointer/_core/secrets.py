"""Finding secrets, by their shapes in text or by the names that they stand under, and remembering those moved out."""

from __future__ import annotations

import copy
import os
import re
import warnings
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from .errors import UsageError
from .json import ABSENT, Json, dumps
from .secret_shapes import (
    FORMAT_1_SHAPES,
    LOOK_BACK,
    NAMES_PASSWORD,
    PASSWORD_PATTERNS,
    SHAPES,
    SecretShape,
    is_look_alike,
    is_words,
)

SECRET = "$secret"
"""The key under which a stored value has a secret's id, in place of the secret."""
HIDDEN = "[secret]"
"""What people and models are shown in its place."""


def _by_rarest_character(shapes: Iterable[SecretShape]) -> dict[str, list[SecretShape]]:
    groups: dict[str, list[SecretShape]] = {}
    for shape in shapes:
        rarest = next(character for character in "_-/=JKI9xT" if character in shape.marker)
        groups.setdefault(rarest, []).append(shape)
    return groups


# Searching for one character is many times quicker than for several, and rules out most shapes.
_BY_CHARACTER = _by_rarest_character(SHAPES)
_FORMAT_1_BY_CHARACTER = _by_rarest_character(FORMAT_1_SHAPES)
_SHORTEST_SECRET = len("://:x@")
_SHORTEST_TOKEN = len("xoxb-0123456789")
_PLACEHOLDER = r"\[secret ([0-9a-f]{20}) is not on this machine\]"


class Found(NamedTuple):
    """A span of a text, and what is there: a kind of secret, or for a placeholder the id of its secret."""

    start: int
    end: int
    what: str


class Scanner:
    """Finds the well-known token shapes, and a user's own patterns."""

    def __init__(self, patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        self._is_format_1 = False
        if isinstance(patterns, str | re.Pattern):
            patterns = [patterns]
        try:
            self._own = [("a match of secret_patterns", re.compile(pattern)) for pattern in patterns]
        except re.error as error:
            raise UsageError(
                f"{error.pattern!r} is no regular expression: {error}.",
                where="secret_patterns",
                fix="Mend it, or pass plain text through re.escape().",
            ) from None
        except TypeError:
            cause = "secret_patterns takes regular expressions, as text or compiled."
            raise UsageError(cause, where="secret_patterns", fix="Leave it out if you have none.") from None

    def of_format_1(self) -> Scanner:
        """This scanner as format 1 had it. It takes look-alikes for secrets, and knows fewer names."""
        old = copy.copy(self)
        old._is_format_1 = True
        return old

    def is_named_secret(self, key: object, value: object) -> bool:
        """Whether a value is a secret by the key that it stands under."""
        if not (may_be_named_secret(value) and names_secret(key)):
            return False
        if self._is_format_1:
            return bool(re.search(_FORMAT_1_NAMES, str(key))) and value == str(value).strip()
        return True

    def hide(self, text: str) -> str:
        """A text with `HIDDEN` for each secret."""
        for secret in reversed(self.find(text)):
            text = text[: secret.start] + HIDDEN + text[secret.end :]
        return text

    def find(self, text: str) -> list[Found]:
        """The secrets in a text, in order, with overlapping matches joined."""
        if not self._own:
            if len(text) < _SHORTEST_SECRET:
                return []
            # Only a password fits into less than a token.
            if len(text) < _SHORTEST_TOKEN and "://" not in text and "=" not in text:
                return []
        by_character = _FORMAT_1_BY_CHARACTER if self._is_format_1 else _BY_CHARACTER
        shapes = _shapes_in(text, by_character)
        if "=" in text and NAMES_PASSWORD.search(text):
            shapes += [SecretShape(what, "=", pattern) for what, pattern in PASSWORD_PATTERNS]
        if not shapes and not self._own:
            return []
        matches = [found for what, pattern in self._own for found in _matches(what, pattern, text)]
        tokens = []
        for shape in shapes:
            # A pattern is compiled when a text first needs it, and `re` keeps it from then on.
            found = _matches(shape.what, re.compile(shape.pattern, re.ASCII), text)
            if shape.is_token and not self._is_format_1:
                tokens += [(token, shape.marker) for token in found]
            else:
                matches += found
        return _joined(matches + _without_look_alikes(tokens, text))


def _shapes_in(text: str, by_character: dict[str, list[SecretShape]]) -> list[SecretShape]:
    """The shapes whose marker a text has."""
    return [
        shape
        for character in by_character
        if character in text
        for shape in by_character[character]
        if shape.marker in text
    ]


def has_format_1_marker(text: str) -> bool:
    """Whether some part of a text may be a secret by format 1's own shapes."""
    return bool(_shapes_in(text, _FORMAT_1_BY_CHARACTER))


def _matches(what: str, pattern: re.Pattern[str], text: str) -> list[Found]:
    group = "secret" if "secret" in pattern.groupindex else 0
    return [Found(*match.span(group), what) for match in pattern.finditer(text)]


def _without_look_alikes(tokens: list[tuple[Found, str]], text: str) -> list[Found]:
    """The real ones among tokens, each of which comes with its marker."""
    real: list[Found] = []
    for token, marker in sorted(tokens):
        # A key right before it is random too, but is no longer data that it could be part of.
        since = max(token.start - LOOK_BACK, real[-1].end if real else 0)
        rest = text[token.start + len(marker) : token.end]
        if not is_look_alike(text[since : token.start], marker, rest, text[token.end : token.end + 1]):
            real.append(token)
    return real


def _joined(matches: list[Found]) -> list[Found]:
    """Matches in order, with those that overlap as one, and without the empty ones."""
    found: list[Found] = []
    for match in sorted(matches):
        if found and match.start < found[-1].end:
            found[-1] = found[-1]._replace(end=max(match.end, found[-1].end))
        elif match.start < match.end:
            found.append(match)
    return found


class Vault:
    """One thread's secrets. Ids are random, because a hash would give a short password away.

    Naming a secret does no I/O, so values can be encoded on an event loop.
    """

    def __init__(self, load: Callable[[str], Json]) -> None:
        self._load = load
        self._ids: dict[bytes, str] = {}
        self.known: dict[str, Json] = {}
        self.missing: set[str] = set()
        """The ids for which a placeholder was handed out."""

    def name(self, secret: Json) -> str:
        """The id that stands for a secret in tracked files. It is new if this vault has not met the secret."""
        secret_id = self._ids.setdefault(dumps(secret), new_secret_id())
        self.known[secret_id] = secret
        return secret_id

    def reveal(self, secret_id: str) -> Json:
        """The secret, or a placeholder, with a warning, where it is not on this machine."""
        if secret_id in self.known:
            return self.known[secret_id]
        secret = self._load(secret_id)
        if secret is not ABSENT:
            self.known[secret_id] = secret
            self._ids.setdefault(dumps(secret), secret_id)
            return secret
        if secret_id not in self.missing:
            self.missing.add(secret_id)
            warnings.warn(
                f"Secret {secret_id} was kept out of git and is not on this machine, so a placeholder "
                "stands for it. Give the graph the secret again if it needs it.",
                stacklevel=2,
            )
        return placeholder(secret_id)

    def placeholders(self, text: str) -> list[Found]:
        """The placeholders that this vault handed out. They are saved as references again, so no secret is lost."""
        matches = re.finditer(_PLACEHOLDER, text)
        return [Found(*match.span(), match[1]) for match in matches if match[1] in self.missing]


def new_secret_id() -> str:
    return os.urandom(10).hex()


def placeholder(secret_id: str) -> str:
    """The text that a program gets for a secret that stayed on another machine."""
    return f"[secret {secret_id} is not on this machine]"


_CREDENTIAL = re.compile(
    r"(^|_)(pass(word|wd|phrase)?|pwd|secrets?|token|credentials?|auth|authorization|cookies?|bearer|jwt|dsn"
    r"|signature|connection_string|(api|access|private|secret)_?keys?)(_|$)|(_key|token|secret|password)$"
)
_FORMAT_1_NAMES = r"(?i:secret[_-]?access[_-]?key|session[_-]?token)"
_SECRET_NAME = re.compile(rf"{_FORMAT_1_NAMES}|(?i:security[_-]?token|aws[_-]?secret[_-]?key)|AccountKey")
_SHORTEST_NAME = len("AccountKey")
_BASE64_KEY = re.compile(r"\s{0,8}[A-Za-z0-9/+=]{40,}\s{0,8}")
_LONG_TOKEN = re.compile(r"[\w/+=-]{32,4096}", re.ASCII)
_NAMES_CREDENTIAL = re.compile(
    r"(password|secret|(api|secret|private|account)_?key|(access|refresh|auth|api|bearer|session|security)_?token)$"
)


def names_secret(key: object) -> bool:
    """Whether a dict's key is one that AWS or Azure puts secrets under. They have no shape that tells by itself."""
    return type(key) is str and len(key) >= _SHORTEST_NAME and bool(_SECRET_NAME.search(key))


def may_be_named_secret(value: object) -> bool:
    """Whether a value counts as a secret when it is under a key that `names_secret` knows."""
    return type(value) is str and bool(_BASE64_KEY.fullmatch(value))


def is_named_credential(key: str, value: object) -> bool:
    """Whether a value is long, is not words, and stands under a name that only credentials have."""
    if type(value) is not str or not _LONG_TOKEN.fullmatch(value):
        return False
    return bool(_NAMES_CREDENTIAL.search(snake_case(key))) and not is_words(value)


@lru_cache(maxsize=1024)
def is_credential_name(name: str) -> bool:
    """Whether a name, in snake case, camel case or any other, sounds like that of a credential."""
    return bool(_CREDENTIAL.search(snake_case(name)))


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
