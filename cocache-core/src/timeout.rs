//! The timeout on requests to the store and the bus.

use std::time::Duration;

use cocache_api::{Error, ErrorKind};

/// `store_timeout`, and who applies it.
#[derive(Clone, Copy)]
pub(crate) struct RequestTimeout {
    pub(crate) limit: Duration,
    /// Whether the store or the bus applies it. Only they can tell a server that is silent from a
    /// request that is still waiting for its turn.
    pub(crate) delegated: bool,
}

impl RequestTimeout {
    /// `part` is "store" or "bus".
    pub(crate) async fn apply<T>(
        self,
        part: &str,
        request: impl Future<Output = T> + Unpin,
    ) -> Result<T, Error> {
        if self.delegated {
            return Ok(request.await);
        }
        // Boxed, so that a delegated request does not pay for the size of the timer.
        Box::pin(tokio::time::timeout(self.limit, request)).await.map_err(|_| {
            let cause = format!("the {part} took longer than `store_timeout` ({:?})", self.limit);
            Error::new(ErrorKind::Timeout, cause)
        })
    }
}
