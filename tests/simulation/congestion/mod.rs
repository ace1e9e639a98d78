//! `send_delay = "auto"` on a congested link.

mod fabric;
mod host;
mod settings;

use std::time::Duration;

use cordon_model::rdma::limit::{Enforce, Limit};
use cordon_policies::rdma::LONGEST_AUTO_DELAY_NS;

use self::fabric::{Counters, FabricLink, Noise};
use self::host::{CongestedHost, Program, RoundLog};
use self::settings::*;

/// The time that a search gets, and the time for which its result is then watched.
const SETTLING_SECONDS: u64 = 45;
const SETTLED_SECONDS: u64 = 180;

fn auto() -> Limit {
    Limit {
        cgroup: "/t".into(),
        auto_send_delay: true,
        ..Limit::default()
    }
}

fn fixed(delay_ns: u64) -> Limit {
    Limit {
        cgroup: "/t".into(),
        send_delay_ns: Some(delay_ns),
        ..Limit::default()
    }
}

fn rate_of(log: &[RoundLog], bytes: impl Fn(&RoundLog) -> f64) -> f64 {
    log.iter().map(bytes).sum::<f64>() / log.iter().map(|round| round.seconds).sum::<f64>()
}

fn goodput(log: &[RoundLog]) -> f64 {
    rate_of(log, |round| round.arrived_bytes.iter().sum())
}

fn is_delayed(round: &RoundLog) -> bool {
    round.delays_ns.iter().any(|delay_ns| *delay_ns > 0)
}

fn median_delay_ns(log: &[RoundLog], program: usize) -> u64 {
    let mut delays: Vec<u64> = log.iter().map(|round| round.delays_ns[program]).collect();
    delays.sort();
    delays[delays.len() / 2]
}

/// The best goodput of any one delay for all senders, found to within 1% of the delay. The runs are
/// short and start with empty queues, which favours a delay that is too close to the edge.
fn best_fixed(setting: &TrialSetting) -> f64 {
    let best_of = |delays: Vec<f64>, seconds| {
        let tried = delays.into_iter().map(|delay_ns| {
            let log = setting.host(&[fixed(delay_ns as u64)]).run(seconds);
            (delay_ns, goodput(&log))
        });
        tried.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
    };
    let ladder = |from: f64, factor: f64, steps| (0..steps).map(move |n| from * factor.powi(n));
    let (rough_ns, _) = best_of(ladder(100.0, 1.15, 84).collect(), 2);
    best_of(ladder(rough_ns / 1.15, 1.01, 28).collect(), 15).1
}

/// A delay does not oscillate if it is within 10% of its median for nine tenths of the time, and
/// leaves that band at most once in 20 seconds. That leaves room for the checks and no more.
#[track_caller]
fn assert_steady(log: &[RoundLog], name: &str) {
    let seconds: f64 = log.iter().map(|round| round.seconds).sum();
    for program in 0..log[0].delays_ns.len() {
        let median = median_delay_ns(log, program);
        let is_out = |round: &RoundLog| round.delays_ns[program].abs_diff(median) > median / 10;
        let rounds_out = log.iter().filter(|round| is_out(round)).count();
        let leaves = |pair: &&[RoundLog]| !is_out(&pair[0]) && is_out(&pair[1]);
        let departures = log.windows(2).filter(leaves).count();
        assert!(
            rounds_out * 10 <= log.len() && departures as f64 <= seconds / 20.0,
            "{name}: program {program} left its band {departures} times, for {rounds_out} rounds"
        );
    }
}

#[track_caller]
fn assert_settles_near_best(host: &mut CongestedHost, setting: &TrialSetting) -> Vec<RoundLog> {
    host.run(SETTLING_SECONDS);
    let log = host.run(SETTLED_SECONDS);
    let undelayed = goodput(&setting.host(&[]).run(15));
    let (auto, best) = (goodput(&log), best_fixed(setting));
    let name = format!("{}, seed {}", setting.name, setting.seed);
    println!(
        "{name}: no delay {:.1}%, auto {:.1}% of the best fixed delay's goodput",
        100.0 * undelayed / best,
        100.0 * auto / best
    );
    assert!(auto >= 0.95 * best, "{name}");
    assert_steady(&log, &name);
    log
}

