"""Draw the README's chart from the first table of docs/performance.md: python bench/chart.py"""

import itertools
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"


def speed_ups() -> dict[str, float]:
    lines = (DOCS / "performance.md").read_text().splitlines()
    from_table = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    table = itertools.takewhile(lambda line: line.startswith("|"), from_table)
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return {row[0]: float(row[header.index("speed-up")]) for row in rows}


def main() -> None:
    ratios = dict(sorted(speed_ups().items(), key=lambda item: item[1]))
    mean = statistics.geometric_mean(ratios.values())
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "plumb", "font.size": 9}
    figure, axes = plt.subplots(figsize=(6.4, 1 + 0.2 * len(ratios)), layout="constrained")
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.2f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title(f"fp16 on an H100: geometric mean {mean:.2f}×", loc="left")
    axes.set_xlabel("Times as fast as torch.compile. The number after a name is the batch.")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.02)
    figure.savefig(DOCS / "images" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
