//! Walks the Java frames of a thread that is asleep.
//!
//! A thread that leaves Java for the JVM or for native code notes its last frame in an *anchor*. From
//! there, an interpreted frame leads to its caller by its frame pointer, and a compiled one by its
//! size. Where the JVM called into Java, an entry frame holds the anchor of the frames before it.

use cordon_model::Frame;
use cordon_model::invariants::Stack;
use rustc_hash::FxHashMap;

use super::methods::MethodPlace;
use super::monitors::pending_monitor;
use super::vm::{Vm, WORD_BYTES};

const MOST_FRAMES: usize = 256;

// In words from a frame pointer, on x86-64.
const RETURN_SLOT: i64 = 1;
const CALLER_SP_SLOT: i64 = -1;
const METHOD_SLOT: i64 = -3;
/// Old releases have one slot fewer before it.
const BYTECODE_POINTER_SLOTS: [i64; 2] = [-8, -7];

#[derive(Clone, Copy)]
struct JavaRegisters {
    pc: u64,
    sp: u64,
    fp: u64,
}

/// Lasts for one look, since methods and their code can be unloaded.
#[derive(Default)]
pub struct FrameWalker {
    named: FxHashMap<MethodPlace, Option<Frame>>,
}

impl FrameWalker {
    /// As far as they can be read. The glue of lambdas and method handles is left out, as it is from an
    /// exception's trace.
    pub fn stack(&mut self, vm: &mut Vm, thread: u64) -> Stack {
        let mut places = Vec::new();
        let anchor = vm.place(thread, "JavaThread::_anchor");
        let mut next = anchor.and_then(|anchor| anchored(vm, anchor));
        let is_interpreted = next.is_some_and(|top| is_in_interpreter(vm, top.pc) == Some(true));
        for _ in 0..MOST_FRAMES {
            let Some(registers) = next else { break };
            next = step(vm, registers, &mut places);
        }
        // The interpreter steps past a `synchronized` before it waits there.
        if is_interpreted
            && pending_monitor(vm, thread).is_some()
            && let Some(top) = places.first_mut()
        {
            top.bytecode_index = top.bytecode_index.map(|index| index.saturating_sub(1));
        }
        let frames = places.into_iter().map_while(|place| {
            let known = self.named.entry(place);
            known.or_insert_with(|| vm.frame(place)).clone()
        });
        frames.filter(|frame| !is_glue(frame)).collect()
    }
}

fn is_glue(frame: &Frame) -> bool {
    let name = &frame.function;
    frame.line.is_none() && (name.contains("$$Lambda") || name.starts_with("java.lang.invoke."))
}

fn anchored(vm: &mut Vm, anchor: u64) -> Option<JavaRegisters> {
    let sp = vm.pointer(anchor, "JavaFrameAnchor::_last_Java_sp")?;
    let pc = vm.pointer(anchor, "JavaFrameAnchor::_last_Java_pc");
    Some(JavaRegisters {
        pc: pc.or_else(|| vm.slot(sp, -1))?,
        sp,
        fp: vm.word(anchor, "JavaFrameAnchor::_last_Java_fp")?,
    })
}

/// Adds this frame's methods, and gives its caller.
fn step(vm: &mut Vm, at: JavaRegisters, places: &mut Vec<MethodPlace>) -> Option<JavaRegisters> {
    if at.pc == vm.word(0, "StubRoutines::_call_stub_return_address")? {
        let slot = vm.constant("frame::entry_frame_call_wrapper_offset")?;
        let call = vm.slot(at.fp, slot as i64)?;
        return anchored(vm, vm.place(call, "JavaCallWrapper::_anchor")?);
    }
    if is_in_interpreter(vm, at.pc)? {
        places.push(interpreted_place(vm, at.fp)?);
        return Some(JavaRegisters {
            pc: vm.slot(at.fp, RETURN_SLOT)?,
            sp: vm.slot(at.fp, CALLER_SP_SLOT)?,
            fp: vm.word_at(at.fp)?,
        });
    }
    let blob = vm.blob_at(at.pc)?;
    places.extend(vm.compiled_places(blob, at.pc, at.sp)?);
    let words = vm.int(blob, "CodeBlob::_frame_size");
    let words = words.filter(|&words| words as i32 > 0)?;
    let sp = at.sp.checked_add(words * WORD_BYTES)?;
    Some(JavaRegisters {
        pc: vm.slot(sp, -1)?,
        sp,
        fp: vm.slot(sp, -2)?,
    })
}

fn is_in_interpreter(vm: &mut Vm, pc: u64) -> Option<bool> {
    let queue = vm.pointer(0, "AbstractInterpreter::_code")?;
    let start = vm.word(queue, "StubQueue::_stub_buffer")?;
    Some(pc.wrapping_sub(start) < vm.int(queue, "StubQueue::_buffer_limit")?)
}

fn interpreted_place(vm: &mut Vm, fp: u64) -> Option<MethodPlace> {
    let method = vm.slot(fp, METHOD_SLOT)?;
    let bytecode = vm.bytecode(method)?;
    let slots = BYTECODE_POINTER_SLOTS.into_iter();
    let mut pointers = slots.filter_map(|slot| vm.slot(fp, slot));
    let pointer = pointers.find(|pointer| bytecode.contains(pointer));
    Some(MethodPlace {
        method,
        bytecode_index: pointer.map(|pointer| pointer - bytecode.start),
    })
}
