"""`MemoryBlocks`: labelled Markdown texts that agents and people share, in a folder as Letta keeps one."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from .._backends import Stamp
from .._core.errors import ConflictError, SchemaError, UsageError, reworded
from .._core.json import Record, brief, line_at, parse_edited, pretty, with_line_feeds
from .._core.process import interruptible
from .._core.secrets import Scanner
from .block_file import BlockFile, check_text, tidy
from .block_folder import LETTA_CONFIG, SETTINGS, BlockFolder, Layout
from .document import UNTOUCHED
from .location import UserFolderStorage
from .receipts import DONE, begun, checked_receipt, has_acted

_DEFAULT_LIMIT = 20_000
_LOCK = "blocks"
"""One lock for the folder, since Letta also limits the sum of its blocks."""
_RECEIPTS = ".receipts"
"""git tracks this folder, so that a clone or a checkout has the receipts of just the edits that its blocks have."""
_LINES_SHOWN = 10
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
"""What YAML does not allow in front matter."""


@dataclass(frozen=True)
class Block:
    """One block, as `MemoryBlocks.get` returns it.

    Attributes:
        label: What it goes by.
        text: Its Markdown, without the front matter.
        description: What belongs in it. It may be empty.
        limit: How many characters the text may have, or `None` if Letta's configuration lifts the limit.
        read_only: Whether changes are refused.
        in_prompt: Whether it belongs in every prompt. If not, a model reads it on demand.
        path: Its file, inside the folder.
        updated_at: When that was last saved on this machine.
    """

    label: str
    text: str
    description: str
    limit: int | None
    read_only: bool
    in_prompt: bool
    path: str
    updated_at: datetime


class _Stored(NamedTuple):
    """A block with its file as it was read. By the stamp, a write tells whether a person has saved it since."""

    block: Block
    file: BlockFile
    stamp: Stamp | None


class MemoryBlocks:
    """A folder of labelled Markdown blocks, such as a persona, each with a description, a limit and `read_only`.

    It opens both of Letta's layouts as they are. It is safe for threads and for processes, and people may edit the
    files by hand. Making one writes nothing.

    ```python
    blocks = MemoryBlocks("memory")
    blocks.write("human", "Ann likes tea.", description="What is known of the user", limit=2000)
    blocks.replace("human", "tea", "coffee")
    assert blocks.read("human") == "Ann likes coffee."
    ```

    Args:
        folder: Where the blocks are. It is made on the first write.
        secret_patterns: Regular expressions for secrets, beside the well-known token shapes.

    Raises:
        UsageError: An argument cannot work.

    A method can also raise `SchemaError` for a file that cannot be read as a block, `ConflictError` for git's conflict
    markers, `CorruptionError` for a link, and `StorageError`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, secret_patterns: Iterable[str | re.Pattern[str]] = ()
    ) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "://" in os.fspath(folder):
            cause = "folder takes the path of a folder, since blocks are always files."
            raise UsageError(cause, where="folder", fix="Pass one such as 'memory'.")
        self._storage = UserFolderStorage(os.fspath(folder))
        self._scanner = Scanner(secret_patterns)

    def __repr__(self) -> str:
        return f"MemoryBlocks({self._storage.location!r})"

    def labels(self) -> list[str]:
        """List the blocks' labels, in order. A folder that does not exist has none.

        ```python
        if "human" not in blocks.labels():
            blocks.write("human", "", description="What is known of the user")
        ```
        """
        return list(BlockFolder(self._storage).names)

    def read(self, label: str) -> str:
        """Read a block's text. It has line feeds, and no blank lines around it, however the file was saved.

        ```python
        persona = blocks.read("persona")
        ```

        Args:
            label: The block's label, or its path in the folder.

        Raises:
            MissingError: There is no such block.
            SchemaError: The file holds a secret.
        """
        return self.get(label).text

    def get(self, label: str) -> Block:
        """Read a block with its settings. The argument and the errors are those of `read`.

        ```python
        block = blocks.get("persona")
        print(block.description, len(block.text), block.limit, block.read_only)
        ```
        """
        stored = self._existing(BlockFolder(self._storage), label)
        self._refuse_secrets(stored.file)
        return stored.block

    @interruptible
    def write(
        self,
        label: str,
        text: str,
        *,
        description: str | None = None,
        limit: int | None = None,
        read_only: bool | None = None,
    ) -> None:
        """Make a block, or replace all its text. A setting that is left out stays as it is.

        ```python
        blocks.write("policy", "Refund at most 100 EUR.", description="The shop's rules", read_only=True)
        ```

        Args:
            label: Letters, digits, `-` and `_`, with `/` between folders.
            text: The Markdown. Blank lines before it and white space after it are dropped.
            description: What belongs in the block, for a model to read. A new block's is its label.
            limit: How many characters the text may have. A new block's is about 20,000.
            read_only: Whether to refuse changes. A write that passes this, true or false, may change such a block.

        Raises:
            ConflictError: A person saved the file during this write.
            SchemaError: The text holds a secret, or is past the limit and no shorter than before.
            UsageError: The block is read-only, or an argument cannot work.
        """
        check_text(text=text, description="" if description is None else description)
        if limit is not None and (type(limit) is not int or limit < 1):
            cause = f"limit is a number of characters, 1 or more, and not {limit!r}."
            raise UsageError(cause, where="limit", fix="Pass such a number, or leave it out.")
        if read_only is not None and type(read_only) is not bool:
            raise UsageError(f"read_only is {read_only!r}.", where="read_only", fix="Pass True or False.")
        given = {key: value for key, value in (("limit", limit), ("read_only", read_only)) if value is not None}
        with self._storage.locked(_LOCK):
            folder = BlockFolder(self._storage)
            name = folder.find(label)
            old = self._load(folder, name) if name else None
            if not name:
                if self._scanner.find(label):
                    raise SchemaError("The label holds a secret.", where="label", fix="Choose another.")
                name = folder.new_name(label)
            self._prepare(folder, name, old, text, description, given)()

    @interruptible
    def replace(self, label: str, old: str, new: str) -> None:
        """Replace a passage that a block has exactly once. Edits that race each other lose nothing.

        ```python
        blocks.replace("human", "likes tea", "likes coffee")
        ```

        Args:
            label: The block's label, or its path in the folder.
            old: The passage, to the letter.
            new: What takes its place. It may be empty.

        Raises:
            ConflictError: A person saved the file during this write.
            MissingError: There is no such block.
            SchemaError: The result holds a secret, or is past the limit and no shorter than before.
            UsageError: The block is read-only, or has the passage more than once or not at all.
        """
        check_text(old=old, new=new)
        with self._storage.locked(_LOCK):
            folder = BlockFolder(self._storage)
            stored = self._existing(folder, label)
            self._prepare(folder, stored.block.path, stored, replaced(stored.block, old, new), None, {})()

    # Reading.

    def _existing(self, folder: BlockFolder, label: str) -> _Stored:
        name = folder.find(label)
        stored = self._load(folder, name) if name else None
        if not stored:
            raise folder.missing(label)
        return stored

    def _load(self, folder: BlockFolder, name: str) -> _Stored | None:
        """A block, or `None` if its file has just gone. It may hold a secret, so that a write can take that out."""
        stamp = self._storage.stamp(name)
        modified = self._storage.modified(name)
        data = self._storage.read(name)
        if data is None or modified is None:
            return None
        file = BlockFile.parse(data, self._storage.describe(name), has_front_matter=not folder.is_index(name))
        label = folder.label_of(name)
        settings = folder.settings.get(label, {})
        block = Block(
            label=label,
            text=file.text,
            description=file.description,
            limit=_limit(folder, name, file, settings),
            read_only=file.read_only or settings.get("read_only", False) or folder.is_protected(name),
            in_prompt=folder.is_core(name),
            path=name,
            updated_at=datetime.fromtimestamp(modified, UTC),
        )
        return _Stored(block, file, stamp)

    def _refuse_secrets(self, file: BlockFile, fix: str = "") -> None:
        for part, text in (("front matter", "\n".join(file.fields.values())), ("text", file.text)):
            for secret in self._scanner.find(text):
                raise SchemaError(
                    f"line {line_at(text, secret.start)} of the {part} holds {secret.what}, "
                    "and secrets must stay out of git.",
                    where=file.where,
                    fix=f"Say where it is kept instead. {fix}".strip(),
                )

    # Writing, under the lock.

    def _prepare(
        self, folder: BlockFolder, name: str, old: _Stored | None, text: str, description: str | None, given: Record
    ) -> Callable[[], None]:
        """Check a change, and return the function that makes it. `given` has the settings that the caller passed."""
        label = folder.label_of(name)
        file = dataclasses.replace(
            old.file if old else BlockFile(self._storage.describe(name), {}, ""), text=tidy(text)
        )
        file = _with_front_matter(folder, name, file, description, given)
        old_settings = folder.settings.get(label, {})
        settings = (old_settings if old else {}) | given if folder.layout is Layout.INDEXED else {}
        if old and file == old.file and settings == old_settings:
            return lambda: None

        if folder.is_protected(name) or (old and old.block.read_only and "read_only" not in given):
            fix = "Its owner can edit the file, or pass read_only= to write()."
            if folder.is_protected(name):
                fix = f"A person can take it out of readOnlyFiles in {LETTA_CONFIG}."
            raise UsageError(f"the block {label} is read-only. {UNTOUCHED}", where=file.where, fix=fix)
        self._refuse_secrets(file, UNTOUCHED)
        _check_readable(file)
        _check_length(folder, name, file, settings, old)
        self._check_total(folder, name, file)

        def save() -> None:
            for index in folder.missing_indexes(name):
                self._storage.write(index, f"# {index.split('/')[-2]}\n".encode(), expect=None)
            if self._storage.write(name, file.content.encode(), expect=old.stamp if old else None) is None:
                cause = f"{file.where} was edited during this write. {UNTOUCHED}"
                raise ConflictError(cause, where=file.where, fix="Read it again, then retry.")
            if settings != old_settings:
                self._storage.write(SETTINGS, pretty(dict(sorted((folder.settings | {label: settings}).items()))))

        return save

    def _check_total(self, folder: BlockFolder, name: str, file: BlockFile) -> None:
        """Refuse to grow an indexed folder's top files past Letta's limit for them all."""
        if folder.layout is not Layout.INDEXED or not folder.is_core(name):
            return
        core = filter(folder.is_core, folder.names.values())
        # Counted as Letta counts them: as UTF-8, whatever they are.
        sizes = {other: len((self._storage.read(other) or b"").decode(errors="replace")) for other in core}
        growth = len(file.content) - sizes.get(name, 0)
        limit = folder.config["maxCoreMemoryCharacters"]
        excess = sum(sizes.values()) + growth - limit
        if excess > 0 and growth > 0:
            raise SchemaError(
                f"the blocks that are always in the prompt would be {excess:,} characters past their limit of "
                f"{limit:,}. {UNTOUCHED}",
                where=file.where,
                fix=f"Shorten one of them. A person can raise maxCoreMemoryCharacters in {LETTA_CONFIG}.",
            )


