//! One cache's writes inside a transaction scope: fences that stand, and are renewed, until it ends.

use std::{collections::BTreeSet, sync::Arc};

use cocache_api::{BoxFuture, Token, WriteOutcome};
use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::sleep};

use super::{ClearGuard, Writer, fence::OwnFence};
use crate::{
    key::StorageKey,
    transaction::{Member, Participant},
};

/// A fence is renewed this often within `fence_ttl`, so that it outlasts one renewal that fails.
const RENEWALS_PER_TTL: u32 = 3;

impl<V: Send + Sync + 'static> Writer<V> {
    /// This cache's part in the scope of `member`.
    pub(super) fn within(self: &Arc<Self>, member: &Member) -> Arc<dyn Participant> {
        member.participant(Arc::as_ptr(self).addr(), || Arc::new(ScopedWrites::start(self)))
    }

    /// Inside a scope, fences `keys` until its end. Outside, it gives them back.
    pub(super) async fn fence_in_scope(
        self: &Arc<Self>,
        keys: Vec<StorageKey>,
    ) -> Result<WriteOutcome, Vec<StorageKey>> {
        let Some(member) = Member::of_current_scope() else { return Err(keys) };
        let outcome = self.within(&member).fence(keys).await;
        Ok(outcome.and(member.leave(true).await))
    }

    /// Returns whether there is a scope.
    pub(super) async fn clear_at_end_of_scope(self: &Arc<Self>, part: &str) -> bool {
        let Some(member) = Member::of_current_scope() else { return false };
        self.within(&member).clear_at_end(part);
        member.leave(true).await;
        true
    }
}

struct ScopedWrites<V: Send + Sync + 'static> {
    fences: Arc<Fences<V>>,
    clears: Mutex<Vec<ClearGuard<V>>>,
    /// `None` where there are no fences to renew.
    renewal: Option<AbortHandle>,
}

/// What the renewal's task shares with the scope.
struct Fences<V> {
    writer: Arc<Writer<V>>,
    token: Option<Token>,
    keys: Mutex<BTreeSet<StorageKey>>,
    /// Held during a renewal, which would put a fence back up if it landed after the end.
    renewing: tokio::sync::Mutex<()>,
}

impl<V: Send + Sync + 'static> Fences<V> {
    /// A renewal is a whole change, since the fence may have lapsed and let an old value in.
    async fn renew_forever(self: Arc<Self>) {
        loop {
            sleep(self.writer.settings.fence_ttl / RENEWALS_PER_TTL).await;
            let _renewing = self.renewing.lock().await;
            let keys: Vec<_> = self.keys.lock().iter().cloned().collect();
            self.writer.raise_fences(&keys, self.token).await;
        }
    }

    /// Hands all the keys to one fence, which ends them or leaves them standing.
    fn take(&self) -> OwnFence<V> {
        let keys = std::mem::take(&mut *self.keys.lock());
        OwnFence::new(&self.writer, keys.into_iter().collect(), self.token)
    }
}

impl<V: Send + Sync + 'static> ScopedWrites<V> {
    fn start(writer: &Arc<Writer<V>>) -> Self {
        let (token, keys, renewing) = (writer.fence_token(), Mutex::default(), ().into());
        let fences = Arc::new(Fences { writer: Arc::clone(writer), token, keys, renewing });
        // A task of its own goes on while the transaction's is busy, or is not being polled.
        let renew = || writer.tasks.runtime().spawn(Arc::clone(&fences).renew_forever());
        let renewal = token.map(|_| renew().abort_handle());
        Self { fences, clears: Mutex::default(), renewal }
    }
}

impl<V: Send + Sync + 'static> Participant for ScopedWrites<V> {
    fn fence(&self, keys: Vec<StorageKey>) -> BoxFuture<'_, WriteOutcome> {
        let Fences { writer, token, .. } = &*self.fences;
        self.fences.keys.lock().extend(keys.iter().cloned());
        Box::pin(async move { writer.raise_fences(&keys, *token).await.outcome })
    }

    fn clear_at_end(&self, part: &str) {
        let mut clears = self.clears.lock();
        if clears.iter().all(|clear| clear.part() != part) {
            clears.push(ClearGuard::new(&self.fences.writer, part));
        }
    }

    fn evict_unfenced(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if self.fences.token.is_none() {
                let keys: Vec<_> = self.fences.keys.lock().iter().cloned().collect();
                self.fences.writer.raise_fences(&keys, None).await;
            }
        })
    }

    fn end(self: Arc<Self>, succeeded: bool) -> BoxFuture<'static, WriteOutcome> {
        let tasks = Arc::clone(&self.fences.writer.tasks);
        let end = async move {
            let _renewing = self.fences.renewing.lock().await;
            // A closed cache cannot evict again after a commit in doubt, so its fences stay.
            let mut outcome = if succeeded || !self.fences.writer.local.is_closed() {
                self.fences.take().end(succeeded, None).await
            } else {
                WriteOutcome::Lost
            };
            let clears = std::mem::take(&mut *self.clears.lock());
            for clear in clears {
                outcome = outcome.and(clear.end(succeeded).await);
            }
            outcome
        };
        Box::pin(async move { tasks.tracked(end).await })
    }
}

impl<V: Send + Sync + 'static> Drop for ScopedWrites<V> {
    fn drop(&mut self) {
        if let Some(renewal) = &self.renewal {
            renewal.abort();
        }
        drop(self.fences.take());
    }
}
