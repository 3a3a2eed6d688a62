#!/usr/bin/env python3
"""Time the module and the command of Python environments against a `corewise` that cargo built, in alternating rounds.

Each process prints the same sampled answer, piece by piece. Its time is from the first byte to the last.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

PROMPT = "Tell me a long story about a lighthouse."
PROGRAM = """
import sys, corewise
_, source, prompt, tokens = sys.argv
model = corewise.Model(source)
for piece in model.chat(prompt, seed=1, ignore_eos=True, max_tokens=int(tokens)):
    print(piece, end="", flush=True)
"""


def timed(command: list[str]) -> tuple[float, bytes]:
    times, text = [], b""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 1 << 16):
            times.append(time.perf_counter())
            text += chunk
    if process.returncode or len(times) < 2:
        sys.exit(f"{command[0]} streamed no answer")
    return times[-1] - times[0], text.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command")
    parser.add_argument("environments", nargs="+", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    run = ["run", "-m", args.model, "--seed", "1", "--ignore-eos", "-n", str(args.tokens), PROMPT]
    commands = {"cargo's command": [args.command, *run]}
    for folder in args.environments:
        program = ["-c", PROGRAM, args.model, PROMPT, str(args.tokens)]
        commands[f"{folder.name}, module"] = [str(folder / "bin/python"), *program]
        commands[f"{folder.name}, command"] = [str(folder / "bin/corewise"), *run]

    _, expected = timed(commands["cargo's command"])
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for index in range(args.rounds):
        for name in reversed(commands) if index % 2 else commands:
            elapsed, text = timed(commands[name])
            if text != expected:
                sys.exit(f"{name} gave another answer:\n{text!r}\n{expected!r}")
            seconds[name].append(elapsed)

    print("| installed | tokens/s | of cargo's command: median (range) |\n| --- | --- | --- |")
    for name, own in seconds.items():
        ratios = [base / other for base, other in zip(seconds["cargo's command"], own, strict=True)]
        speed, ratio = (args.tokens - 1) / statistics.median(own), statistics.median(ratios)
        print(f"| {name} | {speed:.1f} | {ratio:.3f} ({min(ratios):.3f} to {max(ratios):.3f}) |")


if __name__ == "__main__":
    main()
