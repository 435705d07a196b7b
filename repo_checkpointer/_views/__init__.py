"""What the command line and the report show, as JSON. Views write nothing, and need none of the user's classes."""
