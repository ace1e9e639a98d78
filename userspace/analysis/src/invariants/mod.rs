//! The checker of lock and reference-count invariants.
//!
//! Every front end (the preloaded library, uprobes, the kernel's probes) feeds it the same steps.
//! `checker` sends each to `locks`, `balances` or `contention`. What they find is put into words by
//! `wording`, and collected in `findings`. `hangs` judges the wait-for graph of the live program.

mod abandoned;
mod balances;
mod checker;
mod checkpoint;
mod contention;
mod findings;
mod hangs;
mod latent;
mod locks;
mod orders;
mod origins;
mod reference_count;
mod suppress;
mod wording;

use crate::core::account::NewAccount;

pub const ACCOUNT: NewAccount = || Box::<checker::Checker>::default();
