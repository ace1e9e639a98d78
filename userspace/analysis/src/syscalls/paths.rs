//! Paths as text. Symbolic links are not followed: two spellings of one file may stay two paths.

/// As for `PATH_MAX`. Descending for ever by `chdir` must not grow a path for ever.
const MAX_PATH_BYTES: usize = 4096;

/// Joins `path` to `base`, with `.`, `..` and repeated slashes resolved. The empty base is the
/// process's first working directory.
pub fn resolve(base: &[u8], path: &[u8]) -> Option<Vec<u8>> {
    let mut resolved = Vec::with_capacity(base.len() + 1 + path.len());
    resolved.extend(if path.starts_with(b"/") { b"/" } else { base });
    for part in path.split(|&byte| byte == b'/') {
        let can_ascend = !(resolved.is_empty() || resolved == b".." || resolved.ends_with(b"/.."));
        match part {
            b"" | b"." => {}
            b".." if can_ascend => resolved.truncate(parent_of(&resolved).len()),
            _ if resolved.is_empty() || resolved == b"/" => resolved.extend(part),
            _ => {
                resolved.push(b'/');
                resolved.extend(part);
            }
        }
    }
    (resolved.len() <= MAX_PATH_BYTES).then_some(resolved)
}

/// The directory that holds a resolved path.
pub fn parent_of(path: &[u8]) -> &[u8] {
    path.iter()
        .rposition(|&byte| byte == b'/')
        .map_or(&[], |slash| &path[..slash.max(1)])
}

/// The last part of a resolved path.
pub fn name_of(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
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
            assert_eq!(
                resolve(base.as_bytes(), path.as_bytes()).unwrap(),
                expected.as_bytes()
            );
        }
    }
}
