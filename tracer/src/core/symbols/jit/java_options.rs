//! Whether a JVM keeps frame pointers, by the options that it was started with.
//!
//! A stack cannot show that. Without the option, compiled code often leaves the register as an
//! older frame set it, so a walk would seem to work while it skipped the frames between.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};

use crate::core::elf::open_regular;
use crate::core::own_files::path_of;

const OPTION: &[u8] = b"PreserveFramePointer";
/// The JVM takes options from these before the command line, and from the last after it.
const EARLY_VARIABLES: [&[u8]; 2] = [b"JAVA_TOOL_OPTIONS=", b"JDK_JAVA_OPTIONS="];
const LATE_VARIABLE: &[u8] = b"_JAVA_OPTIONS=";
/// How an argument names a file with more options.
const FILE_PREFIXES: [&[u8]; 3] = [b"@", b"-XX:VMOptionsFile=", b"-XX:Flags="];
/// Class paths make those files and the command line long, but not this long.
const MAX_BYTES: u64 = 2 << 20;
const MAX_FILES: usize = 8;

pub fn preserves_frame_pointer(pid: u32) -> bool {
    let process = Path::new("/proc").join(pid.to_string());
    let own_file = |name| start_of(File::open(process.join(name)).ok()?);
    let environment = own_file("environ").unwrap_or_default();
    let variable = |name: &[u8]| {
        let mut variables = environment.split(|&byte| byte == 0);
        variables
            .find_map(|variable| variable.strip_prefix(name))
            .unwrap_or_default()
    };
    let command_line = own_file("cmdline").unwrap_or_default();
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
    let text = start_of(open_within_root(process, path)?)?;
    let lines = text.split(|&byte| byte == b'\n');
    let settings = lines.filter(|line| !line.trim_ascii_start().starts_with(b"#"));
    settings.flat_map(words).filter_map(setting_of).next_back()
}

/// The process chooses the path, so no link or `..` may lead out of its own root.
fn open_within_root(process: &Path, path: &Path) -> Option<File> {
    let root = process.join("root");
    let folder = fs::read_link(process.join("cwd")).ok()?;
    let folder = folder.strip_prefix(fs::read_link(&root).ok()?);
    let path = folder.unwrap_or(Path::new("/")).join(path);
    let within_root = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    let found = File::from(openat2(File::open(root).ok()?, &path, within_root).ok()?);

    // Reading one of the kernel's own files may block, or act on a device. Those outside these two
    // file systems have no size.
    let file_system = fstatfs(&found).ok()?.filesystem_type();
    if [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&file_system) {
        return None;
    }
    open_regular(Path::new(&path_of(&found)), |file| file.len() > 0).ok()
}

fn start_of(file: File) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut text).ok()?;
    Some(text)
}

/// `-XX:+Option` turns it on, and `-XX:-Option` off.
fn setting_of(word: &[u8]) -> Option<bool> {
    Some(word.strip_suffix(OPTION)?.ends_with(b"+"))
}

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii_whitespace() || b"\0\"'".contains(byte))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_of_options_is_sought_only_among_the_processs_own() {
        let process = tempfile::tempdir().unwrap();
        let path = |name| process.path().join(name);
        fs::create_dir_all(path("jail/app")).unwrap();
        symlink(path("jail"), path("root")).unwrap();
        symlink(path("jail/app"), path("cwd")).unwrap();
        fs::write(path("jail/inside"), "text").unwrap();
        fs::write(path("outside"), "text").unwrap();
        symlink(path("outside"), path("jail/app/link")).unwrap();

        let opens = |name| open_within_root(process.path(), Path::new(name)).is_some();
        assert!(opens("/inside") && opens("../inside"));
        assert!(!opens("link") && !opens("../../outside"));
        let kernels = Path::new("/sys/devices/system/cpu/online");
        assert!(open_within_root(Path::new("/proc/self"), kernels).is_none());
    }
}
