"""The monitor and the metrics, on a daemon that watches 10,000 processes; and seeks in a
long replay."""

import json
import os
import statistics
import time
from pathlib import Path
from typing import Any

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

PROCESSES = 10_000
TMUX = "tmux -u -f /dev/null -S tmux.sock"
# So many bursts of calls, a second apart, make five million calls.
BURSTS = 25
CALLS_IN_A_BURST = 200_000


def scrape_milliseconds() -> float:
    # Past the time for which the daemon reuses a page.
    time.sleep(0.5)
    return 1e3 * float(
        run("curl -sf -o page -w %{time_total} --unix-socket cordon.sock http://cordon/metrics")
    )


def write_snapshot_of_jobs(snapshot: dict[str, Any], count: int) -> None:
    """Makes so many Slurm jobs out of the snapshot's one job, each with a limit of its own."""
    jobs, limits = [], []
    for number in range(count):
        cgroup = f"/system.slice/slurmstepd.scope/job_{number}"
        identity = {"kind": "slurm", "name": str(number), "cgroup": cgroup}
        jobs.append(snapshot["jobs"][0] | identity | {"bytes_per_second": number * 7919 % 1000})
        limits.append({"cgroup": cgroup, "bytes_per_second": 1e9, "enforcement": "gate"})
    Path("jobs.json").write_text(json.dumps({"jobs": jobs, "limits": limits}))


def monitor_percent() -> float:
    pid = int(run(f"{TMUX} new -d -x 200 -y 60 -P -F '#{{pane_pid}}' cordon top"))
    try:
        time.sleep(3)
        before = cpu_seconds(pid)
        time.sleep(40)
        used = cpu_seconds(pid) - before
        print("  its title:", run(f"{TMUX} capture-pane -p").splitlines()[0].split("  ")[-1])
        return used * 100 / 40
    finally:
        run(f"{TMUX} kill-server")


def milliseconds_until(keys: str, words: str) -> float:
    """From pressing the keys until the top line has the words. It includes running tmux twice."""
    began = time.monotonic()
    run(f"{TMUX} send-keys {keys}")
    while words not in run(f"{TMUX} capture-pane -p").splitlines()[0]:
        assert time.monotonic() - began < 60, f"no {words} after {keys}"
    return 1e3 * (time.monotonic() - began)


def replay_seeks() -> None:
    heading(f"top --replay, on {BURSTS * CALLS_IN_A_BURST:,} calls")
    burst = f"dd if=/dev/zero of=/dev/null bs=1 count={CALLS_IN_A_BURST // 2}; sleep 1\n"
    Path("bursts").write_text(burst * BURSTS)
    run("cordon record -o t -- sh bursts")
    pid = int(run(f"{TMUX} new -d -x 200 -y 60 -P -F '#{{pane_pid}}' cordon top --replay t"))
    try:
        figure("opening it", milliseconds_until("", "/0:"), "ms")
        figure("the first seek to the end", milliseconds_until("}", "■"), "ms")
        milliseconds_until("{ ] ]", "■ 0:21/")
        steps = [milliseconds_until("Left", f"■ 0:{second}/") for second in range(20, 10, -1)]
        figure("the slowest of ten steps back", max(steps), "ms", at_most=100)
        figure("a seek to the start", milliseconds_until("{", "■ 0:01/"), "ms", at_most=100)
        status = Path(f"/proc/{pid}/status").read_text()
        figure("memory", int(status.split("VmHWM:")[1].split()[0]) / 1024, "MiB", at_most=300)
    finally:
        run(f"{TMUX} kill-server")


def main() -> None:
    with scratch_folder():
        replay_seeks()
    with scratch_folder(), own_cgroup() as cgroup:
        os.environ["CORDON_SOCKET"] = os.path.abspath("cordon.sock")
        crowd = (
            f"env LD_LIBRARY_PATH={PROJECT}/target/programs/fake cordon run --cgroup {cgroup} "
            "-- post_crowd"
        )
        with background(f"cordon daemon --rdma-source gate --cgroup {cgroup}", "ready"):
            for count in (100, PROCESSES):
                heading(f"With {count:,} processes that send and make system calls")
                with background(f"{crowd} {count} stay", "ready"):
                    Path("snapshot.json").write_text(run("cordon top --once --format json"))
                    rows = json.loads(Path("snapshot.json").read_text())
                    assert min(len(rows["rdma"]), len(rows["processes"])) >= count
                    figure(
                        "a frame of the slowest list, 200x60",
                        float(run("frames snapshot.json")),
                        "ms",
                        at_most=16,
                    )
                    write_snapshot_of_jobs(rows, count)
                    figure(
                        "the same, with as many jobs that each have a limit",
                        float(run("frames jobs.json")),
                        "ms",
                    )
                    figure(
                        "a scrape",
                        statistics.median(scrape_milliseconds() for _ in range(11)),
                        "ms",
                        at_most=100,
                    )
                    figure(
                        "the monitor, at its default refresh",
                        monitor_percent(),
                        "% of a core",
                        at_most=2,
                    )


if __name__ == "__main__":
    main()
