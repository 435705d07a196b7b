"""One module a command, each with a click command named `command`. A trailing `_` is no part of its name."""
