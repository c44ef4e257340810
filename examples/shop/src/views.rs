//! View counts are summed in memory and written once a second. A crash loses the last second's.

use cocache_core::{CoherentCache, Error, WriteBehind};
use sqlx::{AnyPool, Result, query, query_scalar};

/// By product: its views so far, and more views to add.
pub type Views = WriteBehind<i64, i64>;

pub async fn load(pool: AnyPool, product_id: i64) -> Result<Option<i64>> {
    query_scalar("SELECT total FROM views WHERE product_id = $1")
        .bind(product_id)
        .fetch_optional(&pool)
        .await
}

pub fn queue(totals: &CoherentCache<i64, i64>, pool: AnyPool) -> Result<Views, Error> {
    WriteBehind::merging(totals, |sum, more| *sum += more)
        .start(move |batch| add(pool.clone(), batch))
}

async fn add(pool: AnyPool, mut batch: Vec<(i64, i64)>) -> Result<()> {
    // In one order, so that the batches of two processes cannot deadlock.
    batch.sort_unstable();
    let mut transaction = pool.begin().await?;
    for (product_id, views) in batch {
        let add = query(
            "INSERT INTO views (product_id, total) VALUES ($1, $2)
             ON CONFLICT (product_id) DO UPDATE SET total = views.total + $2",
        );
        add.bind(product_id).bind(views).execute(&mut *transaction).await?;
    }
    transaction.commit().await
}
