//! One read, from its local misses to their answers.
//!
//! Callers who miss one key at once share a *flight*. The first leads it and fetches the entry, and the
//! others wait. A waiter who cannot use the outcome joins the next flight, or leads it.

use std::{
    mem::take,
    sync::{Arc, LazyLock},
    time::Duration,
};

use cocache_api::{__validity::Lineage, BoxFuture, CacheValue, ErrorKind, Loaded, Stored, Tick};
use foldhash::HashSet;
use futures_util::{FutureExt, future::Either};
use parking_lot::Mutex;
use smallvec::smallvec;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    caller::{Basis, Caller, Joined},
    database::{Borrower, Offer, Turn},
    fetch::{Fetch, Fetcher, IfLeased},
    flights::{FailedLoad, Flight, Flights, Outcome, Role},
    grace::Grace,
    job::{Answers, Job},
    loader::{Failure, KeyLoad, Loader},
    reentry::Enclosing,
    refresh::Refreshes,
};
use crate::{
    clock::later,
    derived::{EntryInput, InputRead, Inputs, Needs},
    fresh::Scope,
    key::{PerKey, StorageKey, Target},
    local::{Declared, Found, Keep, Provenance, Stamp, ValueTags, lineage},
    observe::Count,
    tasks::{Unstoppable, boxed},
    transaction,
};

/// After this many leaders that failed or whose result it could not use, each waiter loads for
/// itself. Electing on and on would make the last of them wait for as many loads as there are waiters.
const ELECTIONS: u8 = 2;

/// One for each key of a read. `None` is a miss by a caller that has nothing to load from.
pub(crate) type Entries<V> = PerKey<Option<Found<V>>>;

/// A load that goes on without its caller, or one that ends with it.
type Loading<'a, V> = Either<
    Unstoppable<'a, Result<Answers<V>, Failure>>,
    BoxFuture<'a, Result<Answers<V>, Failure>>,
>;

pub(crate) struct Reader<V> {
    flights: Flights<V>,
    /// For reads on the basis of the source alone. Among the others, they would rarely find one to share.
    source_flights: Flights<V>,
    /// Two batches that join at the same moment could each lead some keys, and give way to each other for ever.
    joining_once: Mutex<()>,
    refreshes: Refreshes<V>,
    fetcher: Arc<Fetcher<V>>,
}

