"""Ranking texts by their vectors, which are kept by text and model under `.local/`. This needs numpy.

Each batch of vectors is a file of its own, so writers need no lock, and none rewrites what it did not add.
"""

from __future__ import annotations

import logging
import os
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._backends import Storage
from .._codec import Serializer
from .._core.errors import StorageError, UsageError
from .._store.layout import VECTORS, local
from .log import has_files

Matrix: TypeAlias = NDArray[np.float32]
_Text: TypeAlias = tuple[str, bytes]
"""A namespace's folder, and the hash of a text. No namespace shares a vector, so each can be removed whole."""

PROBE = "Which model is this? On 3 May, Ann paid 40 euros for tea; her dog likes long walks."
"""A model is known by its vector for this text, since the same function may come to use another."""
_SAME_MODEL = 0.05
"""How far two vectors of `PROBE` may be apart. Hosted models vary a little from call to call."""
_HASH_BYTES = 16
_MOST_FILES = 32
_SCORE_DIGITS = 6
_LEAST_BONUS = 0.1

_logger = logging.getLogger("repo_checkpointer")


class Model(NamedTuple):
    """An embedding model, as the files know it."""

    name: str
    """Starts the names of its files."""
    probe: Matrix
    serde: Serializer | None
    """The store's serializer. A vector gives much of its text away, so it is encrypted as the values are."""


def unit_vectors(vectors: Any, count: int, dims: int | None) -> Matrix:
    """What an embedder gave for `count` texts, checked, and scaled to a length of 1."""
    try:
        matrix = np.array(vectors, dtype=np.float32)
    except (TypeError, ValueError):
        matrix = np.zeros(0, np.float32)
    if matrix.ndim != 2 or matrix.shape != (count, dims or matrix.shape[1]) or not np.isfinite(matrix).all():
        raise UsageError(
            f"the embedder was to give the shape ({count}, {dims or 'dims'}) of finite numbers, not {matrix.shape}.",
            where="index=",
            fix='Make "dims" the length of its vectors, and have it return one vector for each text.',
        )
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    np.divide(matrix, lengths, out=matrix, where=lengths > 0)
    return matrix


