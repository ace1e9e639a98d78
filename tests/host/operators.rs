//! Commands that speak of jobs and users: `status`, `pause`, `resume` and `policy suggest`.

use serde_json::Value;

use crate::common::verbs::*;
use crate::common::*;
use crate::pacing::Tenants;

const SLURM: &str = "slurmstepd.scope";
const ANN: u32 = 4241;
const BOB: u32 = 4242;

/// A node whose programs any user can run.
fn node(tables: &[(&str, &str)]) -> Tenants {
    let node = Tenants::under(tables);
    node.sandbox.open_to_all();
    node.sandbox.run(
        "cp -r $(which cordon post_stream) $(dirname $(which post_stream))/fake . && cordon unpack .",
    );
    node
}

fn as_user(uid: u32) -> String {
    format!("setpriv --reuid {uid} --regid {uid} --clear-groups")
}

fn start_task(node: &Tenants, cgroup: &str, uid: u32) -> Stream {
    let command = format!(
        "cordon run --cgroup {}/{cgroup} -- env -u LD_PRELOAD {} \
         env LD_LIBRARY_PATH=fake LD_PRELOAD=lib/cordon/libcordon-gate.so ./post_stream -s 4096",
        node.cgroup.path,
        as_user(uid)
    );
    let mut task = Stream::start(&node.sandbox, &command);
    task.await_more();
    task
}

fn status(node: &Tenants, uid: u32) -> Report {
    let command = format!("{} ./cordon status --format json", as_user(uid));
    node.sandbox.json(&command)
}

fn column(report: &Report, list: &str, key: &str) -> Vec<Value> {
    let rows = report.list(list).iter();
    rows.map(|row| row[key].clone()).collect()
}

#[test]
fn a_user_learns_what_holds_their_job_and_nothing_of_anyone_elses() {
    let node = node(&[
        ("", "rate = '40 MiB/s'"),
        ("/slurmstepd.scope/job_101", "rate = '1 MiB/s'"),
        ("/slurmstepd.scope/job_77777", "rate = '8 MiB/s'"),
    ]);
    let _daemon = node.daemon();
    let ann = start_task(&node, &format!("{SLURM}/job_101/step_0/task_0"), ANN);
    let bob = start_task(&node, &format!("{SLURM}/job_77777/step_0/task_0"), BOB);

    let ask = |words: &str| {
        node.sandbox
            .attempt(&format!("{} ./cordon {words}", as_user(ANN)))
    };
    eventually("the limit is named", || {
        let answer = "job 101 is held back by its own limit: 8.39 Mbit/s.\n";
        ask("status").stdout.starts_with(answer)
    });
    for words in [
        "status",
        "status --format json",
        "policy show",
        "policy show --format json",
    ] {
        let text = ask(words).stdout;
        assert!(
            text.contains("job_101") && !text.contains("job_77777"),
            "{text}"
        );
    }
    ask(&format!("status --user {BOB}")).assert_refused(1, &["permission denied"]);

    // The limit that both share shows only her own use of it.
    let shared = status(&node, ANN).list("limits")[0].clone();
    assert_eq!(shared["cgroup"], node.cgroup.path);
    assert!(shared["used_bytes_per_second"].as_f64().unwrap() < 4e6);

    let bytes = ann.finish();
    let own = status(&node, ANN);
    assert_eq!(column(&own, "jobs", "bytes"), [bytes]);
    assert!(own.list("jobs")[0]["throttled_ns"].as_u64() > Some(0));

    let for_bob = node
        .sandbox
        .json(&format!("cordon status --user {BOB} --format json"));
    assert_eq!(column(&for_bob, "jobs", "name"), ["77777"]);
    assert!(status(&node, 4243).list("jobs").is_empty());
    bob.finish();
}

#[test]
fn users_who_share_a_cgroup_see_their_own_part_and_are_not_paused_for_each_other() {
    let node = node(&[("", "rate = '4 MiB/s'")]);
    let _daemon = node.daemon();
    let tasks = [ANN, BOB].map(|uid| (uid, start_task(&node, "login", uid)));
    node.sandbox.top();

    let refusal = node.sandbox.attempt(&format!("cordon pause --user {ANN}"));
    refusal.assert_refused(1, &["other users", "/login"]);
    assert!(node.sandbox.top().list("pauses").is_empty());
    for (uid, task) in tasks {
        let bytes = task.finish();
        assert_eq!(column(&status(&node, uid), "jobs", "bytes"), [bytes]);
    }
}