#[test]
fn auto_settles_within_5_percent_of_the_best_fixed_delay() {
    for setting in congested() {
        assert_settles_near_best(&mut setting.host(&[auto()]), &setting);
    }
}

#[test]
fn auto_settles_again_when_the_load_changes() {
    let mut setting = TrialSetting::usual();
    let mut host = setting.host(&[auto()]);
    host.run(SETTLING_SECONDS);
    type Change = fn(&mut TrialSetting);
    let changes: [(&str, Change); 5] = [
        ("more senders", |new| new.programs = vec![BULK; 9]),
        ("a narrower link", |new| new.link.bottleneck *= 0.6),
        ("larger messages", |new| new.programs = vec![sized(512); 9]),
        ("fewer senders", |new| new.programs.truncate(2)),
        ("a wider link", |new| new.link.bottleneck *= 2.0),
    ];
    for (name, change) in changes {
        change(&mut setting);
        setting.name = name;
        host.fabric.link = setting.link;
        host.run_only(&setting.programs);
        // More room may go unnoticed until the next check.
        host.run(30);
        assert_settles_near_best(&mut host, &setting);
    }
}

#[test]
fn with_no_congestion_nothing_is_delayed_and_ticks_are_slow() {
    let link = TrialSetting::usual().link;
    let wide = FabricLink {
        bottleneck: 2.0 * link.port,
        ..link
    };
    let infiniband = FabricLink {
        counters: Counters::InfiniBand,
        ..wide
    };
    let thinking = Program {
        work_ns: 100_000.0,
        ..BULK
    };
    for (link, program) in [(wide, BULK), (infiniband, BULK), (link, thinking)] {
        let setting = TrialSetting::new("", link, vec![program; 4]);
        let mut host = setting.host(&[auto()]);
        assert_eq!(host.run(60), setting.host(&[]).run(60));
        assert_eq!(host.controller.interval(), Duration::from_millis(100));
    }
}

#[test]
fn congestion_that_no_delay_cures_costs_under_1_percent() {
    for setting in incurable() {
        let log = setting.host(&[auto()]).run(600);
        let part = goodput(&log) / goodput(&setting.host(&[]).run(600));
        let delayed = log.iter().filter(|round| is_delayed(round)).count();
        println!(
            "{}: {:.2}% of the goodput with no delay, delayed in {delayed} of {} rounds",
            setting.name,
            100.0 * part,
            log.len()
        );
        assert!(part >= 0.99, "{}", setting.name);
        assert!((1..log.len() / 40).contains(&delayed), "{}", setting.name);
    }
}

#[test]
fn a_sender_that_cannot_be_delayed_gains_little_from_one_that_can() {
    let outside = Program {
        cgroup: "/other",
        ..BULK
    };
    let setting = TrialSetting::new("", TrialSetting::usual().link, vec![BULK, outside]);
    let own = |limits: &[Limit]| {
        let log = setting.host(limits).run(600);
        rate_of(&log, |round| round.arrived_bytes[0])
    };
    let part = own(&[auto()]) / own(&[]);
    assert!(part >= 0.98, "{part}");
}

#[test]
fn an_unsteady_load_is_not_taken_for_a_gain() {
    let setting = &incurable()[0];
    let run = |limits: &[Limit]| {
        let mut host = setting.host(limits);
        let mut noise = Noise::seeded(setting.seed);
        let mut log = Vec::new();
        for _ in 0..600 {
            let work_ns = 30_000.0 * (0.4 * noise.normal()).exp();
            host.run_only(&[Program { work_ns, ..BULK }; 4]);
            log.extend(host.run(1));
        }
        goodput(&log)
    };
    let part = run(&[auto()]) / run(&[]);
    assert!(part >= 0.99, "{part}");
}

