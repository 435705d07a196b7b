"""How many of the turns that answer a question a search finds, on LoCoMo (Maharana et al., 2024).

python -m benchmarks.recall PATH/TO/locomo10.zip

The file is in data/ at github.com/snap-research/locomo. Its licence, CC BY-NC 4.0, keeps it out of this repository.
"""

import argparse
import json
import re
import tempfile
from functools import cache
from statistics import mean
from zipfile import ZipFile

from langgraph.store.memory import InMemoryStore

from benchmarks.speed import row, table
from examples.search_by_meaning import local_index
from repo_checkpointer import RepoStore

UNANSWERABLE = 5
"""The category of the questions that no turn answers."""


def read(path):
    """Each conversation's turns by id, and its questions, each with the ids of its evidence."""
    with ZipFile(path) as archive:
        samples = [json.loads(archive.read(name)) for name in archive.namelist() if name.endswith(".json")]
    for sample in samples:
        sessions = [turns for name, turns in sample.items() if re.fullmatch(r"session_\d+", name)]
        turns = {turn["dia_id"]: f"{turn['speaker']}: {turn['text']}" for turns in sessions for turn in turns}
        asked = [
            (qa["question"], turns.keys() & qa["evidence"]) for qa in sample["qa"] if qa["category"] != UNANSWERABLE
        ]
        yield turns, [(question, evidence) for question, evidence in asked if evidence]


def recall(store, conversations):
    shares = []
    for number, (turns, questions) in enumerate(conversations):
        namespace = (f"talk-{number}",)
        for key, text in turns.items():
            store.put(namespace, key, {"text": text})
        for question, evidence in questions:
            found = {item.key for item in store.search(namespace, query=question, limit=10)}
            shares.append(len(found & evidence) / len(evidence))
    return mean(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="locomo10.zip")
    conversations = list(read(parser.parse_args().path))
    index = local_index()
    # One text at a time, and each once: a vector of 8-bit weights varies with the other texts in its batch.
    embed_one = cache(lambda text, embed=index["embed"]: embed([text])[0].tolist())
    index["embed"] = lambda texts: list(map(embed_one, texts))
    turns, questions = (sum(len(part[i]) for part in conversations) for i in (0, 1))
    print(f"{turns:,} turns, {questions:,} questions")
    table("Store", "Recall in the first 10")
    for name, make in {
        "InMemoryStore, with MiniLM": lambda folder: InMemoryStore(index=index),
        "RepoStore, with no model": lambda folder: RepoStore(folder, index={"fields": ["text"]}),
        "RepoStore, with MiniLM": lambda folder: RepoStore(folder, index=index),
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            row(name, f"{recall(make(folder), conversations):.3f}")


if __name__ == "__main__":
    main()
