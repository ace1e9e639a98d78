//! Names whole stacks, and names them again as more becomes known.
//!
//! A stack is named at once from what is at hand, so that a reader of the stream never waits and a
//! cut recording has names. But a JVM's perf map comes only as it exits, and a debug file takes
//! time to download. So a stack that may gain from either is kept until it has, or no longer can.

use std::sync::Arc;

use cordon_model::{Event, Frame, Language, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::{UnreadCause, UnreadFile};
use super::bounds::{MAX_STACK_FRAMES, bounded_stack, bytes_of};
use super::debuginfod::Debuginfod;
use super::jit::{self, JitProcess, JitRuntime, MapProblem, PerfMap};
use super::names::unnamed;
use super::{BinaryAddress, Namer, StackPlace};

/// For the entries of all perf maps together. A large JVM's take 20 MiB.
const MAX_MAP_BYTES: usize = 256 << 20;
/// For the frames of all stacks together, each time that they are named. That is 50,000 stacks of
/// 40 ordinary frames.
const MAX_NAMED_BYTES: usize = 512 << 20;

const NODE_FLAGS: &str = "call sites stop short of the JavaScript that made the call; to see it, \
    start node with --perf-basic-prof --interpreted-frames-native-stack";
const JAVA_FLAGS: &str = "call sites stop short of the Java that made the call; to see it, start \
    java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
const JAVA_WITHOUT_EXIT: &str = "call sites stop short of the Java that made the call, since the \
    JVM wrote no perf map during the run; run `jcmd PID Compiler.perfmap` before cordon ends, or \
    let a JVM with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit exit by itself";

/// Turns unwound stacks into [`Event::Stack`], and says what kept a frame from having a name.
pub struct StackNamer {
    namer: Namer,
    debuginfod: Option<Debuginfod>,
    /// By the id of the process.
    maps: FxHashMap<u64, PerfMap>,
    /// The processes whose maps have changed since the provisional stacks were last named.
    grown: FxHashSet<u64>,
    provisional: Vec<ProvisionalStack>,
    warned: FxHashSet<String>,
    unread_causes: FxHashSet<UnreadCause>,
    events: Vec<Event>,
    named_bytes: usize,
}

struct ProvisionalStack {
    id: StackId,
    places: Vec<StackPlace>,
    /// As last delivered.
    frames: Vec<Frame>,
}

impl StackNamer {
    /// Uses debuginfod if the environment names a server.
    pub fn from_environment() -> Self {
        Self {
            namer: Namer::default(),
            debuginfod: Debuginfod::from_environment(),
            maps: FxHashMap::default(),
            grown: FxHashSet::default(),
            provisional: Vec::new(),
            warned: FxHashSet::default(),
            unread_causes: FxHashSet::default(),
            events: Vec::new(),
            named_bytes: 0,
        }
    }

    /// `compiler` is the stack's process, if that compiles code.
    pub fn name(
        &mut self,
        id: StackId,
        mut places: Vec<StackPlace>,
        compiler: Option<Arc<JitProcess>>,
    ) {
        if self.is_full() {
            return self.deliver(id, Vec::new());
        }
        let mut lacks_map = false;
        if let Some(process) = compiler {
            let map = self.maps.entry(process.id);
            map.or_insert_with(|| PerfMap::new(process.clone()));
            self.refresh_map(process.id);
            self.name_v8_interpreter(process.id, &mut places);
            lacks_map = self.maps[&process.id].problem == Some(MapProblem::Missing);
        }
        let frames = self.frames(&places);
        // Node makes its map before it runs any JavaScript, so there is no need to wait for one.
        let unnamed_script =
            |frame: &Frame| frame.is_unnamed_code() && frame.language == Some(Language::JavaScript);
        if lacks_map && frames.iter().any(unnamed_script) {
            self.warn(NODE_FLAGS);
        }
        if self.may_improve(&places) {
            let frames = frames.clone();
            self.provisional
                .push(ProvisionalStack { id, places, frames });
        }
        self.deliver(id, frames);
    }

    /// From then on, new stacks get no frames, and old ones keep those that they have.
    pub fn is_full(&self) -> bool {
        self.named_bytes >= MAX_NAMED_BYTES
    }

    fn deliver(&mut self, id: StackId, frames: Vec<Frame>) {
        self.named_bytes += bytes_of(&frames);
        self.events.push(Event::Stack { id, frames });
    }

    /// Looks for new entries and debug files. It should be called a few times a second.
    pub fn revise(&mut self) {
        // A process that had gone before its map was read can add nothing to it.
        let maps = self.maps.values();
        let gone = maps.filter(|map| map.process.handle.is_gone());
        let gone: FxHashSet<u64> = gone.map(|map| map.process.id).collect();
        let has_new_files = self.debuginfod.as_mut().is_some_and(Debuginfod::poll);
        self.rename(has_new_files, &gone);
    }

    /// Gives every stack its last name.
    pub fn finish(&mut self) {
        if let Some(debuginfod) = &mut self.debuginfod {
            debuginfod.finish();
        }
        self.rename(true, &self.maps.keys().copied().collect());
    }

    /// What has come up since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        let mut warnings = std::mem::take(&mut self.namer.warnings);
        if let Some(debuginfod) = &mut self.debuginfod {
            warnings.append(&mut debuginfod.warnings);
        }
        for warning in warnings {
            self.warn(&warning);
        }
        std::mem::take(&mut self.events)
    }

    /// V8's interpreter is a part of Node's binary. Its symbol may be stripped, but the map has it.
    fn name_v8_interpreter(&mut self, process: u64, places: &mut [StackPlace]) {
        let Some(map) = self.maps.get_mut(&process) else {
            return;
        };
        // The outer frames say whether functions have copies of the interpreter.
        for place in places.iter_mut().rev() {
            let address = match place {
                StackPlace::Native(located) => located.loaded_at,
                StackPlace::Compiled { address, .. } => *address,
                StackPlace::Unread { .. } | StackPlace::Named(_) => continue,
            };
            if let Some(frame) = map.v8_interpreter_frame(address) {
                *place = StackPlace::Named(frame);
            }
        }
    }

    /// `ended` has the processes whose maps are read for the last time.
    fn rename(&mut self, has_new_files: bool, ended: &FxHashSet<u64>) {
        for process in self.maps.keys().copied().collect::<Vec<_>>() {
            self.refresh_map(process);
        }
        let grown = std::mem::take(&mut self.grown);

        for mut stack in std::mem::take(&mut self.provisional) {
            if self.is_full() {
                break;
            }
            let process = compiler_of(&stack.places).map(|process| process.id);
            if has_new_files || process.is_some_and(|process| grown.contains(&process)) {
                let frames = self.frames(&stack.places);
                if frames != stack.frames {
                    stack.frames.clone_from(&frames);
                    self.deliver(stack.id, frames);
                }
            }
            if self.may_improve(&stack.places) {
                self.provisional.push(stack);
            }
        }
        for &process in ended {
            self.close_map(process);
        }
    }

    /// Says what was wrong with the map, and settles the frames that depend on it.
    fn close_map(&mut self, process: u64) {
        let Some(mut map) = self.maps.remove(&process) else {
            return;
        };
        for stack in &mut self.provisional {
            stack.places.retain_mut(|place| {
                if let StackPlace::Compiled { process, address } = place
                    && process.id == map.process.id
                {
                    let Some(frame) = compiled_frame(&mut map, *address) else {
                        return false;
                    };
                    *place = StackPlace::Named(frame);
                }
                true
            });
        }
        if let Some(warning) = map_warning(&map) {
            self.warn(warning);
        }
    }

    fn refresh_map(&mut self, process: u64) {
        let taken: usize = self.maps.values().map(|map| map.bytes).sum();
        if let Some(map) = self.maps.get_mut(&process)
            && map.refresh(map.bytes + MAX_MAP_BYTES.saturating_sub(taken))
        {
            self.grown.insert(process);
        }
    }

    fn may_improve(&self, places: &[StackPlace]) -> bool {
        places.iter().any(|place| match place {
            StackPlace::Native(located) => {
                let debuginfod = self.debuginfod.as_ref();
                debuginfod.is_some_and(|client| client.is_pending(&located.binary))
            }
            StackPlace::Compiled { process, address } => {
                let map = self.maps.get(&process.id);
                map.is_some_and(|map| !map.has_current_entry(*address))
            }
            StackPlace::Unread { .. } | StackPlace::Named(_) => false,
        })
    }

    fn frames(&mut self, places: &[StackPlace]) -> Vec<Frame> {
        let mut frames = Vec::new();
        for place in places {
            if frames.len() > MAX_STACK_FRAMES {
                break;
            }
            match place {
                StackPlace::Native(located) => frames.extend(self.native_frames(located)),
                StackPlace::Compiled { process, address } => {
                    let map = self.maps.get_mut(&process.id);
                    frames.extend(map.and_then(|map| compiled_frame(map, *address)));
                }
                StackPlace::Unread { file, offset } => {
                    frames.push(self.unread_frame(file, *offset))
                }
                StackPlace::Named(frame) => frames.push(frame.clone()),
            }
        }
        bounded_stack(frames)
    }

    fn native_frames(&mut self, located: &BinaryAddress) -> Vec<Frame> {
        let binary = &located.binary;
        if let Some(debuginfod) = &mut self.debuginfod
            && binary.wants_debug_file(located.address)
        {
            debuginfod.request(binary);
        }
        let frames = self.namer.frames(located);
        if frames
            .iter()
            .any(|frame| jit::is_v8_interpreter(&frame.function))
        {
            return vec![jit::unnamed_code(Some(JitRuntime::Node))];
        }
        frames
    }

    /// Thousands of files may share a cause, so only the first is named.
    fn unread_frame(&mut self, file: &UnreadFile, offset: u64) -> Frame {
        if self.unread_causes.insert(file.cause) {
            self.warn(&format!(
                "stacks end with no name at {}: {}",
                file.path, file.cause
            ));
        }
        unnamed(Some(&file.path), offset)
    }

    fn warn(&mut self, text: &str) {
        if self.warned.insert(text.into()) {
            self.events.push(Event::Warning(text.into()));
        }
    }
}

