//! Who is inside a scope, which caches they have written, and how it has gone.

use std::sync::Arc;

use cocache_api::{BoxFuture, WriteOutcome};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::key::StorageKey;

tokio::task_local! {
    static SCOPE: Scope;
}

/// Whether the caller is inside a scope.
#[inline]
pub(crate) fn is_open() -> bool {
    SCOPE.try_with(|_| ()).is_ok()
}

/// One cache's writes in one scope. Dropping it without an `end` leaves its fences standing.
pub(crate) trait Participant: Send + Sync {
    /// Fences `keys`, and keeps them fenced.
    fn fence(&self, keys: Vec<StorageKey>) -> BoxFuture<'_, WriteOutcome>;

    /// Has the keys that start with `part` cleared at the end.
    fn clear_at_end(&self, part: &str);

    /// Evicts its keys if the cache has no fences, and so may have cached their old rows meanwhile.
    fn evict_unfenced(&self) -> BoxFuture<'_, ()>;

    fn end(self: Arc<Self>, succeeded: bool) -> BoxFuture<'static, WriteOutcome>;
}

/// What is known of the commit, from best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    #[default]
    Settled,
    /// Something returned an error, and may still commit.
    Failed,
    /// Something was dropped or panicked.
    Unknown,
}

/// Each with the address of its cache.
type Participants = Vec<(usize, Arc<dyn Participant>)>;

type Scope = Arc<Mutex<State>>;

#[derive(Default)]
struct State {
    members: usize,
    fate: Fate,
    participants: Participants,
}

/// Keeps a scope open. A nested scope, a task that was handed it and a write in progress each hold
/// one, and the last to leave ends the fences.
pub(crate) struct Member {
    scope: Scope,
    has_left: bool,
}

impl Member {
    pub(super) fn of_new_scope() -> Self {
        Self::of(&Scope::default())
    }

    pub(crate) fn of_current_scope() -> Option<Self> {
        SCOPE.try_with(Self::of).ok()
    }

    fn of(scope: &Scope) -> Self {
        scope.lock().members += 1;
        Self { scope: Arc::clone(scope), has_left: false }
    }

    pub(super) fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPE.scope(Arc::clone(&self.scope), work)
    }

    /// The participant for the cache at `address`, which `create` makes at its first write.
    pub(crate) fn participant(
        &self,
        address: usize,
        create: impl FnOnce() -> Arc<dyn Participant>,
    ) -> Arc<dyn Participant> {
        let participants = &mut self.scope.lock().participants;
        if let Some((_, known)) = participants.iter().find(|(known, _)| *known == address) {
            return Arc::clone(known);
        }
        let created = create();
        participants.push((address, Arc::clone(&created)));
        created
    }

    /// For the outermost scope, whose caller has to read its own writes next. If its
    /// [`leave`](Self::leave) will not wait for the end, only fences would see to that.
    pub(super) async fn evict_if_end_is_deferred(&self) {
        let participants = {
            let state = self.scope.lock();
            let is_deferred = state.members > 1 || state.fate == Fate::Unknown;
            if is_deferred { state.participants.clone() } else { Vec::new() }
        };
        join_all(participants.iter().map(|(_, participant)| participant.evict_unfenced())).await;
    }

    /// The outcome is that of ending the fences, if this was the last member.
    pub(crate) async fn leave(mut self, succeeded: bool) -> WriteOutcome {
        let (fate, ending) = self.depart(if succeeded { Fate::Settled } else { Fate::Failed });
        let ends = ending
            .into_iter()
            .filter(|_| fate != Fate::Unknown)
            .map(|(_, participant)| participant.end(fate == Fate::Settled));
        join_all(ends).await.into_iter().fold(WriteOutcome::Applied, WriteOutcome::and)
    }

    /// Returns the scope's fate so far, and its participants if no member is left.
    fn depart(&mut self, fate: Fate) -> (Fate, Participants) {
        self.has_left = true;
        let mut state = self.scope.lock();
        state.members -= 1;
        state.fate = state.fate.max(fate);
        let is_last = state.members == 0;
        (state.fate, if is_last { std::mem::take(&mut state.participants) } else { Vec::new() })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if !self.has_left {
            self.depart(Fate::Unknown);
        }
    }
}
