"""The private names that tests and benchmarks use, so that moving one changes this table alone.

Each is imported on first use: many tests start a process, and some look at what it has loaded.
"""

import pkgutil

# `module:name`, or a whole module for a test that patches it.
HOMES = {
    "main": "_cli:main",
    "Decoder": "_codec.decode:Decoder",
    "Classes": "_codec:Classes",
    "Codec": "_codec:Codec",
    "ITEM_WEIGHT": "_history.changes:ITEM_WEIGHT",
    "apply_change": "_history.changes:apply_change",
    "weigh": "_history.changes:weigh",
    "Composer": "_history.compose:Composer",
    "NewWrite": "_history.compose:NewWrite",
    "Differ": "_history.diff:Differ",
    "Earlier": "_history.diff:Earlier",
    "window": "_history.window",
    "ABSENT": "_json:ABSENT",
    "digest": "_json:digest",
    "dumps": "_json:dumps",
    "loads": "_json:loads",
    "pretty": "_json:pretty",
    "walk": "_json:walk",
    "MAX_LINE_BYTES": "_limits:MAX_LINE_BYTES",
    "seal": "_lines:seal",
    "check_documents": "_memory.check:check_documents",
    "patches": "_memory.patches",
    "draw": "_report.picture:draw",
    "Place": "_runs:Place",
    "level_at": "_runs:level_at",
    "Scanner": "_secrets:Scanner",
    "Vault": "_secrets:Vault",
    "appending": "_storage.appending",
    "Disk": "_storage.disk:Disk",
    "files": "_storage.files",
    "locks": "_storage.locks",
    "logfile": "_storage.logfile",
    "connections": "_storage.postgres.connections",
    "sqlite": "_storage.sqlite",
    "Cursor": "_storage:Cursor",
    "FileStorage": "_storage:FileStorage",
    "START": "_storage:START",
    "open_storage": "_storage:open_storage",
    "Amendment": "_store.amend:Amendment",
    "set_value": "_store.assign:set_value",
    "read_cache": "_store.cache:read_cache",
    "write_cache": "_store.cache:write_cache",
    "FORMAT": "_store.layout:FORMAT",
    "log": "_store.log",
    "Log": "_store.log:Log",
    "migrate_thread": "_store.migrate:migrate_thread",
    "store": "_store.store",
    "Store": "_store.store:Store",
    "thread": "_store.thread",
    "Thread": "_store.thread:Thread",
    "open_official": "_transfer.official:open_official",
    "repair": "_upkeep.repair:repair",
    "Retention": "_upkeep.retention:Retention",
    "verify": "_upkeep.verify:verify",
    "Schema": "_validation:Schema",
    "builtin": "_validation:builtin",
    "Timeline": "_views.timeline:Timeline",
}


def __getattr__(name):
    if name not in HOMES:
        raise AttributeError(f"{name} is not in the table of private names")
    return pkgutil.resolve_name(f"repo_checkpointer.{HOMES[name]}")
