//! Where PostgreSQL is, and the connections to it.
//!
//! ```text
//! settings → address → socket (tls, passfile) → connection → control, replication, the sink's pool
//! ```

mod address;
mod connection;
mod control;
mod errors;
mod passfile;
mod replication;
mod settings;
mod socket;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use self::{
    address::Address,
    connection::Connection,
    control::{Control, Parameters},
    errors::{explain, in_time},
    replication::{Event, Feedback, Replication, StreamError},
};

/// A position in PostgreSQL's log.
pub(crate) type Lsn = u64;
