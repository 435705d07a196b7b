"""For the OpenAI Agents SDK: `RepoSession`, a session in the repo, whose runs can be killed and do not pay twice.

It needs the extra `openai-agents`, and imports no LangGraph.
"""

from importlib.util import find_spec as _find_spec

from .._core.errors import install_advice as _install_advice

if not (_find_spec("agents") and _find_spec("openai")):
    raise ImportError(f"This needs the OpenAI Agents SDK. {_install_advice('openai-agents')}", name="agents")

from ._approvals import Approval
from ._session import RepoSession

__all__ = ["Approval", "RepoSession"]
