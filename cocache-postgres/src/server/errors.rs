//! Turns what goes wrong with PostgreSQL into our errors.

use std::time::Duration;

use cocache_core::{Error, ErrorKind};
use tokio_postgres::error::SqlState;

/// How long PostgreSQL may be silent before its connection counts as lost.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let silent = |_| Error::new(ErrorKind::Timeout, format!("no answer within {PATIENCE:?}"));
    tokio::time::timeout(PATIENCE, work).await.map_err(silent)?
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
pub(crate) fn explain(error: tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return from_server(refusal.code(), refusal.message());
    }
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
    Error::unavailable(format!("PostgreSQL: {error}{}", cause.unwrap_or_default()))
}

pub(super) fn from_server(code: &SqlState, message: &str) -> Error {
    let kind = match *code {
        SqlState::INVALID_PASSWORD
        | SqlState::INVALID_AUTHORIZATION_SPECIFICATION
        | SqlState::INSUFFICIENT_PRIVILEGE => ErrorKind::Denied,
        SqlState::INVALID_CATALOG_NAME
        | SqlState::INVALID_PARAMETER_VALUE
        | SqlState::FEATURE_NOT_SUPPORTED => ErrorKind::Config,
        // The class for mistakes in a statement.
        _ if code.code().starts_with("42") && *code != SqlState::DUPLICATE_OBJECT => {
            ErrorKind::Config
        }
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("PostgreSQL: {}", message.replace(char::is_control, " ")))
}
