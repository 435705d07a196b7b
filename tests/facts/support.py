import json
import re
import zlib

from tests.support import git

ANN = ("users", "ann")
TEA, COFFEE, REX = {"text": "tea"}, {"text": "coffee"}, {"text": "Rex", "kg": 9.0}
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"


def snapshot_of(folder):
    return folder / "facts" / "users" / "ann" / "facts.json"


def log_of(folder):
    return snapshot_of(folder).with_suffix(".jsonl")


def shown(folder):
    return json.loads(snapshot_of(folder).read_bytes())["facts"]


def edit(folder, text=None, **facts):
    """Change facts in the file, or in an earlier `text` of it, as a person would. `None` removes one."""
    document = json.loads(text or snapshot_of(folder).read_bytes())
    document["facts"] = {key: value for key, value in (document["facts"] | facts).items() if value is not None}
    snapshot_of(folder).write_text(json.dumps(document, indent=2))


def commit(repo):
    git(repo, "init", "-q")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "work")


def values(store, prefix=ANN, **options):
    return {item.key: item.value for item in store.search(prefix, **{"limit": 1000} | options)}


def keys(store, prefix=ANN, **options):
    return list(values(store, prefix, **options))


class Model:
    """An embedder for which a word and its synonym are the same. It notes each document that it is given."""

    SYNONYMS = (("beagle", "dog"), ("espresso", "coffee"))

    def __init__(self, seed=0):
        self.seed, self.texts, self.error = seed, [], None

    def __call__(self, texts):
        if self.error:
            raise self.error
        self.texts += texts
        return [self.vector(text) for text in texts]

    def vector(self, text):
        vector = [0.0] * 256
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(dict(self.SYNONYMS).get(word, word).encode(), self.seed) % 256] += 1
        return vector

    def facts_embedded(self):
        """The texts since the last look that start as the tests' facts do."""
        texts, self.texts = self.texts, []
        return [text for text in texts if text.startswith("Ann")]

    @property
    def index(self):
        return {"embed": self, "dims": 256, "fields": ["text"]}
