use std::{collections::BTreeSet, time::Duration};

use cocache_api::{TagToken, Token};

use crate::harness::{BRIEF, Fleet, HOUR};

async fn obtain(f: &Fleet, key: &str, ttl: Duration) -> Option<TagToken> {
    let tokens = f.store.tokens().expect("this spec is for a store that gives its `tokens()`");
    let mut answers =
        tokens.obtain_tokens(&[f.storage_key(key).into()], Token(fastrand::u128(..)), ttl).await;
    answers.pop().expect("one answer").expect("obtain_tokens")
}

async fn token(f: &Fleet, key: &str, ttl: Duration) -> Token {
    obtain(f, key, ttl).await.expect("no fence").token
}

pub(super) async fn a_token_stays_until_it_is_evicted_and_never_comes_back(f: &Fleet) {
    let (other, mut seen) = (token(f, "other", HOUR).await, BTreeSet::new());
    for _ in 0..20 {
        let current = token(f, "k", HOUR).await;
        assert_eq!(token(f, "k", HOUR).await, current);
        assert!(seen.insert(current), "a token has come back");
        f.store.evict(&f.storage_key("k")).await.expect("evict");
    }
    assert_eq!(token(f, "other", HOUR).await, other);
}

pub(super) async fn a_fenced_tag_has_no_token(f: &Fleet) {
    let (key, before) = (f.storage_key("k"), token(f, "k", HOUR).await);
    f.store.fence(&key, Token(1), HOUR).await.expect("fence");
    for _ in 0..2 {
        assert_eq!(obtain(f, "k", HOUR).await, None);
    }
    f.store.unfence(&key, Token(1), None).await.expect("unfence");
    assert_ne!(token(f, "k", HOUR).await, before);
}

pub(super) async fn a_token_grows_older_is_extended_and_expires(f: &Fleet) {
    let brief = token(f, "brief", BRIEF).await;
    token(f, "extended", BRIEF).await;
    let extended = token(f, "extended", HOUR).await;
    let is_old = async || obtain(f, "extended", BRIEF).await.expect("no fence").age > 2 * BRIEF;
    f.patience.until("the token grows older", is_old).await;
    assert_eq!(token(f, "extended", BRIEF).await, extended);
    assert_ne!(token(f, "brief", BRIEF).await, brief);
}
