//! What every job shares.

pub mod abi;
pub mod bpf;
pub mod cgroup;
pub mod clock;
pub mod elf;
pub mod error;
pub mod feature;
pub mod files;
pub mod health;
pub mod helper;
pub mod invoker;
pub mod lookups;
pub mod native;
pub mod own_files;
pub mod preload;
pub mod probe;
pub mod process;
pub mod resident;
pub mod session;
pub mod shared_memory;
pub mod socket;
pub mod supervisor;
pub mod symbols;
pub mod target;
pub mod threads;
pub mod user_names;
