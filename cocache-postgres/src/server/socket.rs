//! A socket to one server, from the dial to the login.
//!
//! tokio-postgres logs in, but cannot ask for replication or for another encoding. So we secure the
//! socket and send the first message ourselves, and its own first message is dropped.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::BytesMut;
use cocache_core::{Error, ErrorKind};
use parking_lot::Mutex;
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, Empty, ReadBuf},
    net::TcpStream,
};
use tokio_postgres::{
    Client, Config,
    config::{SslMode, SslNegotiation},
    tls::{ChannelBinding, TlsConnect, TlsStream},
};

use super::{Address, address::Endpoint, explain};

/// A statement can wait with no time limit, so only TCP's probes notice a server that has vanished.
const LONGEST_KEEPALIVE: Duration = Duration::from_secs(30);

/// One way to reach one server.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) endpoint: Endpoint,
    /// `None` for a Unix socket.
    pub(super) peer: Option<SocketAddr>,
    #[cfg_attr(not(feature = "tls"), expect(dead_code, reason = "it is never set without TLS"))]
    pub(super) is_secure: bool,
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub(super) struct Socket {
    io: Box<dyn Io>,
    /// Ties the login to the server's certificate.
    binding: Mutex<Option<ChannelBinding>>,
    drops_next_write: bool,
}

impl Socket {
    /// Connects, and asks for a session with the settings in `options`, and these further `parameters`.
    pub(super) async fn open(
        address: &Address,
        route: &Route,
        options: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let (mut io, binding) = dial(address, route).await?;
        // Ours come last, and so count.
        let options = format!("{} {options}", address.config.get_options().unwrap_or_default());
        let login = [
            ("user", &*address.user),
            ("database", &address.database),
            ("application_name", &address.application_name),
            ("options", options.trim()),
        ];
        let all = login.iter().chain(parameters).copied().filter(|(_, value)| !value.is_empty());
        let mut message = BytesMut::new();
        frontend::startup_message(all, &mut message).map_err(|cause| route.failed(&cause))?;
        io.write_all(&message).await.map_err(|cause| route.failed(&cause))?;
        Ok(Self { io, binding: Mutex::new(binding), drops_next_write: true })
    }
}

/// Logs in on a socket that has just been opened, which may be borrowed.
pub(super) async fn log_in<S: TlsStream + Unpin>(
    address: &Address,
    route: &Route,
    socket: S,
) -> Result<(Client, tokio_postgres::Connection<Empty, S>), Error> {
    let mut login = Config::new();
    login.user(&address.user).channel_binding(address.config.get_channel_binding());
    login.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    if let Some(password) = address.password(&route.endpoint) {
        login.password(password);
    }
    login.connect_raw(tokio::io::empty(), Opened(socket)).await.map_err(|error| {
        let cause = std::error::Error::source(&error);
        // The client's own refusals, as for a missing password, come from neither the server nor the socket.
        let is_own = error.as_db_error().is_none() && cause.is_some_and(|it| !it.is::<io::Error>());
        let error = explain(error);
        if is_own { Error::new(ErrorKind::Denied, error.cause().to_string()) } else { error }
    })
}

impl Route {
    pub(super) fn failed(&self, cause: &io::Error) -> Error {
        let (host, port) = (self.endpoint.name(), self.endpoint.port);
        // rustls reports a certificate that it does not accept in this way.
        let is_lasting =
            matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Unsupported);
        let kind = if is_lasting { ErrorKind::Config } else { ErrorKind::Unavailable };
        Error::new(kind, format!("PostgreSQL at {host:?}, port {port}: {cause}"))
    }
}

async fn dial(
    address: &Address,
    route: &Route,
) -> Result<(Box<dyn Io>, Option<ChannelBinding>), Error> {
    let failed = |cause| route.failed(&cause);
    let Some(peer) = route.peer else {
        let path = format!("{}/.s.PGSQL.{}", route.endpoint.name(), route.endpoint.port);
        #[cfg(unix)]
        return Ok((Box::new(tokio::net::UnixStream::connect(path).await.map_err(failed)?), None));
        #[cfg(not(unix))]
        return Err(crate::invalid(format!("this system has no Unix sockets, such as {path}")));
    };
    let socket = TcpStream::connect(peer).await.map_err(failed)?;
    tune(&socket, &address.config).map_err(failed)?;
    #[cfg(feature = "tls")]
    if route.is_secure {
        let connector = address.certificates.connector(address.ssl_mode)?;
        let secured = secure(socket, connector, &address.config, route).await.map_err(failed)?;
        let binding = secured.channel_binding();
        return Ok((Box::new(secured), Some(binding)));
    }
    Ok((Box::new(socket), None))
}

fn tune(socket: &TcpStream, config: &Config) -> io::Result<()> {
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    SockRef::from(socket).set_tcp_user_timeout(config.get_tcp_user_timeout().copied())?;
    if !config.get_keepalives() {
        return Ok(());
    }
    let is_given = config.get_keepalives_idle() != Config::new().get_keepalives_idle();
    let idle = if is_given { config.get_keepalives_idle() } else { LONGEST_KEEPALIVE };
    let keepalive = TcpKeepalive::new().with_time(idle);
    let keepalive =
        config.get_keepalives_interval().into_iter().fold(keepalive, TcpKeepalive::with_interval);
    let keepalive =
        config.get_keepalives_retries().into_iter().fold(keepalive, TcpKeepalive::with_retries);
    SockRef::from(socket).set_tcp_keepalive(&keepalive)
}

#[cfg(feature = "tls")]
async fn secure(
    mut socket: TcpStream,
    mut connector: tokio_postgres_rustls::MakeRustlsConnect,
    config: &Config,
    route: &Route,
) -> io::Result<impl TlsStream + Unpin + Send + use<>> {
    use tokio::io::AsyncReadExt;
    use tokio_postgres::tls::MakeTlsConnect;

    if config.get_ssl_negotiation() != SslNegotiation::Direct {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        match socket.read_u8().await? {
            b'S' => {}
            b'N' => {
                return Err(io::Error::new(
                    io::ErrorKind::Unsupported,
                    "the server has no TLS, which this `sslmode` requires",
                ));
            }
            _ => return Err(io::Error::other("the server turned the connection away")),
        }
    }
    let connect =
        MakeTlsConnect::<TcpStream>::make_tls_connect(&mut connector, &route.endpoint.name());
    connect.map_err(io::Error::other)?.connect(socket).await
}

/// Stands in for a TLS handshake, whose result is the socket that we have.
struct Opened<S>(S);

impl<S: TlsStream + Unpin> TlsConnect<Empty> for Opened<S> {
    type Stream = S;
    type Error = Infallible;
    type Future = Ready<Result<S, Infallible>>;

    fn connect(self, _: Empty) -> Self::Future {
        ready(Ok(self.0))
    }
}

impl TlsStream for Socket {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.lock().take().unwrap_or_else(ChannelBinding::none)
    }
}

impl TlsStream for &mut Socket {
    fn channel_binding(&self) -> ChannelBinding {
        Socket::channel_binding(self)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if std::mem::take(&mut self.drops_next_write) {
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
