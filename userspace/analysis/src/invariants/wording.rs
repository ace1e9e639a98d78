//! Puts each violation into words, with its evidence.

use cordon_model::invariants::{
    Actor, CheckStep, Class, Departure, Fault, Hold, Kind, LockOrigin, Mode, Object, ObjectRow,
    Space, Stack, ThreadRow, Trace, Violation,
};

use super::findings::Evidence;
use super::orders::{Cycle, Witness};

/// Of a long cycle's, in its one sentence.
const LOCKS_NAMED: usize = 4;

impl Evidence {
    pub fn new(kind: Kind, object: &Object, message: String) -> Self {
        let violation = Violation {
            kind,
            message,
            count: 1,
            in_kernel: object.space == Space::KERNEL,
            objects: vec![object_row(object)],
            ..Violation::default()
        };
        Self {
            violation,
            space: object.space,
            witnesses: Vec::new(),
            rule: None,
        }
    }

    /// Adds a stack, on which the thread did `what`.
    pub fn add_stack(&mut self, thread: &Actor, what: &str, place: &Stack) {
        let row = ThreadRow {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
        };
        if !self.violation.threads.contains(&row) {
            self.violation.threads.push(row);
        }
        self.violation.stacks.push(Trace {
            label: format!("{} {what}", thread_name(thread)),
            frames: place.to_vec(),
        });
    }

    /// With a doubt, the violation is only possible.
    pub fn set_doubt(&mut self, doubt: Option<&str>) {
        self.violation.doubt = doubt.map(Into::into);
    }

    pub fn add_hold(&mut self, hold: &Hold) {
        let what = format!("took {}", name_with_mode(&hold.object, hold.mode));
        self.add_stack(&hold.thread, &what, &hold.place);
    }

    fn add_witness(&mut self, witness: &Witness) {
        self.add_hold(witness.hold());
        let order = &witness.order;
        let what = format!(
            "then asked for {}",
            name_with_mode(&order.wanted, order.mode)
        );
        self.add_stack(&order.thread, &what, &order.place);
    }
}

pub fn object_row(object: &Object) -> ObjectRow {
    let variable = object.name.as_deref().map(Into::into);
    let origin = object.origin.as_ref();
    ObjectRow {
        class: object.class.name().into(),
        name: variable.or_else(|| origin.map(origin_in_words)),
        address: format!("{:#x}", object.address),
        origin: origin.map_or_else(Vec::new, |origin| Trace::own_frames(&origin.place).to_vec()),
    }
}

pub fn name(object: &Object) -> String {
    let (class, address) = (object.class.name(), object.address);
    match (&object.name, &object.origin) {
        (Some(name), _) => format!("{class} `{name}`"),
        // The address tells apart two locks from one place.
        (None, Some(origin)) => format!("{class} {address:#x} ({})", origin_in_words(origin)),
        (None, None) => format!("{class} {address:#x}"),
    }
}

fn origin_in_words(origin: &LockOrigin) -> String {
    let verb = if origin.is_initialisation {
        "made"
    } else {
        "first taken"
    };
    match Trace::own_frames(&origin.place).first() {
        Some(frame) => format!("{verb} in {}", frame.shortened()),
        None => format!("{verb} in an unknown place"),
    }
}

fn thread_name(thread: &Actor) -> String {
    let id = thread.tid.map(|tid| format!(" {tid}")).unwrap_or_default();
    if thread.name.is_empty() {
        format!("thread{id}")
    } else {
        format!("thread{id} ({})", thread.name)
    }
}

fn name_with_mode(object: &Object, mode: Mode) -> String {
    let purpose = match (object.class, mode) {
        (Class::Rwlock, Mode::Shared) => " to read",
        (Class::Rwlock, Mode::Exclusive) => " to write",
        _ => "",
    };
    name(object) + purpose
}

/// As in "A, B and C", or "A, B, C, D and 7 more".
fn list_of_names(locks: &[&Object]) -> String {
    let named = locks.iter().take(LOCKS_NAMED + 1);
    let mut names: Vec<_> = named.map(|lock| name(lock)).collect();
    if locks.len() > LOCKS_NAMED + 1 {
        names[LOCKS_NAMED] = format!("{} more", locks.len() - LOCKS_NAMED);
    }
    let last = names.pop().unwrap_or_default();
    format!("{} and {last}", names.join(", "))
}

