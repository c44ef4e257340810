//! Turns URLs and addresses into nodes.

use std::{sync::Arc, time::Duration};

use cocache_api::{BoxError, Error, ErrorKind};
use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

use super::Node;
use crate::RedisConfig;

pub(super) fn invalid(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Config, cause)
}

/// How to log in to a server, and to the others of its deployment.
pub(super) struct Dialer {
    info: ConnectionInfo,
    timeout: Duration,
}

impl Dialer {
    pub(super) fn new(url: &str, config: &RedisConfig) -> Result<Self, Error> {
        let url = url.trim();
        if cfg!(not(feature = "tls")) && url.starts_with("rediss:") {
            return Err(invalid("a `rediss://` URL needs the `tls` feature of cocache-redis"));
        }
        let info = url.into_connection_info().map_err(|cause| {
            invalid(format!("bad Redis URL ({cause}); write redis://[[user]:password@]host[:port][/database], with special characters percent-encoded"))
        })?;
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let redis = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP2)
            .set_skip_set_lib_name();
        let info = info.set_tcp_settings(tcp).set_redis_settings(redis);
        #[cfg(feature = "tls")]
        let info = with_tls(info, config)?;
        Ok(Self { info, timeout: config.connect_timeout })
    }

    /// The URL's host, unless it is a Unix socket.
    pub(super) fn host(&self) -> Option<&str> {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => Some(host),
            _ => None,
        }
    }

    pub(super) fn database(&self) -> i64 {
        self.info.redis_settings().db()
    }

    /// The server that the URL names.
    pub(super) fn node(&self) -> Result<Arc<Node>, Error> {
        self.node_for(self.info.clone())
    }

    /// Another server, with the same login.
    pub(super) fn node_at(&self, host: &str, port: u16) -> Result<Arc<Node>, Error> {
        let host = host.to_owned();
        let address = match self.info.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        self.node_for(self.info.clone().set_addr(address))
    }

    fn node_for(&self, info: ConnectionInfo) -> Result<Arc<Node>, Error> {
        Ok(Arc::new(Node::new(Client::open(info).map_err(invalid)?, self.timeout)))
    }
}

#[cfg(feature = "tls")]
fn with_tls(info: ConnectionInfo, config: &RedisConfig) -> Result<ConnectionInfo, Error> {
    let certificates = config.certificates.clone();
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        let plain = certificates.root_cert.is_none() && certificates.client_tls.is_none();
        return if plain {
            Ok(info)
        } else {
            Err(invalid("certificates are set, so every URL must begin with `rediss://`"))
        };
    }
    // The redis crate uses the process's provider and panics if there is none. One that the
    // application has installed stays.
    #[allow(deprecated, reason = "ring is only the fallback, and builds without CMake or NASM")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::build_with_tls(info, certificates)
        .map_err(|cause| invalid(format!("bad certificate or key: {cause}")))?;
    Ok(client.get_connection_info().clone())
}
