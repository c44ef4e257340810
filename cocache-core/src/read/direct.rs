//! A read inside a transaction scope. It may see rows that are never committed, or an old snapshot,
//! so it asks no tier, shares no load and fills nothing.

use std::sync::Arc;

use cocache_api::Loaded;
use tokio::time::Instant;

use super::{
    Entries,
    fetch::Fetcher,
    origin::{Failure, KeyLoad, Origin},
    reentry::Enclosing,
};
use crate::{
    key::Target,
    local::{Cached, Found, Provenance},
};

impl<V: Send + Sync + 'static> Fetcher<V> {
    pub(super) async fn read_directly(
        &self,
        misses: &[Target],
        origin: &Origin<'_, V>,
    ) -> Result<Entries<V>, Failure> {
        let enclosing = Enclosing::current();
        misses.iter().try_for_each(|miss| self.check_reentry(&enclosing, &miss.key))?;
        if misses.is_empty() {
            return Ok(Vec::new());
        }
        let wanted = misses.iter().map(|miss| miss.key.clone()).enumerate().collect();
        let since = Instant::now();
        let loads = self.call_origin(origin, self.entropy.serial(), Arc::default(), wanted).await;
        self.count_loads(misses.len(), loads.as_ref(), since);

        let answer = |load| match load {
            KeyLoad::Done(value) => {
                let ttl = value.as_ref().and_then(Loaded::ttl);
                let entry = self.expiry.entry(value.map(Loaded::into_value), ttl);
                Ok(Some(Found::plain(entry, Provenance::Loaded).cached(Cached::Nowhere)))
            }
            KeyLoad::Unknown => Ok(None),
            KeyLoad::Failed(error) => Err(Failure::Shared(error)),
        };
        loads.unwrap_or(Ok(Vec::new()))?.into_iter().map(answer).collect()
    }
}
