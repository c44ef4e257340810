use std::{
    any::{TypeId, type_name},
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::{Arc, Mutex, PoisonError},
};

use crate::{Error, ErrorKind};

/// The caches that a process has built on one connection to a store, by their prefixes.
///
/// Two caches with one prefix read each other's entries. Between processes that is the purpose, but
/// within one it is nearly always a mistake, which this list lets `build` refuse. A store only keeps
/// one, and hands it out through [`built_caches`](crate::DistributedCache::built_caches).
#[derive(Debug, Default)]
pub struct BuiltCaches(Mutex<BTreeMap<Arc<str>, (CacheIdentity, usize)>>);

/// What decides whether two caches can be instances of each other.
#[doc(hidden)]
#[derive(Debug)]
pub struct CacheIdentity {
    name: Arc<str>,
    value: (TypeId, &'static str),
    /// Empty for a repository that has only writes.
    sources: Vec<SourceIdentity>,
}

impl CacheIdentity {
    pub fn new<V: 'static>(name: Arc<str>, sources: Vec<SourceIdentity>) -> Self {
        Self { name, value: (TypeId::of::<V>(), type_name::<V>()), sources }
    }

    /// Why `self` could not share the entries of `earlier`.
    fn conflict(&self, earlier: &Self) -> Option<String> {
        let has_state = self.sources.iter().any(|source| source.has_state);
        let both_load = !self.sources.is_empty() && !earlier.sources.is_empty();
        if self.name != earlier.name {
            Some(format!("is named {:?}, and would not hear this one's evictions", earlier.name))
        } else if self.value.0 != earlier.value.0 {
            Some(format!("holds `{}`, where this one holds `{}`", earlier.value.1, self.value.1))
        } else if both_load && (has_state || self.sources != earlier.sources) {
            Some(
                "has a source of its own, or none, so its values may be another tenant's"
                    .to_owned(),
            )
        } else {
            None
        }
    }
}

/// Two sources are known to give the same answers only if they have one type and hold nothing.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceIdentity {
    kind: TypeId,
    has_state: bool,
}

impl SourceIdentity {
    /// For code of the type `Code`, which holds a `State`.
    pub fn new<Code: 'static, State>() -> Self {
        Self { kind: TypeId::of::<Code>(), has_state: size_of::<State>() > 0 }
    }

    /// For values that are `set`, or come from the loader of each call.
    pub fn unknown() -> Self {
        Self { kind: TypeId::of::<()>(), has_state: true }
    }

    pub fn of<Source: 'static>(_: &Source) -> Self {
        Self::new::<Source, Source>()
    }
}

impl BuiltCaches {
    /// Lists a cache, unless its entries would mix with those of another.
    #[doc(hidden)]
    pub fn add(&self, prefix: &str, cache: CacheIdentity) -> Result<(), Error> {
        let mut caches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let refuse = |cause: String| Err(Error::new(ErrorKind::Config, cause));
        if let Some((earlier, open)) = caches.get_mut(prefix) {
            if let Some(conflict) = cache.conflict(earlier) {
                return refuse(format!(
                    "a cache with the prefix {prefix:?} was built on this backend before, and \
                     {conflict}; clone that cache, give this one another `name`, or call \
                     `another_instance` if both are meant to share their entries"
                ));
            }
            if earlier.sources.is_empty() {
                earlier.sources = cache.sources;
            }
            *open += 1;
            return Ok(());
        }
        // No listed prefix starts another, so only the neighbours in this order can overlap it.
        let before = caches.range::<str, _>((Unbounded, Excluded(prefix))).next_back();
        let after = caches.range::<str, _>((Excluded(prefix), Unbounded)).next();
        let starts = |outer: &str, inner: &str| !outer.is_empty() && inner.starts_with(outer);
        let mut neighbours = before.into_iter().chain(after).map(|(other, _)| other);
        if let Some(other) = neighbours.find(|other| starts(other, prefix) || starts(prefix, other))
        {
            return refuse(format!(
                "the keys under {prefix:?} would mix with those under {other:?}, which another \
                 cache on this backend has; give one of them another `key_prefix`"
            ));
        }
        caches.insert(prefix.into(), (cache, 1));
        Ok(())
    }

    /// Undoes one [`add`](Self::add).
    #[doc(hidden)]
    pub fn remove(&self, prefix: &str) {
        let mut caches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match caches.get_mut(prefix) {
            Some((_, open)) if *open > 1 => *open -= 1,
            _ => drop(caches.remove(prefix)),
        }
    }
}
