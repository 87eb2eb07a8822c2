"""The table of results, in Markdown."""

import statistics
from typing import Any

from suite import SUITE

Figures = dict[str, Any]

_COLUMNS = [
    ("ms", "Plumb ms", ".3f"),
    ("peer_ms", "peer ms", ".3f"),
    ("ratio", "speed-up", ".2f"),
    ("error", "error", ".1e"),
    ("peer_error", "peer's error", ".1e"),
    ("cold_s", "cold build s", ".1f"),
    ("warm_s", "warm build s", ".2f"),
    ("load_s", "load s", ".2f"),
    ("peer_build_s", "peer's build s", ".0f"),
    ("mib", "MiB", ".0f"),
    ("peer_mib", "peer's MiB", ".0f"),
]


def table(results: dict[str, Figures]) -> str:
    rows = {
        name: row | ({"ratio": row["peer_ms"] / row["ms"]} if {"ms", "peer_ms"} <= set(row) else {})
        for name, row in results.items()
    }
    columns = [column for column in _COLUMNS if any(column[0] in row for row in rows.values())]
    cells = [["workload", *(title for _, title, _ in columns)], ["---"] * (len(columns) + 1)]
    for name, row in rows.items():
        cells.append(
            [name, *(f"{row[key]:{form}}" if key in row else "" for key, _, form in columns)]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells]

    ratios = [rows[name]["ratio"] for name in map(str, SUITE) if "ratio" in rows.get(name, {})]
    if ratios:
        mean = statistics.geometric_mean(ratios)
        lines += ["", f"Geometric mean over {len(ratios)} of the {len(SUITE)}: {mean:.2f}x"]
    lines += [f"{name} failed: {row['failure']}" for name, row in rows.items() if "failure" in row]
    return "\n".join(lines)