impl<V: Send + Sync + 'static> Reader<V> {
    pub(crate) fn new(fetcher: Fetcher<V>) -> Self {
        let (flights, source_flights, joining_once) = Default::default();
        let (refreshes, fetcher) = (Refreshes::new(), fetcher.into());
        Self { flights, source_flights, joining_once, refreshes, fetcher }
    }

    /// The keys of `misses` are distinct. `of_value` gives each entry more tags.
    ///
    /// A plain read has no outer load, transaction, fresh scope or grace. It only makes its `Caller`,
    /// and goes on in [`Read::run`].
    pub(crate) async fn read(
        &self,
        misses: &[Target],
        of_value: Option<ValueTags<V>>,
        loader: &Loader<'_, V>,
    ) -> Result<Entries<V>, Failure> {
        let Fetcher { lookup, input, local, settings, tasks, monitor, .. } = &*self.fetcher;
        let outer_load = Inputs::begin_read();
        // A cache with nothing to load from holds the only copy, and is read as ever.
        let is_in_transaction = transaction::is_open() && loader.loads();
        let scope =
            if settings.fresh { Some(Scope::for_declared_read()) } else { Scope::current() };
        let scope = scope.filter(|_| !is_in_transaction && !misses.is_empty());
        let needs = outer_load.as_ref().map(InputRead::needs);
        let caller = self.caller(loader, needs, scope.as_deref(), misses.len()).await;
        if let Some(outer_load) = &outer_load {
            input.watch(outer_load, misses);
        }
        let caller = caller?;
        let entries = smallvec![None; misses.len()];
        let mut read = Read {
            reader: self,
            misses,
            of_value,
            loader,
            caller,
            scope,
            entries,
            has_guessed: false,
        };

        if is_in_transaction {
            boxed(|| read.run_in_transaction()).await?;
        } else {
            tasks.worker.follow_caller();
            if caller.is_fresh && lookup.usage.is_derived() {
                let copy =
                    |miss: &Target| local.validity_of(local.bare(&miss.key))?.lineage.clone();
                boxed(|| read.catch_up_with(misses.iter().filter_map(copy).collect())).await;
            }
            if read.has_grace() {
                boxed(|| read.run_with_grace()).await?;
            } else {
                read.run().await?;
            }
        }
        // A transaction's answers come without their tags, so that read stays unanswered.
        if let Some(outer_load) = outer_load.filter(|_| !is_in_transaction) {
            if read.scope.is_some_and(|scope| scope.is_declared) {
                outer_load.note_declared_fresh(monitor.name());
            }
            let misses_count = !caller.loads && input.misses_count() && !read.has_guessed;
            input.answer(outer_load, misses, &read.entries, misses_count);
        }
        Ok(read.entries)
    }

    /// The entry that is `stored` under `key`, if its tags and dependencies match and it has not expired.
    pub(crate) async fn entry_of(
        &self,
        key: StorageKey,
        stored: Stored<V>,
    ) -> Option<CacheValue<V>> {
        self.fetcher.lookup.entry_of(Target { key, tags: Vec::new() }, stored).await
    }

    /// The entry that says "missing", if the key filter knows that the source lacks the key.
    pub(crate) fn ask_filter(&self, target: &Target) -> Option<CacheValue<V>> {
        let Fetcher { local, expiry, monitor, .. } = &*self.fetcher;
        local.rules_out(target).then(|| {
            monitor.add(Count::FilteredReads, 1);
            expiry.entry(None, None)
        })
    }

    /// Finds out what a read of so many `keys` may rest on. One in a fresh `scope` waits for the bus here.
    /// `needs` are those of the load around it, if there is one.
    async fn caller(
        &self,
        loader: &Loader<'_, V>,
        needs: Option<Needs>,
        scope: Option<&Scope>,
        keys: usize,
    ) -> Result<Caller, Failure> {
        let Fetcher { lookup, input, local, settings, entropy, monitor, .. } = &*self.fetcher;
        // A read is taken off its local copies only by a cache that is off, a fresh scope, an outer
        // load or a transaction.
        let (loads, mut basis) = (loader.loads(), Basis::Copies);
        // A miss would be no true answer to a caller who has nothing to load from.
        if local.is_off() && loads {
            basis = Basis::Source;
        } else if let Some(scope) = scope {
            monitor.add(Count::FreshReads, keys);
            let caught_up = lookup.catch_up.run(scope).await;
            monitor.add(Count::FreshBypasses, if caught_up.is_err() { keys } else { 0 });
            basis = match caught_up {
                // An instance that is just subscribing again has yet to drop what it may have missed.
                Ok(_) if local.max_read_age().is_some() => Basis::Store,
                Ok(basis) => basis,
                Err(_) if loads && !settings.strict => Basis::Source,
                Err(error) => return Err(Failure::ForAll(error)),
            };
        }
        let may_be_late = lookup.reads.is_some() || (settings.has_peers && loads);
        let basis = match basis {
            // The local tier has the only copy.
            Basis::Store if !may_be_late => Basis::Copies,
            Basis::Copies if needs.is_some_and(|it| it.store) && may_be_late => Basis::Store,
            basis => basis,
        };
        Ok(Caller {
            id: entropy.serial(),
            loads,
            basis,
            is_fresh: scope.is_some(),
            has_waited: false,
            tags: local.tag_snapshot(),
            wants_digests: needs.is_some_and(|it| it.digests) && input.has_digests(),
            is_in_load: needs.is_some(),
        })
    }
}

/// A key without an answer yet.
#[derive(Clone, Copy)]
struct OpenKey {
    position: usize,
    /// How many flights have brought it none.
    elections: u8,
    /// Whether the last leader's load failed.
    has_failed: bool,
}

impl OpenKey {
    fn new(position: usize) -> Self {
        Self { position, elections: 0, has_failed: false }
    }

    /// The flight that a key meets first may be older than its read. Any later one is not.
    fn waits_for<V>(self, flight: &Flight<V>) -> Joined {
        Joined { leader: flight.leader(), is_younger: self.elections > 0 }
    }

    fn after(self, has_failed: bool) -> Self {
        Self { position: self.position, elections: self.elections.saturating_add(1), has_failed }
    }
}

/// The open keys, by the part that the reader plays for each.
struct Roles<V> {
    leading: PerKey<Job<V>>,
    waiting: Vec<(OpenKey, Arc<Flight<V>>)>,
    alone: PerKey<Job<V>>,
    /// Keys that it would lead, if its loader could be called more than once.
    put_off: Vec<OpenKey>,
}

