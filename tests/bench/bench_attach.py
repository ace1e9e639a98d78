"""What `check -p` does to a busy memcached, with and without a budget for its uprobes."""

import contextlib
import subprocess
import time
from collections.abc import Iterator

from bench_invariants import CHECK, load_memcached, serving
from harness import background, cpu_seconds, figure, heading, scratch_folder

MEMCACHED = "memcached -u nobody -l 127.0.0.1 -p {port} -t 2"
LOADS = 5


def load_cost(port: int, pid: int) -> tuple[float, float]:
    """The seconds that one load takes, and the server's CPU time."""
    wall, cpu = time.perf_counter(), cpu_seconds(pid)
    load_memcached(port)
    return time.perf_counter() - wall, cpu_seconds(pid) - cpu


def least_cost(port: int, pid: int) -> tuple[float, float]:
    walls, cpus = zip(*(load_cost(port, pid) for _ in range(LOADS)), strict=True)
    return min(walls), min(cpus)


@contextlib.contextmanager
def attached(pid: int, flags: str) -> Iterator["subprocess.Popen[str]"]:
    with background(f"{CHECK} {flags} -p {pid}", ready="ready") as cordon:
        yield cordon


def main() -> None:
    with serving(MEMCACHED) as (port, pid):
        plain_wall, plain_cpu = least_cost(port, pid)

        heading("memcached under check -p, with no budget")
        with attached(pid, "--user-locks uprobe"):
            wall, cpu = least_cost(port, pid)
        figure("time for a request, over unchecked", wall / plain_wall, "x")
        figure("the server's CPU time, over unchecked", cpu / plain_cpu, "x")

        heading("memcached under check -p, with the default budget")
        with attached(pid, ""):
            first_wall = sum(load_cost(port, pid)[0] for _ in range(LOADS))
            wall, _ = least_cost(port, pid)
        figure("time lost until the uprobes are off", first_wall - LOADS * wall, "s", at_most=1)


if __name__ == "__main__":
    with scratch_folder():
        main()
