//! `cocache keys`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use cocache_redis::__admin::{Admin, Content, Entry};
use serde_json::{Value, json};

use crate::{
    caches,
    catalog::Catalog,
    deployment::Deployment,
    inspect::kind,
    output::{Answer, JsonList, Output, counted, print_lines, time},
};

const EXAMPLES: &str = "\
It uses SCAN, so Redis goes on serving. A key that comes or goes meanwhile may be left out, and
now and then one is listed twice.

Examples:
  cocache keys
  cocache keys product --summary
  cocache keys product --quiet | grep '^acme:' | cocache evict product";

/// Lists a cache's keys in Redis, with a summary of counts, sizes and TTLs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Keys {
    /// The cache's name. Without it, lists the caches
    cache: Option<String>,
    /// Only the summary
    #[arg(long, requires = "cache")]
    summary: bool,
    /// Only the keys, one on each line
    #[arg(long, short, requires = "cache", conflicts_with_all = ["summary", "json"])]
    quiet: bool,
}

impl Keys {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        let Some(cache) = &self.cache else { return caches::list(deployment, output).await };
        let redis = deployment.connect().await?;
        let (admin, catalog) = (Admin::new(&redis), Catalog::read(&redis, deployment).await?);
        let (mut summary, mut list, mut has_keys) = (Summary::default(), None, false);
        for prefix in catalog.prefixes(cache)? {
            has_keys |= self.list(&admin, &prefix, output, &mut summary, &mut list).await?;
        }
        if !has_keys {
            catalog.check_cache(cache)?;
        }
        match list {
            _ if self.quiet => {}
            Some(list) => list.end("summary", &summary.json())?,
            None if output.json => JsonList::begin("keys")?.end("summary", &summary.json())?,
            None => print_lines(summary.lines())?,
        }
        Ok(Answer::Yes)
    }

    /// Returns whether there was a key.
    async fn list(
        &self,
        admin: &Admin,
        prefix: &str,
        output: Output,
        summary: &mut Summary,
        list: &mut Option<JsonList>,
    ) -> Result<bool> {
        let (mut scan, start, mut has_keys) =
            (admin.scan(prefix).await?, admin.full_key(prefix).len(), false);
        while let Some(keys) = scan.next_page().await? {
            if keys.is_empty() {
                continue;
            }
            has_keys = true;
            let text = |key: &Vec<u8>| String::from_utf8_lossy(&key[start..]).into_owned();
            if self.quiet {
                // `evict` passes over a blank line, so such a key is given whole.
                let whole = |key| String::from_utf8_lossy(key).into_owned();
                print_lines(keys.iter().map(|key| {
                    Some(text(key)).filter(|it| !it.trim().is_empty()).unwrap_or_else(|| whole(key))
                }))?;
                continue;
            }
            let (mut entries, is_first) = (Vec::new(), summary.keys() == 0);
            for (key, entry) in keys.iter().zip(admin.outlines(&keys).await?) {
                let Some(entry) = entry else { continue };
                summary.add(&entry);
                entries.extend((!self.summary).then(|| (text(key), entry)));
            }
            if output.json {
                let list = match list {
                    Some(list) => list,
                    None => list.insert(JsonList::begin("keys")?),
                };
                list.extend(entries.iter().map(|(key, entry)| item(key, entry)))?;
            } else {
                let heading =
                    (is_first && !entries.is_empty()).then(|| row("KIND", "BYTES", "TTL", "KEY"));
                print_lines(
                    heading.into_iter().chain(entries.iter().map(|(key, entry)| line(key, entry))),
                )?;
            }
        }
        Ok(has_keys)
    }
}

fn item(key: &str, entry: &Entry) -> Value {
    let ttl = entry.ttl.map(|ttl| ttl.as_millis());
    json!({ "key": key, "kind": kind(&entry.content), "size_bytes": entry.size, "ttl_ms": ttl })
}

fn line(key: &str, entry: &Entry) -> String {
    let ttl = entry.ttl.map_or_else(|| "for ever".to_owned(), time);
    row(kind(&entry.content), &entry.size.to_string(), &ttl, key)
}

fn row(kind: &str, size: &str, ttl: &str, key: &str) -> String {
    format!("{kind:<8}{size:>9}  {ttl:<12}  {key}")
}

#[derive(Default)]
struct Summary {
    kinds: BTreeMap<&'static str, u64>,
    /// Of values, in bytes.
    sizes: Spread,
    /// Of values and "missing", in milliseconds.
    ttls: Spread,
    without_expiry: u64,
}

impl Summary {
    fn add(&mut self, entry: &Entry) {
        *self.kinds.entry(kind(&entry.content)).or_default() += 1;
        match entry.content {
            Content::Value(_) => self.sizes.add(entry.size),
            Content::Missing => {}
            _ => return,
        }
        match entry.ttl {
            Some(ttl) => self.ttls.add(ttl.as_millis().try_into().unwrap_or(u64::MAX)),
            None => self.without_expiry += 1,
        }
    }

    fn keys(&self) -> u64 {
        self.kinds.values().sum()
    }

    fn json(&self) -> Value {
        json!({
            "keys": self.keys(),
            "kinds": self.kinds,
            "total_bytes": self.sizes.sum,
            "size_bytes": self.sizes.json(),
            "ttl_ms": self.ttls.json(),
            "without_expiry": self.without_expiry,
        })
    }

    fn lines(&self) -> Vec<String> {
        let kinds = self.kinds.iter().map(|(kind, count)| format!(", {count} of the kind {kind}"));
        let mut lines = vec![counted(self.keys(), "key") + &kinds.collect::<Vec<_>>().concat()];
        if let Some([least, mean, most]) = self.sizes.figures() {
            let sum = self.sizes.sum;
            lines.push(format!(
                "sizes: {sum} bytes in all, from {least} to {most}, {mean} on average"
            ));
        }
        if let Some(ttls) = self.ttls.figures() {
            let [least, mean, most] = ttls.map(|millis| time(Duration::from_millis(millis)));
            lines.push(format!("TTLs: from {least} to {most}, {mean} on average"));
        }
        if self.without_expiry > 0 {
            lines.push(format!("without a TTL: {}", self.without_expiry));
        }
        lines
    }
}

#[derive(Default)]
struct Spread {
    count: u64,
    sum: u64,
    least: Option<u64>,
    most: u64,
}

impl Spread {
    fn add(&mut self, figure: u64) {
        self.count += 1;
        self.sum = self.sum.saturating_add(figure);
        self.least = Some(self.least.map_or(figure, |least| least.min(figure)));
        self.most = self.most.max(figure);
    }

    /// The least, the mean and the most.
    fn figures(&self) -> Option<[u64; 3]> {
        Some([self.least?, self.sum / self.count, self.most])
    }

    fn json(&self) -> Value {
        self.figures()
            .map(|[min, mean, max]| json!({ "min": min, "mean": mean, "max": max }))
            .into()
    }
}
