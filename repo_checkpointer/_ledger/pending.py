"""A call that is about to be made: its encoded arguments, its business key, and the logs that it belongs in.

The hashes that this module makes are stored, and a retry is found by them. They must never change.
Format 1 had other patterns for the secrets that they leave out, so a call also knows the hashes that it had there.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from uuid import UUID

from .._core.errors import EncodingError, MissingError, UsageError, reworded
from .._core.json import ABSENT, TAG, Json, Record, brief, digest, dumps, dumps_sorted, tag_of, walk
from .._core.secrets import SECRET, Scanner, Vault, has_format_1_marker
from .._core.tags import pairs_of, plain
from .._store.layout import SECRETS, local
from .call_log import CallRecord, conceal, reveal
from .call_store import CallStore
from .encoding import Encoding
from .policy import Arguments, Policy

_KEY_LENGTH = 32
_WIDTH_IN_MESSAGES = 200


class PendingCall:
    """What is asked for, whatever place it is asked from. Making one does no I/O.

    Attributes:
        args: The visible arguments, encoded without the user's serializer, so that they can be compared.
        args_hashes: The hash of those, and then the one that format 1 gave them, if that is another.
        key_id: The hash of its business key, which is also its id. `None` if it has no key.
        call_logs: The logs that its lines go to.
        home: The one of those that counts: its business key's, or else its thread's.
    """

    def __init__(
        self, call_store: CallStore, encoding: Encoding, policy: Policy, arguments: Arguments, thread_id: str | None
    ) -> None:
        self.call_store = call_store
        self.encoding = encoding
        self.policy = policy
        self.tool_call_id = arguments.tool_call_id
        self.arguments = arguments
        self._where = f"The call of {policy.tool}"
        self.key_id = None if policy.key is None else self._hash_business_key(arguments.key)
        self.call_logs = call_store.call_logs(thread_id, self.key_id)
        # With neither a thread nor a key the call will be refused, and any log will do until then.
        self.home = self.call_logs[0] if self.call_logs else call_store.of_key("none")
        self._codec = encoding.codec(self.home.attachments.vault)
        self.args = self._encode_args()
        self.args_hash = hash_of(self.args)
        self.format_1_args = self._encode_args_as_format_1()
        self.args_hashes = [self.args_hash]
        if self.format_1_args != self.args:
            self.args_hashes = list(dict.fromkeys([self.args_hash, hash_of(self.format_1_args)]))

    def describe(self, conversation: str | None, tool_call_id: str | None) -> CallRecord:
        """The fields that record the request. If a model made it, `conversation` is the channel that has it."""
        # A model's call and its answer are part of a conversation, even where nobody can say of which.
        if conversation is None and tool_call_id:
            conversation = "messages"
        args = self.encode(self.arguments.visible, "args") if self._codec.serde else self.args
        private = self.encoding.private
        fields = conceal({}, {"args": args}, self.home.attachments.vault, private, all_of=conversation in private)
        fields["args_hash"] = self.args_hash
        if self.key_id:
            fields["business_key"] = self.encode(self.arguments.key, "key")
            fields["keys"] = [self.key_id]
        return fields

    @property
    def has_secrets(self) -> bool:
        return SECRET.encode() in dumps(self.args)

    def has_args_of(self, record: CallRecord) -> bool:
        """Whether a recorded call was made with these arguments."""
        if record["args_hash"] not in self.args_hashes:
            return False
        if record["args_hash"] == self.args_hash and not self.has_secrets:
            return True
        # The hash leaves secrets out, so those are compared where this machine has them.
        again = self._args_again(record)
        return again is None or dumps_sorted(again) == dumps_sorted(self.args)

    def differs_in_look_alike(self, record: CallRecord, names: Collection[str]) -> bool:
        """Whether a call that has this one's hash of format 1 is another after all, going by these arguments."""
        if len(self.args_hashes) == 1 or record["args_hash"] == self.args_hash:
            return False
        again = self._args_again(record)
        return again is not None and hash_of_some(again, names) != hash_of_some(self.args, names)

    def _args_again(self, record: CallRecord) -> Record | None:
        """A recorded call's arguments as they are encoded today, or `None` if this machine lacks their secrets."""
        vault = self.home.attachments.vault
        stored = reveal(self.home.whole(record), "args", vault)
        args = None if stored is ABSENT else self.decode(stored, "args")
        again: Record = self._codec.encode_clear(args, self._where, ("args",))
        return None if vault.missing else again

    def record(self, before: CallRecord, change: CallRecord) -> CallRecord:
        """With the logs locked: make `before`, with `change` applied, the call's next line."""
        return self.call_store.record(self.call_logs, before, change, self.encoding.private)

    def not_on_this_machine(self) -> MissingError:
        """The error for a replay that needs a private value which stayed where the call ran."""
        return MissingError(
            f"{self.policy.tool} has already run, and did not run again. Its result concerns a private channel, "
            "so it was kept out of git, and it is not on this machine.",
            where=self.policy.tool,
            fix=f"Resume where the call ran, or copy {local(self.home.attachments.folder)}/{SECRETS}/ from there.",
        )

    def encode(self, value: Any, field: str) -> Json:
        return self._codec.encode(value, self._where, (field,))

    def decode(self, json: Json, field: str) -> Any:
        return self._codec.decode(json, self._where, (field,))

    def decode_opaque(self, json: Json) -> Json:
        """A value as it would be stored without the user's serializer."""
        return self._codec.decode_opaque(json, self._where)

    def _encode_args(self) -> Record:
        try:
            args: Record = self._codec.encode_clear(self.arguments.visible, self._where, ("args",))
        except EncodingError as error:
            advice = (
                f"{self.policy.tool} did not run. If that argument is no part of the request, as a client is not, "
                "keep it on self or in a closure, or annotate it with LangChain's Annotated[..., InjectedToolArg]."
            )
            raise reworded(error, fix=f"{error.fix}\n{advice}".lstrip()) from None
        return args

    def _encode_args_as_format_1(self) -> Record:
        text = dumps(self.args).decode()
        if SECRET not in text and not has_format_1_marker(text):
            return self.args
        # Only the hash of these is used, so their secrets are thrown away.
        vault = Vault(lambda secret_id: ABSENT)
        vault.missing = self.home.attachments.vault.missing
        scanner = self.encoding.scanner.of_format_1()
        codec = self.encoding._replace(scanner=scanner).codec(vault)
        encode = partial(codec.encode_clear, where=self._where, path=("args",))
        args: Record = encode(self.arguments.visible)
        if vault.known:
            _put_back_newly_named(args, vault, self.encoding.scanner, encode)
        return args

    def _hash_business_key(self, key: object) -> str:
        # 17 and "17" are one key: a model or a web form may send either.
        if type(key) is int or isinstance(key, UUID):
            key = str(key)
        # The vault is thrown away, since a key with a secret is refused.
        codec = self.encoding.codec(Vault(lambda secret_id: ABSENT))
        json = codec.encode_clear(key, self._where, ("key",))
        tool = self.policy.tool
        if SECRET.encode() in dumps(json):
            cause = f"{tool} did not run: its business key holds a secret, and keys go into git."
            raise UsageError(cause, where=tool, fix="Use an id instead.")
        # saver.ledger has always taken such keys, and their hashes are stored.
        if not self.policy.needs_own_store and any(map(_is_of_main_script, walk(json))):
            raise UsageError(
                f"{tool} did not run: its business key holds an object of a class in the main script. That class has "
                "another name in a worker process, where the call would count as new.",
                where=tool,
                fix="Build the key of text and numbers, such as an enum's .value.",
            )
        return key_hash("business", tool, json)


