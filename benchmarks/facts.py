"""The measurements of `RepoStore` that `speed.py` prints. Each function runs in a new process, and gives seconds."""

import random
import resource
import sqlite3
import time
import zlib
from itertools import accumulate, count
from statistics import mean

import numpy as np
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from repo_checkpointer import RepoStore

DIMS = 384
NAMESPACE = ("users", "ann")
# Word number n is 1/n as common as the first, as in a real language. So most texts share a word with a query.
_WORDS = [f"w{number}" for number in range(20_000)]
_WEIGHTS = list(accumulate(1 / (number + 1) for number in range(len(_WORDS))))


def text(rng, words):
    return " ".join(rng.choices(_WORDS, cum_weights=_WEIGHTS, k=words))


def embed(texts):
    """Stands for a model that takes no time to speak of."""
    return [np.random.default_rng(zlib.crc32(text.encode())).standard_normal(DIMS).tolist() for text in texts]


def open_store(kind, place, *, vectors=False):
    index = {"embed": embed, "dims": DIMS, "fields": ["text"]} if vectors else None
    if kind == "memory":
        return InMemoryStore(index=index)
    if kind == "sqlite":
        store = SqliteStore(sqlite3.connect(f"{place}/store.db", check_same_thread=False, isolation_level=None))
        store.setup()
        return store
    return RepoStore(f"{place}/.checkpoints", index=index)


def fill(store, items, namespace_of=lambda number: NAMESPACE):
    rng = random.Random(0)
    for start in range(0, items, 1000):
        numbers = range(start, min(start + 1000, items))
        store.batch([PutOp(namespace_of(n), f"k{n}", {"text": text(rng, 20), "group": n % 100}) for n in numbers])


def timed(work, times=1):
    start = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start) / times


def everyday(kind, place, items):
    """With no embedder. The puts include the closing, at which our snapshot catches up."""
    store, rng, numbers = open_store(kind, place), random.Random(1), count()
    fill(store, items)
    store.search(NAMESPACE, filter={"group": -1})
    found = {
        "Get": timed(lambda: store.get(NAMESPACE, f"k{rng.randrange(items)}"), 2000),
        "Filter, the first 10 of 1%": timed(lambda: store.search(NAMESPACE, filter={"group": rng.randrange(100)}), 20),
        "Filter that nothing passes": timed(lambda: store.search(NAMESPACE, filter={"group": -1}), 10),
    }
    put = timed(lambda: store.put(NAMESPACE, f"new{next(numbers)}", {"text": text(rng, 20)}), 1000)
    found["Synced put"] = put + timed(getattr(store, "close", lambda: None)) / 1000
    small = [("users", f"user{number}") for number in range(50)]
    for namespace in small:
        store.batch([PutOp(namespace, f"k{n}", {"text": text(rng, 20)}) for n in range(20)])
    found["Synced put into a namespace of 20"] = mean(
        timed(lambda namespace=namespace: store.put(namespace, "k0", {"text": text(rng, 20)}), 4) for namespace in small
    )
    return found


def search(kind, place, items):
    """For the first 10, with a query of 8 words."""
    rng = random.Random(1)
    if kind == "numpy":
        matrix = np.array(embed([str(number) for number in range(items)]), np.float32)
        return timed(lambda: np.argpartition(matrix @ matrix[rng.randrange(items)], -10)[-10:], 50)
    store = open_store(kind, place, vectors=True)
    fill(store, items)
    store.search(NAMESPACE, query="first")
    return timed(lambda: store.search(NAMESPACE, query=text(rng, 8)), 5 if kind == "memory" else 50)


def make_namespace(place, items):
    with open_store("repo", place, vectors=True) as store:
        fill(store, items)
        store.search(NAMESPACE, query="first")


def one_namespace(place, items):
    store, rng = open_store("repo", place, vectors=True), random.Random(1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = {
        "First get in a new process": timed(lambda: store.get(NAMESPACE, "k1")),
        "Get": timed(lambda: store.get(NAMESPACE, f"k{rng.randrange(items)}"), 2000),
        "First search, with the vectors on disk": timed(lambda: store.search(NAMESPACE, query=text(rng, 8))),
        "Search": timed(lambda: store.search(NAMESPACE, query=text(rng, 8)), 20),
        "Put, then search": timed(
            lambda: (store.put(NAMESPACE, "new", {"text": text(rng, 20)}), store.search(NAMESPACE, query=text(rng, 8))),
            20,
        ),
        "Synced put": timed(lambda: store.put(NAMESPACE, "new", {"text": text(rng, 20)}), 200),
    }
    found["Writing `facts.json`"] = timed(store.close)
    return found, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1000


def make_namespaces(place, namespaces):
    with open_store("repo", place) as store:
        return timed(lambda: fill(store, 5 * namespaces, lambda n: ("users", f"user{n // 5}"))) / namespaces


def many_namespaces(place, namespaces):
    store, rng = open_store("repo", place), random.Random(1)

    def anyone():
        return "users", f"user{rng.randrange(namespaces)}"

    return {
        "Get from one that is not open": timed(lambda: store.get(anyone(), "k1"), 200),
        "Search in one that is not open": timed(lambda: store.search(anyone(), query=text(rng, 8)), 200),
        "`list_namespaces()`, the first 100": timed(store.list_namespaces, 3),
        "First search through them all": timed(lambda: store.search(("users",), query=text(rng, 8))),
        "Search through them all": timed(lambda: store.search(("users",), query=text(rng, 8)), 3),
    }
