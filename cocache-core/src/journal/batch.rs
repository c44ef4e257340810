//! Gives the first entries of a stream to the sink as one batch, and singles out those that it refuses.
//!
//! A refused entry becomes a dead letter only after the sink has moved past it, to an odd position that
//! says so. The other way round, a flusher that had frozen with the update in its batch could still
//! commit it, and a replay would count it twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use cocache_api::{Error, JournalEntry, Position};
use foldhash::HashMap;
use tokio::time::sleep;

use super::{Batch, SinkError, flusher::Flusher, progress::Progress, sink::Fault, stream::Stream};
use crate::key::StorageKey;

/// Without a dry run, an update is a dead letter once the sink has refused it alone this often, with
/// this pause between.
const REFUSALS: u32 = 3;
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

/// The entries that a batch leaves out, each with the reason.
pub(super) type Skips = BTreeMap<Position, String>;

/// An entry that can be read, and is not known to be refused.
struct Update<'e, K, U> {
    position: Position,
    /// Its place in the writer's `keys`.
    key: usize,
    value: &'e (K, U),
}

/// Updates of one key, merged.
struct Row<K, U> {
    text: StorageKey,
    value: (K, U),
    /// Of its update, if it has just one.
    sole: Option<Position>,
}

pub(super) struct BatchWriter<'a, K, V: Send + Sync + 'static, U> {
    flusher: &'a Flusher<K, V, U>,
    stream: &'a Stream<(K, U)>,
    from: Progress,
    /// Those of the rows that it may write, each once.
    keys: Vec<StorageKey>,
    /// Together they are the batch, which is never empty. Each failure moves an update to the skips,
    /// or cuts the batch shorter.
    updates: Vec<Update<'a, K, U>>,
    skips: Skips,
}

impl<'a, K, V, U> BatchWriter<'a, K, V, U>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    U: Clone + Send + Sync + 'static,
{
    /// `entries` come right after `from`, where the sink is. There is at least one.
    pub(super) fn new(
        flusher: &'a Flusher<K, V, U>,
        stream: &'a Stream<(K, U)>,
        from: Progress,
        entries: &'a [JournalEntry<(K, U)>],
    ) -> Self {
        let (mut keys, mut places) = (Vec::new(), HashMap::<String, usize>::default());
        let mut place_of = |text: &str| -> Result<usize, Error> {
            if let Some(place) = places.get(text) {
                return Ok(*place);
            }
            keys.push(flusher.cache.instance().storage_key(text)?);
            places.insert(text.to_owned(), keys.len() - 1);
            Ok(keys.len() - 1)
        };
        let (mut updates, mut skips) = (Vec::with_capacity(entries.len()), Skips::new());
        for JournalEntry { position, update, .. } in entries {
            let update = update.as_ref().map_err(Error::clone).and_then(|value| {
                let key = flusher.cache.with_bare_key(&value.0, &mut place_of)?;
                Ok(Update { position: *position, key, value })
            });
            match update {
                Ok(update) => updates.push(update),
                Err(cause) => drop(skips.insert(*position, cause.to_string())),
            }
        }
        Self { flusher, stream, from, keys, updates, skips }
    }

    /// Those of the rows that it may write.
    pub(super) fn keys(&self) -> BTreeSet<StorageKey> {
        self.keys.iter().cloned().collect()
    }

    /// Returns the sink's new position, and the entries before it that were left out.
    pub(super) async fn write(mut self) -> Result<(Position, Skips), Error> {
        if self.stream.experience.lock().expects_refusals {
            self.find_refusals().await?;
        }
        let mut refusals = 0;
        loop {
            let Some(rows) = self.merge(|_| false) else { continue };
            let Some(to) = self.choose_end().await? else { continue };
            let error = match self.call_write(to, rows).await {
                Ok(()) => return Ok((to, self.skips)),
                Err(error) if error.is_refused() && !self.updates.is_empty() => error,
                Err(error) => return Err(self.flusher.sink_failed(error)),
            };
            if self.find_refusals().await? {
                continue;
            }
            let middle = &self.updates[self.updates.len() / 2];
            if self.updates.len() > 1 {
                self.stream.experience.lock().window = self.updates.len() / 2;
                self.cut_before(middle.position);
                continue;
            }
            refusals += 1;
            let key = &self.keys[middle.key];
            let is_known = self.stream.experience.lock().suspects.contains(key);
            if refusals < REFUSALS && !is_known {
                sleep(REFUSAL_PAUSE).await;
            } else {
                self.stream.experience.lock().suspect(key);
                self.skip(Skips::from([(middle.position, error.reason())]));
            }
        }
    }

    fn skip(&mut self, mut more: Skips) {
        self.updates.retain(|update| !more.contains_key(&update.position));
        self.skips.append(&mut more);
    }

    /// Leaves the entries from `position` on to the next batch. Returns whether there were any.
    fn cut_before(&mut self, position: Position) -> bool {
        let kept = self.updates.partition_point(|update| update.position < position);
        let has_cut_updates = self.updates.drain(kept..).len() > 0;
        let has_cut_skips = !self.skips.split_off(&position).is_empty();
        has_cut_updates || has_cut_skips
    }

