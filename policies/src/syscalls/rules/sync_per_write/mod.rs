//! A wait for the disk after each small amount written.
//!
//! A process is followed from its first sync, which is the one that a fix would keep. Its calls on
//! files are held, and the next sync takes those on the same file: they show how much was written.
//! It goes by process, because Go and Node write in one thread and sync in another.
//!
//! A sync counts if little was written and it comes soon after the last. One that follows a pause
//! longer than itself is on a timer, or its program has time to spare.

mod stores;

use cordon_analysis::bounded::hash_of;
use cordon_analysis::{FileId, ResolvedCall, RunFacts, TracedFile};
use cordon_model::linux::{ETIMEDOUT, MS_SYNC, O_CREAT, O_DSYNC, SYNC_FILE_RANGE_WAIT_AFTER};
use cordon_model::syscalls::Candidate;
use cordon_model::{FileKind, Op, ProcessId, ThreadId, Timeout, time_text};
use rustc_hash::FxHashMap;

use crate::syscalls::context::{Delay, HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::timing::{DelayClock, MS, drop_empty_times, held_up_ns, keep_what_held_up};

pub const RULE: RuleDefinition = RuleDefinition::of::<SyncPerWrite>(
    "sync-per-write",
    "The program waits for the disk after each small write.",
)
.for_ops(&[Op::Sync, Op::Write, Op::WriteAt]);

/// Beyond this, the time of a sync goes mostly to the data, which any fix must still write.
const SMALL_BYTES: u64 = 256 << 10;
/// What writing a byte will still cost, on a disk that takes 1 GB a second.
const DISK_NS_PER_BYTE: f64 = 1.0;
/// Syncs that are further apart than this are periodic, unless they take half of the time.
const LONGEST_GAP_NS: u64 = 100 * MS;
/// Where there are no times, a sync after more writes than this is taken to be for a batch.
const MOST_UNTIMED_WRITES: usize = 64;
/// An `msync` names a range, and not what is dirty in it. One this quick had little to write.
const QUICK_MSYNC_NS: u64 = 5 * MS;
/// Some process must have made this many hasty syncs that had something to write.
const LEAST_IN_ONE_PROCESS: u64 = 8;
/// A process that makes more calls on files than this with no sync is no longer followed.
const MAX_HELD: usize = 512;
/// Of the writes to other files, this many are kept past a sync, for those files' own syncs.
const KEPT_WRITES: usize = 32;
/// How the names of storage under /dev begin. The rest are serial ports, buses and the like.
const STORAGE_DEVICES: &[&str] = &[
    "bcache", "block/", "dasd", "disk/", "dm-", "drbd", "hd", "loop", "mapper/", "md", "mmcblk",
    "nbd", "nvme", "pmem", "rbd", "sd", "shm/", "vd", "xvd", "zd", "zram", "zvol/",
];

#[derive(Default)]
struct SyncPerWrite {
    processes: FxHashMap<ProcessId, SyncingProcess>,
    /// Scratch space, kept so that no sync allocates.
    taken: Vec<HeldCall>,
    syncs: u64,
    syncs_ns: u64,
    most_in_one_process: u64,
}

#[derive(Default)]
struct SyncingProcess {
    held: Vec<FileCall>,
    last_sync: LastSync,
    last_writer: ThreadId,
    /// How long the threads that write and sync have waited for timers since the last sync.
    paused_ns: u64,
    /// The subject that was last seen to be an SQLite database.
    database: Option<u64>,
    clock: DelayClock,
    /// Those that counted, but for the syncs of folders.
    hasty_syncs: u64,
}

#[derive(Default)]
struct LastSync {
    thread: ThreadId,
    end_ns: u64,
    file: Option<FileId>,
    /// Only if it counted.
    fix: Option<&'static Fix>,
    /// That of the last sync with something to write.
    written_subject: u64,
}

struct FileCall {
    call: HeldCall,
    subject: u64,
    is_write: bool,
    blocked_ns: u64,
}

/// What was done to a file since its last sync.
#[derive(Default)]
struct Unsynced {
    writes: usize,
    bytes: u64,
    work_ns: f64,
    blocked_ns: u64,
}

impl ConsolidationRule for SyncPerWrite {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        if is_sync(call) {
            self.add_sync(call, context);
        } else if self.processes.is_empty() {
            return;
        } else if let Some(process) = self.processes.get_mut(&call.process) {
            process.add(call);
            if process.held.len() > MAX_HELD {
                self.processes.remove(&call.process);
            }
        }
        context.want_every_call(!self.processes.is_empty());
    }

    fn process_done(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        // A server syncs a few files in each of its processes as it starts and stops.
        if self.most_in_one_process < LEAST_IN_ONE_PROCESS.min(candidate.occurrences) {
            return None;
        }
        drop_empty_times(&mut candidate);
        keep_what_held_up(&mut candidate, run);
        if self.syncs_ns > 0 {
            let each = time_text(self.syncs_ns / self.syncs.max(1));
            let problem = RULE.problem.trim_end_matches('.');
            let with_time = format!("{problem}, for {each} on average.");
            candidate.advice = candidate.advice.replacen(RULE.problem, &with_time, 1);
        }
        Some(candidate)
    }
}

