//! Reads CPython's objects: their classes, strings, numbers, dictionaries and attributes.
//!
//! An object is known by its address, and 0 stands for one that is missing or cannot be read. Any
//! address may be stale or forged, so every count is bounded.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::layout::ObjectLayout;
use crate::core::resident::ResidentMemory;
use crate::core::symbols::AddressSpace;
use crate::core::symbols::python::read_string;
use crate::invariants::waits::view::ProcessView;

pub const WORD: u64 = 8;

const OBJECT_CLASS: u64 = 8;
/// Of a tuple or a `bytes`.
const OBJECT_LENGTH: u64 = 16;
const BYTES_DATA: u64 = 32;
const INT_DIGITS: u64 = 24;
const DIGIT_BITS: u32 = 30;

const CLASS_NAME: u64 = 24;
const CLASS_INSTANCE_BYTES: u64 = 32;
const CLASS_FLAGS: u64 = 168;
const CLASS_BASE: u64 = 256;
const CLASS_DICT_OFFSET: u64 = 288;
/// Flags of a class. With the first, the attributes follow the rest of an instance.
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
const STR_SUBCLASS: u64 = 1 << 28;
const INT_SUBCLASS: u64 = 1 << 24;

const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;

const MOST_NAME_BYTES: usize = 64;
const MOST_BASES: usize = 16;
const MOST_ENTRIES: u64 = 1 << 15;
/// For all the dictionaries and tuples of one look together.
const MOST_ITEMS_READ: u64 = 1 << 20;

/// A brief view of one interpreter's objects. It reads each page once, and keeps it.
pub struct PythonHeap<'a> {
    pub memory: ResidentMemory,
    pub layout: ObjectLayout,
    tid: u32,
    code: &'a AddressSpace,
    class_names: FxHashMap<u64, Rc<str>>,
    strings: FxHashMap<u64, Option<Rc<str>>>,
    items_left: u64,
}

impl<'a> PythonHeap<'a> {
    pub fn of(process: &ProcessView<'a>, layout: ObjectLayout) -> Option<Self> {
        Self::new(process.live_tid, process.code, layout)
    }

    /// A view that has read nothing yet, and so shows a later moment than this one.
    pub fn afresh(&self) -> Option<Self> {
        Self::new(self.tid, self.code, self.layout)
    }

    fn new(tid: u32, code: &'a AddressSpace, layout: ObjectLayout) -> Option<Self> {
        Some(Self {
            memory: ResidentMemory::of(tid)?,
            layout,
            tid,
            code,
            class_names: FxHashMap::default(),
            strings: FxHashMap::default(),
            items_left: MOST_ITEMS_READ,
        })
    }

    pub fn word(&mut self, structure: u64, offset: u64) -> u64 {
        u64::from_le_bytes(self.field(structure, offset))
    }

    pub fn int(&mut self, structure: u64, offset: u64) -> u32 {
        u32::from_le_bytes(self.field(structure, offset))
    }

    fn field<const N: usize>(&mut self, structure: u64, offset: u64) -> [u8; N] {
        if structure == 0 {
            return [0; N];
        }
        let bytes = self.memory.read(structure.wrapping_add(offset), N);
        bytes.try_into().unwrap_or([0; N])
    }

    /// As many as can be read, and as the look can still afford.
    pub fn words(&mut self, address: u64, count: u64) -> Vec<u64> {
        let count = count.min(self.items_left);
        self.items_left -= count;
        self.memory.read_words(address, (count * WORD) as usize)
    }

    /// The links of a list, up to a limit that also ends a circular one.
    pub fn chain(&mut self, first: u64, link: u64, most: usize) -> Vec<u64> {
        let mut links = Vec::new();
        let mut next = first;
        while next != 0 && links.len() < most {
            links.push(next);
            next = self.word(next, link);
        }
        links
    }

    /// One that is written in C has its module too, as in `_thread.lock`.
    pub fn class_name(&mut self, object: u64) -> Rc<str> {
        let class = self.word(object, OBJECT_CLASS);
        self.name_of_class(class)
    }

    pub fn is_instance(&mut self, object: u64, class_name: &str) -> bool {
        let class = self.word(object, OBJECT_CLASS);
        let mut classes = self.chain(class, CLASS_BASE, MOST_BASES).into_iter();
        classes.any(|class| *self.name_of_class(class) == *class_name)
    }

    fn name_of_class(&mut self, class: u64) -> Rc<str> {
        if let Some(known) = self.class_names.get(&class) {
            return known.clone();
        }
        let address = self.word(class, CLASS_NAME);
        let mut bytes = self.memory.read(address, MOST_NAME_BYTES);
        // A forked child has none of the interpreter's constants in memory until it uses them.
        if !bytes.contains(&0)
            && let Some(located) = self.code.locate(address)
        {
            bytes = located.bytes(MOST_NAME_BYTES).unwrap_or_default();
        }
        let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        let name: Rc<str> = String::from_utf8_lossy(name).into();
        self.class_names.insert(class, name.clone());
        name
    }

    fn class_flags(&mut self, object: u64) -> u64 {
        let class = self.word(object, OBJECT_CLASS);
        self.word(class, CLASS_FLAGS)
    }

    pub fn string(&mut self, object: u64) -> Option<Rc<str>> {
        if let Some(known) = self.strings.get(&object) {
            return known.clone();
        }
        let mut text = None;
        if self.class_flags(object) & STR_SUBCLASS != 0 {
            text = read_string(&mut self.memory, self.layout.minor, object).map(Rc::from);
        }
        self.strings.insert(object, text.clone());
        text
    }

