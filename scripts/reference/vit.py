#!/usr/bin/env python3
"""The reference for the `vit` example, on google/vit-base-patch16-224 in f32.

vit.py write OUT         draws pictures, and leaves transformers' results for them in OUT/expected.json
vit.py time BINARY       times one image at a time in the example and in PyTorch, in alternating rounds
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from reference import Model, find_folder

NAME = "google/vit-base-patch16-224"
# Heights and widths: the model's own, and one that is shrunk one way and stretched the other.
SIZES = [(224, 224), (150, 500)]
ROUNDS, IMAGES_IN_ROUND = 9, 5


def draw(path: Path, height: int, width: int) -> Any:
    """Writes a picture of discs over noise, and returns it as the model takes it."""
    generator = torch.Generator().manual_seed(height)
    picture = torch.randint(96, 160, (height, width, 3), generator=generator)
    ys, xs = torch.meshgrid(torch.linspace(0, 1, height), torch.linspace(0, 1, width), indexing="ij")
    for y, x, radius, *colour in torch.rand(12, 6, generator=generator).tolist():
        picture[(ys - y).hypot(xs - x) < radius / 4] = (torch.tensor(colour) * 255).long()
    path.write_bytes(f"P6 {width} {height} 255\n".encode() + bytes(picture.flatten().tolist()))
    scaled = picture.permute(2, 0, 1)[None] / 255
    return (torch.nn.functional.interpolate(scaled, (224, 224), mode="bilinear", antialias=True) - 0.5) / 0.5


def write(model: Model, folder: Path, out: Path) -> None:
    cases = []
    for index, (height, width) in enumerate(SIZES):
        embedding = model.vit(draw(out / f"{index}.ppm", height, width)).last_hidden_state[0, 0]
        logits = model.classifier(embedding)
        cases.append({"image": f"{index}.ppm", "logits": logits.tolist(), "embedding": embedding.tolist()})
    (out / "expected.json").write_text(json.dumps({"folder": str(folder), "cases": cases}))


def compare(model: Model, folder: Path, binary: Path, threads: int, scratch: Path) -> None:
    image = scratch / "image.ppm"
    pixels = draw(image, *SIZES[0])

    def ours() -> list[float]:
        command = [binary, "--json", "--threads", str(threads), folder, *[image] * (1 + IMAGES_IN_ROUND)]
        lines = subprocess.check_output([str(word) for word in command], text=True).splitlines()
        return [json.loads(line)["seconds"] for line in lines]

    def theirs() -> list[float]:
        seconds = []
        for _ in range(1 + IMAGES_IN_ROUND):
            start = time.perf_counter()
            model(pixels)
            seconds.append(time.perf_counter() - start)
        return seconds

    # A round's first image warms up, and does not count.
    rounds = [[1000 * statistics.median(engine()[1:]) for engine in (ours, theirs)] for _ in range(ROUNDS)]
    for name, times in zip(("Corewise", f"PyTorch {torch.__version__}"), zip(*rounds)):
        print(f"{name}: {statistics.median(times):.0f} ms for an image ({min(times):.0f} to {max(times):.0f})")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("command", choices=["write", "time"])
    cli.add_argument("path", type=Path)
    cli.add_argument("--threads", type=int, default=2)
    args = cli.parse_args()

    torch.set_num_threads(args.threads)
    transformers.logging.disable_progress_bar()
    folder = find_folder(NAME)
    model = transformers.ViTForImageClassification.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode(), tempfile.TemporaryDirectory() as scratch:
        if args.command == "write":
            write(model, folder, args.path)
        else:
            compare(model, folder, args.path, args.threads, Path(scratch))


if __name__ == "__main__":
    main()
