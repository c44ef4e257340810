//! The keys of one stream of a journal. Their braces keep them in one slot.

use cocache_api::StreamId;

use super::namespace::Namespace;

pub(crate) const PREFIX: &str = "cocache::journal:";

/// Those of the entries, of the hash about them, and of the dead letters.
pub(crate) fn keys(namespace: &Namespace, id: &StreamId) -> [String; 3] {
    let key = namespace.apply(&format!("{PREFIX}{{{id}}}")).into_owned();
    [key.clone(), format!("{key}:meta"), format!("{key}:dead")]
}
