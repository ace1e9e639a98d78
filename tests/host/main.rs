//! End-to-end tests that trace only their own processes, so they are safe on any host. They need
//! root.

#[path = "../common/mod.rs"]
mod common;

mod answering;
mod contract;
mod daemon;
mod exactness;
mod extras;
mod failures;
mod gate;
mod gate_stalls;
mod inheritance;
mod launch;
mod layers;
mod lifecycle;
mod listing;
mod loss;
mod metrics;
mod monitor;
mod notation;
mod notation_tables;
mod older_systems;
mod outputs;
mod oversized;
mod pacing;
mod packaging;
mod policy_files;
mod real_programs;
mod recorded_waits;
mod reloading;
mod reports;
mod runner;
mod screens;
mod several_processes;
mod signals;
mod targets;
mod tenants;
mod terminals;
mod ucx;
