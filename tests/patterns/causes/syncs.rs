//! `sync-per-write`.

use super::{PYTHON, check_example, fix_in, found_in, recorded_fix};
use crate::common::Sandbox;
use crate::written::log;

const RULE: &str = "sync-per-write";
const OPEN: &str = r#"open("/d/log", O_WRONLY|O_CREAT|O_APPEND) = 3"#;
const WRITE: &str = r#"write(3, "x", 100) = 100"#;

#[test]
fn the_example_is_found() {
    let found = check_example(RULE, 40, "batch-syncs", "append_record");
    // A stall of a busy machine can hide a sync, and the first one stays.
    assert!((20..40).contains(&found["occurrences"].as_u64().unwrap()));
}

#[test]
fn the_advice_follows_the_files() {
    for (path, fix) in [
        ("/d/app.db-wal", "transaction"),
        ("/d/pg_wal/000000010000000000000001", "batch-commits"),
        ("/d/appendonly.aof.1.incr.aof", "appendfsync-everysec"),
        ("/d/ib_logfile0", "batch-innodb-commits"),
        ("/d/events", "batch-syncs"),
    ] {
        let open = format!(r#"open("{path}", O_RDWR) = 3"#);
        let calls = log(&open, &format!("{WRITE}; fdatasync(3) = 0"), 20);
        assert_eq!(fix_in(&calls, RULE), fix);
    }
}

#[test]
fn every_way_to_sync_counts() {
    let ranged = "sync_file_range(3, 0, 0, SYNC_FILE_RANGE_WRITE|SYNC_FILE_RANGE_WAIT_AFTER) = 0";
    for sync in [
        "fsync(3) = 0",
        "msync(0x7f00000, 4096, MS_SYNC) = 0",
        ranged,
    ] {
        let calls = log(OPEN, &format!("{WRITE}; {sync}"), 20);
        assert_eq!(found_in(&calls, RULE).unwrap().occurrences, 19, "{sync}");
    }
    let flagged = log(r#"open("/d/log", O_WRONLY|O_DSYNC) = 3"#, WRITE, 20);
    assert_eq!(fix_in(&flagged, RULE), "drop-sync-flag");

    let replace = format!(
        r#"open("/d/#.new", O_WRONLY|O_CREAT) = 3; {WRITE}; fsync(3) = 0; close(3) = 0;
           rename("/d/#.new", "/d/#") = 0; fsync(4) = 0"#
    );
    let replaced = log(r#"open("/d", O_RDONLY) = 4"#, &replace, 20);
    assert_eq!(fix_in(&replaced, RULE), "syncfs");
}

#[test]
fn the_time_promised_is_that_of_the_syncs() {
    let body = format!("{WRITE} <0.000010>; fsync(3) = 0 <0.005000>");
    let found = found_in(&log(OPEN, &body, 21), RULE).unwrap();
    assert!((98_000_000..=100_000_000).contains(&found.wall_saved_ns.unwrap()));
}

#[test]
fn large_periodic_and_unwaited_syncs_are_no_finding() {
    for body in [
        r#"write(3, "x", 100000000) = 100000000; fsync(3) = 0"#.to_owned(),
        format!("{WRITE}; nanosleep({{tv_sec=1, tv_nsec=0}}, NULL) = 0; fsync(3) = 0"),
        format!("{WRITE}; sync_file_range(3, 0, 0, SYNC_FILE_RANGE_WRITE) = 0"),
        format!("{WRITE}; msync(0x7f00000, 4096, MS_ASYNC) = 0"),
        format!("{}fsync(3) = 0", format!("{WRITE};").repeat(100)),
    ] {
        assert_eq!(fix_in(&log(OPEN, &body, 20), RULE), "", "{body}");
    }
}

#[test]
fn sqlite_is_found_in_both_journal_modes_unless_it_has_a_transaction() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "rows.py",
        "import sqlite3, sys\n\
         db = sqlite3.connect(sys.argv[1], isolation_level=None)\n\
         db.executescript(f'pragma journal_mode={sys.argv[2]}; create table t(n); {sys.argv[3]}')\n\
         for n in range(40): db.execute('insert into t values(?)', (n,))\n\
         db.commit()\n",
    );
    let fix = |arguments| recorded_fix(&sandbox, &format!("{PYTHON} rows.py {arguments}"), RULE);
    assert_eq!(fix("a delete ''"), "transaction");
    assert_eq!(fix("b wal ''"), "transaction");
    assert_eq!(fix("c delete begin"), "");
}

#[test]
fn a_few_files_and_their_folders_are_no_finding() {
    let folder = r#"open("/d", O_RDONLY) = 4; fsync(4) = 0; close(4) = 0;"#;
    let body = format!("{} {WRITE}; fsync(3) = 0", folder.repeat(4));
    assert_eq!(fix_in(&log(OPEN, &body, 5), RULE), "");
}

#[test]
fn only_storage_under_dev_is_a_disk() {
    for (device, fix) in [
        ("serial/by-id/usb-0", ""),
        ("i2c-1", ""),
        ("null", ""),
        ("nvme0n1p2", "drop-sync-flag"),
        ("mapper/data", "drop-sync-flag"),
        ("shm/log", "drop-sync-flag"),
    ] {
        let open = format!(r#"open("/dev/{device}", O_RDWR|O_SYNC) = 3"#);
        assert_eq!(fix_in(&log(&open, WRITE, 20), RULE), fix, "{device}");
    }
}
