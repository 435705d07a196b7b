"""The adapter for LangGraph and LangChain: the checkpointer, and what a guarded call knows of its graph."""
