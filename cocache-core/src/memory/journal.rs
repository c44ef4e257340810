//! A journal's stream in memory. It ends with the process, so it is for tests and examples.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use cocache_api::{
    Append, AppendLimits, Appended, CounterState, CounterTicket, Epoch, Error, Flushed, Increment,
    JournalEntry, JournalStream, Position, PutError, ReadLimits, Replayed, StreamId, StreamState,
    Token, TtlAt,
};
use parking_lot::{Mutex, MutexGuard};

use super::encoding::Encoding;
use crate::{Clock, settings::require};

/// Updates need not be encoded here, so each is taken to need this much.
const ENTRY_BYTES: u64 = 100;

/// By their names.
pub(super) type Streams<V> = Mutex<HashMap<String, Arc<Mutex<Stream<V>>>>>;

pub(super) struct Stream<V> {
    /// How many streams its journal has, once that is fixed.
    count: Option<u16>,
    /// Of the waiting entries, and of the counters.
    owner: String,
    /// Nothing is ever lost in part, so there is only one.
    epoch: Epoch,
    /// The last id of an entry, or number of a ticket.
    serial: u64,
    acknowledged: Position,
    lease: Option<(Token, TtlAt)>,
    entries: BTreeMap<Position, Entry<V>>,
    /// By the position of the batch that leaves them out.
    skips: BTreeMap<Position, Vec<Position>>,
    dead_letters: BTreeMap<Position, Entry<V>>,
    counters: HashMap<Arc<str>, (Counter, TtlAt)>,
}

struct Entry<V> {
    append: Append<V>,
    at: SystemTime,
    reason: Option<String>,
    in_doubt: bool,
}

enum Counter {
    Starting(CounterTicket),
    Total(i64),
}

impl<V> Stream<V> {
    fn new() -> Self {
        Self {
            count: None,
            owner: String::new(),
            epoch: Epoch { number: 1, id: Some(RandomState::new().hash_one(())) },
            serial: 0,
            acknowledged: Position::START,
            lease: None,
            entries: BTreeMap::new(),
            skips: BTreeMap::new(),
            dead_letters: BTreeMap::new(),
            counters: HashMap::new(),
        }
    }

    /// An even number, as an entry's id has to be.
    fn next_serial(&mut self) -> u64 {
        self.serial += 2;
        self.serial
    }

    fn push(&mut self, append: Append<V>, at: SystemTime) {
        let position = Position::new(self.epoch.number, self.next_serial());
        self.entries.insert(position, Entry { append, at, reason: None, in_doubt: false });
    }

    fn append(&mut self, append: Append<V>, limits: AppendLimits, now: SystemTime) -> Appended {
        let (length, letters) = (self.entries.len() as u64, self.dead_letters.len() as u64);
        if length >= limits.length || (length + letters) * ENTRY_BYTES >= limits.bytes {
            return Appended::Full;
        }
        let mut appended = Appended::Stored;
        if let Some((key, amount)) = &append.increment {
            let Some((Counter::Total(total), _)) = self.counter(key, now) else {
                return Appended::Cold;
            };
            let Some(sum) = total.checked_add(*amount) else { return Appended::Overflow };
            (*total, appended) = (sum, Appended::Counted(sum));
        }
        self.push(append, now);
        appended
    }

    fn counter(&mut self, key: &str, now: SystemTime) -> Option<&mut (Counter, TtlAt)> {
        self.counters.get_mut(key).filter(|(_, expiry)| !expiry.is_expired(now))
    }

    fn make_cold(&mut self, key: Option<&Arc<str>>) {
        if let Some(key) = key {
            self.counters.remove(key);
        }
    }
}

impl<V> Entry<V> {
    fn counter(&self) -> Option<&Arc<str>> {
        self.append.increment.as_ref().map(|(key, _)| key)
    }
}

pub(super) struct MemoryStream<V, S> {
    stream: Arc<Mutex<Stream<S>>>,
    id: StreamId,
    clock: Clock,
    encoding: Arc<dyn Encoding<V, S>>,
}

