use std::time::{Duration, Instant};

/// Generous, because it is only ever waited out by a test that fails.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

/// Polls until `condition` holds, and fails if it never does.
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    within(PATIENCE, what, condition).await;
}

/// Polls until `condition` holds and returns how long that took, or fails after `limit`.
pub async fn within(
    limit: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) -> Duration {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < limit, "not within {limit:?}: {what}");
        tokio::time::sleep(POLL).await;
    }
    began.elapsed()
}

/// For a server that is getting ready. That can take seconds, so it is asked less and less often.
pub fn block_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "not within {PATIENCE:?}: {what}");
        std::thread::sleep((began.elapsed() / 8).clamp(POLL, 20 * POLL));
    }
}
