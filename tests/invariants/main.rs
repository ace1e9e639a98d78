//! End-to-end tests of the invariants. Their uprobes are on the tests' own processes and files
//! only.

#[path = "../common/mod.rs"]
mod common;

mod abandoned;
mod budget;
mod contention;
mod corpus;
mod endings;
mod glibc_waits;
mod goroutines;
mod hangs;
mod java;
mod latent;
mod orders;
mod outputs;
mod preload;
mod python_waits;
mod real_programs;
mod rules;
mod running;
mod runtimes;
mod standing_aside;
mod tenants;
mod verdicts;
mod waits;
