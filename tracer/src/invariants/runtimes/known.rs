//! The runtimes that build their locks straight on futexes, and the marks that they leave in a file.

/// A runtime whose locks never pass through pthread's functions.
pub(super) struct LockRuntime {
    /// As the report names them.
    pub locks: &'static str,
    /// Whether the wait-for graph knows them, or only sees threads asleep.
    pub has_hangs_checked: bool,
    /// It is a language, whose programs have little use for pthread's locks.
    pub replaces_pthread: bool,
    /// How the names of its libraries begin.
    pub libraries: &'static [&'static str],
    pub sections: &'static [&'static str],
    /// Among the dynamic symbols.
    pub symbols: &'static [&'static str],
    /// In the read-only data, where they survive `strip` and static linking.
    pub texts: &'static [&'static str],
}

const UNMARKED: LockRuntime = LockRuntime {
    locks: "",
    has_hangs_checked: false,
    replaces_pthread: false,
    libraries: &[],
    sections: &[],
    symbols: &[],
    texts: &[],
};

pub(super) static RUNTIMES: &[LockRuntime] = &[
    LockRuntime {
        locks: "Java's monitors and java.util.concurrent's locks",
        has_hangs_checked: true,
        libraries: &["libjvm.so"],
        sections: &[".svm_heap"],
        ..UNMARKED
    },
    LockRuntime {
        locks: "Rust's locks",
        has_hangs_checked: true,
        replaces_pthread: true,
        // The standard library's own source files, which its panics name.
        texts: &["library/std/src/"],
        ..UNMARKED
    },
    LockRuntime {
        locks: "Go's locks",
        has_hangs_checked: true,
        replaces_pthread: true,
        sections: &[".go.buildinfo", ".note.go.buildid"],
        ..UNMARKED
    },
    LockRuntime {
        locks: "Python's own locks",
        has_hangs_checked: true,
        libraries: &["libpython2", "libpython3", "libpypy"],
        symbols: &["PyThread_acquire_lock"],
        ..UNMARKED
    },
    LockRuntime {
        locks: "OpenMP's locks and critical sections",
        has_hangs_checked: true,
        // Python's wheels put a hash after the name.
        libraries: &[
            "libgomp.",
            "libgomp-",
            "libomp.",
            "libomp-",
            "libiomp5",
            "libnvomp.",
        ],
        texts: &["\nlibgomp: ", "kmp_runtime.cpp"],
        ..UNMARKED
    },
    LockRuntime {
        locks: "TBB's locks",
        libraries: &["libtbb.", "libtbb-"],
        ..UNMARKED
    },
    LockRuntime {
        locks: ".NET's monitors and locks",
        libraries: &["libcoreclr.so", "libmonosgen-", "mono-sgen"],
        ..UNMARKED
    },
    LockRuntime {
        locks: "Abseil's mutexes",
        libraries: &["libabsl_synchronization."],
        texts: &["absl/synchronization/mutex.cc"],
        ..UNMARKED
    },
    LockRuntime {
        locks: "Qt's mutexes",
        libraries: &["libQt5Core.", "libQt6Core."],
        ..UNMARKED
    },
    LockRuntime {
        locks: "Ruby's own locks",
        libraries: &["libruby.", "libruby-"],
        symbols: &["rb_mutex_lock"],
        ..UNMARKED
    },
];

impl LockRuntime {
    /// Its line under "not checked". `file` is the first in which it was found.
    pub fn describe(&self, file: &str) -> String {
        let waits = if self.has_hangs_checked {
            "a hang on them is"
        } else {
            "threads that sleep on them are"
        };
        format!(
            "{} (in {file}): the order in which they are taken is not seen, though {waits}",
            self.locks
        )
    }
}
