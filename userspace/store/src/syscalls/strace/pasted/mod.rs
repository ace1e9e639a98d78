//! Gives back the lines that strace wrote, from a log that has been through a terminal, a journal,
//! a CI system or a mail.
//!
//! Such things change a line in two ways. They add `markup`, such as colours, which is known by its
//! look. And they put a `wrapper` before each line, which can be anything. So the wrapper is
//! learnt: at the first line that may be strace's, some more are sampled, and the wrapper that most
//! of them have is taken off every line. The same sample shows whether the log is another tool's.

mod markup;
mod other_tools;
mod own_part;
mod wrapper;

pub use other_tools::OtherTool;
use own_part::{OwnPart, are_numbered, may_have_own_part};
use wrapper::Wrapper;

use super::line::find_attachment;

/// So many of strace's lines are enough to show the wrapper.
const SAMPLED_CALLS: usize = 32;
/// Any text may quote a call or two.
const FEWEST_WRAPPED_CALLS: usize = 3;

/// What has been done to a log's lines, as far as it is known.
#[derive(Default)]
pub struct Pasting {
    /// `None` until a sample has shown it.
    wrapper: Option<Wrapper>,
    has_line_numbers: bool,
    has_spelled_colours: bool,
    /// The tool that wrote some of the lines so far.
    pub other_tool: Option<OtherTool>,
}

/// Whose line it is.
pub enum Author {
    /// strace, or the program beside it.
    Traced,
    Other,
    /// Another process of the same name as the first, which has this wrapper.
    Namesake(Wrapper),
}

impl Pasting {
    /// Takes the markup and the wrapper off a line.
    pub fn restore(&self, line: &mut Vec<u8>) -> Author {
        markup::remove(line, self.has_spelled_colours || self.wrapper.is_none());
        let Some(wrapper) = self.wrapper.as_ref().filter(|wrapper| !wrapper.is_empty()) else {
            return Author::Traced;
        };
        let length = match wrapper.length_in(line) {
            Some(length) => length,
            None => {
                let start = OwnPart::find(line).map(|own| own.start(self.has_line_numbers));
                let Some(length) = start.or_else(|| find_attachment(line)) else {
                    return Author::Other;
                };
                let other = Wrapper::like(&line[..length]);
                if !wrapper.has_source_of(&other) {
                    if !wrapper.is_namesake_of(&other) {
                        return Author::Other;
                    }
                    return Author::Namesake(other);
                }
                length
            }
        };
        line.drain(..length);
        markup::remove_quotation(line);
        Author::Traced
    }

    /// Goes on with the lines of another process.
    pub fn follow(&mut self, wrapper: Wrapper) {
        self.wrapper = Some(wrapper);
    }

    pub fn is_known(&self) -> bool {
        self.wrapper.is_some()
    }

    /// Looks at a line while nothing is known, and says whether it is another tool's.
    pub fn note_other_tool(&mut self, line: &[u8]) -> bool {
        let tool = OtherTool::of_line(&without_markup(line));
        self.other_tool = self.other_tool.or(tool);
        tool.is_some()
    }

    /// Whether a sample should begin at this line.
    pub fn may_begin_log(line: &[u8]) -> bool {
        may_have_own_part(&without_markup(line))
    }

    /// Settles on the sample's wrapper, if it shows one. Fails if it is mostly another tool's.
    pub fn learn(&mut self, sample: &LineSample) -> Result<(), OtherTool> {
        if let Some(tool) = sample.other_tool
            && 2 * sample.other_tools_lines > sample.calls.len()
        {
            return Err(tool);
        }
        self.has_spelled_colours = sample.has_spelled_colours;
        let numbers = sample.calls.iter().map(|call| (call.number, &call.own));
        self.has_line_numbers = are_numbered(numbers);

        let wrapper_of =
            |call: &SampledCall| Wrapper::like(&call.line[..call.own.start(self.has_line_numbers)]);
        let wrappers: Vec<Wrapper> = sample.calls.iter().map(wrapper_of).collect();
        let count = |wanted: &Wrapper| wrappers.iter().filter(|&other| other == wanted).count();
        let has_table = sample.calls.iter().any(|call| call.own.is_table_head);
        let is_likely = |wrapper: &&Wrapper| {
            wrapper.is_empty() || has_table || count(wrapper) >= FEWEST_WRAPPED_CALLS
        };
        let Some(commonest) = wrappers.iter().rev().max_by_key(|wrapper| count(wrapper)) else {
            return Ok(());
        };
        // A service that was started again has another pid, and its first run must not be missed.
        let is_wanted =
            |wrapper: &&Wrapper| *wrapper == commonest || commonest.is_namesake_of(wrapper);
        self.wrapper = wrappers.iter().filter(is_likely).find(is_wanted).cloned();
        Ok(())
    }
}

/// What some lines of a log show.
#[derive(Default)]
pub struct LineSample {
    calls: Vec<SampledCall>,
    has_spelled_colours: bool,
    other_tool: Option<OtherTool>,
    other_tools_lines: usize,
}

struct SampledCall {
    number: u64,
    /// Without its markup.
    line: Vec<u8>,
    own: OwnPart,
}

impl LineSample {
    pub fn add(&mut self, number: u64, line: &[u8]) {
        self.has_spelled_colours |= markup::has_spelled_colours(line);
        let line = without_markup(line);
        if let Some(tool) = OtherTool::of_line(&line) {
            self.other_tool.get_or_insert(tool);
            self.other_tools_lines += 1;
        } else if let Some(own) = OwnPart::find(&line) {
            self.calls.push(SampledCall { number, line, own });
        }
    }

    pub fn is_enough(&self) -> bool {
        self.calls.len() >= SAMPLED_CALLS
    }
}

fn without_markup(line: &[u8]) -> Vec<u8> {
    let mut line = line.to_vec();
    markup::remove(&mut line, true);
    line
}
