use std::{fmt, time::Duration};

use cocache_core::{Backend, CacheRegistry, Error, Tags};

use crate::{
    Follower, Rule, invalid,
    server::{Control, Server},
    session::Targets,
    setup::{self, Names},
};

/// Builds a [`Follower`], or prepares the database for one. Each setting names its default.
#[derive(Clone)]
#[must_use = "call `build`"]
pub struct FollowerBuilder {
    url: String,
    rules: Vec<Rule>,
    names: Names,
    replica_lag: Duration,
    tags: Option<Tags>,
}

impl FollowerBuilder {
    pub(crate) fn new(url: String) -> Self {
        let names = Names { slot: "cocache".to_owned(), publication: "cocache".to_owned() };
        Self { url, rules: Vec::new(), names, replica_lag: Duration::ZERO, tags: None }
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

    /// The replication slot: `cocache`. Followers of one slot stand in for each other, so they need
    /// the same rules.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.names.slot = name.into();
        self
    }

    /// The publication: `cocache`.
    pub fn publication(mut self, name: impl Into<String>) -> Self {
        self.names.publication = name.into();
        self
    }

    /// How far behind a commit the replicas that the caches load from may be: zero. Each eviction
    /// is repeated after this time.
    pub fn replica_lag(mut self, duration: Duration) -> Self {
        self.replica_lag = duration;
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
        let (server, targets) =
            (self.server()?, Targets::find(self.some_rules()?, caches, self.tags.as_ref())?);
        Ok(Follower::new(
            server,
            self.names,
            self.rules,
            targets,
            backend.store(),
            self.replica_lag,
        ))
    }

    /// The SQL with which an administrator can prepare the database, so that the follower needs no
    /// right but `REPLICATION`. It reads the catalog, and changes nothing.
    ///
    /// # Errors
    ///
    /// If PostgreSQL cannot be reached, or a rule has a fault that no statement mends.
    pub async fn setup_sql(&self) -> Result<String, Error> {
        let (rules, control) = (self.some_rules()?, Control::connect(&self.server()?).await?);
        setup::plan(&control, &self.names, rules).await?.script()
    }

    /// Drops the slot and the publication, if they exist. **Call it when you stop following**: a slot
    /// that nobody reads makes PostgreSQL keep its log until the disk is full.
    ///
    /// # Errors
    ///
    /// If PostgreSQL cannot be reached, a follower is using the slot, or a right is missing.
    pub async fn remove(&self) -> Result<(), Error> {
        setup::remove(&Control::connect(&self.server()?).await?, &self.names).await
    }

    fn server(&self) -> Result<Server, Error> {
        self.names.check()?;
        Server::parse(&self.url)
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
