"""Whether the report names the real lever of real programs, and how good its promise is.

Each slow program is recorded once. Then it and its fixed form take turns, untraced, and the median
difference of their times is the measured saving. `WORKLOADS=REGEX` runs some of them, and
`RECORDINGS=FOLDER` keeps their recordings there."""

import contextlib
import os
import re
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import (
    await_listener,
    background,
    figure,
    free_port,
    heading,
    report,
    run,
    scratch_folder,
)
from workload_list import DATABASE, HEALTHY, HERE, POSTGRES, SLOW, Setup, Workload

ROUNDS = 3
TOLERANCE = 2
RECORD = "cordon record -o t --"
# A sync does nothing on a tmpfs, which /tmp often is.
DISK = "/var/tmp"


@contextlib.contextmanager
def serving(server: str, prefix: str = "") -> Iterator[str]:
    """Gives the port."""
    port = free_port()
    if not server:
        yield str(port)
        return
    with background(f"{prefix} {server}".replace("{port}", str(port))):
        await_listener(port)
        if server == POSTGRES:
            # It listens before it is ready.
            ask = f"pg_isready -q {DATABASE}".replace("{port}", str(port))
            run(f"timeout 30 sh -c 'until {ask}; do sleep 0.1; done'")
        yield str(port)


def seconds(setup: Setup, is_recorded: bool = False) -> float:
    server_prefix = RECORD if is_recorded and setup.traces_server else ""
    command_prefix = RECORD if is_recorded and not setup.traces_server else ""
    with serving(setup.server, server_prefix) as port:
        start = time.perf_counter()
        run(f"{command_prefix} {setup.command}".replace("{port}", port), keeps_output=False)
        return time.perf_counter() - start


def findings(name: str, setup: Setup) -> list[Any]:
    # The first run warms the caches.
    seconds(setup)
    seconds(setup, is_recorded=True)
    if KEPT:
        shutil.copy("t", KEPT / re.sub(r"\W+", "-", name))
    return list(report("t")["candidates"])


def compare(workload: Workload) -> tuple[bool, float | None]:
    """Prints a row. Gives whether the first finding is the lever, and the promised saving over the
    measured one."""
    first: Any = next(iter(findings(workload.name, workload.slow)), {"rule": "none"})
    rounds = [(seconds(workload.slow), seconds(workload.fixed)) for _ in range(ROUNDS)]
    slow = statistics.median(slow for slow, _ in rounds)
    saved = statistics.median(slow - fixed for slow, fixed in rounds)

    is_lever = first["rule"] == workload.lever
    promised_ns = first.get("wall_saved_ns")
    ratio = None
    comparison = f"{'none':>10}"
    if not is_lever:
        comparison = f"  MISSED {workload.lever}"
    elif promised_ns is not None:
        ratio = promised_ns / 1e9 / saved
        comparison = f"{promised_ns / 1e6:>10.0f}{ratio:>7.2f}"
    times = f"{1e3 * slow:>9.0f}{1e3 * saved:>7.0f}"
    print(f"  {workload.name:<30}{first['rule']:<21}{times}{comparison}", flush=True)
    return is_lever, ratio


def slow_programs() -> None:
    heading(f"The first finding, and the run time that its fix saves, median of {ROUNDS}")
    columns = f"{'slow, ms':>9}{'saved':>7}{'promised':>10}{'ratio':>7}"
    print(f"  {'program':<30}{'first finding':<21}{columns}")
    results = [compare(workload) for workload in SLOW if CHOSEN.search(workload.name)]

    levers = sum(is_lever for is_lever, _ in results)
    ratios = [ratio for _, ratio in results if ratio is not None]
    far_off = sum(not 1 / TOLERANCE <= ratio <= TOLERANCE for ratio in ratios)
    figure(
        f"first findings that are the lever, of {len(results)}", levers, at_least=len(results) - 2
    )
    figure(f"promises off by more than {TOLERANCE}x, of {len(ratios)}", far_off, at_most=0)


def healthy_programs() -> None:
    heading("Findings that pay, on healthy and idle programs")
    paying = 0
    for name, setup in HEALTHY.items():
        if CHOSEN.search(name):
            rules = [found["rule"] for found in findings(name, setup) if found["verdict"] == "pays"]
            print(f"  {name:<30}{', '.join(rules) or 'none'}", flush=True)
            paying += len(rules)
    figure("in all", paying, at_most=0)


CHOSEN = re.compile(os.environ.get("WORKLOADS", ""))
KEPT = Path(os.environ["RECORDINGS"]).resolve() if "RECORDINGS" in os.environ else None

if __name__ == "__main__":
    os.environ["PGDATABASE"] = "postgres"
    with scratch_folder(DISK):
        run(f"{HERE}/prepare")
        with serving(POSTGRES) as database_port:
            run(f"pgbench {DATABASE} -i -q".replace("{port}", database_port))
        slow_programs()
        healthy_programs()
