"""Reading a PostgreSQL URL without ever repeating its password."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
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
_OWN_OPTIONS = ("schema", "pool_size")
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
    database: str
    """The location without the schema, for messages about connections, which the stores of a database share."""
    schema: str
    settings: dict[str, str] = field(repr=False)
    pool_size: int | None = None


def parse_address(url: str, environment: Mapping[str, str] = os.environ) -> Address:
    """Read a URL as libpq does, with our own options `schema` and `pool_size`."""
    settings, own = _split(url)
    _add_environment(settings, environment)
    schema = own.get("schema")
    if schema is None:
        schema = _schema_in_options(settings.get("options", ""))
    if not _SCHEMA.fullmatch(schema):
        raise UsageError(
            "The schema in the PostgreSQL URL must be 1 to 63 letters, digits, _ or -.",
            where="the PostgreSQL URL",
            fix="Name one with ?schema=NAME.",
        )
    size = own.get("pool_size")
    if size is not None and not re.fullmatch(r"[1-9][0-9]{0,3}", size):
        raise UsageError(
            "The pool_size in the PostgreSQL URL must be a number from 1 to 9999.",
            where="the PostgreSQL URL",
            fix="Write it as in postgresql://HOST/DATABASE?pool_size=4, or leave it out.",
        )
    complete = _DEFAULTS | settings | {"client_encoding": "UTF8"}
    database = _location(settings, _DEFAULT_SCHEMA)
    return Address(_location(settings, schema), database, schema, complete, int(size) if size else None)


def _add_environment(settings: dict[str, str], environment: Mapping[str, str]) -> None:
    """Fill in what the URL leaves out. Later changes of the environment do not count, so the location stays true."""
    if environment.get("PGSERVICE"):
        settings.setdefault("service", environment["PGSERVICE"])
    if "service" in settings:
        return  # A service's file outranks the environment.
    for key, variable in _VARIABLES.items():
        if environment.get(variable):
            settings.setdefault(key, environment[variable])


def _schema_in_options(options: str) -> str:
    """The first schema of the last `search_path` that libpq's `options` set, or else the default."""
    paths = _SEARCH_PATH.findall(options)
    if not paths:
        return _DEFAULT_SCHEMA
    quoted, bare = paths[-1]
    return str(quoted or bare.lower())


def _split(url: str) -> tuple[dict[str, str], dict[str, str]]:
    """The settings that a URL gives libpq, and our own options."""
    parts = _PARTS.fullmatch(url)
    assert parts
    login = parts["login"] or ""
    target = parts["target"]
    pairs = [pair.partition("=") for pair in (parts["query"] or "").split("&") if pair]
    own = {key: unquote(value) for key, _, value in pairs if key in _OWN_OPTIONS}
    query = "&".join("".join(pair) for pair in pairs if pair[0] not in _OWN_OPTIONS)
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
    return settings, own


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
