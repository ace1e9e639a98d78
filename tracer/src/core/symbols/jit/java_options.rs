//! Whether a JVM keeps frame pointers, by the options that it was started with.
//!
//! A stack cannot show that. Without the option, compiled code often leaves the register as an
//! older frame set it, so a walk would seem to work while it skipped the frames between.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::core::elf::open_regular;

const OPTION: &[u8] = b"PreserveFramePointer";
/// The JVM takes options from these before the command line, and from the last after it.
const EARLY_VARIABLES: [&[u8]; 2] = [b"JAVA_TOOL_OPTIONS=", b"JDK_JAVA_OPTIONS="];
const LATE_VARIABLE: &[u8] = b"_JAVA_OPTIONS=";
/// How an argument names a file with more options.
const FILE_PREFIXES: [&[u8]; 3] = [b"@", b"-XX:VMOptionsFile=", b"-XX:Flags="];
/// Class paths make those files long, but not this long.
const MAX_BYTES: u64 = 2 << 20;
const MAX_FILES: usize = 8;

pub fn preserves_frame_pointer(pid: u32) -> bool {
    let process = Path::new("/proc").join(pid.to_string());
    let environment = fs::read(process.join("environ")).unwrap_or_default();
    let variable = |name: &[u8]| {
        let mut variables = environment.split(|&byte| byte == 0);
        variables
            .find_map(|variable| variable.strip_prefix(name))
            .unwrap_or_default()
    };
    let command_line = fs::read(process.join("cmdline")).unwrap_or_default();
    let [tool_options, launcher_options] = EARLY_VARIABLES.map(variable);

    let mut is_preserved = false;
    let mut files = 0;
    for text in [
        tool_options,
        launcher_options,
        &command_line,
        variable(LATE_VARIABLE),
    ] {
        for word in words(text) {
            let mut prefixes = FILE_PREFIXES.iter();
            let setting = match prefixes.find_map(|prefix| word.strip_prefix(*prefix)) {
                Some(path) if files < MAX_FILES => {
                    files += 1;
                    setting_in_file(&process, Path::new(OsStr::from_bytes(path)))
                }
                _ => setting_of(word),
            };
            is_preserved = setting.unwrap_or(is_preserved);
        }
    }
    is_preserved
}

fn setting_in_file(process: &Path, path: &Path) -> Option<bool> {
    let path = match path.strip_prefix("/") {
        Ok(below_root) => process.join("root").join(below_root),
        Err(_) => process.join("cwd").join(path),
    };
    // The kernel's own files have no size, and some of them block their reader.
    let file = open_regular(&path, |file| file.len() > 0).ok()?;
    let mut text = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut text).ok()?;
    let lines = text.split(|&byte| byte == b'\n');
    let settings = lines.filter(|line| !line.trim_ascii_start().starts_with(b"#"));
    settings.flat_map(words).filter_map(setting_of).next_back()
}

/// `-XX:+Option` turns it on, and `-XX:-Option` off.
fn setting_of(word: &[u8]) -> Option<bool> {
    Some(word.strip_suffix(OPTION)?.ends_with(b"+"))
}

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii_whitespace() || b"\0\"'".contains(byte))
}
