"""Ranking texts by keywords: BM25 with Porter's stemming, from SQLite's FTS5, in memory."""

from __future__ import annotations

import re
import sqlite3
import weakref
from collections.abc import Iterable, Iterator

_TOKENIZER = "porter unicode61 remove_diacritics 2"
# Chinese, Japanese and Thai have no spaces, so each character counts as a word. Korean joins endings to its words.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
# FTS5 splits a quoted term further, as it does the texts.
_TERM = re.compile(r"[^\s\0-/:-@\[-`{-\x7f\ud800-\udfff]+")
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
        terms = [f'"{term}"' for term in dict.fromkeys(_TERM.findall(_spaced(query).lower()))][:_MOST_TERMS]
        counts = {term: self._database.execute(_COUNT, [term]).fetchone()[0] for term in terms}
        rare = " OR ".join(term for term, count in counts.items() if 0 < count < self._size / 2)
        common = " OR ".join(term for term, count in counts.items() if count and count >= self._size / 2)
        if rare:
            yield self._database.execute(_SCORES, [rare]).fetchall()
        if common:
            yield self._database.execute(_SCORES, [f"({common}) NOT ({rare})" if rare else common]).fetchall()


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)
