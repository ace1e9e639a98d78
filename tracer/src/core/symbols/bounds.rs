//! How large a named stack may be. Its frames and their text come from the traced program.
//!
//! With every character escaped, the largest stack takes 9 MB, which fits in a recording's block.

use cordon_model::Frame;

/// Twice what the unwinder and Python's walk give together, to allow for inlined calls.
pub const MAX_STACK_FRAMES: usize = 512;
/// C++ templates can run to megabytes.
const MAX_NAME_CHARS: usize = 400;
/// Several times the paths of the deepest build trees.
const MAX_PATH_CHARS: usize = 1024;
/// The last frame of a stack that had more.
pub const CUT_MARK: &str = "[outer frames cut]";

pub fn bounded_stack(mut frames: Vec<Frame>) -> Vec<Frame> {
    if frames.len() > MAX_STACK_FRAMES {
        frames.truncate(MAX_STACK_FRAMES - 1);
        frames.push(Frame {
            function: CUT_MARK.into(),
            ..Frame::default()
        });
    }
    frames.into_iter().map(bounded_frame).collect()
}

pub fn bounded_frame(frame: Frame) -> Frame {
    Frame {
        function: cut(frame.function, MAX_NAME_CHARS),
        file: frame.file.map(|path| cut(path, MAX_PATH_CHARS)),
        module: frame.module.map(|path| cut(path, MAX_PATH_CHARS)),
        build_id: frame.build_id.map(|id| cut(id, MAX_NAME_CHARS)),
        ..frame
    }
}

/// The memory that the frames take.
pub fn bytes_of(frames: &[Frame]) -> usize {
    let mut bytes = size_of_val(frames);
    for frame in frames {
        let others = [&frame.file, &frame.module, &frame.build_id];
        bytes += frame.function.len();
        bytes += others.into_iter().flatten().map(String::len).sum::<usize>();
    }
    bytes
}

fn cut(text: String, most_chars: usize) -> String {
    if text.len() <= most_chars {
        return text;
    }
    text.chars().take(most_chars).collect()
}
