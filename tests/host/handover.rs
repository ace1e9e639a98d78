//! Jobs' records across the daemon's death, against what programs on the fake provider count.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::common::verbs::*;
use crate::common::*;
use crate::pacing::Tenants;

/// A gate notices a new daemon only once its lease from the last has run out.
const PAST_THE_LEASE: Duration = Duration::from_millis(1200);

/// A daemon with a state folder, where each job is a cgroup.
struct Node {
    daemon: Option<Background>,
    keeper: u32,
    tenants: Tenants,
}

impl Node {
    fn new() -> Self {
        let mut node = Self {
            daemon: None,
            keeper: 0,
            tenants: Tenants::under(&[
                ("/busy", "rate = '200 MiB/s'"),
                ("/slow", "rate = '1250 MiB/s'"),
            ]),
        };
        node.start();
        node
    }

    fn sandbox(&self) -> &Sandbox {
        &self.tenants.sandbox
    }

    fn start(&mut self) {
        let command = self.tenants.daemon_command() + " --state-dir state";
        let daemon = self.sandbox().attach(&command);
        let keeper = format!("pgrep -x -P {} gate-keeper", daemon.pid());
        self.keeper = self.sandbox().run(&keeper).trim().parse().unwrap();
        self.daemon = Some(daemon);
    }

    fn stop(&mut self, signal: Signal) {
        let mut daemon = self.daemon.take().unwrap();
        daemon.signal(signal);
        daemon.wait();
    }

    fn signal_keeper(&self, signal: Signal) {
        kill(Pid::from_raw(self.keeper as i32), signal).unwrap();
    }

    /// A `post_shapes` that has come to its first `wait`.
    fn job(&self, name: &str, command: &str) -> Background {
        let mut job = self.sandbox().spawn(&self.in_job(name, command));
        job.await_stdout("waiting");
        job
    }

    fn in_job(&self, name: &str, command: &str) -> String {
        let (fake, top) = (on_fake_provider(), &self.tenants.cgroup.path);
        format!("{fake} cordon run --cgroup {top}/{name} -- {command}")
    }

    /// What `post_shapes` counts when it runs these shapes to the end, with no gate.
    fn truth(&self, shapes: &str) -> Posted {
        let command = format!("{} post_shapes {shapes}", on_fake_provider());
        total(&self.sandbox().run(&command))
    }

    fn records(&self, name: &str, flags: &str) -> Vec<Value> {
        let top = &self.tenants.cgroup.path;
        let command = format!("cordon jobs {top}/{name} --format json {flags}");
        self.sandbox().json(&command).list("jobs").to_vec()
    }

    fn await_saved(&self, names: &[&str]) {
        for name in names {
            eventually("the job is on the disk", || {
                !self.records(name, "--state-dir state").is_empty()
            });
        }
    }

    /// The totals of a job that has ended, and whether they have a gap.
    fn outcome(&self, name: &str) -> (Posted, bool) {
        self.sandbox().top();
        let mut records = Vec::new();
        eventually("the job has ended", || {
            records = self.records(name, "");
            records.iter().all(|record| !record["ended"].is_null())
        });
        assert_eq!(records.len(), 1, "{name}: {records:?}");
        figures(&records[0])
    }
}

fn figures(record: &Value) -> (Posted, bool) {
    let count = |key: &str| record[key].as_u64().unwrap();
    let has_gap = record["has_gap"].as_bool().unwrap();
    (posted(count("bytes"), count("messages")), has_gap)
}

fn total(output: &str) -> Posted {
    let add =
        |sum: Posted, more: Posted| posted(sum.bytes + more.bytes, sum.messages + more.messages);
    sent(output).into_iter().reduce(add).unwrap()
}

fn go_to_next_wait(job: &mut Background) {
    job.send_line();
    job.await_stdout("waiting");
}

fn kill_job(mut job: Background) {
    job.signal(Signal::SIGKILL);
    job.wait();
}

fn has_exited(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.map_or(true, |stat| stat.contains(") Z "))
}

const TWO_PARTS: &str = "post_shapes lists wait batches wait";

/// Jobs that outlive the outage, which their gates alone can make exact.
struct Survivors {
    busy: Stream,
    /// Each posts in the outage, and has its name and all its shapes.
    jobs: Vec<(&'static str, &'static str, Background)>,
}

