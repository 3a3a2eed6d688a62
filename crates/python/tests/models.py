"""The models that the tests share."""

import functools

import corewise

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ANSWER = "The capital of France is Paris."


@functools.cache
def load(source: str) -> corewise.Model:
    return corewise.Model(source, threads=1)
