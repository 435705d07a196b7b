"""Ranking texts by keywords: BM25 with Porter's stemming, from SQLite's FTS5, in memory."""

from __future__ import annotations

import re
import sqlite3
import weakref
from collections.abc import Iterable

_TOKENIZER = "porter unicode61 remove_diacritics 2"
# Chinese, Japanese and Thai have no spaces, so each character counts as a word. Korean joins endings to its words.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
# FTS5 splits a quoted term further, as it does the texts.
_TERM = re.compile(r"[^\s\0-/:-@\[-`{-\x7f\ud800-\udfff]+")
_MOST_TERMS = 256


class KeywordIndex:
    """Texts by a number of the caller's. It is not safe for threads."""

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close).atexit = False
        self._database.execute(f"CREATE VIRTUAL TABLE texts USING fts5(text, tokenize='{_TOKENIZER}')")

    def change(self, removed: Iterable[int], added: Iterable[tuple[int, str]]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM texts WHERE rowid = ?", ((row,) for row in removed))
            spaced = ((row, _spaced(text)) for row, text in added)
            self._database.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", spaced)

    def scores(self, query: str) -> list[tuple[int, float]]:
        """The number and the score of each text that has a word of the query. Nothing in a query is an operator."""
        terms = list(dict.fromkeys(_TERM.findall(_spaced(query).lower())))[:_MOST_TERMS]
        if not terms:
            return []
        any_term = " OR ".join(f'"{term}"' for term in terms)
        return self._database.execute("SELECT rowid, -bm25(texts) FROM texts(?)", [any_term]).fetchall()


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)
