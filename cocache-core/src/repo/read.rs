use std::{any::type_name, convert::Infallible, io, sync::Arc};

use cocache_api::BoxFuture;
use smallvec::smallvec;

use super::{
    Cache, Declared, Errors, Keys, Outcome, Ttl, Unanswered, Write, call_through, detached, loaded,
};
use crate::{
    CacheKey, LoadError,
    audit::Sample,
    cache::{Probe, value_of},
    key::{StorageKey, Target},
    local::ValueTags,
    read::KeyLoad,
};

/// A read that needs more than the local tier.
pub struct SlowRead<V>(Need<V>);

enum Need<V> {
    /// A read of the other tiers.
    Read(Target, Option<ValueTags<V>>),
    /// A plain call, because the key cannot be cached.
    Call,
    /// It was a hit, and the audit wants the means to load it.
    Audit(Sample<V>),
}

/// A return type that carries one value of `V`.
#[diagnostic::on_unimplemented(
    message = "a method of a cache of `{V}` cannot return `{Self}`",
    label = "write `Result<Option<{V}>, E>`, `Result<{V}, E>` or `Option<{V}>`, with `Arc<{V}>` unless `{V}` is `Clone`",
    note = "a read of another type needs a cache of its own: `#[cache(get, value = Type)]`"
)]
pub trait Read<V: Send + Sync + 'static>: Sized + Send {
    type Error: Send;

    fn split(self) -> Result<Option<Arc<V>>, Self::Error>;

    /// `None` if this type cannot say "missing".
    fn found(value: Option<Arc<V>>) -> Option<Self>;

    fn failed(error: Self::Error) -> Self;

    /// Whether it has a way to say "no such value" that the cache understands.
    fn can_say_not_found() -> bool {
        Self::found(None).is_some() || type_name::<Self::Error>() == type_name::<io::Error>()
    }

    /// The inverse of `split`.
    fn rebuild(parts: Result<Option<Arc<V>>, Self::Error>) -> Self {
        parts.map_or_else(Self::failed, |value| {
            Self::found(value).expect("a type that cannot be missing has not been")
        })
    }

    #[inline]
    fn probe(
        cache: &Cache<V>,
        key: &(impl CacheKey + Sync),
        declared: &Declared<'_, V>,
    ) -> Result<Self, SlowRead<V>> {
        let mut sampled = None;
        let hit = cache.local_hit(key, declared, value_of, |sample| sampled = Some(sample));
        if let Some(found) = hit.and_then(Self::found) {
            return sampled.map_or(Ok(found), |sample| Err(SlowRead(Need::Audit(sample))));
        }
        let miss = |key: Option<_>| {
            SlowRead(key.map_or(Need::Call, |key| Need::Read(key, declared.of_value)))
        };
        match cache.probe_filter(key, declared.tags) {
            Ok(Probe::Answered(_)) => {
                Self::found(None).ok_or_else(|| miss(cache.target(key, declared.tags).ok()))
            }
            Ok(Probe::Miss(key)) => Err(miss(Some(key))),
            Err(_) => Err(miss(None)),
        }
    }

    /// On any failure of the cache, it calls through.
    fn load<'a, F>(
        cache: &'a Cache<V>,
        SlowRead(need): SlowRead<V>,
        ttl: Ttl<V>,
        not_found: fn(&Self::Error) -> bool,
        call: impl FnOnce() -> F + Send + 'a,
    ) -> BoxFuture<'a, Self>
    where
        F: Future<Output = Self> + Send + 'a,
        Self: 'a,
    {
        Box::pin(async move {
            let (miss, of_value) = match need {
                Need::Read(miss, of_value) => (miss, of_value),
                Need::Call => return call_through(cache, call).await,
                // This call borrows from its caller, so the audit cannot make it.
                Need::Audit(sample) => return Self::rebuild(Ok(sample.value())),
            };
            let key = Arc::clone(&miss.key);
            let mut call = Some(call);
            let mut call_once = || call.take().expect("a read that has loaded has its answer")();
            let load = || {
                let call = call_once();
                async move { Ok(call.await.split()?.map(|value| loaded(value, ttl))) }
            };
            let read = cache.read_with(miss, of_value, not_found, load).await;
            let read = match (read.value, read.graced_error) {
                // A "missing" that stands in is of no use to a type that cannot return it.
                (Ok(None), Some(error)) if Self::found(None).is_none() => {
                    Err(Unanswered::Method(error))
                }
                (Ok(value), _) => Ok(value),
                (Err(LoadError::Loader(error)), _) => Err(Unanswered::Method(error)),
                (Err(LoadError::Cache(_)), _) => Err(Unanswered::Cache),
            };
            conclude(cache, key, read, call_once).await
        })
    }

    /// [`load`](Self::load) for a call that owns what it needs.
    fn load_detached<F>(
        cache: &Cache<V>,
        SlowRead(need): SlowRead<V>,
        ttl: Ttl<V>,
        not_found: fn(&Self::Error) -> bool,
        errors: Errors<Self::Error>,
        call: impl Fn() -> F + Clone + Send + Sync + 'static,
    ) -> BoxFuture<'_, Self>
    where
        F: Future<Output = Self> + Send + 'static,
        Self: 'static,
    {
        Box::pin(async move {
            let owned = call.clone();
            let load = move |_| {
                let call = owned();
                async move {
                    Ok(smallvec![KeyLoad::Done(
                        call.await.split()?.map(|value| loaded(value, ttl))
                    )])
                }
            };
            let (misses, of_value) = match need {
                Need::Read(miss, of_value) => ([miss], of_value),
                Need::Call => return call_through(cache, call).await,
                Need::Audit(sample) => {
                    let value = sample.value();
                    detached::audit(cache, sample, load);
                    return Self::rebuild(Ok(value));
                }
            };
            let read =
                detached::read(cache, &misses, of_value, errors, not_found, load.clone()).await;
            if let Some((_, sample)) =
                read.as_ref().ok().and_then(|read| cache.sample_shared(&misses, read))
            {
                detached::audit(cache, sample, load);
            }
            let [Target { key, .. }] = misses;
            let read = read.map(|mut entries| entries.pop().flatten()?.entry.into_value());
            conclude(cache, key, read, call).await
        })
    }

    /// `None` from a write may mean that its condition did not match, so it is not cached.
    fn put(
        write: Write<'_, V>,
        outcome: Outcome,
        named: Keys<'_, V>,
        returned: Self,
    ) -> impl Future<Output = Self> + Send {
        async move {
            let parts = returned.split();
            let saved = parts.as_ref().ok().cloned().flatten();
            write.put(outcome, named, saved).await;
            Self::rebuild(parts)
        }
    }
}

