use cordon_model::RunInfo;
use cordon_model::rdma::{Lifetime, Source};

use super::*;

const JOB: &str = "/system.slice/slurmstepd.scope/job_7";
const SECOND_NS: u64 = 1_000_000_000;

/// A ledger, with the clock that a daemon would give it.
struct Daemon {
    ledger: JobLedger,
    now_ns: u64,
}

fn sender(pid: u32, cgroup: &str) -> Sender {
    Sender {
        process: Some(ProcessId(pid.into())),
        pid: Some(pid),
        cgroup: Some(cgroup.into()),
        ..Sender::default()
    }
}

fn lifetime(pid: u32, cgroup: &str, bytes: u64) -> Lifetime {
    let posted = PostedTotals {
        bytes,
        ..PostedTotals::default()
    };
    Lifetime {
        sender: sender(pid, cgroup),
        posted: [("rxe0".into(), posted)].into(),
        origin: Some(1),
        is_whole: true,
    }
}

impl Daemon {
    fn start(records: Vec<JobRecord>) -> Self {
        let mut ledger = JobLedger::default();
        let run = RunInfo {
            started_unix_ns: 1_800_000_000 * SECOND_NS,
            ..RunInfo::default()
        };
        ledger.observe(&Event::Start(run), Horizon::Live);
        let mut daemon = Self { ledger, now_ns: 0 };
        for record in records {
            daemon.observe(rdma::Event::JobResumed(record.into()));
        }
        daemon
    }

    fn observe(&mut self, event: rdma::Event) {
        self.ledger.observe(&Event::Rdma(event), Horizon::Live);
    }

    fn send(&mut self, pid: u32, cgroup: &str, bytes: u64) {
        let traffic = Traffic::of_bytes(sender(pid, cgroup), "rxe0", Source::Gate, bytes);
        self.observe(rdma::Event::Traffic(traffic.into()));
    }

    fn tell_lifetime(&mut self, pid: u32, bytes: u64) {
        self.observe(rdma::Event::Lifetime(lifetime(pid, JOB, bytes).into()));
    }

    fn restart(mut self) -> Self {
        Self::start(self.ledger.take_changed())
    }

    fn totals(&self) -> Vec<(u64, bool)> {
        let rows = self.rows();
        rows.iter().map(|row| (row.bytes, row.has_gap)).collect()
    }

    fn pass(&mut self, seconds: u64) {
        self.now_ns += seconds * SECOND_NS;
        let time_ns = self.now_ns;
        self.ledger.observe(&Event::Tick { time_ns }, Horizon::Live);
        self.ledger.tick(time_ns, Horizon::Live);
    }

    fn rows(&self) -> Vec<JobRow> {
        self.ledger.rows(None, true)
    }
}

#[test]
fn a_job_sums_its_steps_however_far_apart_and_leaves_a_minute_after_its_end() {
    let mut daemon = Daemon::start(Vec::new());
    daemon.send(1, &format!("{JOB}/step_0/user/task_0"), 100);
    daemon.observe(rdma::Event::SenderExit(ProcessId(1)));
    daemon.pass(3600);
    daemon.send(2, &format!("{JOB}/step_1/user/task_0"), 20);
    daemon.observe(rdma::Event::JobEnded(JOB.into()));
    daemon.send(2, &format!("{JOB}/step_1/user/task_0"), 3);

    let [row] = &daemon.rows()[..] else { panic!() };
    assert_eq!((row.bytes, row.processes), (123, 2));
    let length = row.ended.unwrap().duration_since(row.started.unwrap());
    assert_eq!(length.as_secs(), 3600);
    daemon.pass(61);
    assert_eq!(daemon.rows(), []);
}

#[test]
fn a_cgroup_that_is_used_again_has_a_row_for_each_run() {
    let mut daemon = Daemon::start(Vec::new());
    daemon.send(1, "/a", 100);
    daemon.observe(rdma::Event::JobEnded("/a".into()));
    daemon.pass(1);
    daemon.send(2, "/a", 20);

    let figures = |row: &JobRow| (row.bytes, row.ended.is_some());
    let rows: Vec<_> = daemon.rows().iter().map(figures).collect();
    assert_eq!(rows, [(20, false), (100, true)]);
}

