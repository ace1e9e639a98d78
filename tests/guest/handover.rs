//! Jobs' records across the daemon's death, where the kernel counts.

use crate::common::verbs::*;
use crate::common::*;

#[test]
fn a_gated_job_is_exact_and_one_that_has_no_gate_shows_a_gap() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let command = format!(
        "cordon daemon --features rdma --state-dir state --cgroup {}",
        cgroup.path
    );
    let start = |name: &'static str, prefix: &str, has_gap: bool| {
        let run = format!("cordon run --cgroup {}/{name}", cgroup.path);
        let shapes = "post_shapes lists wait lists wait lists";
        let mut job = sandbox.spawn(&format!("{run} -- {prefix} {shapes}"));
        job.await_stdout("waiting");
        (name, job, has_gap)
    };
    let ungated = "env -u LD_PRELOAD";

    let daemon = sandbox.attach(&command);
    let mut jobs = vec![
        start("gated", "", false),
        start("released", &behind_released_gate(), false),
        start("ungated", ungated, true),
    ];
    eventually("they are on the disk", || {
        let saved = sandbox.json("cordon jobs --state-dir state --format json");
        let saved = saved.list("jobs").iter();
        saved.filter(|job| job["bytes"] != 0).count() == jobs.len()
    });
    // It gets SIGKILL.
    drop(daemon);
    for (_, job, _) in &mut jobs {
        job.send_line();
        job.await_stdout("waiting");
    }
    jobs.push(start("gated-late", "", false));
    jobs.push(start("ungated-late", ungated, true));
    let daemon = sandbox.attach(&command);
    jobs.push(start("ungated-after", ungated, false));

    let outcomes: Vec<_> = jobs
        .into_iter()
        .map(|(name, job, has_gap)| (name, sent(&job.finish())[0].bytes, has_gap))
        .collect();
    let live = sandbox.top();
    for (name, bytes, has_gap) in outcomes {
        let path = format!("{}/{name}", cgroup.path);
        let rows = live.list("jobs").iter();
        let rows: Vec<_> = rows.filter(|row| row["cgroup"] == path).collect();
        let [row] = rows[..] else { panic!("{rows:?}") };
        let expected = if has_gap { bytes / 3 * 2 } else { bytes };
        assert_eq!(row["bytes"], expected, "{row}");
        assert_eq!(row["has_gap"], has_gap, "{row}");
    }
    daemon.interrupt();
}