impl Survivors {
    fn start(node: &Node) -> Self {
        let shapes = [
            ("idle", "lists wait batches wait"),
            ("posts-again", "lists wait batches wait lists"),
            ("forks", "lists wait batches fork lists wait"),
            ("fills-regions", "lists wait many many wait"),
        ];
        let start = |(name, shapes)| {
            (
                name,
                shapes,
                node.job(name, &format!("post_shapes {shapes}")),
            )
        };
        let survivors = Self {
            busy: node.tenants.stream("busy", "-t 4 -s 4096"),
            jobs: shapes.map(start).into(),
        };
        node.await_saved(&shapes.map(|(name, _)| name));
        survivors
    }

    fn post_in_outage(&mut self, node: &Node) {
        for (_, _, job) in &mut self.jobs {
            go_to_next_wait(job);
        }
        let late = node.job("starts-late", "post_shapes lists wait");
        self.jobs.push(("starts-late", "lists wait", late));
        self.busy.await_more();
    }

    fn assert_exact(mut self, node: &Node) {
        for (name, shapes, job) in self.jobs {
            job.finish();
            assert_eq!(node.outcome(name), (node.truth(shapes), false), "{name}");
        }
        self.busy.await_more();
        let bytes = self.busy.finish();
        assert_eq!(node.outcome("busy"), (posted(bytes, bytes / 4096), false));
    }
}

fn assert_all_exact_across(stop: Signal, outages: usize) {
    let mut node = Node::new();
    let released = format!("{} {TWO_PARTS} lists", behind_released_gate());
    let mut jobs = [
        node.job("ends", TWO_PARTS),
        node.job("is-killed", TWO_PARTS),
        node.job("is-killed-later", TWO_PARTS),
        node.job("execs", "post_shapes lists wait exec batches wait"),
        node.job("released", &released),
    ];
    let mut survivors = Survivors::start(&node);

    node.stop(stop);
    survivors.post_in_outage(&node);
    jobs.iter_mut().for_each(go_to_next_wait);
    let [ends, is_killed, is_killed_later, execs, released] = jobs;
    ends.finish();
    execs.finish();
    kill_job(is_killed);
    let brief = node.in_job("brief", "post_shapes lists batches");
    node.sandbox().run(&brief);

    let first_keeper = node.keeper;
    node.start();
    for _ in 1..outages {
        node.stop(stop);
        node.start();
    }
    eventually("the old keeper has gone", || has_exited(first_keeper));

    let exact = (node.truth("lists batches"), false);
    node.sandbox().top();
    assert_eq!(figures(&node.records("is-killed-later", "")[0]), exact);
    kill_job(is_killed_later);
    for name in ["ends", "is-killed", "is-killed-later", "execs", "brief"] {
        assert_eq!(node.outcome(name), exact, "{name}");
    }
    survivors.assert_exact(&node);
    released.finish();
    let by_released = node.truth("lists batches lists");
    assert_eq!(node.outcome("released"), (by_released, false));
}

#[test]
fn every_gated_job_is_exact_across_a_kill() {
    assert_all_exact_across(Signal::SIGKILL, 1);
}

#[test]
fn every_gated_job_is_exact_across_two_kills_in_a_row() {
    assert_all_exact_across(Signal::SIGKILL, 2);
}

#[test]
fn every_gated_job_is_exact_across_a_clean_restart() {
    assert_all_exact_across(Signal::SIGTERM, 1);
}

#[test]
fn without_the_keeper_survivors_are_exact_and_the_others_show_a_gap() {
    let mut node = Node::new();
    let released = format!("{} {TWO_PARTS} lists", behind_released_gate());
    let mut jobs = [
        node.job("ends", TWO_PARTS),
        node.job("execs", "post_shapes lists wait exec many wait"),
        node.job("released", &released),
    ];
    let mut survivors = Survivors::start(&node);

    node.signal_keeper(Signal::SIGKILL);
    node.stop(Signal::SIGKILL);
    survivors.post_in_outage(&node);
    jobs.iter_mut().for_each(go_to_next_wait);
    let [ends, execs, released] = jobs;
    ends.finish();

    node.start();
    assert_eq!(node.outcome("ends"), (node.truth("lists"), true));
    survivors.assert_exact(&node);
    execs.finish();
    released.finish();
    for (name, shapes) in [("execs", "lists many"), ("released", "lists batches lists")] {
        let (counted, has_gap) = node.outcome(name);
        assert!(has_gap && counted < node.truth(shapes), "{name}");
    }
}

