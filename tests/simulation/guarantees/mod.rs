//! `min_rate`: in the allocator, in the closed loop, in the status and in the warnings.

mod allocator;
mod closed_loop;
mod random_loops;
mod reference;
mod status;
mod warnings;

use cordon_model::rdma::limit::{Enforce, Limit};
use cordon_policies::rdma::Policy;
use proptest::test_runner::{Config, RngSeed};

const MB: f64 = 1e6;

/// Limits from lines such as `/t/a min=40 weight=1 device=x`. Rates are in MB/s.
fn tables(lines: &[&str]) -> Vec<Limit> {
    let table = |(line, number): (&&str, usize)| {
        let mut words = line.split(' ');
        let mut limit = Limit {
            cgroup: words.next().unwrap().into(),
            origin: format!("line {number}"),
            ..Limit::default()
        };
        for (key, value) in words.map(|word| word.split_once('=').unwrap()) {
            let rate = || Some(value.parse::<f64>().unwrap() * MB);
            match key {
                "rate" => limit.bytes_per_second = rate(),
                "min" => limit.min_bytes_per_second = rate(),
                "per_process" => limit.per_process_bytes_per_second = rate(),
                "messages" => limit.messages_per_second = Some(value.parse().unwrap()),
                "weight" => limit.weight = Some(value.parse().unwrap()),
                "device" => limit.device = Some(value.into()),
                "user" => limit.user = Some(value.into()),
                "enforce" if value == "observe" => limit.enforce = Enforce::Observe,
                _ => panic!("no key {key}"),
            }
        }
        limit
    };
    lines.iter().zip(1..).map(table).collect()
}

fn policy(lines: &[&str]) -> Policy {
    Policy::new(tables(lines)).unwrap()
}

fn seeded(cases: u32) -> Config {
    Config {
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        cases,
        max_shrink_iters: 300,
        ..Config::default()
    }
}
