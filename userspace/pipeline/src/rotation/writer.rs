//! The thread that writes the rotating recordings.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use cordon_model::api::READER_GROUP;
use cordon_model::{ClockStep, Event, ProbeState, ProbeStatus};
use cordon_store::Writer;
use cordon_tracer::core::threads::spawn_without_signals;
use jiff::Timestamp;
use nix::unistd::Group;

use super::RECORDING_STATUS;
use super::batch::{RecordingOpening, SecondBatch, stored};
use super::disk::RecordingFolder;
use crate::files::moment;

/// So that an idle host's files are by day too.
const LONGEST_FILE: Duration = Duration::from_secs(24 * 3600);
/// A directory service may never answer, and the first file waits only this long for it.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RotationWriter {
    path: PathBuf,
    budget_bytes: u64,
    wants_opening: Arc<AtomicBool>,
    statuses: Sender<ProbeStatus>,
    readers: Option<u32>,
    current: Option<PartFile>,
    /// What the last status said was wrong.
    error: Option<String>,
}

/// The file that is being written.
struct PartFile {
    folder: RecordingFolder,
    file: File,
    /// Blocks are made in memory, so that room is found before any is written.
    encoder: Writer<Vec<u8>>,
    start: Timestamp,
    /// Where it begins in the run, and where it has come to.
    offset_ns: u64,
    reached_ns: u64,
    bytes: u64,
    /// It ends at this size, or at this length.
    most_bytes: u64,
    longest: Duration,
}

impl RotationWriter {
    pub fn new(
        path: PathBuf,
        budget_bytes: u64,
        wants_opening: Arc<AtomicBool>,
        statuses: Sender<ProbeStatus>,
    ) -> Self {
        Self {
            path,
            budget_bytes,
            wants_opening,
            statuses,
            readers: None,
            current: None,
            error: None,
        }
    }

    pub fn run(mut self, seconds: Receiver<SecondBatch>) {
        let (found, group) = channel();
        // Without the group, the files are the owner's alone.
        let _ = spawn_without_signals("recording-group", move || {
            if let Ok(Some(readers)) = Group::from_name(READER_GROUP) {
                let _ = found.send(readers.gid.as_raw());
            }
        });
        self.readers = group.recv_timeout(LOOKUP_TIMEOUT).ok();

        for second in seconds {
            self.readers = self.readers.or(group.try_recv().ok());
            if let Err(error) = self.write(second) {
                // What came next would follow a torn block.
                self.current = None;
                self.report_failure(error.to_string());
            }
            let wants_opening = self.current.as_ref().is_none_or(PartFile::should_end);
            self.wants_opening.store(wants_opening, Ordering::Relaxed);
        }
        if let Some(last) = self.current.take() {
            last.finish();
        }
    }

    fn write(&mut self, second: SecondBatch) -> io::Result<()> {
        let step = second.step;
        if let Some(file) = &mut self.current {
            let follows =
                file.reached_ns == second.began_ns && step.is_none_or(|step| step.corrects_earlier);
            if follows && let Some(step) = step {
                file.correct_start(step)?;
            }
            if follows && (second.opening.is_none() || !file.should_end()) {
                return file.append(second.events, second.ended_ns);
            }
        }
        let credit_bytes = self.current.take().map_or(0, PartFile::finish);
        // Without an opening this second is lost, and the next has one.
        let Some(opening) = second.opening else {
            return Ok(());
        };

        let mut folder = RecordingFolder::open(&self.path, self.readers, self.budget_bytes)?;
        folder.credit_bytes = credit_bytes;
        let mut file = PartFile::begin(folder, opening, second.began_ns)?;
        file.append(second.events, second.ended_ns)?;
        self.current = Some(file);
        self.error = None;
        self.report(
            ProbeState::Active,
            format!("recording in {}", self.path.display()),
        );
        Ok(())
    }

    fn report_failure(&mut self, error: String) {
        if self.error.as_ref() != Some(&error) {
            let detail = format!(
                "nothing is being recorded in {}: {error}",
                self.path.display()
            );
            self.report(ProbeState::Failed, detail);
            self.error = Some(error);
        }
    }

    fn report(&self, state: ProbeState, detail: String) {
        // This fails only once the daemon has stopped waiting for this thread.
        let _ = self
            .statuses
            .send(ProbeStatus::new(RECORDING_STATUS, state, detail));
    }
}

impl PartFile {
    fn begin(
        mut folder: RecordingFolder,
        opening: RecordingOpening,
        offset_ns: u64,
    ) -> io::Result<Self> {
        let start = moment(opening.run.started_unix_ns);
        let mut events = vec![Event::Start(opening.run)];
        events.extend(opening.events);
        events.push(Event::Tick { time_ns: 0 });
        let mut encoder = Writer::new(Vec::new(), None)?;
        encoder.write_together(&events)?;
        let head = mem::take(encoder.output());
        let bytes = head.len() as u64;

        folder.make_room(bytes)?;
        let mut file = folder.create(start)?;
        if let Err(error) = file.write_all(&head) {
            folder.remove(start)?;
            return Err(error);
        }
        let mut part = Self {
            // At least half of a file is news.
            most_bytes: folder.file_bytes()?.max(2 * bytes),
            folder,
            file,
            encoder,
            start,
            offset_ns,
            reached_ns: offset_ns,
            bytes,
            longest: LONGEST_FILE,
        };
        part.note_start(start);
        Ok(part)
    }

    /// A reader takes each moment from the file that began last before it. So this one ends where
    /// an older one begins, as one may after the clock has been set back.
    fn note_start(&mut self, start: Timestamp) {
        self.start = start;
        let next = self.folder.next_start_after(start);
        let until_next = next.map(|next| start.duration_until(next).unsigned_abs());
        self.longest = until_next.map_or(LONGEST_FILE, |time| time.min(LONGEST_FILE));
    }

    fn correct_start(&mut self, step: ClockStep) -> io::Result<()> {
        let started_unix_ns = step.started_unix_ns.saturating_add(self.offset_ns);
        self.put(&[Event::ClockStep(ClockStep {
            started_unix_ns,
            ..step
        })])?;
        self.folder.rename(self.start, moment(started_unix_ns))?;
        self.note_start(moment(started_unix_ns));
        Ok(())
    }

    fn append(&mut self, events: Vec<Event>, ended_ns: u64) -> io::Result<()> {
        self.reached_ns = ended_ns;
        self.put(&stored(events, self.offset_ns))
    }

    fn put(&mut self, events: &[Event]) -> io::Result<()> {
        self.encoder.write_together(events)?;
        let blocks = mem::take(self.encoder.output());
        self.folder.make_room(blocks.len() as u64)?;
        self.bytes += blocks.len() as u64;
        self.file.write_all(&blocks)
    }

    fn should_end(&self) -> bool {
        let is_deleted = self.file.metadata().is_ok_and(|found| found.nlink() == 0);
        let length = Duration::from_nanos(self.reached_ns - self.offset_ns);
        is_deleted || self.bytes >= self.most_bytes || length >= self.longest
    }

    /// Gives the folder's credit. A part reads the same without its end mark, so errors are ignored.
    fn finish(mut self) -> u64 {
        if let Ok(end) = self.encoder.into_finished()
            && self.folder.make_room(end.len() as u64).is_ok()
        {
            let _ = self.file.write_all(&end);
        }
        self.folder.credit_bytes
    }
}
