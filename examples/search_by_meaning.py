"""Find facts by their meaning, with an embedding model that runs on this machine and needs no PyTorch.

    pip install ".[vectors]" fastembed
    python examples/search_by_meaning.py

The first run downloads the model, of 23 MB, from Hugging Face.
"""

import tempfile

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

from repo_checkpointer import RepoStore

MODEL = "Xenova/all-MiniLM-L6-v2"
FACTS = {
    "drink": "Ann has green tea every morning.",
    "pet": "Her beagle is called Rex.",
    "allergy": "Peanuts make her ill.",
    "home": "She moved to Lisbon in May.",
}


def local_index():
    """The `index=` for a store: MiniLM with 8-bit weights, run by ONNX Runtime."""
    TextEmbedding.add_custom_model(
        MODEL,
        pooling=PoolingType.MEAN,
        normalization=True,
        sources=ModelSource(hf=MODEL),
        dim=384,
        model_file="onnx/model_quantized.onnx",
    )
    model = TextEmbedding(MODEL)
    return {"embed": lambda texts: list(model.embed(texts, batch_size=32)), "dims": 384, "fields": ["text"]}


def main():
    with tempfile.TemporaryDirectory() as folder:
        plain, hybrid = RepoStore(folder), RepoStore(folder, index=local_index())
        for key, text in FACTS.items():
            plain.put(("users", "ann"), key, {"text": text})
        for query in ("teas", "dog", "food to avoid"):
            print(f"{query!r}")
            for name, store in (("by keywords", plain), ("with the model", hybrid)):
                found = store.search(("users", "ann"), query=query, limit=1)
                print(f"  {name}: {found[0].value['text'] if found else 'nothing'}")


if __name__ == "__main__":
    main()