impl SyncPerWrite {
    fn add_sync(&mut self, sync: &ResolvedCall, context: &mut RuleContext) {
        let is_first = !self.processes.contains_key(&sync.process);
        let process = self.processes.entry(sync.process).or_default();
        let subject = subject_of(sync).unwrap_or_default();
        let unsynced = process.take_calls(subject, sync, &mut self.taken);
        let counts = !is_first && process.is_hasty(sync, &unsynced);
        let fix = counts.then(|| process.fix(sync, subject, &unsynced));
        let is_repeated = process.last_sync.file == sync.file.map(|file| file.id);
        process.end_sync(sync, subject, &unsynced, fix);
        let Some(fix) = fix else { return };

        process.hasty_syncs += u64::from(unsynced.writes > 0 || is_repeated);
        self.most_in_one_process = self.most_in_one_process.max(process.hasty_syncs);
        let took_ns = held_up_ns(sync);
        self.syncs += 1;
        self.syncs_ns = self.syncs_ns.saturating_add(took_ns.unwrap_or(0));

        let mut calls_saved = u64::from(sync.op == Op::Sync);
        let mut saved_ns = sync.work_ns;
        let mut delay_ns = took_ns.unwrap_or(0);
        let mut still_needed_ns = 0.0;
        if stores::removes_other_calls(fix) {
            calls_saved = self.taken.len() as u64 + 1;
            saved_ns += unsynced.work_ns;
            let others_ns = unsynced.blocked_ns.saturating_add(unsynced.work_ns as u64);
            delay_ns = took_ns.map_or(0, |took_ns| took_ns.saturating_add(others_ns));
        } else {
            still_needed_ns = unsynced.bytes as f64 * DISK_NS_PER_BYTE;
            if sync.op != Op::Sync {
                saved_ns = (saved_ns - context.costs.write.time_ns(1, sync.bytes())).max(0.0);
            }
        }

        self.taken.push(HeldCall::of(sync));
        let occurrence = Occurrence {
            fix,
            sequence: &[sync.raw.syscall],
            calls: &self.taken,
            owner: sync.owner,
            file: sync.file.map(|file| &*file.name),
            calls_saved,
            saved_ns: took_ns.map(|_| saved_ns),
        };
        let delay = Delay {
            during: process.clock.ending_with(sync, delay_ns),
            saved_ns: Some((delay_ns as f64 - still_needed_ns).max(0.0)),
            other_work_ns: 0.0,
        };
        context.report_cause(occurrence, delay);
    }
}

impl SyncingProcess {
    fn add(&mut self, call: &ResolvedCall) {
        let thread = call.raw.thread;
        if is_pause(call) {
            if thread == self.last_writer || thread == self.last_sync.thread {
                let paused_ns = call.raw.duration_ns.unwrap_or(u64::MAX);
                self.paused_ns = self.paused_ns.saturating_add(paused_ns);
            }
        } else if let Some(subject) = subject_of(call) {
            let is_write = matches!(call.op, Op::Write | Op::WriteAt | Op::Copy);
            if is_write {
                self.last_writer = thread;
            }
            self.held.push(FileCall {
                call: HeldCall::of(call),
                subject,
                is_write,
                blocked_ns: call.blocked_ns,
            });
        }
    }

    /// Moves the calls on the subject to `taken`, and drops most of the others.
    fn take_calls(
        &mut self,
        subject: u64,
        sync: &ResolvedCall,
        taken: &mut Vec<HeldCall>,
    ) -> Unsynced {
        let mut unsynced = Unsynced {
            writes: usize::from(sync.op != Op::Sync),
            bytes: sync.bytes(),
            ..Unsynced::default()
        };
        taken.clear();
        for held in self.held.extract_if(.., |held| held.subject == subject) {
            if held.is_write {
                unsynced.writes += 1;
                unsynced.bytes = unsynced.bytes.saturating_add(held.call.bytes);
            }
            unsynced.work_ns += held.call.work_ns;
            unsynced.blocked_ns = unsynced.blocked_ns.saturating_add(held.blocked_ns);
            taken.push(held.call.without_site());
        }
        self.held.retain(|held| held.is_write);
        self.held
            .drain(..self.held.len().saturating_sub(KEPT_WRITES));
        unsynced
    }

