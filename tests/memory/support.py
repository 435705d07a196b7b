import json
from pathlib import Path

import jsonpatch

from tests.support import records

STATE, STATE_LOG = Path("agent_state.json"), Path("agent_state.events.jsonl")
TOKEN = "ghp_" + "a1" * 18


def task(number=1, **fields):
    return {"id": f"T-{number:03}", "goal": "g", "owner": "builder", "acceptance": [], "status": "todo"} | fields


def read(path=STATE):
    return json.loads(Path(path).read_bytes())


def edit(path=STATE, **fields):
    Path(path).write_text(json.dumps(read(path) | fields, indent=4))


def exact(value):
    """Text that tells 1, 1.0 and true apart."""
    return json.dumps(value, sort_keys=True)


def replay(patches):
    """As any other reader of the log would."""
    state = None
    for patch in patches:
        state = jsonpatch.apply_patch(state, patch)
    return state


def replay_file(log=STATE_LOG):
    return replay(record["patch"] for record in records(Path(log)))


def kinds(manager):
    return [event.kind for event in manager.history()]
