//! The links and programs that the delay is tried on.

use cordon_model::rdma::limit::Limit;

use super::fabric::{Counters, FabricLink};
use super::host::{CongestedHost, Program};

const GBIT: f64 = 1e9 / 8.0;

/// As `ib_write_bw` is by default.
pub const BULK: Program = Program {
    cgroup: "/t/bulk",
    message_bytes: 65536.0,
    threads: 1.0,
    queue_pairs: 1.0,
    queue_depth: 128.0,
    work_ns: 200.0,
};
pub const PING_PONG: Program = Program {
    cgroup: "/t/ping",
    message_bytes: 64.0,
    queue_depth: 1.0,
    work_ns: 3000.0,
    ..BULK
};

/// With no delay it loses about a tenth, which is what CoRD gained.
const LINK: FabricLink = FabricLink {
    port: 100.0 * GBIT,
    bottleneck: 60.0 * GBIT,
    noise: 0.01,
    overshoot: 0.004,
    packets_in_flight: 32.0,
    cable_loss: 0.0,
    has_rivals: false,
    counters: Counters::Both,
};

#[derive(Clone)]
pub struct TrialSetting {
    pub name: &'static str,
    pub link: FabricLink,
    pub programs: Vec<Program>,
    pub seed: u8,
}

impl TrialSetting {
    pub fn new(name: &'static str, link: FabricLink, programs: Vec<Program>) -> Self {
        let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
        Self {
            name,
            link,
            programs,
            seed,
        }
    }

    pub fn usual() -> Self {
        Self::new("4 senders", LINK, vec![BULK; 4])
    }

    pub fn host(&self, limits: &[Limit]) -> CongestedHost {
        CongestedHost::new(self.link, &self.programs, limits, self.seed)
    }
}

pub fn sized(kibibytes: u32) -> Program {
    Program {
        message_bytes: f64::from(kibibytes) * 1024.0,
        ..BULK
    }
}

fn with_link(name: &'static str, change: fn(&mut FabricLink)) -> TrialSetting {
    let mut setting = TrialSetting::usual();
    setting.name = name;
    change(&mut setting.link);
    setting
}

pub fn congested() -> Vec<TrialSetting> {
    let threaded = Program {
        threads: 8.0,
        queue_pairs: 8.0,
        ..BULK
    };
    let crowded = Program {
        threads: 64.0,
        ..threaded
    };
    let busy = Program {
        work_ns: 1200.0,
        ..sized(4)
    };
    let mixed = vec![sized(1024), threaded, BULK, sized(8), PING_PONG];
    let mut settings = vec![
        TrialSetting::usual(),
        TrialSetting::new("1 sender", LINK, vec![BULK]),
        TrialSetting::new("24 senders", LINK, vec![BULK; 24]),
        TrialSetting::new("4 KiB messages, with work between", LINK, vec![busy; 4]),
        TrialSetting::new("1 MiB messages", LINK, vec![sized(1024); 4]),
        TrialSetting::new("8 threads each", LINK, vec![threaded; 2]),
        TrialSetting::new("mixed senders", LINK, mixed),
        with_link("25 Gbit/s", |link| {
            link.port = 25.0 * GBIT;
            link.bottleneck = 10.0 * GBIT;
        }),
        with_link("400 Gbit/s", |link| {
            link.port = 400.0 * GBIT;
            link.bottleneck = 300.0 * GBIT;
            link.packets_in_flight = 128.0;
        }),
        with_link("mild", |link| link.overshoot = 0.001),
        with_link("severe", |link| link.overshoot = 0.03),
        with_link("noisy", |link| {
            link.noise = 0.03;
            link.overshoot = 0.01;
        }),
        with_link("only CNPs counted", |link| {
            link.counters = Counters::OnlyCnps;
        }),
        with_link("only retransmissions counted", |link| {
            link.counters = Counters::OnlyRetransmissions;
        }),
        with_link("with a bad cable too", |link| link.cable_loss = 0.001),
        TrialSetting::new("64 threads", LINK, vec![crowded]),
    ];
    for (offset, setting) in (0..).zip(&mut settings) {
        setting.seed += offset;
    }
    settings
}

pub fn incurable() -> Vec<TrialSetting> {
    vec![
        with_link("a bad cable", |link| {
            link.bottleneck = 2.0 * link.port;
            link.cable_loss = 0.005;
        }),
        with_link("other hosts' traffic", |link| link.has_rivals = true),
        with_link("a healthy full link further on", |link| {
            link.overshoot = 0.0;
            link.packets_in_flight = 1.0;
            link.counters = Counters::InfiniBand;
        }),
    ]
}
