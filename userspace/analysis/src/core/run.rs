//! What belongs to the run rather than to a job: its clock, losses, warnings and probes.

use cordon_model::health::Health;
use cordon_model::snapshot::SCHEMA;
use cordon_model::{Event, ProbeStatus, Snapshot};

/// How long a live view keeps the rows of a process that has exited.
pub(crate) const LINGER_NS: u64 = 60_000_000_000;
/// More than a screen holds.
const LIVE_ROWS: usize = 50;

/// How far back a snapshot looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Horizon {
    /// Rates are those of the last second, and processes leave a minute after they exit.
    Live,
    /// Rates are averages over the run, and nothing leaves by age.
    Whole,
}

impl Horizon {
    /// How many rows a list that can grow long may have. A live snapshot is made and sent several
    /// times a second, so it must stay small.
    pub fn most_rows(self) -> usize {
        match self {
            Self::Live => LIVE_ROWS,
            Self::Whole => usize::MAX,
        }
    }
}

/// The part of the time line that `--from` and `--to` choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
}

/// The state that every account shares.
///
/// A stream may hold several runs, as when a report reads several files. Each run's times count
/// from its own start, so they are moved onto one time line, where the runs follow one another.
pub struct RunState {
    horizon: Horizon,
    window: TimeRange,
    targets: Vec<String>,
    /// When the current run began.
    start_ns: u64,
    now_ns: u64,
    lost_events: u64,
    lost_threads: u64,
    warnings: Vec<String>,
    probes: Vec<ProbeStatus>,
    health: Option<Health>,
}

impl RunState {
    pub fn new(horizon: Horizon) -> Self {
        Self {
            horizon,
            window: TimeRange::default(),
            targets: Vec::new(),
            start_ns: 0,
            now_ns: 0,
            lost_events: 0,
            lost_threads: 0,
            warnings: Vec::new(),
            probes: Vec::new(),
            health: None,
        }
    }

    #[must_use]
    pub fn within(self, window: TimeRange) -> Self {
        Self { window, ..self }
    }

    /// `None` if the whole run is wanted.
    pub fn window(&self) -> Option<TimeRange> {
        (self.window != TimeRange::default()).then_some(self.window)
    }

    /// How much of the window has passed.
    fn length_ns(&self) -> u64 {
        let end_ns = self.now_ns.min(self.window.to_ns.unwrap_or(u64::MAX));
        end_ns.saturating_sub(self.window.from_ns.unwrap_or(0))
    }

    fn is_past_window(&self) -> bool {
        self.window.to_ns.is_some_and(|to_ns| self.now_ns >= to_ns)
    }

    pub fn horizon(&self) -> Horizon {
        self.horizon
    }

    /// The latest time that any call or tick has had.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// How long the current run has lasted.
    pub fn elapsed_ns(&self) -> u64 {
        self.now_ns - self.start_ns
    }

    /// The time over which to average rates. `None` in a live view, which shows recent rates.
    pub fn whole_run_ns(&self) -> Option<u64> {
        (self.horizon == Horizon::Whole).then(|| self.length_ns())
    }

    /// A live view drops the rows of whatever ended before this time. `None` if no row ever leaves.
    pub fn forget_before_ns(&self) -> Option<u64> {
        (self.horizon == Horizon::Live).then(|| self.now_ns.saturating_sub(LINGER_NS))
    }

    /// Adds a warning to every later snapshot, once.
    pub fn warn(&mut self, text: &str) {
        if !self.warnings.iter().any(|known| known == text) {
            self.warnings.push(text.into());
        }
    }

    /// The place of a time of the current run on the time line.
    #[inline]
    pub fn place(&self, since_start_ns: u64) -> u64 {
        self.start_ns.saturating_add(since_start_ns)
    }

    /// Moves the clock on to a time of the current run, and gives that time's place on the time
    /// line.
    #[inline]
    pub(crate) fn advance(&mut self, since_start_ns: u64) -> u64 {
        let time_ns = self.place(since_start_ns);
        self.now_ns = self.now_ns.max(time_ns);
        time_ns
    }

    pub(crate) fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(run) => {
                self.start_ns = self.now_ns;
                if !self.targets.contains(&run.target) {
                    self.targets.push(run.target.clone());
                }
            }
            Event::Lost { events, threads } => {
                self.lost_events = self.lost_events.saturating_add(*events);
                self.lost_threads = self.lost_threads.saturating_add(*threads);
            }
            Event::Probe(status) => self.update_probe(status),
            Event::Health(_) if self.is_past_window() => {}
            Event::Health(health) => self.health = Some((**health).clone()),
            Event::Warning(text) => self.warn(text),
            _ => {}
        }
    }

    fn update_probe(&mut self, status: &ProbeStatus) {
        let is_past_window = self.is_past_window();
        let mut probes = self.probes.iter_mut();
        match probes.find(|known| known.name == status.name) {
            Some(_) if is_past_window => {}
            Some(known) => *known = status.clone(),
            None => self.probes.push(status.clone()),
        }
    }

    /// A snapshot with the run's own keys. `fill_jobs` adds the rest.
    pub(crate) fn snapshot(&self, fill_jobs: impl FnOnce(&mut Snapshot)) -> Snapshot {
        let mut snapshot = Snapshot {
            schema: SCHEMA,
            target: self.targets.join(", "),
            duration_ns: self.length_ns(),
            from_ns: self.window.from_ns.unwrap_or(0).min(self.now_ns),
            lost_events: self.lost_events.saturating_add(self.lost_threads),
            warnings: self.warnings.clone(),
            probes: self.probes.clone(),
            health: self.health.clone(),
            ..Snapshot::default()
        };
        fill_jobs(&mut snapshot);
        if self.lost_threads > 0 {
            snapshot.warnings.push(format!(
                "{} threads were not traced: the kernel had no memory for them",
                self.lost_threads
            ));
        }
        snapshot
    }
}
