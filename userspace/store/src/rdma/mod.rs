//! What is particular to RDMA: the history of jobs.

pub mod history;