class VectorIndex:
    """The vectors of the texts of facts, which the caller numbers from 0. It is not safe for threads."""

    def __init__(self, storage: Storage, model: Model) -> None:
        self._storage = storage
        self._model = model
        self._matrix: Matrix = np.zeros((0, len(model.probe)), np.float32)
        self._slots: dict[_Text, int] = {}
        """Where each known vector is in the matrix, which has room for more."""
        self._texts: dict[int, list[_Text]] = {}
        """By a fact's number."""
        self._waiting: dict[_Text, tuple[str, list[int]]] = {}
        """Each text that lacks a vector, with the facts that have it."""
        self._owners, self._owned = array("q"), array("q")
        """Pairs of a fact's number and a slot. A removed fact's stay, and are passed over."""
        self._files: dict[str, set[str]] = defaultdict(set)
        """By folder: the files that have been read or written."""

    def add(self, number: int, folder: str, texts: Sequence[str]) -> None:
        by_hash = {(folder, blake2b(text.encode(), digest_size=_HASH_BYTES).digest()): text for text in texts}
        self._texts[number] = list(by_hash)
        for name, text in by_hash.items():
            if name in self._slots:
                self._owners.append(number)
                self._owned.append(self._slots[name])
            else:
                self._waiting.setdefault(name, (text, []))[1].append(number)

    def remove(self, number: int) -> None:
        for name in self._texts.pop(number, ()):
            if name in self._waiting:
                owners = self._waiting[name][1]
                owners.remove(number)
                if not owners:
                    del self._waiting[name]

    def read_stored(self) -> None:
        """Take in the lacking vectors that any process has stored."""
        for folder in {folder for folder, _ in self._waiting}:
            self._read_files(folder)

    def missing(self) -> list[str]:
        """The texts that nobody has embedded."""
        self.read_stored()
        return list(dict.fromkeys(text for text, _ in self._waiting.values()))

    def learn(self, texts: Sequence[str], vectors: Matrix) -> None:
        """Take in new vectors, and store each for the namespaces that wait for it."""
        rows = {text: row for row, text in enumerate(texts)}
        by_folder: dict[str, dict[bytes, int]] = defaultdict(dict)
        for (folder, name), (text, _) in self._waiting.items():
            if text in rows:
                by_folder[folder][name] = rows[text]
        for folder, found in by_folder.items():
            self._take(folder, list(found), vectors[list(found.values())])
            self._write(folder, list(found))
        if not self._waiting:
            self._join_files()

    def rank(self, query: Matrix, keywords: list[tuple[int, float]], is_live: bytearray) -> Iterator[tuple[int, float]]:
        """The facts' numbers and scores, best first.

        The best match by keywords gains as much as the best cosine similarity, so the two count the same. The sums
        are then scaled back, so that the first score is that similarity, which says how good the results are.
        """
        similarity = self._matrix[: len(self._slots)] @ query
        by_meaning = np.full(len(is_live), -np.inf, np.float32)
        np.maximum.at(by_meaning, np.array(self._owners), similarity[np.array(self._owned)])
        for _, owners in self._waiting.values():  # They came during the search, and have their keywords at least.
            by_meaning[owners] = np.maximum(by_meaning[owners], 0)
        numbers = np.flatnonzero(np.array(is_live, bool) & np.isfinite(by_meaning))
        total = by_meaning.astype(np.float64)
        if keywords and len(numbers):
            matching, scores = map(np.array, zip(*keywords, strict=True))
            best = by_meaning[numbers].max(initial=_LEAST_BONUS)
            total[matching] += scores / scores.max() * best
            total *= best / total[numbers].max(initial=best)
        # Rounding makes a tie a tie, wherever in the matrix a process has the two vectors.
        total = np.round(total[numbers], _SCORE_DIGITS)
        for i in np.argsort(-total):
            yield int(numbers[i]), float(total[i])

    def _take(self, folder: str, hashes: Sequence[bytes], vectors: Matrix) -> None:
        rows = {name: row for row, name in enumerate(hashes) if (folder, name) not in self._slots}
        start = len(self._slots)
        if start + len(rows) > len(self._matrix):
            larger = np.empty((max(start + len(rows), start * 3 // 2), vectors.shape[1]), np.float32)
            larger[:start] = self._matrix[:start]
            self._matrix = larger
        self._matrix[start : start + len(rows)] = vectors[list(rows.values())]
        for slot, name in enumerate(rows, start):
            self._slots[folder, name] = slot
            for number in self._waiting.pop((folder, name), ("", ()))[1]:
                self._owners.append(number)
                self._owned.append(slot)

    # The files. Each holds a checksum, the hashes, the vector of `PROBE`, and the other vectors.

    def _read_files(self, folder: str) -> None:
        place = local(f"{folder}/{VECTORS}")
        found = {f"{place}/{name}" for name in self._storage.children(place) if name.startswith(self._model.name)}
        for name in found - self._files[folder]:
            content = self._parse(self._storage.read(name) or b"")
            if content:
                self._take(folder, *content)
        self._files[folder] = found

    def _parse(self, data: bytes) -> tuple[list[bytes], Matrix] | None:
        """A file's hashes and vectors, or `None` if it is another model's or a crash has garbled it."""
        body = data[4:]
        if not body or data[:4] != zlib.crc32(body).to_bytes(4):
            return None
        if self._model.serde:
            kind, _, sealed = body.partition(b"\n")
            body = self._model.serde.loads_typed((kind.decode(), sealed))
        dims = len(self._model.probe)
        end = _HASH_BYTES * ((len(body) - 4 * dims) // (_HASH_BYTES + 4 * dims))
        matrix = np.frombuffer(body, "<f4", offset=end).reshape(-1, dims)
        if np.linalg.norm(matrix[0] - self._model.probe) > _SAME_MODEL:
            return None
        return [body[start : start + _HASH_BYTES] for start in range(0, end, _HASH_BYTES)], matrix[1:]

    def _write(self, folder: str, hashes: Sequence[bytes]) -> None:
        vectors = self._matrix[[self._slots[folder, name] for name in hashes]]
        body = b"".join(hashes) + np.vstack([self._model.probe, vectors]).astype("<f4").tobytes()
        if self._model.serde:
            kind, sealed = self._model.serde.dumps_typed(body)
            body = b"%s\n%s" % (kind.encode(), sealed)
        name = local(f"{folder}/{VECTORS}/{self._model.name}-{os.urandom(6).hex()}.cache")
        try:
            self._storage.write(name, zlib.crc32(body).to_bytes(4) + body, sync=False)
            self._files[folder].add(name)
            # It may have been erased while the embedder worked. With no lock, only a look after the write is safe.
            if not has_files(self._storage, folder):
                self._storage.delete(name)
                self._storage.remove_empty(local(f"{folder}/{VECTORS}"))
        except StorageError as error:
            # A store on a read-only disk can still be searched.
            _logger.warning("The next process will have to embed these facts again: %s", error)

    def _join_files(self) -> None:
        """Make one file of a namespace's, if they are many, without the texts that no fact has any more."""
        for folder, files in self._files.items():
            if len(files) > max(_MOST_FILES, len(self._slots) // 128):
                old = set(files)
                files.clear()
                in_use = {name: None for texts in self._texts.values() for place, name in texts if place == folder}
                self._write(folder, list(in_use))
                for name in old if files else ():
                    self._storage.delete(name)
