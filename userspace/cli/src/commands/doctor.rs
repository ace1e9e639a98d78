//! `cordon doctor`.

use anyhow::Result;
use clap::Args;
use cordon_daemon::client::doctor::Diagnosis;
use cordon_model::{ProbeState, ProbeStatus, printable};
use serde_json::json;

use super::TextOrJson;
use crate::failure::{FAILURE, SUCCESS};
use crate::output::print;
use crate::target::SocketArg;

#[derive(Args)]
pub struct DoctorArgs {
    /// Send known traffic on this RDMA device, and show what each source sees of it
    #[arg(long, value_name = "DEVICE")]
    selftest: Option<String>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: TextOrJson,
    #[command(flatten)]
    socket: SocketArg,
}

impl DoctorArgs {
    pub fn run(self) -> Result<u8> {
        let Diagnosis { checks, has_failed } = match &self.selftest {
            Some(device) => Diagnosis::of_device(device, &self.socket.path)?,
            None => Diagnosis::of_host(&self.socket.client()),
        };
        print(&match self.format {
            TextOrJson::Text => checks.iter().map(line).collect(),
            TextOrJson::Json => format!("{:#}\n", json!({ "checks": checks })),
        })?;
        Ok(if has_failed { FAILURE } else { SUCCESS })
    }
}

fn line(check: &ProbeStatus) -> String {
    let verdict = match check.state {
        ProbeState::Active => "ok",
        ProbeState::Absent => "absent",
        ProbeState::Failed => "FAILED",
    };
    format!(
        "{verdict:7} {:11} {}\n",
        check.name,
        printable(&check.detail)
    )
}
