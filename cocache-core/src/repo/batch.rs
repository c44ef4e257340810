use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use cocache_api::{BoxFuture, Error};
use parking_lot::Mutex;

use super::{Cache, Declared, Errors, Ttl, detached, loaded};
use crate::{
    CacheKey,
    cache::{self, Probe, match_rows},
    local::ValueTags,
    read::{Entries, Failure, KeyLoad, Loads, Origin, Wanted},
};

/// `V` or `Arc<V>`.
pub trait Held<V> {
    fn into_arc(self) -> Arc<V>;

    fn from_arc(value: Arc<V>) -> Self;
}

impl<V: Clone> Held<V> for V {
    fn into_arc(self) -> Arc<V> {
        Arc::new(self)
    }

    fn from_arc(value: Arc<V>) -> Self {
        Arc::unwrap_or_clone(value)
    }
}

impl<V> Held<V> for Arc<V> {
    fn into_arc(self) -> Arc<V> {
        self
    }

    fn from_arc(value: Arc<V>) -> Self {
        value
    }
}

/// A return type that carries values of `V` by their ids.
#[diagnostic::on_unimplemented(
    message = "a batch read of `{V}` by `{Id}` cannot return `{Self}`",
    label = "write `Result<HashMap<{Id}, {V}>, E>`, so that each value comes with its id"
)]
pub trait ReadMany<Id, V>: Sized {
    type Error: Send;

    fn split(self) -> Result<HashMap<Id, Arc<V>>, Self::Error>;

    fn rebuild(found: Result<impl Iterator<Item = (Id, Arc<V>)>, Self::Error>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<Id: Eq + Hash, V, T: Held<V>, M, E: Send> ReadMany<Id, V> for Result<M, E>
where
    M: IntoIterator<Item = (Id, T)> + FromIterator<(Id, T)>,
{
    type Error = E;

    fn split(self) -> Result<HashMap<Id, Arc<V>>, E> {
        Ok(self?.into_iter().map(|(id, value)| (id, value.into_arc())).collect())
    }

    fn rebuild(found: Result<impl Iterator<Item = (Id, Arc<V>)>, E>) -> Self {
        Ok(found?.map(|(id, value)| (id, T::from_arc(value))).collect())
    }
}

#[diagnostic::do_not_recommend]
impl<Id: Eq + Hash, V, T: Held<V>, S: BuildHasher + Default> ReadMany<Id, V> for HashMap<Id, T, S> {
    type Error = Infallible;

    fn split(self) -> Result<HashMap<Id, Arc<V>>, Infallible> {
        Ok::<_, Infallible>(self).split()
    }

    fn rebuild(found: Result<impl Iterator<Item = (Id, Arc<V>)>, Infallible>) -> Self {
        let Ok(map) = Result::rebuild(found);
        map
    }
}

/// The ids of one batch read, each with how far the local tier got.
pub struct Batch<'c, Id, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    ids: Vec<Id>,
    of_value: Option<ValueTags<V>>,
    probes: Vec<Result<Probe<V>, Error>>,
}

impl<'c, Id: Clone + Eq + Hash + Send + Sync, V: Send + Sync + 'static> Batch<'c, Id, V> {
    pub fn new(cache: &'c Cache<V>) -> Self {
        Self { cache, ids: Vec::new(), of_value: None, probes: Vec::new() }
    }

    pub fn add(&mut self, id: &Id, key: &(impl CacheKey + Sync), declared: &Declared<'_, V>) {
        self.of_value = declared.of_value;
        self.ids.push(id.clone());
        self.probes.push(self.cache.probe(key, declared));
    }

