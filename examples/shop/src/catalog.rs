//! Lists, which the writers of products reach through tags without knowing their keys.

use cocache_core::cocache;
use sqlx::{Result, query_as};

use crate::products::{Product, SqlProducts};

#[cocache(name = "catalog", value = Vec<Product>)]
pub trait CatalogRepo {
    /// A product that joins the list evicts the seller's tag, and one that changes or leaves it
    /// evicts its own.
    #[cache(get, detached, tag = ("seller", seller_id), tag = ("product", product.id) for product in result)]
    async fn of_seller(&self, seller_id: i64) -> Result<Vec<Product>>;
}

impl CatalogRepo for SqlProducts {
    async fn of_seller(&self, seller_id: i64) -> Result<Vec<Product>> {
        let select = query_as(
            "SELECT id, name, price_cents, seller_id FROM products WHERE seller_id = $1 ORDER BY id",
        );
        self.linger(select.bind(seller_id).fetch_all(&self.pool).await?).await
    }
}