impl<V, S> MemoryStream<V, S> {
    pub(super) fn open(
        streams: &Streams<S>,
        id: StreamId,
        clock: Clock,
        encoding: Arc<dyn Encoding<V, S>>,
    ) -> Self {
        let new = || Arc::new(Mutex::new(Stream::new()));
        let stream = Arc::clone(streams.lock().entry(id.to_string()).or_insert_with(new));
        Self { stream, id, clock, encoding }
    }

    /// Fails if the stream belongs to a journal with other settings.
    fn lock(&self) -> Result<MutexGuard<'_, Stream<S>>, Error> {
        let (mut stream, StreamId { count, owner, .. }) = (self.stream.lock(), &self.id);
        let (fixed, holder) = (stream.count.unwrap_or(*count), &stream.owner);
        require(
            fixed == *count,
            format_args!("the journal has {fixed} `streams`, which cannot be changed"),
        )?;
        require(
            stream.entries.is_empty() || owner.is_empty() || holder.is_empty() || holder == owner,
            format_args!(
                "a journal of this name holds {holder}; give this one a `name` of its own"
            ),
        )?;
        if !owner.is_empty() && stream.owner != *owner {
            // The counters are the last owner's.
            stream.counters.clear();
            stream.owner.clone_from(owner);
        }
        Ok(stream)
    }

    fn decode(&self, (position, entry): (&Position, &Entry<S>)) -> JournalEntry<V> {
        let Append { update, version, .. } = &entry.append;
        let mut decoded = JournalEntry::new(*position, *version, self.encoding.decode(update));
        (decoded.counter, decoded.reason) = (entry.counter().cloned(), entry.reason.clone());
        decoded.in_doubt = entry.in_doubt;
        decoded
    }

    fn after(&self, ttl: Duration) -> TtlAt {
        TtlAt::at(ttl, Duration::ZERO, self.clock.now(), 0)
    }
}

#[async_trait]
impl<V: Send + Sync, S: Send + Sync> JournalStream<V> for MemoryStream<V, S> {
    async fn claim(&self) -> Result<(), Error> {
        self.lock()?.count = Some(self.id.count);
        Ok(())
    }

    async fn append(
        &self,
        entries: Vec<Append<V>>,
        limits: AppendLimits,
    ) -> Result<Vec<Appended>, PutError> {
        let (mut stream, now) = (self.lock().map_err(PutError::not_applied)?, self.clock.now());
        stream.count = Some(self.id.count);
        let append = |entry: Append<V>| match self.encoding.encode(entry.update) {
            Ok(update) => {
                let mut encoded = Append::new(update, entry.version);
                encoded.increment = entry.increment;
                stream.append(encoded, limits, now)
            }
            Err(cause) => Appended::Invalid(cause),
        };
        Ok(entries.into_iter().map(append).collect())
    }

    async fn state(&self) -> Result<StreamState, Error> {
        let (stream, mut state) = (self.lock()?, StreamState::default());
        let age = |entry: &Entry<S>| self.clock.now().duration_since(entry.at).unwrap_or_default();
        state.length = stream.entries.len() as u64;
        state.bytes = state.length * ENTRY_BYTES;
        state.oldest =
            stream.entries.first_key_value().map(|(position, entry)| (*position, age(entry)));
        state.oldest_epoch = state.oldest.map(|_| stream.epoch);
        state.newest = Position::new(stream.epoch.number, stream.serial);
        state.acknowledged = stream.acknowledged;
        state.dead_letters = stream.dead_letters.len() as u64;
        state.dead_bytes = state.dead_letters * ENTRY_BYTES;
        Ok(state)
    }

    async fn lease(&self, token: Token, ttl: Duration) -> Result<bool, Error> {
        let lease = &mut self.lock()?.lease;
        let is_free = lease
            .is_none_or(|(holder, expiry)| holder == token || expiry.is_expired(self.clock.now()));
        if is_free {
            *lease = Some((token, self.after(ttl)));
        }
        Ok(is_free)
    }

    async fn release(&self, token: Token) -> Result<(), Error> {
        self.lock()?.lease.take_if(|(holder, _)| *holder == token);
        Ok(())
    }

