//! Opens a connection and logs in.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use cocache_api::{Error, ErrorKind};
use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::{AsyncConnectionConfig, ProtocolVersion, RedisConnectionInfo, RedisError};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::{
    Address, Commands, Connection, Refusal, Reply,
    login::{Login, Logins, Renewals},
    socket::{Socket, Stream},
    url::RedisUrl,
};
use crate::{Credentials, RedisConfig};

/// How long one of a name's addresses is tried alone, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Commands,
    Subscription,
}

/// How to log in to the server of one URL, and to the others of its deployment.
pub(crate) struct Dialer {
    url: RedisUrl,
    logins: Option<Arc<Logins>>,
    #[cfg(feature = "tls-no-provider")]
    tls: Option<super::tls::Tls>,
}

/// One try to open a connection.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    address: &'a Address,
    /// Which of its name's addresses, unless it is a Unix socket.
    ip: Option<SocketAddr>,
    purpose: Purpose,
    /// From the callback, if there is one.
    login: Option<&'a Login>,
}

impl Dialer {
    pub(crate) fn new(url: &str, config: &RedisConfig) -> Result<Self, Error> {
        let url = RedisUrl::parse(url)?;
        if cfg!(not(feature = "tls-no-provider")) && url.tls {
            return Err(super::invalid(
                "a `rediss://` URL needs the `tls` feature of cocache-redis",
            ));
        }
        Ok(Self {
            logins: config.credentials.clone().map(Logins::new),
            #[cfg(feature = "tls-no-provider")]
            tls: super::tls::Tls::new(&url, &config.certificates)?,
            url,
        })
    }

    /// The same, with the login of its URL alone.
    pub(crate) fn without_callback(self) -> Self {
        Self { logins: None, ..self }
    }

    /// The server that the URL names.
    pub(crate) fn address(&self) -> &Address {
        &self.url.address
    }

    pub(crate) fn database(&self) -> u32 {
        self.url.database
    }

    /// A connection, with the replies to its `greeting`. Of a name's addresses, the first to answer is used.
    pub(crate) async fn connect(
        &self,
        address: &Address,
        purpose: Purpose,
        greeting: impl Fn() -> Commands + Sync,
    ) -> Result<(Connection, Vec<Reply>), Error> {
        let login = match &self.logins {
            Some(logins) => Some(logins.ask().await?),
            None => None,
        };
        let ips = match address {
            Address::Tcp { host, port } => {
                let ips = lookup_host((&**host, *port)).await;
                ips.map_err(|cause| unreachable(address, &cause))?.map(Some).collect()
            }
            Address::Unix(_) => vec![None],
        };
        let (login, greeting) = (login.as_ref(), &greeting);
        let attempts = ips.into_iter().map(|ip| async move {
            let mut connection = self.log_in(Attempt { address, ip, purpose, login }).await?;
            let replies = connection.ask(greeting()).await?;
            Ok((connection, replies))
        });
        let unknown = || Err(unreachable(address, &io::Error::other("its name has no address")));
        first_success(attempts.collect()).await.unwrap_or_else(unknown)
    }

    async fn log_in(&self, attempt: Attempt<'_>) -> Result<Connection, Error> {
        let mut credentials =
            attempt.login.map(Login::credentials).or(self.url.credentials.as_ref());
        let wants_resp3 = attempt.purpose == Purpose::Subscription && !self.url.resp2_only;
        let mut protocol =
            if wants_resp3 { ProtocolVersion::RESP3 } else { ProtocolVersion::RESP2 };
        loop {
            let socket = self.open(attempt).await;
            let socket = socket.map_err(|cause| unreachable(attempt.address, &cause))?;
            let (login, config) =
                (self.settings(credentials, protocol), self.config(attempt, protocol));
            let error = match Connection::open(socket.clone(), &login, config).await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            let has_no_password =
                Refusal::behind(&error).is_some_and(|it| it.says("without any password"));
            if protocol.supports_resp3() {
                protocol = ProtocolVersion::RESP2;
            } else if has_no_password && self.url.may_be_user && credentials.is_some() {
                credentials = None;
            } else {
                return Err(login_failed(&socket, &error));
            }
        }
    }

    fn settings(
        &self,
        credentials: Option<&Credentials>,
        protocol: ProtocolVersion,
    ) -> RedisConnectionInfo {
        let mut login = RedisConnectionInfo::default().set_protocol(protocol);
        if let Some(Credentials { user, password, .. }) = credentials {
            login =
                user.iter().fold(login.set_password(password), RedisConnectionInfo::set_username);
        }
        login.set_db(self.url.database.into()).set_skip_set_lib_name()
    }

