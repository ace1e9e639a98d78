"""Real programs with a known fix, and healthy ones. `workloads/prepare` makes their files.

A command is split into words as a shell would. `{port}` in it stands for a free port on loopback."""

from dataclasses import dataclass

from harness import PROJECT

HERE = PROJECT / "tests/bench/workloads"
PYTHON = "/usr/bin/python3"


@dataclass(frozen=True)
class Setup:
    """A command whose time is measured, and the server that it needs."""

    command: str
    server: str = ""
    traces_server: bool = False


@dataclass(frozen=True)
class Workload:
    name: str
    # The rule whose advice `fixed` follows.
    lever: str
    slow: Setup
    fixed: Setup


def client_of(server: str, command: str) -> Setup:
    return Setup(command, server)


def server_under(command: str, server: str) -> Setup:
    return Setup(command, server, traces_server=True)


POSTGRES = "./serve-postgres -p {port}"
DATABASE = "-h 127.0.0.1 -p {port} -U postgres"
PGBENCH = f"pgbench {DATABASE} -n"
PSQL = f"psql {DATABASE} -qX"
REDIS = "redis-server --bind 127.0.0.1 --port {port} --save '' --logfile redis.log"
REDIS_AOF = f"{REDIS} --appendonly yes --appendfsync"
REDIS_BENCHMARK = "redis-benchmark -h 127.0.0.1 -p {port} -q -t set"
NGINX = f"{PROJECT}/tests/programs/serve-nginx {{port}}"
TUNED_NGINX = f"{NGINX} 'open_file_cache max=100; access_log access.log combined buffer=64k;'"
URL = "http://127.0.0.1:{port}/index.html"
CURL = f"curl -s --noproxy '*' '{URL}?[1-30]'"
AB = f"ab -q -k -c 16 -n 60000 {URL}"
HEADERS = " ".join(f"-H 'X-Field-{number}: {number}'" for number in range(12))
AB_WITH_HEADERS = f"ab -q -k -c 8 -n 20000 {HEADERS} {URL}"
SYSBENCH = "sysbench mutex --threads=4 --mutex-locks=2000000 --mutex-loops=50"
BUFFERS = (
    f"{PYTHON} -c 'import zlib\nblock = zlib.compress(bytes(3_000_000))\n"
    "for _ in range(200): zlib.decompress(block)'"
)
STRFTIME = "perl -MPOSIX -e 'strftime(q(%c), localtime) for 1 .. 100000'"