# For adapters. As methods, these would be public too.


def all_blocks(blocks: MemoryBlocks) -> list[Block]:
    """Every block, for a prompt. One that is read on demand comes without its text."""
    folder = BlockFolder(blocks._storage)
    found = []
    for name in folder.names.values():
        stored = blocks._load(folder, name)
        if stored:
            text = stored.block.text if stored.block.in_prompt else ""
            blocks._refuse_secrets(dataclasses.replace(stored.file, text=text))
            found.append(dataclasses.replace(stored.block, text=text))
    return found


def edit_once(blocks: MemoryBlocks, label: str, change: Callable[[Block], str], call_id: str) -> None:
    """Give a block the text that `change` makes of it, unless an earlier attempt at the call with this id did."""
    storage = blocks._storage
    receipt_name = f"{_RECEIPTS}/{call_id}.json"
    with storage.locked(_LOCK):
        data = storage.read(receipt_name)
        place = storage.describe(receipt_name)
        receipt = None if data is None else checked_receipt(parse_edited(data, place), place)
        if receipt == DONE:
            return
        folder = BlockFolder(storage)
        stored = blocks._existing(folder, label)
        version = list(stored.stamp or ())
        if not (receipt and has_acted(receipt, version, stored.block.text, f"the block {label}")):
            text = tidy(change(stored.block))
            save = blocks._prepare(folder, stored.block.path, stored, text, None, {})
            storage.write(receipt_name, pretty(begun(version, text)))
            save()
        storage.write(receipt_name, pretty(DONE))


