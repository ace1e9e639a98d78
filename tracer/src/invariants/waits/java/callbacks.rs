//! Code of the program's that the JVM may yet run, though every thread waits: signal handlers, shutdown
//! hooks, finalizers and cleaning actions. Any of these could end a wait.

use cordon_model::invariants::{Releasers, Wait};

use super::is_of_jdk;
use super::threads::{CLEANER_LOOP, has_virtual_threads, idle_loop};
use super::vm::Vm;
use crate::invariants::waits::handlers::bit_of;
use crate::invariants::waits::view::ThreadView;

const SIGNAL_CLASSES: [&str; 2] = ["jdk.internal.misc.Signal", "sun.misc.Signal"];
const SHUTDOWN_HOOKS: &str = "java.lang.ApplicationShutdownHooks";
const FINALIZER: &str = "java.lang.ref.Finalizer";
const REFERENCE: &str = "java.lang.ref.Reference";
const TABLE_ENTRY: &str = "java.util.Hashtable$Entry";
/// The handler that the JDK gives to SIGHUP, SIGINT and SIGTERM. It runs the hooks, and exits.
const TERMINATOR: &str = "java.lang.Terminator$";
/// It runs only the JDK's own cleaning actions.
const JDK_CLEANER: &str = "Common-Cleaner";
const MOST_ENTRIES: u64 = 4096;

/// Those that the JVM catches whatever the program: to exit, to dump or suspend threads, and to break
/// off a call on a channel that has been closed.
pub fn signals_of_jvm() -> u64 {
    let channel_wakeup = libc::SIGRTMAX() - 2;
    let signals = [
        libc::SIGHUP,
        libc::SIGINT,
        libc::SIGQUIT,
        libc::SIGTERM,
        libc::SIGUSR2,
        channel_wakeup,
    ];
    signals.into_iter().map(bit_of).sum()
}

/// Finding them is slow, and they matter only if no thread of the program can go on.
pub fn doubt_what_they_could_end(vm: &mut Vm, all: &mut [ThreadView]) {
    let is_stuck = |wait: &Wait| !wait.has_timeout && wait.releasers != Releasers::Outside;
    let mut own = all.iter().filter(|thread| !thread.is_housekeeper);
    if !own.all(|thread| thread.wait.as_ref().is_some_and(is_stuck)) {
        return;
    }
    let is_own_cleaner = |thread: &ThreadView| {
        let found = thread.stack.as_ref().and_then(idle_loop);
        found == Some(CLEANER_LOOP) && thread.status.name != JDK_CLEANER
    };
    let doubt = match doubts(vm) {
        _ if all.iter().any(is_own_cleaner) => Some("a `Cleaner` may yet run an action".into()),
        _ if has_virtual_threads(all) => Some("a virtual thread may yet run".into()),
        Some(doubts) => doubts.into_iter().next(),
        None => Some("the program's signal handlers and finalizers could not be read".into()),
    };
    for thread in all.iter_mut().filter(|thread| thread.is_open_to_handlers) {
        if let Some(wait) = thread.wait.as_mut().filter(|wait| wait.doubt.is_none()) {
            wait.doubt.clone_from(&doubt);
        }
    }
}

/// Why a wait might end all the same. `None` if that cannot be told.
fn doubts(vm: &mut Vm) -> Option<Vec<String>> {
    let object = vm.either(&[
        "vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)]",
        "SystemDictionary::_well_known_klasses[SystemDictionary::Object_klass_knum]",
    ]);
    let object = vm.pointer(0, object)?;
    let keepers = [
        SIGNAL_CLASSES[0],
        SIGNAL_CLASSES[1],
        SHUTDOWN_HOOKS,
        REFERENCE,
    ];
    let mut doubts = Vec::new();
    for class in vm.subclasses(object, &keepers)? {
        match &*vm.class_name(class)? {
            SHUTDOWN_HOOKS => doubts.extend(shutdown_hook(vm, class)?),
            REFERENCE => doubts.extend(finalizer(vm, class)?),
            name => {
                let name = SIGNAL_CLASSES.into_iter().find(|&known| known == name)?;
                doubts.extend(signal_handlers(vm, class, name)?);
            }
        }
    }
    (!vm.has_stale_references).then_some(doubts)
}

fn signal_handlers(vm: &mut Vm, class: u64, class_name: &'static str) -> Option<Vec<String>> {
    // Where both classes exist, only one has the table.
    let Some(handlers) = vm.static_field(class, (class_name, "handlers")) else {
        return Some(Vec::new());
    };
    let table = vm.object_field(handlers, ("java.util.Hashtable", "table"))?;
    let mut entries = vm.elements(table, MOST_ENTRIES)?;
    let mut doubts = Vec::new();
    for _ in 0..MOST_ENTRIES {
        let Some(entry) = entries.pop() else {
            return Some(doubts);
        };
        entries.extend(vm.object_field(entry, (TABLE_ENTRY, "next")));
        let handler = vm.object_field(entry, (TABLE_ENTRY, "value"))?;
        if !vm.class_name_of(handler)?.starts_with(TERMINATOR) {
            let signal = vm.object_field(entry, (TABLE_ENTRY, "key"))?;
            let name = vm.object_field(signal, (class_name, "name"))?;
            let name = vm.string(name)?;
            doubts.push(format!(
                "the program handles SIG{name}, and may be waiting for it"
            ));
        }
    }
    None
}

fn shutdown_hook(vm: &mut Vm, class: u64) -> Option<Option<String>> {
    // It is null once the hooks have started.
    let Some(hooks) = vm.static_field(class, (SHUTDOWN_HOOKS, "hooks")) else {
        return Some(None);
    };
    let table = vm.object_field(hooks, ("java.util.IdentityHashMap", "table"))?;
    for hook in vm.elements(table, MOST_ENTRIES)? {
        if &*vm.class_name_of(hook)? != "java.util.logging.LogManager$Cleaner" {
            let doubt = "the program has a shutdown hook, and may be waiting for a signal to stop";
            return Some(Some(doubt.into()));
        }
    }
    Some(None)
}

fn finalizer(vm: &mut Vm, reference_class: u64) -> Option<Option<String>> {
    let final_reference = vm.subclasses(reference_class, &["java.lang.ref.FinalReference"])?;
    let class = *vm
        .subclasses(*final_reference.first()?, &[FINALIZER])?
        .first()?;
    let mut next = vm.static_field(class, (FINALIZER, "unfinalized"));
    for _ in 0..MOST_ENTRIES {
        let Some(record) = next else {
            return Some(None);
        };
        let object = vm.object_field(record, (REFERENCE, "referent"))?;
        let name = vm.class_name_of(object)?;
        if !is_of_jdk(&name) {
            return Some(Some(format!("the finalizer of a `{name}` may yet run")));
        }
        next = vm.object_field(record, (FINALIZER, "next"));
    }
    None
}
