use std::{sync::Arc, time::Duration};

use cocache_api::{Claim, Metadata, Record, RecordWrite, Seen, StoreWrite, Stored, Token};

use crate::harness::{AWKWARD, BRIEF, Fleet, HOUR, assert_close, lasting, present, records};

const ID: Token = Token(7);
const FIRST: Token = Token(1);
const SECOND: Token = Token(u128::MAX);

/// The one key of a case.
struct Key<'f>(&'f Fleet, Arc<str>);

impl<'f> Key<'f> {
    fn of(f: &'f Fleet) -> Self {
        Self(f, f.storage_key("k").into())
    }

    async fn write(&self, write: RecordWrite, record: Record<String>) -> bool {
        records(&self.0.store).write_record(&self.1, write, record).await.expect("write_record")
    }

    async fn apply(&self, write: StoreWrite<String>) -> bool {
        write.apply(&*self.0.store, &self.1).await.expect("a write")
    }

    async fn read(&self, version: Option<u32>) -> Stored<String> {
        let mut stored =
            records(&self.0.store).get_records(std::slice::from_ref(&self.1), version).await;
        stored.pop().expect("one answer").expect("get_records")
    }

    async fn seen(&self) -> Seen {
        self.read(None).await.seen()
    }

    async fn lease(&self, seen: Seen, token: Token, ttl: Duration) -> Claim<String> {
        let mut claims =
            records(&self.0.store).lease_records(&[(Arc::clone(&self.1), seen)], token, ttl).await;
        claims.pop().expect("one answer").expect("lease_records")
    }

    async fn store_and_lease(&self) {
        self.write(RecordWrite::Set, record(ID)).await;
        assert_eq!(self.lease(Seen::Record(ID), FIRST, HOUR).await, Claim::Granted);
    }
}

fn record(id: Token) -> Record<String> {
    Record::new(present("value"), Metadata::new(id))
}

pub(super) async fn a_record_comes_back_with_its_metadata(f: &Fleet) {
    let (key, mut metadata) = (Key::of(f), Metadata::new(ID));
    metadata.version = Some(u32::MAX);
    metadata.tags = AWKWARD
        .iter()
        .zip([Some(SECOND), None].into_iter().cycle())
        .map(|(tag, token)| ((*tag).into(), token))
        .collect();
    metadata.tags.sort();
    let large = "x".repeat(1 << 20);
    for (value, ttl) in [(Some("_nil_"), HOUR), (None, HOUR), (Some(&*large), Duration::MAX)] {
        let entry = lasting(value, ttl);
        key.write(RecordWrite::Set, Record::new(entry.clone(), metadata.clone())).await;
        let Stored::Record(found) = key.read(metadata.version).await else { panic!("no record") };
        assert!(found.entry.value() == entry.value(), "another value came back");
        assert_close(found.entry.ttl_at(), entry.ttl_at());
        assert_eq!((found.metadata.id, &found.metadata.tags), (ID, &metadata.tags));
    }
    let is_older = async || matches!(key.read(metadata.version).await, Stored::Record(found) if found.age > BRIEF / 10);
    f.patience.until("the record grows older", is_older).await;
}

pub(super) async fn a_record_is_a_miss_that_a_plain_lease_replaces(f: &Fleet) {
    let key = Key::of(f);
    key.write(RecordWrite::Set, record(ID)).await;
    assert_eq!(f.store.get(&key.1).await.expect("get"), None);
    assert_eq!(f.store.lease(&key.1, FIRST, HOUR).await.expect("lease"), Claim::Replaced);
    assert!(key.apply(StoreWrite::Fill(FIRST, present("plain"))).await);
    assert!(matches!(key.read(None).await, Stored::Plain(entry) if entry.value().is_some()));
}

pub(super) async fn another_version_is_unreadable(f: &Fleet) {
    let key = Key::of(f);
    key.apply(StoreWrite::Set(present("plain"))).await;
    assert_eq!(key.read(Some(0)).await, Stored::Unreadable(Seen::Plain));
    for (written, read) in [(None, Some(0)), (Some(0), None), (Some(1), Some(2))] {
        let mut metadata = Metadata::new(ID);
        metadata.version = written;
        key.write(RecordWrite::Set, Record::new(present("value"), metadata)).await;
        assert_eq!(key.read(read).await, Stored::Unreadable(Seen::Record(ID)));
    }
}

