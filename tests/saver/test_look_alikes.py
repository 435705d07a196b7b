"""Text that only looks like a secret stays as it is, and real keys are found all the same."""

import json
import random
import shutil

import pytest
from langchain_core.messages import AIMessage

from repo_checkpointer import RepoSaver, SchemaError, StateManager
from tests.internals import Scanner
from tests.saver.provider_keys import random_blob, random_keys
from tests.saver.test_secrets import superlinear_patterns
from tests.support import files_in, latest_values, put

PRIVATE = "PRIVATE"  # So that no scanner takes this file for a leak.
LOOK_ALIKES = [
    "See https://news.example/tech/sk-hynix-posts-record-quarterly-profit",
    "https://news.example/2025/sk-hynix-q3-2025-hbm3e-12hi-earnings-idUSKBN2A41XZ",
    "https://news.example/article/sk-hynix-chips-profit-0a1b2c3d4e5f60718293a4b5c6d7e8f9",
    "https://wiki.example/sk-Telecom_T1_World_Championship",
    '<div class="sk-toggleable__label-arrow sk-estimator-doc-link">',
    "notes/sk-hynix-quarterly-results.md",
    "secret_access_key: SandboxProxyStaticAuthConfigSecretAccessKey",
    "voice sk-SK-ViktoriaNeural-Female",
    "#xoxo-gossip-girl-forever",
    "glpat-your-token-goes-in-here",
    "github_pat_expiry_reminder_days_before",
    f'if line.startswith("-----BEGIN RSA {PRIVATE} KEY-----"):\n    return parse(line)',
    "postgresql://{user}:{password}@{host}/shop and redis://:${REDIS_PASSWORD}@cache",
    "http://localhost:8080?email=ann@example.com",
    "https://news.example/sk-hynix-q3-2025-hbm4-ai and https://blog.example/sk-hynix-hbm-3f2a9c81d7e4",
    "https://shop.example/sk-ii-pitera-230ml-p375849 and https://shop.example/sk-HYNIX-HBM3E-DDR5-RDIMM-64GB",
    "animation: sk-foldCubeAngleAnimation 2s",
    "model = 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()",
    f"uses: docker://alpine:3.20@sha256:{'0a' * 32}",
    "session_token: /home/deploy/projects/application/config/secrets/token",
    "def refresh_session_token(AuthenticatedUserSessionRepositoryFactoryImpl)",
]


def secrets_in(text):
    return [text[found.start : found.end] for found in Scanner().find(text)]


def test_look_alikes_reach_a_clone_and_a_document_intact(file_saver, folder, tmp_path):
    rng = random.Random(1)
    signature = f"{random_blob(rng, 60, url_safe=True)}_sk-{random_blob(rng, 300, url_safe=True)}"
    values = {"texts": LOOK_ALIKES, "message": AIMessage([{"type": "thinking", "signature": signature}])}
    put(file_saver, values)
    shutil.rmtree(folder / ".local")
    assert latest_values(RepoSaver(folder)) == values
    manager = StateManager(tmp_path / "notes.json", {})
    manager.commit({"texts": LOOK_ALIKES})
    assert manager.load() == {"texts": LOOK_ALIKES}


@pytest.mark.parametrize("start", ["-sk-", "_AIza", "-xoxb-", "_hf_", "-ghp_", "/AIza", "+AIza"])
def test_the_start_of_a_key_inside_random_base64_is_no_key(start):
    rng = random.Random(1)
    url_safe = start[0] in "-_"
    blobs = [start.join(random_blob(rng, 90, url_safe=url_safe) for _ in "ab") for _ in range(200)]
    assert [blob for blob in blobs if secrets_in(blob)] == []


def test_long_random_base64_that_begins_like_a_key_is_no_key():
    assert secrets_in(f"sk-{random_blob(random.Random(1), 600, url_safe=True)}") == []


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "Bearer {} and on",
        '{{"key": "{}"}}',
        "OPENAI_API_KEY_production_{} ",
        "https://h.example/v1/Ab3dE5gH/{}?a",
    ],
)
def test_each_providers_keys_are_found(form):
    rng = random.Random(1)
    for _ in range(30):
        for provider, (lead, key) in random_keys(rng).items():
            if provider != "JSON Web Token" or "_{}" not in form:  # It has always had to begin a word.
                assert secrets_in(form.format(lead + key)) == [key], provider


