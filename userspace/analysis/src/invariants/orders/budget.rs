//! A token bucket of search steps, which each new order adds to.
//!
//! The searches of a whole run therefore take time in proportion to its orders, and no one of them
//! keeps cordon from its signals for more than a moment. A step is a look at one edge.

const CAPACITY: usize = 600_000;

/// A search gave up, so there may be a cycle that it did not find.
#[derive(Debug)]
pub struct OutOfBudget;

/// How much searching may still be done.
pub struct SearchBudget {
    steps: usize,
}

impl Default for SearchBudget {
    fn default() -> Self {
        Self { steps: CAPACITY }
    }
}

impl SearchBudget {
    pub fn earn(&mut self, steps: usize) {
        self.steps = CAPACITY.min(self.steps + steps);
    }

    /// Pays for work before it is done. Work that is refused costs nothing.
    pub fn spend(&mut self, steps: usize) -> Result<(), OutOfBudget> {
        self.steps = self.steps.checked_sub(steps).ok_or(OutOfBudget)?;
        Ok(())
    }

    /// Pays for work that cannot be refused.
    pub fn spend_up_to(&mut self, steps: usize) {
        self.steps = self.steps.saturating_sub(steps);
    }
}