SLOW = [
    Workload(
        "sqlite3, no transaction",
        "sync-per-write",
        Setup("sqlite3 items.db '.read commit-each.sql'"),
        Setup("sqlite3 items.db '.read commit-once.sql'"),
    ),
    Workload(
        "pgbench -C",
        "connect-per-request",
        client_of(POSTGRES, f"{PGBENCH} -S -t 500 -C"),
        client_of(POSTGRES, f"{PGBENCH} -S -t 500"),
    ),
    Workload(
        "pgbench, without -C",
        "round-trips",
        client_of(POSTGRES, f"{PGBENCH} -M prepared -t 1000 -f queries.sql"),
        client_of(POSTGRES, f"{PGBENCH} -M prepared -t 1000 -f pipeline.sql"),
    ),
    Workload(
        "PostgreSQL, a commit a row",
        "sync-per-write",
        server_under(f"{PSQL} -f commit-each.sql", POSTGRES),
        server_under(f"{PSQL} -f commit-once.sql", POSTGRES),
    ),
    Workload(
        "psql, an INSERT a row",
        "round-trips",
        client_of(POSTGRES, f"{PSQL} -f insert-each.sql"),
        client_of(POSTGRES, f"{PSQL} -f insert-many.sql"),
    ),
    Workload(
        "redis-benchmark, unpipelined",
        "round-trips",
        client_of(REDIS, f"{REDIS_BENCHMARK} -n 30000 -c 1"),
        client_of(REDIS, f"{REDIS_BENCHMARK} -n 30000 -c 1 -P 32"),
    ),
    Workload(
        "Redis, unpipelined",
        "round-trips",
        server_under(f"{REDIS_BENCHMARK} -n 100000 -c 20", REDIS),
        server_under(f"{REDIS_BENCHMARK} -n 100000 -c 20 -P 32", REDIS),
    ),
    Workload(
        "Redis, appendfsync always",
        "sync-per-write",
        server_under(f"{REDIS_BENCHMARK} -n 3000 -c 1", f"{REDIS_AOF} always"),
        server_under(f"{REDIS_BENCHMARK} -n 3000 -c 1", f"{REDIS_AOF} everysec"),
    ),
    Workload(
        "Python's http.server",
        "nagle-stall",
        server_under(CURL, f"{PYTHON} -m http.server -b 127.0.0.1 -p HTTP/1.1 {{port}}"),
        server_under(CURL, f"{PYTHON} {HERE}/http_nodelay.py {{port}}"),
    ),
    Workload(
        "Python's urllib",
        "connect-per-request",
        client_of(TUNED_NGINX, f"{PYTHON} {HERE}/fetch.py {{port}}"),
        client_of(TUNED_NGINX, f"{PYTHON} {HERE}/fetch.py {{port}} kept"),
    ),
    Workload(
        "Python, large buffers",
        "memory-churn",
        Setup(BUFFERS),
        Setup(f"env MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432 {BUFFERS}"),
    ),
    Workload(
        "a shell loop",
        "spawn-per-item",
        Setup("""bash -c 'for file in small-files/*; do basename "$file"; done'"""),
        Setup("""bash -c 'for file in small-files/*; do echo "${file##*/}"; done'"""),
    ),
    Workload(
        "find -exec",
        "spawn-per-item",
        Setup("find small-files -type f -exec wc -c '{}' ';'"),
        Setup("find small-files -type f -exec wc -c '{}' +"),
    ),
    Workload(
        "bash, reading a pipe",
        "small-reads",
        Setup("bash -c 'cat numbers | while read -r line; do :; done'"),
        Setup("bash -c 'while read -r line; do :; done <numbers'"),
    ),
    Workload(
        "sysbench, one mutex",
        "lock-contention",
        Setup(f"{SYSBENCH} --mutex-num=1 run"),
        Setup(f"{SYSBENCH} --mutex-num=4096 run"),
    ),
    Workload(
        "nginx",
        "open-read-close",
        server_under(AB, NGINX),
        server_under(AB, f"{NGINX} 'open_file_cache max=100; access_log access.log;'"),
    ),
    Workload(
        "a Go server",
        "small-writes",
        server_under(AB_WITH_HEADERS, "./journal {port}"),
        server_under(AB_WITH_HEADERS, "./journal {port} buffered"),
    ),
    Workload(
        "dd oflag=dsync",
        "sync-per-write",
        Setup("dd if=many-numbers of=copy bs=4k count=2000 oflag=dsync"),
        Setup("dd if=many-numbers of=copy bs=4k count=2000 conv=fsync"),
    ),
    Workload(
        "Perl, with no TZ",
        "repeated-stat",
        Setup(f"env -u TZ {STRFTIME}"),
        Setup(f"env TZ=:/etc/localtime {STRFTIME}"),
    ),
]

HEALTHY = {
    "gzip": Setup("gzip -c many-numbers"),
    "sort": Setup("sort -r many-numbers"),
    "a pipeline": Setup("sh -c 'cat many-numbers | xz -1 -T1 | sha256sum'"),
    "Python, computing": Setup(f"{PYTHON} -c 'import json; sum(n * n for n in range(10**7))'"),
    "sqlite3, one transaction": Setup("sqlite3 items.db '.read insert-each.sql'"),
    "Redis, idle": server_under("sleep 3", REDIS),
    "PostgreSQL, idle": server_under("sleep 3", POSTGRES),
    "a Go server, idle": server_under("sleep 3", "./journal {port}"),
    "nginx, tuned": server_under(AB, TUNED_NGINX),
}
