use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use cocache_api::{BoxFuture, Error};
use parking_lot::Mutex;

use super::{Cache, Declared};
use crate::{
    CacheKey,
    cache::{self, Probe, match_rows},
    local::ValueTags,
    read::{Failure, Loads, Origin, Wanted},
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
        call: impl Fn(Vec<Id>) -> F + Send + Sync,
    ) -> R {
        let Self { cache, ids, of_value, probes } = self;
        let Ok(batch) = cache::Batch::new(probes.into_iter()) else { return call(ids).await };
        let (kept, unasked) = (Mutex::new(None), Mutex::new(Vec::new()));
        let read = {
            let load = |misses: Wanted| -> BoxFuture<'_, Loads<V>> {
                let id = |(miss, _): &(usize, _)| &ids[batch.positions[*miss]];
                let wanted: Vec<_> = misses.iter().map(id).cloned().collect();
                let (call, kept, unasked) = (&call, &kept, &unasked);
                Box::pin(async move {
                    let load = call(wanted.clone());
                    let mut rows =
                        load.await.split().map_err(|error| Failure::keep(error, kept))?;
                    let keys: Vec<_> = misses.iter().map(|(_, key)| key).collect();
                    let loads = match_rows(&wanted, &keys, &mut rows);
                    unasked.lock().extend(rows);
                    Ok(loads)
                })
            };
            cache.instance().reader.read(&batch.misses, of_value, &Origin::Caller(&load)).await
        };
        let read = match (read, kept.into_inner()) {
            (Ok(read), _) => Ok(read),
            (Err(_), Some(error)) => Err(error),
            (Err(_), None) => return call(ids).await,
        };
        R::rebuild(read.map(|read| {
            let entries: Vec<_> = batch.complete(&read).collect();
            let asked = ids.into_iter().zip(entries);
            // The plain method would have returned the rows under other ids too.
            asked
                .filter_map(|(id, entry)| Some((id, entry?.into_value()?)))
                .chain(unasked.into_inner())
        }))
    }
}
