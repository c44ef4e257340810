//! Lets clears that begin at about the same time share one scan.
//!
//! A scan goes through every key of the database, whatever it looks for. After a restart of Redis all
//! caches clear at once, and fifty scans would keep them on their sources fifty times as long as one.

use std::sync::{Arc, Weak};

use cocache_api::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{connection::Timeout, format::namespace::Namespace};

/// A clear that joins a scan makes it begin again, since the pages so far were not searched for its keys.
/// So a scan takes newcomers only for this many pages, and later ones start a scan of their own.
const PAGES_OPEN_TO_NEWCOMERS: u32 = 64;

/// The scans that are under way on one connection.
#[derive(Default)]
pub(crate) struct SharedClears(Mutex<Vec<Weak<SharedScan>>>);

/// What the members of a scan agree on: the namespace, whether keys hold leases, and the timeout.
type Settings = (Namespace, bool, Timeout);

struct SharedScan {
    settings: Settings,
    members: Mutex<Members>,
    /// One member runs the scan for all. If its caller leaves, another takes over.
    outcome: OnceCell<Result<(), Error>>,
}

struct Members {
    prefixes: Vec<String>,
    is_open: bool,
}

impl SharedScan {
    fn new(settings: Settings, prefix: &str) -> Self {
        let members = Mutex::new(Members { prefixes: vec![prefix.to_owned()], is_open: true });
        Self { settings, members, outcome: OnceCell::new() }
    }

    fn admit(&self, prefix: &str) -> bool {
        let mut members = self.members.lock();
        if members.is_open {
            members.prefixes.push(prefix.to_owned());
        }
        members.is_open
    }

    async fn run<P, F: Future<Output = Result<Option<P>, Error>>>(
        &self,
        page: &impl Fn(Vec<String>, Option<P>) -> F,
    ) -> Result<(), Error> {
        let mut prefixes = self.members.lock().prefixes.clone();
        let (mut progress, mut pages) = (None, 0);
        loop {
            let next = page(prefixes.clone(), progress).await;
            pages += 1;
            // The scan closes under the lock that shows its newcomers, so none can slip in at its end.
            let mut members = self.members.lock();
            members.is_open &= pages < PAGES_OPEN_TO_NEWCOMERS;
            match next {
                Ok(_) if members.prefixes.len() > prefixes.len() => {
                    prefixes.clone_from(&members.prefixes);
                    progress = None;
                }
                Ok(Some(next)) => progress = Some(next),
                last => {
                    members.is_open = false;
                    return last.map(drop);
                }
            }
        }
    }
}

impl SharedClears {
    /// Evicts every key that starts with `prefix`. `page` evicts some keys that have one of the given
    /// prefixes, and says where to go on, if anywhere.
    pub(super) async fn clear<P, F: Future<Output = Result<Option<P>, Error>>>(
        &self,
        settings: Settings,
        prefix: &str,
        page: impl Fn(Vec<String>, Option<P>) -> F,
    ) -> Result<(), Error> {
        let scan = self.join_or_start(&settings, prefix);
        let outcome = scan.outcome.get_or_init(|| scan.run(&page)).await.clone();
        let was_shared = scan.members.lock().prefixes.len() > 1;
        match outcome.as_ref().map_err(Error::kind) {
            // Redis may have turned down the keys of another member only.
            Err(ErrorKind::Denied | ErrorKind::Refused) if was_shared => {
                SharedScan::new(settings, prefix).run(&page).await
            }
            _ => outcome,
        }
    }

    fn join_or_start(&self, settings: &Settings, prefix: &str) -> Arc<SharedScan> {
        let mut scans = self.0.lock();
        scans.retain(|scan| scan.strong_count() > 0);
        let mut running = scans.iter().filter_map(Weak::upgrade);
        let joined = running.find(|scan| scan.settings == *settings && scan.admit(prefix));
        joined.unwrap_or_else(|| {
            let scan = Arc::new(SharedScan::new(settings.clone(), prefix));
            scans.push(Arc::downgrade(&scan));
            scan
        })
    }
}
