//! `impl` blocks without a trait, and free functions.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use renamed::{JoinValue, cocache};

/// One row, and a count of its reads.
#[derive(Debug, Default)]
pub struct Stock {
    level: AtomicU32,
    reads: AtomicU32,
}

#[cocache(name = "stock", value = u32)]
impl Stock {
    const UNIT: &str = "box";

    fn new() -> Self {
        Self::default()
    }

    /// A doc comment.
    #[cache(get, detached)]
    pub async fn level(&self, sku: &str) -> Option<u32> {
        self.reads.fetch_add(1, SeqCst);
        Some(self.level.load(SeqCst)).filter(|_| !sku.is_empty())
    }

    #[cache(evict, skip(level), leaves(per_unit))]
    pub async fn set(&self, sku: &str, level: u32) {
        self.level.store(level + u32::from(sku.is_empty()), SeqCst);
    }

    #[cache(compose)]
    async fn add(&self, sku: &str, mut more: u32) {
        more += self.level(sku).await.unwrap_or(0);
        self.set(sku, more).await;
    }

    #[cache(join(own = self.level(sku), other.level(sku)))]
    async fn beside(&self, sku: &str, other: &Self) -> Option<JoinValue<u32, u32>>;

    /// A function without `self`.
    #[cache(get, value = u32)]
    async fn per_unit(size: u8) -> Option<u32> {
        Some(u32::from(size) * 12)
    }

    const fn unit(&self) -> &'static str {
        let _ = self;
        Self::UNIT
    }
}

#[tokio::test]
async fn an_impl_block_is_cached_like_a_trait() {
    let stock = CachedStock::builder(Stock::new()).build().await.unwrap();
    assert_eq!([stock.level("a").await, stock.clone().level("a").await], [Some(0); 2]);
    stock.add("a", 5).await;
    let pair = stock.beside("a", &Stock::new()).await.unwrap();
    assert_eq!((**pair.first(), **pair.second().unwrap()), (5, 0));
    assert_eq!((stock.inner().reads.load(SeqCst), stock.unit()), (2, "box"));
    assert_eq!([stock.per_unit(2).await, Stock::per_unit(2).await], [Some(24); 2]);
}

struct Constant<T>(T);

#[cocache(value = T)]
impl<T: Clone + Sync> Constant<T> {
    #[cache(get)]
    async fn get(&self) -> Option<T> {
        Some(self.0.clone())
    }
}

#[tokio::test]
async fn an_impl_block_can_be_generic() {
    let constant = CachedConstant::builder("pi", Constant(3)).build().await.unwrap();
    assert_eq!([constant.get().await, constant.get().await], [Some(3); 2]);
    assert_eq!(constant.cache().stats().local_hits, 1);
}

#[cocache(name = "square", value = u32)]
#[cache(get, ignore(calls))]
async fn find_square(calls: &AtomicU32, side: u32) -> Option<u32> {
    calls.fetch_add(1, SeqCst);
    Some(side * side)
}

#[tokio::test]
async fn a_free_function_is_cached() {
    let (squares, calls) = (CachedFindSquare::builder().build().await.unwrap(), AtomicU32::new(0));
    for side in [3, 3, 4] {
        assert_eq!(squares.find_square(&calls, side).await, Some(side * side));
    }
    assert_eq!(calls.load(SeqCst), 2);
}

#[cocache(name = "level", value = u32)]
mod stock_levels {
    use super::Stock;

    #[cache(get, skip(db))]
    pub async fn find(db: &Stock, sku: &str) -> Option<u32> {
        db.level(sku).await
    }

    #[cache(evict, key = sku)]
    pub async fn save(db: &Stock, sku: &str, level: u32) {
        db.set(sku, level).await;
    }
}

#[tokio::test]
async fn the_functions_of_a_module_share_a_cache() {
    let (levels, db) =
        (stock_levels::CachedStockLevels::builder().build().await.unwrap(), Stock::new());
    assert_eq!([levels.find(&db, "a").await, levels.find(&db, "a").await], [Some(0); 2]);
    levels.save(&db, "a", 9).await;
    assert_eq!((levels.find(&db, "a").await, db.reads.load(SeqCst)), (Some(9), 2));
}