    fn config(&self, attempt: Attempt<'_>, protocol: ProtocolVersion) -> AsyncConnectionConfig {
        let can_renew = attempt.purpose == Purpose::Commands || protocol.supports_resp3();
        let config = AsyncConnectionConfig::new();
        match self.logins.as_ref().zip(attempt.login).filter(|_| can_renew) {
            Some((logins, login)) => {
                config.set_credentials_provider(Renewals::new(logins, login.clone()))
            }
            None => config,
        }
    }

    async fn open(&self, Attempt { address, ip, .. }: Attempt<'_>) -> io::Result<Socket> {
        let socket = |stream, own_end| Socket::new(stream, address.clone(), own_end);
        let Some(ip) = ip else { return Ok(socket(open_unix(address).await?, None)) };
        let open = async || {
            let stream = TcpStream::connect(ip).await?;
            stream.set_nodelay(true)?;
            io::Result::Ok((stream.local_addr()?, stream))
        };
        #[cfg(feature = "tls-no-provider")]
        if let Some((tls, host)) = self.tls.as_ref().zip(address.host()) {
            let secure = async |name| {
                let (own_end, stream) = open().await?;
                Ok(socket(tls.secure(stream, name).await?, Some(own_end)))
            };
            let secured = secure(host).await;
            // A cluster may announce addresses where its certificate has only a name.
            return match self.address().host().filter(|name| *name != host) {
                Some(name) if super::tls::lacks_address(host, &secured) => {
                    secure(name).await.or(secured)
                }
                _ => secured,
            };
        }
        let (own_end, stream) = open().await?;
        Ok(socket(Box::new(stream), Some(own_end)))
    }
}

#[cfg_attr(not(unix), expect(clippy::unused_async))]
async fn open_unix(address: &Address) -> io::Result<Box<dyn Stream>> {
    match address {
        #[cfg(unix)]
        Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
        _ => Err(io::Error::other("this system has no Unix sockets")),
    }
}

fn unreachable(address: &Address, cause: &io::Error) -> Error {
    Error::unavailable(format!("Redis at {address}: {cause}"))
}

fn login_failed(socket: &Socket, cause: &RedisError) -> Error {
    let error = socket.explain(Some(cause));
    if cause.kind() == redis::ErrorKind::AuthenticationFailed && error.kind() == ErrorKind::Refused
    {
        return Error::new(ErrorKind::Denied, error.cause().to_string());
    }
    error
}

/// Starts each of `attempts` when the one before has failed or has had its head start. If all fail, it
/// gives a server's own refusal before a failure to reach one.
async fn first_success<T>(
    attempts: Vec<impl Future<Output = Result<T, Error>>>,
) -> Option<Result<T, Error>> {
    let (mut waiting, mut running) = (attempts.into_iter(), FuturesUnordered::new());
    let mut failure = None::<Error>;
    loop {
        running.extend(waiting.next());
        let outcome = match waiting.len() {
            0 => Ok(running.next().await),
            _ => timeout(HEAD_START, running.next()).await,
        };
        match outcome {
            Ok(Some(Ok(success))) => return Some(Ok(success)),
            Ok(Some(Err(error))) => {
                failure = failure.filter(|it| it.kind() != ErrorKind::Unavailable).or(Some(error));
            }
            Ok(None) => return failure.map(Err),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use testbed::RedisServer;

    use super::*;

    /// No test can give a name two addresses, so this one hands them over itself.
    #[tokio::test]
    async fn an_address_that_is_silent_or_closed_gives_way_to_the_next() {
        let [frozen, alive] = [RedisServer::start(), RedisServer::start()];
        let closed = RedisServer::stopped(&[]);
        frozen.freeze();
        let dialer = &Dialer::new(&alive.url(), &RedisConfig::new("")).unwrap();
        let attempts = [&frozen, &closed, &alive].map(|server| async move {
            let ip = Some(([127, 0, 0, 1], server.port()).into());
            let (address, purpose) = (dialer.address(), Purpose::Commands);
            let mut connection =
                dialer.log_in(Attempt { address, ip, purpose, login: None }).await?;
            connection.ask(Commands::of(&[&["PING"]])).await.map(|_| server.port())
        });
        assert_eq!(first_success(attempts.into()).await.unwrap().unwrap(), alive.port());
    }
}
