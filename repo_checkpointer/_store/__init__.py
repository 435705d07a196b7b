"""A store and its threads, as JSON. Nothing here needs a user's classes or graph."""
