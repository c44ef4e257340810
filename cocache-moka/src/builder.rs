use std::{fmt, marker::PhantomData, time::Duration};

use cocache_api::{Error, ErrorKind};

use crate::MokaCache;

/// Builds a [`MokaCache`]. Each setting names its default.
#[must_use = "call `build`"]
pub struct MokaCacheBuilder<V> {
    max_size: usize,
    initial_capacity: usize,
    idle_limit: Option<Duration>,
    value: PhantomData<fn() -> V>,
}

impl<V: Send + Sync + 'static> MokaCacheBuilder<V> {
    pub(crate) fn new() -> Self {
        Self { max_size: 10_000, initial_capacity: 0, idle_limit: None, value: PhantomData }
    }

    /// Sets how many copies it holds.
    ///
    /// Default: 10,000.
    pub fn max_size(self, copies: usize) -> Self {
        Self { max_size: copies, ..self }
    }

    /// Makes room for this many copies from the start.
    ///
    /// Default: 0.
    pub fn initial_capacity(self, copies: usize) -> Self {
        Self { initial_capacity: copies, ..self }
    }

    /// Stops serving a copy that has not been read or written for this long. Its memory is freed
    /// when it is next asked for, when its place is needed, or when the size is read.
    ///
    /// Default: never.
    pub fn expire_after_access(self, duration: Duration) -> Self {
        Self { idle_limit: Some(duration), ..self }
    }

    /// Builds the local tier.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), naming the setting.
    pub fn build(self) -> Result<MokaCache<V>, Error> {
        let fault = match self {
            Self { max_size: 0, .. } => "`max_size` must be at least 1",
            Self { idle_limit: Some(Duration::ZERO), .. } => {
                "`expire_after_access` must not be zero"
            }
            _ if self.initial_capacity > self.max_size => {
                "`initial_capacity` must not exceed `max_size`"
            }
            _ if !has_room_for(self.initial_capacity) => {
                "`initial_capacity` needs more memory than this machine has"
            }
            _ => return Ok(MokaCache::new(self.max_size, self.initial_capacity, self.idle_limit)),
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}

/// Asks the allocator, since the map aborts the process when it is refused.
fn has_room_for(copies: usize) -> bool {
    let mut slots = Vec::<[usize; 8]>::new();
    let granted = slots.try_reserve_exact(copies).is_ok();
    std::hint::black_box(slots);
    granted
}

impl<V> fmt::Debug for MokaCacheBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MokaCacheBuilder").field("max_size", &self.max_size).finish_non_exhaustive()
    }
}
