//! What the tracer copies from behind a pointer, and so what the bytes of a
//! `Pointee` are. A null pointer, or one that cannot be read, has no pointee.

use super::{Parameter, Structure};

/// `PATH_MAX`.
const PATH_BYTES: u16 = 4096;

/// What to copy for one argument, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyRule {
    pub extent: Extent,
    pub direction: Direction,
    /// An ordinary recording wants it too, and not only a listing.
    pub is_essential: bool,
}

/// When a pointee means something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// As the call begins.
    In,
    /// As it returns with success.
    Out,
    /// At both times, so there are two pointees.
    Both,
    /// As it returns because of a signal, like the time that a sleep had left.
    OutIfInterrupted,
}

/// How much to copy. Where there was more than the bound, the pointee is marked as cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// A string, of which the pointee leaves out the NUL.
    String { most: u16 },
    /// An array of strings. The pointee has one after the other, each with its NUL, but for a last
    /// one that was cut. On i386 the array's pointers have four bytes.
    Strings,
    /// The same kind of array. The pointee has only the number of strings, as a `u32`.
    StringCount,
    /// So many bytes, as they are.
    Fixed(u16),
    /// `count` times `unit` bytes as they are, and no more than `most` bytes.
    Counted { count: Count, unit: u16, most: u16 },
    /// The pointee has the `struct msghdr` as it is. If `msg_name` is not null, `msg_namelen` bytes
    /// of the name follow, up to the bound of [`Structure::SocketAddress`]. Last come the entries
    /// of `msg_iov` as they are, up to the bound of [`Structure::Iovec`].
    Message,
}

/// Where the number of items behind a pointer is. A count in an argument is an `int`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Argument(u8),
    /// In the `int` that this argument points to, as the call returns.
    Behind(u8),
    /// This argument counts bits, and an item is a byte, so round up.
    Bits(u8),
    Result,
}

impl Parameter {
    /// `None` for a number, and for a buffer of data.
    pub fn copy_rule(self) -> Option<CopyRule> {
        let essential = |extent, direction| CopyRule {
            extent,
            direction,
            is_essential: true,
        };
        Some(match self {
            Self::Path => essential(Extent::String { most: PATH_BYTES }, Direction::In),
            Self::Text { most } => essential(Extent::String { most }, Direction::In),
            Self::Arguments => essential(Extent::Strings, Direction::In),
            Self::Environment => essential(Extent::StringCount, Direction::In),
            Self::PathOut => {
                let extent = Extent::Counted {
                    count: Count::Result,
                    unit: 1,
                    most: PATH_BYTES,
                };
                essential(extent, Direction::Out)
            }
            Self::Pointer {
                to,
                direction,
                count,
            } => CopyRule {
                extent: extent_of(to, count),
                direction,
                is_essential: to.is_essential(),
            },
            Self::Message { is_received, .. } => CopyRule {
                extent: Extent::Message,
                direction: if is_received {
                    Direction::Both
                } else {
                    Direction::In
                },
                is_essential: false,
            },
            _ => return None,
        })
    }
}

fn extent_of(structure: Structure, count: Option<Count>) -> Extent {
    match count {
        Some(count) => Extent::Counted {
            count,
            unit: structure.bytes(),
            most: structure.most_bytes(),
        },
        None => Extent::Fixed(structure.bytes()),
    }
}
