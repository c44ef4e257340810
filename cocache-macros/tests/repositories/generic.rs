//! Traits with type parameters and associated types.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex},
};

use renamed::{CacheKey, MemoryBackend, NamedCache, cocache};

#[cocache(value = T, ttl = "1h")]
trait Repo<T: Clone, Id = u64>
where
    Id: CacheKey + Clone + Eq + Hash,
{
    type Error: std::fmt::Debug;

    #[cache(get)]
    async fn find(&self, id: Id) -> Result<Option<T>, Self::Error>;

    #[cache(get_many(id in ids))]
    async fn find_many(&self, ids: &[Id]) -> Result<HashMap<Id, T>, Self::Error>;

    #[cache(evict, key = id)]
    async fn save(&self, id: Id, row: T) -> Result<(), Self::Error>;
}

#[cocache(value = Self::Entity)]
trait Entities {
    type Entity;

    #[cache(get)]
    async fn first(&self) -> Option<Arc<Self::Entity>>;
}

struct Table<Id, T>(Mutex<HashMap<Id, T>>);

impl<T: Clone + Send + Sync, Id: CacheKey + Clone + Eq + Hash + Send + Sync> Repo<T, Id>
    for Table<Id, T>
{
    type Error = ();

    async fn find(&self, id: Id) -> Result<Option<T>, ()> {
        Ok(self.0.lock().unwrap().get(&id).cloned())
    }

    async fn find_many(&self, _: &[Id]) -> Result<HashMap<Id, T>, ()> {
        Ok(self.0.lock().unwrap().clone())
    }

    async fn save(&self, id: Id, row: T) -> Result<(), ()> {
        self.0.lock().unwrap().insert(id, row);
        Ok(())
    }
}

impl<T: Clone + Send + Sync> Entities for Table<u64, T> {
    type Entity = T;

    async fn first(&self) -> Option<Arc<T>> {
        self.0.lock().unwrap().values().next().cloned().map(Arc::new)
    }
}

fn table<Id: Eq + Hash, T>(id: Id, row: T) -> Table<Id, T> {
    Table(Mutex::new([(id, row)].into()))
}

#[tokio::test]
async fn each_use_of_a_generic_trait_has_a_cache_of_its_own() {
    let backend = MemoryBackend::new();
    let users: CachedRepo<_, &str> =
        CachedRepo::builder("user", table(1, "Ada")).backend(&backend).build().await.unwrap();
    let teams =
        CachedRepo::builder("team", table('1', "Ops")).backend(&backend).build().await.unwrap();
    for _ in 0..2 {
        assert_eq!(
            (users.find(1).await, teams.find('1').await),
            (Ok(Some("Ada")), Ok(Some("Ops")))
        );
    }
    users.save(1, "Bob").await.unwrap();
    assert_eq!(users.find_many(&[1]).await.unwrap()[&1], "Bob");
    assert_eq!((users.cache().stats().local_hits, teams.cache().cache_name()), (1, "team"));
}

#[tokio::test]
async fn an_associated_type_can_be_the_value() {
    let numbers = CachedEntities::builder("number", table(1, 1.5)).build().await.unwrap();
    assert_eq!(
        [numbers.first().await, numbers.first().await],
        [Some(Arc::new(1.5)), Some(Arc::new(1.5))]
    );
    assert_eq!(numbers.cache().stats().source_loads, 1);
}
