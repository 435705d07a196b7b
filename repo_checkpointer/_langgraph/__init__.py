"""The adapter for LangGraph and LangChain: the checkpointer, and what a guarded call knows of its graph.

When a new LangGraph fails, look first at the private names in `compat.py`. A name that has gone is a `VersionError` in
the feature that needs it. Then look at `_codec/langchain.py` (stored values), `_threads/channels.py` and
`_threads/routing.py` (what runs next), `tools.py` and `middleware.py` (tools), `run_input.py` and `approvals.py`
(answers), `replay/hooks.py`, and `_transfer/adapters.py` (the official savers' tables).

LangGraph tells a saver neither a run's input nor an update's `as_node`, so `compat.py` reads those from the caller's
stack frame. Behind a wrapper that moves the call to another OS thread, a `__copy__` begins a new step.
"""
