//! Writes a trace in Perfetto's own format, as a stream.
//!
//! A trace is a list of packets. One describes a *track*, which is a row of the time line, and
//! others put slices, instants and counter values on it. Perfetto sorts packets by time as it loads
//! them, so they can be written as they come. It pairs each end of a slice with the latest
//! beginning on the same track, so the slices of one track must not overlap.
//!
//! Each job turns its own events into tracks, as a [`TrackSource`].

mod interning;
mod messages;

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;

use cordon_model::{Event, printable};

use self::interning::{Interner, TextKind};
use self::messages::{
    AnnotationValue, COUNTER, CounterDescriptor, DebugAnnotation, INCREMENTAL_STATE_CLEARED,
    INSTANT, NEEDS_INCREMENTAL_STATE, PACKET_TAG, SLICE_BEGIN, SLICE_END, TracePacket, TrackEvent,
};
pub use self::messages::{ProcessDescriptor, ThreadDescriptor, TrackDescriptor};

/// All packets are in one sequence, and so share their interned texts. Perfetto's own service has
/// the number 1.
const SEQUENCE: u32 = 2;
/// Packets are written in pieces of this size.
const BUFFER_BYTES: usize = 64 << 10;
/// Perfetto's times are signed.
const LATEST_NS: u64 = i64::MAX as u64;

/// What a job registers in order to appear in a trace. It follows one run.
pub trait TrackSource {
    fn observe(&mut self, event: &Event, scope: &TraceScope, trace: &mut TraceWriter);
    /// The run has ended.
    fn finish(&mut self, _scope: &TraceScope, _trace: &mut TraceWriter) {}
}

/// Where the current run lies on the trace's time line, and what the report's filters select.
pub struct TraceScope<'a> {
    pub run_start_ns: u64,
    /// The latest time that any call or tick has had.
    pub now_ns: u64,
    pub window: Range<u64>,
    /// Takes a pid and a process's name.
    pub has_process: &'a dyn Fn(Option<u32>, &str) -> bool,
}

impl TraceScope<'_> {
    /// A filter by process accepts none that has neither pid nor name.
    pub fn has_every_process(&self) -> bool {
        (self.has_process)(None, "")
    }

    /// A time of the current run, on the time line.
    pub fn place(&self, since_start_ns: u64) -> u64 {
        self.run_start_ns.saturating_add(since_start_ns)
    }
}

/// What a slice or an instant says.
pub struct Mark<'a> {
    category: &'static str,
    name: Cow<'a, str>,
    arguments: Vec<MarkArgument<'a>>,
}

struct MarkArgument<'a> {
    name: &'static str,
    value: MarkValue<'a>,
}

/// A value that Perfetto shows when a slice or an instant is chosen.
pub enum MarkValue<'a> {
    Signed(i64),
    Unsigned(u64),
    Text(Cow<'a, str>),
}

impl<'a> Mark<'a> {
    pub fn new(category: &'static str, name: impl Into<Cow<'a, str>>) -> Self {
        Self {
            category,
            name: name.into(),
            arguments: Vec::new(),
        }
    }

    pub fn add(&mut self, name: &'static str, value: MarkValue<'a>) {
        self.arguments.push(MarkArgument { name, value });
    }

    pub fn add_text(&mut self, name: &'static str, text: impl Into<Cow<'a, str>>) {
        self.add(name, MarkValue::Text(text.into()));
    }
}

/// A trace that is being written. After an error it writes no more, and [`Self::finish`] gives the
/// error.
pub struct TraceWriter<'a> {
    output: &'a mut dyn Write,
    buffer: Vec<u8>,
    error: Option<io::Error>,
    texts: Interner,
    last_track: u64,
}

