//! Real programs do their work under `check`, and are not accused.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use crate::common::{AS_NOBODY, PROJECT, Report, Sandbox, eventually};
use crate::hangs::ProcessGroup;
use crate::verdicts::text;

const PYTHON: &str = r#"
import concurrent.futures, hashlib, sqlite3, threading, zlib
lock, total = threading.Lock(), 0
def work(n):
    global total
    data = zlib.decompress(zlib.compress(bytes(100_000)))
    hashlib.sha256(data).digest()
    (value,) = sqlite3.connect(":memory:").execute("select ?", (n,)).fetchone()
    with lock:
        total += value
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    list(pool.map(work, range(300)))
print(total)
"#;

const MEMCACHED_CLIENTS: &str = r#"
import concurrent.futures, socket, sys
def client(n):
    address = ("127.0.0.1", int(sys.argv[1]))
    with socket.create_connection(address) as server, server.makefile("rb") as replies:
        for i in range(500):
            key, value = b"k%d-%d" % (n, i), b"%d" % i * (i % 200 + 1)
            server.sendall(b"set %s 0 0 %d\r\n%s\r\nget %s\r\n" % (key, len(value), value, key))
            assert [replies.readline() for _ in range(4)][2] == value + b"\r\n"
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    list(pool.map(client, range(4)))
"#;

/// Longer than a wait must last to be judged.
const IDLE: Duration = Duration::from_millis(2500);
/// The sum of the numbers below 1000, which each of our own services works out in its own way.
const SUM: &str = "499500";
/// A report may name a runtime's own locks as not checked, but must not say these.
const LIBRARY_GAPS: [&str; 2] = ["did not load", "stood aside"];

#[track_caller]
fn assert_not_accused(report: &Report) {
    let has_hang = report
        .verdicts()
        .iter()
        .any(|found| found.starts_with("hang"));
    assert!(report.confirmed().is_empty() && !has_hang, "{:#}", report.0);
}

#[track_caller]
fn assert_clean(report: &Report) {
    assert_not_accused(report);
    let is_gap = |what| LIBRARY_GAPS.iter().any(|gap| text(what).contains(gap));
    let has_gap = report.list("unchecked").iter().any(is_gap) || report.lost() > 0;
    let mut probes = report.list("probes").iter();
    let was_watched = probes.any(|probe| probe["name"] == "check-preload");
    assert!(was_watched && !has_gap, "{:#}", report.0);
}

/// Shell commands, in which `$port` is a free port of the loopback interface, and `$services` the
/// folder of our own programs.
struct Service<'a> {
    start: &'a str,
    /// Succeeds once it serves.
    ping: &'a str,
    /// A short round of work, which fails on a wrong answer.
    load: &'a str,
    stop: &'a str,
}

impl Service<'_> {
    /// Leaves it idle, loads it and stops it, all under `check`. In each state, a second `check`
    /// looks at it once.
    fn assert_unharmed(&self, sandbox: &Sandbox) {
        self.assert_unharmed_under("", sandbox);
    }

    /// `launcher` starts cordon.
    fn assert_unharmed_under(&self, launcher: &str, sandbox: &Sandbox) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let variables = format!(
            "port={}; services={PROJECT}/tests/invariants/services",
            port.unwrap().port()
        );
        let script = |commands: &str| format!("set -e; {variables}; {commands}");
        let look_once = || {
            let (report, outcome) = sandbox.check("--once -p $(cat pid)");
            assert_not_accused(&report);
            assert_eq!(outcome.status, Some(0), "{outcome:?}");
        };

        let start = format!("echo $$ >pid; exec {} >log 2>&1", self.start);
        sandbox.write("start", &script(&start));
        let whole_run = format!("{launcher} cordon check --format json -o whole.json -- sh start");
        let mut cordon = ProcessGroup::start(sandbox, &whole_run);
        eventually("it serves", || {
            assert!(cordon.0.is_running(), "{}", sandbox.read("log"));
            sandbox.attempt(&script(self.ping)).status == Some(0)
        });

        // Once first, since pools start their threads on demand.
        sandbox.run(&script(self.load));
        sleep(IDLE);
        look_once();

        let rounds = format!("echo loading; until [ -e enough ]; do {}; done", self.load);
        sandbox.write("load", &script(&rounds));
        let mut load = sandbox.spawn("timeout 100 bash load");
        load.await_stdout("loading");
        look_once();
        sandbox.write("enough", "");
        load.finish();

        sandbox.run(&script(self.stop));
        let status = cordon.0.wait();
        assert_clean(&Report(sandbox.read("whole.json").parse().unwrap()));
        assert_eq!(status, Some(0), "{}", sandbox.read("log"));
    }
}

