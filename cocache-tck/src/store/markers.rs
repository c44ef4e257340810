use std::time::{Duration, UNIX_EPOCH};

use cocache_api::{Marker, MarkerStore, Partition, ServerState, TtlAt};

use super::Stores;
use crate::harness::{HOUR, Store};

pub(super) async fn a_marker_is_seen_by_another_client_under_its_own_name(s: &Stores) {
    let written = mark_all(s).await;
    assert_eq!(found(s, &s.prefix).await, written);
    assert!(found(s, &s.key).await.iter().all(Option::is_none), "another name has the marker");
}

pub(super) async fn a_marker_reaches_no_other_server(s: &Stores) {
    for (partition, server) in servers(&s.a, &s.prefix).await {
        let mut marker = marker_for(&server);
        marker.run_id.insert_str(0, "not-");
        let _refused = markers(&s.a).write_marker(&s.prefix, partition, marker).await;
    }
    assert!(found(s, &s.prefix).await.iter().all(Option::is_none));
}

pub(super) async fn a_marker_outlasts_a_clear(s: &Stores) {
    let written = mark_all(s).await;
    if s.a.capabilities().clear() {
        s.clear(&s.prefix).await;
    }
    assert_eq!(found(s, &s.prefix).await, written);
}

fn markers(store: &Store) -> &dyn MarkerStore {
    store.markers().expect("the fixture claims `Markers`, so the store has to give its `markers()`")
}

async fn servers(store: &Store, name: &str) -> Vec<(Partition, ServerState)> {
    let servers = markers(store).read_markers(name).await.expect("read_markers");
    assert!(!servers.is_empty(), "the store has no partition");
    servers.into_iter().map(|(partition, server)| (partition, server.expect("a server"))).collect()
}

async fn found(s: &Stores, name: &str) -> Vec<Option<Marker>> {
    servers(&s.b, name).await.into_iter().map(|(_, server)| server.marker).collect()
}

/// A store need keep no finer time than milliseconds.
fn marker_for(server: &ServerState) -> Marker {
    let written_at = UNIX_EPOCH + Duration::from_millis(TtlAt::from(server.now).epoch_millis());
    let expires_at = TtlAt::at(HOUR, Duration::ZERO, written_at, 0);
    Marker::new(&server.run_id, written_at, expires_at)
}

async fn mark_all(s: &Stores) -> Vec<Option<Marker>> {
    let mut written = Vec::new();
    for (partition, server) in servers(&s.a, &s.prefix).await {
        let marker = marker_for(&server);
        written.push(Some(marker.clone()));
        markers(&s.a).write_marker(&s.prefix, partition, marker).await.expect("write_marker");
    }
    written
}