impl<V> Default for Roles<V> {
    fn default() -> Self {
        Self {
            leading: PerKey::new(),
            waiting: Vec::new(),
            alone: PerKey::new(),
            put_off: Vec::new(),
        }
    }
}

struct Read<'a, 'l, V> {
    reader: &'a Reader<V>,
    misses: &'a [Target],
    of_value: Option<ValueTags<V>>,
    loader: &'a Loader<'l, V>,
    caller: Caller,
    /// `None` unless it is fresh.
    scope: Option<Arc<Scope>>,
    entries: Entries<V>,
    /// Whether it has taken a failure of the store for a miss.
    has_guessed: bool,
}

impl<'a, V: Send + Sync + 'static> Read<'a, '_, V> {
    async fn run(&mut self) -> Result<(), Failure> {
        let is_once = matches!(self.loader, Loader::BorrowedOnce(_));
        let if_leased = if is_once { IfLeased::LoadInOneCall } else { IfLeased::Wait };
        let mut roles = Roles::default();
        // Failing loads could keep such a read in a queue for any time.
        let queued_since = self.caller.never_loads_alone().then(Instant::now);
        self.join((0..self.misses.len()).map(OpenKey::new), &mut roles)?;
        for round in 1_usize.. {
            // A batch finishes what it leads before it waits, so two batches cannot wait in a circle.
            self.fetch(&mut roles.leading, if_leased).await?;
            if roles.waiting.is_empty() && roles.alone.is_empty() {
                break;
            }
            self.fetch(&mut roles.alone, IfLeased::Load).await?;
            let mut open = take(&mut roles.put_off);
            open.extend(boxed(|| self.wait(take(&mut roles.waiting))).await?);
            if round >= ELECTIONS.into() && !open.is_empty() {
                queued_since.map_or(Ok(()), |since| self.check_patience(since))?;
            }
            self.caller.has_waited = true;
            self.join(open.into_iter(), &mut roles)?;
        }
        Ok(())
    }

    fn check_patience(&self, since: Instant) -> Result<(), Failure> {
        let Fetcher { settings, monitor, .. } = self.fetcher();
        if since.elapsed() >= settings.load_timeout {
            let cause = "this read had to bypass the cache, and waited longer than `load_timeout` for its turn at the source";
            return Err(Failure::ForAll(monitor.error(ErrorKind::Timeout, cause)));
        }
        Ok(())
    }

    /// Joins each key's flight, or starts one.
    fn join(
        &mut self,
        open: impl Iterator<Item = OpenKey>,
        roles: &mut Roles<V>,
    ) -> Result<(), Failure> {
        let (Fetcher { local, settings, .. }, enclosing) = (self.fetcher(), Enclosing::current());
        // This is only for the macro's batch loader. A plain miss becomes the leader of a new flight.
        let waits_once =
            matches!(self.loader, Loader::BorrowedOnce(_)) && self.may_wait(&enclosing);
        let joining = waits_once.then(|| self.reader.joining_once.lock());
        for open in open {
            let target @ Target { key, .. } = &self.misses[open.position];
            self.check_reentry(&enclosing, key)?;
            // Such a read has yet to ask the local tier.
            if (self.caller.is_fresh || self.caller.is_in_load) && self.answer_locally(open) {
                continue;
            }
            // Trust is read before the stamp, or an eviction and the heartbeat after it could both pass
            // in between. A flight whose waiters have given up on it is too old in any case.
            let max_age = local.max_read_age().unwrap_or(Duration::MAX).min(settings.load_timeout);
            // Taken before anything is read, so that any later eviction of the key voids the local fill.
            let stamp = local.stamp(key);
            let job = |leader| Job::new(open.position, target, stamp, leader);
            if self.has_waited_enough(open) {
                roles.alone.push(job(None));
                continue;
            }
            let admits = |found: &Found<V>| {
                !self.caller.must_ask_store()
                    && self.admits(open, found)
                    && self.inputs_stand(found)
            };
            let (flights, flight_stamp, max_age) = match self.caller.basis {
                // It shares only a load that began after it, so nothing can have outdated that.
                Basis::Source => {
                    (&self.reader.source_flights, Stamp::default(), settings.load_timeout)
                }
                _ => (&self.reader.flights, stamp, max_age),
            };
            match flights.join(key, flight_stamp, self.caller, max_age, admits) {
                // The flight before this one may have finished since the local tier was asked. Its
                // copy is not passed on to waiters, since it may be older than the stamp.
                Role::Leader(leader) => match self.copy(open) {
                    Some(found) => self.local_hit(open, found),
                    None => roles.leading.push(job(Some(leader))),
                },
                Role::Answered(found) => {
                    self.local_hit(open, Found { provenance: Provenance::Local, ..found });
                }
                Role::Waiter(_) if !self.may_wait(&enclosing) => roles.leading.push(job(None)),
                Role::Waiter(flight) => roles.waiting.push((open, flight)),
            }
        }
        // Its one call has to wait until it can be made for all keys that are left.
        if joining.is_some() && !roles.waiting.is_empty() {
            let open = |job: Job<V>| OpenKey::new(job.position).after(false);
            roles.put_off.extend(roles.leading.drain(..).map(open));
        }
        Ok(())
    }

