//! The text that a journal, a CI system or the like has put before each line.
//!
//! Times and counters in it change from line to line, so it is matched by its shape: its numbers,
//! words and punctuation, in their order. But its last word that is no part of a time names the
//! line's *source*, such as `strace[400]` or `web-1`. That must match exactly, which leaves out the
//! lines of other services.

use crate::syscalls::strace::numbers::split_while;

const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];
const OTHER_WORDS_OF_TIMES: [&str; 9] =
    ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "AM", "PM"];

/// The shape of a wrapper. A log that has none has an empty one.
#[derive(Clone, PartialEq, Eq)]
pub struct Wrapper {
    pieces: Vec<WrapperPiece>,
}

/// Any amount of space may come before each.
#[derive(Clone, PartialEq, Eq)]
enum WrapperPiece {
    /// Digits and letters that begin with a digit.
    Number,
    Word,
    Punctuation(u8),
    Source(Vec<u8>),
}

impl Wrapper {
    /// The shape of this text.
    pub fn like(text: &[u8]) -> Self {
        let words: Vec<&[u8]> = text.split(u8::is_ascii_whitespace).collect();
        let source_at = words.iter().rposition(|word| may_name_source(word));
        let mut pieces = Vec::new();
        for (index, mut rest) in words.into_iter().enumerate() {
            if source_at == Some(index) {
                // After a colon may come a line's number.
                let (source, after) = split_while(rest, |&byte| byte != b':');
                pieces.push(WrapperPiece::Source(source.into()));
                rest = after;
            }
            while let Some((piece, after)) = split_piece(rest) {
                pieces.push(piece);
                rest = after;
            }
        }
        Self { pieces }
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// How much of the line it takes up. `None` if the line does not begin with it.
    pub fn length_in(&self, line: &[u8]) -> Option<usize> {
        let mut rest = line;
        for wanted in &self.pieces {
            rest = rest.trim_ascii_start();
            rest = match wanted {
                WrapperPiece::Source(source) => rest.strip_prefix(&source[..])?,
                _ => split_piece(rest).filter(|(piece, _)| piece == wanted)?.1,
            };
        }
        Some(line.len() - rest.len())
    }

    pub fn has_source_of(&self, other: &Self) -> bool {
        self.source() == other.source()
    }

    /// Their sources differ, but only in a number, such as a pid.
    pub fn is_namesake_of(&self, other: &Self) -> bool {
        let name = |wrapper: &Self| -> Vec<u8> {
            let source = wrapper.source().iter().copied();
            source.filter(|byte| !byte.is_ascii_digit()).collect()
        };
        !self.has_source_of(other) && name(self) == name(other)
    }

    fn source(&self) -> &[u8] {
        for piece in &self.pieces {
            if let WrapperPiece::Source(source) = piece {
                return source;
            }
        }
        &[]
    }
}

pub fn is_month(word: &[u8]) -> bool {
    MONTHS.iter().any(|month| month.as_bytes() == word)
}

fn may_name_source(word: &[u8]) -> bool {
    let (_, rest) = split_while(word, |byte| !byte.is_ascii_alphanumeric());
    let (letters, _) = split_while(rest, u8::is_ascii_alphabetic);
    let mut words_of_times = MONTHS.iter().chain(&OTHER_WORDS_OF_TIMES);
    !letters.is_empty() && !words_of_times.any(|known| known.as_bytes() == letters)
}

fn split_piece(text: &[u8]) -> Option<(WrapperPiece, &[u8])> {
    let (&first, after_first) = text.split_first()?;
    let (_, after_word) = split_while(text, u8::is_ascii_alphanumeric);
    Some(match first {
        b'0'..=b'9' => (WrapperPiece::Number, after_word),
        _ if first.is_ascii_alphabetic() => (WrapperPiece::Word, after_word),
        _ => (WrapperPiece::Punctuation(first), after_first),
    })
}
