//! Keeps the governor's policy the same as the files'.
//!
//! A thread of its own polls the files' version, since their server may never answer. It loads them
//! when they have changed and then stayed the same for a moment, or when it is asked to. Files that
//! it refuses change nothing, and are not read again until they change. The exception is a file
//! that is still open for writing, which is tried at each poll, because closing it changes nothing
//! that a poll could notice.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::time::Instant;

use cordon_dashboards::rdma::limit_tables::terms;
use cordon_enforce::{EnforcerHandle, Order};
use cordon_model::printable;
use cordon_model::rdma::limit::Limit;
use cordon_policies::file::{PolicyError, PolicyFile, unreadable};
use cordon_policies::rdma::Policy;
use cordon_policies::validate;
use cordon_tracer::core::threads::spawn_without_signals;
use tokio::sync::oneshot;

use super::files::{POLL_INTERVAL, PolicyVersion, ReadFailure, read_if_whole, read_when_whole};
use super::warning_log::log_warnings;

const EMPTIED: &str = "it has become empty, as when its generator fails; if that is meant, run \
                       `cordon policy reload`";
/// How many policies may wait for their warnings to be logged.
const UNCHECKED_POLICIES: usize = 4;

type ReloadReply = oneshot::Sender<Result<(), PolicyError>>;

/// Asks the policy's thread to read the files now.
pub struct Reloader {
    requests: Sender<ReloadReply>,
}

impl Reloader {
    /// Is answered once the policy is in force, or has been refused.
    pub fn reload(&self) -> oneshot::Receiver<Result<(), PolicyError>> {
        let (reply, outcome) = oneshot::channel();
        // This cannot fail, since the thread ends only after the reloader has been dropped.
        let _ = self.requests.send(reply);
        outcome
    }
}

/// The policy in force, and what is known of its files.
pub struct PolicyWatcher {
    path: Option<PathBuf>,
    policy: Arc<Policy>,
    /// The version of the files that `policy` came from.
    accepted: PolicyVersion,
    /// The version that was last accepted, or refused for good.
    decided: PolicyVersion,
    /// The version at the last poll, and since when it has been so.
    current: PolicyVersion,
    current_since: Instant,
    /// Why the last load was refused.
    error: Option<PolicyError>,
}

impl PolicyWatcher {
    /// Loads the first policy, which is empty if there is no path.
    pub fn open(path: Option<&Path>) -> Result<Self, PolicyError> {
        let version = path.map(PolicyVersion::of).unwrap_or_default();
        let policy = validate(&read_when_whole(path)?)?;
        let mut watcher = Self {
            path: path.map(Path::to_owned),
            policy: Arc::default(),
            accepted: version.clone(),
            decided: version.clone(),
            current: version,
            current_since: Instant::now(),
            error: None,
        };
        watcher.accept(policy);
        Ok(watcher)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.clone()
    }

    /// Starts following the files. The enforcer must have the first policy already.
    pub fn spawn(self, enforcer: EnforcerHandle) -> io::Result<Reloader> {
        // Finding a policy's warnings can take long, which must not delay the next reload.
        let (unchecked, to_check) = sync_channel::<Arc<Policy>>(UNCHECKED_POLICIES);
        let first_policy = self.policy();
        spawn_without_signals("policy-warnings", move || {
            log_warnings(first_policy, &to_check);
        })?;

        let (requests, inbox) = channel();
        spawn_without_signals("policy", move || self.run(&inbox, &enforcer, &unchecked))?;
        Ok(Reloader { requests })
    }

    fn run(
        mut self,
        inbox: &Receiver<ReloadReply>,
        enforcer: &EnforcerHandle,
        unchecked: &SyncSender<Arc<Policy>>,
    ) {
        loop {
            let request = match inbox.recv_timeout(POLL_INTERVAL) {
                Ok(reply) => Some(reply),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            self.poll();
            if request.is_none() && !self.has_settled_change() {
                continue;
            }

            let loaded = self.load(request.is_some());
            self.error = loaded.clone().err();
            enforcer.set_policy_error(self.error.as_ref().map(PolicyError::to_string));
            if loaded.is_ok() {
                // This fails only as the daemon stops.
                let _ = enforcer.order(Order::Apply(self.policy())).blocking_recv();
                let _ = unchecked.try_send(self.policy());
            }
            if let Some(reply) = request {
                let _ = reply.send(loaded);
            }
        }
    }

    fn poll(&mut self) {
        let Some(path) = &self.path else { return };
        let version = PolicyVersion::of(path);
        if version != self.current {
            self.current = version;
            self.current_since = Instant::now();
        }
    }

    /// A change is left alone for a moment, since several files may be changing together.
    fn has_settled_change(&self) -> bool {
        self.current != self.decided && self.current_since.elapsed() >= POLL_INTERVAL
    }

    fn load(&mut self, was_asked: bool) -> Result<(), PolicyError> {
        let files = match &self.path {
            Some(path) => read_if_whole(path, &self.current),
            None => Ok(Vec::new()),
        };
        let is_unfinished = matches!(files, Err(ReadFailure::Unfinished(_)));
        if !is_unfinished {
            self.decided = self.current.clone();
        } else if self.decided == self.current {
            // The files must be read again, even if they do not change.
            self.decided = PolicyVersion::default();
        }

        let policy = files
            .map_err(ReadFailure::into_error)
            .and_then(|files| self.parse(&files, was_asked));
        match policy {
            Ok(policy) => {
                self.accept(policy);
                Ok(())
            }
            Err(error) => {
                let is_retry = is_unfinished && !was_asked && self.error.as_ref() == Some(&error);
                if !is_retry {
                    tracing::error!("{error}; the earlier policy stays in force");
                }
                Err(error)
            }
        }
    }

    /// A file that has become empty lifts its limits only if somebody asks for the reload.
    fn parse(&self, files: &[PolicyFile], was_asked: bool) -> Result<Policy, PolicyError> {
        if !was_asked && let Some(path) = self.current.emptied_since(&self.accepted) {
            return Err(unreadable(path)(io::Error::other(EMPTIED)));
        }
        validate(files)
    }

    fn accept(&mut self, policy: Policy) {
        if let Some(path) = &self.path {
            log_changes(path, self.policy.limits(), policy.limits());
        }
        self.policy = Arc::new(policy);
        self.accepted = self.current.clone();
    }
}

fn log_changes(path: &Path, old: &[Limit], new: &[Limit]) {
    let old_lines: BTreeSet<_> = old.iter().map(describe).collect();
    let new_lines: BTreeSet<_> = new.iter().map(describe).collect();
    for limit in old_lines.difference(&new_lines) {
        tracing::info!("policy: removed {limit}");
    }
    for limit in new_lines.difference(&old_lines) {
        tracing::info!("policy: added {limit}");
    }
    let count = new.len();
    tracing::info!("policy: loaded {count} limits from {}", path.display());
}

/// In the words that `cordon policy check` prints.
fn describe(limit: &Limit) -> String {
    printable(&format!("{}: {}", limit.cgroup, terms(limit)))
}
