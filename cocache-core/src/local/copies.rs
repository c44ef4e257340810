//! Where an instance keeps its copies.

use cocache_api::{ClientSideCache, LocalCopy};

use super::{store::LocalCache, stripes::SlotStripes, table::Table};
use crate::key::KeyRef;

pub(crate) enum Copies<V> {
    /// It is apart from the others so that a hit needs no call through a pointer, and no text for a number.
    Default(LocalCache<V>),
    Custom(Box<dyn ClientSideCache<V>>),
}

impl<V> Copies<V> {
    #[expect(clippy::inline_always, reason = "handing a copy back through memory slows a hit")]
    #[inline(always)]
    pub(super) fn read<R>(
        &self,
        key: KeyRef<'_>,
        read: impl FnOnce(&LocalCopy<V>, Option<&SlotStripes>) -> Option<R>,
    ) -> Option<R> {
        match self {
            Self::Default(copies) => copies.table.read(key, read),
            Self::Custom(copies) => read(&get_by_text(&**copies, key)?, None),
        }
    }

    /// What to give to [`set`](Self::set). A store of the user's weighs its copies itself.
    pub(super) fn weigh(
        &self,
        key: &str,
        value: Option<&V>,
        known_size: usize,
        inputs: usize,
    ) -> u64 {
        if let Self::Default(copies) = self {
            copies.weigh(key, value, known_size, inputs)
        } else {
            0
        }
    }

    pub(super) fn set(&self, key: &str, copy: LocalCopy<V>, weight: u64) {
        match self {
            Self::Default(copies) => copies.table.insert(KeyRef::of_text(key), copy, weight),
            Self::Custom(copies) => copies.set(key, copy),
        }
    }

    /// `None` for a store of the user's, which does not say how large it is.
    pub(super) fn table(&self) -> Option<&Table<V>> {
        if let Self::Default(copies) = self { Some(&copies.table) } else { None }
    }
}

impl<V: Send + Sync> Copies<V> {
    pub(super) fn store(&self) -> &dyn ClientSideCache<V> {
        match self {
            Self::Default(copies) => copies,
            Self::Custom(copies) => &**copies,
        }
    }
}

#[inline(never)]
fn get_by_text<V>(copies: &dyn ClientSideCache<V>, key: KeyRef<'_>) -> Option<LocalCopy<V>> {
    key.with_text(|text| copies.get(text))
}
