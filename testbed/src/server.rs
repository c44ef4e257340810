use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    time::Duration,
};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Port, Process, wait::block_until};

/// A `redis-server` process that keeps nothing on disk.
///
/// It runs the program on the `PATH`, or the one that `COCACHE_REDIS_SERVER` names.
#[derive(Debug)]
pub struct RedisServer {
    process: Option<Process>,
    args: Vec<String>,
    port: Port,
    dir: TempDir,
}

impl RedisServer {
    /// Starts one with the default configuration.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// Starts one with an append-only file, as a journal needs.
    pub fn durable() -> Self {
        Self::with_args(&["--appendonly", "yes"])
    }

    /// Starts one with more command-line arguments.
    pub fn with_args(args: &[&str]) -> Self {
        let mut server = Self::stopped(args);
        server.restart();
        server
    }

    /// Reserves its port, and leaves it to [`restart`](Self::restart) to start it.
    pub fn stopped(args: &[&str]) -> Self {
        let dir = tempfile::tempdir().expect("a temporary folder");
        File::create(dir.path().join("redis.conf")).expect("a configuration file");
        Self {
            process: None,
            args: args.iter().map(|arg| (*arg).to_owned()).collect(),
            port: Port::reserve(),
            dir,
        }
    }

    /// Starts it on the same port. It is empty, unless a test has made it `SAVE`.
    pub fn restart(&mut self) {
        self.stop();
        let log = self.dir().join("log");
        let mut command = Command::new(
            std::env::var_os("COCACHE_REDIS_SERVER").unwrap_or_else(|| "redis-server".into()),
        );
        command
            .current_dir(self.dir())
            .arg(self.dir().join("redis.conf"))
            .stdout(File::create(&log).expect("a log file"));
        command.args(["--bind", "127.0.0.1", "--port", &self.port().to_string()]);
        if !self.args.iter().any(|arg| arg == "--sentinel") {
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        }
        let mut process = Process::spawn(
            command.args(&self.args),
            "Install Redis, or run scripts/test, which does.",
        );
        block_until("redis-server answers", || {
            let exited = process.exit_status().is_some();
            assert!(
                !exited,
                "redis-server exited:\n{}",
                fs::read_to_string(&log).unwrap_or_default()
            );
            self.try_query::<()>(&["PING"]).err().is_none_or(|error| error.code() == Some("NOAUTH"))
        });
        self.process = Some(process);
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Suspends it with SIGSTOP: connections stay open and nothing is answered.
    pub fn freeze(&self) {
        self.process.as_ref().expect("a running server").freeze();
    }

    /// Resumes it.
    pub fn thaw(&self) {
        self.process.as_ref().expect("a running server").thaw();
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Its URL, without credentials.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Its working folder, against which paths in its arguments are resolved.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Runs a command as the default user, and ignores the reply unless it is an error.
    pub fn run(&self, command: &[&str]) {
        self.query::<()>(command);
    }

    /// Runs a command as the default user.
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_query(command).unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
    }

    /// A field of `INFO`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.query(&["INFO", "all"]);
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).map(str::to_owned)
    }

    /// How often a command, in lower case, has been run.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}"));
        stats
            .and_then(|stats| stats.strip_prefix("calls=")?.split(',').next()?.parse().ok())
            .unwrap_or(0)
    }

    /// How many keys it holds, not counting those that caches keep for themselves.
    pub fn entries(&self) -> usize {
        // One script, so that no marker is written between the two counts.
        let count = "return redis.call('DBSIZE') - #redis.call('SCAN', 0, 'MATCH', 'cocache::*', 'COUNT', '1000000000')[2]";
        self.query(&["EVAL", count, "0"])
    }

    /// How many clients are connected, not counting replication, sentinels and the one that asks.
    pub fn clients(&self) -> usize {
        let others = [" flags=S ", " flags=M ", " name=sentinel-", " cmd=client"];
        let list: String = self.query(&["CLIENT", "LIST"]);
        list.lines().filter(|line| !others.iter().any(|other| line.contains(other))).count()
    }

    /// A blocking connection as the default user, for commands with binary arguments.
    ///
    /// # Errors
    ///
    /// If the server is down.
    pub fn connection(&self) -> RedisResult<redis::Connection> {
        let limit = Duration::from_secs(10);
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(limit)?;
        connection.set_read_timeout(Some(limit))?;
        Ok(connection)
    }

    /// [`query`](Self::query) for a command that may fail.
    ///
    /// # Errors
    ///
    /// If the server is down, or refuses it.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connection()?)
    }
}
