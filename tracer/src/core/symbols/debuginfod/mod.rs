//! Fetches debug files from the servers in `DEBUGINFOD_URLS`. Without it, nothing here runs.
//!
//! Naming never waits for a server. A stack is named from what is at hand, and again if a debug
//! file arrives. Each server has a thread and a queue of its own, and every request goes to all of
//! them, so one that hangs does not keep a file from the others.

mod cache;
mod server;

use std::env;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use self::cache::DebugCache;
use self::server::{DebugServer, ServerSettings};
use super::binary::Binary;
use crate::core::threads::spawn_without_signals;

/// At the end of a run, downloads are given up once no server has sent anything for this long,
const LAST_SILENCE: Duration = Duration::from_secs(3);
/// or after this long in any case.
const LAST_WAIT: Duration = Duration::from_secs(15);

/// The client of all the servers.
pub struct Debuginfod {
    cache: Arc<DebugCache>,
    servers: Vec<Sender<Arc<DebugRequest>>>,
    news: Receiver<ServerNews>,
    /// The ids of the binaries that have been asked for.
    requested: FxHashSet<u64>,
    pending: Vec<Arc<DebugRequest>>,
    pub warnings: Vec<String>,
}

/// One binary's debug file, as all the servers' threads see it.
struct DebugRequest {
    binary: Arc<Binary>,
    build_id: String,
    /// How many servers have yet to answer, and to say that they lack the file.
    unanswered: AtomicUsize,
    undenied: AtomicUsize,
    /// Held by the thread that is downloading, so that no other fetches the file too.
    download: Mutex<()>,
}

enum ServerNews {
    Progress,
    Warning(String),
}

impl Debuginfod {
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        // Words such as `ima:enforcing` are settings of elfutils' own client.
        let urls: Vec<_> = urls
            .split_whitespace()
            .filter(|url| !url.starts_with("ima:"))
            .collect();
        if urls.is_empty() {
            return None;
        }

        let mut warnings = Vec::new();
        let cache = Arc::new(DebugCache::from_environment(&mut warnings));
        let settings = ServerSettings::from_environment(&mut warnings);
        let (reporter, news) = channel();
        let mut servers = Vec::new();
        for url in urls {
            let (requests, queue) = channel();
            let server = DebugServer::new(url, settings.clone(), cache.clone(), reporter.clone());
            if spawn_without_signals("debuginfod", move || server.serve(queue)).is_ok() {
                servers.push(requests);
            }
        }
        Some(Self {
            cache,
            servers,
            news,
            requested: FxHashSet::default(),
            pending: Vec::new(),
            warnings,
        })
    }

    /// Gives the binary its debug file at once if that is in the cache, and otherwise asks for it.
    pub fn request(&mut self, binary: &Arc<Binary>) {
        let Some(build_id) = binary.build_id.clone() else {
            return;
        };
        if !self.requested.insert(binary.id) || self.cache.is_known_missing(&build_id) {
            return;
        }
        if let Some(file) = self.cache.open(&build_id)
            && binary.adopt_debug_file(file)
        {
            return;
        }

        let request = Arc::new(DebugRequest {
            binary: binary.clone(),
            build_id,
            unanswered: self.servers.len().into(),
            undenied: self.servers.len().into(),
            download: Mutex::default(),
        });
        for server in &self.servers {
            let _ = server.send(request.clone());
        }
        self.pending.push(request);
    }

    /// Whether a debug file may yet arrive for the binary, as of the last [`poll`](Self::poll).
    pub fn is_pending(&self, binary: &Binary) -> bool {
        self.pending
            .iter()
            .any(|request| request.binary.id == binary.id)
    }

    /// Says whether any request has been settled since the last time.
    pub fn poll(&mut self) -> bool {
        let count = self.pending.len();
        self.pending.retain(|request| !request.is_settled());
        while let Ok(news) = self.news.try_recv() {
            self.take_in(news);
        }
        self.pending.len() < count
    }

    /// Waits a little for the downloads that are under way. They are unnamed files until they are
    /// whole, so those that are given up leave nothing behind.
    pub fn finish(&mut self) {
        let deadline = Instant::now() + LAST_WAIT;
        self.poll();
        while !self.pending.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(news) = self.news.recv_timeout(left.min(LAST_SILENCE))
        {
            self.take_in(news);
            self.poll();
        }
        if let Some(first) = self.pending.first() {
            let others = match self.pending.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            self.warnings.push(format!(
                "debuginfod had not sent the debug file of {}{others} when the run ended; \
                 `debuginfod-find debuginfo FILE` fetches one beforehand",
                first.binary.path
            ));
        }
        self.pending.clear();
    }

    fn take_in(&mut self, news: ServerNews) {
        if let ServerNews::Warning(text) = news {
            self.warnings.push(text);
        }
    }
}

impl DebugRequest {
    fn is_settled(&self) -> bool {
        self.binary.has_fetched_debug_file() || self.unanswered.load(Ordering::SeqCst) == 0
    }
}
