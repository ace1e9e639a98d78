//! Gives each text of a trace a number, so that it is written only once.

use cordon_model::printable;
use rustc_hash::FxHashMap;

use super::messages::{InternedData, InternedText};

/// The tables begin again at this size, so that memory stays flat over a whole file system's paths.
const MAX_BYTES: usize = 4 << 20;
/// About what an entry takes, beside its text.
const ENTRY_BYTES: usize = 64;

/// The format numbers each kind of text apart.
#[derive(Clone, Copy)]
pub enum TextKind {
    Category,
    EventName,
    AnnotationName,
    AnnotationValue,
}

const TEXT_KINDS: usize = TextKind::AnnotationValue as usize + 1;

/// The texts that the reader knows, and those that the next packet must tell it.
#[derive(Default)]
pub struct Interner {
    tables: [FxHashMap<String, u64>; TEXT_KINDS],
    bytes: usize,
    pub unwritten: Option<InternedData>,
}

impl Interner {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    pub fn number_of(&mut self, kind: TextKind, text: &str) -> u64 {
        let table = &mut self.tables[kind as usize];
        if let Some(&iid) = table.get(text) {
            return iid;
        }
        let iid = table.len() as u64 + 1;
        table.insert(text.into(), iid);
        self.bytes += ENTRY_BYTES + text.len();

        let unwritten = self.unwritten.get_or_insert_default();
        let list = match kind {
            TextKind::Category => &mut unwritten.event_categories,
            TextKind::EventName => &mut unwritten.event_names,
            TextKind::AnnotationName => &mut unwritten.debug_annotation_names,
            TextKind::AnnotationValue => &mut unwritten.debug_annotation_string_values,
        };
        list.push(InternedText {
            iid,
            text: printable(text),
        });
        iid
    }
}
