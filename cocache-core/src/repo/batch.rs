use std::{collections::HashMap, hash::Hash, sync::Arc};

use cocache_api::{BoxFuture, Error};
use foldhash::{HashSet, HashSetExt};
use parking_lot::Mutex;

use super::{Cache, Declared, Errors, ReadMany, Ttl, Unanswered, call_through, detached, loaded};
use crate::{
    CacheKey,
    audit::Sample,
    cache::{Probe, Probed, match_rows},
    key::PerKey,
    local::ValueTags,
    read::{Entries, Failure, KeyLoad, Loader, Loads, Wanted},
};

/// The ids of one batch read, each with how far the local tier got.
pub struct BatchRead<'c, Id, V: Send + Sync + 'static> {
    cache: &'c Cache<V>,
    ids: Vec<Id>,
    of_value: Option<ValueTags<V>>,
    probes: Vec<Result<Probe<V>, Error>>,
    /// The local hit that the audit has sampled.
    sampled: Option<(Id, Sample<V>)>,
}

impl<'c, Id: Clone + Eq + Hash + Send + Sync, V: Send + Sync + 'static> BatchRead<'c, Id, V> {
    pub fn new(cache: &'c Cache<V>) -> Self {
        Self { cache, ids: Vec::new(), of_value: None, probes: Vec::new(), sampled: None }
    }

    pub fn add(&mut self, id: &Id, key: &(impl CacheKey + Sync), declared: &Declared<'_, V>) {
        self.of_value = declared.of_value;
        self.ids.push(id.clone());
        self.probes.push(
            self.cache.probe(key, declared, |sample| self.sampled = Some((id.clone(), sample))),
        );
    }

    /// On any failure of the cache, it calls through with all the ids.
    ///
    /// The box hides `call`'s type. If that has a lifetime of its own, as `impl Executor<'_>` does,
    /// the compiler cannot otherwise prove to `tokio::spawn` that the method's future is `Send`.
    pub fn read<R: ReadMany<Id, V> + 'c, F: Future<Output = R> + Send + 'c>(
        self,
        ttl: Ttl<V>,
        call: impl Fn(Vec<Id>) -> F + Send + Sync + 'c,
    ) -> BoxFuture<'c, R>
    where
        Id: 'c,
    {
        Box::pin(self.read_borrowed(false, ttl, call))
    }

    /// [`read`](Self::read) for a call that uses up an argument, such as a transaction.
    pub fn read_once<R: ReadMany<Id, V> + 'c, F: Future<Output = R> + Send + 'c>(
        self,
        ttl: Ttl<V>,
        call: impl FnOnce(Vec<Id>) -> F + Send + 'c,
    ) -> BoxFuture<'c, R>
    where
        Id: 'c,
    {
        let call = Mutex::new(Some(call));
        let call =
            move |ids| call.lock().take().expect("a read that has loaded has its answer")(ids);
        Box::pin(self.read_borrowed(true, ttl, call))
    }

    async fn read_borrowed<R: ReadMany<Id, V>, F: Future<Output = R> + Send>(
        self,
        once: bool,
        ttl: Ttl<V>,
        call: impl Fn(Vec<Id>) -> F + Send + Sync,
    ) -> R {
        let Self { cache, ids, of_value, probes, sampled } = self;
        // This call borrows from its caller, so the audit cannot make it.
        drop(sampled);
        let Ok(batch) = Probed::new(probes.into_iter()) else {
            return call_through(cache, || call(ids)).await;
        };
        let (rows, kept) = (Rows::of_misses(&ids, &batch, ttl), Mutex::new(None));
        let load = |misses: Wanted| -> BoxFuture<'_, Loads<V>> {
            let (call, rows, kept) = (call(rows.ids_of(&misses)), &rows, &kept);
            Box::pin(async move {
                rows.sort(&misses, call.await)
                    .map_err(|error| Failure::keep(error, |_| false, kept))
            })
        };
        let loader = if once { Loader::BorrowedOnce(&load) } else { Loader::Borrowed(&load) };
        let read = cache.instance().reader.read(&batch.misses, of_value, &loader).await;
        let read = read.map_err(|_| kept.lock().take().into());
        rows.conclude(ids, batch, read, |ids| call_through(cache, || call(ids))).await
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
        let Self { cache, ids, of_value, probes, sampled } = self;
        let load = |rows: Arc<Rows<Id, V>>| {
            let call = call.clone();
            move |misses: Wanted| {
                let (rows, call) = (Arc::clone(&rows), call(rows.ids_of(&misses)));
                async move { rows.sort(&misses, call.await) }
            }
        };
        let audit =
            |id, sample| detached::audit(cache, sample, load(Arc::new(Rows::new(vec![id], ttl))));
        if let Some((id, sample)) = sampled {
            audit(id, sample);
        }

        let Ok(batch) = Probed::new(probes.into_iter()) else {
            return call_through(cache, || call(ids)).await;
        };
        let rows = Arc::new(Rows::of_misses(&ids, &batch, ttl));
        let read = detached::read(
            cache,
            &batch.misses,
            of_value,
            errors,
            |_| false,
            load(Arc::clone(&rows)),
        )
        .await;
        if let Some((miss, sample)) =
            read.as_ref().ok().and_then(|read| cache.sample_shared(&batch.misses, read))
        {
            audit(rows.ids[miss].clone(), sample);
        }
        rows.conclude(ids, batch, read, |ids| call_through(cache, || call(ids))).await
    }
}

