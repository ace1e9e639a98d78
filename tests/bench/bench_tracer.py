"""The syscall tracer's cost beside its peers', the size of recordings, and the speed of
`report`."""

from collections.abc import Callable
from pathlib import Path

from harness import (
    PROJECT,
    await_listener,
    background,
    figure,
    free_port,
    heading,
    report,
    run,
    scratch_folder,
    seconds_and_mebibytes,
)

ROUNDS = 7
CALLS = 2_000_000
PAIRS = (
    "tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @[@last[tid], "
    "args->id] = count(); @last[tid] = args->id; }"
)


def loop(calls: int = CALLS) -> str:
    return f"known_calls timed-loop {calls}"


def per_call(output: str) -> float:
    """The loop's own CPU time, which other load on the host changes least."""
    return float(output.split("ns per call:")[1].split()[0])


def under_strace() -> float:
    """strace works in a process of its own, so only wall time shows its cost."""
    return float(run(f"strace -f -c -o /dev/null {loop(CALLS // 200)}").split("CPU,")[1].split()[0])


def under_syscount(command: str) -> float:
    with (
        background(f"sh -c 'read go; exec {command}'") as program,
        background(f"stdbuf -oL syscount -L -p {program.pid}", ready="Tracing"),
    ):
        return per_call(program.communicate("\n")[0])


def beside_cordon(flags: str) -> float:
    with (
        background("sleep 100") as other,
        background(f"cordon record -o t {flags} -p {other.pid}", ready="ready"),
    ):
        return per_call(run(loop()))


def best_of_rounds(ways: dict[str, Callable[[], float]]) -> dict[str, float]:
    # Taking turns spreads a noisy moment over all of them.
    rounds = [{name: measure() for name, measure in ways.items()} for _ in range(ROUNDS)]
    return {name: min(each[name] for each in rounds) for name in ways}


def under(prefix: str, calls: int = CALLS) -> Callable[[], float]:
    return lambda: per_call(run(f"{prefix} {loop(calls)}"))


def overhead() -> None:
    ways: dict[str, Callable[[], float]] = {
        "nothing": under(""),
        "cordon record --counts": under("cordon record -o t --counts --"),
        "cordon record": under("cordon record -o t --"),
        "syscount -L": lambda: under_syscount(loop()),
        "bpftrace, counting pairs": lambda: per_call(run(f"bpftrace -e '{PAIRS}' -c '{loop()}'")),
        "perf record": under("perf record -q -o perf.data -e raw_syscalls:* --", CALLS // 10),
        "strace -f -c": under_strace,
        "untraced, beside cordon record --counts": lambda: beside_cordon("--counts"),
        "untraced, beside cordon record": lambda: beside_cordon(""),
    }
    best = best_of_rounds(ways)
    plain = best.pop("nothing")
    heading(f"Time added to one {plain:.0f} ns getppid, best of {ROUNDS}")
    for name, nanoseconds in best.items():
        figure(name, nanoseconds - plain, "ns")
    for name, target in [("cordon record --counts", 0.4), ("cordon record", 0.7)]:
        figure(
            f"{name} / syscount -L",
            (best[name] - plain) / (best["syscount -L"] - plain),
            "x",
            at_most=target,
        )


def overhead_in_python() -> None:
    command = f"/usr/bin/python3 {PROJECT}/tests/bench/timed_loop.py {CALLS}"
    best = best_of_rounds(
        {
            "nothing": lambda: per_call(run(command)),
            "cordon record": lambda: per_call(run(f"cordon record -o t -- {command}")),
            "syscount -L": lambda: under_syscount(command),
        }
    )
    assert "time_calls" in run("cordon report --format json t"), "no Python frame was recorded"
    plain = best.pop("nothing")
    heading(f"Time added to one {plain:.0f} ns os.getppid() in Python, best of {ROUNDS}")
    for name, nanoseconds in best.items():
        figure(name, nanoseconds - plain, "ns")
    ratio = (best["cordon record"] - plain) / (best["syscount -L"] - plain)
    figure("cordon record, with Python's frames / syscount -L", ratio, "x", at_most=0.7)


def bytes_per_call(path: str) -> float:
    return Path(path).stat().st_size / sum(int(row["count"]) for row in report(path)["syscalls"])


def record_nginx(path: str) -> None:
    port = free_port()
    with background(f"cordon record -o {path} -- {PROJECT}/tests/programs/serve-nginx {port}"):
        await_listener(port)
        run(f"wrk -t1 -c16 -d3s http://127.0.0.1:{port}/index.html")


def recordings() -> None:
    run(f"cordon record -o small -- {loop(10_000_000)}")
    run(f"cordon record -o large -- {loop(100_000_000)}")
    run("cordon record -o find -- find /usr -size +1G")
    record_nginx("nginx")
    heading("Recordings, with default settings")
    figure(
        "calls lost of 110 million, at full speed",
        sum(report(f)["lost_events"] for f in ["small", "large"]),
        "",
        0,
    )
    for name, path, target in [
        ("getppid loop", "small", 4),
        ("find", "find", 8),
        ("nginx under wrk", "nginx", 8),
    ]:
        figure(f"size, {name}", bytes_per_call(path), "B/call", at_most=target)

    heading("cordon report")
    seconds, memory = seconds_and_mebibytes("cordon report small")
    figure("speed on 10 million calls", 10 / seconds, "M calls/s", at_least=2)
    figure("memory on 10 million calls", memory, "MiB", at_most=200)
    figure(
        "memory on 100 million / on 10 million",
        seconds_and_mebibytes("cordon report large")[1] / memory,
        "x",
        1.1,
    )
    for name in ["find", "nginx"]:
        calls = sum(row["count"] for row in report(name)["syscalls"])
        copies = -(-10_000_000 // calls)
        seconds, _ = seconds_and_mebibytes("cordon report" + f" {name}" * copies)
        figure(
            f"speed on 10 million calls of {name}",
            copies * calls / 1e6 / seconds,
            "M calls/s",
            at_least=3,
        )


if __name__ == "__main__":
    with scratch_folder():
        overhead()
        overhead_in_python()
        recordings()
