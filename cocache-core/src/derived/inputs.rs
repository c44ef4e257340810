//! The load that the current future runs in, as the reads inside it see it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
    time::Duration,
};

use futures_util::future::Either;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;

use super::trail::{MadeFrom, Trail};
use crate::{bypass, key::StorageKey};

tokio::task_local! {
    /// That of the innermost load.
    static READER: Reader;
}

/// Runs `work` inside a load, and keeps what it reads from counting as that load's inputs.
///
/// A value that is made from other cached values ends when one of them changes. Use this for a read that changes
/// often and matters little, such as a count of views. The value then shows that count as of its own load.
///
/// ```
/// use cocache_core::{CoherentCache, Error, untracked};
///
/// async fn render(names: &CoherentCache<u64, String>, views: &CoherentCache<u64, u64>) -> Result<String, Error> {
///     let (name, views) = (names.get(&7).await?, untracked(views.get(&7)).await?);
///     Ok(format!("{name:?} was seen about {views:?} times"))
/// }
/// ```
pub async fn untracked<F: Future>(work: F) -> F::Output {
    within(Reader::current().map(|reader| Reader { is_tracked: false, ..reader }), work).await
}

/// For cocache-tower: the tenants whose entries the enclosing load has read so far, even untracked.
pub fn tenants_read() -> BTreeSet<String> {
    let Some(Reader { inputs, .. }) = Reader::current() else { return BTreeSet::new() };
    let state = inputs.state.lock();
    state.tracked.tenants().chain(state.untracked.tenants()).collect()
}

/// Lets `work` read for the caller's load, in whichever task it runs.
pub(crate) fn carried<F: Future>(work: F) -> impl Future<Output = F::Output> {
    within(Reader::current(), work)
}

/// Runs the part of a batch's load that is for `key` alone, so that no other key depends on what it reads.
pub(crate) fn for_key<F: Future>(
    key: &StorageKey,
    load: F,
) -> impl Future<Output = F::Output> + use<F> {
    let own = |Reader { inputs, .. }| {
        let own = Inputs::new(inputs.needs);
        inputs.state.lock().by_key.insert(Arc::clone(key), Arc::clone(&own));
        Reader { inputs: own, is_tracked: true }
    };
    within(Reader::current().map(own), load)
}

fn within<F: Future>(reader: Option<Reader>, work: F) -> impl Future<Output = F::Output> {
    match reader {
        Some(reader) => Either::Left(bypass::during(READER.scope(reader, work))),
        None => Either::Right(work),
    }
}

#[derive(Clone)]
struct Reader {
    inputs: Arc<Inputs>,
    is_tracked: bool,
}

impl Reader {
    fn current() -> Option<Self> {
        READER.try_with(Self::clone).ok()
    }

    fn trail(&self) -> MappedMutexGuard<'_, Trail> {
        MutexGuard::map(self.inputs.state.lock(), |state| {
            if self.is_tracked { &mut state.tracked } else { &mut state.untracked }
        })
    }
}

/// What a load asks of the reads inside it, beyond their flags.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Needs {
    /// Its result is stored with the digests of their answers.
    pub(crate) digests: bool,
    /// They have to pass local copies by, since nothing would end the result when a late event arrives.
    pub(crate) store: bool,
    /// It may be made from a read that is declared fresh, since it promises as much itself.
    pub(crate) takes_fresh: bool,
    /// For how long its result is likely to be kept.
    pub(crate) life: Duration,
    /// How far its source may be behind.
    pub(crate) replica_lag: Duration,
}

/// What one load has read so far.
pub(crate) struct Inputs {
    needs: Needs,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tracked: Trail,
    untracked: Trail,
    by_key: BTreeMap<StorageKey, Arc<Inputs>>,
}

impl Inputs {
    pub(crate) fn new(needs: Needs) -> Arc<Self> {
        let state = State { tracked: Trail::new(needs.digests), ..State::default() };
        Arc::new(Self { needs, state: state.into() })
    }

    /// Runs `load`, and notes what it reads in `inputs`. With none, that counts for the load around it.
    pub(crate) fn collect<F: Future>(
        inputs: Option<Arc<Self>>,
        load: F,
    ) -> impl Future<Output = F::Output> {
        within(inputs.map(|inputs| Reader { inputs, is_tracked: true }), load)
    }

    /// `None` outside a load.
    pub(crate) fn begin_read() -> Option<InputRead> {
        let read = InputRead { reader: Reader::current()?, began: Instant::now() };
        read.trail().begin_read();
        Some(read)
    }

    /// What the part of the load for `key` alone has read, if it had one.
    pub(crate) fn take_for(&self, key: &StorageKey) -> Option<Arc<Self>> {
        self.state.lock().by_key.remove(key)
    }

    /// For so many `values`, in a cache whose time begins at `epoch`. A read that ends later counts for nothing.
    pub(crate) fn conclude(&self, values: usize, epoch: Instant) -> MadeFrom {
        let mut state = self.state.lock();
        let trail = take(&mut state.tracked);
        // A write that outlives the load still compares this count.
        state.tracked.reads = trail.reads;
        drop(state);
        trail.conclude(values, epoch)
    }
}

/// Notices whether a write reads a cache. Inside a load, such a read still counts for that.
pub(crate) struct WriteReads {
    reader: Reader,
    before: usize,
}

impl WriteReads {
    pub(crate) fn new() -> Self {
        let own = || Reader { inputs: Inputs::new(Needs::default()), is_tracked: true };
        let reader = Reader::current().unwrap_or_else(own);
        let before = reader.trail().reads;
        Self { reader, before }
    }

    /// Runs `write`, and notes its reads in `reads`.
    pub(crate) fn collect<F: Future>(
        reads: Option<&Self>,
        write: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        within(reads.map(|reads| reads.reader.clone()), write)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reader.trail().reads == self.before
    }
}

/// One read inside a load. Unless it is finished, the load's result is not cached.
pub(crate) struct InputRead {
    reader: Reader,
    pub(super) began: Instant,
}

impl InputRead {
    pub(crate) fn needs(&self) -> Needs {
        if self.reader.is_tracked { self.reader.inputs.needs } else { Needs::default() }
    }

    /// For a read of the `cache` of that name which is declared fresh.
    pub(crate) fn note_declared_fresh(&self, cache: &Arc<str>) {
        if !self.needs().takes_fresh {
            self.trail().note_fresher(cache);
        }
    }

    pub(super) fn trail(&self) -> MappedMutexGuard<'_, Trail> {
        self.reader.trail()
    }

    pub(super) fn finish(self) {
        let mut trail = self.trail();
        trail.unanswered = trail.unanswered.saturating_sub(1);
    }
}
