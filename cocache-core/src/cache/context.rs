//! Carries task-local values into loads that can outlive their caller's task.

use std::sync::Arc;

use tokio::task::LocalKey;

use crate::read::Load;

type Detached<V> = Arc<Load<'static, V>>;

/// Reads one task-local value in the caller's task, and gives a loader that runs with it.
pub(super) type Carrier<V> = Box<dyn Fn(Detached<V>) -> Detached<V> + Send + Sync>;

pub(super) fn carrier<V: 'static, C: Clone + Send + Sync + 'static>(
    key: &'static LocalKey<C>,
) -> Carrier<V> {
    Box::new(move |load| match key.try_with(C::clone) {
        Ok(value) => Arc::new(move |wanted| Box::pin(key.scope(value.clone(), load(wanted)))),
        Err(_) => load,
    })
}
