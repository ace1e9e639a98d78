//! The stuck threads that the other stuck threads are waiting for.

use std::collections::{BTreeMap, BTreeSet};

use super::stuck::{Doubts, IndexedGraph, Need};

/// The heart of one hang.
pub struct Cause {
    pub shape: HangShape,
    /// For a cycle, each waits for the next.
    pub members: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HangShape {
    Cycle,
    /// They wait for something that nobody is left to release.
    Abandoned,
    /// They are all the threads of some processes.
    AllWaiting,
}

/// Leaves out the threads that are `already_explained`, and those that wait for them.
pub fn find(graph: &IndexedGraph, stuck: &[bool], already_explained: &[bool]) -> Vec<Cause> {
    let mut unexplained = stuck.to_vec();
    let earlier = (0..already_explained.len()).filter(|&index| already_explained[index]);
    explain(graph, earlier.collect(), &mut unexplained);

    let mut causes = cycles(graph, &unexplained);
    causes.extend(abandoned(graph, &unexplained));
    let members = causes.iter().flat_map(|cause| cause.members.clone());
    explain(graph, members.collect(), &mut unexplained);

    causes.extend(waiting_processes(graph, &unexplained));
    causes
}

/// Clears these threads, and all that wait for them.
fn explain(graph: &IndexedGraph, threads: Vec<usize>, unexplained: &mut [bool]) {
    for &index in &threads {
        unexplained[index] = false;
    }
    let dependents = graph.dependents(Doubts::Ignore);
    dependents.spread(graph, threads, |index| {
        std::mem::take(&mut unexplained[index])
    });
}

/// Follows one stuck holder from each thread, until the way ends or meets itself.
fn cycles(graph: &IndexedGraph, stuck: &[bool]) -> Vec<Cause> {
    let next_of = |index| match graph.need(index, Doubts::Ignore) {
        Need::Threads(holders) => holders.into_iter().find(|&holder| stuck[holder]),
        _ => None,
    };
    let mut is_visited = vec![false; stuck.len()];
    let mut causes = Vec::new();
    for start in (0..stuck.len()).filter(|&index| stuck[index]) {
        let mut way = Vec::new();
        let mut next = Some(start);
        while let Some(index) = next.filter(|&index| !is_visited[index]) {
            is_visited[index] = true;
            way.push(index);
            next = next_of(index);
        }
        if let Some(first) = way.iter().position(|&index| Some(index) == next) {
            causes.push(Cause {
                shape: HangShape::Cycle,
                members: way.split_off(first),
            });
        }
    }
    causes
}

/// One cause for each object.
fn abandoned(graph: &IndexedGraph, stuck: &[bool]) -> impl Iterator<Item = Cause> {
    let mut by_object: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for index in (0..stuck.len()).filter(|&index| stuck[index]) {
        let waiter = &graph.waiters[index];
        if let (Need::Impossible, Some(wait)) = (graph.need(index, Doubts::Ignore), &waiter.wait) {
            let object = (waiter.pid, wait.address);
            by_object.entry(object).or_default().push(index);
        }
    }
    by_object.into_values().map(|members| Cause {
        shape: HangShape::Abandoned,
        members,
    })
}

/// Groups the processes whose threads are all stuck by which waits for which.
fn waiting_processes(graph: &IndexedGraph, stuck: &[bool]) -> Vec<Cause> {
    let mut awaited = awaited_processes(graph, stuck);
    drop_onlookers(&mut awaited);

    let mut neighbours = awaited.clone();
    for (&pid, others) in &awaited {
        for other in others {
            neighbours.entry(*other).or_default().insert(pid);
        }
    }
    let mut causes = Vec::new();
    while let Some(&first) = neighbours.keys().next() {
        let mut members = Vec::new();
        let mut front = vec![first];
        while let Some(pid) = front.pop() {
            if let Some(others) = neighbours.remove(&pid) {
                members.extend(&graph.by_process[&pid]);
                front.extend(others);
            }
        }
        members.sort_unstable();
        causes.push(Cause {
            shape: HangShape::AllWaiting,
            members,
        });
    }
    causes
}

/// For each process whose threads are all stuck, the other such processes that it waits for.
fn awaited_processes(graph: &IndexedGraph, stuck: &[bool]) -> BTreeMap<u32, BTreeSet<u32>> {
    let processes = graph.by_process.iter();
    let wholly_stuck: BTreeSet<u32> = processes
        .filter(|(_, threads)| threads.iter().all(|&index| stuck[index]))
        .map(|(&pid, _)| pid)
        .collect();

    let mut awaited = BTreeMap::new();
    for &pid in &wholly_stuck {
        let mut others = BTreeSet::new();
        for &index in &graph.by_process[&pid] {
            if let Need::AnyProcess(pids) = graph.need(index, Doubts::Ignore) {
                others.extend(pids.iter().filter(|other| wholly_stuck.contains(other)));
            }
        }
        others.remove(&pid);
        awaited.insert(pid, others);
    }
    awaited
}

/// An onlooker waits for others and nobody waits for it, as a shell does for a hung command.
fn drop_onlookers(awaited: &mut BTreeMap<u32, BTreeSet<u32>>) {
    loop {
        let wanted: BTreeSet<u32> = awaited.values().flatten().copied().collect();
        let before = awaited.len();
        awaited.retain(|pid, others| others.is_empty() || wanted.contains(pid));
        if awaited.len() == before {
            return;
        }
    }
}
