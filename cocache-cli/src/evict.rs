//! `cocache evict`.

use std::io::{self, BufRead, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use cocache_core::{Stats, Tag, Tags, WriteOutcome};
use cocache_redis::{__admin::TIMEOUT, Redis};
use serde_json::json;

use crate::{
    deployment::{Deployment, evicting_cache},
    output::{Answer, Output, counted},
};

/// How many keys from standard input are in memory at a time.
const KEYS_PER_STEP: usize = 1000;

const EXAMPLES: &str = "\
It removes the entries from Redis and tells every instance, as the library does.

Examples:
  cocache evict product 7 8
  cocache evict --tag seller:3
  psql -Atc 'SELECT id FROM products WHERE price = 0' | cocache evict product";

/// Evicts keys or tags from Redis and from every instance
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Evict {
    /// The cache's name
    #[arg(required_unless_present = "tag")]
    cache: Option<String>,
    /// Each key's text, or the whole key as Redis shows it. With none, or `-`, one on each line of standard input
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
    /// Evicts every entry that has this tag, in all caches. It may repeat
    #[arg(long, value_name = "KIND:VALUE", value_parser = tag)]
    tag: Vec<Tag>,
}

/// A `:` or a `\` in the kind has a `\` before it, as in the tag's own text.
fn tag(text: &str) -> Result<Tag> {
    let (mut kind, mut rest) = (String::new(), text.chars());
    loop {
        match rest.next().context("write the tag's kind, `:` and its value")? {
            ':' => return Ok(Tag::new(&kind, rest.as_str())),
            '\\' => kind.extend(rest.next()),
            character => kind.push(character),
        }
    }
}

impl Evict {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        let is_forgotten = self.keys.is_empty() && self.tag.is_empty() && io::stdin().is_terminal();
        ensure!(!is_forgotten, "name the keys, or send them to standard input");
        let redis = deployment.connect().await?;
        let (mut keys, mut said) = (0, Vec::new());
        if let Some(name) = &self.cache
            && (self.tag.is_empty() || !self.keys.is_empty())
        {
            keys = self.evict_keys(name, &redis, deployment).await?;
            said.push(counted(keys, "key"));
        }
        if !self.tag.is_empty() {
            let tags = Tags::builder(&redis).store_timeout(TIMEOUT).build().await?;
            ensure_applied(tags.evict(self.tag.iter().cloned()).await?, tags.stats())?;
            said.push(counted(self.tag.len() as u64, "tag"));
        }
        let line = format!("evicted {}", said.join(" and "));
        output.print(&json!({ "keys": keys, "tags": self.tag.len() }), [line])?;
        Ok(Answer::Yes)
    }

    async fn evict_keys(&self, name: &str, redis: &Redis, deployment: &Deployment) -> Result<u64> {
        let prefix = deployment.prefix_of(name)?;
        let cache =
            evicting_cache(redis, name, Some(&prefix)).store_timeout(TIMEOUT).build().await?;
        let mut keys: Box<dyn Iterator<Item = Result<String>>> =
            if self.keys.is_empty() || self.keys == ["-"] {
                Box::new(keys_in(io::stdin().lock()))
            } else {
                Box::new(self.keys.iter().cloned().map(Ok))
            };
        let mut evicted = 0;
        loop {
            let done = || format!("stopped after {}", counted(evicted, "key"));
            let step: Vec<_> =
                keys.by_ref().take(KEYS_PER_STEP).collect::<Result<_>>().with_context(done)?;
            if step.is_empty() {
                return Ok(evicted);
            }
            let spellings = step.iter().flat_map(|key| with_and_without_padding(key));
            let readings = spellings.flat_map(|key| deployment.readings(&prefix, key));
            let outcome = cache.evict_many(readings).await.with_context(done)?;
            ensure_applied(outcome, cache.stats()).with_context(done)?;
            evicted += step.len() as u64;
        }
    }
}

/// Spaces around a key may be a part of it or may come from a table's layout. An eviction too many
/// does no harm.
fn with_and_without_padding(key: &str) -> impl Iterator<Item = &str> {
    std::iter::once(key).chain(Some(key.trim()).filter(|bare| bare.len() < key.len()))
}

/// The library queues what Redis does not take, and this program does not stay to retry it.
fn ensure_applied(outcome: WriteOutcome, stats: Stats) -> Result<()> {
    match (outcome, stats.last_error) {
        (WriteOutcome::Applied, _) => Ok(()),
        (_, Some(error)) => Err(error.into()),
        (_, None) => bail!("Redis has not taken the evictions"),
    }
}

/// One on each line, whatever ends the lines. A byte order mark and blank lines are left out.
fn keys_in(input: impl BufRead) -> impl Iterator<Item = Result<String>> {
    input.lines().flat_map(|line| match line.context("cannot read standard input") {
        Ok(line) => {
            let keys = line.trim_start_matches('\u{feff}').split('\r');
            keys.filter(|key| !key.trim().is_empty()).map(|key| Ok(key.to_owned())).collect()
        }
        Err(error) => vec![Err(error)],
    })
}
