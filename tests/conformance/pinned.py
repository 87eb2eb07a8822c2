"""The committed record of which cases do not pass, so that a change in any one case shows."""

import json
from pathlib import Path

PATH = Path(__file__).with_name("not_passing.json")
# A device without an entry of its own is held to this one's.
DEFAULT_DEVICE = "cpu"


def entry_of(kinds: dict[str, str]) -> dict:
    """The count shows a case that has dropped out of the run."""
    others = {name: kind for name, kind in sorted(kinds.items()) if kind != "passed"}
    return {"cases": len(kinds), "not passing": others}


def changes(kinds: dict[str, str], device: str, path: Path = PATH) -> list[str]:
    """How a whole run differs from the record, for better or worse."""
    record = json.loads(path.read_text())
    entry = record.get(device, record[DEFAULT_DEVICE])
    lines = [
        f"{name}: was {before}, is {kinds.get(name, 'not run')}"
        for name in sorted({*kinds, *entry["not passing"]})
        if (before := entry["not passing"].get(name, "passed")) != kinds.get(name)
    ]
    if len(kinds) != entry["cases"]:
        lines.append(f"there were {entry['cases']} cases, and are {len(kinds)}")
    return lines


def update(kinds: dict[str, str], device: str, path: Path = PATH) -> None:
    record = json.loads(path.read_text()) if path.exists() else {}
    record[device] = entry_of(kinds)
    if device != DEFAULT_DEVICE and record[device] == record.get(DEFAULT_DEVICE):
        del record[device]
    path.write_text(json.dumps(record, indent=2, sort_keys=True) + "\n")
