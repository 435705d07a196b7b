"""What the command line and the report show. Views write nothing, and need none of the user's classes.

A view is plain JSON, and `--json` prints it as it is. So the keys of the `TypedDict`s here are a public interface.
"""
