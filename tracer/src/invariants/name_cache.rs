//! Names programs' stacks and locks, each once.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use cordon_model::Frame;
use cordon_model::invariants::Stack;
use rustc_hash::FxHashMap;

use crate::core::symbols::{AddressKey, AddressSpace, Binaries, Namer, StackPlace};

/// Past this many entries, a cache starts afresh.
const MAX_CACHED: usize = 1 << 16;

/// The names of addresses, shared by all the processes that run the same binaries.
#[derive(Default)]
pub struct NameCache {
    pub binaries: Binaries,
    namer: Namer,
    stacks: FxHashMap<Vec<AddressKey>, Stack>,
    functions: FxHashMap<AddressKey, Vec<Frame>>,
    variables: FxHashMap<AddressKey, Option<Arc<str>>>,
}

impl NameCache {
    pub fn stack(&mut self, code: &AddressSpace, return_addresses: &[u64]) -> Stack {
        let key = return_addresses.iter().map(|&address| code.key_of(address));
        bounded_entry(&mut self.stacks, key.collect())
            .or_insert_with(|| self.namer.stack(code, return_addresses).into())
            .clone()
    }

    /// Names a stack of which a runtime has named a part. Compiled and unread code is left out.
    pub fn places(&mut self, places: Vec<StackPlace>) -> Stack {
        let mut frames = Vec::new();
        for place in places {
            match place {
                StackPlace::Named(frame) => frames.push(frame),
                StackPlace::Native(located) => {
                    let named = bounded_entry(&mut self.functions, located.key())
                        .or_insert_with(|| self.namer.frames(&located));
                    frames.extend_from_slice(named);
                }
                StackPlace::Compiled { .. } | StackPlace::Unread { .. } => {}
            }
        }
        frames.into()
    }

    /// The global or static variable at this address.
    pub fn variable(&mut self, code: &AddressSpace, address: u64) -> Option<Arc<str>> {
        bounded_entry(&mut self.variables, code.locate(address)?.key())
            .or_insert_with(|| self.namer.data(code, address).map(Into::into))
            .clone()
    }
}

/// The entry for a key, in a cache that is emptied when it is full.
pub fn bounded_entry<K: Eq + Hash, V>(cache: &mut FxHashMap<K, V>, key: K) -> Entry<'_, K, V> {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.entry(key)
}
