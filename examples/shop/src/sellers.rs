use cocache_core::cocache;
use serde::{Deserialize, Serialize};
use sqlx::{AnyPool, FromRow, Result, query_as};

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Seller {
    id: i64,
    pub name: String,
}

#[cocache(name = "seller", value = Seller, ttl = "6h", local(max_size = 1000))]
pub trait SellerRepo {
    #[cache(get, detached)]
    async fn find(&self, id: i64) -> Result<Option<Seller>>;
}

pub struct SqlSellers(pub AnyPool);

impl SellerRepo for SqlSellers {
    async fn find(&self, id: i64) -> Result<Option<Seller>> {
        query_as("SELECT id, name FROM sellers WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.0)
            .await
    }
}
