//! Finds out when a partition works again, so that no caller has to.

use std::time::Duration;

use cocache_api::{DistributedCache, Error, ErrorKind, Partition, Token};
use futures_util::future::join_all;

use super::{
    breaker::Breaker,
    requests::{Requests, is_outage},
};
use crate::{clock::Backoff, key::StorageKey};

/// No load ever holds this token.
const PROBE: Token = Token(0);

pub(super) async fn forever<V: Send + Sync>(requests: &Requests<V>) {
    tokio::join!(
        watch(&requests.outages, |partition, key| probe_outage(requests, partition, key)),
        watch(&requests.refusals, |partition, key| probe_refusal(requests, partition, key)),
    );
}

async fn watch<F: Future<Output = ()>>(
    breaker: &Breaker,
    probe: impl Fn(Partition, StorageKey) -> F,
) {
    loop {
        let mut backoff = Backoff::for_outage();
        while breaker.any_open() {
            join_all(breaker.probes().into_iter().map(|(partition, key)| probe(partition, key)))
                .await;
            if breaker.any_open() {
                backoff.pause().await;
            }
        }
        breaker.tripped().await;
    }
}

/// With a harmless request that carries no value. To read the key again would keep the circuit
/// open for good if it was the size of its value that took too long.
async fn probe_outage<V: Send + Sync>(
    requests: &Requests<V>,
    partition: Partition,
    key: StorageKey,
) {
    let Requests { store, capabilities, timeout, outages, monitor, .. } = requests;
    let request = std::pin::pin!(async {
        if capabilities.leases() {
            store.release(&key, PROBE).await
        } else {
            evict_beside(&**store, partition, &key).await
        }
    });
    match timeout.apply("store", request).await.and_then(|answer| answer) {
        Err(error) if is_outage(&error) => {
            outages.trip(partition, key.clone(), monitor.store_failed(error));
        }
        _ => {
            outages.close(partition);
            monitor.recovered("the shared tier");
        }
    }
}

/// With a request that has to write. The lease is so short that it needs no release, and it is on
/// a key of its own, so that no reader can adopt it.
async fn probe_refusal<V: Send + Sync>(
    requests: &Requests<V>,
    partition: Partition,
    key: StorageKey,
) {
    let Requests { store, capabilities, timeout, refusals, .. } = requests;
    let mut spare_keys = (0..100).map(|number| format!("cocache::probe:{number}"));
    let spare = spare_keys.find(|spare| store.partition(spare) == partition);
    let request = std::pin::pin!(async {
        match spare.filter(|_| capabilities.leases()) {
            Some(spare) => store.lease(&spare, PROBE, Duration::from_millis(1)).await.map(drop),
            None => evict_beside(&**store, partition, &key).await,
        }
    });
    let answer = timeout.apply("store", request).await.and_then(|answer| answer);
    if !answer.is_err_and(|error: Error| error.kind() == ErrorKind::Refused) {
        refusals.close(partition);
    }
}

/// A write for a store without leases. It goes to an unused key beside `key`, since that one may
/// hold the only copy of a value.
async fn evict_beside<V: Send + Sync>(
    store: &dyn DistributedCache<V>,
    partition: Partition,
    key: &str,
) -> Result<(), Error> {
    let mut spare_keys = (0..100).map(|number| format!("{key}::probe:{number}"));
    match spare_keys.find(|spare| store.partition(spare) == partition) {
        Some(spare) => store.evict(&spare).await,
        None => store.get(key).await.map(drop),
    }
}
