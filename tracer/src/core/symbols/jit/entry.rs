//! Turns the text of a perf map's entry into a frame.

use cordon_model::{Frame, Language};

use super::JitRuntime;

/// How V8 begins the entry of a JavaScript function. Older releases use the later ones.
const V8_FUNCTIONS: [&str; 6] = [
    "JS:",
    "Eval:",
    "Script:",
    "Function:",
    "LazyCompile:",
    "InterpretedFunction:",
];
/// How it begins the entries of its own code.
const V8_STUBS: [&str; 5] = [
    "Builtin:",
    "BytecodeHandler:",
    "Handler:",
    "RegExp:",
    "Stub:",
];
/// These come before a function's name, and say which compiler made the code.
const V8_TIER_MARKS: [char; 5] = ['~', '^', '+', '*', '\''];
/// How a script's name begins. Both it and the function's name may have spaces.
const V8_SCRIPT_STARTS: [&str; 3] = [" /", " file://", " node:"];
const V8_INTERPRETER: &str = "InterpreterEntryTrampoline";
const JVM_INTERPRETER: &str = "Interpreter";

/// `None` for a runtime's own glue, which says nothing on a stack.
pub fn frame_of(text: &str, runtime: Option<JitRuntime>) -> Option<Frame> {
    if runtime == Some(JitRuntime::Jvm) {
        return java_frame(text);
    }
    if let Some(function) = V8_FUNCTIONS.iter().find_map(|kind| text.strip_prefix(kind)) {
        return Some(javascript_frame(function));
    }
    if V8_STUBS.iter().any(|kind| text.starts_with(kind)) {
        return is_v8_interpreter(text).then(|| unnamed_code(Some(JitRuntime::Node)));
    }
    Some(Frame {
        function: text.into(),
        ..Frame::default()
    })
}

/// Whether this symbol or entry is the code that all of V8's interpreted functions share, unless a
/// flag gives each a copy.
pub fn is_v8_interpreter(name: &str) -> bool {
    name.starts_with("Builtin") && name.ends_with(V8_INTERPRETER)
}

/// Whether code that runs at this entry is one function's own copy of that interpreter.
pub fn is_v8_interpreter_copy(text: &str) -> bool {
    let mut kinds = V8_FUNCTIONS.iter();
    let function = kinds.find_map(|kind| text.strip_prefix(kind));
    function.is_some_and(|name| name.starts_with('~')) || text.starts_with("InterpretedFunction:")
}

/// Some function of Node's own modules, whose scripts' names all begin so.
pub fn node_built_in() -> Frame {
    Frame {
        function: "(built-in)".into(),
        file: Some("node:".into()),
        language: Some(Language::JavaScript),
        ..Frame::default()
    }
}

pub fn unnamed_code(runtime: Option<JitRuntime>) -> Frame {
    Frame {
        function: Frame::UNNAMED_CODE.into(),
        language: runtime.map(JitRuntime::language),
        ..Frame::default()
    }
}

/// A method's entry is `void Main.save(java.io.File, int)`.
fn java_frame(text: &str) -> Option<Frame> {
    let function = if text == JVM_INTERPRETER {
        Frame::INTERPRETED
    } else {
        let (declaration, _parameters) = text.split_once('(')?;
        declaration
            .rsplit(' ')
            .next()
            .filter(|name| name.contains('.'))?
    };
    // A lambda's class has an address in its name, which differs from run to run.
    let function = match (function.split_once("/0x"), function.rsplit_once('.')) {
        (Some((class, _)), Some((_, method))) => format!("{class}.{method}"),
        _ => function.into(),
    };
    Some(Frame {
        function,
        language: Some(Language::Java),
        ..Frame::default()
    })
}

/// A function's entry is `*save /app/x.js:12:14`, with the place at which it is defined.
fn javascript_frame(text: &str) -> Frame {
    // An `o` before the mark is for code that was compiled in the middle of a loop.
    let marked = text.strip_prefix('o');
    let marked = marked.filter(|rest| rest.starts_with(V8_TIER_MARKS));
    let text = marked.unwrap_or(text).trim_start_matches(V8_TIER_MARKS);
    let starts = V8_SCRIPT_STARTS.iter().filter_map(|start| text.find(start));
    let (name, place) = text.split_at(starts.min().or(text.rfind(' ')).unwrap_or(text.len()));

    let mut script = place.trim_start();
    let mut line = None;
    // The column, which older releases leave out, and then the line.
    for _ in 0..2 {
        if let Some((rest, number)) = script.rsplit_once(':')
            && let Ok(number) = number.parse()
        {
            script = rest;
            line = Some(number);
        }
    }
    let script = script.strip_prefix("file://").unwrap_or(script);
    Frame {
        function: if name.is_empty() { "(anonymous)" } else { name }.into(),
        file: (!script.is_empty()).then(|| script.into()),
        line,
        language: Some(Language::JavaScript),
        ..Frame::default()
    }
}
