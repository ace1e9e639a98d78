//! The account of system calls: totals, the graph of consecutive calls, and what each call acted
//! on. Start at `account`.

pub mod account;
mod by_syscall;
mod calls;
mod cost;
pub mod diff;
pub mod files;
pub mod filter;
mod graph;
mod hotspots;
pub mod mining;
pub mod observer;
pub mod open_paths;
mod own_code;
pub mod paths;
mod process_tree;
mod processes;
mod python_site;
pub mod relay;
mod requests;
mod runtimes;
pub mod sites;
pub mod stacks;
mod timeline;
mod traced_file;
mod wall;
