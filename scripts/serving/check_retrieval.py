#!/usr/bin/env python3
"""Have one server embed 200 paragraphs, rerank them and answer a question, with trained models from the hub.

    check_retrieval.py COREWISE [FLAG...]       the flags go to `corewise serve`

It needs torch, transformers and openai. Some of the vectors are compared with transformers' own. It also prints how long
a short embedding takes beside a long prompt, which is a figure and no check.
"""

import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import torch
from replica import COMPLETIONS, SCRIPTS, SMOLLM2, Replica, prose, serve

EMBEDDER, RERANKER = "sentence-transformers/all-mpnet-base-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
STARTS = ["Ash", "Black", "Cold", "Dun", "Elm", "Fair", "Grey", "High", "Kings", "Long"]
ENDS = ["wick", "mouth", "haven", "ford", "ness"]
FACTS = [
    "The lighthouse at {town} was built in {year}. Its lamp can be seen from the open sea.",
    "A railway reached {town} in {year}. The station stands behind the fish market.",
    "A storm broke the pier of {town} in {year}. It took three summers to mend.",
    "The school at {town} opened in {year}. It had two rooms and one stove.",
]
TOWNS = [start + end for start in STARTS for end in ENDS]
PARAGRAPHS = [
    fact.format(town=town, year=1700 + index) for index, (town, fact) in enumerate(itertools.product(TOWNS, FACTS))
]
WANTED = 4 * TOWNS.index("Greyhaven")
QUESTION = "In what year was the lighthouse at Greyhaven built?"


def reference(texts: list[str]) -> torch.Tensor:
    sys.path.insert(0, str(SCRIPTS / "reference"))
    import encoders
    from reference import find_folder, load_tokenizer

    folder = find_folder(EMBEDDER)
    return torch.tensor([one["embedding"] for one in encoders.embed(folder, load_tokenizer(folder), texts)])


def embedding_seconds(server: Replica) -> float:
    start = time.perf_counter()
    server.post("/v1/embeddings", {"input": QUESTION})
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(1)
    with serve(sys.argv[1], "-m", SMOLLM2, "-m", EMBEDDER, "-m", RERANKER, *sys.argv[2:]) as server:
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="unused")
        assert [model.id for model in client.models.list()] == [SMOLLM2, EMBEDDER, RERANKER]

        # The last is longer than the model's own length, and than the reach of its relative positions.
        texts = [*PARAGRAPHS, QUESTION, "Zoë's  東京 café ☃", prose()]
        embedded = client.embeddings.create(model="all-mpnet-base-v2", input=texts)
        vectors = torch.tensor([entry.embedding for entry in embedded.data])
        compared = [0, WANTED, *range(len(texts) - 4, len(texts))]
        cosine = torch.cosine_similarity(vectors[compared].double(), reference([texts[i] for i in compared]).double())
        print(f"least cosine with transformers, over {len(compared)} texts: {cosine.min():.9f}")
        assert cosine.min() > 0.999
        assert WANTED in (vectors[: len(PARAGRAPHS)] @ vectors[len(PARAGRAPHS)]).topk(5).indices

        request = {"model": "ms-marco-MiniLM-L6-v2", "query": QUESTION, "documents": PARAGRAPHS, "top_n": 1}
        [best] = server.post("/v2/rerank", request)["results"]
        assert best["index"] == WANTED, best

        content = f"{best['document']['text']}\n\n{QUESTION}"
        answer = client.chat.completions.create(
            model="SmolLM2-135M-Instruct", messages=[{"role": "user", "content": content}], temperature=0, max_tokens=32
        )
        print(answer.choices[0].message.content)
        assert str(1700 + WANTED) in (answer.choices[0].message.content or "")

        alone, start = embedding_seconds(server), time.perf_counter()
        with ThreadPoolExecutor() as pool:
            prompt = pool.submit(server.post, COMPLETIONS, {"prompt": prose()[:6000], "max_tokens": 1})
            time.sleep(0.5)
            beside = embedding_seconds(server)
            tokens, total = prompt.result()["usage"]["prompt_tokens"], time.perf_counter() - start
        print(f"an embedding: {alone:.2f} s alone, {beside:.2f} s beside a prompt of {tokens} tokens and {total:.1f} s")


if __name__ == "__main__":
    main()
