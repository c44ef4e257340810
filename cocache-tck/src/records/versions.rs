use crate::harness::{Fleet, Instance};

/// Three releases of one cache: before it had a version, and with two versions.
async fn releases(f: &Fleet) -> [Instance; 3] {
    let versioned = |version| f.instance_with(move |builder| builder.schema_version(version));
    [f.instance().await, versioned(1).await, versioned(2).await]
}

pub(super) async fn no_version_reads_anothers_value(f: &Fleet) {
    let releases = releases(f).await;
    for release in [0, 1, 2, 1, 0, 2] {
        let value = format!("as release {release} has it");
        f.source.write("k", &value);
        for _ in 0..2 {
            releases[release].clear_local();
            releases[release].assert_reads("k", &value).await;
        }
    }
    assert_eq!(f.source.loads(), 6);
}

pub(super) async fn an_eviction_by_any_version_reaches_all(f: &Fleet) {
    let releases = releases(f).await;
    for (writer, value) in releases.iter().zip(["first", "second", "third"]) {
        for reader in &releases {
            reader.read("k").await;
        }
        f.source.write("k", value);
        writer.drop_key("k").await;
        f.assert_converges("k", &releases.each_ref()).await;
    }
}

pub(super) async fn garbage_is_a_miss_that_heals(f: &Fleet) {
    let [_, a, _] = releases(f).await;
    f.source.write("k", "value");
    f.parts.corrupt(&f.storage_key("k")).await;
    for _ in 0..2 {
        a.clear_local();
        a.assert_reads("k", "value").await;
    }
    assert_eq!((f.source.loads(), a.stats().decode_failures), (1, 1));
}
