//! A local tier that cuts its copies loose from their tags.

use std::sync::Arc;

use cocache_api::{ClientSideCache, LocalCopy};
use cocache_core::LocalCache;

use crate::units::Row;

pub struct Unwatched(pub LocalCache<Row>);

impl ClientSideCache<Row> for Unwatched {
    fn get(&self, key: &str) -> Option<LocalCopy<Row>> {
        self.0.get(key)
    }

    fn set(&self, key: &str, copy: LocalCopy<Row>) {
        let is_proven = copy.validity().is_some_and(|validity| !validity.unproven);
        self.0.set(key, if is_proven { copy.with_validity(Some(Arc::default())) } else { copy });
    }

    fn evict(&self, key: &str) {
        self.0.evict(key);
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn clear(&self) {
        self.0.clear();
    }
}
