use std::{fmt, sync::Arc, time::Duration};

use cocache_core::{Backend, CacheRegistry, Caches, Deployment, Error, Tags};
use tokio::sync::OnceCell;

use crate::{
    Follower, Removed, Rule,
    context::Context,
    invalid,
    rules::{Target, Targets},
    server::{Address, Control},
    setup::{self, Settings},
    status::Monitor,
    task,
};

/// Builds a [`Follower`], or prepares the database for one.
#[derive(Clone)]
#[must_use = "call `start` or `build`"]
pub struct FollowerBuilder {
    address: String,
    rules: Vec<Rule>,
    settings: Settings,
    replica_lag: Duration,
    confirm_delay: Duration,
    tags: Option<Tags>,
    more_caches: Vec<CacheRegistry>,
}

impl FollowerBuilder {
    pub(crate) fn new(address: String) -> Self {
        let [slot, publication] = ["cocache"; 2].map(str::to_owned);
        Self {
            address,
            rules: Vec::new(),
            settings: Settings { slot, publication, accepts_unbounded_wal: false },
            replica_lag: Duration::ZERO,
            // A cache clears itself after a Redis has lost more than 30 s, and it takes a few more
            // to notice a failover.
            confirm_delay: Duration::from_secs(35),
            tags: None,
            more_caches: Vec::new(),
        }
    }

    /// Adds a rule. A table may have any number.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    /// The process's tags, which a rule for a tag needs.
    pub fn tags(mut self, tags: &Tags) -> Self {
        self.tags = Some(tags.clone());
        self
    }

    /// For the `cocache` program: a rule also evicts from the cache of its name in `caches`.
    #[doc(hidden)]
    pub fn also_in(mut self, caches: &CacheRegistry) -> Self {
        self.more_caches.push(caches.clone());
        self
    }

    /// Names the replication slot. Followers of one slot stand in for each other. One that has
    /// other rules than the slot's holder takes a temporary slot beside it, so give each service
    /// its own.
    ///
    /// Default: `cocache`.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.settings.slot = name.into();
        self
    }

    /// Names the publication that lists the tables.
    ///
    /// Default: `cocache`.
    pub fn publication(mut self, name: impl Into<String>) -> Self {
        self.settings.publication = name.into();
        self
    }

    /// Keeps the slot between followers, even though PostgreSQL has no `max_slot_wal_keep_size`.
    /// **If no follower runs, the log then grows until the disk is full.**
    ///
    /// By default the slot is temporary on such a server, and each start of a follower costs a clear.
    pub fn accept_unbounded_wal(mut self) -> Self {
        self.settings.accepts_unbounded_wal = true;
        self
    }

    /// Says how far the replicas that the caches load from can be behind a commit. Each eviction is
    /// repeated after this time.
    ///
    /// Default: zero.
    pub fn replica_lag(mut self, duration: Duration) -> Self {
        self.replica_lag = duration;
        self
    }

    /// Sets how long a commit stays in the slot after its evictions. If a failover of Redis loses
    /// them in that time, whichever follower has the slot by then makes them again.
    ///
    /// Default: 35 s.
    pub fn confirm_delay(mut self, duration: Duration) -> Self {
        self.confirm_delay = duration;
        self
    }

    /// Finds each rule's cache in `caches`. The follower notes in `backend` how far it has got, so
    /// give it the one that those caches are on. Nothing connects before [`Follower::run`].
    ///
    /// # Errors
    ///
    /// [`Config`](cocache_core::ErrorKind::Config), naming the setting or the rule, or the error of a cache
    /// that cannot be cleared.
    pub fn build(
        self,
        backend: &(impl Backend<String> + ?Sized),
        caches: &CacheRegistry,
    ) -> Result<Follower, Error> {
        let registries: Vec<_> = [caches].into_iter().chain(&self.more_caches).collect();
        Ok(Follower(Arc::new(Context {
            address: self.address()?,
            targets: Targets::find(
                self.some_rules()?,
                &registries,
                self.tags.as_ref(),
                backend.store(),
            )?,
            monitor: Monitor::new(&self.settings.slot),
            settings: self.settings,
            rules: self.rules,
            store: backend.store(),
            replica_lag: self.replica_lag,
            confirm_delay: self.confirm_delay,
            descriptions: OnceCell::new(),
        })))
    }

    /// Follows for `caches`, on a thread of its own, until those are closed. It returns once the database has
    /// passed the first check, or has turned out to be away.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build) and [`Follower::run`].
    pub async fn start<B: Deployment>(mut self, caches: &Caches<B>) -> Result<Follower, Error> {
        if self.tags.is_none() && self.rules.iter().any(|it| matches!(it.target, Target::Tags(_))) {
            self.tags = Some(caches.tags().await?.clone());
        }
        let follower = self.build(caches, caches.registry())?;
        task::start(follower.clone(), caches.registry()).await.map(|()| follower)
    }

    /// The SQL with which an administrator can prepare the database, so that the follower needs no
    /// right but `REPLICATION`. It reads the catalog, and changes nothing.
    ///
    /// # Errors
    ///
    /// If PostgreSQL cannot be reached, or a rule has a fault that no statement mends.
    pub async fn setup_sql(&self) -> Result<String, Error> {
        let (rules, address) = (self.some_rules()?, self.address()?);
        let control = Control::connect(&address).await?;
        setup::plan(&control, &address, &self.settings, rules).await?.script()
    }

    /// Drops the slot, and the publication unless another slot may be reading it. **Call it when you
    /// stop following**: PostgreSQL keeps its log for a slot that nobody reads.
    ///
    /// # Errors
    ///
    /// If PostgreSQL cannot be reached, a follower is using the slot, or a right is missing.
    pub async fn remove(&self) -> Result<Removed, Error> {
        setup::remove(&Control::connect(&self.address()?).await?, &self.settings).await
    }

    fn address(&self) -> Result<Address, Error> {
        self.settings.check()?;
        Address::parse(&self.address, "cocache_follower")
    }

    fn some_rules(&self) -> Result<&[Rule], Error> {
        if self.rules.is_empty() {
            return Err(invalid("a follower needs at least one rule"));
        }
        Ok(&self.rules)
    }
}

impl fmt::Debug for FollowerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FollowerBuilder").field("rules", &self.rules).finish_non_exhaustive()
    }
}