pub fn lock_order(cycle: &Cycle, is_deadlocked: bool) -> Evidence {
    let witnesses = cycle.witnesses.iter();
    let locks: Vec<_> = witnesses.map(|witness| &witness.hold().object).collect();
    let list = list_of_names(&locks);
    let message = if is_deadlocked {
        let threads = locks.len();
        format!("{threads} threads are deadlocked on {list}, each holding one and wanting another.")
    } else if locks.len() == 2 {
        format!("The {list} are taken in opposite orders, which can deadlock.")
    } else {
        format!("The {list} are taken in a circle, which can deadlock.")
    };

    let mut evidence = Evidence::new(Kind::LockOrder, locks[0], message);
    evidence.set_doubt(cycle.doubt);
    evidence.violation.objects = locks.into_iter().map(object_row).collect();
    evidence.violation.deadlocked = is_deadlocked;
    for witness in &cycle.witnesses {
        evidence.add_witness(witness);
        // A real deadlock is beyond doubt, whatever is learnt of its threads later.
        if !is_deadlocked {
            evidence.witnesses.push(witness.order.thread.id);
        }
    }
    evidence
}

pub fn self_deadlock(own: &Witness, is_deadlocked: bool) -> Evidence {
    let lock = &own.order.wanted;
    let verb = if is_deadlocked {
        "is deadlocked on"
    } else {
        "asks for"
    };
    let message = format!("A thread {verb} {}, which it already holds.", name(lock));
    let mut evidence = Evidence::new(Kind::SelfDeadlock, lock, message);
    evidence.add_witness(own);
    evidence.violation.deadlocked = is_deadlocked;
    evidence
}

fn misuse(kind: Kind, step: &CheckStep, verb: &str, why: &str, hold: Option<&Hold>) -> Evidence {
    let message = format!("A thread {verb} {}{why}.", name(&step.object));
    let mut evidence = Evidence::new(kind, &step.object, message);
    evidence.add_stack(&step.thread, &format!("{verb} it"), &step.place);
    if let Some(hold) = hold {
        evidence.add_hold(hold);
    }
    evidence
}

pub fn release_free(step: &CheckStep) -> Evidence {
    let why = ", which is not locked";
    misuse(Kind::UnlockNotHeld, step, "releases", why, None)
}

pub fn release_others(step: &CheckStep, hold: Option<&Hold>) -> Evidence {
    let why = ", which another thread locked";
    misuse(Kind::UnlockNotOwner, step, "releases", why, hold)
}

pub fn destroy_held(step: &CheckStep, hold: Option<&Hold>) -> Evidence {
    let why = " while it is locked";
    misuse(Kind::DestroyHeldLock, step, "destroys or frees", why, hold)
}

pub fn abandon(step: &CheckStep, how: Departure, mode: Mode) -> Evidence {
    let lock = name(&step.object);
    let message = match how {
        Departure::Exit(_) => {
            format!("A thread exits while it holds {lock}, which then stays locked.")
        }
        Departure::Fork => {
            format!("A child of fork waits for {lock}, whose holder exists only in the parent.")
        }
        Departure::ReturnToUser => format!("A thread returns to user space while it holds {lock}."),
    };
    let mut evidence = Evidence::new(Kind::ExitHoldingLock, &step.object, message);
    evidence.violation.deadlocked = how == Departure::Fork;
    evidence.add_stack(&step.thread, "took it", &step.place);
    if step.object.space == Space::KERNEL && mode == Mode::Shared {
        let doubt = "the kernel lets another thread release a reader's hold";
        evidence.set_doubt(Some(doubt));
    }
    evidence
}

pub fn fault(step: &CheckStep, fault: &Fault) -> Evidence {
    let mut evidence = Evidence::new(fault.kind, &step.object, fault.message.clone());
    if step.object.address == 0 {
        evidence.violation.objects.clear();
    }
    evidence.add_stack(&step.thread, "was caught", &step.place);
    evidence.violation.stacks.extend_from_slice(&fault.traces);
    evidence
}
