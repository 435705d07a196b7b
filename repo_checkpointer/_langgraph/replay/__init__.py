"""Testing today's code against recorded threads. `Threads` imports these modules on first use.

api           `replay` and `areplay`
record        what a thread's log says of each step and task
player        starts the graph where each recorded run began, and answers its questions
checkpointer  gives the graph the recorded checkpoints, and saves nothing
steps, tasks  compare each task and step with the record
compare       when two values are the same but for new ids and times
stand_ins     answers models and tools from the record, and `guarded` does so for guarded calls
stage         what all those share, with the differences
scratch       copies of facts, blocks and documents
hooks         the private names of LangGraph and LangChain by which all that gets in
recorder      the callback that records model calls
check, parts  whether unfinished threads could resume
"""
