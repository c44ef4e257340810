//! Cuts a connection's bytes into RESP frames, which are passed on as they are.

use std::{io, net::Ipv4Addr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub(super) struct Frames {
    stream: TcpStream,
    input: Vec<u8>,
}

impl Frames {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true).map(|()| Self { stream, input: Vec::new() })
    }

    pub(super) async fn connect(port: u16) -> io::Result<Self> {
        Self::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?)
    }

    /// It can be cancelled.
    pub(super) async fn next(&mut self) -> io::Result<Vec<u8>> {
        loop {
            if let Some(length) = length(&self.input) {
                return Ok(self.input.drain(..length).collect());
            }
            self.input.reserve(1 << 16);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    pub(super) async fn wait_for_more(&mut self) -> io::Result<()> {
        if self.input.is_empty() {
            self.stream.read_buf(&mut self.input).await?;
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.stream.write_all(frame).await
    }
}

/// That of the first frame, if all of it is there.
fn length(bytes: &[u8]) -> Option<usize> {
    let line = bytes.iter().position(|byte| *byte == b'\n')? + 1;
    let count = str::from_utf8(&bytes[1..line]).ok().and_then(|it| it.trim().parse::<usize>().ok());
    let parts = match (bytes[0], count) {
        (b'$' | b'=', Some(size)) => {
            return Some(line + size + 2).filter(|end| *end <= bytes.len());
        }
        (b'*' | b'>' | b'~', Some(count)) => count,
        (b'%', Some(count)) => 2 * count,
        _ => 0,
    };
    (0..parts).try_fold(line, |end, _| Some(end + length(&bytes[end..])?))
}

/// The words of a command.
pub(super) fn words(frame: &[u8]) -> Vec<String> {
    let words = redis::parse_redis_value(frame).ok();
    let words: Vec<Vec<u8>> =
        words.and_then(|it| redis::from_redis_value(it).ok()).unwrap_or_default();
    words.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}
