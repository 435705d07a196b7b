"""A compact set of names, for asking "might this be in the part of the log that was not read?"."""

from __future__ import annotations

import base64
import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable


class Digests:
    """Eight bytes a name. "No" is certain; a false "yes" only costs a read of the whole log."""

    def __init__(self, text: str = "") -> None:
        self._sorted = array("Q", base64.b64decode(text))

    def __contains__(self, name: str) -> bool:
        if not self._sorted:
            return False
        i = bisect_left(self._sorted, number := _number(name))
        return i < len(self._sorted) and self._sorted[i] == number

    def text_with(self, names: Iterable[str]) -> str:
        """This set and more names, in the form that the constructor takes."""
        merged = self._sorted.tolist() + [_number(name) for name in set(names) if name not in self]
        return base64.b64encode(array("Q", sorted(merged)).tobytes()).decode()


def _number(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest())
