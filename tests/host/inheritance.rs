//! A command starts under cordon with what it would have had without.

use crate::common::*;
use crate::signals::WRAPPERS;

/// glibc keeps signals 32 and 33 for itself, and sets them up as it sees fit.
const LIBC_SIGNALS: u64 = 0b11 << 31;

fn wrappers() -> impl Iterator<Item = &'static str> {
    WRAPPERS.into_iter().chain(["cordon run"])
}

#[test]
fn ignored_and_blocked_signals_pass_through_and_the_status_is_kept() {
    let sandbox = Sandbox::new();
    let masks = |wrapper: &str| {
        // grep exits with 2, for the file that is missing.
        let outcome = sandbox.attempt(&format!(
            "env --ignore-signal=CHLD,PIPE,HUP --block-signal=USR1,TERM {wrapper} \
             grep -hsE '^Sig(Blk|Ign)' /proc/self/status missing"
        ));
        assert_eq!(outcome.status, Some(2), "{outcome:?}");
        let mask = |line: &str| u64::from_str_radix(line.split_once('\t').unwrap().1, 16).unwrap();
        Vec::from_iter(
            outcome
                .stdout
                .lines()
                .map(|line| mask(line) & !LIBC_SIGNALS),
        )
    };
    let expected = masks("");
    assert_ne!(expected[1] & 1 << (libc::SIGCHLD - 1), 0);
    for wrapper in wrappers() {
        assert_eq!(masks(&format!("{wrapper} --")), expected, "{wrapper}");
    }
}

#[test]
fn descriptors_and_limits_pass_through_closed_ones_too() {
    let sandbox = Sandbox::new();
    let probe = "for fd in $(seq 0 99); do [ -e /proc/$$/fd/$fd ] && echo $fd; done; ulimit -a";
    sandbox.write("probe", probe);
    let inherited = |wrapper: &str| {
        sandbox.run(&format!(
            "ulimit -Sn 500; {wrapper} sh probe <&- 2>&- 7</dev/null"
        ))
    };
    let expected = inherited("");
    assert!(expected.starts_with("1\n7\n"), "{expected}");
    for wrapper in wrappers() {
        assert_eq!(inherited(&format!("{wrapper} --")), expected, "{wrapper}");
    }
}

#[test]
fn a_pipe_ends_when_the_command_closes_it() {
    let sandbox = Sandbox::new();
    sandbox.run("mkfifo pipe");
    let mut cordon = sandbox.spawn("cordon record -o t -- sh -c 'exec >&-; read line' >pipe");
    sandbox.run("timeout 60 cat pipe");
    cordon.send_line();
    cordon.finish();
}

#[test]
fn a_time_namespace_changes_no_length() {
    let sandbox = Sandbox::new();
    for offset in ["86400", "-10"] {
        sandbox.run(&format!(
            "unshare -fT --monotonic {offset} --boottime {offset} cordon record -o t -- sleep 0.3"
        ));
        let report = sandbox.report();
        let length_ms = report["duration_ns"].as_u64().unwrap() / 1_000_000;
        assert!((300..9000).contains(&length_ms), "{length_ms} ms");
        assert!(report["wall"]["blocked_ns"].as_u64() > Some(200_000_000));
    }
}
