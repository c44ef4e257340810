//! A trait whose reads take a pool or a transaction, and whose writes take a transaction.

use cocache_core::{CacheKey, cocache, transaction};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, PgExecutor, PgPool, PgTransaction, Result, query, query_as, query_scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, CacheKey, Serialize, Deserialize, sqlx::Type)]
#[sqlx(transparent)]
pub struct AccountId(pub i64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Account {
    pub id: AccountId,
    pub team_id: i64,
    pub balance: i64,
}

#[cocache(name = "account", value = Account)]
pub trait Accounts {
    #[cache(get, skip(db))]
    async fn find(&self, db: impl PgExecutor<'_>, id: AccountId) -> Result<Option<Account>>;

    #[cache(get_many(id in ids), by = result.id, skip(db))]
    async fn find_many(&self, db: impl PgExecutor<'_>, ids: &[AccountId]) -> Result<Vec<Account>>;

    #[cache(get, value = Vec<Account>, skip(db))]
    async fn of_team(&self, db: impl PgExecutor<'_>, team_id: i64) -> Result<Vec<Account>>;

    #[cache(get, value = i64, ttl = "10m", skip(db))]
    async fn count(&self, db: impl PgExecutor<'_>) -> Result<i64>;

    #[cache(evict, key = new.id, key = ("of_team", new.team_id), key = "count")]
    async fn open(&self, tx: &mut PgTransaction<'_>, new: &Account) -> Result<()>;

    /// In a scope, even the key from the result is fenced before the commit.
    #[cache(evict, key = id, key = ("of_team", result.team_id))]
    async fn add(&self, tx: &mut PgTransaction<'_>, id: AccountId, amount: i64) -> Result<Account>;

    #[cache(clear)]
    async fn close_all(&self, db: impl PgExecutor<'_>) -> Result<()>;
}

/// Returns whether there was enough.
pub async fn transfer(
    accounts: &impl Accounts,
    pool: &PgPool,
    (from, to): (AccountId, AccountId),
    amount: i64,
) -> Result<bool> {
    transaction(async {
        let mut tx = pool.begin().await?;
        accounts.add(&mut tx, to, amount).await?;
        let is_covered = accounts.add(&mut tx, from, -amount).await?.balance >= 0;
        if is_covered { tx.commit().await } else { tx.rollback().await }?;
        Ok(is_covered)
    })
    .await
}

#[derive(Debug)]
pub struct Sql;

impl Accounts for Sql {
    async fn find(&self, db: impl PgExecutor<'_>, id: AccountId) -> Result<Option<Account>> {
        query_as("SELECT * FROM accounts WHERE id = $1").bind(id).fetch_optional(db).await
    }

    async fn find_many(&self, db: impl PgExecutor<'_>, ids: &[AccountId]) -> Result<Vec<Account>> {
        query_as("SELECT * FROM accounts WHERE id = ANY($1)").bind(ids).fetch_all(db).await
    }

    async fn of_team(&self, db: impl PgExecutor<'_>, team_id: i64) -> Result<Vec<Account>> {
        query_as("SELECT * FROM accounts WHERE team_id = $1 ORDER BY id")
            .bind(team_id)
            .fetch_all(db)
            .await
    }

    async fn count(&self, db: impl PgExecutor<'_>) -> Result<i64> {
        query_scalar("SELECT count(*) FROM accounts").fetch_one(db).await
    }

    async fn open(&self, tx: &mut PgTransaction<'_>, new: &Account) -> Result<()> {
        let insert = query("INSERT INTO accounts VALUES ($1, $2, $3)");
        insert.bind(new.id).bind(new.team_id).bind(new.balance).execute(&mut **tx).await.map(drop)
    }

    async fn add(&self, tx: &mut PgTransaction<'_>, id: AccountId, amount: i64) -> Result<Account> {
        let update =
            query_as("UPDATE accounts SET balance = balance + $2 WHERE id = $1 RETURNING *");
        update.bind(id).bind(amount).fetch_one(&mut **tx).await
    }

    async fn close_all(&self, db: impl PgExecutor<'_>) -> Result<()> {
        query("TRUNCATE accounts").execute(db).await.map(drop)
    }
}
