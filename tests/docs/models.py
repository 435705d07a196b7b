"""The scripted models that stand in for the provider's in the manual."""

from tests.support import ScriptedModel, calls_then_answers

refunds = calls_then_answers(("refund", {"order": "17", "euros": 40}))

_RELEASE = [
    [
        ("read_file", {"file_path": "/.checkpoints/.local/threads/release/pending_calls.jsonl"}),
        ("grep", {"pattern": "schema_version"}),
    ],
    [("write_file", {"file_path": "/NOTES.md", "content": "Release 1.2\n"})],
    [("announce", {"text": "Release 1.2 is out."})],
    "Done.",
]
release = ScriptedModel(script=lambda messages: _RELEASE[sum(message.type == "ai" for message in messages)])
