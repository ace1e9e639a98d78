//! Names the waits of Rust and OpenMP, by their frames.
//!
//! Their locks are bare futex words that record no owner, so any thread of the process may still be
//! the one to release them.

use cordon_model::Frame;
use cordon_model::invariants::Wait;

use super::WaitReader;
use super::calls::FutexWait;
use super::view::ProcessView;

/// The runtime's own frames come first on a stack.
const FRAMES_READ: usize = 16;
/// The word of a lock of libgomp's that has waiters.
const GOMP_CONTENDED: u32 = u32::MAX;

/// A part of a function's name, and what a thread in that function waits for. The first that is on the
/// stack wins, so one that is built on another comes before it.
const RUST_WAITS: [(&str, &str); 10] = [
    ("std::sync::barrier::", "barrier"),
    ("std::sync::mpmc::", "channel"),
    ("crossbeam_channel::", "channel"),
    ("std::sys::sync::once::", "once"),
    ("std::sys::sync::mutex::", "mutex"),
    ("parking_lot::raw_mutex::", "mutex"),
    ("std::sys::sync::rwlock::", "rwlock"),
    ("parking_lot::raw_rwlock::", "rwlock"),
    ("std::sys::sync::condvar::", "condition"),
    ("parking_lot::condvar::", "condition"),
];

/// Tells locks and barriers from other futexes.
pub struct OwnerlessReader;

impl WaitReader for OwnerlessReader {
    fn explain(&mut self, process: &mut ProcessView) {
        for index in 0..process.threads.len() {
            let thread = &process.threads[index];
            let (Some(futex), Some(wait)) = (thread.futex, &thread.wait) else {
                continue;
            };
            if wait.class != "futex" {
                continue;
            }
            let stack = process.stack_of(index);
            let frames = &stack.frames[..stack.frames.len().min(FRAMES_READ)];
            let Some((runtime, class)) = classify(frames, futex) else {
                continue;
            };

            let thread = &mut process.threads[index];
            thread.is_open_to_handlers = false;
            if let Some(wait) = &mut thread.wait {
                let name = wait.name.take();
                let named = Wait::on_object(class, futex.address, name, wait.releasers.clone());
                *wait = Wait {
                    what: format!("{runtime} {}", named.what),
                    has_timeout: wait.has_timeout,
                    ..named
                };
            }
        }
    }
}

/// The runtime, and the class of the wait.
fn classify(frames: &[Frame], futex: FutexWait) -> Option<(&'static str, &'static str)> {
    if frames.first()?.module_name()?.starts_with("libgomp") {
        // Its idle threads wait at a barrier too.
        let is_lock = futex.expected == GOMP_CONTENDED;
        return Some(("OpenMP", if is_lock { "lock" } else { "barrier" }));
    }
    let is_on_stack = |part: &str| frames.iter().any(|frame| frame.function.contains(part));
    let (_, class) = RUST_WAITS.iter().find(|(part, _)| is_on_stack(part))?;
    Some(("Rust", class))
}
