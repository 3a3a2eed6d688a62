#!/usr/bin/env python3
"""Measure speculation on SmolLM2-1.7B, and print the table of docs/speculation.md. It fails if an answer changes.

Each round has its own prompt, and runs it with and without speculation in turn, backwards in every other round. A lone
user is a fresh `corewise run`, so what it learns is part of the time. The machine should be quiet. COREWISE_PEER_PYTHON
names a Python with llama-cpp-python, which makes any missing GGUF file first.
"""

import argparse
import contextlib
import functools
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from replica import CHAT, SMOLLM2, Endpoint, serve, test_model

CHATS = [
    "Why is the sky blue? Explain it in detail.",
    "Give me some advice for a job interview.",
    "Write a short story about a lighthouse keeper.",
    "How do I make a good cup of tea?",
    "Explain how vaccines work.",
    "Plan a weekend in Rome for me.",
    "What are the pros and cons of working from home?",
    "Write an email that asks my landlord to repair the heating.",
    "How can I get better at running?",
]
FUNCTIONS = [
    "does a binary search in a sorted list",
    "sorts a list by merge sort",
    "counts the words in a file and prints the ten commonest",
    "finds all primes below n with a sieve",
    "multiplies two matrices given as lists of lists",
    "finds the shortest path in a graph by breadth-first search",
    "checks whether the brackets in a string are balanced",
    "computes the edit distance of two strings",
    "converts an integer to Roman numerals",
]
CODE = [f"Write a Python function that {task}." for task in FUNCTIONS]
SETTINGS = '''def read_settings(path):
    """Load the settings file and fill in the defaults."""
    with open(path, encoding="utf-8") as handle:
        data = json.load(handle)
    if "timeout" not in data:
        data["timeout"] = 30
    if "retries" not in data:
        data["retries"] = 3
    for name, value in os.environ.items():
        if name.startswith("APP_"):
            data[name[4:].lower()] = value
    return data
'''
EDITS = [f"Rename the variable `data` to `settings` in this code:\n\n```python\n{SETTINGS}```"]
USERS, CROWD_TOKENS = 32, 12


@dataclass(frozen=True)
class Outcome:
    text: str
    tokens_per_s: float
    accepted: int = 0
    drafted: int = 0


def run(command: list[str], prompts: list[str], number: int) -> Outcome:
    whole = [*command, "-v", "--seed", str(number), prompts[number % len(prompts)]]
    done = subprocess.run(whole, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    (speed,) = re.findall(r"answer: \d+ tokens, ([\d.]+) tokens/s", done.stderr)
    counts = re.findall(r"(\d+) of (\d+) draft tokens", done.stderr) or [(0, 0)]
    return Outcome(done.stdout, float(speed), *map(int, counts[0]))


def crowd(server: Endpoint, number: int) -> Outcome:
    """The prompts are the same in each round, so that after the first only the answers take time."""

    def ask(user: int) -> str:
        messages = [{"role": "user", "content": CHATS[user % len(CHATS)]}]
        request = {"messages": messages, "max_tokens": CROWD_TOKENS, "seed": USERS * number + user, "ignore_eos": True}
        return str(server.post(CHAT, request)["choices"][0]["message"]["content"])

    counters = ["accepted_tokens_total", "drafted_tokens_total"]
    before, start = [server.metric(name) for name in counters], time.perf_counter()
    with ThreadPoolExecutor(USERS) as pool:
        text = "".join(pool.map(ask, range(USERS)))
    speed = USERS * CROWD_TOKENS / (time.perf_counter() - start)
    return Outcome(text, speed, *(int(server.metric(name) - old) for name, old in zip(counters, before, strict=True)))


def compare(task: str, sides: dict[str, Callable[[int], Outcome]], rounds: int) -> None:
    """The first side is the one without speculation."""
    outcomes: dict[str, list[Outcome]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            outcomes[name].append(sides[name](number))
    plain = outcomes.pop(next(iter(sides)))
    for name, guessed in outcomes.items():
        if [each.text for each in guessed] != [each.text for each in plain]:
            raise SystemExit(f"{task}: an answer changed with {name}")
        ratios = [ours.tokens_per_s / theirs.tokens_per_s for ours, theirs in zip(guessed, plain, strict=True)]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        right = f"{sum(each.accepted for each in guessed)} of {sum(each.drafted for each in guessed)}"
        speed = statistics.median(each.tokens_per_s for each in plain)
        print(f"| {task} | {name} | {speed:.1f} | {ratio} | {right} |", flush=True)


def main() -> None:
    names = ["chat", "code", "sampled", "edit", "useless", "crowd"]
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("binary", help="the corewise binary")
    cli.add_argument("--only", nargs="+", choices=names, default=names)
    cli.add_argument("--draft", default=SMOLLM2, help="default: %(default)s")
    cli.add_argument("-r", "--rounds", type=int, default=9)
    cli.add_argument("-n", "--tokens", type=int, default=128, help="the most in an answer; default: %(default)s")
    args = cli.parse_args()

    model = ["-m", test_model("smollm2-1.7b", "Q4_K_M")]
    greedy, draft = ["--temp", "0"], {"the draft model": ["--draft", args.draft]}
    untrained = test_model("smollm2-untrained", "Q8_0") if "useless" in args.only else ""
    lone = {
        "chat": ("chat, greedy", CHATS, greedy, draft),
        "code": ("code, greedy", CODE, greedy, draft),
        "sampled": ("chat, at the default temperature", CHATS, [], draft),
        "edit": ("editing code, greedy", EDITS, greedy, {"lookup": []}),
        "useless": ("chat, greedy", CHATS, greedy, {"lookup": [], "an untrained draft": ["--draft", untrained]}),
    }
    print("| task | guesses from | plain tokens/s | x plain | right guesses |\n| --- | --- | --- | --- | --- |")
    for task, prompts, sampling, variants in (lone[name] for name in args.only if name in lone):
        command = [args.binary, "run", *model, "-n", str(args.tokens), *sampling]
        flags = {"plain": ["--no-speculate"], **variants}
        compare(
            task, {name: functools.partial(run, command + own, prompts) for name, own in flags.items()}, args.rounds
        )
    if "crowd" in args.only:
        with contextlib.ExitStack() as stack:
            flags = {"plain": ["--no-speculate"], **draft}
            servers = {name: stack.enter_context(serve(args.binary, *model, *own)) for name, own in flags.items()}
            for server in servers.values():
                crowd(server, args.rounds)
            sides = {name: functools.partial(crowd, server) for name, server in servers.items()}
            compare(f"{USERS} users", dict(sides), args.rounds)


if __name__ == "__main__":
    main()
