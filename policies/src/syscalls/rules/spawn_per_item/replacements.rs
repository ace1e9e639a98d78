//! What can stand in for a process, by the program that it runs and the one that starts it.

use crate::syscalls::fix::Fix;

/// `uniq a b` overwrites `b`, and `sh -c '... "$1"'` ignores all but its first item.
const TAKES_MANY: &str = "the program takes any number of items and treats each alike";
const EXEC_PLUS: Fix = Fix::new(
    "exec-plus",
    "End find's -exec with {} + in place of {} \\; so that one process takes many files.",
)
.only_if(TAKES_MANY);
const XARGS: Fix = Fix::new(
    "xargs-batch",
    "Leave out xargs's -n1, -L1 or -I, so that one process takes many items.",
)
.only_if(TAKES_MANY);
const PATH_EXPANSION: Fix = Fix::new(
    "path-expansion",
    "The shell can take a path apart by itself: ${path##*/} for basename, and ${path%/*} for \
     dirname.",
);
const ARITHMETIC: Fix = Fix::new(
    "arithmetic",
    "The shell can do sums of whole numbers by itself: $((a + b)) in place of expr or bc, and \
     ${#text} for a length.",
);
const READ: Fix = Fix::new(
    "read",
    "In place of cat or head, use read -r line <file or, in bash, $(<file). Or give one process \
     all of the files.",
);
const TEXT_EXPANSION: Fix = Fix::new(
    "text-expansion",
    "Run sed, awk, grep, cut or tr once over all of the input, outside the loop. For one string, \
     use the shell's own ${text#prefix}, ${text%suffix} and case; bash also has ${text//old/new}, \
     ${text^^} and [[ $text =~ pattern ]].",
);
const DATE: Fix = Fix::new(
    "printf-time",
    "Run date once, outside the loop. In bash, printf -v now '%(%F %T)T' -1 and $EPOCHSECONDS \
     need no process.",
);
const SUBSHELL: Fix = Fix::new(
    "no-subshell",
    "Each $(...), (...) and stage of a pipeline forks the shell, even for a built-in or a \
     function. Have the function set a variable, use printf -v in bash, or move it out of the loop.",
);
const FORK: Fix = Fix::new(
    "worker-pool",
    "Keep a pool of workers and send them the items (in Python, multiprocessing.Pool).",
);
const INTERPRETER: Fix = Fix::new(
    "loop-inside",
    "The interpreter starts and loads its modules anew for each item. Move the loop into the \
     script that it runs.",
);
pub const COMPILER: Fix = Fix::new(
    "fewer-compilations",
    "The files are so small that starting the compiler takes longer than compiling them. Compile \
     several as one unit (CMake's UNITY_BUILD).",
);
const LIBRARY: Fix = Fix::new(
    "in-process",
    "Do that work with a library call, or start the program once and give it all of the items, as \
     arguments or through a pipe.",
);
const BATCH: Fix = Fix::new(
    "batch-items",
    "Start the program once and give it all of the items, as arguments (xargs) or on its standard \
     input.",
)
.only_if(TAKES_MANY);

const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "busybox"];
const INTERPRETERS: &[&str] = &["python", "perl", "ruby", "node", "php", "java", "lua"];
const COMPILERS: &[&str] = &[
    "cc", "c++", "gcc", "g++", "cc1", "cc1plus", "as", "ld", "collect2", "clang", "clang++",
    "rustc", "compile", "asm",
];

/// `program` is `None` for a child that runs no other program than its parent's.
pub fn fix_for(parent: &str, program: Option<&str>) -> &'static Fix {
    // A script that is run by its path has its own name.
    let is_shell = SHELLS.contains(&parent) || parent.ends_with(".sh");
    let Some(program) = program else {
        return if is_shell { &SUBSHELL } else { &FORK };
    };
    let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
    match (parent, unversioned) {
        ("find", _) => &EXEC_PLUS,
        ("xargs", _) => &XARGS,
        _ if COMPILERS.contains(&program) || COMPILERS.contains(&unversioned) => &COMPILER,
        (_, name) if INTERPRETERS.contains(&name) || name.ends_with(".py") => &INTERPRETER,
        _ if !is_shell => &LIBRARY,
        (_, "basename" | "dirname") => &PATH_EXPANSION,
        (_, "expr" | "bc") => &ARITHMETIC,
        (_, "cat" | "head") => &READ,
        (_, "sed" | "awk" | "gawk" | "mawk" | "grep" | "egrep" | "cut" | "tr") => &TEXT_EXPANSION,
        (_, "date") => &DATE,
        _ => &BATCH,
    }
}
