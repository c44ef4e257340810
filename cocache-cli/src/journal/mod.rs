//! `cocache journal`.

mod letters;
mod status;

use anyhow::{Context, Result};
use clap::Subcommand;
use cocache_api::StreamId;
use cocache_redis::__admin::Admin;

use self::letters::{Action, Selection};
use crate::{
    deployment::Deployment,
    output::{Answer, Output},
};

const EXAMPLES: &str = "\
A dead letter is an update that the sink kept refusing. Mend the cause, and then replay it.

Examples:
  cocache journal
  cocache journal dead views
  cocache journal replay views --all
  cocache journal drop views 3/1766000000000000-42";

/// Shows the journals' backlogs, flushers and dead letters, and replays or drops those
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Journal {
    /// Shows only this journal
    name: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Lists a journal's dead letters, each with its id
    #[command(after_help = EXAMPLES)]
    Dead {
        /// The journal's name, which is its cache's by default
        name: String,
    },
    /// Moves dead letters to the end of their streams
    #[command(after_help = EXAMPLES)]
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// Also replays what is in doubt, which can count twice, and what is no counter's increment, which can overwrite a newer value
        #[arg(long)]
        force: bool,
    },
    /// Removes dead letters for good
    #[command(after_help = EXAMPLES)]
    Drop {
        #[command(flatten)]
        selection: Selection,
        /// Does not ask before it drops them all
        #[arg(long, short)]
        yes: bool,
    },
}

impl Journal {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        let admin = Admin::new(&deployment.connect().await?);
        let mut journals = admin.journals().await?;
        let streams = |name: &str| -> Result<&[StreamId]> {
            let absent = || format!("there is no journal {name:?}; `cocache journal` lists them");
            Ok(journals.get(name).with_context(absent)?)
        };
        match self.command {
            None => {
                if let Some(only) = &self.name {
                    streams(only)?;
                    journals.retain(|name, _| name == only);
                }
                status::show(&admin, &journals, output).await
            }
            Some(Command::Dead { name }) => letters::list(&admin, streams(&name)?, output).await,
            Some(Command::Replay { selection, force }) => {
                selection
                    .apply(Action::Replay { force }, &admin, streams(&selection.name)?, output)
                    .await
            }
            Some(Command::Drop { selection, yes }) => {
                selection
                    .apply(Action::Drop { yes }, &admin, streams(&selection.name)?, output)
                    .await
            }
        }
    }
}
