"""Ranking by keywords and vectors, and keeping the index in step."""

import asyncio
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.store.base import PutOp

from repo_checkpointer import RepoStore, UsageError
from tests.facts.support import ANN, TOKEN, Model, edit, keys
from tests.internals import FileStorage
from tests.support import ROOT

FACTS = {"drink": "Ann prefers green teas", "pet": "Ann walks her beagle", "home": "Ann moved to\nLisboa, São Jorge"}


def fill(store):
    store.batch([PutOp(ANN, key, {"text": text}) for key, text in FACTS.items()])
    return store


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("preferred TEA", ["drink"]),
        ("lisboa", ["home"]),
        ("please\u2014sao\u2026thanks", ["home"]),
        ("Sa\u0303o", ["home"]),
        ("pet", ["pet"]),
        ("what is her tea", ["drink"]),
        ("her", ["pet"]),
        ("Ann\u2019s walking", ["pet", "drink", "home"]),
        ('tea" OR NOT (x:* NEAR \0 \ud800', ["drink"]),
        ("?!", []),
        ("coffee", []),
        (" ", ["drink", "pet", "home"]),
    ],
)
def test_a_query_ranks_by_stemmed_keywords_with_no_set_up(file_store, query, found):
    assert keys(fill(file_store), query=query) == found


@pytest.mark.parametrize(("teas", "least"), [(3, 0.5), (100, 0)])
def test_a_word_that_most_facts_have_counts_for_less_and_still_finds_them(file_store, teas, least):
    file_store.batch([PutOp(ANN, f"k{number}", {"text": "tea"}) for number in range(teas)])
    file_store.put(ANN, "rare", {"text": "beagle"})
    first, *others = file_store.search(ANN, query="tea beagle", limit=200)
    assert (first.key, first.score, len(others)) == ("rare", 1, teas)
    assert all(least < item.score < 1 for item in others)


def test_a_language_without_spaces_is_found(file_store):
    fill(file_store).put(ANN, "cn", {"text": "安喜欢喝绿茶"})
    assert keys(file_store, query="绿茶") == ["cn"]


@pytest.mark.parametrize("has_model", [False, True])
def test_only_the_indexed_text_is_found_and_none_that_has_gone(location, has_model):
    store = RepoStore(location, index=Model().index if has_model else {"fields": ["text"]})
    store.put(ANN, "default", {"text": "tea", "note": "x"})
    store.put(ANN, "own", {"text": "x", "tags": ["y", "tea"]}, index=["tags[*]"])
    store.put(ANN, "hidden", {"text": "tea"}, index=False)
    store.put(ANN, "other field", {"note": "tea"})
    assert sorted(keys(store, query="tea")) == ["default", "own"]
    other = RepoStore(location)
    other.put(ANN, "default", {"note": "no text any more"})
    other.delete(ANN, "own")
    other.put((*ANN, "below"), "new", {"text": "tea"})
    assert keys(store, query="tea") == ["new"]


def test_with_a_model_both_meaning_and_keywords_count(location):
    store = fill(RepoStore(location, index=Model().index))
    dog, *others = store.search(ANN, query="dog")
    assert (dog.key, dog.score, [item.score for item in others]) == ("pet", 0.5, [0, 0])
    # To this model the singular is another word.
    assert keys(store, query="tea")[0] == "drink"


@pytest.mark.parametrize("has_model", [False, True])
def test_pages_are_exact_and_the_same_in_every_process(folder, has_model):
    options = {"index": Model().index} if has_model else {}
    store = RepoStore(folder, **options)
    for number in reversed(range(30)):
        store.put(("users", f"u{number % 3}"), f"k{number}", {"text": "tea" + " more" * (number % 4), "n": number})
        store.search((), query="tea")
    asked = {"query": "tea", "filter": {"n": {"$ne": 7}}}
    pages = [RepoStore(folder, **options).search((), limit=5, offset=start, **asked) for start in range(0, 35, 5)]
    assert [len(page) for page in pages] == [5, 5, 5, 5, 5, 4, 0]
    assert [item.key for page in pages for item in page] == keys(store, (), **asked)
    assert store.search((), query="tea", limit=0) == []


def test_each_text_is_embedded_once_and_never_by_a_put(folder):
    model = Model()
    store = fill(RepoStore(folder, index=model.index))
    assert model.texts == []
    store.search(ANN, query="dog")
    assert model.facts_embedded() == list(FACTS.values())
    store.put(ANN, "pet", {"text": FACTS["pet"], "age": 3})
    edit(folder, drink={"text": "Ann has an espresso"})
    assert (
        keys(store, query="coffee")[0] == keys(RepoStore(folder, index=model.index), (), query="coffee")[0] == "drink"
    )
    assert model.facts_embedded() == ["Ann has an espresso"]


def test_the_index_can_be_removed_or_garbled_and_another_model_does_not_use_it(folder):
    fill(RepoStore(folder, index=Model().index)).search(ANN, query="dog")
    [file] = (folder / ".local/facts/users/ann/vectors.d").iterdir()
    for spoil, seed in (
        (lambda: None, 1),
        (lambda: file.write_bytes(file.read_bytes()[:-9] + bytes(range(9))), 0),
        (lambda: shutil.rmtree(folder / ".local"), 0),
    ):
        spoil()
        model = Model(seed)
        assert keys(RepoStore(folder, index=model.index), query="dog")[0] == "pet"
        assert len(model.facts_embedded()) == 3


