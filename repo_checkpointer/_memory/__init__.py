"""Repo memory: small JSON documents under a schema, each with an event log, and blocks of Markdown."""