    async fn read(&self, epoch: Epoch, limits: ReadLimits) -> Result<Vec<JournalEntry<V>>, Error> {
        let stream = self.lock()?;
        let fitting = usize::try_from(limits.bytes.div_ceil(ENTRY_BYTES)).unwrap_or(usize::MAX);
        let count = if epoch == stream.epoch { limits.count.min(fitting) } else { 0 };
        Ok(stream.entries.iter().take(count).map(|it| self.decode(it)).collect())
    }

    async fn agree_on_skips(
        &self,
        to: Position,
        proposal: Vec<Position>,
    ) -> Result<Vec<Position>, Error> {
        Ok(self.lock()?.skips.entry(to).or_insert(proposal).clone())
    }

    async fn acknowledge(&self, epoch: Epoch, entries: Vec<Flushed>) -> Result<(), Error> {
        let mut stream = self.lock()?;
        for Flushed { position, counter, reason, in_doubt, .. } in entries {
            let removed = (epoch == stream.epoch).then(|| stream.entries.remove(&position));
            let Some(entry) = removed.flatten() else {
                stream.make_cold(counter.as_ref());
                continue;
            };
            stream.acknowledged = position;
            stream.skips.remove(&position.skipping());
            if reason.is_some() {
                stream.make_cold(counter.as_ref());
                stream.dead_letters.insert(position, Entry { reason, in_doubt, ..entry });
            }
        }
        Ok(())
    }

    async fn dead_letters(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<V>>, Error> {
        let letters = &self.lock()?.dead_letters;
        Ok(letters
            .range((Excluded(after), Unbounded))
            .take(count)
            .map(|it| self.decode(it))
            .collect())
    }

    async fn replay(&self, position: Position, force: bool) -> Result<Replayed, Error> {
        let mut stream = self.lock()?;
        if !force && stream.dead_letters.get(&position).is_some_and(|letter| letter.in_doubt) {
            return Ok(Replayed::InDoubt);
        }
        let Some(letter) = stream.dead_letters.remove(&position) else {
            return Ok(Replayed::Absent);
        };
        stream.make_cold(letter.counter());
        stream.push(letter.append, self.clock.now());
        Ok(Replayed::Done)
    }

    async fn discard(&self, position: Position) -> Result<bool, Error> {
        Ok(self.lock()?.dead_letters.remove(&position).is_some())
    }

    async fn counter(&self, key: Arc<str>, ttl: Duration) -> Result<CounterState, Error> {
        let (mut stream, now) = (self.lock()?, self.clock.now());
        let ticket = match stream.counter(&key, now) {
            Some((Counter::Total(total), _)) => return Ok(CounterState::Total(*total)),
            Some((Counter::Starting(ticket), _)) => *ticket,
            None => CounterTicket(stream.next_serial()),
        };
        // Only before the table would grow, so that this costs each start a constant on average.
        if stream.counters.len() == stream.counters.capacity() {
            stream.counters.retain(|_, (_, expiry)| !expiry.is_expired(now));
        }
        stream.counters.insert(key, (Counter::Starting(ticket), self.after(ttl)));
        Ok(CounterState::Cold { ticket, may_have_increments: !stream.entries.is_empty() })
    }

    async fn increments(&self, key: Arc<str>) -> Result<Vec<Increment>, Error> {
        let stream = self.lock()?;
        let increment = |(position, entry): (&Position, &Entry<S>)| {
            let (_, amount) = entry.append.increment.as_ref().filter(|(own, _)| *own == key)?;
            Some(Increment::new(stream.epoch, *position, *amount))
        };
        Ok(stream.entries.iter().filter_map(increment).collect())
    }

    async fn start_counter(
        &self,
        key: Arc<str>,
        ticket: CounterTicket,
        total: i64,
        ttl: Duration,
    ) -> Result<Option<i64>, Error> {
        let mut stream = self.lock()?;
        let Some(counter) = stream.counter(&key, self.clock.now()) else { return Ok(None) };
        Ok(match counter.0 {
            Counter::Total(total) => Some(total),
            Counter::Starting(own) if own == ticket => {
                *counter = (Counter::Total(total), self.after(ttl));
                Some(total)
            }
            Counter::Starting(_) => None,
        })
    }

    async fn reset_counters(&self) -> Result<(), Error> {
        self.lock()?.counters.clear();
        Ok(())
    }
}
