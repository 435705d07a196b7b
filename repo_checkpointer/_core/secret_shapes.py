"""What secrets look like in text, and what only looks like one.

The patterns are our own, and not a scanning library's. They run on the text of every save, so they are built to rule
out ordinary text at once, and to take linear time on any. And what they match is part of the format: the hash of a
call's arguments leaves it out. So format 1's shapes never change, and once released, nor do today's.
"""

from __future__ import annotations

import re
from itertools import takewhile
from typing import NamedTuple

_KEY_BLOCK = r"[A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----"
_AWS_SECRET_NAMES = ("secret_access_key", "SecretAccessKey", "SECRET_ACCESS_KEY")
_AWS_SECRET = r"\W{1,8}?(?P<secret>[A-Za-z0-9/+]{40})"


class SecretShape(NamedTuple):
    """One well-known form of secret."""

    what: str
    marker: str
    """Text that every match holds, so that the pattern need not run without it."""
    pattern: str
    """If it has a group `secret`, only that part is the secret."""
    is_token: bool = False
    """Whether it is known by a short start alone, which words and random data may have too."""


def _token(what: str, start: str, rest: str) -> SecretShape:
    """The shape of a token with a fixed start, which begins a word or follows an escape in quoted text."""
    lead = re.escape(start)
    # Looking back only after `start` is far quicker than before it.
    pattern = rf"{lead}(?:(?<![A-Za-z0-9]{lead})|(?<=\\[nrt]{lead})|(?<=%[0-9A-F]{{2}}{lead})){rest}"
    return SecretShape(what, start, pattern, is_token=True)


FORMAT_1_SHAPES = (
    _token("a model provider's key", "sk-", r"[\w-]{20,}"),
    *(_token("a Stripe key", start, r"(?:live|test)_[A-Za-z0-9]{16,}") for start in ("sk_", "rk_")),
    _token("a Groq key", "gsk_", r"[A-Za-z0-9]{30,}"),
    _token("an xAI key", "xai-", r"[A-Za-z0-9]{30,}"),
    _token("a Hugging Face token", "hf_", r"[A-Za-z0-9]{30,}"),
    _token("a LangSmith key", "lsv2_", r"[a-z]{2}_\w{20,}"),
    *(_token("an AWS key id", start, r"[0-9A-Z]{16}(?![0-9A-Z])") for start in ("AKIA", "ASIA")),
    *(SecretShape("an AWS secret key", name, name + _AWS_SECRET) for name in _AWS_SECRET_NAMES),
    _token("a Google API key", "AIza", r"[\w-]{35,}"),
    _token("a Google access token", "ya29.", r"[\w.-]{20,}"),
    SecretShape("an Azure storage key", "AccountKey=", r"AccountKey=(?P<secret>[A-Za-z0-9/+=]{40,})"),
    *(_token("a GitHub token", f"gh{kind}_", r"[A-Za-z0-9]{30,}") for kind in "pousr"),
    _token("a GitHub token", "github_pat_", r"\w{22,}"),
    _token("a GitLab token", "glpat-", r"[\w-]{20,}"),
    _token("a Slack token", "xox", r"[a-z]-[A-Za-z0-9-]{10,}"),
    _token("a Slack token", "xapp-", r"\d-[A-Za-z0-9-]{10,}"),
    SecretShape("a Slack webhook", "hooks.slack.com/", r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,})"),
    SecretShape("a JSON Web Token", ".eyJ", r"eyJ(?<![\w-]eyJ)[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"),
    SecretShape("a private key", "PRIVATE KEY", rf"(?s)-----BEGIN {_KEY_BLOCK}.*?(?:-----END {_KEY_BLOCK}|\Z)"),
    SecretShape("a password in a URL", "://", r"://[^\s:/?#\"]{0,256}:(?P<secret>[^\s/\"]{1,512})@"),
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
PASSWORD_PATTERNS = (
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
NAMES_PASSWORD = re.compile(f"=(?<=[desDES]=)(?i:{'|'.join(f'(?<={end}=)' for end in _PASSWORD_ENDS)})", re.ASCII)


_MORE_AWS_SECRET_NAMES = ("secretAccessKey", "secret-access-key", "aws_secret_key", "AWS_SECRET_KEY")
_SESSION_TOKEN_NAMES = (
    *("session_token", "session-token", "SessionToken", "sessionToken", "SESSION_TOKEN"),
    *("security_token", "security-token", "SecurityToken", "Security-Token", "SECURITY_TOKEN"),
)
# Values may be lined up in a column. What follows is no class's name, as in an annotation, and no path.
_AFTER_NAME = r"(?!\W{1,32}(?:(?:[A-Z][a-z]{2,19}){6}|(?:/[a-z]{2,19}){5}))\W{1,32}?"
# Code that handles keys has their first line too, but no base64 after it.
_KEY_FOLLOWS = r"(?=(?:\W|(?<=\\)[nr]){0,16}[A-Za-z0-9+/]{12}|.{0,400}?[A-Za-z0-9+/]{40})"
_NARROWED = {
    "PRIVATE KEY": rf"(?s)-----BEGIN {_KEY_BLOCK}{_KEY_FOLLOWS}.*?(?:-----END {_KEY_BLOCK}|\Z)",
    # Not a template's stand-in, nor a port and a query that has an address in it, nor an image's tag and digest.
    "://": rf"://[^\s:/?#\"]{{0,256}}:(?!(?:{_STAND_IN})@(?![^\s/\"]{{0,512}}@)|\d+[?#])"
    r"(?P<secret>[^\s/\"]{1,512})@(?!sha256:)",
}
SHAPES = (
    *(
        shape._replace(pattern=_NARROWED.get(shape.marker, shape.pattern))
        for shape in FORMAT_1_SHAPES
        if shape.marker not in _AWS_SECRET_NAMES
    ),
    *(
        SecretShape("an AWS secret key", name, name + _AFTER_NAME + r"(?P<secret>[A-Za-z0-9/+]{40})")
        for name in _AWS_SECRET_NAMES + _MORE_AWS_SECRET_NAMES
    ),
    *(
        SecretShape("an AWS session token", name, name + _AFTER_NAME + r"(?P<secret>[A-Za-z0-9/+%]{40,}=*)")
        for name in _SESSION_TOKEN_NAMES
    ),
)

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Forms that neither words nor random data have by chance, so what stands around them does not count.
_SURE_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    rf"sk-(?:[a-z]{{2}}-)?(?:v1-)?(?:[0-9a-f]{{32}}|{_UUID})|sk-(?:proj|svcacct|admin|ant-[a-z]+\d\d)-[\w-]{{80}}"
    r"|[sr]k_(?:live|test)_[A-Za-z0-9]{24}|lsv2_[a-z]{2}_[0-9a-f]{32}|github_pat_[A-Za-z0-9]{22}_|ya29\.[\w-]{80}"
    r"|A[KS]IA[A-Z2-7]{16}|AIzaSy|xox[a-z]-\d{9}|xapp-\d-A"
    r"|(?:sk-[A-Za-z0-9]{48}|gsk_[A-Za-z0-9]{52}|xai-[A-Za-z0-9]{80}|gh._[A-Za-z0-9]{36})(?![\w-])"
    r"|hf_(?!(?:[A-Z][a-z]{2,19}){5})[A-Za-z]{34}(?![\w-]))",
    re.ASCII,
)
_NAMES_ITS_KIND = re.compile(r"(?:proj|svcacct|admin|ant|or|live|test|prod|dev)-")
_SLUG = re.compile(r"[a-z]{2,19}(?:[_-]+[a-z\d]{1,19}){2,}[_-]*|[A-Z]{2,19}(?:[_-]+[A-Z\d]{1,19}){2,}[_-]*")
# Hexadecimal digits make no word.
_WORD = re.compile(r"(?![a-f\d]+$)(?:[A-Z]?[a-z]{2,18}(?:[A-Z][a-z]{2,18})*|[A-Z]{2,19})")
_SHORTEST_SURE_WORD = 4
_LEAST_SHARE_OF_WORDS = 0.85
_SHORTEST_KEY = 20
_LONGEST_CHANCE_START = 4
_LONGEST_KEY = {"sk-": 256, "AIza": 64}
"""For the starts that are short enough to turn up in random data."""
# How much random data must stand right before a token to show that it is part of that. The usual alphabet of base64
# takes more, since its "/" is also in the paths of URLs.
_URL_SAFE_LEAD = re.compile(r"[\w-]{16,}", re.ASCII)
_USUAL_LEAD = re.compile(r"[A-Za-z0-9+/]{40,}")
LOOK_BACK = 64
"""How much of the text before a token tells anything."""
_LEAST_SHARE_OF_EACH_CASE = 0.15


