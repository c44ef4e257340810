//! A handler's future has to be `Send`. The compiler fails to prove that for some futures that are,
//! so each shape is compiled here.
#![expect(dead_code, reason = "it is enough that these compile")]

use repositories::{
    with_diesel, with_sea_orm,
    with_sqlx::{AccountId, Accounts, CachedAccounts, Sql, transfer},
};
use tokio::spawn;

fn sqlx(accounts: CachedAccounts<Sql>, pool: sqlx::PgPool, id: AccountId) {
    spawn(async move {
        let mut tx = pool.begin().await?;
        accounts.find(&mut *tx, id).await?;
        accounts.find_many(&mut *tx, &[id]).await?;
        accounts.add(&mut tx, id, 1).await?;
        accounts.close_all(&mut *tx).await?;
        accounts.close_all(&pool).await?;
        transfer(&accounts, &pool, (id, id), 1).await
    });
}

fn sea_orm(accounts: with_sea_orm::CachedAccounts, db: sea_orm::DatabaseConnection) {
    spawn(async move {
        accounts.find(&db, 1).await?;
        accounts.find_many(&db, vec![1]).await?;
        with_sea_orm::empty(accounts, &db, vec![1]).await
    });
}

fn diesel(queries: with_diesel::queries::CachedQueries, mut conn: diesel_async::AsyncPgConnection) {
    spawn(async move {
        queries.find(&mut conn, 1).await?;
        queries.find_many(&mut conn, &[1]).await?;
        with_diesel::empty(&queries, &mut conn, &[1]).await
    });
}
