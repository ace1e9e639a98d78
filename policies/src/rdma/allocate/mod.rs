//! Hierarchical weighted max-min fairness, as a pure function.
//!
//! A pass up the tree finds what each node wants, which is the sum of its children's demands, but
//! no more than its limit. A pass down then divides each node's share among its children by water
//! filling: all get the same amount for each unit of weight, but none more than it wants. If that
//! leaves some over, the rest is poured in the same way on top of what they want, as far as their
//! limits allow, so that a leaf can speed up without asking.
//!
//! A guarantee is a floor under that. A node claims its own guarantee or the sum of its children's
//! claims, whichever is more, as far as it wants that much. A child that its weight would leave
//! below its claim gets the claim, and the rest is poured among the others. Where the claims alone
//! are more than there is, they shrink in proportion to what was promised.

/// The root is nobody's child, so its index can stand for no child.
const NO_CHILD: u32 = 0;

/// Weighted nodes, known by their indexes. A parent comes before its children.
#[derive(Clone, Debug)]
pub struct WeightTree {
    nodes: Vec<WeightNode>,
}

#[derive(Clone, Copy, Debug)]
struct WeightNode {
    weight: f64,
    parent: u32,
    last_child: u32,
    previous_sibling: u32,
}

/// The range within which a child's share is settled by its weight.
struct ShareRange {
    child: usize,
    weight: f64,
    least: f64,
    most: f64,
    /// What it gets even if its weight would give it less.
    floor: f64,
}

/// The guarantees in a tree. Each list has a finite entry for each node.
#[derive(Clone, Copy)]
pub struct NodeGuarantees<'a> {
    /// Each node's own, which is 0 if it has none.
    pub floors: &'a [f64],
    /// The proportion in which claims shrink: the [claims](WeightTree::claims) that limits allow.
    pub promised: &'a [f64],
}

/// What the guarantees at or below each node come to.
struct Claims<'a> {
    promised: &'a [f64],
    /// As far as it is wanted.
    wanted: Vec<f64>,
    /// As far as the leaves could ever use it.
    usable: Vec<f64>,
}

impl Default for WeightTree {
    fn default() -> Self {
        let root = WeightNode {
            weight: 1.0,
            parent: Self::ROOT as u32,
            last_child: NO_CHILD,
            previous_sibling: NO_CHILD,
        };
        Self { nodes: vec![root] }
    }
}

impl WeightTree {
    pub const ROOT: usize = 0;

    /// Returns the new node.
    pub fn add(&mut self, parent: usize, weight: f64) -> usize {
        let index = self.nodes.len();
        self.nodes.push(WeightNode {
            weight,
            parent: parent as u32,
            last_child: NO_CHILD,
            previous_sibling: self.nodes[parent].last_child,
        });
        self.nodes[parent].last_child = index as u32;
        index
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Gives each node the sum over the leaves below it, where no node passes on more than its
    /// ceiling.
    pub fn sum_up(&self, mut values: Vec<f64>, ceiling: impl Fn(usize) -> f64) -> Vec<f64> {
        for (index, node) in self.nodes.iter().enumerate().rev() {
            values[index] = values[index].min(ceiling(index));
            if index != Self::ROOT {
                values[node.parent as usize] += values[index];
            }
        }
        values
    }

    /// Gives each node its own guarantee or the sum of its children's claims, whichever is more,
    /// where no node claims more than its ceiling.
    pub fn claims(&self, guarantees: &[f64], ceilings: &[f64]) -> Vec<f64> {
        let mut claims = vec![0.0; self.size()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            claims[index] = guarantees[index].max(claims[index]).min(ceilings[index]);
            if index != Self::ROOT {
                claims[node.parent as usize] += claims[index];
            }
        }
        claims
    }

    /// Gives each node the values of all the nodes above it, combined. The root gets `none`.
    pub fn fold_above(&self, values: &[f64], none: f64, combine: fn(f64, f64) -> f64) -> Vec<f64> {
        let mut above = vec![none; self.size()];
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            let parent = node.parent as usize;
            above[index] = combine(above[parent], values[parent]);
        }
        above
    }

    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let present = |index: u32| (index != NO_CHILD).then_some(index as usize);
        let previous = move |&child: &usize| present(self.nodes[child].previous_sibling);
        std::iter::successors(present(self.nodes[parent].last_child), previous)
    }

    /// What each node could take if every leaf wanted all that it could get.
    fn capacities(&self, limits: &[f64]) -> Vec<f64> {
        let demand = |node: &WeightNode| match node.last_child {
            NO_CHILD => f64::INFINITY,
            _ => 0.0,
        };
        self.sum_up(self.nodes.iter().map(demand).collect(), |index| {
            limits[index]
        })
    }
}

