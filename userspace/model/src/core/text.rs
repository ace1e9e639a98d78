//! Text for people: untrusted names made safe to show, and times.

pub const NS_PER_US: u64 = 1000;
pub const NS_PER_SECOND: u64 = 1_000_000_000;

/// Escapes whatever a terminal would act on rather than print: control codes, direction overrides
/// and the like.
pub fn printable(untrusted: &str) -> String {
    let mut text = String::with_capacity(untrusted.len());
    for character in untrusted.chars() {
        match character {
            '"' | '\'' | '\\' => text.push(character),
            _ => text.extend(character.escape_debug()),
        }
    }
    text
}

/// A length of time, as people read it.
pub fn time_text(nanoseconds: u64) -> String {
    let value = nanoseconds as f64;
    match nanoseconds {
        0..1_000 => format!("{nanoseconds} ns"),
        1_000..1_000_000 => format!("{:.1} us", value / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", value / 1e6),
        _ => format!("{:.2} s", value / 1e9),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_controls_and_keeps_the_rest() {
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}"
        );
        assert_eq!(printable("日本 \"é\" 'x'"), "日本 \"é\" 'x'");
    }
}
