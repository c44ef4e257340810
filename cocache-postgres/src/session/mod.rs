//! One time that a follower has a slot, from taking it until a connection fails.
//!
//! ```text
//! open     check → choose a slot → read the checkpoint → start the stream
//! receive  the stream → one set of changes for each commit                     (relations)
//! finish   wait until it is visible → evict → again after the replicas' lag    (visibility)
//! migrate  look at the tables → publish what is new → clear what was missed    (coverage)
//! confirm  the oldest unfinished commit → the checkpoint → later, the slot     (ledger, checkpoint)
//! ```

mod checkpoint;
mod confirm;
mod coverage;
mod finish;
mod ledger;
mod migrate;
mod open;
mod receive;
mod relations;
mod state;
mod visibility;

pub(crate) use self::open::Opener;
