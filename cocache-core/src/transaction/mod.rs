//! The scope that ties every cache's writes to the end of a database transaction.
//!
//! The scope only knows who takes part. What a write does in one is in `write/open.rs`, and what
//! a read does is in `read/reader.rs`.

mod commit;
mod scope;

pub(crate) use self::{
    commit::{Changes, Commit},
    scope::{Member, Participant, is_open},
};

/// Runs `work`, which begins and ends a database transaction, and returns its result unchanged.
///
/// Inside it, **a write of any cache or tag puts up a fence and leaves it standing**, so no instance
/// caches those keys until `work` has ended. `set`, `write_through` and `#[cache(put)]` store nothing,
/// and a cache without a source refuses `set`.
/// **A read goes to its source or loader**, shares no load and caches nothing, since it may see rows that are
/// never committed. So a rollback never shows, and a writer that dies after its commit leaves
/// nothing stale.
///
/// An update that is put into a write-behind queue or a journal, or added to a shared counter, is no
/// part of the transaction, and outlives a rollback.
///
/// ```
/// use std::io;
///
/// use cocache_core::{CoherentCache, transaction};
///
/// async fn sell(orders: &CoherentCache<u64, String>, stock: &CoherentCache<u64, u32>) -> io::Result<()> {
///     transaction(async {
///         // BEGIN
///         orders.update(&7, async { io::Result::Ok("UPDATE orders ...") }).await?;
///         stock.update(&1, async { io::Result::Ok("UPDATE stock ...") }).await?;
///         Ok(()) // COMMIT
///     })
///     .await
/// }
/// ```
///
/// Fences are renewed for as long as `work` runs. Scopes nest, and the fences end side by side with
/// the outermost. A spawned task is outside, unless it is given [`carry_transaction`].
///
/// # Errors
///
/// Only those of `work`. Since a commit may be on its way regardless, the keys stay uncached for
/// their cache's `fence_ttl`, and are then evicted at doubling intervals. To spare them that after a
/// rollback that you have seen, return your error inside `Ok`.
///
/// # Cancellation
///
/// If this future or a write inside it is dropped or panics, that counts as an error.
pub fn transaction<T, E>(
    work: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    // Unboxed, each level of nesting would hold `work` three times over.
    let work = Box::pin(work);
    async move {
        let is_outermost = !is_open();
        let member = Member::of_current_scope().unwrap_or_else(Member::of_new_scope);
        let result = member.run(work).await;
        if is_outermost {
            member.show_commit_if_end_is_deferred().await;
        }
        member.leave(Commit::of(&result)).await;
        result
    }
}

/// Takes the caller's [`transaction`] scope, if it has one, along to another task.
///
/// The scope then lasts until `work` has ended too.
///
/// ```
/// # async fn example(stock: cocache_core::CoherentCache<u64, u32>) {
/// tokio::spawn(cocache_core::carry_transaction(async move { stock.evict(&1).await }));
/// # }
/// ```
pub fn carry_transaction<F: Future>(work: F) -> impl Future<Output = F::Output> {
    let member = Member::of_current_scope();
    async move {
        let Some(member) = member else { return work.await };
        let output = member.run(work).await;
        // Its output cannot be told from an error, so its commit may still arrive.
        member.leave(Commit::Unconfirmed).await;
        output
    }
}