    /// A loader that can be called only once loads nothing while it waits, since a flight that failed would
    /// need a second call. So it waits only to keep a flood off the source, and not inside a load, where it
    /// may have to end a circle with a call.
    fn may_wait(&self, enclosing: &Enclosing) -> bool {
        !matches!(self.loader, Loader::BorrowedOnce(_))
            || (self.caller.never_loads_alone() && enclosing.is_empty())
    }

    /// Whether to load the key without regard to others.
    fn has_waited_enough(&self, open: OpenKey) -> bool {
        // A fresh read may have had to refuse the first flight.
        let elections = ELECTIONS + u8::from(self.caller.is_fresh);
        open.elections >= elections && !self.caller.never_loads_alone()
    }

    /// The key's local copy, if this caller may have it.
    fn copy(&self, open: OpenKey) -> Option<Found<V>> {
        let (local, key) = (&self.fetcher().local, &self.misses[open.position].key);
        let copy = || local.get_for(self.fresh_since(), local.bare(key), &self.declared(open));
        let copy = (!self.caller.must_ask_store()).then(copy)?;
        copy.filter(|copy| !(self.caller.wants_digests && EntryInput::lacks_digest(copy)))
    }

    /// Returns whether the local tier or the key filter has answered.
    fn answer_locally(&mut self, open: OpenKey) -> bool {
        if let Some(found) = self.copy(open) {
            self.local_hit(open, found);
        } else if !self.caller.must_ask_store() && !self.caller.wants_digests {
            // The store could not vouch for this answer to another instance.
            let missing = self.reader.ask_filter(&self.misses[open.position]);
            self.entries[open.position] = missing.map(|it| Found::plain(it, Provenance::Local));
        }
        self.entries[open.position].is_some()
    }

    /// Takes the `jobs`, and answers their keys from the shared tier or the loader.
    async fn fetch(
        &mut self,
        jobs: &mut PerKey<Job<V>>,
        if_leased: IfLeased,
    ) -> Result<(), Failure> {
        if !jobs.is_empty()
            && let Some(lease_and_load) = boxed(|| self.begin_fetch(take(jobs), if_leased)).await?
        {
            self.answer(lease_and_load.await?);
        }
        Ok(())
    }

