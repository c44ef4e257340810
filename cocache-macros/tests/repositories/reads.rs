use std::time::Duration;

use renamed::{CacheRegistry, TtlAt};

use crate::users::{CachedUserRepo, DbError, Table, UserRepo, instances, user};

#[tokio::test]
async fn a_value_and_its_absence_are_loaded_once_for_all_instances() {
    let (a, b, table) = instances().await;
    for repo in [&a, &a, &b] {
        assert_eq!(repo.find("acme", 1).await, Ok(Some(user(1, "Ada"))));
        assert_eq!(repo.find("acme", 9).await, Ok(None));
        assert_eq!(repo.by_name("Bob").await, Some(user(2, "Bob")));
    }
    assert_eq!(table.calls(), ["find 1", "find 9", "by_name Bob"]);
}

#[tokio::test]
async fn an_error_comes_back_and_is_not_cached() {
    let (repo, _, table) = instances().await;
    table.state().failing = true;
    assert_eq!(repo.find("acme", 1).await, Err(DbError));
    assert_eq!(repo.find_many("acme", &[1, 2]).await, Err(DbError));
    table.state().failing = false;
    assert_eq!(repo.find_many("acme", &[1, 2]).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_type_that_cannot_be_missing_treats_missing_as_a_miss() {
    let (repo, _, table) = instances().await;
    assert_eq!(repo.find("acme", 3).await, Ok(None));
    assert_eq!(repo.require("acme".to_owned(), 3).await, Err(DbError));
    table.state().rows.insert(3, user(3, "Cy"));
    for _ in 0..5 {
        assert_eq!(repo.require("acme".to_owned(), 3).await.unwrap().name, "Cy");
    }
    assert_eq!(table.calls().len(), 4);
}

#[tokio::test]
async fn a_batch_asks_for_what_is_not_cached_and_fills_single_reads() {
    let (repo, _, table) = instances().await;
    repo.find("acme", 1).await.unwrap();
    assert_eq!(
        repo.find_many("acme", &[1, 2, 9, 2]).await,
        Ok([(1, user(1, "Ada")), (2, user(2, "Bob"))].into())
    );
    assert_eq!(
        (repo.find("acme", 2).await, repo.find("acme", 9).await),
        (Ok(Some(user(2, "Bob"))), Ok(None))
    );
    assert!(repo.find_many("acme", &[]).await.unwrap().is_empty());
    assert_eq!(table.calls(), ["find 1", "find_many [2, 9]"]);
}

#[tokio::test]
async fn concurrent_misses_share_one_call() {
    let (repo, _, table) = instances().await;
    let (first, second) = tokio::join!(repo.find("acme", 1), repo.find("acme", 1));
    assert_eq!((first, table.calls().len()), (second, 1));
}

#[tokio::test]
async fn a_key_that_is_too_long_calls_through() {
    let (repo, _, table) = instances().await;
    let tenant = "t".repeat(9000);
    for _ in 0..2 {
        assert_eq!(repo.find(&tenant, 1).await, Ok(Some(user(1, "Ada"))));
    }
    assert_eq!(repo.find_many(&tenant, &[1]).await.unwrap().len(), 1);
    assert!(repo.rename(&tenant, 1, "Eve").await.is_ok());
    assert_eq!(table.calls().len(), 4);
}

#[tokio::test]
async fn a_load_that_comes_back_for_its_own_key_calls_through() {
    let (repo, _, _) = instances().await;
    let loaded = repo.cache().get_with(&("id", "acme", 1), || repo.find("acme", 1)).await;
    assert_eq!(loaded.unwrap().unwrap().name, "Ada");
}

#[tokio::test]
async fn options_are_defaults_that_the_builder_overrides() {
    let registry = CacheRegistry::new();
    let builder = || CachedUserRepo::builder(Table::default()).registry(&registry);
    let (plain, changed) = (
        builder().build().await.unwrap(),
        builder().name("other").ttl(Duration::from_secs(100)).build().await.unwrap(),
    );
    for (repo, name, seconds) in [(plain, "user", 3600), (changed, "other", 100)] {
        repo.inner().save(&user(1, "Ada")).await.unwrap();
        repo.find("a:b", 1).await.unwrap();
        let found = registry.get(name).unwrap().inspect("id:a\\:b:1").await.unwrap();
        assert_eq!(found.storage_key, format!("cocache:{name}:id:a\\:b:1"));
        assert!(
            found
                .local
                .unwrap()
                .ttl_at
                .epoch_secs()
                .abs_diff(TtlAt::after(Duration::from_secs(seconds)).epoch_secs())
                < 10
        );
    }
}
