//! A mockall mock as the inner value.

use async_trait::async_trait;
use mockall::{automock, mock, predicate::eq};
use renamed::cocache;

#[cocache(name = "name", value = String)]
#[cfg_attr(test, automock)]
trait Native {
    #[cache(get)]
    async fn find(&self, id: u64) -> Result<Option<String>, ()>;

    #[cache(evict, key = id)]
    async fn save(&self, id: u64, name: &str) -> Result<(), ()>;
}

#[cocache(name = "name", value = String)]
#[automock]
#[async_trait]
trait Boxed {
    #[cache(get)]
    async fn find(&self, id: u64) -> Result<Option<String>, ()>;
}

/// Compiles only if the trait's futures are `Send`.
async fn find_in_a_task(names: impl Native + 'static) -> Option<String> {
    tokio::spawn(async move { names.find(7).await }).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_mock_of_a_native_async_trait_sees_only_the_misses() {
    let mut mock = MockNative::new();
    mock.expect_find()
        .with(eq(7))
        .times(2)
        .returning(|_| Box::pin(async { Ok(Some("Ada".to_owned())) }));
    mock.expect_save().times(1).returning(|_, _| Box::pin(async { Ok(()) }));
    let names = CachedNative::builder(mock).build().await.unwrap();
    assert_eq!(find_in_a_task(names.clone()).await, names.find(7).await.unwrap());
    names.save(7, "Bob").await.unwrap();
    assert!(names.find(7).await.unwrap().is_some());
}

#[tokio::test]
async fn so_does_a_mock_of_a_boxed_one() {
    let mut mock = MockBoxed::new();
    mock.expect_find().times(1).returning(|_| Ok(None));
    let names = CachedBoxed::builder(mock).build().await.unwrap();
    assert_eq!([names.find(7).await, names.find(7).await], [Ok(None), Ok(None)]);
}

mock! {
    Plain {}

    impl Native for Plain {
        async fn find(&self, id: u64) -> Result<Option<String>, ()>;
        async fn save(&self, id: u64, name: &str) -> Result<(), ()>;
    }
}

#[tokio::test]
async fn with_the_mock_macro_an_expectation_returns_the_value_itself() {
    let mut mock = MockPlain::new();
    mock.expect_find().times(1).returning(|_| Ok(None));
    let names = CachedNative::builder(mock).build().await.unwrap();
    assert_eq!([names.find(7).await, names.find(7).await], [Ok(None), Ok(None)]);
}
