//! cordon under a real Slurm, with the prolog and epilog that it ships.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::common::verbs::*;
use crate::common::*;
use crate::deployment::confined_daemon;

const SLURM_CONF: &str = "
ClusterName=test
SlurmctldHost=HOST(127.0.0.1)
AuthType=auth/none
CredType=cred/none
MpiDefault=none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
TaskProlog=HERE/prolog
Epilog=HERE/epilog
SlurmdParameters=config_overrides
StateSaveLocation=HERE/state
SlurmdSpoolDir=HERE/spool
SlurmctldPidFile=HERE/slurmctld.pid
SlurmdPidFile=HERE/slurmd.pid
SlurmctldLogFile=HERE/slurmctld.log
SlurmdLogFile=HERE/slurmd.log
MessageTimeout=60
NodeName=HOST NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
";

const SLURM: &str = "env SLURM_CONF=$PWD/slurm.conf";
const AS_BACKUP: &str = "setpriv --reuid backup --regid backup --clear-groups";

/// A controller and one node, which is idle at first.
struct Cluster<'a> {
    sandbox: &'a Sandbox,
    _daemons: [Background; 2],
}

impl<'a> Cluster<'a> {
    /// Also writes `policy.toml`. What the epilog prints goes to `epilog.log`.
    fn start(sandbox: &'a Sandbox) -> Self {
        sandbox.open_to_all();
        sandbox.write("template", SLURM_CONF);
        sandbox.write("cgroup.conf", "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n");
        sandbox.run(&format!(
            r#"set -e
            hostname localhost
            sed "s|HERE|$PWD|; s|HOST|localhost|" template >slurm.conf
            mkdir -p state spool /sys/fs/cgroup/system.slice
            echo +cpu +cpuset +memory | tee /sys/fs/cgroup/{{,system.slice/}}cgroup.subtree_control
            cp $(which post_stream) .
            cordon unpack .
            install -D cordon bin/cordon
            sed "s|/usr|$PWD|" {PROJECT}/packaging/deploy/slurm-task-prolog.sh >prolog
            sed "s|/usr/bin/cordon|$PWD/cordon|
                1a export CORDON_SOCKET=$CORDON_SOCKET; exec >>$PWD/epilog.log" \
                {PROJECT}/packaging/deploy/slurm-epilog.sh >epilog
            touch epilog.log
            chmod 755 prolog epilog
            sed s/Gbit/Mbit/ {PROJECT}/policies/samples/slurm.toml >policy.toml"#
        ));
        let start = |name| sandbox.spawn(&format!("{SLURM} {name} -D 2>{name}.err"));
        let cluster = Self {
            sandbox,
            _daemons: ["slurmctld", "slurmd"].map(start),
        };
        cluster.await_idle();
        cluster
    }

    /// By then the last job's epilog has run.
    fn await_idle(&self) {
        let state = format!("{SLURM} sinfo -ho %T");
        eventually("the node is idle", || {
            self.sandbox.attempt(&state).stdout == "idle\n"
        });
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.sandbox.attempt(&format!(
            "{SLURM} scontrol shutdown; for file in /sys/fs/cgroup/system.slice/*/cgroup.kill; \
             do echo 1 >$file; done"
        ));
    }
}

#[test]
fn a_job_is_labelled_and_held_to_the_sample_policy() {
    let sandbox = Sandbox::new();
    let _cluster = Cluster::start(&sandbox);
    let daemon = confined_daemon(&sandbox, "");
    let mut job = Stream::start(
        &sandbox,
        &format!("{SLURM} {AS_BACKUP} srun ./post_stream -s 16384"),
    );
    eventually("its limit binds", || {
        sandbox
            .top()
            .list("limits")
            .iter()
            .any(|row| row["user"] == "backup" && row["binding"] == true)
    });
    assert_near(rates([&mut job], 4.0), [20e6 / 8.0 / MIB], 5.0);
    let live = sandbox.top();
    assert_eq!(
        [
            &live.list("rdma")[0]["workload"]["job"],
            &live.list("rdma")[0]["user"]
        ],
        ["1", "backup"]
    );
    job.finish();
    assert_eq!(
        sandbox.run(&format!(
            "{SLURM} {AS_BACKUP} srun printenv UCX_RNDV_SCHEME"
        )),
        "put_zcopy\n"
    );
    let i386 = sandbox.attempt(&format!("{SLURM} srun bystander-i386 alone"));
    assert!(
        i386.stdout == "alone\n" && !i386.stderr.contains("LD_PRELOAD"),
        "{i386:?}"
    );
    daemon.interrupt();
}

