//! The one stream that flows from the tracer to analysis, directly or through a recording.
//!
//! Recordings hold every event but calls as JSON, under the names that serde gives them here. So a
//! name never changes, and a new field needs a default. `docs/recording-format.md` has the rules.

/// Defines `Event`, with one more variant for each of the given jobs.
macro_rules! define_event {
    ($($variant:ident($job_event:ty),)*) => {
        /// Something that the tracer observed. Calls arrive in the order in which they returned.
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Event {
            /// Begins a run. Ids and times mean nothing across runs.
            Start(RunInfo),
            /// Everything up to this time has been delivered.
            Tick { time_ns: u64 },
            ClockStep(ClockStep),
            /// More events have been lost, or more threads could not be followed at all.
            Lost { events: u64, threads: u64 },
            /// Any thread's events may be missing here, as where a recording is damaged.
            Break,
            /// Something that whoever reads the results must know.
            Warning(String),
            Probe(ProbeStatus),
            Health(Box<health::Health>),

            // The syscall job's events are not nested in a variant of their own, because recordings
            // name them at the top level.
            #[serde(skip)]
            Call(Call),
            /// Comes before a thread's first call, and again when its ids or name change.
            Thread(ThreadInfo),
            /// Some of this thread's calls are missing here.
            Gap(ThreadId),
            ThreadExit(ThreadId),
            /// Additions to the graph that the kernel keeps in [`SyscallMode::Counts`].
            Edges(Vec<EdgeCount>),
            /// Calls of which only the sums are known, as from `strace -c`.
            Totals(Vec<CallTotal>),
            /// Names a sampled stack, innermost frame first. It may come after the calls that have
            /// it, and again if better names are found.
            Stack { id: StackId, frames: Vec<Frame> },
            /// What a descriptor is, learnt otherwise than from the call that made it.
            Descriptor(DescriptorInfo),
            /// The target's threads have used this much more CPU time, the tracer's cost included.
            Cpu { time_ns: u64 },
            /// Comes now and then for each thread, and just before its `ThreadExit`.
            ThreadTimes(ThreadTimes),
            /// Comes when that call returns or the run ends, before any other call of its thread.
            EarlierCall(Box<EarlierCall>),
            /// A call that has begun and has yet to return. It comes at most once for a call, and
            /// does not count as one. For a call that began before tracing, `start_ns` is 0.
            InProgress(Box<Call>),
            CommandLine(Box<CommandLine>),
            /// Comes between its thread's calls, in its place.
            Signal(Box<DeliveredSignal>),
            /// Comes after the thread's last call, and before its `ThreadExit`.
            ThreadEnding(ThreadEnding),

            $($variant($job_event),)*
        }
    };
}

pub(crate) use define_event;
