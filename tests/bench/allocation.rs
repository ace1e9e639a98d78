//! Prints the median milliseconds of one allocation over 10,000 processes with uneven demands.
//! Its arguments are another number of tenants, of 100 processes each, and `guarantees` to give
//! every second tenant one.

use std::hint::black_box;
use std::time::Instant;

use cordon_policies::rdma::{NodeGuarantees, WeightTree, allocate_with_guarantees};

fn main() {
    let mut arguments = std::env::args().skip(1);
    let tenants: u32 = arguments.next().map_or(100, |count| count.parse().unwrap());
    let has_guarantees = arguments.next().is_some();

    let mut tree = WeightTree::default();
    let mut limits = vec![f64::from(tenants) * 5e8];
    let mut floors = vec![0.0];
    let mut demands = vec![0.0];
    for tenant in (0..100).cycle().take(tenants as usize) {
        let cgroup = tree.add(WeightTree::ROOT, f64::from(50 + tenant));
        limits.push(f64::from(1 + tenant) * 2e7);
        demands.push(0.0);
        for process in 0..100 {
            tree.add(cgroup, 1.0);
            limits.push(1e9);
            demands.push(if process % 3 == 0 {
                f64::INFINITY
            } else {
                f64::from((process * 7919 + tenant) % 1000) * 1e4
            });
        }
        floors.resize(tree.size(), 0.0);
        floors[cgroup] = f64::from(tenant % 2 * (200 - tenant)) * 5e6;
    }
    let promised = &tree.claims(&floors, &limits);
    let floors = &floors;
    let guarantees = has_guarantees.then_some(NodeGuarantees { floors, promised });
    let time_one = |_| {
        let began = Instant::now();
        black_box(allocate_with_guarantees(
            &tree,
            &limits,
            guarantees,
            demands.clone(),
        ));
        began.elapsed()
    };
    let mut times: Vec<_> = (0..101).map(time_one).collect();
    times.sort();
    println!("{}", times[50].as_secs_f64() * 1e3);
}
