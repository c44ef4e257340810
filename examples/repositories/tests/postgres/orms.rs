//! `SeaORM` and diesel-async, beside a peer that uses sqlx.

use diesel_async::{AsyncConnection, AsyncPgConnection};
use repositories::{with_diesel, with_sea_orm};

use crate::Bank;

#[tokio::test]
async fn sea_orm() {
    let bank = Bank::open().await;
    let db = sea_orm::Database::connect(bank.postgres.url()).await.unwrap();
    let builder = with_sea_orm::CachedAccounts::builder(with_sea_orm::Accounts);
    let accounts = builder.backend(&bank.backend().await).build().await.unwrap();
    // There is no account 9, so the first attempt is rolled back.
    for (ids, balance) in [(vec![1, 9], 100), (vec![1], 0)] {
        assert_eq!(with_sea_orm::empty(accounts.clone(), &db, ids).await.is_ok(), balance == 0);
        assert_eq!(accounts.find(&db, 1).await.unwrap().unwrap().balance, balance);
        assert_eq!(accounts.find_many(&db, vec![9, 1]).await.unwrap()[0].balance, balance);
        assert_eq!(accounts.of_team(&db, 8).await.unwrap(), []);
        bank.peer_caches([balance, 100]).await;
    }
    assert_eq!(accounts.cache().stats().unscoped_calls, 0);
}

#[tokio::test]
async fn diesel_async() {
    let bank = Bank::open().await;
    let mut conn = AsyncPgConnection::establish(&bank.postgres.url()).await.unwrap();
    let builder = with_diesel::queries::CachedQueries::builder();
    let queries = builder.backend(&bank.backend().await).build().await.unwrap();
    for (ids, balance) in [(&[1, 9][..], 100), (&[1], 0)] {
        assert_eq!(with_diesel::empty(&queries, &mut conn, ids).await.is_ok(), balance == 0);
        assert_eq!(queries.find(&mut conn, 1).await.unwrap().unwrap().balance, balance);
        assert_eq!(queries.find_many(&mut conn, &[9, 1]).await.unwrap()[0].balance, balance);
        assert_eq!(queries.of_team(&mut conn, 8).await.unwrap(), []);
        bank.peer_caches([balance, 100]).await;
    }
}