/// Matches what a batch method returns with the keys that missed.
struct Rows<Id, V> {
    /// The id of each miss.
    ids: Vec<Id>,
    ttl: Ttl<V>,
    /// Rows that are returned and not cached: their id was not asked for, or has several rows.
    unasked: Mutex<Vec<(Id, Arc<V>)>>,
}

impl<Id: Clone + Eq + Hash, V> Rows<Id, V> {
    fn new(ids: Vec<Id>, ttl: Ttl<V>) -> Self {
        Self { ids, ttl, unasked: Mutex::default() }
    }

    fn of_misses(asked: &[Id], batch: &Probed<V>, ttl: Ttl<V>) -> Self {
        Self::new(batch.positions.iter().map(|&position| asked[position].clone()).collect(), ttl)
    }

    fn ids_of(&self, misses: &Wanted) -> Vec<Id> {
        misses.iter().map(|(miss, _)| self.ids[*miss].clone()).collect()
    }

    fn sort<R: ReadMany<Id, V>>(
        &self,
        misses: &Wanted,
        returned: R,
    ) -> Result<PerKey<KeyLoad<V>>, R::Error> {
        let (mut rows, keys) =
            (returned.split()?, misses.iter().map(|(_, key)| key).collect::<Vec<_>>());
        let repeated = take_repeated(&mut rows);
        let (ids, mut rows) = (self.ids_of(misses), rows.into_iter().collect::<HashMap<_, _>>());
        let with_ttl = |load| match load {
            KeyLoad::Done(Some(value)) => KeyLoad::Done(Some(loaded(value.into_value(), self.ttl))),
            other => other,
        };
        // What is left in `rows` keeps the ids without a row from being cached as missing.
        let mut loads: PerKey<_> =
            match_rows(&ids, &keys, &mut rows).into_iter().map(with_ttl).collect();
        if !repeated.is_empty() {
            let is_missing = |load: &&mut KeyLoad<V>| matches!(load, KeyLoad::Done(None));
            loads.iter_mut().filter(is_missing).for_each(|load| *load = KeyLoad::Unknown);
        }
        // An earlier call of this read may have returned the same rows, for another spelling.
        let mut unasked = self.unasked.lock();
        let known: HashSet<_> = unasked.iter().map(|(id, _)| id.clone()).collect();
        unasked.extend(rows.into_iter().chain(repeated).filter(|(id, _)| !known.contains(id)));
        Ok(loads)
    }

    async fn conclude<R: ReadMany<Id, V>, F: Future<Output = R>>(
        &self,
        ids: Vec<Id>,
        batch: Probed<V>,
        read: Result<Entries<V>, Unanswered<R::Error>>,
        call: impl FnOnce(Vec<Id>) -> F,
    ) -> R {
        let read = match read {
            Ok(read) => Ok(read),
            Err(Unanswered::Method(error)) => Err(error),
            Err(Unanswered::Cache) => return call(ids).await,
        };
        R::rebuild(read.map(|read| {
            let entries: Vec<_> = batch.complete(&read).collect();
            // A query gives a row once, however often its id is in the list.
            let mut seen = HashSet::with_capacity(ids.len());
            let is_answered: Vec<_> = (ids.iter().zip(&entries))
                .map(|(id, entry)| entry.iter().any(|it| it.value().is_some()) && seen.insert(id))
                .collect();
            // The plain method would have returned the rows under other ids too.
            let mut unasked = std::mem::take(&mut *self.unasked.lock());
            unasked.retain(|(id, _)| !seen.contains(id));
            let asked = ids.into_iter().zip(entries).zip(is_answered);
            let asked = asked.filter_map(|((id, entry), is_answered)| {
                Some((id, entry.filter(|_| is_answered)?.into_value()?))
            });
            asked.chain(unasked)
        }))
    }
}

/// Takes out every row that shares its id with another, since an entry holds only one.
fn take_repeated<Id: Clone + Eq + Hash, T>(rows: &mut Vec<(Id, T)>) -> Vec<(Id, T)> {
    let mut seen = HashSet::with_capacity(rows.len());
    let repeated: HashSet<Id> =
        rows.iter().map(|(id, _)| id).filter(|id| !seen.insert(*id)).cloned().collect();
    rows.extract_if(.., |(id, _)| repeated.contains(id)).collect()
}
