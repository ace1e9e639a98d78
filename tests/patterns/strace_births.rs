//! Which process a thread of a strace log belongs to, when children run before their `clone`s
//! return.

use std::collections::BTreeMap;

use cordon_model::Event;
use cordon_store::strace::read_strace;
use proptest::prelude::*;

use crate::seeded;

const FIRST: u32 = 100;

/// By thread id.
type Family = BTreeMap<u32, Membership>;

/// A thread's process, and that process's parent.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Membership {
    pid: u32,
    parent: Option<u32>,
}

/// What a thread does next, unless it is inside a `clone`, which then returns.
#[derive(Clone, Copy, Debug)]
enum NextCall {
    MakeThread,
    Fork,
    Other,
}

fn imported(log: &str) -> Family {
    let mut threads = Vec::new();
    let import = read_strace("log", log.as_bytes(), |event| {
        if let Event::Thread(info) = event {
            threads.push(info);
        }
    });
    assert_eq!(import.unwrap().skipped_lines, 0);

    let pid_of = |process| {
        let mut own = threads.iter().filter(|info| info.process == process);
        own.find_map(|info| info.pid)
    };
    let mut family = Family::new();
    for info in &threads {
        if let (Some(tid), Some(pid)) = (info.tid, pid_of(info.process)) {
            let parent = pid_of(info.parent);
            family.insert(tid, Membership { pid, parent });
        }
    }
    family
}

/// Writes a log as strace would, and knows the truth about it.
struct LogWriter {
    on_terminal: bool,
    says_attached: bool,
    log: String,
    family: Family,
    /// The child of each thread that is inside a `clone`.
    cloning: BTreeMap<u32, u32>,
    /// The threads that have had a line.
    shown: Vec<u32>,
}

impl LogWriter {
    fn new(on_terminal: bool, says_attached: bool) -> Self {
        let first = Membership {
            pid: FIRST,
            parent: None,
        };
        Self {
            on_terminal,
            says_attached,
            log: String::new(),
            family: Family::from([(FIRST, first)]),
            cloning: BTreeMap::new(),
            shown: vec![FIRST],
        }
    }

    fn next_tid(&self) -> u32 {
        FIRST + self.family.len() as u32
    }

    fn add_line(&mut self, tid: u32, call: NextCall) {
        self.add_prefix(tid);
        if let Some(child) = self.cloning.remove(&tid) {
            self.log += &format!("<... clone resumed>) = {child}\n");
            return;
        }
        let own = self.family[&tid];
        match call {
            NextCall::MakeThread => self.begin_clone(tid, "CLONE_THREAD", own),
            NextCall::Fork => {
                let child = Membership {
                    pid: self.next_tid(),
                    parent: Some(own.pid),
                };
                self.begin_clone(tid, "SIGCHLD", child);
            }
            NextCall::Other => self.log += "getpid() = 1\n",
        }
    }

    fn add_prefix(&mut self, tid: u32) {
        if !self.shown.contains(&tid) {
            self.shown.push(tid);
            if self.says_attached {
                self.log += &format!("strace: Process {tid} attached\n");
            }
        }
        if !self.on_terminal {
            self.log += &format!("{tid} ");
        } else if self.shown.len() > 1 {
            self.log += &format!("[pid {tid}] ");
        }
    }

    fn begin_clone(&mut self, tid: u32, flags: &str, membership: Membership) {
        let child = self.next_tid();
        self.cloning.insert(tid, child);
        self.family.insert(child, membership);
        self.log += &format!("clone(flags={flags} <unfinished ...>\n");
    }
}

fn any_call() -> impl Strategy<Value = NextCall> {
    prop::sample::select(&[NextCall::MakeThread, NextCall::Fork, NextCall::Other][..])
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn each_thread_belongs_to_the_clone_that_returns_it(
        steps in prop::collection::vec((0..1000usize, any_call()), 0..40),
        on_terminal in any::<bool>(),
        says_attached in any::<bool>(),
        line_end in prop::sample::select(&["\n", "\r\n\r\n"][..]),
    ) {
        let mut writer = LogWriter::new(on_terminal, says_attached);
        writer.add_line(FIRST, NextCall::Fork);
        for (choice, call) in steps {
            let tid = FIRST + (choice % writer.family.len()) as u32;
            writer.add_line(tid, call);
        }
        // Each thread shows itself, and each `clone` returns.
        for tid in (FIRST..writer.next_tid()).rev() {
            writer.add_line(tid, NextCall::Other);
        }

        let log = writer.log.replace('\n', line_end);
        prop_assert_eq!(imported(&log), writer.family, "{}", writer.log);
    }
}

#[test]
fn past_the_look_ahead_the_oldest_clone_is_taken_for_the_parent() {
    const LINE: &str = "3 getpid()  = 2\n";
    let parent_after = |mib: usize| {
        let calls = LINE.repeat((mib << 20) / LINE.len());
        let log = format!(
            "1 fork() = 2\n1 fork( <unfinished ...>\n2 fork( <unfinished ...>\n\
             {calls}2 <... fork resumed>) = 3\n"
        );
        imported(&log)[&3].parent
    };
    assert_eq!(parent_after(3), Some(2));
    assert_eq!(parent_after(5), Some(1));
}

#[test]
fn a_runtimes_thread_is_known_by_the_name_that_it_sets() {
    let findings = |name: &str| {
        let start = format!(
            r#"1 clone(child_stack=0x7f00, flags=CLONE_VM|CLONE_THREAD) = 2;
               2 prctl(PR_SET_NAME, {name}) = 0"#
        );
        let calls = crate::written::log(&start, "2 sched_yield() = 0", 100);
        let snapshot = crate::written::analyse_plainly(&calls);
        snapshot.syscalls.candidates.len()
    };
    assert_eq!(findings(r#""worker""#), 1);
    assert_eq!(findings(r#""C2 CompilerThre"..."#), 0);
}
