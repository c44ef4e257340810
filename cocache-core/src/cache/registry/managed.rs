//! A cache without its types, as a registry hands it out.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, Weak},
};

use cocache_api::{BoxFuture, CacheValue, Error, ErrorKind, TtlAt, WriteOutcome};

use super::health::Trouble;
use crate::{CloseError, Stats, instance::Instance, key::StorageKey};

/// A cache whose key and value types are not known here.
///
/// Its methods take a key as text, the way it stands after the prefix in the storage key: `7` for
/// the integer 7, and `acme:7` for `("acme", 7)`. The whole storage key, as Redis shows it, works too,
/// with or without a namespace in front.
#[derive(Clone)]
pub struct RegisteredCache(pub(super) Arc<dyn Managed>);

impl RegisteredCache {
    pub(super) fn open(cache: &Weak<dyn Managed>) -> Option<Self> {
        cache.upgrade().filter(|cache| !cache.closed()).map(Self)
    }

    /// A text that starts with the prefix has two readings: a key's text may start that way too.
    fn storage_keys(&self, key: &str) -> Result<(StorageKey, Option<StorageKey>), Error> {
        let prefix = self.0.prefix();
        // A backend may put a namespace in front, which has no colon of its own.
        let in_namespace = || key.split_once(':')?.1.strip_prefix(prefix);
        let bare = key.strip_prefix(prefix).or_else(in_namespace).filter(|_| !prefix.is_empty());
        match (self.0.storage_key(key), bare.map(|bare| self.0.storage_key(bare)).transpose()?) {
            (Err(_), Some(whole)) => Ok((whole, None)),
            (plain, whole) => Ok((plain?, whole)),
        }
    }

    /// The cache's name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// What its storage keys start with.
    pub fn key_prefix(&self) -> &str {
        self.0.prefix()
    }

    /// See [`CoherentCache::stats`](crate::CoherentCache::stats).
    pub fn stats(&self) -> Stats {
        self.0.snapshot()
    }

    /// What each tier holds for `key`. It loads nothing, and does not reveal the value.
    ///
    /// # Errors
    ///
    /// If the key is too long, the store fails, or the shared entry cannot be decoded.
    pub async fn inspect(&self, key: &str) -> Result<Inspection, Error> {
        let (plain, whole) = self.storage_keys(key)?;
        let found = self.0.inspect(plain).await?;
        match whole {
            Some(whole) if found.local.is_none() && found.shared.is_none() => {
                self.0.inspect(whole).await
            }
            _ => Ok(found),
        }
    }

    /// See [`CoherentCache::evict`](crate::CoherentCache::evict).
    ///
    /// # Errors
    ///
    /// If the key is too long.
    pub async fn evict(&self, key: &str) -> Result<WriteOutcome, Error> {
        let (plain, whole) = self.storage_keys(key)?;
        Ok(Arc::clone(&self.0).evict_keys([plain].into_iter().chain(whole).collect()).await)
    }

    /// For cocache-postgres. The keys are without their prefix. One that is too long was never
    /// cached, and is left out.
    #[doc(hidden)]
    pub fn evict_many<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k str>,
    ) -> impl Future<Output = WriteOutcome> + Send + 'static {
        let keys: BTreeSet<_> =
            keys.into_iter().filter_map(|key| self.0.storage_key(key).ok()).collect();
        Arc::clone(&self.0).evict_keys(keys.into_iter().collect())
    }

    /// See [`CoherentCache::clear`](crate::CoherentCache::clear).
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn clear(&self) -> Result<WriteOutcome, Error> {
        Arc::clone(&self.0).clear_all().await
    }

    /// See [`CoherentCache::clear_under`](crate::CoherentCache::clear_under). `part` is the text of a
    /// key's first part, without escapes.
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn clear_under(&self, part: &str) -> Result<WriteOutcome, Error> {
        Arc::clone(&self.0).clear_under(part).await
    }

    /// Takes this instance out of use: its reads go to the source, and it keeps no copies. Its writes
    /// still evict, so [switching it on](Self::switch_on) is safe at any time.
    ///
    /// Callers who ask for one key at once still share a load that began after them.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) for a cache that has no source and has never been read with
    /// a loader, since all its reads would be misses.
    pub fn switch_off(&self) -> Result<(), Error> {
        if self.0.loads() {
            self.0.set_off(true);
            return Ok(());
        }
        let cause = "it has no source that could answer its reads, so it cannot be switched off";
        Err(Error::new(ErrorKind::Unsupported, cause).in_cache(self.name()))
    }

    /// Undoes [`switch_off`](Self::switch_off). A cache that `cocache off` has switched off for the whole
    /// fleet stays off.
    pub fn switch_on(&self) {
        self.0.set_off(false);
    }

    /// For cocache-postgres: whether a `clear` would be refused, without making one.
    #[doc(hidden)]
    pub fn check_clear(&self) -> Result<(), Error> {
        self.0.check_clear()
    }

    /// See [`CoherentCache::close`](crate::CoherentCache::close).
    ///
    /// # Errors
    ///
    /// As there.
    pub async fn close(&self) -> Result<(), CloseError> {
        Arc::clone(&self.0).shut().await
    }
}

