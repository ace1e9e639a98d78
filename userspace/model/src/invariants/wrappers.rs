//! Tells the functions that only wrap a lock from those that use it.

use crate::core::frame::Frame;

/// Libraries' namespaces, and the prefixes of their functions on locks.
const LIBRARY_PREFIXES: [&str; 18] = [
    "__gthread",
    "__gnu_cxx::",
    "std::",
    "void std::",
    "boost::mutex",
    "boost::posix::",
    "boost::recursive_mutex",
    "boost::shared_mutex",
    "boost::lock_guard",
    "boost::unique_lock",
    "boost::shared_lock",
    "g_mutex_",
    "g_rec_mutex_",
    "g_rw_lock_",
    "uv_mutex_",
    "uv_rwlock_",
    "apr_thread_mutex_",
    "CRYPTO_THREAD_",
];

/// A wrapper's name has one of these words, and none but these and [`WRAPPER_WORDS`].
const LOCK_WORDS: [&str; 9] = [
    "lock", "locker", "mutex", "rwlock", "rdlock", "wrlock", "trylock", "spinlock", "mtx",
];
const WRAPPER_WORDS: [&str; 23] = [
    "acquire",
    "alloc",
    "auto",
    "create",
    "evthread",
    "exclusive",
    "guard",
    "impl",
    "init",
    "new",
    "posix",
    "pr",
    "pthread",
    "read",
    "reader",
    "recursive",
    "rw",
    "scoped",
    "shared",
    "spin",
    "try",
    "write",
    "writer",
];

pub fn is_lock_wrapper(frame: &Frame) -> bool {
    let function = &frame.function;
    let file = frame.file.as_deref().unwrap_or_default();
    LIBRARY_PREFIXES
        .iter()
        .any(|prefix| function.starts_with(prefix))
        || file.contains("/c++/")
        || file.starts_with("/rustc/")
        || (frame.language.is_none() && says_only_lock(function))
}

/// True of `port::Mutex::Lock` and `mutex_init`, and not of `Account::lock` or `lock_table`.
fn says_only_lock(function: &str) -> bool {
    let path = function.split('(').next().unwrap_or_default();
    let path = without_template_arguments(path);
    let words: Vec<_> = path.rsplit("::").take(2).flat_map(words).collect();
    let is_lock_word = |word: &String| LOCK_WORDS.contains(&word.as_str());
    words.iter().any(is_lock_word)
        && words
            .iter()
            .all(|word| is_lock_word(word) || WRAPPER_WORDS.contains(&word.as_str()))
}

fn without_template_arguments(path: &str) -> String {
    let mut depth = 0_usize;
    let mut plain = String::new();
    for character in path.chars() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    plain
}

/// Splits at underscores, and where a capital follows a small letter.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_small = false;
    for character in name.chars() {
        if follows_small && character.is_ascii_uppercase() {
            spaced.push('_');
        }
        follows_small = character.is_ascii_lowercase();
        spaced.push(character.to_ascii_lowercase());
    }
    let words = spaced.split('_').filter(|word| !word.is_empty());
    words.map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_wrapper(function: &str) -> bool {
        is_lock_wrapper(&Frame {
            function: function.into(),
            ..Frame::default()
        })
    }

    #[test]
    fn a_wrapper_is_named_for_nothing_but_locking() {
        for wrapper in [
            "std::lock_guard<std::mutex>::lock_guard",
            "g_rec_mutex_lock",
            "leveldb::port::Mutex::Lock",
            "base::ScopedLock<db::Latch>::ScopedLock(db::Latch&)",
            "RWLock::ReadLock",
            "PR_NewLock",
            "mutex_init",
        ] {
            assert!(is_wrapper(wrapper), "{wrapper}");
        }
        for user in [
            "Account::lock",
            "lock_table",
            "init",
            "block",
            "",
            "app+0x10",
        ] {
            assert!(!is_wrapper(user), "{user}");
        }
    }
}
