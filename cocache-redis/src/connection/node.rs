//! One server, and the one connection that commands to it share.

use std::{sync::Arc, time::Duration};

use cocache_api::{BoxFuture, Error, ErrorKind};
use futures_util::{FutureExt, future::Shared};
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, RedisResult, Value,
    aio::{MultiplexedConnection, PubSub},
};
use tokio::time::{Instant, timeout};

use super::errors::{from_client, from_server, unexpected};

/// A connection is replaced when a request was given up on and nothing has come back for this long.
const SILENCE: Duration = Duration::from_millis(250);

/// A connection that leads to a replica is replaced no more often than this.
const REDIAL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Node {
    client: Client,
    address: String,
    timeout: Duration,
    link: Mutex<Option<Arc<Link>>>,
}

struct Link {
    connection: Shared<BoxFuture<'static, Result<MultiplexedConnection, Error>>>,
    dialled: Instant,
    unanswered_since: Mutex<Option<Instant>>,
}

/// Timeouts belong to the caller, which drops the request. This is how the link learns of that.
struct Waiting<'a> {
    link: &'a Link,
    since: Option<Instant>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut unanswered = self.link.unanswered_since.lock();
        *unanswered = self.since.map(|since| unanswered.unwrap_or(since));
    }
}

impl Node {
    pub(super) fn new(client: Client, timeout: Duration) -> Self {
        let address = client.get_connection_info().addr().to_string();
        Self { client, address, timeout, link: Mutex::new(None) }
    }

    /// Host and port, or a path. It holds no credentials.
    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    /// One reply for each command. Nothing is sent twice, even if the connection breaks.
    pub(super) async fn send(&self, commands: &Pipeline) -> Result<Vec<Value>, Error> {
        let link = self.link();
        let mut connection = match link.connection.peek() {
            Some(Ok(connection)) => connection.clone(),
            _ => link.connection.clone().await.inspect_err(|_| self.retire(&link))?,
        };
        let mut waiting = Waiting { link: &link, since: Some(Instant::now()) };
        let replies = connection.send_packed_commands(commands, 0, commands.len()).await;
        waiting.since = None;
        match replies {
            Ok(replies) if replies.len() == commands.len() => {
                // The name may lead to the new master by now.
                if replies.iter().any(is_read_only) && link.dialled.elapsed() > REDIAL_INTERVAL {
                    self.retire(&link);
                }
                Ok(replies)
            }
            failed => {
                self.retire(&link);
                Err(failed.map_or_else(
                    |error| from_client(&self.address, &error),
                    |_| unexpected("a pipeline"),
                ))
            }
        }
    }

    /// One command, within the connect timeout.
    pub(crate) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        timeout(self.timeout, self.query(command))
            .await
            .unwrap_or_else(|_| Err(timed_out(&self.address, self.timeout)))
    }

    /// One command, for as long as the caller waits.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        match self.send(Pipeline::new().add_command(command.clone())).await?.pop() {
            Some(Value::ServerError(error)) => Err(from_server(&self.address, &error)),
            reply => reply
                .and_then(|reply| T::from_redis_value(reply).ok())
                .ok_or_else(|| unexpected("a query")),
        }
    }

    /// A new connection for subscriptions.
    pub(crate) async fn pubsub(&self) -> Result<PubSub, Error> {
        self.bounded(self.client.get_async_pubsub()).await
    }

    /// Applies the connect timeout to a call of the redis crate.
    pub(crate) async fn bounded<T>(
        &self,
        call: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Error> {
        bounded(&self.address, self.timeout, call).await
    }

    fn link(&self) -> Arc<Link> {
        let mut link = self.link.lock();
        link.take_if(|link| {
            link.unanswered_since.lock().is_some_and(|since| since.elapsed() >= SILENCE)
        });
        Arc::clone(link.get_or_insert_with(|| Arc::new(self.dial())))
    }

    /// In a task of its own, so that a handshake can take longer than any one caller waits.
    fn dial(&self) -> Link {
        let (client, address, limit) = (self.client.clone(), self.address.clone(), self.timeout);
        let dialling = tokio::spawn(async move {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            bounded(&address, limit, client.get_multiplexed_async_connection_with_config(&config))
                .await
        });
        let connection =
            dialling.map(|joined| joined.unwrap_or_else(|cause| Err(Error::unavailable(cause))));
        Link {
            connection: connection.boxed().shared(),
            dialled: Instant::now(),
            unanswered_since: Mutex::new(None),
        }
    }

    fn retire(&self, link: &Arc<Link>) {
        self.link.lock().take_if(|current| Arc::ptr_eq(current, link));
    }
}

async fn bounded<T>(
    address: &str,
    limit: Duration,
    call: impl Future<Output = RedisResult<T>>,
) -> Result<T, Error> {
    timeout(limit, call)
        .await
        .map_err(|_| timed_out(address, limit))?
        .map_err(|error| from_client(address, &error))
}

fn timed_out(address: &str, limit: Duration) -> Error {
    Error::new(
        ErrorKind::Timeout,
        format!("Redis at {address} did not answer within `connect_timeout` ({limit:?})"),
    )
}

fn is_read_only(reply: &Value) -> bool {
    // Redis 6 wraps the error of a script in one of its own.
    matches!(reply, Value::ServerError(error) if error.code() == "READONLY" || error.details().is_some_and(|details| details.contains("READONLY")))
}
