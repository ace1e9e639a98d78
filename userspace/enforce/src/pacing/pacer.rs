//! The daemon's end of one sender's token buckets, which `abi/pacer.h` describes.
//!
//! In each tick the governor [reads](Pacer::read) what the sender has spent, and then
//! [publishes](Pacer::publish) a new grant, which carries over the tokens that the sender has
//! saved or owes. A tenant can write anything to its gate's memory, so a [`Pacer`] keeps its own
//! copy of the grant and never reports more use than that allowed. A sender that lies can gain for
//! itself, but cannot make its siblings pay for more than its own share.

use std::io;
use std::mem::offset_of;

use cordon_model::rdma::limit::{Allowance, BYTES, MESSAGES, PerUnit, Reading, Terms};
use cordon_tracer::core::shared_memory::AtomicView;

use super::abi::{self, allowance, bucket, grant, pacer};

/// After this long without a new grant, a sender takes the daemon for dead.
const GRANT_VALIDITY_NS: u64 = 2_000_000_000;
/// The tokens that a byte costs, and a message.
const TOKEN_COST: PerUnit<f64> = [1.0, abi::PACE_MESSAGE_COST as f64];
/// No honest count falls back this far, and no honest sleep lasts this many nanoseconds.
const IMPLAUSIBLE: i64 = 1 << 40;
/// Amounts stay within these, so that sums which wrap can be compared by their difference.
const FEWEST_TOKENS: f64 = -(1i64 << 40) as f64;
const MOST_TOKENS: f64 = (1i64 << 50) as f64;

/// The buckets of one process on one device.
pub struct Pacer {
    memory: AtomicView,
    version: u64,
    /// What was last published, and the terms that it was made from.
    grant: grant,
    terms: Option<Terms>,
    read_ns: u64,
    /// The tokens of all the posts that have been let through, as the sender counts them.
    released: PerUnit<u64>,
    /// The tokens that an honest sender could still have used, as of the last reading.
    unused: PerUnit<f64>,
    throttled_ns: u64,
    /// Whether posts were waiting for tokens at the last reading.
    was_in_debt: bool,
    waiting_ns: u64,
}

impl Pacer {
    /// `memory` is at a `struct pacer`.
    pub fn new(memory: AtomicView, now_ns: u64) -> Self {
        Self {
            version: memory.load(offset_of!(pacer, version)),
            throttled_ns: memory.load(offset_of!(pacer, throttled_ns)),
            memory,
            grant: grant::default(),
            terms: None,
            read_ns: now_ns,
            released: PerUnit::default(),
            unused: PerUnit::default(),
            was_in_debt: false,
            waiting_ns: 0,
        }
    }

    /// One in the daemon's own memory, from which only its [`Spender`]s draw.
    pub fn private(now_ns: u64) -> io::Result<Self> {
        Ok(Self::new(private_memory()?, now_ns))
    }

    pub fn spender(&self) -> Spender {
        Spender::new(self.memory.clone())
    }

    pub fn published_ns(&self) -> u64 {
        self.grant.since_ns
    }

    /// What the sender has done since the last reading.
    pub fn read(&mut self, now_ns: u64) -> Reading {
        let mut reading = Reading {
            throttled_ns: self.read_sleep(),
            ..Reading::default()
        };
        for unit in [BYTES, MESSAGES] {
            if self.grant.units[unit].rate != 0 {
                self.read_bucket(unit, now_ns, &mut reading);
            }
        }
        self.note_waiting(&reading, now_ns.saturating_sub(self.read_ns));
        self.read_ns = now_ns;
        reading
    }

    /// The time in which any thread was waiting, but not for a pause, since this was last asked.
    pub fn take_waiting_ns(&mut self) -> u64 {
        std::mem::take(&mut self.waiting_ns)
    }

    /// The sender's own count is a sum over its threads, and has each nap only once it is over.
    fn note_waiting(&mut self, reading: &Reading, elapsed_ns: u64) {
        let is_in_debt = reading.spare.iter().any(|spare| *spare < 0.0);
        if self.grant.paused == 0 {
            self.waiting_ns += if is_in_debt && self.was_in_debt {
                elapsed_ns
            } else {
                elapsed_ns.min(reading.throttled_ns)
            };
        }
        self.was_in_debt = is_in_debt;
    }