#[test]
fn a_later_daemon_adds_exactly_what_no_record_holds() {
    let mut first = Daemon::start(Vec::new());
    first.send(1, JOB, 100);
    first.pass(1);
    let saved = first.ledger.take_changed();
    assert_eq!(first.ledger.take_changed(), []);

    let mut second = Daemon::start(saved);
    assert!(second.rows()[0].has_gap);
    second.send(1, JOB, 5);
    second.tell_lifetime(1, 1000);
    second.tell_lifetime(1, 1000);
    second.tell_lifetime(2, 30);
    second.send(1, JOB, 7);
    second.pass(1);

    let [row] = &second.rows()[..] else { panic!() };
    assert_eq!((row.bytes, row.processes, row.has_gap), (1037, 2, false));
    assert_eq!(row.peak_bytes_per_second, Some(100.0));
}

#[test]
fn a_gap_outlives_restarts_until_its_own_process_closes_it() {
    let mut daemon = Daemon::start(Vec::new());
    daemon.send(1, JOB, 100);
    daemon.send(2, JOB, 10);
    let mut daemon = daemon.restart().restart();
    daemon.tell_lifetime(1, 200);
    daemon.tell_lifetime(3, 0);
    assert_eq!(daemon.totals(), [(210, true)]);

    // It has left the ledger, and the job still lacks what it sent.
    daemon.observe(rdma::Event::SenderExit(ProcessId(2)));
    daemon.pass(61);
    let mut daemon = daemon.restart();
    daemon.tell_lifetime(1, 300);
    daemon.tell_lifetime(3, 0);
    assert_eq!(daemon.totals(), [(310, true)]);
}

#[test]
fn a_count_that_began_anew_or_is_behind_the_record_closes_no_gap() {
    for (origin, bytes, expected) in [
        (1, 150, (150, false)),
        (2, 150, (150, true)),
        (1, 50, (100, true)),
    ] {
        let mut daemon = Daemon::start(Vec::new());
        daemon.tell_lifetime(1, 100);
        let mut daemon = daemon.restart().restart();
        daemon.observe(rdma::Event::Lifetime(Box::new(Lifetime {
            origin: Some(origin),
            ..lifetime(1, JOB, bytes)
        })));
        assert_eq!(daemon.totals(), [expected]);
    }
}

#[test]
fn what_a_units_last_run_sent_unseen_does_not_go_to_its_next() {
    let mut daemon = Daemon::start(Vec::new());
    daemon.send(1, "/a", 100);
    let mut daemon = daemon.restart();
    daemon.observe(rdma::Event::JobEnded("/a".into()));
    daemon.send(2, "/a", 20);
    daemon.observe(rdma::Event::Lifetime(lifetime(1, "/a", 150).into()));
    assert_eq!(daemon.totals(), [(20, false), (150, false)]);
}

#[test]
fn a_user_who_only_connects_makes_a_job_shared() {
    let mut daemon = Daemon::start(Vec::new());
    for (uid, is_shared) in [(7, false), (7, false), (8, true)] {
        daemon.observe(rdma::Event::QueuePair(Box::new(QueuePair {
            uid: Some(uid),
            cgroup: Some("/login".into()),
            ..QueuePair::default()
        })));
        assert_eq!(daemon.rows()[0].has_several_users, is_shared);
    }
}

#[test]
fn a_job_that_ran_while_no_daemon_did_has_no_peak() {
    let mut daemon = Daemon::start(Vec::new());
    daemon.tell_lifetime(1, 1000);
    daemon.pass(1);
    let row = &daemon.rows()[0];
    assert_eq!((row.bytes, row.peak_bytes_per_second), (1000, None));
}

#[test]
fn a_users_name_is_not_replaced_by_their_number() {
    let mut daemon = Daemon::start(Vec::new());
    for user in ["7", "ann", "7"] {
        let sender = Sender {
            uid: Some(7),
            user: Some(user.into()),
            ..sender(1, JOB)
        };
        let traffic = Traffic::of_bytes(sender, "rxe0", Source::Gate, 1);
        daemon.observe(rdma::Event::Traffic(traffic.into()));
    }
    assert_eq!(daemon.rows()[0].user.as_deref(), Some("ann"));
}
