//! Shares worked out the slow way, with none of the allocator's arithmetic.
//!
//! The root's limit is handed out one small piece at a time, as a packet scheduler would. Each piece
//! goes down the tree to a child that can still take it: one with a guarantee at or below it that is
//! yet to be served, and otherwise the one that has had least for its weight.

/// The pieces in the root's limit.
pub const PIECES: usize = 2000;

/// The root comes first, and each parent before its children.
#[derive(Clone, Debug)]
pub struct ReferenceNode {
    pub parent: usize,
    pub weight: f64,
    pub limit: f64,
    pub guarantee: f64,
    /// 0 unless it is a leaf.
    pub demand: f64,
}

/// What each node gets.
pub fn slow_shares(nodes: &[ReferenceNode]) -> Vec<f64> {
    let piece = nodes[0].limit / PIECES as f64;
    let mut children = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate().skip(1) {
        children[node.parent].push(index);
    }

    let mut got = vec![0.0; nodes.len()];
    let mut can_take = vec![false; nodes.len()];
    let mut is_owed = can_take.clone();
    let promised: Vec<f64> = (0..nodes.len())
        .map(|at| promised(nodes, &children, at))
        .collect();
    loop {
        for (at, node) in nodes.iter().enumerate().rev() {
            let is_below = |amount: f64| got[at] + piece / 2.0 < amount;
            let any_child = |flags: &[bool]| children[at].iter().any(|&child| flags[child]);
            can_take[at] = is_below(node.limit) && (is_below(node.demand) || any_child(&can_take));
            is_owed[at] = can_take[at] && (is_below(node.guarantee) || any_child(&is_owed));
        }
        if !can_take[0] {
            return got;
        }

        let mut next = Some(0);
        while let Some(at) = next {
            got[at] += piece;
            let least = |flags: &[bool], per: &dyn Fn(usize) -> f64| {
                let eligible = children[at].iter().copied().filter(|&child| flags[child]);
                let had = |child: usize| (got[child] + piece / 2.0) / per(child);
                eligible.min_by(|&a, &b| had(a).total_cmp(&had(b)))
            };
            next = least(&is_owed, &|child| promised[child])
                .or_else(|| least(&can_take, &|child| nodes[child].weight));
        }
    }
}

fn promised(nodes: &[ReferenceNode], children: &[Vec<usize>], at: usize) -> f64 {
    let below = children[at]
        .iter()
        .map(|&child| promised(nodes, children, child));
    nodes[at].guarantee.max(below.sum()).min(nodes[at].limit)
}
