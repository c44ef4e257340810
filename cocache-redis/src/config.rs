use std::{fmt, sync::Arc, time::Duration};

use cocache_api::{BoxError, BoxFuture, Error};

use crate::wire::invalid;

/// Where Redis is and how to reach it. A URL converts into one.
///
/// URLs are `redis://[[user]:password@]host[:port][/database]`, `rediss://` for TLS, and
/// `redis+unix:///path[?db=0&user=name&pass=secret]`. The forms that redis-cli and the consoles of
/// providers give work too, and an option that cannot be honoured is refused. URLs never appear in
/// errors or logs.
#[derive(Clone)]
#[must_use]
pub struct RedisConfig {
    pub(crate) deployment: Deployment,
    pub(crate) connect_timeout: Duration,
    pub(crate) heartbeat: Heartbeat,
    pub(crate) credentials: Option<CredentialsCallback>,
    #[cfg(feature = "tls-no-provider")]
    pub(crate) certificates: Certificates,
}

#[derive(Clone, Copy)]
pub(crate) struct Heartbeat {
    pub(crate) interval: Duration,
    pub(crate) deadline: Duration,
}

pub(crate) type CredentialsCallback =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync>;

/// All in PEM.
#[cfg(feature = "tls-no-provider")]
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub(crate) roots: Option<Vec<u8>>,
    /// A certificate and its key.
    pub(crate) client: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) accepts_any: bool,
}

/// A login, for [`RedisConfig::credentials`].
#[derive(Clone)]
pub struct Credentials {
    pub(crate) user: Option<String>,
    pub(crate) password: String,
    pub(crate) valid_for: Option<Duration>,
}

impl Credentials {
    /// A user's name and password. The default user's name is `default`.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: Some(user.into()), password: password.into(), valid_for: None }
    }

    /// Says for how long a token is still valid. That is needed only for one that can end within three
    /// minutes, since the login is otherwise renewed once a minute.
    #[must_use]
    pub fn valid_for(self, time: Duration) -> Self {
        Self { valid_for: Some(time), ..self }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) enum Deployment {
    Single(String),
    Sentinel { sentinels: Vec<String>, master: String },
    Cluster(Vec<String>),
}

impl RedisConfig {
    /// One server, one endpoint that leads to the current master, or any node of a cluster.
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

    /// Limits one attempt to connect. A cache's callers never wait longer than its `store_timeout`:
    /// the attempt goes on without them.
    ///
    /// Default: 2 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Sets how often the subscription is checked, and after how long without an answer it counts
    /// as lost. Sentinel and Cluster are asked for their masters at the same interval.
    ///
    /// Default: 1 s and 3 s.
    pub fn heartbeat(self, interval: Duration, deadline: Duration) -> Self {
        Self { heartbeat: Heartbeat { interval, deadline }, ..self }
    }

    /// Takes the login from a callback, for tokens and passwords that expire.
    ///
    /// `login` is asked for each new connection, and once a minute to renew the login on those that are
    /// open. It replaces the login in the URL, except on sentinels. It may run on a thread of this
    /// crate's own, and its errors are logged.
    pub fn credentials<F, E>(self, login: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let callback: CredentialsCallback = Arc::new(move || {
            let login = login();
            Box::pin(async move { login.await.map_err(Into::into) })
        });
        Self { credentials: Some(callback), ..self }
    }

    /// Trusts the certificate authorities in `pem` instead of the system's. It may also hold the
    /// server's own, self-signed certificate.
    #[cfg(feature = "tls-no-provider")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.roots = Some(pem.into());
        self
    }

    /// Accepts whatever certificate the server shows, as `#insecure` at the end of the URL does.
    ///
    /// The traffic is still encrypted, but **anyone on the network can pose as the server**, and learn the
    /// password. It is for a provider whose certificate cannot be verified, such as Heroku.
    #[cfg(feature = "tls-no-provider")]
    pub fn accept_any_certificate(mut self) -> Self {
        self.certificates.accepts_any = true;
        self
    }

    /// Presents this certificate and private key, both in PEM, to the server.
    #[cfg(feature = "tls-no-provider")]
    pub fn client_certificate(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.certificates.client = Some((certificate.into(), key.into()));
        self
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let Heartbeat { interval, deadline } = self.heartbeat;
        if interval.is_zero() || deadline <= interval || deadline > Duration::from_secs(3600) {
            return Err(invalid(
                "the `heartbeat` needs an interval above zero, and a longer deadline of at most an hour",
            ));
        }
        if self.connect_timeout.is_zero() {
            return Err(invalid("`connect_timeout` must not be zero"));
        }
        Ok(())
    }

    fn of(deployment: Deployment) -> Self {
        Self {
            deployment,
            connect_timeout: Duration::from_secs(2),
            heartbeat: Heartbeat {
                interval: Duration::from_secs(1),
                deadline: Duration::from_secs(3),
            },
            credentials: None,
            #[cfg(feature = "tls-no-provider")]
            certificates: Certificates::default(),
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
