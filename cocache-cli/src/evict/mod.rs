//! `cocache evict`.

mod input;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use cocache_core::{CoherentCache, Stats, Tag, Tags, WriteOutcome};
use cocache_redis::{
    __admin::{Admin, Content, TIMEOUT},
    Redis,
};
use serde_json::json;

use self::input::Key;
use crate::{
    catalog::Catalog,
    deployment::{Deployment, evicting_cache},
    output::{Answer, Output, counted},
};

/// How many keys from standard input are in memory at a time.
const KEYS_PER_STEP: usize = 1000;

const EXAMPLES: &str = "\
It removes the entries from Redis and tells every instance, as the library does. That is done even for
a key that Redis lacks, or a cache that it does not know.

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

/// What has become of the keys.
#[derive(Default)]
struct Tally {
    keys: u64,
    existed: u64,
    /// The first line that is no key, and the key that it may mean.
    unclear: Option<(String, String)>,
}

impl Evict {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        let is_forgotten =
            self.cache.is_some() && self.keys.is_empty() && io::stdin().is_terminal();
        ensure!(
            !is_forgotten || !self.tag.is_empty(),
            "name the keys, or send them to standard input"
        );
        let redis = deployment.connect().await?;
        let catalog = Catalog::read(&redis, deployment).await?;
        let (mut tally, mut said) = (Tally::default(), Vec::new());
        // The tags come last, since what has them may be made from the keys' values.
        if let Some(name) = self.cache.as_ref().filter(|_| !is_forgotten) {
            let evictor = Evictor::new(&redis, deployment, &catalog, name).await?;
            let evicted = self.evict_keys(&evictor, catalog.key_parts(name), &mut tally).await;
            evicted.with_context(|| format!("stopped after {}", counted(tally.keys, "key")))?;
            said.push(format!("{} ({} existed)", counted(tally.keys, "key"), tally.existed));
        }
        if !self.tag.is_empty() {
            let tags = Tags::builder(&redis).store_timeout(TIMEOUT).build().await?;
            ensure_applied(tags.evict(self.tag.iter().cloned()).await?, tags.stats())?;
            said.push(counted(self.tag.len() as u64, "tag"));
        }

        self.cache
            .iter()
            .filter(|_| tally.existed == 0)
            .try_for_each(|name| catalog.check_cache(name))?;
        self.tag.iter().try_for_each(|tag| catalog.check_tag_kind(&tag.kind()))?;
        ensure!(
            self.cache.is_some() || !input::is_waiting(),
            "the tags were evicted, but standard input was not used: name the cache of its keys, or add `< /dev/null`"
        );
        if let Some((text, guess)) = tally.unclear {
            bail!(
                "`{text}` is no key, but `{guess}` is: put each key on a line of its own, with a `:` between its parts"
            );
        }
        let json = json!({ "keys": tally.keys, "existed": tally.existed, "tags": self.tag.len() });
        output.print(&json, [format!("evicted {}", said.join(" and "))])?;
        Ok(Answer::Yes)
    }

    async fn evict_keys(
        &self,
        evictor: &Evictor<'_>,
        key_parts: Option<usize>,
        tally: &mut Tally,
    ) -> Result<()> {
        // On a terminal, `-` can only mean the key of `None`.
        let is_piped = |key: &String| key == "-" && !io::stdin().is_terminal();
        let piped = (self.keys.is_empty() || self.keys.iter().any(is_piped))
            .then(|| input::lines(io::stdin().lock()));
        let named = self.keys.iter().filter(|key| !is_piped(key)).cloned().map(Ok);
        let mut lines = named.chain(piped.into_iter().flatten());
        loop {
            let step: Vec<_> = lines.by_ref().take(KEYS_PER_STEP).collect::<Result<_>>()?;
            if step.is_empty() {
                return Ok(());
            }
            evictor
                .evict(
                    step.iter().flat_map(|line| input::keys_in(line, key_parts)).collect(),
                    tally,
                )
                .await?;
        }
    }
}

/// Evicts from one cache, under each prefix that it has.
struct Evictor<'d> {
    admin: Admin,
    deployment: &'d Deployment,
    instances: Vec<(String, CoherentCache<String, String>)>,
}

impl<'d> Evictor<'d> {
    async fn new(
        redis: &Redis,
        deployment: &'d Deployment,
        catalog: &Catalog<'_>,
        name: &str,
    ) -> Result<Self> {
        let mut instances = Vec::new();
        for prefix in &catalog.prefixes(name)? | &catalog.announced_prefixes(name) {
            let instance =
                evicting_cache(redis, name, &prefix).store_timeout(TIMEOUT).build().await?;
            instances.push((prefix, instance));
        }
        Ok(Self { admin: Admin::new(redis), deployment, instances })
    }

    async fn evict(&self, keys: Vec<Key>, tally: &mut Tally) -> Result<()> {
        let found = self.find(keys.iter().map(|key| &key.spellings[..])).await?;
        let absent: Vec<_> =
            keys.iter().zip(&found).filter(|(_, it)| it.is_none()).map(|(key, _)| key).collect();
        let guessed = self.find(absent.iter().map(|key| &key.guesses[..])).await?;
        for (prefix, instance) in &self.instances {
            let spellings = keys.iter().flat_map(|key| &key.spellings);
            let outcome = instance
                .evict_many(spellings.flat_map(|it| self.deployment.readings(prefix, it)))
                .await?;
            ensure_applied(outcome, instance.stats())?;
        }
        tally.keys += keys.len() as u64;
        tally.existed += (keys.len() - absent.len()) as u64;
        let unclear = absent
            .iter()
            .zip(guessed)
            .find_map(|(key, guess)| Some((key.text.clone(), guess?.to_owned())));
        tally.unclear = tally.unclear.take().or(unclear);
        Ok(())
    }

    /// For each group of texts, one that has an entry in Redis.
    async fn find<'t>(
        &self,
        groups: impl ExactSizeIterator<Item = &'t [String]>,
    ) -> Result<Vec<Option<&'t str>>> {
        let (mut found, mut asked, mut full_keys) =
            (vec![None; groups.len()], Vec::new(), Vec::new());
        for (group, texts) in groups.enumerate() {
            for (text, (prefix, _)) in
                texts.iter().flat_map(|text| self.instances.iter().map(move |it| (text, it)))
            {
                for bare in self.deployment.readings(prefix, text) {
                    asked.push((group, &**text));
                    full_keys.push(self.admin.full_key(&format!("{prefix}{bare}")).into_bytes());
                }
            }
        }
        for ((group, text), entry) in asked.into_iter().zip(self.admin.outlines(&full_keys).await?)
        {
            if entry
                .is_some_and(|entry| matches!(entry.content, Content::Value(_) | Content::Missing))
            {
                found[group].get_or_insert(text);
            }
        }
        Ok(found)
    }
}

/// The library queues what Redis does not take, and this program does not stay to retry it.
fn ensure_applied(outcome: WriteOutcome, stats: Stats) -> Result<()> {
    match (outcome, stats.last_error) {
        (WriteOutcome::Applied, _) => Ok(()),
        (_, Some(error)) => Err(error.into()),
        (_, None) => bail!("Redis has not taken the evictions"),
    }
}
