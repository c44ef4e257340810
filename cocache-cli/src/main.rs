//! The `cocache` program.

mod caches;
mod catalog;
mod clear;
mod deployment;
mod doctor;
mod evict;
mod follow;
mod inspect;
mod journal;
mod keys;
mod login;
mod output;
mod payload;
mod signals;
mod switch;
mod watch;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::{
    deployment::Deployment,
    output::{Answer, Output, printable},
};

const AFTER_HELP: &str = "\
Examples:
  export COCACHE_REDIS=redis://127.0.0.1
  cocache doctor
  cocache inspect product 7
  cocache evict product 7 8

Exit codes:
  0  success
  1  the answer is no: nothing is there, `doctor` has found a problem, or you declined
  2  a mistake in the command, such as an unknown cache, or a failure";

const COMPLETIONS_HELP: &str = "\
Examples:
  source <(cocache completions bash)
  cocache completions fish > ~/.config/fish/completions/cocache.fish";

/// Looks after CoCache's caches in Redis.
#[derive(Parser)]
#[command(name = "cocache", version, after_help = AFTER_HELP)]
struct Args {
    #[command(subcommand)]
    command: Command,
    /// Writes JSON in place of text
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    deployment: Deployment,
}

#[derive(Subcommand)]
enum Command {
    Inspect(inspect::Inspect),
    Evict(evict::Evict),
    Clear(clear::Clear),
    /// Sends a cache's reads to its source, on every instance
    #[command(after_help = switch::OFF_HELP)]
    Off(switch::Switch),
    /// Undoes `off`
    #[command(after_help = switch::ON_HELP)]
    On(switch::Switch),
    Keys(keys::Keys),
    Watch(watch::Watch),
    Doctor(doctor::Doctor),
    Journal(journal::Journal),
    Follow(follow::Follow),
    /// Prints the script with which a shell completes these commands
    #[command(after_help = COMPLETIONS_HELP)]
    Completions {
        /// Your shell
        shell: Shell,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(mistake) => return fail(&without_secrets(mistake.to_string())),
    };
    match Box::pin(run(args)).await {
        Ok(answer) => ExitCode::from(answer as u8),
        // The reader, such as `head`, has had enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => fail(&without_secrets(format!("error: {error:#}"))),
    }
}

async fn run(Args { command, json, deployment }: Args) -> Result<Answer> {
    let output = Output { json };
    match command {
        Command::Inspect(inspect) => inspect.run(&deployment, output).await,
        Command::Evict(evict) => evict.run(&deployment, output).await,
        Command::Clear(clear) => clear.run(&deployment, output).await,
        Command::Off(switch) => switch.run(true, &deployment, output).await,
        Command::On(switch) => switch.run(false, &deployment, output).await,
        Command::Keys(keys) => keys.run(&deployment, output).await,
        Command::Watch(watch) => watch.run(&deployment, output).await,
        Command::Doctor(doctor) => doctor.run(&deployment, output).await,
        Command::Journal(journal) => journal.run(&deployment, output).await,
        Command::Follow(follow) => follow.run(&deployment, output).await.map(|()| Answer::Yes),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "cocache", &mut script);
            io::Write::write_all(&mut io::stdout(), &script)?;
            Ok(Answer::Yes)
        }
    }
}

fn fail(message: &str) -> ExitCode {
    for line in message.trim_end().lines() {
        eprintln!("{}", printable(line));
    }
    ExitCode::from(Answer::Failed as u8)
}

/// A message may quote an argument, which may hold a password.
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
