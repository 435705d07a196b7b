"""The receivers of a `method` call, in the forms that real clients have. Two of the call's options choose one:

held    where the address is: in an attribute (the default), in a `nested` object, in a `url`, or in a `closure`
drift   what else differs each time: a `token`, a `session`, the time when it was `created` as a number or when it
        was `checked` as text, or the `count` of a client that lives as long as its process
"""

import itertools
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

from pydantic import HttpUrl

from .world import Deed

COUNTS = itertools.count(1000)
"""None stands in the state, and none comes twice. Either would rightly be taken for an id."""


class Clients:
    """The clients of one process. `body` has a deed's effect, and `once` guards a sync or async function."""

    def __init__(self, mode, body, once):
        self._mode, self._body, self._once = mode, mode.node(body), once
        self._long_lived = {}

        async def send(self, n: int):
            return await body(Deed("method", n, address_of(self)))

        send.__qualname__ = "Client.send"
        self._class = type("Client", (), {"send": once(mode.node(send))})

    def sender(self, call, to):
        """The guarded function for one try at this call."""
        held, drift = call.get("held"), call.get("drift")
        if held == "closure":
            return self._closure(to)
        client = self._class()
        vars(client).update(address_fields(held, to), **renewed_fields(drift))
        if drift == "count":
            client = self._long_lived.setdefault((held, to), client)
            client.lookups = next(COUNTS)
        return client.send

    def _closure(self, to):
        body = self._body

        def post(n: int):
            return body(Deed("method", n, to))

        async def apost(n: int):
            return await body(Deed("method", n, to))

        return self._once(apost if self._mode.is_async else post)


def address_fields(held, to):
    if held == "nested":
        return {"account": SimpleNamespace(owner={"name": to})}
    if held == "url":
        return {"url": HttpUrl(f"https://{to}.invalid")}
    return {"to": to}


def address_of(client):
    if hasattr(client, "account"):
        return client.account.owner["name"]
    if hasattr(client, "url"):
        return client.url.host.removesuffix(".invalid")
    return client.to


def renewed_fields(drift):
    fields = {
        "token": {"access_token": uuid4().hex},
        "session": {"session_id": uuid4().hex},
        "created": {"created_at": time.time()},
        "checked": {"checked": datetime.now(UTC).isoformat()},
    }
    return fields.get(drift, {})
