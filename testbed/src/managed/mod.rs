//! Imitations of managed Redis services: a proxy that understands commands, in front of real servers.

mod frames;
mod relay;
mod replication;
mod state;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Runtime},
    sync::watch,
};

pub use self::state::Behaviour;
use self::state::State;
use crate::{Port, RedisServer, wait::block_until};

/// One endpoint with one [`Behaviour`]. It runs on a thread of its own.
#[derive(Debug)]
pub struct Managed {
    runtime: Option<Runtime>,
    state: Arc<State>,
    /// The first master, and then its replica and a second shard if the behaviour needs them.
    pub servers: Vec<RedisServer>,
    /// For clients, and for the replica.
    ports: [Port; 2],
}

impl Managed {
    /// Starts the servers and the proxy.
    pub fn start(behaviour: Behaviour) -> Self {
        use Behaviour::{HidesFailovers, HidesShards, NoRunId, ReadsFromReplica};
        let count = match behaviour {
            HidesShards => 3,
            ReadsFromReplica | HidesFailovers | NoRunId => 2,
            _ => 1,
        };
        let servers: Vec<_> = (0..count).map(|_| RedisServer::start()).collect();
        let lag = Duration::from_millis(if behaviour == ReadsFromReplica { 30 } else { 0 });
        let state = Arc::new(State {
            behaviour,
            master: watch::Sender::new(servers[0].port()),
            replica: servers.get(1).map(RedisServer::port),
            second_shard: servers.get(2).map(RedisServer::port),
            lag: watch::Sender::new(Some(lag)),
            hides_replicas: false.into(),
            tokens: Mutex::default(),
            fails_over_after: Mutex::default(),
            expired_connections: AtomicUsize::new(0),
            refused_across_slots: AtomicUsize::new(0),
        });
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let (runtime, ports) = (runtime.expect("a runtime"), [Port::reserve(), Port::reserve()]);
        serve(&runtime, &ports[0], &state, relay::run);
        serve(&runtime, &ports[1], &state, replication::run);
        let managed = Self { runtime: Some(runtime), state, servers, ports };
        if let Some(replica) = managed.servers.get(1) {
            replica.run(&["REPLICAOF", "127.0.0.1", &managed.ports[1].number().to_string()]);
            managed.await_replica();
        }
        managed
    }

    /// Makes `INFO` say that the master has never had a replica.
    #[must_use]
    pub fn hiding_replicas(self) -> Self {
        self.state.hides_replicas.store(true, SeqCst);
        self
    }

    /// Its URL, without a login.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.ports[0].number())
    }

    /// Waits until the replica has all that the master has now.
    pub fn await_replica(&self) {
        let (mark, [master, replica, ..]) = (fastrand::u64(..).to_string(), &self.servers[..])
        else {
            panic!("this behaviour has no replica");
        };
        master.run(&["SET", "cocache::testbed", &mark]);
        block_until("the replica has caught up", || {
            replica.try_query::<String>(&["GET", "cocache::testbed"]).is_ok_and(|it| it == mark)
        });
    }

    /// Sets how late the replica gets each write. With `None`, it gets no more.
    pub fn set_lag(&self, lag: Option<Duration>) {
        self.state.lag.send_replace(lag);
    }

    /// Makes the replica the master, with whatever it has.
    pub fn fail_over(&self) {
        self.servers[1].run(&["REPLICAOF", "NO", "ONE"]);
        self.state.master.send_replace(self.servers[1].port());
    }

    /// Fails over between the next such `command` and a later request, both of which are then in flight.
    pub fn fail_over_after(&self, command: &'static str) {
        self.servers[1].run(&["REPLICAOF", "NO", "ONE"]);
        *self.state.fails_over_after.lock() = Some(command);
    }

    /// Gives a function that issues passwords for any user, each good for `life`.
    pub fn token(&self, life: Duration) -> impl Fn() -> String + Send + Sync + use<> {
        let state = Arc::clone(&self.state);
        move || {
            let token = fastrand::u128(..).to_string();
            state.tokens.lock().insert(token.clone(), Instant::now() + life);
            token
        }
    }

    /// How many commands it has refused because their keys are in several hash slots.
    pub fn refused_across_slots(&self) -> usize {
        self.state.refused_across_slots.load(SeqCst)
    }

    /// How many connections have been closed because their token had ended.
    pub fn expired_connections(&self) -> usize {
        self.state.expired_connections.load(SeqCst)
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn serve<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    runtime: &Runtime,
    port: &Port,
    state: &Arc<State>,
    run: fn(tokio::net::TcpStream, Arc<State>) -> F,
) {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).expect("a reserved port");
    listener.set_nonblocking(true).expect("a socket");
    let state = Arc::clone(state);
    runtime.spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).expect("a socket");
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(run(client, Arc::clone(&state)));
        }
    });
}