def replaced(block: Block, old: str, new: str) -> str:
    """A block's text with the one place that has `old` changed. Matches that overlap count as several."""
    where = f"the block {block.label}"
    if not old:
        raise UsageError("old is empty, so it names no passage.", where=where, fix="Quote the text to replace.")
    # The last line ends as the others do, so that a passage may be a whole line with its ending.
    text = f"{block.text}\n"
    old = with_line_feeds(old)
    starts = [match.start() for match in re.finditer(f"(?={re.escape(old)})", text)]
    if not starts:
        fix = "Read the block again, and quote it to the letter."
        raise UsageError(f"{where} does not have {brief(old)}. {UNTOUCHED}", where=where, fix=fix)
    if len(starts) > 1:
        lines = ", ".join(map(str, dict.fromkeys(line_at(text, start) for start in starts[:_LINES_SHOWN])))
        cause = f"{where} has {brief(old)} {len(starts)} times (line {lines}). {UNTOUCHED}"
        raise UsageError(cause, where=where, fix="Quote more of the text around it, so that it matches once.")
    return text.replace(old, new)


def _with_front_matter(
    folder: BlockFolder, name: str, file: BlockFile, description: str | None, given: Record
) -> BlockFile:
    """A file with the fields that its layout requires, and those that the caller set and it allows."""
    label = folder.label_of(name)
    if folder.is_index(name):
        if description or file.text.partition("\n")[0].rstrip() == "---":
            fix = "Leave out the description, and do not begin the text with ---."
            raise UsageError("an index cannot have front matter.", where=file.where, fix=fix)
        return file
    if folder.layout is Layout.INDEXED and not file.value("name"):
        file = file.with_field("name", label.rpartition("/")[2])
    description = " ".join((file.description if description is None else description).split()) or label
    if description != file.description:
        if _CONTROL.search(description):
            raise UsageError("the description has a control character.", where=file.where, fix="Leave it out.")
        file = file.with_field("description", description)
    for key, value in given.items():
        # In an indexed folder, only where a person has put the field there already.
        is_allowed = folder.layout is not Layout.INDEXED or key in file.fields
        if is_allowed and value != getattr(file, key):
            file = file.with_field(key, value)
    return file


