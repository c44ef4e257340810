//! The repositories on a real PostgreSQL and a real Redis.

mod isolation;
mod orms;
mod sendable;

use cocache_redis::Redis;
use repositories::with_sqlx::{AccountId, Accounts, CachedAccounts, Sql};
use sqlx::{PgPool, raw_sql};
use testbed::{Postgres, RedisServer, eventually};

/// The accounts 1 and 2 of the team 7 have 100 each, and a peer has cached that.
struct Bank {
    peer: CachedAccounts<Sql>,
    pool: PgPool,
    redis: RedisServer,
    postgres: Postgres,
}

/// The balances of the accounts 1 and 2: alone, as a batch, and in their team's list.
type View = [Vec<i64>; 3];

fn all(balances: [i64; 2]) -> View {
    [(); 3].map(|()| balances.to_vec())
}

impl Bank {
    async fn open() -> Self {
        let (postgres, redis) = (Postgres::start(), RedisServer::start());
        let pool = PgPool::connect(&postgres.url()).await.unwrap();
        raw_sql(repositories::SCHEMA).execute(&pool).await.unwrap();
        raw_sql("INSERT INTO accounts VALUES (1, 7, 100), (2, 7, 100)")
            .execute(&pool)
            .await
            .unwrap();
        let bank = Self { peer: instance(&redis.url()).await, pool, redis, postgres };
        bank.peer_caches([100, 100]).await;
        bank
    }

    async fn backend(&self) -> Redis {
        Redis::connect(self.redis.url()).await.unwrap()
    }

    /// What `accounts` shows outside any scope.
    async fn view(&self, accounts: &CachedAccounts<Sql>) -> View {
        let (accounts, pool, ids) = (accounts.clone(), self.pool.clone(), [1, 2].map(AccountId));
        let read = async move {
            let mut alone = Vec::new();
            for id in ids {
                alone.extend(accounts.find(&pool, id).await.unwrap());
            }
            [
                alone,
                accounts.find_many(&pool, &ids).await.unwrap(),
                accounts.of_team(&pool, 7).await.unwrap(),
            ]
        };
        let rows = tokio::spawn(read).await.unwrap();
        rows.map(|rows| rows.iter().map(|row| row.balance).collect())
    }

    async fn peer_caches(&self, balances: [i64; 2]) {
        let loads = || {
            self.peer.cache().stats().source_loads + self.peer.of_team_cache().stats().source_loads
        };
        eventually("the peer shows these balances without a load", async || {
            let before = loads();
            self.view(&self.peer).await == all(balances) && loads() == before
        })
        .await;
    }
}

async fn instance(redis_url: &str) -> CachedAccounts<Sql> {
    CachedAccounts::builder(Sql)
        .backend(&Redis::connect(redis_url).await.unwrap())
        .build()
        .await
        .unwrap()
}
