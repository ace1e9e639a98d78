//! Rounds on a fake NIC, and the real code on a mock sysfs and in a folder of its own.

mod claims;
mod fake_nic;
mod finding;
mod restoring;
mod selftest;
