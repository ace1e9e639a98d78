//! What a device sent, and what its counters said of that.

use cordon_model::rdma::{CongestionSign, PortSample};

/// A link that carries this part of its rate as payload has nothing to gain.
const FULL_LINK: f64 = 0.95;
/// Congestion has eased once a kind of sign has fallen to this part, for each byte.
const EASED: f64 = 0.5;
/// After this many rounds in a row with signs, to have none is no accident.
const MANY_ROUNDS: u32 = 20;

/// One device, in one round or in several.
#[derive(Clone, Copy, Default)]
pub struct PortLoad {
    pub rounds: u32,
    rounds_with_signs: u32,
    seconds: f64,
    /// Posted, so without retransmissions.
    bytes: f64,
    /// The sum of the squares of the rounds' goodputs.
    squares: f64,
    /// By [`CongestionSign`].
    signs: [f64; 2],
    /// 0 if it is unknown.
    link_bytes_per_second: f64,
}

impl PortLoad {
    pub fn of_round<'a>(
        seconds: f64,
        bytes: f64,
        ports: impl Iterator<Item = &'a PortSample>,
    ) -> Self {
        let mut load = Self {
            rounds: 1,
            seconds,
            bytes,
            squares: (bytes / seconds).powi(2),
            ..Self::default()
        };
        for port in ports {
            load.link_bytes_per_second += port.link_bytes_per_second.unwrap_or(0.0);
            for (counter, gain) in &port.troubles {
                if let Some(sign) = CongestionSign::of(counter) {
                    load.signs[sign as usize] += *gain as f64;
                }
            }
        }
        load.rounds_with_signs = (load.all_signs() > 0.0).into();
        load
    }

    pub fn add(&mut self, later: &Self) {
        self.rounds += later.rounds;
        self.rounds_with_signs += later.rounds_with_signs;
        self.seconds += later.seconds;
        self.bytes += later.bytes;
        self.squares += later.squares;
        for (sum, signs) in self.signs.iter_mut().zip(later.signs) {
            *sum += signs;
        }
        self.link_bytes_per_second = later.link_bytes_per_second;
    }

    /// In bytes a second. Send queues are short, so what is posted is what gets through.
    pub fn goodput(&self) -> f64 {
        self.bytes / self.seconds
    }

    /// The standard deviation of the rounds' goodputs, as a part of their mean.
    pub fn noise(&self) -> f64 {
        let mean_square = self.squares / f64::from(self.rounds);
        (mean_square / self.goodput().powi(2) - 1.0).max(0.0).sqrt()
    }

    /// Whether the counters rose in every round, while the link had room.
    pub fn is_congested(&self) -> bool {
        let link = self.link_bytes_per_second;
        let is_full = link > 0.0 && self.goodput() >= link * FULL_LINK;
        self.rounds_with_signs == self.rounds && self.bytes > 0.0 && !is_full
    }

    /// One kind of sign is enough, since the other may have a cause of its own.
    pub fn has_eased_since(&self, baseline: &Self) -> bool {
        let mut kinds = self.signs.into_iter().zip(baseline.signs);
        kinds.any(|(now, before)| {
            before > 0.0 && now * baseline.bytes <= before * self.bytes * EASED
        })
    }

    pub fn has_fallen_silent_since(&self, earlier: &Self) -> bool {
        let were_steady = earlier.rounds_with_signs == earlier.rounds;
        were_steady && earlier.rounds >= MANY_ROUNDS && self.all_signs() == 0.0
    }

    fn all_signs(&self) -> f64 {
        self.signs.iter().sum()
    }
}
