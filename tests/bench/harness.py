"""What the benchmarks share: running commands, and printing figures beside their targets."""

import contextlib
import ctypes
import json
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[2]

# Servers are stopped by SIGINT, which they would ignore if a shell had put this in the background.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[None]:
    with tempfile.TemporaryDirectory(dir=parent) as folder, contextlib.chdir(folder):
        yield


def run(command: str, keeps_output: bool = True) -> str:
    output = subprocess.PIPE if keeps_output else subprocess.DEVNULL
    done = subprocess.run(
        shlex.split(command), stdout=output, stderr=subprocess.PIPE, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return done.stdout or ""


@contextlib.contextmanager
def background(command: str, ready: str = "") -> Iterator["subprocess.Popen[str]"]:
    """Runs a command until the block ends, entering the block once it has printed `ready`."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        shlex.split(command), stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
    ) as child:
        assert child.stdout
        try:
            if ready and not any(ready in line for line in child.stdout):
                raise RuntimeError(f"{command} ended without printing {ready!r}")
            yield child
        finally:
            if child.returncode is None:
                child.send_signal(signal.SIGINT)
                child.communicate()


def await_listener(port: int) -> None:
    for _ in range(300):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"nothing listens on port {port}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


def report(path: str) -> Any:
    return json.loads(run(f"cordon report --format json {path}"))


def seconds_and_mebibytes(command: str) -> tuple[float, float]:
    """Time and peak memory, the best of three runs. The time is wall time, or CPU time if other
    load makes that less."""
    runs = []
    for _ in range(3):
        run(f"/usr/bin/time -o usage -f '%e %U %S %M' {command}")
        wall, user, system, kibibytes = map(float, Path("usage").read_text().split())
        runs.append((min(wall, user + system), kibibytes / 1024))
    return min(runs)


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def figure(
    name: str,
    value: float,
    unit: str = "",
    at_most: float | None = None,
    at_least: float | None = None,
) -> None:
    verdict = ""
    if at_most is not None:
        verdict = f"target <= {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        verdict = f"target >= {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    print(f"  {name:<52}{value:>12,.2f} {unit:<12}{verdict}".rstrip(), flush=True)


def cpu_seconds(pid: int) -> float:
    """Of a process, with the threads that have ended."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def cgroup_mount() -> str:
    return run("findmnt -nt cgroup2 -o TARGET").split()[0]


@contextlib.contextmanager
def own_cgroup() -> Iterator[str]:
    mount = cgroup_mount()
    folder = tempfile.mkdtemp(prefix="cordon-bench-", dir=mount)
    try:
        yield folder.removeprefix(mount)
    finally:
        run(f"find {folder} -depth -type d -delete")
