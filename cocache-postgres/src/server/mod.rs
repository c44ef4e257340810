//! Where PostgreSQL is, and the two connections to it: one for questions and one for the stream.

mod control;
mod url;

use std::time::Duration;

use cocache_core::{Error, ErrorKind};
use pgwire_replication::{PgWireError, ReplicationConfig};

pub(crate) use self::control::Control;

/// What both connections call themselves. `synchronous_standby_names` must not match it.
pub(crate) const APPLICATION_NAME: &str = "cocache_follower";

/// How long PostgreSQL may be silent before its connection counts as lost.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// The text of a value must not depend on the server's settings. And a follower that has frozen
/// loses the slot after 15 s, so that another can take over.
const STREAM_SETTINGS: &str = "-c DateStyle=ISO -c IntervalStyle=iso_8601 -c TimeZone=UTC \
    -c bytea_output=hex -c extra_float_digits=1 -c wal_sender_timeout=15s";

/// Not `Debug`, since it holds the password.
pub(crate) struct Server(ReplicationConfig);

impl Server {
    pub(crate) fn stream_config(&self, slot: &str, publication: &str) -> ReplicationConfig {
        let mut config = self.0.clone();
        (config.slot, config.publication) = (slot.to_owned(), publication.into());
        config
            .with_application_name(APPLICATION_NAME)
            .with_options(STREAM_SETTINGS)
            .with_status_interval(Duration::from_millis(100))
            .with_wakeup_interval(Duration::from_secs(2))
            .with_buffer_size(32)
    }
}

pub(crate) fn stream_error(error: &PgWireError) -> Error {
    // The server's code is only in the message. Class 28 is for a login that it has refused.
    let kind = match error {
        PgWireError::Tls(_) => ErrorKind::Config,
        PgWireError::Auth(_) => ErrorKind::Denied,
        PgWireError::Server(message) if message.contains("SQLSTATE 28") => ErrorKind::Denied,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("PostgreSQL: {error}"))
}

pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let silent = |_| Error::new(ErrorKind::Timeout, format!("no answer within {PATIENCE:?}"));
    tokio::time::timeout(PATIENCE, work).await.map_err(silent)?
}
