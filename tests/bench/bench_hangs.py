"""How long `check --once` takes on a process with many threads, beside gdb."""

import statistics
import subprocess
import time

from harness import figure, heading, run, scratch_folder

THREADS = 1000
RUNS = 5


def seconds(command: str) -> float:
    start = time.perf_counter()
    run(command)
    return time.perf_counter() - start


def one_look() -> None:
    heading(f"Every stack of {THREADS:,} threads that wait for a mutex: the median of {RUNS} runs")
    with subprocess.Popen(
        ["crowd", str(THREADS)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as crowd:
        assert crowd.stdout is not None
        crowd.stdout.readline()
        once = f"cordon check --once -p {crowd.pid}"
        gdb = f"gdb -nx -q -batch -ex 'thread apply all bt' -p {crowd.pid}"
        ours = statistics.median(seconds(once) for _ in range(RUNS))
        theirs = statistics.median(seconds(gdb) for _ in range(RUNS))
    figure("cordon check --once", ours, "s", at_most=1)
    figure("gdb, which stops the process meanwhile", theirs, "s")
    figure("cordon / gdb", ours / theirs, "x")


if __name__ == "__main__":
    with scratch_folder():
        one_look()
