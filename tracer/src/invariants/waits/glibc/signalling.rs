//! Barriers, conditions and semaphores. Any thread may release them, so they only gain a name.

use cordon_model::invariants::Wait;

use super::read_fields;
use super::site::{CallSite, WORD_BYTES};
use crate::invariants::waits::view::ProcessView;

/// Of the word that counts a barrier's finished rounds.
const ROUND_OFFSET: u64 = 4;
/// Of a condition's pair of futexes: from glibc 2.25, from 2.41, and before either.
const SIGNALS_OFFSETS: [u64; 3] = [40, 32, 0];

pub fn barrier(process: &mut ProcessView, site: &CallSite) -> Option<Wait> {
    if !site.is_in("pthread_barrier_wait") {
        return None;
    }
    let address = site.futex.address.checked_sub(ROUND_OFFSET)?;
    let [entered, released, count] = read_fields(process, address)?;
    let mut wait = on_object(process, site, "barrier", address);
    let arrived = entered.wrapping_sub(released);
    if released == site.futex.expected && arrived < count {
        wait.what += &format!(", at which {arrived} of {count} threads have arrived");
    }
    Some(wait)
}

/// Distributions have taken the newer layout into older releases. So the condition's address is
/// looked for among the waiter's own variables.
pub fn condition(process: &mut ProcessView, site: &CallSite) -> Option<Wait> {
    if !site.is_in("pthread_cond_") {
        return None;
    }
    let pair = site.futex.address & !(WORD_BYTES - 1);
    let words = site.inner_words(process);
    let mut starts = SIGNALS_OFFSETS.iter().map(|&at| pair.wrapping_sub(at));
    let address = starts.find(|start| words.contains(start));
    let address = address.unwrap_or(site.futex.address);
    Some(on_object(process, site, "condition", address))
}

pub fn semaphore(process: &mut ProcessView, site: &CallSite) -> Option<Wait> {
    let futex = site.futex;
    let [_value, waiters, sharing] = read_fields(process, futex.address)?;
    let expected_sharing = libc::FUTEX_PRIVATE_FLAG as u32 * u32::from(!futex.is_private);
    let is_semaphore = futex.expected == 0
        && futex.address.is_multiple_of(WORD_BYTES)
        && waiters > 0
        && sharing == expected_sharing
        && !site.is_on_own_variable(process);
    is_semaphore.then(|| on_object(process, site, "semaphore", futex.address))
}

fn on_object(
    process: &mut ProcessView,
    site: &CallSite,
    class: &'static str,
    address: u64,
) -> Wait {
    let name = process.variable(address);
    Wait::on_object(class, address, name, site.wakers.clone())
}
