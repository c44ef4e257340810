//! Matches the rows that a batch query returned with the keys that it was asked for.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use cocache_api::Loaded;
use foldhash::HashSet;

use crate::{
    key::{PerKey, StorageKey},
    read::KeyLoad,
};

/// Takes the row of each of `ids` out of `rows`. `keys` are their storage keys.
///
/// An id without a row is missing, unless the database may have answered it under another
/// spelling, as a column that ignores case does. That shows as a row which nobody asked for, or as
/// a row for an id that differs only in case or trailing space.
pub(crate) fn match_rows<Id: Eq + Hash, V>(
    ids: &[Id],
    keys: &[&StorageKey],
    rows: &mut HashMap<Id, impl Into<Arc<V>>>,
) -> PerKey<KeyLoad<V>> {
    let values: Vec<_> = ids.iter().map(|id| rows.remove(id).map(Loaded::new)).collect();
    let fold = |key: &StorageKey| key.trim_end().to_lowercase();
    let mut found = HashSet::default();
    if values.iter().any(Option::is_none) {
        let with_rows = keys.iter().zip(&values).filter(|(_, value)| value.is_some());
        found.extend(with_rows.map(|(key, _)| fold(key)));
    }
    let judge = |(key, value): (&&StorageKey, Option<Loaded<V>>)| match value {
        None if !rows.is_empty() || found.contains(&fold(key)) => KeyLoad::Unknown,
        value => KeyLoad::Done(value),
    };
    keys.iter().zip(values).map(judge).collect()
}
