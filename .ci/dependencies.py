#!/usr/bin/env python3
"""Check which crates use which, against the table in docs/architecture.md, and that they stay light."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORE = ["kernels", "exec", "graph", "runtime", "weights", "model"]
CORE_MAY_USE = {
    "bytemuck",
    "crossbeam-deque",
    "crossbeam-utils",
    "encoding_rs",
    "half",
    "libc",
    "memmap2",
    "parking_lot",
    "safetensors",
    "serde",
    "serde_json",
    "tempfile",
    "thiserror",
    "zip",
}
# Other thread pools, and whatever builds C.
NEVER_UNDER_CORE = re.compile(r"rayon.*|tokio.*|cc|cmake|.*blas.*")
MOST_CRATES_IN_COMMAND = 240


def cargo(*arguments: str) -> str:
    return subprocess.run(
        ["cargo", *arguments, "--locked"], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def table() -> dict[str, set[str]]:
    section = (ROOT / "docs/architecture.md").read_text().split("\n## Crates\n")[1].split("\n## ")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("| `")]
    return {row[1].strip(" `"): set(re.findall(r"`(\w+)`", row[3])) for row in rows}


def faults() -> Iterator[str]:
    allowed = table()
    for package in json.loads(cargo("metadata", "--format-version=1", "--no-deps"))["packages"]:
        if package["publish"] == []:
            continue
        name = package["name"].removeprefix("corewise-")
        if name not in allowed:
            yield f"{name} has no row in the table"
            continue
        for used in (dependency["name"] for dependency in package["dependencies"] if dependency["kind"] != "dev"):
            if used.startswith("corewise-"):
                if used.removeprefix("corewise-") not in allowed[name]:
                    yield f"{name} may not use {used}"
            elif name in CORE and used not in CORE_MAY_USE:
                yield f"{name} is a core crate, and may not use {used}"
    tree = cargo("tree", "--edges=normal,build", "--prefix=none", *(f"--package=corewise-{name}" for name in CORE))
    for name in sorted({line.split()[0] for line in tree.splitlines() if line}):
        if NEVER_UNDER_CORE.fullmatch(name):
            yield f"a core crate pulls in {name}"
    tree = cargo("tree", "--edges=normal,build", "--prefix=none", "--package=corewise-cli")
    count = len({tuple(line.split()[:2]) for line in tree.splitlines() if line})
    if count > MOST_CRATES_IN_COMMAND:
        yield f"the command has {count} crates, and may have {MOST_CRATES_IN_COMMAND}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
