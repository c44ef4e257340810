use crate::key::StorageKey;

/// What is to be evicted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Eviction {
    Key(StorageKey),
    /// Every storage key that starts with this.
    Prefix(StorageKey),
}
