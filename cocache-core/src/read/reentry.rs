//! Remembers which loads the current future runs inside, so that none of them waits for itself,
//! directly or through loads in other tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    pin::Pin,
};

use parking_lot::Mutex;

use crate::key::StorageKey;

/// One read: the address of its cache's `LoadLimits`, and its caller's id.
type ReadId = (usize, u64);

/// For each read whose load is waiting for flights, the reads that lead those. A circle can run
/// through several caches, so there is one of these for the process.
static WAITS: Mutex<BTreeMap<ReadId, Vec<ReadId>>> = Mutex::new(BTreeMap::new());

/// Takes its entries out of [`WAITS`] when the wait ends.
pub(super) struct Wait {
    waiters: Vec<ReadId>,
    leader: ReadId,
}

impl Drop for Wait {
    fn drop(&mut self) {
        if self.waiters.is_empty() {
            return;
        }
        let mut waits = WAITS.lock();
        for waiter in &self.waiters {
            let Some(leaders) = waits.get_mut(waiter) else { continue };
            if let Some(at) = leaders.iter().rposition(|leader| *leader == self.leader) {
                leaders.swap_remove(at);
            }
            if leaders.is_empty() {
                waits.remove(waiter);
            }
        }
    }
}

tokio::task_local! {
    static ENCLOSING: Enclosing;
}

#[derive(Clone)]
struct Frame {
    cache: usize,
    caller: u64,
    /// The key, if the load has only one. A batch may well ask for one of its keys while it works
    /// on another.
    key: Option<StorageKey>,
}

/// The loads around the current future, outermost first. `cache` is the address of its `LoadLimits`.
#[derive(Clone, Default)]
pub(super) struct Enclosing(Vec<Frame>);

impl Enclosing {
    pub(super) fn current() -> Self {
        ENCLOSING.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn around<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        ENCLOSING.scope(self, work)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, read: ReadId) -> bool {
        self.0.iter().any(|frame| (frame.cache, frame.caller) == read)
    }

    pub(super) fn is_loading(&self, cache: usize, key: &StorageKey) -> bool {
        self.0.iter().any(|frame| frame.cache == cache && frame.key.as_ref() == Some(key))
    }

    /// Notes that these loads wait for a flight that `caller` leads. `None` if that is one of them,
    /// or is itself waiting for one of them.
    pub(super) fn wait_for(&self, cache: usize, caller: u64) -> Option<Wait> {
        let (waiters, leader): (Vec<_>, _) =
            (self.0.iter().map(|frame| (frame.cache, frame.caller)).collect(), (cache, caller));
        if !waiters.is_empty() {
            let mut waits = WAITS.lock();
            let (mut unvisited, mut visited) = (vec![leader], BTreeSet::new());
            while let Some(read) = unvisited.pop() {
                if waiters.contains(&read) {
                    return None;
                }
                if visited.insert(read) {
                    unvisited.extend(waits.get(&read).into_iter().flatten());
                }
            }
            for waiter in &waiters {
                waits.entry(*waiter).or_default().push(leader);
            }
        }
        Some(Wait { waiters, leader })
    }

    /// Runs `load` as one more enclosing load.
    ///
    /// Each load that reads another key puts the whole read path on the stack again, which is 30 to
    /// 50 KB in an unoptimised build. So a nested load moves to a new stack when this one runs low.
    pub(super) fn enter<F: Future>(
        cache: usize,
        caller: u64,
        key: Option<StorageKey>,
        mut load: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        const LEAST_STACK: usize = 256 << 10;
        const NEW_STACK: usize = 2 << 20;
        let mut enclosing = Self::current();
        let is_nested = !enclosing.is_empty();
        enclosing.0.push(Frame { cache, caller, key });
        let load = poll_fn(move |context| {
            let mut poll = || load.as_mut().poll(context);
            if is_nested { stacker::maybe_grow(LEAST_STACK, NEW_STACK, poll) } else { poll() }
        });
        enclosing.around(load)
    }
}
