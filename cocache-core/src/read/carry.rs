//! Takes a load's context along to another task.

use futures_util::future::Either;

use super::{database::Turn, limits::Turns, reentry::Enclosing};
use crate::{derived, fresh::Scope};

/// Makes `work` a part of the caller's load, in whichever task it runs.
///
/// A value that is made from other cached values ends when one of them changes. The cache cannot see what a
/// task reads that the loader spawns, unless that task is wrapped in this. It also takes along the caller's
/// [`fresh`](crate::fresh()) scope, and its turns under the limits on loads. Wait for the task before the loader returns.
///
/// ```
/// # async fn render(names: cocache_core::CoherentCache<u64, String>) -> Result<(), cocache_core::BoxError> {
/// let name = tokio::spawn(cocache_core::carry_load(async move { names.get(&7).await })).await??;
/// # Ok(())
/// # }
/// ```
pub fn carry_load<F: Future>(work: F) -> impl Future<Output = F::Output> {
    // Unboxed, each scope would hold `work` once more.
    let work = Enclosing::current().around(derived::carried(Box::pin(work)));
    let work = Turns::carried(Turn::scope(None, work));
    match Scope::current() {
        Some(scope) => Either::Left(scope.run(work)),
        None => Either::Right(work),
    }
}
