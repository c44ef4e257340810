use std::{
    io,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::{JoinHandle, JoinSet},
};

use crate::{Port, RedisServer};

/// Which of a client's connections a fault applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Those that have not subscribed.
    Commands,
    /// Those that have.
    Subscriptions,
    /// Both.
    All,
}

/// A TCP proxy in front of a [`RedisServer`] that delays, cuts and black-holes.
#[derive(Debug)]
pub struct Proxy {
    state: Arc<State>,
    task: JoinHandle<()>,
    port: Port,
}

#[derive(Debug, Default)]
struct State {
    black_hole: Mutex<Option<Traffic>>,
    delay: Mutex<Duration>,
    cut: Notify,
    round_trips: AtomicUsize,
}

impl Proxy {
    /// Starts one on the current runtime.
    pub async fn start(server: &RedisServer) -> Self {
        let (port, target, state) = (Port::reserve(), server.port(), Arc::<State>::default());
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).await.expect("a reserved port");
        let shared = Arc::clone(&state);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, target, Arc::clone(&shared)));
            }
        });
        Self { state, task, port }
    }

    /// The URL that leads through it.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number())
    }

    /// Swallows this traffic without closing anything. A connection that has lost a byte stays
    /// silent for good, even after [`heal`](Self::heal).
    pub fn black_hole(&self, traffic: Traffic) {
        *self.state.black_hole.lock() = Some(traffic);
    }

    /// Holds back everything that clients send by `delay`.
    pub fn delay(&self, delay: Duration) {
        *self.state.delay.lock() = delay;
    }

    /// Ends the black hole and the delay.
    pub fn heal(&self) {
        *self.state.black_hole.lock() = None;
        self.delay(Duration::ZERO);
    }

    /// Closes every connection.
    pub fn cut(&self) {
        self.state.cut.notify_waiters();
    }

    /// How often a command connection has begun to send, after hearing from the server.
    pub fn round_trips(&self) -> usize {
        self.state.round_trips.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(mut client: TcpStream, target: u16, state: Arc<State>) -> io::Result<()> {
    let mut cut = std::pin::pin!(state.cut.notified());
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut traffic, mut silent, mut answered) = (Traffic::Commands, false, true);
    loop {
        let (bytes, from_client) = tokio::select! {
            read = client.read(&mut up) => (&up[..read?], true),
            read = server.read(&mut down) => (&down[..read?], false),
            () = &mut cut => return Ok(()),
        };
        if bytes.is_empty() {
            return Ok(());
        }
        if from_client && bytes.starts_with(b"*2\r\n$9\r\nSUBSCRIBE") {
            traffic = Traffic::Subscriptions;
        }
        silent |=
            state.black_hole.lock().is_some_and(|hole| hole == Traffic::All || hole == traffic);
        if silent {
            continue;
        }
        if from_client {
            state
                .round_trips
                .fetch_add(usize::from(answered && traffic == Traffic::Commands), SeqCst);
            let delay = *state.delay.lock();
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        }
        answered = !from_client;
        if from_client { &mut server } else { &mut client }.write_all(bytes).await?;
    }
}
