//! The metrics, the alert rules and the Grafana dashboard, against a real Prometheus.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};

use serde_json::Value;

use crate::common::verbs::*;
use crate::common::*;

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

/// A daemon with every feature, a port that counts bytes, and a Slurm job with a hostile name that
/// is promised more than its limit allows.
struct Node {
    daemon: Background,
    _job: Stream,
    address: SocketAddr,
    cgroup: Cgroup,
    sandbox: Sandbox,
}

const HOSTILE_STEP: &str = r#"a"b\c} 1"#;

impl Node {
    fn start() -> Self {
        let sandbox = Sandbox::new();
        let address = free_address();
        let cgroup = Cgroup::new(&sandbox);
        sandbox.write(
            "policy.toml",
            &limits(
                &cgroup,
                &[
                    ("/slurmstepd.scope", "rate = '100 MiB/s'"),
                    ("/slurmstepd.scope/*", "min_rate = '400 MiB/s'"),
                    ("", "rate = '1 MiB/s', enforce = 'observe'"),
                ],
            ),
        );
        sandbox.run(
            "mkdir -p class/infiniband/fake0/ports/1/counters; cd class/infiniband/fake0/ports/1
             echo '4: ACTIVE' >state; echo '200 Gb/sec (4X HDR)' >rate
             echo 0 | tee counters/port_{xmit,rcv}_{data,packets} counters/symbol_error",
        );
        let flags = format!(
            "--features rdma,syscalls,invariants --policy policy.toml --metrics {address} \
             --metrics-per-process"
        );
        let daemon = sandbox.attach(&format!(
            "unshare -m sh -c 'mount --bind class /sys/class && \
             exec cordon daemon {flags} --cgroup {}'",
            cgroup.path
        ));
        let run = format!(
            "cordon run --cgroup '{}/slurmstepd.scope/job_42/{HOSTILE_STEP}'",
            cgroup.path
        );
        let mut job = Stream::start(
            &sandbox,
            &format!("{} {run} -- post_stream", on_fake_provider()),
        );
        job.await_more();
        Self {
            daemon,
            _job: job,
            address,
            cgroup,
            sandbox,
        }
    }

    /// A unit whose requests take 700 us, and which has a failure twice a second until its stdin ends.
    fn start_victim(&self) -> Background {
        let rounds = "for _ in {1..600}; do
            post_timed 100x700 fail >/dev/null </dev/null
            read -t 0.5; (( $? > 128 )) || break
        done";
        self.sandbox.spawn(&format!(
            "{} cordon run --cgroup {}/db.service -- bash -c '{rounds}'",
            on_fake_provider(),
            self.cgroup.path
        ))
    }

    fn scrape(&self) -> String {
        self.sandbox.run(&format!(
            "curl -sf --noproxy '*' http://{}/metrics",
            self.address
        ))
    }
}

#[test]
fn promtool_accepts_the_metrics_and_their_names_stay() {
    let node = Node::start();
    eventually("every family shows", || {
        node.scrape()
            .contains("cordon_limit_used_bytes_per_second{")
    });
    let page = node.scrape();
    node.sandbox.write("page", &page);
    node.sandbox.run("promtool check metrics <page");
    insta::assert_snapshot!(
        "metric_names",
        page.lines()
            .filter_map(|line| line.strip_prefix("# TYPE "))
            .collect::<Vec<_>>()
            .join("\n")
    );
}

#[test]
fn each_alert_fires_when_it_should_and_only_then() {
    Sandbox::new().run(&format!(
        "promtool test rules {PROJECT}/tests/dashboards/alerts-test.yml"
    ));
}

#[test]
fn every_query_of_the_dashboard_gets_data_from_prometheus() {
    let node = Node::start();
    let victim = node.start_victim();
    let server = free_address();
    let job = format!(
        "{{job_name: cordon, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}",
        node.address
    );
    node.sandbox.write(
        "prometheus.yml",
        &format!(
            "global: {{evaluation_interval: 1s}}\n\
             rule_files: [{PROJECT}/dashboards/samples/alerts.yml]\nscrape_configs: [{job}]\n"
        ),
    );
    let flags = format!(
        "--config.file prometheus.yml --storage.tsdb.path data --web.listen-address {server} \
         --log.level error"
    );
    let _prometheus = node.sandbox.spawn(&format!("prometheus {flags}"));
    let query = |expression: &str| {
        node.sandbox.write("query", expression);
        let answer = node
            .sandbox
            .attempt(&format!(
                "curl -s --noproxy '*' --data-urlencode query@query http://{server}/api/v1/query"
            ))
            .stdout;
        serde_json::from_str::<Value>(&answer).unwrap_or_default()["data"]["result"][0].clone()
    };

    let dashboard = node
        .sandbox
        .json(&format!("cat {PROJECT}/dashboards/samples/grafana.json"));
    for target in dashboard
        .list("panels")
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m");
        eventually(&format!("{expression} has data"), || {
            !query(&expression).is_null()
        });
    }
    // The victim's bucket of the histogram runs from 2^19 to 2^20 ns.
    for expression in [
        "cordon_rdma_job_latency_p99_seconds{workload='db.service'} > 0.000524 < 0.001049",
        "rate(cordon_rdma_job_throttled_seconds_total{workload='job 42'}[1m]) > 0",
        "cordon_limit_guaranteed_bytes_per_second == 400 * 2^20",
        "ALERTS{alertname='CordonJobCompletionsFail', unit='db.service', alertstate='firing'}",
        "ALERTS{alertname='CordonGuaranteeMissed', cgroup=~'.*/job_42'}",
    ] {
        eventually(expression, || !query(expression).is_null());
    }
    let innocent = "ALERTS{alertname='CordonJobCompletionsFail', slurm_job='42'}";
    assert_eq!(query(innocent), Value::Null);
    victim.finish();

    let labels = &query("cordon_rdma_bytes_total{slurm_job!=''}")["metric"];
    assert_eq!(
        labels["cgroup"],
        format!(
            "{}/slurmstepd.scope/job_42/{HOSTILE_STEP}",
            node.cgroup.path
        )
    );
    assert_eq!(
        [&labels["slurm_job"], &labels["device"], &labels["pid"]],
        [&Value::from("42"), &"fake0".into(), &Value::Null]
    );
}

#[test]
fn clients_that_stall_hold_nobody_else_up() {
    let node = Node::start();
    let stall = |request: &str| {
        let mut client = TcpStream::connect(node.address).unwrap();
        client.write_all(request.as_bytes()).unwrap();
        client
    };
    let never_read = "GET /metrics HTTP/1.1\r\nHost: cordon\r\n\r\n".repeat(1000);
    let _clients = [stall("GET /met"), stall(""), stall(&never_read)];
    let sent = || node.sandbox.top().rdma_totals(|_| true).bytes;
    let before = sent();
    eventually("the daemon goes on counting", || sent() > before);
    assert!(node.scrape().contains("cordon_build_info"));
    node.daemon.interrupt();
}