#[test]
fn a_keeper_with_nothing_to_wait_for_leaves_the_totals_and_no_job_is_counted_twice() {
    let mut node = Node::new();
    let exact = (node.truth("lists batches"), false);
    let job = node.job("ends", TWO_PARTS);
    node.await_saved(&["ends"]);
    node.stop(Signal::SIGKILL);
    job.finish();
    eventually("the keeper has gone", || has_exited(node.keeper));

    // The second is killed before it can have saved the job.
    node.start();
    let brief = node.in_job("brief", "post_shapes lists batches");
    node.sandbox().run(&brief);
    for stop in [Signal::SIGKILL, Signal::SIGKILL, Signal::SIGTERM] {
        node.stop(stop);
        node.start();
        assert_eq!([node.outcome("ends"), node.outcome("brief")], [exact; 2]);
    }

    node.stop(Signal::SIGTERM);
    eventually("the keeper has gone", || has_exited(node.keeper));
    assert_eq!(node.sandbox().run("find . -type s"), "");
}

#[test]
fn a_keeper_that_is_told_to_stop_saves_what_it_has_and_calls_none_of_it_final() {
    let mut node = Node::new();
    let mut jobs = ["ended", "ends-later", "survives"].map(|name| node.job(name, TWO_PARTS));
    node.await_saved(&["ended", "ends-later", "survives"]);
    node.stop(Signal::SIGKILL);
    jobs.iter_mut().for_each(go_to_next_wait);
    let [ended, ends_later, survives] = jobs;
    ended.finish();
    node.signal_keeper(Signal::SIGTERM);
    eventually("the keeper has gone", || has_exited(node.keeper));
    ends_later.finish();

    node.start();
    survives.finish();
    let all = node.truth("lists batches");
    assert_eq!(
        ["ended", "ends-later", "survives"].map(|name| node.outcome(name)),
        [(all, false), (all, true), (all, false)]
    );
}

#[test]
fn what_is_posted_while_the_next_daemon_stalls_counts_once() {
    let mut node = Node::new();
    let shapes = "lists wait batches wait lists wait";
    let mut job = node.job("waits", &format!("post_shapes {shapes}"));
    node.await_saved(&["waits"]);
    node.stop(Signal::SIGKILL);
    node.start();

    let daemon = node.daemon.as_ref().unwrap();
    daemon.signal(Signal::SIGSTOP);
    sleep(PAST_THE_LEASE);
    go_to_next_wait(&mut job);
    daemon.signal(Signal::SIGCONT);
    assert_eq!(node.sandbox().top().rdma_totals(|_| true), posted(0, 0));
    go_to_next_wait(&mut job);
    job.finish();
    assert_eq!(node.outcome("waits"), (node.truth(shapes), false));
}

#[test]
fn a_gate_that_scribbles_on_its_totals_changes_no_other_record() {
    let mut node = Node::new();
    let mut honest = node.job("honest", TWO_PARTS);
    let _forger = Stream::start(
        node.sandbox(),
        &node.in_job("forger", "post_stream -m scribble"),
    );
    node.await_saved(&["honest", "forger"]);
    node.stop(Signal::SIGKILL);
    go_to_next_wait(&mut honest);
    node.start();
    honest.finish();
    assert_eq!(node.outcome("honest"), (node.truth("lists batches"), false));
}

#[test]
fn a_job_that_fills_regions_keeps_a_dead_daemons_limit() {
    let mut node = Node::new();
    let mut job = node.job("slow", "post_shapes lists wait many wait many wait");
    node.stop(Signal::SIGKILL);
    go_to_next_wait(&mut job);

    // `many` posts 2,500 MiB, and fills a region on the way.
    let began = Instant::now();
    go_to_next_wait(&mut job);
    let seconds = began.elapsed().as_secs_f64();
    assert!(seconds > 1.8, "{seconds}");
    job.finish();
}

#[test]
fn a_job_that_fills_its_region_with_no_descriptor_free_can_still_be_paused() {
    let node = Node::new();
    let mut job = node.job("full", "post_shapes lists no-descriptors many wait lists");
    let pause = format!("cordon pause {}/full", node.tenants.cgroup.path);
    node.sandbox().run(&pause);
    job.send_line();
    sleep(Duration::from_millis(500));
    assert!(job.is_running());
    node.sandbox().run("cordon resume /");
    job.finish();
}
