//! The work that `cordon helper NAME ARGUMENT...` can do. `core::helper` starts such a process.

use crate::core::error::{Error, Result};
use crate::rdma::handover::keeper;
use crate::rdma::verbs;

pub fn run(words: &[String]) -> Result<()> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        [verbs::LOCATE_HELPER, device] => verbs::print_locations(device),
        [verbs::LOOPBACK_HELPER, device, way] => verbs::send_loopback(device, way),
        [verbs::LOOPBACK_RATE_HELPER, device] => verbs::print_loopback_rate(device),
        [keeper::HELPER] => keeper::run().map_err(Error::io("keep the gates' regions")),
        _ => Err(Error::Unavailable(
            "this command is for cordon's own use".into(),
        )),
    }
}