    /// The position at which the batch ends. `None` if it had to be cut first.
    ///
    /// One with skips ends with its last, and the store is told of the others beforehand. So a
    /// successor can tell from the sink's position which entries were left out.
    async fn choose_end(&mut self) -> Result<Option<Position>, Error> {
        let mut earlier: Vec<_> = self.skips.keys().copied().collect();
        // A flusher of format 2 knows only of the last.
        earlier.truncate(if self.from.epoch.id.is_some() { usize::MAX } else { 1 });
        let Some(last) = earlier.pop() else {
            return Ok(self.updates.last().map(|update| update.position));
        };
        let to = last.skipping();
        if self.cut_before(to) {
            // There, each refusal ends a batch, so a larger one would be read and tried in vain.
            if self.from.epoch.id.is_none() {
                self.stream.experience.lock().window = self.updates.len() + 1;
            }
            return Ok(None);
        }
        let mut agreed =
            self.stream.ask(self.stream.store.agree_on_skips(to, earlier.clone())).await?;
        agreed.retain(|position| *position > self.from.position);
        // Another batch that ends there leaves out other entries, and may yet commit.
        let is_alone = self.updates.is_empty() && earlier.is_empty();
        if agreed != earlier && !is_alone {
            self.cut_before(last);
            return Ok(None);
        }
        Ok(Some(to))
    }

    /// One row for each key, in the order of the keys. The updates of keys that are kept `apart` get a
    /// row each. `None` if the batch had to be cut before an update that cannot be merged.
    fn merge(&mut self, apart: impl Fn(&StorageKey) -> bool) -> Option<Vec<Row<K, U>>> {
        let mut rows = HashMap::<(usize, Option<Position>), Row<K, U>>::default();
        let unmerged = self.updates.iter().find(|Update { position, key, value }| {
            let place = (*key, apart(&self.keys[*key]).then_some(*position));
            let Some(row) = rows.get_mut(&place) else {
                let (text, value, sole) =
                    (self.keys[*key].clone(), (*value).clone(), Some(*position));
                rows.insert(place, Row { text, value, sole });
                return false;
            };
            row.sole = None;
            let Some(merge) = &self.flusher.merge else {
                row.value.1 = value.1.clone();
                return false;
            };
            let merged =
                catch_unwind(AssertUnwindSafe(|| merge(&mut row.value.1, value.1.clone())));
            !merged.unwrap_or(false)
        });
        let Some(position) = unmerged.map(|update| update.position) else {
            let mut rows: Vec<_> = rows.into_values().collect();
            rows.sort_unstable_by(|a, b| (&a.text, a.sole).cmp(&(&b.text, b.sole)));
            return Some(rows);
        };
        self.cut_before(position);
        None
    }

    /// Skips the updates that the sink refuses in a dry run. Returns whether there were any.
    async fn find_refusals(&mut self) -> Result<bool, Error> {
        let flusher = self.flusher;
        let mut apart = self.stream.experience.lock().suspects.clone();
        loop {
            let Some(rows) = self.merge(|key| apart.contains(key)) else { continue };
            let (places, values): (Vec<_>, _) =
                rows.into_iter().map(|row| ((row.text, row.sole), row.value)).unzip();
            let refusals = flusher.call_sink(async { Ok(flusher.sink.dry_run(values).await?) });
            let (mut skips, mut is_exact) = (Skips::new(), true);
            for (index, cause) in refusals.await.map_err(|error| self.give_up(error))? {
                let Some((key, sole)) = places.get(index) else { continue };
                self.stream.experience.lock().suspect(key);
                match sole {
                    Some(position) => {
                        skips.insert(*position, SinkError::refused(cause).reason());
                    }
                    // Only some of its updates may be at fault.
                    None => is_exact &= !apart.insert(key.clone()),
                }
            }
            if is_exact {
                let has_found = !skips.is_empty();
                self.stream.experience.lock().expects_refusals = has_found;
                self.skip(skips);
                return Ok(has_found);
            }
        }
    }

    fn give_up(&self, error: SinkError) -> Error {
        self.note(&error);
        self.flusher.sink_failed(error)
    }

    fn note(&self, error: &SinkError) {
        let experience = &mut *self.stream.experience.lock();
        experience.last_fault = Some(error.fault);
        // A batch that is too large for `sink_timeout` would be so for ever.
        if error.fault == Fault::Slow {
            experience.window = self.updates.len().div_ceil(2).max(1);
        }
    }

    async fn call_write(&self, to: Position, rows: Vec<Row<K, U>>) -> Result<(), SinkError> {
        let (flusher, count) = (self.flusher, rows.len());
        let updates = rows.into_iter().map(|row| row.value).collect();
        let (from, to) = (self.from.to_stored(), self.from.advance(to).to_stored());
        let batch = Batch::new(self.stream.name_in(self.from.epoch), from, to, updates);
        let written = flusher.call_sink(async { flusher.sink.write(batch).await }).await;
        written.inspect_err(|error| self.note(error))?;
        flusher.tally.written(count);
        let experience = &mut *self.stream.experience.lock();
        experience.last_fault = None;
        experience.window = experience.largest_window.min(experience.window.saturating_mul(2));
        if self.skips.is_empty() && !experience.suspects.is_empty() {
            for update in &self.updates {
                experience.suspects.remove(&self.keys[update.key]);
            }
        }
        Ok(())
    }
}