/// Each node's share. `limits` and `demands` have an entry for each node, and either may be
/// infinite; only leaves have demands.
pub fn allocate(tree: &WeightTree, limits: &[f64], demands: Vec<f64>) -> Vec<f64> {
    allocate_with_guarantees(tree, limits, None, demands)
}

/// The same, with guarantees served first.
pub fn allocate_with_guarantees(
    tree: &WeightTree,
    limits: &[f64],
    guarantees: Option<NodeGuarantees>,
    demands: Vec<f64>,
) -> Vec<f64> {
    let wanted = tree.sum_up(demands, |index| limits[index]);
    // Each entry is the node's capacity until its parent has been divided, and then its share.
    let mut shares = tree.capacities(limits);
    let claims = guarantees.map(|guarantees| Claims {
        promised: guarantees.promised,
        wanted: tree.claims(guarantees.floors, &wanted),
        usable: tree.claims(guarantees.floors, &shares),
    });
    let mut ranges = Vec::new();

    for (parent, node) in tree.nodes.iter().enumerate() {
        if node.last_child == NO_CHILD {
            continue;
        }
        let amount = shares[parent];
        let last_child = node.last_child as usize;
        let has_one_child = tree.nodes[last_child].previous_sibling == NO_CHILD;
        if has_one_child {
            shares[last_child] = shares[last_child].min(amount);
            continue;
        }
        if !amount.is_finite() {
            continue;
        }

        let all_wanted: f64 = tree.children(parent).map(|child| wanted[child]).sum();
        let spare = amount - all_wanted;
        let has_spare = spare > 0.0;
        ranges.clear();
        ranges.extend(tree.children(parent).map(|child| ShareRange {
            child,
            weight: tree.nodes[child].weight,
            least: if has_spare { wanted[child] } else { 0.0 },
            most: if has_spare {
                shares[child]
            } else {
                wanted[child]
            },
            floor: 0.0,
        }));

        let mut to_pour = if has_spare { spare } else { amount };
        if let Some(claims) = &claims {
            // What nobody wants goes first to the guarantees, so that they are there on waking.
            let floors = if has_spare {
                &claims.usable
            } else {
                &claims.wanted
            };
            for range in &mut ranges {
                range.floor = floors[range.child].max(range.least);
            }
            if ranges.iter().map(|range| range.floor).sum::<f64>() > amount {
                for range in &mut ranges {
                    *range = range.shrunk(claims.promised[range.child]);
                }
                to_pour = amount;
            }
        }
        pour(to_pour, &mut ranges, &mut shares);
    }
    shares
}

impl ShareRange {
    /// The range for when there is too little for every floor. What was promised then takes the
    /// place of the weight.
    fn shrunk(&self, promised: f64) -> Self {
        Self {
            child: self.child,
            weight: promised,
            least: 0.0,
            most: self.floor,
            floor: self.least,
        }
    }
}

/// Sets the share of each range. `amount` is what there is beyond the least of each.
///
/// Lifting one range to its floor can only lower the level of the others. So those below their
/// floors are settled for good, and the rest is poured again.
fn pour(mut amount: f64, ranges: &mut Vec<ShareRange>, shares: &mut [f64]) {
    loop {
        let level = water_level(amount, ranges);
        let unsettled = ranges.len();
        ranges.retain(|range| {
            let by_weight = range.most.min(range.least + level * range.weight);
            shares[range.child] = by_weight.max(range.floor);
            let is_lifted = by_weight < range.floor;
            if is_lifted {
                amount -= range.floor - range.least;
            }
            !is_lifted
        });
        if ranges.len() == unsettled {
            return;
        }
    }
}

/// The share for each unit of weight that uses up `amount`, when no range takes more than its size.
///
/// Each pass fills more ranges or is the last. A handful are enough in practice, and need no sort.
fn water_level(amount: f64, ranges: &[ShareRange]) -> f64 {
    let mut level = 0.0;
    loop {
        let mut left = amount;
        let mut unfilled_weight = 0.0;
        for range in ranges {
            let size = range.most - range.least;
            if size <= level * range.weight {
                left -= size;
            } else {
                unfilled_weight += range.weight;
            }
        }
        if unfilled_weight == 0.0 || left / unfilled_weight <= level {
            return level;
        }
        level = left / unfilled_weight;
    }
}

#[cfg(test)]
mod tests;
