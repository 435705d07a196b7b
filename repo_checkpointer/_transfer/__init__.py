"""Copying threads to and from other savers, and whole stores between back ends.

`threads` copies a thread: it reads and writes each saver through `adapters`, asks `plan` what the target lacks, and
has `translate` put each checkpoint in the target's terms. For the command line, which lacks the user's program,
`official` opens the official savers with the stand-in of `serializer`. `facts` copies to and from the official
stores, `sessions` copies from the Agents SDK's `SQLiteSession`, and `stores` copies a whole store of ours.
"""
