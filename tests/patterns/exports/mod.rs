//! The exports, as their formats' own readers see them, and the gate for CI.

mod gate;
mod perfetto;
mod profiles;
mod stacks;

use std::fs::File;

use cordon_model::{
    Call, Event, Frame, ProcessId, RunInfo, Sample, StackId, Syscall, ThreadId, ThreadInfo,
};
use cordon_store::Writer;
use serde_json::Value;

use crate::common::Sandbox;
use crate::number;

/// Several programs, of which one has two threads and known stacks.
const WORKLOAD: &str = "sh -c 'known_stacks; ls /usr/bin | sort >/dev/null'";
const THREAD: ThreadId = ThreadId(1);
const CALL_NS: u64 = 1000;

/// A sandbox with a recording of the workload, `t`.
fn recorded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("cordon record -o t -- {WORKLOAD}"));
    sandbox
}

fn sum_of<'a>(rows: impl IntoIterator<Item = &'a Value>, key: &str) -> u64 {
    rows.into_iter().map(|row| number(&row[key])).sum()
}

/// The events of a recording that no program would give on demand. It has one thread.
struct MadeUpRun {
    events: Vec<Event>,
    now_ns: u64,
}

impl MadeUpRun {
    fn new(comm: &str) -> Self {
        let thread = ThreadInfo {
            id: THREAD,
            process: ProcessId(1),
            pid: Some(7),
            tid: Some(7),
            comm: comm.into(),
            ..ThreadInfo::default()
        };
        Self {
            events: vec![Event::Start(RunInfo::default()), Event::Thread(thread)],
            now_ns: 0,
        }
    }

    fn call(&mut self, name: &str) -> &mut Call {
        self.events.push(Event::Call(Call {
            thread: THREAD,
            syscall: Syscall::named(name).unwrap(),
            start_ns: self.now_ns,
            duration_ns: Some(CALL_NS),
            result: Some(0),
            ..Call::default()
        }));
        self.now_ns += CALL_NS;
        match self.events.last_mut() {
            Some(Event::Call(call)) => call,
            _ => unreachable!(),
        }
    }

    /// Adds a call, with a stack of its own that has one function.
    fn call_from(&mut self, name: &str, function: &str) {
        let id = StackId(self.events.len() as u32);
        self.call(name).sample = Some(Sample {
            stack: id,
            weight: 1,
            blocked_us: 0,
        });
        let frames = vec![Frame {
            function: function.into(),
            ..Frame::default()
        }];
        self.events.push(Event::Stack { id, frames });
    }

    fn save(&self, sandbox: &Sandbox, name: &str) {
        let mut writer = Writer::new(File::create(sandbox.path(name)).unwrap(), None).unwrap();
        for event in &self.events {
            writer.write(event).unwrap();
        }
        writer.finish().unwrap();
    }
}
