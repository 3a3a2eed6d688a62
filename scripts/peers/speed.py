#!/usr/bin/env python3
"""Print Corewise's speed beside llama.cpp's, on your GGUF file and your machine.

The first run builds Corewise and compiles llama.cpp for this CPU. After that, keep the machine quiet.

Workloads:  prefill  512 prompt tokens          decode  64 tokens from an empty cache
            deep     32 tokens after 4,096      busy    32 tokens while another process spins on one CPU
            deepest  32 tokens after 16,384

The engines run in turn, backwards in every other round. A figure is the median over the rounds, with their range, and
a ratio is taken within each round. A peer has two settings (llama.cpp's flash attention, ik_llama.cpp's repacking): it
counts with the better of them in the first three rounds, and then keeps the one that was faster.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from environment import peer_python

ROOT = Path(__file__).resolve().parents[2]
OURS = "Corewise"
TRIAL_ROUNDS = 3


@dataclass(frozen=True)
class Workload:
    name: str
    phase: str
    tokens: int
    depth: int = 0
    busy: bool = False


WORKLOADS = [
    Workload("prefill", "prefill", 512),
    Workload("decode", "decode", 64),
    Workload("deep", "decode", 32, depth=4096),
    Workload("deepest", "decode", 32, depth=16384),
    Workload("busy", "decode", 32, busy=True),
]
# One setting of one engine. It runs workloads of one depth, prefill first, and gives the tokens per second of each.
Setting = Callable[[list[Workload]], list[float]]
# Tokens per second in each round, by workload and engine.
Rounds = dict[str, dict[str, list[float]]]


class EngineError(Exception):
    """An engine could not run the file."""


def bench(command: list[str], depth_in_gp: bool = False) -> Setting:
    """A program with llama-bench's flags and output. ik_llama.cpp's takes a depth through `-gp`."""

    def run(workloads: list[Workload]) -> list[float]:
        sizes, depth = {"prefill": 0, "decode": 0} | {w.phase: w.tokens for w in workloads}, workloads[0].depth
        flags = ["-p", sizes["prefill"], "-n", sizes["decode"], *(["-d", depth] if depth else [])]
        if depth and depth_in_gp:
            flags = ["-p", 0, "-n", 0, "-gp", f"{depth},{sizes['decode']}"]
        whole = [*command, "-r", "1", "-o", "json", *map(str, flags)]
        done = subprocess.run(whole, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise EngineError(done.stderr.strip()[-400:] or f"exit status {done.returncode}")
        return [float(row["avg_ts"]) for row in json.loads(done.stdout[done.stdout.index("[") :])]

    return run


class LlamaCpp(contextlib.ExitStack):
    """llama.cpp in a process that sleeps between rounds, or that ends between them where memory is short."""

    def __init__(self, command: list[str], stays: bool) -> None:
        super().__init__()
        self.command, self.stays = command, stays
        self.child: subprocess.Popen[str] | None = None

    def __call__(self, workloads: list[Workload]) -> list[float]:
        if not self.child:
            self.log = self.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
            child = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log, text=True
            )
            self.child = self.enter_context(child)
        assert self.child.stdin and self.child.stdout
        print(*(f"{w.phase} {w.tokens}" for w in workloads), sep="\n", file=self.child.stdin, flush=True)
        answers = [self.child.stdout.readline() for _ in workloads]
        if not all(answers):
            self.log.seek(0)
            raise EngineError(self.log.read().strip()[-400:] or f"exit status {self.child.wait()}")
        if not self.stays:
            self.close()
            self.child = None
        return [float(answer) for answer in answers]


def engines(
    args: argparse.Namespace, model: Path, workloads: list[Workload], stack: contextlib.ExitStack
) -> dict[str, list[Setting]]:
    common = ["-m", str(model), "-t", str(args.threads)]
    switches = ["1"] if args.quick else ["1", "0"]
    found = {OURS: [bench([str(args.corewise), "bench", *common])]}
    if args.python:
        sizes = ["-n", str(max(w.tokens for w in workloads)), "-d", str(workloads[0].depth)]
        command = [str(args.python), str(Path(__file__).with_name("llama_cpp_bench.py")), *common, *sizes]
        # Each setting may hold a repacked copy, beside the file's own pages and the engine that is running.
        stays = 6 * model.stat().st_size < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        found["llama.cpp"] = [stack.enter_context(LlamaCpp([*command, "-fa", on], stays)) for on in switches]
    if args.ik:
        found["ik_llama.cpp"] = [bench([str(args.ik), *common, "-rtr", on], depth_in_gp=True) for on in switches]
    if args.baseline:
        found["baseline"] = [bench([str(args.baseline), "bench", *common])]
    for policy in args.policies:
        found[policy] = [bench([str(args.corewise), "bench", *common, "--scheduler", policy])]
    return found


class Contender:
    """An engine, and what each of its settings has made of each workload so far."""

    def __init__(self, settings: list[Setting], workloads: list[Workload]) -> None:
        self.settings = settings
        self.trials: dict[Workload, list[list[float]]] = {w: [[] for _ in settings] for w in workloads}

    def uses(self, setting: int, workload: Workload) -> bool:
        trials = self.trials[workload]
        if len(trials[setting]) < TRIAL_ROUNDS:
            return True
        medians = [statistics.median(speeds[:TRIAL_ROUNDS]) for speeds in trials]
        return setting == medians.index(max(medians))

    def round(self) -> dict[Workload, float]:
        best = dict.fromkeys(self.trials, 0.0)
        shares = [[w for w in best if self.uses(index, w)] for index in range(len(self.settings))]
        for index, workloads in enumerate(shares):
            for workload, speed in zip(workloads, self.settings[index](workloads) if workloads else [], strict=True):
                self.trials[workload][index].append(speed)
                best[workload] = max(best[workload], speed)
        return best


@contextlib.contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            os.sched_setaffinity(spinner.pid, {max(os.sched_getaffinity(0))})
            yield
        finally:
            spinner.kill()


def measure(args: argparse.Namespace, model: Path, workloads: list[Workload]) -> Rounds:
    rounds: Rounds = {w.name: {} for w in workloads}
    with contextlib.ExitStack() as stack:
        if workloads[0].busy:
            stack.enter_context(busy_neighbour())
        contenders = {name: Contender(it, workloads) for name, it in engines(args, model, workloads, stack).items()}
        for number in range(args.rounds):
            print(f"{model.name}, {' and '.join(rounds)}: round {number + 1} of {args.rounds}", file=sys.stderr)
            for name in list(contenders)[:: -1 if number % 2 else 1]:
                try:
                    for workload, speed in contenders[name].round().items():
                        rounds[workload.name].setdefault(name, []).append(speed)
                except EngineError as error:
                    if name == OURS:
                        sys.exit(f"{OURS} failed on {model}: {error}")
                    print(f"{name} failed, and is left out: {error}", file=sys.stderr)
                    del contenders[name]
                    for speeds in rounds.values():
                        speeds.pop(name, None)
    return rounds


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def cells(speeds: dict[str, list[float]], peers: list[str]) -> Iterator[str]:
    digits = 0 if statistics.median(speeds[OURS]) >= 100 else 1
    yield spread(speeds[OURS], digits)
    for peer in peers:
        if peer in speeds:
            yield spread(speeds[peer], digits)
            yield spread([ours / theirs for ours, theirs in zip(speeds[OURS], speeds[peer], strict=True)], 2)
        else:
            yield from ("failed", "")


def build_corewise() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    try:
        messages = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"could not build Corewise: {error}")
    return Path([path for message in messages if (path := json.loads(message).get("executable"))][-1])


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).absolute()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def default_threads(corewise: Path) -> int:
    """Corewise's own default, which heeds cores, affinity and quotas."""
    return int(json.loads(subprocess.check_output([corewise, "topology", "--json"]))["default_threads"])