/// The process that compiled some of the stack's code.
fn compiler_of(places: &[StackPlace]) -> Option<&Arc<JitProcess>> {
    places.iter().find_map(|place| match place {
        StackPlace::Compiled { process, .. } => Some(process),
        _ => None,
    })
}

fn compiled_frame(map: &mut PerfMap, address: u64) -> Option<Frame> {
    let frame = map.frame(address)?;
    Some(Frame { address, ..frame })
}

fn map_warning(map: &PerfMap) -> Option<&'static str> {
    if !map.process.has_frame_pointers {
        return Some(JAVA_FLAGS);
    }
    if map.hides_interpreted_functions() {
        return Some(NODE_FLAGS);
    }
    Some(match map.problem? {
        MapProblem::Missing => match map.process.runtime? {
            JitRuntime::Jvm => JAVA_WITHOUT_EXIT,
            JitRuntime::Node => NODE_FLAGS,
        },
        MapProblem::ProcessUnseen => {
            "some compiled code has no names, since its process ended before cordon could find \
             its perf map"
        }
        MapProblem::Untrusted => {
            "a perf map in /tmp is not used, since it is not a plain file that belongs to its \
             process's user or to root"
        }
        MapProblem::TooLarge => {
            "some compiled code has no names or outdated ones, since its perf map is larger than \
             cordon reads"
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::bounds::CUT_MARK;
    use super::*;

    #[test]
    fn one_stack_and_all_stacks_are_bounded() {
        let long = "é".repeat(4096);
        let frame = Frame {
            function: long.clone(),
            file: Some(long.clone()),
            module: Some(long.clone()),
            build_id: Some(long),
            ..Frame::default()
        };
        let mut namer = StackNamer::from_environment();
        namer.named_bytes = MAX_NAMED_BYTES - 1;
        for id in 0..2 {
            let places = (0..1000).map(|_| StackPlace::Named(frame.clone()));
            namer.name(StackId(id), places.collect(), None);
        }
        let [
            Event::Stack { frames: first, .. },
            Event::Stack { frames: second, .. },
        ] = &namer.events[..]
        else {
            panic!("each stack should have an event");
        };
        assert_eq!(first.len(), MAX_STACK_FRAMES);
        assert_eq!(first[MAX_STACK_FRAMES - 1].function, CUT_MARK);
        assert!(bytes_of(first) < 3 << 20);
        assert!(second.is_empty());
    }
}
