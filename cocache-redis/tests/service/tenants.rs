//! No read, eviction or clear crosses from one tenant to another, whatever their names.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    sync::{Arc, Mutex},
};

use cocache_core::{CachesConfig, CoherentCache, TenantTagKind, cocache, fresh};
use testbed::{RedisServer, eventually};
use tokio::sync::Notify;

use crate::{Caches, config};

const TENANTS: [&str; 12] =
    ["", ":", "\\", "*", "a", "a2", "a:", "a:1", "a\\", "a\\:", "a*", "[a]"];
const NAMES: [&str; 4] = ["", "1", ":1", "1:1"];
const NOTE: TenantTagKind<String, String> = TenantTagKind::new("note");

/// A row says whose it is, what it is called, and its version.
type Note = (String, String, u64);

#[derive(Clone, Default)]
struct Notes {
    versions: Arc<Mutex<HashMap<(String, String), u64>>>,
    /// Whose rows have been read.
    read: Arc<Mutex<BTreeSet<String>>>,
}

impl Notes {
    fn row(&self, org: &str, name: &str) -> Note {
        let version = self.versions.lock().unwrap().get(&(org.into(), name.into())).copied();
        (org.into(), name.into(), version.unwrap_or(0))
    }

    fn select(&self, org: &str, name: &str) -> Note {
        self.read.lock().unwrap().insert(org.into());
        self.row(org, name)
    }

    fn update(&self, org: &str, name: &str) {
        *self.versions.lock().unwrap().entry((org.into(), name.into())).or_default() += 1;
    }
}

#[cocache(name = "note", value = Note, tenant = org)]
#[expect(clippy::unused_async, reason = "a cached method has to be")]
impl Notes {
    #[cache(get)]
    async fn find(&self, org: &str, name: &str) -> Option<Note> {
        Some(self.select(org, name))
    }

    #[cache(get_many(name in names))]
    async fn find_many(&self, org: &str, names: &[String]) -> HashMap<String, Note> {
        names.iter().map(|name| (name.clone(), self.select(org, name))).collect()
    }

    #[cache(get, value = Vec<Note>, tag = (NOTE, note.1) for note in result)]
    async fn all(&self, org: &str) -> Option<Vec<Note>> {
        Some(NAMES.map(|name| self.select(org, name)).into())
    }

    #[cache(evict, key = name, tag = (NOTE, name))]
    async fn edit(&self, org: &str, name: &str) {
        self.update(org, name);
    }

    #[cache(clear)]
    async fn import(&self, org: &str) {
        for name in NAMES {
            self.update(org, name);
        }
    }
}

/// Reads all of each tenant in each way, and returns those for whom that has reached the source.
async fn read_everything(notes: &CachedNotes) -> BTreeSet<String> {
    for org in TENANTS {
        let rows = NAMES.map(|name| notes.inner().row(org, name));
        assert_eq!(notes.find(org, NAMES[0]).await.unwrap(), rows[0]);
        let many = notes.find_many(org, &NAMES.map(str::to_owned)).await;
        assert_eq!(NAMES.map(|name| many[name].clone()), rows);
        // A list is cached by its second load.
        assert_eq!(
            [notes.all(org).await.unwrap(), notes.all(org).await.unwrap()],
            [rows.clone(), rows]
        );
    }
    std::mem::take(&mut notes.inner().read.lock().unwrap())
}

fn patient(url: &str) -> CachesConfig {
    config(serde_json::json!({ "url": url, "defaults": { "store_timeout": "30s" } }))
}

#[tokio::test(flavor = "multi_thread")]
async fn seeded_writes_and_clears_reload_their_own_tenant_and_no_other() {
    let (server, table, mut dice) =
        (RedisServer::start(), Notes::default(), fastrand::Rng::with_seed(26));
    let start = || {
        let build =
            async |caches: &Caches| CachedNotes::builder(table.clone()).build_in(caches).await;
        Caches::start(patient(&server.url()), build)
    };
    let fleet = [start().await.unwrap(), start().await.unwrap()];
    assert_eq!(read_everything(&fleet[0].1).await.len(), TENANTS.len());
    for step in 0..3 * TENANTS.len() {
        // A fill that a clear of another tenant overtakes locally is still on its way to Redis.
        let keys = TENANTS.len() * (NAMES.len() + 1);
        let stored = |key: &&String| {
            server.query::<String>(&["TYPE", key]) == "hash"
                || server
                    .query::<Option<Vec<u8>>>(&["GET", key])
                    .is_some_and(|it| it.starts_with(b"["))
        };
        let all_keys = || server.query::<Vec<String>>(&["KEYS", "cocache:note*"]);
        eventually("all is stored", async || all_keys().iter().filter(stored).count() == keys)
            .await;

        let ((caches, writer), (_, reader)) = (&fleet[dice.usize(..2)], &fleet[dice.usize(..2)]);
        let org = TENANTS[step % TENANTS.len()];
        match step / TENANTS.len() {
            0 => writer.edit(org, NAMES[dice.usize(..NAMES.len())]).await,
            1 => writer.import(org).await,
            _ => {
                table.update(org, NAMES[dice.usize(..NAMES.len())]);
                for cache in caches.registry().caches() {
                    cache.clear_under(org).await.unwrap();
                }
            }
        }
        assert_eq!(fresh(read_everything(reader)).await, [org.to_owned()].into(), "step {step}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_load_from_before_a_tenants_clear_fills_after_it_and_anothers_does() {
    let server = RedisServer::start();
    let start = || {
        let build = async |caches: &Caches| {
            CoherentCache::<(String, u64), String>::builder("row").build_in(caches).await
        };
        Caches::start(patient(&server.url()), build)
    };
    let ((_one, loading), (_other, clearing)) = (start().await.unwrap(), start().await.unwrap());
    let (entered, gate) = (tokio::sync::Barrier::new(3), Notify::new());
    let load = async |org| {
        let source = async || {
            let opened = gate.notified();
            entered.wait().await;
            opened.await;
            io::Result::Ok(Some("old".to_owned()))
        };
        loading.get_with(&(org, 7), source).await.unwrap();
    };
    let clear = async {
        entered.wait().await;
        clearing.clear_under("acme").await.unwrap();
        gate.notify_waiters();
    };
    tokio::join!(load("acme"), load("acme2"), clear);
    loading.close().await.unwrap();
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "cocache:row:*"]), ["cocache:row:acme2:7"]);
}

#[tokio::test]
async fn a_key_of_one_part_goes_too_and_a_cache_with_the_only_copies_refuses() {
    let [caches] = Caches::fleet();
    let shared = crate::Cache::builder("row").build_in(&caches).await.unwrap();
    let local = crate::Cache::builder("row").build().await.unwrap();
    for cache in [&shared, &local] {
        cache.set_many([(7, String::new()), (77, String::new())]).await.unwrap();
    }
    shared.clear_under(&7).await.unwrap();
    assert_eq!(shared.get_many(&[7, 77]).await.unwrap(), [None, Some(String::new().into())]);
    assert!(local.clear_under(&7).await.is_err() && local.stats().local_size == 2);
}

#[tokio::test]
async fn a_part_that_a_plain_string_cannot_have_is_refused() {
    let [caches] = Caches::fleet();
    let builder = cocache_core::CoherentCache::<String, u32>::builder("plan");
    let plans = builder.build_in(&caches).await.unwrap();
    let error = plans.clear_under("a:b").await.unwrap_err();
    assert!(error.to_string().contains("make them tuples"), "{error}");
}
