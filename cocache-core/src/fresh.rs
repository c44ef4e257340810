//! The scope inside which reads are as good as the source. What a read does in one is in `read/`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use cocache_api::Tick;

use crate::bypass;

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

/// Runs `work`, whose reads see every write that had returned on any instance when it began.
///
/// An eviction takes a moment to reach the other instances. So a user who saves a form and is sent to
/// another instance can see the old value. Here, the first read waits until the bus has delivered all
/// earlier events, which takes one round trip. All reads are then local hits as usual, in every cache.
///
/// ```
/// use cocache_core::{CoherentCache, Error, fresh};
///
/// async fn may_edit(roles: &CoherentCache<u64, String>, user: u64) -> Result<bool, Error> {
///     let role = fresh(roles.get(&user)).await?;
///     Ok(role.is_some_and(|role| *role == "editor"))
/// }
/// ```
///
/// If the bus does not answer within `store_timeout`, the reads go to the source, and fail in a cache that
/// has none. A write whose fence has not reached the store can be missed, unless its cache has
/// [`require_fences`](crate::CacheBuilder::require_fences).
///
/// A spawned task is outside. A scope inside another begins anew.
pub async fn fresh<F: Future>(work: F) -> F::Output {
    Scope::begin(Origin::Program, false).run(work).await
}

/// [`fresh`] for work that a client has asked to be fresh, as with a cookie.
///
/// A client can keep its request open for as long as it likes, and a scope sees only the writes from before it
/// began. So a cache or a method that is declared fresh does not rely on this one, and catches up by itself.
pub async fn fresh_for_client<F: Future>(work: F) -> F::Output {
    Scope::begin(Origin::Client, false).run(work).await
}

/// For a method that is declared fresh.
#[cfg(feature = "macros")]
pub async fn declared_fresh<F: Future>(work: F) -> F::Output {
    Scope::for_declared_read().run(work).await
}

/// Who has asked for a scope.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Program,
    Client,
}

pub(crate) struct Scope {
    pub(crate) began: Tick,
    origin: Origin,
    /// Whether it is for one read that is declared fresh, and not for the reads inside that one's load.
    pub(crate) is_declared: bool,
    /// Once one read has waited for a bus in vain, the others do not.
    has_timed_out: AtomicBool,
    /// The scope that this one was made from, which keeps that flag for both.
    original: Option<Arc<Scope>>,
}

impl Scope {
    fn begin(origin: Origin, is_declared: bool) -> Arc<Self> {
        let (began, has_timed_out) = (Tick::now(), AtomicBool::new(false));
        Arc::new(Self { began, origin, is_declared, has_timed_out, original: None })
    }

    fn derive(self: &Arc<Self>, began: Tick, is_declared: bool) -> Arc<Self> {
        let (origin, original) = (self.origin, Some(Arc::clone(self)));
        Arc::new(Self { began, origin, is_declared, has_timed_out: false.into(), original })
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        SCOPE.try_with(Arc::clone).ok()
    }

    /// The program's own scope around a read that is declared fresh, or else a new one.
    pub(crate) fn for_declared_read() -> Arc<Self> {
        let own = Self::current().filter(|scope| scope.origin == Origin::Program);
        own.map_or_else(|| Self::begin(Origin::Program, true), |own| own.derive(own.began, true))
    }

    /// The same scope, for the reads inside a load.
    pub(crate) fn for_load(self: &Arc<Self>) -> Arc<Self> {
        if self.is_declared { self.derive(self.began, false) } else { Arc::clone(self) }
    }

    /// The same scope, as if it had begun now.
    pub(crate) fn renewed(self: &Arc<Self>) -> Arc<Self> {
        self.derive(Tick::now(), false)
    }

    pub(crate) fn run<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        bypass::during(SCOPE.scope(self, work))
    }

    pub(crate) fn has_timed_out(&self) -> bool {
        self.timeout_flag().load(Relaxed)
    }

    pub(crate) fn note_timeout(&self) {
        self.timeout_flag().store(true, Relaxed);
    }

    fn timeout_flag(&self) -> &AtomicBool {
        self.original.as_ref().map_or(&self.has_timed_out, |original| original.timeout_flag())
    }
}
