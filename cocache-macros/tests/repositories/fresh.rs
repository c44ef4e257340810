//! Reads that are declared fresh, and writes whose fences are required.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use renamed::{
    Error, ErrorKind, MemoryBackend, Tags, cocache, fresh, fresh_for_client, transaction,
};

use crate::outage::Outage;

#[cocache(name = "role", value = u32)]
trait Roles {
    #[cache(get, fresh, key = id)]
    async fn level(&self, id: u64) -> Option<u32>;

    #[cache(get_many(id in ids), fresh, key = id)]
    async fn levels(&self, ids: &[u64]) -> HashMap<u64, u32>;

    #[cache(get, key = id)]
    async fn shown_level(&self, id: u64) -> Option<u32>;

    #[cache(get, value = Vec<u32>)]
    async fn history(&self, id: u64) -> Option<Vec<u32>>;

    #[cache(put, key = id, key = ("history", id))]
    async fn raise(&self, id: u64) -> Result<u32, Error>;
}

#[derive(Clone, Default)]
struct Table(Arc<AtomicU32>);

impl Roles for Table {
    async fn level(&self, _: u64) -> Option<u32> {
        Some(self.0.load(SeqCst))
    }

    async fn levels(&self, ids: &[u64]) -> HashMap<u64, u32> {
        ids.iter().map(|id| (*id, self.0.load(SeqCst))).collect()
    }

    async fn shown_level(&self, id: u64) -> Option<u32> {
        self.level(id).await
    }

    async fn history(&self, _: u64) -> Option<Vec<u32>> {
        Some(Vec::new())
    }

    async fn raise(&self, _: u64) -> Result<u32, Error> {
        Ok(self.0.fetch_add(1, SeqCst) + 1)
    }
}

#[tokio::test]
async fn a_fresh_method_is_true_while_the_bus_is_silent_and_shares_its_callers_scope() {
    let (table, outage) = (Table::default(), Outage::default());
    let roles = CachedRoles::builder(table.clone()).cache(|it| it.backend(&outage));
    let roles = roles.build().await.unwrap();
    fresh(async { (roles.level(1).await, roles.levels(&[1]).await) }).await;
    assert_eq!((roles.cache().stats().fresh_pings, roles.cache().stats().local_hits), (1, 1));

    fresh_for_client(async { (roles.shown_level(1).await, roles.level(1).await) }).await;
    assert_eq!(roles.cache().stats().fresh_pings, 3, "a client's scope is not good enough for it");

    outage.begin();
    table.raise(1).await.unwrap();
    assert_eq!((roles.level(1).await, roles.levels(&[1]).await[&1]), (Some(1), 1));
    assert_eq!(roles.shown_level(1).await, Some(0));
    assert_eq!(fresh(roles.shown_level(1)).await, Some(1));
}

#[derive(Default)]
struct Connection {
    calls: u32,
}

#[derive(Default)]
struct Slow {
    running: std::sync::Mutex<Vec<u64>>,
    calls: AtomicU32,
}

#[cocache(name = "slow", value = u32)]
impl Slow {
    /// The `&mut` argument lets the cache call it only once. The first calls fail.
    #[cache(get_many(id in ids), key = id, skip(connection), in_transaction = false)]
    async fn find(
        &self,
        connection: &mut Connection,
        ids: &[u64],
    ) -> io::Result<HashMap<u64, u32>> {
        assert!(
            !ids.iter().any(|id| self.running.lock().unwrap().contains(id)),
            "two loads of one key"
        );
        self.running.lock().unwrap().extend(ids);
        connection.calls += 1;
        let call = self.calls.fetch_add(1, SeqCst);
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        self.running.lock().unwrap().retain(|id| !ids.contains(id));
        if call < 2 {
            return Err(io::Error::other("injected"));
        }
        Ok(ids.iter().map(|id| (*id, 7)).collect())
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_bus_batches_that_can_be_called_once_keep_one_load_of_a_key_running() {
    let outage = Outage::default();
    let slow = CachedSlow::builder(Slow::default()).backend(&outage);
    let slow = &slow.build().await.unwrap();
    outage.begin();
    let reads = (0..60).map(|number| async move {
        let (mut connection, ids) = (Connection::default(), [number % 3, (number + 1) % 3]);
        let found = fresh(slow.find(&mut connection, &ids)).await;
        assert!(found.iter().all(|found| *found == ids.map(|id| (id, 7)).into()));
        (connection.calls, found.is_err())
    });
    let outcomes = futures_util::future::join_all(reads).await;
    assert_eq!(outcomes.iter().filter(|(_, has_failed)| *has_failed).count(), 2);
    assert!(outcomes.iter().map(|(calls, _)| calls).sum::<u32>() <= 5);
}

#[tokio::test]
async fn a_write_whose_fence_is_refused_is_not_called_and_ends_its_other_fences() {
    let (table, outage) = (Table::default(), Outage::default());
    let roles = CachedRoles::builder(table.clone())
        .cache(|it| it.backend(&outage))
        .history_cache(|it| it.backend(&MemoryBackend::new()));
    let roles = roles.build().await.unwrap();
    assert_eq!(roles.raise(1).await.unwrap(), 1);
    outage.begin();
    assert_eq!(roles.raise(1).await.unwrap_err().kind(), ErrorKind::Unfenced);
    roles.history(1).await;
    assert_eq!(roles.history_cache().stats().refused_fills, 0);
    assert_eq!(transaction(roles.raise(1)).await.unwrap_err().kind(), ErrorKind::Unfenced);
    assert_eq!(table.0.load(SeqCst), 1);
}

macro_rules! with_io_errors {
    ($Name:ident $(, $($option:tt)+)?) => {
        struct $Name;

        #[cocache(name = "item", value = u32 $(, $($option)+)?)]
        impl $Name {
            #[cache(get, tag = ("item", id))]
            async fn find(id: u32) -> Option<u32> {
                Some(id)
            }

            #[cache(evict, key = id, tag = ("item", id))]
            async fn save(id: u32) -> io::Result<u32> {
                Ok(id)
            }
        }
    };
}

with_io_errors!(Plain);
with_io_errors!(Fresh, fresh);
with_io_errors!(Lax, fresh, require_fences = false);
with_io_errors!(Mapped, require_fences, fence_error = io::Error::other);

#[tokio::test]
async fn a_write_that_cannot_return_the_error_is_refused_by_build() {
    let backend = MemoryBackend::new();
    let lax = Tags::new(&backend).await.unwrap();
    let tags = Tags::builder(&backend).require_fences(true).build().await.unwrap();
    for error in [
        CachedFresh::builder(Fresh).tags(&tags).build().await.unwrap_err(),
        CachedPlain::builder(Plain).tags(&tags).build().await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("`save` has to be able to fail"), "{error}");
    }
    CachedLax::builder(Lax).tags(&lax).build().await.unwrap();

    let outage = Outage::default();
    let items = CachedMapped::builder(Mapped).tags(&tags).backend(&outage);
    let items = items.build().await.unwrap();
    outage.begin();
    let error = items.save(1).await.unwrap_err().downcast::<Error>().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unfenced);
}
