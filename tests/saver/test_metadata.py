import shutil
from collections import OrderedDict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from repo_checkpointer import RepoSaver, copy_threads
from tests.support import Order, cli, config, files_in, line_graph, put

HARMLESS = ["langgraph_auth_user_id", "project_key", "projectKey", "token_budget", "idempotency_key", "secret_name"]
HARMLESS += ["s3_key", "experiment_key", "next_page_token", "auth_status", "token_cost"]
SERIALIZERS = {
    "none": None,
    "pickling": JsonPlusSerializer(pickle_fallback=True),
    "encrypting": EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16),
}


def run(saver, thread_id, place, values):
    settings = config(thread_id)
    settings.setdefault(place, {}).update(values)
    line_graph(Order, saver, ("node", lambda state: {"amount": 1})).invoke({}, settings)


def listed(saver, **wanted):
    return {saved.config["configurable"]["thread_id"] for saved in saver.list(None, filter=wanted)}


def clone(folder):
    return RepoSaver(shutil.copytree(folder, folder.with_name("clone"), ignore=shutil.ignore_patterns(".local")))


@pytest.mark.parametrize("place", ["configurable", "metadata"])
def test_names_that_only_sound_like_credentials_can_be_filtered_by_in_a_clone(file_saver, folder, place):
    for who in ("ann", "bob"):
        run(file_saver, who, place, dict.fromkeys(HARMLESS, who))
    elsewhere = clone(folder)
    assert [name for name in HARMLESS if listed(elsewhere, **{name: "ann"}) != {"ann"}] == []


@pytest.mark.parametrize("serde", SERIALIZERS)
def test_a_credential_that_was_passed_as_metadata_is_kept_out_of_git(folder, serde):
    passed = {"api_key": "open sesame", "db_password": 20261231, "stripe_key": "open barley"}
    with RepoSaver(folder, serde=SERIALIZERS[serde]) as saver:
        run(saver, "t", "metadata", passed)
        run(saver, "other", "metadata", {})
    saver = RepoSaver(folder, serde=SERIALIZERS[serde])
    assert saver.get_tuple(config()).metadata.items() >= passed.items()
    assert listed(saver, **passed) == {"t"}
    written = b"".join(files_in(folder, local=serde == "encrypting").values())
    assert [value for value in passed.values() if str(value).encode() in written] == []
    assert cli(folder, "verify").stdout == "No faults.\n"
    shutil.rmtree(folder / ".local")
    with pytest.warns(UserWarning, match="not on this machine"):
        assert RepoSaver(folder, serde=SERIALIZERS[serde]).get_tuple(config()).metadata["api_key"].startswith("[secret")


def test_a_configured_key_that_may_be_a_credential_is_kept_out_of_git_through_a_prune_and_a_copy(saver, tmp_path):
    run(saver, "t", "configurable", {"vendor_key": "open sesame"})
    saver.prune(["t"])
    copy_threads(saver, RepoSaver(tmp_path / "copy"))
    assert listed(RepoSaver(tmp_path / "copy"), vendor_key="open sesame") == {"t"}
    assert b"sesame" not in b"".join(files_in(tmp_path / "copy", local=False).values())


def test_a_configured_number_is_not_dropped_for_its_name(file_saver):
    run(file_saver, "t", "configurable", {"max_token": 512})
    assert listed(file_saver, max_token=512) == {"t"}


def test_a_credential_under_a_harmless_name_is_kept_out_of_git(file_saver, folder):
    passed = {"langgraph_auth_user": {"identity": "ann", "jwt": "Zq7"}, "cosmos_primary_key": "Zq7/" * 22}
    put(file_saver, {}, metadata=passed)
    assert listed(RepoSaver(folder), **passed) == {"t"}
    assert b"Zq7" not in b"".join(files_in(folder, local=False).values())


@dataclass
class Provider:
    api_key: str


@dataclass(slots=True)
class Box:
    content: object


class Setting(StrEnum):
    API_KEY = "api_key"


class Login(NamedTuple):
    api_key: str


class Open(BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize(
    "context",
    [
        [Provider("open sesame")],
        Login("open sesame"),
        {Setting.API_KEY: "open sesame"},
        Open(api_key="open sesame"),
        OrderedDict(api_key="open sesame"),
        Box(({"api_key": "open sesame"},)),
        Box(Box(Box(Box(Provider("open sesame"))))),
    ],
)
def test_a_credential_inside_an_object_is_kept_out_of_git(file_saver, folder, context):
    put(file_saver, {}, metadata={"context": context})
    assert RepoSaver(folder).get_tuple(config()).metadata["context"] == context
    assert b"sesame" not in b"".join(files_in(folder, local=False).values())


def test_a_credential_inside_an_entry_is_kept_out_of_git(file_saver, folder):
    # LangGraph's server copies all of a config into the metadata, and not only its scalars.
    passed = {"llm": {"fallbacks": [{"api_key": "open sesame"}]}, "limits": {"max_token": 5, "session_key": "a"}}
    put(file_saver, {}, metadata=passed)
    assert listed(RepoSaver(folder), **passed) == {"t"}
    assert b"sesame" not in b"".join(files_in(folder, local=False).values())
    with pytest.warns(UserWarning, match="not on this machine"):
        assert listed(clone(folder), limits=passed["limits"]) == {"t"}