def is_look_alike(before: str, marker: str, rest: str, after: str) -> bool:
    """Whether a token is only words, as in a link or a CSS class, or a piece of longer random data.

    `rest` is what follows its marker. `before` is the text that leads up to that, and `after` the next character.
    """
    if _SURE_KEY.search(marker + rest + after):
        return False
    if is_words(rest) or (marker == "sk-" and _is_slug(rest)):
        return True
    if len(marker) > _LONGEST_CHANCE_START:
        return False
    if len(rest) > _LONGEST_KEY.get(marker, len(rest)) and is_random(rest):
        return True
    backwards = before[::-1]
    lead = _URL_SAFE_LEAD.match(backwards) or (_USUAL_LEAD.match(backwards) if (marker + rest).isalnum() else None)
    return lead is not None and is_random(lead[0][::-1])


def _is_slug(text: str) -> bool:
    """Whether a text is short pieces in one case, such as a maker's name and a part number."""
    return bool(_SLUG.fullmatch(text)) and not _NAMES_ITS_KIND.match(text) and not re.search(_UUID, text)


def is_words(text: str) -> bool:
    """Whether a text is words that are joined by "-", "_" or capitals. Numbers and ids may be among them."""
    pieces = re.findall(r"[A-Za-z0-9]+", text)
    words = [piece for piece in pieces if _WORD.fullmatch(piece)]
    long_ids = [piece for piece in set(pieces).difference(words) if len(piece) >= _SHORTEST_KEY]
    if any(map(_has_both_cases, long_ids)):
        return False
    in_lower_case = takewhile(lambda piece: piece == piece.lower(), pieces)
    first_words = sum(len(piece) >= _SHORTEST_SURE_WORD and bool(_WORD.fullmatch(piece)) for piece in in_lower_case)
    # A key's prefix may be two words itself.
    if first_words >= (3 if long_ids else 2):
        return True
    others = [piece for piece in pieces if not piece.isdigit()]
    are_several = len(words) >= 2 or any(re.search("[a-z][A-Z]", word) for word in words)
    return are_several and sum(map(len, words)) >= _LEAST_SHARE_OF_WORDS * sum(map(len, others))


def is_random(text: str) -> bool:
    """Whether a text reads like base64 of random bytes."""
    return _has_both_cases(text) and not is_words(text)


def _has_both_cases(text: str) -> bool:
    return min(sum(map(str.isupper, text)), sum(map(str.islower, text))) >= _LEAST_SHARE_OF_EACH_CASE * len(text)
