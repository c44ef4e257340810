//! Lets clears that begin at about the same time share one scan.
//!
//! A scan goes through every key of the database, whatever it looks for. After a restart of Redis all
//! caches clear at once, and fifty scans would keep them on their sources fifty times as long as one.

use std::sync::{Arc, Weak};

use cocache_api::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::SetOnce};

use crate::{connection::Timeout, format::namespace::Namespace};

/// A clear that joins a scan makes it begin again, since the pages so far were not searched for its keys.
/// So a scan takes newcomers only for this many pages, and later ones start a scan of their own.
const PAGES_OPEN_TO_NEWCOMERS: u32 = 64;

/// What the members of a scan agree on: the namespace, whether keys hold leases, and the timeout.
type Settings = (Namespace, bool, Timeout);

/// The database, page by page.
pub(super) trait Pages: Clone + Send + Sync + 'static {
    type Cursor: Send;

    /// Evicts the keys of one page that have one of `prefixes`, and says where to go on, if anywhere.
    fn evict(
        &self,
        prefixes: &[String],
        cursor: Option<Self::Cursor>,
    ) -> impl Future<Output = Result<Option<Self::Cursor>, Error>> + Send;
}

/// The scans that are under way on one connection.
pub(crate) struct SharedClears {
    scans: Mutex<Vec<Weak<Scan>>>,
    /// Each scan is a task here. In a member's own future, it would stand still whenever that one does.
    runtime: Handle,
}

impl SharedClears {
    pub(crate) fn new(runtime: Handle) -> Self {
        Self { scans: Mutex::default(), runtime }
    }

    /// Evicts every key that starts with `prefix`.
    pub(super) async fn clear(
        &self,
        settings: Settings,
        prefix: &str,
        pages: &impl Pages,
    ) -> Result<(), Error> {
        let scan = self.join_or_start(&settings, prefix, pages);
        let outcome = scan.outcome.wait().await.clone();
        let was_shared = scan.members.lock().prefixes.len() > 1;
        match outcome.as_ref().map_err(Error::kind) {
            // Redis may have turned down the keys of another member only.
            Err(ErrorKind::Denied | ErrorKind::Refused) if was_shared => {
                self.start(settings, prefix, pages).outcome.wait().await.clone()
            }
            _ => outcome,
        }
    }

    fn join_or_start(&self, settings: &Settings, prefix: &str, pages: &impl Pages) -> Arc<Scan> {
        let mut scans = self.scans.lock();
        scans.retain(|scan| scan.strong_count() > 0);
        let mut running = scans.iter().filter_map(Weak::upgrade);
        let joined = running.find(|scan| scan.settings == *settings && scan.admit(prefix));
        joined.unwrap_or_else(|| {
            let scan = self.start(settings.clone(), prefix, pages);
            scans.push(Arc::downgrade(&scan));
            scan
        })
    }

    fn start(&self, settings: Settings, prefix: &str, pages: &impl Pages) -> Arc<Scan> {
        let members = Mutex::new(Members { prefixes: vec![prefix.to_owned()], is_open: true });
        let scan = Arc::new(Scan { settings, members, outcome: SetOnce::new() });
        self.runtime.spawn(Scan::run(Arc::downgrade(&scan), pages.clone()));
        scan
    }
}

struct Scan {
    settings: Settings,
    members: Mutex<Members>,
    outcome: SetOnce<Result<(), Error>>,
}

struct Members {
    prefixes: Vec<String>,
    is_open: bool,
}

impl Scan {
    fn admit(&self, prefix: &str) -> bool {
        let mut members = self.members.lock();
        if members.is_open {
            members.prefixes.push(prefix.to_owned());
        }
        members.is_open
    }

    /// It ends early, with `None`, once all members have left.
    async fn run(scan: Weak<Self>, pages: impl Pages) -> Option<()> {
        let mut prefixes = scan.upgrade()?.members.lock().prefixes.clone();
        let (mut cursor, mut count) = (None, 0);
        loop {
            let next = pages.evict(&prefixes, cursor).await;
            count += 1;
            // The scan closes under the lock that shows its newcomers, so none can slip in at its end.
            let scan = scan.upgrade()?;
            let mut members = scan.members.lock();
            members.is_open &= count < PAGES_OPEN_TO_NEWCOMERS;
            cursor = match next {
                Ok(_) if members.prefixes.len() > prefixes.len() => {
                    prefixes.clone_from(&members.prefixes);
                    None
                }
                Ok(Some(next)) => Some(next),
                last => {
                    members.is_open = false;
                    return scan.outcome.set(last.map(drop)).ok();
                }
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::{sync::Semaphore, task::yield_now};

    use super::*;

    const PAGES: usize = 100;

    /// Each page waits for a permit, and then notes its number and what it was searched for.
    #[derive(Clone)]
    struct Gated(Arc<(Semaphore, Mutex<Vec<Searched>>)>);

    type Searched = (usize, Vec<String>);

    impl Pages for Gated {
        type Cursor = usize;

        async fn evict(
            &self,
            prefixes: &[String],
            at: Option<usize>,
        ) -> Result<Option<usize>, Error> {
            self.0.0.acquire().await.unwrap().forget();
            let page = at.unwrap_or(0);
            self.0.1.lock().push((page, prefixes.to_vec()));
            Ok(Some(page + 1).filter(|next| *next < PAGES))
        }
    }

    impl Gated {
        async fn allow(&self, pages: usize) {
            self.0.0.add_permits(pages);
            for _ in 0..=pages {
                yield_now().await;
            }
        }

        fn has_searched_all_for(&self, prefix: &str) -> bool {
            let log = self.0.1.lock();
            (0..PAGES)
                .all(|page| log.iter().any(|it| it.0 == page && it.1.contains(&prefix.into())))
        }
    }

    fn set_up() -> (SharedClears, Settings, Gated) {
        let pages = Gated(Arc::new((Semaphore::new(0), Mutex::default())));
        (SharedClears::new(Handle::current()), (Namespace::default(), true, Timeout::NONE), pages)
    }

    #[tokio::test]
    async fn a_newcomer_gets_every_page_and_does_not_depend_on_the_first_member() {
        for (head_start, total) in [(5, 6 + PAGES), (70, 2 * PAGES)] {
            let (clears, settings, pages) = set_up();
            let mut first = pin!(clears.clear(settings.clone(), "a", &pages));
            assert!((&mut first).now_or_never().is_none());
            pages.allow(head_start).await;
            let mut second = pin!(clears.clear(settings, "b", &pages));
            assert!((&mut second).now_or_never().is_none());
            pages.allow(3 * PAGES).await;
            second.await.unwrap();
            assert!(pages.has_searched_all_for("a") && pages.has_searched_all_for("b"));
            assert_eq!(pages.0.1.lock().len(), total);
        }
    }

    #[tokio::test]
    async fn a_scan_ends_when_its_members_have_left() {
        let (clears, settings, pages) = set_up();
        let mut clear = Box::pin(clears.clear(settings, "a", &pages));
        assert!((&mut clear).now_or_never().is_none());
        pages.allow(5).await;
        drop(clear);
        pages.allow(PAGES).await;
        assert_eq!(pages.0.1.lock().len(), 6);
    }
}
