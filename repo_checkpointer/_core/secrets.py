"""Finding secrets in text, and remembering the ones that were moved out of it.

The patterns are our own, and not a scanning library's. They run on the text of every save, so they are built to rule
out ordinary text at once, and to take linear time on any. And what they match is part of the format: stored call keys
depend on it, so a pattern that matched more or less could make a recorded call look new.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .errors import UsageError
from .json import ABSENT, Json, dumps

SECRET = "$secret"
"""The key under which a stored value has a secret's id, in place of the secret."""

_KEY_BLOCK = r"[A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----"
_AWS_SECRET = r"\W{1,8}?(?P<secret>[A-Za-z0-9/+]{40})"


class _SecretShape(NamedTuple):
    """One well-known form of secret."""

    what: str
    marker: str
    """Text that every match holds, so that the pattern need not run without it."""
    pattern: str
    """If it has a group `secret`, only that part is the secret."""


def _token(what: str, start: str, rest: str) -> _SecretShape:
    """The shape of a token with a fixed start, which begins a word or follows an escape in quoted text."""
    lead = re.escape(start)
    # Looking back only after `start` is far quicker than before it.
    pattern = rf"{lead}(?:(?<![A-Za-z0-9]{lead})|(?<=\\[nrt]{lead})|(?<=%[0-9A-F]{{2}}{lead})){rest}"
    return _SecretShape(what, start, pattern)


_SHAPES = (
    _token("a model provider's key", "sk-", r"[\w-]{20,}"),
    *(_token("a Stripe key", start, r"(?:live|test)_[A-Za-z0-9]{16,}") for start in ("sk_", "rk_")),
    _token("a Groq key", "gsk_", r"[A-Za-z0-9]{30,}"),
    _token("an xAI key", "xai-", r"[A-Za-z0-9]{30,}"),
    _token("a Hugging Face token", "hf_", r"[A-Za-z0-9]{30,}"),
    _token("a LangSmith key", "lsv2_", r"[a-z]{2}_\w{20,}"),
    *(_token("an AWS key id", start, r"[0-9A-Z]{16}(?![0-9A-Z])") for start in ("AKIA", "ASIA")),
    *(
        _SecretShape("an AWS secret key", name, name + _AWS_SECRET)
        for name in ("secret_access_key", "SecretAccessKey", "SECRET_ACCESS_KEY")
    ),
    _token("a Google API key", "AIza", r"[\w-]{35,}"),
    _token("a Google access token", "ya29.", r"[\w.-]{20,}"),
    _SecretShape("an Azure storage key", "AccountKey=", r"AccountKey=(?P<secret>[A-Za-z0-9/+=]{40,})"),
    *(_token("a GitHub token", f"gh{kind}_", r"[A-Za-z0-9]{30,}") for kind in "pousr"),
    _token("a GitHub token", "github_pat_", r"\w{22,}"),
    _token("a GitLab token", "glpat-", r"[\w-]{20,}"),
    _token("a Slack token", "xox", r"[a-z]-[A-Za-z0-9-]{10,}"),
    _token("a Slack token", "xapp-", r"\d-[A-Za-z0-9-]{10,}"),
    _SecretShape("a Slack webhook", "hooks.slack.com/", r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,})"),
    _SecretShape("a JSON Web Token", ".eyJ", r"eyJ(?<![\w-]eyJ)[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"),
    _SecretShape("a private key", "PRIVATE KEY", rf"(?s)-----BEGIN {_KEY_BLOCK}.*?(?:-----END {_KEY_BLOCK}|\Z)"),
    _SecretShape("a password in a URL", "://", r"://[^\s:/?#\"]{0,256}:(?P<secret>[^\s/\"]{1,512})@"),
)

