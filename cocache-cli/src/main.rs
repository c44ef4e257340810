//! The `cocache` program.

mod deployment;
mod follow;
mod signals;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::deployment::Deployment;

/// Looks after CoCache's caches in Redis.
#[derive(Parser)]
#[command(
    name = "cocache",
    version,
    after_help = "Exit codes: 0 for success, 2 for a mistake in the command or a failure."
)]
struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(Subcommand)]
enum Command {
    Follow(follow::Follow),
}

const FAILURE: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Args { command, deployment } = match Args::try_parse() {
        Ok(args) => args,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(mistake) => return fail(&without_secrets(mistake.to_string())),
    };
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = match command {
        Command::Follow(follow) => follow.run(&deployment).await,
    };
    outcome.map_or_else(|error| fail(&format!("error: {error:#}")), |()| ExitCode::SUCCESS)
}

fn fail(message: &str) -> ExitCode {
    eprintln!("{}", message.trim_end().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}"));
    ExitCode::from(FAILURE)
}

/// A message about the command line quotes the argument, which may hold a password.
fn without_secrets(mut message: String) -> String {
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        for lead in ["://", "password="] {
            if let Some((_, secret)) =
                argument.split_once(lead).filter(|(_, rest)| !rest.is_empty())
            {
                message = message.replace(&format!("{lead}{secret}"), &format!("{lead}..."));
            }
        }
    }
    message
}
