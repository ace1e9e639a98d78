//! A job is one row, in the monitor, the reports and the metrics.

use cordon_dashboards::metrics::MetricOptions;
use cordon_model::Snapshot;

use crate::common::terminal::Terminal;
use crate::common::verbs::*;
use crate::common::*;
use crate::screens::frames;

const POD: &str = "0b6f7c1e-2d3a-4b5c-8d9e-0f1a2b3c4d5e";
const HOSTILE_UNIT: &str = "<b>\"x\\}\x1b[2J.service";
const HOSTILE_UNIT_AS_TEXT: &str = r#"<b>"x\}\u{1b}[2J.service"#;

/// A made-up node with a bulk sender, a victim, and the rest that a list of jobs can have.
fn on_call() -> Snapshot {
    Snapshot::from_json(include_bytes!("../fixtures/on-call.json")).unwrap()
}

fn daemon(sandbox: &Sandbox, cgroup: &Cgroup) -> Background {
    sandbox.write("policy.toml", &limits(cgroup, &[("", "rate = '8 MiB/s'")]));
    sandbox.attach(&format!(
        "cordon daemon --features rdma --rdma-source gate --policy policy.toml --record run.cordon \
         --cgroup {}",
        cgroup.path
    ))
}

fn task(sandbox: &Sandbox, cgroup: &Cgroup, below: &str) -> Stream {
    let run = format!("cordon run --cgroup '{}/{below}'", cgroup.path);
    let command = format!("{} {run} -- post_stream", on_fake_provider());
    let mut stream = Stream::start(sandbox, &command);
    stream.await_more();
    stream
}

/// The values of a family's series that have these words among their labels.
fn series(page: &str, family: &str, words: &str) -> Vec<u64> {
    let lines = page.lines().filter(|line| line.starts_with(family));
    let values = lines
        .filter(|line| line.contains(words))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    values.map(|value| value as u64).collect()
}

/// A page that promtool has accepted.
fn scrape(sandbox: &Sandbox) -> String {
    sandbox.run(
        "curl -sf -o page --unix-socket cordon.sock http://cordon/metrics &&
         promtool check metrics <page && cat page",
    )
}

#[test]
fn the_tasks_of_a_slurm_job_a_pod_and_a_unit_are_one_row_everywhere() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let daemon = daemon(&sandbox, &cgroup);
    let pod = format!("kubepods/pod{POD}");
    let jobs = [
        ("job 42", "slurmstepd.scope/job_42", "slurm_job=\"42\""),
        ("pod 0b6f7c1e", &pod, POD),
        (HOSTILE_UNIT_AS_TEXT, HOSTILE_UNIT, "unit=\"<b>"),
    ];
    let posted = jobs.map(|(_, top, _)| {
        let tasks = ["a/task_0", "b"].map(|name| task(&sandbox, &cgroup, &format!("{top}/{name}")));
        tasks.map(Stream::finish).iter().sum::<u64>()
    });

    eventually("each job has one series, with its tasks' bytes", || {
        let page = scrape(&sandbox);
        let of = |(_, _, words)| series(&page, "cordon_rdma_job_bytes_total{", words);
        jobs.map(of) == posted.map(|bytes| vec![bytes])
    });
    let live = sandbox.run("cordon top --once");
    let snapshot: Snapshot = serde_json::from_value(sandbox.top().0).unwrap();
    daemon.interrupt();

    let recorded = sandbox.run("cordon report run.cordon");
    for report in [live, recorded] {
        assert!(!report.contains('\x1b'));
        let (before, table) = report.split_once("RDMA jobs\n").unwrap();
        assert!(!before.contains("RDMA senders"), "{report}");
        let table = table.split("\n\n").next().unwrap();
        assert_eq!(table.lines().count(), 1 + jobs.len(), "{table}");
        for ((label, ..), bytes) in jobs.iter().zip(posted) {
            let row = table.lines().find(|line| line.contains(label)).unwrap();
            assert!(row.contains(&format!(" {bytes} ")), "{bytes}\n{table}");
        }
    }

    let page = sandbox.run("cordon report --format html run.cordon");
    assert!(page.find("RDMA jobs").unwrap() < page.find("RDMA senders").unwrap());
    assert!(page.contains("&lt;b&gt;") && !page.contains("<b>\"x") && !page.contains('\x1b'));

    let screen = frames(&snapshot, &["1"], (200, 60));
    assert!(screen.contains(" 1 of 3 "), "{screen}");
    for (label, top, _) in jobs {
        assert!(screen.contains(label), "{screen}");
        let picked = format!("1/{}\nl", &label[..3]);
        let tasks = frames(&snapshot, &[&picked], (200, 60));
        assert!(tasks.contains(&format!("{label} · 1 of 2")), "{tasks}");
        let last_name = top.rsplit(['/', '[']).next().unwrap();
        assert!(tasks.contains(&format!("{last_name}/a/task_0")), "{tasks}");
    }
}