    fn read_sleep(&mut self) -> u64 {
        let total_ns = self.memory.load(offset_of!(pacer, throttled_ns));
        let slept_ns = total_ns.wrapping_sub(self.throttled_ns);
        self.throttled_ns = total_ns;
        if slept_ns < IMPLAUSIBLE as u64 {
            slept_ns
        } else {
            0
        }
    }

    fn read_bucket(&mut self, unit: usize, now_ns: u64, reading: &mut Reading) {
        // In this order, a ticket taken between the two loads is never mistaken for use.
        let spent = self.spent(unit);
        let earned = self.earned(unit, now_ns);
        let spare = difference(earned, self.position(unit));

        // The tokens of posts that are still waiting are spent, but not yet used.
        let released = spent.wrapping_add_signed(spare.min(0));
        let claimed = difference(released, self.released[unit]);
        let fell_back_a_little = (-IMPLAUSIBLE..=0).contains(&claimed);
        if !fell_back_a_little {
            self.released[unit] = released;
        }

        let burst = self.grant.units[unit].burst as f64;
        let newly_earned = difference(earned, self.earned(unit, self.read_ns));
        let available = self.unused[unit] + newly_earned as f64;
        let used = (claimed as f64).min(available).max(0.0);
        self.unused[unit] = (available - used).min(burst);

        reading.used[unit] = used / TOKEN_COST[unit];
        reading.spare[unit] = (spare as f64).min(burst) / TOKEN_COST[unit];
    }

    /// Call this straight after [`read`](Self::read), with the same time.
    pub fn publish(&mut self, terms: &Terms, now_ns: u64) {
        let has_auto_delay = terms.auto_delay_ns > terms.send_delay_ns;
        let must_be_renewed =
            terms.paused || has_auto_delay || terms.allowances.iter().any(Option::is_some);
        if !must_be_renewed && self.terms.as_ref() == Some(terms) {
            return;
        }

        let mut next = grant {
            since_ns: now_ns,
            expires_ns: now_ns + GRANT_VALIDITY_NS,
            paused: terms.paused.into(),
            send_delay_ns: terms.send_delay_ns.max(terms.auto_delay_ns),
            wake_daemon: terms.wake_daemon.into(),
            units: PerUnit::default(),
        };
        for unit in [BYTES, MESSAGES] {
            if let Some(allowed) = &terms.allowances[unit] {
                next.units[unit] = self.next_allowance(unit, allowed, now_ns);
            }
        }
        self.grant = next;
        self.terms = Some(*terms);

        self.version = self.version.wrapping_add(1);
        if has_auto_delay {
            let fallback = offset_of!(pacer, fallback_delay_ns);
            self.memory.store(fallback, terms.send_delay_ns);
            let last_version = offset_of!(pacer, auto_delay_version);
            self.memory.store(last_version, self.version);
        }
        let slot = (self.version & 1) as usize;
        let offset = offset_of!(pacer, grants) + slot * size_of::<grant>();
        let words = bytemuck::cast_slice(std::slice::from_ref(&self.grant));
        self.memory.store_all(offset, words);
        self.memory.store(offset_of!(pacer, version), self.version);
    }

    fn next_allowance(&mut self, unit: usize, allowed: &Allowance, now_ns: u64) -> allowance {
        let position = self.position(unit);
        let earlier = self.grant.units[unit];
        let mut saved = 0;
        if earlier.rate == 0 {
            // The bucket starts empty, and what was spent before is not charged.
            self.released[unit] = self.spent(unit);
            self.unused[unit] = 0.0;
        } else {
            saved = difference(self.earned(unit, now_ns), position).min(earlier.burst as i64);
        }

        let correction = tokens(allowed.correction, unit);
        self.unused[unit] += correction as f64;
        allowance {
            base: position
                .wrapping_add_signed(saved)
                .wrapping_add_signed(correction),
            rate: token_rate(allowed.per_second, unit),
            fallback_rate: token_rate(allowed.fallback_per_second, unit),
            burst: tokens(allowed.burst, unit) as u64,
        }
    }

