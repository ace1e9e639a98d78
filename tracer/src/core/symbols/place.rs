//! The steps of a stack that has been unwound and has yet to be named.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use cordon_model::Frame;

use super::binaries::UnreadFile;
use super::jit::JitProcess;
use super::{AddressKey, BinaryAddress};

/// One step of a stack.
pub enum StackPlace {
    Native(BinaryAddress),
    /// In code that the process compiled as it ran.
    Compiled {
        process: Arc<JitProcess>,
        address: u64,
    },
    /// In a file that cordon could not open.
    Unread {
        file: Arc<UnreadFile>,
        offset: u64,
    },
    /// The program's own runtime has named it already.
    Named(Frame),
}

/// Tells one [`StackPlace`] from another, and keeps neither its file open nor its text.
#[derive(PartialEq, Eq, Hash)]
pub enum PlaceKey {
    Native(AddressKey),
    Hashed(u64),
}

impl StackPlace {
    pub fn key(&self) -> PlaceKey {
        let mut hasher = DefaultHasher::new();
        match self {
            Self::Native(address) => return PlaceKey::Native(address.key()),
            Self::Compiled { process, address } => {
                (process.id, address, process.reuses_of(*address)).hash(&mut hasher);
            }
            Self::Unread { file, offset } => (&file.path, offset).hash(&mut hasher),
            Self::Named(frame) => frame.hash(&mut hasher),
        }
        PlaceKey::Hashed(hasher.finish())
    }
}
