//! The cache shows an order. Whether it may be paid is for the database to decide.

use cocache_core::cocache;
use serde::{Deserialize, Serialize};
use sqlx::{AnyPool, FromRow, Result, query, query_as};

#[derive(Clone, Serialize, Deserialize, FromRow)]
pub struct Order {
    id: i64,
    product_id: i64,
    status: String,
}

#[cocache(name = "order", value = Order, ttl = "10m")]
pub trait OrderRepo {
    #[cache(get)]
    async fn find(&self, id: i64) -> Result<Option<Order>>;
}

pub struct SqlOrders(pub AnyPool);

impl OrderRepo for SqlOrders {
    async fn find(&self, id: i64) -> Result<Option<Order>> {
        query_as("SELECT id, product_id, status FROM orders WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.0)
            .await
    }
}

/// Returns whether the order was pending. An error drops the guard, which is safe.
pub async fn pay(orders: &CachedOrderRepo<SqlOrders>, id: i64) -> Result<bool> {
    let write = orders.cache().begin_write([&id]).await;
    let mut transaction = orders.inner().0.begin().await?;
    let paid = query("UPDATE orders SET status = 'PAID' WHERE id = $1 AND status = 'PENDING'");
    let was_pending = paid.bind(id).execute(&mut *transaction).await?.rows_affected() == 1;
    if was_pending {
        query("INSERT INTO payments (order_id) VALUES ($1)")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
    }
    transaction.commit().await?;
    write.finish().await;
    Ok(was_pending)
}
