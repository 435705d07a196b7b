"""LangGraph's checkpointer interface on a store."""