#[test]
fn the_delay_ends_with_the_congestion() {
    for setting in congested() {
        let mut host = setting.host(&[auto()]);
        host.run(150);
        host.fabric.link.bottleneck = 2.0 * setting.link.port;
        let log = host.run(120);
        let rounds = log.iter().rposition(is_delayed).unwrap_or(0);
        println!("{}: after {} s", setting.name, rounds / 4);
        assert!(rounds <= 4 * 61, "{}", setting.name);
    }
}

#[test]
fn the_heaviest_are_delayed_first_and_the_light_never() {
    let heavy = Program {
        queue_pairs: 16.0,
        ..BULK
    };
    let at = |rate: f64| Program {
        work_ns: BULK.message_bytes / rate * 1e9,
        queue_pairs: 8.0,
        ..BULK
    };
    let link = TrialSetting::usual().link;
    let programs = vec![heavy, at(link.bottleneck / 5.0), at(1e7), PING_PONG];
    let log = TrialSetting::new("", link, programs)
        .host(&[auto()])
        .run(120);
    assert!(median_delay_ns(&log, 0) > 0);
    assert!(log.iter().all(|round| round.delays_ns[1..] == [0; 3]));

    // Not even where it is the only one that could be.
    let outside = Program {
        cgroup: "/other",
        ..BULK
    };
    let setting = TrialSetting::new("", link, vec![outside, at(1e7), PING_PONG]);
    assert!(!setting.host(&[auto()]).run(60).iter().any(is_delayed));
}

#[test]
fn a_delay_never_takes_a_cgroup_below_its_min_rate() {
    let link = TrialSetting::usual().link;
    let promised = Program {
        cgroup: "/t/promised",
        queue_pairs: 4.0,
        ..BULK
    };
    let setting = TrialSetting::new("", link, vec![promised, BULK, BULK, BULK]);
    let run = |part: f64| {
        let guarantee = Limit {
            cgroup: promised.cgroup.into(),
            min_bytes_per_second: Some(part * link.bottleneck),
            ..Limit::default()
        };
        setting.host(&[auto(), guarantee]).run(120)
    };

    // An equal share would be a quarter.
    let log = run(0.4);
    assert!(median_delay_ns(&log, 0) > 0);
    for round in log.iter().filter(|round| round.delays_ns[0] > 0) {
        let allowed = BULK.message_bytes * 1e9 / (BULK.work_ns + round.delays_ns[0] as f64);
        assert!(allowed >= 0.4 * link.bottleneck, "{round:?}");
    }
    assert!(run(2.0).iter().all(|round| round.delays_ns[0] == 0));
}

#[test]
fn a_fixed_delay_is_a_floor_and_no_delay_is_above_the_bound() {
    let log = TrialSetting::usual().host(&[auto(), fixed(5000)]).run(120);
    assert_eq!(log.iter().map(|round| round.delays_ns[0]).min(), Some(5000));
    assert!(median_delay_ns(&log, 0) > 20_000);

    let slow = FabricLink {
        bottleneck: 1e8,
        ..TrialSetting::usual().link
    };
    let setting = TrialSetting::new("", slow, vec![sized(1024); 2]);
    let log = setting.host(&[auto()]).run(120);
    let longest = log.iter().map(|round| round.delays_ns[0]).max();
    assert_eq!(longest, Some(LONGEST_AUTO_DELAY_NS));
}

#[test]
fn observe_shows_the_first_delay_that_would_be_tried_and_changes_nothing() {
    let setting = TrialSetting::usual();
    let enforced = setting.host(&[auto()]).run(5);
    let first_ns = enforced
        .iter()
        .find(|round| is_delayed(round))
        .unwrap()
        .delays_ns[0];

    let enforce = Enforce::Observe;
    let mut host = setting.host(&[Limit { enforce, ..auto() }]);
    assert_eq!(host.run(60), setting.host(&[]).run(60));
    let shown = host.tuner.delays();
    assert_eq!(shown.len(), setting.programs.len());
    assert!(shown[0].delay_ns.abs_diff(first_ns) < first_ns / 20);

    host.fabric.link.bottleneck = 2.0 * setting.link.port;
    host.run(1);
    assert!(host.tuner.delays().is_empty());
}
