//! Every parameter of every system call, and what a listing needs copied to show it.
//!
//! A [`Signature`](super::signature::Signature) names the few arguments that the analysis uses. A
//! [`Prototype`] describes them all. The tracer reads [`Parameter::copy_rule`] from it, and a
//! listing reads how to print each argument. Some calls, such as `fcntl`, are many calls in one:
//! their [`Commands`] give a prototype for each value of one argument.

mod commands;
mod copy_rule;
mod files;
mod i386;
mod network;
mod processes;
mod structure;
mod system;
mod vocabulary;

use std::sync::LazyLock;

pub use self::copy_rule::{CopyRule, Count, Direction, Extent};
pub use self::structure::Structure;
pub use self::vocabulary::Vocabulary;
use super::call::Call;
use super::extras::MAX_ARGUMENTS;
use super::syscall::Syscall;

/// What one argument of a call means. Positions count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Int,
    UnsignedInt,
    Long,
    UnsignedLong,
    Hex,
    /// The low half of a 64-bit number on i386. The high half is the next argument.
    SplitLong,
    /// Permission bits.
    Mode,
    /// A user or a group, where -1 stands for none.
    Owner,
    Signal,
    /// A constant or flags, which have names.
    Named(Vocabulary),
    /// Selects one of the call's [`Commands`].
    Command,
    /// It has no place in a listing.
    Unused,
    Descriptor,
    /// A descriptor, or `AT_FDCWD`.
    Directory,
    /// Points to something that is not copied.
    Address,
    /// Points to data that the kernel reads. It is never copied.
    DataIn {
        length_at: u8,
    },
    /// Points to where the kernel puts as much data as the result says. It is never copied.
    DataOut,
    Path,
    /// Points to where the kernel puts a path, as long as the result says.
    PathOut,
    /// A string that is no path, and of which the kernel reads `most` bytes at most.
    Text {
        most: u16,
    },
    /// `argv`.
    Arguments,
    /// `envp`, whose strings are only counted.
    Environment,
    /// Points to one structure, or with a count to several.
    Pointer {
        to: Structure,
        direction: Direction,
        count: Option<Count>,
    },
    /// Points to a `struct msghdr`, or to an array of `struct mmsghdr` that begins with one.
    Message {
        is_received: bool,
        is_array: bool,
    },
}

impl Parameter {
    /// Descriptors can also lie behind a pointer: see [`Structure::has_descriptors`].
    pub fn is_descriptor(self) -> bool {
        matches!(self, Self::Descriptor | Self::Directory)
    }

    pub fn is_path(self) -> bool {
        self == Self::Path
    }
}

/// What the result of a successful call means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Returns {
    #[default]
    Count,
    NewDescriptor,
    MemoryAddress,
    Permissions,
    /// How many descriptors are ready, as from `poll` and `select`.
    Ready,
    SignalNumber,
    Flags(Vocabulary),
    Constant(Vocabulary),
}

/// The parameters and the result of a call.
#[derive(Clone, Debug, Default)]
pub struct Prototype {
    pub parameters: Vec<Parameter>,
    pub returns: Returns,
    /// Where there are some, `parameters` holds for every command that they do not list.
    pub commands: Option<Commands>,
}

/// The forms of a call whose parameters depend on one of its arguments.
#[derive(Clone, Debug)]
pub struct Commands {
    pub position: usize,
    /// The bits of that argument that select the form.
    pub mask: u32,
    pub forms: Vec<CommandForm>,
}

/// One form of a call that has [`Commands`].
#[derive(Clone, Debug)]
pub struct CommandForm {
    pub name: &'static str,
    pub value: u32,
    pub prototype: Prototype,
}

impl Commands {
    pub fn form(&self, argument: u64) -> Option<&CommandForm> {
        let value = argument as u32 & self.mask;
        self.forms.iter().find(|form| form.value == value)
    }
}

impl Prototype {
    fn new(parameters: &[Parameter]) -> Self {
        Self::returning(Returns::Count, parameters)
    }

    fn returning(returns: Returns, parameters: &[Parameter]) -> Self {
        Self {
            parameters: parameters.to_vec(),
            returns,
            commands: None,
        }
    }

    /// For a call that makes a descriptor.
    fn opening(parameters: &[Parameter]) -> Self {
        Self::returning(Returns::NewDescriptor, parameters)
    }
}

impl Syscall {
    /// A call that nothing is known of has six numbers.
    pub fn prototype(self) -> &'static Prototype {
        static UNKNOWN: LazyLock<Prototype> =
            LazyLock::new(|| Prototype::new(&[Parameter::Hex; MAX_ARGUMENTS]));
        static TABLE: LazyLock<Vec<Option<Box<Prototype>>>> = LazyLock::new(|| {
            (0..Syscall::IDS as u16)
                .map(|id| describe(Syscall(id)).map(Box::new))
                .collect()
        });
        match TABLE.get(usize::from(self.0)) {
            Some(Some(prototype)) => prototype,
            _ => &UNKNOWN,
        }
    }

    /// Whatever the command is. [`Call::prototype`] takes that into account.
    pub fn parameters(self) -> &'static [Parameter] {
        &self.prototype().parameters
    }
}

impl Call {
    /// The prototype for this call's command, if it has one.
    pub fn prototype(&self) -> &'static Prototype {
        let general = self.syscall.prototype();
        let Some(commands) = &general.commands else {
            return general;
        };
        let form = self
            .argument(commands.position)
            .and_then(|command| commands.form(command));
        form.map_or(general, |form| &form.prototype)
    }
}

fn describe(syscall: Syscall) -> Option<Prototype> {
    let name = syscall.known_name()?;
    if syscall.is_32_bit() {
        i386::describe(name)
    } else {
        describe_native(name)
    }
}

fn describe_native(name: &str) -> Option<Prototype> {
    files::describe(name)
        .or_else(|| network::describe(name))
        .or_else(|| processes::describe(name))
        .or_else(|| system::describe(name))
        .or_else(|| commands::describe(name))
}

/// The words that the tables are written in.
mod shorthand {
    pub(super) use super::Parameter::*;
    pub(super) use super::Returns::{
        Constant, Flags, MemoryAddress, Permissions, Ready, SignalNumber,
    };
    pub(super) use super::Structure::*;
    pub(super) use super::Vocabulary::*;
    pub(super) use super::{Count, Direction, Parameter, Prototype, Structure};

    /// No name that the kernel takes, other than a path, is longer than `NAME_MAX`.
    pub(super) const NAME: Parameter = Text { most: 256 };

    pub(super) const fn one(to: Structure, direction: Direction) -> Parameter {
        Pointer {
            to,
            direction,
            count: None,
        }
    }

    pub(super) const fn input(to: Structure) -> Parameter {
        one(to, Direction::In)
    }

    pub(super) const fn output(to: Structure) -> Parameter {
        one(to, Direction::Out)
    }

    pub(super) const fn updated(to: Structure) -> Parameter {
        one(to, Direction::Both)
    }

    pub(super) const fn counted(to: Structure, direction: Direction, count: Count) -> Parameter {
        Pointer {
            to,
            direction,
            count: Some(count),
        }
    }

    /// As many as the argument at `position` says.
    pub(super) const fn inputs(to: Structure, position: u8) -> Parameter {
        counted(to, Direction::In, Count::Argument(position))
    }

    /// As many as the result says.
    pub(super) const fn outputs(to: Structure) -> Parameter {
        counted(to, Direction::Out, Count::Result)
    }

    pub(super) const fn data(length_at: u8) -> Parameter {
        DataIn { length_at }
    }
}
