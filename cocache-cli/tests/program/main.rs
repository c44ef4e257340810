//! The real program, on real servers.

mod addresses;
mod catalog;
mod doctor;
mod entries;
mod follow;
mod journal;
mod managed;
mod monitoring;
mod switch;
mod usage;
mod watch;

use std::{
    io::{Seek, Write},
    process::{Command, Output},
};

use cocache_core::{CacheBuilder, CoherentCache};
use cocache_redis::Redis;
use serde_json::Value;

fn cocache(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cocache"));
    command.args(args).env_clear();
    command
}

/// The exit code, and both outputs.
fn run(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// The program, pointed at one deployment.
struct Operator(Vec<String>);

impl Operator {
    fn at(url: &str) -> Self {
        Self(vec!["--redis".to_owned(), url.to_owned()])
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = cocache(args);
        command.args(&self.0);
        command
    }

    fn run(&self, args: &[&str]) -> (i32, String, String) {
        run(&mut self.command(args))
    }

    fn run_with_input(&self, args: &[&str], input: &[u8]) -> (i32, String, String) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).unwrap();
        file.rewind().unwrap();
        run(self.command(args).stdin(file))
    }

    /// What it says with `--json`, where it has to exit with `code`.
    #[track_caller]
    fn json(&self, args: &[&str], code: i32) -> Value {
        let (exited, stdout, stderr) = run(self.command(args).arg("--json"));
        assert_eq!(exited, code, "{args:?}: {stdout}{stderr}");
        serde_json::from_str(&stdout).unwrap()
    }
}

/// An instance of the service's cache, on a machine that may be busy.
fn products(redis: &Redis) -> CacheBuilder<String, String> {
    CoherentCache::builder("product")
        .backend(redis)
        .store_timeout(std::time::Duration::from_secs(30))
}
