//! Marks code that must not be answered from the local tier at first sight: a transaction scope,
//! and a load. One mark serves both, so that a hit pays for one look.

tokio::task_local! {
    static BYPASS: ();
}

#[inline]
pub(crate) fn is_on() -> bool {
    BYPASS.try_with(|()| ()).is_ok()
}

pub(crate) fn during<F: Future>(work: F) -> impl Future<Output = F::Output> {
    BYPASS.scope((), work)
}
