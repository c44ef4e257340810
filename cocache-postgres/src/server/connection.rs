//! Finds the primary among an address's hosts, and connects to it.

use std::{io, net::SocketAddr, ops::Deref};

use cocache_core::{Error, ErrorKind};
use tokio::{net::lookup_host, task::AbortHandle, time::timeout};
use tokio_postgres::{
    Client,
    config::{Host, LoadBalanceHosts, SslNegotiation},
};

use super::{
    Address,
    address::{Endpoint, SslMode},
    errors::PATIENCE,
    explain,
    socket::{Route, Socket, log_in},
};
use crate::invalid;

/// Dropping it closes the socket, even in the middle of a statement.
pub(crate) struct Connection {
    client: Client,
    task: AbortHandle,
    pub(super) route: Route,
    pub(crate) is_standby: bool,
}

impl Connection {
    /// Tries the hosts in turn, with the settings in `options`. It is a standby only if all are.
    pub(crate) async fn open(address: &Address, options: &str) -> Result<Self, Error> {
        let mut endpoints: Vec<_> = address.endpoints.iter().collect();
        if address.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut endpoints);
        }
        let (mut standby, mut failure) = (None, None);
        for endpoint in endpoints {
            match Self::to_host(address, endpoint, options).await {
                Ok(connection) if connection.is_standby => standby = Some(connection),
                Err(error) if is_outage(&error) => failure = Some(error),
                // As in libpq, a server that refuses the login ends the search.
                outcome => return outcome,
            }
        }
        failure.map_or_else(|| standby.ok_or_else(|| invalid("there is no host")), Err)
    }

    /// Tries each IP address of the host.
    async fn to_host(address: &Address, endpoint: &Endpoint, options: &str) -> Result<Self, Error> {
        let mut route = Route { endpoint: endpoint.clone(), peer: None, is_secure: false };
        let peers = match (endpoint.ip, &endpoint.host) {
            (Some(ip), _) => vec![SocketAddr::new(ip, endpoint.port)],
            (None, Host::Tcp(name)) => {
                let found = lookup_host((&**name, endpoint.port)).await;
                found.map_err(|cause| route.failed(&cause))?.collect()
            }
            #[cfg(unix)]
            (None, Host::Unix(_)) => return Self::by_route(address, route, options).await,
        };
        let mut outcome = Err(route.failed(&io::ErrorKind::NotFound.into()));
        for peer in peers {
            route.peer = Some(peer);
            outcome = Self::to_peer(address, route.clone(), options).await;
            if !outcome.as_ref().is_err_and(is_outage) {
                break;
            }
        }
        outcome
    }

    /// Under `allow` and `prefer`, a server that refuses one kind of connection is asked for the other.
    async fn to_peer(address: &Address, route: Route, options: &str) -> Result<Self, Error> {
        let mode = if cfg!(feature = "tls") { address.ssl_mode } else { SslMode::Disable };
        if address.config.get_ssl_negotiation() == SslNegotiation::Direct && mode < SslMode::Require
        {
            return Err(invalid("`sslnegotiation=direct` needs `sslmode=require` or stronger"));
        }
        // A file that cannot be used is no reason to do without TLS.
        let has_second_try = matches!(mode, SslMode::Allow | SslMode::Prefer);
        #[cfg(feature = "tls")]
        if has_second_try {
            address.certificates.connector(mode)?;
        }
        let attempt =
            |is_secure| Self::by_route(address, Route { is_secure, ..route.clone() }, options);
        let is_secure = mode >= SslMode::Prefer;
        match attempt(is_secure).await {
            Err(first) if has_second_try && !is_outage(&first) => {
                // A refused login says more than that the server has no TLS.
                let is_telling = first.kind() == ErrorKind::Denied;
                attempt(!is_secure).await.map_err(|second| if is_telling { first } else { second })
            }
            outcome => outcome,
        }
    }

    async fn by_route(address: &Address, route: Route, options: &str) -> Result<Self, Error> {
        let connect = async {
            let socket =
                Socket::open(address, &route, options, &[("client_encoding", "UTF8")]).await?;
            let (client, connection) = log_in(address, &route, socket).await?;
            let task = tokio::spawn(connection).abort_handle();
            let mut connection = Self { client, task, route: route.clone(), is_standby: false };
            let row =
                connection.query_typed_one("SELECT pg_catalog.pg_is_in_recovery()", &[]).await;
            connection.is_standby = row.map_err(explain)?.get(0);
            Ok(connection)
        };
        let limit = address.config.get_connect_timeout().copied().unwrap_or(PATIENCE);
        let silent = |_| route.failed(&io::Error::other(format!("no answer within {limit:?}")));
        timeout(limit, connect).await.map_err(silent)?
    }
}

fn is_outage(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Config | ErrorKind::Denied)
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}
