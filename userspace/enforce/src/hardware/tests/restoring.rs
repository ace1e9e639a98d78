//! What becomes of the rate that a function had.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use cordon_model::rdma::limit::Limit;
use nix::errno::Errno;

use super::fake_nic::{NicHandle, limit};
use crate::hardware::MEGABIT;
use crate::hardware::journal::{JournalFolder, OF_DAEMON};
use crate::hardware::keeper::RateJournal;

/// Its first function has this rate, and `/t/a` uses it.
fn nic_at(rate: u64) -> NicHandle {
    let nic = NicHandle::default();
    nic.get().rates[0] = rate;
    nic.used_by("vf0", &["/t/a"]);
    nic
}

fn policy(megabits: f64) -> [Limit; 1] {
    [limit("/t/a", megabits)]
}

#[test]
fn an_administrators_rate_is_never_raised_and_comes_back() {
    let nic = nic_at(500);
    let mut daemon = nic.daemon(&policy(1000.0));
    let row = daemon.rows(&policy(1000.0)[0]).remove(0);
    assert_eq!(row.bytes_per_second, Some(500 * MEGABIT));
    assert_eq!(nic.get().writes, 0);

    for (limit, rate) in [(100.0, 110), (200.0, 220), (2000.0, 500), (100.0, 110)] {
        daemon.reload(&policy(limit));
        daemon.round();
        assert_eq!(nic.rates()[0], rate);
    }
    assert_eq!(nic.get().writes, 4);
    drop(daemon);
    assert_eq!(nic.rates()[0], 500);
    assert!(!nic.exists());
}

#[test]
fn a_rate_that_somebody_sets_meanwhile_is_the_one_that_stays() {
    for (theirs, while_limited) in [(50, 50), (900, 110), (0, 110)] {
        for is_noticed in [true, false] {
            let nic = nic_at(500);
            let mut daemon = nic.daemon(&policy(100.0));
            nic.get().rates[0] = theirs;
            if is_noticed {
                daemon.round();
                assert_eq!(nic.rates()[0], while_limited);
            }
            drop(daemon);
            assert_eq!(nic.rates()[0], theirs);
        }
    }
}

#[test]
fn wherever_a_daemon_is_killed_the_next_one_finds_the_first_rate() {
    // Setting, changing and restoring a rate take eight steps.
    for steps in 0..=8 {
        for next_policy in [&policy(300.0)[..], &[]] {
            let nic = nic_at(500);
            nic.get().steps_left = Some(steps);
            let mut daemon = nic.daemon(&policy(100.0));
            daemon.reload(&policy(200.0));
            drop(daemon);
            assert_eq!(nic.get().steps_left.take(), Some(0));

            let next = nic.daemon(next_policy);
            let expected = if next_policy.is_empty() { 500 } else { 330 };
            assert_eq!(nic.rates()[0], expected, "after {steps} steps");
            drop(next);
            assert_eq!(nic.rates()[0], 500, "after {steps} steps");
            assert!(!nic.exists());
        }
    }
}

#[test]
fn a_refusal_is_explained_and_not_repeated_in_every_round() {
    for (errno, reason) in [
        (Errno::EPERM, "needs CAP_NET_ADMIN"),
        (Errno::EOPNOTSUPP, "its driver refuses 110 Mbit/s"),
    ] {
        let nic = nic_at(0);
        nic.get().refusal = Some(errno);
        let mut daemon = nic.daemon(&policy(100.0));
        for _ in 0..10 {
            assert!(daemon.reason(&policy(100.0)[0]).contains(reason));
        }
        assert_eq!(nic.get().writes, 1);
        assert!(!nic.exists());

        nic.get().refusal = None;
        for _ in 0..30 {
            daemon.round();
        }
        assert_eq!(nic.rates()[0], 110);
    }
}

#[test]
fn a_tighter_rate_that_is_refused_leaves_the_looser_one_in_force() {
    let nic = nic_at(0);
    let mut daemon = nic.daemon(&policy(100.0));
    nic.get().refusal = Some(Errno::EINVAL);
    daemon.reload(&policy(10.0));
    nic.get().refusal = None;
    assert!(
        daemon
            .reason(&policy(10.0)[0])
            .contains("refuses 11 Mbit/s")
    );
    assert_eq!((nic.rates()[0], nic.get().writes), (110, 2));
    drop(daemon);
    assert_eq!(nic.rates()[0], 0);
}

#[test]
fn the_rate_that_counts_is_the_one_that_is_read_back() {
    let nic = nic_at(0);
    nic.get().rounding = Some(|rate| rate / 50 * 50);
    let mut daemon = nic.daemon(&policy(100.0));
    let row = daemon.rows(&policy(100.0)[0]).remove(0);
    assert_eq!(row.bytes_per_second, Some(100 * MEGABIT));
    assert_eq!(nic.get().writes, 1);

    daemon.reload(&policy(10.0));
    let reason = daemon.reason(&policy(10.0)[0]);
    assert!(
        reason.contains("given 11 Mbit/s, but has no limit"),
        "{reason}"
    );
    daemon.reload(&policy(100.0));
    drop(daemon);
    assert_eq!(nic.rates()[0], 0);
}

#[test]
fn no_rate_is_set_that_the_journal_could_not_note() {
    let nic = nic_at(0);
    nic.get().journal_is_full = true;
    let mut daemon = nic.daemon(&policy(100.0));
    assert!(daemon.reason(&policy(100.0)[0]).contains("journal"));
    assert_eq!(nic.get().writes, 0);
}

#[test]
fn a_rate_that_cannot_be_put_back_stays_in_the_journal_until_its_function_goes() {
    let nic = nic_at(500);
    let mut daemon = nic.daemon(&policy(100.0));
    nic.get().refusal = Some(Errno::EIO);
    daemon.reload(&[]);
    assert!(daemon.round().warnings[0].contains("back to 500 Mbit/s"));
    assert!(nic.exists() && !daemon.is_idle());

    nic.get().has_no_functions = true;
    daemon.round();
    assert!(!nic.exists() && daemon.is_idle());
}

#[test]
fn the_journal_has_one_holder_and_lasts_as_long_as_its_changes_and_the_boot() {
    let nic = nic_at(500);
    let _daemon = nic.daemon(&policy(100.0));
    let changes = nic.get().journal.clone();
    let folder = tempfile::tempdir().unwrap();
    let journal = || JournalFolder::beside(&folder.path().join("cordon.sock"), OF_DAEMON);

    let mut first = journal();
    assert_eq!(first.open().unwrap(), []);
    first.save(&[&changes[0]]).unwrap();
    let refusal = journal().open().unwrap_err().to_string();
    assert!(refusal.contains("another cordon"), "{refusal}");
    drop(first);
    assert_eq!(journal().open().unwrap(), changes);

    let file = folder.path().join("cordon.sock.rates/journal.json");
    let text = fs::read_to_string(&file).unwrap();
    fs::write(file, text.replace(r#""boot_id":""#, r#""boot_id":"old"#)).unwrap();
    assert_eq!(journal().open().unwrap(), []);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_journal_that_another_user_could_have_written_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let open = |socket| JournalFolder::beside(&folder.path().join(socket), OF_DAEMON).open();
    let shared = folder.path().join("a.rates");
    fs::create_dir(&shared).unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(open("a").unwrap_err().to_string().contains("other users"));

    fs::set_permissions(&shared, fs::Permissions::from_mode(0o700)).unwrap();
    symlink(&shared, folder.path().join("b.rates")).unwrap();
    assert!(open("b").is_err());
    assert!(open("a").is_ok());
}
