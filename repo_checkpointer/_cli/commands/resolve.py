from __future__ import annotations

from typing import Any

import click

from ..._core.errors import SchemaError, UsageError
from ..._core.json import Json, parse_edited, tag_of
from ..._core.process import user_name
from ..._core.text import inline, safe, signature
from ..._store.attachments import Attachments
from ..._store.store import Store
from ..._views.calls import SHORT_ID, call_view
from ..context import Context, pass_context
from ..output import echo


@click.command()
@click.argument("prefix", metavar="CALL")
@click.option("--happened", is_flag=True, help="The effect took place. A retry skips the tool.")
@click.option("--did-not-happen", is_flag=True, help="Nothing took place. A retry runs the tool.")
@click.option("--result", metavar="JSON", help="With --happened: what the skipped tool returns. By default, null.")
@click.option("--by", metavar="NAME", help="Who is recorded as having settled it. By default, your user name.")
@pass_context
def command(
    context: Context, prefix: str, happened: bool, did_not_happen: bool, result: str | None, by: str | None
) -> None:
    """Settle a call in doubt, once you know what happened.

    CALL is the start of the call's id.
    """
    if happened == did_not_happen:
        raise click.UsageError("Pass either --happened or --did-not-happen.")
    if result is not None and not happened:
        raise click.UsageError("A call that did not happen has no --result.")
    if by is not None and (not by or safe(by) != by):
        raise click.UsageError("--by takes a name, in printable characters.")
    value = None if result is None else _parse(result)
    record = context.call_store.matching(prefix)[0].record
    if value is not None and tag_of(record["args"]) == "opaque":
        raise UsageError(
            "This call was stored with the program's own serializer, and --result would be stored in clear. "
            f"Settle it from the program: saver.ledger.resolve({record['id']!r}, happened=True, result=...)"
        )

    def encode(attachments: Attachments) -> Json:
        return None if value is None else _codec(context.store, attachments).encode(value, "--result", ("result",))

    call = call_view(context.call_store.resolve(record["id"], happened=happened, result=encode, by=by or user_name()))
    name = safe(f"{call['id'][:SHORT_ID]}  {signature(call['tool'], call['args'], 80)}")
    if happened:
        echo(f"{name} happened.\nA retry will not run it, and gets the result {safe(inline(call['result'], 80))}.")
    else:
        echo(f"{name} did not happen.\nA retry will run it.")


def _parse(result: str) -> Json:
    try:
        return parse_edited(result.encode(errors="surrogateescape"), "--result")
    except SchemaError as error:
        raise UsageError(f"""{error}\nText needs JSON's quotes inside the shell's: --result '"refunded"'""") from None


def _codec(store: Store, attachments: Attachments) -> Any:
    """A codec that needs none of the user's classes."""
    from ..._codec import Classes, Codec

    return Codec(attachments.vault, store.scanner, Classes(standins=True))
