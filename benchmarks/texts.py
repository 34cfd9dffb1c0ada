"""Rows made from real sentences: WordNet's definitions."""

import os
from itertools import zip_longest
from pathlib import Path

import numpy as np

from benchmarks.datasets import Array, Data, MissingDataError, add_labels

_DEBIAN_WORDNET = "/usr/share/wordnet"
_MODEL = "Xenova/all-MiniLM-L6-v2"
_BATCH_SIZE = 64


def _load_definitions(count: int) -> list[str]:
    path = Path(os.environ.get("WNSEARCHDIR", _DEBIAN_WORDNET)) / "data.noun"
    if not path.is_file():
        raise MissingDataError(
            f"{path} is missing. Install Debian's wordnet-base, or set WNSEARCHDIR to the "
            "directory of WordNet 3.0's database."
        )
    lines = path.read_text(encoding="utf-8").splitlines()
    texts = sorted({line.partition(" | ")[2].strip() for line in lines if " | " in line})
    return [texts[index] for index in np.random.default_rng(0).permutation(len(texts))[:count]]


def load_tf_idf(rows: int, columns: int, queries: int) -> Data:
    """Return TF-IDF rows of the most frequent unigrams and bigrams."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(ngram_range=(1, 2), max_features=columns, dtype=np.float32)
    return add_labels(vectorizer.fit_transform(_load_definitions(rows + queries)), queries)


def load_embeddings(rows: int, queries: int) -> Data:
    """Embed the sentences with all-MiniLM-L6-v2. That takes minutes, so the result is cached."""
    directory = (
        Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "nearkin-benchmarks"
    )
    cache_path = directory / f"embeddings-{rows + queries}.npy"
    if not cache_path.is_file():
        vectors = _embed_texts(_load_definitions(rows + queries))
        directory.mkdir(parents=True, exist_ok=True)
        np.save(cache_path, vectors)
    return add_labels(np.load(cache_path), queries)


def _embed_texts(texts: list[str]) -> Array:
    try:
        from huggingface_hub import hf_hub_download
        from onnxruntime import InferenceSession
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json")).compile()
        model = InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    except (ImportError, OSError) as error:
        raise MissingDataError(f"{_MODEL} cannot be loaded: {error}") from error
    order, batches = np.argsort([len(text) for text in texts]), []
    for start in range(0, len(texts), _BATCH_SIZE):
        token_lists = [
            tokenizer.encode(texts[index]).ids for index in order[start : start + _BATCH_SIZE]
        ]
        ids = np.array(list(zip_longest(*token_lists, fillvalue=0))).T  # Token 0 is the padding.
        ids = ids[:, ids.any(axis=0)]
        mask = (ids != 0).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        batches.append((model.run(None, inputs)[0] * mask[..., None]).sum(axis=1))
    vectors = np.vstack(batches)[np.argsort(order)]
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