def arguments() -> argparse.Namespace:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("models", nargs="+", type=existing, metavar="FILE", help="a GGUF file")
    names = [w.name for w in WORKLOADS]
    cli.add_argument("-w", "--workloads", nargs="+", choices=names, default=names[:2], help="default: prefill decode")
    cli.add_argument("-t", "--threads", type=positive, help="for every engine; default: as Corewise chooses")
    cli.add_argument("-r", "--rounds", type=positive, default=9, help="default: 9")
    cli.add_argument("--quick", action="store_true", help="give each peer only its usually better setting")
    cli.add_argument("--corewise", type=existing, help="the binary to time; default: build this checkout")
    cli.add_argument("--ik", type=existing, help="also time this llama-bench of ik_llama.cpp")
    cli.add_argument("--baseline", type=existing, help="also time this other corewise binary")
    cli.add_argument("--policies", nargs="+", default=[], help="also time Corewise under these, such as static")
    cli.add_argument("--no-llama-cpp", action="store_true", help="leave llama.cpp out")
    cli.add_argument("--json", action="store_true", help="print every round's speeds, a line for each workload")
    args = cli.parse_args()
    if "busy" in args.workloads and not hasattr(os, "sched_setaffinity"):
        cli.error("the busy workload needs Linux")
    args.corewise = args.corewise or build_corewise()
    args.python = None if args.no_llama_cpp else peer_python()
    args.threads = args.threads or default_threads(args.corewise)
    return args


def main() -> None:
    args = arguments()
    chosen = {"llama.cpp": args.python, "ik_llama.cpp": args.ik, "baseline": args.baseline}
    peers = [name for name, path in chosen.items() if path] + args.policies
    # Workloads under the same conditions share each load of the model.
    groups: dict[tuple[int, bool], list[Workload]] = {}
    for workload in (w for w in WORKLOADS if w.name in args.workloads):
        groups.setdefault((workload.depth, workload.busy), []).append(workload)

    header = ["file", "workload", OURS, *(title for peer in peers for title in (peer, f"x {peer}"))]
    rows = [header, ["---"] * len(header)]
    try:
        for model in args.models:
            for workloads in groups.values():
                for name, speeds in measure(args, model, workloads).items():
                    rows.append([model.stem, name, *cells(speeds, peers)])
                    if args.json:
                        line = {"file": model.name, "workload": name, "threads": args.threads, "tokens_per_s": speeds}
                        print(json.dumps(line), flush=True)
    finally:
        # What was measured before a failure or an interruption is still shown.
        if rows[2:] and not args.json:
            print(f"Tokens per second on {args.threads} threads: the median of {args.rounds} rounds, and the range.\n")
            print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
