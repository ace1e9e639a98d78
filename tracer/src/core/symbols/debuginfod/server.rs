//! Downloads debug files from one server.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use std::{env, fs};

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::cache::DebugCache;
use super::{DebugRequest, ServerNews};

/// As in elfutils.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// Without `DEBUGINFOD_MAXSIZE`, this keeps a broken server from filling the disk.
const DEFAULT_MAX_BYTES: u64 = 4 << 30;
const CHUNK_BYTES: usize = 64 << 10;

const NOT_FOUND: u16 = 404;
/// How elfutils' server refuses a file that is over the size that the request gave.
const NOT_ACCEPTABLE: u16 = 406;

/// What elfutils' variables ask of each download.
#[derive(Clone)]
pub struct ServerSettings {
    /// For connecting, and for each silence after that.
    timeout: Option<Duration>,
    whole_time: Option<Duration>,
    max_bytes: u64,
    /// Lines of `Name: value`.
    headers: String,
}

/// One server, and what its thread needs.
pub struct DebugServer {
    url: String,
    settings: ServerSettings,
    cache: Arc<DebugCache>,
    news: Sender<ServerNews>,
}

#[derive(Debug, thiserror::Error)]
enum DownloadError {
    #[error("it has no such file")]
    NotFound,
    #[error("the file is larger than DEBUGINFOD_MAXSIZE allows")]
    TooLarge,
    #[error("it sent a file with another build ID")]
    WrongFile,
    #[error("it answered with HTTP status {0}")]
    Status(u16),
    #[error("{0}")]
    Transfer(#[from] io::Error),
    #[error("{0}")]
    Unreachable(ureq::Error),
}

impl ServerSettings {
    pub fn from_environment(warnings: &mut Vec<String>) -> Self {
        // Zero or less means no limit.
        let mut limit = |name: &str| {
            let text = env::var(name).ok().filter(|text| !text.is_empty())?;
            let Ok(number) = text.trim().parse::<i64>() else {
                warnings.push(format!(
                    "{name} is ignored, since `{text}` is no whole number"
                ));
                return None;
            };
            Some(u64::try_from(number).ok().filter(|&number| number > 0))
        };
        let seconds = |count: u64| Duration::from_secs(count.min(u32::MAX.into()));
        let timeout = limit("DEBUGINFOD_TIMEOUT");
        let headers_file = env::var_os("DEBUGINFOD_HEADERS_FILE");
        Self {
            timeout: timeout.map_or(Some(DEFAULT_TIMEOUT), |limit| limit.map(seconds)),
            whole_time: limit("DEBUGINFOD_MAXTIME").flatten().map(seconds),
            max_bytes: limit("DEBUGINFOD_MAXSIZE")
                .flatten()
                .unwrap_or(DEFAULT_MAX_BYTES),
            headers: headers_file
                .and_then(|path| fs::read_to_string(path).ok())
                .unwrap_or_default(),
        }
    }

    fn agent(&self) -> Agent {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum ciphers, but is quick to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("cordon/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(self.timeout)
            .timeout_per_read(self.timeout)
            .timeout_global(self.whole_time)
            .build()
            .new_agent()
    }
}

impl DebugServer {
    pub fn new(
        url: &str,
        settings: ServerSettings,
        cache: Arc<DebugCache>,
        news: Sender<ServerNews>,
    ) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self {
            url: format!("{scheme}{}", url.trim_end_matches('/')),
            settings,
            cache,
            news,
        }
    }

    /// Answers each request in turn. A server that cannot be reached is not tried again.
    pub fn serve(self, queue: Receiver<Arc<DebugRequest>>) {
        let agent = self.settings.agent();
        let mut is_reachable = true;
        let mut has_warned = false;
        for request in queue {
            if is_reachable && !request.is_settled() {
                match self.download(&agent, &request) {
                    Ok(()) => {}
                    Err(DownloadError::NotFound) => self.note_denial(&request),
                    Err(error) => {
                        is_reachable = !matches!(error, DownloadError::Unreachable(_));
                        if !std::mem::replace(&mut has_warned, true) {
                            self.warn(&request, &error);
                        }
                    }
                }
            }
            request.unanswered.fetch_sub(1, Ordering::SeqCst);
            if self.news.send(ServerNews::Progress).is_err() {
                return;
            }
        }
    }

    fn download(&self, agent: &Agent, request: &DebugRequest) -> Result<(), DownloadError> {
        let mut call = agent
            .get(format!(
                "{}/buildid/{}/debuginfo",
                self.url, request.build_id
            ))
            .header("X-DEBUGINFOD-MAXSIZE", self.settings.max_bytes);
        for (name, value) in self
            .settings
            .headers
            .lines()
            .filter_map(|line| line.split_once(':'))
        {
            call = call.header(name.trim(), value.trim());
        }
        let response = call.call().map_err(|error| match error {
            ureq::Error::StatusCode(NOT_FOUND) => DownloadError::NotFound,
            ureq::Error::StatusCode(NOT_ACCEPTABLE) => DownloadError::TooLarge,
            ureq::Error::StatusCode(status) => DownloadError::Status(status),
            other => DownloadError::Unreachable(other),
        })?;

        let _turn = request
            .download
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if request.is_settled() {
            return Ok(());
        }
        let file = self.receive(response.into_body())?;
        if !request.binary.is_described_by(&file) {
            return Err(DownloadError::WrongFile);
        }
        // The run may end as soon as the binary has the file, so the cache comes first.
        self.cache.keep(&request.build_id, &file);
        request.binary.adopt_debug_file(file);
        Ok(())
    }

    fn receive(&self, body: Body) -> Result<fs::File, DownloadError> {
        let mut file = self.cache.unnamed_file()?;
        let mut reader = body.into_reader();
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut room = self.settings.max_bytes;
        while let size @ 1.. = reader.read(&mut chunk)? {
            room = room
                .checked_sub(size as u64)
                .ok_or(DownloadError::TooLarge)?;
            file.write_all(&chunk[..size])?;
            self.news
                .send(ServerNews::Progress)
                .map_err(io::Error::other)?;
        }
        Ok(file)
    }

    /// A miss is remembered only if every server has said so.
    fn note_denial(&self, request: &DebugRequest) {
        if request.undenied.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.cache.remember_missing(&request.build_id);
        }
    }

    fn warn(&self, request: &DebugRequest, error: &DownloadError) {
        // The warning goes into the recording, and a URL may have a password before its host.
        let server = self.url.rsplit('@').next().unwrap_or_default();
        let _ = self.news.send(ServerNews::Warning(format!(
            "the debuginfod server {server} gave no debug file for {}: {error}",
            request.binary.path
        )));
    }
}
