//! Makes one stack of a thread's native and Python frames.
//!
//! Each call of the evaluation loop gives way to the Python frames that it was running. The
//! interpreter's other C frames are left out, since there are several for each Python frame, and
//! they say little. Those of every other binary stay, so a C extension shows between the Python
//! function that called it and any that it called back.

use std::ops::Range;

use cordon_model::{Frame, Language};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::PythonStack;
use super::interpreter::Interpreter;
use super::layout::LAYOUTS;
use crate::core::elf;
use crate::core::symbols::binary::Binary;
use crate::core::symbols::bounds::CUT_MARK;
use crate::core::symbols::{AddressSpace, StackPlace};

/// Which binaries are Python interpreters, and which of those gave no frames.
#[derive(Default)]
pub struct Interpreters {
    /// By the binary's id. `None` for one that is no interpreter.
    binaries: FxHashMap<u64, Option<SeenInterpreter>>,
    warnings: Vec<String>,
    /// The paths that have been warned of. A binary that is opened again gets another id.
    warned: FxHashSet<String>,
}

struct SeenInterpreter {
    interpreter: Interpreter,
    path: String,
    was_seen_evaluating: bool,
    has_given_frames: bool,
}

/// The interpreter of one process, with the addresses that it has there.
pub struct LoadedInterpreter {
    /// Its minor version; or what it is, if cordon does not know its layout.
    pub minor: Result<u16, String>,
    /// `_PyRuntime`.
    pub runtime: Range<u64>,
    pub bss: Range<u64>,
}

impl Interpreters {
    /// `None` if the process has none.
    pub fn loaded_in(&mut self, space: &AddressSpace) -> Option<LoadedInterpreter> {
        for (binary, bias) in space.binaries_with_biases() {
            // Reading the symbols of every library would slow down all other programs.
            let name = binary.path.rsplit('/').next().unwrap_or_default();
            let is_other_library = name.contains(".so") && !name.starts_with("libpython");
            if is_other_library || !self.is_interpreter(binary) {
                continue;
            }
            let interpreter = &self.binaries.get(&binary.id)?.as_ref()?.interpreter;
            let moved = |own: &Range<u64>| own.start.wrapping_add(bias)..own.end.wrapping_add(bias);
            return Some(LoadedInterpreter {
                minor: interpreter.minor.clone(),
                runtime: moved(&interpreter.runtime),
                bss: moved(&interpreter.bss),
            });
        }
        None
    }

    /// Both stacks are innermost first. `None` if the native one should stand as it is.
    pub fn merge(
        &mut self,
        space: &AddressSpace,
        return_addresses: &[u64],
        python: Option<PythonStack>,
    ) -> Option<Vec<StackPlace>> {
        let id = self.find(space, return_addresses, python.is_some())?;
        let seen = self.binaries.get_mut(&id)?.as_mut()?;
        let in_interpreter = |address: u64| {
            let located = space.locate(address.wrapping_sub(1))?;
            (located.binary.id == id).then_some(located.address)
        };
        let mut own_addresses = return_addresses.iter().filter_map(|&it| in_interpreter(it));
        seen.was_seen_evaluating |= own_addresses.any(|it| seen.interpreter.evaluates_at(it));
        let python = python.filter(|stack| seen.interpreter.minor == Ok(stack.minor))?;
        seen.has_given_frames = true;

        let mut merged = Vec::new();
        let mut loops = python.loops.into_iter();
        for &address in return_addresses {
            if python.is_cut && loops.len() == 0 {
                break;
            }
            match in_interpreter(address) {
                Some(own) if seen.interpreter.evaluates_at(own) => {
                    merged.extend(loops.next().into_iter().flatten().map(StackPlace::Named));
                }
                Some(_) => {}
                None => merged.extend(space.place_of(address)),
            }
        }
        // The copy of the native stack may end long before the Python frames do.
        merged.extend(loops.flatten().map(StackPlace::Named));
        if python.is_cut {
            merged.push(StackPlace::Named(Frame {
                function: CUT_MARK.into(),
                language: Some(Language::Python),
                ..Frame::default()
            }));
        }
        Some(merged)
    }

    /// What has come up since the last call. Each interpreter gives at most one.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Adds a warning for each interpreter that ran code, and in which no frame was ever found.
    pub fn finish(&mut self) {
        for seen in self.binaries.values().flatten() {
            if seen.was_seen_evaluating
                && !seen.has_given_frames
                && self.warned.insert(seen.path.clone())
            {
                self.warnings.push(format!(
                    "the stacks in {} have no Python frames, since its threads' states were not \
                     where CPython keeps them",
                    seen.path
                ));
            }
        }
    }

    /// The id of the interpreter's binary. Unwinding may have stopped short of it, so where there
    /// are Python frames, it is looked for off the stack too.
    fn find(&mut self, space: &AddressSpace, addresses: &[u64], has_frames: bool) -> Option<u64> {
        for located in addresses.iter().filter_map(|&it| space.locate(it)) {
            if self.is_interpreter(&located.binary) {
                return Some(located.binary.id);
            }
        }
        if !has_frames {
            return None;
        }
        let found = space.binaries().find(|binary| self.is_interpreter(binary));
        found.map(|binary| binary.id)
    }

    fn is_interpreter(&mut self, binary: &Binary) -> bool {
        if let Some(known) = self.binaries.get(&binary.id) {
            return known.is_some();
        }
        let parsed = binary
            .file()
            .map(|file| elf::parse(file, Interpreter::read));
        let Some(Ok(Some(interpreter))) = parsed else {
            self.binaries.insert(binary.id, None);
            return false;
        };

        let unrecorded = match interpreter.minor {
            Ok(minor) if LAYOUTS.iter().any(|layout| layout.minor == minor) => None,
            Ok(minor) => Some(format!("Python 3.{minor}")),
            Err(ref what) => Some(what.clone()),
        };
        if let Some(what) = unrecorded
            && self.warned.insert(binary.path.clone())
        {
            let [oldest, .., newest] = &LAYOUTS;
            self.warnings.push(format!(
                "the stacks in {} have no Python frames, since it is {what}; cordon reads those \
                 of ordinary builds of CPython 3.{} to 3.{}",
                binary.path, oldest.minor, newest.minor
            ));
        }
        let seen = SeenInterpreter {
            interpreter,
            path: binary.path.clone(),
            was_seen_evaluating: false,
            has_given_frames: false,
        };
        self.binaries.insert(binary.id, Some(seen));
        true
    }
}
