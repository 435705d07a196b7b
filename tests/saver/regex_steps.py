"""Counting the work of a regular expression, with no clock.

`re` has no counter, and its checks for signals leave out its innermost loops. So this walks a pattern's own parse
tree, backtracking in the order that `re` does, and counts each thing that it tries. It takes none of the engine's
short cuts, and fails unless it finds the same matches.
"""

import re
import sys
from collections import Counter
from itertools import islice
from re import _compiler, _parser


def patterns_run_by(function, *args):
    """How often a call uses each compiled pattern."""
    runs = Counter()

    def notice(frame, event, called):
        owner = getattr(called, "__self__", None)
        if event == "c_call" and isinstance(owner, re.Pattern):
            runs[owner] += 1

    before = sys.getprofile()
    sys.setprofile(notice)
    try:
        function(*args)
    finally:
        sys.setprofile(before)
    return runs


def steps_to_scan(pattern, text):
    """The steps that it takes to find every match of a pattern that matches no empty text."""
    matcher = Matcher(text)
    ends = matcher.sequence(_parser.parse(pattern.pattern, pattern.flags), pattern.flags)
    spans = []
    start = 0
    while start < len(text):
        end = next(ends(start), None)
        if end is None:
            start += 1
        else:
            assert end > start
            spans.append((start, end))
            start = end
    assert spans == [match.span() for match in pattern.finditer(text)]
    return matcher.steps


class Matcher:
    """Turns each part of a parse tree into a function from a position to every end of a match there, best first."""

    def __init__(self, text):
        self.text = text
        self.steps = 0

    def sequence(self, nodes, flags):
        if not nodes:
            return lambda at: iter([at])
        first = self.node(*nodes[0], flags)
        if len(nodes) == 1:
            return first
        rest = self.sequence(nodes[1:], flags)
        return lambda at: (end for middle in first(at) for end in rest(middle))

    def node(self, kind, value, flags):
        match kind.name, value:
            case "LITERAL" | "NOT_LITERAL" | "IN" | "ANY" | "AT", _:
                return self.single(kind, value, flags)
            case "SUBPATTERN", (_, added, removed, inner):
                return self.sequence(inner, (flags | added) & ~removed)
            case "BRANCH", (_, alternatives):
                branches = [self.sequence(inner, flags) for inner in alternatives]
                return lambda at: (end for branch in branches for end in branch(at))
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                return repeat(self.sequence(inner, flags), least, most, lazy=kind.name == "MIN_REPEAT")
            case "POSSESSIVE_REPEAT", (least, most, inner):
                greedy = repeat(self.sequence(inner, flags), least, most, lazy=False)
                return lambda at: islice(greedy(at), 1)
            case "ASSERT" | "ASSERT_NOT", (direction, inner):
                back = inner.getwidth()[0] if direction < 0 else 0
                return look_around(self.sequence(inner, flags), back, wanted=kind.name == "ASSERT")
        raise NotImplementedError(kind)

    def single(self, kind, value, flags):
        """One character or one anchor is one step, and `re` itself says whether it fits."""
        fits = _compiler.compile(_parser.SubPattern(_parser.State(), [(kind, value)]), flags).match

        def ends(at):
            self.steps += 1
            found = fits(self.text, at)
            if found:
                yield found.end()

        return ends


def repeat(once, least, most, *, lazy):
    def ends(at):
        # A stack of its own, since a repeat can be longer than Python's.
        stack = [(at, once(at))]
        if lazy and least == 0:
            yield at
        while stack:
            position, further = stack[-1]
            count = len(stack) - 1
            end = next(further, None) if count < most else None
            if end is None:
                stack.pop()
                if not lazy and count >= least:
                    yield position
            else:
                assert end > position
                stack.append((end, once(end)))
                if lazy and count + 1 >= least:
                    yield end

    return ends


def look_around(inner, back, *, wanted):
    def ends(at):
        matches = at >= back and next(inner(at - back), None) is not None
        if matches == wanted:
            yield at

    return ends
