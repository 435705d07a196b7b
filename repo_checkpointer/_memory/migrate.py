"""Rewriting a document at another version."""

from __future__ import annotations

from typing import Any

from .._migrations import Migrations, refuse_newer
from .._store.edits import user_name
from . import catalog
from .document import UNTOUCHED, View
from .shape import converted
from .values import NOTHING, clean


def migrate_document(entry: catalog.Entry, migrations: Migrations, target: int, *, dry_run: bool = False) -> int:
    document, where = entry.document, entry.document.where

    def convert(view: View) -> Any:
        if view.state is None and view.logged != NOTHING:
            raise document.missing(view)
        if view.state is None or (stored := view.schema_version) == target:
            return None
        refuse_newer(stored, migrations.version, where)
        state = clean(converted(view.state, migrations, stored, target, where), document.scanner, where, UNTOUCHED)
        # A project's schema file describes the newest version, and says nothing of the ones on the way.
        shape = entry.shape(target)
        if shape and (entry.schema is None or target in (migrations.version, shape.version)):
            schema = entry.schema or document.place.kept_schema(target)
            shape.check(state, where, f"That is at version {target}. Mend the steps, or the schema: {schema}")
        return state

    if (is_due := convert(document.read()) is not None) and not dry_run:
        with document.locked():
            if (state := convert(view := document.read())) is not None:
                reason = f"From schema version {view.schema_version} to {target}."
                document.write(document.settle(view), state, target, "migration", user_name(), reason)
    return int(is_due)
