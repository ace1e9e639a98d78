//! Names the waits of the C++ library, by their frames. None of them has an owner.

use cordon_model::Frame;
use cordon_model::invariants::Wait;

use super::site::CallSite;
use crate::invariants::waits::view::ProcessView;

/// The library's own frames come first on a stack.
const FRAMES_READ: usize = 20;
const RETRYING_WAIT: &str = "::__libcpp_atomic_wait(";

/// A type of the library, and how its frames are known.
struct CxxType {
    class: &'static str,
    name: &'static str,
    /// Parts of functions' names, in libstdc++ and libc++.
    functions: &'static [&'static str],
    /// An inlined function may have only its last name, so its header counts too.
    header: &'static str,
}

/// One that is built on another comes before it.
const TYPES: [CxxType; 6] = [
    CxxType {
        class: "future",
        name: "std::future",
        functions: &[
            "__atomic_futex_unsigned",
            "__assoc_sub_state::",
            "__assoc_state<",
        ],
        header: "/atomic_futex.h",
    },
    CxxType {
        class: "once",
        name: "std::once_flag",
        functions: &["::__call_once("],
        header: "/call_once.cpp",
    },
    CxxType {
        class: "latch",
        name: "std::latch",
        functions: &["::latch::"],
        header: "/latch",
    },
    CxxType {
        class: "barrier",
        name: "std::barrier",
        functions: &["::barrier<", "::__tree_barrier<", "::__barrier_base<"],
        header: "/barrier",
    },
    CxxType {
        class: "semaphore",
        name: "std::counting_semaphore",
        functions: &["::counting_semaphore<", "::__atomic_semaphore"],
        header: "/semaphore",
    },
    CxxType {
        class: "atomic",
        name: "std::atomic",
        functions: &[
            "::__atomic_wait",
            "::__platform_wait",
            "::__libcpp_atomic_wait",
        ],
        header: "/atomic_wait.h",
    },
];

pub fn wait(process: &mut ProcessView, site: &CallSite) -> Option<Wait> {
    let frames = &site.stack.frames[..site.stack.frames.len().min(FRAMES_READ)];
    // What lies beyond the program's first frame only called the program, as `std::async` does.
    let is_own = |frame: &Frame| !is_of_library(frame);
    let inner_count = site.inner_frames.iter().map(|frames| frames.len()).sum();
    let outer = frames.get(inner_count..)?;
    let wrappers = &outer[..outer.iter().position(is_own).unwrap_or(outer.len())];
    let found = TYPES
        .iter()
        .find(|it| wrappers.iter().any(|frame| it.has(frame)))?;

    // For most sizes of atomic, the futex is one of a table that all atomics share.
    let name = process.variable(site.futex.address);
    let name = name.filter(|name| !name.starts_with("std::") && site.inner_frames.len() == 1);
    let what = match &name {
        Some(name) => format!("{} `{name}`", found.name),
        None => format!("a {}", found.name),
    };
    Some(Wait {
        what,
        ..Wait::on_object(found.class, site.futex.address, name, site.wakers.clone())
    })
}

/// libc++ wakes a thread from an endless wait for an atomic every two seconds, only to look again.
pub fn discount_retry(process: &mut ProcessView, site: &CallSite, wait: &mut Wait) {
    let mut frames = site.stack.frames.iter().take(FRAMES_READ);
    if !wait.has_timeout || !frames.any(|frame| frame.function.contains(RETRYING_WAIT)) {
        return;
    }
    let futex = site.futex;
    wait.has_timeout = process.memory.read_u32(futex.address) != Some(futex.expected);
    let located = process.code.locate(futex.address);
    if located.is_some_and(|futex| futex.module().contains("/libc++")) {
        wait.doubt = Some("libc++ would notice a change that nobody announced".into());
    }
}

impl CxxType {
    fn has(&self, frame: &Frame) -> bool {
        let mut parts = self.functions.iter();
        parts.any(|part| frame.function.contains(part))
            || frame
                .file
                .as_ref()
                .is_some_and(|file| file.ends_with(self.header))
    }
}

fn is_of_library(frame: &Frame) -> bool {
    let module = frame.module_name().unwrap_or_default();
    // A template's name begins with the type that it returns.
    let qualified = frame.function.split(['(', '<']).next().unwrap_or_default();
    let name = qualified.rsplit(' ').next().unwrap_or_default();
    ["libstdc++", "libc++", "libcordon-"]
        .iter()
        .any(|start| module.starts_with(start))
        || name.starts_with("std::")
        || frame
            .file
            .as_ref()
            .is_some_and(|file| file.contains("/c++/"))
}