impl fmt::Debug for RegisteredCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RegisteredCache").field(&self.name()).finish()
    }
}

/// What the tiers hold for one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// The key in the store.
    pub storage_key: String,
    /// This instance's copy.
    pub local: Option<EntryInfo>,
    /// The shared entry. A lease or a fence shows as `None`.
    pub shared: Option<EntryInfo>,
}

/// An entry without its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryInfo {
    /// Whether it records that the source has no value.
    pub missing: bool,
    /// When it expires.
    pub ttl_at: TtlAt,
}

/// An [`Instance`] without its value type.
pub(super) trait Managed: Send + Sync {
    fn name(&self) -> &str;
    fn prefix(&self) -> &str;
    fn check_clear(&self) -> Result<(), Error>;
    fn closed(&self) -> bool;
    fn loads(&self) -> bool;
    fn set_off(&self, is_off: bool);
    fn troubles(&self) -> Vec<Trouble>;
    fn clear_under(self: Arc<Self>, part: &str) -> BoxFuture<'static, Result<WriteOutcome, Error>>;
    fn snapshot(&self) -> Stats;
    fn storage_key(&self, key: &str) -> Result<StorageKey, Error>;
    fn inspect(&self, key: StorageKey) -> BoxFuture<'_, Result<Inspection, Error>>;
    fn evict_keys(self: Arc<Self>, keys: Vec<StorageKey>) -> BoxFuture<'static, WriteOutcome>;
    fn clear_all(self: Arc<Self>) -> BoxFuture<'static, Result<WriteOutcome, Error>>;
    fn shut(self: Arc<Self>) -> BoxFuture<'static, Result<(), CloseError>>;
}

impl<V: Send + Sync + 'static> Managed for Instance<V> {
    fn name(&self) -> &str {
        self.monitor.name()
    }

    fn prefix(&self) -> &str {
        self.keys.prefix()
    }

    fn check_clear(&self) -> Result<(), Error> {
        self.writer.check_clear()
    }

    fn closed(&self) -> bool {
        self.local.is_closed()
    }

    fn loads(&self) -> bool {
        self.writer.usage.reloads()
    }

    fn set_off(&self, is_off: bool) {
        self.throw(|switches| switches.own = is_off);
    }

    fn troubles(&self) -> Vec<Trouble> {
        let part = || format!("cache {}", self.monitor.name());
        let outage = self.is_degraded().then(|| {
            // The message of the user's own code may quote a value or a password.
            let last_error =
                self.monitor.snapshot().last_error.filter(|it| it.kind() != ErrorKind::Source);
            let cause = last_error.map(|error| format!("{}: {}", error.kind(), error.cause()));
            let cause = cause.unwrap_or_else(|| "its store or its bus does not answer".to_owned());
            Trouble::new(part(), cause, self.monitor.outage.note())
        });
        if outage.is_none() {
            self.monitor.outage.end();
        }
        let off = self.monitor.off_since().map(|at| Trouble::new(part(), "it is switched off", at));
        outage.into_iter().chain(off).collect()
    }

    fn clear_under(self: Arc<Self>, part: &str) -> BoxFuture<'static, Result<WriteOutcome, Error>> {
        let start = self.keys.under(part);
        Box::pin(async move { self.writer.clear_under(&start?).await })
    }

    fn snapshot(&self) -> Stats {
        self.stats()
    }

    fn storage_key(&self, key: &str) -> Result<StorageKey, Error> {
        Instance::storage_key(self, key)
    }

    fn inspect(&self, key: StorageKey) -> BoxFuture<'_, Result<Inspection, Error>> {
        let describe = |entry: CacheValue<V>| EntryInfo {
            missing: entry.value().is_none(),
            ttl_at: entry.ttl_at(),
        };
        Box::pin(async move {
            let storage_key = key.to_string();
            let [local, shared] = self.peek(key).await?.map(|entry| entry.map(describe));
            Ok(Inspection { storage_key, local, shared })
        })
    }

    fn evict_keys(self: Arc<Self>, keys: Vec<StorageKey>) -> BoxFuture<'static, WriteOutcome> {
        Box::pin(async move { self.writer.evict(keys).await })
    }

    fn clear_all(self: Arc<Self>) -> BoxFuture<'static, Result<WriteOutcome, Error>> {
        Box::pin(async move { self.writer.clear("").await })
    }

    fn shut(self: Arc<Self>) -> BoxFuture<'static, Result<(), CloseError>> {
        self.unlist();
        Box::pin(async move { self.close().await })
    }
}
