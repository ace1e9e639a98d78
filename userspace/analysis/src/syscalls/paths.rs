//! Paths as text. Symbolic links are not followed: two spellings of one file may stay two paths.

use cordon_model::linux::MAX_PATH_BYTES;
use memchr::memrchr;

/// A path that may be unknown, and whose memory is used again for the next.
#[derive(Default)]
pub struct PathBuffer {
    bytes: Vec<u8>,
    is_known: bool,
}

impl PathBuffer {
    pub fn get(&self) -> Option<&[u8]> {
        self.is_known.then_some(&self.bytes)
    }

    pub fn forget(&mut self) {
        self.is_known = false;
    }

    /// Joins `path` to `base`, with `.`, `..` and repeated slashes resolved. The empty base is the
    /// process's first working directory.
    pub fn resolve(&mut self, base: &[u8], path: &[u8]) {
        let resolved = &mut self.bytes;
        resolved.clear();
        resolved.extend_from_slice(if path.starts_with(b"/") { b"/" } else { base });
        for part in path.split(|&byte| byte == b'/') {
            match part {
                b"" | b"." => {}
                b".." if can_ascend(resolved) => resolved.truncate(parent_of(resolved).len()),
                _ => {
                    if !matches!(resolved[..], [] | [b'/']) {
                        resolved.push(b'/');
                    }
                    resolved.extend_from_slice(part);
                }
            }
        }
        self.is_known = resolved.len() <= MAX_PATH_BYTES;
    }
}

fn can_ascend(path: &[u8]) -> bool {
    !(path.is_empty() || path == b".." || path.ends_with(b"/.."))
}

/// The directory that holds a resolved path.
pub fn parent_of(path: &[u8]) -> &[u8] {
    memrchr(b'/', path).map_or(&[], |slash| &path[..slash.max(1)])
}

/// The last part of a resolved path.
pub fn name_of(path: &[u8]) -> &[u8] {
    memrchr(b'/', path).map_or(path, |slash| &path[slash + 1..])
}

/// A resolved path as text. It is still untrusted.
pub fn path_text(path: &[u8]) -> String {
    if path.is_empty() {
        return ".".into();
    }
    // The lossy conversion alone is far slower.
    match str::from_utf8(path) {
        Ok(text) => text.into(),
        Err(_) => String::from_utf8_lossy(path).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_agree() {
        for (base, path, expected) in [
            ("/a/b", "./c//d/", "/a/b/c/d"),
            ("/a/b", "/etc", "/etc"),
            ("/a", "../../..", "/"),
            ("", "./x/..", ""),
            ("", "../../x", "../../x"),
        ] {
            let mut resolved = PathBuffer::default();
            resolved.resolve(base.as_bytes(), path.as_bytes());
            assert_eq!(resolved.get(), Some(expected.as_bytes()));
        }
    }
}