#[test]
fn each_run_of_a_unit_has_counters_of_its_own() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let _daemon = daemon(&sandbox, &cgroup);
    let mut posted = Vec::new();
    for _ in 0..2 {
        posted.push(task(&sandbox, &cgroup, "db.service").finish());
        eventually("the run has ended", || {
            let top = sandbox.top();
            let jobs = top.list("jobs");
            jobs.len() == posted.len() && jobs.iter().all(|job| job["ended"].is_string())
        });
    }
    posted.sort_by(|a, b| b.cmp(a));
    eventually("both totals show", || {
        series(&scrape(&sandbox), "cordon_rdma_job_bytes_total{", "") == posted
    });
}

#[test]
fn the_pause_key_stops_every_task_of_the_job_and_no_other() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let _daemon = daemon(&sandbox, &cgroup);
    let [mut first, mut second, mut other] = ["4/task_0", "4/task_1", "41/task_0"]
        .map(|name| task(&sandbox, &cgroup, &format!("slurmstepd.scope/job_{name}")));

    let terminal = Terminal::running(&sandbox, "cordon top");
    terminal.await_text("job 41");
    // By name, job 4 comes first.
    terminal.tmux(r"send-keys -l $'\e[<0;4;3M'");
    terminal.await_text("job▴");
    terminal.follow(&[("p", "of job 4?"), ("y", "! job 4 is paused")]);
    first.await_standstill();
    second.await_standstill();
    other.await_more();
    terminal.follow(&[("p", "Resume (y/n)"), ("y", "is resumed")]);
    first.await_more();
    second.await_more();
}

#[test]
fn the_first_screen_names_the_victims_and_the_details_say_the_rest() {
    let snapshot = on_call();
    let narrow = frames(&snapshot, &["1", "1jd", "1jjd", "1/idle\nd"], (80, 24));
    let wide = frames(&snapshot, &["1"], (160, 24));
    insta::assert_snapshot!("on_call", narrow + &wide);
}

#[test]
fn jobs_are_found_by_any_peer_and_sorted_by_latency() {
    let snapshot = on_call();
    // The last line of the list's frame has the cursor's place, and the details follow it.
    for (keys, place, selected) in [
        ("1/10.0.0.4\n", "1 of 1", "job 4182231 (alice)"),
        ("1/POSTGRES\n", "1 of 1", "db.service (postgres)"),
        ("1/0f1a2b3c\n", "1 of 1", "pod 0b6f7c1e-2d3a"),
        ("1sssss", "1 of 6", "db.service (postgres)"),
        ("1sssssr", "1 of 6", "job 4182231 (alice)"),
    ] {
        let screen = frames(&snapshot, &[keys], (80, 24));
        let (_, details) = screen.split_once(place).expect(&screen);
        assert!(details.contains(&format!("╭ {selected}")), "{screen}");
    }
}

#[test]
fn what_is_not_measured_has_no_series() {
    let page = cordon_dashboards::metrics::render(&on_call(), MetricOptions::default());
    let failed = "cordon_rdma_job_failed_completions_total{";
    // The victim, then the bulk sender and the idle job. No gate watches the pod.
    assert_eq!(series(&page, failed, ""), [4, 0, 0]);
    assert_eq!(
        series(&page, "cordon_rdma_job_latency_samples{", ""),
        [800, 400]
    );
    assert_eq!(series(&page, "cordon_limit_guarantee_missed{", ""), [1]);
}
