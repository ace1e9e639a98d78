//! Looks for the marks of runtimes in one file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSection, ObjectSymbol};

use super::known::{LockRuntime, RUNTIMES};
use crate::core::elf::{self, Elf};

/// A file's read-only data is searched only if it may call `futex` itself. Rust, Abseil and LLVM's
/// OpenMP do that through the first of these. libgomp has the instruction inline, and the second.
const IMPORTS_OF_FUTEX_USERS: [&str; 2] = ["syscall", "pthread_attr_setaffinity_np"];
const MOST_SEARCHED_BYTES: u64 = 64 << 20;
const CHUNK_BYTES: u64 = 256 << 10;
/// More than any mark's length, so that none is missed between two chunks.
const OVERLAP_BYTES: u64 = 64;

pub(super) fn by_name(name: &str) -> Option<&'static LockRuntime> {
    RUNTIMES.iter().find(|runtime| {
        let mut prefixes = runtime.libraries.iter();
        prefixes.any(|prefix| name.starts_with(prefix))
    })
}

/// None if it is not ELF.
pub(super) fn by_contents(file: &File) -> Vec<&'static LockRuntime> {
    elf::parse(file, |elf| search(file, elf)).unwrap_or_default()
}

fn search(file: &File, elf: &Elf) -> Vec<&'static LockRuntime> {
    let dynamic_names = elf.section_by_name(".dynstr");
    let dynamic_names = dynamic_names.and_then(|names| names.data().ok());
    let dynamic_names = dynamic_names.unwrap_or_default();
    let has_symbol = |name: &&str| contains(dynamic_names, &format!("{name}\0"));
    let has_section = |name: &&str| elf.section_by_name(name).is_some();

    // A runtime's extensions import its symbols.
    let defines = |name: &&str| {
        let mut symbols = elf.dynamic_symbols();
        has_symbol(name) && symbols.any(|it| it.is_definition() && it.name() == Ok(name))
    };

    let mut found = Vec::new();
    for runtime in RUNTIMES {
        if runtime.sections.iter().any(has_section) || runtime.symbols.iter().any(defines) {
            found.push(runtime);
        }
    }

    let is_static = !contains(dynamic_names, ".so");
    if (is_static || IMPORTS_OF_FUTEX_USERS.iter().any(has_symbol))
        && let Some(data) = elf.section_by_name(".rodata")
        && let Some((offset, size)) = data.file_range()
    {
        found.extend(search_texts(file, offset, size.min(MOST_SEARCHED_BYTES)));
    }
    found
}

fn search_texts(file: &File, offset: u64, size: u64) -> Vec<&'static LockRuntime> {
    let mut sought: Vec<_> = RUNTIMES.iter().collect();
    let mut found = Vec::new();
    let mut chunk = Vec::new();
    for start in (0..size).step_by(CHUNK_BYTES as usize) {
        chunk.resize((size - start).min(CHUNK_BYTES + OVERLAP_BYTES) as usize, 0);
        if file
            .read_exact_at(&mut chunk, offset.saturating_add(start))
            .is_err()
        {
            break;
        }
        found.extend(sought.extract_if(.., |runtime| {
            runtime.texts.iter().any(|text| contains(&chunk, text))
        }));
    }
    found
}

fn contains(bytes: &[u8], text: &str) -> bool {
    // SAFETY: it reads only within the two slices.
    let found = unsafe {
        libc::memmem(
            bytes.as_ptr().cast(),
            bytes.len(),
            text.as_ptr().cast(),
            text.len(),
        )
    };
    !found.is_null()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_text_is_found_across_the_end_of_a_chunk() {
        for runtime in RUNTIMES {
            for text in runtime.texts {
                let file = tempfile::tempfile().unwrap();
                file.write_all_at(text.as_bytes(), CHUNK_BYTES - 1).unwrap();
                let found = search_texts(&file, 0, file.metadata().unwrap().len());
                assert_eq!(
                    Vec::from_iter(found.iter().map(|it| it.locks)),
                    [runtime.locks]
                );
            }
        }
    }
}
