use std::{fmt, str::FromStr};

use crate::{Error, ErrorKind};

/// The entries that one server has appended to a stream in one run.
///
/// A server that takes a stream over may lack its end, and a copy of the stream may live on elsewhere.
/// So it begins an epoch, and a sink keeps a position for each. A position then only ever passes
/// entries that the sink was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    /// Its place among the epochs of its stream, which is the first part of its positions.
    pub number: u64,
    /// A random number that tells it from the epochs of every other server. Format 2 gave its epochs
    /// none, and a sink has one position for all of those.
    pub id: Option<u64>,
}

/// A place in one stream of a journal. A sink stores it as text, such as `1766000000000000-42`.
///
/// Entries have even ids. The odd id after one stands for "past that entry, which was **not** applied".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    epoch: u64,
    id: u64,
}

impl Position {
    /// Before every entry.
    pub const START: Self = Self::new(0, 0);

    /// For a store.
    pub const fn new(epoch: u64, id: u64) -> Self {
        Self { epoch, id }
    }

    /// The number of its [`Epoch`].
    pub const fn epoch(self) -> u64 {
        self.epoch
    }

    /// Its id within its epoch.
    pub const fn id(self) -> u64 {
        self.id
    }

    /// The position that skips the entry at this one.
    #[must_use]
    pub const fn skipping(self) -> Self {
        Self::new(self.epoch, self.id | 1)
    }

    /// The entry that this position skips, if it is such a position.
    pub fn skipped(self) -> Option<Self> {
        (self.id & 1 == 1).then(|| Self::new(self.epoch, self.id - 1))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.id)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts =
            text.split_once('-').and_then(|(epoch, id)| epoch.parse().ok().zip(id.parse().ok()));
        let malformed =
            || Error::new(ErrorKind::Config, "a position is two numbers with a `-` between them");
        parts.map(|(epoch, id)| Self::new(epoch, id)).ok_or_else(malformed)
    }
}
