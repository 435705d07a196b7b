"""A store in PostgreSQL, for workers on many machines. Importing this needs psycopg."""

from .storage import PostgresStorage

__all__ = ["PostgresStorage"]
