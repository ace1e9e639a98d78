//! Makes a call's pointees and links of the items that were gathered for it.
//!
//! This is also where memory that only lay next to an argument is wiped, so that no recording holds
//! it: what lies beyond a buffer that was too short for the kernel's answer, and all that
//! `leftovers` knows of.

use std::mem::offset_of;

use cordon_model::syscalls::parameters::Count;
use cordon_model::{Arg, Call, Parameter, Pointee};

use super::leftovers::{is_leftover, wipe_address, wipe_message_header, wipe_structure};
use super::{extras_of, links};
use crate::core::abi;

/// What a `struct msghdr` points to.
pub struct MessageFields {
    pub name: u64,
    /// As many as are kept: none if the pointer is null.
    pub name_bytes: usize,
    pub vectors: u64,
    pub vector_count: u64,
}

pub fn message_fields(header: &[u8]) -> Option<MessageFields> {
    let word = |offset: usize| Some(u64::from_ne_bytes(*header.get(offset..)?.first_chunk()?));
    let name = word(offset_of!(libc::msghdr, msg_name))?;
    let name_bytes = match name {
        0 => 0,
        _ => word(offset_of!(libc::msghdr, msg_namelen))? as u32,
    };
    Some(MessageFields {
        name,
        name_bytes: name_bytes.min(abi::MOST_MESSAGE_NAME_BYTES) as usize,
        vectors: word(offset_of!(libc::msghdr, msg_iov))?,
        vector_count: word(offset_of!(libc::msghdr, msg_iovlen))?,
    })
}

/// `bytes` are those of one record from the ring buffer.
pub fn add_items(call: &mut Call, mut bytes: &[u8]) {
    while let Some(header) = bytes.split_off(..size_of::<abi::item>()) {
        let item: abi::item = bytemuck::pod_read_unaligned(header);
        let Some(contents) = bytes.split_off(..usize::from(item.size)) else {
            return;
        };
        add_item(call, item, contents);
    }
}

/// The call must have its registers and its result. An item that fits none of its parameters is
/// dropped.
pub fn add_item(call: &mut Call, item: abi::item, bytes: &[u8]) -> Option<()> {
    let flags = u32::from(item.flags);
    let copied = || Pointee {
        position: item.subject as u8,
        is_output: flags & abi::ITEM_AT_RETURN != 0,
        is_cut: flags & abi::ITEM_CUT != 0,
        bytes: bytes.into(),
    };
    match u32::from(item.kind) {
        abi::ITEM_POINTEE => add_pointee(call, copied()),
        abi::ITEM_MESSAGE_NAME => add_message_name(call, copied()),
        abi::ITEM_MESSAGE_VECTORS => extend_message(call, copied()),
        abi::ITEM_PROGRAM_ARGUMENTS => add_late_arguments(call, copied(), false),
        abi::ITEM_SCRIPT_ARGUMENTS => add_late_arguments(call, copied(), true),
        _ => {
            extras_of(call).links.push(links::link_of(item, bytes));
            Some(())
        }
    }
}

fn add_pointee(call: &mut Call, mut pointee: Pointee) -> Option<()> {
    let position = usize::from(pointee.position);
    let field = match call.syscall.signature().args.get(position) {
        Some(Arg::Path) => Some(&mut call.path),
        Some(Arg::Path2) => Some(&mut call.path2),
        _ => None,
    };
    if let Some(path) = field.filter(|_| !pointee.is_cut) {
        *path = Some(pointee.bytes.into());
        return Some(());
    }

    let parameter = *call.prototype().parameters.get(position)?;
    if let Parameter::Message { .. } = parameter {
        wipe_message_header(&mut pointee);
    }
    if let Parameter::Pointer {
        to,
        count,
        direction,
    } = parameter
    {
        if is_leftover(call, to, direction) {
            return None;
        }
        // The kernel gives the whole length even of an answer that it had to cut.
        if let Some(Count::Behind(length_at)) = count {
            let room = call.pointee(length_at.into(), false)?.bytes.first_chunk()?;
            let room = u32::from_ne_bytes(*room) as usize;
            pointee.is_cut |= room < pointee.bytes.len();
            pointee.bytes.truncate(room);
        }
        wipe_structure(call, to, &mut pointee);
    }
    replace_pointee(call, pointee);
    Some(())
}

/// A step that is run again replaces what it first got.
fn replace_pointee(call: &mut Call, pointee: Pointee) {
    let pointees = &mut extras_of(call).pointees;
    pointees.retain(|old| (old.position, old.is_output) != (pointee.position, pointee.is_output));
    pointees.push(pointee);
}

/// Until a message is received, the place for its name holds whatever was there before.
fn add_message_name(call: &mut Call, mut name: Pointee) -> Option<()> {
    let position = usize::from(name.position);
    let parameter = call.prototype().parameters.get(position)?;
    let is_received = matches!(
        parameter,
        Parameter::Message {
            is_received: true,
            ..
        }
    );
    let room = if is_received && !name.is_output {
        0
    } else {
        let given = call.pointee(position, false);
        let given = given.and_then(|header| message_fields(&header.bytes));
        given.map_or(0, |fields| fields.name_bytes)
    };
    name.bytes.get_mut(room..).unwrap_or_default().fill(0);
    wipe_address(&mut name.bytes);

    // Another thread may have changed the header between the two copies.
    let header = call.pointee(position, name.is_output)?;
    name.bytes
        .resize(message_fields(&header.bytes)?.name_bytes, 0);
    extend_message(call, name)
}

fn extend_message(call: &mut Call, part: Pointee) -> Option<()> {
    let message = call.extras.as_mut()?.pointees.last_mut()?;
    message.bytes.extend(part.bytes);
    message.is_cut |= part.is_cut;
    Some(())
}

/// Takes execve's arguments from the new program's stack. A script's interpreter has its own name
/// first, and has the script's path in place of the first argument.
fn add_late_arguments(call: &mut Call, mut arguments: Pointee, is_script: bool) -> Option<()> {
    let mut parameters = call.prototype().parameters.iter();
    let position = parameters.position(|&parameter| parameter == Parameter::Arguments)?;
    let early = call.pointee(position, false);
    if early.is_some_and(|early| !early.is_cut) {
        return Some(());
    }
    if is_script {
        let path = [call.path.as_deref()?, b"\0"].concat();
        let early_first = early.and_then(|early| strings_of(&early.bytes).next());
        let mut rest = strings_of(&arguments.bytes).skip(1);
        rest.find(|&string| string == path)?;
        let mut bytes = early_first.unwrap_or(&path).to_vec();
        bytes.extend(rest.flatten());
        arguments.bytes = bytes;
    }
    arguments.position = position as u8;
    replace_pointee(call, arguments);
    Some(())
}

/// Each with its NUL.
fn strings_of(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == 0)
}
