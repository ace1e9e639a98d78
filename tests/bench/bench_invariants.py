"""What checking costs, and how its verdicts compare with ThreadSanitizer's and Helgrind's."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import PROJECT, background, figure, heading, run, scratch_folder

SOURCES = PROJECT / "tests/invariants"
CHECK = "cordon check --format json -o checked.json"
# ThreadSanitizer cannot lay out its shadow memory under the widest address randomisation.
SANITIZED = "setarch -R"
# The most of ThreadSanitizer's added time that cordon may add.
LOOPS = {
    "single": 0.4,
    "nested": 0.4,
    "many": 1,
    "many-nested": 1,
    "short-lived": 1,
    "short-lived-nested": 1,
}
PATIENCE_SECONDS = 10
# A server's speed varies with each start, by where its memory and threads happen to lie.
SERVER_STARTS = 10
LOADS_PER_START = 20
WARM_UP_LOADS = 2


def build(source: Path, output: str, flags: str = "") -> None:
    compiler = "g++ -std=c++17" if source.suffix == ".cc" else "gcc -D_GNU_SOURCE"
    run(f"{compiler} -O2 -g -pthread {flags} -o {output} {source}")


def loop_ns(command: str, runs: int = 5) -> float:
    return min(float(run(command).split()[0]) for _ in range(runs))


def lock_costs() -> None:
    build(SOURCES / "programs/lock_loops.c", "sanitized", "-fsanitize=thread")
    for loop, limit in LOOPS.items():
        heading(f"Time added to a lock and unlock: {loop}")
        plain = loop_ns(f"lock_loops {loop} 2000000")
        ours = loop_ns(f"{CHECK} -- lock_loops {loop} 2000000") - plain
        theirs = loop_ns(f"{SANITIZED} ./sanitized {loop} 2000000") - plain
        figure("cordon check", ours, "ns")
        figure("ThreadSanitizer", theirs, "ns")
        figure("cordon / ThreadSanitizer", ours / theirs, "x", at_most=limit)
    heading("Time added to a lock and unlock, by the slower means")
    plain = loop_ns("lock_loops single 2000000")
    build(SOURCES / "programs/lock_loops.c", "static", "-static")
    figure(
        "cordon check, by uprobes",
        loop_ns(f"{CHECK} -- ./static single 50000", runs=2) - plain,
        "ns",
    )
    figure(
        "Helgrind",
        loop_ns("valgrind -q --tool=helgrind lock_loops single 50000", runs=2) - plain,
        "ns",
    )


def memory() -> None:
    heading("Peak memory, with one short-lived lock at a time under another")
    for rounds in (100_000, 10_000_000):
        output = run(
            f"{CHECK} -- sh -c 'lock_loops short-lived-nested {rounds}; "
            "grep VmHWM /proc/$PPID/status'"
        ).split()
        figure(f"the program, after {rounds:,} locks", int(output[1]) / 1024, "MiB")
        figure(f"cordon, after {rounds:,} locks", int(output[3]) / 1024, "MiB")


@contextlib.contextmanager
def serving(command: str) -> Iterator[tuple[int, int]]:
    """Gives its port and pid."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port: int = spare.getsockname()[1]
    with background(command.format(port=port)) as server:
        for _ in range(500):
            with (
                contextlib.suppress(ConnectionRefusedError),
                socket.create_connection(("127.0.0.1", port)),
            ):
                break
            time.sleep(0.02)
        yield port, server.pid


def load_redis(port: int) -> None:
    run(f"redis-benchmark -h 127.0.0.1 -p {port} -t set,get -n 4000 -c 20 -q")


def load_memcached(port: int) -> None:
    """Eight connections, each with one set or get in flight."""
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(8)
        ]
        for turn in range(800):
            for number, client in enumerate(clients):
                key = b"key%d-%d" % (number, turn // 2 % 500)
                client.sendall(
                    b"get %s\r\n" % key if turn % 2 else b"set %s 0 0 5\r\nvalue\r\n" % key
                )
            for client in clients:
                assert client.recv(4096).startswith(b"VALUE" if turn % 2 else b"STORED")


def cpu_ns(pid: int) -> int:
    """Of a process's threads and descendants."""
    threads = list(Path(f"/proc/{pid}/task").iterdir())
    children = map(
        int,
        subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout.split(),
    )
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) + sum(
        map(cpu_ns, children)
    )


