//! Names a place in a Java method.

use cordon_model::{Frame, Language};

use super::vm::{Vm, WORD_BYTES};

const MOST_LINE_TABLE_BYTES: u64 = 64 << 10;
/// In a line table, a byte holds a step in the bytecode and, in these low bits, a step in lines.
const LINE_STEP_BITS: u32 = 3;
/// The steps follow as two numbers.
const LONG_STEPS: u8 = 0xff;

/// A `Method`, and how far into its bytecode the thread is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MethodPlace {
    pub method: u64,
    pub bytecode_index: Option<u64>,
}

impl Vm<'_> {
    /// The addresses of a method's bytecode.
    pub fn bytecode(&mut self, method: u64) -> Option<std::ops::Range<u64>> {
        let body = self.pointer(method, "Method::_constMethod")?;
        let start = body.checked_add(self.size_of("ConstMethod")?)?;
        Some(start..start.checked_add(self.short(body, "ConstMethod::_code_size")?)?)
    }

    pub fn frame(&mut self, place: MethodPlace) -> Option<Frame> {
        let body = self.pointer(place.method, "Method::_constMethod")?;
        let pool = self.pointer(body, "ConstMethod::_constants")?;
        let class = self.pointer(pool, "ConstantPool::_pool_holder")?;
        let name = self.short(body, "ConstMethod::_name_index")?;
        let name = self.pool_symbol(pool, name)?;
        let file = self
            .short(pool, "ConstantPool::_source_file_name_index")
            .or_else(|| self.short(class, "InstanceKlass::_source_file_name_index"));
        let file = file.filter(|&index| index != 0);
        Some(Frame {
            function: format!("{}.{name}", self.class_name(class)?),
            file: file.and_then(|index| self.pool_symbol(pool, index)),
            line: self.line(body, place),
            language: Some(Language::Java),
            ..Frame::default()
        })
    }

    /// The table follows the bytecode, and need not be in order.
    fn line(&mut self, body: u64, place: MethodPlace) -> Option<u32> {
        let wanted = place.bytecode_index? as i64;
        let flags = self.either(&["ConstMethod::_flags", "ConstMethod::_flags._flags"]);
        let has_table = self
            .constant("ConstMethod::_has_linenumber_table")
            .or(self.constant("ConstMethodFlags::_misc_has_linenumber_table"))?;
        if self.short(body, flags)? & has_table == 0 {
            return None;
        }
        let size = self.int(body, "ConstMethod::_constMethod_size")? * WORD_BYTES;
        let start = self.bytecode(place.method)?.end;
        let mut table = self.packed_numbers(start, size.min(MOST_LINE_TABLE_BYTES) as usize);

        let (mut index, mut line) = (0, 0);
        let mut best = None;
        loop {
            let (index_step, line_step) = match table.bytes.next()? {
                0 => return best.and_then(|(_, line)| u32::try_from(line).ok()),
                LONG_STEPS => (table.signed()?, table.signed()?),
                both => (
                    i64::from(both >> LINE_STEP_BITS),
                    i64::from(both % (1 << LINE_STEP_BITS)),
                ),
            };
            index += index_step;
            line += line_step;
            if index == wanted {
                return u32::try_from(line).ok();
            }
            if index < wanted && best.is_none_or(|(best, _)| index >= best) {
                best = Some((index, line));
            }
        }
    }
}
