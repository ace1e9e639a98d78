//! Puts waits and hangs into words.

use cordon_model::invariants::{
    Confidence, Holder, Kind, ObjectRow, Releasers, Space, TaskId, ThreadRow, Trace, Violation,
    Wait, Waiter,
};

use super::causes::{Cause, HangShape};
use super::stuck::IndexedGraph;
use crate::invariants::findings::Evidence;

/// In a hang's one sentence.
const WAITS_NAMED: usize = 4;
const HOLDERS_NAMED: usize = 3;
const MOST_STACKS: usize = 32;

/// Threads that wait for one thing at one place, as a pool's do.
struct Crowd<'a> {
    first: &'a Waiter,
    wait: &'a Wait,
    size: usize,
}

pub fn hang(graph: &IndexedGraph, cause: &Cause, confidence: Confidence) -> Evidence {
    let members: Vec<_> = cause.members.iter().map(|&at| &graph.waiters[at]).collect();
    let mut crowds = crowds(&members);
    if cause.shape == HangShape::AllWaiting {
        // Those that join the others are the least likely to be at fault.
        crowds.sort_by_key(|crowd| crowd.wait.class == "thread");
    }
    let is_confirmed = confidence == Confidence::Confirmed;
    let mut violation = Violation {
        kind: Kind::Hang,
        confidence,
        message: message(graph, cause.shape, &members, &crowds),
        doubt: (!is_confirmed).then(|| doubt(graph, &members)),
        deadlocked: is_confirmed,
        count: 1,
        threads: members.iter().map(|waiter| thread_row(waiter)).collect(),
        ..Violation::default()
    };
    for crowd in crowds.iter().take(MOST_STACKS) {
        let object = object_row(crowd.wait);
        if !violation.objects.contains(&object) {
            violation.objects.push(object);
        }
        violation.stacks.push(Trace {
            label: crowd.clause(graph),
            frames: crowd.first.stack.to_vec(),
        });
        for holder in holders_of(crowd.wait) {
            if let Some(place) = &holder.taken_at {
                violation.stacks.push(Trace {
                    label: format!("{} took it", title(graph, holder.task)),
                    frames: place.to_vec(),
                });
            }
        }
    }
    Evidence {
        violation,
        space: Space::default(),
        witnesses: Vec::new(),
        rule: None,
    }
}

fn crowds<'a>(members: &[&'a Waiter]) -> Vec<Crowd<'a>> {
    let mut crowds: Vec<Crowd> = Vec::new();
    for &waiter in members {
        let Some(wait) = &waiter.wait else {
            continue;
        };
        let mut shown = crowds.iter_mut().take(MOST_STACKS);
        match shown.find(|crowd| crowd.wait == wait && crowd.first.stack == waiter.stack) {
            Some(crowd) => crowd.size += 1,
            None => crowds.push(Crowd {
                first: waiter,
                wait,
                size: 1,
            }),
        }
    }
    crowds
}

impl Crowd<'_> {
    fn clause(&self, graph: &IndexedGraph) -> String {
        let first = self.first.task.title(&self.first.name);
        let object = waits_for(graph, self.first, self.wait);
        match self.size {
            1 => format!("{first} waits for {object}"),
            size => format!("{first} and {} more wait for {object}", size - 1),
        }
    }
}

fn message(graph: &IndexedGraph, shape: HangShape, all: &[&Waiter], crowds: &[Crowd]) -> String {
    let is_goroutine = |waiter: &&Waiter| matches!(waiter.task, TaskId::Goroutine { .. });
    let task = if all.iter().all(is_goroutine) {
        "goroutine"
    } else {
        "thread"
    };
    let opening = match (shape, all.len()) {
        (HangShape::Cycle, 1) => format!("A {task} waits for itself"),
        (HangShape::Cycle, count) => format!("{count} {task}s wait for one another"),
        (HangShape::Abandoned, _) => "A wait can never end".into(),
        (HangShape::AllWaiting, 1) => format!("No other {task} is left to end a wait"),
        (HangShape::AllWaiting, _) => format!(
            "Every {task} of {} waits, with no timeout, for something that only another of them \
             could release",
            processes(all)
        ),
    };
    let named = crowds.iter().take(WAITS_NAMED);
    let mut clauses: Vec<_> = named.map(|crowd| crowd.clause(graph)).collect();
    let unnamed: usize = crowds.iter().skip(WAITS_NAMED).map(|rest| rest.size).sum();
    if unnamed > 0 {
        clauses.push(format!("and so on for {unnamed} more"));
    }
    format!("{opening}: {}.", clauses.join("; "))
}

fn processes(members: &[&Waiter]) -> String {
    let mut pids: Vec<_> = members.iter().map(|waiter| waiter.pid).collect();
    pids.dedup();
    match pids[..] {
        [only] => format!("process {only}"),
        [first, second] => format!("processes {first} and {second}"),
        _ => format!("{} processes", pids.len()),
    }
}

fn doubt(graph: &IndexedGraph, members: &[&Waiter]) -> String {
    let waits = || members.iter().flat_map(|waiter| &waiter.wait);
    if let Some(doubt) = waits().find_map(|wait| wait.doubt.clone()) {
        return doubt;
    }
    for wait in waits() {
        if let Some(holder) = holders_of(wait).iter().find(|holder| holder.is_inferred) {
            let holder = title(graph, holder.task);
            return format!(
                "{} records no owner, and that it is {holder} was inferred",
                wait.what
            );
        }
    }
    "they wait for threads that may yet go on".into()
}

/// Completes "waits for", with the holders.
pub fn waits_for(graph: &IndexedGraph, waiter: &Waiter, wait: &Wait) -> String {
    if let Releasers::Nobody(why) = &wait.releasers {
        return format!("{}, {why}", wait.what);
    }
    let mut holders = holders_of(wait).to_vec();
    holders.retain(|holder| !holder.relation.is_empty());
    let clause = |holder: &Holder| {
        if holder.task == waiter.task {
            format!("which it {} itself", holder.relation)
        } else {
            format!("which {} {}", title(graph, holder.task), holder.relation)
        }
    };
    let mut clauses = vec![wait.what.clone()];
    clauses.extend(holders.iter().take(HOLDERS_NAMED).map(clause));
    if holders.len() > HOLDERS_NAMED {
        clauses.push(format!("and {} more", holders.len() - HOLDERS_NAMED));
    }
    clauses.join(", ")
}

pub fn holders_of(wait: &Wait) -> &[Holder] {
    match &wait.releasers {
        Releasers::Holders(holders) => holders,
        _ => &[],
    }
}

fn title(graph: &IndexedGraph, task: TaskId) -> String {
    let name = graph
        .position(task)
        .map(|at| graph.waiters[at].name.as_str());
    task.title(name.unwrap_or_default())
}

pub fn thread_row(waiter: &Waiter) -> ThreadRow {
    let (tid, name) = match waiter.task {
        TaskId::Thread(tid) => (Some(tid), waiter.name.clone()),
        TaskId::Goroutine { .. } => (None, waiter.task.title("")),
    };
    ThreadRow {
        pid: Some(waiter.pid),
        tid,
        name,
    }
}

pub fn object_row(wait: &Wait) -> ObjectRow {
    let address = wait.address.map(|address| format!("{address:#x}"));
    ObjectRow {
        class: wait.class.into(),
        name: wait.name.clone(),
        address: address.unwrap_or_default(),
        origin: wait.origin.to_vec(),
    }
}
