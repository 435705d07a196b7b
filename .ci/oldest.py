"""Print pins for the oldest LangGraph that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
floors = dict(re.findall(r"^([\w-]+)>=([\d.]+)", "\n".join(project["dependencies"]), re.MULTILINE))
for name in ("langgraph", "langgraph-checkpoint", "langchain-core"):
    print(f"{name}=={floors[name]}")
