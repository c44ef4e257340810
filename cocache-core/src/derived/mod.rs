//! Values that are made from other cached values, as a page is from its rows.
//!
//! A load notes each entry that it reads, and what that entry was made from in turn. Its result counts only while
//! all of those *inputs* do:
//!
//! - In the shared tier it has a *dependency* on each, with that entry's digest, and a read checks them.
//! - A local copy has a *flag* of each, which that key's invalidation marks.
//!
//! ```text
//! inputs   what the running load has read so far, which ends as the result's lineage     (trail)
//! check    whether a stored record's dependencies still match
//! input    a cache as the source of another, and the process's list of those            (entries, tags, feed)
//! watch    reads again whenever an input has changed
//! ```

mod check;
mod entries;
mod feed;
mod input;
mod inputs;
mod tags;
mod trail;
mod watch;

pub(crate) use self::{
    check::{Check, Checked},
    entries::EntryInput,
    feed::Feed,
    input::{Evidence, Listed},
    inputs::{InputRead, Inputs, Needs, WriteReads, carried, for_key},
    tags::TagInput,
    trail::MadeFrom,
    watch::watch_while,
};
pub use self::{
    inputs::{tenants_read, untracked},
    watch::{Watch, watch},
};
