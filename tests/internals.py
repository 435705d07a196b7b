"""The private names that tests and benchmarks use, so that moving one changes this table alone.

Each is imported on first use: many tests start a process, and some look at what it has loaded.
"""

import pkgutil

# `module:name`, or a whole module for a test that patches it.
HOMES = {
    "main": "_cli:main",
    "Decoder": "_codec.decode:Decoder",
    "encoded_classes": "_codec.classes:_ENCODED",
    "Classes": "_codec:Classes",
    "Codec": "_codec:Codec",
    "UnloadedObject": "_codec:UnloadedObject",
    "PastLimitError": "_core.errors:PastLimitError",
    "ITEM_WEIGHT": "_threads.changes:ITEM_WEIGHT",
    "apply_change": "_threads.changes:apply_change",
    "weigh": "_threads.changes:weigh",
    "LineBuilder": "_threads.lines:LineBuilder",
    "NewWrite": "_threads.lines:NewWrite",
    "Differ": "_threads.diff:Differ",
    "Earlier": "_threads.diff:Earlier",
    "window": "_threads.window",
    "ABSENT": "_core.json:ABSENT",
    "digest": "_core.json:digest",
    "dumps": "_core.json:dumps",
    "loads": "_core.json:loads",
    "pretty": "_core.json:pretty",
    "walk": "_core.json:walk",
    "MAX_LINE_BYTES": "_core.limits:MAX_LINE_BYTES",
    "seal": "_store.lines:seal",
    "check_documents": "_maintenance.documents:check_documents",
    "patch_between": "_memory.events:patch_between",
    "draw": "_views.report:draw",
    "Namespace": "_langgraph.runs:Namespace",
    "progress_of": "_langgraph.runs:progress_of",
    "CallStore": "_ledger.call_store:CallStore",
    "Scanner": "_core.secrets:Scanner",
    "Vault": "_core.secrets:Vault",
    "Disk": "_backends.disk:Disk",
    "files": "_backends.files",
    "locks": "_backends.locks",
    "logfile": "_backends.logfile",
    "connections": "_backends.postgres_pool",
    "sqlite": "_backends.sqlite",
    "Cursor": "_backends:Cursor",
    "FileStorage": "_backends:FileStorage",
    "LOG_START": "_backends:LOG_START",
    "open_storage": "_backends:open_storage",
    "Amendment": "_threads.amend:Amendment",
    "set_value": "_threads.assign:set_value",
    "read_cache": "_store.cache:read_cache",
    "write_cache": "_store.cache:write_cache",
    "FORMAT": "_store.layout:FORMAT",
    "log": "_store.log",
    "ThreadLog": "_threads.log:ThreadLog",
    "migrate_thread": "_threads.migrate:migrate_thread",
    "store": "_store.store",
    "Store": "_store.store:Store",
    "open_thread": "_threads.thread:open_thread",
    "schedule": "_threads.schedule",
    "snapshot": "_threads.snapshot",
    "Thread": "_threads.thread:Thread",
    "open_official": "_transfer.official:open_official",
    "StandinSerializer": "_transfer.serializer:StandinSerializer",
    "KINDS": "_maintenance.kinds:KINDS",
    "LogKind": "_maintenance.logs:LogKind",
    "Log": "_store.log:Log",
    "repair": "_maintenance.verify:repair",
    "Retention": "_maintenance.retention:Retention",
    "verify": "_maintenance.verify:verify",
    "Schema": "_core.schema:Schema",
    "builtin_schema": "_core.schema:builtin_schema",
    "Timeline": "_views.timeline:Timeline",
}


def __getattr__(name):
    if name not in HOMES:
        raise AttributeError(f"{name} is not in the table of private names")
    return pkgutil.resolve_name(f"repo_checkpointer.{HOMES[name]}")
