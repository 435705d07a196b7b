"""Python values to JSON, with their secrets moved to the vault."""

from __future__ import annotations

import dataclasses
import enum
import math
import re
import sys
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .._core.json import TAG, Json, Record, dumps
from .._core.limits import ITEM_BYTES, MAX_JSON_NESTING, MAX_NESTING, MAX_TOTAL_BYTES, MAX_VALUE_BYTES
from .._core.secrets import SECRET, Found, Scanner, Vault, may_be_named_secret, names_secret
from . import objects, registry
from .base import CodecFault, MessageKind, PastLimitFault, is_made_up
from .builtins import Verbatim, array_parts, path_system
from .cache import NO_RUN, SMALL_INT, CachedItem, EncodeCache, fingerprint, is_small
from .classes import UnloadedObject, remember
from .links import HolderLink, with_links
from .registry import CODEC_BY_CLASS, MESSAGE_BY_CLASS, REFUSALS, STOCK_CLASSES
from .repeats import MIN_PART_BYTES, EncodedPart, Repeats, Total
from .shapes import shape_of
from .trial import check_comes_back

_SURROGATE = re.compile("([\ud800-\udfff])")
# Numbers outside this range get a tag, since few JSON readers could hold them.
_MIN_INT = -(1 << 63)
_MAX_INT = (1 << 64) - 1
_MAX_WORD_LENGTH = 40
_MIN_LONG_TEXT = 16 << 10
# The dicts of a shorter list are not worth caching.
_MIN_CACHED_LIST = 8
_SCALARS = frozenset({str, int, float})


class _NamedSecret(NamedTuple):
    """Text that the key above it shows to be a secret."""

    text: str