    /// An `int` that is positive and below 2 to the 60th, as a thread's ident is.
    pub fn number(&mut self, object: u64) -> Option<u64> {
        /// From 3.12 on, the length has flags below it.
        const FLAG_BITS: u32 = 3;
        if self.class_flags(object) & INT_SUBCLASS == 0 {
            return None;
        }
        let mut digits = self.word(object, OBJECT_LENGTH);
        if self.layout.minor >= 12 {
            digits >>= FLAG_BITS;
        }
        let low = u64::from(self.int(object, INT_DIGITS));
        let high = u64::from(self.int(object, INT_DIGITS + size_of::<u32>() as u64));
        match digits {
            1 => Some(low),
            2 => Some(high << DIGIT_BITS | low),
            _ => None,
        }
    }

    pub fn tuple(&mut self, object: u64) -> Vec<u64> {
        let length = self.word(object, OBJECT_LENGTH).min(MOST_ENTRIES);
        self.words(object.wrapping_add(self.layout.tuple_items), length)
    }

    pub fn bytes(&mut self, object: u64, most: u64) -> Vec<u8> {
        let length = self.word(object, OBJECT_LENGTH).min(most);
        let data = object.wrapping_add(BYTES_DATA);
        self.memory.read(data, length as usize)
    }

    /// A dictionary's keys and values.
    pub fn items(&mut self, dict: u64) -> Vec<(u64, u64)> {
        let keys = self.word(dict, DICT_KEYS);
        let values = self.word(dict, DICT_VALUES);
        self.entries(keys, values)
    }

    /// `values` is 0 unless the keys are shared, and each owner keeps its values apart.
    fn entries(&mut self, keys: u64, values: u64) -> Vec<(u64, u64)> {
        let table = self.entry_table(keys);
        let count = table.count.min(MOST_ENTRIES);
        let words = self.words(table.address, count * table.entry_words);
        let mut entries = Vec::new();
        for entry in words.chunks_exact(table.entry_words as usize) {
            if let [.., key, value] = *entry {
                entries.push((key, value));
            }
        }
        if values != 0 {
            let apart = self.words(values.wrapping_add(self.layout.first_value), count);
            for (entry, value) in entries.iter_mut().zip(apart) {
                entry.1 = value;
            }
        }
        entries.retain(|&(key, value)| key != 0 && value != 0);
        entries
    }

    /// The entries follow a hash table of indices, whose width grows with its size.
    fn entry_table(&mut self, keys: u64) -> EntryTable {
        const OLD_SLOTS: u64 = 8;
        const OLD_COUNT: u64 = 32;
        const OLD_INDICES: u64 = 40;
        const SHAPE: u64 = 8;
        const COUNT: u64 = 24;
        const INDICES: u64 = 32;
        const ANY_KEYS: u8 = 0;

        if self.layout.minor <= 10 {
            let index_bytes = match self.word(keys, OLD_SLOTS) {
                slots @ ..=0xff => slots,
                slots @ ..=0xffff => slots * 2,
                slots => slots.wrapping_mul(4),
            };
            return EntryTable {
                address: keys.wrapping_add(OLD_INDICES).wrapping_add(index_bytes),
                count: self.word(keys, OLD_COUNT),
                entry_words: 3,
            };
        }
        let [_, log_index_bytes, kind] = self.field(keys, SHAPE);
        let index_bytes = 1u64.wrapping_shl(log_index_bytes.into());
        EntryTable {
            address: keys.wrapping_add(INDICES).wrapping_add(index_bytes),
            count: self.word(keys, COUNT),
            entry_words: if kind == ANY_KEYS { 3 } else { 2 },
        }
    }

    /// The names and values of an instance's attributes, but for those in `__slots__`.
    pub fn attributes(&mut self, object: u64) -> Vec<(u64, u64)> {
        let class = self.word(object, OBJECT_CLASS);
        let flags = self.word(class, CLASS_FLAGS);
        if self.layout.minor <= 10 || flags & MANAGED_DICT == 0 {
            let offset = self.word(class, CLASS_DICT_OFFSET);
            if offset.cast_signed() <= 0 {
                return Vec::new();
            }
            let dict = self.word(object, offset);
            return self.items(dict);
        }

        // Until somebody asks for its dictionary, it has only values. Both lie before its header.
        let dict = self.word(object, (3 * WORD).wrapping_neg());
        let values = match self.layout.minor {
            11 => self.word(object, (4 * WORD).wrapping_neg()),
            12 if dict & 1 != 0 => dict.wrapping_add(1),
            13.. if dict == 0 && flags & INLINE_VALUES != 0 => {
                object.wrapping_add(self.word(class, CLASS_INSTANCE_BYTES))
            }
            _ => 0,
        };
        if values == 0 {
            return self.items(dict);
        }
        let keys = self.word(class, self.layout.shared_keys);
        self.entries(keys, values)
    }

    pub fn attribute(&mut self, object: u64, name: &str) -> u64 {
        let attributes = self.attributes(object);
        self.look_up(&attributes, name)
    }

    /// Among variables, attributes or a dictionary's items.
    pub fn look_up(&mut self, entries: &[(u64, u64)], name: &str) -> u64 {
        for &(key, value) in entries {
            if self.string(key).as_deref() == Some(name) {
                return value;
            }
        }
        0
    }
}

struct EntryTable {
    address: u64,
    count: u64,
    /// The last two are the key and the value. A hash may come first.
    entry_words: u64,
}
