//! A running total, and its rate.

use cordon_model::NS_PER_SECOND;

const WINDOW_NS: u64 = 1_000_000_000;
/// A rate over less than this says more about when the samples fell than about the sender.
const SHORTEST_WINDOW_NS: u64 = 200_000_000;

/// Adds up an amount, and measures its rate over windows of about a second. The first window is
/// shorter, so that a rate appears soon.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    total: u64,
    window: Option<WindowStart>,
    recent: Option<f64>,
    peak: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
struct WindowStart {
    time_ns: u64,
    total: u64,
}

impl Meter {
    pub fn add(&mut self, amount: u64) {
        self.total = self.total.saturating_add(amount);
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// For a total that is known to have been 0 at `zero_ns`, so that what came before its first
    /// tick is in a rate too.
    pub fn tick_from_zero(&mut self, zero_ns: u64, now_ns: u64) {
        self.window.get_or_insert(WindowStart {
            time_ns: zero_ns.max(now_ns.saturating_sub(WINDOW_NS)),
            total: 0,
        });
        self.tick(now_ns);
    }

    pub fn tick(&mut self, now_ns: u64) {
        let now = WindowStart {
            time_ns: now_ns,
            total: self.total,
        };
        let start = *self.window.get_or_insert(now);
        let elapsed_ns = now_ns.saturating_sub(start.time_ns);
        let window_ns = match self.recent {
            Some(_) => WINDOW_NS,
            None => SHORTEST_WINDOW_NS,
        };
        if elapsed_ns < window_ns {
            return;
        }
        self.recent = per_second(self.total - start.total, elapsed_ns);
        if self.recent > self.peak {
            self.peak = self.recent;
        }
        self.window = Some(now);
    }

    /// The highest rate of any window.
    pub fn peak(&self) -> Option<f64> {
        self.peak
    }

    /// The same, where a total that no window has yet is taken to have come in the shortest.
    pub fn peak_so_far(&self) -> f64 {
        let of_first_window = || per_second(self.total, SHORTEST_WINDOW_NS);
        let peak = self.peak.filter(|&peak| peak > 0.0);
        peak.or_else(of_first_window).unwrap_or_default()
    }

    /// The average over a whole run of the given length, or else the rate in the last window.
    pub fn rate(&self, whole_run_ns: Option<u64>) -> Option<f64> {
        whole_run_ns.map_or(self.recent, |length_ns| per_second(self.total, length_ns))
    }
}

/// To two decimal places.
fn per_second(amount: u64, nanoseconds: u64) -> Option<f64> {
    const HUNDREDTHS: f64 = 100.0;
    if nanoseconds == 0 {
        return None;
    }
    let rate = amount as f64 * NS_PER_SECOND as f64 / nanoseconds as f64;
    Some((rate * HUNDREDTHS).round() / HUNDREDTHS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_before_the_first_tick_is_in_the_rate_for_one_second() {
        let mut meter = Meter::default();
        meter.add(300);
        let rates = [0, 1, 2, 3, 4].map(|quarter| {
            meter.tick_from_zero(0, 9 * WINDOW_NS + quarter * WINDOW_NS / 4);
            meter.rate(None).unwrap()
        });
        assert_eq!(rates, [300.0, 300.0, 300.0, 300.0, 0.0]);
    }
}
