"""What counting and limiting RDMA traffic cost."""

import contextlib
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import (
    PROJECT,
    background,
    cpu_seconds,
    figure,
    heading,
    own_cgroup,
    run,
    scratch_folder,
)

FAKE = f"env LD_LIBRARY_PATH={PROJECT}/target/programs/fake"
POSTS = 1_000_000
RUNS = 15


@contextlib.contextmanager
def daemon(cgroup: str, policy: str) -> Iterator[int]:
    Path("policy.toml").write_text(policy)
    flags = f"--features rdma --rdma-source gate --policy policy.toml --cgroup {cgroup}"
    with background(f"cordon daemon {flags}", "ready") as process:
        yield process.pid


def best_times(prefixes: list[str], client: str) -> list[float]:
    """The slower thread's processor time for a post, behind each prefix: the best of many short
    runs, in turns."""

    def once(prefix: str) -> float:
        return max(map(float, re.findall(r"ns per post (\S+)", run(f"{FAKE} {prefix} {client}"))))

    rounds = [[once(prefix) for prefix in prefixes] for _ in range(RUNS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def alone_and_added(gated: str, client: str) -> tuple[float, float]:
    alone, behind_gate = best_times(["", gated], client)
    return alone, behind_gate - alone


def completions(cgroup: str) -> None:
    gated = f"cordon run --cgroup {cgroup} --"
    settings = ["CORDON_COMPLETIONS=off", "CORDON_COMPLETIONS=failures", ""]
    prefixes = ["", *(f"{setting} {gated}" for setting in settings)]
    shapes = [("unsignaled", ""), ("a poll for 16", "-p 16"), ("a poll for each", "-p 1")]
    with daemon(cgroup, ""):
        for name, interface in [("ibv_post_send", ""), ("ibv_wr_*", "-x")]:
            for shape, flags in shapes:
                client = f"post_stream -n {POSTS} -s 64 {interface} {flags}"
                alone, *behind_gate = best_times(prefixes, client)
                off, unsampled, sampled = (time_ns - alone for time_ns in behind_gate)
                heading(
                    f"{name}, {shape}: {alone:.1f} ns alone. The gate adds {off:.1f} with "
                    f"completions off, {unsampled:.1f} with sampling off, and {sampled:.1f} in all"
                )
                figure("sampling, to the gate's cost", sampled / unsampled - 1, "x", at_most=0.2)
                figure("with the count of failures, to the rest", sampled / off - 1, "x")
        alone, _, unsampled, sampled = best_times(prefixes, f"post_stream -n {POSTS} -e")
        heading(f"Time that the gate adds to an empty ibv_poll_cq, of {alone:.1f} ns")
        figure("with sampling off", unsampled - alone, "ns")
        figure("in all", sampled - alone, "ns")


def gate(cgroup: str) -> None:
    gated = f"cordon run --cgroup {cgroup} --"
    loose_limit = f'[[limit]]\ncgroup = "{cgroup}"\nrate = "1000 TB/s"\nmessages = "1000M/s"\n'
    for title, policy in [("counting", ""), ("under a limit that does not bind", loose_limit)]:
        heading(
            "Time that the gate adds to a post, as a multiple of the null provider's own post: "
            f"{title}"
        )
        with daemon(cgroup, policy):
            for name, interface in [("ibv_post_send", ""), ("ibv_wr_*", "-x")]:
                for size, threads in [(64, 1), (65536, 1), (64, 2), (65536, 2)]:
                    alone, added = alone_and_added(
                        gated, f"post_stream -n {POSTS} {interface} -s {size} -t {threads}"
                    )
                    label = f"{name}, {size} B, {threads} thr.; {alone:.1f} + {added:.1f} ns"
                    figure(label, added / alone, "x", at_most=3)
            for operation in ["am_short", "am_bcopy", "put_zcopy"]:
                _, by_verbs = alone_and_added(gated, f"post_stream -n {POSTS} -s 64")
                _, added = alone_and_added(gated, f"uct_ops -n {POSTS} {operation}")
                label = f"UCX {operation}: {added:.1f} ns, to ibv_post_send's {by_verbs:.1f}"
                figure(label, added / by_verbs, "x", at_most=1)
            calls = []
            for posts in (1000, 5 * POSTS):
                run(f"{FAKE} {gated} strace -f -e trace=!futex -o calls post_stream -n {posts}")
                # Neither the first post's naps until its grant comes, nor the second half of a line
                # that strace split.
                lines = Path("calls").read_text().splitlines()
                calls.append(
                    sum("tv_nsec=100000}" not in line and " resumed>" not in line for line in lines)
                )
            figure(
                "system calls in a million more posts, by strace",
                (calls[1] - calls[0]) * 1e6 / (5 * POSTS),
                at_most=0,
            )


def idle(cgroup: str) -> None:
    heading("A daemon with nothing to limit, over 20 s")
    for name, policy in [
        ("no policy", ""),
        ("a limit, and no sender", f'[[limit]]\ncgroup = "{cgroup}"\nrate = "1 GB/s"'),
    ]:
        with daemon(cgroup, policy) as pid:
            time.sleep(2)
            before = cpu_seconds(pid)
            time.sleep(20)
            figure(name, (cpu_seconds(pid) - before) * 5, "% of a core", at_most=0.5)


def allocator() -> None:
    heading("The allocator, over 10,000 processes in 100 cgroups")
    figure("one allocation", float(run("allocation")), "ms", at_most=2)
    few, many = (float(run(f"allocation {tenants} guarantees")) for tenants in (100, 1000))
    figure("one allocation with guarantees", few, "ms", at_most=2)
    figure("the same for ten times the processes", many / few, "x", at_most=15)


def sources() -> None:
    heading(
        "perftest's message rate at 64 B beside no source (emulated; "
        "medians of 10 rounds for the kernel, and 3)"
    )
    script = f"{PROJECT}/tests/bench/perftest-rates"
    command = [
        f"{PROJECT}/tests/vm/run",
        "6.12",
        f"{script} 10 kprobes tracepoints && {script} 3 gate uprobe",
    ]
    ratios: dict[str, list[float]] = {}
    for line in subprocess.check_output(command, text=True).splitlines():
        source, traced, alone = line.split()
        ratios.setdefault(source, []).append(100 * float(traced) / float(alone))
    for source, percents in ratios.items():
        target = 90 if source in ("kprobes", "tracepoints") else None
        figure(
            f"{source}, from {min(percents):.0f} to {max(percents):.0f}",
            statistics.median(percents),
            "%",
            at_least=target,
        )


def main() -> None:
    with scratch_folder(), own_cgroup() as cgroup:
        os.environ["CORDON_SOCKET"] = os.path.abspath("cordon.sock")
        gate(cgroup)
        completions(cgroup)
        idle(cgroup)
    allocator()
    sources()


if __name__ == "__main__":
    main()
