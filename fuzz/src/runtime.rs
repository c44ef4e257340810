//! One runtime for all inputs, so that the fuzzer's limit on memory also finds what a closed cache leaves behind.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().expect("it needs no I/O"));

pub(crate) fn block_on(work: impl Future<Output = ()>) {
    RUNTIME.block_on(async {
        work.await;
        // A task that was aborted is dropped only when the runtime gets a turn.
        tokio::task::yield_now().await;
    });
}
