//! The clients, which send requests and keep each with its reply.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant, SystemTime},
};

use fastrand::Rng;
use fleet::protocol::{Key, Reply, Request, Table, View};

use crate::{
    database::{IDS, TENANTS},
    instance::{Instance, Release},
};

/// A request that gets no reply for this long counts as hanging.
const REPLY_TIMEOUT: Duration = Duration::from_secs(45);
/// For this long, all writes go to one id.
const HOT_TIME: Duration = Duration::from_millis(500);

/// A request, and what came of it.
#[derive(Debug)]
pub struct Call {
    /// The id of the process that was asked.
    pub process: u32,
    pub release: Release,
    pub request: Request,
    pub reply: Reply,
    /// The process was gone, or went before it had replied.
    pub was_cut_off: bool,
    pub began: SystemTime,
    pub ended: SystemTime,
}

/// Talks to one instance, and connects again when that has been killed.
pub struct Client {
    socket: PathBuf,
    release: Release,
    connection: Option<Connection>,
}

struct Connection {
    stream: BufReader<UnixStream>,
    process: u32,
}

impl Client {
    pub fn of(instance: &Instance) -> Self {
        Self { socket: instance.socket.clone(), release: instance.release, connection: None }
    }

    pub fn call(&mut self, request: Request) -> Call {
        let began = SystemTime::now();
        let (mut process, mut was_cut_off) = (0, false);
        let reply = match self.connection.take().map_or_else(|| self.connect(), Ok) {
            Err(error) => {
                was_cut_off = true;
                thread::sleep(Duration::from_millis(50));
                Reply::Refused(error.to_string())
            }
            Ok(mut connection) => {
                process = connection.process;
                let reply = connection.ask(request);
                self.connection = reply.is_ok().then_some(connection);
                reply.unwrap_or_else(|error| {
                    // That is how a socket reports its timeout.
                    assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "{request:?} hangs");
                    was_cut_off = true;
                    Reply::InDoubt(error.to_string())
                })
            }
        };
        let (release, ended) = (self.release, SystemTime::now());
        Call { process, release, request, reply, was_cut_off, began, ended }
    }

    fn connect(&self) -> io::Result<Connection> {
        let stream = UnixStream::connect(&self.socket)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut stream = BufReader::new(stream);
        let process = serde_json::from_str(&read_line(&mut stream)?)?;
        Ok(Connection { stream, process })
    }
}

impl Connection {
    fn ask(&mut self, request: Request) -> io::Result<Reply> {
        self.stream.get_mut().write_all((serde_json::to_string(&request)? + "\n").as_bytes())?;
        Ok(serde_json::from_str(&read_line(&mut self.stream)?)?)
    }
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    stream.lines().next().ok_or(io::ErrorKind::UnexpectedEof)?
}

/// Picks the requests.
///
/// All writes and half of the reads go to one hot id, so that they race. Then the next id is hot.
/// A stale value that a race has left is thus not hidden by another write, for 45 s.
pub struct Workload {
    began: Instant,
}

impl Workload {
    pub fn new() -> Self {
        Self { began: Instant::now() }
    }

    pub fn run(&self, mut client: Client, mut random: Rng, is_over: &AtomicBool) -> Vec<Call> {
        let mut calls = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            calls.push(client.call(self.request(&mut random, client.release)));
        }
        calls
    }

    fn request(&self, random: &mut Rng, release: Release) -> Request {
        // The last release has neither roles nor derived values, so it picks from the start of each list.
        let (tables, views) = match release {
            Release::Today => (4, 7),
            Release::Last => (3, 4),
        };
        let [stock, price, rate, role] = Table::ALL.map(View::Row);
        let view =
            [stock, price, rate, View::Shelf, role, View::Page, View::Quote][random.usize(..views)];
        let in_fresh_scope = release == Release::Today && random.u8(..4) == 0;
        let read = |key| Request::Read { view, key, in_fresh_scope };
        let hot @ (org, id) = (random.i32(0..TENANTS), self.hot_id());
        match random.u8(..100) {
            0..12 => Request::Write { table: Table::ALL[random.usize(..tables)], key: hot },
            12..15 => Request::Transact { keys: pair(hot), commit: random.u8(..4) > 0 },
            15..20 => Request::Count((org * IDS + id).into()),
            // No row has this key, and nobody asks for it again, so memory must not keep it for ever.
            20..24 => read((org, random.i32(IDS..i32::MAX / 2))),
            24..60 => read(hot),
            _ => read((org, random.i32(0..IDS))),
        }
    }

    fn hot_id(&self) -> i32 {
        i32::try_from(self.began.elapsed().as_millis() / HOT_TIME.as_millis()).unwrap() % IDS
    }
}

/// A key and the one before it, in the order that keeps transactions from deadlocking.
fn pair((org, id): Key) -> [Key; 2] {
    [(org, id.max(1) - 1), (org, id.max(1))]
}
