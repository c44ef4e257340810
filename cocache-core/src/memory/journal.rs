//! A journal's stream in memory. It ends with the process, so it is for tests and examples.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_trait::async_trait;
use cocache_api::{
    Append, AppendLimits, Appended, CounterStart, CounterState, Error, ErrorKind, JournalEntry,
    JournalStream, Position, PutError, StreamId, StreamState, Token, TtlAt,
};
use parking_lot::Mutex;

use super::encoding::Encoding;
use crate::{Clock, settings::require};

/// By their names.
pub(super) type Streams<V> = Mutex<HashMap<String, Arc<Mutex<Stream<V>>>>>;

pub(super) struct Stream<V> {
    /// How many streams its journal has, once it has been written.
    count: Option<u16>,
    epoch: u64,
    last_id: u64,
    acknowledged: Position,
    generation: u64,
    lease: Option<(Token, TtlAt)>,
    entries: BTreeMap<Position, Entry<V>>,
    dead_letters: BTreeMap<Position, Entry<V>>,
    counters: HashMap<Arc<str>, (i64, TtlAt)>,
}

struct Entry<V> {
    append: Append<V>,
    at: SystemTime,
    reason: Option<String>,
}

impl<V> Stream<V> {
    fn push(&mut self, append: Append<V>, at: SystemTime) {
        self.last_id += 2;
        self.entries
            .insert(Position::new(self.epoch, self.last_id), Entry { append, at, reason: None });
    }

    fn append(&mut self, append: Append<V>, limit: u64, now: SystemTime) -> Appended {
        if self.entries.len() as u64 >= limit {
            return Appended::Full;
        }
        let mut appended = Appended::Stored;
        if let Some((key, amount)) = &append.increment {
            let Some(total) = self.total(key, now) else { return Appended::Cold };
            let Some(sum) = total.checked_add(*amount) else { return Appended::Overflow };
            (*total, appended) = (sum, Appended::Counted(sum));
        }
        self.push(append, now);
        appended
    }

    fn total(&mut self, key: &str, now: SystemTime) -> Option<&mut i64> {
        self.counters
            .get_mut(key)
            .filter(|(_, expiry)| !expiry.is_expired(now))
            .map(|(total, _)| total)
    }

    fn counter(&mut self, key: &str, now: SystemTime) -> CounterState {
        let cold = CounterState::Cold(self.generation);
        self.total(key, now).map_or(cold, |total| CounterState::Total(*total))
    }

    fn next_generation(&mut self) {
        self.generation += 1;
        self.counters.clear();
    }
}

pub(super) struct MemoryStream<V> {
    stream: Arc<Mutex<Stream<V>>>,
    count: u16,
    clock: Clock,
    encoding: Encoding<V>,
}

impl<V> MemoryStream<V> {
    pub(super) fn open(
        streams: &Streams<V>,
        id: &StreamId,
        clock: Clock,
        encoding: Encoding<V>,
    ) -> Self {
        let new = || {
            // From the date, so that it is later than any that a sink has from an earlier process.
            let micros = clock.now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
            let epoch = u64::try_from(micros).unwrap_or(u64::MAX);
            let (count, last_id, acknowledged, generation, lease, entries, dead_letters, counters) =
                Default::default();
            Arc::new(Mutex::new(Stream {
                count,
                epoch,
                last_id,
                acknowledged,
                generation,
                lease,
                entries,
                dead_letters,
                counters,
            }))
        };
        Self {
            stream: Arc::clone(streams.lock().entry(id.to_string()).or_insert_with(new)),
            count: id.count,
            clock,
            encoding,
        }
    }

    fn check_count(&self, stream: &Stream<V>) -> Result<(), Error> {
        let count = stream.count.unwrap_or(self.count);
        require(
            count == self.count,
            format_args!("the journal has {count} `streams`, which cannot be changed"),
        )
    }

    fn after(&self, ttl: Duration) -> TtlAt {
        TtlAt::at(ttl, Duration::ZERO, self.clock.now(), 0)
    }
}

fn page<V>(
    entries: &BTreeMap<Position, Entry<V>>,
    after: Position,
    count: usize,
) -> Vec<JournalEntry<V>> {
    let copy = |(position, Entry { append, reason, .. }): (&Position, &Entry<V>)| {
        let mut entry =
            JournalEntry::new(*position, append.version, Ok(Arc::clone(&append.update)));
        entry.reason.clone_from(reason);
        entry
    };
    entries.range((Excluded(after), Unbounded)).take(count).map(copy).collect()
}