def losses(plain: str, other: str, load: Callable[[int], None]) -> list[tuple[float, float]]:
    """Starts both servers, and loads them by turns. Gives the percentage that the other loses in
    each pair of loads: by wall time, and by CPU time."""

    def cost(port: int, pid: int) -> tuple[float, float]:
        cpu, wall = cpu_ns(pid), time.perf_counter()
        load(port)
        return time.perf_counter() - wall, cpu_ns(pid) - cpu

    pairs = []
    with serving(plain) as first, serving(other) as second:
        for turn in range(WARM_UP_LOADS + LOADS_PER_START):
            # Neither always goes first.
            if turn % 2:
                on, off = cost(*second), cost(*first)
            else:
                off, on = cost(*first), cost(*second)
            pairs.append((100 * (1 - off[0] / on[0]), 100 * (1 - off[1] / on[1])))
    return pairs[WARM_UP_LOADS:]


def server_cost(name: str, command: str, load: Callable[[int], None]) -> None:
    heading(
        f"{name} on loopback: the median of {SERVER_STARTS * LOADS_PER_START} loads over "
        f"{SERVER_STARTS} starts, by turns with and without checking"
    )
    checked, control = [], []
    for _ in range(SERVER_STARTS):
        checked += losses(command, f"{CHECK} -- {command}", load)
        control += losses(command, command, load)
    for index, what in enumerate(
        ["requests a second lost", "requests a CPU second lost, counting cordon's"]
    ):
        low, median, high = statistics.quantiles(loss[index] for loss in checked)
        figure(what, median, "%", at_most=5)
        figure("  between the quartiles", high - low, "%")
        noise = statistics.median(loss[index] for loss in control)
        figure("  the same figure for two unchecked servers", noise, "%")


def postmark() -> None:
    heading("postmark in the 6.12 guest, on tmpfs (emulated)")
    modes = {
        "unchecked": "",
        "mutexes and rwsems": "cordon check -o checked --kernel-locks mutex,rwsem --",
        "with spinlocks too": "cordon check -o checked --kernel --",
    }
    script = "cd /run/tmp; printf 'set number 500\\nset transactions 2000\\nrun\\n' >settings\n"
    timed = (
        "bash -c 'TIMEFORMAT=%R; for run in 1 2 3; do time postmark <settings >/dev/null; "
        "done 2>&1 | xargs'"
    )
    script += "".join(f"{prefix} {timed}\n" for prefix in modes.values())
    lines = run(f"{PROJECT}/tests/vm/run 6.12 {shlex.quote(script)}").splitlines()
    times = [min(map(float, line.split())) for line in lines]
    for name, seconds in zip(modes, times, strict=True):
        figure(name, seconds, "s")
        if modes[name]:
            figure("  over unchecked", seconds / times[0], "x")


def complaints(command: str) -> str:
    """What a checker prints before it ends or is found to hang."""
    with subprocess.Popen(
        shlex.split(command), stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        try:
            return child.communicate(timeout=PATIENCE_SECONDS)[1]
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            return child.communicate()[1]


def cordon_objects() -> bool:
    complaints(f"{CHECK} --stop-on-deadlock -- ./plain")
    return any(
        found["confidence"] == "confirmed"
        for found in json.loads(Path("checked.json").read_text())["violations"]
    )


def sanitizer_objects() -> bool:
    return bool(
        re.search(
            r"WARNING: ThreadSanitizer: (?!data race|thread leak)",
            complaints(f"{SANITIZED} ./sanitized"),
        )
    )


def helgrind_objects() -> bool:
    output = complaints("valgrind -q --tool=helgrind ./plain")
    return bool(
        re.search(r"== Thread #\d+(:| unlocked|'s call to)(?! pthread_cond_\{signal)", output)
    )


def corpus() -> None:
    """A report of a data race is not counted, since cordon looks for none."""
    tools = {
        "cordon": cordon_objects,
        "ThreadSanitizer": sanitizer_objects,
        "Helgrind": helgrind_objects,
    }
    for half, is_buggy in (("buggy", True), ("correct", False)):
        sources = sorted((SOURCES / "corpus" / half).iterdir())
        wrong: dict[str, list[str]] = {tool: [] for tool in tools}
        for source in sources:
            build(source, "plain")
            build(source, "sanitized", "-fsanitize=thread")
            for tool, objects in tools.items():
                if objects() != is_buggy:
                    wrong[tool].append(source.stem)
        heading(f"Right verdicts on the corpus's {len(sources)} {half} programs")
        for tool, names in wrong.items():
            figure(
                tool, len(sources) - len(names), at_least=len(sources) if tool == "cordon" else None
            )
            if names:
                print(f"    wrong on {', '.join(names)}")


def redis() -> None:
    server_cost(
        "Redis",
        "redis-server --bind 127.0.0.1 --port {port} --save '' --loglevel warning",
        load_redis,
    )


def memcached() -> None:
    server_cost("memcached", "memcached -u nobody -l 127.0.0.1 -p {port} -t 2", load_memcached)


if __name__ == "__main__":
    with scratch_folder():
        for part in (lock_costs, memory, redis, memcached, postmark, corpus):
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part()
