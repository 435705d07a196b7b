"""Reading a PostgreSQL URL without ever repeating its password."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .._core.errors import UsageError

_PARTS = re.compile(r"[^:]+://(?P<login>[^@/]*@)?(?P<target>[^?]*)(?:\?(?P<query>.*))?", re.DOTALL)
_SEARCH_PATH = re.compile(r'(?:-c\s*|--)search[_-]path=(?:"([^"]*)"|([^\s,]*))', re.IGNORECASE)
_SCHEMA = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,62}")
_DEFAULT_SCHEMA = "public"
_DEFAULT_PORT = "5432"
_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "dbname": "PGDATABASE",
    "user": "PGUSER",
    "options": "PGOPTIONS",
    "connect_timeout": "PGCONNECT_TIMEOUT",
}
_DEFAULTS = {
    "fallback_application_name": "repo-checkpointer",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}


@dataclass(frozen=True)
class Address:
    """Where a PostgreSQL store is. `location` may be shown; `settings` are libpq's, and may hold a password."""

    location: str
    schema: str
    settings: dict[str, str] = field(repr=False)


def parse_address(url: str) -> Address:
    """Read a URL as libpq does, with our own option `schema`."""
    settings, schema = _split(url)
    _add_environment(settings)
    if schema is None:
        schema = _schema_in_options(settings.get("options", ""))
    if not _SCHEMA.fullmatch(schema):
        raise UsageError(
            "The schema in the PostgreSQL URL must be 1 to 63 letters, digits, _ or -.",
            where="the PostgreSQL URL",
            fix="Name one with ?schema=NAME.",
        )
    return Address(_location(settings, schema), schema, _DEFAULTS | settings | {"client_encoding": "UTF8"})


def _add_environment(settings: dict[str, str]) -> None:
    """Fill in what the URL leaves out. The environment counts as it is now, so that the location stays true."""
    if os.environ.get("PGSERVICE"):
        settings.setdefault("service", os.environ["PGSERVICE"])
    if "service" in settings:
        return  # A service's file outranks the environment.
    for key, variable in _VARIABLES.items():
        if os.environ.get(variable):
            settings.setdefault(key, os.environ[variable])


def _schema_in_options(options: str) -> str:
    """The first schema of the last `search_path` that libpq's `options` set, or else the default."""
    paths = _SEARCH_PATH.findall(options)
    if not paths:
        return _DEFAULT_SCHEMA
    quoted, bare = paths[-1]
    return str(quoted or bare.lower())


def _split(url: str) -> tuple[dict[str, str], str | None]:
    """The settings that a URL gives libpq, and our own `schema` if it names one."""
    parts = _PARTS.fullmatch(url)
    assert parts
    login = parts["login"] or ""
    target = parts["target"]
    pairs = [pair for pair in (parts["query"] or "").split("&") if pair]
    schemas = [unquote(pair.partition("=")[2]) for pair in pairs if pair.startswith("schema=")]
    query = "&".join(pair for pair in pairs if not pair.startswith("schema="))
    settings = None
    # libpq would take the rest of a password with a bare @ or / for the host or the database, and print those.
    if "@" not in target and "?" not in login.partition(":")[0] and "\0" not in url:
        # Its complaint quotes the URL, so that must not even be the context of ours.
        with suppress(psycopg.Error, UnicodeError):
            parsed = conninfo_to_dict(f"postgresql://{login}{target}?{query}")
            settings = {key: str(value) for key, value in parsed.items() if value}
    if settings is None or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise UsageError(
            "The PostgreSQL URL cannot be read, and is not shown because it may hold a password.",
            where="The PostgreSQL URL",
            fix="Its form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE?schema=NAME, and other options are libpq's. "
            "In a password or a name, write @ as %40, / as %2F, & as %26, % as %25 and a space as %20.",
        )
    return settings, schemas[-1] if schemas else None


def _location(settings: dict[str, str], schema: str) -> str:
    """A store's URL for messages and commands.

    It has only what tells one store from another, and what a pasted command needs to connect as safely.
    """
    user, host, port = (settings.get(key, "") for key in ("user", "host", "port"))
    query: dict[str, str] = {key: settings[key] for key in ("service", "hostaddr") if key in settings}
    database = settings.get("dbname", "" if "service" in query else user)
    if port == _DEFAULT_PORT and "service" not in query:
        port = ""
    if re.fullmatch(r"[\w.-]+", host, re.ASCII) and "," not in port:
        server = host.lower() + (f":{port}" if port else "")
    else:
        # A socket's folder, an IPv6 address or several hosts go into the query.
        server = ""
        host = os.path.normpath(host) if host.startswith("/") else host
        query |= {key: value for key, value in (("host", host), ("port", port)) if value}
    if settings.get("sslmode") in ("require", "verify-ca", "verify-full"):
        query |= {key: settings[key] for key in ("sslmode", "sslrootcert", "sslcert", "sslkey") if key in settings}
    if schema != _DEFAULT_SCHEMA:
        query["schema"] = schema
    login = f"{quote(user, safe='')}@" if user else ""
    options = f"?{urlencode(query, safe='/,:', quote_via=quote)}" if query else ""
    return f"postgresql://{login}{server}/{quote(database, safe='')}{options}"
