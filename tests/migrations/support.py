"""Steps and migration files that the tests share."""

from repo_checkpointer import Migrations
from tests.internals import Store, migrate_thread, open_thread

RENAME_FILE = """
from repo_checkpointer import Migrations

migrations = agent_state = notes = Migrations()

@migrations.up(2)
def up(state):
    if "blockers" in state:
        state["risks"] = state.pop("blockers")
    return state

@migrations.down(2)
def down(state):
    if "risks" in state:
        state["blockers"] = state.pop("risks")
    return state
"""


def steps(*up, down=()):
    migrations = Migrations()
    for version, step in enumerate(up, 2):
        migrations.up(version)(step)
    for version, step in enumerate(down, 2):
        migrations.down(version)(step)
    return migrations


def rename(old="blockers", new="risks"):
    return lambda state: {new if key == old else key: value for key, value in state.items()}


def rename_with_default(state):
    """As most people would write it."""
    state["risks"] = state.pop("blockers", [])
    return state


def migrate(location, migrations, target=None, **options):
    store = Store(location)
    try:
        return migrate_thread(open_thread(store, "t"), migrations, target or migrations.version, **options)
    finally:
        store.close()
