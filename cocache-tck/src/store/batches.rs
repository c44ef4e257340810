use std::{collections::BTreeMap, sync::Arc};

use cocache_api::{Claim, StoreWrite};

use super::{FIRST, Stores};
use crate::harness::{HOUR, present};

impl Stores {
    /// Splits keys as a cache does.
    pub(super) fn chunks(&self, keys: &[Arc<str>]) -> Vec<Vec<Arc<str>>> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            partitions.entry(self.a.partition(key)).or_default().push(Arc::clone(key));
        }
        partitions
            .values()
            .flat_map(|keys| keys.chunks(self.a.capabilities().batch_size()))
            .map(<[_]>::to_vec)
            .collect()
    }

    /// Twenty keys, of which those that end in 0 hold themselves as value.
    async fn sparse_keys(&self) -> Vec<Arc<str>> {
        let keys: Vec<Arc<str>> = (0..20).map(|number| self.key(number).into()).collect();
        for key in keys.iter().filter(|key| key.ends_with('0')) {
            self.set(key, key).await;
        }
        keys
    }
}

pub(super) async fn get_many_answers_each_key_in_order(s: &Stores) {
    for keys in s.chunks(&s.sparse_keys().await) {
        let lookups = s.b.get_many(&keys).await;
        let values: Vec<_> =
            lookups.into_iter().map(|lookup| lookup.expect("get_many")?.value().cloned()).collect();
        assert_eq!(
            values,
            keys.iter().map(|key| key.ends_with('0').then(|| key.to_string())).collect::<Vec<_>>()
        );
    }
}

pub(super) async fn write_many_applies_each_write(s: &Stores) {
    let keys = s.sparse_keys().await;
    for keys in s.chunks(&keys) {
        let flip = |key: &Arc<str>| {
            if key.ends_with('0') { StoreWrite::Evict } else { StoreWrite::Set(present(key)) }
        };
        let writes: Vec<_> = keys.iter().map(|key| (Arc::clone(key), flip(key))).collect();
        let answers: Vec<_> =
            s.a.write_many(&writes)
                .await
                .into_iter()
                .map(|answer| answer.expect("write_many"))
                .collect();
        assert_eq!(answers, vec![true; keys.len()]);
    }
    for key in keys {
        assert_eq!(s.value(&key).await, (!key.ends_with('0')).then(|| key.to_string()));
    }
}

pub(super) async fn batches_of_leases_and_fills_answer_key_by_key(s: &Stores) {
    for keys in s.chunks(&s.sparse_keys().await) {
        let free: Vec<_> = keys.iter().map(|key| !key.ends_with('0')).collect();
        let claims = s.a.lease_many(&keys, FIRST, HOUR).await;
        assert_eq!(
            claims
                .into_iter()
                .map(|claim| claim.expect("lease_many") == Claim::Granted)
                .collect::<Vec<_>>(),
            free
        );

        let fills: Vec<_> =
            keys.into_iter().map(|key| (key, StoreWrite::Fill(FIRST, present("one")))).collect();
        assert_eq!(
            s.a.write_many(&fills)
                .await
                .into_iter()
                .map(|filled| filled.expect("write_many"))
                .collect::<Vec<_>>(),
            free
        );
    }
}
