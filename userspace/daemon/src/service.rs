//! Starts the daemon's parts in order, and stops them in the reverse.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use cordon_enforce::{AbortOnPanic, Enforcer, LimitReporter};
use cordon_model::Event;
use cordon_model::rdma::limit::Limits;
use cordon_model::syscalls::calibration::Calibration;
use cordon_pipeline::collector::{Collector, LimitHook};
use cordon_pipeline::history::JobHistory;
use cordon_pipeline::{Filter, Horizon, Pipeline, Recording, Rotation, Sinks};
use cordon_tracer::core::session::Session;
use cordon_tracer::core::socket::Socket;
use cordon_tracer::core::supervisor::SignalRole;
use cordon_tracer::rdma::handover::{Handover, HandoverGuard};
use cordon_tracer::rdma::{self, RdmaSource};

use crate::policy::reload::PolicyWatcher;
use crate::server::serve;
use crate::state::{ApiState, LimitControls};
use crate::state_dir::StateDir;
use crate::{CheckedSettings, DaemonLog};

/// A daemon whose probes are attached and whose limits are in force.
pub struct Service {
    socket: Socket,
    metrics_port: Option<TcpListener>,
    state: ApiState,
    enforcer: Option<Enforcer>,
    collector: Collector,
    handover: Option<HandoverGuard>,
    _state_dir: Option<StateDir>,
}

impl Service {
    /// Call this before starting any thread that takes signals.
    pub fn start(
        checked: CheckedSettings,
        costs: Calibration,
        recording: Option<Recording>,
    ) -> Result<Self> {
        let mut settings = checked.settings;
        settings.options.signal_role = SignalRole::Service;
        let rules = checked.syscall_rules;
        let mut sinks = Sinks {
            pipeline: Pipeline::with(Horizon::Live, &rules, costs, Filter::default()),
            recording,
            rotation: None,
        };

        let watcher = PolicyWatcher::open(settings.policy.as_deref())?;
        settings.options.check_privilege()?;
        let socket = Socket::bind(&settings.socket, "stop it, or choose another --socket")?;
        let metrics_port = settings.metrics_address.map(listen).transpose()?;
        let state_dir = settings.state_dir.as_deref().map(StateDir::claim);
        let state_dir = state_dir.transpose()?;
        if let Some(folder) = &state_dir
            && settings.recordings_bytes > 0
        {
            sinks.rotation = Some(Rotation::start(&folder.path, settings.recordings_bytes)?);
        }

        // The limits are in force before a command that is the target can send.
        let mut enforcer = None;
        let mut controls = None;
        let (mut history, mut history_feed) = (None, None);
        let mut handover = None;
        let target = settings.options.target.clone();
        if let Some(options) = settings.options.get_mut::<rdma::Options>() {
            // The NIC's counters lag behind the posts, so they would count some of a lifetime again.
            if let Some(folder) = &state_dir
                && options.source != RdmaSource::Counters
            {
                let started = handover.insert(Handover::start(&settings.socket, &folder.path));
                options.handover = Some(started.handover());
            }
            let started = Enforcer::start(&target, &settings.socket, watcher.policy())?;
            options.registrar = started.registrar();
            options.always_gate = settings.policy.is_some();
            controls = Some(LimitControls {
                enforcer: started.handle(),
                reloader: watcher.spawn(started.handle())?,
            });
            enforcer = Some(started);

            if let Some(folder) = &state_dir {
                let inherited = handover.as_ref().map(HandoverGuard::inherited_jobs);
                let (started, feed) =
                    JobHistory::start(&folder.path, inherited.unwrap_or_default())?;
                if let Some(handover) = &handover
                    && !feed.has_read_file()
                {
                    handover.disown_the_past();
                }
                options.resumed_jobs = feed.running_cgroups();
                (history, history_feed) = (Some(started), Some(feed));
            }
        }

        let hook = enforcer.as_ref().map(ReporterHook::boxed);
        let session = Session::start(settings.options)?;
        let collector = Collector::spawn(session, sinks, hook, history_feed)?;
        Ok(Self {
            socket,
            metrics_port,
            state: ApiState::new(collector.handle(), controls, history, settings.metrics),
            enforcer,
            collector,
            handover,
            _state_dir: state_dir,
        })
    }

    /// Serves until the target ends or a signal comes, and gives the exit status.
    pub fn run(self, log: &DaemonLog) -> Result<u8> {
        let history = self.state.history.clone();
        let served = serve(&self.socket, self.metrics_port, self.state, log);
        drop(self.socket);
        // This lifts every limit, pause and freeze.
        drop(self.enforcer);
        let stopped = self.collector.stop();
        let is_saved = history.is_some_and(|history| history.close());
        if is_saved && let Some(handover) = &self.handover {
            handover.note_saved();
        }
        let supervisor = stopped?;
        served?;
        Ok(supervisor.wait()?)
    }
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot serve metrics on {address}"))
}

/// Plugs the limit reporter into the collector's thread.
struct ReporterHook {
    reporter: LimitReporter,
    /// A panic on that thread must abort. A daemon that is killed leaves each sender its share,
    /// where one that stops in order lifts every limit.
    _abort_on_panic: AbortOnPanic,
}

impl ReporterHook {
    fn boxed(enforcer: &Enforcer) -> Box<dyn LimitHook> {
        Box::new(Self {
            reporter: enforcer.limit_reporter(),
            _abort_on_panic: AbortOnPanic,
        })
    }
}

impl LimitHook for ReporterHook {
    fn observe(&mut self, event: &Event) {
        self.reporter.observe(event);
    }

    fn end_round(&mut self) -> Vec<Event> {
        self.reporter.poll()
    }

    fn limits(&mut self) -> Limits {
        self.reporter.limits()
    }
}
