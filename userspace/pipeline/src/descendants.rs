//! Notices that a run goes on only for the descendants of its first processes.

use std::time::{Duration, Instant};

use cordon_tracer::core::session::Progress;

/// How long descendants may outlive the first process before the user learns why cordon goes on.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Decides when to tell the user.
#[derive(Default)]
pub(crate) struct DescendantNotice {
    /// When the target's first process was found to have left descendants behind.
    first_process_ended: Option<Instant>,
    is_given: bool,
}

impl DescendantNotice {
    /// Gives the count of their threads, once.
    pub fn take_if_due(&mut self, progress: Progress) -> Option<usize> {
        let Progress::Descendants(threads) = progress else {
            return None;
        };
        let since = self.first_process_ended.get_or_insert_with(Instant::now);
        if self.is_given || since.elapsed() <= QUIET_WAIT {
            return None;
        }
        self.is_given = true;
        Some(threads)
    }
}
