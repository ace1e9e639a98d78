//! HotSpot's description of its own structures, which `libjvm.so` exports for debuggers.
//!
//! There are four tables: of fields, of types, and of two sizes of constant. Each is an array of rows
//! that ends at a null name. Other exports give the size of a row and the place of each column.

use rustc_hash::FxHashMap;

use crate::core::resident::ResidentMemory;
use crate::core::symbols::AddressSpace;

pub const LIBRARY: &str = "libjvm.so";
const PREFIX: &str = "gHotSpotVM";
const MOST_ROWS: u64 = 20_000;
const LONGEST_NAME: usize = 128;

/// By name. A field's is written `Type::_field`.
#[derive(Default)]
pub struct VmTables {
    /// A static field's address, or another's offset.
    pub fields: FxHashMap<String, u64>,
    pub sizes: FxHashMap<String, u64>,
    pub constants: FxHashMap<String, u64>,
    /// Where the value of each `-XX` option is.
    pub flags: FxHashMap<String, u64>,
}

impl VmTables {
    /// `None` for a JVM that is not HotSpot.
    pub fn read(code: &AddressSpace, memory: &mut ResidentMemory) -> Option<Self> {
        let exports = code.exports(LIBRARY, PREFIX)?;
        let mut reader = TableReader { exports, memory };
        let mut tables = Self::default();

        let columns = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
        for [owner, name, is_static, offset, address] in reader.rows("Struct", columns)? {
            let name = format!("{}::{}", reader.text(owner)?, reader.text(name)?);
            let is_static = is_static as u32 != 0;
            let place = if is_static { address } else { offset };
            tables.fields.insert(name, place);
        }
        for [name, size] in reader.rows("Type", ["TypeName", "Size"])? {
            tables.sizes.entry(reader.text(name)?).or_insert(size);
        }
        for [name, value] in reader.rows("IntConstant", ["Name", "Value"])? {
            let value = value as i32 as u64;
            tables.constants.insert(reader.text(name)?, value);
        }
        for [name, value] in reader.rows("LongConstant", ["Name", "Value"])? {
            tables.constants.insert(reader.text(name)?, value);
        }
        let mut flag_types = ["JVMFlag", "Flag"].into_iter();
        tables.flags = flag_types.find_map(|name| reader.flags(&tables, name))?;
        Some(tables)
    }
}

struct TableReader<'a> {
    exports: FxHashMap<String, u64>,
    memory: &'a mut ResidentMemory,
}

impl TableReader<'_> {
    /// The word at each of these columns. The first must be the row's name.
    fn rows<const N: usize>(&mut self, table: &str, columns: [&str; N]) -> Option<Vec<[u64; N]>> {
        let start = self.export(&format!("{table}s"))?;
        let stride = self.export(&format!("{table}EntryArrayStride"))?;
        let mut offsets = [0; N];
        for (offset, column) in offsets.iter_mut().zip(columns) {
            *offset = self.export(&format!("{table}Entry{column}Offset"))?;
        }
        let mut rows = Vec::new();
        for index in 0..MOST_ROWS {
            let row = start.wrapping_add(index.wrapping_mul(stride));
            let mut words = [0; N];
            for (word, offset) in words.iter_mut().zip(offsets) {
                *word = self.memory.read_u64(row.wrapping_add(offset))?;
            }
            if words[0] == 0 {
                return Some(rows);
            }
            rows.push(words);
        }
        None
    }

    fn flags(&mut self, tables: &VmTables, type_name: &str) -> Option<FxHashMap<String, u64>> {
        let field = |name| tables.fields.get(&format!("{type_name}::{name}")).copied();
        let (name, value) = (field("_name")?, field("_addr")?);
        let (start, count) = (
            self.memory.read_u64(field("flags")?)?,
            self.memory.read_u64(field("numFlags")?)?,
        );
        let size = *tables.sizes.get(type_name)?;
        let mut flags = FxHashMap::default();
        // The last is only a terminator.
        for index in 0..count.saturating_sub(1).min(MOST_ROWS) {
            let flag = start.wrapping_add(index.wrapping_mul(size));
            let name = self.memory.read_u64(flag.wrapping_add(name))?;
            flags.insert(
                self.text(name)?,
                self.memory.read_u64(flag.wrapping_add(value))?,
            );
        }
        Some(flags)
    }

    fn export(&mut self, name: &str) -> Option<u64> {
        self.memory
            .read_u64(*self.exports.get(&format!("{PREFIX}{name}"))?)
    }

    fn text(&mut self, address: u64) -> Option<String> {
        let bytes = self.memory.read(address, LONGEST_NAME);
        let text = bytes.split(|&byte| byte == 0).next()?;
        (!text.is_empty()).then(|| String::from_utf8_lossy(text).into_owned())
    }
}
