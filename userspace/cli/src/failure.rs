//! Exit statuses.

use cordon_daemon::ClientError;
use cordon_pipeline::BadInput;
use cordon_policies::file::PolicyError;
use cordon_tracer::core::error::Error as TracerError;

pub const SUCCESS: u8 = 0;
pub const FAILURE: u8 = 1;
pub const BAD_INPUT: u8 = 2;

pub fn exit_status(error: &anyhow::Error) -> u8 {
    if let Some(error) = error.downcast_ref::<TracerError>() {
        return error.exit_status();
    }
    let is_bad_request = matches!(error.downcast_ref(), Some(ClientError::BadRequest(_)));
    if is_bad_request || error.is::<BadInput>() || error.is::<PolicyError>() {
        BAD_INPUT
    } else {
        FAILURE
    }
}
