use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use cocache_api::{ClientSideCache, LocalCopy};
use parking_lot::Mutex;

use crate::Fault;

/// A correct local tier with at most one fault. When it is full, it keeps what it has.
pub struct BrokenLocal {
    copies: Mutex<HashMap<String, LocalCopy<String>>>,
    max_size: AtomicUsize,
    fault: Option<Fault>,
}

impl BrokenLocal {
    pub fn new(max_size: usize, fault: Option<Fault>) -> Self {
        let max_size = if fault == Some(Fault::Unbounded) { usize::MAX } else { max_size };
        Self { copies: Mutex::default(), max_size: max_size.into(), fault }
    }
}

impl ClientSideCache<String> for BrokenLocal {
    fn get(&self, key: &str) -> Option<LocalCopy<String>> {
        self.copies.lock().get(key).cloned()
    }

    fn set(&self, key: &str, copy: LocalCopy<String>) {
        let mut copies = self.copies.lock();
        let keep = if copies.contains_key(key) {
            self.fault != Some(Fault::SetKeepsOld)
        } else {
            copies.len() < self.max_size.load(SeqCst)
        };
        if keep {
            copies.insert(key.to_owned(), copy);
        }
    }

    fn evict(&self, key: &str) {
        if self.copies.lock().remove(key).is_some() && self.fault == Some(Fault::LosesCapacity) {
            let _ = self.max_size.fetch_update(SeqCst, SeqCst, |size| size.checked_sub(1));
        }
    }

    fn size(&self) -> usize {
        self.copies.lock().len()
    }

    fn clear(&self) {
        self.copies.lock().retain(|_, _| self.fault == Some(Fault::ClearDoesNothing));
    }
}