# Passwords among parameters, as in `?password=x` and `Server=db;Pwd=x`, are known by their names.
_PASSWORD_ENDS = ("password", "passwd", "passphrase", "pwd", "pass")
# "pass" and "pwd" must be words of their own: "bypass" and "OLDPWD" name no password.
_PASSWORD_IS = r"(?i:[\w.-]{0,40}pass(?:word|wd|phrase)|(?:[\w.-]{1,40}[_.-])?(?:pwd|pass))="
# What templates, docs and masked logs have in a password's place.
_STAND_IN = (
    r"[*.…•?$]++\d{0,2}|\d{1,2}|\{\d?\}|\$?\{\{?[A-Za-z_.'\"\[\]() ]+\}\}?|\$\{\w+\}|<[A-Za-z_ -]+>|\[[A-Za-z_ -]+\]"
    r"|\$[A-Z_]+|%[A-Z_]+%|%(?:\(\w+\))?s|[A-Z_]{0,40}PASSWORD[A-Z_]{0,40}"
    r"|(?i:\$\w{0,40}pass[a-z]{0,20}|your[_-]?password(?:[_-]here)?|x{3,}|redacted|true|false|null|none)"
)
_CLOSING = r"[.,:)\]>`'\\]"
_NO_STAND_IN = rf"(?!\[secret |(?:['\"]?(?:{_STAND_IN})|{_CLOSING}){_CLOSING}*+(?:[\s&;\"]|\Z))"
_QUOTED = r"\{(?:[^}\n]|\}\}){1,512}\}|\"[^\s\",+)][^\"\n]{0,512}\"|'[^\s',+)][^'\n]{0,512}'"
# (what it is, pattern)
_PASSWORD_PATTERNS = (
    ("a password in a URL", rf"[?&](?:amp;)?{_PASSWORD_IS}{_NO_STAND_IN}(?P<secret>[^\s&\"'][^\s&\"]*)"),
    # After another setting, as JDBC, ODBC and libpq have them. One password can be the setting before the next.
    *(
        ("a password in a connection string", rf"{lead}(?={_PASSWORD_IS}{_NO_STAND_IN}(?P<secret>{_QUOTED}|{bare}))")
        for lead, bare in (
            (r"[=:](?! )[^\n;=:]*+; ?", r"[^\s;\"'](?:[^\n;\"]{0,64}+(?=;)|[^\s;\"]*)"),
            (r"(?:host|port|dbname|user|sslmode)=[^\s,=]++ +", r"[^\s\"'][^\s\"]*"),
        )
    ),
)
# Names come in any case, so no fixed text marks them. Starting at the "=" keeps this search quick.
_NAMES_PASSWORD = re.compile(f"=(?<=[desDES]=)(?i:{'|'.join(f'(?<={end}=)' for end in _PASSWORD_ENDS)})", re.ASCII)


def _by_rarest_character(shapes: Iterable[_SecretShape]) -> dict[str, list[_SecretShape]]:
    groups: dict[str, list[_SecretShape]] = {}
    for shape in shapes:
        rarest = next(character for character in "_-/=JKI9x" if character in shape.marker)
        groups.setdefault(rarest, []).append(shape)
    return groups


# Searching for one character is many times quicker than for several, and rules out most shapes.
_BY_CHARACTER = _by_rarest_character(_SHAPES)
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

    def find(self, text: str) -> list[Found]:
        """The secrets in a text, in order, with overlapping matches joined."""
        if not self._own:
            if len(text) < _SHORTEST_SECRET:
                return []
            # Only a password fits into less than a token.
            if len(text) < _SHORTEST_TOKEN and "://" not in text and "=" not in text:
                return []
        # A pattern is compiled when a text first needs it, and `re` keeps it from then on.
        rules = [
            (shape.what, re.compile(shape.pattern, re.ASCII))
            for character, shapes in _BY_CHARACTER.items()
            if character in text
            for shape in shapes
            if shape.marker in text
        ]
        if "=" in text and _NAMES_PASSWORD.search(text):
            rules += [(what, re.compile(pattern, re.ASCII)) for what, pattern in _PASSWORD_PATTERNS]
        if not rules and not self._own:
            return []
        matches = [
            Found(*match.span("secret" if "secret" in pattern.groupindex else 0), what)
            for what, pattern in rules + self._own
            for match in pattern.finditer(text)
        ]
        return _joined(matches)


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
_AWS_SECRET_NAME = re.compile(r"(?i)secret[_-]?access[_-]?key|session[_-]?token")
_SHORTEST_AWS_NAME = len("sessiontoken")
_BASE64_KEY = re.compile(r"[A-Za-z0-9/+=]{40,}")


def names_secret(key: object) -> bool:
    """Whether a dict's key is one that AWS puts its secrets under. They have no shape that tells by itself."""
    return type(key) is str and len(key) >= _SHORTEST_AWS_NAME and bool(_AWS_SECRET_NAME.search(key))


def may_be_named_secret(value: object) -> bool:
    """Whether a value counts as a secret when it is under a key that `names_secret` knows."""
    return type(value) is str and bool(_BASE64_KEY.fullmatch(value))


def is_credential_name(name: str) -> bool:
    """Whether a name, in snake case, camel case or any other, sounds like that of a credential."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name)
    return bool(_CREDENTIAL.search(words.lower()))
