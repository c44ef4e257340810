use std::{fmt, time::Duration};

/// Where Redis is and how to reach it. A URL converts into one.
///
/// URLs are `redis://[[user]:password@]host[:port][/database]`, `rediss://` for TLS, and
/// `redis+unix:///path[?db=0&user=name&pass=secret]`. They never appear in errors or logs.
#[derive(Clone)]
#[must_use]
pub struct RedisConfig {
    pub(crate) deployment: Deployment,
    pub(crate) connect_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) heartbeat_deadline: Duration,
    #[cfg(feature = "tls")]
    pub(crate) certificates: redis::TlsCertificates,
}

#[derive(Clone)]
pub(crate) enum Deployment {
    Single(String),
    Sentinel { sentinels: Vec<String>, master: String },
    Cluster(Vec<String>),
}

impl RedisConfig {
    /// One server, or one endpoint that leads to the current master.
    pub fn new(url: impl Into<String>) -> Self {
        Self::of(Deployment::Single(url.into()))
    }

    /// Whichever server the `sentinels` name as master. The host of the URL `master` is the
    /// master's name, and the rest says how to log in to it: `redis://:password@mymaster/0`.
    pub fn sentinel(
        sentinels: impl IntoIterator<Item = impl Into<String>>,
        master: impl Into<String>,
    ) -> Self {
        Self::of(Deployment::Sentinel {
            sentinels: sentinels.into_iter().map(Into::into).collect(),
            master: master.into(),
        })
    }

    /// A Redis Cluster, found through any of `nodes`. The first URL says how to log in to all.
    pub fn cluster(nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(Deployment::Cluster(nodes.into_iter().map(Into::into).collect()))
    }

    /// How long one attempt to connect may take: 2 s. A cache's callers never wait longer than its
    /// `store_timeout`; the attempt goes on without them.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// How often the subscription is checked, and after how long without proof it counts as lost:
    /// 1 s and 3 s. Sentinel and Cluster are asked for their masters at the same interval.
    pub fn heartbeat(self, interval: Duration, deadline: Duration) -> Self {
        Self { heartbeat_interval: interval, heartbeat_deadline: deadline, ..self }
    }

    /// Trusts the certificate authorities in `pem` instead of the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.root_cert = Some(pem.into());
        self
    }

    /// Presents this certificate and private key, both in PEM, to the server.
    #[cfg(feature = "tls")]
    pub fn client_certificate(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client_tls = Some(redis::ClientTlsConfig {
            client_cert: certificate.into(),
            client_key: key.into(),
        });
        self
    }

    fn of(deployment: Deployment) -> Self {
        Self {
            deployment,
            connect_timeout: Duration::from_secs(2),
            heartbeat_interval: Duration::from_secs(1),
            heartbeat_deadline: Duration::from_secs(3),
            #[cfg(feature = "tls")]
            certificates: redis::TlsCertificates { client_tls: None, root_cert: None },
        }
    }
}

impl From<&str> for RedisConfig {
    fn from(url: &str) -> Self {
        Self::new(url)
    }
}

impl From<&String> for RedisConfig {
    fn from(url: &String) -> Self {
        Self::new(url)
    }
}

impl From<String> for RedisConfig {
    fn from(url: String) -> Self {
        Self::new(url)
    }
}

impl fmt::Debug for RedisConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let deployment = match self.deployment {
            Deployment::Single(_) => "single",
            Deployment::Sentinel { .. } => "sentinel",
            Deployment::Cluster(_) => "cluster",
        };
        f.debug_struct("RedisConfig").field("deployment", &deployment).finish_non_exhaustive()
    }
}
