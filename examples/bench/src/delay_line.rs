//! A relay that adds a fixed time to each round trip. It runs on threads, because tokio's timer
//! cannot wait less than a millisecond.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use testbed::RedisServer;

/// Returns the URL that leads to `server` through the relay, which lasts as long as the process.
pub fn start(server: &RedisServer, delay: Duration) -> io::Result<String> {
    let (listener, port) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, server.port());
    let url = format!("redis://{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // A client that cannot be relayed sees its connection close.
            let _ = relay(client, port, delay);
        }
    });
    Ok(url)
}

/// Requests are held back side by side, as on a wire, and replies pass at once.
fn relay(mut client: TcpStream, port: u16, delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut back));

    let (line, requests) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let _ = line.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in requests {
            thread::sleep(due - Instant::now());
            server.write_all(&bytes)?;
        }
        server.shutdown(Shutdown::Both)
    });
    Ok(())
}
