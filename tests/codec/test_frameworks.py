"""The codec loads a framework only for a value that needs it. Each test starts a process that has loaded none."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

PRELUDE = """
import json, sys
from repo_checkpointer import MissingError, SchemaError
from tests.internals import ABSENT, Classes, Codec, Scanner, Vault

def codec(serde=None, **options):
    return Codec(Vault(lambda _: ABSENT), Scanner(), Classes(**options), serde=serde)

def encode(value):
    return codec().encode(value, "file", ("x",))

def decode(stored, **options):
    return codec(**options).decode(stored, "file", ("x",))

def frameworks():
    return {name.partition(".")[0] for name, module in sys.modules.items() if name.startswith("lang") and module}
"""
UNINSTALL = "sys.modules.update(langchain_core=None, langgraph=None)\n"

HUMAN = {"$type": "human", "content": "hi", "id": "1"}
SEND = {"$type": "send", "node": "n", "arg": 1}
DOCUMENT = {
    "$type": "model",
    "class": "langchain_core.documents.base:Document",
    "fields": {"id": None, "metadata": {}, "page_content": "text", "type": "Document"},
    "unset": ["id", "metadata", "type"],
}
OVERWRITE = {"$type": "dataclass", "class": "langgraph.types:Overwrite", "fields": {"value": 1}}


def run(program):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("start", ["", UNINSTALL], ids=["installed", "not installed"])
def test_plain_data_dataclasses_and_models_need_no_framework(start):
    run(f"""{start}
import dataclasses, datetime, pickle, pydantic

@dataclasses.dataclass
class Order:
    placed: datetime.date

class Price(pydantic.BaseModel):
    cents: int
    key: pydantic.SecretStr

class Pickler:
    def dumps_typed(self, value): return "pickle", pickle.dumps(value)
    def loads_typed(self, data): return pickle.loads(data[1])

value = [{{"a": (1, b"2")}}, Order(datetime.date.min), Price(cents=1, key="k")]
for each in (codec(), codec(Pickler())):
    assert each.decode(each.encode(value, "file", ()), "file", ()) == value
assert not frameworks() and "repo_checkpointer._codec.langchain" not in sys.modules
""")


def test_messages_and_documents_need_no_langgraph():
    run(f"""
stored = {[HUMAN, DOCUMENT]}
values = decode(stored)
assert [type(value).__name__ for value in values] == ["HumanMessage", "Document"]
assert encode(values) == stored
assert "langgraph" not in frameworks()
""")


@pytest.mark.parametrize(("stored", "package"), [(HUMAN, "langchain_core"), (SEND, "langgraph")])
def test_a_stored_value_whose_framework_is_not_installed_says_so(stored, package):
    said = run(f"""{UNINSTALL}
try:
    decode([{stored}])
except MissingError as error:
    print(error)
""")
    assert said == f"file: x[0] needs {package}, which is not installed. Install it.\n"


@pytest.mark.parametrize(("stored", "name"), [(DOCUMENT, "Document"), (OVERWRITE, "Overwrite"), (SEND, "Send")])
def test_a_stored_tag_or_stock_class_loads_its_framework(stored, name):
    assert run(f"print(type(decode({stored}, standins=True)).__name__)") == f"{name}\n"


def test_a_stock_class_gets_a_stand_in_where_its_framework_is_not_installed():
    run(f"{UNINSTALL}assert encode(decode({DOCUMENT}, standins=True)) == {DOCUMENT}")


def test_the_first_values_of_many_threads_at_once_get_their_tags():
    said = run("""
import threading
from concurrent.futures import ThreadPoolExecutor
from langchain_core.messages import HumanMessage
from langgraph.types import Send

values = [HumanMessage("hi", id="1"), Send("n", 1)] * 8
start = threading.Barrier(len(values))
sys.setswitchinterval(1e-6)

def first(value):
    start.wait()
    return encode([value])[0]

print(json.dumps(list(ThreadPoolExecutor(len(values)).map(first, values))))
""")
    assert json.loads(said) == [HUMAN, SEND] * 8


def test_many_threads_at_once_can_be_the_first_to_read_a_frameworks_value():
    run(f"""
from concurrent.futures import ThreadPoolExecutor

stored = {[HUMAN, SEND, DOCUMENT]} * 4
assert encode(list(ThreadPoolExecutor(len(stored)).map(decode, stored))) == stored
""")


def test_a_subclass_of_a_message_is_a_model_before_and_after_the_tags_are_loaded():
    run("""
from langchain_core.messages import HumanMessage

class Note(HumanMessage):
    pinned: bool = False

before = encode(Note("hi", id="1"))
assert (before["$type"], before["class"], decode(before)) == ("model", "__main__:Note", Note("hi", id="1"))
encode(HumanMessage("hi"))
assert encode(Note("hi", id="1")) == before
""")


def test_a_subclass_of_the_encrypting_serializer_is_given_nothing_in_clear():
    said = run("""
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

class Own(EncryptedSerializer):
    pass

try:
    decode({"$type": "opaque", "format": "msgpack", "data": {"$type": "bytes", "base64": "AQ=="}}, serde=Own(None))
except SchemaError as error:
    print(error)
""")
    assert said == "file: x is not encrypted (msgpack), so this program did not write it. Restore it from git.\n"