impl<'a> TraceWriter<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self {
            output,
            buffer: Vec::new(),
            error: None,
            texts: Interner::default(),
            last_track: 0,
        }
    }

    /// A track is made only when it has something to show.
    pub fn is_empty(&self) -> bool {
        self.last_track == 0
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// The id of a track that is yet to be described.
    pub fn new_track(&mut self) -> u64 {
        self.last_track += 1;
        self.last_track
    }

    pub fn describe(&mut self, time_ns: u64, track: TrackDescriptor) {
        let packet = TracePacket {
            track_descriptor: Some(track),
            ..TracePacket::default()
        };
        self.write(time_ns, packet);
    }

    /// Adds a track at the top level, for instants or for other tracks.
    pub fn add_named_track(&mut self, time_ns: u64, name: &str) -> u64 {
        let uuid = self.new_track();
        let track = TrackDescriptor {
            uuid,
            name: printable(name),
            ..TrackDescriptor::default()
        };
        self.describe(time_ns, track);
        uuid
    }

    pub fn add_counter_track(&mut self, time_ns: u64, parent: u64, name: &str, unit: &str) -> u64 {
        let uuid = self.new_track();
        let track = TrackDescriptor {
            uuid,
            parent_uuid: parent,
            name: printable(name),
            counter: Some(CounterDescriptor {
                unit_name: unit.into(),
            }),
            ..TrackDescriptor::default()
        };
        self.describe(time_ns, track);
        uuid
    }

    pub fn slice(&mut self, track: u64, during: Range<u64>, mark: &Mark) {
        self.write_mark(track, during.start, SLICE_BEGIN, mark);
        self.write_bare(during.end, bare_event(track, SLICE_END));
    }

    pub fn instant(&mut self, track: u64, time_ns: u64, mark: &Mark) {
        self.write_mark(track, time_ns, INSTANT, mark);
    }

    /// The value holds from this time until the track's next.
    pub fn counter(&mut self, track: u64, time_ns: u64, value: f64) {
        let event = TrackEvent {
            double_counter_value: Some(value),
            ..bare_event(track, COUNTER)
        };
        self.write_bare(time_ns, event);
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush();
        self.error.map_or(Ok(()), Err)
    }

    fn write_mark(&mut self, track: u64, time_ns: u64, kind: i32, mark: &Mark) {
        if self.texts.is_full() {
            self.texts = Interner::default();
        }
        let texts = &mut self.texts;
        let mut sequence_flags = NEEDS_INCREMENTAL_STATE;
        if texts.is_empty() {
            sequence_flags |= INCREMENTAL_STATE_CLEARED;
        }

        let mut event = bare_event(track, kind);
        event.category_iids = vec![texts.number_of(TextKind::Category, mark.category)];
        event.name_iid = texts.number_of(TextKind::EventName, &mark.name);
        for argument in &mark.arguments {
            let value = match &argument.value {
                MarkValue::Signed(number) => AnnotationValue::Int(*number),
                MarkValue::Unsigned(number) => AnnotationValue::Uint(*number),
                MarkValue::Text(text) => {
                    AnnotationValue::StringIid(texts.number_of(TextKind::AnnotationValue, text))
                }
            };
            event.debug_annotations.push(DebugAnnotation {
                name_iid: texts.number_of(TextKind::AnnotationName, argument.name),
                value: Some(value),
            });
        }
        let packet = TracePacket {
            track_event: Some(event),
            interned_data: texts.unwritten.take(),
            sequence_flags,
            ..TracePacket::default()
        };
        self.write(time_ns, packet);
    }

    fn write_bare(&mut self, time_ns: u64, event: TrackEvent) {
        let packet = TracePacket {
            track_event: Some(event),
            ..TracePacket::default()
        };
        self.write(time_ns, packet);
    }

    fn write(&mut self, time_ns: u64, mut packet: TracePacket) {
        packet.timestamp = Some(time_ns.min(LATEST_NS));
        packet.trusted_packet_sequence_id = SEQUENCE;
        prost::encoding::message::encode(PACKET_TAG, &packet, &mut self.buffer);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.error.is_none() {
            self.error = self.output.write_all(&self.buffer).err();
        }
        self.buffer.clear();
    }
}

/// An event that uses no interned text.
fn bare_event(track: u64, kind: i32) -> TrackEvent {
    TrackEvent {
        track_uuid: track,
        r#type: kind,
        ..TrackEvent::default()
    }
}
