"""How fast the daemon's rotating recordings grow, and what they cost it."""

import shutil
import time
from contextlib import ExitStack
from pathlib import Path

from harness import background, cpu_seconds, figure, heading, own_cgroup, scratch_folder

SECONDS = 10
SECONDS_A_DAY = 86_400
JOBS = 4
FAKE_PROVIDER = Path(shutil.which("post_stream") or "").parent / "fake"


def recorded_bytes() -> int:
    return sum(file.stat().st_size for file in Path("state/recordings").glob("*"))


def measure(processes: int, queue_pairs: int, budget: str) -> tuple[float, float]:
    """Gives the megabytes recorded in a day, and the daemon's share of a core."""
    with scratch_folder(), own_cgroup() as cgroup, ExitStack() as running:
        Path("policy.toml").write_text(f"[[limit]]\ncgroup = '{cgroup}/*'\nrate = '20 MiB/s'\n")
        daemon = running.enter_context(
            background(
                f"cordon daemon --features rdma --rdma-source gate --cgroup {cgroup} "
                f"--policy policy.toml --socket cordon.sock --state-dir state "
                f"--recordings-size {budget}",
                ready="ready",
            )
        )
        for number in range(processes):
            sender = running.enter_context(
                background(
                    f"env LD_LIBRARY_PATH={FAKE_PROVIDER} cordon run --socket cordon.sock "
                    f"--cgroup {cgroup}/job{number % JOBS} -- post_stream -s 4096 -q {queue_pairs}",
                    ready="at ",
                )
            )
            print(file=sender.stdin, flush=True)
        time.sleep(5)
        bytes_before, cpu_before = recorded_bytes(), cpu_seconds(daemon.pid)
        time.sleep(SECONDS)
        bytes_a_second = (recorded_bytes() - bytes_before) / SECONDS
        cpu_share = (cpu_seconds(daemon.pid) - cpu_before) / SECONDS
        return bytes_a_second * SECONDS_A_DAY / 1e6, cpu_share


def main() -> None:
    for processes, queue_pairs in [(0, 0), (16, 16), (64, 64)]:
        heading(f"Rotating recordings of {processes} processes with {queue_pairs} queue pairs each")
        megabytes, with_them = measure(processes, queue_pairs, "2GiB")
        _, without_them = measure(processes, queue_pairs, "0")
        figure("written in a day", megabytes, "MB")
        figure("the daemon's CPU time, to that with none", with_them / without_them, "x")


if __name__ == "__main__":
    main()
