//! The verdicts on wait-for graphs, against a plain simulation of who could go on.

use cordon_model::invariants::{
    Event, Holder, Releasers, Stack, Summary, TaskId, Wait, WaitGraph, Waiter,
};
use proptest::prelude::*;

use super::stuck::{Doubts, IndexedGraph};
use crate::invariants::checker::Checker;

const THREADS: u32 = 9;
const THREADS_IN_A_PROCESS: u32 = 3;

fn thread(tid: u32, releasers: Releasers) -> Waiter {
    Waiter {
        task: TaskId::Thread(tid),
        pid: tid / THREADS_IN_A_PROCESS,
        name: String::new(),
        wait: Some(Wait::on_object("mutex", tid.into(), None, releasers)),
        blocked_ns: 1,
        has_waited_long: true,
        is_housekeeper: false,
        stack: Stack::default(),
    }
}

fn held_by(tids: &[u32]) -> Releasers {
    let holders = tids.iter().map(|&tid| Holder::owner(TaskId::Thread(tid)));
    Releasers::Holders(holders.collect())
}

fn inferred(tid: u32) -> Releasers {
    Releasers::Holders(vec![Holder {
        is_inferred: true,
        ..Holder::owner(TaskId::Thread(tid))
    }])
}

fn judge(checker: &mut Checker, waiters: Vec<Waiter>) -> Summary {
    checker.check(&Event::Waits(WaitGraph {
        waiters,
        has_ended: false,
    }));
    checker.summary()
}

/// Each violation's confidence and threads.
fn hangs(summary: &Summary) -> Vec<(&str, Vec<u32>)> {
    let mut hangs = Vec::new();
    for violation in &summary.violations {
        let tids = violation.threads.iter().filter_map(|thread| thread.tid);
        hangs.push((violation.confidence.name(), tids.collect()));
    }
    hangs
}

/// Lets every thread go on that can, until no more do.
fn simulate(waiters: &[Waiter]) -> Vec<bool> {
    let mut is_stuck = vec![true; waiters.len()];
    for _ in waiters {
        for (index, waiter) in waiters.iter().enumerate() {
            let is_free = |at: usize| !is_stuck[at];
            let can_go_on = match &waiter.wait.as_ref().unwrap().releasers {
                Releasers::Outside => true,
                Releasers::Nobody(_) => false,
                Releasers::Holders(holders) => holders.iter().all(|holder| {
                    (0..waiters.len()).any(|at| waiters[at].task == holder.task && is_free(at))
                }),
                Releasers::AnyThreadOf(pids) => {
                    (0..waiters.len()).any(|at| pids.contains(&waiters[at].pid) && is_free(at))
                }
            };
            is_stuck[index] &= !can_go_on;
        }
    }
    is_stuck
}

fn any_releasers() -> impl Strategy<Value = Releasers> {
    let processes = 0..THREADS / THREADS_IN_A_PROCESS;
    prop_oneof![
        4 => Just(Releasers::Outside),
        1 => Just(Releasers::Nobody(String::new())),
        6 => prop::collection::vec(0..THREADS, 1..3).prop_map(|tids| held_by(&tids)),
        12 => prop::collection::vec(processes, 1..3).prop_map(Releasers::AnyThreadOf),
    ]
}

proptest! {
    #[test]
    fn there_is_a_hang_exactly_when_a_thread_can_never_go_on(
        all in prop::collection::vec(any_releasers(), THREADS as usize),
    ) {
        let waiters: Vec<_> = (0..).zip(all).map(|(tid, wait)| thread(tid, wait)).collect();
        let is_stuck = simulate(&waiters);
        prop_assert_eq!(&IndexedGraph::new(&waiters).stuck(Doubts::Release), &is_stuck);

        let summary = judge(&mut Checker::default(), waiters);
        prop_assert_eq!(!summary.violations.is_empty(), is_stuck.contains(&true));
        for (confidence, tids) in hangs(&summary) {
            prop_assert_eq!(confidence, "confirmed");
            prop_assert!(tids.iter().all(|&tid| is_stuck[tid as usize]));
        }
    }
}

#[test]
fn a_hang_names_its_cause_and_lists_those_that_wait_for_it() {
    let waiters = vec![
        thread(0, held_by(&[1])),
        thread(1, held_by(&[2])),
        thread(2, held_by(&[1])),
        thread(3, Releasers::AnyThreadOf(vec![0])),
    ];
    let mut checker = Checker::default();
    judge(&mut checker, waiters.clone());
    let summary = judge(&mut checker, waiters);
    assert_eq!(hangs(&summary), [("confirmed", vec![1, 2])]);
    assert_eq!(summary.violations[0].count, 1);
    assert_eq!(summary.blocked.iter().filter(|row| row.is_hung).count(), 4);
}

#[test]
fn an_inferred_cycle_is_confirmed_only_when_no_thread_is_left_to_break_it() {
    let beside = |third| vec![thread(0, inferred(1)), thread(1, held_by(&[0])), third];
    let mut checker = Checker::default();

    let summary = judge(&mut checker, beside(thread(2, Releasers::Outside)));
    assert_eq!(hangs(&summary), [("possible", vec![0, 1])]);
    assert_eq!(hangs(&judge(&mut checker, Vec::new())), []);

    let summary = judge(&mut checker, beside(thread(2, held_by(&[0]))));
    assert_eq!(hangs(&summary), [("confirmed", vec![0, 1])]);
}

#[test]
fn a_timeout_ends_a_wait_and_a_busy_housekeeper_does_not() {
    let waiting = || thread(0, Releasers::AnyThreadOf(vec![0]));
    let housekeeper = Waiter {
        is_housekeeper: true,
        ..thread(1, Releasers::Outside)
    };
    let summary = judge(&mut Checker::default(), vec![waiting(), housekeeper]);
    assert_eq!(hangs(&summary), [("confirmed", vec![0])]);

    let mut timed = waiting();
    timed.wait.as_mut().unwrap().has_timeout = true;
    assert_eq!(hangs(&judge(&mut Checker::default(), vec![timed])), []);
}
