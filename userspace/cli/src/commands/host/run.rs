//! `cordon run`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;
use cordon_model::api::{DEFAULT_SOCKET, SOCKET_VARIABLE};
use cordon_tracer::become_command;
use cordon_tracer::cgroup::Cgroups;
use cordon_tracer::rdma::gate::LIBRARY;

use super::SocketArg;
use crate::output::Output;

#[derive(Args)]
pub struct Run {
    /// Start it in this cgroup, which is made if need be
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// Print the gate library's path, for a launcher's LD_PRELOAD
    #[arg(long, conflicts_with_all = ["cgroup", "command"])]
    print_preload: bool,
    #[command(flatten)]
    socket: SocketArg,
    #[arg(value_name = "CMD", trailing_var_arg = true, required_unless_present = "print_preload")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<u8> {
        if self.print_preload {
            return Output::Stdout.deliver(&format!("{}\n", LIBRARY.path()?.display())).map(|()| 0);
        }
        // The command may change its directory.
        let socket = cordon_tracer::Socket::path_for_command(&self.socket.path)?;
        let failure = become_command(&self.command, |command| {
            if socket.as_os_str() != DEFAULT_SOCKET || std::env::var_os(SOCKET_VARIABLE).is_some() {
                command.env(SOCKET_VARIABLE, socket);
            }
            LIBRARY.inject(command)?;
            self.cgroup.iter().try_for_each(|path| Cgroups::find()?.place(std::process::id(), path))
        });
        Err(failure.into())
    }
}