def _limit(folder: BlockFolder, name: str, file: BlockFile, settings: Record) -> int | None:
    """How many characters a block's text may have: the least of its own limit and what Letta's leaves for it."""
    own: int | None = file.limit or settings.get("limit")
    for_file = folder.file_limit(name)
    if for_file is None:
        return own or folder.file_limit(name, default=_DEFAULT_LIMIT)
    around_text = len(dataclasses.replace(file, text="").content) + len("\n")
    room = max(for_file - around_text, 0)
    return min(own or room, room)


def _check_length(folder: BlockFolder, name: str, file: BlockFile, settings: Record, old: _Stored | None) -> None:
    """Refuse a text past its limit, unless the block was too long already and this shortens it."""
    limit = _limit(folder, name, file, settings)
    length = len(file.text)
    if limit is None or length <= limit:
        return
    if old and old.block.limit is not None and len(old.block.text) > max(length, old.block.limit):
        return
    is_own = limit == (file.limit or settings.get("limit")) or folder.file_limit(name) is None
    setting = "the block's limit" if is_own else f"maxFileCharacters in {LETTA_CONFIG}"
    raise SchemaError(
        f"the text would have {length:,} characters, and its limit is {limit:,}. {UNTOUCHED}",
        where=file.where,
        fix=f"Shorten it by {length - limit:,}. A person can raise {setting}.",
    )


def _check_readable(file: BlockFile) -> None:
    """Refuse what a later read would, such as conflict markers."""
    try:
        BlockFile.parse(file.content.encode(), file.where)
    except (ConflictError, SchemaError) as error:
        raise reworded(error, fix=f"{UNTOUCHED} Leave that out of the text.") from None
