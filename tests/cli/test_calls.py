from dataclasses import fields

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from repo_checkpointer import Call, RepoSaver
from tests.cli import stories
from tests.cli.stories import data, error, out, squeezed
from tests.support import config, files_in


def doubted(location):
    return data(location, "calls", "--status", "in_doubt")[0]["id"][:8]


def last_message(agent):
    return agent.invoke(None, config("refund"))["messages"][-1].text


def test_calls_are_listed_with_their_arguments_and_filtered(saver, location):
    stories.in_doubt(saver)
    stories.finished(saver)
    saver.ledger.once(lambda to: "sent", name="email", key=lambda to: to)("ada")
    refund, email = data(location, "calls")
    assert refund.keys() == {field.name for field in fields(Call)}
    assert (refund["thread_id"], refund["args"]) == ("refund", {"order_id": "A-17", "amount": 100})
    assert (email["thread_id"], email["status"], email["result"]) == (None, "done", "sent")
    assert data(location, "calls", "refund") == [refund]
    assert data(location, "calls", "--status", "done") == [email]
    assert data(location, "calls", "chat") == []
    lines = squeezed(out(location, "calls"))
    assert lines[1].startswith(f"{refund['id'][:12]} in_doubt")
    assert lines[1].endswith("""refund(order_id="A-17", amount=100) TimeoutError('the bank did not answer')""")
    assert lines[2].endswith('email(to="ada") → "sent"')


@pytest.mark.parametrize("options", [{}, {"key": lambda order_id, **_: order_id}], ids=["task", "business key"])
def test_a_call_that_happened_is_not_repeated_and_returns_the_given_result(saver, location, options):
    agent, effects = stories.in_doubt(saver, **options)
    out(location, "resolve", doubted(location), "--happened", "--result", '"re_42"', "--by", "ada")
    assert (last_message(agent), effects) == ("Done: re_42", ["A-17"])
    assert out(location, "calls").rstrip().endswith('→ "re_42" (settled by ada)')


def test_a_call_that_did_not_happen_runs_on_the_retry(saver, location, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    agent, effects = stories.in_doubt(saver)
    assert "A retry will run it" in out(location, "resolve", doubted(location), "--did-not-happen")
    assert saver.ledger.calls()[0].settled_by == "ada"
    assert data(location, "threads")[0]["status"] == "failed"
    assert (last_message(agent), effects) == ("Done: refunded", ["A-17", "A-17"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "either --happened or --did-not-happen"),
        (["--happened", "--did-not-happen"], "either --happened or --did-not-happen"),
        (["--did-not-happen", "--result", "1"], "has no --result"),
        (["--happened", "--result", "refunded"], "Text needs JSON's quotes"),
        (["--happened", "--result", "NaN"], "NaN is not a number"),
        (["--happened", "--by", ""], "--by takes a name"),
    ],
)
def test_an_unclear_verdict_changes_nothing(gallery, words, cause):
    before = files_in(gallery)
    assert cause in error(gallery, "resolve", doubted(gallery), *words)
    assert files_in(gallery) == before


def test_only_a_call_in_doubt_can_be_settled(file_saver, folder):
    stories.in_doubt(file_saver)
    call_id = doubted(folder)
    assert "No call has the id 'zz'" in error(folder, "resolve", "zz", "--happened")
    out(folder, "resolve", call_id, "--happened")
    assert "is done, not in doubt" in error(folder, "resolve", call_id, "--did-not-happen")


def test_a_result_comes_back_as_typed_and_its_secret_stays_out_of_git(file_saver, folder):
    token = "ghp_" + "a1" * 20
    stories.in_doubt(file_saver)
    text = out(folder, "resolve", doubted(folder), "--happened", "--result", f'{{"$type": "x", "token": "{token}"}}')
    assert token not in text
    assert not any(token.encode() in content for content in files_in(folder, local=False).values())
    assert file_saver.ledger.calls()[0].result == {"$type": "x", "token": token}


def test_a_result_is_not_stored_in_clear_among_encrypted_values(folder):
    with RepoSaver(folder, serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)) as saver:
        agent, effects = stories.in_doubt(saver)
        before = files_in(folder)
        assert "saver.ledger.resolve(" in error(folder, "resolve", doubted(folder), "--happened", "--result", '"re_42"')
        assert files_in(folder) == before
        assert "refund([opaque])" in out(folder, "resolve", doubted(folder), "--happened")
        last_message(agent)
    assert effects == ["A-17"]


def test_what_a_call_has_of_a_private_channel_shows_as_private(folder):
    with RepoSaver(folder, private=["messages"]) as saver:
        agent, _ = stories.in_doubt(saver)
        assert "refund([private])  [private]" in out(folder, "calls")
        assert "refund([private])" in out(folder, "show", "refund")
        out(folder, "resolve", doubted(folder), "--did-not-happen")
        last_message(agent)
    assert "refund([private])  → [private]" in out(folder, "calls")
    assert [(call["args"], call["result"]) for call in data(folder, "calls")] == [("[private]", "[private]")]
