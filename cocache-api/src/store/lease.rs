use std::{fmt, num::ParseIntError, str::FromStr, time::Duration};

use crate::CacheValue;

/// Identifies one lease or one fenced write. As text it is 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u128);

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Token {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// What came of asking for a lease.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim<V> {
    /// The key was free, and now holds the lease.
    Granted,
    /// The key held something undecodable, and now holds the lease.
    Replaced,
    /// The key holds another lease, which stays.
    Held {
        /// That lease's token.
        token: Token,
        /// How long ago it was granted, by the store's clock.
        age: Duration,
    },
    /// The key holds a fence, which stays as it is.
    Fenced,
    /// The key holds an entry by now.
    Filled(CacheValue<V>),
    /// For [`lease_records`](crate::RecordStore::lease_records): the key holds another entry or
    /// record than was seen. For a plain lease: it holds a record with [dependencies](crate::DigestStore).
    Changed,
}
