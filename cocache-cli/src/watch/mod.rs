//! `cocache watch`.

mod ranking;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use anyhow::Result;
use cocache_api::{CacheEvictedEvent, CacheEvictedSubscriber, CatalogEntry, WeakSubscriber};
use cocache_core::{Backend, ClientId, Error, NamedCache};
use cocache_redis::__admin::{PROBE_PREFIX, TAG_PREFIX};
use serde_json::json;
use tokio::{sync::mpsc, time::sleep};

use self::ranking::Ranking;
use crate::{
    catalog::Catalog,
    deployment::Deployment,
    output::{Answer, Output, counted},
    signals,
};

/// How many events may wait for a slow terminal.
const BUFFER: usize = 100_000;

const EXAMPLES: &str = "\
It runs until Ctrl-C, and then shows the keys that were evicted most. A fenced write evicts its
key twice: at its beginning and at its end. With --json, each line is one object.

Examples:
  cocache watch product
  cocache watch product --for 1m --quiet
  cocache watch --tags";

/// Shows a cache's events as they happen, and the keys that are evicted most
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Watch {
    /// The cache's name
    #[arg(required_unless_present = "tags")]
    cache: Option<String>,
    /// Watches the evictions of tags instead
    #[arg(long, conflicts_with = "cache")]
    tags: bool,
    /// Stops after this time, such as `30s`
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Stops after this many evictions
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// How many of the keys that were evicted most to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Shows only those
    #[arg(long, short)]
    quiet: bool,
}

enum Event {
    Evicted(CacheEvictedEvent),
    Cleared(ClientId),
    /// Events before it may have been missed.
    Subscribed,
    Disconnected(Error),
}

impl Watch {
    pub async fn run(self, deployment: &Deployment, output: Output) -> Result<Answer> {
        // The events of tags are those of a cache whose name is empty.
        let (stop, redis) = (signals::stop()?, deployment.connect().await?);
        let prefixes = match &self.cache {
            Some(cache) => {
                let catalog = Catalog::read(&redis, deployment).await?;
                catalog.check_cache(cache)?;
                catalog.prefixes(cache)?
            }
            None => [TAG_PREFIX.to_owned()].into(),
        };
        let (sender, mut events) = mpsc::channel(BUFFER);
        let name = self.cache.clone().unwrap_or_default();
        let listener = Arc::new(Listener { name, sender, missed: AtomicU64::new(0) });
        Backend::<String>::bus(&redis).register(WeakSubscriber::new(&listener)).await?;

        let (mut stop, mut end) = (pin!(stop), pin!(sleep(self.duration.unwrap_or(Duration::MAX))));
        let (mut ranking, mut evictions) = (Ranking::default(), 0);
        while self.count.is_none_or(|count| evictions < count) {
            let (at, event) = tokio::select! {
                biased;
                () = &mut stop => break,
                () = &mut end => break,
                Some(next) = events.recv() => next,
            };
            let (word, detail) = match &event {
                Event::Evicted(event) => {
                    let key = prefixes
                        .iter()
                        .find_map(|it| event.key().strip_prefix(it))
                        .unwrap_or(event.key());
                    evictions += 1;
                    ranking.add(key);
                    (
                        "evicted",
                        vec![
                            ("key", key.to_owned()),
                            ("by", event.publisher_id().as_str().to_owned()),
                        ],
                    )
                }
                Event::Cleared(publisher) => {
                    ("cleared", vec![("by", publisher.as_str().to_owned())])
                }
                Event::Subscribed => ("subscribed", Vec::new()),
                Event::Disconnected(cause) => ("disconnected", vec![("cause", cause.to_string())]),
            };
            if !self.quiet {
                print_event(output, at, word, detail)?;
            }
        }
        print_summary(output, evictions, listener.missed.load(Relaxed), &ranking.top(self.top))?;
        Ok(Answer::Yes)
    }
}

fn print_event(
    output: Output,
    at: SystemTime,
    word: &str,
    details: Vec<(&str, String)>,
) -> Result<()> {
    let time = humantime::format_rfc3339_millis(at).to_string();
    let (mut json, mut line) = (json!({ "time": time, "event": word }), format!("{time}  {word}"));
    for (name, text) in details {
        line.extend([if name == "by" { " by " } else { " " }, &text]);
        json[name] = text.into();
    }
    Ok(output.print(&json, [line])?)
}

fn print_summary(output: Output, evictions: u64, missed: u64, top: &[(&str, u64)]) -> Result<()> {
    let most: Vec<_> =
        top.iter().map(|(key, count)| json!({ "key": key, "evictions": count })).collect();
    let json = json!({ "event": "summary", "evictions": evictions, "missed": missed, "most_evicted": most });
    let mut lines = vec![counted(evictions, "eviction")];
    if missed > 0 {
        lines.push(format!(
            "{} came faster than they could be shown; try --quiet",
            counted(missed, "more event")
        ));
    }
    lines.extend(top.iter().map(|(key, count)| format!("{count:>8}  {key}")));
    Ok(output.print(&json, lines)?)
}

/// The bus calls it on its own thread, which must not wait for the terminal.
struct Listener {
    name: String,
    sender: mpsc::Sender<(SystemTime, Event)>,
    missed: AtomicU64,
}

impl Listener {
    fn send(&self, event: Event) {
        if self.sender.try_send((SystemTime::now(), event)).is_err() {
            self.missed.fetch_add(1, Relaxed);
        }
    }
}

impl NamedCache for Listener {
    fn cache_name(&self) -> &str {
        &self.name
    }
}

impl CacheEvictedSubscriber for Listener {
    fn on_evicted(&self, event: &CacheEvictedEvent) {
        // Neither the test event of `doctor` nor news of the catalog evicts anything.
        if !event.key().starts_with(PROBE_PREFIX) && event.key() != CatalogEntry::EVENT_KEY {
            self.send(Event::Evicted(event.clone()));
        }
    }

    fn on_reset(&self) {
        self.send(Event::Subscribed);
    }

    fn on_disconnected(&self, cause: &Error) {
        self.send(Event::Disconnected(cause.clone()));
    }

    fn on_cleared(&self, publisher_id: &ClientId) {
        self.send(Event::Cleared(publisher_id.clone()));
    }
}
