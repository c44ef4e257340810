use std::{fmt, sync::Arc, time::Duration};

use cocache_api::{CacheEvictedEventBus, DistributedCache, Error, ErrorKind};
use parking_lot::Mutex;

use super::{Inner, Tags};
use crate::{
    backlog::SharedReads,
    clock::Clock,
    derived::{Listed, TagInput},
    instance::{Config, Instance, Role},
    key::{KeySpace, TAG_PREFIX},
    local::{Copies, Flags, FlagsAsStore, TagView},
    records::Tokens,
    settings::Settings,
};

/// What logs and metrics call the tags. On the bus they have the empty name.
const NAME: &str = "cocache::tags";

/// Builds [`Tags`]. [`CacheBuilder`](crate::CacheBuilder) says more of each setting.
#[must_use = "call `build`"]
pub struct TagsBuilder {
    store: Arc<dyn DistributedCache<String>>,
    bus: Arc<dyn CacheEvictedEventBus>,
    settings: Settings,
    clock: Clock,
    seed: Option<u64>,
}

impl TagsBuilder {
    /// For a store and a bus that do not come as one backend.
    pub fn new(
        store: Arc<dyn DistributedCache<String>>,
        bus: Arc<dyn CacheEvictedEventBus>,
    ) -> Self {
        Self { store, bus, settings: Settings::default(), clock: Clock::SYSTEM, seed: None }
    }

    /// Takes those of a cache's settings that tags have too.
    pub(crate) fn like(self, cache: &Settings) -> Self {
        let Settings { fence_ttl, store_timeout, close_timeout, max_queued_evictions, .. } = *cache;
        let Settings { requires_fences, fence_replicas, .. } = *cache;
        let settings = Settings {
            fence_ttl,
            store_timeout,
            close_timeout,
            max_queued_evictions,
            requires_fences,
            fence_replicas,
            ..self.settings
        };
        Self { settings, ..self }
    }

    /// Sets how long a tag's entries stay uncached after its writer has died, failed or been
    /// cancelled.
    ///
    /// Default: 10 s.
    pub fn fence_ttl(mut self, ttl: Duration) -> Self {
        self.settings.fence_ttl = ttl;
        self
    }

    /// Sets how long a request waits for a store or a bus that is silent.
    ///
    /// Default: 500 ms.
    pub fn store_timeout(mut self, duration: Duration) -> Self {
        self.settings.store_timeout = duration;
        self
    }

    /// Makes a write fail unless the fences of its tags have reached the store and the bus.
    ///
    /// Default: off.
    pub fn require_fences(mut self, require: bool) -> Self {
        self.settings.requires_fences = require;
        self
    }

    /// Counts such a fence only once this many replicas have it. Any number but zero turns
    /// `require_fences` on.
    ///
    /// Default: 0.
    pub fn wait_for_replicas(mut self, replicas: u32) -> Self {
        self.settings.fence_replicas = replicas;
        self.settings.requires_fences |= replicas > 0;
        self
    }

    /// Sets how long [`close`](Tags::close) waits for queued and delayed evictions.
    ///
    /// Default: 5 s.
    pub fn close_timeout(mut self, duration: Duration) -> Self {
        self.settings.close_timeout = duration;
        self
    }

    /// Limits how many evictions are kept for later while the store or the bus is away. Past that,
    /// all tags are cleared.
    ///
    /// Default: 100,000.
    pub fn max_queued_evictions(mut self, tags: usize) -> Self {
        self.settings.max_queued_evictions = tags;
        self
    }

    /// Sets where the date comes from, for tests.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// Fixes the tokens and the client id, for simulations. No two instances may have one seed.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Subscribes to the evictions of tags.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) if the store has no fences or no tokens,
    /// [`Config`](ErrorKind::Config) naming the setting, or the bus's refusal to subscribe.
    pub async fn build(self) -> Result<Tags, Error> {
        self.start().await.map_err(|error| error.in_cache(NAME))
    }

    async fn start(self) -> Result<Tags, Error> {
        let Self { store, bus, settings, clock, seed } = self;
        settings.validate()?;
        settings.check_replicas(Some(&*store))?;
        let unsupported = || {
            Error::new(
                ErrorKind::Unsupported,
                "`Tags` need a store with fences and tokens: on Redis, remove `without_leases`; for a store of your own, see \"Writing a store\" in the manual",
            )
        };
        if store.tokens().is_none() || !store.capabilities().fences() {
            return Err(unsupported());
        }
        let flags = Arc::new(Flags::new());
        let instance = Instance::start(Config {
            name: NAME.into(),
            channel: "".into(),
            keys: KeySpace::new(TAG_PREFIX),
            description: None,
            role: Role::Internal,
            settings,
            clock,
            seed,
            local: Copies::Custom(Box::new(FlagsAsStore(Arc::clone(&flags)))),
            budget: None,
            database: None,
            store: Some(store),
            bus: Some(Arc::clone(&bus)),
            tagging: None,
            tag_input: None,
            value_ttl: None,
            filter: None,
        })
        .await?;
        let tokens = Arc::new(Tokens {
            tier: Arc::clone(&instance.local),
            view: TagView { flags, trust: Arc::clone(&instance.local.trust) },
            inbox: instance.inbox.clone(),
            keys: instance.keys.clone(),
            reads: SharedReads {
                siblings: None,
                shared: instance.shared.clone().ok_or_else(unsupported)?,
                backlog: Arc::clone(&instance.backlog),
            },
            entropy: Arc::clone(&instance.expiry.entropy),
            tasks: Arc::clone(&instance.tasks),
            announcements: Arc::clone(&instance.announcements),
        });
        let input = Arc::new(TagInput::new(Arc::clone(&tokens)));
        let (listed, declared) = (Listed::new(&input), Mutex::default());
        Ok(Tags(Arc::new(Inner { instance, tokens, input, _listed: listed, bus, declared })))
    }
}

impl fmt::Debug for TagsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TagsBuilder").finish_non_exhaustive()
    }
}