    /// Whether the sync comes too soon, and for too little.
    fn is_hasty(&self, sync: &ResolvedCall, unsynced: &Unsynced) -> bool {
        let took_ns = sync.raw.duration_ns.unwrap_or(0);
        let gap_ns = sync.start_ns.saturating_sub(self.last_sync.end_ns);
        if gap_ns > LONGEST_GAP_NS.max(took_ns) || self.paused_ns > took_ns {
            return false;
        }
        let Some(file) = sync.file else {
            let is_quick = sync.raw.duration_ns.is_some() && took_ns <= QUICK_MSYNC_NS;
            return sync.raw.args.len <= SMALL_BYTES || is_quick;
        };
        if unsynced.writes == 0 {
            // It is for the folder of a file that was just synced, or is simply repeated.
            return self.last_sync.fix.is_some() || self.last_sync.file == Some(file.id);
        }
        unsynced.bytes <= SMALL_BYTES && (sync.is_timed || unsynced.writes <= MOST_UNTIMED_WRITES)
    }

    fn fix(&self, sync: &ResolvedCall, subject: u64, unsynced: &Unsynced) -> &'static Fix {
        let Some(file) = sync.file else {
            return &stores::BATCH;
        };
        if let Some(fix) = stores::database_fix(&file.name) {
            fix
        } else if self.database == Some(subject) {
            &stores::SQLITE
        } else if unsynced.writes == 0 {
            self.last_sync.fix.unwrap_or(&stores::BATCH)
        } else if sync.op != Op::Sync {
            &stores::SYNC_FLAG
        } else if file.flags & O_CREAT != 0
            && self.last_sync.file != Some(file.id)
            && self.last_sync.written_subject != subject
        {
            &stores::MANY_FILES
        } else {
            &stores::BATCH
        }
    }

    fn end_sync(
        &mut self,
        sync: &ResolvedCall,
        subject: u64,
        unsynced: &Unsynced,
        fix: Option<&'static Fix>,
    ) {
        if sync.file.is_some_and(|file| file.name_hash != subject) {
            self.database = Some(subject);
        }
        self.paused_ns = 0;
        self.last_sync = LastSync {
            thread: sync.raw.thread,
            end_ns: sync.end_ns(),
            file: sync.file.map(|file| file.id),
            fix,
            written_subject: match unsynced.writes {
                0 => self.last_sync.written_subject,
                _ => subject,
            },
        };
    }
}

fn is_sync(call: &ResolvedCall) -> bool {
    let syncs = match (call.op, call.file) {
        (Op::Sync, Some(_)) => waits_for_disk(call),
        (Op::Sync, None) => call.raw.args.flags & MS_SYNC != 0,
        (Op::Write | Op::WriteAt, Some(file)) => file.flags & O_DSYNC != 0 && is_on_disk(file),
        _ => false,
    };
    syncs && call.raw.returned().is_some()
}

/// `sync_file_range` may only start the writing.
fn waits_for_disk(sync: &ResolvedCall) -> bool {
    let is_ranged = sync.raw.syscall.known_name() == Some("sync_file_range");
    !is_ranged || sync.raw.args.flags & SYNC_FILE_RANGE_WAIT_AFTER != 0
}

fn is_on_disk(file: &TracedFile) -> bool {
    if let Some(device) = file.name.strip_prefix(b"/dev/") {
        let mut names = STORAGE_DEVICES.iter();
        return names.any(|name| device.starts_with(name.as_bytes()));
    }
    !file.name.starts_with(b"/sys/") && !file.name.starts_with(b"/proc/") && !file.may_have_peer()
}

/// A sleep, or a wait whose timeout ran out.
fn is_pause(call: &ResolvedCall) -> bool {
    match call.op {
        Op::Sleep => true,
        Op::Wait => {
            call.raw.result == Some(0) && matches!(call.raw.timeout(), Some(Timeout::After(1..)))
        }
        Op::Futex => call.raw.errno() == Some(ETIMEDOUT),
        _ => false,
    }
}

/// A hash of the file that the call is about. An SQLite database and the files beside it are one.
fn subject_of(call: &ResolvedCall) -> Option<u64> {
    match (call.file, call.path) {
        (Some(file), _) if matches!(file.kind, FileKind::Named | FileKind::Unknown) => {
            Some(stores::sqlite_database(&file.name).map_or(file.name_hash, hash_of))
        }
        (None, Some(path)) => Some(hash_of(stores::sqlite_database(path).unwrap_or(path))),
        _ => None,
    }
}