pub(super) async fn a_record_outlasts_its_entry_by_its_grace(f: &Fleet) {
    let (key, mut metadata) = (Key::of(f), Metadata::new(ID));
    metadata.grace = HOUR;
    key.write(RecordWrite::Set, Record::new(lasting(Some("value"), BRIEF), metadata.clone())).await;
    let has_expired = async || match key.read(None).await {
        Stored::Record(found) => {
            found.entry.ttl_at().is_expired(std::time::SystemTime::now())
                && found.metadata.grace > HOUR / 2
        }
        other => panic!("the record has become {other:?} within its grace"),
    };
    f.patience.until("the entry expires", has_expired).await;

    metadata.grace = BRIEF;
    key.write(RecordWrite::Set, Record::new(lasting(Some("value"), BRIEF), metadata)).await;
    f.patience.until("the record goes", async || key.seen().await == Seen::Nothing).await;
}

pub(super) async fn a_lease_is_granted_only_over_what_was_seen(f: &Fleet) {
    let key = Key::of(f);
    key.write(RecordWrite::Set, record(ID)).await;
    for seen in [Seen::Nothing, Seen::Plain, Seen::Record(SECOND)] {
        assert_eq!(key.lease(seen, FIRST, HOUR).await, Claim::Changed);
    }
    key.apply(StoreWrite::Set(present("plain"))).await;
    assert_eq!(key.lease(Seen::Nothing, FIRST, HOUR).await, Claim::Changed);
    assert_eq!(key.lease(Seen::Plain, FIRST, HOUR).await, Claim::Granted);
    assert!(matches!(key.lease(Seen::Plain, SECOND, HOUR).await, Claim::Held { token: FIRST, .. }));
    assert!(key.write(RecordWrite::Fill(FIRST), record(ID)).await);
    assert_eq!(key.seen().await, Seen::Record(ID));
}

pub(super) async fn a_record_carries_one_lease_and_outlasts_its_release(f: &Fleet) {
    let (key, seen) = (Key::of(f), Seen::Record(ID));
    key.store_and_lease().await;
    assert!(matches!(key.lease(seen, SECOND, HOUR).await, Claim::Held { token: FIRST, .. }));
    assert!(!key.write(RecordWrite::Fill(SECOND), record(SECOND)).await, "a fill needs the lease");
    key.apply(StoreWrite::Release(FIRST)).await;
    assert_eq!((key.seen().await, key.lease(seen, SECOND, BRIEF).await), (seen, Claim::Granted));

    let is_free = async || key.lease(seen, FIRST, HOUR).await == Claim::Granted;
    f.patience.until("the lease expires", is_free).await;
    assert!(key.write(RecordWrite::Fill(FIRST), record(SECOND)).await);
    assert_eq!(key.lease(Seen::Record(SECOND), ID, HOUR).await, Claim::Granted);
}

pub(super) async fn every_other_write_takes_a_records_lease_along(f: &Fleet) {
    let key = Key::of(f);
    for write in [
        StoreWrite::Evict,
        StoreWrite::Set(present("plain")),
        StoreWrite::Record(RecordWrite::Set, record(ID)),
        StoreWrite::Fence(SECOND, HOUR),
    ] {
        key.store_and_lease().await;
        key.apply(write.clone()).await;
        assert!(
            !key.write(RecordWrite::Fill(FIRST), record(FIRST)).await,
            "filled after {write:?}"
        );
        assert_ne!(key.seen().await, Seen::Record(FIRST));
    }
}

pub(super) async fn a_record_respects_fences(f: &Fleet) {
    let key = Key::of(f);
    key.apply(StoreWrite::Fence(FIRST, HOUR)).await;
    key.write(RecordWrite::Set, record(ID)).await;
    assert_eq!(key.lease(Seen::Nothing, SECOND, HOUR).await, Claim::Fenced);
    key.write(RecordWrite::Unfence(FIRST), record(ID)).await;
    assert_eq!(key.seen().await, Seen::Nothing, "a contended writer has stored its record");

    key.apply(StoreWrite::Fence(SECOND, HOUR)).await;
    key.write(RecordWrite::Unfence(SECOND), record(ID)).await;
    assert_eq!(key.seen().await, Seen::Record(ID));
}
