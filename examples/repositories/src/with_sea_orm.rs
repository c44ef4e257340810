//! A struct of associated functions, which are generic over the connection.

use cocache_core::{cocache, transaction};
use sea_orm::{
    ActiveValue::Set, DatabaseTransaction, TransactionError, TransactionTrait, entity::prelude::*,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, DeriveEntityModel, Serialize, Deserialize)]
#[sea_orm(table_name = "accounts")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub team_id: i64,
    pub balance: i64,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[derive(Debug)]
pub struct Accounts;

#[cocache(name = "account", value = Model)]
impl Accounts {
    #[cache(get, skip(db))]
    pub async fn find<C: ConnectionTrait>(db: &C, id: i64) -> Result<Option<Model>, DbErr> {
        Entity::find_by_id(id).one(db).await
    }

    #[cache(get_many(id in ids), by = result.id, skip(db))]
    pub async fn find_many(db: &impl ConnectionTrait, ids: Vec<i64>) -> Result<Vec<Model>, DbErr> {
        Entity::find().filter(Column::Id.is_in(ids)).all(db).await
    }

    #[cache(get, value = Vec<Model>, skip(db))]
    pub async fn of_team(db: &impl ConnectionTrait, team_id: i64) -> Result<Vec<Model>, DbErr> {
        Entity::find().filter(Column::TeamId.eq(team_id)).all(db).await
    }

    #[cache(evict, key = id, key = ("of_team", result.team_id), in_transaction)]
    pub async fn set_balance(
        tx: &DatabaseTransaction,
        id: i64,
        balance: i64,
    ) -> Result<Model, DbErr> {
        ActiveModel { id: Set(id), balance: Set(balance), ..Default::default() }.update(tx).await
    }
}

/// Empties all of the accounts or none.
pub async fn empty(
    accounts: CachedAccounts,
    db: &DatabaseConnection,
    ids: Vec<i64>,
) -> Result<(), TransactionError<DbErr>> {
    transaction(db.transaction(|tx| {
        Box::pin(async move {
            for id in ids {
                accounts.set_balance(tx, id, 0).await?;
            }
            Ok(())
        })
    }))
    .await
}
