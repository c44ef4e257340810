use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use cocache_api::{
    Claim, Dependency, DigestStore, Metadata, Record, RecordWrite, Seen, Stored, Token,
};

use crate::harness::{AWKWARD, Fleet, HOUR, digests, lasting, present};

const ID: Token = Token(7);

/// What `key` holds, and its digest if that is a plain entry.
async fn read(store: &dyn DigestStore<String>, key: &Arc<str>) -> (Stored<String>, Option<Token>) {
    let found = store.get_digested(&[Arc::clone(key)], None).await.pop().expect("one answer");
    found.expect("get_digested")
}

/// Stores a record that was made from `dependencies`, and returns its key.
async fn store_record(f: &Fleet, dependencies: &[Dependency]) -> Arc<str> {
    let (key, mut metadata) = (f.storage_key("k"), Metadata::new(ID));
    metadata.tags = vec![("tag".into(), Some(ID))];
    metadata.dependencies = dependencies.into();
    let record = Record::new(present("value"), metadata);
    digests(&f.store).write_record(&key, RecordWrite::Set, record).await.expect("write_record");
    key.into()
}

pub(super) async fn an_entry_has_one_digest_however_it_is_asked_for_and_no_other_value_has_it(
    f: &Fleet,
) {
    let (store, mut seen) = (digests(&f.store), BTreeSet::new());
    let long = ["a", "b"].map(|end| "x".repeat(100_000) + end);
    let values = AWKWARD.into_iter().chain(["_nil_", &long[0], &long[1]]).map(Some).chain([None]);
    let key: Arc<str> = f.storage_key("k").into();
    for value in values {
        let entry = lasting(value, HOUR);
        let expected = store.digest(entry.clone().into_value().as_ref()).expect("a digest");
        f.store.set(&key, entry).await.expect("set");
        let found = read(store, &key).await;
        let (Stored::Plain(entry), digest) = found else { panic!("{found:?} is no plain entry") };
        assert_eq!((entry.value().map(String::as_str), digest), (value, Some(expected)));
        assert!(seen.insert(expected), "{value:?} has the digest of another value");
    }
}

pub(super) async fn a_records_digest_is_its_id_and_a_lease_or_a_fence_has_none(f: &Fleet) {
    let record = store_record(f, &[]).await;
    let [empty, leased, fenced] =
        ["empty", "leased", "fenced"].map(|key| f.storage_key(key).into());
    let keys: [Arc<str>; 4] = [empty, record, leased, fenced];
    f.store.lease(&keys[2], ID, HOUR).await.expect("lease");
    f.store.fence(&keys[3], ID, HOUR).await.expect("fence");
    let found: Result<Vec<_>, _> =
        digests(&f.store).get_digested(&keys, None).await.into_iter().collect();
    let found: Vec<_> =
        found.expect("get_digested").iter().map(|(stored, _)| stored.seen()).collect();
    assert_eq!(found, [Seen::Nothing, Seen::Record(ID), Seen::Nothing, Seen::Nothing]);
}

pub(super) async fn a_digest_comes_with_its_entrys_expiry(f: &Fleet) {
    let keys: [Arc<str>; 1] = [f.storage_key("k").into()];
    f.store.set(&keys[0], lasting(Some("value"), HOUR)).await.expect("set");
    let (found, _) = read(digests(&f.store), &keys[0]).await;
    let Stored::Plain(entry) = found else { panic!("{found:?} is no plain entry") };
    let left = entry.ttl_at().remaining(SystemTime::now());
    assert!(left.is_some_and(|left| left.abs_diff(HOUR) < HOUR / 10), "{left:?} is not an hour");
}

pub(super) async fn a_record_comes_back_with_its_dependencies(f: &Fleet) {
    let mut dependencies = Vec::new();
    for store in [digests(&f.store).address(), "another store".into()] {
        for (prefix, digest) in [("", Some(Token(u128::MAX))), ("a\"b:", None)] {
            let on =
                |key: &str| Dependency::new(Arc::clone(&store), prefix.into(), key.into(), digest);
            dependencies.extend(AWKWARD.map(on));
        }
    }
    dependencies.sort();
    let keys = [store_record(f, &dependencies).await];
    let read = digests(&f.store).get_records(&keys, None).await.pop().expect("one answer");
    let Ok(Stored::Record(Record { metadata, .. })) = read else { panic!("{read:?} is no record") };
    assert_eq!((&*metadata.dependencies, metadata.tags.len()), (&*dependencies, 1));
}

pub(super) async fn a_plain_lease_leaves_a_record_with_dependencies(f: &Fleet) {
    let store = digests(&f.store);
    let key =
        store_record(f, &[Dependency::new(store.address(), "row:".into(), "1".into(), None)]).await;
    assert_eq!(f.store.get(&key).await.ok().flatten(), None, "a plain read must not serve it");
    assert_eq!(f.store.lease(&key, Token(1), HOUR).await.expect("lease"), Claim::Changed);
    assert_eq!(read(store, &key).await.0.seen(), Seen::Record(ID));
}
