"""Ranking texts by keywords: BM25 with Porter's stemming, from SQLite's FTS5, in memory."""

from __future__ import annotations

import re
import sqlite3
import unicodedata
import weakref
from collections.abc import Iterable, Iterator

_TOKENIZER = "porter unicode61 remove_diacritics 2"
# Chinese, Japanese and Thai have no spaces, so each character counts as a word. Korean joins endings to its words.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_TERM = re.compile(r"[^\W_]+")
_STOP_WORDS = frozenset(
    """a an and are as at be by did do does for from had has have he her his how i in is it its me my of on or s she
    that the their they this to was we were what when where which who why with you your""".split()  # noqa: SIM905
)
_FILLERS = [(-number, "\ue000 " * 12) for number in range(1, 33)]
"""BM25 gives no weight to a word that half of the texts have, and among a user's first few facts most words are so.
These texts, which no query finds, keep the count of texts high enough."""
_MOST_TERMS = 256
_COUNT = "SELECT count(*) FROM texts(?)"
_SCORES = "SELECT rowid, -bm25(texts) FROM texts(?)"


class KeywordIndex:
    """Texts by a number of the caller's. It is not safe for threads."""

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close).atexit = False
        self._database.execute(f"CREATE VIRTUAL TABLE texts USING fts5(text, tokenize='{_TOKENIZER}')")
        self._size = 0
        self.change((), _FILLERS)

    def change(self, removed: Iterable[int], added: Iterable[tuple[int, str]]) -> None:
        with self._database:
            run = self._database.executemany
            self._size -= run("DELETE FROM texts WHERE rowid = ?", ((number,) for number in removed)).rowcount
            spaced = ((number, _spaced(text)) for number, text in added)
            self._size += run("INSERT INTO texts (rowid, text) VALUES (?, ?)", spaced).rowcount

    def scores(self, query: str) -> Iterator[list[tuple[int, float]]]:
        """The number and the score of each text that has a word of the query. Nothing in a query is an operator.

        BM25 gives next to no weight to a word that half of the texts have, and such words are most of its work. So
        the texts that have a rarer word come first, and the rest only if the caller asks for a second list.
        """
        words = list(dict.fromkeys(_TERM.findall(_spaced(query))))
        telling = [word for word in words if word.lower() not in _STOP_WORDS]
        terms = [f'"{word}"' for word in (telling or words)[:_MOST_TERMS]]
        counts = {term: self._database.execute(_COUNT, [term]).fetchone()[0] for term in terms}
        rare = " OR ".join(term for term, count in counts.items() if 0 < count < self._size / 2)
        common = " OR ".join(term for term, count in counts.items() if count and count >= self._size / 2)
        if rare:
            yield self._database.execute(_SCORES, [rare]).fetchall()
        if common:
            yield self._database.execute(_SCORES, [f"({common}) NOT ({rare})" if rare else common]).fetchall()


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", text))