/// Turns what was read into the method's return type, or calls through if the cache has failed.
async fn conclude<V: Send + Sync + 'static, R: Read<V>, F: Future<Output = R>>(
    cache: &Cache<V>,
    key: StorageKey,
    read: Result<Option<Arc<V>>, Unanswered<R::Error>>,
    call: impl FnOnce() -> F,
) -> R {
    match read.map(R::found) {
        Ok(Some(found)) => found,
        Err(Unanswered::Method(error)) => R::failed(error),
        Err(Unanswered::Cache) => call_through(cache, call).await,
        // A "missing" that this type cannot return is a miss, and goes if the source disagrees.
        Ok(None) => {
            let parts = call_through(cache, call).await.split();
            if parts.is_ok() {
                cache.instance().writer.evict(vec![key]).await;
            }
            R::rebuild(parts)
        }
    }
}

macro_rules! reads {
    ($($Value:ty $(where V: $Clone:ident)?, $into_arc:expr, $from_arc:expr;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl<V: Send + Sync + 'static $(+ $Clone)?, E: Send> Read<V> for Result<Option<$Value>, E> {
            type Error = E;

            fn split(self) -> Result<Option<Arc<V>>, E> {
                Ok(self?.map($into_arc))
            }

            #[inline]
            fn found(value: Option<Arc<V>>) -> Option<Self> {
                Some(Ok(value.map($from_arc)))
            }

            fn failed(error: E) -> Self {
                Err(error)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<V: Send + Sync + 'static $(+ $Clone)?, E: Send> Read<V> for Result<$Value, E> {
            type Error = E;

            fn split(self) -> Result<Option<Arc<V>>, E> {
                self.map($into_arc).map(Some)
            }

            #[inline]
            fn found(value: Option<Arc<V>>) -> Option<Self> {
                value.map($from_arc).map(Ok)
            }

            fn failed(error: E) -> Self {
                Err(error)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<V: Send + Sync + 'static $(+ $Clone)?> Read<V> for Option<$Value> {
            type Error = Infallible;

            fn split(self) -> Result<Option<Arc<V>>, Infallible> {
                Ok(self.map($into_arc))
            }

            #[inline]
            fn found(value: Option<Arc<V>>) -> Option<Self> {
                Some(value.map($from_arc))
            }

            fn failed(error: Infallible) -> Self {
                match error {}
            }
        }
    )+};
}

reads! {
    V where V: Clone, Arc::new, Arc::unwrap_or_clone;
    Arc<V>, std::convert::identity, std::convert::identity;
}
