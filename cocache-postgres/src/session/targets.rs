//! The caches and the kinds of tag that the rules name. Nothing here returns before it is applied.

use std::{collections::HashSet, time::Duration};

use cocache_core::{CacheRegistry, Error, RegisteredCache, Tag, Tags, WriteOutcome};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::changes::Stale;
use crate::{Rule, invalid, rules, status::Monitor};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Targets {
    all: Vec<Target>,
    /// For each rule, the number of its target.
    of_rule: Vec<usize>,
}

struct Target {
    name: rules::Target,
    handle: Handle,
    /// Held while a failed eviction is retried, so that an outage costs one retry at a time.
    retrying: Mutex<()>,
    /// When the last clear that succeeded began.
    cleared: Mutex<Option<Instant>>,
}

enum Handle {
    Cache(RegisteredCache),
    Tags(Tags, String),
}

impl Targets {
    pub(crate) fn find(
        rules: &[Rule],
        caches: &CacheRegistry,
        tags: Option<&Tags>,
    ) -> Result<Self, Error> {
        let (mut all, mut of_rule) = (Vec::<Target>::new(), Vec::new());
        for Rule { target: name, .. } in rules {
            let known = all.iter().position(|target| target.name == *name);
            of_rule.push(known.unwrap_or(all.len()));
            if known.is_none() {
                let handle = Handle::find(name, caches, tags)?;
                // Or nothing could ever be confirmed, and the slot would grow without end.
                handle.check_clear()?;
                all.push(Target {
                    name: name.clone(),
                    handle,
                    retrying: Mutex::default(),
                    cleared: Mutex::default(),
                });
            }
        }
        Ok(Self { all, of_rule })
    }

    pub(super) fn of_rule(&self, rule: usize) -> usize {
        self.of_rule[rule]
    }

    /// What the keys of a rule start with in the store, if that can be set.
    pub(super) fn prefix_of(&self, rule: usize) -> &str {
        match &self.all[self.of_rule(rule)].handle {
            Handle::Cache(cache) => cache.key_prefix(),
            Handle::Tags(..) => "",
        }
    }

    pub(super) async fn apply(&self, target: usize, stale: &Stale, monitor: &Monitor) {
        match stale {
            Stale::Keys(keys) => self.all[target].evict(keys, monitor).await,
            Stale::Everything(reason) => self.all[target].clear(reason, monitor).await,
        }
    }
}

impl Target {
    async fn evict(&self, keys: &HashSet<String>, monitor: &Monitor) {
        let mut retrying = None;
        while let Err(error) = self.applied(self.handle.evict(keys).await) {
            monitor.failed(error);
            if retrying.is_none() {
                retrying = Some(self.retrying.lock().await);
            } else {
                sleep(RETRY_PAUSE).await;
            }
        }
        monitor.update(|status| status.evictions += keys.len() as u64);
    }

    /// One clear serves all the commits that were waiting when it began.
    async fn clear(&self, reason: &str, monitor: &Monitor) {
        let asked = Instant::now();
        let mut cleared = self.cleared.lock().await;
        while cleared.is_none_or(|began| began <= asked) {
            let began = Instant::now();
            monitor.clearing(&self.name, reason);
            if let Err(error) = self.applied(self.handle.clear().await) {
                monitor.failed(error);
                sleep(RETRY_PAUSE).await;
            } else {
                *cleared = Some(began);
                return monitor.update(|status| status.clears += 1);
            }
        }
    }

    /// An eviction that is only queued would be lost with this process.
    fn applied(&self, outcome: Result<WriteOutcome, Error>) -> Result<(), Error> {
        if outcome? == WriteOutcome::Applied {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "the store or the bus does not take evictions from {}",
            self.name
        )))
    }
}

impl Handle {
    fn find(
        name: &rules::Target,
        caches: &CacheRegistry,
        tags: Option<&Tags>,
    ) -> Result<Self, Error> {
        match name {
            rules::Target::Cache(cache) => caches.get(cache).map(Self::Cache).ok_or_else(|| {
                invalid(format!("a rule names {name}, which is not in the registry: check the name, and build the cache with `registry`"))
            }),
            rules::Target::Tags(kind) => {
                tags.map(|tags| Self::Tags(tags.clone(), kind.clone())).ok_or_else(|| {
                    invalid(format!(
                        "a rule names {name}, and so needs `tags`: give the follower's builder the process's `Tags`"
                    ))
                })
            }
        }
    }

    async fn evict(&self, keys: &HashSet<String>) -> Result<WriteOutcome, Error> {
        match self {
            Self::Cache(cache) => Ok(cache.evict_many(keys.iter().map(String::as_str)).await),
            Self::Tags(tags, kind) => {
                let all = keys.iter().map(|value| Tag::new(kind, value));
                tags.evict(all.filter(Tag::fits)).await
            }
        }
    }

    fn check_clear(&self) -> Result<(), Error> {
        match self {
            Self::Cache(cache) => cache.check_clear(),
            Self::Tags(tags, kind) => tags.check_clear(kind),
        }
    }

    async fn clear(&self) -> Result<WriteOutcome, Error> {
        match self {
            Self::Cache(cache) => cache.clear().await,
            Self::Tags(tags, kind) => tags.clear(kind).await,
        }
    }
}