    /// Answers the keys that the shared tier has. Returns the future that leases and loads the others.
    ///
    /// The look ends with its caller, so that reads which nobody waits for cannot pile up. A detached
    /// load goes on.
    async fn begin_fetch(
        &mut self,
        jobs: PerKey<Job<V>>,
        if_leased: IfLeased,
    ) -> Result<Option<Loading<'a, V>>, Failure> {
        let (Reader { fetcher, refreshes, .. }, loader) = (self.reader, self.loader);
        // Only a fresh read has a scope. It is renewed if the read has waited or goes straight to the source,
        // since those who share its load may have begun after it last heard from a bus.
        let needs_renewal = self.caller.basis == Basis::Source || self.caller.has_waited;
        let scope =
            self.scope.as_ref().map(|it| if needs_renewal { it.renewed() } else { it.for_load() });
        let mut fetch = Fetch::new(self.caller, self.of_value, scope);
        fetcher.begin(&mut fetch, jobs).await?;
        refreshes.start(fetcher, loader, &mut fetch);
        self.answer(take(&mut fetch.answers));
        self.has_guessed |= fetch.has_guessed;
        Ok((!fetch.is_done()).then(|| match loader {
            Loader::Detached(load) => {
                let (owned, loader) = (Arc::clone(fetcher), Loader::Detached(Arc::clone(load)));
                let load = async move { owned.lease_and_load(fetch, &loader, if_leased).await };
                Either::Left(fetcher.tasks.unstoppable(load))
            }
            _ => Either::Right(fetcher.lease_and_load(fetch, loader, if_leased).boxed()),
        }))
    }

    fn answer(&mut self, answers: Answers<V>) {
        for (position, entry) in answers {
            self.entries[position] = entry;
        }
    }

    /// Returns the keys whose flight brought no answer.
    async fn wait(
        &mut self,
        waiting: Vec<(OpenKey, Arc<Flight<V>>)>,
    ) -> Result<Vec<OpenKey>, Failure> {
        let (fetcher, enclosing, mut again) = (self.fetcher(), Enclosing::current(), Vec::new());
        let (misses, is_detached) = (self.misses, matches!(self.loader, Loader::Detached(_)));
        let asked = LazyLock::new(|| misses.iter().map(|miss| &miss.key).collect::<HashSet<_>>());
        // A caller gets another's error only from the same source, for keys that it asked for too.
        let mut last_foreign = None;
        let mut is_own = |load: &Arc<FailedLoad>| {
            let is_own = is_detached
                && !last_foreign.as_ref().is_some_and(|last| Arc::ptr_eq(last, load))
                && load.keys.iter().all(|key| asked.contains(key));
            last_foreign = Some(Arc::clone(load));
            is_own
        };
        for (open, flight) in waiting {
            let (cache, leader) = (fetcher.limits.address(), flight.leader().id);
            let Some(_wait) = enclosing.wait_for(cache, leader) else {
                // That flight is waiting for this read. Loading the key here ends the circle, with
                // an error if the key really depends on itself.
                let target = &misses[open.position];
                let job = Job::new(open.position, target, fetcher.local.stamp(&target.key), None);
                self.fetch(&mut smallvec![job], IfLeased::Load).await?;
                continue;
            };
            let _offer =
                Turn::current().map(|it| Offer::new(Borrower { cache, read: Some(leader) }, it));
            let deadline = later(flight.began(), fetcher.settings.longest_flight());
            let joined = open.waits_for(&flight);
            let outcome = timeout_at(deadline, flight.outcome()).await;
            if let Ok(Outcome::Answered(Some(found))) = outcome {
                self.catch_up_with(found.lineage().cloned().into_iter().collect()).await;
            }
            let may_share = |found: &Option<Found<V>>| {
                let (tags, inputs) =
                    (|it: &_| self.admits(open, it), |it: &_| self.inputs_stand(it));
                self.caller.may_share(joined, found.as_ref(), tags, inputs)
            };
            match outcome {
                Ok(Outcome::Answered(found)) if may_share(found) => {
                    fetcher.monitor.add(Count::CoalescedReads, 1);
                    self.entries[open.position].clone_from(found);
                }
                Ok(Outcome::Guessed) if may_share(&None) => {
                    fetcher.monitor.add(Count::CoalescedReads, 1);
                    self.has_guessed = true;
                }
                Ok(Outcome::Answered(_) | Outcome::Guessed) => again.push(open.after(false)),
                // An error can be an answer, such as "no such row".
                Ok(Outcome::Failed(Some(load)))
                    if self.caller.may_share_error(joined, load.is_derived) && is_own(load) =>
                {
                    return Err(Failure::ForAll(load.error.clone()));
                }
                Ok(Outcome::Failed(_)) | Err(_) => again.push(open.after(true)),
                Ok(Outcome::Abandoned) => again.push(open),
            }
        }
        Ok(self.answer_failed_from_grace(again).await)
    }

    fn has_grace(&self) -> bool {
        !self.fetcher().settings.grace.is_zero() && self.caller.may_have_grace()
    }

    /// Whether the tags of another's result allow this reader to have it. A key's stamp does not
    /// move with its tags, so the flight may be older than an eviction that has already returned.
    fn admits(&self, open: OpenKey, found: &Found<V>) -> bool {
        self.caller.tags.is_none_or(|tags| tags.admits(found, &self.declared(open)))
    }

    /// The same for what the result was made from.
    fn inputs_stand(&self, found: &Found<V>) -> bool {
        found.lineage().is_none_or(|it| lineage::stands(it, self.fresh_since()))
    }

    fn fresh_since(&self) -> Option<Tick> {
        self.scope.as_ref().map(|scope| scope.began)
    }

    /// A fresh read also waits for the events of the caches that its answers may be made from. If that fails, it
    /// refuses those answers.
    async fn catch_up_with(&self, lineages: Vec<Arc<Lineage>>) {
        if let Some(scope) = self.scope.as_ref().filter(|_| !self.caller.must_ask_store()) {
            let inputs = lineages.iter().flat_map(|lineage| &lineage.inputs);
            let upstreams = inputs.map(|input| Arc::clone(&input.upstream)).collect();
            let _ = self.fetcher().lookup.catch_up.run_for(upstreams, scope).await;
        }
    }

    /// Old entries answer a read that fails or is slow, if there is one for each of its keys.
    async fn run_with_grace(&mut self) -> Result<(), Failure> {
        let (grace, targets) = (self.grace(), self.misses.iter().collect::<Vec<_>>());
        let stand_ins = async || {
            Some(grace.stand_ins(&targets).await).filter(|found| found.iter().all(Option::is_some))
        };
        // A loader that borrows from its caller could not go on without it.
        let is_detached = matches!(self.loader, Loader::Detached(_));
        let soft_timeout = self.fetcher().settings.soft_timeout.filter(|_| is_detached);
        let late_stand_ins = async {
            sleep(soft_timeout?).await;
            stand_ins().await
        };
        let old_entries = tokio::select! {
            biased;
            result = self.run() => match result {
                Ok(()) => None,
                Err(Failure::ForAll(error)) if error.kind() == ErrorKind::Reentrant => {
                    return Err(Failure::ForAll(error));
                }
                Err(failure) => Some(stand_ins().await.ok_or(failure)?),
            },
            Some(entries) = late_stand_ins => Some(entries),
        };
        if let Some(entries) = old_entries {
            self.entries = entries;
        }
        grace.count(self.entries.iter().flatten());
        Ok(())
    }

    /// A waiter whose leader kept its error takes an old entry too, before it tries the source.
    /// Returns the keys that are still open.
    async fn answer_failed_from_grace(&mut self, mut open: Vec<OpenKey>) -> Vec<OpenKey> {
        if !self.has_grace() {
            return open;
        }
        let failed: Vec<_> = open.extract_if(.., |open| open.has_failed).collect();
        let targets: Vec<_> = failed.iter().map(|open| &self.misses[open.position]).collect();
        let found = self.grace().stand_ins(&targets).await;
        for (key, found) in failed.into_iter().zip(found) {
            open.extend(found.is_none().then_some(key));
            self.entries[key.position] = found;
        }
        open
    }

    /// A read inside a transaction scope may see rows that are never committed, or an old snapshot.
    /// So it asks no tier, shares no load and fills nothing.
    async fn run_in_transaction(&mut self) -> Result<(), Failure> {
        let (Fetcher { limits, expiry, .. }, enclosing) = (self.fetcher(), Enclosing::current());
        self.misses.iter().try_for_each(|miss| self.check_reentry(&enclosing, &miss.key))?;
        if self.misses.is_empty() {
            return Ok(());
        }
        let wanted = self.misses.iter().map(|miss| miss.key.clone()).enumerate().collect();
        let loads = self.loader.call(limits, self.caller.id, None, wanted).await?;
        for (answer, load) in self.entries.iter_mut().zip(loads) {
            match load {
                KeyLoad::Done(value) => {
                    let ttl = value.as_ref().and_then(Loaded::ttl);
                    let entry = expiry.entry(value.map(Loaded::into_value), ttl);
                    *answer = Some(Found::plain(entry, Provenance::Loaded).kept(Keep::Nowhere));
                }
                KeyLoad::Unknown => {}
                KeyLoad::Failed(error) => return Err(Failure::ForAll(error)),
            }
        }
        Ok(())
    }

    fn check_reentry(&self, enclosing: &Enclosing, key: &StorageKey) -> Result<(), Failure> {
        let Fetcher { limits, monitor, .. } = self.fetcher();
        if enclosing.is_loading(limits.address(), key) {
            let error = monitor.error(ErrorKind::Reentrant, "a load asked for its own key, and would wait for itself: read the database there, not the cache");
            return Err(Failure::ForAll(error));
        }
        Ok(())
    }

    fn local_hit(&mut self, open: OpenKey, found: Found<V>) {
        self.fetcher().monitor.local_hit(found.entry.value().is_none());
        self.entries[open.position] = Some(found);
    }

    fn declared(&self, open: OpenKey) -> Declared<'a, V> {
        Declared { tags: &self.misses[open.position].tags, of_value: self.of_value }
    }

    fn fetcher(&self) -> &'a Fetcher<V> {
        &self.reader.fetcher
    }

    fn grace(&self) -> Grace<'a, V> {
        Grace { fetcher: self.fetcher(), of_value: self.of_value, scope: self.scope.clone() }
    }
}
