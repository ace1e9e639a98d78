//! A RoCE port behind a bottleneck, as a flow of bytes in short steps. `docs/congestion.md` states
//! the model. It knows nothing of delays.

use std::collections::BTreeMap;

pub const STEP_SECONDS: f64 = 0.01;
const PACKET_BYTES: f64 = 4096.0;
/// What the switch can hold, and from where it marks packets.
const BUFFER_PACKETS: i32 = 500;
const MARKING_PACKETS: i32 = 100;
/// A receiver sends each flow at most one CNP in 50 us.
const MOST_CNPS_PER_SECOND: f64 = 20_000.0;
/// The time constant of the bottleneck's noise.
const NOISE_SECONDS: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct FabricLink {
    /// Both in bytes a second.
    pub port: f64,
    pub bottleneck: f64,
    /// The standard deviation of the bottleneck's rate, as a part of it.
    pub noise: f64,
    /// The NIC's own congestion control lets it send this part more than the bottleneck takes.
    pub overshoot: f64,
    /// Go-back-N: what is sent again for each packet that is lost.
    pub packets_in_flight: f64,
    /// The part of the packets that a bad cable loses.
    pub cable_loss: f64,
    /// Other hosts take whatever this one leaves, so the bottleneck is always overloaded.
    pub has_rivals: bool,
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counters {
    /// CNPs and retransmissions, as on mlx5.
    Both,
    OnlyCnps,
    OnlyRetransmissions,
    /// `port_xmit_wait`, which rises whenever posts wait for the wire.
    InfiniBand,
}

/// What one sender has ready for the NIC.
#[derive(Clone, Copy)]
pub struct ReadyBytes {
    pub bytes: f64,
    pub queue_pairs: f64,
}

/// A xorshift generator.
pub struct Noise(u64);

pub struct Fabric {
    pub link: FabricLink,
    noise: Noise,
    /// In standard deviations.
    wobble: f64,
    /// The part of the last step's packets that were of use.
    efficiency: f64,
    losses: f64,
    cnps: f64,
    waits: f64,
}

impl Noise {
    pub fn seeded(seed: u8) -> Self {
        Self((u64::from(seed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// From 0 to 1.
    fn uniform(&mut self) -> f64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 as f64 / u64::MAX as f64
    }

    /// Nearly normal, with a standard deviation of 1.
    pub fn normal(&mut self) -> f64 {
        let sum: f64 = (0..4).map(|_| self.uniform()).sum();
        (sum - 2.0) * 3f64.sqrt()
    }

    /// A count of random events with this mean.
    fn count(&mut self, mean: f64) -> u64 {
        let spread = mean + mean.sqrt() * self.normal();
        (spread + self.uniform()) as u64
    }
}

/// The part of the time for which an M/M/1/K queue at this load holds at least so many packets.
fn time_above(packets: i32, load: f64) -> f64 {
    let load = if load == 1.0 { 1.0 + 1e-9 } else { load };
    let overflow = load.powi(BUFFER_PACKETS + 1);
    (load.powi(packets) - overflow) / (1.0 - overflow)
}

/// The NIC serves its queue pairs in turn.
fn share(mut bytes: f64, backlogs: &[ReadyBytes]) -> Vec<f64> {
    let per_queue_pair = |index: &usize| backlogs[*index].bytes / backlogs[*index].queue_pairs;
    let mut order: Vec<usize> = (0..backlogs.len()).collect();
    order.sort_by(|a, b| per_queue_pair(a).total_cmp(&per_queue_pair(b)));

    let mut queue_pairs: f64 = backlogs.iter().map(|backlog| backlog.queue_pairs).sum();
    let mut shares = vec![0.0; backlogs.len()];
    for index in order {
        let backlog = backlogs[index];
        shares[index] = backlog.bytes.min(bytes * backlog.queue_pairs / queue_pairs);
        bytes -= shares[index];
        queue_pairs -= backlog.queue_pairs;
    }
    shares
}

impl Fabric {
    pub fn new(link: FabricLink, seed: u8) -> Self {
        Self {
            link,
            noise: Noise::seeded(seed),
            wobble: 0.0,
            efficiency: 1.0,
            losses: 0.0,
            cnps: 0.0,
            waits: 0.0,
        }
    }

    /// The bytes of each backlog that arrive in one step.
    pub fn carry(&mut self, backlogs: &[ReadyBytes]) -> Vec<f64> {
        let link = self.link;
        let memory = (-STEP_SECONDS / NOISE_SECONDS).exp();
        self.wobble = self.wobble * memory + self.noise.normal() * (1.0 - memory * memory).sqrt();
        let room = link.bottleneck * (1.0 + link.noise * self.wobble) * STEP_SECONDS;

        let wanted: f64 = backlogs.iter().map(|backlog| backlog.bytes).sum();
        let most = (link.port * STEP_SECONDS).min(room * (1.0 + link.overshoot));
        let sent = most.min(wanted / self.efficiency);
        let load = if link.has_rivals {
            1.0 + link.overshoot
        } else {
            sent / room
        };
        let loss = time_above(BUFFER_PACKETS, load) + link.cable_loss;
        self.efficiency = (1.0 - loss) / (1.0 + (link.packets_in_flight - 1.0) * loss);

        let arrived = sent * self.efficiency;
        let flows: f64 = backlogs.iter().map(|backlog| backlog.queue_pairs).sum();
        let marked = sent / PACKET_BYTES * time_above(MARKING_PACKETS, load);
        self.losses += arrived / PACKET_BYTES * loss;
        self.cnps += marked.min(flows * MOST_CNPS_PER_SECOND * STEP_SECONDS);
        if sent == most {
            self.waits += sent / PACKET_BYTES;
        }
        share(arrived, backlogs)
    }

    /// What the port's counters have gained since this was last asked.
    pub fn take_troubles(&mut self) -> BTreeMap<String, u64> {
        let losses = ("packet_seq_err", std::mem::take(&mut self.losses));
        let cnps = ("rp_cnp_handled", std::mem::take(&mut self.cnps));
        let waits = ("port_xmit_wait", std::mem::take(&mut self.waits));
        let mut counters = match self.link.counters {
            Counters::Both => vec![losses, cnps],
            Counters::OnlyCnps => vec![cnps],
            Counters::OnlyRetransmissions => vec![losses],
            Counters::InfiniBand => vec![waits],
        };
        // What the host receives is always congested, which must make no difference.
        counters.extend([("np_cnp_sent", 5000.0), ("out_of_sequence", 500.0)]);
        let counted = |(name, mean): (&str, f64)| (name.to_owned(), self.noise.count(mean));
        counters.into_iter().map(counted).collect()
    }
}
