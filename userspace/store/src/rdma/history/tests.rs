use std::fs;
use std::path::{Path, PathBuf};

use cordon_model::ProcessId;
use cordon_model::rdma::{
    CountedSender, Directions, JobId, JobOrder, JobQuery, JobRow, PostedTotals, workload_of,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rusqlite::Connection;
use tempfile::TempDir;

use super::*;

const CGROUPS: [&str; 10] = [
    "/slurmstepd.scope/job_123456",
    "/slurmstepd.scope/job_1234567",
    "/slurmstepd.scope/sEKNKTV3WPV500",
    "/kubepods/pod1234567e-2d3a-4b5c-8d9e-0f1a2b3c4d5e",
    "/docker/c0ffee12c0ffee12c0ffee12c0ffee12c0ffee12c0ffee12c0ffee12c0ffee12",
    "/system.slice/db.service",
    "/it's; DROP TABLE jobs",
    "/user.slice/DB.service",
    "/user.slice/123456.service",
    "/user.slice/job_123456.service",
];
/// Each name, with the cgroups that it means.
const NAMES: [(&str, &[usize]); 12] = [
    ("123456", &[0, 3, 8]),
    ("JOB_123456", &[0]),
    ("seknktv3wpv500", &[2]),
    ("1234567E", &[3]),
    ("c0ffee", &[4]),
    ("c0ffee12c0ffee12c0", &[4]),
    ("db", &[5, 7]),
    ("job_123456.service", &[9]),
    ("/system.slice/db.service/worker", &[5]),
    ("/it's; DROP TABLE jobs", &[6]),
    ("12345", &[]),
    ("%", &[]),
];

fn at(millisecond: i64) -> Timestamp {
    Timestamp::from_millisecond(millisecond).unwrap()
}

fn job(cgroup: &str, started_ms: i64, ended_ms: Option<i64>) -> SavedJob {
    let mut job = SavedJob::default();
    let row = &mut job.record.row;
    row.id = JobId::of(cgroup);
    row.workload = workload_of(cgroup);
    row.started = Some(at(started_ms));
    row.ended = ended_ms.map(at);
    job
}

fn scratch_file() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().canonicalize().unwrap().join(HISTORY_FILE);
    (folder, path)
}

fn save(writer: &mut HistoryWriter, jobs: &[SavedJob]) {
    writer.save(&Vec::from_iter(jobs), at(0)).unwrap();
}

/// The total that the first page gives, and the rows of every page.
fn list(path: &Path, mut query: JobQuery, newer: &[JobRow]) -> (u64, Vec<JobRow>) {
    let mut page = read_page(path, &query, newer).unwrap();
    let total = page.total.unwrap();
    let mut rows = page.jobs;
    while page.next.is_some() {
        query.after = page.next;
        page = read_page(path, &query, newer).unwrap();
        rows.append(&mut page.jobs);
    }
    (total, rows)
}

#[test]
fn every_figure_of_a_record_comes_back() {
    let mut job = job(CGROUPS[0], 1000, None);
    job.record.latencies.add(12, 34);
    job.record.senders.push(CountedSender {
        process: ProcessId(u64::MAX),
        posted: PostedTotals {
            bytes: 9,
            ..PostedTotals::default()
        },
        ..CountedSender::default()
    });
    job.record.row = JobRow {
        user: Some("ann".into()),
        uid: Some(u32::MAX),
        has_several_users: true,
        comm: "a\0b".into(),
        devices: vec!["rxe0".into()],
        processes: 1,
        bytes: (1 << 62) + 1,
        directions: Directions {
            fetched_bytes: Some(2),
            served_bytes: Some(3),
            received_bytes: Some(4),
            served_bytes_per_second: None,
        },
        messages: Some(5),
        peak_bytes_per_second: Some(6.5),
        throttled_ns: Some(7),
        latency: job.record.latencies.summary(),
        failed_completions: Some(8),
        failures: [("rem_access_err".into(), 8)].into(),
        peers: vec!["fe80::1".into()],
        has_gap: true,
        ..job.record.row
    };
    (job.seen, job.boot_id, job.cgroup_id) = (at(2000), Some("boot".into()), Some(77));

    let (_folder, path) = scratch_file();
    let mut writer = HistoryWriter::open(&path).unwrap();
    save(&mut writer, &[self::job(CGROUPS[0], 1000, Some(1500))]);
    save(&mut writer, &[job.clone()]);
    writer.close().unwrap();
    let writer = HistoryWriter::open(&path).unwrap();
    assert_eq!(writer.resumable(at(1 << 40), &[]).unwrap(), [job]);
}

#[test]
fn a_job_can_be_resumed_for_a_minute_after_its_end() {
    let (_folder, path) = scratch_file();
    let mut writer = HistoryWriter::open(&path).unwrap();
    let jobs = [job("/a", 1, Some(1000)), job("/a", 2000, Some(3000))];
    save(&mut writer, &jobs);
    assert_eq!(writer.resumable(at(61_000), &[]).unwrap(), jobs);
    assert_eq!(writer.resumable(at(61_001), &[]).unwrap(), jobs[1..]);
    assert_eq!(writer.resumable(at(1 << 40), &["/a".into()]).unwrap(), jobs);
}

