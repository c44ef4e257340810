//! Opens a connection and logs in.

use std::io;

use cocache_api::{Error, ErrorKind};
use tokio::net::TcpStream;

use super::{Address, Commands, Reply, Socket, from_server, socket::Stream, url::RedisUrl};
use crate::{Credentials, RedisConfig, config::CredentialsCallback};

/// How to log in to the server of one URL, and to the others of its deployment.
pub(crate) struct Dialer {
    url: RedisUrl,
    callback: Option<CredentialsCallback>,
    #[cfg(feature = "tls-no-provider")]
    tls: Option<super::tls::Tls>,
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
            callback: config.credentials.clone(),
            #[cfg(feature = "tls-no-provider")]
            tls: super::tls::Tls::new(url.tls, &config.certificates)?,
            url,
        })
    }

    /// The same, with the login of its URL alone.
    pub(crate) fn without_callback(self) -> Self {
        Self { callback: None, ..self }
    }

    /// The server that the URL names.
    pub(crate) fn address(&self) -> &Address {
        &self.url.address
    }

    pub(crate) fn database(&self) -> u32 {
        self.url.database
    }

    pub(crate) async fn connect(&self, address: &Address) -> Result<Socket, Error> {
        let credentials = self.credentials().await?;
        let stream = self.open(address).await;
        let stream =
            stream.map_err(|cause| Error::unavailable(format!("Redis at {address}: {cause}")))?;
        let mut socket = Socket::new(stream, address.clone());

        let mut login = Commands::default();
        match &credentials {
            Some(Credentials { user: Some(user), password }) => {
                login.push(&["AUTH", user, password]);
            }
            Some(Credentials { user: None, password }) => login.push(&["AUTH", password]),
            None => {}
        }
        if self.url.database != 0 {
            login.push(&["SELECT", &self.url.database.to_string()]);
        }
        socket.queue(&login);
        for step in 0..login.count() {
            if let Reply::Error(refusal) = socket.reply().await? {
                let error = from_server(address, &refusal);
                let is_auth = step == 0 && credentials.is_some();
                return Err(match error.kind() {
                    ErrorKind::Refused if is_auth => {
                        Error::new(ErrorKind::Denied, error.cause().to_string())
                    }
                    _ => error,
                });
            }
        }
        Ok(socket)
    }

    async fn credentials(&self) -> Result<Option<Credentials>, Error> {
        let Some(callback) = &self.callback else { return Ok(self.url.credentials.clone()) };
        callback().await.map(Some).map_err(|cause| {
            Error::unavailable(format!("the `credentials` callback failed: {cause}"))
        })
    }

    async fn open(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        match address {
            Address::Tcp { host, port } => {
                let open = async || {
                    let stream = TcpStream::connect((&**host, *port)).await?;
                    stream.set_nodelay(true).map(|()| stream)
                };
                #[cfg(feature = "tls-no-provider")]
                if let Some(tls) = &self.tls {
                    let secured = tls.secure(open().await?, host).await;
                    // A cluster may announce addresses where its certificate has only a name.
                    return match self.address().host().filter(|name| name != host) {
                        Some(name) if super::tls::lacks_address(host, &secured) => {
                            tls.secure(open().await?, name).await.or(secured)
                        }
                        _ => secured,
                    };
                }
                Ok(Box::new(open().await?))
            }
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::Error::other("this system has no Unix sockets")),
        }
    }
}
