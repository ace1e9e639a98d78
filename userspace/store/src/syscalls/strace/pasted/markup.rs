//! What is added to a line, or changed in it, that can be known without the other lines.

use memchr::{memchr, memchr3};
use serde_json::Value;

use crate::syscalls::strace::numbers::split_while;

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// How the escape character is shown by `cat -v`, less, syslog, a browser and some encoders. Often
/// it is just dropped.
const SPELLED_ESCAPES: &[&str] = &[
    "^[", "ESC", "#033", "␛", "\u{fffd}", "\\033", "\\x1b", "\\x1B", "\\u001b", "\\e", "",
];

/// What a web page or a word processor makes of plain characters. strace itself writes only ASCII,
/// but for the descriptions of errors.
const TYPOGRAPHY: &[(&str, &str)] = &[("\u{a0}", " "), ("“", "\""), ("”", "\""), ("…", "...")];
/// The first bytes of those characters.
const LATIN_LEAD: u8 = 0xc2;
const PUNCTUATION_LEAD: u8 = 0xe2;

/// Looking for spelled colours is slow, so a caller that knows that there are none says so.
pub fn remove(line: &mut Vec<u8>, may_spell_colours: bool) {
    if line.starts_with(BYTE_ORDER_MARK) {
        line.drain(..BYTE_ORDER_MARK.len());
    }
    if matches!(line.trim_ascii_start(), [b'{' | b'"', ..])
        && let Some(message) = message_in_json(line)
    {
        *line = message;
    }
    if may_spell_colours || memchr3(ESCAPE, LATIN_LEAD, PUNCTUATION_LEAD, line).is_some() {
        *line = plain_text(line, may_spell_colours);
    }
    line.truncate(line.trim_ascii_end().len());
    remove_quotation(line);
}

/// Takes off the marks of a quotation, however deep, and empties a line of a Markdown fence.
pub fn remove_quotation(line: &mut Vec<u8>) {
    let mut rest = &line[..];
    // A frame of `-k` begins with the same mark.
    while let [b'>', after @ ..] = rest.trim_ascii_start()
        && !is_stack_frame(after)
    {
        rest = after;
    }
    if matches!(
        rest.trim_ascii_start(),
        [b'`', b'`', b'`', ..] | [b'~', b'~', b'~', ..]
    ) {
        line.clear();
    } else if rest.len() < line.len() {
        line.drain(..line.len() - rest.len());
    }
}

/// Takes the text after a `>`. A frame begins with its module, which is a path or a name such as
/// `[vdso]`. In a listing of cordon's, a script's frame has none.
fn is_stack_frame(text: &[u8]) -> bool {
    match text {
        [b' ', b'/' | b'(', ..] => true,
        [b' ', b'[', rest @ ..] => {
            let after_module = rest.split(|&byte| byte == b']').nth(1);
            after_module.is_some_and(|function| function.starts_with(b"("))
        }
        _ => false,
    }
}

/// One inside a string does not count, since the program may have written it.
pub fn has_spelled_colours(line: &[u8]) -> bool {
    let before_strings = &line[..memchr(b'"', line).unwrap_or(line.len())];
    (0..before_strings.len()).any(|at| after_colour(&before_strings[at..]).is_some())
}

fn plain_text(mut rest: &[u8], may_spell_colours: bool) -> Vec<u8> {
    let mut plain = Vec::with_capacity(rest.len());
    while let Some((&byte, after_byte)) = rest.split_first() {
        if byte == ESCAPE {
            rest = after_escape_sequence(after_byte);
        } else if may_spell_colours && let Some(after) = after_colour(rest) {
            let mut spellings = SPELLED_ESCAPES.iter().map(|escape| escape.as_bytes());
            let escape = spellings.find(|escape| plain.ends_with(escape));
            plain.truncate(plain.len() - escape.map_or(0, <[u8]>::len));
            rest = after;
        } else if !byte.is_ascii()
            && let Some((fancy, usual)) = TYPOGRAPHY
                .iter()
                .find(|(fancy, _)| rest.starts_with(fancy.as_bytes()))
        {
            plain.extend(usual.as_bytes());
            rest = &rest[fancy.len()..];
        } else {
            plain.push(byte);
            rest = after_byte;
        }
    }
    plain
}

/// `text` follows an escape character. The forms are those of ECMA-48.
fn after_escape_sequence(text: &[u8]) -> &[u8] {
    let (_, from_last_byte) = match text {
        [b'[', parameters @ ..] => split_while(parameters, |byte| matches!(byte, b' '..=b'?')),
        // A title or a link runs to a bell, or to another sequence.
        [b']', ..] => match split_while(text, |&byte| byte != BELL && byte != ESCAPE) {
            (_, rest @ [ESCAPE, ..]) => return rest,
            split => split,
        },
        _ => split_while(text, |byte| matches!(byte, b' '..=b'/')),
    };
    from_last_byte.get(1..).unwrap_or_default()
}

/// If the text begins with what follows the escape character in a colour, such as `[1;31m`.
fn after_colour(text: &[u8]) -> Option<&[u8]> {
    let parameters = text.strip_prefix(b"[")?;
    match split_while(parameters, |byte| matches!(byte, b'0'..=b'9' | b';')) {
        // Without a number, it could be the start of a word in brackets.
        ([], [b'm' | b'K', next, ..]) if next.is_ascii_alphabetic() => None,
        (_, [b'm' | b'K', rest @ ..]) => Some(rest),
        _ => None,
    }
}

/// From a line of `journalctl -o json` or `json-pretty`, or of Docker's own log files. The
/// journal's gets the wrapper that its short form has.
fn message_in_json(line: &[u8]) -> Option<Vec<u8>> {
    let line = line.trim_ascii();
    if let Some(message) = line.strip_prefix(b"\"MESSAGE\" : ") {
        let message = message.strip_suffix(b",").unwrap_or(message);
        return serde_json::from_slice::<String>(message)
            .ok()
            .map(Vec::from);
    }
    let entry: Value = serde_json::from_slice(line).ok()?;
    if let Some(message) = entry["log"].as_str() {
        return Some(message.into());
    }
    let message = entry["MESSAGE"].as_str()?;
    let field = |name: &str| entry[name].as_str().unwrap_or_default();
    let wrapped = format!(
        "{}[{}]: {message}",
        field("SYSLOG_IDENTIFIER"),
        field("_PID")
    );
    Some(wrapped.into())
}
