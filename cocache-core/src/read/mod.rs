//! The read path after a local miss. A single key takes the same path as a batch.
//!
//! ```text
//! catch_up a fresh read first waits for the events that are on their way
//! reader   lead the key's flight, or wait for the caller who does      (flights, caller)
//! fetch    look → lease → load, as the leader
//! lookup     look: is there an entry in the shared tier, and do its tags and dependencies match?
//!                  It is left out where a miss is likely                (forecast)
//! loader     load: call the user's code                                (limits, database, reentry, carry)
//! prepare  make the entry of a loaded value
//! fill     put the result into the tiers, unless an eviction has overtaken it
//! ```
//!
//! `grace` steps in when a load fails, and `refresh` loads a key before it expires.

mod caller;
mod carry;
mod catch_up;
mod database;
mod fetch;
mod fill;
mod flights;
mod forecast;
mod grace;
mod job;
mod limits;
mod loader;
mod lookup;
mod prepare;
#[cfg(test)]
mod races;
mod reader;
mod reentry;
mod refresh;

pub use self::carry::carry_load;
pub(crate) use self::{
    catch_up::CatchUp,
    database::Database,
    fetch::Fetcher,
    fill::Filler,
    forecast::Forecast,
    limits::LoadLimits,
    loader::{Failure, KeyLoad, Load, Loader, Loads, Wanted, is_not_found},
    lookup::Lookup,
    prepare::Preparer,
    reader::{Entries, Reader},
};
