"""Testing today's code against recorded threads. `Threads` imports these modules on first use.

record      what a thread's log says of each step and task
player      runs the graph through those steps, and compares as it goes
stand_ins   answers models, tools and guarded calls from the record
scratch     copies of facts, blocks and documents
compare     when two values are the same but for new ids and times
hooks       the private names of LangGraph and LangChain by which all that gets in
recorder    the callback that records model calls
check       whether unfinished threads could resume
"""