    fn earned(&self, unit: usize, now_ns: u64) -> u64 {
        // SAFETY: the function only reads the grant, at a unit that exists.
        unsafe { abi::pace_earned(&self.grant, unit as i32, now_ns) }
    }

    fn position(&self, unit: usize) -> u64 {
        let offset = bucket_offset(unit) + offset_of!(bucket, position);
        self.memory.load(offset)
    }

    fn spent(&self, unit: usize) -> u64 {
        let offset = bucket_offset(unit) + offset_of!(bucket, spent);
        self.memory.load(offset)
    }
}

/// A `struct pacer` that no other process shares.
pub(crate) fn private_memory() -> io::Result<AtomicView> {
    AtomicView::anonymous(size_of::<pacer>())
}

fn bucket_offset(unit: usize) -> usize {
    offset_of!(pacer, buckets) + unit * size_of::<bucket>()
}

/// Of two sums that wrap.
fn difference(sum: u64, other: u64) -> i64 {
    sum.wrapping_sub(other) as i64
}

fn tokens(amount: f64, unit: usize) -> i64 {
    (amount * TOKEN_COST[unit]).clamp(FEWEST_TOKENS, MOST_TOKENS) as i64
}

/// In the pacer's fixed point. It is never 0, which would be no limit.
fn token_rate(per_second: f64, unit: usize) -> u64 {
    let one = (1u64 << abi::PACE_RATE_SHIFT) as f64;
    let per_nanosecond = per_second * TOKEN_COST[unit] * one / 1e9;
    (per_nanosecond.round() as u64).max(1)
}

/// A sending thread's end of a pacer, which runs the same C as the gate and the module.
pub struct Spender {
    memory: AtomicView,
    credit: abi::credit,
}

/// A post's place in the queue for tokens.
pub struct Ticket(abi::ticket);

impl Ticket {
    /// What the post must wait, from when it took the ticket, whatever tokens there are.
    pub fn send_delay_ns(&self) -> u64 {
        self.0.not_before_ns - self.0.taken_ns
    }
}

impl Spender {
    pub(crate) fn new(memory: AtomicView) -> Self {
        // This panics unless the whole pacer is mapped, which the C code relies on.
        memory.load(size_of::<pacer>() - size_of::<u64>());
        let credit = abi::credit {
            version: u64::MAX,
            units: PerUnit::default(),
        };
        Self { memory, credit }
    }

    /// `None` if the post may go at once.
    pub fn pay(&mut self, bytes: u64, messages: u64, now_ns: u64) -> Option<Ticket> {
        let pacer = self.memory.as_ptr();
        let credit = &raw mut self.credit;
        // SAFETY: `memory` is at a whole pacer, which is made to be shared, and the credit is ours.
        unsafe {
            if abi::pace_from_credit(pacer, credit, bytes, messages) != 0 {
                return None;
            }
            let ticket = abi::pace_take_ticket(pacer, credit, bytes, messages, now_ns);
            Some(Ticket(ticket))
        }
    }

    /// How long to sleep before asking again; 0 once the post may go.
    pub fn nap_ns(&self, Ticket(ticket): &Ticket, now_ns: u64) -> u64 {
        // SAFETY: `memory` is at a whole pacer.
        unsafe { abi::pace_nap_ns(self.memory.as_ptr(), ticket, now_ns) }
    }

    pub fn should_wake_daemon(&self) -> bool {
        // SAFETY: `memory` is at a whole pacer.
        unsafe { abi::pace_should_wake(self.memory.as_ptr()) != 0 }
    }

    pub fn note_sleep(&self, nanoseconds: u64) {
        // SAFETY: `memory` is at a whole pacer.
        unsafe { abi::pace_note_sleep(self.memory.as_ptr(), nanoseconds) }
    }
}
