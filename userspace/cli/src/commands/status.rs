//! `cordon status`.

use anyhow::Result;
use clap::Args;
use cordon_dashboards::rdma::own_status;
use cordon_tracer::core::user_names::await_user_name;

use super::TextOrJson;
use crate::failure::SUCCESS;
use crate::output::print;
use crate::target::{SocketArg, user};

#[derive(Args)]
pub struct StatusArgs {
    /// Show what this user would see; for root and the `cordon` group
    #[arg(long, value_name = "NAME|UID", value_parser = user)]
    user: Option<u32>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: TextOrJson,
    #[command(flatten)]
    socket: SocketArg,
}

impl StatusArgs {
    pub fn run(self) -> Result<u8> {
        let mut status = self.socket.client().own_status(self.user)?;
        // The daemon never waits for a name.
        if status.user == status.uid.to_string() {
            status.user = await_user_name(status.uid);
        }
        print(&match self.format {
            TextOrJson::Text => own_status::text(&status),
            TextOrJson::Json => serde_json::to_string_pretty(&status)? + "\n",
        })?;
        Ok(SUCCESS)
    }
}
