//! A database in which each key has a version. Only keys that were written take memory.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;

pub type Version = u64;

#[derive(Default)]
pub struct Versions(Mutex<HashMap<String, Version>>);

impl Versions {
    pub fn get(&self, key: &str) -> Version {
        self.0.lock().get(key).copied().unwrap_or(0)
    }

    /// Moves the key to the version that `next` makes of its current one, and returns that.
    pub fn change(&self, key: &str, next: impl FnOnce(Version) -> Version) -> Version {
        let mut versions = self.0.lock();
        let version = versions.entry(key.to_owned()).or_default();
        *version = next(*version);
        *version
    }

    pub fn keys(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// The latency comes after the read, which is what gives a write the time to overtake it.
    pub async fn load(
        self: Arc<Self>,
        key: String,
        latency: Duration,
    ) -> Result<Option<Version>, Infallible> {
        let version = self.get(&key);
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        Ok(Some(version))
    }
}
