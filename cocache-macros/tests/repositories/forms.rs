//! The many ways to write a trait.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use async_trait::async_trait;
use renamed::{JoinValue, cocache};

/// Not `Clone`.
#[derive(Debug, PartialEq)]
struct Product {
    seller_id: u32,
}

#[cocache(name = "seller", value = String, key_prefix = "s/")]
#[async_trait]
trait SellerRepo: Send + Sync {
    #[cache(get)]
    async fn find(&self, id: u32) -> Result<Option<String>, u8>;

    #[cache(get_many(id in ids))]
    async fn find_many(&self, ids: Vec<u32>) -> Result<BTreeMap<u32, Arc<String>>, u8>;

    #[cache(evict)]
    async fn touch(&self, id: u32) -> Result<(), u8>;

    #[cache(put, key = id)]
    async fn name(&self, id: u32, name: String) -> Result<String, u8>;
}

#[cocache(name = "product", value = Product)]
trait ProductRepo: Debug {
    const TABLE: &'static str;
    type Error: Send + From<u8>;

    #[cache(get)]
    async fn find(&self, id: u32) -> Result<Option<Arc<Product>>, Self::Error>;

    #[cache(get_many(id in ids))]
    async fn find_set(&self, ids: &BTreeSet<u32>) -> HashMap<u32, Arc<Product>>;

    #[cache(get, key = "featured")]
    async fn featured(&self) -> Option<Arc<Product>> {
        self.find(1).await.ok()?
    }

    #[cache(join(product = self.find(id), sellers.find(product.seller_id)))]
    async fn detail(
        &self,
        id: u32,
        sellers: &dyn SellerRepo,
    ) -> Result<Option<JoinValue<Product, String>>, Self::Error>;

    #[cfg(any())]
    #[cache(evict, leaves(featured))]
    async fn configured_out(&self, id: NoSuchType);

    async fn overridden(&self, (_a, _b): (u8, u8)) -> &'static str {
        "default"
    }

    fn parse<T: std::str::FromStr>(&self, text: impl AsRef<str>) -> Option<T> {
        text.as_ref().parse().ok()
    }

    fn reset(&mut self);
}

#[derive(Debug, Default)]
struct Counting(AtomicUsize);

#[async_trait]
impl SellerRepo for Counting {
    async fn find(&self, id: u32) -> Result<Option<String>, u8> {
        self.0.fetch_add(1, SeqCst);
        match id {
            10 => Ok(Some("Acme".to_owned())),
            20 => Ok(None),
            _ => Err(7),
        }
    }

    async fn find_many(&self, ids: Vec<u32>) -> Result<BTreeMap<u32, Arc<String>>, u8> {
        Ok(ids.into_iter().map(|id| (id, Arc::new("batch".to_owned()))).collect())
    }

    async fn touch(&self, _: u32) -> Result<(), u8> {
        Ok(())
    }

    async fn name(&self, _: u32, name: String) -> Result<String, u8> {
        Ok(name)
    }
}

impl ProductRepo for Counting {
    const TABLE: &'static str = "products";
    type Error = u64;

    async fn find(&self, id: u32) -> Result<Option<Arc<Product>>, u64> {
        self.0.fetch_add(1, SeqCst);
        Ok((id < 4).then(|| Arc::new(Product { seller_id: id * 10 })))
    }

    async fn find_set(&self, ids: &BTreeSet<u32>) -> HashMap<u32, Arc<Product>> {
        ids.iter().map(|id| (*id, Arc::new(Product { seller_id: 0 }))).collect()
    }

    async fn overridden(&self, _: (u8, u8)) -> &'static str {
        "override"
    }

    fn reset(&mut self) {
        *self.0.get_mut() = 0;
    }
}

async fn products() -> CachedProductRepo<Counting> {
    CachedProductRepo::builder(Counting::default()).build().await.unwrap()
}

#[tokio::test]
async fn an_async_trait_works_as_a_trait_object() {
    let cached = Arc::new(CachedSellerRepo::builder(Counting::default()).build().await.unwrap());
    let sellers: Arc<dyn SellerRepo> = cached.clone();
    for _ in 0..2 {
        assert_eq!(sellers.find(10).await, Ok(Some("Acme".to_owned())));
    }
    assert_eq!(
        sellers
            .find_many(vec![10, 11])
            .await
            .unwrap()
            .values()
            .map(|name| name.as_str())
            .collect::<Vec<_>>(),
        ["Acme", "batch"]
    );
    sellers.name(10, "Named".to_owned()).await.unwrap();
    assert_eq!(
        (sellers.find(10).await, cached.inner().0.load(SeqCst)),
        (Ok(Some("Named".to_owned())), 1)
    );
    sellers.touch(10).await.unwrap();
    assert_eq!(sellers.find(10).await, Ok(Some("Acme".to_owned())));
}

#[tokio::test]
async fn a_join_reads_both_sides_through_their_caches() {
    let (products, sellers) =
        (products().await, CachedSellerRepo::builder(Counting::default()).build().await.unwrap());
    for _ in 0..2 {
        let pair = |seller_id, seller: Option<&str>| {
            JoinValue::new(
                Arc::new(Product { seller_id }),
                seller.map(|name| Arc::new(name.to_owned())),
            )
        };
        assert_eq!(products.detail(1, &sellers).await, Ok(Some(pair(10, Some("Acme")))));
        assert_eq!(products.detail(2, &sellers).await, Ok(Some(pair(20, None))));
        assert_eq!(products.detail(9, &sellers).await, Ok(None));
    }
    assert_eq!((products.inner().0.load(SeqCst), sellers.inner().0.load(SeqCst)), (3, 2));
    assert_eq!(products.detail(3, &sellers).await, Err(7));

    sellers.name(10, "Named".to_owned()).await.unwrap();
    assert_eq!(**products.detail(1, &sellers).await.unwrap().unwrap().second().unwrap(), "Named");
}

#[tokio::test]
async fn everything_else_is_forwarded() {
    let mut repo = products().await;
    for _ in 0..2 {
        assert_eq!(repo.featured().await.unwrap().seller_id, 10);
    }
    assert_eq!((repo.inner().0.load(SeqCst), repo.find_set(&[1, 2].into()).await.len()), (1, 2));
    repo.reset();
    assert_eq!(
        (repo.inner().0.load(SeqCst), CachedProductRepo::<Counting>::TABLE),
        (0, "products")
    );
    assert_eq!((repo.overridden((1, 2)).await, repo.parse("7")), ("override", Some(7)));
}

#[tokio::test]
async fn generic_callers_can_spawn_the_futures() {
    async fn in_a_task(repo: impl ProductRepo + 'static) -> bool {
        tokio::spawn(async move { repo.find(1).await.is_ok() }).await.unwrap()
    }
    assert!(in_a_task(products().await).await);
}
