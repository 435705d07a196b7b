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

_PARTS = re.compile(r"[^:]+://(?P<login>[^@/]*@)?(?P<place>[^?]*)(?:\?(?P<query>.*))?", re.DOTALL)
_SEARCH_PATH = re.compile(r'(?:-c\s*|--)search[_-]path=(?:"([^"]*)"|([^\s,]*))', re.IGNORECASE)
_SCHEMA = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,62}")
_VARIABLES = {
    "service": "PGSERVICE",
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
    location: str
    schema: str
    settings: dict[str, str] = field(repr=False)


def parse_address(url: str) -> Address:
    settings, schema = _split(url)
    # The environment counts as it is now, so that the location stays true. A service's file outranks it.
    for key, variable in _VARIABLES.items():
        if key not in settings and (key == "service" or "service" not in settings) and os.environ.get(variable):
            settings[key] = os.environ[variable]
    if schema is None:
        paths = _SEARCH_PATH.findall(settings.get("options", ""))
        schema = (paths[-1][0] or paths[-1][1].lower()) if paths else "public"
    if not _SCHEMA.fullmatch(schema):
        raise UsageError(
            "The schema in the PostgreSQL URL must be 1 to 63 letters, digits, _ or -. Name one with ?schema=NAME."
        )
    return Address(_location(settings, schema), schema, _DEFAULTS | settings | {"client_encoding": "UTF8"})


def _split(url: str) -> tuple[dict[str, str], str | None]:
    """libpq's settings, and our own `schema`."""
    parts = _PARTS.fullmatch(url)
    assert parts
    login, place = parts["login"] or "", parts["place"]
    pairs = [pair for pair in (parts["query"] or "").split("&") if pair]
    schemas = [unquote(pair.partition("=")[2]) for pair in pairs if pair.startswith("schema=")]
    query = "&".join(pair for pair in pairs if not pair.startswith("schema="))
    settings = None
    # libpq would take the rest of a password with a bare @ or / for the host or the database, and print those.
    if "@" not in place and "?" not in login.partition(":")[0] and "\0" not in url:
        # Its complaint quotes the URL, so that must not even be the context of ours.
        with suppress(psycopg.Error, UnicodeError):
            settings = {k: str(v) for k, v in conninfo_to_dict(f"postgresql://{login}{place}?{query}").items() if v}
    if settings is None or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise UsageError(
            "The PostgreSQL URL cannot be read, and is not shown because it may hold a password. Its form is "
            "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?schema=NAME, and other options are libpq's. "
            "In a password or a name, write @ as %40, / as %2F, & as %26, % as %25 and a space as %20."
        )
    return settings, schemas[-1] if schemas else None


def _location(settings: dict[str, str], schema: str) -> str:
    """Only what tells one store from another, and what a pasted command needs to connect as safely."""
    user, host, port = (settings.get(key, "") for key in ("user", "host", "port"))
    query: dict[str, str] = {key: settings[key] for key in ("service", "hostaddr") if key in settings}
    database = settings.get("dbname", "" if "service" in query else user)
    if port == "5432" and "service" not in query:
        port = ""
    if re.fullmatch(r"[\w.-]+", host, re.ASCII) and "," not in port:
        server = host.lower() + (f":{port}" if port else "")
    else:
        server = ""
        host = os.path.normpath(host) if host.startswith("/") else host
        query |= {key: value for key, value in (("host", host), ("port", port)) if value}
    if settings.get("sslmode") in ("require", "verify-ca", "verify-full"):
        query |= {key: settings[key] for key in ("sslmode", "sslrootcert", "sslcert", "sslkey") if key in settings}
    if schema != "public":
        query["schema"] = schema
    login = f"{quote(user, safe='')}@" if user else ""
    options = f"?{urlencode(query, safe='/,:', quote_via=quote)}" if query else ""
    return f"postgresql://{login}{server}/{quote(database, safe='')}{options}"
