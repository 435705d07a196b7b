"""The ledger's oracle: generated programs, under generated disturbances, judged against an undisturbed run.

grammar   Hypothesis strategies for examples, which are plain data
world     the outside world: it records effects and results, and sets off the disturbances
actions   the guarded functions, methods and tools that programs call
clients   the receivers of those methods
programs  builds graphs, subgraphs and tasks from an example
customers builds the nodes whose calls are not the same in every attempt
agents    builds agents and tool loops
guards    the ledger with its saver, and the stand-ins to compare it with
driver    runs a program to its end, as an operator would
judge     compares a disturbed run with the undisturbed one
shrink    makes a failing example small
"""
