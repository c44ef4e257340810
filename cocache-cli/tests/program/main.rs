//! The real program, on real servers.

mod follow;

use std::process::{Command, Output};

fn cocache(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cocache"));
    command.args(args).env_remove("COCACHE_REDIS").env_remove("COCACHE_POSTGRES");
    command
}

/// The exit code, and both outputs.
fn run(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}
