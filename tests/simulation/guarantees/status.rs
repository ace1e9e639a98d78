//! `guarantee_met`, against what really left.

use cordon_model::rdma::limit::{Enforcement, LimitRow};

use super::{MB, tables};
use crate::node::{Behaviour, Launch, Node, PauseInForce};

const ROUNDS_PER_SECOND: usize = 4;
const LIMIT: &str = "/t rate=100";
const HEAVY: &str = "/t/b weight=10000";

/// With a process in `/t/a`, and one in `/t/b`.
fn node(lines: &[&str], message_bytes: u64) -> Node {
    let launches = [("/t/a", message_bytes), ("/t/b", 65536)];
    let launches = launches.map(|(cgroup, message_bytes)| Launch {
        cgroup,
        message_bytes,
    });
    Node::new(tables(lines), &launches)
}

/// The row of `/t/a`'s guarantee, at the end of each round.
fn watch(node: &mut Node, seconds: usize) -> Vec<LimitRow> {
    let is_its =
        |row: &LimitRow| row.limit.cgroup == "/t/a" && row.limit.min_bytes_per_second.is_some();
    let round = |_| {
        node.run_round();
        node.limits().into_iter().find(is_its).unwrap()
    };
    (0..seconds * ROUNDS_PER_SECOND).map(round).collect()
}

#[track_caller]
fn assert_never_missed(node: &mut Node, seconds: usize) {
    let verdicts: Vec<_> = watch(node, seconds)
        .iter()
        .map(|row| row.guarantee_met)
        .collect();
    assert!(!verdicts.contains(&Some(false)), "{verdicts:?}");
    assert_eq!(verdicts.last(), Some(&Some(true)));
}

#[test]
fn a_guarantee_that_is_served_is_met_whatever_the_size_of_its_messages() {
    for message_bytes in [16384, 4 << 20, 25 << 20, 100 << 20] {
        let mut node = node(&[LIMIT, HEAVY, "/t/a min=30"], message_bytes);
        assert_eq!(watch(&mut node, 1)[0].guarantee_met, None);
        assert_never_missed(&mut node, 20);
        assert_eq!(node.limits()[0].guarantee_met, None);
    }
}

#[test]
fn a_guarantee_is_missed_for_as_long_as_a_limit_above_holds_it_to_less() {
    for squeeze in ["/t/b min=100", "/t per_process=40", "/t messages=1200"] {
        let mut node = node(&[LIMIT, squeeze, "/t/a min=80"], 65536);
        let rows = watch(&mut node, 6);
        assert!(node.bytes_in_period("/t/a") < 50.0 * MB);
        let settled = &rows[3 * ROUNDS_PER_SECOND..];
        assert!(
            settled.iter().all(|row| row.guarantee_met == Some(false)),
            "{squeeze}"
        );

        node.reload(tables(&[LIMIT, HEAVY, "/t/a min=80"]));
        assert_eq!(watch(&mut node, 3).pop().unwrap().guarantee_met, Some(true));
    }
}

#[test]
fn its_own_limits_its_own_silence_and_a_pause_are_no_miss() {
    for own in ["/t/a per_process=10", "/t/a rate=10", "/t/a messages=100"] {
        assert_never_missed(&mut node(&[LIMIT, HEAVY, "/t/a min=80", own], 65536), 5);
    }

    let mut node = node(&[LIMIT, HEAVY, "/t/a min=80"], 65536);
    for _ in 0..10 {
        node.processes[0].behaviour = Behaviour::Honest;
        node.run_round();
        node.processes[0].behaviour = Behaviour::Resting;
        node.run_round();
        assert!(
            watch(&mut node, 1)
                .iter()
                .all(|row| row.guarantee_met != Some(false))
        );
    }
    node.processes[0].behaviour = Behaviour::Honest;
    node.pause = Some(PauseInForce {
        cgroup: "/t/a",
        began_ns: node.now_ns,
    });
    assert_never_missed(&mut node, 3);
    node.pause = None;
    assert_never_missed(&mut node, 3);
}

#[test]
fn a_guarantee_that_only_observes_says_that_it_would_be_needed() {
    let mut node = node(&[LIMIT, HEAVY, "/t/a min=30 enforce=observe"], 65536);
    let row = watch(&mut node, 3).pop().unwrap();
    assert_eq!(
        (row.enforcement, row.guarantee_met),
        (Enforcement::Observe, Some(false))
    );
}

#[test]
fn what_escapes_marks_the_limit_and_not_the_guarantee_below_it() {
    let mut node = node(&[LIMIT, "/t/a min=30"], 65536);
    node.processes[0].behaviour = Behaviour::Execed;
    let row = watch(&mut node, 3).pop().unwrap();
    assert_eq!(node.limits()[0].enforcement, Enforcement::Unenforced);
    assert_eq!(
        (row.enforcement, row.unenforced_bytes_per_second),
        (Enforcement::Gate, Some(0.0))
    );
}
