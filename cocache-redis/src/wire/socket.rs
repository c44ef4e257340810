//! The stream under a connection. It counts its bytes, since the timeout is on silence.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use cocache_api::Error;
use parking_lot::Mutex;
use redis::RedisError;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Address, Refusal};

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// How many bytes a socket has moved so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) written: u64,
    pub(crate) read: u64,
}

/// The `redis` crate gets one clone, and we keep another to watch it.
#[derive(Clone)]
pub(crate) struct Socket(Arc<Mutex<State>>);

struct State {
    stream: Box<dyn Stream>,
    address: Address,
    /// `None` for a Unix socket.
    own_end: Option<SocketAddr>,
    traffic: Traffic,
    /// Why it has ended. The crate tells that to one request at most.
    failure: Option<String>,
    /// Waits for the first write.
    reader: Option<Waker>,
}

impl Socket {
    pub(super) fn new(
        stream: Box<dyn Stream>,
        address: Address,
        own_end: Option<SocketAddr>,
    ) -> Self {
        let (traffic, failure, reader) = Default::default();
        Self(Arc::new(Mutex::new(State { stream, address, own_end, traffic, failure, reader })))
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.0.lock().traffic
    }

    pub(crate) fn own_end(&self) -> Option<SocketAddr> {
        self.0.lock().own_end
    }

    pub(super) fn address(&self) -> Address {
        self.0.lock().address.clone()
    }

    /// The server's refusal, or else why the connection has ended.
    pub(super) fn explain(&self, error: Option<&RedisError>) -> Error {
        let State { address, failure, .. } = &*self.0.lock();
        if let Some(refusal) = error.and_then(Refusal::behind) {
            return refusal.error(address);
        }
        // The parser's own message quotes what it has read.
        let cause = failure.as_deref().unwrap_or("its reply is not in the protocol of Redis; check the port, and whether it needs `rediss://`");
        Error::unavailable(format!("Redis at {address}: {cause}"))
    }
}

impl State {
    fn poll<T>(
        &mut self,
        operation: impl FnOnce(Pin<&mut dyn Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        operation(Pin::new(&mut *self.stream)).map_err(|error| {
            self.failure.get_or_insert_with(|| error.to_string());
            error
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (mut state, before) = (self.0.lock(), buffer.filled().len());
        // A server that turns a connection away says why at once, and the crate would drop a reply that
        // comes before any request.
        if state.traffic.written == 0 {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        ready!(state.poll(|stream| stream.poll_read(cx, buffer)))?;
        match buffer.filled().len() - before {
            0 => drop(state.failure.get_or_insert_with(|| "the connection was closed".to_owned())),
            read => state.traffic.read += read as u64,
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.0.lock();
        let written = ready!(state.poll(|stream| stream.poll_write(cx, bytes)))?;
        state.traffic.written += written as u64;
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll(|stream| stream.poll_shutdown(cx))
    }
}
