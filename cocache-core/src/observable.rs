//! A value whose changes tasks can wait for.
//!
//! tokio's `watch` does the same, but wakes its waiters in a random order, so a simulation that
//! used it could not repeat a run.

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Observable<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Observable<T> {
    pub(crate) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.value.lock())
    }

    pub(crate) fn modify(&self, modify: impl FnOnce(&mut T)) {
        modify(&mut self.value.lock());
        self.changed.notify_waiters();
    }

    /// Returns once `condition` holds, which may be at once.
    pub(crate) async fn wait_for(&self, condition: impl Fn(&T) -> bool) {
        loop {
            // Made before the check, so that a change right after the check still wakes it.
            let changed = self.changed.notified();
            if self.read(&condition) {
                return;
            }
            changed.await;
        }
    }
}
