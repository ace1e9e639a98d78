//! Starts the daemon's parts in order, and stops them in the reverse.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use cordon_enforce::{AbortOnPanic, Enforcer, LimitReporter};
use cordon_model::Event;
use cordon_model::rdma::limit::Limits;
use cordon_model::syscalls::calibration::Calibration;
use cordon_pipeline::collector::{Collector, LimitHook};
use cordon_pipeline::{Filter, Horizon, Pipeline, Recording, Sinks};
use cordon_tracer::core::session::Session;
use cordon_tracer::core::socket::Socket;
use cordon_tracer::core::supervisor::SignalRole;
use cordon_tracer::rdma;

use crate::policy::reload::PolicyWatcher;
use crate::server::serve;
use crate::state::{ApiState, LimitControls};
use crate::{CheckedSettings, DaemonLog};

/// A daemon whose probes are attached and whose limits are in force.
pub struct Service {
    socket: Socket,
    metrics_port: Option<TcpListener>,
    state: ApiState,
    enforcer: Option<Enforcer>,
    collector: Collector,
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
        let sinks = Sinks {
            pipeline: Pipeline::with(Horizon::Live, &rules, costs, Filter::default()),
            recording,
        };

        let watcher = PolicyWatcher::open(settings.policy.as_deref())?;
        settings.options.check_privilege()?;
        let socket = Socket::bind(&settings.socket, "stop it, or choose another --socket")?;
        let metrics_port = settings.metrics_address.map(listen).transpose()?;

        // The limits are in force before a command that is the target can send.
        let mut enforcer = None;
        let mut controls = None;
        let target = settings.options.target.clone();
        if let Some(options) = settings.options.get_mut::<rdma::Options>() {
            let started = Enforcer::start(&target, &settings.socket, watcher.policy())?;
            options.registrar = started.registrar();
            options.always_gate = settings.policy.is_some();
            controls = Some(LimitControls {
                enforcer: started.handle(),
                reloader: watcher.spawn(started.handle())?,
            });
            enforcer = Some(started);
        }

        let hook = enforcer.as_ref().map(ReporterHook::boxed);
        let collector = Collector::spawn(Session::start(settings.options)?, sinks, hook)?;
        Ok(Self {
            socket,
            metrics_port,
            state: ApiState::new(collector.handle(), controls, settings.metrics),
            enforcer,
            collector,
        })
    }

    /// Serves until the target ends or a signal comes, and gives the exit status.
    pub fn run(self, log: &DaemonLog) -> Result<u8> {
        let served = serve(&self.socket, self.metrics_port, self.state, log);
        drop(self.socket);
        // This lifts every limit, pause and freeze.
        drop(self.enforcer);
        let supervisor = self.collector.stop()?;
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
