"""Sizes past which a save or a read is refused, and past which a value becomes an artifact."""

# Refusing these keeps a file from a pull request from exhausting the stack or the memory.
MAX_NESTING = 255
MAX_JSON_NESTING = 420
"""A tuple or an object takes two levels of JSON. Whatever walks JSON may use two stack frames a level, and no more."""
MAX_VALUE_BYTES = 256 << 20
MAX_LINE_BYTES = 16 << 20
MAX_ITEMS = 16 << 20

ITEM_BYTES = 32
"""The size of a value is that of its text, and this much for each item of a list or an object."""
MAX_TOTAL_BYTES = MAX_ITEMS * ITEM_BYTES
"""Of all the values in one save, where a shared part counts once."""
MAX_EXPANDED_BYTES = 64 << 30
"""Of one value, where a shared part counts wherever it stands. A program that walks the value does that much work."""

MAX_FACTS = 250_000
"""In one namespace, whose facts a process holds in memory."""
MAX_LABELS = 16
MAX_NAME_LENGTH = 4096
"""Of a fact's key, and of a namespace's label."""

ARTIFACT_TEXT_BYTES = 16 << 10
ARTIFACT_JSON_BYTES = 64 << 10