class Encoder:
    """Encodes one value. Without a `vault`, secrets stay in it.

    With the `total` of a save, the JSON is for storing. Without, it is for a call's hash, and must stay as format 1
    made it: it has no shared parts, no class's rules, no path's system, and no id that a read made up.

    Containers are copied before they are walked, since a node may be changing them. The methods that call each
    other are kept few, because each takes a stack frame for every level of nesting.
    """

    def __init__(self, vault: Vault | None, scanner: Scanner, cache: EncodeCache, total: Total | None = None) -> None:
        self._vault = vault
        self._scanner = scanner
        self._cache = cache
        self._is_for_storing = total is not None
        self._repeats = Repeats(total or Total(), may_share=self._is_for_storing)
        self._tagged_count = 0
        self._tag_levels = 0
        """The levels of JSON above the current value that are no levels of the user's."""
        self._deepest = 0
        self._holders: list[int] = []
        """The ids of the user's objects around the current value."""
        self._link_count = 0
        self._listed: set[int] = set()
        self._new_items: list[tuple[CachedItem, dict[str, Any], int]] = []
        # By `id`, with the value: what was learned by trying, which nested objects would else try over and over.
        self._declared_parts: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._verdicts: dict[int, tuple[Any, bool]] = {}

    def encode_whole(self, value: Any) -> Json:
        """A value's JSON. If it is nested past the limit, this raises `RecursionError`."""
        json = self.encode(value, 0)
        # An item from the cache would hide its repeats from the next save.
        if not self._repeats.are_many:
            for item, fields, list_length in self._new_items:
                self._cache.add_item(item, list_length, self._repeats.size)
                self._cache.measure(item, fields)
        return self._repeats.finish(json)

    def encode(self, value: Any, depth: int) -> Json:
        """The JSON of a part that is `depth` containers deep."""
        cls = type(value)
        if cls is str:
            return self._text(value)
        if value is None or cls is bool:
            return value
        if (cls is int and _MIN_INT <= value <= _MAX_INT) or (cls is float and math.isfinite(value)):
            return value
        repeats = self._repeats
        level = depth + self._tag_levels
        known = repeats.parts.get(id(value))
        reach = level + (known.height if known else 1)
        if depth >= MAX_NESTING or reach > MAX_JSON_NESTING:
            raise RecursionError
        deepest_before = self._deepest
        if known:
            self._deepest = max(deepest_before, reach)
            self._tagged_count += 1
            return repeats.again(id(value))
        self._deepest = reach
        size_before, link_count = repeats.size, self._link_count

        json: Json = None
        if cls is list:
            json = self._list(value, depth + 1)
        elif cls is dict and TAG not in value:
            json = self._fields(value, depth + 1)
        elif cls not in CODEC_BY_CLASS:
            if cls not in MESSAGE_BY_CLASS:
                registry.load_for_class(cls)
            if cls in MESSAGE_BY_CLASS:
                json = self._message(MESSAGE_BY_CLASS[cls], value, depth + 1)
        if json is None:
            self._tagged_count += 1
            holder_count = len(self._holders)
            try:
                json = self._tagged(value, depth)
            finally:
                del self._holders[holder_count:]

        # A link means something else in another place.
        if repeats.size - size_before >= MIN_PART_BYTES and cls is not Verbatim and link_count == self._link_count:
            repeats.parts[id(value)] = EncodedPart(value, json, repeats.size - size_before, self._deepest - level)
        if deepest_before > self._deepest:
            self._deepest = deepest_before
        return json

    def _text(self, text: str, *, is_key: bool = False) -> Json:
        """As `_scan`, but remembering short texts, which recur, and long ones, which are slow."""
        if len(text) <= _MAX_WORD_LENGTH:
            if text in self._cache.plain_words:
                return text
            json = self._scan(text)
            if json is text and not names_secret(text):
                self._cache.add_word(text)
            return json
        if len(text) > MAX_VALUE_BYTES:
            raise _too_many_bytes()
        repeats = self._repeats
        is_part = len(text) >= MIN_PART_BYTES and not is_key
        if is_part and text in repeats.parts:
            return repeats.again(text)
        size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
        repeats.grow(size)
        json = self._cache.long_texts.get(text) if len(text) >= _MIN_LONG_TEXT else self._scan(text)
        if json is None:
            json = self._scan(text)
            self._cache.add_long_text(text, json, repeats.size - repeats.repeated)
        if is_part:
            repeats.parts[text] = EncodedPart(text, json, size, 0)
        return json

    def _scan(self, text: str) -> Json:
        """The text itself, or its pieces under a tag if it holds a secret or a lone surrogate."""
        vault = self._vault
        secrets = self._scanner.find(text) if vault else []
        if vault and vault.missing:
            secrets = _with_placeholders(secrets, vault.placeholders(text))
        if not secrets and (text.isascii() or not _SURROGATE.search(text)):
            return text
        parts: list[Json] = []
        position = 0
        for start, end, what in secrets:
            assert vault
            parts += _split_surrogates(text[position:start])
            parts.append({SECRET: what if what in vault.missing else self._hide(text[start:end])})
            position = end
        return {TAG: "str", "parts": parts + _split_surrogates(text[position:])}

    def _hide(self, secret: Any) -> str:
        """Put a secret in the vault, and return its id."""
        assert self._vault
        return self._vault.name(Encoder(None, self._scanner, EncodeCache()).encode_whole(secret))

    def _list(self, value: list[Any], depth: int) -> list[Json]:
        """A list's JSON, in which unchanged messages and dicts come from the cache."""
        repeats, cache = self._repeats, self._cache
        repeats.grow(ITEM_BYTES * len(value))
        value = value[:]
        uses_cache = self._may_use_cache(value)
        message_classes = MESSAGE_BY_CLASS if uses_cache else ()
        is_long = uses_cache and len(value) >= _MIN_CACHED_LIST
        has_run = is_long and type(value[0]) in message_classes
        run = cache.run_at_start(value) if has_run else NO_RUN
        after_run: list[CachedItem] = []
        cached_size = run.size
        items = run.jsons.copy()
        try:
            for item in value[len(items) :]:
                cls = type(item)
                if cls in message_classes and not item.__pydantic_extra__:
                    fields = item.__dict__
                    message_id = fields.get("id")
                    sample = cache.measured.get(message_id if type(message_id) is str else id(fields))
                elif cls is dict and is_long:
                    fields = item
                    sample = cache.measured.get(id(fields))
                else:
                    has_run = False
                    items.append(self.encode(item, depth))
                    continue
                try:
                    is_measured = fields == sample
                    is_wanted = is_measured or (not repeats.are_many and is_small(fields))
                    before = fingerprint(fields) if is_wanted else b""
                except Exception:  # A node is changing it, or has put in what has no fingerprint or cannot be compared.
                    before = b""
                hit = cache.by_fingerprint.get(before)
                if not (hit and hit.cls is cls):
                    has_run = False
                    items.append(self._new_item(item, fields, before, depth, len(value)))
                    continue
                items.append(hit.json)
                cached_size += hit.size
                if not is_measured:
                    cache.measure(hit, fields)
                has_run = has_run and hit.message_id is not None
                if has_run:
                    after_run.append(hit)
        except CodecFault as fault:
            raise fault.at(len(items)) from None
        if after_run:
            cache.extend_run(run, after_run)
        repeats.grow(cached_size)
        return items

    def _new_item(self, item: Any, fields: dict[str, Any], before: bytes, depth: int, list_length: int) -> Json:
        """Encode a message or a dict, and have it cached if it had a fingerprint `before`, and has no tag inside."""
        tagged_count, size = self._tagged_count, self._repeats.size
        json = self.encode(item, depth)
        if before and tagged_count == self._tagged_count:
            entry = CachedItem(type(item), fields, before, json, self._repeats.size - size)
            with suppress(TypeError):
                if fingerprint(fields) == before:  # Else a node changed it meanwhile.
                    self._new_items.append((entry, fields, list_length))
        return json

    def _may_use_cache(self, items: list[Any]) -> bool:
        """Whether a list has messages or dicts, and none that was met before. The cache would hide such a repeat."""
        if not items:
            return False
        first, last = type(items[0]), type(items[-1])
        if first is last and last in _SCALARS:
            return False
        if last not in MESSAGE_BY_CLASS and last is not dict and last not in CODEC_BY_CLASS:
            registry.load_for_class(last)
        if dict not in (first, last) and first not in MESSAGE_BY_CLASS and last not in MESSAGE_BY_CLASS:
            return False
        count = len(self._listed)
        self._listed.update(map(id, items))
        return len(self._listed) == count + len(items)

    def _fields(self, value: dict[Any, Any], depth: int) -> Record | None:
        """A dict as a JSON object, or `None` if one of its keys cannot be a JSON key."""
        self._repeats.grow(ITEM_BYTES * len(value))
        fields = value.copy()
        plain_words = self._cache.plain_words
        for key in fields:
            if type(key) is not str:
                return None
            if key not in plain_words:
                if type(self._text(key, is_key=True)) is not str:
                    return None
                fields[key] = self._mark_if_secret(key, fields[key])
        try:
            for key, item in fields.items():
                if type(item) is str:
                    fields[key] = self._text(item)
                elif item is not None and not (type(item) is int and -SMALL_INT < item < SMALL_INT):
                    fields[key] = self.encode(item, depth)
        except CodecFault as fault:
            raise fault.at(key) from None
        return fields

    def _mark_if_secret(self, key: Any, item: Any) -> Any:
        if self._vault and may_be_named_secret(item) and names_secret(key):
            return _NamedSecret(item)
        return item

    def _message(self, kind: MessageKind, message: Any, depth: int) -> Record | None:
        """A message under its short tag, or `None` if it would not come back the same from that."""
        defaults = kind.defaults
        extra = message.__pydantic_extra__ or {}
        if TAG in extra or not message.__dict__.keys() >= defaults.keys():
            return None
        fields = {
            name: item
            for name, item in message.__dict__.copy().items()
            if name in defaults
            and (name in kind.required or type(item) is not type(defaults[name]) or item != defaults[name])
        }
        if is_made_up(fields.get("id")):
            self._tagged_count += 1  # Its JSON depends on the purpose, so it must not be cached.
            if not self._is_for_storing:
                del fields["id"]
        encoded = self._fields(fields | extra, depth)
        return None if encoded is None else {TAG: kind.tag, **encoded}

    def _tagged(self, value: Any, depth: int) -> Json:
        """Any value that JSON lacks. The order matters: a numpy string is a `str` too, and so may a secret be."""
        cls = type(value)
        if cls is Verbatim:
            self._repeats.grow(len(value.text))
            return value.text
        if cls is HolderLink:
            self._link_count += 1
            return {TAG: "link", "up": value.up}
        if cls is _NamedSecret:
            return {TAG: "str", "parts": [{SECRET: self._hide(value.text)}]}
        if isinstance(value, BaseException) and not self._is_record(value, depth):
            return self._text(repr(value))
        if cls in (bytes, bytearray) and len(value) > MAX_VALUE_BYTES:
            raise _too_many_bytes()
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            if value.nbytes > MAX_TOTAL_BYTES:
                raise _too_many_bytes()
            tag, parts = array_parts(numpy, value)
        elif self._vault and callable(getattr(cls, "get_secret_value", None)):
            # A model cannot be made from its secret alone.
            is_model = objects.tag_for(cls) == "model"
            return self._secret(remember(cls), value if is_model else value.get_secret_value())
        elif isinstance(value, str) and not isinstance(value, enum.Enum):
            return self._text("".join(str.__iter__(value)))
        elif cls is UnloadedObject and value.tag == "secret":
            return self._secret(value.name, value.parts["value"])
        else:
            tag, parts = self._take_apart(value, depth)

        if tag in ("dict", "ordered_dict", "defaultdict"):
            parts["items"] = [[key, self._mark_if_secret(key, item)] for key, item in parts["items"]]
        repeats = self._repeats
        mark = repeats.mark()
        repeated_before = repeats.repeated
        repeats.grow(ITEM_BYTES * len(parts))
        encoded: Record = {TAG: tag}
        for name, part in parts.items():
            if type(part) is str and part in self._cache.plain_words:
                encoded[name] = part
                continue
            # A tag's own lists and dicts are no level of the user's nesting, and no step of a path.
            is_tags_own = name in ("items", "fields") or type(part) is Verbatim
            tag_levels = self._tag_levels
            self._tag_levels += is_tags_own
            try:
                encoded[name] = self.encode(part, depth if is_tags_own else depth + 1)
            except CodecFault as fault:
                if name not in ("items", "fields", "value"):
                    fault.at(name)
                is_first_try = "class" in parts and cls is not UnloadedObject and id(value) not in self._declared_parts
                if isinstance(fault, PastLimitFault) or not is_first_try:
                    raise fault from None
                self._tag_levels = tag_levels
                repeats.rewind(mark)
                return self._by_its_own_rules(value, tag, parts, depth, fault)
            finally:
                self._tag_levels = tag_levels
        # Sorting writes each item out, which is too much where they share large parts.
        if tag in ("set", "frozenset") and not (repeats.repeated > repeated_before and repeats.are_many):
            encoded["items"] = sorted(encoded["items"], key=dumps)
        return encoded

    def _take_apart(self, value: Any, depth: int) -> tuple[str, dict[str, Any]]:
        """A value's tag, and its parts, which are still to be encoded."""
        cls: Any = type(value)
        codec = CODEC_BY_CLASS.get(cls)
        if codec:
            system = path_system(value) if codec.tag == "path" and self._is_for_storing else {}
            return codec.tag, codec.parts(value) | system
        if cls is UnloadedObject:
            return value.tag, {"class": value.name, **value.parts}
        if cls in REFUSALS:
            raise CodecFault(*REFUSALS[cls])
        tag = objects.tag_for(cls)
        if tag is None:
            raise CodecFault(
                f"is a {cls.__module__}.{cls.__qualname__}, which cannot be stored",
                "Use plain data, a dataclass or a pydantic model, or pass a serializer as serde=.",
            )
        self._holders.append(id(value))
        if id(value) in self._declared_parts:
            return tag, self._declared_parts[id(value)][1]
        parts = {"class": remember(cls), **objects.parts_of(tag, value, partial(self._can_encode, depth + 1))}
        if self._is_for_storing and tag in objects.RECORD_TAGS and cls not in STOCK_CLASSES:
            if tag == "namedtuple":
                parts |= objects.tuple_attributes(value)
            rules = shape_of(cls, tag).rules
            if rules:
                parts["rules"] = rules
        return tag, with_links(tag, cls, parts, self._holders)

    def _by_its_own_rules(self, value: Any, tag: str, parts: dict[str, Any], depth: int, fault: CodecFault) -> Json:
        """An instance that has a part which cannot be stored, if its class can make that again. Else `fault` stands."""
        can_encode = partial(self._can_encode, depth + 1)
        try:
            declared = objects.declared_parts(tag, value, parts, can_encode)
            if declared:
                self._declared_parts[id(value)] = value, declared
                self._holders.pop()
                json = self._tagged(value, depth)
                check_comes_back(value, json, self._vault, can_encode)
                return json
        except (PastLimitFault, RecursionError):
            raise
        except Exception as error:
            # The class's own code has run, and may raise anything.
            self._declared_parts.pop(id(value), None)
            if not isinstance(error, CodecFault):
                fault.cause += f", and {type(value).__name__} failed to give another form ({error!r:.200})"
        raise fault from None

    def _is_record(self, error: BaseException, depth: int) -> bool:
        """Whether an exception is stored as the dataclass that it also is."""
        return self._is_for_storing and dataclasses.is_dataclass(error) and self._can_encode(depth + 1, vars(error))

    def _can_encode(self, depth: int, value: Any) -> bool:
        if id(value) in self._holders:
            return True  # As a link.
        if id(value) not in self._verdicts:
            mark = self._repeats.mark()
            try:
                self.encode(value, depth)
                self._verdicts[id(value)] = value, True
            except PastLimitFault:
                raise
            except CodecFault:
                self._verdicts[id(value)] = value, False
            self._repeats.rewind(mark)
        return self._verdicts[id(value)][1]

    def _secret(self, class_name: str, secret: Any) -> Record:
        """An object such as a `SecretStr`. If it holds just a placeholder, it keeps the id that that stands for."""
        assert self._vault
        text = secret.decode("latin-1") if type(secret) is bytes else secret
        if self._vault.missing and type(text) is str:
            for start, end, secret_id in self._vault.placeholders(text):
                if (start, end) == (0, len(text)):
                    return {TAG: "secret", "class": class_name, SECRET: secret_id}
        return {TAG: "secret", "class": class_name, SECRET: self._hide(secret)}


def _with_placeholders(secrets: list[Found], placeholders: list[Found]) -> list[Found]:
    """Both kinds of match, in order. A secret that overlaps a placeholder gives way to it."""
    apart = [
        secret
        for secret in secrets
        if all(secret.end <= other.start or other.end <= secret.start for other in placeholders)
    ]
    return sorted(placeholders + apart)


def _split_surrogates(text: str) -> list[Json]:
    """Text in pieces, with each lone surrogate as a number, because JSON readers disagree about those."""
    return [ord(piece) if i % 2 else piece for i, piece in enumerate(_SURROGATE.split(text)) if piece]


def _too_many_bytes() -> CodecFault:
    return PastLimitFault(f"is past the limit of {MAX_VALUE_BYTES >> 20} MB for one value", "Store a path to it.")
