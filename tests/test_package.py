"""The package as users get it: built, installed elsewhere, and shown off."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib

import jsonschema
import pytest

import repo_checkpointer
from repo_checkpointer import openai_agents
from tests.internals import install_advice, walk
from tests.support import ROOT, git

SCHEMAS = sorted((ROOT / "schemas").glob("*.json"))

PROGRAM = """
import repo_checkpointer
from langgraph.graph import START, MessagesState, StateGraph

builder = StateGraph(MessagesState).add_node("model", lambda state: {"messages": [("ai", "hello")]})
graph = builder.add_edge(START, "model").compile(checkpointer=repo_checkpointer.RepoSaver())
graph.invoke({"messages": []}, {"configurable": {"thread_id": "installed"}})
print(repo_checkpointer.__file__)
"""
SESSION_PROGRAM = """
import asyncio
from repo_checkpointer.openai_agents import RepoSession

asyncio.run(RepoSession("ann").add_items([{"role": "user", "content": "Hello."}]))
"""


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(tmp_path, source):
    project, site, work = (tmp_path / name for name in ("project", "site", "work"))
    for name in ("repo_checkpointer", "schemas"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", project)
        requirement = next(project.glob("dist/*.whl"))
    else:
        for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
            git(project, *step)
        requirement = f"git+{project.as_uri()}"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)
    shutil.rmtree(project)

    work.mkdir()
    there = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", PROGRAM, **there).startswith(str(site))
    assert "installed" in run(site / "bin/repo-checkpointer", "threads", **there)
    if source == "wheel":
        run(sys.executable, "-c", SESSION_PROGRAM, **there)
        assert "Hello." in run(site / "bin/repo-checkpointer", "show", "ann", **there)
    run(site / "bin/repo-checkpointer", "report", "-o", "report.html", **there)
    assert (site / "repo_checkpointer/py.typed").exists()
    assert sorted(path.name for path in (site / "repo_checkpointer/schemas").iterdir()) == [p.name for p in SCHEMAS]


def test_the_advice_for_a_missing_extra_names_its_packages():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    [everything] = extras["all"]
    for extra in everything.removeprefix("repo-checkpointer[").removesuffix("]").split(","):
        assert shlex.split(install_advice(extra)) == ["Run:", "pip", "install", *extras[extra]]


def test_the_demo_pays_once_and_can_be_run_twice(tmp_path):
    for _ in range(2):
        output = run(sys.executable, ROOT / "examples/refund_demo.py", cwd=tmp_path)
        assert (tmp_path / ".demo/bank.txt").read_text() == "order 17: 40 EUR\n"
        assert '"status": "done"' in output and output.endswith("The customer was paid once.\n")


@pytest.mark.parametrize("path", SCHEMAS, ids=lambda path: path.name)
def test_a_schema_is_valid_described_and_closed(path):
    schema = json.loads(path.read_bytes())
    assert schema["$schema"] == "https://json-schema.org/draft/2020-12/schema"
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["description"]
    for part in walk(schema):
        if type(part) is dict and part.get("type") == "object" and "allOf" not in part:
            assert part["additionalProperties"] not in (True, {})
            assert all(field.keys() & {"description", "$ref"} for field in part.get("properties", {}).values())


def test_the_public_names_are_the_promised_ones():
    errors = [
        "Budget",
        "Conflict",
        "Corruption",
        "Encoding",
        "InDoubt",
        "Lease",
        "Missing",
        "Schema",
        "Storage",
        "Usage",
        "Version",
    ]
    others = [
        "Call",
        "Ledger",
        "MemoryBlocks",
        "Migrations",
        "Outcome",
        "RepoSaver",
        "RepoStore",
        "StateManager",
        "WorkingMemory",
        "copy_store",
        "copy_threads",
        "memory_tools",
    ]
    assert set(repo_checkpointer.__all__) == {"RepoCheckpointerError", *(f"{e}Error" for e in errors), *others}
    assert all(getattr(repo_checkpointer, name).__doc__ for name in others)
    assert all(
        issubclass(getattr(repo_checkpointer, f"{e}Error"), repo_checkpointer.RepoCheckpointerError) for e in errors
    )


def test_the_public_names_for_the_agents_sdk_are_the_promised_ones():
    assert set(openai_agents.__all__) == {"Approval", "RepoSession"}
    assert all(getattr(openai_agents, name).__doc__ for name in openai_agents.__all__)
