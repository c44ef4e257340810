//! What a client asks of an instance, and what it hears back. Each is one line of JSON.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How many rows of stock make up a shelf.
pub const SHELF_SIZE: i32 = 3;

/// A tenant, and the id of one of its rows.
pub type Key = (i32, i32);

/// All that a row holds. Each write takes a new one from a sequence, so it also tells the row.
pub type Version = i64;

/// The tables have the same columns, and differ in how they are cached and written.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub enum Table {
    /// Its writes are fenced, alone or in transactions, and evict their shelf's tag too.
    Stock,
    /// Its writes pass the caches by, so only the follower evicts.
    Price,
    /// It is written through, expires soon, and has grace.
    Rate,
    /// Its reads are fresh, and its writes require a fence that a replica has.
    Role,
}

impl Table {
    pub const ALL: [Self; 4] = [Self::Stock, Self::Price, Self::Rate, Self::Role];

    /// Its name in SQL, which is also that of its cache.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Price => "price",
            Self::Rate => "rate",
            Self::Role => "role",
        }
    }
}

/// What can be read for a key.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum View {
    Row(Table),
    /// The stock on the key's shelf, which is one query and has a tag.
    Shelf,
    /// Derived from the cached stock, price and shelf.
    Page,
    /// Derived from the cached page and rate.
    Quote,
}

impl View {
    /// The rows whose versions it shows, in their order.
    pub fn rows(self, key: Key) -> Vec<(Table, Key)> {
        match self {
            Self::Row(table) => vec![(table, key)],
            Self::Shelf => ids_on(shelf_of(key.1)).map(|id| (Table::Stock, (key.0, id))).collect(),
            Self::Page => {
                [vec![(Table::Stock, key), (Table::Price, key)], Self::Shelf.rows(key)].concat()
            }
            Self::Quote => [Self::Page.rows(key), vec![(Table::Rate, key)]].concat(),
        }
    }
}

pub fn shelf_of(id: i32) -> i32 {
    id / SHELF_SIZE
}

pub fn ids_on(shelf: i32) -> Range<i32> {
    shelf * SHELF_SIZE..(shelf + 1) * SHELF_SIZE
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Request {
    Read {
        view: View,
        key: Key,
        in_fresh_scope: bool,
    },
    Write {
        table: Table,
        key: Key,
    },
    /// Writes two rows of stock in one transaction, reads the first there, and may roll back.
    Transact {
        keys: [Key; 2],
        commit: bool,
    },
    /// Adds one to a counter.
    Count(i64),
    /// Writes the counters' backlog to the database.
    Flush,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Reply {
    /// Of the rows that were read or committed. It is empty if there are none.
    Versions(Vec<Version>),
    /// Of a counter, after the addition.
    Total(i64),
    /// The request failed, and has changed nothing.
    Refused(String),
    /// The request failed or got no answer, and may have had its effect.
    InDoubt(String),
}
