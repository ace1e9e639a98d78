"""How long `cordon jobs` takes over a million records, beside Python's sqlite3 on the same file."""

import contextlib
import shutil
import sqlite3
import statistics
import sys
import time
from pathlib import Path

from harness import PROJECT, background, figure, heading, own_cgroup, run, scratch_folder

RECORDS = 1_000_000
USERS = 20
MS_APART = 30_000
RUNS = 5
TABLE_ROWS = 50

# A tenth are runs of one unit, and the rest are Slurm jobs.
FILL = f"""
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {RECORDS})
INSERT INTO jobs (
    cgroup, kind, name, user, uid, started_ms, ended_ms, seen_ms, bytes, peak_bytes_per_second,
    throttled_ns, p50_ns, p99_ns, latency_samples, has_several_users, comm, devices, processes,
    latencies, failures, peers, has_more_peers, has_gap)
SELECT
    '/system.slice/' || iif(n % 10, 'slurmstepd.scope/job_' || n, 'backup.service'),
    iif(n % 10, 'slurm', 'unit'), iif(n % 10, n, 'backup.service'),
    'user' || (n % {USERS}), 5000 + n % {USERS},
    :first + n * {MS_APART}, :first + n * {MS_APART} + n % 997 * 1000, 0,
    n * 2654435761 % 1000000000000, 1e9, n, 3000, 9000, 1000, 0, 'solver', '["mlx5_0"]', 8,
    '{{"12":900,"13":90,"14":10}}', '{{}}', '["10.0.0.2","10.0.0.3","10.0.0.4"]', 0, 0
FROM numbers
"""

# Counts the jobs that match, as cordon does, and prints some of them.
PEER = """
import csv, sqlite3, sys
condition, order = sys.argv[1:]
file = sqlite3.connect("file:state/history.db?mode=ro", uri=True)
jobs = f"FROM jobs WHERE ended_ms IS NOT NULL AND {condition}"
print(file.execute(f"SELECT count(*) {jobs}").fetchone())
csv.writer(sys.stdout).writerows(file.execute(f"SELECT * {jobs} ORDER BY {order}"))
"""


def make_history(now_ms: int) -> None:
    Path("state").mkdir()
    shutil.copyfile(PROJECT / "tests/fixtures/v1-history.db", "state/history.db")
    with contextlib.closing(sqlite3.connect("state/history.db")) as file, file:
        file.execute("PRAGMA cache_size = -500000")
        file.execute("DELETE FROM jobs")
        file.execute(FILL, {"first": now_ms - (RECORDS + 100) * MS_APART})


def seconds(command: str) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        run(command)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peer(condition: str, order: str) -> str:
    return f'{sys.executable} peer.py "{condition}" "{order}"'


def listings(now_ms: int) -> None:
    heading(f"The first {TABLE_ROWS} of {RECORDS:,} jobs, from the daemon: the median of {RUNS}")
    day_ago_ms = now_ms - 86_400_000
    for flags, condition, rank in [
        ("", "TRUE", "ended_ms"),
        ("--since 1d", f"ended_ms >= {day_ago_ms}", "ended_ms"),
        ("--until 300d", f"started_ms <= {now_ms - 300 * 86_400_000}", "ended_ms"),
        ("--user 5007", "uid = 5007", "ended_ms"),
        ("123457", "name COLLATE NOCASE = '123457'", "ended_ms"),
        ("backup", "name COLLATE NOCASE = 'backup.service' AND kind = 'unit'", "ended_ms"),
        ("--sort bytes", "TRUE", "bytes"),
        ("--sort bytes --since 1d", f"ended_ms >= {day_ago_ms}", "bytes"),
    ]:
        ours = seconds(f"cordon jobs --socket socket {flags}")
        theirs = seconds(peer(condition, f"{rank} DESC LIMIT {TABLE_ROWS}"))
        figure(f"cordon jobs {flags}", ours, "s", at_most=1)
        figure("  cordon / Python's sqlite3", ours / theirs, "x")


def export(name: str, command: str) -> float:
    run(f"/usr/bin/time -o usage -f '%e %M' {command}", keeps_output=False)
    wall, kibibytes = map(float, Path("usage").read_text().split())
    figure(name, wall, "s")
    figure("  peak memory", kibibytes / 1024, "MiB")
    return wall


def exports() -> None:
    heading(f"All {RECORDS:,} jobs as CSV")
    export("from the daemon", "cordon jobs --socket socket --format csv")
    ours = export("from the file", "cordon jobs --state-dir state --format csv")
    theirs = export("Python's sqlite3 and csv", peer("TRUE", "ended_ms DESC"))
    figure("cordon, from the file / Python", ours / theirs, "x")
    figure("a record takes", Path("state/history.db").stat().st_size / RECORDS, "bytes")


def main() -> None:
    now_ms = time.time_ns() // 1_000_000
    make_history(now_ms)
    Path("peer.py").write_text(PEER)
    flags = "--features rdma --rdma-source gate --socket socket --state-dir state"
    with own_cgroup() as cgroup, background(f"cordon daemon {flags} --cgroup {cgroup}", "ready"):
        listings(now_ms)
        exports()


if __name__ == "__main__":
    with scratch_folder():
        main()