#[test]
fn a_history_at_its_limit_stops_growing_and_keeps_the_running_and_the_newest() {
    const MOST_BYTES: u64 = 256 << 10;
    let (_folder, path) = scratch_file();
    let mut writer = HistoryWriter::open(&path).unwrap();
    writer.most_bytes = MOST_BYTES as i64;
    save(&mut writer, &[job("/running", 0, None)]);
    for first in (1..4000).step_by(100) {
        let jobs: Vec<_> = (first..first + 100)
            .map(|n| job("/a", n, Some(n)))
            .collect();
        // Over a minute apart, so that the last ones can no longer be resumed.
        let now = at(first * 1000);
        writer.save(&Vec::from_iter(&jobs), now).unwrap();
    }
    writer.close().unwrap();

    assert!(fs::metadata(&path).unwrap().len() < MOST_BYTES * 5 / 4);
    let (total, rows) = list(&path, JobQuery::default(), &[]);
    assert!(total > 500, "{total}");
    let ends: Vec<_> = rows.iter().map(|row| row.ended).collect();
    let newest = (1..=4000).rev().take(total as usize - 1);
    let expected = [None].into_iter().chain(newest.map(|n| Some(at(n))));
    assert_eq!(ends, Vec::from_iter(expected));
}

#[test]
fn a_file_that_is_not_a_sound_history_of_this_format_is_refused_untouched() {
    let made_by = |is_history: bool, statements: &str| {
        let (_folder, path) = scratch_file();
        if is_history {
            HistoryWriter::open(&path).unwrap();
        }
        let connection = Connection::open(&path).unwrap();
        connection.execute_batch(statements).unwrap();
        drop(connection);
        fs::read(path).unwrap()
    };
    let foreign = "it is not a history of cordon's";
    for (contents, reason) in [
        (b"\n".to_vec(), foreign),
        (b"notes ".repeat(1000), foreign),
        (made_by(false, "CREATE TABLE jobs (id)"), foreign),
        (made_by(false, "PRAGMA journal_mode = WAL"), foreign),
        (made_by(true, "PRAGMA user_version = 2"), "it has format 2"),
        (made_by(true, "")[..8192].to_vec(), "it is damaged"),
    ] {
        let (_folder, path) = scratch_file();
        fs::write(&path, &contents).unwrap();
        let writing = HistoryWriter::open(&path).err().unwrap();
        let reading = read_page(&path, &JobQuery::default(), &[]).unwrap_err();
        for error in [writing, reading] {
            assert!(error.to_string().starts_with(reason), "{error}");
        }
        assert_eq!(fs::read(path).unwrap(), contents);
    }
}

/// Few values, so that many jobs tie.
fn any_job() -> impl Strategy<Value = SavedJob> {
    let length = prop::option::weighted(0.8, 0..4i64);
    (0..CGROUPS.len(), 0..6i64, length, 0..3u64, 0..2u32).prop_map(
        |(cgroup, started, length, bytes, uid)| {
            let mut job = job(CGROUPS[cgroup], started, length.map(|ms| started + ms));
            let row = &mut job.record.row;
            (row.bytes, row.uid, row.user) = (bytes, Some(uid), Some(format!("u{uid}")));
            job
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn the_pages_hold_each_matching_job_once_and_in_order(
        saved in prop::collection::vec(any_job(), 0..60),
        newer in prop::collection::vec(any_job(), 0..8),
        since in prop::option::of(0..8i64),
        until in prop::option::of(0..8i64),
        uid in prop::option::weighted(0.3, 0..2u32),
        user in prop::option::weighted(0.3, 0..2u32),
        name in prop::option::of(0..NAMES.len()),
        by_bytes: bool,
        limit in 1..6usize,
    ) {
        let (_folder, path) = scratch_file();
        let mut writer = HistoryWriter::open(&path).unwrap();
        save(&mut writer, &saved);

        let mut expected: Vec<JobRow> = Vec::new();
        for row in saved.iter().chain(&newer).map(|job| &job.record.row) {
            expected.retain(|old| (&old.id, old.started) != (&row.id, row.started));
            expected.push(row.clone());
        }
        expected.retain(|row| {
            let is_named = |name: usize| NAMES[name].1.iter().any(|&n| CGROUPS[n] == row.id.cgroup);
            since.is_none_or(|since| row.ended.unwrap_or(Timestamp::MAX) >= at(since))
                && until.is_none_or(|until| row.started.unwrap() <= at(until))
                && [uid, user].iter().all(|wanted| wanted.is_none() || *wanted == row.uid)
                && name.is_none_or(is_named)
        });
        expected.sort_by_key(|row| {
            let ended = row.ended.map_or(100, Timestamp::as_millisecond);
            let rank = if by_bytes { row.bytes as i64 } else { ended };
            (-rank, -row.started.unwrap().as_millisecond(), row.id.cgroup.clone())
        });

        let query = JobQuery {
            since: since.map(at),
            until: until.map(at),
            uid,
            user: user.map(|uid| format!("U{uid}")),
            name: name.map(|name| NAMES[name].0.into()),
            sort: if by_bytes { JobOrder::Bytes } else { JobOrder::Recent },
            limit: Some(limit),
            after: None,
        };
        let newer: Vec<_> = newer.into_iter().map(|job| job.record.row).collect();
        prop_assert_eq!(list(&path, query, &newer), (expected.len() as u64, expected));
    }
}
