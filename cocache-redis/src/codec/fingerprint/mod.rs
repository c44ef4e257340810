//! Tells whether a value read back as it was, for types that have `Serialize` and no `PartialEq`.
//!
//! Comparing encoded bytes would not do. JSON writes both `Some(f64::NAN)` and `None` as `null`,
//! and two equal `HashMap`s list their entries in different orders. So each value is serialized
//! into a hash of all that serde is told about it: its fingerprint.

mod parts;
mod serializer;

use std::{
    fmt,
    hash::{BuildHasher, Hash},
};

use cocache_api::BoxError;
use foldhash::quality::FixedState;
use serde::Serialize;

pub(super) use self::serializer::Fingerprinter;

impl Fingerprinter {
    /// Fails unless serde sees the same in both values, apart from the order of maps and sequences.
    pub(super) fn require_same<V: Serialize>(self, written: &V, read: &V) -> Result<(), BoxError> {
        if written.serialize(self)? == read.serialize(self)? {
            return Ok(());
        }
        Err("it decodes to another value; look for a float that is not finite, a `Some` around \
             something written as null, an ambiguous untagged enum, or a field skipped one way only"
            .into())
    }
}

/// Fingerprints are never stored, so this hash function is free to change.
fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// A `Serialize` implementation failed. Its message is dropped, because it may quote the value.
#[derive(Debug)]
pub(super) struct Unserializable;

impl fmt::Display for Unserializable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its `Serialize` implementation failed")
    }
}

impl std::error::Error for Unserializable {}

impl serde::ser::Error for Unserializable {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}
