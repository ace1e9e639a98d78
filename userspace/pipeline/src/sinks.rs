//! Where the events of an analysed session go.

use std::convert::Infallible;
use std::io;

use cordon_model::Event;

use crate::{Pipeline, Recording, Rotation};

/// The analysis, and perhaps recordings behind it.
///
/// The analysis comes first because it decides what is recorded. Of a check, a recording keeps the
/// findings, and not the lock operations that led to them.
pub struct Sinks {
    pub pipeline: Pipeline,
    pub recording: Option<Recording>,
    pub rotation: Option<Rotation>,
}

impl Sinks {
    pub(crate) fn dispatch(&mut self, event: &Event) {
        self.pipeline.observe(event);
        if self.is_recording() {
            let keep = |kept: &Event| keep(kept, &mut self.recording, &mut self.rotation);
            let Ok(()) = self.pipeline.record(event, keep);
        }
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.recording.is_some() || self.rotation.is_some()
    }

    /// Drops a recording that has failed, and gives its error.
    pub(crate) fn take_recording_error(&mut self) -> Option<io::Error> {
        let failed = self.recording.take_if(|recording| recording.has_failed())?;
        failed.finish().err()
    }

    /// Writes the last findings and the end mark, or gives the error that ended the recording.
    pub(crate) fn finish_recording(&mut self) -> io::Result<()> {
        if self.is_recording() {
            let keep = |kept: &Event| keep(kept, &mut self.recording, &mut self.rotation);
            let Ok(()) = self.pipeline.finish_recording(keep);
        }
        if let Some(rotation) = self.rotation.take() {
            rotation.finish();
        }
        self.recording.take().map_or(Ok(()), Recording::finish)
    }
}

/// Each recording keeps its own error.
fn keep(
    event: &Event,
    recording: &mut Option<Recording>,
    rotation: &mut Option<Rotation>,
) -> Result<(), Infallible> {
    if let Some(recording) = recording {
        recording.write(event);
    }
    if let Some(rotation) = rotation {
        rotation.write(event);
    }
    Ok(())
}
