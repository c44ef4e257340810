//! Several value types in one repository, and writes that clear.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use cocache_api::{CacheEvictedEventBus, DistributedCache};
use renamed::{
    Backend, CacheRegistry, ErrorKind, MemoryBackend, MemoryStore, NoOpBus, Tags, cocache,
};
use tokio::time::{sleep, timeout};

#[derive(Clone, Debug, PartialEq)]
struct User {
    id: u64,
    team: u32,
}

#[derive(Clone, Default)]
struct Users(Arc<Mutex<Vec<User>>>);

#[cocache(name = "user", value = User, key_prefix = "app:user:")]
impl Users {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<User> {
        self.0.lock().unwrap().iter().find(|user| user.id == id).cloned()
    }

    #[cache(get, value = Vec<User>, tag = ("team", team))]
    async fn list(&self, team: u32) -> Result<Vec<User>, ()> {
        Ok(self.0.lock().unwrap().iter().filter(|user| user.team == team).cloned().collect())
    }

    #[cache(get, value = usize, ttl = "1m")]
    async fn count(&self) -> Result<usize, ()> {
        Ok(self.0.lock().unwrap().len())
    }

    #[cache(put, key = user.id, key = ("list", user.team), key = "count")]
    async fn add(&self, user: User) -> Result<User, ()> {
        self.0.lock().unwrap().push(user.clone());
        Ok(user)
    }

    #[cache(evict, key = result.id, key = "count", tag = ("team", result.team))]
    async fn remove_last(&self) -> Result<User, ()> {
        self.0.lock().unwrap().pop().ok_or(())
    }

    #[cache(evict, key = id, clear = "list")]
    async fn transfer(&self, id: u64, team: u32) {
        self.0
            .lock()
            .unwrap()
            .iter_mut()
            .filter(|user| user.id == id)
            .for_each(|user| user.team = team);
    }

    #[cache(clear)]
    async fn truncate(&self, answer: impl Future<Output = Result<(), ()>>) -> Result<(), ()> {
        answer.await?;
        self.0.lock().unwrap().clear();
        Ok(())
    }
}

/// One backend for all the value types, as Redis is.
#[derive(Default)]
struct Backends(
    MemoryBackend<User>,
    MemoryBackend<Vec<User>>,
    MemoryBackend<usize>,
    MemoryBackend<String>,
);

macro_rules! backends {
    ($($field:tt: $Value:ty),+) => {$(
        impl Backend<$Value> for Backends {
            fn store(&self) -> Arc<dyn DistributedCache<$Value>> {
                self.$field.store()
            }

            fn bus(&self) -> Arc<dyn CacheEvictedEventBus> {
                self.$field.bus()
            }
        }
    )+};
}

backends!(0: User, 1: Vec<User>, 2: usize, 3: String);

async fn instances() -> [CachedUsers; 2] {
    let (users, backend) = (Users::default(), Backends::default());
    let build = async || {
        let tags = Tags::new(&backend).await.unwrap();
        CachedUsers::builder(users.clone()).backend(&backend).tags(&tags).build().await.unwrap()
    };
    [build().await, build().await]
}

/// The team of user 1, the sizes of the teams 7 and 8, and the count.
async fn view(users: &CachedUsers) -> (Option<u32>, [usize; 2], usize) {
    let sizes = [users.list(7).await.unwrap().len(), users.list(8).await.unwrap().len()];
    (users.find(1).await.map(|user| user.team), sizes, users.count().await.unwrap())
}

const NOBODY: (Option<u32>, [usize; 2], usize) = (None, [0, 0], 0);

#[tokio::test]
async fn one_write_evicts_in_every_cache() {
    let [writer, peer] = instances().await;
    assert_eq!([view(&peer).await, view(&peer).await], [NOBODY; 2]);
    let hits = [peer.cache().stats(), peer.list_cache().stats(), peer.count_cache().stats()];
    assert_eq!(hits.map(|stats| stats.local_hits), [1, 2, 1]);

    writer.add(User { id: 1, team: 7 }).await.unwrap();
    assert_eq!((view(&peer).await, peer.cache().stats().source_loads), ((Some(7), [1, 0], 1), 1));
    writer.transfer(1, 8).await;
    assert_eq!(
        (view(&peer).await, peer.count_cache().stats().source_loads),
        ((Some(8), [0, 1], 1), 2)
    );
    writer.remove_last().await.unwrap();
    assert_eq!(view(&peer).await, NOBODY);
}

#[tokio::test(start_paused = true)]
async fn a_write_clears_every_cache_and_again_if_its_fate_is_unknown() {
    for ending in ["succeeds", "fails", "is dropped"] {
        let [writer, peer] = instances().await;
        writer.add(User { id: 1, team: 7 }).await.unwrap();
        view(&peer).await;
        let answer = async {
            match ending {
                "succeeds" => Ok(()),
                "fails" => Err(()),
                _ => pending().await,
            }
        };
        if timeout(Duration::from_secs(1), writer.truncate(answer)).await != Ok(Ok(())) {
            sleep(Duration::from_secs(1)).await;
            assert_ne!(view(&peer).await, NOBODY);
            writer.inner().0.lock().unwrap().clear();
            sleep(Duration::from_secs(10)).await;
        }
        assert_eq!(view(&peer).await, NOBODY, "it {ending}");
    }
}

#[tokio::test]
async fn the_caches_are_named_configured_and_closed_together() {
    let (registry, tags) = (CacheRegistry::new(), Tags::new(&MemoryBackend::new()).await.unwrap());
    let builder =
        CachedUsers::builder(Users::default()).tags(&tags).registry(&registry).name("member");
    let users = builder.count_cache(|cache| cache.local_ttl(Duration::ZERO)).build().await.unwrap();
    view(&users).await;
    let mut found = Vec::new();
    for cache in registry.caches() {
        let key = cache.inspect("7").await.unwrap().storage_key;
        found.push(format!("{} {key} {}", cache.name(), cache.stats().local_size));
    }
    assert_eq!(
        found,
        ["member app:user:7 1", "member.count app:user.count:7 0", "member.list app:user.list:7 2"]
    );
    users.close().await.unwrap();
    assert!(registry.caches().is_empty());
}

#[tokio::test]
async fn a_cache_that_cannot_be_cleared_is_refused_and_the_others_are_closed() {
    let (registry, tags) = (CacheRegistry::new(), Tags::new(&MemoryBackend::new()).await.unwrap());
    let builder =
        CachedUsers::builder(Users::default()).tags(&tags).registry(&registry).list_cache(
            |cache| cache.store(Arc::new(MemoryStore::new())).bus(Arc::new(NoOpBus)).key_prefix(""),
        );
    let error = builder.build().await.unwrap_err();
    assert_eq!((error.kind(), error.cache_name()), (ErrorKind::Config, Some("user.list")));
    assert!(registry.caches().is_empty());
}

#[tokio::test(start_paused = true)]
async fn in_a_scope_the_clear_waits_for_the_end_even_if_its_method_was_cancelled() {
    let [writer, peer] = instances().await;
    writer.add(User { id: 1, team: 7 }).await.unwrap();
    let scope = renamed::transaction(async {
        timeout(Duration::from_secs(1), writer.truncate(pending())).await.unwrap_err();
        sleep(Duration::from_secs(20)).await;
        let outside = peer.clone();
        assert_ne!(tokio::spawn(async move { view(&outside).await }).await.unwrap(), NOBODY);
        writer.inner().0.lock().unwrap().clear();
        Ok::<_, ()>(())
    });
    scope.await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(view(&peer).await, NOBODY);
}
