"""The table of results, in Markdown."""

import itertools
import statistics
from typing import Any

from suite import SUITES

Figures = dict[str, Any]

_COLUMNS = [
    ("ms", "Plumb ms", ".3f"),
    ("peer_ms", "peer ms", ".3f"),
    ("peer", "peer", "s"),
    ("ratio", "speed-up", ".2f"),
    ("watch", "watch on / off", ".3f"),
    ("error", "error", ".1e"),
    ("peer_error", "peer's error", ".1e"),
    ("cold_s", "cold build s", ".1f"),
    ("warm_s", "warm build s", ".2f"),
    ("load_s", "load s", ".2f"),
    ("peer_build_s", "peer's build s", ".0f"),
    ("mib", "MiB", ".0f"),
    ("peer_mib", "peer's MiB", ".0f"),
]


# A ratio's key, its two figures, and how its geometric mean is given.
_RATIOS = [
    ("ratio", "peer_ms", "ms", "Geometric mean over {count}: {mean:.2f}x, least {least:.2f}x"),
    ("watch", "watched_ms", "unwatched_ms", "Watch on / off, over {count}: {mean:.3f}"),
]


def _with_ratios(row: Figures) -> Figures:
    return row | {key: row[a] / row[b] for key, a, b, _ in _RATIOS if a in row and b in row}


def table(results: dict[str, Figures]) -> str:
    rows = {name: _with_ratios(row) for name, row in results.items()}
    columns = [column for column in _COLUMNS if any(column[0] in row for row in rows.values())]
    cells = [["workload", *(title for _, title, _ in columns)], ["---"] * (len(columns) + 1)]
    for name, row in rows.items():
        cells.append(
            [name, *(f"{row[key]:{form}}" if key in row else "" for key, _, form in columns)]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells]

    for (key, _, _, summary), (title, suite) in itertools.product(_RATIOS, SUITES.items()):
        ratios = [rows[name][key] for name in map(str, suite) if key in rows.get(name, {})]
        if ratios:
            count = f"{len(ratios)} of the {len(suite)} in the {title} suite"
            mean = statistics.geometric_mean(ratios)
            lines += ["", summary.format(count=count, mean=mean, least=min(ratios))]
    lines += [f"{name} failed: {row['failure']}" for name, row in rows.items() if "failure" in row]
    return "\n".join(lines)
