//! A module of free functions, which take the connection mutably.

use cocache_core::{cocache, transaction};
use diesel::{QueryResult, Queryable};
use diesel_async::{
    AnsiTransactionManager, AsyncConnection, AsyncPgConnection, TransactionManager,
};
use serde::{Deserialize, Serialize};

diesel::table! {
    accounts {
        id -> BigInt,
        team_id -> BigInt,
        balance -> BigInt,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Queryable)]
pub struct Account {
    pub id: i64,
    pub team_id: i64,
    pub balance: i64,
}

/// Diesel's transaction is the connection itself, so only the connection can tell.
fn is_in_transaction(conn: &mut AsyncPgConnection) -> bool {
    let depth = AnsiTransactionManager::transaction_manager_status_mut(conn).transaction_depth();
    !matches!(depth, Ok(None))
}

#[cocache(name = "account", value = Account, in_transaction = super::is_in_transaction)]
pub mod queries {
    use diesel::prelude::*;
    use diesel_async::{AsyncPgConnection, RunQueryDsl};

    use super::{Account, accounts};

    #[cache(get, skip(conn))]
    pub async fn find(conn: &mut AsyncPgConnection, id: i64) -> QueryResult<Option<Account>> {
        accounts::table.find(id).first(conn).await.optional()
    }

    #[cache(get_many(id in ids), by = result.id, skip(conn))]
    pub async fn find_many(conn: &mut AsyncPgConnection, ids: &[i64]) -> QueryResult<Vec<Account>> {
        accounts::table.filter(accounts::id.eq_any(ids)).load(conn).await
    }

    #[cache(get, value = Vec<Account>, skip(conn))]
    pub async fn of_team(conn: &mut AsyncPgConnection, team_id: i64) -> QueryResult<Vec<Account>> {
        accounts::table.filter(accounts::team_id.eq(team_id)).load(conn).await
    }

    #[cache(evict, key = id, key = ("of_team", result.team_id))]
    pub async fn set_balance(
        conn: &mut AsyncPgConnection,
        id: i64,
        balance: i64,
    ) -> QueryResult<Account> {
        diesel::update(accounts::table.find(id))
            .set(accounts::balance.eq(balance))
            .get_result(conn)
            .await
    }
}

/// Empties all of the accounts or none.
pub async fn empty(
    queries: &queries::CachedQueries,
    conn: &mut AsyncPgConnection,
    ids: &[i64],
) -> QueryResult<()> {
    transaction(conn.transaction(async |conn| {
        for id in ids {
            queries.set_balance(conn, *id, 0).await?;
        }
        Ok(())
    }))
    .await
}