#[test]
fn a_limit_that_a_job_does_not_fill_is_not_blamed() {
    let node = node(&[
        ("", "rate = '4 MiB/s'"),
        ("/db.service", "rate = '3 MiB/s'"),
    ]);
    let _daemon = node.daemon();
    let _tasks =
        [("db.service", ANN), ("web.service", BOB)].map(|(unit, uid)| start_task(&node, unit, uid));
    eventually("the shared limit is named", || {
        let answer = node.sandbox.run(&format!("cordon status --user {ANN}"));
        answer.starts_with("db.service is held back by the limit that all jobs in")
    });
}

#[test]
fn a_job_that_ended_long_ago_is_still_its_users_and_shapes_a_suggestion() {
    let node = node(&[("", "rate = '4 MiB/s'")]);
    let command = format!("{} --state-dir state", node.daemon_command());
    let daemon = node.sandbox.attach(&command);
    let bytes = start_task(&node, &format!("{SLURM}/job_101/0"), ANN).finish();
    start_task(&node, &format!("{SLURM}/job_102/0"), BOB).finish();
    daemon.interrupt();
    node.sandbox.run(
        "sqlite3 state/history.db 'UPDATE jobs SET started_ms = started_ms - 3600000, \
         ended_ms = ended_ms - 3600000; DELETE FROM resume_points'",
    );

    let _daemon = node.sandbox.attach(&command);
    assert!(node.sandbox.top().list("jobs").is_empty());
    assert_eq!(column(&status(&node, ANN), "jobs", "bytes"), [bytes]);
    let policy = node.sandbox.run("cordon policy suggest");
    assert!(policy.contains(&format!("user = \"{ANN}\"")), "{policy}");
}

#[test]
fn a_job_is_paused_by_its_name_or_its_user_with_all_its_tasks() {
    let node = node(&[("", "rate = '4 MiB/s'")]);
    let _daemon = node.daemon();
    let mut tasks = [0, 1].map(|task| start_task(&node, &format!("{SLURM}/job_101/{task}"), ANN));
    let mut service = start_task(&node, "db.service/worker", BOB);

    assert!(
        node.sandbox
            .run("cordon pause 'job 101'")
            .contains("job 101")
    );
    tasks.iter_mut().for_each(Stream::await_standstill);
    service.await_more();
    let answer = node
        .sandbox
        .run(&format!("{} ./cordon status", as_user(ANN)));
    assert!(
        answer.starts_with("job 101 is paused by an operator"),
        "{answer}"
    );
    assert!(status(&node, BOB).list("pauses").is_empty());
    node.sandbox.run(&format!("cordon resume --user {ANN}"));
    tasks.iter_mut().for_each(Stream::await_more);

    node.sandbox.run(&format!("cordon pause --user {BOB}"));
    service.await_standstill();
    tasks[0].await_more();
    node.sandbox.run("cordon resume DB");
    service.await_more();

    let unknown = node.sandbox.attempt("cordon pause 10");
    unknown.assert_refused(2, &["no job or cgroup 10"]);
    let idle = node.sandbox.attempt("cordon pause --user 4243");
    idle.assert_refused(2, &["no RDMA job"]);
}

#[test]
fn a_job_that_has_yet_to_send_is_found_and_a_name_that_two_have_is_refused() {
    let node = node(&[("", "rate = '4 MiB/s'")]);
    let _daemon = node.daemon();
    // No other test's cgroups have this number.
    let number = node.sandbox.run("echo 9$$").trim().to_owned();
    let make = |scope: &str| {
        let folder = node.cgroup.folder.join(format!("{scope}/job_{number}"));
        std::fs::create_dir_all(&folder).unwrap();
        folder
    };
    let folder = make(SLURM);
    node.sandbox.run(&format!("cordon pause {number}"));
    std::fs::remove_dir(folder).unwrap();
    let resumed = node.sandbox.run(&format!("cordon resume {number}"));
    assert_eq!(resumed, "Nothing is paused.\n");

    make(SLURM);
    make(&format!("n2_{SLURM}"));
    let refusal = node.sandbox.attempt(&format!("cordon pause {number}"));
    refusal.assert_refused(2, &["several jobs", "n2_slurmstepd.scope"]);
}

#[test]
fn a_suggested_policy_matches_the_users_next_job() {
    let node = node(&[("", "rate = '4 MiB/s'")]);
    let _daemon = node.daemon();
    start_task(&node, &format!("{SLURM}/job_101/step_0/user/task_0"), ANN).finish();
    node.sandbox
        .run("cordon policy suggest -o policy.toml && cordon policy reload");

    let _next = start_task(&node, &format!("{SLURM}/job_102/step_0/user/task_0"), ANN);
    let _others = start_task(&node, &format!("{SLURM}/job_103/step_0/user/task_0"), BOB);
    let shown = node.sandbox.json("cordon policy show --format json");
    let expected = format!("{}/{SLURM}/job_102", node.cgroup.path);
    assert_eq!(column(&shown, "limits", "cgroup"), [expected]);
}
