//! A profile for `go tool pprof`, and for the services that take its format.
//!
//! Each row of the snapshot's `stacks` is one sample. Its program is its outermost frame, and its
//! system call the innermost. pprof prints names as it finds them, so they are escaped here.

mod messages;

use std::io::{self, Write};

use cordon_model::syscalls::StackRow;
use cordon_model::{Frame, Snapshot, printable};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use self::messages::{
    Profile, ProfileFunction, ProfileLabel, ProfileLine, ProfileLocation, ProfileMapping,
    ProfileSample, ValueType,
};
use super::folded::placeholder;
use crate::core::report::cautions;

const NANOSECONDS: &str = "nanoseconds";

/// One of the values that each sample has.
struct SampleType {
    name: &'static str,
    unit: &'static str,
    figure: fn(&StackRow) -> u64,
}

const CALLS: SampleType = SampleType {
    name: "calls",
    unit: "count",
    figure: |row| row.calls,
};
const CPU: SampleType = SampleType {
    name: "cpu",
    unit: NANOSECONDS,
    figure: |row| row.on_cpu_ns,
};
const BLOCKED: SampleType = SampleType {
    name: "blocked",
    unit: NANOSECONDS,
    figure: |row| row.blocked_ns,
};
/// The time that the report's answer is about. Idle waits would hide it in any pool of threads.
const BUSY: SampleType = SampleType {
    name: "busy",
    unit: NANOSECONDS,
    figure: |row| {
        let held_ns = row.blocked_ns.saturating_sub(row.idle_ns);
        row.on_cpu_ns.saturating_add(held_ns)
    },
};

/// Writes the profile, gzipped. It has only the sample types that the trace shows.
pub fn write_pprof(snapshot: &Snapshot, output: &mut dyn Write) -> io::Result<()> {
    let rows = &snapshot.syscalls.stacks;
    let mut types = vec![CALLS];
    if rows.iter().any(|row| row.on_cpu_ns > 0) {
        types.push(CPU);
    }
    if snapshot.syscalls.wall.blocked_ns.is_some() {
        types.push(BLOCKED);
    }
    let mut builder = ProfileBuilder::new();
    if rows.iter().any(|row| (BUSY.figure)(row) > 0) {
        types.push(BUSY);
        builder.profile.default_sample_type = builder.string(BUSY.name);
    } else {
        builder.profile.default_sample_type = builder.string(CALLS.name);
    }

    for sample_type in &types {
        let value_type = ValueType {
            r#type: builder.string(sample_type.name),
            unit: builder.string(sample_type.unit),
        };
        builder.profile.sample_type.push(value_type);
    }
    // pprof takes the first mapping for the one program that was profiled.
    builder.mapping(&snapshot.target);
    for row in rows {
        builder.add_sample(row, &types);
    }
    for caution in cautions(snapshot) {
        let comment = builder.string(&format!("warning: {caution}"));
        builder.profile.comment.push(comment);
    }
    builder.profile.duration_nanos = signed(snapshot.duration_ns);

    let mut gzip = GzEncoder::new(output, Compression::default());
    gzip.write_all(&builder.profile.encode_to_vec())?;
    gzip.try_finish()
}

/// A profile, and the ids of what its tables have so far.
#[derive(Default)]
struct ProfileBuilder {
    profile: Profile,
    strings: FxHashMap<String, i64>,
    /// By the string of the module's path.
    mappings: FxHashMap<i64, u64>,
    /// By the strings of the function's name and file.
    functions: FxHashMap<[i64; 2], u64>,
    locations: FxHashMap<Frame, u64>,
}

impl ProfileBuilder {
    fn new() -> Self {
        let mut builder = Self::default();
        // The format wants the empty string first.
        builder.string("");
        builder
    }

    fn add_sample(&mut self, row: &StackRow, types: &[SampleType]) {
        let mut location_id = Vec::new();
        if let Some(call) = &row.call {
            // libc has a function of the same name, which pprof would merge with it.
            location_id.push(self.made_up_location(&format!("{call} [syscall]")));
        }
        if let Some(words) = placeholder(row) {
            location_id.push(self.made_up_location(words));
        }
        for frame in &row.frames {
            location_id.push(self.location(frame));
        }
        location_id.push(self.made_up_location(&format!("{} [program]", row.comm)));

        let mut label = vec![self.label("program", &row.comm)];
        if let Some(call) = &row.call {
            label.push(self.label("call", call));
        }
        let values = types.iter().map(|kind| signed((kind.figure)(row)));
        self.profile.sample.push(ProfileSample {
            location_id,
            value: values.collect(),
            label,
        });
    }

    fn label(&mut self, key: &str, value: &str) -> ProfileLabel {
        ProfileLabel {
            key: self.string(key),
            str: self.string(value),
        }
    }

    fn made_up_location(&mut self, name: &str) -> u64 {
        self.location(&Frame {
            function: name.into(),
            ..Frame::default()
        })
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        if let Some(&id) = self.locations.get(frame) {
            return id;
        }
        let id = self.profile.location.len() as u64 + 1;
        let line = ProfileLine {
            function_id: self.function(frame),
            line: frame.line.unwrap_or(0).into(),
        };
        let location = ProfileLocation {
            id,
            mapping_id: frame.module.as_ref().map_or(0, |path| self.mapping(path)),
            address: frame.address,
            line: vec![line],
        };
        self.profile.location.push(location);
        self.locations.insert(frame.clone(), id);
        id
    }

    fn function(&mut self, frame: &Frame) -> u64 {
        let name = self.string(&frame.function);
        let filename = self.string(frame.file.as_deref().unwrap_or_default());
        let functions = &mut self.profile.function;
        *self.functions.entry([name, filename]).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(ProfileFunction { id, name, filename });
            id
        })
    }

    fn mapping(&mut self, path: &str) -> u64 {
        let filename = self.string(path);
        let mappings = &mut self.profile.mapping;
        *self.mappings.entry(filename).or_insert_with(|| {
            let id = mappings.len() as u64 + 1;
            mappings.push(ProfileMapping {
                id,
                filename,
                has_functions: true,
            });
            id
        })
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(&place) = self.strings.get(text) {
            return place;
        }
        let place = self.profile.string_table.len() as i64;
        self.profile.string_table.push(printable(text));
        self.strings.insert(text.into(), place);
        place
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