fn assert_web_service_unharmed(start: &str) {
    let get = "curl -sf --noproxy '*' http://127.0.0.1:$port";
    Service {
        start,
        ping: get,
        load: &format!(
            "test \"$({get}/[1-40] -Z --parallel-immediate --parallel-max 4 | uniq)\" = {SUM}"
        ),
        stop: &format!("{get}/stop"),
    }
    .assert_unharmed(&Sandbox::new());
}

#[test]
fn the_jvm() {
    assert_web_service_unharmed("java -Xmx64m $services/Service.java $port");
}

#[test]
fn node() {
    assert_web_service_unharmed("node $services/service.js $port");
}

#[test]
fn python_with_numpy() {
    assert_web_service_unharmed("/usr/bin/python3 $services/service.py $port");
}

#[test]
fn postgresql() {
    let sandbox = Sandbox::new();
    let tools = sandbox.run("chmod 777 . && ls -d /usr/lib/postgresql/*/bin | tail -1");
    let tool = format!("{AS_NOBODY} {}", tools.trim());
    sandbox.run(&format!("{tool}/initdb --no-sync -A trust -D data"));
    let database = "-h 127.0.0.1 -p $port postgres";
    Service {
        start: &format!("{tool}/postgres -D data -F -h 127.0.0.1 -p $port -k ''"),
        ping: &format!("{tool}/pgbench -i {database}"),
        load: &format!("{tool}/pgbench -n -c 4 -t 50 {database} >/dev/null"),
        stop: &format!("{tool}/pg_ctl -D data stop"),
    }
    .assert_unharmed(&sandbox);
}

#[test]
fn redis() {
    Service {
        start: "redis-server --bind 127.0.0.1 --port $port --io-threads 2 --appendonly yes",
        ping: "redis-cli -p $port ping",
        load: "redis-benchmark -p $port -t incr,lpush -n 4000 -P 16 -c 8 -q >/dev/null
            redis-cli -p $port bgsave >/dev/null; redis-cli -p $port unlink mylist >/dev/null
            test $(redis-cli -p $port getdel counter:__rand_int__) -ge 4000",
        stop: "redis-cli -p $port shutdown",
    }
    .assert_unharmed(&Sandbox::new());
}

#[test]
fn memcached() {
    let sandbox = Sandbox::new();
    sandbox.write("clients.py", MEMCACHED_CLIENTS);
    Service {
        start: "memcached -u nobody -l 127.0.0.1 -p $port -t 4",
        ping: ": </dev/tcp/127.0.0.1/$port",
        load: "/usr/bin/python3 clients.py $port",
        // The signal for a graceful stop, which joins its threads.
        stop: "kill -USR1 $(cat pid)",
    }
    .assert_unharmed(&sandbox);
}

#[test]
fn an_open_mpi_job() {
    let sandbox = Sandbox::new();
    let source = format!("{PROJECT}/tests/invariants/services/ranks.c");
    sandbox.run(&format!("mkfifo orders answer && mpicc -o ranks {source}"));
    // mpirun listens on every address, whatever it is told.
    let own_network = r#"unshare --net sh -c 'ip link set lo up && exec "$@"' -"#;
    let work = format!("printf w >orders; test $(cat answer) = {SUM}");
    Service {
        start: "mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 110 \
                --mca plm isolated --mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl self,vader \
                --mca oob_tcp_if_include lo -n 2 ./ranks",
        ping: "timeout 1 sh -c ': >orders'",
        load: &work,
        stop: "printf s >orders",
    }
    .assert_unharmed_under(own_network, &sandbox);
}

#[test]
fn threaded_python() {
    let sandbox = Sandbox::new();
    sandbox.write("work.py", PYTHON);
    let (report, outcome) = sandbox.check("-- /usr/bin/python3 work.py");
    assert_eq!(
        outcome.stdout,
        format!("{}\n", (0..300).sum::<u32>()),
        "{outcome:?}"
    );
    assert_clean(&report);
}

#[test]
fn threaded_compressors() {
    let sandbox = Sandbox::new();
    sandbox.run("seq 1000000 >input");
    for compress in ["xz -T2 -1 --block-size=256KiB", "zstd -T2 -B512KiB"] {
        let (report, _) = sandbox.check(&format!("-- {compress} <input >packed"));
        assert_clean(&report);
        sandbox.run(&format!("{compress} <input | cmp - packed"));
    }
}
