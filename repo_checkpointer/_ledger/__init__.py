"""The idempotency ledger: no retry repeats a side effect, and no real call is skipped. It knows no framework.

`Ledger.once` wraps a function (guard.py). Each entry into it is an `Attempt` (attempt.py), which decides whether the
body runs, and records that in a `CallLog`. What it needs from a framework, it asks of an `Adapter` and a `CallSite`.
"""

ADAPTERS: dict[str, str] = {}
"""By a framework's module: its `Adapter`, as `module:class`. The package's own `__init__` fills this in."""
OF_EXTRAS: set[str] = set()
"""Those of the modules that may not be installed."""
