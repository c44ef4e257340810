//! Lists, replays and drops dead letters.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result, ensure};
use cocache_api::{JournalEntry, Replayed, StreamId};
use cocache_core::Position;
use cocache_redis::__admin::Admin;
use serde_json::json;

use crate::{
    output::{Answer, JsonList, Output, confirm, counted, print_lines},
    payload::Payload,
};

const LETTERS_PER_PAGE: usize = 100;

type DeadLetter = JournalEntry<Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LetterId {
    stream: u16,
    position: Position,
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.stream, self.position)
    }
}

impl FromStr for LetterId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.split_once('/').and_then(|(stream, position)| {
            Some(Self { stream: stream.parse().ok()?, position: position.parse().ok()? })
        });
        id.context("write an id as `cocache journal dead` shows it")
    }
}

#[derive(clap::Args)]
pub struct Selection {
    /// The journal's name, which is its cache's by default
    pub name: String,
    /// The letters, as `cocache journal dead` shows them
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<LetterId>,
    /// Every dead letter of the journal
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

#[derive(Clone, Copy)]
pub enum Action {
    Replay { force: bool },
    Drop { yes: bool },
}

impl Selection {
    /// It picks all the letters before it touches one, since a replayed letter can die again.
    pub async fn apply(
        &self,
        action: Action,
        admin: &Admin,
        streams: &[StreamId],
        output: Output,
    ) -> Result<Answer> {
        let mut picked = Vec::new();
        each_letter(admin, streams, |id, letter| {
            if self.all || self.ids.contains(&id) {
                let is_careful = matches!(action, Action::Replay { force: false });
                ensure!(
                    !(is_careful && letter.in_doubt),
                    "nothing was replayed: the database may have {id} already, and a replay would then count it twice. Look there, and drop it or add --force"
                );
                ensure!(
                    !is_careful || letter.counter.is_some(),
                    "nothing was replayed: if this journal keeps each key's latest update, {id} could overwrite a newer value. Add --force if it merges updates, or if you accept that"
                );
                picked.push(id);
            }
            Ok(())
        })
        .await?;

        let question = || format!("Destroy {}?", counted(picked.len() as u64, "dead letter"));
        if self.all && matches!(action, Action::Drop { yes: false }) && !confirm(&question())? {
            eprintln!("nothing was dropped");
            return Ok(Answer::No);
        }

        let mut done = Vec::new();
        for id in picked {
            let stream = admin.stream(&streams[usize::from(id.stream)])?;
            let was_there = match action {
                Action::Replay { force } => {
                    stream.replay(id.position, force).await.map(|it| it == Replayed::Done)
                }
                Action::Drop { .. } => stream.discard(id.position).await,
            };
            if was_there.with_context(|| format!("stopped at {id}"))? {
                done.push(id);
            }
        }

        let verb = if matches!(action, Action::Drop { .. }) { "dropped" } else { "replayed" };
        let absent: Vec<_> =
            self.ids.iter().filter(|id| !done.contains(id)).map(LetterId::to_string).collect();
        let mut lines = vec![format!("{verb} {}", counted(done.len() as u64, "dead letter"))];
        lines.extend(absent.iter().map(|id| format!("there is no dead letter {id}")));
        output.print(&json!({ verb: done.len(), "not_found": absent }), lines)?;
        Ok(absent.is_empty().into())
    }
}

pub async fn list(admin: &Admin, streams: &[StreamId], output: Output) -> Result<Answer> {
    let (mut list, mut count) =
        (output.json.then(|| JsonList::begin("dead_letters")).transpose()?, 0);
    each_letter(admin, streams, |id, letter| {
        let update = letter.update.as_deref().map_or(&[][..], Vec::as_slice);
        let Payload { encoding, shown, .. } = Payload::new(update);
        let reason = letter.reason.as_deref().unwrap_or_default();
        let doubt = if letter.in_doubt { "  (in doubt)" } else { "" };
        count += 1;
        Ok(match &mut list {
            Some(list) => list.extend([json!({ "id": id.to_string(), "update": shown, "encoding": encoding, "reason": reason, "in_doubt": letter.in_doubt })]),
            None => print_lines([format!("{id}  {shown}  {reason}{doubt}")]),
        }?)
    })
    .await?;
    match list {
        Some(list) => list.end("count", &count.into())?,
        None => print_lines([counted(count, "dead letter")])?,
    }
    Ok(Answer::Yes)
}

async fn each_letter(
    admin: &Admin,
    streams: &[StreamId],
    mut visit: impl FnMut(LetterId, &DeadLetter) -> Result<()>,
) -> Result<()> {
    for stream in streams {
        let mut after = Some(Position::START);
        while let Some(position) = after {
            let page = admin.stream(stream)?.dead_letters(position, LETTERS_PER_PAGE).await?;
            for letter in &page {
                visit(LetterId { stream: stream.index, position: letter.position }, letter)?;
            }
            after = page.last().map(|letter| letter.position);
        }
    }
    Ok(())
}