    /// On any failure of the cache, it calls through with all the ids.
    pub async fn read<R: ReadMany<Id, V>, F: Future<Output = R> + Send>(
        self,
        ttl: Ttl<V>,
        call: impl Fn(Vec<Id>) -> F + Send + Sync,
    ) -> R {
        let Self { cache, ids, of_value, probes } = self;
        let Ok(batch) = cache::Batch::new(probes.into_iter()) else { return call(ids).await };
        let (rows, kept) = (Rows::new(&ids, &batch, ttl), Mutex::new(None));
        let load = |misses: Wanted| -> BoxFuture<'_, Loads<V>> {
            let (call, rows, kept) = (call(rows.ids_of(&misses)), &rows, &kept);
            Box::pin(async move {
                rows.sort(&misses, call.await).map_err(|error| Failure::keep(error, kept))
            })
        };
        let read =
            cache.instance().reader.read(&batch.misses, of_value, &Origin::Caller(&load)).await;
        let read = read.map_err(|_| kept.lock().take());
        rows.conclude(ids, batch, read, &call).await
    }

    /// [`read`](Self::read) for a call that owns what it needs.
    pub async fn read_detached<
        R: ReadMany<Id, V> + 'static,
        F: Future<Output = R> + Send + 'static,
    >(
        self,
        ttl: Ttl<V>,
        errors: Errors<R::Error>,
        call: impl Fn(Vec<Id>) -> F + Clone + Send + Sync + 'static,
    ) -> R
    where
        Id: 'static,
    {
        let Self { cache, ids, of_value, probes } = self;
        let Ok(batch) = cache::Batch::new(probes.into_iter()) else { return call(ids).await };
        let rows = Arc::new(Rows::new(&ids, &batch, ttl));
        let owned = (Arc::clone(&rows), call.clone());
        let load = move |misses: Wanted| {
            let (rows, call) = (Arc::clone(&owned.0), owned.1(owned.0.ids_of(&misses)));
            async move { rows.sort(&misses, call.await) }
        };
        let read = detached::read(cache, &batch.misses, of_value, errors, load).await;
        rows.conclude(ids, batch, read, &call).await
    }
}

/// Matches what a batch method returns with the keys that missed.
struct Rows<Id, V> {
    /// The id of each miss.
    ids: Vec<Id>,
    ttl: Ttl<V>,
    /// Rows under other ids than were asked for.
    unasked: Mutex<Vec<(Id, Arc<V>)>>,
}

impl<Id: Clone + Eq + Hash, V> Rows<Id, V> {
    fn new(asked: &[Id], batch: &cache::Batch<V>, ttl: Ttl<V>) -> Self {
        let ids = batch.positions.iter().map(|&position| asked[position].clone()).collect();
        Self { ids, ttl, unasked: Mutex::default() }
    }

    fn ids_of(&self, misses: &Wanted) -> Vec<Id> {
        misses.iter().map(|(miss, _)| self.ids[*miss].clone()).collect()
    }

    fn sort<R: ReadMany<Id, V>>(
        &self,
        misses: &Wanted,
        returned: R,
    ) -> Result<Vec<KeyLoad<V>>, R::Error> {
        let (mut rows, keys) =
            (returned.split()?, misses.iter().map(|(_, key)| key).collect::<Vec<_>>());
        let with_ttl = |load| match load {
            KeyLoad::Done(Some(value)) => KeyLoad::Done(Some(loaded(value.into_value(), self.ttl))),
            other => other,
        };
        let loads =
            match_rows(&self.ids_of(misses), &keys, &mut rows).into_iter().map(with_ttl).collect();
        self.unasked.lock().extend(rows);
        Ok(loads)
    }

    async fn conclude<R: ReadMany<Id, V>, F: Future<Output = R>>(
        &self,
        ids: Vec<Id>,
        batch: cache::Batch<V>,
        read: Result<Entries<V>, Option<R::Error>>,
        call: impl FnOnce(Vec<Id>) -> F,
    ) -> R {
        let read = match read {
            Ok(read) => Ok(read),
            Err(Some(error)) => Err(error),
            Err(None) => return call(ids).await,
        };
        R::rebuild(read.map(|read| {
            let entries: Vec<_> = batch.complete(&read).collect();
            let asked = ids
                .into_iter()
                .zip(entries)
                .filter_map(|(id, entry)| Some((id, entry?.into_value()?)));
            // The plain method would have returned the rows under other ids too.
            asked.chain(std::mem::take(&mut *self.unasked.lock()))
        }))
    }
}