#[async_trait]
impl<V: Send + Sync> JournalStream<V> for MemoryStream<V> {
    async fn append(
        &self,
        entries: Vec<Append<V>>,
        limits: AppendLimits,
    ) -> Result<Vec<Appended>, PutError> {
        let (mut stream, now) = (self.stream.lock(), self.clock.now());
        self.check_count(&stream).map_err(PutError::not_applied)?;
        stream.count = Some(self.count);
        let append = |mut entry: Append<V>| match self.encoding.value(entry.update) {
            Ok(update) => {
                entry.update = update;
                stream.append(entry, limits.length, now)
            }
            Err(cause) => Appended::Invalid(cause),
        };
        Ok(entries.into_iter().map(append).collect())
    }

    async fn state(&self) -> Result<StreamState, Error> {
        let (stream, mut state) = (self.stream.lock(), StreamState::default());
        self.check_count(&stream)?;
        let age = |entry: &Entry<V>| self.clock.now().duration_since(entry.at).unwrap_or_default();
        state.length = stream.entries.len() as u64;
        state.oldest =
            stream.entries.first_key_value().map(|(position, entry)| (*position, age(entry)));
        state.newest = Position::new(stream.epoch, stream.last_id);
        state.dead_letters = stream.dead_letters.len() as u64;
        Ok(state)
    }

    async fn lease(&self, token: Token, ttl: Duration) -> Result<bool, Error> {
        let lease = &mut self.stream.lock().lease;
        let is_free = lease
            .is_none_or(|(holder, expiry)| holder == token || expiry.is_expired(self.clock.now()));
        if is_free {
            *lease = Some((token, self.after(ttl)));
        }
        Ok(is_free)
    }

    async fn release(&self, token: Token) -> Result<(), Error> {
        self.stream.lock().lease.take_if(|(holder, _)| *holder == token);
        Ok(())
    }

    async fn read(&self, after: Position, count: usize) -> Result<Vec<JournalEntry<V>>, Error> {
        Ok(page(&self.stream.lock().entries, after, count))
    }

    async fn acknowledge(&self, position: Position, reason: String) -> Result<(), Error> {
        let mut stream = self.stream.lock();
        if let Some((at, entry)) =
            position.skipped().and_then(|at| stream.entries.remove_entry(&at))
        {
            stream.dead_letters.insert(at, Entry { reason: Some(reason), ..entry });
            stream.next_generation();
        }
        stream.entries = stream.entries.split_off(&position.skipping());
        stream.acknowledged = stream.acknowledged.max(position);
        Ok(())
    }

    async fn dead_letters(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<V>>, Error> {
        Ok(page(&self.stream.lock().dead_letters, after, count))
    }

    async fn replay(&self, position: Position) -> Result<bool, Error> {
        let mut stream = self.stream.lock();
        let Some(entry) = stream.dead_letters.remove(&position) else { return Ok(false) };
        stream.push(entry.append, self.clock.now());
        stream.next_generation();
        Ok(true)
    }

    async fn discard(&self, position: Position) -> Result<bool, Error> {
        Ok(self.stream.lock().dead_letters.remove(&position).is_some())
    }

    async fn counter(&self, key: Arc<str>) -> Result<CounterState, Error> {
        Ok(self.stream.lock().counter(&key, self.clock.now()))
    }

    async fn start_counter(
        &self,
        key: Arc<str>,
        start: CounterStart,
    ) -> Result<CounterState, Error> {
        let (mut stream, now) = (self.stream.lock(), self.clock.now());
        match stream.counter(&key, now) {
            CounterState::Cold(generation) if generation == start.generation => {}
            other => return Ok(other),
        }
        if stream.acknowledged > start.position {
            return Ok(CounterState::Trimmed(stream.acknowledged));
        }
        let later = stream.entries.range((Excluded(start.position), Unbounded));
        let mut amounts = later
            .filter_map(|(_, entry)| entry.append.increment.as_ref())
            .filter(|(own, _)| *own == key);
        let total = amounts.try_fold(start.total, |total, (_, amount)| total.checked_add(*amount));
        let total =
            total.ok_or_else(|| Error::new(ErrorKind::TooLarge, "the counter would overflow"))?;
        // Only before the table would grow, so that this costs each start a constant on average.
        if stream.counters.len() == stream.counters.capacity() {
            stream.counters.retain(|_, (_, expiry)| !expiry.is_expired(now));
        }
        stream.counters.insert(key, (total, self.after(start.ttl)));
        Ok(CounterState::Total(total))
    }
}
