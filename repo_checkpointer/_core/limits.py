"""Sizes past which a save or a read is refused, and past which a value becomes an artifact."""

# Refusing these keeps a file from a pull request from exhausting the stack or the memory.
MAX_NESTING = 255
MAX_VALUE_BYTES = 256 << 20
MAX_LINE_BYTES = 16 << 20
MAX_ITEMS = 16 << 20

ARTIFACT_TEXT_BYTES = 16 << 10
ARTIFACT_JSON_BYTES = 64 << 10
