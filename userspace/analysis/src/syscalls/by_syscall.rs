//! A table with a value for each system call that has come.

use cordon_model::Syscall;

/// Finds a value with no hashing, since several such tables are used for every call.
pub struct BySyscall<T> {
    /// By id: the place of its entry. Any place beyond the entries means that it has none.
    places: Vec<u32>,
    entries: Vec<(Syscall, T)>,
}

impl<T> Default for BySyscall<T> {
    fn default() -> Self {
        Self {
            places: Vec::new(),
            entries: Vec::new(),
        }
    }
}

impl<T> BySyscall<T> {
    pub fn get(&self, syscall: Syscall) -> Option<&T> {
        let (_, value) = self.entries.get(self.place_of(syscall))?;
        Some(value)
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, syscall: Syscall, new: impl FnOnce() -> T) -> &mut T {
        let mut place = self.place_of(syscall);
        if place >= self.entries.len() {
            place = self.insert(syscall, new());
        }
        &mut self.entries[place].1
    }

    /// In the order in which they first came.
    pub fn iter(&self) -> impl Iterator<Item = (Syscall, &T)> {
        self.entries
            .iter()
            .map(|(syscall, value)| (*syscall, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    fn place_of(&self, Syscall(id): Syscall) -> usize {
        let place = self.places.get(usize::from(id));
        place.map_or(usize::MAX, |&place| place as usize)
    }

    #[cold]
    fn insert(&mut self, syscall: Syscall, value: T) -> usize {
        let id = usize::from(syscall.0);
        if id >= self.places.len() {
            self.places.resize(id + 1, u32::MAX);
        }
        let place = self.entries.len();
        self.places[id] = place as u32;
        self.entries.push((syscall, value));
        place
    }
}
