//! View counts, which are written to the database once a second.

use cocache_core::{CoherentCache, Error, SharedCounter, WriteBehind};
use sqlx::{AnyPool, query, query_scalar};

use crate::{
    error::{Answer, Failure},
    view_sink::ADD_VIEWS,
};

/// By product.
pub enum Views {
    /// Summed in this process. A crash loses the last second's, and a read shows them once they are written.
    InMemory(WriteBehind<i64, i64>),
    /// Counted in Redis. None is lost or counts twice, and every process shows them at once.
    Durable(SharedCounter<i64>),
}

impl Views {
    pub fn in_memory(totals: &CoherentCache<i64, i64>, pool: AnyPool) -> Result<Self, Error> {
        let queue = WriteBehind::merging(totals, |sum, more| *sum += more);
        Ok(Self::InMemory(queue.start(move |batch| add(pool.clone(), batch))?))
    }

    pub async fn count(&self, product_id: i64) -> Answer<()> {
        match self {
            Self::InMemory(queue) => Ok(queue.put(&product_id, 1).await?),
            Self::Durable(counter) => {
                counter.add(&product_id, 1).await.map(drop).map_err(|error| {
                    let fate = if error.may_have_been_applied() {
                        "may or may not have been"
                    } else {
                        "was not"
                    };
                    Failure::unavailable(&error, format!("the view {fate} counted"))
                })
            }
        }
    }

    pub async fn total(&self, product_id: i64) -> Answer<i64> {
        match self {
            Self::InMemory(queue) => Ok(queue.get(&product_id).await?.map_or(0, |views| *views)),
            Self::Durable(counter) => counter
                .get(&product_id)
                .await
                .map_err(|error| Failure::unavailable(&error, "the views cannot be read")),
        }
    }
}

pub async fn load(pool: AnyPool, product_id: i64) -> sqlx::Result<Option<i64>> {
    query_scalar("SELECT total FROM views WHERE product_id = $1")
        .bind(product_id)
        .fetch_optional(&pool)
        .await
}

async fn add(pool: AnyPool, mut batch: Vec<(i64, i64)>) -> sqlx::Result<()> {
    // In one order, so that the batches of two processes cannot deadlock.
    batch.sort_unstable();
    let mut transaction = pool.begin().await?;
    for (product_id, views) in batch {
        query(ADD_VIEWS).bind(product_id).bind(views).execute(&mut *transaction).await?;
    }
    transaction.commit().await
}
