//! Tests that need Soft-RoCE, kprobes or the whole system. `make test` runs them in the guest, one
//! at a time.

#[path = "../common/mod.rs"]
mod common;

mod compound;
mod congestion;
mod counters;
mod deployment;
mod gate;
mod handover;
mod hardware;
mod history;
mod invariants;
mod limits;
mod linux_5_10;
mod module;
mod mpi;
mod perftest;
mod rdma;
mod slurm;
mod sources;
mod stacks;
mod status;
mod victims;
mod whole_system;
