#!/usr/bin/env python3
"""Draw the plots of docs/approximations.md from measurements.csv: decode speed against perplexity, one SVG for each.

A plot's first row is its baseline. The rows of a series are joined in their order, starting from that baseline.
"""

import argparse
import csv
import math
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from pathlib import Path

HERE = Path(__file__).resolve().parent
WIDTH, HEIGHT = 680, 380
LEFT, RIGHT, TOP, BOTTOM = 62, 24, 44, 50
# Okabe and Ito's colours, which also differ for the colour-blind.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]
LETTER_WIDTH, LINE_HEIGHT = 6.6, 13

Box = tuple[float, float, float, float]


@dataclass
class Point:
    series: str
    label: str
    speed: float
    cost: float
    """The rise in perplexity over the baseline, in percent."""


def read(path: Path) -> dict[str, list[Point]]:
    plots: dict[str, list[Point]] = {}
    baselines: dict[str, float] = {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            perplexity = float(row["perplexity"])
            cost = 100 * (perplexity / baselines.setdefault(row["plot"], perplexity) - 1)
            point = Point(row["series"], row["label"], float(row["tokens_per_second"]), cost)
            plots.setdefault(row["plot"], []).append(point)
    return plots


def ticks(least: float, most: float) -> list[float]:
    """Round numbers that span the range, with some room above it."""
    span = 1.08 * (most - least) or 1
    power = 10 ** math.floor(math.log10(span / 7))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * 7 >= span)
    return [index * step for index in range(math.floor(least / step), math.ceil((least + span) / step) + 1)]


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}" stroke-width="{width}"/>'


def place(x: float, y: float, label: str, taken: list[Box]) -> Box:
    """The nearest spot beside a point at which its label meets the fewest other labels, points and lines."""
    width = LETTER_WIDTH * len(label)
    spots = [(left, top) for top in (y - 19, y + 7, y - 33, y + 21) for left in (x + 5, x - 5 - width)]
    boxes = [(left, top, left + width, top + LINE_HEIGHT) for left, top in spots if LEFT < left < WIDTH - width]
    return min(boxes, key=lambda a: sum(a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3] for b in taken))


def draw(name: str, points: list[Point]) -> str:
    costs = [point.cost for point in points]
    xs, ys = ticks(min(costs), max(costs)), ticks(0, max(point.speed for point in points))
    right, bottom = WIDTH - RIGHT, HEIGHT - BOTTOM

    def at(cost: float, speed: float) -> tuple[float, float]:
        return LEFT + (cost - xs[0]) / (xs[-1] - xs[0]) * (right - LEFT), bottom - speed / ys[-1] * (bottom - TOP)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"',
        'font-family="sans-serif" font-size="12" fill="#222">',
        f"<title>{escape(name)}: decode speed against perplexity</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        text((LEFT + right) / 2, HEIGHT - 10, "change in perplexity (left is better)", 'text-anchor="middle"'),
        text(-(TOP + bottom) / 2, 18, "decode, tokens/s", 'text-anchor="middle" transform="rotate(-90)"'),
    ]
    for tick in xs:
        x = at(tick, 0)[0]
        parts += [line(x, TOP, x, bottom, "#e4e4e4"), text(x, bottom + 18, f"{tick:+g}%", 'text-anchor="middle"')]
    for tick in ys:
        y = at(0, tick)[1]
        parts += [line(LEFT, y, right, y, "#e4e4e4"), text(LEFT - 10, y + 4, f"{tick:g}", 'text-anchor="end"')]

    names = list(dict.fromkeys(point.series for point in points))
    colours = dict(zip(names, ["#222", *COLOURS][: len(names)], strict=True))
    spots, legend = [at(point.cost, point.speed) for point in points], float(LEFT)
    taken = [(x - 4, y - 4, x + 4, y + 4) for x, y in spots]
    for series in names[1:]:
        path = [spots[0], *(spot for point, spot in zip(points, spots, strict=True) if point.series == series)]
        for (x1, y1), (x2, y2) in pairwise(path):
            parts.append(line(x1, y1, x2, y2, colours[series], 2))
            steps = 1 + int(math.dist((x1, y1), (x2, y2)) / 6)
            taken += [(x1 + (x2 - x1) * step / steps, y1 + (y2 - y1) * step / steps) * 2 for step in range(steps)]
        parts += [line(legend, 20, legend + 20, 20, colours[series], 3), text(legend + 26, 24, series)]
        legend += 50 + LETTER_WIDTH * len(series)

    for point, (x, y) in zip(points, spots, strict=True):
        taken.append(place(x, y, point.label, taken))
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colours[point.series]}"/>')
        parts.append(text(taken[-1][0], taken[-1][3] - 2, point.label, f'fill="{colours[point.series]}"'))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("--table", type=Path, default=HERE / "measurements.csv")
    cli.add_argument("--out", type=Path, default=HERE.parents[1] / "docs/plots", help="the folder for the plots")
    args = cli.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name, points in read(args.table).items():
        (args.out / f"{name}.svg").write_text(draw(name, points))


if __name__ == "__main__":
    main()
