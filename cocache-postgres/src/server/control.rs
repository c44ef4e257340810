//! The connection on which a follower asks about the catalog, its slot and what is visible.

use std::time::Duration;

use cocache_core::{Error, ErrorKind};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::AbortHandle,
};
use tokio_postgres::{
    Client, Config, NoTls, Row,
    config::SslMode,
    error::SqlState,
    types::{ToSql, Type},
};

use super::{APPLICATION_NAME, Server, in_time};

/// Its own commits wait for no standby, and its changes to a publication wait only briefly for a lock.
const SETTINGS: &str = "-c synchronous_commit=local -c lock_timeout=5s -c statement_timeout=0";

/// A statement can wait with no time limit, so only TCP's probes notice a server that has vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(crate) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub(crate) struct Control {
    client: Client,
    connection: AbortHandle,
}

impl Control {
    pub(crate) async fn connect(server: &Server) -> Result<Self, Error> {
        let config = &server.0;
        let unreachable = |cause| {
            Error::unavailable(format!(
                "PostgreSQL at {:?}, port {}: {cause}",
                config.host, config.port
            ))
        };
        in_time(async {
            #[cfg(unix)]
            if config.is_unix_socket() {
                let socket = tokio::net::UnixStream::connect(config.unix_socket_path()).await;
                return Self::log_in(server, socket.map_err(unreachable)?).await;
            }
            let socket =
                TcpStream::connect((&*config.host, config.port)).await.map_err(unreachable)?;
            socket.set_nodelay(true).map_err(unreachable)?;
            let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
            SockRef::from(&socket).set_tcp_keepalive(&keepalive).map_err(unreachable)?;
            // By the stream's own code, so that both connections trust the same certificates.
            #[cfg(feature = "tls")]
            let socket = pgwire_replication::tls::rustls::maybe_upgrade_to_tls(
                socket,
                &config.tls,
                &config.host,
            )
            .await
            .map_err(|error| super::stream_error(&error))?;
            Self::log_in(server, socket).await
        })
        .await
    }

    async fn log_in(
        Server(config): &Server,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, Error> {
        let mut login = Config::new();
        login.user(&config.user).password(&config.password).dbname(&config.database);
        login.application_name(APPLICATION_NAME).options(SETTINGS).ssl_mode(SslMode::Disable);
        let (client, connection) =
            login.connect_raw(socket, NoTls).await.map_err(|error| explain(&error))?;
        Ok(Self { client, connection: tokio::spawn(connection).abort_handle() })
    }

    /// In one round trip.
    pub(crate) async fn query(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Error> {
        in_time(async {
            self.client.query_typed(sql, parameters).await.map_err(|error| explain(&error))
        })
        .await
    }

    pub(crate) async fn query_one(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Row, Error> {
        let row = self.query(sql, parameters).await?.pop();
        row.ok_or_else(|| Error::unavailable("PostgreSQL gave no row where there is always one"))
    }

    /// With no time limit, since a new slot waits for every transaction that is running.
    pub(crate) async fn execute(&self, statement: &str) -> Result<(), Error> {
        self.client.batch_execute(statement).await.map_err(|error| explain(&error))
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

fn explain(error: &tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let cause = std::error::Error::source(error).map(|cause| format!(": {cause}"));
        return Error::unavailable(format!("PostgreSQL: {error}{}", cause.unwrap_or_default()));
    };
    let kind = match *refusal.code() {
        SqlState::INVALID_PASSWORD
        | SqlState::INVALID_AUTHORIZATION_SPECIFICATION
        | SqlState::INSUFFICIENT_PRIVILEGE => ErrorKind::Denied,
        SqlState::INVALID_CATALOG_NAME
        | SqlState::INVALID_NAME
        | SqlState::SYNTAX_ERROR
        | SqlState::FEATURE_NOT_SUPPORTED => ErrorKind::Config,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("PostgreSQL: {}", refusal.message().replace(char::is_control, " ")))
}
