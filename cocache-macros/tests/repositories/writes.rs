use crate::users::{DbError, UserRepo, instances, user};

#[tokio::test]
async fn a_write_evicts_each_of_its_keys_on_every_instance() {
    let (a, b, _) = instances().await;
    assert_eq!((b.find("acme", 1).await, b.by_name("Eve").await), (Ok(Some(user(1, "Ada"))), None));
    a.save(&user(1, "Eve")).await.unwrap();
    assert_eq!(
        (b.find("acme", 1).await, b.by_name("Eve").await),
        (Ok(Some(user(1, "Eve"))), Some(user(1, "Eve")))
    );
}

#[tokio::test]
async fn a_write_is_fenced_before_it_runs() {
    let (a, b, table) = instances().await;
    b.find("acme", 1).await.unwrap();
    let eve = user(1, "Eve");
    let mut write = Box::pin(a.save(&eve));
    // One poll takes it into the table's method, where it stays.
    tokio::select! { biased; _ = &mut write => panic!("the write did not wait"), () = async {} => {} }
    b.find("acme", 1).await.unwrap();
    table.state().rows.insert(1, user(1, "committed"));
    assert_eq!(b.find("acme", 1).await, Ok(Some(user(1, "committed"))));
}

#[tokio::test]
async fn put_caches_what_was_saved_but_never_an_absence_or_an_error() {
    let (a, b, table) = instances().await;
    assert_eq!(a.rename("acme", 1, "Eve").await, Ok(Some(user(1, "Eve"))));
    assert_eq!(b.find("acme", 1).await, Ok(Some(user(1, "Eve"))));
    assert_eq!(a.rename("acme", 9, "Nobody").await, Ok(None));
    assert_eq!(b.find("acme", 9).await, Ok(None));
    assert_eq!(table.calls(), ["rename", "rename", "find 9"]);

    table.state().failing = true;
    assert_eq!(
        (a.rename("acme", 1, "Zed").await, a.save(&user(2, "Zed")).await),
        (Err(DbError), Err(DbError))
    );
    assert_eq!((b.find("acme", 1).await, a.cache().stats().delayed_evictions), (Err(DbError), 3));
}

#[tokio::test]
async fn an_insert_clears_the_missing_entry_of_the_id_that_it_returns() {
    let (a, b, _) = instances().await;
    assert_eq!(b.find("acme", 3).await, Ok(None));
    assert_eq!(a.insert("acme".to_owned(), "Cy").await, Ok(3));
    assert_eq!(b.find("acme", 3).await, Ok(Some(user(3, "Cy"))));
}

#[tokio::test]
async fn keys_can_come_from_a_collection_in_an_argument_or_the_result() {
    let (a, b, _) = instances().await;
    b.find_many("acme", &[1, 2]).await.unwrap();
    a.delete(vec![1]).await;
    assert_eq!(b.find_many("acme", &[1, 2]).await.unwrap().len(), 1);
    a.delete_all().await.unwrap();
    assert_eq!((b.find("acme", 2).await, b.count().await), (Ok(None), 0));
}

#[tokio::test]
async fn a_composed_body_writes_through_the_cache() {
    let (a, b, _) = instances().await;
    b.find("acme", 2).await.unwrap();
    a.save_all(&[user(1, "Eve"), user(2, "Zed")]).await.unwrap();
    assert_eq!(b.find("acme", 2).await, Ok(Some(user(2, "Zed"))));
}
