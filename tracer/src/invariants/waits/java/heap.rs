//! Reads Java objects: their classes, their fields and their arrays.
//!
//! A collector may be moving them. So each field is read through the class that declares it, and the
//! object must prove to be of that class. A null reference, and one that cannot be followed, are both
//! `None`.

use std::rc::Rc;

use super::vm::{Vm, WORD_BYTES};

/// A field of one of Java's own classes: the class that declares it, and its name.
pub type JavaField = (&'static str, &'static str);

const STRING: &str = "java.lang.String";
const LONGEST_STRING: u64 = 256;
const MOST_SUPERCLASSES: usize = 64;
const MOST_SUBCLASSES: usize = 200_000;
/// Of the classes whose fields are read, which are Java's own.
const MOST_FIELDS: u64 = 256;
const MOST_FIELD_BYTES: usize = 4096;
const NARROW_BYTES: u64 = 4;

impl Vm<'_> {
    /// The object that the JVM's own word at this address refers to.
    pub fn root_at(&mut self, address: u64) -> Option<u64> {
        let reference = self.word_at(address).filter(|&word| word != 0)?;
        if !self.is_on("UseZGC") {
            return Some(reference);
        }
        self.without_colour(reference).filter(|&object| object != 0)
    }

    /// ZGC mends a reference only when a thread uses it. Until then its colour is bad, and it leads to
    /// where the object was, which is most often where it still is.
    fn without_colour(&mut self, reference: u64) -> Option<u64> {
        let has_both_kinds = self.has("XGlobalsForVMStructs::_instance_p");
        let prefix = match has_both_kinds && !self.is_on("ZGenerational") {
            true => 'X',
            false => 'Z',
        };
        let globals = self.pointer(0, &format!("{prefix}GlobalsForVMStructs::_instance_p"))?;
        let mut global = |name: &str| {
            let field = format!("{prefix}GlobalsForVMStructs::_{prefix}{name}");
            let address = self.pointer(globals, &field)?;
            self.word_at(address)
        };
        let (bad, object) = match global("PointerLoadBadMask") {
            // The address lies just above the one bit that is the colour.
            Some(bad) => {
                let colour = reference & (bad | global("PointerLoadGoodMask")?);
                (bad, reference.checked_shr(colour.trailing_zeros() + 1)?)
            }
            // Without generations, the heap is mapped once for each colour.
            None => (global("AddressBadMask")?, reference),
        };
        self.has_stale_references |= object != 0 && reference & bad != 0;
        Some(object)
    }

    /// The object of a field that was a plain reference in old releases, and is now a handle.
    pub fn handle(&mut self, base: u64, field: &str) -> Option<u64> {
        let place = match self.has("OopHandle::_obj") {
            true => self.pointer(base, field)?,
            false => self.place(base, field)?,
        };
        self.root_at(place)
    }

    /// The `java.lang.Class`, which holds the static fields.
    pub fn mirror(&mut self, class: u64) -> Option<u64> {
        let place = match self.size_of("OopHandle") {
            Some(_) => self.pointer(class, "Klass::_java_mirror")?,
            None => self.place(class, "Klass::_java_mirror")?,
        };
        self.root_at(place)
    }

    /// The class for which a `java.lang.Class` stands.
    pub fn mirrored_class(&mut self, mirror: u64) -> Option<u64> {
        self.ancestor(mirror, "java.lang.Class")?;
        let offset = self.int(0, "java_lang_Class::_klass_offset")?;
        self.word_at(mirror.checked_add(offset)?)
    }

    pub fn reference_bytes(&mut self) -> u64 {
        match self.is_on("UseCompressedOops") {
            true => NARROW_BYTES,
            false => WORD_BYTES,
        }
    }

    /// The object that a field or an array's element at this address refers to.
    pub fn reference_at(&mut self, address: u64) -> Option<u64> {
        if self.reference_bytes() == WORD_BYTES {
            return self.root_at(address);
        }
        let narrow = self.number_at(address, NARROW_BYTES as usize)?;
        let base = [
            "CompressedOops::_base",
            "CompressedOops::_narrow_oop._base",
            "Universe::_narrow_oop._base",
        ];
        let shift = [
            "CompressedOops::_shift",
            "CompressedOops::_narrow_oop._shift",
            "Universe::_narrow_oop._shift",
        ];
        self.widen(narrow, &base, &shift)
    }

    fn widen(&mut self, narrow: u64, base: &[&str], shift: &[&str]) -> Option<u64> {
        let base = self.word(0, self.either(base))?;
        let shift = self.int(0, self.either(shift))?;
        let address = base.checked_add(narrow.checked_shl(shift as u32)?);
        address.filter(|_| narrow != 0)
    }

    pub fn class_of(&mut self, object: u64) -> Option<u64> {
        let narrow = if self.is_on("UseCompactObjectHeaders") {
            let shift = self.constant("markWord::klass_shift")?;
            self.word_at(object)?.checked_shr(shift as u32)?
        } else if self.has_wide_classes() {
            return self.pointer(object, "oopDesc::_metadata._klass");
        } else {
            self.number_at(object.checked_add(WORD_BYTES)?, NARROW_BYTES as usize)?
        };
        let base = [
            "CompressedKlassPointers::_base",
            "CompressedKlassPointers::_narrow_klass._base",
            "Universe::_narrow_klass._base",
        ];
        let shift = [
            "CompressedKlassPointers::_shift",
            "CompressedKlassPointers::_narrow_klass._shift",
            "Universe::_narrow_klass._shift",
        ];
        self.widen(narrow, &base, &shift)
    }

    fn has_wide_classes(&mut self) -> bool {
        self.flag("UseCompressedClassPointers") == Some(false)
    }

    pub fn class_name_of(&mut self, object: u64) -> Option<Rc<str>> {
        let class = self.class_of(object)?;
        self.class_name(class)
    }

    /// The class of this name, if the object is an instance of it.
    pub fn ancestor(&mut self, object: u64, name: &str) -> Option<u64> {
        let mut class = self.class_of(object)?;
        for _ in 0..MOST_SUPERCLASSES {
            if *self.class_name(class)? == *name {
                return Some(class);
            }
            class = self.pointer(class, "Klass::_super")?;
        }
        None
    }

    /// The loaded classes that extend this one directly, and that have these names.
    pub fn subclasses(&mut self, parent: u64, names: &[&str]) -> Option<Vec<u64>> {
        let mut class = self.word(parent, "Klass::_subklass")?;
        let mut found = Vec::new();
        for _ in 0..MOST_SUBCLASSES {
            if class == 0 {
                return Some(found);
            }
            if names.contains(&&*self.class_name(class)?) {
                found.push(class);
            }
            class = self.word(class, "Klass::_next_sibling")?;
        }
        None
    }

    fn field_place(&mut self, object: u64, field: JavaField) -> Option<u64> {
        let class = self.ancestor(object, field.0)?;
        object.checked_add(self.field_offset(class, field)?)
    }

    pub fn object_field(&mut self, object: u64, field: JavaField) -> Option<u64> {
        let place = self.field_place(object, field)?;
        self.reference_at(place)
    }

    pub fn number_field(&mut self, object: u64, field: JavaField, bytes: usize) -> Option<u64> {
        let place = self.field_place(object, field)?;
        self.number_at(place, bytes)
    }

    pub fn static_field(&mut self, class: u64, field: JavaField) -> Option<u64> {
        let offset = self.field_offset(class, field)?;
        let mirror = self.mirror(class)?;
        self.reference_at(mirror.checked_add(offset)?)
    }

    fn field_offset(&mut self, class: u64, field: JavaField) -> Option<u64> {
        if let Some(&known) = self.field_offsets.get(&field) {
            return known;
        }
        let pool = self.pointer(class, "InstanceKlass::_constants")?;
        let fields = self.packed_fields(class);
        let mut found = None;
        for (name, offset) in fields.or_else(|| self.tabled_fields(class))? {
            if self.pool_symbol(pool, name)? == field.1 {
                found = Some(offset);
            }
        }
        self.field_offsets.insert(field, found);
        found
    }

    /// For each field, its name's index in the constant pool, and its offset.
    fn packed_fields(&mut self, class: u64) -> Option<Vec<(u64, u64)>> {
        let array = self.pointer(class, "InstanceKlass::_fieldinfo_stream")?;
        let start = self.place(array, "Array<u1>::_data")?;
        let mut numbers = self.packed_numbers(start, MOST_FIELD_BYTES);
        // Each of these flags adds a number to the field's record.
        let mut optional = 0;
        for flag in ["initialized", "generic", "contended"] {
            let bit = self.constant(&format!("FieldInfo::FieldFlags::_ff_{flag}"))?;
            optional |= 1u64.checked_shl(bit as u32)?;
        }
        let (count, _injected) = (numbers.unsigned()?, numbers.unsigned()?);
        let mut fields = Vec::new();
        for _ in 0..count.min(MOST_FIELDS) {
            let [name, _signature, offset, _access, flags] = [(); 5].map(|()| numbers.unsigned());
            for _ in 0..(flags? & optional).count_ones() {
                numbers.unsigned()?;
            }
            fields.push((name?, offset?));
        }
        Some(fields)
    }

    /// The same, in the releases that give each field a row of 16-bit numbers.
    fn tabled_fields(&mut self, class: u64) -> Option<Vec<(u64, u64)>> {
        let array = self.pointer(class, "InstanceKlass::_fields")?;
        let start = self.place(array, "Array<u2>::_data")?;
        let count = self.short(class, "InstanceKlass::_java_fields_count")?;
        let columns = self.constant("FieldInfo::field_slots")?;
        let tag_bits = self.constant("FIELDINFO_TAG_SIZE")? as u32;
        let mut fields = Vec::new();
        for row in 0..count.min(MOST_FIELDS) {
            let mut cell = |column: &str| {
                let index = row
                    .checked_mul(columns)?
                    .checked_add(self.constant(column)?)?;
                let bytes = size_of::<u16>();
                self.number_at(start.checked_add(index.checked_mul(bytes as u64)?)?, bytes)
            };
            let low = cell("FieldInfo::low_packed_offset")?;
            let packed = cell("FieldInfo::high_packed_offset")? << u16::BITS | low;
            let name = cell("FieldInfo::name_index_offset")?;
            fields.push((name, packed.checked_shr(tag_bits)?));
        }
        Some(fields)
    }

    /// The address of its first element, and its length.
    fn array(&mut self, array: u64) -> Option<(u64, u64)> {
        let header = match (
            self.is_on("UseCompactObjectHeaders"),
            self.has_wide_classes(),
        ) {
            (true, _) => WORD_BYTES,
            (false, false) => WORD_BYTES + NARROW_BYTES,
            (false, true) => 2 * WORD_BYTES,
        };
        let length = self.number_at(array.checked_add(header)?, size_of::<u32>())?;
        let class = self.class_of(array)?;
        let layout = self.int(class, "Klass::_layout_helper")?;
        let shift = self.constant("Klass::_lh_header_size_shift")? as u32;
        let first = layout.checked_shr(shift)? & self.constant("Klass::_lh_header_size_mask")?;
        Some((array.checked_add(first)?, length))
    }

    /// Those that are not null. `None` if the array is longer than `most`.
    pub fn elements(&mut self, array: u64, most: u64) -> Option<Vec<u64>> {
        let (first, length) = self.array(array).filter(|&(_, length)| length <= most)?;
        let size = self.reference_bytes();
        let places = (0..length).map(|index| first.wrapping_add(index * size));
        Some(places.filter_map(|at| self.reference_at(at)).collect())
    }

    pub fn string(&mut self, string: u64) -> Option<String> {
        let value = self.object_field(string, (STRING, "value"))?;
        let (first, length) = self.array(value)?;
        // With no coder it is an array of chars. Otherwise it is of bytes, and 0 stands for Latin-1.
        let coder = self.number_field(string, (STRING, "coder"), 1);
        let size = length.min(LONGEST_STRING) * if coder.is_none() { 2 } else { 1 };
        let bytes = self.memory.read(first, size as usize);
        if coder == Some(0) {
            return Some(bytes.into_iter().map(char::from).collect());
        }
        let units = bytes.as_chunks().0.iter();
        let units: Vec<u16> = units.map(|&unit| u16::from_le_bytes(unit)).collect();
        Some(String::from_utf16_lossy(&units))
    }
}
