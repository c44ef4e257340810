//! One open connection, with a buffer each way.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use bytes::{Buf, BytesMut};
use cocache_api::Error;
use redis_protocol::resp2::decode::decode;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::{Address, Commands, Reply};

/// How much is read at once, at least.
const READ_SIZE: usize = 16 << 10;
/// A buffer that a large value has grown past this is given back once it is empty.
const KEPT_CAPACITY: usize = 1 << 20;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// How many bytes one [`Socket::transfer`] has moved.
#[derive(Clone, Copy, Default)]
pub(crate) struct Transferred {
    pub(crate) written: usize,
    pub(crate) read: usize,
}

pub(crate) struct Socket {
    stream: Box<dyn Stream>,
    address: Address,
    input: Buffer,
    output: Buffer,
    /// TLS may still hold bytes that it has accepted.
    unflushed: bool,
}

#[derive(Default)]
struct Buffer {
    bytes: BytesMut,
    is_large: bool,
}

impl Buffer {
    fn consume(&mut self, bytes: usize) {
        self.is_large |= self.bytes.len() > KEPT_CAPACITY;
        self.bytes.advance(bytes);
        if self.is_large && self.bytes.is_empty() {
            *self = Self::default();
        }
    }
}

impl Socket {
    pub(super) fn new(stream: Box<dyn Stream>, address: Address) -> Self {
        let (input, output) = Default::default();
        Self { stream, address, input, output, unflushed: false }
    }

    /// Adds `commands` to what the next [`transfer`](Self::transfer) writes.
    pub(crate) fn queue(&mut self, commands: &Commands) {
        self.output.bytes.extend_from_slice(commands.bytes());
    }

    /// Writes and reads whatever it can, and waits only if that is nothing. It can be cancelled.
    pub(crate) async fn transfer(&mut self) -> Result<Transferred, Error> {
        let transferred = std::future::poll_fn(|cx| self.poll_transfer(cx)).await;
        transferred.map_err(|cause| self.broken(cause))
    }

    /// The next reply, if all of it has been read.
    pub(crate) fn take_reply(&mut self) -> Result<Option<Reply>, Error> {
        if self.input.bytes.is_empty() {
            return Ok(None);
        }
        let decoded =
            decode(&self.input.bytes).map_err(|_| self.broken("it does not speak RESP"))?;
        Ok(decoded.map(|(reply, length)| {
            self.input.consume(length);
            reply
        }))
    }

    /// Sends what is queued, and waits for the next reply.
    pub(crate) async fn reply(&mut self) -> Result<Reply, Error> {
        loop {
            if let Some(reply) = self.take_reply()? {
                return Ok(reply);
            }
            self.transfer().await?;
        }
    }

    fn poll_transfer(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Transferred>> {
        let written = self.poll_output(cx);
        self.input.bytes.reserve(READ_SIZE);
        // What was read goes before an error in writing: it may be the server's reason for closing.
        match (pin!(self.stream.read_buf(&mut self.input.bytes)).poll(cx)?, written) {
            (Poll::Ready(0), _) => Poll::Ready(Err(io::Error::other("the connection was closed"))),
            (Poll::Ready(read), written) => {
                Poll::Ready(Ok(Transferred { written: written.unwrap_or(0), read }))
            }
            (Poll::Pending, Ok(0)) => Poll::Pending,
            (Poll::Pending, written) => Poll::Ready(Ok(Transferred { written: written?, read: 0 })),
        }
    }

    fn poll_output(&mut self, cx: &mut Context<'_>) -> io::Result<usize> {
        let mut written = 0;
        if !self.output.bytes.is_empty()
            && let Poll::Ready(count) =
                Pin::new(&mut self.stream).poll_write(cx, &self.output.bytes)?
        {
            self.output.consume(count);
            (written, self.unflushed) = (count, true);
        }
        if self.unflushed {
            self.unflushed = Pin::new(&mut self.stream).poll_flush(cx)?.is_pending();
        }
        Ok(written)
    }

    fn broken(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("Redis at {}: {cause}", self.address))
    }
}
