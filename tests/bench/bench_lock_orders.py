"""How the time of a check grows with the number of lock orders, for each shape of graph."""

import json
import resource
import subprocess
import sys
from pathlib import Path

from harness import figure, heading, scratch_folder

SHAPES = [
    "guarded-few",
    "guarded-many",
    "half-guarded",
    "ascending",
    "descending",
    "by-key-few",
    "by-key-many",
    "hub",
    "two-way-hub",
    "chain-forwards",
    "chain-backwards",
    "chain-in-pieces",
    "ladder",
    "tangle-few",
    "tangle-many",
]
SIZES = (2_000, 20_000, 200_000)
# Its last few links each join two huge pieces, and the report says that it left some unsearched.
BEYOND_THE_BUDGET = {("chain-in-pieces", 200_000)}
MOST_GROWTH = 12
RUNS = 3


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def check_seconds(shape: str, orders: int) -> float:
    """The CPU time of cordon and the program. A quick answer counts only if it is right."""
    command = f"cordon check --format json -o checked.json -- lock_orders {shape} {orders}"
    before = children_cpu_seconds()
    done = subprocess.run(command.split(), capture_output=True, check=False)
    seconds = children_cpu_seconds() - before

    report = json.loads(Path("checked.json").read_text())
    if shape.startswith("tangle"):
        assert done.returncode == 1, (shape, orders, done.stderr)
    else:
        assert (done.returncode, report["violations"]) == (0, []), (shape, orders)
        is_cut_short = bool(report["unchecked"])
        assert not is_cut_short or (shape, orders) in BEYOND_THE_BUDGET, (shape, orders)
    return seconds


def growth(shape: str) -> None:
    heading(f"Checking lock orders: {shape}")
    runs = [[check_seconds(shape, orders) for orders in SIZES] for _ in range(RUNS)]
    times = [min(of_size) for of_size in zip(*runs, strict=True)]
    figure(f"{SIZES[-1]:,} orders", times[-1], "s")
    for step in range(1, len(SIZES)):
        name = f"{SIZES[step]:,} orders / {SIZES[step - 1]:,}"
        figure(name, times[step] / times[step - 1], "x", at_most=MOST_GROWTH)


if __name__ == "__main__":
    with scratch_folder():
        for chosen in sys.argv[1:] or SHAPES:
            growth(chosen)