def _put_back_newly_named(args: Record, vault: Vault, scanner: Scanner, encode: Callable[[Json], Json]) -> None:
    """Undo what the codec hid for its key's name alone, where format 1 did not know that name."""
    old = scanner.of_format_1()
    for item in [item for item in walk(args) if type(item) is dict]:
        pairs = pairs_of(item)
        places: list[tuple[Json, Any, str | int]]
        places = [(key, item, key) for key in item] if pairs is None else [(pair[0], pair, 1) for pair in pairs]
        for key, holder, place in places:
            parts = holder[place]["parts"] if tag_of(holder[place]) == "str" else []
            text = vault.known.get(parts[0][SECRET]) if len(parts) == 1 and type(parts[0]) is dict else None
            if scanner.is_named_secret(key, text) and not old.is_named_secret(key, text):
                holder[place] = encode(text)


def _is_of_main_script(json: Json) -> bool:
    return bool(tag_of(json)) and str(json.get("class")).startswith(("__main__:", "__mp_main__:"))


def quoted(json: Json) -> str:
    """A stored value, shortened for a message."""
    return "[opaque]" if tag_of(json) == "opaque" else brief(plain(json), _WIDTH_IN_MESSAGES)


def key_hash(*parts: Json) -> str:
    """The hash that serves as a call's id, as one of its keys, or as a scope."""
    return digest(dumps_sorted(parts), _KEY_LENGTH)


def hash_of(args: Json) -> str:
    """The hash of encoded arguments. It leaves secrets out: it goes into git, and a retry may have a new credential."""
    return digest(dumps_sorted(_canonical(args)))


def hash_of_some(args: Record, names: Collection[str]) -> str:
    """The hash of the arguments with these names."""
    return hash_of({name: args.get(name) for name in names})


def _canonical(json: Json) -> Json:
    """An encoded value without its secrets, and without what may differ between equal values."""
    if type(json) is list:
        return [_canonical(item) for item in json]
    if type(json) is not dict:
        return json
    tag = tag_of(json)
    if tag == "secret":
        return {TAG: "secret"}
    if tag == "str":
        return {TAG: "str", "parts": [SECRET if type(part) is dict else part for part in json["parts"]]}
    fields = {key: _canonical(item) for key, item in json.items()}
    if tag in ("dict", "set", "frozenset"):
        fields["items"].sort(key=dumps)
    elif tag == "model":
        fields.pop("unset", None)
    return fields
