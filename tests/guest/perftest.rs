//! Runs perftest, whose bytes are the independent truth.

use std::sync::atomic::{AtomicU16, Ordering};

use crate::common::*;

pub struct Perftest {
    /// Where the client's rows are expected.
    pub client_command: String,
    server: Background,
}

impl Perftest {
    /// Starts the server side of, say, `ib_write_bw -s 64 -n 100`.
    pub fn serve(sandbox: &Sandbox, test: &str) -> Self {
        Self::between(sandbox, test, "rxe0", "rxe0")
    }

    /// The same, with the client on one device and the server on another.
    pub fn between(sandbox: &Sandbox, test: &str, client: &str, server: &str) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(18515);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let command = format!("{test} -x 1 -F -p {port}");
        let server = sandbox.spawn(&format!("{command} -d {server}"));
        let listening = format!(":{port:04X} 00000000:0000 0A");
        eventually("perftest listens", || {
            std::fs::read_to_string("/proc/net/tcp")
                .unwrap()
                .contains(&listening)
        });
        Self {
            client_command: format!("{command} -d {client} 192.0.2.1"),
            server,
        }
    }

    pub fn server_pid(&self) -> u32 {
        self.server.pid()
    }

    pub fn finish(self) {
        self.server.finish();
    }
}
