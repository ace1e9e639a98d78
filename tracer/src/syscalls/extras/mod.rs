//! The [`Extras`](cordon_model::Extras) of calls: what a listing shows beyond what the analysis
//! needs.
//!
//! They come by two roads. Registers are small, and lie in the call's own record in its batch.
//! Strings, structures and the names of descriptors are gathered by `extras.h`, which follows a
//! plan for each call, and sends them through the ring buffer as a list of items. Those wait in
//! their thread's [`ExtrasQueue`] until the call is due.

mod items;
mod leftovers;
mod links;
mod plans;
mod registers;

use std::collections::VecDeque;

use cordon_model::{Call, Extras};

pub use self::items::{add_item, message_fields};
pub use self::links::forget_links;
pub use self::plans::{PlanTable, steps_of};
pub use self::registers::{Registers, add_registers, needs_registers};
use crate::core::abi;

/// How many of the extras to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtrasLevel {
    Nothing,
    /// For a recording: numbers, strings and socket addresses, and the name of each descriptor as
    /// it is made. The commonest calls have none.
    Essential,
    /// For a listing: structures too, and the name of each descriptor as it is used.
    Everything,
}

/// In place of the start time of a call that began before tracing did.
pub const EARLIER_CALL: u64 = 0;

/// The items of one thread's calls, until the calls are emitted.
#[derive(Default)]
pub struct ExtrasQueue {
    waiting: VecDeque<CallItems>,
    /// How many records have come, to compare with the number that the kernel has sent.
    pub received: u64,
    /// The calls whose items did not fit in the ring buffer, since this was last taken.
    pub incomplete_calls: u64,
}

/// One record from the ring buffer.
struct CallItems {
    start_ns: u64,
    bytes: Box<[u8]>,
}

impl ExtrasQueue {
    pub fn accept(&mut self, header: &abi::extras_header, items: &[u8]) {
        self.received += 1;
        self.waiting.push_back(CallItems {
            start_ns: header.start_ns,
            bytes: items.into(),
        });
    }

    /// Gives a call the items that have come for it. `start_ns` is on the kernel's clock. Those of
    /// earlier calls are dropped, since the calls were lost.
    pub fn fill(&mut self, call: &mut Call, start_ns: u64) {
        while self.first_start_ns().is_some_and(|first| first < start_ns) {
            self.waiting.pop_front();
        }
        for record in &self.waiting {
            if record.start_ns != start_ns {
                break;
            }
            items::add_items(call, &record.bytes);
        }
    }

    /// Drops the items of a call that has ended.
    pub fn release(&mut self, start_ns: u64) {
        while self.first_start_ns() == Some(start_ns) {
            self.waiting.pop_front();
        }
    }

    fn first_start_ns(&self) -> Option<u64> {
        self.waiting.front().map(|record| record.start_ns)
    }
}

fn extras_of(call: &mut Call) -> &mut Extras {
    call.extras.get_or_insert_default()
}