/// A job whose two tasks each run `post_stream`. Slurm gives its input to both.
struct TwoTasks(Background);

impl TwoTasks {
    fn start(sandbox: &Sandbox) -> Self {
        let srun = format!("{SLURM} {AS_BACKUP} srun -n 2 --label ./post_stream -s 16384");
        let mut job = Self(sandbox.spawn(&srun));
        job.read_progress();
        job.0.send_line();
        job
    }

    /// The bytes of each task.
    fn read_progress(&mut self) -> [u64; 2] {
        let mut lines = [(); 2].map(|()| self.0.await_stdout("at "));
        lines.sort();
        lines.map(|line| bytes_on(&line))
    }

    fn await_more(&mut self) {
        let mut progress = || {
            self.0.send_line();
            self.read_progress()
        };
        let before = progress();
        eventually("both send", || {
            let now = progress();
            now[0] > before[0] && now[1] > before[1]
        });
    }

    /// All that the two posted.
    fn finish(self) -> u64 {
        let output = self.0.finish();
        assert_eq!(output.lines().count(), 2, "{output}");
        output.lines().map(bytes_on).sum()
    }
}

fn bytes_on(line: &str) -> u64 {
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

fn records(sandbox: &Sandbox, words: &str) -> Vec<Value> {
    let command = format!("cordon jobs --format json {words}");
    sandbox.json(&command).list("jobs").to_vec()
}

fn start_saved_job(sandbox: &Sandbox, number: u32) -> TwoTasks {
    let mut job = TwoTasks::start(sandbox);
    job.await_more();
    eventually("both tasks are on the disk", || {
        let saved = records(sandbox, &format!("--state-dir history {number}"));
        saved.iter().any(|record| record["processes"] == 2)
    });
    job
}

#[track_caller]
fn assert_record(sandbox: &Sandbox, words: &str, bytes: u64) {
    let found = records(sandbox, words);
    let [record] = &found[..] else {
        panic!("{found:?}")
    };
    assert_eq!(
        ["bytes", "messages", "processes"].map(|key| &record[key]),
        [bytes, bytes / 16384, 2],
        "{record}"
    );
    assert!(
        record["has_gap"] == false && !record["ended"].is_null(),
        "{record}"
    );
}

fn assert_records_are_exact(source: &str) {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox);
    let flags = format!("--state-dir history --rdma-source {source}");
    // A daemon that is dropped gets SIGKILL.
    let daemon = confined_daemon(&sandbox, &flags);

    let mut job = start_saved_job(&sandbox, 1);
    drop(daemon);
    job.await_more();
    sleep(Duration::from_secs(2));
    job.await_more();
    let daemon = confined_daemon(&sandbox, &flags);
    job.await_more();
    let live = sandbox.top();
    let counted_by = if source == "auto" { "kernel" } else { source };
    assert!(
        live.list("rdma")
            .iter()
            .all(|row| row["source"] == counted_by)
    );
    let first = job.finish();
    cluster.await_idle();

    let line = sandbox.read("epilog.log");
    print!("{line}");
    assert!(
        line.starts_with("job 1 of backup: sent ")
            && line.contains(&format!("({first} bytes)"))
            && !line.contains("at least"),
        "{first}: {line}"
    );
    drop(daemon);
    assert_record(&sandbox, "--state-dir history 1", first);
    let daemon = confined_daemon(&sandbox, &flags);

    // This one ends while no daemon runs.
    let mut job = start_saved_job(&sandbox, 2);
    drop(daemon);
    job.await_more();
    let second = job.finish();
    cluster.await_idle();
    let daemon = confined_daemon(&sandbox, &flags);
    sandbox.top();
    assert_record(&sandbox, "1", first);
    assert_record(&sandbox, "2", second);
    daemon.interrupt();
}

#[test]
fn a_record_is_exact_across_kills_when_the_kernel_counts() {
    assert_records_are_exact("auto");
}

#[test]
fn a_record_is_exact_across_kills_when_the_gate_counts() {
    assert_records_are_exact("gate");
}
