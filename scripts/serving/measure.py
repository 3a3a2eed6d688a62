#!/usr/bin/env python3
"""Measure `corewise serve`, and print the tables of docs/serving.md. The exit code is 1 if a target is missed.

It takes under three minutes on two cores, and wants the machine to itself. COREWISE_PEER_PYTHON names a Python
with llama-cpp-python, which makes any missing GGUF file first.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from replica import COMPLETIONS, Endpoint, cached_tokens, prose, serve, test_model

PROMPT_TOKENS, ANSWER_TOKENS, NEW_TOKENS = 8, 64, 16


def table(*rows: list[object]) -> None:
    rule: list[object] = ["---"] * len(rows[0])
    for row in [rows[0], rule, *rows[1:]]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def target(met: bool, claim: str) -> bool:
    print(f"{'met' if met else 'MISSED'}: {claim}\n", flush=True)
    return met


def output(*command: object) -> str:
    return subprocess.run([str(part) for part in command], stdout=subprocess.PIPE, text=True, check=True).stdout


def tokens(count: int) -> list[int]:
    return random.choices(range(300, 30_000), k=count)


def crowd(server: Endpoint, users: int, length: int) -> list[float]:
    """Total tokens per second, and the median milliseconds to the first token and between tokens."""

    def user(prompt: list[int]) -> list[float]:
        request = {"prompt": prompt, "max_tokens": length, "ignore_eos": True, "temperature": 0}
        request["stream_options"] = {"include_usage": True}
        *chunks, (_, last) = [(time.perf_counter(), chunk) for chunk in server.stream(COMPLETIONS, request)]
        assert last["usage"]["completion_tokens"] == length
        return [moment for moment, chunk in chunks if not chunk["choices"][0]["finish_reason"]]

    with ThreadPoolExecutor(users) as pool:
        start = time.perf_counter()
        times = list(pool.map(user, [tokens(PROMPT_TOKENS) for _ in range(users)]))
        rate = users * length / (time.perf_counter() - start)
    gaps = [later - earlier for moments in times for earlier, later in pairwise(moments)]
    return [rate, 1000 * statistics.median(moments[0] - start for moments in times), 1000 * statistics.median(gaps)]


def users(binary: str, quick: bool) -> bool:
    model, length = test_model("tinyllama-shape", "Q4_K_M"), 32 if quick else ANSWER_TOKENS
    runs: dict[int, list[list[float]]] = {1: [], 4: [], 8: [], 32: []}
    kept = []
    with serve(binary, "-m", model) as server:
        crowd(server, 8, 3)
        for _ in range(1 if quick else 3):
            bench = output(binary, "bench", "-m", model, "-p", 0, "-n", length, "-r", 1, "-o", "json")
            for count in (1, 8, 4):
                runs[count].append(crowd(server, count, length))
            kept.append(1000 / runs[1][-1][2] / json.loads(bench)[0]["avg_ts"])
        runs[32].append(crowd(server, 32, 4 if quick else length))
    header: list[object] = ["users", "total tokens/s", "first token, ms", "between tokens, ms"]
    medians = {count: [f"{statistics.median(column):.0f}" for column in zip(*runs[count])] for count in runs}
    table(header, *([count, *row] for count, row in medians.items()))
    gain = statistics.median(eight[0] / one[0] for one, eight in zip(runs[1], runs[8], strict=True))
    share = statistics.median(kept)
    scales = target(gain >= 2.8, f"eight users get {gain:.2f} times one user's total (target: 2.8)")
    return target(share >= 0.95, f"one user streams at {share:.0%} of `corewise bench` (target: 95%)") and scales


def prefix(binary: str, quick: bool) -> bool:
    shared, new = (tokens(500), NEW_TOKENS // 4) if quick else (tokens(2000), NEW_TOKENS)

    def first_token(server: Endpoint, cached: int) -> float:
        start = time.perf_counter()
        answer = server.post(COMPLETIONS, {"prompt": shared + tokens(new), "max_tokens": 1, "cache_salt": "one"})
        assert cached <= cached_tokens(answer) <= cached + 1
        return 1000 * (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder:
        flags = ["-m", test_model("tinyllama-shape", "Q4_K_M"), "--cache-dir", folder]
        with serve(binary, *flags) as server:
            cold = first_token(server, 0)
            memory = statistics.median(first_token(server, len(shared)) for _ in range(3))
        evict_from_page_cache(Path(folder))
        with serve(binary, *flags) as server:
            disk = first_token(server, len(shared))
    times = {"not cached": cold, "in memory": memory, "on disk, after a restart": disk}
    rows: list[list[object]] = [[name, f"{ms:.0f}", f"{1 - ms / cold:.1%}"] for name, ms in times.items()]
    table([f"a prefix of {len(shared)} tokens", "first token, ms", "saved"], *rows)
    return target(memory <= 0.05 * cold and disk <= 0.12 * cold, "95% is saved from memory, and 88% from disk")


def evict_from_page_cache(folder: Path) -> None:
    """So that the restart really reads the disk."""
    for path in folder.iterdir() if sys.platform == "linux" else []:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def kv_types(binary: str, quick: bool) -> bool:
    model = test_model("smollm2", "F16")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.txt")
        text.write_text(prose()[: 1500 if quick else 8000], encoding="utf-8")
        command = [binary, "perplexity", "--json", "-m", model, "-f", text, "--kv-type"]
        scores = {kind: json.loads(output(*command, kind)) for kind in ("f32", "f16", "q8_0", "q4_0")}
    exact = scores["f32"]["perplexity"]
    rows: list[list[object]] = [
        [f"`{kind}`", f"{score['perplexity']:.3f}", f"{score['perplexity'] / exact - 1:+.2%}"]
        for kind, score in scores.items()
    ]
    table(["`--kv-type`", f"perplexity over {len(scores['f32']['tokens'])} tokens", "change"], *rows)
    return True


def main() -> None:
    parts = {"users": users, "prefix": prefix, "kv-types": kv_types}
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("binary", help="the corewise binary")
    cli.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    cli.add_argument("--quick", action="store_true", help="smaller sizes and fewer rounds, to try the script")
    args = cli.parse_args()
    random.seed(0)
    missed = [name for name in args.only if not parts[name](args.binary, args.quick)]
    sys.exit(f"targets missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
