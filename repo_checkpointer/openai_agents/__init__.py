"""For the OpenAI Agents SDK: `RepoSession`, a session in the repo, whose runs can be killed and do not pay twice.

It needs the extra `openai-agents`, and imports no LangGraph.
"""

from importlib.util import find_spec as _find_spec

from .._core.errors import install_advice as _install_advice


def _check_sdk() -> None:
    found = _find_spec("agents")
    if found and not (found.submodule_search_locations and _find_spec("agents.run_internal")):
        cause = f"This needs the OpenAI Agents SDK, and here `agents` is {found.origin or 'a folder'}."
        raise ImportError(f"{cause} Rename that if it is yours, or else upgrade openai-agents.", name="agents")
    if not (found and _find_spec("openai")):
        raise ImportError(f"This needs the OpenAI Agents SDK. {_install_advice('openai-agents')}", name="agents")


_check_sdk()

from ._approvals import Approval  # noqa: E402
from ._session import RepoSession  # noqa: E402

__all__ = ["Approval", "RepoSession"]