@pytest.mark.parametrize(
    "form", ["req-Xq7LmP2vKd9TzR4wBn6Y-{}", "myOpenAIKeyV2_prodEU_{}", "/api/accounts/Xq7LmP2vKd9TzR4wBn6YcF3h/keys/{}"]
)
def test_a_key_right_after_a_random_id_is_found(form):
    rng = random.Random(1)
    for _ in range(30):
        for provider, (lead, key) in random_keys(rng).items():
            if provider not in ("JSON Web Token", "LiteLLM"):  # Theirs have no fixed form beyond a short start.
                assert secrets_in(form.format(lead + key)) == [key], provider


@pytest.mark.parametrize("form", ["{}-production-backup-copy", "sk-hynix-posts-record-profit-{}"])
@pytest.mark.parametrize("provider", ["OpenRouter", "DeepSeek", "Langfuse"])
def test_a_key_in_lower_case_is_found_among_words(form, provider):
    text = form.format(random_keys(random.Random(1))[provider][1])
    assert secrets_in(text) == [text]


@pytest.mark.parametrize(
    "lead",
    [
        "AWS_SECURITY_TOKEN=",
        "aws_security_token = ",
        "x-amz-security-token: ",
        "aws-session-token: ",
        '{"secretAccessKey": "',
        "aws-secret-access-key: ",
        'session_token         = "',
        'secret_access_key         = "',
    ],
)
def test_an_aws_secret_is_found_after_each_spelling_of_its_name(lead):
    assert secrets_in(lead + "Zq7/" * 10) == ["Zq7/" * 10]


def test_a_key_right_after_another_is_found():
    first, second = (random_keys(random.Random(seed))["GitHub"][1] for seed in (1, 2))
    assert secrets_in(f"{first}_{second}") == [first, second]


@pytest.mark.parametrize(
    "between", ["\n", "\\n", '\\n"\n    "', "\nProc-Type: 4,ENCRYPTED\nDEK-Info: DES-CBC,1A2B\n\n"]
)
def test_a_private_key_is_found_however_it_is_quoted(between):
    key = f"-----BEGIN RSA {PRIVATE} KEY-----{between}{'Zq7/' * 16}"
    assert secrets_in(key) == [key]


@pytest.mark.parametrize("piece", ["-sk-hynix-news", " sk-hynix-posts-record-profit", "-sk-Abc-Abc"])
def test_a_megabyte_of_look_alikes_holds_no_secret(piece):
    assert secrets_in(piece * (1_000_000 // len(piece))) == []


@pytest.mark.parametrize("piece", ["://a:{x}@ ", "://a:{x", f"-----BEGIN {PRIVATE} KEY-----"])
def test_text_that_is_all_look_alikes_is_scanned_in_linear_time(piece):
    assert superlinear_patterns(Scanner(), lambda length: piece * (length // len(piece)), length=2400) == []


@pytest.mark.parametrize(
    "name",
    ["aws_session_token", "SessionToken", "aws_security_token", "secretAccessKey", "aws_secret_key", "AccountKey"],
)
def test_threads_and_documents_know_the_same_names(file_saver, folder, tmp_path, name):
    value = {"cloud": {name: "Zq7/" * 12 + "\n"}}
    put(file_saver, value)
    assert latest_values(RepoSaver(folder)) == value
    assert b"Zq7" not in b"".join(files_in(folder, local=False).values())
    with pytest.raises(SchemaError, match="secrets must stay out of git") as caught:
        StateManager(tmp_path / "notes.json", {}).commit(value)
    assert (caught.value.path, (tmp_path / "notes.json").exists()) == (("cloud", name), False)


@pytest.mark.parametrize("name", ["api_key", "clientSecret", "refresh_token", "DB_PASSWORD", "account_key"])
def test_a_document_refuses_random_text_under_a_credentials_name(tmp_path, name):
    manager = StateManager(tmp_path / "notes.json", {})
    for secret in ("Zq7-x_4K" * 5, "0a1b" * 8):
        with pytest.raises(SchemaError, match="secrets must stay out of git"):
            manager.commit({name: secret})
    harmless = {name: "vault/production/payments/stripe-restricted-key", "next_page_token": "Zq7-x_4K" * 5}
    manager.commit(harmless)
    assert manager.load() == harmless


def test_a_logged_version_with_a_secret_opens_so_that_it_can_be_taken_out(tmp_path):
    path = tmp_path / "notes.json"
    StateManager(path, {}).commit({"pin": "ACME-1"})
    stricter = StateManager(path, {}, secret_patterns=[r"ACME-\d"])
    assert stricter.load() == {"pin": "ACME-1"}
    with pytest.raises(SchemaError, match="pin"):
        stricter.update({"more": 1})
    stricter.update({"pin": "in the vault"})
    path.write_text(json.dumps({"pin": "ACME-2"}))
    with pytest.raises(SchemaError, match="pin"):
        stricter.load()
