//! The traits as an implementor meets them.

use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use cocache_api::{
    BoxError, BoxFuture, CacheSource, ClientId, Error, ErrorKind, Loaded, WriteOutcome,
};

fn now<T>(mut future: BoxFuture<'_, T>) -> T {
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("nothing here waits"),
    }
}

struct Evens;

/// This fails to compile unless the trait has the lifetimes that the attribute expands to.
#[async_trait]
impl CacheSource<u8, u8> for Evens {
    async fn load(&self, key: &u8) -> Result<Option<Loaded<u8>>, BoxError> {
        Ok(key.is_multiple_of(2).then(|| Loaded::new(*key)))
    }
}

#[test]
fn a_source_gets_a_batch_method_that_keeps_the_order() {
    let source: &dyn CacheSource<u8, u8> = &Evens;
    let expected = [Some(Loaded::new(4)), None, Some(Loaded::new(2))];
    assert_eq!(now(source.load_many(&[4, 1, 2])).unwrap(), expected);
}

#[test]
fn a_client_id_that_would_not_round_trip_is_refused() {
    for id in ["", "@a", "a@@b"] {
        assert_eq!(ClientId::new(id).unwrap_err().kind(), ErrorKind::Config, "{id:?}");
    }
    assert_eq!(ClientId::new("a@b@").unwrap().as_str(), "a@b@");
}

#[test]
fn an_error_names_its_cache_its_kind_and_its_cause() {
    let error = Error::new(ErrorKind::Source, std::io::Error::other("no table")).in_cache("user");
    assert_eq!(error.to_string(), "cache \"user\": the source failed: no table");
    assert!(error.clone().cause().is::<std::io::Error>());
}

#[test]
fn two_outcomes_together_are_the_worse() {
    let order = [WriteOutcome::Applied, WriteOutcome::Queued, WriteOutcome::Lost];
    for (a, first) in order.into_iter().enumerate() {
        for (b, second) in order.into_iter().enumerate() {
            assert_eq!(first.and(second), order[a.max(b)]);
        }
    }
}
