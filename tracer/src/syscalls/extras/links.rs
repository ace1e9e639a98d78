//! Puts the parts that `links.h` sends into the words of `/proc/PID/fd`.

use cordon_model::{Call, DescriptorLink, Returns};

use super::extras_of;
use crate::core::abi;

// The magic numbers of the file systems that make up their files' names.
const PIPEFS: u64 = 0x5049_5045;
const SOCKFS: u64 = 0x534f_434b;
const NSFS: u64 = 0x6e73_6673;
const ANON_INODEFS: u64 = 0x0904_1934;
const PIDFS: u64 = 0x5049_4446;
const DMA_BUF: u64 = 0x444d_4142;

pub fn link_of(item: abi::item, bytes: &[u8]) -> DescriptorLink {
    let flags = u32::from(item.flags);
    let mut link = DescriptorLink {
        fd: item.subject,
        is_new: flags & abi::ITEM_AT_RETURN != 0,
        is_deleted: flags & abi::ITEM_DELETED != 0,
        target: None,
    };
    match u32::from(item.kind) {
        abi::ITEM_PATH_LINK => link.target = Some(joined_path(bytes).into()),
        abi::ITEM_PSEUDO_LINK => name_pseudo_file(&mut link, bytes),
        _ => {}
    }
    link
}

/// `names` has the last first, each with a NUL.
fn joined_path(names: &[u8]) -> Vec<u8> {
    let names = names.strip_suffix(b"\0").unwrap_or(names);
    let mut path = Vec::with_capacity(names.len() + 1);
    for name in names.rsplit(|&byte| byte == 0) {
        path.push(b'/');
        path.extend_from_slice(name);
    }
    path
}

fn name_pseudo_file(link: &mut DescriptorLink, bytes: &[u8]) {
    let Some((file, name)) = bytes.split_at_checked(size_of::<abi::pseudo_file>()) else {
        return;
    };
    let file: abi::pseudo_file = bytemuck::pod_read_unaligned(file);
    let name = name.strip_suffix(b"\0").unwrap_or(name);
    let numbered = |kind: &[u8]| [kind, format!(":[{}]", file.inode).as_bytes()].concat();
    let target = match file.filesystem {
        PIPEFS => numbered(b"pipe"),
        SOCKFS => numbered(b"socket"),
        NSFS => numbered(name),
        ANON_INODEFS => [b"anon_inode:", name].concat(),
        PIDFS => b"anon_inode:[pidfd]".to_vec(),
        DMA_BUF => [b"/", name, b":"].concat(),
        // The kernel shows a memfd and its kin as deleted files in the root.
        _ => {
            link.is_deleted = true;
            [b"/", name].concat()
        }
    };
    link.target = Some(target.into());
}

/// For a call whose items were lost: its descriptors go without a name, rather than with one that
/// may be out of date.
pub fn forget_links(call: &mut Call) {
    let prototype = call.prototype();
    let mut unknown = Vec::new();
    for (position, parameter) in prototype.parameters.iter().enumerate() {
        if let Some(fd) = call
            .argument(position)
            .filter(|_| parameter.is_descriptor())
        {
            unknown.push((fd as i32, false));
        }
    }
    if let (Returns::NewDescriptor, Some(fd)) = (prototype.returns, call.returned()) {
        unknown.push((fd as i32, true));
    }
    for (fd, is_new) in unknown {
        let is_named = |link: &DescriptorLink| link.fd == fd && link.is_new == is_new;
        if !call.links().iter().any(is_named) {
            extras_of(call).links.push(DescriptorLink {
                fd,
                is_new,
                ..DescriptorLink::default()
            });
        }
    }
}
