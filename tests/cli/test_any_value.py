import tempfile
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, RemoveMessage

from repo_checkpointer import RepoSaver
from tests.cli.stories import data, out
from tests.support import put

# Words that make a value look like a message, a tag or an Overwrite, without being one.
WORDS = st.sampled_from(
    "role content type id name args text function arguments tool_calls user ai tool chat remove "  # noqa: SIM905
    "$type class fields items value __overwrite__".split()
)
LEAVES = st.sampled_from([None, True, 1, 1.0, "", "\ud800", 3**90, float("nan"), b"\0", Decimal(1), frozenset("ab")])
MESSAGES = st.builds(lambda text, id: AIMessage(text, id=id), WORDS, st.none() | WORDS) | WORDS.map(RemoveMessage)
VALUES = st.recursive(
    WORDS | LEAVES | MESSAGES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(WORDS | st.just(7), inner, max_size=3)
        | st.fixed_dictionaries({"role": WORDS, "content": inner}, optional={"tool_calls": inner, "id": inner})
    ),
    max_leaves=8,
)


@settings(max_examples=40)
@given(st.lists(VALUES, max_size=3), st.lists(VALUES, max_size=3) | VALUES)
def test_any_value_can_be_shown_and_differs_only_from_another(old, new):
    with tempfile.TemporaryDirectory() as folder, RepoSaver(folder) as saver:
        saved = None
        for step, value in enumerate((old, new, new)):
            saved = put(saver, {"messages": value}, parent=saved, metadata={"source": "loop", "step": step})
        saver.put_writes(saved, [("messages", old), ("__interrupt__", [new])], "task", "~__pregel_pull, node")
        assert data(folder, "diff", "t")["changes"] == []
        if not data(folder, "diff", "t", "0")["changes"]:
            assert data(folder, "show", "t", "0")["values"] == data(folder, "show", "t")["values"]
        assert out(folder, "show", "t").startswith("t  done")
        assert len(out(folder, "log", "t").splitlines()) >= 4
        assert out(folder, "report", "-o", "-").rstrip().endswith("</html>")