def test_many_small_additions_leave_few_files_and_lose_no_vector(folder):
    model = Model()
    store = RepoStore(folder, index=model.index)
    for number in range(70):
        store.put(ANN, f"k{number % 50}", {"text": f"Ann {number}"})
        store.search(ANN, query="x")
    assert len(list((folder / ".local/facts/users/ann/vectors.d").iterdir())) <= 32
    assert keys(RepoStore(folder, index=model.index), query="45")[0] == "k45"
    assert len(model.facts_embedded()) == 70


def test_an_embedder_that_fails_loses_no_fact(folder):
    model = Model()
    model.error = ConnectionError("down")
    store = fill(RepoStore(folder, index=model.index))
    with pytest.raises(ConnectionError, match="No fact is lost"):
        store.search(ANN, query="dog")
    model.error = None
    assert keys(store, query="dog")[0] == "pet"


@pytest.mark.parametrize("embed", [lambda texts: [[1.0]], lambda texts: [[float("nan")] * 2], lambda texts: None])
def test_vectors_of_the_wrong_shape_are_refused(folder, embed):
    with pytest.raises(UsageError, match=r"shape \(1, 2\)"):
        fill(RepoStore(folder, index={"embed": embed, "dims": 2})).search(ANN, query="dog")


def test_a_put_does_not_wait_for_a_search_that_waits_for_the_embedder(folder):
    model, entered, release = Model(), threading.Event(), threading.Event()

    def embed(texts):
        if FACTS["pet"] in texts:
            entered.set()
            assert release.wait(60)
        return model(texts)

    store = fill(RepoStore(folder, index=model.index | {"embed": embed}))
    with ThreadPoolExecutor() as pool:
        searches = [pool.submit(keys, store, query="dog") for _ in range(3)]
        assert entered.wait(60)
        store.put(ANN, "drink", {"text": "Ann has an espresso"})
        assert keys(store) == list(FACTS)
        release.set()
        assert [search.result()[0] for search in searches] == ["pet"] * 3
    assert keys(store, query="coffee")[0] == "drink"
    assert len(model.facts_embedded()) == 4


async def test_searches_that_start_together_share_an_async_embedders_work(folder):
    model = Model()

    async def embed(texts):
        await asyncio.sleep(0.01)
        return model(texts)

    store = fill(RepoStore(folder, index=model.index | {"embed": embed}))
    pages = await asyncio.gather(*(store.asearch(ANN, query="dog") for _ in range(40)))
    assert {page[0].key for page in pages} == {"pet"}
    assert len(model.facts_embedded()) == 3


def test_a_fact_that_is_put_again_during_a_search_is_still_found(folder):
    model, writer = Model(), RepoStore(folder)

    def embed(texts):
        writer.put(ANN, "pet", {"text": f"Ann has a beagle aged {len(model.texts)}"})
        return model(texts)

    store = fill(RepoStore(folder, index=model.index | {"embed": embed}))
    assert keys(store, query="dog")[0] == "pet"


def test_the_embedder_gets_neither_a_querys_secret_nor_all_of_a_long_text(folder):
    model = Model()
    store = RepoStore(folder, index=model.index)
    store.put(ANN, "long", {"text": "Ann " * 9000})
    store.search(ANN, query=f"Ann uses {TOKEN} " + "a " * 9000)
    assert sorted((text[:18], len(text)) for text in model.facts_embedded()) == [
        ("Ann Ann Ann Ann An", 8000),
        ("Ann uses [secret] ", 8000),
    ]


@pytest.mark.parametrize("text", ["tea " * 5000, f"tea {TOKEN}"])
@pytest.mark.parametrize(
    "read",
    [
        lambda store: store.get(ANN, "k"),
        lambda store: store.search(ANN)[0],
        lambda store: store.search(ANN, query="tea")[0],
        lambda store: store.search((), filter={"text": {"$gt": ""}})[0],
    ],
)
def test_a_read_starts_over_if_a_prune_takes_what_it_was_reading(folder, text, read):
    writer = RepoStore(folder)
    writer.put(ANN, "k", {"text": text})

    class Overtaken(FileStorage):
        def read(self, name):
            if "/artifacts/" in name or "/secrets/" in name:
                writer.put(ANN, "k", {"text": "new tea"})
                writer.prune()
            return super().read(name)

    assert read(RepoStore(Overtaken(folder))).value == {"text": "new tea"}


def test_the_example_finds_a_fact_by_its_meaning():
    pytest.importorskip("fastembed")
    run = subprocess.run([sys.executable, "examples/search_by_meaning.py"], cwd=ROOT, capture_output=True, text=True)
    if "Could not load model" in run.stderr:
        pytest.skip("The model cannot be downloaded here.")
    assert "'dog'\n  by keywords: nothing\n  with the model: Her beagle is called Rex.\n" in run.stdout, run.stderr
